//! Reads one entry. Every byte is verified before it is used.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use arrow::array::ArrayRef;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tfarrow_core::places::{Places, Span};

use super::format::{Head, Section, SpanStep, StoredColumn, Trailer};
use super::{Column, Key, PlainFeature};
use crate::Monitor;
use crate::store::{InputFile, Place, read_at};

/// The first read takes this much of an entry's end, which most heads fit in.
const TAIL_BYTES: u64 = 8 << 10;

/// What the cache has of one intact file. Each record is one row.
///
/// It keeps no file open. A method that reads gives `None` if the entry is damaged or gone, or the work is cancelled.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(super) head: Head,
    stored: Stored,
}

#[derive(Debug)]
enum Stored {
    Local { path: PathBuf, size: u64 },
    Remote(Box<InputFile>),
}

impl Entry {
    pub(super) fn open(place: &Place, key: Key, monitor: &Monitor) -> Option<Self> {
        let stored = match place.store {
            Some(_) => Stored::Remote(Box::new(place.file(monitor).ok()??)),
            None => {
                let metadata = place.path.metadata().ok().filter(|metadata| metadata.is_file())?;
                Stored::Local { path: std::path::absolute(&place.path).ok()?, size: metadata.len() }
            }
        };
        let size = stored.size();
        let tail_start = size.saturating_sub(TAIL_BYTES);
        let tail = stored.read(std::slice::from_ref(&(tail_start..size)), monitor)?.pop()?;
        let section = Trailer::find_head(&tail, size)?;
        let bytes = match section.start.checked_sub(tail_start) {
            Some(start) => tail.slice(start as usize..(start + section.length) as usize),
            None => stored.read(std::slice::from_ref(&(section.start..section.end())), monitor)?.pop()?,
        };
        let head: Head = section.holds(&bytes).then(|| postcard::from_bytes(&bytes).ok())??;
        (head.key == key).then_some(Self { head, stored })
    }

    /// How many records the file has.
    pub(crate) fn records(&self) -> u64 {
        self.head.records
    }

    /// Whether the file is compressed as a whole, so that its records cannot be fetched by their places.
    pub(crate) fn is_compressed(&self) -> bool {
        self.head.is_compressed
    }

    /// Whether the file's spans are ArrayRecord's chunks, and not TFRecord's frames.
    pub(crate) fn has_chunks(&self) -> bool {
        self.head.has_chunks
    }

    /// What inference has observed in all the records. `source` knows its type: see `Observed::of_entry`.
    pub(crate) fn observed<T: DeserializeOwned>(&self) -> Option<T> {
        let (observed, rest) = postcard::take_from_bytes(&self.head.observed).ok()?;
        rest.is_empty().then_some(observed)
    }

    /// What decoding the cached columns has given to [`Monitor::leave_out_fields`].
    pub(crate) fn unlisted_fields(&self) -> &[String] {
        &self.head.unlisted_fields
    }

    /// Where the records are. For a compressed file these are uncompressed offsets, as `_offset` has them.
    pub(crate) fn places(&self, monitor: &Monitor) -> Option<Places> {
        let mut places = Places::default();
        let mut start = 0;
        for bytes in self.verified(&self.head.spans, monitor)? {
            for step in postcard::from_bytes::<Vec<SpanStep>>(&bytes).ok()? {
                start = step.distance.checked_add(start)?;
                let records = places.records..places.records.checked_add(step.records)?;
                places.push(Span { bytes: start..self.head.spans_end, records });
            }
        }
        (places.records == self.head.records).then_some(places)
    }

    /// Whether it has the values of `column`, decoded in the same way. This reads nothing.
    pub(crate) fn has(&self, column: &Column) -> bool {
        self.find(column).is_some()
    }

    /// Its column of `feature`, whatever [plain type](super::PlainType) that was given.
    pub(crate) fn column_of(&self, feature: &PlainFeature) -> Option<Column> {
        Column::of_stored(self.head.columns.iter().find(|stored| stored.feature.as_ref() == Some(feature))?)
    }

    /// How many groups of rows the columns are stored in. A group has up to about 65,536 rows, or some MiB.
    /// An entry that has no column still has groups.
    pub(crate) fn groups(&self) -> usize {
        self.head.group_ends.len()
    }

    /// The numbers of the records of one group. The groups follow each other, and none is empty.
    pub(crate) fn records_of(&self, group: usize) -> Range<u64> {
        let ends = &self.head.group_ends;
        group.checked_sub(1).map_or(0, |before| ends[before])..ends[group]
    }

    /// The values of `columns` in one group, with one read for each column.
    pub(crate) fn read(&self, group: usize, columns: &[Column], monitor: &Monitor) -> Option<Vec<ArrayRef>> {
        let Range { start, end } = self.records_of(group);
        let rows = usize::try_from(end.checked_sub(start)?).ok()?;
        let parts = self.verified(&self.sections(group, columns)?, monitor)?;
        columns.iter().zip(parts).map(|(column, parquet)| column.decode(parquet, rows)).collect()
    }

    /// Whether no part of it is damaged. This reads it all.
    pub(crate) fn is_whole(&self, monitor: &Monitor) -> bool {
        let is_group_whole = |group: usize| {
            let sections: Option<Vec<_>> =
                self.head.columns.iter().map(|own| own.sections.get(group).copied()).collect();
            sections.is_some_and(|sections| self.verified(&sections, monitor).is_some())
        };
        self.head.spans.chunks(1).all(|section| self.verified(section, monitor).is_some())
            && (0..self.groups()).all(is_group_whole)
    }

    pub(crate) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.head.columns.iter().map(|column| column.name.as_str())
    }

    /// The bytes that it takes.
    pub(crate) fn size(&self) -> u64 {
        self.stored.size()
    }

    fn find(&self, column: &Column) -> Option<&StoredColumn> {
        self.head.columns.iter().find(|stored| stored.is(column))
    }

    fn sections(&self, group: usize, columns: &[Column]) -> Option<Vec<Section>> {
        columns.iter().map(|column| self.find(column)?.sections.get(group).copied()).collect()
    }

    fn verified(&self, sections: &[Section], monitor: &Monitor) -> Option<Vec<Bytes>> {
        let ranges: Vec<_> = sections.iter().map(|section| section.start..section.end()).collect();
        let parts = self.stored.read(&ranges, monitor)?;
        sections.iter().zip(&parts).all(|(section, bytes)| section.holds(bytes)).then_some(parts)
    }
}

impl Stored {
    fn size(&self) -> u64 {
        match self {
            Self::Local { size, .. } => *size,
            Self::Remote(object) => object.size,
        }
    }

    fn read(&self, ranges: &[Range<u64>], monitor: &Monitor) -> Option<Vec<Bytes>> {
        if ranges.is_empty() {
            return Some(Vec::new());
        }
        match self {
            Self::Remote(object) => object.read_ranges(ranges, monitor).ok(),
            Self::Local { path, size } => {
                let mut file = File::open(path).ok()?;
                let read = |range: &Range<u64>| {
                    let length = (range.end <= *size).then_some(range.end - range.start)?;
                    let mut bytes = vec![0; usize::try_from(length).ok()?];
                    read_at(&mut file, range.start, &mut bytes).ok()?;
                    Some(bytes.into())
                };
                ranges.iter().map(read).collect()
            }
        }
    }
}
