//! The names of the kinds of record, and how one record compares with a kind.

use serde::{Deserialize, Serialize};
use tfarrow_core::Malformed;

/// What the records of a data set are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RecordKind {
    /// What has been [declared](crate::Declarations), or else what most of the non-empty records look like.
    #[default]
    Auto,
    /// `Example`: a column for each feature.
    Example,
    /// `SequenceExample`: a column for each context feature and each feature list.
    Sequence,
    /// `ExampleListWithContext`: a column for each context feature, and `examples`.
    Ranking,
    /// The message that has been [declared](crate::Declarations::set_message): a column for each field.
    Message,
    /// `Example`s that [TensorFlow Datasets describes](crate::Declarations::set_tfds).
    Tfds,
    /// TensorBoard's `Event`. `tfarrow-dataset` makes tables of these; a [`Layout`](crate::Layout)
    /// has them as [`Raw`](Self::Raw).
    Event,
    /// Anything: one binary column, `record`.
    Raw,
}

/// Each kind's word in options and files, and its name in prose, in the order of the variants.
const KINDS: [(RecordKind, &str, &str); 8] = [
    (RecordKind::Auto, "auto", "unknown"),
    (RecordKind::Example, "example", "Example"),
    (RecordKind::Sequence, "sequence", "SequenceExample"),
    (RecordKind::Ranking, "ranking", "ExampleListWithContext"),
    (RecordKind::Message, "message", "protobuf"),
    (RecordKind::Tfds, "tfds", "TFDS"),
    (RecordKind::Event, "event", "Event"),
    (RecordKind::Raw, "raw", "raw"),
];

impl RecordKind {
    /// The name of the kind in prose.
    pub fn name(self) -> &'static str {
        KINDS[self as usize].2
    }

    /// The kind as options and schema files spell it.
    pub fn word(self) -> &'static str {
        KINDS[self as usize].1
    }

    /// The inverse of [`word`](Self::word).
    pub fn from_word(word: &str) -> Option<Self> {
        KINDS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(word)).map(|(kind, ..)| *kind)
    }
}

/// How one record compares with the kind that was given, or else with an `Example`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Likeness {
    /// It is one, or it is empty, or any record will do.
    Like,
    /// It parses, as most messages do, but holds no real feature.
    Unlike,
    /// It is a ranking list, where no kind was given.
    Ranking,
    /// It does not parse.
    Malformed(Malformed),
}

impl Likeness {
    /// For a record that parses.
    pub(crate) fn like_if(is_like: bool) -> Self {
        if is_like { Self::Like } else { Self::Unlike }
    }
}
