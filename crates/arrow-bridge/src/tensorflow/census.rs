//! Counts the kinds and the lengths that each feature has in the records.

use std::collections::HashMap;

use tfarrow_core::{ExampleView, FeatureView, Kind, Malformed};

use crate::MAX_FEATURES;
use crate::kinds::example::Section;

const KINDS: [Kind; 3] = [Kind::Bytes, Kind::Float, Kind::Int64];

/// What all the records so far have of each feature. Those of several threads can be merged.
#[derive(Debug, Default)]
pub struct Census {
    pub(super) records: u64,
    sections: [HashMap<String, Tally>; 2],
}

/// What the records have of one feature, or of the steps of one feature list.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tally {
    /// How many records have its name.
    pub(super) records: u64,
    /// The greatest number that divides all its lengths. 0 while there have been no values.
    pub(super) common_divisor: u64,
    shortest: u64,
    longest: u64,
    /// A bit for each kind, by its number.
    kinds: u8,
    /// The number of the last record that had it, from 1.
    last_record: u64,
}

impl Tally {
    const NONE: Self =
        Self { records: 0, common_divisor: 0, shortest: u64::MAX, longest: 0, kinds: 0, last_record: 0 };

    fn add(&mut self, feature: FeatureView<'_>) {
        let length = match feature.kind() {
            Some(Kind::Bytes) => feature.bytes().count(),
            Some(Kind::Float) => feature.floats().count(),
            Some(Kind::Int64) => feature.int64s().count(),
            None => 0,
        } as u64;
        let kinds = feature.kind().map_or(0, |kind| 1 << kind as u8);
        self.merge(&Self { common_divisor: length, shortest: length, longest: length, kinds, ..Self::NONE });
    }

    fn merge(&mut self, other: &Self) {
        self.records += other.records;
        self.common_divisor = greatest_common_divisor(self.common_divisor, other.common_divisor);
        self.shortest = self.shortest.min(other.shortest);
        self.longest = self.longest.max(other.longest);
        self.kinds |= other.kinds;
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = Kind> {
        KINDS.into_iter().filter(|&kind| self.kinds & (1 << kind as u8) != 0)
    }

    /// The number of values, if that is always the same.
    pub(super) fn sole_length(&self) -> Option<u64> {
        (self.shortest == self.longest).then_some(self.longest)
    }
}

fn greatest_common_divisor(first: u64, second: u64) -> u64 {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}

impl Census {
    /// Counts one record. Without `has_lists` it is an `Example`, whatever else it holds.
    pub fn observe(&mut self, payload: &[u8], has_lists: bool) -> Result<(), Malformed> {
        let sequence = has_lists.then(|| ExampleView::parse_sequence(payload).ok()).flatten();
        let view = sequence.map_or_else(|| ExampleView::parse(payload), Ok)?;
        self.records += 1;
        // Of the entries with one name, the last counts.
        let features: Vec<_> = view.features().collect();
        for (name, feature) in features.into_iter().rev() {
            self.count(Section::Context, name, [feature]);
        }
        let lists: Vec<_> = view.feature_lists().collect();
        for (name, list) in lists.into_iter().rev() {
            self.count(Section::Lists, name, list.steps());
        }
        Ok(())
    }

    /// Does nothing if the current record has had this name already.
    fn count<'a>(
        &mut self,
        section: Section,
        name: &str,
        features: impl IntoIterator<Item = FeatureView<'a>>,
    ) {
        let tallies = &mut self.sections[section as usize];
        let tally = match tallies.get_mut(name) {
            Some(tally) => tally,
            None => tallies.entry(name.to_owned()).or_insert(Tally::NONE),
        };
        if tally.last_record == self.records {
            return;
        }
        tally.last_record = self.records;
        tally.records += 1;
        for feature in features {
            tally.add(feature);
        }
    }

    /// Adds what `other` has counted.
    pub fn merge(&mut self, other: Self) {
        self.records += other.records;
        for (own, theirs) in self.sections.iter_mut().zip(other.sections) {
            for (name, tally) in theirs {
                own.entry(name).or_insert(Tally::NONE).merge(&tally);
            }
        }
    }

    /// Whether there are more than [`MAX_FEATURES`].
    pub fn has_too_many_features(&self) -> bool {
        self.sections.iter().map(HashMap::len).sum::<usize>() > MAX_FEATURES
    }

    /// Sorted by name.
    pub(super) fn tallies(&self, section: Section) -> Vec<(&String, &Tally)> {
        let mut tallies: Vec<_> = self.sections[section as usize].iter().collect();
        tallies.sort_unstable_by_key(|(name, _)| *name);
        tallies
    }
}
