//! Errors that name the file, the record and the way out.

mod causes;
#[cfg(feature = "sql")]
mod engine;
mod plain_words;
mod secrets;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tfarrow_core::{Damage, Position};

pub use plain_words::ENGINE_FAILED;
pub use secrets::redact;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    Io(#[serde(with = "io_kind")] io::ErrorKind),
    /// The work was [cancelled](crate::Monitor::cancel_flag).
    Cancelled,
}

/// A failure of an operation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    file: Option<String>,
    /// The record's number, and its offset.
    position: Option<(u64, u64)>,
    cure: Option<Cure>,
    #[serde(skip)]
    setback: Option<Setback>,
    /// Another process gets only the message.
    #[serde(skip)]
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

/// What inferring from all records might put right.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Cure {
    /// The schema of the table with this id.
    Table(u64),
    /// That a column is missing from among these.
    Column { missing: String, known: Vec<String> },
}

/// Why a request to a store has failed, where that decides what is done next.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Setback {
    /// There was no connection, or it was cut or went silent.
    Link,
    /// The server is overloaded or failing, and may have said how long to wait.
    Busy(Option<std::time::Duration>),
    /// The server allows no more requests until this much time has passed.
    RateLimit(std::time::Duration),
    /// The bucket is in this other region.
    Region(String),
    /// The server says that there is no such object.
    Absent,
    /// S3 also says this of an object that does not exist, to those who may not list the bucket.
    Forbidden,
    /// The object is not as the request expected.
    Conflict,
    /// The server answers a request for a part with the whole.
    NoRanges,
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
        self.0.position.map(|(record, offset)| Position { record, offset })
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub(crate) fn io(kind: io::ErrorKind, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Io(kind), message)
    }

    /// What is in an output's place does not allow it.
    pub(crate) fn occupied(message: impl Into<String>) -> Self {
        Self::io(io::ErrorKind::AlreadyExists, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "cancelled")
    }

    fn caused_by(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(Box::new(source))));
        self
    }

    /// What is wrong with the bytes of a file, if that is the cause.
    pub(crate) fn damage(&self) -> Option<&Damage> {
        std::error::Error::source(self)?.downcast_ref()
    }

    pub(crate) fn with_cure(mut self, cure: Cure) -> Self {
        self.0.cure = Some(cure);
        self
    }

    /// Passes the message and the hint through `reword`. An error about an input's bytes stays as it is, since its
    /// options are for reading that input, though they may share their names with options for writing.
    pub(crate) fn reworded(mut self, reword: fn(&str) -> String) -> Self {
        if !matches!(self.kind(), ErrorKind::Data | ErrorKind::Contradiction) {
            self.0.message = reword(&self.0.message);
            self.0.hint = self.0.hint.as_deref().map(reword);
        }
        self
    }

    /// Names the file, unless one is named already.
    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        if self.kind() != ErrorKind::Cancelled {
            self.0.file.get_or_insert_with(|| file.to_string());
        }
        self
    }

    pub(crate) fn at(mut self, position: Position) -> Self {
        self.0.position = Some((position.record, position.offset));
        self
    }

    /// Makes a record number that counts from the start of a byte range count from that of the file.
    pub(crate) fn after_records(mut self, records: u64) -> Self {
        if let Some((record, _)) = &mut self.0.position {
            *record += records;
        }
        self
    }

    pub(crate) fn with_setback(mut self, setback: Setback) -> Self {
        self.0.setback = Some(setback);
        self
    }

    pub(crate) fn setback(&self) -> Option<&Setback> {
        self.0.setback.as_ref()
    }

    /// Whether it says nothing about a file, but only about the way to it just now.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self.setback(), Some(Setback::Link | Setback::Busy(_) | Setback::RateLimit(_)))
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.setback() == Some(&Setback::Forbidden)
    }

    pub(crate) fn cure(&self) -> Option<&Cure> {
        self.0.cure.as_ref()
    }

    /// Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn names_a_missing_column(&self) -> bool {
        matches!(self.cure(), Some(Cure::Column { .. }))
    }
}

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let details = Details {
            kind,
            message,
            hint: None,
            file: None,
            position: None,
            cure: None,
            setback: None,
            source: None,
        };
        Self(Box::new(details))
    }

    pub fn query(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Query, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn unknown_column(missing: String, known: Vec<String>) -> Self {
        Self::query(format!("there is no column {missing:?}")).with_cure(Cure::Column { missing, known })
    }

    /// The cause alone, without file or position.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The first error of ours among `error` and its sources.
    pub fn within<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |cause| cause.source()).find_map(|cause| cause.downcast_ref())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.0.file {
            write!(f, "{file}: ")?;
        }
        if let Some(position) = self.position() {
            write!(f, "{position}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// Sends the kinds of I/O errors that callers tell apart. Any other arrives as `Other`.
mod io_kind {
    use std::io::ErrorKind::{self, AlreadyExists, NotFound, Other, PermissionDenied};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    const KINDS: [ErrorKind; 4] = [Other, NotFound, PermissionDenied, AlreadyExists];

    pub(super) fn serialize<S: Serializer>(kind: &ErrorKind, serializer: S) -> Result<S::Ok, S::Error> {
        KINDS.iter().position(|known| known == kind).unwrap_or(0).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ErrorKind, D::Error> {
        usize::deserialize(deserializer).map(|position| *KINDS.get(position).unwrap_or(&Other))
    }
}
