//! Statistics of what is in a data set, from one pass in bounded memory.

mod classes;
mod content;
mod detail;
mod dimensions;
mod drift;
mod expected;
mod feature;
mod fields;
mod frequent;
mod histogram;
mod ranks;
mod report;
mod sketch;
mod table;

use arrow::datatypes::FieldRef;

pub use classes::{ClassCount, ClassGroup, Classes};
pub use detail::Detail;
pub use dimensions::{Dimension, Dimensions};
pub use drift::{FeatureDrift, SharedBin};
pub use expected::Expectations;
pub use report::{
    Bin, Content, FeatureProfile, FieldProfile, Frequent, KindCount, Number, Profile, Quantiles, Range,
    short_number,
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
    expectations: Expectations,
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
            expectations: Expectations::default(),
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

    /// Counts the classes, and goes by the shapes, that the data set declares.
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn with_expectations(mut self, expectations: Expectations) -> Self {
        self.expectations = expectations;
        self
    }

    /// Takes one record into account, unless it is malformed.
    pub fn observe(&mut self, payload: &[u8]) -> Likeness {
        let Self { inference, features, integers, .. } = self;
        // The statistics of a new feature depend on its name, which inference tells only after the record.
        let mut new_entries = Vec::new();
        let mut visit = |entry: Entry<'_>| match features[entry.section as usize].get_mut(entry.index) {
            Some(stats) => stats.observe(&entry, integers),
            None => {
                let Entry { section, index, value, size } = entry;
                new_entries.push((Entry { section, index, value: &[], size }, value.to_vec()));
            }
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
        for (entry, value) in new_entries {
            self.stats_at(entry.section, entry.index)
                .observe(&Entry { value: &value, ..entry }, &mut Vec::new());
        }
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
        let their_names = &other.inference.observers.example;
        for (section, theirs) in [Section::Context, Section::Lists].into_iter().zip(other.features) {
            for (index, stats) in theirs.into_iter().enumerate() {
                let name = their_names.name(section, index);
                if let Some(own) = self.inference.observers.example.index_of(section, name) {
                    self.stats_at(section, own).merge(stats);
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

    fn stats_at(&mut self, section: Section, index: usize) -> &mut FeatureStats {
        let features = &mut self.features[section as usize];
        while features.len() <= index {
            let name = self.inference.observers.example.name(section, features.len());
            let expected = self.expectations.of_feature(section, name);
            features.push(FeatureStats::new(self.detail.capacity_after(features.len()), expected));
        }
        &mut features[index]
    }
}
