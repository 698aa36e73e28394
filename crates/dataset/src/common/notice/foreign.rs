//! Keeps track of foreign records: those of another message, which protobuf lets pass as having no values.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tfarrow_core::Position;

use crate::counted;

/// How many are told apart. Each is kept by its place, since one operation can read a file several times.
const MOST_KEPT: usize = 10_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ForeignRecords {
    /// By file and offset.
    records: BTreeMap<(String, u64), Number>,
    /// The stretches that other processes have read, by file and by the offset of their first record.
    stretches: HashMap<(String, u64), Stretch>,
}

/// The reader of a byte range can number its records only from the range's first.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Number {
    counted_from: u64,
    record: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Stretch {
    end: u64,
    records: u64,
}

impl ForeignRecords {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty() && self.stretches.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.records.len() > MOST_KEPT
    }

    /// The number in `position` counts from the record at the offset `counted_from`.
    pub(crate) fn add(&mut self, file: &str, position: Position, counted_from: u64) {
        self.keep((file.to_owned(), position.offset), Number { counted_from, record: position.record });
    }

    fn keep(&mut self, place: (String, u64), number: Number) {
        self.records.entry(place).or_insert(number);
        if self.records.len() > MOST_KEPT + 1 {
            self.records.pop_last();
        }
    }

    /// Takes note of how many records there are from the offset `start` to `end`.
    pub(crate) fn add_stretch(&mut self, file: &str, start: u64, end: Position) {
        if end.offset > start {
            self.stretches.insert((file.to_owned(), start), Stretch { end: end.offset, records: end.record });
        }
    }

    /// Takes all the records to be in `file`.
    pub(crate) fn move_to(&mut self, file: &str) {
        let records = std::mem::take(&mut self.records).into_iter();
        self.records = records.map(|((_, offset), number)| ((file.to_owned(), offset), number)).collect();
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.records.into_iter().for_each(|(place, number)| self.keep(place, number));
        self.stretches.extend(other.stretches);
    }

    /// `None` if the stretches before `offset` have not all been read.
    fn records_before(&self, file: &str, offset: u64) -> Option<u64> {
        let mut start = 0;
        let mut records = 0;
        while start < offset {
            let stretch = self.stretches.get(&(file.to_owned(), start))?;
            start = stretch.end;
            records += stretch.records;
        }
        (start == offset).then_some(records)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let ((file, offset), Number { counted_from, record }) = self.records.first_key_value()?;
        let place = match self.records_before(file, *counted_from) {
            Some(before) => Position { record: before + record, offset: *offset }.to_string(),
            None => format!("the record at byte {offset}"),
        };
        let count = counted(self.records.len().min(MOST_KEPT) as u64, "record");
        let more = if self.is_full() { "more than " } else { "" };
        Some(format!(
            "found {more}{count} of some other message, whose values are not read; the first is {file}: {place}"
        ))
    }
}
