//! How a data set's rows become samples.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use tfarrow_bridge::dictionaries::interleave_rows;

use super::LoaderOptions;
use super::packing::Packer;
use super::windows::Windows;
use crate::Result;

#[derive(Debug)]
pub(super) enum Sampling {
    /// Each row is a sample.
    Rows,
    /// A row has many samples.
    Windows(Windows),
    /// A sample has many rows.
    Packed(Packer),
}

/// The rows that a batch is made from, before any work on them.
///
/// An *item* is what is taken from one row for one sample: the row itself, a window of it, or a piece to be packed.
#[derive(Default)]
pub(super) struct Items {
    /// The number of each item's row in the data set.
    pub(super) rows: Vec<u64>,
    /// The number that decides each item's random choices. It is the same in every epoch.
    pub(super) numbers: Vec<u64>,
    /// Which of its row's windows or pieces each item is.
    pub(super) nths: Vec<usize>,
    /// Where each sample's items end.
    pub(super) ends: Vec<usize>,
}

impl Items {
    pub(super) fn push(&mut self, row: u64, number: u64, nth: usize) {
        self.rows.push(row);
        self.numbers.push(number);
        self.nths.push(nth);
    }

    pub(super) fn end_sample(&mut self) {
        self.ends.push(self.rows.len());
    }
}

impl Sampling {
    pub(super) fn new(schema: &Schema, options: &LoaderOptions) -> Result<Self> {
        if let Some(window) = &options.window {
            return Windows::new(schema, window).map(Self::Windows);
        }
        if options.pack.is_empty() {
            return Ok(Self::Rows);
        }
        Packer::new(schema, options).map(Self::Packed)
    }

    /// A row for each item. `rows` are positions among `batches` and in one.
    pub(super) fn gather(
        &self,
        batches: &[&RecordBatch],
        rows: &[(usize, usize)],
        nths: &[usize],
    ) -> Result<RecordBatch> {
        match self {
            Self::Rows => Ok(interleave_rows(batches, rows)?),
            Self::Windows(windows) => windows.gather(batches, rows, nths),
            Self::Packed(packer) => packer.gather(batches, rows, nths),
        }
    }
}
