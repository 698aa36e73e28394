//! TFRecord files as DataFusion tables, and the operations of the `tfarrow` command.
//!
//! [`register`] teaches a `SessionContext` of your own to read them:
//!
//! ```
//! use tfarrow_sql::datafusion::prelude::SessionContext;
//! # use tfarrow_core::proto::{Example, Feature};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let mut writer = tfarrow_core::RecordWriter::new(std::fs::File::create(folder.path().join("train-0"))?);
//! # writer.write_record(&Example::from_iter([("label", Feature::int64s([7]))]))?;
//! # std::env::set_current_dir(folder.path())?;
//!
//! let context = SessionContext::new();
//! let monitor = tfarrow_sql::register(&context, &Default::default())?;
//! let counts = context.sql("SELECT label, count(*) FROM 'train-*' GROUP BY 1").await?.collect().await?;
//! for notice in monitor.take_notices() {
//!     eprintln!("{notice}");
//! }
//! # assert_eq!(counts.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! [`TfRecordTable`] is one such table. [`Session`] is a blocking session that is set up as the
//! command's is: it converts, checks and inspects, and starts again when a sample was wrong.

mod batches;
mod catalog;
mod check;
mod convert;
mod declare;
mod describe;
mod engine;
mod error;
mod events;
mod feed;
mod files;
mod foreign;
mod functions;
mod ignite;
mod inspect;
mod memory;
mod mend;
mod monitor;
mod open;
mod options;
mod other_formats;
mod output;
mod parallel;
mod query;
mod sample;
mod scan;
mod selection;
mod session;
mod shard;
mod source;
mod suggest;
mod table;
mod text;
mod tfds;
mod untrusted;

/// Shared with `tfarrow-cluster`; not a stable interface.
#[doc(hidden)]
pub mod distributed;

pub use batches::Batches;
pub use catalog::register;
pub use check::{CheckReport, Finding};
pub use datafusion;
pub use describe::Description;
pub use error::{Error, ErrorKind};
pub use inspect::Inspection;
pub use monitor::{Monitor, Notice};
pub use options::{Infer, OnCorrupt, ReadOptions, SessionOptions, parse_size};
pub use output::{Inputs, Output};
pub use query::Statement;
pub use selection::Selection;
pub use session::Session;
pub use shard::Shard;
pub use suggest::quote_name;
pub use table::TfRecordTable;
pub use tfarrow_bridge::{
    Codec, ColumnInfo, FeatureProfile, FieldProfile, Format, Profile, RecordKind, WriteOptions, media_kind,
    type_name,
};

type Result<T, E = Error> = std::result::Result<T, E>;

/// A lock whose data stays usable after a panic elsewhere: each update of ours is a single step.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// "1 file", "2 files".
fn counted(count: u64, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}
