//! The rules from what was seen of a feature to the type of its column.

use arrow::datatypes::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};
use tfarrow_core::Kind;

use crate::buffers::list_field;
use crate::types::unwrap_list;

pub(super) const KINDS: [Kind; 3] = [Kind::Bytes, Kind::Float, Kind::Int64];

pub(super) fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Bytes => "bytes",
        Kind::Float => "float",
        Kind::Int64 => "int64",
    }
}

/// Whether a `Float64` holds `value` exactly.
pub(super) fn fits_float64(value: i64) -> bool {
    value as f64 as i128 == i128::from(value)
}

/// How many values a list has, as far as its type cares. Each is a bit in [`Seen`].
#[derive(Clone, Copy)]
pub(super) enum Length {
    Empty = 1,
    One = 2,
    Many = 4,
}

/// What the records have shown of one feature, or of the steps of one feature list.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    /// Three [`Length`] bits for each kind.
    lengths: u16,
    pub(super) invalid_utf8: bool,
    pub(super) beyond_float64: bool,
    /// Non-empty byte strings that hold control bytes, less those that hold none.
    pub(super) control_votes: i64,
    /// About how much memory the values take in Arrow.
    pub(super) bytes: u64,
    /// How many of them are byte strings.
    pub(super) strings: u64,
    /// How many lists have a kind and no value.
    pub(super) empty_lists: u64,
    /// How many lists have each [`Quirk`].
    pub(super) quirks: [u64; QUIRKS.len()],
}

/// What one list of values can have that changes the type of its feature for all records.
/// Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Quirk {
    Bytes,
    Floats,
    Integers,
    Several,
    NotText,
}

const QUIRKS: [Quirk; 5] = [Quirk::Bytes, Quirk::Floats, Quirk::Integers, Quirk::Several, Quirk::NotText];
/// A quirk is rare if at most one list in so many has it.
const RARITY: u64 = 20;

/// A feature whose type a few lists of values have changed. Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Oddity {
    pub feature: String,
    pub quirk: Quirk,
    pub count: u64,
}

impl Quirk {
    fn of(kind: Kind) -> Self {
        match kind {
            Kind::Bytes => Self::Bytes,
            Kind::Float => Self::Floats,
            Kind::Int64 => Self::Integers,
        }
    }

    /// What the records have, and what that makes of the feature.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Bytes => ("bytes", "takes another type"),
            Self::Floats => ("floats", "takes another type"),
            Self::Integers => ("integers", "takes another type"),
            Self::Several => ("several values", "is a list"),
            Self::NotText => ("bytes that are not text", "is binary"),
        }
    }
}

impl Seen {
    #[inline]
    pub(super) fn add_list(&mut self, kind: Kind, length: Length) {
        self.lengths |= (length as u16) << (3 * kind as u16);
        self.empty_lists += u64::from(matches!(length, Length::Empty));
        self.quirks[Quirk::of(kind) as usize] += u64::from(!matches!(length, Length::Empty));
        self.quirks[Quirk::Several as usize] += u64::from(matches!(length, Length::Many));
    }

    #[inline]
    pub(super) fn merge(&mut self, other: &Self) {
        self.lengths |= other.lengths;
        self.invalid_utf8 |= other.invalid_utf8;
        self.beyond_float64 |= other.beyond_float64;
        self.add_counts(other);
    }

    #[inline]
    pub(super) fn add_counts(&mut self, other: &Self) {
        self.control_votes += other.control_votes;
        self.bytes += other.bytes;
        self.strings += other.strings;
        self.empty_lists += other.empty_lists;
        self.quirks.iter_mut().zip(other.quirks).for_each(|(own, theirs)| *own += theirs);
    }

    pub(super) fn subtract_counts(&mut self, other: &Self) {
        self.control_votes -= other.control_votes;
        self.bytes -= other.bytes;
        self.strings -= other.strings;
        self.empty_lists -= other.empty_lists;
        self.quirks.iter_mut().zip(other.quirks).for_each(|(own, theirs)| *own -= theirs);
    }

