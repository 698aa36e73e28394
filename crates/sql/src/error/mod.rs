//! Errors that name the file, the record and the way out.

mod plain_words;

use std::sync::Arc;
use std::{fmt, io};

use arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};
use tfarrow_core::{Damage, Position};

pub(crate) use plain_words::ENGINE_FAILED;

use crate::files::redact;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file is damaged, is not a TFRecord file, or is past a limit.
    Data,
    /// A record does not fit the schema that was inferred from a sample.
    Contradiction,
    /// A value does not fit the type or the schema that was declared.
    Misfit,
    /// A query, a column or an option in SQL is wrong, or the query failed.
    Query,
    /// The arguments do not make sense together.
    Usage,
    /// A file could not be found, read or written.
    Io(io::ErrorKind),
    /// The work was [cancelled](crate::Monitor::cancel_flag).
    Cancelled,
}

/// A failure of an operation.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    file: Option<String>,
    position: Option<Position>,
    cure: Option<Cure>,
}

/// What inferring from all records might put right.
#[derive(Debug, Clone)]
pub(crate) enum Cure {
    /// The schema of the table with this id.
    Table(u64),
    /// That a column is missing from among these.
    Column { missing: String, known: Arc<[String]> },
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file at fault, if one is.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The record at fault, if one is.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, hint: None, file: None, position: None, cure: None }))
    }

    pub(crate) fn query(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Query, message)
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn io(kind: io::ErrorKind, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Io(kind), message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "cancelled")
    }

    pub(crate) fn unknown_column(missing: String, known: Arc<[String]>) -> Self {
        Self::query(format!("there is no column {missing:?}")).with_cure(Cure::Column { missing, known })
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn with_cure(mut self, cure: Cure) -> Self {
        self.0.cure = Some(cure);
        self
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        if self.kind() != ErrorKind::Cancelled {
            self.0.file.get_or_insert_with(|| file.to_string());
        }
        self
    }

    fn at(mut self, position: Position) -> Self {
        self.0.position = Some(position);
        self
    }

    /// Makes a record number that counts from the start of a byte range count from that of the file.
    pub(crate) fn after_records(mut self, records: u64) -> Self {
        self.0.position.iter_mut().for_each(|position| position.record += records);
        self
    }

    pub(crate) fn cure(&self) -> Option<&Cure> {
        self.0.cure.as_ref()
    }

    /// The cause alone, without file or position.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }
}

/// An [`Error`] on its way from another process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SentError {
    /// Its position in [`SENT_KINDS`].
    kind: usize,
    message: String,
    hint: Option<String>,
    file: Option<String>,
    position: Option<(u64, u64)>,
    table_to_widen: Option<u64>,
}

/// The first stands for any that is not listed.
const SENT_KINDS: [ErrorKind; 9] = [
    ErrorKind::Io(io::ErrorKind::Other),
    ErrorKind::Io(io::ErrorKind::NotFound),
    ErrorKind::Io(io::ErrorKind::PermissionDenied),
    ErrorKind::Io(io::ErrorKind::AlreadyExists),
    ErrorKind::Data,
    ErrorKind::Contradiction,
    ErrorKind::Misfit,
    ErrorKind::Query,
    ErrorKind::Usage,
];

impl From<Error> for SentError {
    fn from(error: Error) -> Self {
        let Details { kind, message, hint, file, position, cure } = *error.0;
        Self {
            kind: SENT_KINDS.iter().position(|known| *known == kind).unwrap_or(0),
            message,
            hint,
            file,
            position: position.map(|Position { record, offset }| (record, offset)),
            table_to_widen: if let Some(Cure::Table(id)) = cure { Some(id) } else { None },
        }
    }
}

