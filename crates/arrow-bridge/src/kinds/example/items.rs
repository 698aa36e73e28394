//! The buffers for the contents of lists.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Float64Array, Int64Array, LargeListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::FieldRef;
use tfarrow_core::Kind;

use super::compact::{self, Values};
use super::shape::{Item, fits_float64};
use crate::buffers::{Growing, NotText, Strings, slot_of};
use crate::varint;

/// The values of all the lists in a column, end to end.
#[derive(Debug)]
pub(super) enum Items {
    Int64(Growing<i64>),
    Float32(Growing<f32>),
    Float64 { values: Growing<f64>, integers: Vec<i64> },
    Strings { values: Strings, count: usize },
}

fn floats(packed: &[u8]) -> Option<impl Iterator<Item = f32>> {
    let (floats, rest) = packed.as_chunks();
    rest.is_empty().then(|| floats.iter().copied().map(f32::from_le_bytes))
}

impl Items {
    pub(super) fn new(item: Item) -> Self {
        match item {
            Item::Int64 => Self::Int64(Growing::default()),
            Item::Float32 => Self::Float32(Growing::default()),
            Item::Float64 => Self::Float64 { values: Growing::default(), integers: Vec::new() },
            Item::Text | Item::Binary => Self::Strings { values: Strings::new(item == Item::Text), count: 0 },
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Int64(values) => values.values.len(),
            Self::Float32(values) => values.values.len(),
            Self::Float64 { values, .. } => values.values.len(),
            Self::Strings { count, .. } => *count,
        }
    }

    /// Appends a list and returns its length. One that does not fit adds nothing.
    #[inline(always)]
    pub(super) fn append(&mut self, list: Values<'_>) -> Option<usize> {
        let before = self.len();
        if self.extend(list).is_none() {
            self.truncate(before);
            return None;
        }
        Some(self.len() - before)
    }

    #[inline(always)]
    fn extend(&mut self, Values { kind, mut bytes }: Values<'_>) -> Option<()> {
        match (self, kind) {
            (Self::Int64(values), Kind::Int64) => varint::decode(bytes, values.get()).ok()?,
            (Self::Float32(values), Kind::Float) => values.get().extend(floats(bytes)?),
            (Self::Float64 { values, .. }, Kind::Float) => values.get().extend(floats(bytes)?.map(f64::from)),
            (Self::Float64 { values, integers }, Kind::Int64) => {
                integers.clear();
                varint::decode(bytes, integers).ok()?;
                integers.iter().copied().all(fits_float64).then_some(())?;
                values.get().extend(integers.iter().map(|&value| value as f64));
            }
            (Self::Strings { values, count }, Kind::Bytes) => {
                while !bytes.is_empty() {
                    values.set(*count, compact::item(&mut bytes)?);
                    *count += 1;
                }
            }
            // An empty list of another kind is still an empty list.
            _ => bytes.is_empty().then_some(())?,
        }
        Some(())
    }

    pub(super) fn truncate(&mut self, length: usize) {
        match self {
            Self::Int64(values) => values.values.truncate(length),
            Self::Float32(values) => values.values.truncate(length),
            Self::Float64 { values, .. } => values.values.truncate(length),
            Self::Strings { values, count } => {
                values.clear(length);
                *count = length;
            }
        }
    }

    pub(super) fn finish(&mut self) -> Result<ArrayRef, NotText> {
        Ok(match self {
            Self::Int64(values) => Arc::new(Int64Array::from(values.finish())),
            Self::Float32(values) => Arc::new(Float32Array::from(values.finish())),
            Self::Float64 { values, .. } => Arc::new(Float64Array::from(values.finish())),
            Self::Strings { values, count } => values.finish(take(count), None)?,
        })
    }
}

/// Wraps `items` in lists. A failure in an item becomes one in its list.
pub(super) fn into_lists(
    field: &FieldRef,
    offsets: OffsetBuffer<i64>,
    items: Result<ArrayRef, NotText>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, NotText> {
    match items {
        Ok(items) => Ok(Arc::new(LargeListArray::new(Arc::clone(field), offsets, items, nulls))),
        Err(item) => Err(NotText { slot: slot_of(&offsets, item.slot), ..item }),
    }
}
