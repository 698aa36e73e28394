//! Field metadata that says what values stand for, where their type does not.
//!
//! It is on a named field: a column, or a struct's member at any depth. It speaks of that field's values inside
//! any number of lists. A reader translates its format's words into these, and a writer these into its format's.

pub mod huggingface;
pub(crate) mod marks;

use std::fmt;

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::children::inside_lists;

pub(crate) const MEANING: &str = "tfarrow.meaning";
pub(crate) const DETAILS: &str = "tfarrow.details";

/// What the values of a column or a member stand for.
///
/// ```
/// use tfarrow_bridge::Meaning;
/// use tfarrow_bridge::arrow::datatypes::{DataType, Field};
///
/// let field = Meaning::Image.mark(Field::new("photo", DataType::LargeBinary, true));
/// assert_eq!(field.metadata()["tfarrow.meaning"], r#""image""#);
/// assert_eq!(Meaning::of(&field), Some(Meaning::Image));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Meaning {
    /// Bytes that are image files.
    Image,
    /// Bytes that are sound files, with the samples in a second if that is declared.
    Audio(Option<u32>),
    /// A list of numbers that is a sound, with its samples in a second.
    Samples(u32),
    /// Integers that stand for the classes with these names. -1 is a label that is withheld.
    Labels(Vec<String>),
    /// Integers that stand for classes with no names, with their number if that is declared.
    Classes(Option<u64>),
    /// A list of image files that are the frames of a video.
    Video,
    /// Four floats that are the edges of a box.
    BoundingBox,
}

impl Meaning {
    /// What `field` says that it means. A mark that does not suit the field's type counts for nothing.
    pub fn of(field: &Field) -> Option<Self> {
        let meaning: Self = serde_json::from_str(field.metadata().get(MEANING)?).ok()?;
        meaning.suits(field.data_type()).then_some(meaning)
    }

    /// `field` with this meaning, in place of any other.
    pub fn mark(&self, mut field: Field) -> Field {
        field.metadata_mut().insert(MEANING.to_owned(), to_json(self));
        field
    }

    /// What a mix of values with both meanings stands for, if that is anything.
    pub fn common(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Self::Audio(_), Self::Audio(_)) => Some(Self::Audio(None)),
            (Self::Labels(own), Self::Labels(more)) if more.starts_with(own) => Some(other.clone()),
            (Self::Labels(own), Self::Labels(fewer)) if own.starts_with(fewer) => Some(self.clone()),
            _ => None,
        }
    }

    /// Whether values of this type can have this meaning.
    pub fn suits(&self, data_type: &DataType) -> bool {
        use DataType::*;
        let (lists, leaf) = inside_lists(data_type);
        let is_bytes = matches!(leaf, Binary | LargeBinary | BinaryView);
        match self {
            Self::Image | Self::Audio(_) => is_bytes,
            Self::Video => is_bytes && lists > 0,
            Self::Samples(_) => leaf.is_numeric() && lists > 0,
            Self::Labels(_) | Self::Classes(_) => leaf.is_integer(),
            Self::BoundingBox => leaf.is_floating() && lists > 0,
        }
    }
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_NAMES: usize = 3;
        match self {
            Self::Image => f.write_str("image"),
            Self::Audio(None) => f.write_str("audio"),
            Self::Audio(Some(rate)) => write!(f, "audio at {rate} Hz"),
            Self::Samples(rate) => write!(f, "audio samples at {rate} Hz"),
            // One more name is about as short as "and 1 more".
            Self::Labels(names) if names.len() <= SHOWN_NAMES + 1 => write!(f, "label: {}", names.join(", ")),
            Self::Labels(names) => {
                write!(f, "label: {} and {} more", names[..SHOWN_NAMES].join(", "), names.len() - SHOWN_NAMES)
            }
            Self::Classes(Some(count)) => write!(f, "label of {count} classes"),
            Self::Classes(None) => f.write_str("label"),
            Self::Video => f.write_str("video frames"),
            Self::BoundingBox => f.write_str("bounding box"),
        }
    }
}

/// What a data set declares of a field besides its [`Meaning`], so that it can be declared the same again.
///
/// Nothing here changes how values are read. A writer uses the parts that still suit the field's type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// The kind of feature, where neither type nor meaning tells: `Tensor`, `Scalar`, `Text`, `Audio` (with no
    /// rate), `LabeledImage`, `Translation`, `TranslationVariableLanguages`, or `Array` (Hugging Face's `Array2D` and so on).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The shape of one tensor or sound, or of one image or video once it is decoded. `None` is an open dimension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<Option<u64>>>,
    /// The type of a decoded image's or sound's numbers, such as `uint8`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// The format of the files, such as `png` or `wav`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// How a tensor's numbers were packed: `bytes` or `zlib`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// Whether an image's values are classes, to be shown in colours.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub colormap: bool,
    /// The number of classes that a labelled image's pixels have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classes: Option<u64>,
    /// The order and unit of a box's edges, such as `REL_YXYX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub box_format: Option<String>,
    /// The field's own lists around one such value or struct, innermost first. Unnesting leaves more of them
    /// than the type has, and taking a member out of a list of structs fewer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sequences: Vec<Sequence>,
    /// Whether a record may lack it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_optional: bool,
    /// What it is, for people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Hugging Face's JSON for one value, where that says more than the type and the meaning do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub huggingface: Option<String>,
    /// For the paths that Hugging Face keeps with images or sounds: the name of the field that has those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_of: Option<String>,
    /// For the column `split` of a table that has several splits: their names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<String>,
}

/// One level of lists, as a data set declares it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sequence {
    /// Whether it is a data set of its own, as the steps of an episode are in RLDS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_dataset: bool,
    /// The length of every list, if that is fixed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length: Option<u64>,
}

impl Details {
    /// Those of `field`, which are empty if it has none.
    pub fn of(field: &Field) -> Self {
        field.metadata().get(DETAILS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `field` with these details, in place of any others.
    pub fn mark(&self, mut field: Field) -> Field {
        if self.is_empty() {
            field.metadata_mut().remove(DETAILS);
        } else {
            field.metadata_mut().insert(DETAILS.to_owned(), to_json(self));
        }
        field
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it holds only text and numbers")
}
