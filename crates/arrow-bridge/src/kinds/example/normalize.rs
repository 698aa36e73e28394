//! Rewrites any valid record in the [compact](super::compact) encoding, with each name once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use tfarrow_core::wire::{put_varint, tag};
use tfarrow_core::{ExampleView, FeatureView, Kind, Malformed};

use super::FeatureLists;
use crate::column::EXAMPLES;
use crate::kinds::ranking;

/// The general parser's view of a record.
pub(super) fn view(payload: &[u8], lists: FeatureLists) -> Result<ExampleView<'_>, Malformed> {
    match lists {
        FeatureLists::Expected => ExampleView::parse_sequence(payload),
        FeatureLists::Possible => {
            ExampleView::parse_sequence(payload).or_else(|_| ExampleView::parse(payload))
        }
        FeatureLists::Ignored => ExampleView::parse(payload),
    }
}

/// Holds the buffers, so that rewriting allocates nothing once they have grown.
#[derive(Debug, Default)]
pub(super) struct Normalizer {
    record: Vec<u8>,
    /// The entries of one map, as written: names and values, end to end.
    entries: Vec<u8>,
    spans: Vec<(Range<usize>, Range<usize>)>,
}

impl Normalizer {
    pub(super) fn normalize(&mut self, view: ExampleView<'_>) -> &[u8] {
        self.record.clear();
        for (name, feature) in view.features() {
            self.add_entry(name, |out| put_feature(out, feature));
        }
        self.close_map(1);
        for (name, list) in view.feature_lists() {
            self.add_entry(name, |out| {
                list.steps().for_each(|step| put_field(out, 1, |out| put_feature(out, step)));
            });
        }
        self.close_map(2);
        &self.record
    }

    fn add_entry(&mut self, name: &str, put_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.entries.len();
        self.entries.extend_from_slice(name.as_bytes());
        let middle = self.entries.len();
        put_value(&mut self.entries);
        self.spans.push((start..middle, middle..self.entries.len()));
    }

    fn close_map(&mut self, number: u8) {
        let Self { record, entries, spans } = self;
        if spans.is_empty() {
            return;
        }
        // The last entry of a name sorts first, and so is the one that stays. Only entries
        // that are empty, and so equal, can tie.
        spans
            .sort_unstable_by_key(|(name, value)| (&entries[name.clone()], Reverse((name.start, value.end))));
        spans.dedup_by_key(|(name, _)| &entries[name.clone()]);
        put_field(record, number, |out| {
            for (name, value) in spans.drain(..) {
                put_field(out, 1, |out| {
                    put_bytes(out, 1, &entries[name]);
                    put_bytes(out, 2, &entries[value]);
                });
            }
        });
        entries.clear();
    }
}

/// A ranking list as a `SequenceExample`: each feature of its examples is a list `examples.NAME`,
/// with a step for each example that has it.
pub(crate) fn ranking_as_sequence(payload: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for example in ranking::examples(payload) {
        for (name, feature) in ExampleView::parse(example)?.features().collect::<BTreeMap<_, _>>() {
            put_field(lists.entry(name).or_default(), 1, |out| put_feature(out, feature));
        }
    }
    let mut context = Vec::new();
    let context = ExampleView::parse(ranking::context(payload, &mut context)?)?;
    let mut record = Normalizer::default().normalize(context).to_vec();
    put_field(&mut record, 2, |out| {
        for (name, steps) in lists {
            put_field(out, 1, |out| {
                put_bytes(out, 1, format!("{}.{name}", EXAMPLES).as_bytes());
                put_bytes(out, 2, &steps);
            });
        }
    });
    Ok(record)
}

fn put_feature(out: &mut Vec<u8>, feature: FeatureView<'_>) {
    let Some(kind) = feature.kind() else { return };
    put_field(out, kind as u8, |out| match kind {
        Kind::Bytes => feature.bytes().for_each(|value| put_bytes(out, 1, value)),
        Kind::Float => {
            put_field(out, 1, |out| feature.floats().for_each(|value| out.extend(value.to_le_bytes())))
        }
        Kind::Int64 => {
            put_field(out, 1, |out| {
                feature.int64s().for_each(|value| put_varint(out, value.cast_unsigned()))
            });
        }
    });
}

fn put_bytes(out: &mut Vec<u8>, number: u8, bytes: &[u8]) {
    out.push(tag(number));
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Writes a length-delimited field whose length is known only once its content is written.
fn put_field(out: &mut Vec<u8>, number: u8, put_content: impl FnOnce(&mut Vec<u8>)) {
    out.push(tag(number));
    let start = out.len();
    put_content(out);
    let length = out.len() - start;
    put_varint(out, length as u64);
    let prefix = out.len() - start - length;
    out[start..].rotate_right(prefix);
}
