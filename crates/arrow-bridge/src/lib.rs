//! Turns TFRecord records into Arrow batches, and writes batches as TFRecord, ArrayRecord, Parquet,
//! Arrow IPC, CSV or JSON Lines.
//!
//! Reading has two steps. [`Inference`] observes records and gives a [`Layout`]. A [`BatchReader`]
//! then decodes records, and checks every value that it reads against that layout.
//!
//! ```
//! use tfarrow_bridge::{BatchReader, Decoder, Inference};
//! use tfarrow_core::proto::{Example, Feature};
//! use tfarrow_core::{RecordReader, RecordWriter};
//!
//! let mut writer = RecordWriter::new(Vec::new());
//! for label in [3, 5] {
//!     let features = [("label", Feature::int64s([label])), ("name", Feature::bytes(["cat"]))];
//!     writer.write_record(&Example::from_iter(features))?;
//! }
//! let file = writer.finish()?;
//!
//! let mut inference = Inference::default();
//! inference.observe_all(&mut RecordReader::new(file.as_slice()))?;
//! let decoder = Decoder::builder(&inference.finish()?).columns(["label"])?.build();
//! for batch in BatchReader::new(RecordReader::new(file.as_slice()), decoder) {
//!     let batch = batch?;
//!     assert_eq!((batch.num_rows(), batch.num_columns()), (2, 1));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffers;
mod children;
mod column;
mod declared;
mod decoder;
mod error;
mod fingerprint;
mod hash;
mod infer;
mod kinds;
mod layout;
mod limits;
mod meaning;
mod media;
mod members;
mod profile;
mod protobuf;
mod reader;
mod record_kind;
mod restore;
mod scalars;
mod short;
mod type_name;
mod types;
mod varint;
mod write;

/// Shared with the Python package; not a stable interface.
#[doc(hidden)]
pub mod dense;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod dictionaries;
/// Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
pub mod events;
#[doc(hidden)]
pub mod gather;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod nested;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod panics;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod periods;
/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod pixels;
/// Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
pub mod tensorflow;
/// Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
pub mod validate;

pub use arrow;
pub use column::ColumnInfo;
#[doc(hidden)]
pub use declared::differing_tfds_feature;
pub use declared::{Declarations, SCHEMA_VERSION};
#[doc(hidden)]
pub use declared::{RULES_VERSION, ReadImport, Step, schema_version};
pub use decoder::{Decoder, DecoderBuilder};
pub use error::Error;
#[doc(hidden)]
pub use fingerprint::fingerprints;
#[doc(hidden)]
pub use hash::hash_rows;
pub use infer::Inference;
#[doc(hidden)]
pub use infer::Observations;
#[doc(hidden)]
pub use kinds::example::{Oddity, Quirk};
pub use layout::Layout;
pub use limits::MAX_FEATURES;
#[doc(hidden)]
pub use meaning::huggingface;
#[doc(hidden)]
pub use meaning::marks::{
    Marks, marked_like, retyped, rows_without_marks, schema_without_marks, with_marks_of,
};
pub use meaning::{Details, Meaning, Sequence};
#[doc(hidden)]
pub use media::file_in_words;
pub use media::{image_header, media_kind};
#[doc(hidden)]
pub use members::Members;
pub use profile::{
    Bin, ClassCount, ClassGroup, Classes, Content, Dimension, Dimensions, FeatureDrift, FeatureProfile,
    FieldProfile, Frequent, KindCount, Number, Profile, Profiler, Quantiles, Range, SharedBin,
};
#[doc(hidden)]
pub use profile::{Detail, Expectations, TableProfiler, short_number};
pub use reader::BatchReader;
pub use record_kind::{Likeness, RecordKind};
#[doc(hidden)]
pub use restore::{Restored, blanks_as_null, restore};
pub use type_name::type_name;
pub use types::{BytesDecoder, TextDecoder};
pub use write::{Codec, Format, RecordPlan, TableWriter, WriteOptions, Written};
#[doc(hidden)]
pub use write::{HubLayout, HubSurvey, TfdsEncoder, conform, memory_size, plain_parquet, rounding_loses};
