//! A parsed value is a run of tokens: containers come before their content, and handles are already followed.

use super::code;
use super::decimal::Decimal;
use super::input::Input;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    Null,
    Bool(bool),
    Integer(Kind, i64),
    Float(f32),
    Double(f64),
    Char(u16),
    /// Text in UTF-8, broken text, a byte array, or serialized bytes.
    Bytes(Kind, &'a [u8]),
    /// Text that is sound in Java's modified UTF-8 only.
    ModifiedText(&'a [u8]),
    Uuid {
        high: u64,
        low: u64,
    },
    Date(i64),
    Time(i64),
    Timestamp {
        millis: i64,
        nanos: i32,
    },
    Decimal(Decimal<'a>),
    Enum {
        type_id: i32,
        ordinal: i32,
    },
    /// An enum's value that has no name.
    Ordinal(i32),
    /// Primitives without type codes.
    Array(Kind, &'a [u8]),
    /// `count` values follow.
    List {
        count: usize,
        declared_item: Option<Kind>,
    },
    /// That many keys follow, each with its value.
    Map(usize),
    /// `fields` times a [`Token::Field`] and a value follow, and then any raw data as [`Token::Bytes`].
    Object {
        type_id: i32,
        fields: usize,
        has_raw: bool,
    },
    Field(i32),
}

impl Token<'_> {
    /// Nothing for what is not a value.
    #[inline]
    pub(crate) fn kind(self) -> Option<Kind> {
        Some(match self {
            Self::Null | Self::Field(_) => return None,
            Self::Integer(kind, _) | Self::Bytes(kind, _) => kind,
            Self::Bool(_) => Kind::Bool,
            Self::Float(_) => Kind::Float,
            Self::Double(_) => Kind::Double,
            Self::Char(_) => Kind::Char,
            Self::ModifiedText(_) => Kind::Text,
            Self::Uuid { .. } => Kind::Uuid,
            Self::Date(_) => Kind::Date,
            Self::Time(_) => Kind::Time,
            Self::Timestamp { .. } => Kind::Timestamp,
            Self::Decimal(_) => Kind::Decimal,
            Self::Enum { .. } => Kind::Enum,
            Self::Ordinal(_) => Kind::Ordinal,
            Self::Array(..) | Self::List { .. } => Kind::List,
            Self::Map(_) => Kind::Map,
            Self::Object { .. } => Kind::Object,
        })
    }

    /// Reads a value of a kind that has a [`Kind::primitive_size`].
    #[inline]
    pub(crate) fn primitive(kind: Kind, input: &mut Input) -> Result<Self> {
        Ok(match kind {
            Kind::Byte => Self::Integer(kind, i8::from_le_bytes(input.array()?).into()),
            Kind::Short => Self::Integer(kind, i16::from_le_bytes(input.array()?).into()),
            Kind::Int => Self::Integer(kind, input.i32()?.into()),
            Kind::Long => Self::Integer(kind, input.i64()?),
            Kind::Float => Self::Float(f32::from_le_bytes(input.array()?)),
            Kind::Double => Self::Double(f64::from_le_bytes(input.array()?)),
            Kind::Char => Self::Char(input.u16()?),
            Kind::Bool => Self::Bool(input.u8()? != 0),
            _ => unreachable!("{kind:?} is not primitive"),
        })
    }
}

/// Hands out the tokens of one value, which the parser has made whole.
pub(crate) struct Tokens<'t>(std::slice::Iter<'t, Token<'t>>);

impl<'t> Tokens<'t> {
    pub(crate) fn new(tokens: &'t [Token<'t>]) -> Self {
        Self(tokens.iter())
    }

    #[inline]
    pub(crate) fn value(&mut self) -> Token<'t> {
        *self.0.next().expect("a container is followed by its content")
    }

    /// A field's id, and the first token of its value.
    #[inline]
    pub(crate) fn field(&mut self) -> (i32, Token<'t>) {
        let Token::Field(id) = self.value() else { unreachable!("an object is followed by its fields") };
        (id, self.value())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Bool,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    Char,
    Text,
    /// A string that is not Unicode.
    BrokenText,
    Uuid,
    Date,
    Timestamp,
    Time,
    Decimal,
    Enum,
    Ordinal,
    /// A byte array.
    Bytes,
    Serialized,
    List,
    Map,
    Object,
}

impl Kind {
    /// What a type code says about a value, and about its items.
    #[inline]
    pub(crate) fn of_code(type_code: u8) -> Option<(Self, Option<Self>)> {
        let list_of = |item_code| Some((Self::List, Self::of_scalar_code(item_code)));
        match type_code {
            code::SHORT_ARRAY..=code::DATE_ARRAY => list_of(type_code - (code::BYTE_ARRAY - code::BYTE)),
            code::ENUM_ARRAY | code::DECIMAL_ARRAY | code::TIMESTAMP_ARRAY | code::TIME_ARRAY => {
                list_of(type_code - 1)
            }
            code::OBJECT_ARRAY | code::COLLECTION => Some((Self::List, None)),
            code::MAP => Some((Self::Map, None)),
            _ => Self::of_scalar_code(type_code).map(|kind| (kind, None)),
        }
    }

    #[inline]
    fn of_scalar_code(type_code: u8) -> Option<Self> {
        Some(match type_code {
            code::BYTE => Self::Byte,
            code::SHORT => Self::Short,
            code::INT => Self::Int,
            code::LONG => Self::Long,
            code::FLOAT => Self::Float,
            code::DOUBLE => Self::Double,
            code::CHAR => Self::Char,
            code::BOOL => Self::Bool,
            code::STRING => Self::Text,
            code::UUID => Self::Uuid,
            code::DATE => Self::Date,
            code::BYTE_ARRAY => Self::Bytes,
            code::ENUM | code::BINARY_ENUM => Self::Enum,
            code::DECIMAL => Self::Decimal,
            code::TIMESTAMP => Self::Timestamp,
            code::TIME => Self::Time,
            code::SERIALIZED | code::CLASS | code::PROXY => Self::Serialized,
            _ => return None,
        })
    }

    #[inline]
    pub(crate) fn primitive_size(self) -> Option<usize> {
        match self {
            Self::Bool | Self::Byte => Some(1),
            Self::Short | Self::Char => Some(2),
            Self::Int | Self::Float => Some(4),
            Self::Long | Self::Double => Some(8),
            _ => None,
        }
    }

    pub(crate) fn with_article(self) -> &'static str {
        match self {
            Self::Bool => "a bool",
            Self::Byte => "a byte",
            Self::Short => "a short",
            Self::Int => "an int",
            Self::Long => "a long",
            Self::Float => "a float",
            Self::Double => "a double",
            Self::Char => "a char",
            Self::Text => "a string",
            Self::BrokenText => "a string that is not Unicode",
            Self::Uuid => "a UUID",
            Self::Date => "a date",
            Self::Timestamp => "a timestamp",
            Self::Time => "a time",
            Self::Decimal => "a decimal",
            Self::Enum => "an enum",
            Self::Ordinal => "an enum without a name",
            Self::Bytes => "a byte array",
            Self::Serialized => "a Java-serialized value",
            Self::List => "a list",
            Self::Map => "a map",
            Self::Object => "an object",
        }
    }
}

/// A set of kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u32);

impl Kinds {
    pub(crate) fn of(kinds: &[Kind]) -> Self {
        Self(kinds.iter().fold(0, |bits, &kind| bits | 1 << kind as u32))
    }

    #[inline]
    pub(crate) fn insert(&mut self, kind: Kind) {
        self.0 |= 1 << kind as u32;
    }

    #[inline]
    pub(crate) fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u32 != 0
    }

    pub(crate) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}
