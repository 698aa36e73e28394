//! Some rows and columns of a table, in order, which SQL does not promise.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::{Request, Scan, Shaper};
use crate::filter::FilterLanguage;
use crate::store::total_size;
use crate::table::{Origin, Table};
use crate::{Error, Result, RowNumbers, Sample, Shard};

/// Which rows and columns of a table are wanted.
///
/// The parts apply in this order: `shard`, `filter`, `rows` or `sample`, `shuffle`, `limit`, `set`, `columns`, `exclude`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The columns, in this order. The default is all. Each is a name, or else a dotted path to a member
    /// of a struct or of a list of structs, or else a pattern in which `*` stands for any text.
    pub columns: Option<Vec<String>>,
    /// Columns and members that are left out, named in the same ways.
    pub exclude: Vec<String>,
    /// Columns that are changed or added, in order, each as `NAME = EXPR` with an expression in SQL.
    pub set: Vec<String>,
    /// A SQL condition that rows must meet.
    pub filter: Option<String>,
    /// The most rows, counted from the first.
    pub limit: Option<u64>,
    /// The part of the records that the filter and the limit apply to. The default is all.
    pub shard: Shard,
    /// Only the rows of these numbers, in this order.
    pub rows: Option<RowNumbers>,
    /// Only a uniform sample of the rows, in their order.
    pub sample: Option<Sample>,
    /// Puts the rows in a uniformly random order. What does not fit in memory waits in temporary files.
    pub shuffle: bool,
    /// Decides the sample and the shuffle, which depend on nothing else but the data.
    pub seed: u64,
}

/// What is read where the selection names no columns.
#[derive(Clone, Copy)]
pub(crate) enum ByDefault<'a> {
    Columns(&'a dyn Fn(usize) -> bool),
    /// One column of the records' bytes.
    Payloads,
}

/// The columns by which an output deals its rows to folders. They are read even if they are not written.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Dealing {
    /// What splits go by, if there are any. No names stand for all the columns that the files hold.
    pub(crate) by: Option<Vec<String>>,
    /// What partitions go by.
    pub(crate) keys: Vec<String>,
}

