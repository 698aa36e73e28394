//! Reads files into batches, in order, on as many threads as it is given.
//!
//! A large plain file is cut into byte ranges. The reader of a range has to guess where its first
//! record starts, and a valid checksum is no proof: a bytes feature can hold a TFRecord file. So
//! no row of a range is delivered until the range before it has ended at that very byte. After a
//! wrong guess, only that range is read again.

mod assemble;
mod stitch;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use arrow::array::{BooleanArray, RecordBatch};
use tfarrow_bridge::Decoder;
use tfarrow_bridge::events::Excerpt;
use tfarrow_core::Compression;
use tfarrow_core::container::{Format, RANGE_ALIGNMENT};
use tfarrow_core::places::Places;

pub(super) use assemble::RowPlaces;

use self::assemble::Assembler;
use self::stitch::Stitcher;
use super::count::total_rows;
use crate::parallel::{self, Ahead, Ordered};
use crate::plan::{Hidden, ScanRequest};
use crate::source::{
    BatchIter, Decoded, Extent, Origin, Part, ReadEvent, ReadEvents, Reader, Share, Table, Wanted,
};
use crate::store::{InputFile, Prefetch};
use crate::{Monitor, Result};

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

/// A request, made ready to run on any of the table's files.
#[derive(Debug)]
pub(crate) struct Scan {
    table: Arc<Table>,
    request: ScanRequest,
    reader: Box<dyn Reader>,
    assembler: Assembler,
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
    pub(crate) fn new(table: &Arc<Table>, request: ScanRequest) -> Result<Arc<Self>> {
        let assembler = Assembler::new(table, &request)?;
        let bytes_read = Arc::default();
        let batch_size = request.batch_size.unwrap_or(BATCH_ROWS);
        // Rows can be numbered only if the source gives them all.
        let gets_all_rows = request.reads(Hidden::Row);
        let hints =
            request.hints.iter().filter(|hint| !gets_all_rows && table.source.takes_hint(hint.columns()));
        let is_stored = |&column: &usize| table.origin(column) == Origin::Source;
        let reader = Arc::clone(&table.source).reader(Wanted {
            files: Arc::clone(&table.files),
            options: table.options.clone(),
            monitor: table.monitor.metered(&bytes_read),
            columns: assembler.read.iter().copied().filter(is_stored).collect(),
            payloads: request.reads(Hidden::Payload),
            positions: assembler.needs_positions() || (gets_all_rows && request.shares.is_some()),
            new_features: request.wants_new_features,
            batch_size,
            hints: hints.cloned().collect(),
            changing_hints: if gets_all_rows { Vec::new() } else { request.changing_hints.clone() },
        })?;
        let record_size = table.source.record_size().unwrap_or(0);
        let row_bytes = table.bytes_per_row(&assembler.read).max(1)
            + if request.reads(Hidden::Payload) { record_size } else { 0 };
        let range_bytes = range_rows(row_bytes, assembler.read.len()).saturating_mul(record_size);
        let batch_rows = (batch_size as u64).min((BATCH_BYTES / row_bytes).max(1));
        Ok(Arc::new(Self {
            table: Arc::clone(table),
            reader,
            rows_left: request.limit.unwrap_or(u64::MAX).into(),
            bytes_read,
            range_bytes: range_bytes.clamp(RANGE_BYTES.start, RANGE_BYTES.end),
            batch_bytes: row_bytes.saturating_mul(batch_rows),
            assembler,
            request,
        }))
    }

    /// How many stored bytes have been read since the last call.
    pub(super) fn take_bytes_read(&self) -> u64 {
        self.bytes_read.swap(0, Relaxed)
    }

    /// The batches of `files`, in order. No work is done until the first is asked for.
    pub(crate) fn batches(self: Arc<Self>, files: Vec<usize>, threads: usize) -> BatchIter {
        Box::new(std::iter::once_with(move || self.start(&files, threads)).flatten())
    }

    /// The [`Hidden::Row`] of a file's first row, or 0 if the scan does not number the table's rows.
    pub(crate) fn first_row_of(&self, file: usize) -> Result<u64> {
        if !self.request.reads(Hidden::Row) {
            return Ok(0);
        }
        self.request.first_rows.of(file, &self.table, |files| Self::count_rows(&self.table, files))
    }

    /// How many rows each of a table's `files` has.
    pub(crate) fn count_rows(table: &Arc<Table>, files: &[usize]) -> Result<Vec<u64>> {
        let request = ScanRequest::default();
        let scan = Self::new(table, ScanRequest { prefetch: request.prefetch_of(table, files), ..request })?;
        files.iter().map(|&file| total_rows(Arc::clone(&scan).batches(vec![file], 1))).collect()
    }

