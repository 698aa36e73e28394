//! How a scan leaves rows out and computes columns, without knowing the language that those are written in.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{FieldRef, SchemaRef};

use crate::{Error, Result};

/// A condition on the rows of one table.
pub trait RowFilter: Debug + Send + Sync {
    /// The names of the columns that it reads.
    fn columns(&self) -> &[String];

    /// The names of the members of structs that it reads.
    fn members(&self) -> &[String];

    /// Which of `rows` pass. They have just its columns, in that order. NULL does not pass.
    fn mask(&self, rows: &RecordBatch) -> Result<BooleanArray>;

    /// Conditions that every row which passes also meets. See [`Hints`].
    fn hints(&self) -> Hints;

    /// For each group of rows, whether any could pass. `None` if its bounds do not tell.
    fn may_pass(&self, groups: &dyn Bounds) -> Option<Vec<bool>>;
}

/// Conditions that only save work: a source may leave out what fails one, and need not.
/// Each gives the same answer whenever it is asked.
pub type Hints = Vec<Arc<dyn RowFilter>>;

/// What is known of some groups of rows without reading them. Each array has a value for each group.
pub trait Bounds {
    /// How many rows each has.
    fn rows(&self) -> ArrayRef;
    /// The least value of a column.
    fn least(&self, column: &str) -> Option<ArrayRef>;
    /// The greatest value of a column.
    fn greatest(&self, column: &str) -> Option<ArrayRef>;
    /// How many of a column's values are NULL.
    fn nulls(&self, column: &str) -> Option<ArrayRef>;
}

/// A column that is computed from others.
pub trait Formula: Debug + Send + Sync {
    /// The names of the columns that it reads.
    fn columns(&self) -> &[String];

    /// The column that it makes.
    fn field(&self) -> &FieldRef;

    /// Its values for `rows`, which have just its columns, in that order.
    fn compute(&self, rows: &RecordBatch) -> Result<ArrayRef>;
}

/// Makes filters and formulas of the text in a [`Selection`](crate::Selection).
pub trait FilterLanguage: Send + Sync {
    /// `text` as a condition on rows of `schema`.
    fn compile(&self, text: &str, schema: &SchemaRef) -> Result<Arc<dyn RowFilter>>;

    /// `text` as the column `name`, computed from rows of `schema`.
    fn formula(&self, name: &str, text: &str, schema: &SchemaRef) -> Result<Arc<dyn Formula>>;
}

/// The language of a session with no query engine.
pub(crate) struct NoLanguage;

impl FilterLanguage for NoLanguage {
    fn compile(&self, _: &str, _: &SchemaRef) -> Result<Arc<dyn RowFilter>> {
        Err(Error::usage("a filter is SQL, which needs the `Session` of `tfarrow-sql`"))
    }

    fn formula(&self, _: &str, _: &str, _: &SchemaRef) -> Result<Arc<dyn Formula>> {
        Err(Error::usage("a column is set with SQL, which needs the `Session` of `tfarrow-sql`"))
    }
}

/// For each of `rows`, whether it passes all the hints that need no other columns.
/// A hint that fails says nothing: the condition that it is part of may guard it.
pub(crate) fn not_ruled_out(hints: &Hints, rows: &RecordBatch) -> BooleanBuffer {
    let mask_of = |hint: &Arc<dyn RowFilter>| {
        let columns = hint.columns().iter().map(|name| rows.schema_ref().index_of(name).ok());
        hint.mask(&rows.project(&columns.collect::<Option<Vec<_>>>()?).ok()?).ok()
    };
    let passes = |mask: BooleanArray| match mask.nulls() {
        Some(nulls) => mask.values() & nulls.inner(),
        None => mask.values().clone(),
    };
    let all = BooleanBuffer::new_set(rows.num_rows());
    hints.iter().filter_map(mask_of).map(passes).fold(all, |so_far, passing| &so_far & &passing)
}
