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

mod catalog;
mod condition;
mod engine;
mod expressions;
mod filter;
mod formula;
mod functions;
mod hparams;
mod language;
mod list_member;
mod marked_table;
mod meanings;
mod memory;
mod open;
mod options;
mod query;
mod quoted_names;
mod rewrite;
mod sample;
mod scan;
mod session;
mod subqueries;
mod syntax;
mod table;
mod views;

/// Shared with `tfarrow-cluster`; not a stable interface.
#[doc(hidden)]
pub mod distributed;
/// Shared with the command; not a stable interface.
#[doc(hidden)]
pub mod hints;

pub use catalog::register;
pub use datafusion;
#[doc(hidden)]
pub use expressions::Sql;
pub use options::SessionOptions;
pub use session::{SqlSession, SqlSession as Session};
pub use syntax::Statement;
pub use table::TfRecordTable;
pub use tfarrow_bridge::{Details, Meaning, media_kind, type_name};
#[doc(hidden)]
pub use tfarrow_bridge::{dense, dictionaries, nested, periods, short_number};
#[doc(hidden)]
pub use tfarrow_bridge::{rows_without_marks, schema_without_marks};
#[doc(hidden)]
pub use tfarrow_dataset::internal::media_cells;
pub use tfarrow_dataset::internal::quote_name;
#[doc(hidden)]
pub use tfarrow_dataset::internal::{
    Assignment, BatchIter, Columns, FileIdentity, Inputs, Pick, ReadOption, Step, StreamColumns, Turns,
    WriteOption, quiet_contained_panics,
};
pub use tfarrow_dataset::{
    Batches, BrokenRule, CacheReport, CachedFile, CheckOptions, CheckReport, Codec, ColumnInfo,
    CompareOptions, ComparedTable, Comparison, Crop, Description, Duplicates, EqualRows, Error, ErrorKind,
    Exceeded, FeatureDrift, FeatureProfile, FieldProfile, Finding, Format, Image, ImageColumn, Infer, Input,
    Inspection, Loader, LoaderOptions, LoaderState, Monitor, Notice, OnCorrupt, OnMismatch, Output, Plan,
    Profile, Quantiles, ReadOptions, RecordKind, RowNumbers, RowPlace, Rows, Sample, Selection, Shard,
    SharedBin, Splits, Window, WindowPad, WriteOptions, parse_size,
};

type Result<T, E = Error> = std::result::Result<T, E>;
