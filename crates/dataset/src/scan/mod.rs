//! Reads files into batches, in order, on as many threads as it is given.
//!
//! A large plain file is cut into byte ranges. The reader of a range has to guess where its first
//! record starts, and a valid checksum is no proof: a bytes feature can hold a TFRecord file. So
//! no row of a range is delivered until the range before it has ended at that very byte. After a
//! wrong guess, only that range is read again.

mod batches;
mod reshape;
mod rows;
mod selection;
mod stitch;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::Decoder;
use tfarrow_bridge::events::Excerpt;
use tfarrow_core::Compression;
use tfarrow_core::container::RANGE_ALIGNMENT;

pub use batches::Batches;
pub(crate) use reshape::{Reshape, Shaper, split_assignment, to_batch};
pub(crate) use rows::Files;
pub use selection::Selection;
pub(crate) use selection::{ByDefault, Dealing, Plan};

use self::rows::RowMaker;
use self::stitch::Stitcher;
use crate::Result;
use crate::filter::{Hints, RowFilter};
use crate::parallel::{self, Ahead, Ordered};
use crate::records::Extent;
use crate::shard::Share;
use crate::source::{BatchIter, Decoded, Part, Reader, Step, Steps, Wanted};
use crate::store::Prefetch;
use crate::table::{Origin, Table};

const BATCH_ROWS: usize = 8192;
/// About the size of a decoded batch.
const BATCH_BYTES: u64 = 2 << 20;
/// A wide table's batches are larger, and so is what its ranges decode to.
const RANGE_DECODED_BYTES_PER_COLUMN: u64 = 24 << 10;
/// A range has at least this many records, unless they would take half of `WAITING_BYTES`.
const LEAST_RANGE_RECORDS: u64 = 32;
const RANGE_BYTES: Range<u64> = 256 << 10..32 << 20;
/// With more, some threads would be left without work near the end.
const MOST_JOINED_RANGES: u64 = 8;
/// The ranges of an object are short, since each is held from when it is fetched until it has been decoded.
const MOST_REMOTE_RANGE_BYTES: u64 = 8 << 20;
/// A smaller file is not worth opening several times.
const LEAST_CUT_BYTES: u64 = 4 << 20;
/// About how much decoded data a piece may hold while it waits for its turn.
const WAITING_BYTES: u64 = 24 << 20;

/// Up to this many rows are read on one thread: work done ahead would likely be wasted.
pub const SMALL_LIMIT: u64 = 1 << 16;

/// What a consumer wants of a table.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// Distinct positions in the table's schema.
    pub columns: Vec<usize>,
    /// What makes other columns of those.
    pub reshape: Option<Arc<Reshape>>,
    /// Whether the bytes of the records are wanted, before any columns.
    pub payloads: bool,
    /// Whether the number of each record in its file is wanted, after those bytes.
    pub record_numbers: bool,
    /// Whether a feature that inference missed would have been wanted too.
    pub wants_new_features: bool,
    /// The condition that rows must meet.
    pub filter: Option<Arc<dyn RowFilter>>,
    /// Conditions that the consumer applies itself, or that are part of the filter.
    pub hints: Hints,
    /// Hints that rule out more as the consumer learns more, such as the last of the best ten rows so far.
    pub changing_hints: Hints,
    /// For a shard: the files of which only some records are wanted.
    pub shares: Option<HashMap<usize, Share>>,
    /// The most rows, for all files together. No record is read past them.
    pub limit: Option<u64>,
    /// The most rows in a batch.
    pub batch_size: Option<usize>,
    /// From [`Table::prefetch`]. The scans that share out some files share this too.
    pub prefetch: Prefetch,
}

impl Request {
    /// The same rows, with nothing of their content.
    pub(crate) fn without_columns(&self) -> Self {
        Self { columns: Vec::new(), reshape: None, payloads: false, ..self.clone() }
    }
}

/// A request, made ready to run on any of the table's files.
#[derive(Debug)]
pub struct Scan {
    table: Arc<Table>,
    request: Request,
    reader: Box<dyn Reader>,
    rows: RowMaker,
    /// What is left of the limit.
    rows_left: AtomicU64,
    bytes_read: Arc<AtomicU64>,
    range_bytes: u64,
    /// About how much memory a batch takes.
    batch_bytes: u64,
}

