//! Fetches, verifies and decodes records whose addresses are known.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;

use arrow::array::RecordBatch;
use bytes::Bytes;
use tfarrow_bridge::Decoder;
use tfarrow_core::Position;
use tfarrow_core::container::Format;
use tfarrow_core::places::{SpanReader, SpanRules};

use super::numbering::Address;
use crate::exec::scan::{RowPlaces, Scan};
use crate::source::{Decoded, Member};
use crate::store::{InputFile, read_at, read_scattered};
use crate::{Error, Monitor, Result};

/// How many local files one thread keeps open.
const OPEN_FILES: usize = 64;
/// About how much one thread fetches from buckets at once.
const FETCHED_BYTES: u64 = 64 << 20;

/// A file's position in the table, and the start of a span in it.
type SpanName = (usize, u64);

impl Address {
    pub(super) fn span_name(&self) -> SpanName {
        (self.file, self.span.bytes.start)
    }

    pub(super) fn position(&self) -> Position {
        Position {
            record: self.record,
            offset: self.span.bytes.start + (self.record - self.span.records.start),
        }
    }
}

/// One thread's buffers. They are kept between calls, with the last chunk, since neighbours are often asked for next.
pub(super) struct Taker {
    decoder: Decoder,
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

impl Taker {
    pub(super) fn new(decoder: Decoder) -> Self {
        Self { decoder, spans: SpanReader::default(), unpacked: None, buffer: Vec::new() }
    }

    /// The rows of `wanted`, in order. After an error the taker is of no more use.
    pub(super) fn take(
        &mut self,
        scan: &Scan,
        wanted: &[Address],
        is_one_batch: bool,
        monitor: &Monitor,
    ) -> Result<Vec<RecordBatch>> {
        let table = scan.table();
        let mut shelf = Shelf::default();
        let mut batches = Vec::new();
        let mut first = 0;
        // The decoder knows no files, so it gets the place in `wanted` as each record's number.
        let locate = |error: tfarrow_bridge::Error| {
            let error = Error::from(error);
            match error.position().map(|position| &wanted[position.record as usize]) {
                Some(address) => {
                    table.blame_sample(error.at(address.position()).in_file(table.files[address.file].name()))
                }
                None => error,
            }
        };
        for (nth, address) in wanted.iter().enumerate() {
            let file = &table.files[address.file];
            let rules = SpanRules {
                format: if address.has_chunks { Format::Riegeli } else { Format::TfRecord },
                max_record_size: table.options.max_record_size,
                has_gaps: table.options.skips_damage(),
            };
            let records = if self.unpacked == Some(address.span_name()) {
                Ok(self.spans.again(&address.span, rules))
            } else {
                if file.is_remote() && !shelf.fetched.contains_key(&address.span_name()) {
                    shelf.fetch(scan, &wanted[nth..], monitor)?;
                }
                let stored = shelf
                    .bytes(file, address, &mut self.buffer)
                    .map_err(|error| error.in_file(file.name()))?;
                self.unpacked = address.has_chunks.then(|| address.span_name());
                self.spans.read(&address.span, stored, rules)
            };
            let record = records.and_then(|records| records.get(address.record));
            let mut record = record.map_err(|error| Error::from(error).in_file(file.name()))?;
            record.position.record = nth as u64;
            self.decoder.push(record).map_err(locate)?;
            if (self.decoder.is_full() && !is_one_batch) || nth + 1 == wanted.len() {
                monitor.check_cancelled()?;
                monitor.leave_out(self.decoder.take_left_out());
                let Some(rows) = self.decoder.flush().map_err(locate)? else { continue };
                monitor.leave_out_fields(self.decoder.take_unlisted_fields());
                for address in self.decoder.foreign().iter().map(|position| &wanted[position.record as usize])
                {
                    let name = table.files[address.file].name().to_string();
                    monitor.foreign_records(|found| found.add(&name, address.position(), 0));
                }
                let own = &wanted[std::mem::replace(&mut first, nth + 1)..=nth];
                batches.push(complete(scan, rows, own)?);
            }
        }
        Ok(batches)
    }
}

/// The rows of `wanted` in one batch, if the table's files are bundles.
pub(super) fn take_members(
    scan: &Scan,
    wanted: &[Address],
    monitor: &Monitor,
) -> Result<Option<RecordBatch>> {
    let member = |address: &Address| Member { bundle: address.file, row: address.record as usize };
    let members: Vec<_> = wanted.iter().map(member).collect();
    let rows = scan.reader().take_members(&members, monitor).transpose()?;
    rows.map(|rows| complete(scan, rows, wanted)).transpose()
}

/// The scan's columns of `rows`, which its source has made of `addresses`.
fn complete(scan: &Scan, rows: RecordBatch, addresses: &[Address]) -> Result<RecordBatch> {
    let decoded =
        Decoded { rows, positions: addresses.iter().map(Address::position).collect(), foreign: Vec::new() };
    let files: Vec<_> = addresses.iter().map(|address| address.file).collect();
    let rows: Vec<_> = addresses.iter().map(|address| address.table_row).collect();
    scan.complete(&decoded, RowPlaces::Each { files: &files, rows: &rows })
}

impl Shelf {
    /// Fetches the first spans of `wanted` that are in buckets, in place of those that it has.
    fn fetch(&mut self, scan: &Scan, wanted: &[Address], monitor: &Monitor) -> Result<()> {
        let files = &scan.table().files;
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
