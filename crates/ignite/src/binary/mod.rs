//! Ignite's binary format: from bytes to tokens. Nothing here knows of Arrow's arrays or of a connection.

mod built_in;
pub(crate) mod decimal;
pub(crate) mod input;
pub(crate) mod metadata;
mod object;
pub(crate) mod page;
pub(crate) mod parser;
pub(crate) mod text;
pub(crate) mod token;

/// The byte in front of every value.
pub(crate) mod code {
    pub(crate) const BYTE: u8 = 1;
    pub(crate) const SHORT: u8 = 2;
    pub(crate) const INT: u8 = 3;
    pub(crate) const LONG: u8 = 4;
    pub(crate) const FLOAT: u8 = 5;
    pub(crate) const DOUBLE: u8 = 6;
    pub(crate) const CHAR: u8 = 7;
    pub(crate) const BOOL: u8 = 8;
    pub(crate) const STRING: u8 = 9;
    pub(crate) const UUID: u8 = 10;
    pub(crate) const DATE: u8 = 11;
    pub(crate) const BYTE_ARRAY: u8 = 12;
    pub(crate) const SHORT_ARRAY: u8 = 13;
    pub(crate) const DATE_ARRAY: u8 = 22;
    pub(crate) const OBJECT_ARRAY: u8 = 23;
    pub(crate) const COLLECTION: u8 = 24;
    pub(crate) const MAP: u8 = 25;
    pub(crate) const WRAPPED: u8 = 27;
    pub(crate) const ENUM: u8 = 28;
    pub(crate) const ENUM_ARRAY: u8 = 29;
    pub(crate) const DECIMAL: u8 = 30;
    pub(crate) const DECIMAL_ARRAY: u8 = 31;
    pub(crate) const CLASS: u8 = 32;
    pub(crate) const TIMESTAMP: u8 = 33;
    pub(crate) const TIMESTAMP_ARRAY: u8 = 34;
    pub(crate) const PROXY: u8 = 35;
    pub(crate) const TIME: u8 = 36;
    pub(crate) const TIME_ARRAY: u8 = 37;
    pub(crate) const BINARY_ENUM: u8 = 38;
    pub(crate) const NULL: u8 = 101;
    pub(crate) const HANDLE: u8 = 102;
    pub(crate) const OBJECT: u8 = 103;
    pub(crate) const SERIALIZED: u8 = 0xFE;
}

/// Java's `String.hashCode`, from which Ignite makes the ids of caches and types.
pub(crate) fn name_hash(name: &str) -> i32 {
    name.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// The id that Ignite gives a type or a field by default.
fn lower_case_hash(name: &str) -> i32 {
    name_hash(&name.chars().filter_map(|c| c.to_lowercase().next()).collect::<String>())
}
