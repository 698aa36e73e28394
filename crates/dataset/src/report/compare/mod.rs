//! Compares two tables: how each feature's values differ, and which rows they share or repeat.

mod align;
mod html;
mod repeats;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use serde::Serialize;
use tfarrow_bridge::nested::Column;
use tfarrow_bridge::validate::{Exceeded, Thresholds};
use tfarrow_bridge::{FeatureDrift, TableProfiler, fingerprints};

use self::align::Alignment;
use self::repeats::{Fingerprints, Repeats};
use super::places::{Places, RowPlace};
use crate::exec::SpillDir;
use crate::plan::{Demand, Pipeline, find_columns};
use crate::session::OpenInput;
use crate::source::Inputs;
use crate::{Error, Input, Plan, Result, Selection, Session, lock};

/// What [`Session::compare`] goes by.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// Only these features, named as in a [`Selection`]. The default is all that either input holds in its files.
    pub columns: Option<Vec<String>>,
    /// Features that are left out.
    pub exclude: Vec<String>,
    /// A SQL condition that the rows of both must meet.
    #[cfg(feature = "sql")]
    pub filter: Option<String>,
    /// Rows are equal if these columns are. The default is all the features that are compared.
    pub key: Vec<String>,
    /// A feature that differs by more than this, in either measure, has [drifted](Comparison::drifted).
    /// The session's schema can give a feature a threshold of its own.
    pub max_drift: Option<f64>,
    /// Where the report is also written as [a page](Comparison::to_html).
    pub html: Option<PathBuf>,
    /// Replaces that page if it exists.
    pub overwrite: bool,
}

/// What [`Session::compare`] has found. It serializes as `tfarrow compare --json` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    version: u32,
    /// The first table.
    pub a: ComparedTable,
    /// The second.
    pub b: ComparedTable,
    /// How many rows of B are in A too.
    pub shared_rows: u64,
    /// The first few of those, each as its place in A and its place in B.
    pub shared_examples: Vec<EqualRows>,
    /// The bound that was given.
    pub max_drift: Option<f64>,
    /// The names of the features that are past it, or past a threshold of the schema.
    pub drifted: Vec<String>,
    /// Each measure that is past its threshold, the number of rows among them. Empty if all is well.
    pub exceeded: Vec<Exceeded>,
    /// Each feature of either, the one that differs most first.
    pub features: Vec<FeatureDrift>,
}

/// What [`Session::duplicates`] has found. It serializes as `tfarrow compare --json` prints it for one table.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Duplicates {
    version: u32,
    /// The table.
    pub a: ComparedTable,
}

/// One side of a [`Comparison`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ComparedTable {
    /// Its inputs, in a few words.
    pub name: String,
    /// How many rows it has.
    pub rows: u64,
    /// How many of them equal an earlier one.
    pub duplicates: u64,
    /// The first few of those, each after the row that it repeats.
    pub duplicate_examples: Vec<EqualRows>,
}

/// The places of two rows that are equal.
pub type EqualRows = [RowPlace; 2];

impl CompareOptions {
    fn rows(&self) -> Selection {
        Selection {
            #[cfg(feature = "sql")]
            filter: self.filter.clone(),
            ..Selection::default()
        }
    }
}

impl Comparison {
    /// One self-contained page, with each feature's two histograms over each other. It has no scripts.
    pub fn to_html(&self) -> String {
        html::page(self).into_string()
    }
}

/// What one pass over a table has gathered.
struct Surveyed {
    profiler: TableProfiler,
    fingerprints: Fingerprints,
    places: Places,
}

