//! Samples and shuffles that depend on a seed and on the numbers of the rows, and on nothing else.
//!
//! Each row has a random *key*. A sample is the rows with the smallest keys, and a shuffle sorts by them.
//! Users rely on getting the same rows from every release, so the keys must never change.
//!
//! # Definition
//!
//! Let `a` and `b` be the first two outputs of SplitMix64 with the seed as its state.
//!
//! - A sample gives its rows, in their order, the outputs of SplitMix64 from the state `a`. A sample of N rows has the N
//!   smallest keys, and one of P% has the keys below P/100 × 2⁶⁴.
//! - A shuffle gives its rows the outputs from the state `b`, and puts the smallest key first.

use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How many rows a uniform sample has. As text it is `1000` or `2.5%`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample(pub(crate) Amount);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Amount {
    Rows(u64),
    /// Those whose keys are within this.
    Share(Bound),
}

/// Admits the keys below it. It is wider than they are, so that it can admit all or none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bound(pub(crate) u128);

impl Bound {
    const ALL: Self = Self(1 << u64::BITS);

    pub(crate) fn admits(self, key: u64) -> bool {
        u128::from(key) < self.0
    }
}

impl Sample {
    /// Exactly this many rows, or all if there are fewer.
    pub fn rows(count: u64) -> Self {
        Self(Amount::Rows(count))
    }

    /// Each row with this chance, from 0 to 100.
    pub fn percent(percent: f64) -> Result<Self> {
        if !(0.0..=100.0).contains(&percent) {
            return Err(Error::usage(format!("a sample is from 0% to 100%, not {percent}%")));
        }
        Ok(Self(Amount::Share(Bound((percent / 100.0 * Bound::ALL.0 as f64) as u128))))
    }

    /// Its number of rows, unless it is a share. Shared with the command; not a stable interface.
    #[doc(hidden)]
    pub fn exact_rows(self) -> Option<u64> {
        if let Amount::Rows(count) = self.0 { Some(count) } else { None }
    }

    /// What admits the sample's keys among those of `count` rows.
    pub(crate) fn bound(self, keys: Keys, count: u64) -> Bound {
        match self.0 {
            Amount::Share(bound) => bound,
            Amount::Rows(wanted) if wanted >= count => Bound::ALL,
            Amount::Rows(wanted) => {
                let mut smallest = Smallest::new(wanted);
                (0..count).for_each(|row| _ = smallest.offer(keys.of(row)));
                smallest.bound()
            }
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Amount::Rows(count) => write!(f, "{count}"),
            Amount::Share(Bound(bound)) => {
                write!(f, "{}%", (bound as f64 / Bound::ALL.0 as f64 * 100.0) as f32)
            }
        }
    }
}

impl FromStr for Sample {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || {
            Error::usage(format!(
                "a sample is a number of rows or a share, such as 1000 or 10%, not {text:?}"
            ))
        };
        match text.trim().strip_suffix('%') {
            Some(percent) => Self::percent(percent.trim().parse().map_err(|_| wrong())?),
            None => text.trim().parse().map(Self::rows).map_err(|_| wrong()),
        }
    }
}

/// The outputs of SplitMix64, of which any can be had at once. No two rows have the same.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keys(u64);

impl Keys {
    pub(crate) fn for_sample(seed: u64) -> Self {
        Self(Self(seed).of(0))
    }

    pub(crate) fn for_shuffle(seed: u64) -> Self {
        Self(Self(seed).of(1))
    }

    pub(crate) fn for_epoch(seed: u64, epoch: u64) -> Self {
        Self(Self(seed).of(2)).branch(epoch)
    }

    /// For a sample's crop and flip.
    pub(crate) fn for_transforms(seed: u64) -> Self {
        Self(Self(seed).of(3))
    }

    /// For how packed rows are laid out.
    pub(crate) fn for_packing(seed: u64) -> Self {
        Self(Self(seed).of(4))
    }

    /// For which documents of equal size take which place in packed rows.
    pub(crate) fn for_trading(seed: u64, epoch: u64) -> Self {
        Self(Self(seed).of(5)).branch(epoch)
    }

    /// The seeds of a mixture's data sets.
    pub(crate) fn for_mixture(seed: u64) -> Self {
        Self(Self(seed).of(6))
    }

    /// Keys of their own for each number.
    pub(crate) fn branch(self, number: u64) -> Self {
        Self(self.of(number))
    }

    #[inline]
    pub(crate) fn of(self, row: u64) -> u64 {
        let state = self.0.wrapping_add(row.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

/// The smallest of the keys that have been offered.
pub(crate) struct Smallest {
    wanted: u64,
    keys: BinaryHeap<u64>,
}

impl Smallest {
    pub(crate) fn new(wanted: u64) -> Self {
        Self { wanted, keys: BinaryHeap::new() }
    }

    /// Says whether `key` is among them for now.
    pub(crate) fn offer(&mut self, key: u64) -> bool {
        if (self.keys.len() as u64) < self.wanted {
            self.keys.push(key);
            return true;
        }
        self.keys.peek_mut().filter(|largest| key < **largest).map(|mut largest| *largest = key).is_some()
    }

    pub(crate) fn bound(&self) -> Bound {
        Bound(self.keys.peek().map_or(0, |largest| u128::from(*largest) + 1))
    }
}

/// A random order of the numbers below a count, of which any place can be had at once and in no memory.
///
/// It is a Feistel network over the next even power of two, applied again until its result is below the count.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Permutation {
    count: u64,
    half_bits: u32,
    /// `None` keeps the order.
    keys: Option<Keys>,
}

impl Permutation {
    /// With fewer rounds or narrower halves, some orders of a few numbers come up more often than others.
    const ROUNDS: u64 = 12;
    const LEAST_HALF_BITS: u32 = 3;

    pub(crate) fn new(count: u64, keys: Option<Keys>) -> Self {
        let half_bits = (u64::BITS - count.leading_zeros()).div_ceil(2).max(Self::LEAST_HALF_BITS);
        Self { count, half_bits, keys }
    }

    /// The number at `place`, which is below the count.
    pub(crate) fn at(self, place: u64) -> u64 {
        let Some(keys) = self.keys else { return place };
        let mask = (1 << self.half_bits) - 1;
        let mut number = place;
        loop {
            let mut high = number >> self.half_bits;
            let mut low = number & mask;
            for round in 0..Self::ROUNDS {
                (high, low) = (low, high ^ (keys.of(round << u32::BITS | low) & mask));
            }
            number = high << self.half_bits | low;
            if number < self.count {
                return number;
            }
        }
    }
}
