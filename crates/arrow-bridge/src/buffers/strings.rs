//! The buffers for a column of byte strings.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, LargeStringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::slots::{Growing, Lengths};
use crate::short;

/// A slot of a text column that is not UTF-8, with the start of its value.
pub(crate) struct NotText {
    pub(crate) slot: usize,
    pub(crate) start: Vec<u8>,
}

/// Byte strings, set in slot order.
#[derive(Debug)]
pub(crate) struct Strings {
    lengths: Lengths,
    bytes: Growing<u8>,
    is_text: bool,
}

impl Strings {
    pub(crate) fn new(is_text: bool) -> Self {
        Self { lengths: Lengths::default(), bytes: Growing::default(), is_text }
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, slot: usize, value: &[u8]) {
        self.lengths.set(slot, value.len());
        short::append(self.bytes.get(), value);
    }

    /// Adds to the last slot.
    #[inline(always)]
    pub(crate) fn append(&mut self, slot: usize, more: &[u8]) {
        self.lengths.add(slot, more.len());
        short::append(self.bytes.get(), more);
    }

    /// Clears the slots from `from` on.
    pub(crate) fn clear(&mut self, from: usize) {
        let kept = self.bytes.values.len() - self.lengths.clear(from);
        self.bytes.values.truncate(kept);
    }

    pub(crate) fn finish(&mut self, slots: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef, NotText> {
        let offsets = self.lengths.finish(slots);
        self.build(offsets, nulls)
    }

    /// Like [`finish`](Self::finish), with the slots that were not set as the NULLs.
    pub(crate) fn finish_nullable(&mut self, slots: usize) -> Result<ArrayRef, NotText> {
        let (offsets, nulls) = self.lengths.finish_nullable(slots);
        self.build(offsets, nulls)
    }

    fn build(&mut self, offsets: OffsetBuffer<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef, NotText> {
        let slots = offsets.len() - 1;
        let binary = LargeBinaryArray::new(offsets, self.bytes.finish().into(), nulls);
        if !self.is_text {
            return Ok(Arc::new(binary));
        }
        // The whole buffer is checked at once. Only a failure is worth looking at each value.
        match LargeStringArray::try_from_binary(binary.clone()) {
            Ok(text) => Ok(Arc::new(text)),
            Err(_) => {
                let slot = (0..slots).find(|&slot| str::from_utf8(binary.value(slot)).is_err()).unwrap_or(0);
                Err(NotText { slot, start: binary.value(slot).iter().copied().take(16).collect() })
            }
        }
    }
}
