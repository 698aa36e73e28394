//! From a source's batch to the scan's: adds the columns that paths and positions give, and applies the filters.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, LargeStringArray, RecordBatch};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::events::Excerpt;
use tfarrow_core::Position;

use crate::exec::batch_of;
use crate::plan::{Hidden, ScanRequest};
use crate::source::{Decoded, Origin, RowFilter, Table};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Assembler {
    /// The table's columns that are wanted, and after them those that only a filter needs.
    pub(super) read: Vec<usize>,
    /// Where each column of `read_schema` is from.
    sources: Vec<ColumnSource>,
    /// The columns of `schema`, and after them those that only a filter needs.
    read_schema: SchemaRef,
    filters: Vec<BoundFilter>,
    /// That of the scan's batches.
    pub(super) schema: SchemaRef,
}

#[derive(Debug, Clone, Copy)]
enum ColumnSource {
    /// A position in the source's batch.
    Decoded(usize),
    Partition(usize),
    FileName,
    FileNumber,
    Split,
    Record,
    Offset,
    Row,
}

#[derive(Debug)]
struct BoundFilter {
    filter: Arc<dyn RowFilter>,
    /// The positions of its columns in `read_schema`.
    inputs: Vec<usize>,
}

/// Rows with all the columns that are read, and which of them pass.
pub(super) struct Candidates {
    rows: RecordBatch,
    keep: Option<BooleanArray>,
}

/// Where the rows of a batch are in the table.
#[derive(Clone, Copy)]
pub(crate) enum RowPlaces<'a> {
    /// One after another in one file. `first_row` counts only if [`Hidden::Row`] is read.
    Run { file: usize, first_row: u64 },
    /// `rows` is empty unless [`Hidden::Row`] is read.
    Each { files: &'a [usize], rows: &'a [u64] },
}

impl RowPlaces<'_> {
    fn file_names(self, table: &Table, count: usize) -> LargeStringArray {
        let name = |&file: &usize| table.files[file].name().to_string();
        match self {
            Self::Run { file, .. } => LargeStringArray::new_repeated(name(&file), count),
            Self::Each { files, .. } => LargeStringArray::from_iter_values(files.iter().map(name)),
        }
    }

    fn splits(self, table: &Table, count: usize) -> LargeStringArray {
        let files = self.file_numbers(count);
        files.values().iter().map(|&file| table.files[file as usize].split.as_deref()).collect()
    }

    fn file_numbers(self, count: usize) -> Int64Array {
        match self {
            Self::Run { file, .. } => Int64Array::from_value(file as i64, count),
            Self::Each { files, .. } => Int64Array::from_iter_values(files.iter().map(|&file| file as i64)),
        }
    }

    fn row_numbers(self, count: usize) -> Int64Array {
        match self {
            Self::Run { first_row, .. } => Int64Array::from_iter_values((first_row as i64..).take(count)),
            Self::Each { rows, .. } => Int64Array::from_iter_values(rows.iter().map(|&row| row as i64)),
        }
    }
}

impl Assembler {
    pub(super) fn new(table: &Table, request: &ScanRequest) -> Result<Self> {
        let mut fields = request.fields(table);
        let schema = Arc::new(Schema::new(fields.clone()));
        let mut read = request.columns.clone();
        let mut positions: HashMap<_, _> = read.iter().copied().zip(0..).collect();
        let mut filters = Vec::new();
        for filter in &request.filters {
            let mut inputs = Vec::new();
            for name in filter.columns() {
                let unknown = |_| Error::unknown_column(name.clone(), table.column_names());
                let column = table.schema.index_of(name).map_err(unknown)?;
                inputs.push(*positions.entry(column).or_insert_with(|| {
                    read.push(column);
                    fields.push(Arc::clone(&table.schema.fields()[column]));
                    fields.len() - 1
                }));
            }
            filters.push(BoundFilter { filter: Arc::clone(filter), inputs });
        }

        // A source gives the payloads first.
        let mut next_decoded = usize::from(request.reads(Hidden::Payload))..;
        let of_column = |&column: &usize| match table.origin(column) {
            Origin::Source => ColumnSource::Decoded(next_decoded.next().unwrap_or_default()),
            Origin::Partition(key) => ColumnSource::Partition(key),
            Origin::File => ColumnSource::FileName,
            Origin::Record => ColumnSource::Record,
            Origin::Offset => ColumnSource::Offset,
        };
        let of_hidden = |hidden: &Hidden| match hidden {
            Hidden::Payload => ColumnSource::Decoded(0),
            Hidden::File => ColumnSource::FileNumber,
            Hidden::Record => ColumnSource::Record,
            Hidden::Offset => ColumnSource::Offset,
            Hidden::Row => ColumnSource::Row,
            Hidden::Split => ColumnSource::Split,
        };
        let mut sources: Vec<_> = read.iter().map(of_column).collect();
        let wanted = request.columns.len();
        sources.splice(wanted..wanted, request.hidden.iter().map(of_hidden));
        Ok(Self { read, sources, read_schema: Arc::new(Schema::new(fields)), filters, schema })
    }

