//! Chooses and orders the rows of a stream by their numbers, in one pass and in bounded memory.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use tfarrow_bridge::dictionaries::interleave_rows;

use super::sort::{Keyed, keys_of, without_keys};
use super::{Sorter, Spill, SpillDir, compact};
use crate::plan::Pick;
use crate::plan::random::{Amount, Keys, Smallest};
use crate::source::BatchIter;
use crate::{Result, RowNumbers};

pub(super) fn pick(
    rows: BatchIter,
    schema: &Schema,
    wanted: &Pick,
    dir: &SpillDir,
    threads: usize,
) -> Result<BatchIter> {
    let keyed = Keyed::new(schema);
    match wanted {
        Pick::Numbers(numbers) => by_numbers(rows, numbers, &keyed, Sorter::new(&keyed.0, dir, threads)),
        Pick::Sample { sample, seed } => {
            let keys = Keys::for_sample(*seed);
            match sample.0 {
                Amount::Share(bound) => Ok(keep_numbers(rows, 0, move |row| bound.admits(keys.of(row)))),
                Amount::Rows(count) => keep_smallest(rows, keys, count, &keyed, dir),
            }
        }
    }
}

pub(super) fn shuffle(
    rows: BatchIter,
    schema: &Schema,
    seed: u64,
    limit: Option<u64>,
    dir: &SpillDir,
    threads: usize,
) -> Result<BatchIter> {
    let keyed = Keyed::new(schema);
    let keys = Keys::for_shuffle(seed);
    let mut sorter = Sorter::new(&keyed.0, dir, threads);
    let mut smallest = limit.map(Smallest::new);
    for batch in numbered(rows, 0) {
        let (batch, numbers) = batch?;
        let batch = keyed.add(&batch, numbers.map(|row| keys.of(row)).collect())?;
        sorter.push(match &mut smallest {
            Some(smallest) => among_smallest(&batch, smallest)?,
            None => batch,
        })?;
    }
    let sorted = Box::new(sorter.finish()?.map(|batch| without_keys(&batch?)));
    Ok(limited(sorted, Arc::new(AtomicU64::new(limit.unwrap_or(u64::MAX)))))
}

/// Each batch with the numbers of its rows.
fn numbered(rows: BatchIter, mut next: u64) -> impl Iterator<Item = Result<(RecordBatch, Range<u64>)>> {
    rows.map(move |batch| {
        let batch = batch?;
        let first = next;
        next += batch.num_rows() as u64;
        Ok((batch, first..next))
    })
}

/// The rows whose numbers are wanted. The first has the number `first_row`.
pub(super) fn keep_numbers(
    rows: BatchIter,
    first_row: u64,
    is_wanted: impl Fn(u64) -> bool + Send + 'static,
) -> BatchIter {
    Box::new(numbered(rows, first_row).map(move |batch| {
        let (batch, numbers) = batch?;
        let keep: Vec<_> = numbers.map(&is_wanted).collect();
        compact(&filter_record_batch(&batch, &keep.into())?)
    }))
}

/// The rows whose keys are among the smallest so far. Of n rows, about `wanted * (1 + ln(n / wanted))` are.
fn among_smallest(keyed: &RecordBatch, smallest: &mut Smallest) -> Result<RecordBatch> {
    let keep: Vec<_> = keys_of(keyed).values().iter().map(|key| smallest.offer(*key)).collect();
    compact(&filter_record_batch(keyed, &keep.into())?)
}

fn keep_smallest(
    rows: BatchIter,
    keys: Keys,
    wanted: u64,
    keyed: &Keyed,
    dir: &SpillDir,
) -> Result<BatchIter> {
    let mut smallest = Smallest::new(wanted);
    let mut candidates = Spill::new(&keyed.0, dir)?;
    for batch in numbered(rows, 0) {
        let (batch, numbers) = batch?;
        let batch =
            among_smallest(&keyed.add(&batch, numbers.map(|row| keys.of(row)).collect())?, &mut smallest)?;
        if batch.num_rows() > 0 {
            candidates.push(&batch)?;
        }
    }
    let bound = smallest.bound();
    Ok(Box::new(candidates.replay()?.map(move |batch| {
        let batch = batch?;
        let keep = BooleanArray::from_unary(keys_of(&batch), |key| bound.admits(key));
        without_keys(&filter_record_batch(&batch, &keep)?)
    })))
}

/// A row's key is its place among `numbers`, spread over all keys.
fn by_numbers(rows: BatchIter, numbers: &RowNumbers, keyed: &Keyed, mut sorter: Sorter) -> Result<BatchIter> {
    let spacing = u64::MAX / numbers.count().max(1);
    let mut next_place = 0u64;
    let with_place = |run: &RangeInclusive<u64>| {
        let place = next_place;
        next_place = place.saturating_add(run.end() - run.start()).saturating_add(1);
        (run.clone(), place)
    };
    let mut later: Vec<_> = numbers.0.iter().map(with_place).collect();
    later.sort_by_key(|(run, _)| std::cmp::Reverse(*run.start()));
    let mut begun = Vec::new();
    let mut count = 0;
    for batch in numbered(limited(rows, Arc::new(numbers.needed().into())), 0) {
        let (batch, own) = batch?;
        begun.extend(std::iter::from_fn(|| later.pop_if(|(run, _)| *run.start() < own.end)));
        let mut positions = Vec::new();
        let mut keys = Vec::new();
        for (run, place) in &begun {
            for row in own.start.max(*run.start())..own.end.min(run.end().saturating_add(1)) {
                positions.push((0, (row - own.start) as usize));
                keys.push(place.wrapping_add(row - run.start()).wrapping_mul(spacing));
            }
        }
        if !positions.is_empty() {
            // A batch of no columns cannot be taken from, so it gets the column for its keys first.
            let batch = keyed.add(&batch, vec![0; batch.num_rows()])?;
            let picked = without_keys(&interleave_rows(&[batch], &positions)?)?;
            sorter.push(keyed.add(&compact(&picked)?, keys)?)?;
        }
        begun.retain(|(run, _)| *run.end() >= own.end);
        count = own.end;
    }
    numbers.check(count)?;
    Ok(Box::new(sorter.finish()?.map(|batch| without_keys(&batch?))))
}

/// The first of `rows`, until none are left. Streams that are read in turn can share `rows_left`.
pub(super) fn limited(mut rows: BatchIter, rows_left: Arc<AtomicU64>) -> BatchIter {
    Box::new(std::iter::from_fn(move || {
        let left = rows_left.load(Relaxed);
        if left == 0 {
            return None;
        }
        Some(rows.next()?.map(|batch| {
            let count = left.min(batch.num_rows() as u64);
            rows_left.store(left - count, Relaxed);
            batch.slice(0, count as usize)
        }))
    }))
}
