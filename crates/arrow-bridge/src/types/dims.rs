//! Shapes, and the arrays that have them.
//!
//! The dimensions up to the last unknown one are lists. Those after it are one flat fixed-size
//! list, which is Arrow's fixed-shape tensor if there are several.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, FixedSizeListArray, LargeListArray, NullBufferBuilder, UInt64Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use serde_json::json;

use super::{Budget, ValueType};

pub(crate) const MAX_DIMS: usize = 16;
/// The start of the metadata keys that give a field an extension type.
pub(crate) const EXTENSION_PREFIX: &str = "ARROW:extension:";
const EXTENSION_NAME: (&str, &str) = ("ARROW:extension:name", "arrow.fixed_shape_tensor");
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

/// The shape of a field that is a fixed-shape tensor.
pub fn tensor_shape(field: &Field) -> Option<Vec<u64>> {
    field.extension_type_name().filter(|name| *name == EXTENSION_NAME.1)?;
    let metadata: serde_json::Value = serde_json::from_str(field.extension_type_metadata()?).ok()?;
    metadata["shape"].as_array()?.iter().map(serde_json::Value::as_u64).collect()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Dims {
    /// Empty, or ends with an unknown one.
    outer: Vec<Option<usize>>,
    inner: Vec<usize>,
}

impl Dims {
    pub(crate) fn new(mut outer: Vec<Option<usize>>) -> Result<Self, String> {
        if outer.len() > MAX_DIMS {
            return Err(format!("a shape has at most {MAX_DIMS} dimensions"));
        }
        let product =
            outer.iter().flatten().try_fold(1_i32, |all, &size| all.checked_mul(size.try_into().ok()?));
        if product.is_none_or(|product| product == 0) {
            return Err(format!("the sizes of a shape multiply to between 1 and {}", i32::MAX));
        }
        let inner = outer.split_off(outer.iter().rposition(Option::is_none).map_or(0, |last| last + 1));
        Ok(Self { outer, inner: inner.into_iter().flatten().collect() })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Option<usize>> {
        self.outer.iter().copied().chain(self.inner.iter().copied().map(Some))
    }

    pub(crate) fn rank(&self) -> usize {
        self.outer.len() + self.inner.len()
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.rank() == 0
    }

    pub(crate) fn unknown(&self) -> usize {
        self.outer.iter().filter(|size| size.is_none()).count()
    }

    /// How many levels of lists a value is in Arrow.
    pub(crate) fn lists(&self) -> usize {
        self.outer.len() + usize::from(!self.inner.is_empty())
    }

    /// The length of the lists at each of those levels, where it is fixed.
    pub(crate) fn list_lengths(&self) -> impl Iterator<Item = Option<usize>> {
        self.outer.iter().copied().chain((!self.inner.is_empty()).then(|| Some(self.inner.iter().product())))
    }

    /// Turns the lengths of a value's lists into its shape.
    pub(crate) fn unfold_last(&self, lengths: &mut Vec<usize>) {
        lengths.truncate(self.outer.len());
        lengths.extend(&self.inner);
    }

    fn known_count(&self) -> usize {
        self.all().flatten().product()
    }

    /// The number of elements, if that is always the same.
    pub(crate) fn fixed_count(&self) -> Option<usize> {
        self.outer.is_empty().then(|| self.known_count())
    }

    /// The field for a value with `lists` of its lists, from the innermost.
    fn partial_field(&self, element: DataType, lists: usize) -> Field {
        let item = |data_type| Field::new_list_field(data_type, true);
        let mut field = item(element);
        if !self.inner.is_empty() {
            field =
                item(DataType::FixedSizeList(Arc::new(field), self.inner.iter().product::<usize>() as i32));
        }
        if self.inner.len() > 1 {
            let shape = json!({ "shape": self.inner }).to_string();
            let metadata = [EXTENSION_NAME, (EXTENSION_METADATA, &shape)];
            field.set_metadata(metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
        }
        (0..lists).fold(field, |field, _| item(DataType::LargeList(Arc::new(field))))
    }

    pub(crate) fn field(&self, element: DataType) -> Field {
        self.partial_field(element, self.outer.len())
    }
}

impl fmt::Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> =
            self.all().map(|size| size.map_or("*".to_owned(), |size| size.to_string())).collect();
        if sizes.is_empty() { Ok(()) } else { write!(f, "[{}]", sizes.join(",")) }
    }
}

/// Notes the shape of each value, and in the end gives their elements those shapes.
pub(super) struct Shaper<'a> {
    value: &'a ValueType,
    known_count: usize,
    /// For each outer dimension, the offsets of its lists. NULLs have no place in them.
    levels: Vec<Vec<i64>>,
    present: NullBufferBuilder,
}

