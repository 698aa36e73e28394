//! Gathers what the records show of each feature.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_core::{ExampleView, Kind};

use super::compact::{self, Section, Values};
use super::names::Names;
use super::normalize::{self, Normalizer};
use super::shape::{Length, Seen, fits_float64};
use super::{FeatureLists, Planner, tfds};
use crate::kinds::{self, Columns, Remarks, Sample};
use crate::{Declarations, Error, Likeness, MAX_FEATURES, RecordKind, short, varint};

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
    /// The entries of the current record, in order.
    met: Vec<Met>,
    /// Whether it has a feature with a kind.
    has_values: bool,
    /// Numbers the walks over a record, to notice a name that comes twice in one.
    walk: u64,
    overflowed: bool,
    numbers: Vec<i64>,
}

/// An entry, and what had been seen of its feature before. A record that does not parse is taken back.
#[derive(Debug)]
struct Met {
    section: Section,
    index: u32,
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

    fn plan(&self, sample: Sample<'_>, remarks: &mut Remarks) -> Result<Arc<dyn Columns>, Error> {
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
        visit.and_then(|visit| self.features.revisit(record, visit));
        let has_unknown_fields = record.len() < payload.len();
        // Most messages parse as an Example made of unknown fields, and a ranking list parses as
        // one whose names are serialized features. Neither yields a feature that has a kind.
        let Features { maps, met, has_values, overflowed, .. } = &self.features;
        let is_plain = |entry: &Met| {
            let name = maps[entry.section as usize].names.name(entry.index as usize);
            !name.is_empty() && !name.contains(char::is_control)
        };
        let is_like = *has_values || !has_unknown_fields && !overflowed && met.iter().all(is_plain);
        Likeness::like_if(is_like)
    }

    pub(crate) fn name(&self, section: Section, index: usize) -> &str {
        self.features.maps[section as usize].names.name(index)
    }

