//! What a scan asks of a source, and what it gets.

use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch};
use arrow::compute::filter_record_batch;
use tfarrow_bridge::Decoder;
use tfarrow_core::Position;

use crate::source::Extent;
use crate::source::Hints;
use crate::source::Share;
use crate::store::InputFile;
use crate::{Monitor, ReadOptions, Result};

/// Even a batch with no columns counts for this much, so that only so many can wait.
const LEAST_BATCH_BYTES: u64 = 64 << 10;

/// Batches in order, up to the first error.
pub type BatchIter = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(crate) type ReadEvents = Box<dyn Iterator<Item = Result<ReadEvent>> + Send>;

/// Gives the rows of any part of a source, to any number of threads.
pub(crate) trait Reader: Debug + Send + Sync {
    fn read(&self, part: Part) -> Result<ReadEvents>;

    /// Whether it would read through the bytes of `file`, so that cutting them up or fetching them ahead can pay.
    fn reads_through(&self, _file: usize) -> bool {
        true
    }

    /// For files of records: what makes the same rows of records that have been fetched some other way.
    fn decoder(&self) -> Option<Decoder> {
        None
    }

    /// For bundles: the rows of `members`, in this order.
    fn take_members(&self, _members: &[Member], _monitor: &Monitor) -> Option<Result<RecordBatch>> {
        None
    }

    /// How many records have lately been read for each row, where hints rule most of them out.
    fn records_per_row(&self) -> u64 {
        1
    }
}

/// One of the files in a [bundle](InputFile::bundle).
pub(crate) struct Member {
    /// A position in the table.
    pub(crate) bundle: usize,
    pub(crate) row: usize,
}

/// What holds for all the parts that one scan reads.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub(crate) files: Arc<[Arc<InputFile>]>,
    pub(crate) options: ReadOptions,
    pub(crate) monitor: Monitor,
    /// Distinct positions in the source's schema.
    pub(crate) columns: Vec<usize>,
    /// Whether the bytes of each record come before the columns. For events, what an `Excerpt` takes.
    pub(crate) payloads: bool,
    /// Whether each row's position is wanted.
    pub(crate) positions: bool,
    /// Whether a feature that inference missed would have been wanted too.
    pub(crate) new_features: bool,
    pub(crate) batch_size: usize,
    pub(crate) hints: Hints,
    /// These may name columns that the source does not have.
    pub(crate) changing_hints: Hints,
}

/// Some rows of one file.
pub(crate) struct Part {
    pub(crate) file: usize,
    /// The whole file, unless the source has a [record size](super::Source::record_size).
    pub(crate) extent: Extent,
    /// If not all of its records are wanted.
    pub(crate) share: Option<Share>,
    /// No more rows are needed. More may be given.
    pub(crate) limit: Option<u64>,
    /// How many threads its reader may use.
    pub(crate) threads: usize,
}

/// What the reader of a part gives. One that reads only whole files gives only rows.
pub(crate) enum ReadEvent {
    /// The offset at which the part's first record was found. Nothing counts until that is confirmed.
    Start(u64),
    Rows(Decoded),
    /// Where the record after the part's last starts.
    End(Position),
}

/// A batch, and where it is from. Record numbers count from the start of the part.
pub(crate) struct Decoded {
    pub(crate) rows: RecordBatch,
    /// One for each row, if they are wanted.
    pub(crate) positions: Vec<Position>,
    /// The records among the rows that are of another message.
    pub(crate) foreign: Vec<Position>,
}

impl ReadEvent {
    pub(crate) fn held_bytes(&self) -> u64 {
        match self {
            Self::Rows(decoded) => held_bytes(&decoded.rows) + size_of_val(&*decoded.positions) as u64,
            Self::Start(_) | Self::End(_) => 0,
        }
    }
}

/// The memory that `rows` keep in use. The columns of an Arrow file's batch share one allocation.
pub(crate) fn held_bytes(rows: &RecordBatch) -> u64 {
    fn visit(data: &ArrayData, allocations: &mut Vec<(NonNull<u8>, usize)>) {
        let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
        allocations.extend(buffers.map(|buffer| (buffer.data_ptr(), buffer.capacity())));
        for child in data.child_data() {
            visit(child, allocations);
        }
    }
    let mut allocations = Vec::new();
    for column in rows.columns() {
        visit(&column.to_data(), &mut allocations);
    }
    allocations.sort_unstable();
    allocations.dedup();
    allocations.iter().map(|(_, bytes)| *bytes as u64).sum::<u64>().max(LEAST_BATCH_BYTES)
}

impl Part {
    /// The events for `batches`, which are all the rows of a file that has no records.
    pub(super) fn of_batches(
        self,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> ReadEvents {
        let mut numbers = 0..;
        Box::new(batches.map(move |batch| {
            let mut rows = batch?;
            if let Some(share) = &self.share {
                let own: Vec<_> = numbers.by_ref().take(rows.num_rows()).map(|row| share.has(row)).collect();
                rows = filter_record_batch(&rows, &own.into())?;
            }
            Ok(ReadEvent::Rows(Decoded { rows, positions: Vec::new(), foreign: Vec::new() }))
        }))
    }
}