impl Session {
    /// Reads all of `a` and of `b`, which may be tables of any format, and reports how they differ.
    pub fn compare(
        &self,
        a: impl Into<Input>,
        b: impl Into<Input>,
        options: &CompareOptions,
    ) -> Result<Comparison> {
        if options.max_drift.is_some_and(|bound| !(0.0..=1.0).contains(&bound)) {
            return Err(Error::usage("the greatest drift is from 0 to 1, as both measures are"));
        }
        let a = a.into().select(&options.rows())?;
        let b = b.into().select(&options.rows())?;
        let thresholds = Thresholds::new(&self.declared_for([&b, &a])?, options.max_drift)?;
        let [title_of_a, title_of_b] = [a.title(), b.title()];
        let mut sides = [self.open_checked(a)?, self.open_checked(b)?];
        let mut inputs = Inputs::default();
        for side in &mut sides {
            inputs.add(&side.plan.inputs());
            self.with_plan(side, |_, _| Ok(()))?;
        }
        let page = self.stage_page(options.html.as_deref().map(|path| (path, options.overwrite)), inputs)?;

        // A name that neither side has may be a late feature of either.
        let sides = RefCell::new(sides);
        let find_aside = |_: &Cell<bool>| {
            let [a, b] = &*sides.borrow();
            set_aside([&a.bind()?, &b.bind()?], options)
        };
        let aside = self.with_fresh_starts("", find_aside, |pick| {
            let [a, b] = &mut *sides.borrow_mut();
            Ok(self.widen_if(&mut a.plan, pick)? | self.widen_if(&mut b.plan, pick)?)
        })?;
        let [a, b] = &mut sides.into_inner();
        let (of_a, of_b) = loop {
            let of_a = self.survey_beside(a, Some(&b.bind()?), &aside, options)?;
            let schema_of_b = b.bind()?.schema().clone();
            let of_b = self.survey_beside(b, Some(&a.bind()?), &aside, options)?;
            // A was read as B's sample had its types. Only for text can a wider schema change what that gives.
            if b.bind()?.schema() == &schema_of_b
                || !(super::is_text(&a.plan) && a.plan.table().can_be_read_twice())
            {
                break (of_a, of_b);
            }
        };

        let features = of_a.profiler.compare(&of_b.profiler);
        let lacks_a_side = |feature: &&FeatureDrift| (feature.totals[0] == 0) != (feature.totals[1] == 0);
        if let Some(FeatureDrift { name, .. }) =
            features.iter().find(lacks_a_side).filter(|_| options.key.is_empty())
        {
            self.monitor().note(format!(
                "only one side has {name:?}, so no row that has it is shared; `--exclude` or `--key` goes by fewer columns"
            ));
        }
        let Repeats { rows, duplicates, shared } = Repeats::find([of_a.fingerprints, of_b.fingerprints])?;
        let places_of = [of_a.places, of_b.places];
        let placed = |examples: &[[u64; 2]], sides: [usize; 2]| {
            examples
                .iter()
                .map(|places| [0, 1].map(|nth| places_of[sides[nth]].unpack(places[nth])))
                .collect()
        };
        let [a, b] = [(0, title_of_a), (1, title_of_b)].map(|(side, name)| ComparedTable {
            name,
            rows: rows[side],
            duplicates: duplicates[side].count,
            duplicate_examples: placed(&duplicates[side].examples, [side; 2]),
        });
        let exceeded = thresholds.exceeded(&features, rows);
        let mut drifted: Vec<_> = exceeded.iter().filter_map(|own| own.feature.clone()).collect();
        drifted.dedup();
        let comparison = Comparison {
            version: 1,
            a,
            b,
            shared_rows: shared.count,
            shared_examples: placed(&shared.examples, [0, 1]),
            max_drift: options.max_drift,
            drifted,
            exceeded,
            features,
        };
        if let Some(page) = page {
            page.write(&comparison.to_html())?;
        }
        Ok(comparison)
    }

    /// Reads all of `input`, and reports the rows that equal an earlier one.
    pub fn duplicates(&self, input: impl Into<Input>, options: &CompareOptions) -> Result<Duplicates> {
        if options.max_drift.is_some() || options.html.is_some() {
            return Err(Error::usage("drift and its page are between two tables, and there is only one"));
        }
        let input = input.into().select(&options.rows())?;
        let name = input.title();
        let mut input = self.open_checked(input)?;
        let aside = self.with_plan(&mut input, |plan, _| set_aside([plan, plan], options))?;
        let Surveyed { fingerprints, places, .. } = self.survey_beside(&mut input, None, &aside, options)?;
        let nothing = Fingerprints::new(&SpillDir::temporary(self.monitor()));
        let Repeats { rows: [rows, _], duplicates: [found, _], .. } = Repeats::find([fingerprints, nothing])?;
        let duplicate_examples =
            found.examples.iter().map(|pair| pair.map(|place| places.unpack(place))).collect();
        Ok(Duplicates {
            version: 1,
            a: ComparedTable { name, rows, duplicates: found.count, duplicate_examples },
        })
    }

