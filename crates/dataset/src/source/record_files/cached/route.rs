//! Decides what the cache does for each file of a scan. This reads nothing.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use tfarrow_bridge::{Declarations, Layout};

use super::Entries;
use super::columns::{Supply, WantedColumn};
use crate::ReadOptions;
use crate::cache::Entry;
use crate::source::{Hints, RecordFiles, SampledRecords};

/// What a scan wants of each record.
pub(crate) struct Needs<'a> {
    /// Positions in the source's schema.
    pub(crate) columns: &'a [usize],
    pub(crate) payloads: bool,
    pub(crate) new_features: bool,
    pub(crate) hints: Hints,
}

/// How the rows of one file are made.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// Of cached columns. The file is not opened.
    Columns,
    /// Cached columns tell which records can pass the hints. If those are few, only they are fetched.
    Filter,
    /// The file is read through.
    File,
}

/// A [`Route`] through the cache, with where the entry has each column that is read from it.
pub(super) enum Supplies {
    /// For each wanted column.
    Columns(Vec<Supply>),
    /// For some of the columns that are tested, by their positions among those.
    Filter(Vec<(usize, Supply)>),
}

/// What a scan needs of the cache, for any of a table's files.
#[derive(Debug)]
pub(crate) struct CachedScan {
    pub(super) entries: Arc<Entries>,
    /// `None` if the payloads are wanted, which only the file has.
    pub(super) wanted: Option<Vec<WantedColumn>>,
    /// The columns of the hints.
    pub(super) tested: Vec<WantedColumn>,
    pub(super) hints: Hints,
    options: ReadOptions,
    declared: Declarations,
}

impl CachedScan {
    /// `None` if the cache is of no use for any file.
    pub(crate) fn new(
        records: &RecordFiles,
        entries: &Arc<Entries>,
        options: &ReadOptions,
        Needs { columns, payloads, new_features, mut hints }: Needs<'_>,
    ) -> Option<Self> {
        let schema = records.layout.schema();
        let wants_all = columns.len() == schema.fields().len() && !payloads;
        // Only reading the records gives the error that has the schema inferred again.
        if entries.of_files.is_empty() || (entries.has_new_features && (new_features || wants_all)) {
            return None;
        }
        hints.retain(|hint| hint.columns().iter().all(|name| schema.index_of(name).is_ok()));
        let names = hints.iter().flat_map(|hint| hint.columns());
        let tested: BTreeSet<_> = names.filter_map(|name| schema.index_of(name).ok()).collect();
        if columns.iter().chain(&tested).any(|column| entries.changed_columns.contains(column)) {
            return None;
        }
        let column = |&column: &usize| WantedColumn::new(&records.whole_layout, &records.layout, column);
        Some(Self {
            entries: Arc::clone(entries),
            wanted: (!payloads).then(|| columns.iter().map(column).collect()),
            tested: tested.iter().map(column).collect(),
            hints,
            options: options.clone(),
            declared: records.declared.clone(),
        })
    }

    /// The route of the file at this position in the table, if nothing turns out to be stale or damaged.
    pub(crate) fn route(&self, file: usize) -> Route {
        match self.entries.at(file).and_then(|entry| self.supplies(entry)) {
            Some(Supplies::Columns(_)) => Route::Columns,
            Some(Supplies::Filter(_)) => Route::Filter,
            None => Route::File,
        }
    }

    pub(super) fn supplies(&self, entry: &Entry) -> Option<Supplies> {
        let own = LazyCell::new(|| self.own_layout(entry));
        let supply = |column: &WantedColumn| column.supply(entry, || (*own).as_ref());
        if let Some(all) = self.wanted.as_ref().and_then(|wanted| wanted.iter().map(supply).collect()) {
            return Some(Supplies::Columns(all));
        }
        if entry.is_compressed() {
            return None;
        }
        let tested = self.tested.iter().enumerate();
        let supplied: Vec<_> = tested.filter_map(|(nth, column)| Some((nth, supply(column)?))).collect();
        let is_supplied =
            |name: &String| supplied.iter().any(|(nth, _)| self.tested[*nth].field.name() == name);
        let can_be_tested = |columns: &[String]| !columns.is_empty() && columns.iter().all(is_supplied);
        let has_use = self.hints.iter().any(|hint| can_be_tested(hint.columns()));
        has_use.then_some(Supplies::Filter(supplied))
    }

    /// The layout of a table that has only the entry's file.
    fn own_layout(&self, entry: &Entry) -> Option<Layout> {
        let sample = SampledRecords::new(&self.options, &self.declared).add(entry.observed()?);
        sample.inference.finish().ok()
    }
}
