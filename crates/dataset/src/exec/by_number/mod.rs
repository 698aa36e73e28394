//! The executor that gives any row by its number.

mod locate;
mod numbering;
mod take;
use tfarrow_bridge::dictionaries::interleave_rows;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

pub(super) use locate::count_from_index;
pub(crate) use numbering::Numbering;

use self::take::{Taker, take_members};
use super::operators::passed_on;
use super::unnest::{ItemPlace, OpenedLists};
use super::{Scan, batch_of, derive_columns};
use crate::plan::{Demand, Hidden, Operator, Pipeline, Plan, no_such_row};
use crate::source::Address;
use crate::{Error, Monitor, Result, parallel};

/// Starting a thread is worth it for this much work, in bytes of records.
const THREAD_BYTES: u64 = 512 << 10;
/// Fetching a record costs about as much as this many of its bytes.
const RECORD_BYTES: u64 = 1 << 10;
/// How much is fetched at a time for a stream of rows.
const STEP_BYTES: u64 = 32 << 20;

/// Whether rows can be had by number.
pub(crate) enum Access<T> {
    Possible(T),
    /// They can only be had by reading through the input, for this reason.
    Impossible(Error),
}

/// The rows of a plan, in any order. [`Session::rows`](crate::Session::rows) makes it.
///
/// It holds about 8 bytes for each record. Any number of threads can take rows at once.
pub struct Rows {
    pub(crate) pipeline: Pipeline,
    pub(crate) numbering: Numbering,
    pub(crate) threads: usize,
    scan: Arc<Scan>,
    spare_takers: Mutex<Vec<Taker>>,
}

#[derive(Clone, Copy)]
struct Effort {
    threads: usize,
    /// Whether each thread makes one batch, however large.
    is_one_batch: bool,
}

impl Rows {
    pub(crate) fn new(plan: &Plan, demand: &Demand, threads: usize) -> Result<Access<Self>> {
        let pipeline = Pipeline::for_chosen_rows(plan, demand.clone())?;
        Ok(match Numbering::new(plan, pipeline.request.reads(Hidden::Row), threads)? {
            Access::Possible(numbering) => {
                Access::Possible(Self::with_numbering(pipeline, numbering, threads)?)
            }
            Access::Impossible(why) => Access::Impossible(why),
        })
    }

    /// `pipeline` is [for chosen rows](Pipeline::for_chosen_rows). Nothing is read.
    pub(crate) fn with_numbering(pipeline: Pipeline, numbering: Numbering, threads: usize) -> Result<Self> {
        let scan = Scan::new(&pipeline.table, pipeline.request.clone())?;
        Ok(Self { pipeline, numbering, threads, scan, spare_takers: Mutex::default() })
    }

    /// How many rows there are.
    pub fn len(&self) -> u64 {
        self.numbering.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.pipeline.schema
    }

    /// The rows of these numbers, in this order and in one or more batches. Their checksums are verified.
    ///
    /// Notices go to the monitor of the session that made this.
    pub fn take(&self, numbers: &[u64]) -> Result<Vec<RecordBatch>> {
        self.take_under(&self.pipeline.table.monitor, numbers)
    }

    /// Like [`take`](Self::take), on this thread and in one batch.
    pub(crate) fn take_as_one(&self, numbers: &[u64]) -> Result<RecordBatch> {
        let effort = Effort { threads: 1, is_one_batch: true };
        let mut batches = self.gather(&self.pipeline.table.monitor, numbers, effort)?;
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        Ok(concat_batches(self.schema(), &batches)?)
    }

