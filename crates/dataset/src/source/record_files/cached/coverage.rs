//! Tells whoever fills the cache which columns a read would get from an entry, so that no file is read in vain.

use std::cell::LazyCell;

use tfarrow_bridge::{Declarations, Layout};

use super::columns::WantedColumn;
use crate::ReadOptions;
use crate::cache::Entry;
use crate::source::SampledRecords;

/// Some columns of a layout, to be looked for in entries.
pub(crate) struct Coverage<'a> {
    columns: Vec<WantedColumn>,
    options: &'a ReadOptions,
    declared: &'a Declarations,
}

impl<'a> Coverage<'a> {
    pub(crate) fn new(
        layout: &Layout,
        positions: &[usize],
        options: &'a ReadOptions,
        declared: &'a Declarations,
    ) -> Self {
        let columns = positions.iter().map(|&position| WantedColumn::new(layout, layout, position)).collect();
        Self { columns, options, declared }
    }

    /// For each column, whether `entry` has it, has it with a type that converts, or shows that its file lacks it.
    pub(crate) fn of(&self, entry: &Entry) -> Vec<bool> {
        let own = LazyCell::new(|| {
            let sample = SampledRecords::new(self.options, self.declared).add(entry.observed()?);
            sample.inference.finish().ok()
        });
        self.columns.iter().map(|column| column.supply(entry, || (*own).as_ref()).is_some()).collect()
    }
}
