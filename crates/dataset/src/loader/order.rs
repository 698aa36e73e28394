//! Chooses how a data set's samples are reached: each by its number, or through pools.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use tfarrow_bridge::hash_rows;

use super::blocks::{BlockReader, Blocks, listed_in_bucket};
use super::packing::{Packer, Packing};
use super::sampling::Sampling;
use super::slices::Slice;
use super::through::Through;
use super::{note_barren, unfit_error};
use crate::exec::{Access, PerFile, Rows};
use crate::plan::random::Keys;
use crate::plan::{ByFile, Pipeline};
use crate::{Error, Result};

/// By number, a split document is decoded anew for each of its pieces. Past this many times on average, pools are used.
const MOST_REPEATS: usize = 8;

pub(super) enum Order {
    /// With the rows that they are packed into, if they are.
    Whole(Arc<Rows>, Option<Packing>),
    Pooled(Arc<Blocks>),
}

/// What choosing an order needs besides the rows.
pub(super) struct OrderOptions<'a> {
    pub(super) sampling: &'a Sampling,
    /// For which documents are packed together.
    pub(super) packing_keys: Option<Keys>,
    pub(super) pool_bytes: u64,
    pub(super) threads: usize,
}

impl Order {
    pub(super) fn new(pipeline: &Pipeline, options: &OrderOptions<'_>) -> Result<Self> {
        let Pipeline { plan, demand, table, .. } = pipeline;
        let &OrderOptions { sampling, pool_bytes, threads, .. } = options;
        if !table.can_be_read_twice() {
            return Err(Error::usage("a loader needs files, which it can read in every epoch")
                .with_hint("convert the input first"));
        }
        let per_file = || PerFile::new(pipeline.clone(), threads);
        let surveyed = || Blocks::surveyed(&per_file()?, sampling, pool_bytes, threads).map(Self::pooled);
        if let Some(counts) = listed_in_bucket(pipeline).filter(|_| matches!(sampling, Sampling::Rows)) {
            return Blocks::as_listed(&per_file()?, &counts, pool_bytes).map(Self::pooled);
        }
        let properties = plan.properties();
        let can_read_through = properties.by_file != ByFile::Never && !plan.chooses_by_chance();
        // By number, a record would be decoded anew for each of its items.
        if properties.multiplies_rows && can_read_through {
            return surveyed();
        }
        match Rows::new(plan, demand, threads)? {
            Access::Possible(rows) => Self::by_number(Arc::new(rows), options),
            Access::Impossible(_) if can_read_through => surveyed(),
            Access::Impossible(why) if plan.chooses_by_chance() => Err(why),
            Access::Impossible(why) => Err(why.with_hint(
                "a loader needs that for `shuffle`, `pick`, and more than one `sample` or `limit`; give the loader its \
                 own `shuffle=True`, or write these rows to files first",
            )),
        }
    }

    fn pooled(blocks: Blocks) -> Self {
        Self::Pooled(Arc::new(blocks))
    }

    fn by_number(rows: Arc<Rows>, options: &OrderOptions<'_>) -> Result<Self> {
        if rows.is_local() {
            match options.sampling {
                Sampling::Rows => return Ok(Self::Whole(rows, None)),
                Sampling::Packed(packer) => {
                    if let Some(packing) = pack_whole(&rows, packer, options.packing_keys)? {
                        return Ok(Self::Whole(rows, Some(packing)));
                    }
                }
                Sampling::Windows(_) => {}
            }
        }
        Blocks::by_number(rows, options.sampling, options.pool_bytes).map(Self::pooled)
    }

    /// How many samples an epoch has.
    pub(super) fn samples(&self) -> u64 {
        match self {
            Self::Whole(rows, packing) => packing.as_ref().map_or(rows.len(), Packing::len),
            Self::Pooled(blocks) => blocks.samples(),
        }
    }

    pub(super) fn slices(&self) -> &[Slice] {
        match self {
            Self::Whole(..) => &[],
            Self::Pooled(blocks) => &blocks.slices,
        }
    }

    fn rows(&self) -> Result<&Rows, &Through> {
        match self {
            Self::Whole(rows, _) => Ok(rows),
            Self::Pooled(blocks) => match &blocks.reader {
                BlockReader::ByNumber(rows) => Ok(rows),
                BlockReader::Through(through) => Err(through),
            },
        }
    }

    /// Stands for which of the files' rows these are, where a sample or a pick has chosen them.
    pub(super) fn choice_digest(&self) -> Option<String> {
        self.rows().map_or_else(Through::sample_digest, |rows| Some(rows.picks_digest()))
    }

    /// A hash of the first row's values, which tells apart files of the same names and sizes.
    pub(super) fn hash_of_first(&self) -> Result<Option<i64>> {
        let first = match self.rows() {
            Ok(rows) => rows.take(&Vec::from_iter(0..rows.len().min(1)))?,
            Err(through) => match through.files.iter().position(|(_, rows)| !rows.is_empty()) {
                Some(nth) => through.read(nth, &mut through.open(nth), 0..1)?,
                None => Vec::new(),
            },
        };
        let hash = |row: RecordBatch| hash_rows(&[Arc::new(StructArray::from(row)) as ArrayRef], 1).ok();
        Ok(first.into_iter().next().and_then(hash).map(|hashes| hashes.value(0)))
    }

    /// `error`, with the place of `row`.
    pub(super) fn blame(&self, row: u64, error: Error) -> Error {
        match self.rows() {
            Ok(rows) => rows.blame(row, error),
            Err(through) => through.blame(row, error),
        }
    }
}

/// Reads every document once. `None` if many are split into many pieces.
fn pack_whole(rows: &Arc<Rows>, packer: &Packer, keys: Option<Keys>) -> Result<Option<Packing>> {
    let mut pieces = packer.no_pieces();
    let mut number = 0;
    let mut barren = 0;
    for batch in Arc::clone(rows).stream() {
        let batch = batch?;
        for row in 0..batch.num_rows() {
            let measured = packer.measure(&batch, row, number, &mut pieces);
            let has_pieces = measured.map_err(|unfit| rows.blame(number, unfit_error(unfit)))?;
            barren += u64::from(!has_pieces);
            number += 1;
        }
    }
    if pieces.repeats() > MOST_REPEATS {
        return Ok(None);
    }
    note_barren(rows.pipeline.plan.monitor(), barren, super::NOTHING_TO_PACK);
    Ok(Some(Packing::new(&pieces, keys)))
}
