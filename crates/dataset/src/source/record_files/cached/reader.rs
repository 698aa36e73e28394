//! Gives a file's rows from its entry, or fetches the few records that the entry's columns do not rule out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::Decoder;
use tfarrow_core::places::Places;

use super::columns::{Supply, WantedColumn, conform};
use super::route::{CachedScan, Supplies};
use crate::cache::{Column, Entry};
use crate::parallel::{Ahead, Ordered};
use crate::source::fetch::position_in;
use crate::source::record_files::reader::RecordsReader;
use crate::source::{Address, Decoded, Fetcher, Part, ReadEvent, ReadEvents, Reader, Share, Wanted};
use crate::source::{held_bytes, not_ruled_out};
use crate::store::InputFile;
use crate::{Error, Monitor, Result, lock};

/// Fetching a span costs about as much as reading through this many more bytes, on a disk and in a store.
const LOCAL_SEEK_BYTES: u64 = 2 << 10;
const REMOTE_SEEK_BYTES: u64 = 16 << 10;
/// About how much one job fetches. In a store its requests are all under way at once.
const LOCAL_JOB_BYTES: u64 = 2 << 20;
const REMOTE_JOB_BYTES: u64 = 16 << 20;
/// The most values in a batch. A column that the file lacks takes memory too.
const BATCH_VALUES: usize = 4 << 20;

#[derive(Debug)]
pub(in crate::source) struct CachedReader {
    state: Arc<ReaderState>,
    /// What has been decided for the files that a scan has asked about, and has not read yet. `None` reads through.
    decided: Mutex<HashMap<usize, Option<Shortcut>>>,
}

#[derive(Debug)]
struct ReaderState {
    plain: RecordsReader,
    scan: CachedScan,
}

/// How one file's rows are made without reading through it.
#[derive(Debug)]
enum Shortcut {
    Columns(CachedColumns),
    Fetch(ChosenRecords),
}

/// Some columns of a table, as one entry has them.
#[derive(Debug)]
struct CachedColumns {
    entry: Arc<Entry>,
    schema: SchemaRef,
    supplies: Vec<Supply>,
    /// Only if the positions of the rows are wanted.
    places: Option<Places>,
}

/// The records of one file that can pass the hints.
#[derive(Debug)]
struct ChosenRecords {
    has_chunks: bool,
    places: Places,
    is_chosen: BooleanBuffer,
    /// The numbers of the records, in the stretches that are fetched together.
    jobs: Vec<Range<u64>>,
}

/// Rows, and the number of the first record that neither they nor earlier ones account for.
struct Served {
    decoded: Decoded,
    next_record: u64,
}

type Serving = Box<dyn Iterator<Item = Result<Served>> + Send>;

/// Nobody sees this error: the file is read instead.
fn unusable() -> Error {
    Error::damaged("the cache's entry cannot be used")
}

impl CachedReader {
    pub(in crate::source) fn new(plain: RecordsReader, scan: CachedScan) -> Self {
        Self { state: Arc::new(ReaderState { plain, scan }), decided: Mutex::default() }
    }
}

impl Reader for CachedReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        let state = Arc::clone(&self.state);
        if part.extent.range != (0..u64::MAX) {
            return state.plain.read(part);
        }
        let decided = lock(&self.decided).remove(&part.file);
        let mut serving = match decided.unwrap_or_else(|| state.shortcut(part.file)) {
            Some(Shortcut::Columns(columns)) => state.serve_columns(columns, &part),
            // A limit counts the records, whether or not they pass.
            Some(Shortcut::Fetch(chosen)) if part.limit.is_none() => state.serve_records(chosen, &part),
            _ => return state.plain.read(part),
        };
        let mut part = Some(part);
        let mut next_record = 0;
        let mut rest: Option<ReadEvents> = None;
        Ok(Box::new(std::iter::from_fn(move || {
            if rest.is_none() {
                if let Ok(served) = serving.next()? {
                    next_record = served.next_record;
                    return Some(Ok(ReadEvent::Rows(served.decoded)));
                }
                // If the fault is the file's, reading it gives the error that it would give with no cache.
                serving = Box::new(std::iter::empty());
                match state.plain.read_from(part.take()?, next_record) {
                    Ok(events) => rest = Some(events),
                    Err(error) => return Some(Err(error)),
                }
            }
            rest.as_mut()?.next()
        })))
    }

    fn reads_through(&self, file: usize) -> bool {
        if self.state.scan.entries.at(file).is_none() {
            return true;
        }
        if let Some(decided) = lock(&self.decided).get(&file) {
            return decided.is_none();
        }
        let shortcut = self.state.shortcut(file);
        lock(&self.decided).entry(file).or_insert(shortcut).is_none()
    }

    fn decoder(&self) -> Option<Decoder> {
        self.state.plain.decoder()
    }

    fn records_per_row(&self) -> u64 {
        self.state.plain.records_per_row()
    }
}

