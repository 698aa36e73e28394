//! The most frequent values and the number of distinct ones: exact for a few, estimated for many.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use cardinality_estimator::CardinalityEstimator;
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::Frequent;
use super::report::Exact;

const SHOWN_VALUES: usize = 5;
/// How much of a byte string is kept to show.
const KEPT_BYTES: usize = 38;

/// As much of a value as is needed to show it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Value {
    Number(Exact),
    Bytes { start: [u8; KEPT_BYTES], length: u8 },
}

impl Value {
    fn of_bytes(bytes: &[u8]) -> Self {
        let mut start = [0; KEPT_BYTES];
        let kept = bytes.len().min(KEPT_BYTES);
        start[..kept].copy_from_slice(&bytes[..kept]);
        Self::Bytes { start, length: bytes.len().min(KEPT_BYTES + 1) as u8 }
    }

    pub(super) fn show(&self, is_text: bool) -> String {
        let (start, length) = match self {
            Self::Number(value) => return value.to_string(),
            Self::Bytes { start, length } => (start, usize::from(*length)),
        };
        let kept = &start[..length.min(if is_text { KEPT_BYTES } else { 8 })];
        let text = if is_text {
            kept.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned()
        } else {
            kept.iter().fold("0x".to_owned(), |hex, byte| hex + &format!("{byte:02x}"))
        };
        if kept.len() < length { text + "…" } else { text }
    }
}

#[derive(Debug, Clone)]
struct Candidate {
    /// Occurrences since it last became a candidate.
    count: u64,
    /// The same, less what each thinning has taken off (the Misra-Gries summary).
    weight: u64,
    value: Value,
}

#[derive(Debug)]
pub(super) struct Frequencies {
    /// By a 64-bit hash of the value.
    candidates: HashMap<u64, Candidate>,
    capacity: usize,
    /// Every value's hash, from the first thinning on.
    estimator: Option<CardinalityEstimator<u64>>,
}

impl Frequencies {
    /// Counts are exact for up to `capacity` distinct values.
    pub(super) fn new(capacity: usize) -> Self {
        Self { candidates: HashMap::default(), capacity, estimator: None }
    }

    #[inline(always)]
    pub(super) fn add_number(&mut self, value: Exact) {
        let hash = match value {
            Exact::Integer(whole) => FixedState::with_seed(1).hash_one(whole),
            Exact::Unsigned(whole) => FixedState::with_seed(1).hash_one(whole),
            // NaNs are one value here, as the two zeros are.
            _ if value.to_f64().is_nan() => FixedState::with_seed(2).hash_one(f64::NAN.to_bits()),
            _ => FixedState::with_seed(2).hash_one((value.to_f64() + 0.0).to_bits()),
        };
        self.add(hash, || Value::Number(value));
    }

    #[inline]
    pub(super) fn add_bytes(&mut self, value: &[u8]) {
        self.add(FixedState::with_seed(3).hash_one(value), || Value::of_bytes(value));
    }

    #[inline]
    fn add(&mut self, hash: u64, value: impl FnOnce() -> Value) {
        match self.candidates.entry(hash) {
            Entry::Occupied(mut known) => {
                let known = known.get_mut();
                known.count += 1;
                known.weight += 1;
            }
            Entry::Vacant(slot) => {
                slot.insert(Candidate { count: 1, weight: 1, value: value() });
                if let Some(estimator) = &mut self.estimator {
                    estimator.insert(&hash);
                }
                if self.candidates.len() > self.capacity {
                    self.thin();
                }
            }
        }
    }

    /// Drops at least half of the candidates. A value that is common enough always survives.
    #[cold]
    fn thin(&mut self) {
        self.start_estimating();
        let mut weights: Vec<_> = self.candidates.values().map(|candidate| candidate.weight).collect();
        let middle = weights.len() / 2;
        let median = *weights.select_nth_unstable(middle).1;
        let survivors = self.candidates.drain().filter(|(_, candidate)| candidate.weight > median);
        // Refilling the table is faster than probing past the marks that removals leave.
        let survivors: Vec<_> = survivors
            .map(|(hash, kept)| (hash, Candidate { weight: kept.weight - median, ..kept }))
            .collect();
        self.candidates.extend(survivors);
    }

    fn start_estimating(&mut self) -> &mut CardinalityEstimator<u64> {
        self.estimator.get_or_insert_with(|| {
            let mut estimator = CardinalityEstimator::new();
            self.candidates.keys().for_each(|hash| estimator.insert(hash));
            estimator
        })
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        if self.estimator.is_some() || other.estimator.is_some() {
            self.start_estimating().merge(other.start_estimating());
        }
        for (hash, theirs) in other.candidates {
            let own = self.candidates.entry(hash).or_insert(Candidate { count: 0, weight: 0, ..theirs });
            own.count += theirs.count;
            own.weight += theirs.weight;
        }
        if self.candidates.len() > self.capacity {
            self.thin();
            self.candidates.shrink_to(self.capacity + 1);
        }
    }

    pub(super) fn is_exact(&self) -> bool {
        self.estimator.is_none()
    }

    pub(super) fn distinct(&self) -> u64 {
        self.estimator.as_ref().map_or(self.candidates.len(), CardinalityEstimator::estimate) as u64
    }

    /// The byte strings that `a` or `b` has, each with the count of either. Unless both are exact, only
    /// those that are common enough on one side for their counts to be near the truth.
    pub(super) fn side_by_side([a, b]: [&Self; 2], totals: [u64; 2]) -> Vec<(Value, [u64; 2])> {
        let is_exact = a.is_exact() && b.is_exact();
        let least = totals
            .map(|total| if is_exact { 1 } else { (8 * total / a.capacity.min(b.capacity) as u64).max(2) });
        let only_in_b = b.candidates.iter().filter(|(hash, _)| !a.candidates.contains_key(hash));
        let mut strings: Vec<_> = a
            .candidates
            .iter()
            .chain(only_in_b)
            .filter(|(_, own)| matches!(own.value, Value::Bytes { .. }))
            .collect();
        // A sum of floats depends on their order.
        strings.sort_unstable_by_key(|(hash, _)| **hash);
        let counts = |hash| [a, b].map(|side| side.candidates.get(hash).map_or(0, |own| own.count));
        let counted = strings.into_iter().map(|(hash, own)| (own.value, counts(hash)));
        counted.filter(|(_, counts)| counts[0] >= least[0] || counts[1] >= least[1]).collect()
    }

    /// The commonest of `total` values.
    pub(super) fn finish(&self, is_text: bool, total: u64) -> Vec<Frequent> {
        // After thinning, a low count says only that the value came late.
        let least = if self.is_exact() { 1 } else { (total / self.capacity as u64).max(2) };
        let common = self.candidates.values().filter(|candidate| candidate.count >= least);
        let mut common: Vec<_> =
            common.map(|candidate| (Reverse(candidate.count), candidate.value.show(is_text))).collect();
        common.sort_unstable();
        common
            .into_iter()
            .take(SHOWN_VALUES)
            .map(|(Reverse(count), value)| Frequent { value, count })
            .collect()
    }
}
