//! The operations, each a module that adds its methods to [`Session`](crate::Session).

mod check;
mod compare;
mod convert;
mod convert_missing;
mod describe;
mod hparams;
mod index;
mod inspect;
mod page;
mod read;
mod subject;
mod tfds_subset;

pub use check::{BrokenRule, CheckReport, Finding};
pub use compare::{CompareOptions, ComparedTable, Comparison, EqualRows};
pub use describe::Description;
pub use hparams::hparams;
pub use inspect::Inspection;
pub use read::read_sample;
pub use subject::{RowPlace, Subject};
