//! Where results go. Output appears whole or not at all, and replaces nothing unasked.
//!
//! An [`Output`] is what a user asks for. It resolves to a [`Target`], whose parts are known to fit together, before any
//! input is opened. Once the columns are known, a [`Writer`] stages the files, and a [`commit`] puts them in place.

mod claim;
mod commit;
mod delegate;
mod digests;
mod draft;
mod encode;
mod extract;
#[cfg(feature = "faults")]
pub(crate) mod faults;
mod growth;
mod hub;
mod index;
mod layouts;
mod ledger;
mod local_file;
mod mixed_splits;
mod names;
mod neighbours;
mod null_lists;
mod output;
mod overlap;
mod partitions;
mod renamed_folders;
mod routes;
mod rule;
mod scratch;
mod shard_marks;
mod shards;
mod shares;
pub(crate) mod splits;
mod staging;
mod sync;
mod target;
mod tfds;
mod writer;

pub(crate) use commit::commit;
pub(crate) use delegate::{Delegation, Filled, Slot};
pub(crate) use digests::{EarlierRows, Keys, has_values};
pub use draft::Draft;
pub(crate) use encode::Encoding;
pub(crate) use growth::grown_by_records;
pub(crate) use ledger::{Adopted, Job, Ledger, Survey, Terms, keys_of};
pub(crate) use mixed_splits::RowSplits;
pub(crate) use names::check_distinct;
pub use output::{Output, WriteOption};
pub(crate) use overlap::Probes;
pub(crate) use rule::{Permission, Supersedes};
pub use splits::Splits;
pub(crate) use staging::Staging;
pub use target::Target;
pub(crate) use target::{Description, Layout};
pub(crate) use tfds::TfdsMetadata;
pub(crate) use writer::{RowFormat, Writer, sum_up};

use crate::source::Inputs;
