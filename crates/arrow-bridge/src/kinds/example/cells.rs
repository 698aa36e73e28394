//! The buffers for one feature in each row, or in each step of a feature list.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Float64Array, Int64Array, NullArray, StructArray};
use arrow::datatypes::{FieldRef, Fields};
use tfarrow_core::{Kind, wire};

use super::compact::{self, Values};
use super::items::{Items, into_lists};
use super::shape::{self, Item, Shape, fits_float64};
use crate::buffers::{Lengths, NotText, Slots, Strings, Validity, list_field};

#[derive(Debug)]
pub(super) struct Cells {
    /// Strings and lists keep their own.
    validity: Validity,
    data: Data,
}

// A plain tag is cheaper to test than one that hides in a vector's capacity.
#[derive(Debug)]
#[repr(u8)]
enum Data {
    Null,
    Int64(Slots<i64>),
    Float32(Slots<f32>),
    Float64(Slots<f64>),
    Strings(Strings),
    Lists { lengths: Lengths, items: Items, field: FieldRef, always_empty: bool },
    Mixed { kinds: Vec<(Kind, Cells)>, fields: Fields },
}

/// The only value of packed varints.
#[inline(always)]
fn one_integer(mut packed: &[u8]) -> Option<i64> {
    wire::varint(&mut packed).ok().filter(|_| packed.is_empty()).map(u64::cast_signed)
}

/// The only value of packed floats.
#[inline(always)]
fn one_float(packed: &[u8]) -> Option<f32> {
    packed.try_into().ok().map(f32::from_le_bytes)
}

impl Cells {
    pub(super) fn new(shape: &Shape) -> Self {
        let data = match *shape {
            Shape::Null => Data::Null,
            Shape::Scalar(Item::Int64) => Data::Int64(Slots::default()),
            Shape::Scalar(Item::Float32) => Data::Float32(Slots::default()),
            Shape::Scalar(Item::Float64) => Data::Float64(Slots::default()),
            Shape::Scalar(item) => Data::Strings(Strings::new(item == Item::Text)),
            Shape::List(item) | Shape::AlwaysEmpty(item) => Data::Lists {
                lengths: Lengths::default(),
                items: Items::new(item),
                field: list_field(item.data_type()),
                always_empty: matches!(shape, Shape::AlwaysEmpty(_)),
            },
            Shape::Mixed(ref kinds) => Data::Mixed {
                kinds: kinds.iter().map(|(kind, shape)| (*kind, Self::new(shape))).collect(),
                fields: shape::mixed_fields(kinds),
            },
        };
        Self { validity: Validity::default(), data }
    }

    /// Decodes a feature into `slot`, which is past all slots set before.
    /// `None` if it is not compact or does not fit; the slot then stays NULL.
    #[inline(always)]
    pub(super) fn set(&mut self, slot: usize, feature: &[u8]) -> Option<()> {
        // The record's own bytes give the kind sooner than the column does, so a wrong guess of it costs less.
        match (compact::sole_item(feature), &mut self.data) {
            (Some((Kind::Bytes, value)), Data::Strings(values)) => {
                values.set(slot, value);
                return Some(());
            }
            (Some((Kind::Float, packed)), Data::Float32(values)) if packed.len() == 4 => {
                *values.at(slot) = one_float(packed)?;
            }
            (Some((Kind::Int64, packed)), Data::Int64(values)) if !packed.is_empty() => {
                *values.at(slot) = one_integer(packed)?;
            }
            _ => return self.set_any(slot, feature),
        }
        self.validity.set(slot);
        Some(())
    }

    #[inline(never)]
    fn set_any(&mut self, slot: usize, feature: &[u8]) -> Option<()> {
        if feature.is_empty() { Some(()) } else { self.set_values(slot, compact::values(feature)?).map(drop) }
    }

