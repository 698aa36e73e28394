//! Reads one file once, and makes its entry: every record is verified, observed and decoded.
//!
//! With several threads, one copies the records into blocks, so that a file of any container and codec can keep the
//! others busy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use tfarrow_bridge::{Declarations, Decoder, Layout, RecordKind};
use tfarrow_core::container::Format;
use tfarrow_core::places::Span;
use tfarrow_core::{Compression, Position, Record};

use crate::cache::{Cache, Column, Decoding, EntryWriter, Group, Key, Summary, group_bytes};
use crate::source::{Observed, Records, SampledRecords};
use crate::store::{InputFile, Pass};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, lock, parallel};

/// A block is still in the processor's cache when it is decoded.
const BLOCK_BYTES: usize = 1 << 20;
const BLOCK_RECORDS: usize = 8192;
/// An entry does not say by which path its file was reached.
const NO_NAME: &str = "";

/// The making of one entry.
pub(super) struct FilePass<'a> {
    pub(super) cache: &'a Cache,
    pub(super) file: &'a Arc<InputFile>,
    pub(super) key: Key,
    pub(super) layout: &'a Layout,
    /// The positions in the layout of the columns that are stored.
    pub(super) positions: Vec<usize>,
    /// These must not skip damage.
    pub(super) options: &'a ReadOptions,
    pub(super) declared: &'a Declarations,
    pub(super) threads: usize,
    pub(super) monitor: &'a Monitor,
}

/// How a pass has ended.
pub(super) enum Outcome {
    Stored,
    /// The entry has no columns, since a record does not fit the layout.
    Misfit(Error),
    /// There is no entry.
    Damaged(Error),
    /// There is no entry, since the file is no longer the one that was found.
    Changed,
}

/// Consecutive records.
#[derive(Default)]
struct Block {
    number: usize,
    payloads: Vec<u8>,
    records: Vec<(Position, Range<usize>)>,
}

/// What one thread keeps from block to block.
struct Worker {
    sample: SampledRecords,
    decoder: Decoder,
    /// False if there is no column, or a record has not fitted.
    is_decoding: bool,
    /// How many records the current block has had, the rows that are finished, and what has not fitted.
    records: usize,
    batches: Vec<RecordBatch>,
    misfit: Option<Error>,
}

/// Puts the blocks' rows back in order.
struct Assembly {
    writer: EntryWriter,
    /// The rows of blocks that were decoded before an earlier one.
    early: BTreeMap<usize, Vec<RecordBatch>>,
    next_block: usize,
    misfit: Option<Error>,
}

/// About what one thread of a pass holds: a group of rows, the same encoded, a block and the file's stored bytes.
pub(super) fn bytes_per_thread(columns: usize) -> u64 {
    (2 * group_bytes(columns) + 4 * BLOCK_BYTES) as u64
}

impl FilePass<'_> {
    pub(super) fn run(&self) -> Result<Outcome> {
        let columns: Vec<_> =
            self.positions.iter().map(|&position| Column::of(self.layout, position)).collect();
        let writer = EntryWriter::begin(self.cache, self.file, self.key, &columns, self.monitor)?;
        let assembly = Mutex::new(Assembly { writer, early: BTreeMap::new(), next_block: 0, misfit: None });
        let summary = self.read(&columns, &assembly);
        // A store refuses to give any version but the one that was found.
        if self.file.is_local() && !self.key.is_for_file_at(&self.file.absolute_place(), self.monitor) {
            return self.monitor.check_cancelled().map(|()| Outcome::Changed);
        }
        let summary = match summary {
            Err(error) if error.kind() == ErrorKind::Data => return Ok(Outcome::Damaged(error)),
            summary => summary?,
        };
        let Assembly { mut writer, misfit, .. } =
            assembly.into_inner().unwrap_or_else(|poison| poison.into_inner());
        if let Some(group) = writer.end_group() {
            writer.store(&group.encode(if misfit.is_some() { &[] } else { &columns })?)?;
        }
        writer.commit(summary)?;
        Ok(misfit.map_or(Outcome::Stored, |error| Outcome::Misfit(error.in_file(self.file.name()))))
    }

    fn read(&self, columns: &[Column], assembly: &Mutex<Assembly>) -> Result<Summary<Observed>> {
        let builder = Decoder::builder(self.layout).projection(self.positions.clone())?;
        let start = || Worker {
            sample: SampledRecords::new(self.options, self.declared),
            decoder: builder.build(),
            is_decoding: !columns.is_empty(),
            records: 0,
            batches: Vec::new(),
            misfit: None,
        };
        let mut records = Records::open(self.file, Pass::Final, self.options, self.monitor)?;
        let workers = if self.threads > 1 {
            let blocks = (0..).map_while(|number| next_block(&mut records, number, assembly).transpose());
            let step = |worker: &mut Worker, block: Block| {
                block.records().for_each(|record| worker.push(record));
                worker.end_block(block.number, columns, assembly)
            };
            parallel::fold_stream(blocks, self.threads, || Ok(start()), step)?
        } else {
            let mut worker = start();
            for number in 0.. {
                read_records(&mut records, assembly, |record| {
                    worker.push(record);
                    worker.batches.is_empty()
                })?;
                if worker.records == 0 {
                    break;
                }
                worker.end_block(number, columns, assembly)?;
            }
            vec![worker]
        };

        let mut sample = SampledRecords::new(self.options, self.declared);
        let mut unlisted_fields = Vec::new();
        for mut worker in workers {
            sample = sample.add(worker.sample.into());
            unlisted_fields.extend(worker.decoder.take_unlisted_fields());
        }
        if self.layout.record_kind() != RecordKind::Raw
            && let Some((position, cause)) = sample.malformed()
        {
            return Err(
                Error::malformed(position, self.layout.record_name(), cause).in_file(self.file.name())
            );
        }
        sample.add_bytes(records.position().offset);
        Ok(Summary {
            decoding: Decoding::words(self.options, self.declared),
            digest_of_ends: self.file.digest_of_ends.get().copied(),
            is_compressed: records.compression() != Compression::None,
            has_chunks: records.format() != Format::TfRecord,
            observed: sample.into(),
            unlisted_fields,
        })
    }
}

