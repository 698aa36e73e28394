//! Copies of records that wait.

use std::ops::Range;

use tfarrow_core::{Position, Record};

/// This much is still in the processor's cache when the records' turn comes.
const LARGE: usize = 256 << 10;

/// Records of one file, in order.
#[derive(Debug, Default)]
pub struct Held {
    payloads: Vec<u8>,
    records: Vec<(Position, Range<usize>)>,
}

impl Held {
    /// Copies a record.
    #[inline]
    pub fn push(&mut self, Record { payload, position, .. }: Record<'_>) {
        self.records.push((position, self.payloads.len()..self.payloads.len() + payload.len()));
        self.payloads.extend_from_slice(payload);
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Whether they should get their turn before more are added.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.payloads.len() + size_of_val(&self.records[..]) > LARGE
    }

    /// All of them.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().map(|(position, range)| Record::new(&self.payloads[range.clone()], *position))
    }

    /// `position` is that of one of them.
    pub(super) fn at(&self, position: Position) -> Record<'_> {
        let (_, range) = &self.records[self.records.partition_point(|(own, _)| *own < position)];
        Record::new(&self.payloads[range.clone()], position)
    }

    /// Keeps the memory.
    pub fn clear(&mut self) {
        self.payloads.clear();
        self.records.clear();
    }
}
