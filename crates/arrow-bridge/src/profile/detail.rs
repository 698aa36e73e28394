//! How much a profiler keeps of each feature, and the memory that this takes.

/// Past this many features, each keeps less.
const ROOMY_FEATURES: usize = 1000;
/// About the most that a feature takes in full detail: one of the first, any other, and the ranks of either.
const ROOMY_BYTES: u64 = 250 << 10;
const LEAN_BYTES: u64 = 17 << 10;
const RANKS_BYTES: u64 = 64 << 10;
/// The first features never keep less than the later ones.
const MOST_HALVINGS: u32 = 4;
/// With fewer keys, ranks would be off by more than 1%.
const MOST_RANK_HALVINGS: u32 = 2;

/// How many distinct values a feature counts exactly.
#[derive(Debug, Clone, Copy)]
pub(super) struct Capacity {
    pub(super) frequencies: usize,
    pub(super) buckets: usize,
    /// For each level of its ranks.
    pub(super) rank_keys: usize,
    /// How many dimensions of a list of fixed length get figures.
    pub(super) dimensions: usize,
}

/// How much a profiler keeps of each feature. Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    halvings: u32,
    bytes: u64,
}

impl Detail {
    /// The most detail in which so many `features` fit into `room` bytes, or else the least.
    pub fn within(room: u64, features: usize, is_for_comparing: bool) -> Self {
        let halved = |halvings: u32| {
            let ranks = if is_for_comparing { RANKS_BYTES >> halvings.min(MOST_RANK_HALVINGS) } else { 0 };
            let of_roomy = features.min(ROOMY_FEATURES) as u64 * (ROOMY_BYTES >> halvings);
            Self { halvings, bytes: of_roomy + features as u64 * (LEAN_BYTES + ranks) }
        };
        (0..MOST_HALVINGS).map(halved).find(|detail| detail.bytes <= room).unwrap_or(halved(MOST_HALVINGS))
    }

    /// With `bytes` more that no loss of detail saves, as those for the counts of classes.
    pub fn with_fixed_bytes(self, bytes: u64) -> Self {
        Self { bytes: self.bytes + bytes, ..self }
    }

    /// About the most that a profiler takes for those features, which is when each has many distinct values.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// That of the feature which comes after so many others.
    pub(super) fn capacity_after(self, features: usize) -> Capacity {
        let rank_keys = 1024 >> self.halvings.min(MOST_RANK_HALVINGS);
        if features < ROOMY_FEATURES {
            Capacity {
                frequencies: 1024 >> self.halvings,
                buckets: 1750 >> self.halvings,
                rank_keys,
                dimensions: 256 >> self.halvings,
            }
        } else {
            Capacity { frequencies: 48, buckets: 100, rank_keys, dimensions: 16 }
        }
    }
}
