//! The Python module whose `features` parse some records with TensorFlow's `tf.io`.
//!
//! `tf.io` needs what a column's type does not say: how a feature is stored, and whether every record has just
//! so many values. So a [`Census`] counts that in all the records, and the columns only add their shapes.

mod census;
mod columns;

use std::fmt::Write;

use arrow::datatypes::Fields;
use tfarrow_core::Kind;

pub use census::Census;

use crate::kinds::example::Section;
use crate::{ColumnInfo, Error};
use census::Tally;
use columns::{Declared, Described};

const EXAMPLE_USAGE: &str = "\
# records = tf.data.TFRecordDataset(files).batch(32)
# parsed = records.map(lambda batch: tf.io.parse_example(batch, features))";

const SEQUENCE_USAGE: &str = "\
# records = tf.data.TFRecordDataset(files).batch(32)
# Each batch becomes the context, the feature lists, and the lengths of those lists that are padded.
# parsed = records.map(lambda batch: tf.io.parse_sequence_example(batch, **features))";

const SEQUENCE_FEATURES: &str =
    r#"features = {"context_features": context_features, "sequence_features": sequence_features}"#;

/// The module for the records of `census`, which are read as `fields`, which `columns` describe.
/// With `is_pinned`, it has only the features of those columns.
pub fn module(
    census: &Census,
    fields: &Fields,
    columns: &[ColumnInfo],
    is_pinned: bool,
) -> Result<String, Error> {
    let described = Described::new(fields, columns);
    let entries_of = |section| -> Result<String, Error> {
        let mut entries = String::new();
        for (name, tally) in census.tallies(section) {
            let declared = described.find(section, name);
            if is_pinned && !described.has(section, name) {
                continue;
            }
            let kind = sole_kind(name, tally)?;
            let feature = Feature { section, tally, kind, declared, records: census.records };
            entries += &format!("    {}: {},{}\n", python_string(name), feature.spec(), feature.comment());
        }
        Ok(entries)
    };
    let context = entries_of(Section::Context)?;
    let lists = entries_of(Section::Lists)?;
    if context.is_empty() && lists.is_empty() {
        return Err(Error::Unsupported("the records have no features for tf.io to parse".to_owned()));
    }
    let (usage, body) = if lists.is_empty() {
        (EXAMPLE_USAGE, format!("features = {{\n{context}}}"))
    } else {
        let specs = format!("context_features = {{\n{context}}}\n\nsequence_features = {{\n{lists}}}");
        (SEQUENCE_USAGE, format!("{specs}\n\n{SEQUENCE_FEATURES}"))
    };
    let title = format!("The features of all the records, of which there are {}.", census.records);
    Ok(format!("# {title}\n#\n{usage}\n\nimport tensorflow as tf\n\n{body}\n"))
}

/// `None` for a feature that never has a kind. TensorFlow refuses even an empty list of another kind.
fn sole_kind(name: &str, tally: &Tally) -> Result<Option<Kind>, Error> {
    let kinds: Vec<_> = tally.kinds().collect();
    if kinds.len() > 1 {
        let dtypes: Vec<_> = kinds.into_iter().map(dtype).collect();
        return Err(Error::Unsupported(format!(
            "feature {name:?} is stored as {}, and tf.io parses only one type; write the records again with \
             `convert` and a `--type` for it, or give a `--schema` that leaves it out",
            dtypes.join(" in some records and as ")
        )));
    }
    Ok(kinds.first().copied())
}

fn dtype(kind: Kind) -> &'static str {
    match kind {
        Kind::Bytes => "tf.string",
        Kind::Float => "tf.float32",
        Kind::Int64 => "tf.int64",
    }
}

/// A feature or a feature list.
struct Feature<'a> {
    section: Section,
    tally: &'a Tally,
    kind: Option<Kind>,
    declared: Option<&'a Declared>,
    /// How many records there are, with it or without.
    records: u64,
}

impl Feature<'_> {
    /// Whether its byte strings each hold a value of another type, and so have not that value's shape.
    fn is_encoded(&self) -> bool {
        self.kind == Some(Kind::Bytes)
            && self.declared.is_some_and(|declared| declared.kind != Some(Kind::Bytes))
    }

    fn is_sometimes_missing(&self) -> bool {
        self.tally.records < self.records
    }

    /// The declared shape of one value, if all the lists of numbers are made of such values.
    fn value_shape(&self) -> &[u64] {
        let shape = self.declared.filter(|_| !self.is_encoded()).map_or(&[][..], |declared| &declared.shape);
        if self.tally.common_divisor.is_multiple_of(shape.iter().product()) { shape } else { &[] }
    }

    /// The shape that it has in every record, or in every step. `None` if it has none, or is declared to vary.
    fn fixed_shape(&self) -> Option<Vec<u64>> {
        let length = self.tally.sole_length().filter(|length| *length > 0)?;
        if self.section == Section::Context && self.is_sometimes_missing() {
            return None;
        }
        let is_one_string = self.is_encoded() && length == 1;
        let declared = self.declared.filter(|_| !is_one_string);
        if self.declared.is_some_and(|own| own.is_sequence) || declared.is_some_and(|own| own.is_open) {
            return None;
        }
        let mut shape = self.value_shape().to_vec();
        let count = length / shape.iter().product::<u64>();
        if count > 1 || declared.is_some_and(|declared| declared.is_list) {
            shape.insert(0, count);
        }
        Some(shape)
    }

    fn spec(&self) -> String {
        let dtype =
            dtype(self.kind.or(self.declared.and_then(|declared| declared.kind)).unwrap_or(Kind::Bytes));
        match (self.fixed_shape(), self.section) {
            (Some(shape), Section::Context) => format!("tf.io.FixedLenFeature({shape:?}, {dtype})"),
            (Some(shape), Section::Lists) => {
                let missing = if self.is_sometimes_missing() { ", allow_missing=True" } else { "" };
                format!("tf.io.FixedLenSequenceFeature({shape:?}, {dtype}{missing})")
            }
            // The values of each step stay flat.
            (None, section) if section == Section::Lists || self.value_shape().is_empty() => {
                format!("tf.io.RaggedFeature({dtype})")
            }
            (None, _) => {
                let partition = |size| format!("tf.io.RaggedFeature.UniformRowLength({size})");
                let partitions: Vec<_> = self.value_shape().iter().map(partition).collect();
                format!("tf.io.RaggedFeature({dtype}, partitions=[{}])", partitions.join(", "))
            }
        }
    }

    fn comment(&self) -> String {
        let mut remarks = Vec::new();
        if let Some(type_name) = self.declared.and_then(|declared| declared.type_name.as_ref()) {
            let verb = if self.is_encoded() { "encodes" } else { "stands for" };
            remarks.push(format!("{verb} {}", python_string(type_name)));
        }
        if self.kind.is_none() {
            remarks.push("never has a value".to_owned());
        } else if self.is_sometimes_missing() {
            remarks.push(format!("missing in {} of the records", self.records - self.tally.records));
        }
        if remarks.is_empty() { String::new() } else { format!("  # {}", remarks.join("; ")) }
    }
}

/// `text` as a literal of only printable ASCII, so that it means the same in any encoding, and ends no comment.
fn python_string(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        let code = u32::from(character);
        let written = match character {
            '"' | '\\' => write!(literal, "\\{character}"),
            ' '..='~' => write!(literal, "{character}"),
            '\n' => write!(literal, "\\n"),
            _ if code <= 0xffff => write!(literal, "\\u{code:04x}"),
            _ => write!(literal, "\\U{code:08x}"),
        };
        written.expect("a string takes any text");
    }
    literal + "\""
}
