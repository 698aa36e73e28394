//! Record number n of a file, in any container.
//!
//! A *span* is the bytes that are read to get a record: its frame in TFRecord, and its chunk in Riegeli.

use std::io;
use std::ops::Range;

use crate::container::Format;
use crate::frame::{self, FOOTER, HEADER};
use crate::riegeli::{self, BLOCK, Chunk, ChunkHeader};
use crate::{Damage, Error, Index, Position, Record};

/// Where the records of one file are, in 8 bytes for each span, or 16 if spans hold several.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Places {
    /// Where each span starts. It ends at the next, which may leave padding or damage at its end.
    pub starts: Vec<u64>,
    /// The number of each span's first record. Empty while that is the span's own number.
    pub firsts: Vec<u64>,
    /// Where the last span ends.
    pub end: u64,
    /// The number after that of the last record.
    pub records: u64,
}

/// The bytes that hold some records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    /// Where they are in the file.
    pub bytes: Range<u64>,
    /// The records' numbers.
    pub records: Range<u64>,
}

impl Places {
    /// Adds the next `records`, which are in `bytes`. That may be the last span again.
    pub fn push(&mut self, Span { bytes, records }: Span) {
        if self.starts.last() != Some(&bytes.start) {
            if self.firsts.is_empty() && records.start != self.starts.len() as u64 {
                self.firsts.extend(0..self.starts.len() as u64);
                self.firsts.push(records.start);
            } else if !self.firsts.is_empty() {
                self.firsts.push(records.start);
            }
            self.starts.push(bytes.start);
        }
        self.end = bytes.end;
        self.records = records.end;
    }

    /// The span of a record that has been added.
    pub fn span_of(&self, record: u64) -> Span {
        let first = |nth: usize| match self.firsts.get(nth) {
            Some(first) => *first,
            None if nth < self.starts.len() => nth as u64,
            None => self.records,
        };
        let nth = if self.firsts.is_empty() {
            (record as usize).min(self.starts.len() - 1)
        } else {
            self.firsts.partition_point(|first| *first <= record) - 1
        };
        let end = self.starts.get(nth + 1).copied().unwrap_or(self.end);
        Span { bytes: self.starts[nth]..end, records: first(nth)..first(nth + 1) }
    }

    /// Reads the `.idx` of a TFRecord file of `size` bytes. Its lines must cover the file, in order.
    pub fn from_index(text: impl io::BufRead, size: u64) -> io::Result<Self> {
        let mut places = Self::default();
        let misfit = |problem| io::Error::new(io::ErrorKind::InvalidData, problem);
        for entry in Index::entries(text) {
            let (offset, length) = entry?;
            let record = places.records;
            if offset != places.end || length < (HEADER + FOOTER) as u64 {
                return Err(misfit(format!(
                    "its line for record {record} does not follow from the one before"
                )));
            }
            places.push(Span { bytes: offset..offset.saturating_add(length), records: record..record + 1 });
        }
        match places.end {
            end if end == size => Ok(places),
            end => Err(misfit(format!("it is for a file of {end} bytes, and this one has {size}"))),
        }
    }

    /// Follows the headers of a TFRecord file of `size` bytes, for up to `most` records, and reads no large payload.
    /// `None` at damage. `read_at` fills its buffer from an offset.
    pub fn from_headers<E>(
        size: u64,
        most: u64,
        mut read_at: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Option<Self>, E> {
        const READ_SIZE: u64 = 256 << 10;
        /// After a record of this size, a read of its own for the next header costs less than the bytes would.
        const LARGE_RECORD: u64 = 16 << 10;
        let mut places = Self::default();
        let mut buffer = Vec::new();
        let mut buffer_start = 0;
        let mut last_size = 0;
        while places.end < size && places.records < most {
            let offset = places.end;
            let record = places.records;
            if offset + HEADER as u64 > buffer_start + buffer.len() as u64 {
                let wanted = if last_size < LARGE_RECORD { READ_SIZE } else { HEADER as u64 };
                buffer.resize(wanted.min(size - offset) as usize, 0);
                buffer_start = offset;
                read_at(offset, &mut buffer)?;
            }
            let length = frame::checked_length(&buffer[(offset - buffer_start) as usize..]);
            match length.map(|length| frame::record_size(length) as u64) {
                Some(record_size) if record_size <= size - offset => last_size = record_size,
                _ => return Ok(None),
            }
            places.push(Span { bytes: offset..offset + last_size, records: record..record + 1 });
        }
        Ok(Some(places))
    }

    /// Reads the footer of an ArrayRecord file of `size` bytes. `None` unless it has an intact one.
    pub fn from_footer<B: AsRef<[u8]>, E>(
        size: u64,
        mut read: impl FnMut(Range<u64>) -> Result<B, E>,
    ) -> Result<Option<Self>, E> {
        /// A footer for a hundred million chunks takes less.
        const MOST_FOOTER_BYTES: u64 = 2 << 30;
        let Some(start) = stated_footer(size, &mut read)? else { return Ok(None) };
        let last_block = size - BLOCK;
        if last_block - start > MOST_FOOTER_BYTES {
            return Ok(None);
        }
        let Some(entries) = riegeli::read_footer(read(start..last_block)?.as_ref(), start) else {
            return Ok(None);
        };
        let mut places = Self::default();
        for entry in entries.into_iter().filter(|entry| entry.records > 0) {
            places.push(Span {
                bytes: entry.start..start,
                records: places.records..places.records + entry.records,
            });
        }
        // A chunk has at least a byte for each of its records.
        Ok(Some(places).filter(|places| places.records <= start))
    }

    /// Whether an ArrayRecord file of `size` bytes has more before its footer than its postscript says.
    /// It is then several files that were joined, or it has gained blocks.
    pub fn has_moved_footer<B: AsRef<[u8]>, E>(
        size: u64,
        mut read: impl FnMut(Range<u64>) -> Result<B, E>,
    ) -> Result<bool, E> {
        let Some(start) = stated_footer(size, &mut read)? else { return Ok(false) };
        let header_at = |offset| Ok(ChunkHeader::parse(read(offset..offset + PROBE_BYTES)?.as_ref(), offset));
        Ok(!riegeli::is_last_chunk(start, size - BLOCK, header_at)?)
    }
}

/// Enough for a chunk's header, or for a whole postscript.
const PROBE_BYTES: u64 = 1 << 10;

/// Where the postscript of a file of `size` bytes says that the footer is. `None` unless it has an intact one.
fn stated_footer<B: AsRef<[u8]>, E>(
    size: u64,
    read: &mut impl FnMut(Range<u64>) -> Result<B, E>,
) -> Result<Option<u64>, E> {
    if !size.is_multiple_of(BLOCK) || size < 2 * BLOCK {
        return Ok(None);
    }
    let last_block = size - BLOCK;
    Ok(riegeli::footer_offset(read(last_block..last_block + PROBE_BYTES)?.as_ref(), last_block))
}

/// Verifies spans and gives their records.
#[derive(Default)]
pub struct SpanReader {
    chunk: Chunk,
}

/// The records of a verified span.
pub struct SpanRecords<'a> {
    first: Position,
    content: PlacesContent<'a>,
    max_record_size: u64,
}

