//! What the column cache does for a plan's scan.

use std::collections::BTreeSet;

use super::{Hidden, Pipeline, ScanRequest};
use crate::counted;
use crate::source::{CachedScan, Needs, Origin, Route, Table};
use crate::store::Prefetch;

impl ScanRequest {
    /// What gives the route of each of the table's files.
    pub(crate) fn routes(&self, table: &Table) -> impl Fn(usize) -> Route + use<> {
        let scan = self.cached_scan(table);
        move |file| scan.as_ref().map_or(Route::File, |scan| scan.route(file))
    }

    fn cached_scan(&self, table: &Table) -> Option<CachedScan> {
        let records = table.records()?;
        let entries = records.entries(&table.files, &table.options, &table.monitor);
        let filtered = self.filters.iter().flat_map(|filter| filter.columns());
        let filtered = filtered.filter_map(|name| table.schema.index_of(name).ok());
        let read: BTreeSet<_> = self.columns.iter().copied().chain(filtered).collect();
        let columns: Vec<_> =
            read.into_iter().filter(|&column| table.origin(column) == Origin::Source).collect();
        let needs = Needs {
            columns: &columns,
            payloads: self.reads(Hidden::Payload),
            new_features: self.wants_new_features,
            // Rows can be numbered only if the source gives them all.
            hints: if self.reads(Hidden::Row) { Vec::new() } else { self.hints.clone() },
        };
        CachedScan::new(records, entries, &table.options, needs)
    }

    /// What fetches those of `files` ahead that the cache does nothing for.
    pub(crate) fn prefetch_of(&self, table: &Table, files: &[usize]) -> Prefetch {
        if !files.iter().any(|&file| table.files[file].is_remote()) {
            return Prefetch::default();
        }
        let route = self.routes(table);
        let read_through: Vec<_> = files.iter().copied().filter(|&file| route(file) == Route::File).collect();
        table.prefetch(&read_through)
    }
}

impl Pipeline {
    /// Whether its rows can be made without opening a file.
    pub(crate) fn is_all_cached(&self) -> bool {
        let route = self.request.routes(&self.table);
        self.files.iter().all(|&file| route(file) == Route::Columns)
    }

    /// What its scan takes from the column cache, in words. `None` if that is nothing.
    pub fn use_of_cache(&self) -> Option<String> {
        let routes: Vec<_> = self.files.iter().copied().map(self.request.routes(&self.table)).collect();
        let all = counted(routes.len() as u64, "file");
        let mut uses = Vec::new();
        for (route, what) in [(Route::Columns, "columns"), (Route::Filter, "filter")] {
            let count = routes.iter().filter(|own| **own == route).count();
            if count > 0 {
                uses.push(format!("the {what} for {count} of {all}"));
            }
        }
        (!uses.is_empty()).then(|| uses.join(" and "))
    }
}
