//! Buffers with one element for each row or step, written by index.
//!
//! They start as zeros, which read as NULL, so a feature that is absent costs nothing until the
//! batch is finished.

use std::mem::take;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};

/// The elements of a buffer that is allocated when the first one is set.
#[derive(Debug, Default)]
pub(crate) struct Slots<T> {
    values: Vec<T>,
    /// The length that the next batch will probably have.
    expected: usize,
}

impl<T: Copy + Default> Slots<T> {
    #[inline(always)]
    pub(crate) fn at(&mut self, slot: usize) -> &mut T {
        if slot >= self.values.len() {
            self.grow(slot);
        }
        &mut self.values[slot]
    }

    #[cold]
    fn grow(&mut self, slot: usize) {
        let length = if slot < self.expected { self.expected } else { slot + slot / 2 + 64 };
        self.values.resize(length, T::default());
    }

    /// Sets the slots from `from` on.
    #[inline]
    pub(crate) fn fill(&mut self, from: usize, values: impl ExactSizeIterator<Item = T>) {
        if from + values.len() > self.values.len() {
            self.grow(from + values.len() - 1);
        }
        self.range(from, usize::MAX).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    }

    /// The slots in `from..until` that have been allocated.
    fn range(&mut self, from: usize, until: usize) -> &mut [T] {
        let until = until.min(self.values.len());
        self.values.get_mut(from..until).unwrap_or_default()
    }

    pub(crate) fn clear(&mut self, from: usize, until: usize) {
        self.range(from, until).fill(T::default());
    }

    pub(crate) fn finish(&mut self, length: usize) -> Vec<T> {
        self.expected = expect(self.expected, length);
        let mut values = take(&mut self.values);
        values.resize(length, T::default());
        trim(values)
    }
}

/// A vector that is sized, when it is first used, from the batches before.
#[derive(Debug, Default)]
pub(crate) struct Growing<T> {
    pub(crate) values: Vec<T>,
    expected: usize,
}

impl<T> Growing<T> {
    #[inline(always)]
    pub(crate) fn get(&mut self) -> &mut Vec<T> {
        if self.values.capacity() == 0 {
            self.values.reserve_exact(self.expected + self.expected / 4);
        }
        &mut self.values
    }

    pub(crate) fn finish(&mut self) -> Vec<T> {
        self.expected = expect(self.expected, self.values.len());
        trim(take(&mut self.values))
    }
}

/// One short batch, as at the end of a file or a range, says little about the next.
fn expect(before: usize, last: usize) -> usize {
    last.max(before - before / 8)
}

/// Gives back spare capacity where there is much of it: query engines count it as memory in use.
fn trim<T>(mut values: Vec<T>) -> Vec<T> {
    if values.capacity() / 2 > values.len() {
        values.shrink_to_fit();
    }
    values
}

/// Which slots are not NULL.
#[derive(Debug, Default)]
pub(crate) struct Validity(Slots<u8>);

impl Validity {
    #[inline(always)]
    pub(crate) fn set(&mut self, slot: usize) {
        *self.0.at(slot / 8) |= 1 << (slot % 8);
    }

    /// Sets a slot, and returns whether it was set before.
    #[inline(always)]
    pub(crate) fn replace(&mut self, slot: usize) -> bool {
        let (byte, bit) = (self.0.at(slot / 8), 1 << (slot % 8));
        std::mem::replace(byte, *byte | bit) & bit != 0
    }

    pub(crate) fn clear(&mut self, from: usize, until: usize) {
        (from..until).for_each(|slot| *self.0.at(slot / 8) &= !(1 << (slot % 8)));
    }

    pub(crate) fn finish(&mut self, length: usize) -> Option<NullBuffer> {
        let bits = Buffer::from_vec(self.0.finish(length.div_ceil(8)));
        Some(NullBuffer::new(BooleanBuffer::new(bits, 0, length))).filter(|nulls| nulls.null_count() > 0)
    }
}

/// Where each slot's list or string ends. Slots are set in order, and those passed over are empty.
#[derive(Debug, Default)]
pub(crate) struct Lengths {
    /// Up to the end of the last slot that was set, which is `total`. Empty until one is.
    offsets: Growing<i64>,
    total: i64,
}

impl Lengths {
    /// Sets a slot past all those set before.
    #[inline(always)]
    pub(crate) fn set(&mut self, slot: usize, length: usize) {
        if self.offsets.values.len() != slot + 1 {
            self.offsets.get().resize(slot + 1, self.total);
        }
        self.total += length as i64;
        self.offsets.values.push(self.total);
    }

    /// Adds to the last slot that was set, or sets a later one.
    #[inline(always)]
    pub(crate) fn add(&mut self, slot: usize, more: usize) {
        self.offsets.values.truncate(slot + 1);
        self.set(slot, more);
    }

    /// Clears the slots from `from` on, and returns the sum of their lengths.
    pub(crate) fn clear(&mut self, from: usize) -> usize {
        self.offsets.values.truncate(from + 1);
        let kept = self.offsets.values.last().copied().unwrap_or(0);
        (std::mem::replace(&mut self.total, kept) - kept) as usize
    }

    pub(crate) fn finish(&mut self, length: usize) -> OffsetBuffer<i64> {
        self.offsets.get().resize(length + 1, take(&mut self.total));
        let offsets = self.offsets.finish().into();
        if cfg!(debug_assertions) {
            return OffsetBuffer::new(offsets);
        }
        // SAFETY: there is at least one offset, and each is a value that `total` had. That starts at
        // 0, grows by lengths of things in memory, and shrinks only to the last offset that is kept.
        // The tests, which compare the decoder with prost, take the checked way above.
        #[allow(unsafe_code)]
        unsafe {
            OffsetBuffer::new_unchecked(offsets)
        }
    }
}

/// The slot whose range of `offsets` holds `item`.
pub(crate) fn slot_of(offsets: &[i64], item: usize) -> usize {
    offsets.partition_point(|&offset| offset as usize <= item) - 1
}
