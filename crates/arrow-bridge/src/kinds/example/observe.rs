//! Gathers what the records show of each feature.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_core::ExampleView;

use super::compact::{self, Section};
use super::names::Names;
use super::normalize::{self, Normalizer};
use super::observe_entry::{observe, simple_feature};
use super::shape::{Quirk, Seen};
use super::{FeatureLists, Planner, tfds};
use crate::kinds::{self, Columns, Evidence, Remarks};
use crate::{Declarations, Error, Likeness, MAX_FEATURES, RecordKind};

#[derive(Debug, Default)]
pub(crate) struct Observer {
    features: Features,
    normalizer: Normalizer,
}

/// What an [`Observer`] has gathered.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Observed {
    sections: [Vec<(String, Seen)>; 2],
    overflowed: bool,
}

/// A feature or a feature list, in the compact encoding.
pub(crate) struct Entry<'a> {
    pub(crate) section: Section,
    /// The index of its name among those of its section.
    pub(crate) index: usize,
    pub(crate) value: &'a [u8],
    /// The bytes that it takes, with its name and framing.
    pub(crate) size: usize,
}

#[derive(Debug, Default)]
struct Features {
    maps: [Map; 2],
    /// The features of which the current record has shown something new.
    changes: Vec<Change>,
    /// Whether it has a feature with a kind.
    has_values: bool,
    /// Numbers the walks over a record, to notice a name that comes twice in one.
    walk: u64,
    overflowed: bool,
    numbers: Vec<i64>,
}

/// What had been seen of a feature before. A record that does not parse is taken back.
#[derive(Debug)]
struct Change {
    section: Section,
    index: usize,
    before: Tally,
}

#[derive(Debug, Default)]
struct Map {
    names: Names,
    entries: Vec<Tally>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    seen: Seen,
    /// 0 for a name that has been met only in records that did not count.
    last_walk: u64,
}

impl Map {
    fn seen(&self) -> impl Iterator<Item = (&str, &Seen)> {
        let entries = self.entries.iter().enumerate();
        entries
            .filter(|(_, entry)| entry.last_walk > 0)
            .map(|(index, entry)| (self.names.name(index), &entry.seen))
    }

    /// `None` once the limit is reached.
    #[cold]
    fn insert(&mut self, name: &str) -> Option<usize> {
        (self.entries.len() < MAX_FEATURES).then(|| {
            self.entries.push(Tally::default());
            self.names.insert(name)
        })
    }
}

impl kinds::Kind for Observer {
    type Observed = Observed;

    fn observe(&mut self, payload: &[u8], kind: RecordKind, _: &Declarations) -> Likeness {
        self.observe_entries(payload, kind, None::<fn(Entry<'_>)>)
    }

    fn judge(&self, payload: &[u8], kind: RecordKind, _: &Declarations) -> Likeness {
        let lists = if kind == RecordKind::Sequence { FeatureLists::Expected } else { FeatureLists::Ignored };
        let view = normalize::view(payload, lists);
        view.map_or_else(Likeness::Malformed, |view| Likeness::like_if(!is_foreign(view, payload)))
    }

    fn observed(&self) -> Observed {
        let section = |map: &Map| map.seen().map(|(name, seen)| (name.to_owned(), *seen)).collect();
        Observed {
            sections: self.features.maps.each_ref().map(section),
            overflowed: self.features.overflowed,
        }
    }

    fn add(&mut self, other: &Observed) {
        self.features.overflowed |= other.overflowed;
        self.features.walk += 1;
        for (map, section) in self.features.maps.iter_mut().zip(&other.sections) {
            for (name, seen) in section {
                match map.names.find(name.as_bytes()).or_else(|| map.insert(name)) {
                    Some(index) => {
                        map.entries[index].seen.merge(seen);
                        map.entries[index].last_walk = self.features.walk;
                    }
                    None => self.features.overflowed = true,
                }
            }
        }
    }

    fn record_name<'a>(&self, kind: RecordKind, _: &'a Declarations) -> &'a str {
        if kind == RecordKind::Tfds { RecordKind::Example.name() } else { kind.name() }
    }

    fn plan(&self, sample: Evidence<'_>, remarks: &mut Remarks) -> Result<Arc<dyn Columns>, Error> {
        let pinned = sample.declared.schema().map(|schema| &schema.columns);
        Ok(Arc::new(match sample.given {
            RecordKind::Tfds => tfds::plan(self, sample, remarks)?,
            _ => Planner::new(self, sample, remarks)?.finish(pinned)?,
        }))
    }
}

