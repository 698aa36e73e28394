//! What a pooled loader shuffles first, and how it comes to be in pools.
//!
//! A *block* is slices that have to be read in order: a file that is read through, or else a single slice.
//! The blocks are shuffled and laid end to end, and each rank takes a stretch. It reads a few blocks at a time,
//! in turns, into a *pool*, whose samples are shuffled in memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tfarrow_core::container::Format;

use super::sampling::Sampling;
use super::slices::{Cutter, Slice};
use super::through::Through;
use super::{NOTHING_TO_PACK, note_barren, unfit_error};
use crate::exec::{PerFile, Rows};
use crate::plan::random::{Keys, Permutation};
use crate::plan::{ByFile, Pipeline};
use crate::{Result, parallel};

/// How many blocks a rank reads at a time when it shuffles.
const LANES: usize = 8;
/// How many slices fill a pool. Where a read costs no request they are smaller, and mix better.
const SLICES_IN_POOL: u64 = 64;
const LOCAL_SLICES_IN_POOL: u64 = 4096;

/// The last packed row of a file is half empty on average, which matters if it has fewer than this many.
const FEW_PACKED_ROWS: u64 = 4;

pub(super) enum BlockReader {
    ByNumber(Arc<Rows>),
    Through(Box<Through>),
}

pub(super) struct Blocks {
    pub(super) reader: BlockReader,
    pub(super) slices: Vec<Slice>,
    /// How many samples the slices before each have.
    pub(super) samples_before: Vec<u64>,
    /// The slices of each block.
    blocks: Vec<Range<usize>>,
    pool_bytes: u64,
}

/// Some of the samples of a slice.
#[derive(Debug, Clone)]
pub(super) struct Cut {
    pub(super) block: usize,
    pub(super) slice: usize,
    pub(super) samples: Range<u64>,
}

fn barren_reason(sampling: &Sampling) -> &'static str {
    if let Sampling::Windows(windows) = sampling { windows.barren_reason() } else { NOTHING_TO_PACK }
}

/// Documents are packed within a slice, so it has to hold many packed rows.
fn slice_bytes(sampling: &Sampling, pool_bytes: u64, slices_in_pool: u64) -> u64 {
    match sampling {
        Sampling::Packed(packer) => packer.group_bytes().clamp(pool_bytes / SLICES_IN_POOL, pool_bytes / 4),
        _ => pool_bytes / slices_in_pool,
    }
}

/// The number of records in each of the plan's files, if they are TFRecord in a bucket and TFDS lists them.
/// To find their offsets, every rank would have to download them all.
pub(super) fn listed_in_bucket(pipeline: &Pipeline) -> Option<Vec<u64>> {
    let table = &pipeline.table;
    let is_whole = !pipeline.plan.properties().chooses_rows && !pipeline.chooses_by_content();
    let listed = |&file: &usize| {
        let file = &table.files[file];
        file.listed_records().filter(|_| file.is_remote() && file.named_format() == Format::TfRecord)
    };
    (is_whole && table.records().is_some()).then(|| pipeline.files.iter().map(listed).collect())?
}

impl Blocks {
    fn new(reader: BlockReader, slices: Vec<Slice>, blocks: Vec<Range<usize>>, pool_bytes: u64) -> Self {
        let mut samples_before = vec![0];
        for slice in &slices {
            samples_before.push(samples_before[samples_before.len() - 1] + slice.samples);
        }
        Self { reader, slices, samples_before, blocks, pool_bytes }
    }

    pub(super) fn by_number(rows: Arc<Rows>, sampling: &Sampling, pool_bytes: u64) -> Result<Self> {
        let slices_in_pool = if rows.is_local() { LOCAL_SLICES_IN_POOL } else { SLICES_IN_POOL };
        let mut cutter = Cutter::new(slice_bytes(sampling, pool_bytes, slices_in_pool));
        match sampling {
            Sampling::Rows => (0..rows.len()).for_each(|row| cutter.push(rows.stored_bytes(row), 1)),
            _ => cutter = cutter.survey(Arc::clone(&rows).stream(), sampling)?,
        }
        if let Some(unfit) = cutter.unfit {
            return Err(rows.blame(cutter.rows - 1, unfit_error(unfit)));
        }
        note_barren(rows.pipeline.plan.monitor(), cutter.barren, barren_reason(sampling));
        let blocks = (0..cutter.slices.len()).map(|slice| slice..slice + 1).collect();
        Ok(Self::new(BlockReader::ByNumber(rows), cutter.slices, blocks, pool_bytes))
    }