/// The records of a file that start in some of its bytes.
#[derive(Debug, Clone)]
struct Piece {
    file: usize,
    extent: Extent,
    /// For a file that is cut: what fetches its pieces, and this one's number among them.
    prefetch: Option<(Prefetch, usize)>,
}

impl Scan {
    /// Reads nothing yet.
    pub fn new(table: &Arc<Table>, request: Request) -> Result<Arc<Self>> {
        let (rows, bytes_read) = (RowMaker::new(table, &request)?, Arc::default());
        let batch_size = request.batch_size.unwrap_or(BATCH_ROWS);
        let reader = Arc::clone(&table.source).reader(Wanted {
            files: Arc::clone(&table.files),
            options: table.options.clone(),
            monitor: table.monitor.metered(&bytes_read),
            columns: rows
                .read
                .iter()
                .copied()
                .filter(|&column| table.origin(column) == Origin::Source)
                .collect(),
            payloads: request.payloads,
            positions: request.record_numbers
                || rows
                    .read
                    .iter()
                    .any(|&column| matches!(table.origin(column), Origin::Record | Origin::Offset)),
            new_features: request.wants_new_features,
            batch_size,
            hints: request
                .hints
                .iter()
                .filter(|hint| table.source.takes_hint(hint.columns()))
                .cloned()
                .collect(),
            changing_hints: request.changing_hints.clone(),
        })?;
        let record_size = table.source.record_size().unwrap_or(0);
        let row_bytes =
            table.bytes_per_row(&rows.read).max(1) + if request.payloads { record_size } else { 0 };
        let range_bytes = range_rows(row_bytes, rows.read.len()).saturating_mul(record_size);
        let batch_rows = (batch_size as u64).min((BATCH_BYTES / row_bytes).max(1));
        Ok(Arc::new(Self {
            table: Arc::clone(table),
            reader,
            rows_left: request.limit.unwrap_or(u64::MAX).into(),
            bytes_read,
            range_bytes: range_bytes.clamp(RANGE_BYTES.start, RANGE_BYTES.end),
            batch_bytes: row_bytes.saturating_mul(batch_rows),
            rows,
            request,
        }))
    }

    /// Whether reading `file` is computing, and not waiting.
    pub fn is_local(&self, file: usize) -> bool {
        self.table.files[file].is_local()
    }

    /// How many stored bytes have been read since the last call.
    pub fn take_bytes_read(&self) -> u64 {
        self.bytes_read.swap(0, Relaxed)
    }

    /// The batches of `files`, in order. No work is done until the first is asked for.
    pub fn batches(self: &Arc<Self>, files: Vec<usize>, threads: usize) -> BatchIter {
        let scan = Arc::clone(self);
        Box::new(std::iter::once_with(move || scan.start(&files, threads)).flatten())
    }

    /// Reads `file`, for the number of its rows.
    pub(crate) fn count(self: &Arc<Self>, file: usize, threads: usize) -> Result<u64> {
        self.batches(vec![file], threads).map(|batch| Ok(batch?.num_rows() as u64)).sum()
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.rows.schema
    }

    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// For files of records: a decoder whose batches can be [completed](Self::complete).
    pub(crate) fn decoder(&self) -> Option<Decoder> {
        self.reader.decoder()
    }

    /// The wanted columns of rows that its caller has decoded.
    pub(crate) fn complete(&self, decoded: &Decoded, files: Files<'_>) -> Result<RecordBatch> {
        self.rows.select(self.rows.candidates(decoded, &self.table, files)?, None)
    }

    /// Whether the limit has been reached.
    pub(crate) fn is_done(&self) -> bool {
        self.rows_left.load(Relaxed) == 0
    }

    /// The table's columns that are decoded, those of the filter too.
    pub(crate) fn columns_read(&self) -> &[usize] {
        &self.rows.read
    }

    /// Whether other processes can each read a byte range of its files. None knows the numbers of its records.
    pub(crate) fn may_be_cut(&self) -> bool {
        let has_numbers = self.rows.read.iter().any(|&column| self.table.origin(column) == Origin::Record);
        self.request.limit.is_none() && !has_numbers && !self.request.record_numbers
    }

