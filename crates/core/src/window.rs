//! A reused buffer over a stream, which can look ahead as far as it is asked to.

use std::io::{self, Read};

/// Small enough to stay in the processor's cache between the read and the checksum.
const READ_SIZE: usize = 256 << 10;
/// A small file never pays for a large buffer.
const FIRST_SIZE: usize = 16 << 10;
const CACHE_LINE: usize = 64;

#[derive(Debug)]
pub(crate) struct Window<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The stream offset of `buffer[start]`.
    offset: u64,
    /// The stream offset near which the reader will stop, if that is known.
    horizon: Option<u64>,
    ended: bool,
    /// Held back until the bytes that came before it have been used.
    failure: Option<io::Error>,
}

impl<R: Read> Window<R> {
    pub(crate) fn new(source: R) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            offset: 0,
            horizon: None,
            ended: false,
            failure: None,
        }
    }

    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn set_offset(&mut self, offset: u64) {
        self.offset = offset;
    }

    /// Gets ready for the bytes up to `offset`. Past it, little more is read than is asked for.
    pub(crate) fn set_horizon(&mut self, offset: u64) {
        self.horizon = Some(offset);
        self.buffer.resize(self.buffer.len().max(READ_SIZE), 0);
    }

    /// Everything buffered: at least `wanted` bytes, unless the stream ends or fails first.
    #[inline]
    pub(crate) fn peek(&mut self, wanted: usize) -> &[u8] {
        if self.end - self.start < wanted {
            self.fill(wanted);
        }
        &self.buffer[self.start..self.end]
    }

    /// Moves past `count` buffered bytes and returns them.
    #[inline]
    pub(crate) fn consume(&mut self, count: usize) -> &[u8] {
        let from = self.start;
        self.start += count;
        self.offset += count as u64;
        &self.buffer[from..self.start]
    }

    /// Moves past `count` bytes, or all that are left, and says how many that was.
    #[inline]
    pub(crate) fn skip(&mut self, count: u64) -> u64 {
        let mut left = count;
        while left > 0 {
            let step = left.min(self.peek(1).len() as u64);
            if step == 0 {
                break;
            }
            self.consume(step as usize);
            left -= step;
        }
        count - left
    }

    /// The error that ended the stream early, if one did.
    pub(crate) fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    #[inline(never)]
    fn fill(&mut self, wanted: usize) {
        while !self.ended && self.end - self.start < wanted {
            self.make_room(wanted);
            let until = self.buffer.len().min(self.end + self.read_size(wanted));
            match self.source.read(&mut self.buffer[self.end..until]) {
                Ok(0) => self.ended = true,
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => (self.ended, self.failure) = (true, Some(error)),
            }
        }
    }

    fn read_size(&self, wanted: usize) -> usize {
        let Some(horizon) = self.horizon else { return READ_SIZE };
        let needed = horizon.saturating_sub(self.offset).max(wanted as u64);
        let missing = needed - (self.end - self.start) as u64;
        missing.saturating_add(FIRST_SIZE as u64).min(READ_SIZE as u64) as usize
    }

    fn make_room(&mut self, wanted: usize) {
        let live = self.end - self.start;
        let size = self.buffer.len();
        let was_full = self.end == size;
        // Moving no more than was consumed keeps all the copying linear.
        if self.start >= live {
            // The system copies faster where a byte has the same place in its cache line as in the file.
            let start = self.start % CACHE_LINE;
            self.buffer.copy_within(self.start..self.end, start);
            self.start = start;
            self.end = start + live;
        }
        // Growth follows the bytes that have arrived, never a length that the input claims.
        if self.end == size || (was_full && size < READ_SIZE) {
            let enough = self.start.saturating_add(wanted).saturating_add(READ_SIZE);
            self.buffer.resize((size * 2).min(enough).max(FIRST_SIZE), 0);
        }
    }
}
