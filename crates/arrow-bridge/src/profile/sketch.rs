//! How some finite numbers are distributed, in bounded memory and whatever their order.
//!
//! A number's bucket is the leading bits of its float64, and as many bits are kept as leave few enough
//! buckets. So the counts are exact, an outlier costs one bucket, and any two sketches share their edges.
//! A long tail can leave most of the numbers in one bucket, so a sketch for comparing keeps their [`Ranks`] too.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Quantiles;
use super::ranks::Ranks;
use super::report::Exact;

/// A number's float64, and then what rounding has taken from a large integer. Keys are in the order of their numbers.
pub(super) type Key = u128;

const REST_BITS: u32 = 12;
/// From here on, a float64 stands for several integers.
const FIRST_ROUNDED: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
/// A bucket with several numbers and more than this share of a side's could hide a difference.
const HEAVY_SHARE: f64 = 0.05;

#[derive(Debug, Clone, Copy)]
pub(super) struct Bucket {
    pub(super) count: u64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Bucket {
    #[inline(always)]
    pub(super) fn join(&mut self, other: Self) {
        self.count += other.count;
        self.low = if other.low < self.low { other.low } else { self.low };
        self.high = if other.high > self.high { other.high } else { self.high };
    }
}

#[derive(Debug, Clone)]
pub(super) struct Sketch {
    buckets: HashMap<Key, Bucket>,
    capacity: usize,
    /// How many of a number's last bits do not count.
    dropped_bits: u32,
    /// How many keys each level of its ranks has. It keeps no ranks if this is 0.
    rank_keys: usize,
    /// From the first dropped bit on. Until then the buckets say it all.
    ranks: Option<Ranks>,
}

/// The buckets that either of two sketches has, in order, each with the count of either.
pub(super) struct SideBySide {
    pub(super) buckets: Vec<(Bucket, [u64; 2])>,
    /// If not, the counts are estimates from the ranks.
    pub(super) is_exact: bool,
}

/// `wide` is `number` as a float64.
#[inline(always)]
fn key_of(number: Exact, wide: f64) -> Key {
    let rest = match number {
        Exact::Integer(whole) if wide.abs() >= FIRST_ROUNDED => i128::from(whole) - wide as i128,
        Exact::Unsigned(whole) if wide >= FIRST_ROUNDED => i128::from(whole) - wide as i128,
        _ => 0,
    };
    let bits = if wide < 0.0 { !wide.to_bits() } else { wide.to_bits() | 1 << 63 };
    Key::from(bits) << REST_BITS | (rest + (1 << (REST_BITS - 1))) as Key
}

fn number_of(key: Key) -> f64 {
    let bits = (key >> REST_BITS) as u64;
    f64::from_bits(if bits >> 63 == 0 { !bits } else { bits & !(1 << 63) })
}

/// Puts the buckets of two sides together by their keys.
fn pair_up(sides: [Vec<(Key, Bucket)>; 2]) -> Vec<(Bucket, [u64; 2])> {
    let mut shared = BTreeMap::new();
    for (side, buckets) in sides.into_iter().enumerate() {
        for (key, bucket) in buckets {
            let (joined, counts) = shared.entry(key).or_insert((Bucket { count: 0, ..bucket }, [0; 2]));
            joined.join(bucket);
            counts[side] += bucket.count;
        }
    }
    shared.into_values().collect()
}

impl Sketch {
    /// It is exact for up to `capacity` distinct numbers.
    pub(super) fn new(capacity: usize) -> Self {
        Self { buckets: HashMap::default(), capacity, dropped_bits: 0, rank_keys: 0, ranks: None }
    }

    /// For one that is to be [compared](Self::side_by_side), before it has any number.
    pub(super) fn keep_ranks(&mut self, rank_keys: usize) {
        self.rank_keys = rank_keys;
    }

    #[inline(always)]
    pub(super) fn add(&mut self, number: Exact) {
        // The two zeros are one number.
        let wide = number.to_f64() + 0.0;
        let key = key_of(number, wide);
        if let Some(ranks) = &mut self.ranks {
            ranks.add(key);
        }
        let bucket = Bucket { count: 1, low: wide, high: wide };
        match self.buckets.get_mut(&(key >> self.dropped_bits)) {
            Some(known) => known.join(bucket),
            None => {
                self.put(key >> self.dropped_bits, bucket);
                self.shrink();
            }
        }
    }

    #[cold]
    fn shrink(&mut self) {
        let Some(nth_join) = self.buckets.len().checked_sub(self.capacity + 1) else { return };
        if self.rank_keys > 0 && self.ranks.is_none() {
            self.ranks = Some(self.to_ranks());
        }
        let mut keys: Vec<_> = self.buckets.keys().copied().collect();
        keys.sort_unstable();
        // Two neighbours become one bucket once the highest bit in which they differ is dropped.
        let mut joining_bits: Vec<_> = keys.windows(2).map(|pair| (pair[0] ^ pair[1]).ilog2() + 1).collect();
        let more_bits = *joining_bits.select_nth_unstable(nth_join).1;
        self.coarsen(self.dropped_bits + more_bits);
    }

    fn to_ranks(&self) -> Ranks {
        self.ranks.clone().unwrap_or_else(|| {
            let mut counted: Vec<_> = self.buckets.iter().map(|(key, bucket)| (*key, bucket.count)).collect();
            counted.sort_unstable();
            let mut ranks = Ranks::new(self.rank_keys);
            for (key, count) in counted {
                ranks.add_many(key, count);
            }
            ranks
        })
    }