    /// Takes the records of a file to be of one size. Nothing is read.
    pub(super) fn as_listed(rows: &PerFile, counts: &[u64], pool_bytes: u64) -> Result<Self> {
        let of_file = |(&file, &count): (&usize, &u64)| {
            let mut cutter = Cutter::new(pool_bytes / SLICES_IN_POOL);
            let size = rows.pipeline().table.files[file].size;
            // No file has more records than bytes. Reading it will show what is wrong with such a count.
            (0..count.min(size)).for_each(|_| cutter.push(size / count, 1));
            cutter
        };
        Self::through(rows, rows.pipeline().files.iter().zip(counts).map(of_file).collect(), pool_bytes)
    }

    /// Reads every file once.
    pub(super) fn surveyed(
        rows: &PerFile,
        sampling: &Sampling,
        pool_bytes: u64,
        threads: usize,
    ) -> Result<Self> {
        let threads = if rows.pipeline().plan.properties().by_file == ByFile::InTurn { 1 } else { threads };
        let of_file = |&file: &usize| {
            let batches = rows.batches(file, threads.div_ceil(rows.pipeline().files.len()));
            let cutter =
                Cutter::new(slice_bytes(sampling, pool_bytes, SLICES_IN_POOL)).survey(batches, sampling);
            cutter.map_err(|error| error.in_file(rows.pipeline().table.files[file].name()))
        };
        let of_files = parallel::map(&rows.pipeline().files, threads, of_file)?;
        let barren = of_files.iter().map(|cutter| cutter.barren).sum();
        note_barren(rows.pipeline().plan.monitor(), barren, barren_reason(sampling));
        let files = of_files.len() as u64;
        let blocks = Self::through(rows, of_files, pool_bytes)?;
        if matches!(sampling, Sampling::Packed(_)) && files > 1 && blocks.samples() < FEW_PACKED_ROWS * files
        {
            rows.pipeline().plan.monitor().note(format!(
                "each of these {files} small files is packed by itself, which leaves rows part empty; \
                 `convert` can join them into one"
            ));
        }
        Ok(blocks)
    }

    fn through(rows: &PerFile, of_files: Vec<Cutter>, pool_bytes: u64) -> Result<Self> {
        let mut slices = Vec::new();
        let mut blocks = Vec::new();
        let mut files = Vec::new();
        let mut first = 0;
        for (&file, cutter) in rows.pipeline().files.iter().zip(of_files) {
            blocks.push(slices.len()..slices.len() + cutter.slices.len());
            files.push((file, first..first + cutter.rows));
            if let Some(unfit) = cutter.unfit {
                return Err(Through::new(rows, files)?.blame(first + cutter.rows - 1, unfit_error(unfit)));
            }
            slices.extend(
                cutter
                    .slices
                    .into_iter()
                    .map(|slice| Slice { rows: first + slice.rows.start..first + slice.rows.end, ..slice }),
            );
            first += cutter.rows;
        }
        Ok(Self::new(BlockReader::Through(Box::new(Through::new(rows, files)?)), slices, blocks, pool_bytes))
    }

    pub(super) fn samples(&self) -> u64 {
        self.samples_before[self.slices.len()]
    }

    /// The pools that hold `stretch` of an epoch's samples. With no `keys` nothing is shuffled, and they can be small.
    pub(super) fn pools(&self, stretch: &Range<u64>, keys: Option<Keys>) -> Vec<Vec<Cut>> {
        let order = Permutation::new(self.blocks.len() as u64, keys);
        let mut passed = 0;
        let cuts_of = |block: usize| {
            let cut = |slice: usize| {
                let first = passed;
                let count = self.slices[slice].samples;
                passed += count;
                let within = |place: u64| place.saturating_sub(first).min(count);
                Some(Cut { block, slice, samples: within(stretch.start)..within(stretch.end) })
                    .filter(|cut| !cut.samples.is_empty())
            };
            self.blocks[block].clone().filter_map(cut).collect::<VecDeque<_>>()
        };
        let waiting = (0..self.blocks.len() as u64).map(|place| order.at(place) as usize).map(cuts_of);
        let mut waiting = waiting.filter(|cuts| !cuts.is_empty());
        let (lanes, room) = if keys.is_some() { (LANES, self.pool_bytes) } else { (1, self.pool_bytes / 8) };
        let mut open: VecDeque<_> = waiting.by_ref().take(lanes).collect();
        let mut pools = Vec::<Vec<Cut>>::new();
        let mut bytes = 0;
        while let Some(mut block) = open.pop_front() {
            let Some(cut) = block.pop_front() else { continue };
            open.extend(if block.is_empty() { waiting.next() } else { Some(block) });
            bytes += self.slices[cut.slice].bytes;
            match pools.last_mut().filter(|_| bytes <= room) {
                Some(pool) => pool.push(cut),
                None => {
                    bytes = self.slices[cut.slice].bytes;
                    pools.push(vec![cut]);
                }
            }
        }
        pools
    }
}
