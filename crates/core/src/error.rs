//! What can go wrong in a record stream, and where.

use std::{fmt, io};

/// Where a record starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The record's number, from 0. A damaged stretch counts as one record.
    pub record: u64,
    /// The record's first byte in the uncompressed stream.
    pub offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} at byte {}", self.record, self.offset)
    }
}

/// Why the bytes at some position are not an intact record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// The length is sound, so reading can usually go on at the next record.
    #[error("the payload does not match its checksum")]
    PayloadChecksum,
    /// The next boundary is unknown and must be searched for.
    #[error("the length does not match its checksum")]
    LengthChecksum,
    /// The stream ends inside the record.
    #[error("the file is truncated: it ends at least {missing} bytes before this record does")]
    Truncated {
        /// How many bytes are known to be missing.
        missing: u64,
    },
    /// The length has a valid checksum but is past the reader's limit.
    #[error("the record claims {length} bytes, and the limit is {limit}")]
    TooLarge {
        /// The length in the header.
        length: u64,
        /// The limit in force.
        limit: u64,
    },
    /// The compressed stream is cut or corrupt. Nothing after this point can be read.
    #[error("{0}")]
    Compression(String),
    /// An [`Index`](crate::Index) gives a place or a size that is not a record's.
    #[error("the index does not match the file")]
    NotAsIndexed,
    /// The stream ends between two records, but not after as many as its data set's metadata lists.
    #[error("the shard ends here, and its data set's metadata lists {listed} record{}", if *.listed == 1 { "" } else { "s" })]
    NotAsListed {
        /// How many records the metadata lists. The position has how many there are.
        listed: u64,
    },
    /// A chunk of a Riegeli or ArrayRecord file does not match its hashes, or cannot be unpacked.
    #[error("{0}")]
    Chunk(String),
    /// Such a chunk has a valid header, but would take more memory than the reader's limit.
    #[error("the chunk claims {size} bytes, and the limit is {limit}")]
    ChunkTooLarge {
        /// The most that it claims, stored or unpacked.
        size: u64,
        /// The limit in force.
        limit: u64,
    },
    /// The index at the end of an ArrayRecord file is missing, or is not that of its records.
    #[error("{0}")]
    Footer(String),
    /// The stream does not start with a record. Holds what it looks like instead, if that is known.
    #[error("{}", describe_foreign(*.0))]
    NotTfRecord(Option<&'static str>),
}

fn describe_foreign(looks_like: Option<&str>) -> String {
    match looks_like {
        Some(what) => format!("this is {what}, not a TFRecord file"),
        None => "this is not a TFRecord file, or its first length does not match its checksum".to_owned(),
    }
}

/// A failure to read a record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are wrong. [`RecordReader::skip_damage`](crate::RecordReader::skip_damage) moves past them.
    #[error("{position}: {damage}")]
    Damaged {
        /// Where the damaged record starts.
        position: Position,
        /// What is wrong with it.
        damage: Damage,
    },
    /// The record is intact, but is not of the type that was asked for.
    #[error("{position}: {cause}")]
    Decode {
        /// Where the record starts.
        position: Position,
        /// What the type's decoder reported.
        #[source]
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The bytes could not be fetched.
    #[error("{position}: {error}")]
    Io {
        /// The record that was being read.
        position: Position,
        /// What the source reported.
        #[source]
        error: io::Error,
    },
}

impl Error {
    /// The record at which reading stopped.
    pub fn position(&self) -> Position {
        match self {
            Self::Damaged { position, .. } | Self::Decode { position, .. } | Self::Io { position, .. } => {
                *position
            }
        }
    }
}
