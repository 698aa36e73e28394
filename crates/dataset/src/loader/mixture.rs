//! Draws from several data sets by weight, exactly and without end.
//!
//! Each draw is a *turn*. The data sets are halved again and again, and at each halving the first half has had its share of
//! the turns so far, rounded to the nearest. So any turn's data set can be worked out at once, and a state needs only
//! the number of turns. Stored states count on this, so it must never change.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};

use super::epoch::BatchJob;
use super::feed::{Feed, Job, Wanted};
use super::pool::Drawer;
use crate::find::SPLIT;
use crate::source::{field_type_name, joint_field};
use crate::{Error, Result};

/// The weights become whole numbers that add up to about this.
const TOTAL_WEIGHT: f64 = (1u64 << 48) as f64;

#[derive(Debug, Clone)]
pub(crate) struct Weights {
    /// The sum of the weights before each data set, and that of all.
    before: Vec<u64>,
}

impl Weights {
    pub(crate) fn new(weights: &[f64]) -> Result<Self> {
        if let Some(weight) = weights.iter().find(|weight| !(weight.is_finite() && **weight >= 0.0)) {
            return Err(Error::usage(format!("a weight is a number from 0 up, not {weight}")));
        }
        let total: f64 = weights.iter().sum();
        if !total.is_normal() {
            return Err(Error::usage(
                "a mixture needs a data set whose weight is above 0, and a finite sum of weights",
            ));
        }
        let mut before = vec![0];
        for weight in weights {
            before.push(before[before.len() - 1] + (weight / total * TOTAL_WEIGHT).round() as u64);
        }
        Ok(Self { before })
    }

    /// What a state's digest has of them.
    pub(super) fn settings(&self) -> impl Iterator<Item = String> {
        self.before.windows(2).map(|pair| (pair[1] - pair[0]).to_string())
    }

    pub(super) fn is_drawn(&self, source: usize) -> bool {
        self.before[source + 1] > self.before[source]
    }

    /// The data set that has this turn, and how many turns it has had before.
    fn draw(&self, mut turn: u64) -> (usize, u64) {
        let mut sources = 0..self.before.len() - 1;
        while sources.len() > 1 {
            let middle = sources.start + sources.len() / 2;
            let first_half = u128::from(self.before[middle] - self.before[sources.start]);
            let both = u128::from(self.before[sources.end] - self.before[sources.start]);
            let share_of = |turns: u64| ((u128::from(turns) * first_half + both / 2) / both) as u64;
            let taken = share_of(turn);
            if share_of(turn + 1) > taken {
                sources.end = middle;
                turn = taken;
            } else {
                sources.start = middle;
                turn -= taken;
            }
        }
        (sources.start, turn)
    }
}

/// The schema that holds the samples of all the feeds.
pub(super) fn common_schema(feeds: &[Feed]) -> Result<SchemaRef> {
    // The column of a data set's split comes from its layout, so it is left out unless all have it.
    let keeps_split = feeds.iter().all(|feed| feed.schema.fields().find(SPLIT).is_some());
    let fields_of = |feed: &Feed| -> Fields {
        feed.schema.fields().iter().filter(|field| keeps_split || field.name() != SPLIT).cloned().collect()
    };
    let first = fields_of(&feeds[0]);
    let mut fields: Vec<Field> = first.iter().map(|field| Field::clone(field)).collect();
    for (source, feed) in feeds.iter().enumerate().skip(1) {
        let lacks = |source: usize, name: &str| {
            Error::usage(format!(
                "data set {source} of the mixture has no column {name:?}, which another has"
            ))
            .with_hint("choose the columns that all have with `columns`, or add one with `set`")
        };
        if let Some(more) = fields_of(feed).iter().find(|field| first.find(field.name()).is_none()) {
            return Err(lacks(0, more.name()));
        }
        for field in &mut fields {
            let name = field.name();
            let (_, own) = feed.schema.fields().find(name).ok_or_else(|| lacks(source, name))?;
            *field = joint_field(field, own).ok_or_else(|| mismatch(source, field, own))?;
        }
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn mismatch(source: usize, before: &Field, own: &Field) -> Error {
    let name = own.name();
    let [before, own] = [before, own].map(field_type_name);
    let difference = if before == own {
        format!("has other class names in data set {source} of the mixture than in those before")
    } else {
        format!("is {own} in data set {source} of the mixture, and {before} in those before")
    };
    Error::usage(format!("column {name:?} {difference}"))
        .with_hint("make them alike with `set`, as in `tfarrow.open(…).set(…)`, or leave the column out")
}

/// Gives one rank's job for each step of a mixture.
pub(super) struct Mixer {
    feeds: Arc<[Feed]>,
    weights: Weights,
    /// The epoch that every data set starts with. Those of two passes are far apart, so that none comes in both.
    first_epoch: u64,
    /// How many ranks take each turn side by side, and which of them this is. A pooled feed gives each rank a stretch of
    /// its own, so then all ranks must draw from it equally often. Otherwise a turn is one rank's alone.
    lanes: u64,
    lane: u64,
    /// For each pooled feed, the epoch that it is in and the rest of this rank's stretch of that.
    drawers: HashMap<usize, (u64, Drawer)>,
}

impl Mixer {
    pub(super) fn new(feeds: Arc<[Feed]>, weights: Weights, pass: u64, lanes: u64, lane: u64) -> Self {
        Self { feeds, weights, first_epoch: pass << u32::BITS, lanes, lane, drawers: HashMap::new() }
    }

    pub(super) fn job(&mut self, turns: Range<u64>) -> Result<BatchJob> {
        struct Part {
            source: usize,
            epoch: u64,
            places: Vec<u64>,
        }
        let mut parts: Vec<Part> = Vec::new();
        let mut latest_parts = vec![None::<usize>; self.feeds.len()];
        let mut order = Vec::new();
        for turn in turns {
            let (source, taken) = self.weights.draw(turn);
            let samples = self.feeds[source].order.samples();
            let nth = taken * self.lanes + self.lane;
            let epoch = self.first_epoch.wrapping_add(nth / samples);
            let part = latest_parts[source].filter(|&part| parts[part].epoch == epoch).unwrap_or_else(|| {
                parts.push(Part { source, epoch, places: Vec::new() });
                parts.len() - 1
            });
            latest_parts[source] = Some(part);
            order.push((part, parts[part].places.len()));
            parts[part].places.push(nth % samples);
        }
        let mut jobs = Vec::new();
        for Part { source, epoch, places } in parts {
            jobs.push((source, Job { epoch, samples: self.wanted(source, epoch, places)? }));
        }
        Ok(BatchJob { parts: jobs, order })
    }

    fn wanted(&mut self, source: usize, epoch: u64, places: Vec<u64>) -> Result<Wanted> {
        if self.drawers.get(&source).is_none_or(|(current, _)| *current != epoch) {
            // The ranks take an epoch's places in turns, and each has a stretch as long as its share of those.
            let feed = &self.feeds[source];
            let least = feed.order.samples() / self.lanes;
            let longer = feed.order.samples() % self.lanes;
            let start_of = |nth: u64| nth * least + nth.min(longer);
            let nth = places[0] % self.lanes;
            let drawer = feed.drawer(epoch, nth, &(start_of(nth)..start_of(nth + 1)), places[0] / self.lanes);
            self.drawers.extend(drawer.map(|drawer| (source, (epoch, drawer))));
        }
        match self.drawers.get_mut(&source) {
            Some((_, drawer)) => drawer.draw(places.len() as u64).map(Wanted::Drawn),
            None => Ok(Wanted::Places(places)),
        }
    }
}
