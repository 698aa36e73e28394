//! The results of profiling. They serialize as `tfarrow inspect --json` prints them.

use std::fmt;

use serde::Serialize;

use super::{Classes, Dimensions};

/// What is in the records of a data set.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// How many records there are.
    pub records: u64,
    /// The sizes of their payloads.
    pub record_bytes: Option<Range>,
    /// For `Example` and `SequenceExample`, in the order of the table's columns.
    pub features: Vec<FeatureProfile>,
    /// For records of another message: its fields, if most records parse as protobuf.
    pub fields: Vec<FieldProfile>,
}

/// What is in one feature or feature list.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FeatureProfile {
    /// The name of its column.
    pub name: String,
    /// The type of its column, as [`type_name`](crate::type_name) spells it.
    #[serde(rename = "type")]
    pub type_name: String,
    /// In how many records it is there, and has a kind.
    pub present: u64,
    /// Its share of all the payloads' bytes, from 0 to 1.
    pub byte_share: f64,
    /// For a feature list: the number of steps in a record.
    pub steps: Option<Range>,
    /// The number of values in a record, or in a step.
    pub lengths: Option<Range>,
    /// The finite numbers. A float64, or an integer past `i64`, is rounded here and not in the JSON.
    #[serde(skip)]
    pub values: Option<Range>,
    #[serde(rename = "values")]
    pub(super) exact_values: Option<ExactRange>,
    /// Their standard deviation, as that of a whole population.
    pub std: Option<f64>,
    /// Their quantiles.
    pub quantiles: Option<Quantiles>,
    /// How many of them are 0.
    pub zeros: u64,
    /// The lengths of the byte strings.
    pub value_bytes: Option<Range>,
    /// How many floats are NaN.
    pub nans: u64,
    /// How many floats are infinite.
    pub infinities: u64,
    /// How many different values there are.
    pub distinct: u64,
    /// Whether `distinct` and the counts in `frequent` are exact. If not, `distinct` is within a
    /// few percent, and the counts are lower bounds.
    pub exact: bool,
    /// The most frequent values, the commonest first.
    pub frequent: Vec<Frequent>,
    /// A histogram of the finite numbers or, if there are none, of the byte strings' lengths.
    pub histogram: Vec<Bin>,
    /// What its byte strings hold, if most of them are recognised.
    pub content: Option<Content>,
    /// How many of its byte strings are of each kind, the commonest first.
    pub kinds: Vec<KindCount>,
    /// For a label: how often each class occurs.
    pub classes: Option<Classes>,
    /// For lists of numbers that have one length: the figures of each dimension.
    pub dimensions: Option<Dimensions>,
}

impl FeatureProfile {
    /// The share of `records` that have it, as text that is 100% or 0% only if that is exact.
    pub fn presence(&self, records: u64) -> String {
        match self.present {
            0 => "0%".to_owned(),
            all if all == records => "100%".to_owned(),
            some => format!("{:.1}%", (100.0 * some as f64 / records as f64).clamp(0.1, 99.9)),
        }
    }

    /// Its lengths, values and content, in a few lines of text.
    pub fn summary(&self) -> Vec<String> {
        let is_single =
            |lengths: &Range| (lengths.min, lengths.max) == (Number::Integer(1), Number::Integer(1));
        let lengths = self.lengths.filter(|lengths| !is_single(lengths));
        let ranges = [
            ("steps", self.steps.map(ExactRange::from)),
            ("length", lengths.map(ExactRange::from)),
            ("value", self.exact_values.filter(|_| self.classes.is_none())),
            ("bytes", self.value_bytes.map(ExactRange::from)),
        ];
        let counts = [("zeros", self.zeros), ("NaN", self.nans), ("infinite", self.infinities)];
        let mut lines: Vec<_> =
            ranges.iter().filter_map(|(name, range)| Some(format!("{name}: {}", (*range)?))).collect();
        if let Some(classes) = &self.classes {
            lines.extend(classes.summary());
            return lines;
        }
        if let Some((std, Quantiles { p25, p50, p75, .. })) =
            self.std.filter(|std| *std > 0.0).zip(self.quantiles)
        {
            let [std, p25, p50, p75] = [std, p25, p50, p75].map(short_number);
            lines.push(format!("quartiles: {p25}, {p50}, {p75}; std {std}"));
        }
        lines.extend(
            counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}: {count}")),
        );
        if let Some(Content { kind, detail, suggested_type }) = &self.content {
            lines.push(format!("{kind}: {detail}"));
            lines.extend(
                suggested_type
                    .iter()
                    .map(|suggested| format!("to decode: --type '{}={suggested}'", self.name)),
            );
        }
        lines.extend(self.dimensions.as_ref().map(Dimensions::summary));
        lines
    }

    /// The kinds of its byte strings with their counts, as a line of text, if there are several.
    pub fn mixed_kinds(&self) -> Option<String> {
        let kinds: Vec<_> = self.kinds.iter().map(KindCount::to_string).collect();
        (kinds.len() > 1).then(|| format!("mixed content: {}", kinds.join(", ")))
    }

    /// The frequent values that are worth a reader's time: not those of a feature where none repeats,
    /// nor the numbers of classes, nor the first bytes of pictures and sounds.
    pub fn notable_values(&self) -> &[Frequent] {
        let has_media = self.kinds.iter().any(|found| matches!(found.kind, "image" | "audio" | "video"));
        if self.classes.is_some() || has_media {
            return &[];
        }
        let repeats = self.frequent.first().is_some_and(|first| first.count > 1);
        if repeats || (self.content.is_none() && self.distinct <= 5) { &self.frequent } else { &[] }
    }
}

