//! Parquet's hybrid of run-length encoding and bit-packing, for levels and dictionary indices.

use tfarrow_core::wire::put_varint;

/// Values are packed this many at a time.
const GROUP: usize = 8;

/// How many bits hold `greatest`. Past 16 the number is even, so that half a group fills whole bytes.
pub(super) fn width_for(greatest: u32) -> usize {
    let bits = (u32::BITS - greatest.leading_zeros()).max(1) as usize;
    if bits > 16 { bits.next_multiple_of(2) } else { bits }
}

/// A level, or an index in a dictionary.
pub(super) trait Packable: Copy + Default + Eq + Into<u64> {
    /// The bits of a group, end to end. `width` is 16 at most.
    #[inline(always)]
    fn join(group: &[Self; GROUP], width: usize) -> u128 {
        let join = |half: &[Self]| half.iter().rfold(0, |bits: u64, &value| bits << width | value.into());
        let (low, high) = group.split_at(GROUP / 2);
        u128::from(join(low)) | u128::from(join(high)) << (4 * width)
    }
}

impl Packable for u32 {}

impl Packable for u8 {
    /// Closes the gaps between neighbours, then between pairs, then between the halves.
    #[inline(always)]
    fn join(group: &[u8; GROUP], width: usize) -> u128 {
        let close = |bits: u64, lower: u64, gap: usize| bits & lower | (bits & !lower) >> gap;
        let pairs = close(u64::from_le_bytes(*group), 0x00ff_00ff_00ff_00ff, 8 - width);
        let halves = close(pairs, 0x0000_ffff_0000_ffff, 16 - 2 * width);
        close(halves, 0x0000_0000_ffff_ffff, 32 - 4 * width).into()
    }
}

/// Appends `values`, each of which fits in `width` bits. That is from [`width_for`].
pub(super) fn encode<T: Packable>(values: &[T], width: usize, out: &mut Vec<u8>) {
    let done = encode_whole_groups(values, width, out);
    pack(&values[done..], width, out);
}

/// Appends all but the last few of `values`, in such a way that more can follow. Returns how many it took.
pub(super) fn encode_whole_groups<T: Packable>(values: &[T], width: usize, out: &mut Vec<u8>) -> usize {
    // A shorter run takes more bytes than packing it would.
    let least_run = (32 / width).max(GROUP);
    let mut unwritten = 0;
    let mut next = 0;
    while let Some(group) = values[next..].first_chunk::<GROUP>() {
        let run = if *group == [group[0]; GROUP] { run_length(&values[next..]) } else { 0 };
        if run < least_run {
            next += GROUP;
            continue;
        }
        pack(&values[unwritten..next], width, out);
        put_run(group[0], run, width, out);
        next += run;
        unwritten = next;
    }
    pack(&values[unwritten..next], width, out);
    next
}

/// Appends `count` times `value`.
#[inline(always)]
pub(super) fn put_run<T: Packable>(value: T, count: usize, width: usize, out: &mut Vec<u8>) {
    let bytes = value.into().to_le_bytes();
    if count < 0x40 && width <= 8 {
        return out.extend_from_slice(&[(count as u8) << 1, bytes[0]]);
    }
    put_varint(out, (count as u64) << 1);
    out.extend_from_slice(&bytes[..width.div_ceil(8)]);
}

fn run_length<T: Copy + Eq>(values: &[T]) -> usize {
    let first = values[0];
    let groups = values.as_chunks::<GROUP>().0.iter().take_while(|group| **group == [first; GROUP]).count();
    groups * GROUP + values[groups * GROUP..].iter().take_while(|value| **value == first).count()
}

/// Only the last values of a page may be short of a group: zeros fill it.
fn pack<T: Packable>(values: &[T], width: usize, out: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    let (groups, rest) = values.as_chunks::<GROUP>();
    let mut last = [T::default(); GROUP];
    last[..rest.len()].copy_from_slice(rest);
    let count = values.len().div_ceil(GROUP);
    put_varint(out, (count as u64) << 1 | 1);
    // Each store is of 16 bytes, and the next overwrites what was too much.
    let start = out.len();
    out.resize(start + count * width + 16, 0);
    let mut store = |at: usize, bits: u128| out[start + at..][..16].copy_from_slice(&bits.to_le_bytes());
    for (nth, group) in groups.iter().chain([&last]).take(count).enumerate() {
        if width <= 16 {
            store(nth * width, T::join(group, width));
        } else {
            let (low, high) = group.split_at(GROUP / 2);
            let join = |half: &[T]| {
                half.iter().rfold(0, |bits: u128, &value| bits << width | u128::from(value.into()))
            };
            store(nth * width, join(low));
            store(nth * width + width / 2, join(high));
        }
    }
    out.truncate(start + count * width);
}
