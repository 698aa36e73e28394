//! Data sets of TFRecord files as Arrow batches, and back, with no query engine.
//!
//! A [`Session`] finds the files that paths, globs and URLs name, infers their schema, and reads them on all cores:
//!
//! ```
//! use tfarrow_dataset::{Output, ReadOptions, Selection, Session};
//! # use tfarrow_core::proto::{Example, Feature};
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(folder.path())?;
//! # for shard in 0..2 {
//! #     let mut writer = tfarrow_core::RecordWriter::new(std::fs::File::create(format!("train-{shard}"))?);
//! #     writer.write_record(&Example::from_iter([("label", Feature::int64s([shard]))]))?;
//! # }
//!
//! let session = Session::new(ReadOptions::default());
//! let all = Selection::default();
//! let batches = session.read(["train-*"], &all, |batches| batches.collect::<Result<Vec<_>, _>>())?;
//! assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 2);
//!
//! let rows = session.convert(["train-*"], &all, &Output::new("train.parquet"))?;
//! for notice in session.monitor().take_notices() {
//!     eprintln!("{notice}");
//! }
//! # assert_eq!(rows, 2);
//! # let back = session.read(["train.parquet"], &all, |batches| batches.collect::<Result<Vec<_>, _>>())?;
//! # assert_eq!(back, [arrow::compute::concat_batches(batches[0].schema_ref(), &batches)?]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It also gives [rows by number](Session::rows), and [checks](Session::check), [inspects](Session::inspect),
//! [compares](Session::compare) and [indexes](Session::index) the files. `tfarrow-sql` adds queries, and the filter of a [`Selection`].

mod cache;
mod common;
mod exec;
mod find;
mod loader;
mod plan;
mod report;
mod session;
mod sink;
mod source;
mod store;

/// Shared with `tfarrow-cluster`; not a stable interface.
#[doc(hidden)]
pub mod tasks;

/// What a query engine builds on. Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::common::broken_images::{image_errors, is_bytes, item_in_words};
    pub use crate::common::budget::{Lease, available_threads};
    pub use crate::common::error::{ENGINE_FAILED, redact};
    pub use crate::common::notice::CANCEL_POLL;
    pub use crate::common::options::ReadOption;
    pub use crate::common::parallel::thread_share;
    pub use crate::common::suggest::quote_name;
    pub use crate::exec::{PerFile, SMALL_LIMIT, stream_locally};
    pub use crate::loader::Turns;
    pub use crate::plan::{
        Assigned, Assignment, ByFile, Columns, DataSplits, Demand, Formula, Inlined, Language, Pick,
        Pipeline, Properties, Step,
    };
    pub use crate::report::media_cells;
    pub use crate::session::{hparams, to_paths};
    #[cfg(feature = "faults")]
    pub use crate::sink::faults::STEPS_LEFT;
    pub use crate::sink::{Draft, Target, WriteOption};
    pub use crate::source::{BatchIter, Bounds, Hints, Opener, RowFilter, Table, quiet_contained_panics};
    pub use crate::source::{FetchedPages, FooterTotals, ParquetFile};
    pub use crate::source::{Inputs, StreamColumns};
    pub use crate::store::{FileIdentity, MARKER, Prefetch};
    pub use tfarrow_bridge::Members;
    pub use tfarrow_bridge::events::View;

    /// A lock whose data stays usable after a panic elsewhere: each update of ours is a single step.
    pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// "1 file", "2 files".
    pub fn counted(count: u64, noun: &str) -> String {
        let plural = if noun.ends_with("ch") { "es" } else { "s" };
        format!("{count} {noun}{}", if count == 1 { "" } else { plural })
    }
}

pub use arrow;
pub use cache::CachedFile;
pub use common::error::{Error, ErrorKind};
pub use common::notice::{Monitor, Notice};
pub use common::options::{Infer, OnCorrupt, OnMismatch, ReadOptions, parse_size};
pub use exec::{Batches, Rows};
pub use loader::{Crop, Image, Loader, LoaderOptions, LoaderState, Window, WindowPad};
pub use plan::{Plan, RowNumbers, Sample, Selection};
pub use report::{
    BrokenRule, CheckOptions, CheckReport, CompareOptions, ComparedTable, Comparison, Duplicates, EqualRows,
    Exceeded, Finding, ImageColumn, Inspection, RowPlace,
};
pub use session::{CacheReport, Description, Input, Session};
pub use sink::{Output, Splits};
pub use source::Shard;
pub use tfarrow_bridge::{
    Codec, ColumnInfo, FeatureDrift, FeatureProfile, FieldProfile, Format, Profile, Quantiles, RecordKind,
    SharedBin, WriteOptions,
};

use common::{budget, error, notice, options, parallel, portable, suggest};
use internal::{counted, lock};

type Result<T, E = Error> = std::result::Result<T, E>;
