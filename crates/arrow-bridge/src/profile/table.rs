//! The statistics of decoded columns, whatever they came from.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};

use super::Profile;
use super::detail::Detail;
use super::drift::{FeatureDrift, Side};
use super::expected::Expected;
use super::feature::FeatureStats;
use super::sketch::Sketch;
use crate::nested::Column;
use crate::{Error, type_name};

/// How many distinct byte strings all the features of a comparison count exactly, and one feature at most.
const COMPARED_STRINGS: usize = 500_000;
const MOST_COMPARED_STRINGS: usize = 100_000;
const SIZE_BUCKETS: usize = 200;

/// Observes batches to make a [`Profile`], with a feature for each column or member that holds no structs.
/// Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug)]
pub struct TableProfiler {
    features: Vec<(FieldRef, FeatureStats)>,
    rows: u64,
}

impl TableProfiler {
    /// The most detail in which the features of `schema` fit into `room` bytes.
    pub fn detail_within(room: u64, schema: &Schema, is_for_comparing: bool) -> Result<Detail, Error> {
        let leaves = Column::leaves_of(schema.fields().iter().map(Column::empty))?;
        let for_classes = expected_of(schema, is_for_comparing).map(|leaf| leaf.bytes()).sum();
        let detail = Detail::within(room.saturating_sub(for_classes), leaves.len(), is_for_comparing);
        Ok(detail.with_fixed_bytes(for_classes))
    }

    /// One that is to be [compared](Self::compare) keeps more of byte strings, and no classes or dimensions.
    pub fn new(schema: &Schema, is_for_comparing: bool, detail: Detail) -> Result<Self, Error> {
        let leaves = Column::leaves_of(schema.fields().iter().map(Column::empty))?;
        let holds_strings = |leaf: &Column| {
            leaf.flatten()
                .is_ok_and(|(_, values)| matches!(&*type_name(values.data_type()), "string" | "binary"))
        };
        let share = COMPARED_STRINGS / leaves.iter().filter(|leaf| holds_strings(leaf)).count().max(1);
        let mut features = Vec::new();
        let mut names = HashSet::new();
        for (leaf, expected) in leaves.into_iter().zip(expected_of(schema, is_for_comparing)) {
            let mut capacity = detail.capacity_after(features.len());
            let mut name = leaf.field.name().clone();
            if is_for_comparing && holds_strings(&leaf) {
                capacity.frequencies = share.clamp(capacity.frequencies, MOST_COMPARED_STRINGS);
            }
            let mut stats = FeatureStats::new(capacity, expected);
            stats.sizes.sketch = is_for_comparing.then(|| Sketch::new(SIZE_BUCKETS));
            if is_for_comparing {
                for sketch in stats.numbers.sketch.iter_mut().chain(&mut stats.sizes.sketch) {
                    sketch.keep_ranks(capacity.rank_keys);
                }
            }
            // A column can be named as a member's path is.
            while !names.insert(name.clone()) {
                name.push('_');
            }
            features.push((leaf.named(&name).field, stats));
        }
        Ok(Self { features, rows: 0 })
    }

    /// Takes some rows into account.
    pub fn observe(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        self.rows += rows.num_rows() as u64;
        let leaves = Column::leaves_of(Column::all_of(rows))?;
        self.features.iter_mut().zip(&leaves).try_for_each(|((_, stats), leaf)| stats.observe_column(leaf))
    }

    /// Adds what another profiler of the same schema has observed.
    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.features.iter_mut().zip(other.features).for_each(|((_, own), (_, theirs))| own.merge(theirs));
    }

    /// The shares of the bytes are those of the memory that the columns take.
    pub fn finish(&self) -> Profile {
        let bytes = self.features.iter().map(|(_, stats)| stats.bytes).sum::<u64>() as f64;
        let features = self.features.iter().map(|(field, stats)| stats.finish(field, bytes)).collect();
        Profile { records: self.rows, record_bytes: None, features, fields: Vec::new() }
    }

    fn sides(&self) -> impl Iterator<Item = (String, Side<'_>)> {
        self.features.iter().zip(self.finish().features).map(|((field, stats), profile)| {
            (profile.name.clone(), Side { field, stats, profile, rows: self.rows })
        })
    }

    /// Each feature of either, the one that differs most first.
    pub fn compare(&self, other: &Self) -> Vec<FeatureDrift> {
        let mut theirs: HashMap<_, _> = other.sides().collect();
        let mut drifts = Vec::new();
        for (name, own) in self.sides() {
            let theirs = theirs.remove(&name);
            drifts.push(FeatureDrift::new(name, [Some(own), theirs]));
        }
        drifts.extend(theirs.into_iter().map(|(name, side)| FeatureDrift::new(name, [None, Some(side)])));
        drifts.sort_by(|a, b| b.drift().total_cmp(&a.drift()).then_with(|| a.name.cmp(&b.name)));
        drifts
    }
}

/// What is expected of each leaf of `schema`.
fn expected_of(schema: &Schema, is_for_comparing: bool) -> impl Iterator<Item = Expected> {
    let leaves = schema.fields().iter().flat_map(|field| Expected::of_leaves(field));
    leaves.map(move |expected| if is_for_comparing { Expected::NOTHING } else { expected })
}
