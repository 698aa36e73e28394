//! Some rows and columns of a table, in order, which SQL does not promise.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Request, Scan};
use crate::filter::RowFilter;
use crate::store::total_size;
use crate::table::Table;
use crate::{Error, Result, Shard};

/// Which rows and columns of a table are wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The columns, by their exact names and in this order. The default is all.
    pub columns: Option<Vec<String>>,
    /// A SQL condition that rows must meet.
    pub filter: Option<String>,
    /// The most rows, counted from the first.
    pub limit: Option<u64>,
    /// The part of the records that the filter and the limit apply to. The default is all.
    pub shard: Shard,
}

/// What is read where the selection names no columns.
#[derive(Clone, Copy)]
pub(crate) enum ByDefault<'a> {
    Columns(&'a dyn Fn(usize) -> bool),
    /// One column of the records' bytes.
    Payloads,
}

/// A selection, resolved against one table.
pub(crate) struct Plan<'a> {
    pub(crate) table: &'a Arc<Table>,
    pub(crate) selection: &'a Selection,
    /// The files that are read, in order.
    pub(crate) files: Vec<usize>,
    pub(crate) scan: Arc<Scan>,
    pub(crate) payloads: bool,
}

impl<'a> Plan<'a> {
    /// `filter` is the selection's.
    pub(crate) fn new(
        table: &'a Arc<Table>,
        selection: &'a Selection,
        filter: Option<Arc<dyn RowFilter>>,
        by_default: ByDefault<'_>,
    ) -> Result<Self> {
        let columns = match (&selection.columns, by_default) {
            (Some(names), _) => positions_of(names, table)?,
            (None, ByDefault::Columns(is_wanted)) => {
                (0..table.schema.fields().len()).filter(|&column| is_wanted(column)).collect()
            }
            (None, ByDefault::Payloads) => Vec::new(),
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
        let (shares, payloads) =
            (is_shard.then(|| shares.collect()), matches!(by_default, ByDefault::Payloads));
        let files: Vec<_> = dealt.iter().map(|(nth, _)| files[*nth]).collect();
        let request = Request {
            columns,
            payloads,
            filter,
            hints,
            shares,
            limit: selection.limit,
            prefetch: table.prefetch(&files),
            ..Request::default()
        };
        let scan = Scan::new(table, request)?;
        table.monitor.expect_more(total_size(files.iter().map(|&file| &table.files[file])));
        Ok(Self { table, selection, files, scan, payloads })
    }
}

impl Selection {
    /// The number of its rows, if they are only the first few of the input.
    pub(crate) fn glance(&self) -> Option<u64> {
        const MOST_ROWS: u64 = 100;
        self.limit
            .filter(|rows| *rows <= MOST_ROWS && self.filter.is_none() && self.shard == Shard::default())
    }
}

fn positions_of(names: &[String], table: &Table) -> Result<Vec<usize>> {
    let fields = table.schema.fields();
    let positions: HashMap<_, _> = fields.iter().map(|field| field.name().as_str()).zip(0..).collect();
    let position_of = |name: &String| {
        let found = positions.get(name.as_str()).or_else(|| positions.get(bare_name(name)));
        found.copied().ok_or_else(|| Error::unknown_column(name.clone(), table.column_names()))
    };
    let (columns, mut taken) =
        (names.iter().map(position_of).collect::<Result<Vec<usize>>>()?, HashSet::new());
    match columns.iter().find(|&&column| !taken.insert(column)) {
        Some(&twice) => Err(Error::usage(format!("column {:?} is asked for twice", fields[twice].name()))),
        None => Ok(columns),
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

/// People type `a, b`, and may quote a name as they would in SQL.
fn bare_name(typed: &str) -> &str {
    typed.trim().trim_matches('"')
}