    /// The quirks that it has and `before` had not.
    pub(super) fn quirks_since(self, before: Self) -> impl Iterator<Item = Quirk> {
        QUIRKS
            .into_iter()
            .filter(move |&quirk| self.quirks[quirk as usize] > 0 && before.quirks[quirk as usize] == 0)
    }

    /// How many lists have a value.
    pub(super) fn filled_lists(&self) -> u64 {
        KINDS.map(|kind| self.quirks[Quirk::of(kind) as usize]).iter().sum()
    }

    /// Those that few of its lists have, with their number. With `lists`, several values change nothing.
    pub(super) fn rare_quirks(&self, lists: bool) -> impl Iterator<Item = (Quirk, u64)> + use<> {
        let all = self.filled_lists();
        let is_binary_anyway = self.control_votes > 0;
        QUIRKS.into_iter().zip(self.quirks).filter(move |&(quirk, count)| match quirk {
            Quirk::Several if lists => false,
            Quirk::NotText if is_binary_anyway => false,
            _ => count > 0 && count * RARITY <= all,
        })
    }

    /// Whether merging `other` would change only the counts.
    #[inline]
    pub(super) fn knows(&self, other: &Self) -> bool {
        (other.lengths & !self.lengths == 0)
            & (self.invalid_utf8 | !other.invalid_utf8)
            & (self.beyond_float64 | !other.beyond_float64)
    }

    #[inline]
    pub(super) fn has_kind(&self) -> bool {
        self.lengths != 0
    }

    fn has(&self, kind: Kind, length: Length) -> bool {
        self.lengths >> (3 * kind as u16) & length as u16 != 0
    }

    pub(super) fn has_many(&self) -> bool {
        KINDS.into_iter().any(|kind| self.has(kind, Length::Many))
    }

    fn has_values(&self, kind: Kind) -> bool {
        self.has(kind, Length::One) || self.has(kind, Length::Many)
    }

    pub(super) fn has_numbers(&self) -> bool {
        self.has_values(Kind::Float) || self.has_values(Kind::Int64)
    }

    /// The kind of all the values, if there are some and they have one.
    pub(super) fn sole_kind(&self) -> Option<Kind> {
        let mut kinds = KINDS.into_iter().filter(|&kind| self.has_values(kind));
        kinds.next().filter(|_| kinds.next().is_none())
    }

    pub(super) fn bytes_item(&self) -> Item {
        if self.invalid_utf8 || self.control_votes > 0 { Item::Binary } else { Item::Text }
    }

    /// With `lists`, a feature that has a kind is a list whatever its length.
    pub(super) fn shape(&self, lists: bool) -> Shape {
        let item = |kind| if kind == Kind::Bytes { self.bytes_item() } else { Item::of(kind) };
        let sized = |item, kinds: &[Kind]| {
            Shape::sized(item, lists || kinds.iter().any(|&kind| self.has(kind, Length::Many)))
        };
        let kinds: Vec<Kind> = KINDS.into_iter().filter(|&kind| self.has_values(kind)).collect();
        match *kinds {
            [] => match KINDS.into_iter().find(|&kind| self.has(kind, Length::Empty)) {
                Some(kind) if lists => Shape::List(item(kind)),
                Some(kind) => Shape::AlwaysEmpty(item(kind)),
                None => Shape::Null,
            },
            [kind] => sized(item(kind), &kinds),
            [Kind::Float, Kind::Int64] if !self.beyond_float64 => sized(Item::Float64, &kinds),
            _ => Shape::Mixed(kinds.iter().map(|&kind| (kind, sized(item(kind), &[kind]))).collect()),
        }
    }
}

/// The type of one value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    Int64,
    Float32,
    /// Integers in some records and floats in others.
    Float64,
    Text,
    Binary,
}

impl Item {
    pub(super) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Bytes => Self::Binary,
            Kind::Float => Self::Float32,
            Kind::Int64 => Self::Int64,
        }
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Text => DataType::LargeUtf8,
            Self::Binary => DataType::LargeBinary,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Int64 => "int64",
            Self::Float32 => "float",
            Self::Float64 => "float64",
            Self::Text => "text",
            Self::Binary => "bytes",
        }
    }
}

