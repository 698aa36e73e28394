//! Tells of a NULL in the place of a fixed-size list, which pyarrow before 26 cannot read from Parquet.

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

use crate::Monitor;

pub(super) fn note(rows: &RecordBatch, monitor: &Monitor) {
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if has_null_list(column, false) {
            let name = field.name();
            monitor
                .note(format!("{name:?} has a fixed-size list that is NULL, so reading it takes pyarrow 26"));
        }
    }
}

/// The member of a NULL struct is stored as NULL too, while a NULL list has no items.
fn has_null_list(values: &dyn Array, is_in_null_struct: bool) -> bool {
    let has_null = is_in_null_struct || values.null_count() > 0;
    match values.data_type() {
        DataType::FixedSizeList(..) => has_null || has_null_list(values.as_fixed_size_list().values(), false),
        DataType::Struct(_) => {
            values.as_struct().columns().iter().any(|member| has_null_list(member, has_null))
        }
        DataType::List(_) => has_null_list(&items(values.as_list::<i32>()), false),
        DataType::LargeList(_) => has_null_list(&items(values.as_list::<i64>()), false),
        DataType::Map(..) => has_null_list(values.as_map().values(), false),
        _ => false,
    }
}

/// A slice of lists still holds the items of the rows that were cut off, which are not written.
fn items<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> ArrayRef {
    let start = lists.value_offsets()[0].as_usize();
    let end = lists.value_offsets()[lists.len()].as_usize();
    lists.values().slice(start, end - start)
}
