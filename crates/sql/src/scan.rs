//! Reads files into batches, in order, on as many threads as it is given.
//!
//! A large plain file is cut into byte ranges. The reader of a range has to guess where its first
//! record starts, and a valid checksum is no proof: a bytes feature can hold a TFRecord file. So
//! no row of a range is delivered until the range before it has ended at that very byte. After a
//! wrong guess, only that range is read again.

mod stitch;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use tfarrow_bridge::events::TagFilter;
use tfarrow_bridge::{BatchReader, Decoder, DecoderBuilder};
use tfarrow_core::{Compression, Position, RecordReader};

use self::stitch::Stitcher;
use crate::error::Cure;
use crate::events::EventScan;
use crate::feed::Feed;
use crate::files::{ByteStream, Pass, read_ahead};
use crate::other_formats::{GroupFilter, OtherScan};
use crate::parallel::{self, Ordered};
use crate::shard::Share;
use crate::table::{Content, Origin, Table};
use crate::text::TextTable;
use crate::{Error, ErrorKind, Result, lock};

/// About the size of a decoded batch.
const BATCH_BYTES: u64 = 2 << 20;
/// A wide table's batches are larger, and so is what its ranges decode to.
const RANGE_DECODED_BYTES_PER_COLUMN: u64 = 24 << 10;
/// A range has at least this many records, unless they would take half of `WAITING_BYTES`.
const LEAST_RANGE_RECORDS: u64 = 32;
const RANGE_BYTES: Range<u64> = 256 << 10..32 << 20;
/// A smaller file is not worth opening several times.
const LEAST_CUT_BYTES: u64 = 4 << 20;
/// About how much decoded data a piece may hold while it waits for its turn.
const WAITING_BYTES: u64 = 24 << 20;

/// Up to this many rows are read on one thread: work done ahead would likely be wasted.
pub(crate) const SMALL_LIMIT: u64 = 1 << 16;

pub(crate) type BatchIter = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What a consumer wants of a table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    /// Distinct positions in the table's schema.
    pub(crate) columns: Vec<usize>,
    /// Whether a feature that inference missed would have been wanted too.
    pub(crate) wants_new_features: bool,
    /// For the files of which only some records are wanted.
    pub(crate) shares: HashMap<usize, Share>,
    /// No record is read past this many rows.
    pub(crate) limit: Option<u64>,
    pub(crate) batch_size: Option<usize>,
    /// For event files: the tags whose rows can be wanted.
    pub(crate) tags: Option<TagFilter>,
    /// For Parquet files: the row groups whose rows can be wanted.
    pub(crate) groups: Option<GroupFilter>,
    /// Whether the bytes of each record come before the columns. For events, what an `Excerpt` takes.
    pub(crate) payloads: bool,
}

/// A request, made ready to run on any of the table's files.
#[derive(Debug)]
pub(crate) struct Scan {
    table: Arc<Table>,
    schema: SchemaRef,
    origins: Vec<Origin>,
    reader: Reader,
    /// Those of pieces that have ended. They know how large their buffers have to be.
    spare_decoders: Mutex<Vec<Decoder>>,
    shares: HashMap<usize, Share>,
    /// What is left of the limit, which holds for all the files together.
    rows_left: AtomicU64,
    range_bytes: u64,
    buffered_batches: usize,
}

#[derive(Debug)]
enum Reader {
    Records(DecoderBuilder),
    Logs(EventScan),
    /// With the positions of the wanted columns.
    Text(Arc<TextTable>, Vec<usize>),
    Other(Arc<OtherScan>),
    Feed(Arc<dyn Feed>, Vec<usize>),
}

#[derive(Debug, Clone)]
struct Piece {
    file: usize,
    /// The records that start in these bytes.
    range: Range<u64>,
}

/// The threads that the reader of one piece may use.
#[derive(Clone, Copy)]
struct Threads {
    own: usize,
    /// Whether it may take one more: the readers of later files soon wait for their turn, and leave their cores.
    has_spare: bool,
}

impl Threads {
    const ONE: Self = Self { own: 1, has_spare: false };
}

pub(crate) enum Event {
    /// The offset at which the piece's first record was found.
    Start(u64),
    /// Record numbers count from the start of the piece.
    Batch(RecordBatch, Vec<Position>),
    /// Where the record after the piece's last starts.
    End(Position),
}

/// What the reader of a piece gives. Nothing of it counts until the piece's start has been confirmed.
enum Step {
    Event(Event),
    /// Those records of the next batch that are of another message, numbered from the start of the piece.
    Foreign(Vec<Position>),
}