    /// Whether the source has to say where each row's record is.
    pub(super) fn needs_positions(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, ColumnSource::Record | ColumnSource::Offset))
    }

    /// Whether a column counts records or rows from the start of their file.
    pub(super) fn has_numbers(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, ColumnSource::Record | ColumnSource::Row))
    }

    /// Only the rows that `keep` has, if it is given, can pass.
    pub(super) fn candidates(
        &self,
        decoded: &Decoded,
        table: &Table,
        places: RowPlaces<'_>,
        mut keep: Option<BooleanArray>,
    ) -> Result<Candidates> {
        let count = decoded.rows.num_rows();
        let numbers = |of: fn(&Position) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                decoded.positions.iter().map(|position| of(position) as i64),
            ))
        };
        let mut columns = Vec::with_capacity(self.sources.len());
        for source in &self.sources {
            columns.push(match *source {
                ColumnSource::Decoded(position) => Arc::clone(decoded.rows.column(position)),
                ColumnSource::Partition(key) => {
                    take(table.partitions.column(key), &places.file_numbers(count), None)?
                }
                ColumnSource::FileName => Arc::new(places.file_names(table, count)),
                ColumnSource::Split => Arc::new(places.splits(table, count)),
                ColumnSource::FileNumber => Arc::new(places.file_numbers(count)),
                ColumnSource::Record => numbers(|position| position.record),
                ColumnSource::Offset => numbers(|position| position.offset),
                ColumnSource::Row => Arc::new(places.row_numbers(count)),
            });
        }
        let rows = batch_of(&self.read_schema, columns, count)?;
        for BoundFilter { filter, inputs } in &self.filters {
            let tested = rows.project(inputs)?;
            keep = Some(match keep {
                Some(so_far) => narrowed(&so_far, &filter.mask(&filter_record_batch(&tested, &so_far)?)?),
                None => filter.mask(&tested)?,
            });
        }
        Ok(Candidates { rows, keep })
    }

    /// The wanted columns of the rows that pass, or with an `excerpt` the events that hold those rows.
    pub(super) fn select(
        &self,
        Candidates { rows, keep }: Candidates,
        excerpt: Option<&mut Excerpt>,
    ) -> Result<RecordBatch> {
        if let Some(excerpt) = excerpt {
            let keep = keep.unwrap_or_else(|| vec![true; rows.num_rows()].into());
            let events = excerpt.events(rows.column(0).as_binary(), &keep)?;
            return Ok(RecordBatch::try_new(Arc::clone(&self.schema), vec![Arc::new(events)])?);
        }
        let Some(keep) = keep else { return Ok(rows) };
        let rows = rows.project(&Vec::from_iter(0..self.schema.fields().len()))?;
        // After a screen all rows pass, and Arrow would still slice each column.
        if keep.true_count() == rows.num_rows() {
            return Ok(rows);
        }
        Ok(filter_record_batch(&rows, &keep)?)
    }
}

/// The rows of `so_far` that also pass `verdicts`, which has a value for each of them.
fn narrowed(so_far: &BooleanArray, verdicts: &BooleanArray) -> BooleanArray {
    let mut verdicts = verdicts.iter();
    so_far.iter().map(|passes| Some(passes == Some(true) && verdicts.next() == Some(Some(true)))).collect()
}

impl Candidates {
    pub(super) fn passing(&self) -> usize {
        self.keep.as_ref().map_or(self.rows.num_rows(), BooleanArray::true_count)
    }

    /// Ends with the last of the first `count` rows that pass.
    pub(super) fn keep_first(&mut self, count: usize) {
        let end = self.keep.as_ref().map_or(count, |keep| {
            let passing = keep.iter().enumerate().filter(|(_, passes)| *passes == Some(true));
            passing.take(count).last().map_or(0, |(last, _)| last + 1)
        });
        self.rows = self.rows.slice(0, end);
        self.keep = self.keep.as_ref().map(|keep| keep.slice(0, end));
    }
}
