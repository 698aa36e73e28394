//! Apache Ignite 2 caches and binary objects as Arrow batches.
//!
//! A [`Cache`] is a table with the columns `key` and `val`. Its [`Part`]s can be read on as many threads:
//!
//! ```no_run
//! use tfarrow_ignite::{Cache, Options};
//!
//! let cache = Cache::open("ignite://127.0.0.1:10800/samples", &Options::default())?;
//! for part in cache.parts(1) {
//!     for batch in cache.scan(&part, &[0, 1]) {
//!         println!("{} entries", batch?.num_rows());
//!     }
//! }
//! # Ok::<(), tfarrow_ignite::Error>(())
//! ```
//!
//! The parser needs no connection. [`Layout`] decodes the pages of a scan, and [`decode_value`] one value, given the
//! [`Metadata`] of the objects in them:
//!
//! ```
//! use arrow_array::cast::AsArray;
//! use tfarrow_ignite::{Metadata, decode_value};
//!
//! let array = decode_value(&Metadata::default(), b"\x09\x02\0\0\0hi")?;
//! assert_eq!(array.as_string::<i64>().value(0), "hi");
//! # Ok::<(), tfarrow_ignite::Error>(())
//! ```

mod binary;
mod cache;
mod client;
mod error;
mod sample;
mod table;

pub use binary::metadata::Metadata;
pub use cache::{Cache, Options, Part};
pub use client::address::is_url;
pub use error::{Error, ErrorKind};
pub use table::layout::{Layout, decode_value};