    /// The records that start in `range`, from a guess at the first. The caller has to confirm that.
    pub(crate) fn range(&self, file: usize, range: Range<u64>) -> impl Iterator<Item = Result<Step>> {
        let (name, monitor) = (self.table.files[file].name().to_string(), &self.table.monitor);
        let mut start = 0;
        let piece = Piece { file, extent: Extent { range, ..Extent::WHOLE_FILE }, prefetch: None };
        self.read(piece, 1).map(move |step| {
            let mut step = step?;
            match &mut step {
                Step::Start(offset) => start = *offset,
                Step::Rows(decoded) => {
                    monitor.foreign_records(|found| {
                        decoded.foreign.iter().for_each(|&place| found.add(&name, place, start))
                    });
                    decoded.rows = self.deliver(decoded, file, None)?;
                }
                Step::End(end) => monitor.foreign_records(|found| found.add_stretch(&name, start, *end)),
            }
            Ok(step)
        })
    }

    /// How many more rows have to be read, if that is known.
    fn rows_to_read(&self) -> Option<u64> {
        (self.request.limit.is_some() && self.request.filter.is_none()).then(|| self.rows_left.load(Relaxed))
    }

    fn share_of(&self, file: usize) -> Option<&Share> {
        self.request.shares.as_ref()?.get(&file)
    }

    fn start(self: Arc<Self>, files: &[usize], threads: usize) -> Stitcher {
        let threads = if self.is_short() { 1 } else { threads };
        // Cutting a file takes a look at it, and a terabyte can have millions of pieces. So only the
        // first files are cut now, which is enough to see whether all threads have work.
        let (first, later) = files.split_at(files.len().min(threads));
        let first: Vec<_> = first.iter().map(|&file| self.pieces(file, threads)).collect();
        let count = (first.iter().map(ExactSizeIterator::len).sum::<usize>() + later.len()) as u64;
        let (scan, later) = (Arc::clone(&self), later.to_vec());
        let later = later.into_iter().flat_map(move |file| scan.pieces(file, threads));
        // The stitcher gets each piece with its reader.
        let (made, pieces_made) = mpsc::channel();
        let pieces = Arc::clone(&self).join_ranges(first.into_iter().flatten().chain(later));
        let pieces = pieces.inspect(move |piece| _ = made.send(piece.clone()));
        let (scan, threads_each) = (Arc::clone(&self), (threads as u64 / count.max(1)).max(1) as usize);
        let read = move |piece: Piece| scan.read(piece, threads_each);
        let readers: Box<dyn Iterator<Item = Steps> + Send> = if threads == 1 || count <= 1 {
            Box::new(pieces.map(read))
        } else if self.table.source.has_files() {
            let ahead = Ahead {
                threads: count.min(threads as u64) as usize,
                job_bytes: WAITING_BYTES,
                item_bytes: self.batch_bytes,
                weigh: Step::held_bytes,
            };
            let readers = Ordered::new(pieces, ahead, &self.table.monitor, read);
            Box::new(readers.map(|steps| Box::new(steps) as Steps))
        } else {
            // The rows have no order, so the first piece gives those of all.
            let all = parallel::interleave(pieces.collect(), &self.table.monitor, read);
            Box::new([Box::new(all) as Steps].into_iter())
        };
        Stitcher::new(
            self,
            Box::new(readers.map_while(move |steps| Some((pieces_made.try_recv().ok()?, steps)))),
        )
    }

    fn pieces(&self, file: usize, threads: usize) -> impl ExactSizeIterator<Item = Piece> + Send + use<> {
        let (stored, record_size) = (&self.table.files[file], self.table.source.record_size().unwrap_or(0));
        let length = match stored.is_remote() {
            true => self.range_bytes.min(MOST_REMOTE_RANGE_BYTES.max(record_size)),
            false => self.range_bytes,
        };
        let length = length - length % RANGE_ALIGNMENT;
        // A range does not know the numbers of its records, which a share goes by.
        let may_split = threads > 1 && stored.size >= LEAST_CUT_BYTES && self.share_of(file).is_none();
        let count = (stored.size / length) as usize;
        let count = if may_split && count > 1 && has_ranges(&self.table, file) { count } else { 1 };
        let range = move |nth: usize| {
            nth as u64 * length..if nth + 1 == count { u64::MAX } else { (nth as u64 + 1) * length }
        };
        // A piece also reads the rest of its last record.
        let read = |nth| (nth, stored, range(nth).start..range(nth).end.saturating_add(record_size));
        let prefetch = (count > 1 && stored.is_remote())
            .then(|| Prefetch::new((0..count).map(read), &self.table.monitor));
        // The readers of later files soon wait for their turn, and leave their cores to one that inflates.
        let reads_ahead = threads > 1;
        (0..count).map(move |nth| Piece {
            file,
            extent: Extent { range: range(nth), known_start: None, reads_ahead },
            prefetch: prefetch.clone().map(|prefetch| (prefetch, nth)),
        })
    }