    pub(super) fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// For files of records: a decoder whose batches can be [completed](Self::complete).
    pub(crate) fn decoder(&self) -> Option<Decoder> {
        self.reader.decoder()
    }

    pub(super) fn reader(&self) -> &dyn Reader {
        &*self.reader
    }

    /// The wanted columns of rows that its caller has decoded.
    pub(super) fn complete(&self, decoded: &Decoded, places: RowPlaces<'_>) -> Result<RecordBatch> {
        self.assembler.select(self.assembler.candidates(decoded, &self.table, places, None)?, None)
    }

    /// Whether the limit has been reached.
    pub(crate) fn is_done(&self) -> bool {
        self.rows_left.load(Relaxed) == 0
    }

    /// Whether other processes can each read a byte range of its files. None knows the numbers of its records.
    pub(crate) fn may_be_cut(&self) -> bool {
        self.request.limit.is_none() && !self.assembler.has_numbers()
    }

    /// The records that start in `range`, from a guess at the first. The caller has to confirm that.
    pub(crate) fn range(self: Arc<Self>, file: usize, range: Range<u64>) -> ReadEvents {
        let name = self.table.files[file].name().to_string();
        let monitor = self.table.monitor.clone();
        let mut start = 0;
        let piece = Piece { file, extent: Extent { range, ..Extent::WHOLE_FILE }, prefetch: None };
        Box::new(self.read(piece, 1).map(move |event| {
            let mut event = event?;
            match &mut event {
                ReadEvent::Start(offset) => start = *offset,
                ReadEvent::Rows(decoded) => {
                    monitor.foreign_records(|found| {
                        decoded.foreign.iter().for_each(|&place| found.add(&name, place, start))
                    });
                    decoded.rows =
                        self.deliver(decoded, RowPlaces::Run { file, first_row: 0 }, None, None)?;
                }
                ReadEvent::End(end) => monitor.foreign_records(|found| found.add_stretch(&name, start, *end)),
            }
            Ok(event)
        }))
    }

    /// How many more rows have to be read, if that is known.
    fn rows_to_read(&self) -> Option<u64> {
        let counts_records = self.request.filters.is_empty() && !self.shares_after_reading();
        (self.request.limit.is_some() && counts_records).then(|| self.rows_left.load(Relaxed))
    }

    /// Whether the source gives the rows of other shards too, so that they can be numbered.
    fn shares_after_reading(&self) -> bool {
        self.request.shares.is_some() && self.request.reads(Hidden::Row)
    }

    fn share_of(&self, file: usize) -> Option<&Share> {
        self.request.shares.as_ref()?.get(&file)
    }

    fn start(self: Arc<Self>, files: &[usize], threads: usize) -> Stitcher {
        let threads = if self.is_short() { 1 } else { threads };
        // Cutting a file takes a look at it, and a terabyte can have millions of pieces. So only the
        // first files are cut now, which is enough to see whether all threads have work.
        let threads_per_file = threads.div_ceil(files.len().max(1));
        let (first, later) = files.split_at(files.len().min(threads));
        let first: Vec<_> = first.iter().map(|&file| self.pieces(file, threads, threads_per_file)).collect();
        let count = (first.iter().map(ExactSizeIterator::len).sum::<usize>() + later.len()) as u64;
        let scan = Arc::clone(&self);
        let later = later.to_vec();
        let later = later.into_iter().flat_map(move |file| scan.pieces(file, threads, threads_per_file));
        // The stitcher gets each piece with its reader.
        let (made, pieces_made) = mpsc::channel();
        let pieces = Arc::clone(&self).join_ranges(first.into_iter().flatten().chain(later));
        let pieces = pieces.inspect(move |piece| _ = made.send(piece.clone()));
        let scan = Arc::clone(&self);
        let threads_each = (threads as u64 / count.max(1)).max(1) as usize;
        let read = move |piece: Piece| scan.read(piece, threads_each);
        let readers: Box<dyn Iterator<Item = ReadEvents> + Send> = if threads == 1 || count <= 1 {
            Box::new(pieces.map(read))
        } else if self.table.source.has_files() {
            let ahead = Ahead {
                threads: count.min(threads as u64) as usize,
                job_bytes: WAITING_BYTES,
                item_bytes: self.batch_bytes,
                weigh: ReadEvent::held_bytes,
            };
            let readers = Ordered::new(pieces, ahead, &self.table.monitor, read);
            Box::new(readers.map(|events| Box::new(events) as ReadEvents))
        } else {
            // The rows have no order, so the first piece gives those of all.
            let all = parallel::interleave(pieces.collect(), &self.table.monitor, read);
            Box::new([Box::new(all) as ReadEvents].into_iter())
        };
        Stitcher::new(
            self,
            Box::new(readers.map_while(move |events| Some((pieces_made.try_recv().ok()?, events)))),
        )
    }