impl<'a> Shaper<'a> {
    pub(super) fn new(value: &'a ValueType) -> Self {
        let known_count = value.dims.known_count();
        let levels = vec![vec![0]; value.dims.outer.len()];
        Self { value, known_count, levels, present: NullBufferBuilder::new(0) }
    }

    pub(super) fn push_null(&mut self, budget: &mut Budget) -> Result<(), String> {
        self.present.append_null();
        budget.spend(self.value.fixed_size())
    }

    /// A value of `count` elements, which settles one unknown dimension.
    pub(super) fn push_count(&mut self, count: usize, budget: &mut Budget) -> Result<(), String> {
        let dims = &self.value.dims;
        let known = self.known_count;
        let needs = match dims.unknown() {
            0 if count != known => known.to_string(),
            1.. if !count.is_multiple_of(known) => format!("a multiple of {known}"),
            _ => return self.push(dims.outer.iter().map(|size| size.unwrap_or(count / known)), budget),
        };
        Err(format!("has {count} values, where {} needs {needs}", self.value))
    }

    /// A value that comes with its shape. `[*]` takes any, flat, and a scalar any of one element.
    pub(super) fn push_shape(&mut self, shape: &[usize], budget: &mut Budget) -> Result<(), String> {
        let dims = &self.value.dims;
        let count = element_count(shape);
        if (dims.rank() == 1 && dims.unknown() == 1) || (dims.is_scalar() && count == 1) {
            return self.push_count(count, budget);
        }
        if shape.len() != dims.rank()
            || dims.all().zip(shape).any(|(wanted, size)| wanted.is_some_and(|w| w != *size))
        {
            return Err(format!("has the shape {shape:?}, which is not that of {}", self.value));
        }
        self.push(shape.iter().copied(), budget)
    }

    fn push(&mut self, sizes: impl Iterator<Item = usize>, budget: &mut Budget) -> Result<(), String> {
        let mut lists = 1_usize;
        for (offsets, size) in self.levels.iter_mut().zip(sizes) {
            budget.spend(lists.saturating_mul(8))?;
            let end = offsets[offsets.len() - 1];
            offsets.extend(
                (1..=lists)
                    .map(|nth| end.saturating_add(nth.saturating_mul(size).min(i64::MAX as usize) as i64)),
            );
            lists = lists.saturating_mul(size);
        }
        self.present.append_non_null();
        Ok(())
    }

    /// `elements` are those of all the values, end to end.
    pub(super) fn finish(mut self, elements: ArrayRef) -> ArrayRef {
        let dims = &self.value.dims;
        let element = elements.data_type().clone();
        let mut values = elements;
        if let DataType::FixedSizeList(field, size) = dims.partial_field(element.clone(), 0).data_type() {
            values = Arc::new(FixedSizeListArray::new(Arc::clone(field), *size, values, None));
        }
        for (lists, offsets) in self.levels.into_iter().rev().enumerate() {
            let field = Arc::new(dims.partial_field(element.clone(), lists));
            values = Arc::new(LargeListArray::new(field, OffsetBuffer::new(offsets.into()), values, None));
        }
        let Some(present) = self.present.finish() else { return values };
        if values.is_empty() {
            return new_null_array(values.data_type(), present.len());
        }
        let mut positions = 0..;
        let indices: UInt64Array =
            present.iter().map(|is_present| is_present.then(|| positions.next())?).collect();
        take(&values, &indices, None).expect("there is a value for each index")
    }
}

/// Saturates, so that an absurd shape is merely too large.
pub(super) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}