    /// All the rows in order, a bounded number of bytes at a time.
    pub(crate) fn stream(self: Arc<Self>) -> impl Iterator<Item = Result<RecordBatch>> {
        let row_bytes = self.row_bytes();
        let mut next = 0;
        let steps = std::iter::from_fn(move || {
            let first = next;
            let mut bytes = 0;
            while next < self.len() && bytes < STEP_BYTES {
                bytes += self.stored_bytes(next).max(row_bytes);
                next += 1;
            }
            (first < next).then(|| self.take(&Vec::from_iter(first..next)))
        });
        steps.flat_map(|taken| {
            taken.map_or_else(|error| vec![Err(error)], |batches| batches.into_iter().map(Ok).collect())
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.pipeline.table.files.iter().all(|file| file.is_local())
    }

    /// How many records are read to get that of `row`.
    pub(crate) fn records_in_span(&self, row: u64) -> u64 {
        let records = self.numbering.address_of(row).span.records;
        records.end - records.start
    }

    /// The share of `row` in the bytes of its span.
    pub(crate) fn stored_bytes(&self, row: u64) -> u64 {
        let span = self.numbering.address_of(row).span;
        (span.bytes.end - span.bytes.start) / (span.records.end - span.records.start)
    }

    /// Stands for which records the rows are, and in what order.
    pub(crate) fn picks_digest(&self) -> String {
        self.numbering.picks_digest().to_string()
    }

    /// `error`, with the place of `row`.
    pub(crate) fn blame(&self, row: u64, error: Error) -> Error {
        let address = self.numbering.address_of(row);
        let file = &self.pipeline.table.files[address.file];
        if file.is_bundle() {
            return error.in_file(file.stored()[address.record as usize].name());
        }
        error.at(address.position()).in_file(file.name())
    }

    pub(crate) fn row_bytes(&self) -> u64 {
        let stored = self.pipeline.table.source.record_size().unwrap_or(0);
        self.pipeline.bytes_per_row().max(stored) + RECORD_BYTES
    }

    fn gather(&self, monitor: &Monitor, numbers: &[u64], effort: Effort) -> Result<Vec<RecordBatch>> {
        if let Some(&beyond) = numbers.iter().find(|&&row| row >= self.len()) {
            return Err(no_such_row(beyond, self.len()));
        }
        if !self.numbering.item_positions.is_empty() {
            return self.gather_items(monitor, numbers, effort);
        }
        let records = self.fetch(monitor, numbers, effort)?;
        records.into_iter().map(|batch| derive_columns(&self.pipeline.stages, batch)).collect()
    }

    /// For a plan that unnests. A record is decoded once, however many of its items are wanted.
    fn gather_items(&self, monitor: &Monitor, numbers: &[u64], effort: Effort) -> Result<Vec<RecordBatch>> {
        // For each record, the positions in `numbers` of the rows that are from it.
        let mut uses: Vec<Vec<usize>> = Vec::new();
        let mut known = HashMap::new();
        for (position, &row) in numbers.iter().enumerate() {
            let nth = *known.entry(self.numbering.record_of(row)).or_insert(uses.len());
            if nth == uses.len() {
                uses.push(Vec::new());
            }
            uses[nth].push(position);
        }
        let mut items = Vec::new();
        let mut order = vec![(0, 0); numbers.len()];
        // A record may be far larger than the items that are wanted of it, so only a few are held.
        for uses in uses.chunks((STEP_BYTES / self.row_bytes()).max(1) as usize) {
            let one_row_of_each: Vec<_> = uses.iter().map(|positions| numbers[positions[0]]).collect();
            let mut uses = uses.iter();
            for records in self.fetch(monitor, &one_row_of_each, effort)? {
                let mut wanted = Vec::new();
                for (record, positions) in (0..records.num_rows()).zip(uses.by_ref()) {
                    for &position in positions {
                        order[position] = (items.len(), wanted.len());
                        wanted.push(WantedItem { record, row: numbers[position] });
                    }
                }
                items.push(self.items_of(records, &wanted)?);
            }
        }
        in_order(&items, &order)
    }

    fn items_of(&self, mut batch: RecordBatch, wanted: &[WantedItem]) -> Result<RecordBatch> {
        let mut parents: Vec<_> = wanted.iter().map(|item| item.record).collect();
        let mut item_positions = self.numbering.item_positions.iter();
        for stage in &self.pipeline.stages {
            let is_unnest = matches!(stage.operator, Operator::Unnest(_));
            let Some(positions) = is_unnest.then(|| item_positions.next()).flatten() else {
                batch = passed_on(stage, &batch)?;
                continue;
            };
            let place = |(&row, item): (&usize, &WantedItem)| ItemPlace {
                row,
                position: positions[item.row as usize] as usize,
            };
            let places: Vec<_> = parents.iter().zip(wanted).map(place).collect();
            batch = OpenedLists::new(stage, batch)?.rows_at(stage, &places)?;
            parents = (0..wanted.len()).collect();
        }
        Ok(batch)
    }

    /// The scan's columns of the records that the rows of `numbers` are from.
    fn fetch(&self, monitor: &Monitor, numbers: &[u64], effort: Effort) -> Result<Vec<RecordBatch>> {
        let mut wanted: Vec<_> = numbers.iter().map(|&row| self.numbering.address_of(row)).collect();
        // Records that share a chunk are read together, so that it is unpacked once, and put in order afterwards.
        let shares_chunks =
            wanted.iter().any(|address| address.span.records.end - address.span.records.start > 1);
        let mut places = Vec::new();
        if shares_chunks && !wanted.is_sorted_by_key(Address::span_name) {
            let mut placed: Vec<_> = wanted.into_iter().zip(0..).collect();
            placed.sort_by_key(|(address, _)| address.span_name());
            (wanted, places) = placed.into_iter().unzip();
        }
        let stored = wanted
            .chunk_by(|a, b| a.span_name() == b.span_name())
            .map(|same| same[0].span.bytes.end - same[0].span.bytes.start);
        let work = stored.sum::<u64>() + RECORD_BYTES * wanted.len() as u64;
        let threads = (work / THREAD_BYTES).clamp(1, effort.threads as u64) as usize;
        let parts: Vec<_> = wanted.chunks(wanted.len().div_ceil(threads).max(1)).collect();
        let batches =
            parallel::map(&parts, threads, |part| self.take_part(part, effort.is_one_batch, monitor))?
                .concat();
        if places.is_empty() {
            return Ok(batches);
        }
        let read = batches
            .iter()
            .enumerate()
            .flat_map(|(nth, batch)| (0..batch.num_rows()).map(move |row| (nth, row)));
        let mut order = vec![(0, 0); places.len()];
        for (place, row) in places.into_iter().zip(read) {
            let place: usize = place;
            order[place] = row;
        }
        in_order(&batches, &order)
    }

    fn take_part(
        &self,
        wanted: &[Address],
        is_one_batch: bool,
        monitor: &Monitor,
    ) -> Result<Vec<RecordBatch>> {
        if self.pipeline.table.has_bundles() {
            return take_members(&self.scan, wanted, monitor).map(Vec::from_iter);
        }
        // A forked child may inherit the lock from a thread that it does not have, so nobody waits for it.
        let spare = self.spare_takers.try_lock().ok().and_then(|mut spare| spare.pop());
        let taker = spare.or_else(|| self.scan.decoder().map(Taker::new));
        let mut taker = taker.ok_or_else(|| Error::usage("only records have random access"))?;
        let batches = taker.take(&self.scan, wanted, is_one_batch, monitor)?;
        if let Ok(mut spare) = self.spare_takers.try_lock() {
            spare.push(taker);
        }
        Ok(batches)
    }
}

/// One batch of the rows of `batches` that `order` lists, each by its batch and its position there.
fn in_order(batches: &[RecordBatch], order: &[(usize, usize)]) -> Result<Vec<RecordBatch>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    if first.num_columns() == 0 {
        return Ok(vec![batch_of(first.schema_ref(), Vec::new(), order.len())?]);
    }
    Ok(vec![interleave_rows(batches, order)?])
}

/// A row of a plan that unnests.
struct WantedItem {
    /// Where its record is in a batch.
    record: usize,
    /// Its number.
    row: u64,
}

/// Shared with the Python package; not a stable interface.
#[doc(hidden)]
impl Rows {
    /// Like [`take`](Self::take), with another monitor for notices and for cancelling.
    pub fn take_under(&self, monitor: &Monitor, numbers: &[u64]) -> Result<Vec<RecordBatch>> {
        self.gather(monitor, numbers, Effort { threads: self.threads, is_one_batch: false })
    }

    /// Whether taking `count` rows is over too soon for anybody to want to cancel it.
    pub fn is_quick(&self, count: usize) -> bool {
        let is_local = self.pipeline.table.files.first().is_none_or(|file| file.is_local());
        is_local && (count as u64).saturating_mul(self.row_bytes()) <= 8 * STEP_BYTES
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("len", &self.len()).finish_non_exhaustive()
    }
}
