//! Sorts rows by keys that are evenly spread, in bounded memory. Rows of one key keep their order.
//!
//! What does not fit is dealt to spills by the leading bits of the keys. Each is then sorted in the same way.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use tfarrow_bridge::gather::interleave;
use tfarrow_bridge::{dictionaries, memory_size};

use super::lazily;
use crate::exec::{Spill, SpillDir, compact};
use crate::parallel::{self, Ahead, Ordered};
use crate::source::{BatchIter, held_bytes};
use crate::{Result, lock};

/// How many bits of a key choose its spill.
const BITS: u32 = 6;
const BATCH_BYTES: usize = 2 << 20;
const BATCH_ROWS: usize = 8192;
/// From this mean length on, runs of neighbouring rows are cheaper to copy whole than row by row.
const LONG_RUN: usize = 32;
/// Values of up to this many bytes share a line of the processor's cache with their neighbours.
const SMALL_VALUE: u64 = 64;

pub(crate) struct Sorter {
    schema: SchemaRef,
    spill_dir: SpillDir,
    threads: usize,
    /// How many leading bits all its keys have in common.
    shared_bits: u32,
    /// Whether many rows have the same key.
    keys_repeat: bool,
    held: Vec<RecordBatch>,
    held_bytes: u64,
    spills: Vec<Mutex<Pile>>,
}

/// The rows whose keys start alike.
struct Pile {
    spill: Spill,
    bytes: u64,
    /// The least and the greatest.
    keys: (u64, u64),
}

/// A row among the held batches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeldRow {
    key: u64,
    batch: u32,
    row: u32,
}

/// Whether a slice of such an array is written without the values of other rows, unlike one of a dictionary or a view.
fn is_cut_cleanly(field: &Field) -> bool {
    use DataType::*;
    let data_type = field.data_type();
    data_type.is_primitive()
        || matches!(data_type, Null | Boolean | Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(_))
        || matches!(data_type, List(_) | LargeList(_) | FixedSizeList(..) | Struct(_))
}

impl Sorter {
    /// The last column of `schema` has the keys.
    pub(crate) fn new(schema: &SchemaRef, spill_dir: &SpillDir, threads: usize) -> Self {
        let schema = schema.clone();
        let spill_dir = spill_dir.clone();
        Self {
            schema,
            spill_dir,
            threads,
            shared_bits: 0,
            keys_repeat: false,
            held: Default::default(),
            held_bytes: 0,
            spills: Default::default(),
        }
    }

