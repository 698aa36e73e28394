//! From a source's batch to the consumer's: adds the columns that paths and positions give, and applies the filter.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, LargeStringArray, RecordBatch, RecordBatchOptions,
    UInt64Array,
};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tfarrow_bridge::events::Excerpt;
use tfarrow_bridge::nested::Column;
use tfarrow_core::Position;

use super::{Request, Reshape};
use crate::filter::RowFilter;
use crate::source::Decoded;
use crate::table::{Origin, Table};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct RowMaker {
    /// The table's columns that are wanted, and after them those that only the filter needs.
    pub(super) read: Vec<usize>,
    /// The schema of those, after those of the payloads and the record numbers if they are wanted.
    read_schema: SchemaRef,
    origins: Vec<Origin>,
    /// With the positions of its columns in `read_schema`.
    filter: Option<(Arc<dyn RowFilter>, Vec<usize>)>,
    /// The first columns of `read_schema`: the payloads and the record numbers, and up to its end those that are wanted.
    wanted: Range<usize>,
    reshape: Option<Arc<Reshape>>,
    /// What the consumer gets.
    pub(super) schema: SchemaRef,
}

/// Rows with all the columns that are read, and what the filter says of each.
pub(super) struct Candidates {
    rows: RecordBatch,
    keep: Option<BooleanArray>,
}

/// The file of each row of a batch.
#[derive(Clone, Copy)]
pub(crate) enum Files<'a> {
    One(usize),
    Each(&'a [usize]),
}

impl Files<'_> {
    fn names(self, table: &Table, count: usize) -> LargeStringArray {
        let name = |&file: &usize| table.files[file].name().to_string();
        match self {
            Self::One(file) => LargeStringArray::new_repeated(name(&file), count),
            Self::Each(files) => LargeStringArray::from_iter_values(files.iter().map(name)),
        }
    }

    fn positions(self, count: usize) -> UInt64Array {
        match self {
            Self::One(file) => UInt64Array::from_value(file as u64, count),
            Self::Each(files) => UInt64Array::from_iter_values(files.iter().map(|&file| file as u64)),
        }
    }
}

impl RowMaker {
    pub(super) fn new(
        table: &Table,
        Request { columns, reshape, payloads, record_numbers, filter, .. }: &Request,
    ) -> Result<Self> {
        let (mut read, first) = (columns.clone(), usize::from(*payloads) + usize::from(*record_numbers));
        let mut filter = filter.clone().map(|filter| (filter, Vec::new()));
        if let Some((filter, positions)) = &mut filter {
            let mut known: HashMap<_, _> = read.iter().copied().zip(first..).collect();
            for name in filter.columns() {
                let unknown = |_| Error::unknown_column(name.clone(), table.column_names());
                let column = table.schema.index_of(name).map_err(unknown)?;
                positions.push(*known.entry(column).or_insert_with(|| {
                    read.push(column);
                    first + read.len() - 1
                }));
            }
        }
        let mut origins: Vec<_> = read.iter().map(|&column| table.origin(column)).collect();
        let mut fields = table.schema.project(&read)?.fields().to_vec();
        if *record_numbers {
            origins.insert(0, Origin::Record);
            fields.insert(0, Arc::new(Field::new("record", DataType::Int64, true)));
        }
        if *payloads {
            origins.insert(0, Origin::Source);
            fields.insert(0, Arc::new(Field::new("payload", DataType::LargeBinary, true)));
        }
        let (wanted, reshape) = (first..first + columns.len(), reshape.clone());
        let mut given = fields[..wanted.end].to_vec();
        if let Some(reshape) = &reshape {
            let read: Vec<_> = given.drain(first..).map(|field| Column::empty(&field)).collect();
            given.extend(reshape.apply(&read, 0)?.into_iter().map(|column| column.field));
        }
        let (read_schema, schema) = (Arc::new(Schema::new(fields)), Arc::new(Schema::new(given)));
        Ok(Self { read, read_schema, origins, filter, wanted, reshape, schema })
    }

    pub(super) fn candidates(
        &self,
        decoded: &Decoded,
        table: &Table,
        files: Files<'_>,
    ) -> Result<Candidates> {
        let (count, mut own) = (decoded.rows.num_rows(), decoded.rows.columns().iter().cloned());
        let numbers = |of: fn(&Position) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                decoded.positions.iter().map(|position| of(position) as i64),
            ))
        };
        let mut columns = Vec::with_capacity(self.origins.len());
        for origin in &self.origins {
            columns.extend(match *origin {
                Origin::Source => own.next(),
                Origin::File => Some(Arc::new(files.names(table, count)) as _),
                Origin::Record => Some(numbers(|position| position.record)),
                Origin::Offset => Some(numbers(|position| position.offset)),
                Origin::Partition(key) => {
                    Some(take(table.partitions.column(key), &files.positions(count), None)?)
                }
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let rows = RecordBatch::try_new_with_options(Arc::clone(&self.read_schema), columns, &options)?;
        let keep = match &self.filter {
            Some((filter, positions)) => Some(filter.mask(&rows.project(positions)?)?),
            None => None,
        };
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
        let mut rows = rows;
        if let Some(keep) = keep {
            rows = rows.project(&Vec::from_iter(0..self.wanted.end))?;
            // After a screen all rows pass, and Arrow would still slice each column.
            if keep.true_count() < rows.num_rows() {
                rows = filter_record_batch(&rows, &keep)?;
            }
        }
        let Some(reshape) = &self.reshape else { return Ok(rows) };
        let made =
            reshape.apply(&Vec::from_iter(Column::all_of(&rows).skip(self.wanted.start)), rows.num_rows())?;
        let first = rows.columns()[..self.wanted.start].iter().cloned();
        let columns = first.chain(made.into_iter().map(|column| column.values)).collect();
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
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
