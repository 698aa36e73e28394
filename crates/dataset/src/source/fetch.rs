//! Fetches and verifies records whose addresses are known.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use tfarrow_core::container::Format;
use tfarrow_core::places::{Span, SpanReader, SpanRules};
use tfarrow_core::{Position, Record};

use crate::store::{InputFile, read_at, read_scattered};
use crate::{Error, Monitor, ReadOptions, Result};

/// How many local files one thread keeps open.
const OPEN_FILES: usize = 64;
/// About how much one thread fetches from buckets at once.
const FETCHED_BYTES: u64 = 64 << 20;

/// A file's position in the table, and the start of a span in it.
type SpanName = (usize, u64);

/// Where a row's record is.
pub(crate) struct Address {
    /// A position in the table.
    pub(crate) file: usize,
    pub(crate) has_chunks: bool,
    pub(crate) span: Span,
    pub(crate) record: u64,
    /// The row's number among all the table's, if that is wanted.
    pub(crate) table_row: u64,
}

impl Address {
    pub(crate) fn span_name(&self) -> SpanName {
        (self.file, self.span.bytes.start)
    }

    pub(crate) fn position(&self) -> Position {
        position_in(&self.span, self.record)
    }
}

/// The position of a record of `span`, as reading through its file gives it.
pub(super) fn position_in(span: &Span, record: u64) -> Position {
    Position { record, offset: span.bytes.start + (record - span.records.start) }
}

/// One thread's buffers. They are kept between calls, with the last chunk, since neighbours are often asked for next.
#[derive(Default)]
pub(crate) struct Fetcher {
    spans: SpanReader,
    unpacked: Option<SpanName>,
    buffer: Vec<u8>,
}

/// Where the bytes of spans come from during one call.
#[derive(Default)]
struct Shelf {
    fetched: HashMap<SpanName, Bytes>,
    opened: HashMap<usize, File>,
}

impl Fetcher {
    /// Hands the records of `wanted` to `visit` in order, each with its place in that list.
    /// After an error the fetcher is of no more use.
    pub(crate) fn for_each(
        &mut self,
        files: &[Arc<InputFile>],
        wanted: &[Address],
        options: &ReadOptions,
        monitor: &Monitor,
        mut visit: impl FnMut(usize, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut shelf = Shelf::default();
        for (nth, address) in wanted.iter().enumerate() {
            let file = &files[address.file];
            let rules = SpanRules {
                format: if address.has_chunks { Format::Riegeli } else { Format::TfRecord },
                max_record_size: options.max_record_size,
                has_gaps: options.skips_damage(),
            };
            let records = if self.unpacked == Some(address.span_name()) {
                Ok(self.spans.again(&address.span, rules))
            } else {
                if file.is_remote() && !shelf.fetched.contains_key(&address.span_name()) {
                    shelf.fetch(files, &wanted[nth..], monitor)?;
                }
                let stored = shelf
                    .bytes(file, address, &mut self.buffer)
                    .map_err(|error| error.in_file(file.name()))?;
                self.unpacked = address.has_chunks.then(|| address.span_name());
                self.spans.read(&address.span, stored, rules)
            };
            let record = records.and_then(|records| records.get(address.record));
            visit(nth, record.map_err(|error| Error::from(error).in_file(file.name()))?)?;
        }
        Ok(())
    }
}

impl Shelf {
    /// Fetches the first spans of `wanted` that are in buckets, in place of those that it has.
    fn fetch(&mut self, files: &[Arc<InputFile>], wanted: &[Address], monitor: &Monitor) -> Result<()> {
        let mut spans = BTreeMap::new();
        let mut bytes = 0;
        for address in wanted.iter().filter(|address| files[address.file].is_remote()) {
            let range = address.span.bytes.clone();
            if bytes >= FETCHED_BYTES {
                break;
            } else if spans.insert(address.span_name(), (&*files[address.file], range.clone())).is_none() {
                bytes += range.end - range.start;
            }
        }
        let (names, ranges): (Vec<_>, Vec<_>) = spans.into_iter().unzip();
        self.fetched.clear();
        self.fetched.extend(names.into_iter().zip(read_scattered(&ranges, monitor)?));
        Ok(())
    }

    fn bytes<'a>(
        &'a mut self,
        file: &InputFile,
        address: &Address,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if let Some(fetched) = self.fetched.get(&address.span_name()) {
            return Ok(fetched);
        }
        if self.opened.len() == OPEN_FILES && !self.opened.contains_key(&address.file) {
            self.opened.clear();
        }
        let opened = match self.opened.entry(address.file) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(file.open_unchanged()?),
        };
        let length = (address.span.bytes.end - address.span.bytes.start) as usize;
        if buffer.len() < length {
            buffer.resize(length, 0);
        }
        read_at(opened, address.span.bytes.start, &mut buffer[..length])?;
        Ok(&buffer[..length])
    }
}
