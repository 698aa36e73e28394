//! Lays records out a column at a time: one pass for the sizes, and one for the bytes.
//!
//! So the work is for each value that is present, and no length is ever patched or moved.

use std::ops::Range;

use arrow::array::{Array, AsArray, LargeBinaryArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Int64Type};
use tfarrow_core::Kind;
use tfarrow_core::wire::{self, tag};

use super::store::Stored;

pub(super) const MAX_PAYLOAD: usize = i32::MAX as usize;
pub(super) const TOO_LARGE: &str = "the record would be larger than 2 GiB, which is protobuf's limit";

#[inline(always)]
fn varint_size(value: u64) -> usize {
    ((value | 1).ilog2() as usize * 9 + 73) / 64
}

/// Of a length-delimited field with a one-byte tag.
#[inline(always)]
fn field_size(content: usize) -> usize {
    1 + varint_size(content as u64) + content
}

/// Fills a buffer that has been sized for what is put into it.
struct Cursor<'a> {
    out: &'a mut [u8],
    at: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.out[self.at..self.at + bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    #[inline(always)]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    #[inline(always)]
    fn open_field(&mut self, number: u8, size: usize) {
        if size < 0x80 {
            return self.put(&[tag(number), size as u8]);
        }
        self.put(&[tag(number)]);
        self.put_varint(size as u64);
    }
}

#[inline(always)]
fn are_one_byte(integers: &[i64; 8]) -> bool {
    integers.iter().fold(0, |all, integer| all | integer.cast_unsigned()) < 0x80
}

