//! Writes one entry, which appears whole or not at all.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use serde::Serialize;
use tfarrow_core::places::Span;

use super::format::{Head, MAGIC, Section, SpanStep, StoredColumn, Trailer, checksum};
use super::staging::Staged;
use super::{Cache, Column, Key, PlainType};
use crate::store::{InputFile, StoredIdentity};
use crate::{Error, Monitor, Result};

/// A group ends once it has this many rows, or this many bytes in memory.
const GROUP_ROWS: u64 = 1 << 16;
const GROUP_BYTES: usize = 4 << 20;
/// Each column of a group is a Parquet file, so a wide table has larger groups.
const GROUP_BYTES_PER_COLUMN: usize = 32 << 10;
/// How many spans one section lists.
const SECTION_SPANS: usize = 1 << 16;

/// How many bytes of rows in memory make a group of so many `columns`.
pub(crate) fn group_bytes(columns: usize) -> usize {
    GROUP_BYTES.max(GROUP_BYTES_PER_COLUMN * columns)
}

/// An entry in the making.
pub(crate) struct EntryWriter {
    staged: Staged,
    head: Head,
    written: u64,
    /// The spans that are in no section yet. The last one may still get more records.
    spans: Vec<SpanStep>,
    last_start: Option<u64>,
    /// The rows of the group that has not ended yet.
    batches: Vec<RecordBatch>,
    batch_bytes: usize,
}

/// Rows that are stored together. Encoding them takes time, and needs no lock on their writer.
pub(crate) struct Group {
    number: usize,
    batches: Vec<RecordBatch>,
}

pub(crate) struct EncodedGroup {
    number: usize,
    columns: Vec<Vec<u8>>,
}

/// What is known of a file once all its records have been read.
pub(crate) struct Summary<T> {
    pub(crate) decoding: String,
    pub(crate) digest_of_ends: Option<u64>,
    pub(crate) is_compressed: bool,
    pub(crate) has_chunks: bool,
    pub(crate) observed: T,
    pub(crate) unlisted_fields: Vec<String>,
}

impl Group {
    pub(crate) fn encode(self, columns: &[Column]) -> Result<EncodedGroup> {
        let encode = |(position, column): (usize, &Column)| {
            column.encode(self.batches.iter().map(|batch| batch.column(position)))
        };
        let columns = columns.iter().enumerate().map(encode).collect::<Result<_>>()?;
        Ok(EncodedGroup { number: self.number, columns })
    }
}

impl EntryWriter {
    pub(crate) fn begin(
        cache: &Cache,
        file: &Arc<InputFile>,
        key: Key,
        columns: &[Column],
        monitor: &Monitor,
    ) -> Result<Self> {
        let stored = |column: &Column| StoredColumn {
            name: column.field().name().clone(),
            digest: column.digest(),
            feature: column.feature().cloned(),
            plain_type: PlainType::of(column.field().data_type()),
            has_values: false,
            sections: Vec::new(),
        };
        let head = Head {
            key,
            file: StoredIdentity::of_all(std::slice::from_ref(file)).map(|identity| identity.path).collect(),
            decoding: String::new(),
            digest_of_ends: None,
            records: 0,
            is_compressed: false,
            has_chunks: false,
            observed: Vec::new(),
            unlisted_fields: Vec::new(),
            spans: Vec::new(),
            spans_end: 0,
            group_ends: Vec::new(),
            columns: columns.iter().map(stored).collect(),
        };
        let mut writer = Self {
            staged: Staged::begin(&cache.folder.join(key.name()), monitor)?,
            head,
            written: 0,
            spans: Vec::new(),
            last_start: None,
            batches: Vec::new(),
            batch_bytes: 0,
        };
        // A sweep knows by these first bytes that the file's writer has had time to lock it.
        writer.append(MAGIC)?;
        Ok(writer)
    }

    /// Adds where the next records are. That may be the last span again.
    pub(crate) fn add_span(&mut self, Span { bytes, records }: &Span) -> Result<()> {
        let records = records.end - records.start;
        match self.spans.last_mut() {
            Some(last) if self.last_start == Some(bytes.start) => last.records += records,
            _ => {
                if self.spans.len() == SECTION_SPANS {
                    self.flush_spans()?;
                }
                let distance = bytes.start - self.last_start.replace(bytes.start).unwrap_or(0);
                self.spans.push(SpanStep { distance, records });
            }
        }
        self.head.spans_end = bytes.end;
        Ok(())
    }

    /// Adds the next rows. If they end a group, that has to be given to [`store`](Self::store).
    pub(crate) fn add_rows(&mut self, rows: RecordBatch) -> Option<Group> {
        self.head.records += rows.num_rows() as u64;
        self.batch_bytes += rows.get_array_memory_size();
        for (column, values) in self.head.columns.iter_mut().zip(rows.columns()) {
            column.has_values |= values.logical_null_count() < values.len();
        }
        self.batches.push(rows);
        let is_full = self.head.records - self.head.group_ends.last().unwrap_or(&0) >= GROUP_ROWS
            || self.batch_bytes >= group_bytes(self.head.columns.len());
        if is_full { self.end_group() } else { None }
    }

    /// The rows that are in no group yet, if there are any.
    pub(crate) fn end_group(&mut self) -> Option<Group> {
        if self.batches.is_empty() {
            return None;
        }
        let number = self.head.group_ends.len();
        self.head.group_ends.push(self.head.records);
        self.head.columns.iter_mut().for_each(|column| column.sections.push(Section::default()));
        self.batch_bytes = 0;
        Some(Group { number, batches: std::mem::take(&mut self.batches) })
    }

    /// Groups may come in any order.
    pub(crate) fn store(&mut self, group: &EncodedGroup) -> Result<()> {
        for (position, parquet) in group.columns.iter().enumerate().take(self.head.columns.len()) {
            self.head.columns[position].sections[group.number] = self.append(parquet)?;
        }
        Ok(())
    }

    /// Makes this an entry with no columns, for a file of which some rows could not be decoded.
    pub(crate) fn give_up_columns(&mut self) {
        self.head.columns.clear();
    }

    /// Puts the entry in place of any with its key. Every group must have been stored.
    pub(crate) fn commit(mut self, summary: Summary<impl Serialize>) -> Result<()> {
        self.flush_spans()?;
        self.head.decoding = summary.decoding;
        self.head.digest_of_ends = summary.digest_of_ends;
        self.head.is_compressed = summary.is_compressed;
        self.head.has_chunks = summary.has_chunks;
        self.head.observed = serialized(&summary.observed)?;
        self.head.unlisted_fields = summary.unlisted_fields;
        let head = self.append(&serialized(&self.head)?)?;
        self.append(&Trailer::of(head))?;
        self.staged.commit()
    }

    fn flush_spans(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.spans);
        let section = self.append(&serialized(&steps)?)?;
        self.head.spans.push(section);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<Section> {
        self.staged.writer().write_all(bytes).map_err(|error| self.staged.fault(error))?;
        let section = Section { start: self.written, length: bytes.len() as u64, checksum: checksum(bytes) };
        self.written = section.end();
        Ok(section)
    }
}

fn serialized(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|error| Error::from(std::io::Error::other(error)))
}
