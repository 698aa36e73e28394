//! What the value of one entry shows of its feature.

use tfarrow_core::Kind;

use super::compact::{self, Section, Values};
use super::shape::{Length, Quirk, Seen, fits_float64};
use crate::{short, varint};

/// `None` if it is not compact.
#[inline(always)]
pub(super) fn observe(section: Section, mut value: &[u8], numbers: &mut Vec<i64>) -> Option<Seen> {
    let mut seen = Seen::default();
    match section {
        Section::Context => observe_feature(value, &mut seen, numbers)?,
        Section::Lists => {
            while !value.is_empty() {
                observe_feature(compact::item(&mut value)?, &mut seen, numbers)?;
            }
        }
    }
    Some(seen)
}

/// Most features are one float, a few small integers or one short word.
#[inline(always)]
pub(super) fn simple_feature(feature: &[u8]) -> Option<Seen> {
    let (kind, content) = compact::sole_item(feature)?;
    let mut seen = Seen::default();
    match (kind, content) {
        (Kind::Bytes, word) if !word.is_empty() && short::is_printable(word) => {
            seen.bytes = 2 + word.len() as u64;
            seen.strings = 1;
            seen.control_votes = -1;
        }
        (Kind::Float, [_, _, _, _]) => seen.bytes = 4,
        (Kind::Int64, [0..0x80]) => seen.bytes = 8,
        (Kind::Int64, [earlier @ .., 0..0x80]) if !may_have_long_value(content) => {
            seen.bytes = 8 * content.len() as u64;
            if earlier.iter().any(|byte| *byte < 0x80) {
                seen.add_list(kind, Length::Many);
                return Some(seen);
            }
        }
        _ => return None,
    }
    seen.add_list(kind, Length::One);
    Some(seen)
}

#[inline(always)]
fn observe_feature(feature: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<()> {
    if let Some(simple) = simple_feature(feature) {
        seen.merge(&simple);
        return Some(());
    }
    if feature.is_empty() {
        return Some(());
    }
    let Values { kind, bytes } = compact::values(feature)?;
    let has_many = match kind {
        _ if bytes.is_empty() => false,
        Kind::Bytes => observe_strings(bytes, seen)? > 1,
        Kind::Float => bytes.len().is_multiple_of(4).then_some(bytes.len() > 4)?,
        Kind::Int64 => observe_integers(bytes, seen, numbers)?,
    };
    let length = match has_many {
        true => Length::Many,
        false if bytes.is_empty() => Length::Empty,
        false => Length::One,
    };
    seen.add_list(kind, length);
    seen.bytes += bytes.len() as u64 * if kind == Kind::Int64 { 8 } else { 1 };
    Some(())
}

/// Returns the number of values.
#[inline(always)]
fn observe_strings(mut list: &[u8], seen: &mut Seen) -> Option<usize> {
    let mut count = 0;
    let mut is_text = true;
    while !list.is_empty() {
        let value = compact::item(&mut list)?;
        count += 1;
        seen.strings += 1;
        if value.is_empty() || !is_text {
            continue;
        }
        if value.len() <= 32 && short::is_printable(value) {
            seen.control_votes -= 1;
        } else if !is_utf8(value) {
            seen.invalid_utf8 = true;
            is_text = false;
            seen.quirks[Quirk::NotText as usize] += 1;
        } else {
            let is_control = |byte: u8| byte.is_ascii_control() & !matches!(byte, b'\t' | b'\n' | b'\r');
            seen.control_votes +=
                if value.iter().fold(false, |any, &byte| any | is_control(byte)) { 1 } else { -1 };
        }
    }
    Some(count)
}

/// Most binary values give themselves away in their first bytes, sooner than a vector's worth is checked.
#[inline(always)]
fn is_utf8(value: &[u8]) -> bool {
    let start = &value[..value.len().min(16)];
    // An error with no length is a character that goes on past the start.
    let starts_badly = str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    !starts_badly && simdutf8::compat::from_utf8(value).is_ok()
}

/// Returns whether there is more than one value. `packed` is not empty.
#[inline(always)]
fn observe_integers(packed: &[u8], seen: &mut Seen, numbers: &mut Vec<i64>) -> Option<bool> {
    let (last, earlier) = packed.split_last()?;
    if *last >= 0x80 || may_have_long_value(packed) {
        numbers.clear();
        varint::decode(packed, numbers).ok()?;
        seen.beyond_float64 |= !numbers.iter().copied().all(fits_float64);
    }
    Some(earlier.iter().any(|byte| *byte < 0x80))
}

/// A value that is too long, or too large for a float64, has seven continuation bits in a row.
/// Those cover one whole word of `packed`, so nearly all lists need no decoding.
#[inline(always)]
fn may_have_long_value(packed: &[u8]) -> bool {
    let is_continued = |word: &[u8; 4]| u32::from_ne_bytes(*word) & 0x8080_8080 == 0x8080_8080;
    packed.len() >= 8 && packed.as_chunks().0.iter().fold(false, |any, word| any | is_continued(word))
}
