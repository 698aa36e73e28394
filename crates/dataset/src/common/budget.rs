//! The one budget for the memory that grows with threads and with reading ahead.
//!
//! Half of it goes to threads at work, and so limits their number. The other half goes to rows that wait for
//! their consumer, as far as a query's operators do not hold it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The budget where none is given, for each core of the machine, and at the least.
const BYTES_PER_CORE: u64 = 256 << 20;
const LEAST_DEFAULT: u64 = 1 << 30;
/// No consumer gains from more rows ahead of it than this.
const MOST_AHEAD: u64 = 128 << 20;
/// One round of spills takes 64 times what a shuffle holds.
const MOST_SORTED: u64 = 128 << 20;
const LEAST_SORTED: u64 = 8 << 20;

/// What all the leases of this process hold.
static HELD: AtomicU64 = AtomicU64::new(0);

/// How many threads work uses unless it is told.
pub fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A session's limit in bytes, if it has been given one.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Budget(pub(crate) Option<u64>);

impl Budget {
    fn half(self) -> u64 {
        static DEFAULT: LazyLock<u64> =
            LazyLock::new(|| LEAST_DEFAULT.max(BYTES_PER_CORE * available_threads() as u64));
        self.0.unwrap_or_else(|| *DEFAULT) / 2
    }

    /// How many of the `wanted` threads may work, if each holds `bytes_each`. One always may.
    pub(crate) fn threads(self, wanted: usize, bytes_each: u64) -> usize {
        (self.half() / bytes_each).min(wanted as u64).max(1) as usize
    }

    /// The most that the statistics of one thread may hold. Only a limit that was given makes them coarser.
    pub(crate) fn for_statistics(self) -> u64 {
        self.0.map_or(u64::MAX, |limit| limit / 2)
    }

    /// The most that downloads and uploads may hold.
    pub(crate) fn for_transfers(self) -> u64 {
        self.0.map_or(u64::MAX, |limit| limit / 4)
    }

    /// The most that a shuffle holds before its rows go to a disk.
    pub(crate) fn for_sorting(self) -> u64 {
        self.0.map_or(MOST_SORTED, |limit| (limit / 4).clamp(LEAST_SORTED, MOST_SORTED))
    }

    /// Whether the holder of `lease` may make `more` bytes of rows ahead of their consumer.
    pub(crate) fn has_room(self, lease: &Lease, more: u64) -> bool {
        // A holder's own bytes count twice, so that one whose consumer has stopped leaves room for others.
        let own = lease.0.saturating_add(more);
        own <= MOST_AHEAD && own.saturating_add(HELD.load(Relaxed)) <= self.half()
    }
}

/// Bytes that count against the budget of every session in this process, until this is dropped.
#[derive(Debug, Default)]
pub struct Lease(u64);

impl Lease {
    /// How many bytes it holds.
    pub fn bytes(&self) -> u64 {
        self.0
    }

    /// Holds `bytes` from now on, whether or not there is room.
    pub fn resize(&mut self, bytes: u64) {
        HELD.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes)), Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
