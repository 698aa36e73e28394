//! How a plan gets filters and computed columns from text, without knowing the language that it is written in.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};

use crate::source::{Inputs, RowFilter};
use crate::{Monitor, Result};

/// The column or the member that a formula is for.
#[derive(Debug)]
pub struct Assigned {
    /// The column's name, or the member's dotted path.
    pub name: String,
    /// Its field so far, unless it is new.
    pub old: Option<FieldRef>,
    /// How many levels of lists lie around the member's struct.
    pub lists: usize,
}

/// A column that is computed from others. It displays as its expression.
pub trait Formula: Debug + Display + Send + Sync {
    /// The names of the columns that it reads.
    fn columns(&self) -> &[String];

    /// The column that it makes.
    fn field(&self) -> &FieldRef;

    /// How many of its values' outer lists go side by side with the [lists](Assigned::lists) around a member.
    fn lists(&self) -> usize;

    /// The field of what lies inside those lists. Without any, that is its own.
    fn member_field(&self) -> &FieldRef;

    /// Whether it can give another value for the same row, as `random()` does.
    fn is_volatile(&self) -> bool;

    /// Its values for `rows`, which have just its columns, in that order.
    fn compute(&self, rows: &RecordBatch) -> Result<ArrayRef>;
}

/// An expression that has the values of its subqueries in their places, and so depends on nothing but its row.
#[derive(Debug)]
pub struct Inlined {
    /// The expression.
    pub text: String,
    /// The files that its subqueries have read.
    pub inputs: Inputs,
}

/// Compiles the text of a plan's steps. `tfarrow-sql` has the one for SQL.
pub trait Language: Send + Sync {
    /// Runs the subqueries of `text`. The other methods take none.
    fn inline(&self, text: &str, monitor: &Monitor) -> Result<Inlined>;

    /// `text` as a condition on rows of `schema`.
    fn filter(&self, text: &str, schema: &SchemaRef) -> Result<Arc<dyn RowFilter>>;

    /// `text` as the values of a column or a member, computed from rows of `schema`.
    fn formula(&self, assigned: &Assigned, text: &str, schema: &SchemaRef) -> Result<Arc<dyn Formula>>;
}