/// The least, the mean and the greatest of some numbers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Range {
    pub min: Number,
    pub mean: f64,
    pub max: Number,
}

/// A number that has not been rounded.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Number {
    Integer(i64),
    Float(f32),
}

/// A [`Number`] of any type that a table can have.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Exact {
    Integer(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct ExactRange {
    pub(super) min: Exact,
    pub(super) mean: f64,
    pub(super) max: Exact,
}

impl Exact {
    #[inline(always)]
    pub(super) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    fn rounded(self) -> Number {
        match self {
            Self::Integer(value) => Number::Integer(value),
            Self::Unsigned(value) => value.try_into().map_or(Number::Float(value as f32), Number::Integer),
            other => Number::Float(other.to_f64() as f32),
        }
    }
}

impl From<Number> for Exact {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(value) => Self::Integer(value),
            Number::Float(value) => Self::Single(value),
        }
    }
}

impl ExactRange {
    pub(super) fn rounded(self) -> Range {
        Range { min: self.min.rounded(), mean: self.mean, max: self.max.rounded() }
    }
}

impl From<Range> for ExactRange {
    fn from(Range { min, mean, max }: Range) -> Self {
        Self { min: min.into(), mean, max: max.into() }
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}"),
            Self::Single(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Exact::from(*self).fmt(f)
    }
}

impl fmt::Display for ExactRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min, mean, max } = self;
        if min == max {
            write!(f, "{min}")
        } else {
            write!(f, "{min} … {max}, mean {}", three_digits(*mean))
        }
    }
}

impl fmt::Display for Range {
    /// One number if all are equal, and otherwise `min … max, mean m`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ExactRange::from(*self).fmt(f)
    }
}

fn three_digits(number: f64) -> String {
    match number.abs() {
        0.0 => "0".to_owned(),
        100.0..1e9 => format!("{number:.0}"),
        1.0..100.0 => format!("{number:.2}"),
        0.001..1.0 => format!("{number:.4}"),
        _ => format!("{number:.2e}"),
    }
}

/// A number to about three digits, or all of a whole one. Shared with the other tfarrow crates; not a stable interface.
pub fn short_number(number: f64) -> String {
    if number.fract() == 0.0 && (1.0..1e11).contains(&number.abs()) {
        format!("{number:.0}")
    } else {
        three_digits(number)
    }
}

/// The numbers that so many percent of the others are below. They are NumPy's while a feature has up to about
/// a thousand distinct numbers, and close to those otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Quantiles {
    pub p1: f64,
    pub p5: f64,
    pub p25: f64,
    pub p50: f64,
    pub p75: f64,
    pub p95: f64,
    pub p99: f64,
}

/// A value and how often it occurs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Frequent {
    /// The value as text. Binary is in hex, and a long value ends in `…`.
    pub value: String,
    /// The number of times.
    pub count: u64,
}

/// How many values are at least `from` and less than `to`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Bin {
    pub from: f64,
    pub to: f64,
    pub count: u64,
}

/// What the byte strings of a feature hold.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Content {
    /// `image`, `audio`, `video`, `file`, `tensor` or `raw`.
    pub kind: &'static str,
    /// The formats, the element type and shape, or the like.
    pub detail: String,
    /// The `--type` that would decode it. For `raw` the element type is a guess.
    pub suggested_type: Option<String>,
}

/// How many of a feature's byte strings are of one kind.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KindCount {
    /// `image`, `audio`, `video`, `file`, `tensor`, `html`, `text`, `binary` or `empty`.
    pub kind: &'static str,
    /// The format of a file, such as `jpeg`, or the element type of a tensor.
    pub format: Option<&'static str>,
    /// The number of values.
    pub count: u64,
}

impl fmt::Display for KindCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(format) = self.format {
            write!(f, "{format} ")?;
        }
        write!(f, "{} ({})", self.kind, self.count)
    }
}

/// One field number and wire type of an unknown message.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FieldProfile {
    /// The field number.
    pub number: u32,
    /// `varint`, `fixed32`, `fixed64`, `length-delimited` or `group`.
    pub wire_type: &'static str,
    /// For a length-delimited field: `message`, `text` or `bytes`.
    pub looks_like: Option<&'static str>,
    /// How often it occurs.
    pub count: u64,
    /// The bytes of its values.
    pub bytes: u64,
    /// Its own fields, if it looks like a message.
    pub fields: Vec<FieldProfile>,
}

impl fmt::Display for FieldProfile {
    /// One line, without the fields inside it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.number, self.wire_type)?;
        if let Some(content) = &self.looks_like {
            write!(f, " ({content})")?;
        }
        write!(f, ", count {}, bytes {}", self.count, self.bytes)
    }
}