impl Observer {
    /// Shows each entry of a record that parses to `visit`, if there is one.
    pub(crate) fn observe_entries(
        &mut self,
        payload: &[u8],
        kind: RecordKind,
        visit: Option<impl FnMut(Entry<'_>)>,
    ) -> Likeness {
        let mut record = payload;
        if self.features.walk(payload).is_none() {
            let lists =
                if kind == RecordKind::Sequence { FeatureLists::Expected } else { FeatureLists::Possible };
            record = match normalize::view(payload, lists) {
                Ok(view) => self.normalizer.normalize(view),
                Err(cause) => return Likeness::Malformed(cause),
            };
            self.features.walk(record);
        }
        if let Some(visit) = visit {
            self.features.entries(record).for_each(visit);
        }
        let has_unknown_fields = record.len() < payload.len();
        // Most messages parse as an Example made of unknown fields, and a ranking list parses as
        // one whose names are serialized features. Neither yields a feature that has a kind.
        let features = &self.features;
        Likeness::like_if(
            features.has_values
                || !has_unknown_fields && !features.overflowed && features.has_plain_names(record),
        )
    }

    /// The quirks that the last record was the first to have, with their features.
    pub(crate) fn new_quirks(&self) -> impl Iterator<Item = (&str, Quirk)> {
        self.features.changes.iter().flat_map(|Change { section, index, before }| {
            let map = &self.features.maps[*section as usize];
            map.entries[*index].seen.quirks_since(before.seen).map(|quirk| (map.names.name(*index), quirk))
        })
    }

    pub(crate) fn name(&self, section: Section, index: usize) -> &str {
        self.features.maps[section as usize].names.name(index)
    }

    pub(crate) fn index_of(&self, section: Section, name: &str) -> Option<usize> {
        self.features.maps[section as usize].names.find(name.as_bytes())
    }

    /// How many features and feature lists have been seen.
    pub(crate) fn feature_count(&self) -> usize {
        self.features.maps.iter().map(|map| map.seen().count()).sum()
    }

    pub(crate) fn has_feature_lists(&self) -> bool {
        self.features.maps[Section::Lists as usize].seen().next().is_some()
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.features.overflowed
    }

    /// Whether the last record had a feature with a kind.
    pub(crate) fn last_had_values(&self) -> bool {
        self.features.has_values
    }

    pub(super) fn seen(&self, section: Section) -> impl Iterator<Item = (&str, Seen)> {
        self.features.maps[section as usize].seen().map(|(name, seen)| (name, *seen))
    }
}

/// Whether a record has a feature with a kind, which hardly any other message would give it.
pub(crate) fn has_values(view: ExampleView<'_>) -> bool {
    let steps = view.feature_lists().flat_map(|(_, list)| list.steps());
    view.features().map(|(_, feature)| feature).chain(steps).any(|feature| feature.kind().is_some())
}

/// Whether `payload`, which parses as `view`, is [unlike](Likeness::Unlike) an `Example`.
pub(crate) fn is_foreign(view: ExampleView<'_>, payload: &[u8]) -> bool {
    !payload.is_empty()
        && !has_values(view)
        && Observer::default().observe_entries(payload, RecordKind::Example, None::<fn(Entry<'_>)>)
            != Likeness::Like
}

/// The section, name, value and size of each entry, as far as the record is compact.
fn compact_entries(mut record: &[u8]) -> impl Iterator<Item = (Section, &[u8], &[u8], usize)> {
    std::iter::from_fn(move || compact::section(&mut record)).flat_map(|(section, mut entries)| {
        std::iter::from_fn(move || {
            let before = entries.len();
            let (name, value) = compact::entry(&mut entries)?;
            Some((section, name, value, before - entries.len()))
        })
    })
}

impl Features {
    /// Those of a record that has been walked. Past the limit on features nothing is reported anyway.
    fn entries<'a>(&self, record: &'a [u8]) -> impl Iterator<Item = Entry<'a>> {
        compact_entries(record).filter(|_| !self.overflowed).filter_map(|(section, name, value, size)| {
            Some(Entry { section, index: self.maps[section as usize].names.find(name)?, value, size })
        })
    }

    fn has_plain_names(&self, record: &[u8]) -> bool {
        self.entries(record).all(|entry| {
            let name = self.maps[entry.section as usize].names.name(entry.index);
            !name.is_empty() && !name.contains(char::is_control)
        })
    }

    /// Takes a compact record into account. Any other leaves no trace.
    fn walk(&mut self, record: &[u8]) -> Option<()> {
        self.changes.clear();
        self.walk += 1;
        self.has_values = false;
        let mut rest = record;
        while !rest.is_empty() {
            let walked = compact::section(&mut rest).and_then(|(section, entries)| match section {
                Section::Context => self.walk_features(entries),
                Section::Lists => self.walk_lists(entries),
            });
            if walked.is_none() {
                self.take_back(record);
                return None;
            }
        }
        Some(())
    }

    #[inline(never)]
    fn walk_features(&mut self, mut entries: &[u8]) -> Option<()> {
        while !entries.is_empty() {
            let (name, value) = compact::entry(&mut entries)?;
            let map = &mut self.maps[Section::Context as usize];
            let index = map.names.find(name);
            if let Some(seen) = simple_feature(value)
                && let Some(tally) = index.and_then(|index| map.entries.get_mut(index))
                && tally.seen.knows(&seen)
                && tally.last_walk != self.walk
            {
                tally.seen.add_counts(&seen);
                tally.last_walk = self.walk;
                self.has_values = true;
            } else {
                self.add_entry(Section::Context, index, name, value)?;
            }
        }
        Some(())
    }

    fn walk_lists(&mut self, mut entries: &[u8]) -> Option<()> {
        while !entries.is_empty() {
            let (name, value) = compact::entry(&mut entries)?;
            let index = self.maps[Section::Lists as usize].names.find(name);
            self.add_entry(Section::Lists, index, name, value)?;
        }
        Some(())
    }

    /// `index` is that of `name`, if it has one yet.
    #[inline(never)]
    fn add_entry(&mut self, section: Section, index: Option<usize>, name: &[u8], value: &[u8]) -> Option<()> {
        let map = &mut self.maps[section as usize];
        let index = match index {
            Some(index) => Some(index),
            None => map.insert(str::from_utf8(name).ok()?),
        };
        let Some(index) = index else {
            self.overflowed = true;
            return observe(section, value, &mut self.numbers).map(drop);
        };
        let tally = &mut map.entries[index];
        if tally.last_walk == self.walk {
            return None;
        }
        let seen = observe(section, value, &mut self.numbers)?;
        if tally.last_walk == 0 || !tally.seen.knows(&seen) {
            self.changes.push(Change { section, index, before: *tally });
        }
        tally.seen.merge(&seen);
        tally.last_walk = self.walk;
        self.has_values |= seen.has_kind();
        Some(())
    }

    /// Most entries change only counts. Working those out again here is cheaper than noting each.
    #[cold]
    fn take_back(&mut self, record: &[u8]) {
        self.has_values = false;
        for Change { section, index, before } in self.changes.drain(..) {
            self.maps[section as usize].entries[index] = before;
        }
        for (section, name, value, _) in compact_entries(record) {
            let map = &mut self.maps[section as usize];
            if let Some(tally) = map.names.find(name).map(|index| &mut map.entries[index])
                && tally.last_walk == self.walk
                && let Some(seen) = observe(section, value, &mut self.numbers)
            {
                tally.seen.subtract_counts(&seen);
                tally.last_walk -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tfarrow_core::proto::{Example, Feature, Features};

    use super::*;
    use crate::kinds::Kind;

    /// Records that follow each other are one record with the features of all.
    fn record(features: &[(&str, &Feature)]) -> Vec<u8> {
        let alone = |&(name, feature): &(&str, &Feature)| Features {
            feature: [(name.into(), feature.clone())].into(),
        };
        features.iter().flat_map(|entry| Example { features: Some(alone(entry)) }.encode_to_vec()).collect()
    }

    fn observed(records: &[&[u8]]) -> String {
        let mut observer = Observer::default();
        for record in records {
            observer.observe(record, RecordKind::Example, &Declarations::default());
        }
        format!("{:?}", observer.observed())
    }

    #[test]
    fn what_does_not_count_is_taken_back_from_every_figure() {
        let word = Feature::bytes(["one"]);
        let words = Feature::bytes(["\x01", "two"]);
        let number = Feature::int64s([1 << 60]);
        let binary = Feature::bytes([b"\xff"]);
        let usual = record(&[("a", &word), ("b", &words), ("c", &number)]);
        let novel = record(&[("a", &binary), ("b", &words), ("d", &word)]);
        for start in [&usual, &novel] {
            let malformed = [start, &b"\x0a\x05"[..]].concat();
            assert_eq!(observed(&[&usual, &malformed, &usual]), observed(&[&usual, &usual]));
        }
        let repeated_key = [usual.clone(), record(&[("c", &number)])].concat();
        assert_eq!(observed(&[&usual, &repeated_key]), observed(&[&usual, &usual]));
    }
}