impl ReaderState {
    /// `None` if the file has to be read through, or that costs less.
    fn shortcut(&self, position: usize) -> Option<Shortcut> {
        let Wanted { files, monitor, positions, .. } = self.plain.wanted();
        let file = &files[position];
        let entry = self.scan.entries.current(position, file)?;
        match self.scan.supplies(entry)? {
            Supplies::Columns(supplies) => {
                let mut columns = CachedColumns::new(entry, self.scan.wanted.iter().flatten().zip(supplies));
                if *positions {
                    columns.places = Some(entry.places(monitor)?);
                }
                Some(Shortcut::Columns(columns))
            }
            Supplies::Filter(supplies) => {
                let tested = supplies.into_iter().map(|(nth, supply)| (&self.scan.tested[nth], supply));
                let is_chosen = self.choose(&CachedColumns::new(entry, tested))?;
                ChosenRecords::new(is_chosen, entry, file, monitor).map(Shortcut::Fetch)
            }
        }
    }

    /// For each record, whether it can pass the hints. `None` if most can.
    fn choose(&self, tested: &CachedColumns) -> Option<BooleanBuffer> {
        let monitor = &self.plain.wanted().monitor;
        let mut is_chosen = BooleanBufferBuilder::new(0);
        let mut count = 0;
        for group in 0..tested.entry.groups() {
            let stored = tested.read(group, monitor).ok()?;
            let records = tested.entry.records_of(group);
            let rows = tested.batch(&stored, 0..(records.end - records.start) as usize).ok()?;
            let can_pass = not_ruled_out(&self.scan.hints, &rows);
            count += can_pass.count_set_bits() as u64;
            if 2 * count > tested.entry.records() {
                return None;
            }
            is_chosen.append_buffer(&can_pass);
        }
        Some(is_chosen.finish())
    }

    fn serve_columns(self: &Arc<Self>, columns: CachedColumns, part: &Part) -> Serving {
        let Wanted { monitor, batch_size, .. } = self.plain.wanted();
        if !columns.supplies.is_empty() {
            monitor.leave_out_fields(columns.entry.unlisted_fields().to_vec());
        }
        let batch_rows = (*batch_size).min(BATCH_VALUES / columns.supplies.len().max(1)).max(1);
        let groups = columns.entry.groups();
        let columns = Arc::new(columns);
        let share = part.share.clone();
        let monitor = monitor.clone();
        self.run_jobs(groups, part.threads, move |group| {
            let stored = columns.read(group, &monitor)?;
            let records = columns.entry.records_of(group);
            let columns = Arc::clone(&columns);
            let share = share.clone();
            Ok(Box::new(records.clone().step_by(batch_rows).map(move |first| {
                let own = first..records.end.min(first + batch_rows as u64);
                let in_group = (own.start - records.start) as usize..(own.end - records.start) as usize;
                columns.served(columns.batch(&stored, in_group)?, own, share.as_ref())
            })))
        })
    }

    fn serve_records(self: &Arc<Self>, chosen: ChosenRecords, part: &Part) -> Serving {
        let state = Arc::clone(self);
        let file = part.file;
        let share = part.share.clone();
        self.run_jobs(chosen.jobs.len(), part.threads, move |job| {
            let addresses = chosen.addresses(job, file, share.as_ref());
            Ok(Box::new(state.fetch(&addresses)?.into_iter().map(Ok)))
        })
    }

    fn fetch(&self, addresses: &[Address]) -> Result<Vec<Served>> {
        let Wanted { files, options, monitor, positions, .. } = self.plain.wanted();
        let mut decoder = self.plain.decoder().ok_or_else(unusable)?;
        let mut batches = Vec::new();
        Fetcher::default().for_each(files, addresses, options, monitor, |nth, record| {
            let address = &addresses[nth];
            // What comes from a store has been counted there.
            if files[address.file].is_local() {
                monitor.advance(record.payload.len());
            }
            decoder.push(record)?;
            if decoder.is_full() || nth + 1 == addresses.len() {
                monitor.leave_out(decoder.take_left_out());
                let rows = decoder.flush()?.ok_or_else(unusable)?;
                monitor.leave_out_fields(decoder.take_unlisted_fields());
                let positions = if *positions { decoder.positions().to_vec() } else { Vec::new() };
                let decoded = Decoded { rows, positions, foreign: decoder.foreign().to_vec() };
                batches.push(Served { decoded, next_record: address.record + 1 });
            }
            Ok(())
        })?;
        Ok(batches)
    }

    /// What `run` gives for each number below `jobs`, in order.
    fn run_jobs(
        &self,
        jobs: usize,
        threads: usize,
        run: impl Fn(usize) -> Result<Serving> + Send + Sync + 'static,
    ) -> Serving {
        let monitor = &self.plain.wanted().monitor;
        let watched = monitor.clone();
        let run = move |job| -> Serving {
            let served = watched.check_cancelled().and_then(|()| run(job));
            served.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        };
        if threads.min(jobs) <= 1 {
            return Box::new((0..jobs).flat_map(run));
        }
        let ahead = Ahead {
            threads: threads.min(jobs),
            job_bytes: 2 * REMOTE_JOB_BYTES,
            item_bytes: LOCAL_JOB_BYTES,
            weigh: |served: &Served| held_bytes(&served.decoded.rows),
        };
        Box::new(Ordered::new(0..jobs, ahead, monitor, run).flatten())
    }
}