    pub(super) fn with_repeating_keys(self) -> Self {
        Self { keys_repeat: true, ..self }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if self.held_bytes > self.spill_dir.monitor.budget.for_sorting() {
            self.deal()?;
        }
        if batch.num_rows() > 0 {
            self.held_bytes += held_bytes(&batch) + (size_of::<HeldRow>() * batch.num_rows()) as u64;
            let earlier = self.held.last().unwrap_or(&batch);
            self.held.push(dictionaries::sharing(&batch, earlier)?);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<BatchIter> {
        if self.spills.is_empty() {
            let mut entries: Vec<_> = self.entries().collect();
            entries.sort_unstable();
            let step = self.batch_rows();
            let batch = move |start: usize, entries: &[HeldRow]| {
                self.gather(&entries[start..entries.len().min(start + step)])
            };
            return Ok(Box::new((0..entries.len()).step_by(step).map(move |start| batch(start, &entries))));
        }
        self.deal()?;
        let Self { schema, spill_dir, threads, shared_bits, keys_repeat, spills, .. } = self;
        let spills: Vec<_> = spills
            .into_iter()
            .map(|pile| pile.into_inner().unwrap_or_else(PoisonError::into_inner))
            .collect();
        let monitor = spill_dir.monitor.clone();
        let spill_bytes = spills.iter().map(|pile| pile.bytes).fold(1, u64::max);
        // As many spills are sorted at once as fit in memory, together with their sorted rows.
        let at_once = (monitor.budget.for_sorting() / (3 * spill_bytes)).min(threads as u64) as usize;
        let sorted = move |Pile { spill, keys: (least, greatest), .. }| {
            let own_threads = if at_once > 1 { 1 } else { threads };
            let mut sorter = Self {
                shared_bits: shared_bits + BITS,
                keys_repeat,
                ..Self::new(&schema, &spill_dir, own_threads)
            };
            lazily(move || {
                if least >= greatest {
                    return Ok(Box::new(spill.replay()?));
                }
                spill.replay()?.try_for_each(|batch| sorter.push(batch?))?;
                sorter.finish()
            })
        };
        if at_once <= 1 {
            return Ok(Box::new(spills.into_iter().flat_map(sorted)));
        }
        let ahead = Ahead {
            threads: at_once,
            job_bytes: spill_bytes,
            item_bytes: BATCH_BYTES as u64,
            weigh: held_bytes,
        };
        Ok(Box::new(Ordered::new(spills.into_iter(), ahead, &monitor, sorted).flatten()))
    }

    fn entries(&self) -> impl Iterator<Item = HeldRow> {
        self.held.iter().zip(0..).flat_map(|(rows, batch)| {
            keys_of(rows).values().iter().zip(0..).map(move |(&key, row)| HeldRow { key, batch, row })
        })
    }

    fn batch_rows(&self) -> usize {
        let rows: usize = self.held.iter().map(RecordBatch::num_rows).sum();
        let bytes: usize = self.held.iter().map(memory_size).sum();
        (BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, BATCH_ROWS)
    }

    fn gather(&self, entries: &[HeldRow]) -> Result<RecordBatch> {
        self.spill_dir.monitor.check_cancelled()?;
        let runs = entries.chunk_by(|a, b| (a.batch, a.row + 1) == (b.batch, b.row));
        if runs.clone().count() * LONG_RUN <= entries.len() {
            let rows_of =
                |run: &[HeldRow]| self.held[run[0].batch as usize].slice(run[0].row as usize, run.len());
            return compact(&concat_batches(&self.schema, &runs.map(rows_of).collect::<Vec<_>>())?);
        }
        let rows: Vec<_> = entries.iter().map(|entry| (entry.batch as usize, entry.row as usize)).collect();
        compact(&dictionaries::interleave_rows(&self.held, &rows)?)
    }

    /// Makes one batch of the held rows, in which each of `shares` is a run.
    ///
    /// It takes a column at a time, which stays in the processor's cache. Gathering share by share
    /// would fetch a line of small values from memory once for each of them.
    fn line_up(&mut self, shares: &mut [Vec<HeldRow>]) -> Result<()> {
        let mut order = Vec::new();
        for (entry, row) in shares.iter_mut().flatten().zip(0..) {
            order.push((entry.batch as usize, entry.row as usize));
            entry.batch = 0;
            entry.row = row;
        }
        let parts_of = |column: usize| self.held.iter().map(|batch| batch.column(column).clone()).collect();
        let columns: Vec<Vec<ArrayRef>> = (0..self.schema.fields().len()).map(parts_of).collect();
        // Each old column is freed as soon as the new one is made.
        self.held.clear();
        let columns = parallel::consume(columns, self.threads, |parts| {
            Ok(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &order)?)
        })?;
        self.held.push(RecordBatch::try_new(self.schema.clone(), columns)?);
        Ok(())
    }

    /// Moves the held rows to the spills.
    fn deal(&mut self) -> Result<()> {
        while self.spills.len() < 1 << BITS {
            self.spills.push(Mutex::new(Pile {
                spill: Spill::new(&self.schema, &self.spill_dir)?,
                bytes: 0,
                keys: (u64::MAX, 0),
            }));
        }
        let mut shares = vec![Vec::new(); self.spills.len()];
        let step = self.batch_rows();
        for entry in self.entries() {
            shares[(entry.key << self.shared_bits >> (u64::BITS - BITS)) as usize].push(entry);
        }
        if self.keys_repeat {
            // The rows of one key then lie in runs, which are cheap to gather when their spill is sorted.
            for share in &mut shares {
                share.sort_unstable();
            }
        }
        let row_bytes = self.held_bytes / shares.iter().map(Vec::len).sum::<usize>().max(1) as u64;
        let has_small_values = row_bytes <= SMALL_VALUE * self.schema.fields().len() as u64;
        if has_small_values
            && !self.held.is_empty()
            && self.schema.flattened_fields().into_iter().all(is_cut_cleanly)
        {
            self.line_up(&mut shares)?;
        }
        let jobs: Vec<_> = shares.iter().zip(&self.spills).collect();
        parallel::map(&jobs, self.threads, |(share, pile)| {
            let mut pile = lock(pile);
            pile.bytes += row_bytes * share.len() as u64;
            pile.keys = share
                .iter()
                .fold(pile.keys, |(least, greatest), own| (least.min(own.key), greatest.max(own.key)));
            share.chunks(step).try_for_each(|entries| pile.spill.push(&self.gather(entries)?))
        })?;
        self.held = Vec::new();
        self.held_bytes = 0;
        Ok(())
    }
}

/// The schema of rows that have their key as a last column.
#[derive(Clone)]
pub(super) struct Keyed(pub(super) SchemaRef);

impl Keyed {
    pub(super) fn new(schema: &Schema) -> Self {
        let key = Arc::new(Field::new("key", DataType::UInt64, false));
        Self(Arc::new(Schema::new(schema.fields().iter().cloned().chain([key]).collect::<Vec<_>>())))
    }

    pub(super) fn add(&self, batch: &RecordBatch, keys: Vec<u64>) -> Result<RecordBatch> {
        let columns = batch.columns().iter().cloned().chain([Arc::new(UInt64Array::from(keys)) as _]);
        Ok(RecordBatch::try_new(Arc::clone(&self.0), columns.collect())?)
    }
}

pub(super) fn keys_of(batch: &RecordBatch) -> &UInt64Array {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>()
}

pub(super) fn without_keys(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(batch.project(&(0..batch.num_columns() - 1).collect::<Vec<_>>())?)
}
