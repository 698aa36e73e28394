//! TensorBoard's events as tables.
//!
//! A [`Decoder`](crate::Decoder) cannot make these: a record gives any number of rows, and what those hold
//! depends on the other records of its run.

#![allow(missing_docs)]

mod as_example;
mod content;
mod decoder;
mod excerpt;
mod history;
mod hparams;
mod parse;
mod rows;

pub use as_example::as_example;
pub use decoder::{EventDecoder, Source, TagFilter, View};
pub use excerpt::Excerpt;
pub use history::History;
pub use hparams::{HParams, hparams_table};
pub(crate) use parse::Event;

/// Why a record gives no rows, as the rest of the sentence "the record is not a valid Event:".
#[derive(Debug)]
pub struct Invalid(pub String);

impl From<tfarrow_core::Malformed> for Invalid {
    fn from(cause: tfarrow_core::Malformed) -> Self {
        Self(cause.to_string())
    }
}
