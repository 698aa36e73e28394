//! Samples that are rows of a fixed length, filled with whole documents.
//!
//! A *document* is a row of the data set. [`bins`] decides which documents go together, from their sizes alone.

mod bins;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, Int32Array, LargeListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tfarrow_bridge::dense::Unfit;
use tfarrow_bridge::gather::interleave;
use tfarrow_bridge::nested::item_of;
use tfarrow_bridge::{Meaning, type_name};

pub(super) use self::bins::{Packing, Piece, Pieces};

use super::LoaderOptions;
use super::lists::{is_list, items_of};
use super::memory::reserve;
use crate::plan::names_in;
use crate::{Error, Result};

/// A longer row is a mistake.
const MOST_VALUES: u32 = 1 << 28;

#[derive(Debug)]
struct PackedColumn {
    name: String,
    /// Its position in the schema.
    position: usize,
    /// How many values a packed row has.
    capacity: usize,
}

/// What happens to a document that is longer than a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Overflow {
    Refuse,
    Cut,
    Split,
}

#[derive(Debug)]
pub(super) struct Packer {
    columns: Vec<PackedColumn>,
    overflow: Overflow,
    /// That of the documents, with the packed columns as large lists.
    pub(super) piece_schema: SchemaRef,
}

fn counter_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Int32, false))
}

impl Packer {
    pub(super) fn new(schema: &Schema, options: &LoaderOptions) -> Result<Self> {
        let mut fields = schema.fields().to_vec();
        let mut columns = Vec::new();
        for (name, &capacity) in &options.pack {
            let (position, field) = schema
                .fields()
                .find(name)
                .ok_or_else(|| Error::unknown_column(name.clone(), names_in(schema)))?;
            let Some(item) = item_of(field.data_type()).filter(|_| is_list(field)) else {
                let found = type_name(field.data_type());
                let error = Error::usage(format!("only lists can be packed, and {name:?} is {found}"));
                return Err(error.with_hint(
                    "raw bytes become a list of numbers with `type`, such as `raw(uint16[*])`, or with SQL's `decode_raw`",
                ));
            };
            if !(1..=MOST_VALUES).contains(&capacity) {
                return Err(Error::usage(format!(
                    "a packed row has 1 to {MOST_VALUES} values, not {capacity}"
                )));
            }
            let lists = DataType::LargeList(Arc::clone(item));
            fields[position] = Arc::new(Field::clone(field).with_data_type(lists));
            columns.push(PackedColumn { name: name.clone(), position, capacity: capacity as usize });
        }
        let overflow = if options.split_long {
            Overflow::Split
        } else if options.truncate {
            Overflow::Cut
        } else {
            Overflow::Refuse
        };
        Ok(Self { columns, overflow, piece_schema: Arc::new(Schema::new(fields)) })
    }

    /// What a state's digest has of it.
    pub(super) fn settings(&self) -> impl Iterator<Item = String> {
        let columns = self.columns.iter().map(|column| format!("pack {} {}", column.name, column.capacity));
        columns.chain((self.overflow == Overflow::Split).then(|| "split".to_owned()))
    }

    /// About the bytes of the documents that fill rows well, if each value has eight.
    pub(super) fn group_bytes(&self) -> u64 {
        bins::ROWS_IN_GROUP / 2 * 8 * self.columns.iter().map(|column| column.capacity as u64).sum::<u64>()
    }

    pub(super) fn no_pieces(&self) -> Pieces {
        Pieces::new(self.columns.iter().map(|column| column.capacity as u32).collect())
    }

    /// Adds the pieces of one row of `batch` under `number`, and says whether it has any. An empty document has none.
    pub(super) fn measure(
        &self,
        batch: &RecordBatch,
        row: usize,
        number: u64,
        pieces: &mut Pieces,
    ) -> Result<bool, Unfit> {
        let length = |column: &PackedColumn| items_of(batch.column(column.position), row).1.len();
        let count = match self.columns.iter().find(|column| length(column) > column.capacity) {
            None => usize::from(self.columns.iter().any(|column| length(column) > 0)),
            Some(_) if self.overflow == Overflow::Cut => 1,
            Some(long) => {
                let name = &long.name;
                let problem =
                    format!("{name:?} has {} values, and a packed row has {}", length(long), long.capacity);
                if self.overflow == Overflow::Refuse {
                    let hint = "`split_long=True` packs such a document in pieces, and `truncate=True` keeps its start";
                    return Err(Unfit { row, problem, hint: hint.to_owned() });
                }
                let is_alike = |column| length(column) == length(long) && column.capacity == long.capacity;
                if let Some(other) = self.columns.iter().find(|column| !is_alike(column)) {
                    let problem = format!(
                        "{name:?} has {} values for rows of {}, and {:?} has {} for rows of {}",
                        length(long),
                        long.capacity,
                        other.name,
                        length(other),
                        other.capacity
                    );
                    let hint = "columns are split side by side only if their lengths are equal, and those of their \
                                packed rows too; `truncate=True` without `split_long` keeps the start of each";
                    return Err(Unfit { row, problem, hint: hint.to_owned() });
                }
                length(long).div_ceil(long.capacity)
            }
        };
        for nth in 0..count {
            let size = |column| piece_of(0..length(column), column, nth).len() as u32;
            pieces.push(Piece { row: number, nth }, self.columns.iter().map(size));
        }
        Ok(count > 0)
    }

    fn packed_at(&self, position: usize) -> Option<&PackedColumn> {
        self.columns.iter().find(|column| column.position == position)
    }