/// The type of one feature.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Shape {
    /// Never has a kind.
    Null,
    /// A list that has never had a value. One value would make it a scalar, so any contradicts it.
    AlwaysEmpty(Item),
    Scalar(Item),
    List(Item),
    /// A struct with a field for each kind.
    Mixed(Vec<(Kind, Shape)>),
}

impl Shape {
    pub(super) fn sized(item: Item, is_list: bool) -> Self {
        if is_list { Self::List(item) } else { Self::Scalar(item) }
    }

    /// Takes values of every kind.
    pub(super) fn any(is_list: bool) -> Self {
        Self::Mixed(KINDS.map(|kind| (kind, Self::sized(Item::of(kind), is_list))).into())
    }

    /// From the name of a type that inference could give. `bytes` stands for the item given.
    pub(super) fn parse(spelling: &str, bytes: Item) -> Option<Self> {
        let spelling = spelling.trim();
        if let Some(members) = spelling.strip_prefix("struct<").and_then(|rest| rest.strip_suffix('>')) {
            let member = |member: &str| {
                let (name, spelling) = member.split_once(':')?;
                let kind = KINDS.into_iter().find(|&kind| kind_name(kind) == name.trim())?;
                let is_own = |item| item == Item::of(kind) || (item, kind) == (Item::Text, Kind::Bytes);
                Self::parse(spelling.split_once("struct").map_or(spelling, |_| ""), bytes)
                    .filter(|shape| matches!(shape, Self::Scalar(item) | Self::List(item) if is_own(*item)))
                    .map(|shape| (kind, shape))
            };
            return members.split(',').map(member).collect::<Option<_>>().map(Self::Mixed);
        }
        let item = match unwrap_list(spelling).unwrap_or(spelling).trim() {
            _ if spelling == "null" => return Some(Self::Null),
            "int64" => Item::Int64,
            "float32" => Item::Float32,
            "float64" => Item::Float64,
            "string" => Item::Text,
            "binary" => Item::Binary,
            "bytes" => bytes,
            _ => return None,
        };
        Some(Self::sized(item, unwrap_list(spelling).is_some()))
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Scalar(item) => item.data_type(),
            Self::AlwaysEmpty(item) | Self::List(item) => DataType::LargeList(list_field(item.data_type())),
            Self::Mixed(kinds) => DataType::Struct(mixed_fields(kinds)),
        }
    }

    /// What the shape allows, for the end of "where the schema has ...".
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Null => "no kind".to_owned(),
            Self::AlwaysEmpty(_) => "only empty lists".to_owned(),
            Self::Scalar(item) => format!("one {} value", item.name()),
            Self::List(item) => format!("a list of {} values", item.name()),
            Self::Mixed(kinds) => {
                kinds.iter().map(|(_, shape)| shape.describe()).collect::<Vec<_>>().join(" or ")
            }
        }
    }

    /// What a user should know about a feature of this shape.
    pub(super) fn warning(&self, feature: &str) -> Option<String> {
        match self {
            Self::Scalar(Item::Float64) | Self::List(Item::Float64) => Some(format!(
                "feature {feature:?} is int64 in some records and float in others, so it is read as float64"
            )),
            Self::Mixed(kinds) => {
                let names = kinds.iter().map(|(kind, _)| kind_name(*kind)).collect::<Vec<_>>().join(", ");
                Some(format!("feature {feature:?} has values of several kinds, so it is a struct of {names}"))
            }
            _ => None,
        }
    }

    /// At most about how many bytes of Arrow one byte of the feature becomes.
    pub(super) fn expansion(&self) -> usize {
        match self {
            Self::List(Item::Int64 | Item::Float64) | Self::Mixed(_) => 8,
            _ => 1,
        }
    }
}

pub(super) fn mixed_fields(kinds: &[(Kind, Shape)]) -> Fields {
    kinds.iter().map(|(kind, shape)| Field::new(kind_name(*kind), shape.data_type(), true)).collect()
}
