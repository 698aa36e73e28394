//! Tells of a NULL in the place of a fixed-size list, which pyarrow before 26 cannot read from Parquet.

use arrow::array::{Array, ArrayData, RecordBatch};
use arrow::datatypes::DataType;

use crate::Monitor;

pub(super) fn note(rows: &RecordBatch, monitor: &Monitor) {
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if field.data_type().is_nested() && has_null_list(&column.to_data(), false) {
            let name = field.name();
            monitor
                .note(format!("{name:?} has a fixed-size list that is NULL, so reading it takes pyarrow 26"));
        }
    }
}

/// The member of a NULL struct is stored as NULL too, while a NULL list has no items.
fn has_null_list(values: &ArrayData, is_in_null_struct: bool) -> bool {
    let has_null = is_in_null_struct || values.null_count() > 0;
    let is_struct = matches!(values.data_type(), DataType::Struct(_));
    (has_null && matches!(values.data_type(), DataType::FixedSizeList(..)))
        || values.child_data().iter().any(|child| has_null_list(child, is_struct && has_null))
}
