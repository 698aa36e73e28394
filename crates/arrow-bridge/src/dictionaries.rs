//! Types for dictionary columns, such as pandas' categories, that hold the values of any number of batches.
//!
//! pandas gives keys the fewest bits that its own categories need. Each batch can have other categories,
//! so such keys overflow as soon as rows of several batches meet: in a sort, a join or a Parquet row group.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::gather::interleave;
use crate::nested::{map_leaf_fields, map_leaves};

/// `schema` with keys of at least 32 bits, at any depth.
pub fn with_wide_keys(schema: &SchemaRef) -> SchemaRef {
    map_leaves(schema, &mut wide_keys)
}

/// `schema` with each dictionary replaced by its values.
pub(crate) fn unpacked(schema: &SchemaRef) -> SchemaRef {
    map_leaves(schema, &mut unpack)
}

/// `schema` with the dictionaries that Parquet's readers restore, which are those of text and bytes.
pub fn for_parquet(schema: &SchemaRef) -> SchemaRef {
    use DataType::*;
    map_leaves(schema, &mut |leaf| match leaf {
        Dictionary(keys, values) => match **values {
            Utf8 | LargeUtf8 | Binary | LargeBinary => wide_keys(leaf),
            Utf8View | BinaryView => wide_keys(&Dictionary(keys.clone(), Box::new(unpack(leaf)))),
            _ => unpack(leaf),
        },
        other => other.clone(),
    })
}

/// The same values in `schema`, which a function of this module has made of the batch's own.
pub fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let checked = CastOptions { safe: false, ..CastOptions::default() };
    let cast = |(column, field): (&ArrayRef, &FieldRef)| {
        if column.data_type() == field.data_type() {
            return Ok(Arc::clone(column));
        }
        cast_with_options(column, field.data_type(), &checked)
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(cast).collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &rows)
}

/// `schema` with nothing marked as ordered, at any depth. Rows of batches with other categories have no order in common.
pub fn unordered(schema: &Schema) -> SchemaRef {
    map_leaf_fields(schema, &mut |leaf| leaf.clone().with_dict_is_ordered(false))
}

/// `batch` with the very dictionaries of `earlier` where its own equal them, which [`interleave_rows`] then keeps.
pub fn sharing(batch: &RecordBatch, earlier: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let share = |(column, earlier): (&ArrayRef, &ArrayRef)| {
        if let (Some(own), Some(earlier)) = (column.as_any_dictionary_opt(), earlier.as_any_dictionary_opt())
        {
            let values = own.values().to_data();
            let earlier_values = earlier.values().to_data();
            if values.ptr_eq(&earlier_values) || values == earlier_values {
                return own.with_values(Arc::clone(earlier.values()));
            }
        }
        Arc::clone(column)
    };
    let columns = batch.columns().iter().zip(earlier.columns()).map(share).collect();
    RecordBatch::try_new(batch.schema(), columns)
}

/// The `rows` of `batches`, of which there is at least one. Each row is given by its batch and its position there.
///
/// A dictionary that the batches share stays as it is. Arrow's kernel would repeat it, or leave out unused values.
pub fn interleave_rows(
    batches: &[impl Borrow<RecordBatch>],
    rows: &[(usize, usize)],
) -> Result<RecordBatch, ArrowError> {
    let gather = |position: usize| {
        let parts: Vec<&dyn Array> =
            batches.iter().map(|batch| batch.borrow().column(position).as_ref()).collect();
        let Some(first) = parts[0].as_any_dictionary_opt() else { return interleave(&parts, rows) };
        if !parts.iter().all(|part| Arc::ptr_eq(part.as_any_dictionary().values(), first.values())) {
            return interleave(&parts, rows);
        }
        let keys: Vec<_> = parts.iter().map(|part| part.as_any_dictionary().keys()).collect();
        let gathered = interleave(&keys, rows)?.to_data().into_builder();
        let gathered =
            gathered.data_type(first.data_type().clone()).child_data(vec![first.values().to_data()]);
        Ok(make_array(gathered.build()?))
    };
    let schema = batches[0].borrow().schema();
    let columns = (0..schema.fields().len()).map(gather).collect::<Result<_, _>>()?;
    RecordBatch::try_new(schema, columns)
}

fn wide_keys(leaf: &DataType) -> DataType {
    use DataType::*;
    match leaf {
        Dictionary(keys, values) if matches!(**keys, Int8 | Int16 | UInt8 | UInt16) => {
            Dictionary(Box::new(Int32), values.clone())
        }
        other => other.clone(),
    }
}

/// Text and bytes become the large types, since repeating the values can overflow 32-bit offsets.
pub(crate) fn unpack(leaf: &DataType) -> DataType {
    use DataType::*;
    let Dictionary(_, values) = leaf else { return leaf.clone() };
    match **values {
        Utf8 | Utf8View => LargeUtf8,
        Binary | BinaryView => LargeBinary,
        _ => unpack(values),
    }
}
