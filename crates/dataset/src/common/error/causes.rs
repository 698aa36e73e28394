//! Other libraries' errors as ours, with the hint that fits each.

use std::{fmt, io};

use arrow::error::ArrowError;
use tfarrow_core::{ARROW_FILE, Damage, PARQUET_FILE, Position};

use super::{Error, ErrorKind, Setback, plain_words, redact};

const SKIP_OR_CHECK: &str =
    "`--on-corrupt skip` reads the intact records; `tfarrow check` lists all the damage";
const TABLE_AMONG_RECORDS: &str = "it is read as a table if its name ends in .parquet or .arrow, and no records are \
    read with it";

impl From<tfarrow_core::Error> for Error {
    fn from(error: tfarrow_core::Error) -> Self {
        let position = error.position();
        let error = match error {
            tfarrow_core::Error::Io { error, .. } => Self::from(error),
            tfarrow_core::Error::Damaged { damage, .. } => {
                let hint = match damage {
                    Damage::TooLarge { .. } | Damage::ChunkTooLarge { .. } => {
                        "`--max-record-size` raises the limit; `--on-corrupt skip` goes on"
                    }
                    Damage::NotTfRecord(Some(PARQUET_FILE | ARROW_FILE)) => TABLE_AMONG_RECORDS,
                    Damage::NotTfRecord(Some(_)) => "replace or remove the file, or leave it out with a glob",
                    _ => SKIP_OR_CHECK,
                };
                Self::new(ErrorKind::Data, damage.to_string()).with_hint(hint).caused_by(damage)
            }
            other => Self::new(ErrorKind::Data, other.to_string()).caused_by(other),
        };
        if error.kind() == ErrorKind::Cancelled { error } else { error.at(position) }
    }
}

impl From<tfarrow_bridge::Error> for Error {
    fn from(error: tfarrow_bridge::Error) -> Self {
        use tfarrow_bridge::Error as Bridge;
        let ours = match error {
            Bridge::Read(error) => return error.into(),
            Bridge::Io(error) => return error.into(),
            Bridge::Malformed { position, ref expected, ref cause, .. } => {
                Self::malformed(position, expected, cause)
            }
            Bridge::Contradiction { position, ref feature, ref problem, .. } => {
                let hint = "the schema came from a sample of the records; `--infer all` takes it from all";
                Self::new(ErrorKind::Contradiction, format!("feature {feature:?} {problem}"))
                    .at(position)
                    .with_hint(hint)
            }
            Bridge::Misfit { position, ref feature, ref problem, .. } => {
                let hint = "declare another type, or leave the column out; `tfarrow inspect` shows what is stored\n\
                    `tfarrow check` with the same options lists such records, and `--on-mismatch skip` leaves them out";
                Self::new(ErrorKind::Misfit, format!("feature {feature:?} {problem}"))
                    .at(position)
                    .with_hint(hint)
            }
            Bridge::Unwritable { .. } => Self::new(ErrorKind::Misfit, error.to_string()),
            Bridge::TooManyFeatures => Self::new(ErrorKind::Data, error.to_string())
                .with_hint("`--record raw` gives the records as they are"),
            _ => Self::query(error.to_string()),
        };
        ours.caused_by(error)
    }
}

impl From<tfarrow_ignite::Error> for Error {
    fn from(error: tfarrow_ignite::Error) -> Self {
        use tfarrow_ignite::ErrorKind as Ignite;
        let kind = match error.kind() {
            Ignite::Cancelled => return Self::cancelled(),
            Ignite::Usage => ErrorKind::Usage,
            Ignite::Io(kind) => ErrorKind::Io(kind),
            Ignite::Contradiction => ErrorKind::Contradiction,
            _ => ErrorKind::Data,
        };
        let ours = error.hint().into_iter().fold(Self::new(kind, error.to_string()), Self::with_hint);
        ours.caused_by(error)
    }
}

impl Error {
    pub(crate) fn malformed(position: Position, expected: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, format!("the record is not a valid {expected}: {cause}"))
            .at(position)
            .with_hint(SKIP_OR_CHECK)
    }

    /// For a file that has no records to skip.
    pub(crate) fn damaged(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, format!("the file is damaged: {cause}"))
            .with_hint("replace or remove the file, or leave it out with a glob")
    }

    /// Lets an error pass through object_store unchanged.
    pub(crate) fn for_object_store(self) -> object_store::Error {
        object_store::Error::Generic { store: "tfarrow", source: Box::new(self) }
    }

    /// Callers print an error's sources, so one that quotes a secret is not kept.
    pub(super) fn caused_unless_secret(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        let text = format!("{source} {source:?}");
        if redact(&text) == text { self.caused_by(source) } else { self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::io(error.kind(), error.to_string()).caused_by(error))
    }
}

/// Lets an error pass through a `Read` or a `Write` unchanged.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{AlreadyExists, InvalidPath, NotFound, PermissionDenied, Precondition};
        if let Some(ours) = Self::within(&error) {
            return ours.clone();
        }
        let message = redact(&error.to_string());
        let other = || Self::io(io::ErrorKind::Other, &message);
        let ours = match error {
            NotFound { .. } => Self::io(io::ErrorKind::NotFound, &message).with_setback(Setback::Absent),
            PermissionDenied { .. } => {
                Self::io(io::ErrorKind::PermissionDenied, &message).with_setback(Setback::Forbidden)
            }
            Precondition { .. } | AlreadyExists { .. } => other().with_setback(Setback::Conflict),
            InvalidPath { .. } => other().with_hint(
                "a key with `//`, `/./` or a control character cannot be read; a glob such as `train-*` lists only \
                 the keys that start so",
            ),
            _ => other(),
        };
        ours.caused_unless_secret(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match Self::within(&error) {
            Some(ours) => ours.clone(),
            None => Self::query(redact(&plain_words::of(error.to_string()))).caused_unless_secret(error),
        }
    }
}

/// Lets an error pass through a `RecordBatchReader` unchanged.
impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
