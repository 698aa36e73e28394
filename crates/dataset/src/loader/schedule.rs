//! Which places of an epoch's order each rank takes at each step.
//!
//! A step's size depends only on how many samples are left, so one number says where an epoch is on any ranks.

use std::ops::Range;

use crate::{Error, Result, counted};

#[derive(Debug, Clone, Copy)]
pub(super) struct Schedule {
    pub(super) samples: u64,
    pub(super) batch_size: u64,
    pub(super) ranks: u64,
    pub(super) drop_last: bool,
}

impl Schedule {
    /// Full steps, more than any run takes.
    pub(super) fn endless(batch_size: u64, ranks: u64) -> Self {
        Self { samples: i64::MAX as u64, batch_size, ranks, drop_last: true }
    }

    /// Whether `position` is the start, or the end of a step.
    pub(super) fn is_stop(self, position: u64) -> bool {
        if self.drop_last {
            return position.is_multiple_of(self.batch_size.saturating_mul(self.ranks));
        }
        position == 0 || self.steps(0).any(|step| step.end == position)
    }

    /// Fails unless the samples from `position` on make the same number of batches for all ranks, with none empty.
    pub(super) fn check(self, position: u64) -> Result<()> {
        let left = self.samples - position;
        let is_uneven =
            (1..self.ranks).contains(&left) || (self.batch_size == 1 && !left.is_multiple_of(self.ranks));
        if self.drop_last || !is_uneven {
            return Ok(());
        }
        let left = counted(left, "sample");
        let ranks = self.ranks;
        let size = self.batch_size;
        let error = Error::usage(format!(
            "{left} cannot make equally many batches of 1 to {size} for each of {ranks} ranks"
        ));
        Err(error.with_hint(match position {
            0 => "`drop_last=True` leaves the odd ones out",
            _ => "that is what is left of the epoch: finish it on the ranks that began it, or go on with the next",
        }))
    }

    /// The places that all ranks together take at each step from `position` on.
    pub(super) fn steps(self, mut position: u64) -> impl Iterator<Item = Range<u64>> + Send {
        let full = self.batch_size.saturating_mul(self.ranks);
        std::iter::from_fn(move || {
            let size = match self.samples - position {
                left if self.drop_last => {
                    if left < full {
                        0
                    } else {
                        full
                    }
                }
                left if left <= full => left,
                // The last step would leave a rank empty, so the last two are made alike.
                left if left - full < self.ranks => left.div_ceil(2),
                _ => full,
            };
            position += size;
            (size > 0).then(|| position - size..position)
        })
    }

    /// The places of `step` that `rank` takes.
    pub(super) fn share(self, step: &Range<u64>, rank: u64) -> Range<u64> {
        let cut = |rank: u64| {
            step.start
                + (u128::from(step.end - step.start) * u128::from(rank) / u128::from(self.ranks)) as u64
        };
        cut(rank)..cut(rank + 1)
    }

    /// Where each rank reads a stretch of the order by itself: that of `rank`, and how much of it lies before `position`.
    pub(super) fn stretch(self, rank: u64, position: u64) -> (Range<u64>, u64) {
        let mut start = 0;
        let mut length = 0;
        let mut done = 0;
        for step in self.steps(0) {
            let own = self.share(&step, rank);
            start = start + own.start - step.start;
            length = length + own.end - own.start;
            done = if step.end <= position { length } else { done };
        }
        (start..start + length, done)
    }
}
