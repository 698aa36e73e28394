//! The bytes of a feature's values, and the cursor that they are written with.

use std::ops::Range;

use arrow::array::LargeBinaryArray;
use tfarrow_core::Kind;
use tfarrow_core::wire::tag;

use crate::short;

#[inline(always)]
fn varint_size(value: u64) -> usize {
    ((value | 1).ilog2() as usize * 9 + 73) / 64
}

/// Of a length-delimited field with a one-byte tag.
#[inline(always)]
pub(super) fn field_size(content: usize) -> usize {
    if content < 0x80 { 2 + content } else { 1 + varint_size(content as u64) + content }
}

/// The rest of a buffer that has been sized for what is put into it.
pub(super) struct Cursor<'a>(pub(super) &'a mut [u8]);

impl<'a> Cursor<'a> {
    /// Moves past `count` bytes, and leaves them to the caller.
    #[inline(always)]
    pub(super) fn take(&mut self, count: usize) -> &'a mut [u8] {
        let taken;
        (taken, self.0) = std::mem::take(&mut self.0).split_at_mut(count);
        taken
    }

    #[inline(always)]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        short::copy(self.take(bytes.len()), bytes);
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
    pub(super) fn open_field(&mut self, number: u8, size: usize) {
        if size < 0x80 {
            return self.put(&[tag(number), size as u8]);
        }
        self.put(&[tag(number)]);
        self.put_varint(size as u64);
    }
}

/// The values of all the features in a column, end to end.
pub(super) trait Values: Copy {
    const KIND: Kind;

    /// The size of the packed numbers, or of the strings with their tags.
    fn size(self, range: Range<usize>) -> usize;

    /// Fills `out`, which has that size.
    fn put(self, range: Range<usize>, out: Cursor<'_>);
}

impl Values for &[f32] {
    const KIND: Kind = Kind::Float;

    #[inline(always)]
    fn size(self, range: Range<usize>) -> usize {
        4 * range.len()
    }

    #[inline(always)]
    fn put(self, range: Range<usize>, mut out: Cursor<'_>) {
        match &self[range] {
            [only] => out.put(&only.to_le_bytes()),
            floats => {
                let places = out.0.as_chunks_mut().0.iter_mut();
                places.zip(floats).for_each(|(bytes, float)| *bytes = float.to_le_bytes());
            }
        }
    }
}

impl Values for &LargeBinaryArray {
    const KIND: Kind = Kind::Bytes;

    #[inline(always)]
    fn size(self, range: Range<usize>) -> usize {
        match &self.value_offsets()[range.start..=range.end] {
            [start, end] => field_size((end - start) as usize),
            offsets => offsets.windows(2).map(|ends| field_size((ends[1] - ends[0]) as usize)).sum(),
        }
    }

