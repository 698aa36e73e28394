//! The kinds of record. Each is one module behind [`Kind`].

pub(crate) mod example;
pub(crate) mod message;
pub(crate) mod picked;
pub(crate) mod ranking;
pub(crate) mod raw;
pub(crate) mod tfds;

use std::collections::BTreeSet;
use std::fmt::Debug;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use tfarrow_core::Malformed;

use crate::ColumnInfo;
use crate::buffers::Misfit;

/// What observing records of one kind has found: their columns, and how to fill them.
pub(crate) trait Kind: Debug + Send + Sync {
    fn fields(&self) -> Vec<Field>;

    /// About how much memory the observed records' values in a column take.
    fn observed_bytes(&self, column: usize) -> u64;

    /// A column as a schema file has it.
    fn describe(&self, column: usize) -> ColumnInfo;

    /// Whether observing more records could change the columns.
    fn depends_on_sample(&self) -> bool {
        false
    }

    /// Empty buffers for `columns`, which are distinct positions in [`fields`](Self::fields).
    fn rows(&self, columns: &[usize], checks: Checks) -> Box<dyn Rows>;
}

/// The column buffers of a batch in the making.
pub(crate) trait Rows: Send {
    /// Decodes a record as `row`, and returns about how many bytes that added. A fault adds nothing.
    fn push(&mut self, row: usize, payload: &[u8]) -> Result<usize, Fault>;

    /// Empties the buffers into arrays of `rows` rows. A fault comes with its row.
    fn finish(&mut self, rows: usize) -> Result<Vec<ArrayRef>, (usize, Fault)>;

    /// The features met since the last call that a schema which was given does not list.
    fn take_left_out(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The rows pushed since the last call whose records are foreign: they parse, but are of another message.
    fn take_foreign(&mut self) -> Vec<usize> {
        Vec::new()
    }
}

/// What planning the columns has to tell the user.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remarks {
    pub(crate) warnings: Vec<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) left_out: Vec<String>,
    /// The features that have been given a type.
    pub(crate) typed: BTreeSet<String>,
}

/// What is checked besides the values that are decoded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checks {
    /// That a record has no feature that the layout lacks.
    pub(crate) new_features: bool,
    /// That the features which are skipped would parse.
    pub(crate) unwanted_features: bool,
}

/// An [`Error`](crate::Error) that does not know its position yet.
#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(Malformed),
    Contradiction { feature: String, problem: String },
    Misfit { feature: String, problem: String },
}

impl Fault {
    /// `misfit` is in a slot that is a row.
    fn misfit(feature: &str, Misfit { slot, problem }: Misfit) -> (usize, Self) {
        (slot, Self::Misfit { feature: feature.to_owned(), problem })
    }
}

impl From<Malformed> for Fault {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}
