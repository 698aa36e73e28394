//! Compares two tables: how each feature's values differ, and which rows they share or repeat.

mod html;
mod repeats;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use arrow::datatypes::Schema;
use serde::Serialize;
use tfarrow_bridge::nested::Column;
use tfarrow_bridge::{FeatureDrift, TableProfiler, fingerprints};

use self::repeats::{Ledger, Repeats};
use super::subject::{Opened, Outline, RowPlace, Subject};
use crate::filter::NoLanguage;
use crate::scan::{Shaper, to_batch};
use crate::session::{hint_at_column, to_paths};
use crate::sink::Inputs;
use crate::spool::Room;
use crate::{Batches, Error, Result, Selection, Session, columns, lock};

/// What [`Session::compare`] goes by.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// Only these features, named as in a [`Selection`]. The default is all that either input holds in its files.
    pub columns: Option<Vec<String>>,
    /// Features that are left out.
    pub exclude: Vec<String>,
    /// A SQL condition that the rows of both must meet.
    pub filter: Option<String>,
    /// Rows are equal if these columns are. The default is all the features that are compared.
    pub key: Vec<String>,
    /// A feature that differs by more than this, in either measure, has [drifted](Comparison::drifted).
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
    /// The names of the features that are past it.
    pub drifted: Vec<String>,
    /// Each feature of either, the one that differs most first.
    pub features: Vec<FeatureDrift>,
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

impl Comparison {
    /// One self-contained page, with each feature's two histograms over each other. It has no scripts.
    pub fn to_html(&self) -> String {
        html::page(self).into_string()
    }
}

/// What one pass over a table has gathered.
struct Surveyed {
    profiler: TableProfiler,
    ledger: Ledger,
    outline: Outline,
}

impl Session {
    /// Reads all of `a` and of `b`, which may be tables of any format, and reports how they differ.
    pub fn compare(
        &self,
        a: impl IntoIterator<Item = impl AsRef<Path>>,
        b: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &CompareOptions,
    ) -> Result<Comparison> {
        let selection = Selection { filter: options.filter.clone(), ..Selection::default() };
        self.compare_subjects(
            [to_paths(a), to_paths(b)].map(|inputs| Subject::Inputs(inputs, selection.clone())),
            options,
        )
    }

    /// The subjects have had the filter applied. Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn compare_subjects(&self, [a, b]: [Subject; 2], options: &CompareOptions) -> Result<Comparison> {
        if options.max_drift.is_some_and(|bound| !(0.0..=1.0).contains(&bound)) {
            return Err(Error::usage("the greatest drift is from 0 to 1, as both measures are"));
        }
        let ([mut a, mut b], mut inputs) =
            ([self.open_subject(a)?, self.open_subject(b)?], Inputs::default());
        for (table, _) in [&a, &b].into_iter().filter_map(Opened::table) {
            self.opener.check_types(table)?;
            inputs.add(&Inputs::of_table(table));
        }
        let page = self.stage_page(options.html.as_deref().map(|path| (path, options.overwrite)), inputs)?;
        let outline_of = |subject| self.read_subject(subject, |outline, _| Ok(outline));
        let aside = set_aside([&outline_of(&mut a)?, &outline_of(&mut b)?], options)?;
        let survey =
            |subject| self.read_subject(subject, |outline, rows| self.survey(outline, rows, &aside, options));
        let [of_a, of_b] = [survey(&mut a)?, survey(&mut b)?];