impl Step {
    fn batch(rows: RecordBatch) -> Self {
        Self::Event(Event::Batch(rows, Vec::new()))
    }
}

type Events = Box<dyn Iterator<Item = Result<Step>> + Send>;

impl Scan {
    pub(crate) fn new(table: &Arc<Table>, request: &Request) -> Result<Arc<Self>> {
        let mut origins: Vec<_> = request.columns.iter().map(|&column| table.origin(column)).collect();
        let features =
            request.columns.iter().copied().filter(|&column| table.origin(column) == Origin::Content);
        let batch_size = request.batch_size.unwrap_or(8192);
        let (reader, mean_size) = match &table.content {
            Content::Records(records) => {
                let decoder = Decoder::builder(&records.layout)
                    .projection(features.collect())?
                    .batch_size(batch_size)
                    .refuse_new_features(request.wants_new_features)
                    .parse_everything(table.options.skips_damage())
                    .with_payloads(request.payloads);
                (Reader::Records(decoder), records.mean_size)
            }
            Content::Events(events) => {
                (Reader::Logs(EventScan::new(events, features.collect(), request, batch_size)), 0)
            }
            Content::Text(text) => (Reader::Text(Arc::clone(text), features.collect()), 0),
            Content::Feed(feed) => (Reader::Feed(Arc::clone(feed), features.collect()), 0),
            Content::Other(other) => {
                (Reader::Other(other.scan(&Vec::from_iter(features), request.groups.clone())?.into()), 0)
            }
        };
        let mut fields = table.schema.project(&request.columns)?.fields().to_vec();
        let mut row_bytes = table.bytes_per_row(&request.columns).max(1);
        if request.payloads {
            origins.insert(0, Origin::Content);
            fields.insert(0, Arc::new(Field::new("payload", DataType::LargeBinary, true)));
            row_bytes += mean_size;
        }
        let range_bytes = range_rows(row_bytes, fields.len()).saturating_mul(mean_size);
        let batch_rows = (batch_size as u64).min((BATCH_BYTES / row_bytes).max(1));
        Ok(Arc::new(Self {
            table: Arc::clone(table),
            schema: Arc::new(Schema::new(fields)),
            origins,
            reader,
            spare_decoders: Mutex::default(),
            shares: request.shares.clone(),
            rows_left: request.limit.unwrap_or(u64::MAX).into(),
            range_bytes: range_bytes.clamp(RANGE_BYTES.start, RANGE_BYTES.end),
            buffered_batches: match request.columns.len() {
                // A wide table's batches are much larger, so that each column's share is worth its upkeep.
                256.. => 3,
                _ => (WAITING_BYTES / row_bytes / batch_rows).clamp(4, 256) as usize,
            },
        }))
    }

