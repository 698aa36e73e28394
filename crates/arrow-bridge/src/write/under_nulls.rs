//! Erases what lies under a NULL.
//!
//! `nullif` and `CASE` only mark a value as NULL, and Arrow's writers would store its bytes all the same.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, OffsetSizeTrait, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// The size of a view of a string.
const VIEW_BYTES: usize = 16;

/// `values` with zeros or nothing under each NULL, at any depth.
pub(super) fn erased(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !hides_values(values, None) {
        return Ok(Arc::clone(values));
    }
    let data = values.to_data();
    let mut copy = MutableArrayData::new(vec![&data], true, data.len());
    let nulls = values.nulls().cloned().unwrap_or_else(|| NullBuffer::new_valid(data.len()));
    for (start, end) in nulls.valid_slices() {
        copy.try_extend_nulls(start - copy.len())?;
        copy.try_extend(0, start, end)?;
    }
    copy.try_extend_nulls(data.len() - copy.len())?;

    let copy = copy.freeze();
    let children = copy.child_data().iter().map(|child| Ok(erased(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(copy.into_builder().child_data(children).build()?))
}

/// Whether there is anything under a NULL of `values`, or under one of their parent's.
fn hides_values(values: &dyn Array, parent: Option<&NullBuffer>) -> bool {
    use DataType::*;
    let nulls = NullBuffer::union(values.nulls(), parent).filter(|nulls| nulls.null_count() > 0);
    match (values.data_type(), nulls.as_ref()) {
        (Struct(_), nulls) => values.as_struct().columns().iter().any(|member| hides_values(member, nulls)),
        (FixedSizeList(_, size), nulls) => {
            let of_items = nulls.map(|nulls| nulls.expand(*size as usize));
            hides_values(values.as_fixed_size_list().values(), of_items.as_ref())
        }
        (List(_), nulls) => {
            let lists = values.as_list::<i32>();
            lists_hide_values(lists.offsets(), lists.values(), nulls)
        }
        (LargeList(_), nulls) => {
            let lists = values.as_list::<i64>();
            lists_hide_values(lists.offsets(), lists.values(), nulls)
        }
        (Map(..), nulls) => lists_hide_values(values.as_map().offsets(), values.as_map().entries(), nulls),
        (Null, _) | (_, None) => false,
        (Utf8, Some(nulls)) => spans_items(values.as_string::<i32>().offsets(), nulls),
        (LargeUtf8, Some(nulls)) => spans_items(values.as_string::<i64>().offsets(), nulls),
        (Binary, Some(nulls)) => spans_items(values.as_binary::<i32>().offsets(), nulls),
        (LargeBinary, Some(nulls)) => spans_items(values.as_binary::<i64>().offsets(), nulls),
        (Boolean, Some(nulls)) => (values.as_boolean().values() & &!nulls.inner()).count_set_bits() > 0,
        (Utf8View | BinaryView, Some(nulls)) => has_set_bytes(values, VIEW_BYTES, nulls),
        (FixedSizeBinary(width), Some(nulls)) => has_set_bytes(values, *width as usize, nulls),
        (Dictionary(..), Some(nulls)) => hides_values(values.as_any_dictionary().keys(), Some(nulls)),
        (other, Some(nulls)) => {
            other.primitive_width().is_none_or(|width| has_set_bytes(values, width, nulls))
        }
    }
}

fn lists_hide_values<O: OffsetSizeTrait>(
    offsets: &OffsetBuffer<O>,
    items: &dyn Array,
    nulls: Option<&NullBuffer>,
) -> bool {
    let start = offsets[0].as_usize();
    let end = offsets[offsets.len() - 1].as_usize();
    nulls.is_some_and(|nulls| spans_items(offsets, nulls))
        || hides_values(&items.slice(start, end - start), None)
}

/// Whether a NULL row has items.
fn spans_items<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, nulls: &NullBuffer) -> bool {
    (!nulls.inner()).set_slices().any(|(start, end)| offsets[start] != offsets[end])
}

/// Whether a NULL row of `width` bytes has any but zeros.
fn has_set_bytes(values: &dyn Array, width: usize, nulls: &NullBuffer) -> bool {
    let data = values.to_data();
    let bytes = &data.buffers()[0][data.offset() * width..];
    let is_set =
        |(start, end): (usize, usize)| bytes[start * width..end * width].iter().any(|&byte: &u8| byte != 0);
    (!nulls.inner()).set_slices().any(is_set)
}