    fn put(&mut self, key: Key, bucket: Bucket) {
        self.buckets.entry(key).and_modify(|known| known.join(bucket)).or_insert(bucket);
    }

    /// Its buckets, with the keys that they have if `dropped_bits` do not count.
    fn keyed(&self, dropped_bits: u32) -> Vec<(Key, Bucket)> {
        self.buckets
            .iter()
            .map(|(key, bucket)| (key >> (dropped_bits - self.dropped_bits), *bucket))
            .collect()
    }

    fn coarsen(&mut self, dropped_bits: u32) {
        let finer = self.keyed(dropped_bits);
        self.buckets.clear();
        self.dropped_bits = dropped_bits;
        for (key, bucket) in finer {
            self.put(key, bucket);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if self.ranks.is_some() || other.ranks.is_some() {
            let mut ranks = self.to_ranks();
            ranks.merge(other.to_ranks());
            self.ranks = Some(ranks);
        }
        self.coarsen(self.dropped_bits.max(other.dropped_bits));
        for (key, bucket) in other.keyed(self.dropped_bits) {
            self.put(key, bucket);
        }
        self.shrink();
        self.buckets.shrink_to(self.capacity + 1);
    }

    /// Both have to [keep their ranks](Self::keep_ranks).
    pub(super) fn side_by_side(a: &Self, b: &Self) -> SideBySide {
        let dropped_bits = a.dropped_bits.max(b.dropped_bits);
        let buckets = pair_up([a, b].map(|side| side.keyed(dropped_bits)));
        let totals = [0, 1].map(|side| buckets.iter().map(|(_, counts)| counts[side]).sum::<u64>());
        let could_hide = |(bucket, counts): &(Bucket, [u64; 2])| {
            let has_several = bucket.low != bucket.high || bucket.low.abs() >= FIRST_ROUNDED;
            has_several && (0..2).any(|side| counts[side] as f64 > HEAVY_SHARE * totals[side] as f64)
        };
        if dropped_bits == 0 || !buckets.iter().any(could_hide) {
            return SideBySide { buckets, is_exact: true };
        }
        let ranks = [a, b].map(Self::to_ranks);
        // Estimates would find a small drift between a table and itself.
        if ranks[0].has_same_numbers(&ranks[1]) {
            return SideBySide { buckets, is_exact: true };
        }
        let bucket =
            |(key, count): (Key, u64)| (key, Bucket { count, low: number_of(key), high: number_of(key) });
        let buckets = pair_up(ranks.map(|ranks| ranks.counted().into_iter().map(bucket).collect()));
        SideBySide { buckets, is_exact: false }
    }

    /// The numbers of a bucket are taken to lie at equal distances.
    pub(super) fn quantiles(&self) -> Option<Quantiles> {
        let mut buckets: Vec<_> = self.buckets.values().collect();
        buckets.sort_by(|a, b| a.low.total_cmp(&b.low));
        let last = buckets.iter().map(|bucket| bucket.count).sum::<u64>().checked_sub(1)?;
        let between = |low: f64, high: f64, share: f64| {
            if low == high { low } else { low * (1.0 - share) + high * share }
        };
        let number_at = |mut rank: u64| {
            for &&Bucket { count, low, high } in &buckets {
                if rank < count {
                    return between(low, high, rank as f64 / (count - 1).max(1) as f64);
                }
                rank -= count;
            }
            f64::NAN
        };
        let [p1, p5, p25, p50, p75, p95, p99] = [0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99].map(|share| {
            let rank = share * last as f64;
            between(number_at(rank as u64), number_at(rank.ceil() as u64), rank.fract())
        });
        Some(Quantiles { p1, p5, p25, p50, p75, p95, p99 })
    }
}

/// What a standard deviation needs. Distances from the first number do not cancel out as plain sums would.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Moments {
    count: f64,
    origin: Option<Exact>,
    sum: f64,
    squares: f64,
}

/// `to - from`. Integers are subtracted before they are rounded, which would make large neighbours equal.
#[inline(always)]
fn distance(from: Exact, to: Exact) -> f64 {
    let signed = |size: u64, is_negative: bool| if is_negative { -(size as f64) } else { size as f64 };
    match (from, to) {
        (Exact::Integer(from), Exact::Integer(to)) => signed(to.abs_diff(from), to < from),
        (Exact::Unsigned(from), Exact::Unsigned(to)) => signed(to.abs_diff(from), to < from),
        _ => to.to_f64() - from.to_f64(),
    }
}

impl Moments {
    #[inline(always)]
    pub(super) fn add(&mut self, number: Exact) {
        let distance = distance(*self.origin.get_or_insert(number), number);
        self.count += 1.0;
        self.sum += distance;
        self.squares += distance * distance;
    }

    pub(super) fn merge(&mut self, other: Self) {
        let Some(theirs) = other.origin else { return };
        let shift = distance(*self.origin.get_or_insert(theirs), theirs);
        self.squares += other.squares + 2.0 * shift * other.sum + other.count * shift * shift;
        self.sum += other.sum + other.count * shift;
        self.count += other.count;
    }

    pub(super) fn mean(&self) -> Option<f64> {
        Some(self.origin?.to_f64() + self.sum / self.count).filter(|mean| mean.is_finite())
    }

    pub(super) fn deviation(&self) -> Option<f64> {
        let variance = (self.squares - self.sum * self.sum / self.count) / self.count;
        variance.is_finite().then(|| variance.max(0.0).sqrt())
    }
}
