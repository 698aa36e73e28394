//! The operations, each a module that adds its methods to [`Session`](crate::Session).

mod check;
mod convert;
mod describe;
mod hparams;
mod index;
mod inspect;
mod tfds_subset;

pub use check::{CheckReport, Finding};
pub use describe::Description;
pub use hparams::hparams;
pub use inspect::Inspection;
