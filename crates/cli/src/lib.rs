//! TFRecord files as Arrow tables, without TensorFlow.
//!
//! [`open`] finds the files, their compression and their schema. Steps can then be chained in any order, and
//! nothing more is read until the [`Dataset`] ends in a reader, a DataFusion table or an output:
//!
//! ```
//! use tfarrow::Output;
//! # let folder = tempfile::tempdir()?;
//! # let output = folder.path().join("positive.parquet");
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//!
//! let positive = tfarrow::open(["examples/reviews"])?.filter("label = 1")?.select(["id", "text"])?;
//! let mut rows = 0;
//! for batch in positive.reader()? {
//!     rows += batch?.num_rows();
//! }
//! assert_eq!(rows, 162);
//! assert_eq!(positive.write(&Output::new(output))?, 162);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With `default-features = false`, this crate leaves out the command and its dependencies.
//! [`Session`] has the command's other operations, and [`register`] teaches your own DataFusion session to read paths.

/// The command. Shared with the Python package; not a stable interface.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod dataset;
mod reader;

pub use dataset::{Dataset, Mixture, mix, open, open_with};
pub use reader::Reader;
pub use tfarrow_sql::datafusion::{self, arrow};
pub use tfarrow_sql::{
    CacheReport, CachedFile, CheckOptions, Codec, CompareOptions, Crop, Error, ErrorKind, Format, Image,
    Infer, Input, Loader, LoaderOptions, LoaderState, Monitor, Notice, OnCorrupt, OnMismatch, Output,
    ReadOptions, RecordKind, RowNumbers, Rows, Sample, Selection, Session, SessionOptions, Splits, Window,
    WindowPad, WriteOptions, register,
};

#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../../../docs/reference/rust.md")]
struct DocumentedNames;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide/rust.md")]
struct Guide;