enum PlacesContent<'a> {
    Frame(&'a [u8]),
    Chunk(&'a Chunk),
}

/// What the bytes of a span are held to.
#[derive(Debug, Clone, Copy)]
pub struct SpanRules {
    /// That of the file.
    pub format: Format,
    /// The longest payload that is accepted.
    pub max_record_size: u64,
    /// Whether damage may follow a span's records within its bytes, and take up some of its numbers.
    pub has_gaps: bool,
}

impl SpanReader {
    /// `stored` are the bytes of `span`.
    pub fn read<'a>(
        &'a mut self,
        span: &Span,
        stored: &'a [u8],
        rules: SpanRules,
    ) -> Result<SpanRecords<'a>, Error> {
        let first = Position { record: span.records.start, offset: span.bytes.start };
        let content = match rules.format {
            Format::TfRecord => read_frame(stored, rules).map(PlacesContent::Frame),
            _ => self.read_chunk(span, stored, rules).map(|()| PlacesContent::Chunk(&self.chunk)),
        };
        let content = content.map_err(|damage| Error::Damaged { position: first, damage })?;
        Ok(SpanRecords { first, content, max_record_size: rules.max_record_size })
    }

    /// The records of `span` again, which must be the chunk that was read last.
    pub fn again(&self, span: &Span, rules: SpanRules) -> SpanRecords<'_> {
        let first = Position { record: span.records.start, offset: span.bytes.start };
        SpanRecords {
            first,
            content: PlacesContent::Chunk(&self.chunk),
            max_record_size: rules.max_record_size,
        }
    }

    fn read_chunk(&mut self, span: &Span, stored: &[u8], rules: SpanRules) -> Result<(), Damage> {
        let start = span.bytes.start;
        let header = ChunkHeader::parse(stored, start).ok_or_else(riegeli::bad_header)?;
        self.chunk.read(&header, stored, start, rules.max_record_size)?;
        if self.chunk.is_surely_no_data(start) {
            return Err(Damage::NotAsIndexed);
        }
        match rules.has_gaps {
            true => Ok(()),
            false if header.records != span.records.end - span.records.start => Err(Damage::NotAsIndexed),
            false => header.check_block_headers(stored, start),
        }
    }
}

fn read_frame(stored: &[u8], rules: SpanRules) -> Result<&[u8], Damage> {
    let length = frame::checked_length(stored).ok_or(Damage::LengthChecksum)?;
    let size = frame::record_size(length);
    let frame =
        stored.get(..size).filter(|_| size == stored.len() || rules.has_gaps).ok_or(Damage::NotAsIndexed)?;
    if frame::body_is_intact(&frame[HEADER..]) {
        Ok(&frame[HEADER..size - FOOTER])
    } else {
        Err(Damage::PayloadChecksum)
    }
}

impl<'a> SpanRecords<'a> {
    /// The record of this number in the file.
    pub fn get(&self, record: u64) -> Result<Record<'a>, Error> {
        let nth = record - self.first.record;
        let position = Position { record, offset: self.first.offset + nth };
        let payload = match self.content {
            PlacesContent::Frame(payload) if nth == 0 => payload,
            PlacesContent::Chunk(chunk) if nth < chunk.len() as u64 => chunk.record(nth as usize),
            _ => return Err(Error::Damaged { position, damage: Damage::NotAsIndexed }),
        };
        match (payload.len() as u64, self.max_record_size) {
            (length, limit) if length > limit => {
                Err(Error::Damaged { position, damage: Damage::TooLarge { length, limit } })
            }
            _ => Ok(Record { payload, position }),
        }
    }
}