    /// Surveys `input` with the types of `other`, but for the columns that turn out not to fit those.
    fn survey_beside(
        &self,
        input: &mut OpenInput,
        other: Option<&Plan>,
        aside: &[String],
        options: &CompareOptions,
    ) -> Result<Surveyed> {
        self.with_plan(input, |plan, can_restart| {
            let mut alignment = other.map(|other| Alignment::new(plan, other)).unwrap_or_default();
            loop {
                match self.survey(plan, &alignment, aside, options, can_restart) {
                    Err(_) if plan.table().can_be_read_twice() && alignment.drop_misfits() => {}
                    surveyed => return surveyed,
                }
            }
        })
    }

    /// `aside` are the columns that count only if they are named.
    fn survey(
        &self,
        plan: &Plan,
        alignment: &Alignment,
        aside: &[String],
        options: &CompareOptions,
        can_restart: &Cell<bool>,
    ) -> Result<Surveyed> {
        // A feature that one side lacks has drifted, and is no mistake in the options.
        let here = |names: &[String]| -> Vec<_> {
            names.iter().filter(|name| find_columns(plan.schema(), name).is_ok()).cloned().collect()
        };
        let columns = options.columns.as_deref().map(here);
        let chosen = plan
            .then(&Selection { columns, exclude: here(&options.exclude), ..Selection::default() }.steps()?)?;
        let mut demand = Demand { wants_new_features: plan.is_open(), ..chosen.demand_all() };
        demand.columns.retain(|&column| {
            options.columns.is_some() || !aside.contains(chosen.schema().field(column).name())
        });
        let features: Vec<_> = (0..demand.columns.len()).collect();
        let places = Places::demand(&chosen, &mut demand);
        let first_key = features.len() + demand.hidden.len();
        demand.routing.keys.clone_from(&options.key);
        let pipeline = Pipeline::new(&chosen, demand)?;
        let key = if options.key.is_empty() {
            features.clone()
        } else {
            (first_key..pipeline.schema.fields().len()).collect()
        };
        let compared =
            alignment.apply(&RecordBatch::new_empty(pipeline.schema.project(&features)?.into()))?.schema();

        let spill_dir = SpillDir::temporary(self.monitor());
        let all_prints = Mutex::new(Fingerprints::new(&spill_dir));
        // The statistics of both sides are held at once.
        let detail =
            TableProfiler::detail_within(self.monitor().budget.for_statistics() / 2, &compared, true)?;
        let start = || Ok(TableProfiler::new(&compared, true, detail)?);
        let rows = self.batches(pipeline, spill_dir, can_restart);
        let mut profilers =
            self.fold_batches(rows, detail.bytes(), start, |profiler, batch, first_row| {
                let compared = alignment.apply(&batch.project(&features)?)?;
                let keys = if key == features && alignment.applies_to_cells() {
                    Column::all_of(&compared).collect()
                } else {
                    alignment.cells(&batch.project(&key)?)?
                };
                let prints = fingerprints(&keys, batch.num_rows())?;
                let entries = Fingerprints::entries(prints, places.packed(&batch, first_row))?;
                lock(&all_prints).add(entries)?;
                Ok(profiler.observe(&compared)?)
            })?;
        let mut profiler = profilers.pop().map_or_else(start, Ok)?;
        for other in profilers {
            profiler.merge(other);
        }
        Ok(Surveyed {
            profiler,
            fingerprints: all_prints.into_inner().unwrap_or_else(PoisonError::into_inner),
            places,
        })
    }
}

/// The columns that neither side holds in its files. Two days always differ in their `day=` folders, and no row of
/// `split=test` would equal one of `split=train`. Fails for a name in `options` that neither side has.
fn set_aside([a, b]: [&Plan; 2], options: &CompareOptions) -> Result<Vec<String>> {
    for name in options.columns.iter().flatten().chain(&options.exclude) {
        find_columns(a.schema(), name).or_else(|_| find_columns(b.schema(), name))?;
    }
    for name in &options.key {
        find_columns(a.schema(), name)?;
        find_columns(b.schema(), name)?;
    }
    let holds = |plan: &Plan, name: &str| {
        plan.schema().index_of(name).is_ok_and(|column| !plan.is_about_place(column))
    };
    let mut aside = Vec::new();
    for plan in [a, b] {
        let about_place = (0..plan.schema().fields().len()).filter(|&column| plan.is_about_place(column));
        let names = about_place.map(|column| plan.schema().field(column).name());
        aside.extend(names.filter(|name| !holds(a, name) && !holds(b, name)).cloned());
    }
    Ok(aside)
}