impl CachedColumns {
    fn new<'a>(entry: &Arc<Entry>, columns: impl Iterator<Item = (&'a WantedColumn, Supply)>) -> Self {
        let (fields, supplies): (Vec<_>, _) =
            columns.map(|(column, supply)| (Arc::clone(&column.field), supply)).unzip();
        Self { entry: Arc::clone(entry), schema: Arc::new(Schema::new(fields)), supplies, places: None }
    }

    /// For each column, its values in one group of rows, unless it is absent.
    fn read(&self, group: usize, monitor: &Monitor) -> Result<Vec<Option<ArrayRef>>> {
        let stored = |supply: &Supply| match supply {
            Supply::Stored(column) => Some(column.clone()),
            Supply::Absent => None,
        };
        let stored: Vec<Column> = self.supplies.iter().filter_map(stored).collect();
        let mut arrays = self.entry.read(group, &stored, monitor).ok_or_else(unusable)?.into_iter();
        let mut columns = Vec::with_capacity(self.supplies.len());
        for (supply, field) in self.supplies.iter().zip(self.schema.fields()) {
            columns.push(match supply {
                Supply::Stored(_) => {
                    let values = arrays.next().and_then(|values| conform(&values, field.data_type()));
                    Some(values.ok_or_else(unusable)?)
                }
                Supply::Absent => None,
            });
        }
        Ok(columns)
    }

    /// Some `rows` of what has been [read](Self::read) of a group.
    fn batch(&self, stored: &[Option<ArrayRef>], rows: Range<usize>) -> Result<RecordBatch> {
        let columns = stored.iter().zip(self.schema.fields()).map(|(values, field)| match values {
            Some(values) => values.slice(rows.start, rows.len()),
            None => new_null_array(field.data_type(), rows.len()),
        });
        let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns.collect(), &count)?)
    }

    /// Those of `rows` that are in `share`. They are the rows of `records`.
    fn served(&self, mut rows: RecordBatch, records: Range<u64>, share: Option<&Share>) -> Result<Served> {
        let is_own = |record: &u64| share.is_none_or(|share| share.has(*record));
        if share.is_some() {
            let own: Vec<_> = records.clone().map(|record| is_own(&record)).collect();
            rows = filter_record_batch(&rows, &BooleanArray::from(own))?;
        }
        let mut positions = Vec::new();
        if let Some(places) = &self.places {
            let position = |record| position_in(&places.span_of(record), record);
            positions.extend(records.clone().filter(is_own).map(position));
        }
        Ok(Served { decoded: Decoded { rows, positions, foreign: Vec::new() }, next_record: records.end })
    }
}

impl ChosenRecords {
    /// `None` if fetching them would cost more than half as much as reading through the file.
    fn new(is_chosen: BooleanBuffer, entry: &Entry, file: &InputFile, monitor: &Monitor) -> Option<Self> {
        let is_any_chosen = is_chosen.count_set_bits() > 0;
        let places = if is_any_chosen { entry.places(monitor)? } else { Places::default() };
        let seek_bytes = if file.is_remote() { REMOTE_SEEK_BYTES } else { LOCAL_SEEK_BYTES };
        let job_bytes = if file.is_remote() { REMOTE_JOB_BYTES } else { LOCAL_JOB_BYTES };
        let mut jobs: Vec<Range<u64>> = Vec::new();
        let mut cost = 0;
        let mut cost_before_job = 0;
        for record in is_chosen.set_indices().map(|record| record as u64) {
            if jobs.last().is_some_and(|job| record < job.end) {
                continue;
            }
            let span = places.span_of(record);
            match jobs.last_mut() {
                Some(job) if cost - cost_before_job < job_bytes => job.end = span.records.end,
                _ => {
                    cost_before_job = cost;
                    jobs.push(record..span.records.end);
                }
            }
            cost += span.bytes.end - span.bytes.start + seek_bytes;
        }
        let pays = 2 * cost <= file.size && (file.can_seek() || !is_any_chosen);
        pays.then(|| Self { has_chunks: entry.has_chunks(), places, is_chosen, jobs })
    }

    /// The records of one job that are in `share`. `file` is their file's position in the table.
    fn addresses(&self, job: usize, file: usize, share: Option<&Share>) -> Vec<Address> {
        let Range { start, end } = self.jobs[job];
        let is_chosen = self.is_chosen.slice(start as usize, (end - start) as usize);
        let records = is_chosen.set_indices().map(|nth| start + nth as u64);
        let address = |record| Address {
            file,
            has_chunks: self.has_chunks,
            span: self.places.span_of(record),
            record,
            table_row: 0,
        };
        records.filter(|&record| share.is_none_or(|share| share.has(record))).map(address).collect()
    }
}
