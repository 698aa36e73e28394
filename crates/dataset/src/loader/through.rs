//! Files that a loader reads from their starts, since they have no random access or it would cost too much.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use tfarrow_core::Position;

use crate::exec::PerFile;
use crate::plan::{ByFile, Demand, Hidden, Pipeline};
use crate::source::BatchIter;
use crate::source::Records;
use crate::store::Pass;
use crate::{Error, ErrorKind, Result};

pub(super) struct Through {
    /// It has no limit, and fetches no file before it is opened.
    rows: PerFile,
    /// The position of each file in the table, and the numbers of its rows among all.
    pub(super) files: Vec<(usize, Range<u64>)>,
    /// Whether a limit may have left out the last rows of a file.
    is_limited: bool,
}

/// One file, while it is read.
pub(super) struct Cursor {
    batches: BatchIter,
    /// The rows that have been read and not given, and the number of the first.
    held: Option<RecordBatch>,
    next_row: u64,
}

impl Through {
    pub(super) fn new(rows: &PerFile, files: Vec<(usize, Range<u64>)>) -> Result<Self> {
        let is_limited = rows.pipeline().plan.properties().by_file == ByFile::InTurn;
        Ok(Self { rows: rows.for_rereading()?, files, is_limited })
    }

    /// Stands for which rows its sample has, if it has one.
    pub(super) fn sample_digest(&self) -> Option<String> {
        self.rows.sample_digest()
    }

    /// `nth` is a position among its files.
    pub(super) fn open(&self, nth: usize) -> Cursor {
        let (file, rows) = &self.files[nth];
        Cursor { batches: self.rows.batches(*file, 1), held: None, next_row: rows.start }
    }

    pub(super) fn has_ended(&self, nth: usize, cursor: &Cursor) -> bool {
        cursor.next_row == self.files[nth].1.end
    }

    /// `wanted` comes after all that the cursor has given.
    pub(super) fn read(
        &self,
        nth: usize,
        cursor: &mut Cursor,
        wanted: Range<u64>,
    ) -> Result<Vec<RecordBatch>> {
        let rows = self.read_rows(nth, cursor, wanted);
        // A change explains any other failure, and may have come during the read.
        self.rows.pipeline().table.files[self.files[nth].0].check_unchanged()?;
        rows
    }

    fn read_rows(&self, nth: usize, cursor: &mut Cursor, wanted: Range<u64>) -> Result<Vec<RecordBatch>> {
        let (file, rows) = &self.files[nth];
        let changed = || {
            let error = Error::new(
                ErrorKind::Data,
                "the file has another number of rows than when the loader was made",
            );
            error.in_file(self.rows.pipeline().table.files[*file].name())
        };
        let mut given = Vec::new();
        while cursor.next_row < wanted.end {
            let batch =
                cursor.held.take().map(Ok).or_else(|| cursor.batches.next()).ok_or_else(changed)??;
            let within = |row: u64| (row.saturating_sub(cursor.next_row) as usize).min(batch.num_rows());
            let start = within(wanted.start);
            let end = within(wanted.end);
            given.extend((start < end).then(|| batch.slice(start, end - start)));
            cursor.held = (end < batch.num_rows()).then(|| batch.slice(end, batch.num_rows() - end));
            cursor.next_row += end as u64;
        }
        // The end of a file has checks of its own, such as gzip's checksum.
        if wanted.end == rows.end && !self.is_limited {
            for batch in cursor.held.take().map(Ok).into_iter().chain(&mut cursor.batches) {
                if batch?.num_rows() > 0 {
                    return Err(changed());
                }
            }
        }
        Ok(given)
    }

    /// `error`, with the place of `row`. That takes reading its file again.
    pub(super) fn blame(&self, row: u64, error: Error) -> Error {
        let (file, rows) = &self.files[self.files.partition_point(|(_, rows)| rows.end <= row)];
        let table = &self.rows.pipeline().table;
        let name = table.files[*file].name();
        // Steps may have left out rows before this one, or made several of one.
        let Ok(Some(record)) = self.record_of(*file, row - rows.start) else { return error.in_file(name) };
        match table.records().and_then(|_| self.position_of(*file, record).ok()?) {
            Some(position) => error.at(position).in_file(name),
            None => error.in_file(format_args!("{name}: row {record}")),
        }
    }

    /// The number in its file of the record that the file's `nth` row is from.
    fn record_of(&self, file: usize, mut nth: u64) -> Result<Option<u64>> {
        let Pipeline { plan, table, .. } = self.rows.pipeline();
        let number = if table.records().is_some() { Hidden::Record } else { Hidden::Row };
        let numbers = PerFile::new(Pipeline::new(plan, Demand::of_hidden(&[number]))?, 1)?.for_rereading()?;
        for batch in numbers.batches(file, 1) {
            let batch = batch?;
            if let Some(&record) = batch.column(0).as_primitive::<Int64Type>().values().get(nth as usize) {
                return Ok(Some(record as u64 - numbers.scan().first_row_of(file)?));
            }
            nth -= batch.num_rows() as u64;
        }
        Ok(None)
    }

    fn position_of(&self, file: usize, record: u64) -> Result<Option<Position>> {
        let table = &self.rows.pipeline().table;
        let mut records = Records::open(&table.files[file], Pass::Final, &table.options, &table.monitor)?;
        let mut found = None;
        while found.is_none()
            && records.next(|met| {
                found = Some(met.position).filter(|position| position.record == record);
                Ok(())
            })?
        {}
        Ok(found)
    }
}
