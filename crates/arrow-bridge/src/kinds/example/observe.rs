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
use crate::{Declarations, Error, Likeness, MAX_FEATURES, RecordKind, varint};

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
    /// What the current record has shown. It counts only once all of the record has parsed.
    pending: Vec<(Section, usize, Seen)>,
    /// Numbers the walks over a record, to notice a name that comes twice in one.
    walk: u64,
    overflowed: bool,
    numbers: Vec<i64>,
}

#[derive(Debug, Default)]
struct Map {
    names: Names,
    entries: Vec<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    /// `None` for a name that has been met only in records that did not count.
    seen: Option<Seen>,
    last_walk: u64,
}

impl Map {
    fn seen(&self) -> impl Iterator<Item = (&str, &Seen)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((self.names.name(index), entry.seen.as_ref()?)))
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
        for (map, section) in self.features.maps.iter_mut().zip(&other.sections) {
            for (name, seen) in section {
                match map.names.find(name.as_bytes()).or_else(|| map.insert(name)) {
                    Some(index) => map.entries[index].seen.get_or_insert_default().merge(seen),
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
        let Features { maps, pending, overflowed, .. } = &mut self.features;
        let is_plain = |name: &str| !name.is_empty() && !name.contains(char::is_control);
        let is_like = pending.iter().any(|(.., seen)| seen.has_kind())
            || !has_unknown_fields
                && !*overflowed
                && pending
                    .iter()
                    .all(|&(section, index, _)| is_plain(maps[section as usize].names.name(index)));
        for (section, index, seen) in pending {
            maps[*section as usize].entries[*index].seen.get_or_insert_default().merge(seen);
        }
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
        self.features.pending.iter().any(|(.., seen)| seen.has_kind())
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
        let mut pending = self.pending.iter().filter(|_| !self.overflowed);
        loop {
            let (section, mut entries) = compact::section(&mut record)?;
            while !entries.is_empty() {
                let before = entries.len();
                let (_, value) = compact::entry(&mut entries)?;
                visit(Entry { section, index: pending.next()?.1, value, size: before - entries.len() });
            }
        }
    }

    /// Fills `pending` from a compact record.
    fn walk(&mut self, mut record: &[u8]) -> Option<()> {
        self.pending.clear();
        self.walk += 1;
        while !record.is_empty() {
            let (section, mut entries) = compact::section(&mut record)?;
            let map = &mut self.maps[section as usize];
            while !entries.is_empty() {
                let (name, mut value) = compact::entry(&mut entries)?;
                let index = match map.names.find(name) {
                    Some(index) => Some(index),
                    None => map.insert(str::from_utf8(name).ok()?),
                };
                let mut seen = Seen::default();
                if section == Section::Context {
                    observe_feature(value, &mut seen, &mut self.numbers)?;
                } else {
                    while !value.is_empty() {
                        observe_feature(compact::item(&mut value)?, &mut seen, &mut self.numbers)?;
                    }
                }
                match index {
                    Some(index) if map.entries[index].last_walk == self.walk => return None,
                    Some(index) => {
                        map.entries[index].last_walk = self.walk;
                        self.pending.push((section, index, seen));
                    }
                    None => self.overflowed = true,
                }
            }
        }
        Some(())
    }
}

#[inline(always)]
fn observe_feature(feature: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<()> {
    if feature.is_empty() {
        return Some(());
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
    Some(())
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
        if value.len() <= 32 && value.iter().all(|byte| (b' '..=b'~').contains(byte)) {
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
