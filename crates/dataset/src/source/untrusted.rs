//! Turns what other libraries make of a damaged file, their panics too, into errors of ours.

use std::fmt::Display;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;
use tfarrow_bridge::panics::catch_panic;
pub use tfarrow_bridge::panics::quiet_contained_panics;

use crate::{Error, ErrorKind, Result};

pub(crate) const INCONSISTENT: &str = "its parts do not fit together";

/// A reader's complaint about a file.
pub(crate) fn of_arrow(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) if error.raw_os_error().is_some() => error.into(),
        // What is neither the system's nor ours is a codec's.
        ArrowError::IoError(_, error) => {
            error.downcast().unwrap_or_else(|_| undecodable("it cannot be decompressed"))
        }
        ArrowError::ParquetError(cause)
        | ArrowError::IpcError(cause)
        | ArrowError::ParseError(cause)
        | ArrowError::InvalidArgumentError(cause) => quoting(&cause),
        ArrowError::NotYetImplemented(what) => unsupported(&what),
        _ => undecodable(INCONSISTENT),
    }
}

pub(crate) fn of_parquet(error: ParquetError) -> Error {
    match error {
        ParquetError::General(cause) | ParquetError::EOF(cause) | ParquetError::ArrowError(cause) => {
            quoting(&cause)
        }
        ParquetError::NYI(what) => unsupported(&what),
        _ => undecodable(INCONSISTENT),
    }
}

/// For a file that cannot be decoded. Old writers made such files, and more lenient readers take them.
pub(crate) fn undecodable(cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Data,
        format!("the file is damaged, or its writer broke the format's rules: {cause}"),
    )
    .with_hint(
        "if pyarrow or DuckDB reads the file, have it write a new one; or leave the file out with a glob",
    )
}

fn unsupported(what: &str) -> Error {
    Error::new(
        ErrorKind::Data,
        format!("the file is damaged, or has what cannot be read yet: {}", plain(what)),
    )
}

fn quoting(cause: &str) -> Error {
    undecodable(plain(cause))
}

/// The readers' messages often go on with a dump of their own structures, which helps no user.
fn plain(message: &str) -> &str {
    let message = message.rsplit("rror: ").next().unwrap_or(message);
    let is_dump = message.contains(['{', '[', '(', '\n']) || message.len() > 200;
    if is_dump { INCONSISTENT } else { message }
}

/// Runs `work`, which hands a file's bytes to arrow-rs. That asserts much of what a file says of itself.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).unwrap_or_else(|| Err(undecodable(INCONSISTENT)))
}

/// `items`, each of them [contained](contain), up to the first error.
pub(crate) fn guarded<T>(items: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
    let mut unfailed = Some(items);
    std::iter::from_fn(move || {
        let mut items = unfailed.take()?;
        let item = contain(|| items.next().transpose()).transpose()?;
        unfailed = item.is_ok().then_some(items);
        Some(item)
    })
}