    pub(crate) fn is_local(&self, file: usize) -> bool {
        self.table.files[file].is_local()
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The batches of `files`, in order. No work is done until the first is asked for.
    pub(crate) fn batches(self: &Arc<Self>, files: Vec<usize>, threads: usize) -> BatchIter {
        let scan = Arc::clone(self);
        Box::new(std::iter::once_with(move || scan.start(&files, threads)).flatten())
    }

    /// The records that start in `range`, from a guess at the first. The caller has to confirm that.
    pub(crate) fn range(
        self: &Arc<Self>,
        file: usize,
        range: Range<u64>,
    ) -> impl Iterator<Item = Result<Event>> {
        let (name, monitor) = (self.table.files[file].name().to_string(), &self.table.monitor);
        let mut start = 0;
        self.read(&Piece { file, range }, None, Threads::ONE).filter_map(move |step| {
            Some(match step {
                Ok(Step::Foreign(places)) => {
                    monitor.foreign_records(|found| {
                        places.into_iter().for_each(|place| found.add(&name, place, start))
                    });
                    return None;
                }
                Ok(Step::Event(Event::Start(offset))) => {
                    start = offset;
                    Ok(Event::Start(offset))
                }
                Ok(Step::Event(Event::Batch(rows, places))) => {
                    self.complete(rows, &places, file, 0).map(|rows| Event::Batch(rows, places))
                }
                Ok(Step::Event(Event::End(end))) => {
                    monitor.foreign_records(|found| found.add_stretch(&name, start, end));
                    Ok(Event::End(end))
                }
                Err(error) => Err(error),
            })
        })
    }

    fn start(self: Arc<Self>, files: &[usize], threads: usize) -> Stitcher {
        let threads = if self.rows_left.load(Relaxed) <= SMALL_LIMIT { 1 } else { threads };
        let counts: Vec<_> = files.iter().map(|&file| (file, self.piece_count(file, threads))).collect();
        let (count, size) = (counts.iter().map(|(_, count)| count).sum::<u64>(), self.range_bytes);
        // Made as they are needed: a terabyte can have millions.
        let pieces = counts.into_iter().flat_map(move |(file, count)| {
            let end = move |nth: u64| if nth + 1 == count { u64::MAX } else { (nth + 1) * size };
            (0..count).map(move |nth| Piece { file, range: nth * size..end(nth) })
        });
        let each = Threads { own: (threads as u64 / count.max(1)).max(1) as usize, has_spare: threads > 1 };
        let scan = Arc::clone(&self);
        let read = move |piece: Piece| scan.read(&piece, None, each);
        let is_parallel = threads > 1 && count > 1;
        let readers: Box<dyn Iterator<Item = Events> + Send> = if is_parallel && self.table.content.is_feed()
        {
            // Its rows have no order, so the first piece gives those of all.
            let all = parallel::interleave(pieces.clone().collect(), &self.table.monitor, read);
            Box::new([Box::new(all) as Events].into_iter())
        } else if is_parallel {
            let threads = count.min(threads as u64) as usize;
            let ahead =
                Ordered::new(pieces.clone(), (threads, self.buffered_batches), &self.table.monitor, read);
            Box::new(ahead.map(|events| Box::new(events) as Events))
        } else {
            Box::new(pieces.clone().map(read))
        };
        Stitcher::new(self, Box::new(pieces.zip(readers)))
    }

    fn piece_count(&self, file: usize, threads: usize) -> u64 {
        let size = self.table.files[file].size;
        // A range does not know the numbers of its records, which a share goes by.
        let may_split = threads > 1 && size >= LEAST_CUT_BYTES && !self.shares.contains_key(&file);
        let count = size / self.range_bytes;
        if may_split && count > 1 && has_ranges(&self.table, file) { count } else { 1 }
    }

    /// Reads a piece from `known_start`, or from a guess.
    fn read(self: &Arc<Self>, piece: &Piece, known_start: Option<u64>, threads: Threads) -> Events {
        let (file, monitor) = (&self.table.files[piece.file], &self.table.monitor);
        let decoder = match &self.reader {
            Reader::Records(decoder) => decoder,
            Reader::Logs(logs) => return self.read_log(logs, piece.file),
            Reader::Feed(feed, columns) => return self.read_feed(&**feed, piece.file, columns),
            Reader::Text(text, columns) => {
                return self.events_of(piece.file, text.read((piece.file, file), columns, monitor));
            }
            Reader::Other(other) => {
                return self.events_of(piece.file, other.read(file, threads.own, monitor));
            }
        };
        let reader = match self.open(piece, decoder, known_start, threads.has_spare) {
            Ok(reader) => reader,
            Err(error) => return Box::new([Err(error)].into_iter()),
        };
        let start = Ok(Step::Event(Event::Start(reader.next_position().offset)));
        let (scan, file, mut unfinished) = (Arc::clone(self), piece.file, Some(reader));
        let rest = std::iter::from_fn(move || {
            let mut reader = unfinished.take()?;
            let event = scan.next_event(&mut reader, file);
            let foreign = (event.is_ok() && !reader.foreign().is_empty()).then(|| reader.foreign().to_vec());
            match event {
                Ok(Event::Batch(..)) => unfinished = Some(reader),
                Ok(_) => lock(&scan.spare_decoders).push(reader.into_decoder()),
                Err(_) => {}
            }
            Some(foreign.map(|places| Ok(Step::Foreign(places))).into_iter().chain([event.map(Step::Event)]))
        });
        Box::new([start].into_iter().chain(rest.flatten()))
    }

    fn read_log(&self, logs: &EventScan, file: usize) -> Events {
        match logs.read(&self.table, file, self.shares.get(&file).cloned()) {
            Ok(batches) => Box::new(
                batches.map(|batch| batch.map(|(rows, places)| Step::Event(Event::Batch(rows, places)))),
            ),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    }

    fn read_feed(&self, feed: &dyn Feed, part: usize, columns: &[usize]) -> Events {
        let table = Arc::clone(&self.table);
        Box::new(feed.read(part, columns).map(move |batch| match batch {
            Ok(batch) => table.monitor.check_cancelled().map(|()| Step::batch(batch)),
            Err(error) if error.kind() == ErrorKind::Contradiction => {
                Err(error.with_cure(Cure::Table(table.id)))
            }
            Err(error) => Err(error),
        }))
    }

    /// For a file whose rows have no positions.
    fn events_of(&self, file: usize, batches: Result<BatchIter>) -> Events {
        let batches = batches.unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        Box::new(only_share(batches, self.shares.get(&file).cloned()).map(|batch| batch.map(Step::batch)))
    }

    fn open(
        &self,
        piece: &Piece,
        decoder: &DecoderBuilder,
        known_start: Option<u64>,
        has_spare_thread: bool,
    ) -> Result<BatchReader<ByteStream>> {
        let Table { files, options, monitor, .. } = &*self.table;
        let (file, offset) = (&files[piece.file], known_start.unwrap_or(piece.range.start));
        let bytes: ByteStream = match offset {
            0 => match file.decompress(Pass::Final, monitor)? {
                bytes if has_spare_thread && bytes.compression() != Compression::None => {
                    read_ahead(bytes, monitor)
                }
                bytes => Box::new(bytes),
            },
            _ => file.open(offset, Pass::Final, monitor)?,
        };
        let mut records = RecordReader::new(bytes)
            .with_max_record_size(options.max_record_size)
            .starting_at(Position { record: 0, offset });
        if piece.range.end != u64::MAX {
            records.expect_end(piece.range.end);
        } else if offset == 0 {
            records.expect_records(file.listed_records());
        }
        if offset > 0 && known_start.is_none() {
            records.guess_boundary(piece.range.end);
        }
        let spare = lock(&self.spare_decoders).pop();
        let mut reader = BatchReader::new(records, spare.unwrap_or_else(|| decoder.build()));
        if let Some(share) = self.shares.get(&piece.file).cloned() {
            reader = reader.only(move |record| share.has(record));
        }
        Ok(reader.until(piece.range.end).with_limit(self.rows_left.load(Relaxed)))
    }

    fn next_event(&self, reader: &mut BatchReader<ByteStream>, file: usize) -> Result<Event> {
        loop {
            let next = reader.next();
            self.table.monitor.leave_out(reader.take_left_out());
            let error = match next {
                None => return Ok(Event::End(reader.next_position())),
                Some(Ok(batch)) => {
                    let wanted =
                        self.origins.iter().any(|origin| matches!(origin, Origin::Record | Origin::Offset));
                    return Ok(Event::Batch(
                        batch,
                        if wanted { reader.positions().to_vec() } else { Vec::new() },
                    ));
                }
                Some(Err(error)) => error,
            };
            let is_skipped = error.is_damage() && self.table.options.skips_damage();
            let error = Error::from(error).in_file(self.table.files[file].name());
            match error.kind() {
                _ if is_skipped => self.table.monitor.skipped(error, reader.skip_damage()),
                ErrorKind::Contradiction => {
                    return Err(self.table.blame_sample(error).with_cure(Cure::Table(self.table.id)));
                }
                _ => return Err(error),
            }
        }
    }

    /// Puts the columns that do not come from the records beside those that do.
    fn complete(
        &self,
        decoded: RecordBatch,
        positions: &[Position],
        file: usize,
        first: u64,
    ) -> Result<RecordBatch> {
        let (_, features, rows) = decoded.into_parts();
        let mut features = features.into_iter();
        let numbers = |of: &dyn Fn(&Position) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(positions.iter().map(|position| of(position) as i64)))
        };
        let mut columns = Vec::with_capacity(self.origins.len());
        for origin in &self.origins {
            columns.extend(match *origin {
                Origin::Content => features.next(),
                Origin::File => Some(Arc::new(LargeStringArray::new_repeated(
                    self.table.files[file].name().to_string(),
                    rows,
                )) as _),
                Origin::Record => Some(numbers(&|position| first + position.record)),
                Origin::Offset => Some(numbers(&|position| position.offset)),
                Origin::Partition(key) => Some(
                    ScalarValue::try_from_array(self.table.partitions.column(key), file)?
                        .to_array_of_size(rows)?,
                ),
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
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
fn has_ranges(Table { files, content, options, monitor, .. }: &Table, file: usize) -> bool {
    let is_plain = || {
        let bytes = files[file].decompress(Pass::Preview, monitor);
        bytes.is_ok_and(|bytes| bytes.compression() == Compression::None)
    };
    // The search after damage depends on what came before it, so a range cannot do it alone.
    let needs_start = content.records().is_none() || options.skips_damage();
    files[file].is_local() && !options.no_split && !needs_start && is_plain()
}

/// The rows of a whole file that belong to `share`, if there is one.
fn only_share(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    share: Option<Share>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut numbers = 0..;
    batches.map(move |batch| {
        let Some(share) = &share else { return batch };
        let batch = batch?;
        let own: Vec<_> = numbers.by_ref().take(batch.num_rows()).map(|row| share.has(row)).collect();
        Ok(filter_record_batch(&batch, &own.into())?)
    })
}
