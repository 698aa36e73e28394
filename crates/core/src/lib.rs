//! Reads and writes TFRecord files, with no Arrow, no async and no TensorFlow.
//!
//! Both checksums of every record are verified, compression is found from the content, and
//! every error says where it happened.
//!
//! ```
//! use tfarrow_core::proto::{Example, Feature};
//! use tfarrow_core::{Decompressor, ExampleView, RecordReader, RecordWriter};
//!
//! let mut writer = RecordWriter::new(Vec::new());
//! writer.write_record(&Example::from_iter([("label", Feature::int64s([7]))]))?;
//! let file = writer.finish()?;
//!
//! let mut reader = RecordReader::new(Decompressor::new(file.as_slice())?);
//! while let Some(record) = reader.next_record()? {
//!     let label = ExampleView::parse(record.payload)?.feature("label").unwrap();
//!     assert!(label.int64s().eq([7]));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Payload`] reads and writes owned values, [`Index`] gives random access, [`tensor`] converts
//! tensors, and [`events`] writes logs for TensorBoard. The feature `async` adds `AsyncRecordReader` and
//! `AsyncRecordWriter`, `ndarray` conversions of that crate's arrays, and `png` the logging of raw pixels.

#[cfg(feature = "async")]
mod asynchronous;
mod compression;
mod crc;
mod error;
pub mod events;
mod example;
mod foreign;
mod frame;
mod index;
mod payload;
mod reader;
mod resync;
pub mod tensor;
mod window;
mod writer;

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod container;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod places;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod wire;

#[cfg(feature = "async")]
pub use asynchronous::{AsyncRecordReader, AsyncRecordWriter};
pub use compression::{Compression, Decompressor};
#[doc(hidden)]
pub use container::riegeli;
pub use error::{Damage, Error, Position};
pub use example::{ExampleView, FeatureListView, FeatureView, Kind};
#[doc(hidden)]
pub use foreign::{ARROW_FILE, PARQUET_FILE, TEXT_FILE};
pub use index::Index;
pub use payload::{Payload, Raw};
pub use reader::{DEFAULT_MAX_RECORD_SIZE, Record, RecordReader};
pub use tfarrow_proto as proto;
pub use wire::Malformed;
pub use writer::RecordWriter;