    /// Makes ranges longer while few of their records become rows, since a batch costs time for each of its columns.
    fn join_ranges(self: Arc<Self>, mut pieces: impl Iterator<Item = Piece>) -> impl Iterator<Item = Piece> {
        std::iter::from_fn(move || {
            let mut piece = pieces.next()?;
            let joined =
                self.reader.records_per_row().min(MOST_JOINED_RANGES).min(RANGE_BYTES.end / self.range_bytes);
            for _ in 1..joined {
                let is_last_of_file = piece.extent.range.end == u64::MAX;
                if is_last_of_file || piece.prefetch.is_some() {
                    break;
                }
                piece.extent.range.end = pieces.next()?.extent.range.end;
            }
            Some(piece)
        })
    }

    /// Whether so few rows are wanted that work done ahead would likely be wasted.
    fn is_short(&self) -> bool {
        self.rows_to_read().is_some_and(|rows| rows <= SMALL_LIMIT)
    }

    fn read(&self, Piece { file, extent, prefetch }: Piece, threads: usize) -> Steps {
        let fetched = (
            prefetch.map(|(pieces, nth)| pieces.begin(nth)),
            (extent.range.start == 0 && !self.is_short()).then(|| self.request.prefetch.begin(file)),
        );
        let part =
            Part { file, extent, share: self.share_of(file).cloned(), limit: self.rows_to_read(), threads };
        let (steps, table) = (self.reader.read(part), Arc::clone(&self.table));
        let steps = steps.unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        Box::new(steps.map(move |step| {
            let _held_until_the_piece_ends = &fetched;
            step.map_err(|error| table.blame_sample(error))
        }))
    }

    /// The wanted columns of those rows that pass the filter and the limit.
    fn deliver(&self, decoded: &Decoded, file: usize, excerpt: Option<&mut Excerpt>) -> Result<RecordBatch> {
        let mut rows = self.rows.candidates(decoded, &self.table, Files::One(file))?;
        let passing = rows.passing() as u64;
        let left = self.rows_left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(passing)));
        if let Some(left) = left.ok().filter(|left| *left < passing) {
            rows.keep_first(left as usize);
        }
        self.rows.select(rows, excerpt)
    }
}

/// A range makes about one batch, so that those which wait for their turn stay in the processor's cache.
/// Large records make more, because the one that crosses into a range is read twice.
fn range_rows(row_bytes: u64, columns: usize) -> u64 {
    let one_batch = BATCH_BYTES.max(RANGE_DECODED_BYTES_PER_COLUMN * columns as u64) / row_bytes;
    one_batch.max((WAITING_BYTES / 2 / row_bytes).clamp(1, LEAST_RANGE_RECORDS))
}

/// Whether the byte ranges of a file can go to different processes. None of those could check its length.
pub(crate) fn can_be_cut(table: &Table, file: usize) -> bool {
    table.files[file].listed_records().is_none() && has_ranges(table, file)
}

/// Whether a file can be read in byte ranges.
fn has_ranges(Table { files, source, options, monitor, .. }: &Table, file: usize) -> bool {
    let is_plain =
        || files[file].storage(monitor).is_ok_and(|storage| storage.compression == Compression::None);
    // The search after damage depends on what came before it, so a range cannot do it alone.
    // What is skipped for the schema is counted from the start of its file.
    let needs_start = source.record_size().is_none() || options.skips_records();
    // The look at a file also shows whether its server takes ranges.
    files[file].can_seek() && !options.no_split && !needs_start && is_plain() && files[file].can_seek()
}