    #[inline(always)]
    fn put(self, range: Range<usize>, mut out: Cursor<'_>) {
        for string in range.map(|at| self.value(at)) {
            out.open_field(1, string.len());
            out.put(string);
        }
    }
}

/// Long lists are looked at this many integers at a time. Where all are small, their sizes take no branch.
const GROUP: usize = 16;
/// Integers below this take at most four bytes.
const SMALL: u64 = 1 << 28;

#[inline(always)]
fn all_bits(group: &[i64; GROUP]) -> u64 {
    group.iter().fold(0, |all, integer| all | integer.cast_unsigned())
}

/// The varint of a small integer, as its bytes in a word and their number.
#[inline(always)]
fn small_varint(value: i32) -> (i32, i32) {
    let digits = value & 0x7f | value << 1 & 0x7f00 | value << 2 & 0x7f_0000 | value << 3 & 0x7f00_0000;
    let second = i32::from(value >= 1 << 7);
    let third = i32::from(value >= 1 << 14);
    let fourth = i32::from(value >= 1 << 21);
    (digits | second << 7 | third << 15 | fourth << 23, 1 + second + third + fourth)
}

#[inline(always)]
fn size_of_each(integers: &[i64]) -> usize {
    integers.iter().map(|integer| varint_size(integer.cast_unsigned())).sum()
}

#[inline(always)]
fn put_each(integers: &[i64], out: &mut Cursor<'_>) {
    for integer in integers {
        out.put_varint(integer.cast_unsigned());
    }
}

#[inline(always)]
fn size_in_groups(integers: &[i64]) -> usize {
    let (groups, rest) = integers.as_chunks();
    let mut size = size_of_each(rest);
    for group in groups {
        size += match all_bits(group) {
            ..0x80 => GROUP,
            0x80..SMALL => group.iter().map(|integer| small_varint(*integer as i32).1).sum::<i32>() as usize,
            _ => size_of_each(group),
        };
    }
    size
}

#[inline(always)]
fn put_in_groups(integers: &[i64], mut out: Cursor<'_>) {
    let (groups, rest) = integers.as_chunks();
    for group in groups {
        match (all_bits(group), out.0.first_chunk_mut::<{ 4 * GROUP + 4 }>()) {
            (..0x80, _) => {
                for (byte, integer) in out.take(GROUP).iter_mut().zip(group) {
                    *byte = *integer as u8;
                }
            }
            (0x80..SMALL, Some(room)) => {
                let mut words = [0; GROUP];
                let mut sizes = [0; GROUP];
                for nth in 0..GROUP {
                    (words[nth], sizes[nth]) = small_varint(group[nth] as i32);
                }
                // Each store is of four bytes, and the next overwrites what was too much.
                let mut at = 0;
                for (word, size) in words.iter().zip(&sizes) {
                    room[at % (4 * GROUP)..][..4].copy_from_slice(&word.to_le_bytes());
                    at += *size as usize;
                }
                out.take(at);
            }
            _ => put_each(group, &mut out),
        }
    }
    put_each(rest, &mut out);
}

/// The same loops, compiled for wider vectors.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::Cursor;

    #[target_feature(enable = "avx2")]
    pub(super) fn size_in_groups(integers: &[i64]) -> usize {
        super::size_in_groups(integers)
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn put_in_groups(integers: &[i64], out: Cursor<'_>) {
        super::put_in_groups(integers, out);
    }
}

#[allow(unsafe_code)]
impl Values for &[i64] {
    const KIND: Kind = Kind::Int64;

    #[inline(always)]
    fn size(self, range: Range<usize>) -> usize {
        let integers = &self[range];
        #[cfg(target_arch = "x86_64")]
        if integers.len() >= GROUP && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature, as was just checked.
            return unsafe { avx2::size_in_groups(integers) };
        }
        size_in_groups(integers)
    }

    #[inline(always)]
    fn put(self, range: Range<usize>, out: Cursor<'_>) {
        let integers = &self[range];
        #[cfg(target_arch = "x86_64")]
        if integers.len() >= GROUP && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature, as was just checked.
            return unsafe { avx2::put_in_groups(integers, out) };
        }
        put_in_groups(integers, out);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::encoding::encode_varint;

    use super::*;

    /// Runs of integers of up to some width, so that every branch meets every other.
    fn integers() -> impl Strategy<Value = Vec<i64>> {
        let run = prop::sample::select(&[7_u32, 8, 14, 21, 28, 29, 64][..]).prop_flat_map(|bits| {
            vec((any::<u64>(), 0..bits).prop_map(move |(value, less)| value >> (64 - bits) >> less), 0..70)
        });
        vec(run, 0..5).prop_map(|runs| runs.concat().into_iter().map(u64::cast_signed).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn both_paths_encode_integers_as_prost_does(integers in integers()) {
            let mut expected = Vec::new();
            for integer in &integers { encode_varint(integer.cast_unsigned(), &mut expected); }
            let mut chosen = vec![0; Values::size(&integers[..], 0..integers.len())];
            Values::put(&integers[..], 0..integers.len(), Cursor(&mut chosen));
            let mut portable = vec![0; size_in_groups(&integers)];
            put_in_groups(&integers, Cursor(&mut portable));
            prop_assert_eq!(&chosen, &expected);
            prop_assert_eq!(&portable, &expected);
        }
    }
}
