//! The SQL functions that DataFusion lacks. Those that it has under another name are in `syntax::aliases`.

mod audio;
mod bytes;
pub(crate) mod class_label;
pub(crate) mod image_error;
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
    let kernels = kernels.chain(audio::all()).chain([class_label::function()]);
    bytes::all().chain([image_error::function(), list_member::function()]).chain(kernels.map(ScalarUDF::from))
}

pub(crate) fn aggregates() -> impl Iterator<Item = AggregateUDF> {
    per_dimension::all()
}
