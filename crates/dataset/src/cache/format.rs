//! The bytes of an entry: sections, then a [`Head`] that lists them with their checksums, then a [`Trailer`].
//!
//! The head comes last, so that an entry is written in one go. A section is a Parquet file with one column of one
//! group of rows, or a list of [`SpanStep`]s.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{Column, Key, PlainFeature, PlainType};

/// Raise this when the bytes change, what inference observes included, or when records decode to other values.
pub(super) const VERSION: u32 = 1;
pub(super) const MAGIC: &[u8; 8] = b"tfcache\n";

/// Some bytes of an entry.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Section {
    pub(super) start: u64,
    pub(super) length: u64,
    pub(super) checksum: u64,
}

impl Section {
    pub(super) fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }

    pub(super) fn holds(&self, bytes: &[u8]) -> bool {
        checksum(bytes) == self.checksum
    }
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) key: Key,
    /// The file's real path, or its URL with no secret in it.
    pub(super) file: String,
    /// The way of decoding, in words for the user.
    pub(super) decoding: String,
    /// Of a local file. By this a reader tells whether a longer file in its place has grown or been rewritten.
    pub(super) digest_of_ends: Option<u64>,
    pub(super) records: u64,
    pub(super) is_compressed: bool,
    pub(super) has_chunks: bool,
    /// What inference has observed, serialized by `source`.
    pub(super) observed: Vec<u8>,
    pub(super) unlisted_fields: Vec<String>,
    pub(super) spans: Vec<Section>,
    /// Where the last span ends.
    pub(super) spans_end: u64,
    /// For each group of rows, the number of the record after its last.
    pub(super) group_ends: Vec<u64>,
    pub(super) columns: Vec<StoredColumn>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredColumn {
    pub(super) name: String,
    /// The [digest](Column::digest) of how it was decoded.
    pub(super) digest: u64,
    pub(super) feature: Option<PlainFeature>,
    pub(super) plain_type: Option<PlainType>,
    /// False where it is all NULL, as a column is that only other files have.
    pub(super) has_values: bool,
    /// One for each group of rows.
    pub(super) sections: Vec<Section>,
}

impl StoredColumn {
    pub(super) fn is(&self, column: &Column) -> bool {
        self.digest == column.digest() && self.name == *column.field().name()
    }
}

/// One span of the file, by differences, which take few bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct SpanStep {
    /// From the start of the span before.
    pub(super) distance: u64,
    pub(super) records: u64,
}

/// The last bytes of an entry: the head's length and checksum, the version and the magic, all little-endian.
pub(super) struct Trailer;

impl Trailer {
    pub(super) const LENGTH: u64 = 28;

    pub(super) fn of(head: Section) -> Vec<u8> {
        [&head.length.to_le_bytes()[..], &head.checksum.to_le_bytes(), &VERSION.to_le_bytes(), MAGIC].concat()
    }

    /// The head of an entry of `size` bytes that ends with `tail`. `None` unless it is of this version.
    pub(super) fn find_head(tail: &[u8], size: u64) -> Option<Section> {
        let (rest, version) = tail.strip_suffix(MAGIC)?.split_last_chunk()?;
        let (rest, checksum) = rest.split_last_chunk()?;
        let length = u64::from_le_bytes(*rest.last_chunk()?);
        let start = size.checked_sub(Self::LENGTH)?.checked_sub(length)?;
        let head = Section { start, length, checksum: u64::from_le_bytes(*checksum) };
        (u32::from_le_bytes(*version) == VERSION).then_some(head)
    }
}
