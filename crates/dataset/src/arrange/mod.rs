//! Picks rows by number or by chance, and shuffles or groups them, in one pass over a stream of any length.

mod group;
mod sort;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};

pub(crate) use group::{Cutter, Group, Grouper};
pub(crate) use sort::Sorter;

use crate::chance::{Amount, Bound, Keys, Smallest};
use crate::spool::{Room, Spool, compact};
use crate::{Result, RowNumbers, Selection};

/// Batches in order, up to the first error.
pub(crate) type Stream<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// The stream that `start` makes, once its first batch is asked for.
pub(crate) fn lazily<'a>(start: impl FnOnce() -> Result<Stream<'a>> + 'a) -> Stream<'a> {
    let start = move || start().unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
    let mut has_failed = false;
    Box::new(
        std::iter::once_with(start)
            .flatten()
            .take_while(move |batch| !std::mem::replace(&mut has_failed, batch.is_err())),
    )
}

/// What `selection` wants of `rows`, which are those that pass its filter.
pub(crate) fn arrange<'a>(
    mut rows: Stream<'a>,
    schema: &SchemaRef,
    selection: &Selection,
    room: &Room,
    threads: usize,
) -> Result<Stream<'a>> {
    let (keyed, keys) = (Keyed::new(schema), Keys::for_sample(selection.seed));
    if let Some(numbers) = &selection.rows {
        rows = pick(rows, numbers, &keyed, Sorter::new(&keyed.0, room, threads))?;
    }
    match selection.sample.map(|sample| sample.0) {
        Some(Amount::Share(bound)) => rows = Box::new(keep_within(rows, keys, bound, 0)),
        Some(Amount::Rows(wanted)) => rows = keep_smallest(rows, keys, wanted, keyed.clone(), room)?,
        None => {}
    }
    if selection.shuffle {
        let (mut sorter, keys) = (Sorter::new(&keyed.0, room, threads), Keys::for_shuffle(selection.seed));
        for batch in numbered(rows, 0) {
            let (batch, numbers) = batch?;
            sorter.push(keyed.add(&batch, numbers.map(|row| keys.of(row)).collect())?)?;
        }
        rows = Box::new(sorter.finish()?.map(|batch| without_keys(&batch?)));
    }
    Ok(limited(rows, selection.limit.unwrap_or(u64::MAX)))
}

/// Each batch with the numbers of its rows.
fn numbered(
    rows: impl Iterator<Item = Result<RecordBatch>>,
    mut next: u64,
) -> impl Iterator<Item = Result<(RecordBatch, std::ops::Range<u64>)>> {
    rows.map(move |batch| {
        let (batch, first) = (batch?, next);
        next += batch.num_rows() as u64;
        Ok((batch, first..next))
    })
}

/// The rows whose keys `bound` admits. The first has the number `first_row`.
pub(crate) fn keep_within(
    rows: impl Iterator<Item = Result<RecordBatch>>,
    keys: Keys,
    bound: Bound,
    first_row: u64,
) -> impl Iterator<Item = Result<RecordBatch>> {
    numbered(rows, first_row).map(move |batch| {
        let (batch, numbers) = batch?;
        let keep: Vec<_> = numbers.map(|row| bound.admits(keys.of(row))).collect();
        compact(&filter_record_batch(&batch, &keep.into())?)
    })
}

/// A row waits if its key is among the smallest so far. Of n rows, about `wanted * (1 + ln(n / wanted))` do.
fn keep_smallest<'a>(
    rows: Stream<'a>,
    keys: Keys,
    wanted: u64,
    keyed: Keyed,
    room: &Room,
) -> Result<Stream<'a>> {
    let (mut smallest, mut waiting) = (Smallest::new(wanted), Spool::new(&keyed.0, room)?);
    for batch in numbered(rows, 0) {
        let (batch, numbers) = batch?;
        let own_keys: Vec<_> = numbers.map(|row| keys.of(row)).collect();
        let keep: Vec<_> = own_keys.iter().map(|key| smallest.offer(*key)).collect();
        if keep.contains(&true) {
            waiting.push(&filter_record_batch(&keyed.add(&batch, own_keys)?, &keep.into())?)?;
        }
    }
    let bound = smallest.bound();
    Ok(Box::new(waiting.replay()?.map(move |batch| {
        let batch = batch?;
        let keep = BooleanArray::from_unary(keys_of(&batch), |key| bound.admits(key));
        without_keys(&filter_record_batch(&batch, &keep)?)
    })))
}

/// A row's key is its place among `numbers`, spread over all keys.
fn pick<'a>(rows: Stream<'a>, numbers: &RowNumbers, keyed: &Keyed, mut sorter: Sorter) -> Result<Stream<'a>> {
    let spacing = u64::MAX / numbers.count().max(1);
    let mut next_place = 0u64;
    let with_place = |run: &RangeInclusive<u64>| {
        let place = next_place;
        next_place = place.saturating_add(run.end() - run.start()).saturating_add(1);
        (run.clone(), place)
    };
    let mut later: Vec<_> = numbers.0.iter().map(with_place).collect();
    later.sort_by_key(|(run, _)| std::cmp::Reverse(*run.start()));
    let (mut begun, mut count) = (Vec::new(), 0);
    for batch in numbered(rows, 0) {
        let (batch, own) = batch?;
        begun.extend(std::iter::from_fn(|| later.pop_if(|(run, _)| *run.start() < own.end)));
        let (mut positions, mut keys) = (Vec::new(), Vec::new());
        for (run, place) in &begun {
            for row in own.start.max(*run.start())..own.end.min(run.end().saturating_add(1)) {
                positions.push(row - own.start);
                keys.push(place.wrapping_add(row - run.start()).wrapping_mul(spacing));
            }
        }
        if !positions.is_empty() {
            // A batch of no columns cannot be taken from, so it gets the column for its keys first.
            let batch = keyed.add(&batch, vec![0; batch.num_rows()])?;
            let picked = without_keys(&take_record_batch(&batch, &UInt64Array::from(positions))?)?;
            sorter.push(keyed.add(&compact(&picked)?, keys)?)?;
        }
        begun.retain(|(run, _)| *run.end() >= own.end);
        count = own.end;
    }
    numbers.check(count)?;
    Ok(Box::new(sorter.finish()?.map(|batch| without_keys(&batch?))))
}

fn limited(mut rows: Stream<'_>, mut rows_left: u64) -> Stream<'_> {
    Box::new(std::iter::from_fn(move || {
        let batch = (rows_left > 0).then(|| rows.next())??;
        Some(batch.map(|batch| {
            let count = rows_left.min(batch.num_rows() as u64);
            rows_left -= count;
            batch.slice(0, count as usize)
        }))
    }))
}

/// The schema of rows that have their key as a last column.
#[derive(Clone)]
struct Keyed(SchemaRef);

impl Keyed {
    fn new(schema: &Schema) -> Self {
        let key = Arc::new(Field::new("key", DataType::UInt64, false));
        Self(Arc::new(Schema::new(schema.fields().iter().cloned().chain([key]).collect::<Vec<_>>())))
    }

    fn add(&self, batch: &RecordBatch, keys: Vec<u64>) -> Result<RecordBatch> {
        let columns = batch.columns().iter().cloned().chain([Arc::new(UInt64Array::from(keys)) as _]);
        Ok(RecordBatch::try_new(Arc::clone(&self.0), columns.collect())?)
    }
}

fn keys_of(batch: &RecordBatch) -> &UInt64Array {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>()
}

fn without_keys(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(batch.project(&(0..batch.num_columns() - 1).collect::<Vec<_>>())?)
}
