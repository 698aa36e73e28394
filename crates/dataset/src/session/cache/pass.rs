//! Reads one file once, and makes its entry: every record is verified, observed and decoded.
//!
//! One thread reads the records into blocks, so that a file of any container and codec can keep several busy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use tfarrow_bridge::{Declarations, Decoder, Layout, RecordKind};
use tfarrow_core::container::Format;
use tfarrow_core::places::Span;
use tfarrow_core::{Compression, Position, Record};

use crate::cache::{Cache, Column, EntryWriter, Group, Key, Summary};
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
}

/// Puts the blocks' rows back in order.
struct Assembly {
    writer: EntryWriter,
    /// The rows of blocks that were decoded before an earlier one.
    early: BTreeMap<usize, Vec<RecordBatch>>,
    next_block: usize,
    misfit: Option<Error>,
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
        let start = || {
            Ok(Worker { sample: SampledRecords::new(self.options, self.declared), decoder: builder.build() })
        };
        let step = |worker: &mut Worker, block: Block| worker.take(&block, columns, assembly);
        let mut records = Records::open(self.file, Pass::Final, self.options, self.monitor)?;
        let blocks = (0..).map_while(|number| next_block(&mut records, number, assembly).transpose());
        let workers = if self.threads > 1 {
            parallel::fold_stream(blocks, self.threads, start, step)?
        } else {
            let mut worker = start()?;
            blocks.into_iter().try_for_each(|block| step(&mut worker, block?))?;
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
            is_compressed: records.compression() != Compression::None,
            has_chunks: records.format() != Format::TfRecord,
            observed: sample.into(),
            unlisted_fields,
        })
    }
}

/// Reads the next records, and tells the entry where they are.
fn next_block(records: &mut Records, number: usize, assembly: &Mutex<Assembly>) -> Result<Option<Block>> {
    let mut block =
        Block { number, payloads: Vec::with_capacity(BLOCK_BYTES + BLOCK_BYTES / 4), ..Block::default() };
    let mut spans = Vec::new();
    while block.payloads.len() < BLOCK_BYTES && block.records.len() < BLOCK_RECORDS {
        let mut own = 0;
        let was_there = records.next(|Record { payload, position, .. }| {
            let start = block.payloads.len();
            block.payloads.extend_from_slice(payload);
            block.records.push((position, start..block.payloads.len()));
            own = position.record;
            Ok(())
        })?;
        if !was_there {
            break;
        }
        spans.push(Span { bytes: records.last_span(), records: own..own + 1 });
    }
    let writer = &mut lock(assembly).writer;
    spans.iter().try_for_each(|span| writer.add_span(span))?;
    Ok((!block.records.is_empty()).then_some(block))
}

impl Block {
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().map(|(position, bytes)| Record::new(&self.payloads[bytes.clone()], *position))
    }
}

impl Worker {
    fn take(&mut self, block: &Block, columns: &[Column], assembly: &Mutex<Assembly>) -> Result<()> {
        block.records().for_each(|record| self.sample.observe(NO_NAME, record));
        let has_given_up = lock(assembly).misfit.is_some();
        let decoded = if has_given_up || columns.is_empty() { None } else { Some(self.decode(block)) };
        let batches = match decoded {
            Some(Ok(batches)) => batches,
            undecoded => {
                if let Some(Err(misfit)) = undecoded {
                    lock(assembly).give_up(misfit);
                }
                let rows = RecordBatchOptions::new().with_row_count(Some(block.records.len()));
                vec![RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &rows)?]
            }
        };
        let (groups, has_given_up) = {
            let mut assembly = lock(assembly);
            (assembly.add(block.number, batches), assembly.misfit.is_some())
        };
        for group in groups.into_iter().filter(|_| !has_given_up) {
            let encoded = group.encode(columns)?;
            lock(assembly).writer.store(&encoded)?;
        }
        Ok(())
    }

    fn decode(&mut self, block: &Block) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for record in block.records() {
            self.decoder.push(record)?;
            if self.decoder.is_full() {
                batches.extend(self.decoder.flush()?);
            }
        }
        batches.extend(self.decoder.flush()?);
        Ok(batches)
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
