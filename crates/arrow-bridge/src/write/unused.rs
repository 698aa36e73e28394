//! Takes out of a batch the values that none of its rows has.
//!
//! A filter or a slice leaves them in dictionaries and in the buffers of views, which Arrow's writers store whole.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array, make_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::error::ArrowError;
use arrow_select::dictionary::garbage_collect_any_dictionary;

use super::under_nulls::erased;
use crate::nested::children_of;

/// `batch` with only its rows' values, and with all the categories of the fields that `schema` has as ordered.
pub(super) fn without_unused(batch: &RecordBatch, schema: &Schema) -> Result<RecordBatch, ArrowError> {
    let trimmed = |(column, field): (&ArrayRef, &FieldRef)| trim(&erased(column)?, field);
    let columns = batch.columns().iter().zip(schema.fields()).map(trimmed).collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &rows)
}

fn can_have_unused(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Dictionary(..) | Utf8View | BinaryView | ListView(_) | LargeListView(_) | Union(..))
        || inner_fields(data_type).iter().any(|field| can_have_unused(field.data_type()))
}

/// One for each child in an array's data.
fn inner_fields(data_type: &DataType) -> Vec<Arc<Field>> {
    match data_type {
        DataType::Dictionary(_, values) => vec![Field::new("values", DataType::clone(values), true).into()],
        DataType::Union(members, _) => members.iter().map(|(_, member)| Arc::clone(member)).collect(),
        DataType::RunEndEncoded(ends, values) => vec![Arc::clone(ends), Arc::clone(values)],
        other => children_of(other).to_vec(),
    }
}

fn trim(values: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    if !can_have_unused(field.data_type()) {
        return Ok(Arc::clone(values));
    }
    let trimmed = match values.data_type() {
        DataType::Utf8View => return Ok(Arc::new(values.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(values.as_binary_view().gc())),
        DataType::Dictionary(..) if field.dict_is_ordered() == Some(true) => Arc::clone(values),
        DataType::Dictionary(..) => garbage_collect_any_dictionary(values.as_any_dictionary())?,
        views @ (DataType::ListView(item) | DataType::LargeListView(item)) => {
            cast(&own_rows(&cast(values, &DataType::LargeList(Arc::clone(item)))?)?, views)?
        }
        _ => own_rows(values)?,
    };
    let data = trimmed.to_data();
    let mut children = Vec::new();
    for (child, field) in data.child_data().iter().zip(inner_fields(field.data_type())) {
        children.push(trim(&make_array(child.clone()), &field)?.to_data());
    }
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// A copy of nested `values` whose children have nothing of other rows, and nothing below a NULL.
fn own_rows(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let rows = UInt64Array::new((0..values.len() as u64).collect(), values.nulls().cloned());
    take(values, &rows, None)
}
