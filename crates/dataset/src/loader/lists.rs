//! The lists that windows are cut from and that rows are packed with.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};

/// Whether `field` is such a list. A tensor is one value, and so is not.
pub(super) fn is_list(field: &Field) -> bool {
    matches!(field.data_type(), DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..))
        && field.extension_type_name().is_none()
}

/// The items of a column's lists, and which of them are those of `row`. A NULL list has none.
pub(super) fn items_of(lists: &ArrayRef, row: usize) -> (&ArrayRef, Range<usize>) {
    let (items, range) = match lists.data_type() {
        DataType::List(_) => {
            let lists = lists.as_list::<i32>();
            (lists.values(), lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
        }
        DataType::LargeList(_) => {
            let lists = lists.as_list::<i64>();
            (lists.values(), lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize)
        }
        _ => {
            let lists = lists.as_fixed_size_list();
            let size = lists.value_length() as usize;
            (lists.values(), row * size..(row + 1) * size)
        }
    };
    (items, if lists.is_null(row) { 0..0 } else { range })
}
