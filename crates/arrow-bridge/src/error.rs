//! What can go wrong between records and tables.

use std::io;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;
use tfarrow_core::{Malformed, Position};

/// A failure to infer, decode or write. Its text includes that of its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A record could not be read.
    #[error("{0}")]
    Read(#[from] tfarrow_core::Error),
    /// A record's checksums hold, but it is not the message that the others are.
    #[error("{position}: the record is not a valid {expected}: {cause}")]
    #[non_exhaustive]
    Malformed {
        /// Where the record starts.
        position: Position,
        /// The name of the message.
        expected: String,
        /// What is wrong with it.
        #[source]
        cause: Malformed,
    },
    /// A record is sound, but does not fit the layout. Inferring from more records cures this.
    #[error("{position}: feature {feature:?} {problem}")]
    #[non_exhaustive]
    Contradiction {
        /// Where the record starts.
        position: Position,
        /// The name of the feature or feature list.
        feature: String,
        /// How it differs, as the rest of a sentence.
        problem: String,
    },
    /// A value does not fit the type that was declared for it, or is past a limit.
    #[error("{position}: feature {feature:?} {problem}")]
    #[non_exhaustive]
    Misfit {
        /// Where the record starts.
        position: Position,
        /// The name of the feature or feature list.
        feature: String,
        /// What is wrong, as the rest of a sentence.
        problem: String,
    },
    /// A row cannot be written as a record.
    #[error("row {row}: {problem}")]
    #[non_exhaustive]
    Unwritable {
        /// Its number, from 0.
        row: u64,
        /// What is wrong, and in which column.
        problem: String,
    },
    /// A type, a schema or a `.proto` file is wrong.
    #[error("{0}")]
    Declaration(String),
    /// The records have more distinct features than [`MAX_FEATURES`](crate::MAX_FEATURES).
    #[error("the records have more than {} distinct features, which is the limit", crate::MAX_FEATURES)]
    TooManyFeatures,
    /// A column was asked for that the layout does not have.
    #[error("there is no column {0:?}")]
    UnknownColumn(String),
    /// The output format cannot do what was asked of it.
    #[error("{0}")]
    Unsupported(String),
    /// The output could not be written.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// Arrow refused the data.
    #[error("{0}")]
    Arrow(#[source] ArrowError),
    /// Parquet refused the data.
    #[error("{0}")]
    Parquet(#[source] ParquetError),
}

impl Error {
    /// Whether this is a fault of one stretch of a file, which a reader can skip.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Malformed { .. } | Self::Read(tfarrow_core::Error::Damaged { .. }))
    }
}

/// The start of a value, for a message.
pub(crate) fn quote(value: &[u8]) -> String {
    format!("\"{}\"", value[..value.len().min(16)].escape_ascii())
}

// Both libraries wrap the sink's errors. Callers need them bare, to tell a closed pipe from a full disk.

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => Self::Io(error),
            other => Self::Arrow(other),
        }
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => match cause.downcast() {
                Ok(error) => Self::Io(*error),
                Err(cause) => Self::Parquet(ParquetError::External(cause)),
            },
            other => Self::Parquet(other),
        }
    }
}