    /// A row for each piece, with the other columns of its document.
    pub(super) fn gather(
        &self,
        batches: &[&RecordBatch],
        rows: &[(usize, usize)],
        nths: &[usize],
    ) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (position, field) in self.piece_schema.fields().iter().enumerate() {
            let arrays: Vec<_> = batches.iter().map(|batch| batch.column(position)).collect();
            columns.push(match self.packed_at(position).zip(item_of(field.data_type())) {
                Some((column, item)) => gather_pieces(&arrays, rows, nths, column, item)?,
                None => interleave(&arrays.into_iter().map(AsRef::as_ref).collect::<Vec<_>>(), rows)?,
            });
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.piece_schema), columns)?)
    }

    /// The schema of the packed rows of pieces that have `schema`.
    pub(super) fn joined_schema(&self, schema: &Schema) -> Result<SchemaRef> {
        let mut fields = Vec::new();
        for (position, field) in schema.fields().iter().enumerate() {
            let Some(column) = self.packed_at(position) else {
                // A tensor's shape belongs to the item. A meaning speaks of the values inside any lists.
                let item = Field::clone(field).with_name(Field::LIST_FIELD_DEFAULT_NAME);
                let lists = Field::new_large_list(field.name(), item, false);
                let meaning = Meaning::of(field);
                fields.push(meaning.map_or(lists.clone(), |meaning| meaning.mark(lists)));
                continue;
            };
            fields.push(Field::clone(field));
            for suffix in ["segment", "position"] {
                let name = format!("{}_{suffix}", column.name);
                if schema.fields().find(&name).is_some() {
                    return Err(Error::usage(format!(
                        "packing gives a column {name:?}, and the data has one"
                    ))
                    .with_hint("leave the data's out with `exclude`"));
                }
                fields.push(Field::new_fixed_size_list(name, counter_field(), column.capacity as i32, false));
            }
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// The columns of the packed rows of `pieces`, which end at `ends`. `schema` starts with their
    /// [joined one](Self::joined_schema).
    pub(super) fn join(
        &self,
        pieces: &RecordBatch,
        ends: &[usize],
        schema: &Schema,
    ) -> Result<Vec<ArrayRef>> {
        let bounds: Vec<_> = [0].iter().chain(ends).map(|&bound| bound as i64).collect();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (position, array) in pieces.columns().iter().enumerate() {
            let DataType::LargeList(item) = schema.field(columns.len()).data_type() else {
                return Err(Error::usage("only lists can be packed"));
            };
            let lists_of = |offsets: Vec<i64>, values: &ArrayRef| {
                let offsets = OffsetBuffer::new(offsets.into());
                LargeListArray::try_new(Arc::clone(item), offsets, Arc::clone(values), None)
            };
            let Some(column) = self.packed_at(position) else {
                columns.push(Arc::new(lists_of(bounds.clone(), array)?));
                continue;
            };
            let lists = array.as_list::<i64>();
            let offsets = bounds.iter().map(|&bound| lists.offsets()[bound as usize]).collect();
            columns.push(Arc::new(lists_of(offsets, lists.values())?));
            columns.extend(segments_and_positions(lists.offsets(), ends, column.capacity)?);
        }
        Ok(columns)
    }
}

/// The part of a document's `values` that is its `nth` piece.
fn piece_of(values: Range<usize>, column: &PackedColumn, nth: usize) -> Range<usize> {
    let start = (values.start + nth * column.capacity).min(values.end);
    start..(start + column.capacity).min(values.end)
}

fn gather_pieces(
    lists: &[&ArrayRef],
    rows: &[(usize, usize)],
    nths: &[usize],
    column: &PackedColumn,
    item: &FieldRef,
) -> Result<ArrayRef> {
    // Pieces that follow each other are one run, so whole documents that were just decoded are not copied.
    let mut runs: Vec<(usize, Range<usize>)> = Vec::new();
    let mut lengths = Vec::with_capacity(rows.len());
    for (&(batch, row), &nth) in rows.iter().zip(nths) {
        let piece = piece_of(items_of(lists[batch], row).1, column, nth);
        lengths.push(piece.len());
        match runs.last_mut() {
            Some((last_batch, run)) if *last_batch == batch && run.end == piece.start => run.end = piece.end,
            _ => runs.push((batch, piece)),
        }
    }
    let slices: Vec<_> = runs
        .into_iter()
        .map(|(batch, run)| items_of(lists[batch], 0).0.slice(run.start, run.len()))
        .collect();
    let values = concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    Ok(Arc::new(LargeListArray::try_new(
        Arc::clone(item),
        OffsetBuffer::from_lengths(lengths),
        values,
        None,
    )?))
}

/// `offsets` are those of the pieces, and `ends` say where each row's pieces end.
fn segments_and_positions(offsets: &[i64], ends: &[usize], capacity: usize) -> Result<[ArrayRef; 2]> {
    let cells = ends.len() * capacity;
    let _reservation = reserve(2 * (cells * size_of::<i32>()) as u64)?;
    let mut segments = Vec::with_capacity(cells);
    let mut positions = Vec::with_capacity(cells);
    let mut start = 0;
    for &end in ends {
        let row_end = segments.len() + capacity;
        for (segment, piece) in (1..).zip(offsets[start..=end].windows(2)) {
            let length = piece[1] - piece[0];
            segments.resize(segments.len() + length as usize, segment);
            positions.extend(0..length as i32);
        }
        // The rows were laid out for the lengths that the documents had then.
        if segments.len() > row_end {
            return Err(super::data_has_changed());
        }
        segments.resize(row_end, 0);
        positions.resize(row_end, 0);
        start = end;
    }
    let rows_of = |values: Vec<i32>| -> ArrayRef {
        Arc::new(FixedSizeListArray::new(
            counter_field(),
            capacity as i32,
            Arc::new(Int32Array::from(values)),
            None,
        ))
    };
    Ok([rows_of(segments), rows_of(positions)])
}
