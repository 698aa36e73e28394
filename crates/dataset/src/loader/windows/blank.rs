//! Puts zeros in the place of padded steps, whatever type they have.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, StructArray, make_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use tfarrow_bridge::gather::interleave;

use super::layout::Steps;
use crate::Result;
use crate::loader::memory::reserve;

/// `samples` with zeros in those of `steps` that their mask calls padded.
pub(super) fn blank(samples: StructArray, steps: &Steps) -> Result<StructArray> {
    let mask = mask_of(&samples, steps)?;
    if mask.false_count() == 0 {
        return Ok(samples);
    }
    let windows = member_at(&samples, &steps.path)?;
    let blanked = blank_windows(windows.as_fixed_size_list(), mask.values())?;
    with_member_at(samples, &steps.path, blanked)
}

/// The masks of `steps` in all the padded `samples`, end to end.
pub(super) fn mask_of<'a>(samples: &'a StructArray, steps: &Steps) -> Result<&'a BooleanArray> {
    Ok(member_at(samples, &steps.mask_path)?.as_fixed_size_list().values().as_boolean())
}

fn blank_windows(windows: &FixedSizeListArray, is_real: &BooleanBuffer) -> Result<ArrayRef> {
    let (item, size, values, nulls) = windows.clone().into_parts();
    let position_bytes = is_real.len() * size_of::<(usize, usize)>();
    let _reservation = reserve((values.get_buffer_memory_size() + position_bytes) as u64)?;
    let zero = make_array(zero_of(values.data_type())?);
    let source_of = |(step, is_real): (usize, bool)| if is_real { (0, step) } else { (1, 0) };
    let positions: Vec<_> = is_real.iter().enumerate().map(source_of).collect();
    let values = interleave(&[values.as_ref(), zero.as_ref()], &positions)?;
    Ok(Arc::new(FixedSizeListArray::try_new(item, size, values, nulls)?))
}

/// One value with no NULL at any depth. Under Arrow's own NULL lie zeros and empty lists, so this uncovers those.
fn zero_of(data_type: &DataType) -> Result<ArrayData, ArrowError> {
    fn uncover(data: &ArrayData) -> Result<ArrayData, ArrowError> {
        let children = match data.data_type() {
            // The key 0 needs a value to point at.
            DataType::Dictionary(_, values) => vec![zero_of(values)?],
            _ => data.child_data().iter().map(uncover).collect::<Result<_, _>>()?,
        };
        data.clone().into_builder().nulls(None).child_data(children).build()
    }
    uncover(&ArrayData::new_null(data_type, 1))
}

fn position_of(structs: &StructArray, name: &str) -> Result<usize, ArrowError> {
    let found = structs.fields().find(name).map(|(position, _)| position);
    found.ok_or_else(|| ArrowError::SchemaError(format!("the windows have lost {name:?}")))
}

fn member_at<'a>(structs: &'a StructArray, path: &[String]) -> Result<&'a ArrayRef> {
    let member = structs.column(position_of(structs, &path[0])?);
    if path.len() == 1 { Ok(member) } else { member_at(member.as_struct(), &path[1..]) }
}

fn with_member_at(structs: StructArray, path: &[String], values: ArrayRef) -> Result<StructArray> {
    let position = position_of(&structs, &path[0])?;
    let (fields, mut members, nulls) = structs.into_parts();
    members[position] = if path.len() == 1 {
        values
    } else {
        Arc::new(with_member_at(members[position].as_struct().clone(), &path[1..], values)?)
    };
    Ok(StructArray::try_new(fields, members, nulls)?)
}