    fn pieces(
        &self,
        file: usize,
        threads: usize,
        threads_per_file: usize,
    ) -> impl ExactSizeIterator<Item = Piece> + Send + use<> {
        let stored = &self.table.files[file];
        let record_size = self.table.source.record_size().unwrap_or(0);
        let length = if stored.is_remote() {
            self.range_bytes.min(MOST_REMOTE_RANGE_BYTES.max(record_size))
        } else {
            // Few columns make long ranges, of which a file may not have one for each of its threads.
            let shortest = (LEAST_CUT_BYTES / 2).max(record_size.saturating_mul(LEAST_RANGE_RECORDS));
            self.range_bytes.min((stored.size / threads_per_file as u64).max(shortest))
        };
        let length = length - length % RANGE_ALIGNMENT;
        // A range does not know the numbers of its records, which a share goes by.
        let may_split = threads > 1 && stored.size >= LEAST_CUT_BYTES && self.share_of(file).is_none();
        let count = (stored.size / length) as usize;
        let is_cut =
            may_split && count > 1 && self.reader.reads_through(file) && has_ranges(&self.table, file);
        let count = if is_cut { count } else { 1 };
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

    fn read(&self, Piece { file, extent, prefetch }: Piece, threads: usize) -> ReadEvents {
        let fetched = (
            prefetch.map(|(pieces, nth)| pieces.begin(nth)),
            (extent.range.start == 0 && !self.is_short() && self.reader.reads_through(file))
                .then(|| self.request.prefetch.begin(file)),
        );
        let share = self.share_of(file).filter(|_| !self.shares_after_reading()).cloned();
        let part = Part { file, extent, share, limit: self.rows_to_read(), threads };
        let events = self.reader.read(part);
        let table = Arc::clone(&self.table);
        let events = events.unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        Box::new(events.map(move |event| {
            let _held_until_the_piece_ends = &fetched;
            event.map_err(|error| table.blame_sample(error))
        }))
    }

    /// The wanted columns of those rows that are `in_share`, and pass the filters and the limit.
    fn deliver(
        &self,
        decoded: &Decoded,
        places: RowPlaces<'_>,
        in_share: Option<BooleanArray>,
        excerpt: Option<&mut Excerpt>,
    ) -> Result<RecordBatch> {
        let mut rows = self.assembler.candidates(decoded, &self.table, places, in_share)?;
        let passing = rows.passing() as u64;
        let left = self.rows_left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(passing)));
        if let Some(left) = left.ok().filter(|left| *left < passing) {
            rows.keep_first(left as usize);
        }
        self.assembler.select(rows, excerpt)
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
    table.files[file].listed_records().is_none() && !table.files[file].is_bundle() && has_ranges(table, file)
}

/// Whether a file can be read in byte ranges.
fn has_ranges(Table { files, source, options, monitor, .. }: &Table, file: usize) -> bool {
    if files[file].is_bundle() {
        return !options.no_split;
    }
    let is_plain =
        || files[file].storage(monitor).is_ok_and(|storage| storage.compression == Compression::None);
    // The search after damage depends on what came before it, so a range cannot do it alone.
    // What is skipped for the schema is counted from the start of its file.
    let needs_start = source.record_size().is_none() || options.skips_records();
    // The look at a file also shows whether its server takes ranges.
    let can_split =
        files[file].can_seek() && !options.no_split && !needs_start && is_plain() && files[file].can_seek();
    can_split && !must_be_counted(&files[file], monitor)
}

/// Whether only a count from the file's start can tell if it is sound. In an ArrayRecord file that is padded to
/// whole blocks, a repeated block leaves every chunk intact, and moves the footer just as joining two files does.
fn must_be_counted(file: &InputFile, monitor: &Monitor) -> bool {
    let has_chunks = file.storage(monitor).is_ok_and(|storage| storage.format != Format::TfRecord);
    has_chunks && Places::has_moved_footer(file.size, |range| file.read_range(range, monitor)).unwrap_or(true)
}