    /// Returns whether the slot now holds something other than NULL.
    fn set_values(&mut self, slot: usize, values: Values<'_>) -> Option<bool> {
        let Values { kind, mut bytes } = values;
        match (&mut self.data, kind) {
            (Data::Lists { always_empty: true, .. }, _) if !bytes.is_empty() => return None,
            (Data::Lists { lengths, items, .. }, _) => {
                lengths.set(slot, items.append(values)?);
                return Some(true);
            }
            (Data::Null, _) => return None,
            (Data::Mixed { kinds, .. }, _) => {
                let own = kinds.iter().position(|(own, _)| *own == kind);
                let field = own.or(bytes.is_empty().then_some(0))?;
                if !kinds[field].1.set_values(slot, values)? {
                    return Some(false);
                }
            }
            _ if bytes.is_empty() => return Some(false),
            (Data::Int64(values), Kind::Int64) => *values.at(slot) = one_integer(bytes)?,
            (Data::Float32(values), Kind::Float) => *values.at(slot) = one_float(bytes)?,
            (Data::Float64(values), Kind::Float) => *values.at(slot) = one_float(bytes)?.into(),
            (Data::Float64(values), Kind::Int64) => {
                *values.at(slot) = one_integer(bytes).filter(|&value| fits_float64(value))? as f64;
            }
            (Data::Strings(values), Kind::Bytes) => {
                values.set(slot, compact::item(&mut bytes).filter(|_| bytes.is_empty())?);
                return Some(true);
            }
            _ => return None,
        }
        self.validity.set(slot);
        Some(true)
    }

    /// Makes the last slots NULL again.
    pub(super) fn clear(&mut self, from: usize, until: usize) {
        if !matches!(self.data, Data::Strings(_) | Data::Lists { .. }) {
            self.validity.clear(from, until);
        }
        match &mut self.data {
            Data::Null => {}
            Data::Int64(values) => values.clear(from, until),
            Data::Float32(values) => values.clear(from, until),
            Data::Float64(values) => values.clear(from, until),
            Data::Strings(values) => values.clear(from),
            Data::Lists { lengths, items, .. } => items.truncate(items.len() - lengths.clear(from)),
            Data::Mixed { kinds, .. } => kinds.iter_mut().for_each(|(_, cells)| cells.clear(from, until)),
        }
    }

    /// Empties the buffers, even on a failure.
    pub(super) fn finish(&mut self, slots: usize) -> Result<ArrayRef, NotText> {
        let mut nulls = || self.validity.finish(slots);
        Ok(match &mut self.data {
            Data::Null => Arc::new(NullArray::new(slots)),
            Data::Int64(values) => Arc::new(Int64Array::new(values.finish(slots).into(), nulls())),
            Data::Float32(values) => Arc::new(Float32Array::new(values.finish(slots).into(), nulls())),
            Data::Float64(values) => Arc::new(Float64Array::new(values.finish(slots).into(), nulls())),
            Data::Strings(values) => values.finish_nullable(slots)?,
            Data::Lists { lengths, items, field, .. } => {
                let (offsets, nulls) = lengths.finish_nullable(slots);
                into_lists(field, offsets, items.finish(), nulls)?
            }
            Data::Mixed { kinds, fields } => {
                let nulls = nulls();
                let arrays: Vec<_> = kinds.iter_mut().map(|(_, cells)| cells.finish(slots)).collect();
                Arc::new(StructArray::new(
                    fields.clone(),
                    arrays.into_iter().collect::<Result<_, _>>()?,
                    nulls,
                ))
            }
        })
    }
}

/// The buffers for a feature list in each row.
#[derive(Debug)]
pub(super) struct Steps {
    lengths: Lengths,
    cells: Cells,
    count: usize,
    field: FieldRef,
}

impl Steps {
    pub(super) fn new(step: &Shape) -> Self {
        let field = list_field(step.data_type());
        Self { lengths: Lengths::default(), cells: Cells::new(step), count: 0, field }
    }

    /// Decodes a feature list into `row`. If a step is refused, returns it, and the row stays NULL.
    #[inline(never)]
    pub(super) fn set<'a>(&mut self, row: usize, mut list: &'a [u8]) -> Result<(), &'a [u8]> {
        let mut count = self.count;
        while !list.is_empty() {
            let step = compact::item(&mut list);
            if step.and_then(|step| self.cells.set(count, step)).is_none() {
                self.cells.clear(self.count, count);
                return Err(step.unwrap_or_default());
            }
            count += 1;
        }
        self.lengths.set(row, count - self.count);
        self.count = count;
        Ok(())
    }

    /// Makes the rows from `from` on NULL again.
    pub(super) fn clear(&mut self, from: usize) {
        let first = self.count - self.lengths.clear(from);
        self.cells.clear(first, std::mem::replace(&mut self.count, first));
    }

    pub(super) fn finish(&mut self, rows: usize) -> Result<ArrayRef, NotText> {
        let steps = self.cells.finish(std::mem::take(&mut self.count));
        let (offsets, nulls) = self.lengths.finish_nullable(rows);
        into_lists(&self.field, offsets, steps, nulls)
    }
}
