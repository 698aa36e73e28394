//! Statistics of what is in a data set, from one pass in bounded memory.

mod content;
mod detail;
mod drift;
mod feature;
mod fields;
mod frequent;
mod histogram;
mod ranks;
mod report;
mod sketch;
mod table;

use arrow::datatypes::FieldRef;

pub use detail::Detail;
pub use drift::{FeatureDrift, SharedBin};
pub use report::{
    Bin, Content, FeatureProfile, FieldProfile, Frequent, Number, Profile, Quantiles, Range, short_number,
};
pub use table::TableProfiler;

use crate::column::FEATURE_LIST;
use crate::events::as_example;
use crate::kinds::example::{Entry, Section, ranking_as_sequence};
use crate::{Error, Inference, Layout, Likeness, RecordKind};
use feature::FeatureStats;
use fields::FieldTree;
use histogram::Spread;

/// Observes records to make a [`Profile`]. Observations made in parallel can be merged.
#[derive(Debug)]
pub struct Profiler {
    kind: RecordKind,
    detail: Detail,
    inference: Inference,
    sizes: Spread,
    /// For the context and the feature lists, by inference's index of each name.
    features: [Vec<FeatureStats>; 2],
    fields: FieldTree,
    integers: Vec<i64>,
}

impl Profiler {
    /// Profiles the features of records of `kind` as they are stored, or for a message and for raw
    /// records their protobuf fields. With `lists`, every feature is a list.
    pub fn new(kind: RecordKind, lists: bool) -> Self {
        let observed = match kind {
            RecordKind::Ranking => RecordKind::Sequence,
            RecordKind::Tfds | RecordKind::Event => RecordKind::Example,
            RecordKind::Auto | RecordKind::Example | RecordKind::Sequence => kind,
            _ => RecordKind::Raw,
        };
        Self {
            kind,
            detail: Detail::default(),
            inference: Inference::default().with_kind(observed).with_lists(lists),
            sizes: Spread::default(),
            features: Default::default(),
            fields: FieldTree::default(),
            integers: Vec::new(),
        }
    }

    /// Keeps this much of each feature, and not the most. Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn with_detail(mut self, detail: Detail) -> Self {
        self.detail = detail;
        self
    }

    /// Takes one record into account, unless it is malformed.
    pub fn observe(&mut self, payload: &[u8]) -> Likeness {
        let Self { detail, inference, features, integers, .. } = self;
        let mut visit = |entry: Entry<'_>| {
            stats_at(&mut features[entry.section as usize], entry.index, *detail).observe(&entry, integers)
        };
        let likeness = match self.kind {
            RecordKind::Ranking => ranking_as_sequence(payload)
                .map_or_else(Likeness::Malformed, |record| inference.observe_entries(&record, Some(visit))),
            RecordKind::Event => as_example(payload).map_or_else(Likeness::Malformed, |(record, sizes)| {
                let mut sizes = sizes.into_iter();
                let visit = |entry: Entry<'_>| visit(Entry { size: sizes.next().unwrap_or(0), ..entry });
                inference.observe_entries(&record, Some(visit))
            }),
            _ => inference.observe_entries(payload, Some(visit)),
        };
        if self.inference.given_kind() == RecordKind::Raw {
            self.fields.observe(payload);
        }
        if !matches!(likeness, Likeness::Malformed(_)) {
            self.sizes.add(payload.len() as i64);
        }
        likeness
    }

    /// Adds what `other` has observed.
    pub fn merge(&mut self, other: Self) {
        self.inference.merge(&other.inference);
        self.sizes.merge(&other.sizes);
        self.fields.merge(other.fields);
        let own_names = &self.inference.observers.example;
        let their_names = &other.inference.observers.example;
        for (section, theirs) in [Section::Context, Section::Lists].into_iter().zip(other.features) {
            for (index, stats) in theirs.into_iter().enumerate() {
                if let Some(own) = own_names.index_of(section, their_names.name(section, index)) {
                    stats_at(&mut self.features[section as usize], own, self.detail).merge(stats);
                }
            }
        }
    }

    /// The profile, whose features are the columns of the layout that comes with it.
    pub fn finish(&self) -> Result<(Profile, Layout), Error> {
        let layout = self.inference.finish()?;
        let describe = |(column, field): (usize, &FieldRef)| {
            let info = layout.describe(column);
            let section = if info.source == FEATURE_LIST { Section::Lists } else { Section::Context };
            let name = info.stored_name();
            let stats = self.features[section as usize]
                .get(self.inference.observers.example.index_of(section, name)?)?;
            Some(stats.finish(field, self.sizes.sum()))
        };
        let profile = Profile {
            records: self.sizes.count(),
            record_bytes: self.sizes.range(),
            features: layout.schema().fields().iter().enumerate().filter_map(describe).collect(),
            fields: self.fields.finish(),
        };
        Ok((profile, layout))
    }
}

#[inline]
fn stats_at(features: &mut Vec<FeatureStats>, index: usize, detail: Detail) -> &mut FeatureStats {
    while features.len() <= index {
        features.push(FeatureStats::new(detail.capacity_after(features.len())));
    }
    &mut features[index]
}