/// A selection, resolved against one table.
#[derive(Clone)]
pub(crate) struct Plan<'a> {
    pub(crate) table: &'a Arc<Table>,
    pub(crate) selection: &'a Selection,
    /// The files that are read, in order.
    pub(crate) files: Vec<usize>,
    pub(crate) scan: Arc<Scan>,
    pub(crate) payloads: bool,
    pub(crate) dealing: Dealing,
    /// Its columns, as positions in the scan's schema.
    pub(crate) hashed: Vec<usize>,
    pub(crate) keys: Vec<usize>,
    /// The first columns of the scan. Any others are read only for the dealing.
    pub(crate) schema: SchemaRef,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        table: &'a Arc<Table>,
        selection: &'a Selection,
        language: &dyn FilterLanguage,
        by_default: ByDefault<'_>,
        dealing: Dealing,
    ) -> Result<Self> {
        selection.check()?;
        let filter =
            selection.filter.as_ref().map(|text| language.compile(text, &table.schema)).transpose()?;
        let mut shaper = Shaper::new(&table.schema, &selection.set, language)?;
        let (payloads, is_default): (_, &dyn Fn(usize) -> bool) = match by_default {
            ByDefault::Columns(is_default) => (false, is_default),
            ByDefault::Payloads => (true, &|_| false),
        };
        shaper.choose(selection.columns.as_deref(), is_default, &selection.exclude)?;
        let (first, shown) = (usize::from(payloads), shaper.len());
        let hashes_all = dealing.by.as_ref().is_some_and(Vec::is_empty);
        let hashed = match hashes_all {
            true => (0..table.schema.fields().len())
                .filter(|&column| table.origin(column) == Origin::Source)
                .map(|column| shaper.require_given(column))
                .collect(),
            false => shaper.require(dealing.by.as_deref().unwrap_or_default())?,
        };
        let [hashed, keys] = [hashed, shaper.require(&dealing.keys)?]
            .map(|own| own.into_iter().map(|nth| first + nth).collect());
        // A feature that the hash left out would make a row's split depend on the sample.
        let wants_new_features = table.is_watchful || hashes_all || shaper.is_open_ended;
        let (columns, reshape) = shaper.finish();
        let reshape = (!reshape.changes_nothing()).then(|| Arc::new(reshape));
        let is_flat =
            |name: &String| table.schema.field_with_name(name).is_ok_and(|own| !own.data_type().is_nested());
        let narrowed = match &reshape {
            Some(reshape) if filter.iter().flat_map(|filter| filter.columns()).all(is_flat) => {
                table.narrowed(&reshape.members(&table.schema.project(&columns)?)?)
            }
            _ => None,
        };
        let is_shard = selection.shard != Shard::default();
        if is_shard && !table.source.has_files() {
            let error = Error::usage("the entries of a cache have no order to shard them by");
            return Err(error.with_hint("`part=N` in its URL reads one partition"));
        }
        let hints = filter.as_ref().map(|filter| filter.hints()).unwrap_or_default();
        let files = in_order_of_runs(table.prune(&hints), table);
        let dealt =
            selection.shard.deal(&files.iter().map(|&file| table.files[file].size).collect::<Vec<_>>());
        let shares = dealt.iter().filter_map(|(nth, share)| Some((files[*nth], share.clone()?)));
        let shares = is_shard.then(|| shares.collect());
        let files: Vec<_> = dealt.iter().map(|(nth, _)| files[*nth]).collect();
        let request = Request {
            columns,
            reshape,
            payloads,
            filter,
            hints,
            shares,
            limit: selection.rows_to_scan(),
            wants_new_features,
            prefetch: table.prefetch(&files),
            ..Request::default()
        };
        let scan = Scan::new(narrowed.as_ref().unwrap_or(table), request)?;
        table.monitor.expect_more(total_size(files.iter().map(|&file| &table.files[file])));
        let schema = Arc::new(scan.schema().project(&(0..first + shown).collect::<Vec<_>>())?);
        Ok(Self { table, selection, files, scan, payloads, dealing, hashed, keys, schema })
    }

    /// This plan for only some of its files. Nothing of the others is fetched.
    pub(crate) fn of_files(&self, files: Vec<usize>) -> Result<Self> {
        let request = Request { prefetch: self.table.prefetch(&files), ..self.scan.request().clone() };
        Ok(Self { scan: Scan::new(self.scan.table(), request)?, files, ..self.clone() })
    }
}

impl Selection {
    /// The number of its rows, if they are only the first few of the input.
    pub(crate) fn glance(&self) -> Option<u64> {
        const MOST_ROWS: u64 = 100;
        self.limit.filter(|rows| *rows <= MOST_ROWS && !self.screens() && !self.arranges())
    }

    /// Whether its shard or its filter leaves out rows.
    pub(crate) fn screens(&self) -> bool {
        self.filter.is_some() || self.shard != Shard::default()
    }

    /// Whether it may have fewer rows than the table does, or another order.
    pub(crate) fn leaves_out_rows(&self) -> bool {
        self.screens() || self.arranges() || self.limit.is_some()
    }

    /// Whether it has other columns than the table does.
    pub(crate) fn reshapes(&self) -> bool {
        self.columns.is_some() || !self.exclude.is_empty() || !self.set.is_empty()
    }

    /// Whether it has rows by number or by chance.
    pub(crate) fn arranges(&self) -> bool {
        self.rows.is_some() || self.sample.is_some() || self.shuffle
    }

    /// How many rows have to pass the filter, if not all.
    pub(crate) fn rows_to_scan(&self) -> Option<u64> {
        if self.arranges() { self.rows.as_ref().map(RowNumbers::needed) } else { self.limit }
    }

    fn check(&self) -> Result<()> {
        match self.rows.is_some() && self.sample.is_some() {
            true => Err(Error::usage("rows are chosen by number or by a sample, not both")),
            false => Ok(()),
        }
    }
}

/// Puts the files of each run in their order, at the positions that the run has in `files`.
/// A run's files are all there or none, since a hint can tell only runs apart.
fn in_order_of_runs(mut files: Vec<usize>, table: &Table) -> Vec<usize> {
    let mut runs = HashMap::new();
    for file in &mut files {
        if let Some(run) = table.source.run_of(*file) {
            *file = runs.entry(run[0]).or_insert(run.iter()).next().map_or(*file, |next| *next);
        }
    }
    files
}
