//! Rows as the records of TensorFlow Datasets, and the `features.json` that reads them.
//!
//! [`plan`] makes a tree of features from the columns, which fixes how values are stored. [`store`] flattens each
//! batch into the keys of an `Example`, and notes what only the values tell, such as the size of images.
//! [`describe`] puts both in TFDS's words.

mod describe;
mod media;
mod nulls;
mod plan;
mod store;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch};

use super::pieces_of;
use crate::write::in_order::InOrder;
use crate::{Error, WriteOptions};
use plan::Dict;

/// Encodes rows on several threads. Shared with `tfarrow-dataset`; not a stable interface.
pub struct TfdsEncoder {
    features: Arc<Dict>,
    pieces: InOrder<Result<LargeBinaryArray, Error>>,
    next_row: u64,
}

impl TfdsEncoder {
    /// An encoder for rows like the `first`, which still have to be pushed. Of `options`, the types and threads apply.
    pub fn new(first: &RecordBatch, options: &WriteOptions) -> Result<Self, Error> {
        let features = Arc::new(plan::features_of(first, options)?);
        Ok(Self { features, pieces: InOrder::new(options.threads), next_row: 0 })
    }

    /// Whether a feature has this name, with `/` before that of a member.
    pub fn has_feature(&self, key: &str) -> bool {
        self.features.leaves().iter().any(|leaf| leaf.stored.key == key)
    }

    /// Starts on `rows`, and returns the framed records of the earliest rows that are done.
    pub fn push(&mut self, rows: &RecordBatch) -> Result<Vec<LargeBinaryArray>, Error> {
        let mut done = Vec::new();
        for piece in pieces_of(rows) {
            let features = Arc::clone(&self.features);
            let first_row = self.next_row;
            self.next_row += piece.num_rows() as u64;
            done.extend(self.pieces.push(move || store::records(&features, &piece, first_row))?.transpose()?);
        }
        Ok(done)
    }

    /// Waits for the records of all the other rows.
    pub fn flush(&mut self) -> Result<Vec<LargeBinaryArray>, Error> {
        std::iter::from_fn(|| self.pieces.pop()).collect()
    }

    /// The text of `features.json` and of the files of class names, by name, for the rows that were flushed.
    pub fn describe(&self) -> BTreeMap<String, String> {
        describe::files(&self.features)
    }
}

impl fmt::Debug for TfdsEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TfdsEncoder").field("next_row", &self.next_row).finish_non_exhaustive()
    }
}
