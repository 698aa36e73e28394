//! The SQL functions that DataFusion lacks. Those that it has under another name are in `syntax::aliases`.

mod bytes;
pub(crate) mod class_label;
mod kernel;
mod lists;
mod per_dimension;
mod scalars;
mod vectors;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

pub(crate) use kernel::Kernel;

use crate::list_member;

/// The scalar functions.
pub(crate) fn all() -> impl Iterator<Item = ScalarUDF> {
    let kernels = lists::all().into_iter().chain(vectors::all()).chain(scalars::all());
    let kernels = kernels.chain([class_label::function()]);
    bytes::all().chain([list_member::function()]).chain(kernels.map(ScalarUDF::from))
}

pub(crate) fn aggregates() -> impl Iterator<Item = AggregateUDF> {
    per_dimension::all()
}