enum Values<'a> {
    Int64(&'a [i64]),
    Float(&'a [f32]),
    Bytes(&'a LargeBinaryArray),
}

/// The features of one column, one for each row or step.
struct Features<'a> {
    values: Values<'a>,
    offsets: Option<&'a [i64]>,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> Features<'a> {
    fn new(stored: &'a Stored<'_>) -> Self {
        let values = match stored.values.data_type() {
            DataType::Int64 => Values::Int64(stored.values.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Values::Float(stored.values.as_primitive::<Float32Type>().values()),
            _ => Values::Bytes(stored.values.as_binary()),
        };
        match &stored.lists {
            Some(lists) => Self { values, offsets: Some(&lists.offsets), nulls: lists.nulls.as_ref() },
            None => Self { values, offsets: None, nulls: stored.values.nulls() },
        }
    }

    #[inline(always)]
    fn range(&self, slot: usize) -> Range<usize> {
        self.offsets.map_or(slot..slot + 1, |offsets| offsets[slot] as usize..offsets[slot + 1] as usize)
    }

    #[inline(always)]
    fn has(&self, slot: usize) -> bool {
        self.nulls.is_none_or(|nulls| nulls.is_valid(slot))
    }

    /// The size of the packed numbers, or of the strings with their tags.
    #[inline(always)]
    fn content_size(&self, slot: usize) -> usize {
        let range = self.range(slot);
        let sizes = |integers: &[i64]| {
            integers.iter().map(|integer| varint_size(integer.cast_unsigned())).sum::<usize>()
        };
        match self.values {
            Values::Int64(integers) => {
                let (eights, rest) = integers[range].as_chunks();
                eights.iter().map(|eight| if are_one_byte(eight) { 8 } else { sizes(eight) }).sum::<usize>()
                    + sizes(rest)
            }
            Values::Float(_) => 4 * range.len(),
            Values::Bytes(strings) => range.map(|at| field_size(strings.value_length(at) as usize)).sum(),
        }
    }

    #[inline(always)]
    fn list_size(&self, content: usize) -> usize {
        if content == 0 || matches!(self.values, Values::Bytes(_)) { content } else { field_size(content) }
    }

    #[inline(always)]
    fn feature_size(&self, content: usize) -> usize {
        field_size(self.list_size(content))
    }

    #[inline(always)]
    fn put(&self, slot: usize, content: usize, cursor: &mut Cursor<'_>) {
        let kind = match self.values {
            Values::Int64(_) => Kind::Int64,
            Values::Float(_) => Kind::Float,
            Values::Bytes(_) => Kind::Bytes,
        };
        cursor.open_field(kind as u8, self.list_size(content));
        if kind != Kind::Bytes && content > 0 {
            cursor.open_field(1, content);
        }
        let range = self.range(slot);
        match self.values {
            Values::Int64(integers) => {
                let (eights, rest) = integers[range].as_chunks();
                for eight in eights {
                    match are_one_byte(eight) {
                        true => cursor.put(&eight.map(|integer| integer as u8)),
                        false => eight.iter().for_each(|integer| cursor.put_varint(integer.cast_unsigned())),
                    }
                }
                rest.iter().for_each(|integer| cursor.put_varint(integer.cast_unsigned()));
            }
            Values::Float(floats) => {
                let out = cursor.out[cursor.at..cursor.at + content].as_chunks_mut().0;
                out.iter_mut().zip(&floats[range]).for_each(|(bytes, float)| *bytes = float.to_le_bytes());
                cursor.at += content;
            }
            Values::Bytes(strings) => range.map(|at| strings.value(at)).for_each(|string| {
                cursor.open_field(1, string.len());
                cursor.put(string);
            }),
        }
    }
}

#[inline(always)]
fn for_each_present(nulls: Option<&NullBuffer>, rows: usize, visit: impl FnMut(usize)) {
    match nulls {
        Some(nulls) => nulls.valid_indices().for_each(visit),
        None => (0..rows).for_each(visit),
    }
}

/// The records of all the rows, framed. Fails with a row that is too large.
pub(super) fn records(columns: &[Stored<'_>], rows: usize, is_sequence: bool) -> Result<Vec<u8>, usize> {
    // For each row, the sizes of its two maps, and later where their next entries go.
    let (mut maps, mut sizes) = (vec![[0; 2]; rows], Vec::new());
    columns.iter().for_each(|column| measure(column, &mut maps, &mut sizes));
    let payload_size =
        |[context, lists]: [usize; 2]| field_size(context) + if is_sequence { field_size(lists) } else { 0 };
    let payloads: Vec<_> = maps.iter().copied().map(payload_size).collect();
    if let Some(row) = payloads.iter().position(|&size| size > MAX_PAYLOAD) {
        return Err(row);
    }

    let mut out = vec![0; payloads.iter().map(|size| size + wire::FRAMING).sum()];
    let mut cursor = Cursor { out: &mut out, at: 0 };
    for (maps, size) in maps.iter_mut().zip(&payloads) {
        let end = cursor.at + size + wire::FRAMING;
        cursor.at += wire::PAYLOAD_START;
        for (number, map) in (1..).zip(&mut maps[..1 + usize::from(is_sequence)]) {
            cursor.open_field(number, *map);
            cursor.at += std::mem::replace(map, cursor.at);
        }
        cursor.at = end;
    }
    let mut sizes = sizes.into_iter();
    columns.iter().for_each(|column| fill(column, &mut maps, &mut || sizes.next().unwrap_or(0), &mut cursor));
    let mut rest = &mut out[..];
    payloads.iter().filter_map(|size| rest.split_off_mut(..size + wire::FRAMING)).for_each(wire::seal_record);
    Ok(out)
}

/// Adds the column's entries to `maps`, and notes in `sizes` what [`fill`] would have to work out again.
fn measure(column: &Stored<'_>, maps: &mut [[usize; 2]], sizes: &mut Vec<usize>) {
    let (features, key) = (Features::new(column), field_size(column.key.len()));
    let Some(steps) = &column.steps else {
        return for_each_present(features.nulls, maps.len(), |row| {
            let content = features.content_size(row);
            sizes.push(content);
            maps[row][0] += field_size(key + field_size(features.feature_size(content)));
        });
    };
    for_each_present(steps.nulls.as_ref(), maps.len(), |row| {
        let list = sizes.len();
        sizes.push(0);
        for step in steps.offsets[row] as usize..steps.offsets[row + 1] as usize {
            let content = features.has(step).then(|| features.content_size(step));
            sizes.extend(content);
            sizes[list] += field_size(content.map_or(0, |content| features.feature_size(content)));
        }
        maps[row][1] += field_size(key + field_size(sizes[list]));
    });
}

fn fill(
    column: &Stored<'_>,
    maps: &mut [[usize; 2]],
    next_size: &mut impl FnMut() -> usize,
    cursor: &mut Cursor<'_>,
) {
    let (features, key) = (Features::new(column), column.key.as_bytes());
    let open_entry = |cursor: &mut Cursor<'_>, value: usize| {
        cursor.open_field(1, field_size(key.len()) + field_size(value));
        cursor.open_field(1, key.len());
        cursor.put(key);
        cursor.open_field(2, value);
    };
    let Some(steps) = &column.steps else {
        return for_each_present(features.nulls, maps.len(), |row| {
            let content = next_size();
            cursor.at = maps[row][0];
            open_entry(cursor, features.feature_size(content));
            features.put(row, content, cursor);
            maps[row][0] = cursor.at;
        });
    };
    for_each_present(steps.nulls.as_ref(), maps.len(), |row| {
        cursor.at = maps[row][1];
        open_entry(cursor, next_size());
        for step in steps.offsets[row] as usize..steps.offsets[row + 1] as usize {
            // A NULL step is a feature with no kind.
            let content = features.has(step).then(&mut *next_size);
            cursor.open_field(1, content.map_or(0, |content| features.feature_size(content)));
            content.into_iter().for_each(|content| features.put(step, content, cursor));
        }
        maps[row][1] = cursor.at;
    });
}
