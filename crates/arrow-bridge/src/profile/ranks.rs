//! Where the ranks of many numbers lie, however they are spread: a quantile summary after Karnin, Lang and Liberty.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::sketch::Key;

/// Once there are more levels than this, a random sample of the keys goes straight to the lowest of the top ones.
const SORTED_LEVELS: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Ranks {
    /// A key at level n stands for 2ⁿ numbers.
    levels: Vec<Vec<Key>>,
    /// A level that has this many keys hands every other one to the next level.
    level_keys: usize,
    count: u64,
    /// Equal for equal numbers, in whatever order they came.
    checksum: u64,
    /// Drives the random choices, so that a run can be repeated.
    draws: u64,
}

impl Ranks {
    pub(super) fn new(level_keys: usize) -> Self {
        Self { levels: Vec::new(), level_keys, count: 0, checksum: 0, draws: 0 }
    }

    #[inline]
    fn draw(&mut self) -> u64 {
        self.draws += 1;
        FixedState::with_seed(4).hash_one(self.draws)
    }

    #[inline]
    fn count_in(&mut self, key: Key, count: u64) {
        self.count += count;
        self.checksum =
            self.checksum.wrapping_add(FixedState::with_seed(5).hash_one(key).wrapping_mul(count));
    }

    #[inline]
    pub(super) fn add(&mut self, key: Key) {
        self.count_in(key, 1);
        let level = self.levels.len().saturating_sub(SORTED_LEVELS);
        if self.draw().trailing_zeros() as usize >= level {
            self.put(key, level);
        }
    }

    pub(super) fn add_many(&mut self, key: Key, count: u64) {
        self.count_in(key, count);
        for level in (0..u64::BITS as usize).filter(|level| (count >> level) & 1 == 1) {
            self.put(key, level);
        }
    }

    fn put(&mut self, key: Key, level: usize) {
        if self.levels.len() <= level {
            self.levels.resize(level + 1, Vec::new());
        }
        self.levels[level].push(key);
        if self.levels[level].len() == self.level_keys {
            let mut keys = std::mem::take(&mut self.levels[level]);
            keys.sort_unstable();
            let first = (self.draw() & 1) as usize;
            for key in keys.into_iter().skip(first).step_by(2) {
                self.put(key, level + 1);
            }
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        for (level, keys) in other.levels.into_iter().enumerate() {
            for key in keys {
                self.put(key, level);
            }
        }
    }

    pub(super) fn has_same_numbers(&self, other: &Self) -> bool {
        self.count == other.count && self.checksum == other.checksum
    }

    /// Keys in order, each with about how many numbers it stands for. Those add up to the exact count.
    pub(super) fn counted(&self) -> Vec<(Key, u64)> {
        let mut weighted = Vec::new();
        for (level, keys) in self.levels.iter().enumerate() {
            weighted.extend(keys.iter().map(|&key| (key, 1_u64 << level)));
        }
        weighted.sort_unstable();
        let all: u64 = weighted.iter().map(|(_, weight)| weight).sum();
        let scaled = |weight: u64| (u128::from(weight) * u128::from(self.count) / u128::from(all)) as u64;
        let mut before = 0;
        for (_, weight) in &mut weighted {
            let after = before + *weight;
            *weight = scaled(after) - scaled(before);
            before = after;
        }
        weighted
    }
}