impl From<SentError> for Error {
    fn from(SentError { kind, message, hint, file, position, table_to_widen }: SentError) -> Self {
        let kind = *SENT_KINDS.get(kind).unwrap_or(&SENT_KINDS[0]);
        let position = position.map(|(record, offset)| Position { record, offset });
        Self(Box::new(Details { kind, message, hint, file, position, cure: table_to_widen.map(Cure::Table) }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file.iter().try_for_each(|file| write!(f, "{file}: "))?;
        self.0.position.iter().try_for_each(|position| write!(f, "{position}: "))?;
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

const SKIP_OR_CHECK: &str =
    "`--on-corrupt skip` reads the intact records; `tfarrow check` lists all the damage";

impl From<tfarrow_core::Error> for Error {
    fn from(error: tfarrow_core::Error) -> Self {
        let position = error.position();
        let error = match error {
            tfarrow_core::Error::Io { error, .. } => Self::from(error),
            tfarrow_core::Error::Damaged { damage, .. } => Self::new(ErrorKind::Data, damage.to_string())
                .with_hint(match damage {
                    Damage::TooLarge { .. } => {
                        "`--max-record-size` raises the limit; `--on-corrupt skip` goes on"
                    }
                    Damage::NotTfRecord(Some(_)) => "replace or remove the file, or leave it out with a glob",
                    _ => SKIP_OR_CHECK,
                }),
            other => Self::new(ErrorKind::Data, other.to_string()),
        };
        if error.kind() == ErrorKind::Cancelled { error } else { error.at(position) }
    }
}

impl From<tfarrow_bridge::Error> for Error {
    fn from(error: tfarrow_bridge::Error) -> Self {
        use tfarrow_bridge::Error as Bridge;
        match error {
            Bridge::Read(error) => error.into(),
            Bridge::Io(error) => error.into(),
            Bridge::Malformed { position, expected, cause, .. } => {
                Self::malformed(position, &expected, cause)
            }
            Bridge::Contradiction { position, feature, problem, .. } => {
                Self::new(ErrorKind::Contradiction, format!("feature {feature:?} {problem}"))
                    .at(position)
                    .with_hint(
                        "the schema came from a sample of the records; `--infer all` takes it from all",
                    )
            }
            Bridge::Misfit { position, feature, problem, .. } => {
                Self::new(ErrorKind::Misfit, format!("feature {feature:?} {problem}")).at(position).with_hint(
                    "declare another type, or leave the column out; `tfarrow inspect` shows what is stored",
                )
            }
            Bridge::Unwritable { .. } => Self::new(ErrorKind::Misfit, error.to_string()),
            Bridge::TooManyFeatures => Self::new(ErrorKind::Data, error.to_string())
                .with_hint("`--record raw` gives the records as they are"),
            other => Self::query(other.to_string()),
        }
    }
}

impl Error {
    pub(crate) fn malformed(position: Position, expected: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, format!("the record is not a valid {expected}: {cause}"))
            .at(position)
            .with_hint(SKIP_OR_CHECK)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::io(error.kind(), error.to_string()))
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
        let message = redact(&error.to_string());
        match error {
            object_store::Error::NotFound { .. } => Self::io(io::ErrorKind::NotFound, message),
            object_store::Error::Precondition { .. } => {
                Self::io(io::ErrorKind::Other, "the object was replaced while it was being read")
            }
            _ => Self::io(io::ErrorKind::Other, message).with_hint(
                "credentials and endpoints come from the environment; `--anonymous` reads public buckets",
            ),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::of_engine(&error)
    }
}

impl Error {
    pub(crate) fn of_engine(error: &DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        match error.find_root() {
            DataFusionError::SchemaError(cause, _) => match &**cause {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let known = valid_fields.iter().map(|column: &Column| column.name.clone()).collect();
                    Self::unknown_column(field.flat_name(), known)
                }
                other => Self::query(other.to_string()),
            },
            exhausted @ DataFusionError::ResourcesExhausted(_) => Self::query(exhausted.strip_backtrace())
                .with_hint("raise `--memory-limit`, or lower `--threads`"),
            other => Self::query(redact(&plain_words::of(other))),
        }
    }
}