/// Gives `take` the records of one block, while it says that it wants more, and tells the entry where they are.
fn read_records(
    records: &mut Records,
    assembly: &Mutex<Assembly>,
    mut take: impl FnMut(Record<'_>) -> bool,
) -> Result<()> {
    let mut spans = Vec::new();
    let mut wants_more = true;
    while wants_more && spans.len() < BLOCK_RECORDS {
        let mut own = 0;
        let was_there = records.next(|record: Record<'_>| {
            own = record.position.record;
            wants_more = take(record);
            Ok(())
        })?;
        if !was_there {
            break;
        }
        spans.push(Span { bytes: records.last_span(), records: own..own + 1 });
    }
    let writer = &mut lock(assembly).writer;
    spans.iter().try_for_each(|span| writer.add_span(span))
}

fn next_block(records: &mut Records, number: usize, assembly: &Mutex<Assembly>) -> Result<Option<Block>> {
    let mut block =
        Block { number, payloads: Vec::with_capacity(BLOCK_BYTES + BLOCK_BYTES / 4), ..Block::default() };
    read_records(records, assembly, |Record { payload, position, .. }| {
        let start = block.payloads.len();
        block.payloads.extend_from_slice(payload);
        block.records.push((position, start..block.payloads.len()));
        block.payloads.len() < BLOCK_BYTES
    })?;
    Ok((!block.records.is_empty()).then_some(block))
}

impl Block {
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().map(|(position, bytes)| Record::new(&self.payloads[bytes.clone()], *position))
    }
}

impl Worker {
    fn push(&mut self, record: Record<'_>) {
        self.sample.observe(NO_NAME, record);
        self.records += 1;
        if !self.is_decoding {
            return;
        }
        match self.decoder.push(record) {
            Ok(()) if self.decoder.is_full() => self.flush(),
            Ok(()) => {}
            Err(misfit) => self.stop_decoding(misfit.into()),
        }
    }

    fn flush(&mut self) {
        match self.decoder.flush() {
            Ok(batch) => self.batches.extend(batch),
            Err(misfit) => self.stop_decoding(misfit.into()),
        }
    }

    fn stop_decoding(&mut self, misfit: Error) {
        self.is_decoding = false;
        self.misfit = Some(misfit);
    }

    /// Hands in the rows of the block `number`, and stores the groups that they complete.
    fn end_block(&mut self, number: usize, columns: &[Column], assembly: &Mutex<Assembly>) -> Result<()> {
        if self.is_decoding {
            self.flush();
        }
        let records = std::mem::take(&mut self.records);
        let mut batches = std::mem::take(&mut self.batches);
        if !self.is_decoding {
            let rows = RecordBatchOptions::new().with_row_count(Some(records));
            batches = vec![RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &rows)?];
        }
        let groups = {
            let mut assembly = lock(assembly);
            if let Some(misfit) = self.misfit.take() {
                assembly.give_up(misfit);
            }
            self.is_decoding &= assembly.misfit.is_none();
            assembly.add(number, batches)
        };
        if self.is_decoding {
            for group in groups {
                let encoded = group.encode(columns)?;
                lock(assembly).writer.store(&encoded)?;
            }
        }
        Ok(())
    }
}

impl Assembly {
    /// Takes the rows of a block, and gives the groups that are complete now.
    fn add(&mut self, block: usize, batches: Vec<RecordBatch>) -> Vec<Group> {
        self.early.insert(block, batches);
        let mut groups = Vec::new();
        while let Some(batches) = self.early.remove(&self.next_block) {
            groups.extend(batches.into_iter().filter_map(|batch| self.writer.add_rows(batch)));
            self.next_block += 1;
        }
        groups
    }

    fn give_up(&mut self, misfit: Error) {
        self.writer.give_up_columns();
        self.misfit.get_or_insert(misfit);
    }
}