    pub(crate) fn index_of(&self, section: Section, name: &str) -> Option<usize> {
        self.features.maps[section as usize].names.find(name.as_bytes())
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

impl Features {
    /// Goes over the record that was walked last. Past the limit on features nothing is reported anyway.
    fn revisit(&self, mut record: &[u8], mut visit: impl FnMut(Entry<'_>)) -> Option<()> {
        let mut met = self.met.iter().filter(|_| !self.overflowed);
        loop {
            let (section, mut entries) = compact::section(&mut record)?;
            while !entries.is_empty() {
                let before = entries.len();
                let (_, value) = compact::entry(&mut entries)?;
                visit(Entry {
                    section,
                    index: met.next()?.index as usize,
                    value,
                    size: before - entries.len(),
                });
            }
        }
    }

    /// Takes a compact record into account. Any other leaves no trace.
    fn walk(&mut self, mut record: &[u8]) -> Option<()> {
        self.met.clear();
        (self.walk, self.has_values) = (self.walk + 1, false);
        while !record.is_empty() {
            let walked = compact::section(&mut record).and_then(|(section, entries)| match section {
                Section::Context => self.walk_map(section, entries, observe_feature),
                Section::Lists => self.walk_map(section, entries, observe_steps),
            });
            if walked.is_none() {
                for Met { section, index, before } in self.met.drain(..) {
                    self.maps[section as usize].entries[index as usize] = before;
                }
                self.has_values = false;
                return None;
            }
        }
        Some(())
    }

    /// `observe` adds an entry's value to what has been seen, and says whether it has a kind.
    #[inline(never)]
    fn walk_map(
        &mut self,
        section: Section,
        mut entries: &[u8],
        observe: impl Fn(&[u8], &mut Seen, &mut Vec<i64>) -> Option<bool>,
    ) -> Option<()> {
        let (map, walk, mut has_values) = (&mut self.maps[section as usize], self.walk, false);
        while !entries.is_empty() {
            let (name, value) = compact::entry(&mut entries)?;
            let index = match map.names.find(name) {
                Some(index) => Some(index),
                None => map.insert(str::from_utf8(name).ok()?),
            };
            let Some(index) = index else {
                self.overflowed = true;
                observe(value, &mut Seen::default(), &mut self.numbers)?;
                continue;
            };
            let tally = &mut map.entries[index];
            if tally.last_walk == walk {
                return None;
            }
            self.met.push(Met { section, index: index as u32, before: *tally });
            tally.last_walk = walk;
            has_values |= observe(value, &mut tally.seen, &mut self.numbers)?;
        }
        self.has_values |= has_values;
        Some(())
    }
}

fn observe_steps(mut steps: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<bool> {
    let mut has_values = false;
    while !steps.is_empty() {
        has_values |= observe_feature(compact::item(&mut steps)?, seen, numbers)?;
    }
    Some(has_values)
}

/// Most features are one float, one small integer or one short word.
#[inline(always)]
fn observe_feature(feature: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<bool> {
    match compact::sole_item(feature) {
        Some((Kind::Bytes, word)) if !word.is_empty() && short::is_printable(word) => {
            seen.add_list(Kind::Bytes, Length::One);
            seen.bytes += 2 + word.len() as u64;
            seen.strings += 1;
            seen.control_votes -= 1;
        }
        Some((Kind::Float, &[_, _, _, _])) => {
            seen.add_list(Kind::Float, Length::One);
            seen.bytes += 4;
        }
        Some((Kind::Int64, &[0..0x80])) => {
            seen.add_list(Kind::Int64, Length::One);
            seen.bytes += 8;
        }
        _ => return observe_any_feature(feature, seen, numbers),
    }
    Some(true)
}

#[inline(never)]
fn observe_any_feature(feature: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<bool> {
    if feature.is_empty() {
        return Some(false);
    }
    let Values { kind, bytes } = compact::values(feature)?;
    let has_many = match kind {
        _ if bytes.is_empty() => false,
        Kind::Bytes => observe_strings(bytes, seen)? > 1,
        Kind::Float => bytes.len().is_multiple_of(4).then_some(bytes.len() > 4)?,
        Kind::Int64 => observe_integers(bytes, seen, numbers)?,
    };
    let length = match has_many {
        true => Length::Many,
        false if bytes.is_empty() => Length::Empty,
        false => Length::One,
    };
    seen.add_list(kind, length);
    seen.bytes += bytes.len() as u64 * if kind == Kind::Int64 { 8 } else { 1 };
    Some(true)
}

/// Returns the number of values.
#[inline(always)]
fn observe_strings(mut list: &[u8], seen: &mut Seen) -> Option<usize> {
    let mut count = 0;
    while !list.is_empty() {
        let value = compact::item(&mut list)?;
        count += 1;
        seen.strings += 1;
        if value.is_empty() || seen.invalid_utf8 {
            continue;
        }
        if value.len() <= 32 && short::is_printable(value) {
            seen.control_votes -= 1;
        } else if simdutf8::compat::from_utf8(value).is_err() {
            seen.invalid_utf8 = true;
        } else {
            let is_control = |byte: u8| byte.is_ascii_control() & !matches!(byte, b'\t' | b'\n' | b'\r');
            seen.control_votes +=
                if value.iter().fold(false, |any, &byte| any | is_control(byte)) { 1 } else { -1 };
        }
    }
    Some(count)
}

/// Returns whether there is more than one value. `packed` is not empty.
#[inline(always)]
fn observe_integers(packed: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<bool> {
    let (last, earlier) = packed.split_last()?;
    // A value that is too long, or too large for a float64, has seven continuation bits in a
    // row. Those cover one of these words, so nearly all lists need no decoding.
    let is_continued = |word: &[u8; 4]| u32::from_ne_bytes(*word) & 0x8080_8080 == 0x8080_8080;
    if *last >= 0x80 || packed.as_chunks().0.iter().fold(false, |any, word| any | is_continued(word)) {
        numbers.clear();
        varint::decode(packed, numbers).ok()?;
        seen.beyond_float64 |= !numbers.iter().copied().all(fits_float64);
    }
    Some(earlier.iter().any(|byte| *byte < 0x80))
}