        let features = of_a.profiler.compare(&of_b.profiler);
        let lacks_a_side = |feature: &&FeatureDrift| (feature.totals[0] == 0) != (feature.totals[1] == 0);
        if let Some(FeatureDrift { name, .. }) =
            features.iter().find(lacks_a_side).filter(|_| options.key.is_empty())
        {
            self.monitor().note(format!(
                "only one side has {name:?}, so no row that has it is shared; `--exclude` or `--key` goes by fewer columns"
            ));
        }
        let Repeats { rows, duplicates, shared } = Repeats::find([of_a.ledger, of_b.ledger])?;
        let outlines = [of_a.outline, of_b.outline];
        let placed = |examples: &[[u64; 2]], sides: [usize; 2]| {
            examples.iter().map(|places| [0, 1].map(|nth| outlines[sides[nth]].place(places[nth]))).collect()
        };
        let [a, b] = [(0, a.title), (1, b.title)].map(|(side, name)| ComparedTable {
            name,
            rows: rows[side],
            duplicates: duplicates[side].count,
            duplicate_examples: placed(&duplicates[side].examples, [side; 2]),
        });
        let drifted =
            features.iter().filter(|feature| options.max_drift.is_some_and(|bound| feature.drift() > bound));
        let comparison = Comparison {
            version: 1,
            a,
            b,
            shared_rows: shared.count,
            shared_examples: placed(&shared.examples, [0, 1]),
            max_drift: options.max_drift,
            drifted: drifted.map(|feature| feature.name.clone()).collect(),
            features,
        };
        if let Some(page) = page {
            page.write(&comparison.to_html())?;
        }
        Ok(comparison)
    }

    /// `aside` are the columns that count only if they are named.
    fn survey(
        &self,
        outline: Outline,
        rows: Batches<'_>,
        aside: &[String],
        options: &CompareOptions,
    ) -> Result<Surveyed> {
        let schema = &outline.schema;
        // A feature that one side lacks has drifted, and is no mistake in the options.
        let here = |names: &[String]| -> Vec<_> {
            names.iter().filter(|name| columns::find(schema, name).is_ok()).cloned().collect()
        };
        let mut shaper = Shaper::new(schema, &[], &NoLanguage)?;
        let is_default = |column| !aside.contains(schema.field(column).name());
        let exclude = [here(&options.exclude), outline.added.clone()].concat();
        shaper.choose(options.columns.as_deref().map(here).as_deref(), &is_default, &exclude)?;
        let features = 0..shaper.len();
        let key =
            if options.key.is_empty() { features.clone().collect() } else { shaper.require(&options.key)? };
        let (read, reshape) = shaper.finish();

        let empty: Vec<_> = read.iter().map(|&column| Column::empty(&schema.fields()[column])).collect();
        let compared = to_batch(reshape.apply(&empty, 0)?[features.clone()].to_vec(), 0)?.schema();
        let ledger = Mutex::new(Ledger::new(&Room::temporary(self.monitor())));
        let start = || Ok(TableProfiler::new(&compared, true)?);
        let mut profilers = self.fold_batches(rows, start, |profiler, batch, first_row| {
            let count = batch.num_rows();
            let columns = reshape.apply(&Vec::from_iter(Column::all_of(&batch.project(&read)?)), count)?;
            let key: Vec<_> = key.iter().map(|&column| columns[column].clone()).collect();
            let entries = Ledger::entries(fingerprints(&key, count)?, outline.places(&batch, first_row))?;
            lock(&ledger).add(entries)?;
            Ok(profiler.observe(&to_batch(columns[features.clone()].to_vec(), count)?)?)
        })?;
        let mut profiler = profilers.pop().map_or_else(start, Ok)?;
        profilers.into_iter().for_each(|other| profiler.merge(other));
        let ledger = ledger.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
        Ok(Surveyed { profiler, ledger, outline })
    }
}

/// The columns that neither side holds in its files. Two days always differ in their `day=` folders, and no row of
/// `split=test` would equal one of `split=train`. Fails for a name in `options` that neither side has.
fn set_aside(outlines: [&Outline; 2], options: &CompareOptions) -> Result<Vec<String>> {
    let find = |schema: &Schema, name: &str| columns::find(schema, name).map(drop);
    for name in options.columns.iter().flatten().chain(&options.exclude) {
        let found = find(&outlines[0].schema, name).or_else(|_| find(&outlines[1].schema, name));
        found.map_err(|error| hint_at_column(error, "", false))?;
    }
    for outline in outlines {
        options.key.iter().try_for_each(|name| {
            find(&outline.schema, name).map_err(|error| hint_at_column(error, "", false))
        })?;
    }
    let holds = |outline: &Outline, name: &String| {
        outline.schema.fields().find(name).is_some() && !outline.circumstantial.contains(name)
    };
    let circumstantial = outlines.iter().flat_map(|outline| &outline.circumstantial);
    Ok(circumstantial.filter(|name| !outlines.iter().any(|outline| holds(outline, name))).cloned().collect())
}
