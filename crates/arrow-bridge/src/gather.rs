//! Arrow's `take` and `interleave`, for lists of the fixed size 0 too.
//!
//! Arrow's kernels count such lists by their values, of which there are none, and so lose them or panic.

use arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, make_array};
use arrow::compute;
use arrow::datatypes::{DataType, UInt64Type};
use arrow::error::ArrowError;

use crate::nested::item_of;

/// The `rows` of `arrays`, each given by its array and its position there.
pub fn interleave(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> Result<ArrayRef, ArrowError> {
    if !arrays.first().is_some_and(|first| has_size_zero(first.data_type())) {
        return compute::interleave(arrays, rows);
    }
    copy_rows(arrays, rows.iter().copied().map(Some))
}

/// The `values` at `positions`, and NULL where a position is.
pub fn take(values: &dyn Array, positions: &dyn Array) -> Result<ArrayRef, ArrowError> {
    if !has_size_zero(values.data_type()) {
        return compute::take(values, positions, None);
    }
    let positions = compute::cast(positions, &DataType::UInt64)?;
    copy_rows(&[values], positions.as_primitive::<UInt64Type>().iter().map(|row| Some((0, row? as usize))))
}

fn has_size_zero(data_type: &DataType) -> bool {
    match data_type {
        DataType::FixedSizeList(_, 0) => true,
        DataType::Struct(members) => members.iter().any(|member| has_size_zero(member.data_type())),
        DataType::Map(entries, _) => has_size_zero(entries.data_type()),
        _ => item_of(data_type).is_some_and(|item| has_size_zero(item.data_type())),
    }
}

fn copy_rows(
    arrays: &[&dyn Array],
    rows: impl ExactSizeIterator<Item = Option<(usize, usize)>>,
) -> Result<ArrayRef, ArrowError> {
    let sources: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
    let mut copy = MutableArrayData::new(sources.iter().collect(), true, rows.len());
    for row in rows {
        match row {
            Some((array, position)) => copy.try_extend(array, position, position + 1)?,
            None => copy.try_extend_nulls(1)?,
        }
    }
    Ok(make_array(copy.freeze()))
}
