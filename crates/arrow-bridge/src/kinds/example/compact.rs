//! The encoding that real writers use: one-byte tags, a key and then a value in each entry, one
//! list in each feature, numbers packed, and no unknown field. `None` means "something else".

use tfarrow_core::Kind;
use tfarrow_core::wire::{self, tag};

/// The two maps of a `SequenceExample`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Section {
    Context = 0,
    Lists = 1,
}

/// Takes a length-delimited field off the front, and returns its tag and content.
#[inline(always)]
fn any_field<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (tag, length, mut rest) = match **bytes {
        [tag, length @ ..0x80, ref rest @ ..] => (tag, usize::from(length), rest),
        [tag, low, high @ ..0x80, ref rest @ ..] => {
            (tag, usize::from(low & 0x7f) | usize::from(high) << 7, rest)
        }
        [tag, ref rest @ ..] => {
            let mut rest = rest;
            (tag, usize::try_from(wire::varint(&mut rest).ok()?).ok()?, rest)
        }
        [] => return None,
    };
    let content = rest.split_off(..length)?;
    *bytes = rest;
    Some((tag, content))
}

#[inline(always)]
fn field<'a>(bytes: &mut &'a [u8], number: u8) -> Option<&'a [u8]> {
    any_field(bytes).filter(|(found, _)| *found == tag(number)).map(|(_, content)| content)
}

/// Takes the next map off the front of a record.
#[inline(always)]
pub(super) fn section<'a>(record: &mut &'a [u8]) -> Option<(Section, &'a [u8])> {
    match any_field(record)? {
        (0x0a, map) => Some((Section::Context, map)),
        (0x12, map) => Some((Section::Lists, map)),
        _ => None,
    }
}

/// Takes the next entry off the front of a map, and returns its name and value.
#[inline(always)]
pub(super) fn entry<'a>(map: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    // With one assignment for both, a short entry's parts would go through memory too.
    if let Some((name, value, rest)) = short_entry(map) {
        *map = rest;
        return Some((name, value));
    }
    let (name, value, rest) = any_entry(map)?;
    *map = rest;
    Some((name, value))
}

/// A name, a value, and the entries after them.
type Parts<'a> = (&'a [u8], &'a [u8], &'a [u8]);

/// An entry whose three lengths each take one byte. This is most entries, and takes few branches.
#[inline(always)]
fn short_entry(map: &[u8]) -> Option<Parts<'_>> {
    let head = map.first_chunk::<4>()?;
    if u32::from_le_bytes(*head) & 0x80ff_80ff != u32::from_le_bytes([tag(1), 0, tag(1), 0]) {
        return None;
    }
    let (entry, rest) = map.split_at_checked(2 + usize::from(head[1]))?;
    let (front, value) = entry.split_at_checked(6 + usize::from(head[3]))?;
    let (name, between) = front[4..].split_last_chunk::<2>()?;
    (u16::from_le_bytes(*between) == u16::from_le_bytes([tag(2), value.len() as u8]))
        .then_some((name, value, rest))
}

#[inline(never)]
fn any_entry(mut map: &[u8]) -> Option<Parts<'_>> {
    let mut entry = field(&mut map, 1)?;
    let name = field(&mut entry, 1)?;
    let value = field(&mut entry, 2)?;
    entry.is_empty().then_some((name, value, map))
}

/// Takes the next step off a feature list, or the next value off a list of byte strings.
#[inline(always)]
pub(crate) fn item<'a>(list: &mut &'a [u8]) -> Option<&'a [u8]> {
    field(list, 1)
}

/// The kind and content of a short feature whose list has one field: a byte string, or packed
/// numbers. This is most features, and takes one comparison.
#[inline(always)]
pub(super) fn sole_item(feature: &[u8]) -> Option<(Kind, &[u8])> {
    let (prefix, content) = feature.split_first_chunk::<4>()?;
    let length = content.len() as u32;
    if content.len() >= 0x7e
        || u32::from_le_bytes(*prefix) >> 8 != (length + 2) + (u32::from(tag(1)) << 8) + (length << 16)
    {
        return None;
    }
    Some((kind_of(prefix[0])?, content))
}

#[inline(always)]
fn kind_of(tag: u8) -> Option<Kind> {
    match tag {
        0x0a => Some(Kind::Bytes),
        0x12 => Some(Kind::Float),
        0x1a => Some(Kind::Int64),
        _ => None,
    }
}

/// The values of a feature that has a kind.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub(crate) kind: Kind,
    /// Packed numbers, or the [`item`]s of a list of byte strings. Empty if there are no values.
    pub(crate) bytes: &'a [u8],
}

/// The values of a feature, which must not be empty: an empty one has no kind.
#[inline(always)]
pub(crate) fn values(mut feature: &[u8]) -> Option<Values<'_>> {
    let (tag, mut list) = any_field(&mut feature)?;
    let kind = kind_of(tag)?;
    let bytes =
        if kind == Kind::Bytes || list.is_empty() { std::mem::take(&mut list) } else { item(&mut list)? };
    (feature.is_empty() && list.is_empty()).then_some(Values { kind, bytes })
}
