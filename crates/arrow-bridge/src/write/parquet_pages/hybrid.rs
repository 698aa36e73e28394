//! Parquet's hybrid of run-length encoding and bit-packing, for levels and dictionary indices.

use tfarrow_core::wire::put_varint;

/// Values are packed this many at a time.
const GROUP: usize = 8;

/// How many bits hold `greatest`. Past 16 the number is even, so that half a group fills whole bytes.
pub(super) fn width_for(greatest: u32) -> usize {
    let bits = (u32::BITS - greatest.leading_zeros()).max(1) as usize;
    if bits > 16 { bits.next_multiple_of(2) } else { bits }
}

/// Appends `values`, each of which fits in `width` bits. That is from [`width_for`].
pub(super) fn encode<T: Copy + Default + Eq + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
    // A shorter run takes more bytes than packing it would.
    let least_run = (32 / width).max(GROUP);
    let (mut unwritten, mut next) = (0, 0);
    while let Some(group) = values[next..].first_chunk::<GROUP>() {
        let run = if *group == [group[0]; GROUP] { run_length(&values[next..]) } else { 0 };
        if run < least_run {
            next += GROUP;
            continue;
        }
        pack(&values[unwritten..next], width, out);
        put_varint(out, (run as u64) << 1);
        out.extend_from_slice(&group[0].into().to_le_bytes()[..width.div_ceil(8)]);
        next += run;
        unwritten = next;
    }
    pack(&values[unwritten..], width, out);
}

fn run_length<T: Copy + Eq>(values: &[T]) -> usize {
    let first = values[0];
    let groups = values.as_chunks::<GROUP>().0.iter().take_while(|group| **group == [first; GROUP]).count();
    groups * GROUP + values[groups * GROUP..].iter().take_while(|value| **value == first).count()
}

/// Only the last values of a page may be short of a group: zeros fill it.
fn pack<T: Copy + Default + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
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
        let (low, high) = group.split_at(GROUP / 2);
        if width <= 16 {
            let join = |half: &[T]| half.iter().rfold(0, |bits: u64, &value| bits << width | value.into());
            store(nth * width, u128::from(join(low)) | u128::from(join(high)) << (4 * width));
        } else {
            let join = |half: &[T]| {
                half.iter().rfold(0, |bits: u128, &value| bits << width | u128::from(value.into()))
            };
            store(nth * width, join(low));
            store(nth * width + width / 2, join(high));
        }
    }
    out.truncate(start + count * width);
}
