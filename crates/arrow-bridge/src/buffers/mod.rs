//! What decoders fill to make arrays. A slot is the place of one row, or of one item of a list.

mod slots;
mod strings;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

pub(crate) use slots::{Growing, Lengths, Slots, Validity, slot_of};
pub(crate) use strings::{NotText, Strings};

/// A slot of an array whose value the type cannot hold.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub(crate) slot: usize,
    /// The rest of a sentence about the feature.
    pub(crate) problem: String,
}

impl Misfit {
    /// Makes a fault of an item one of the list that holds it.
    pub(crate) fn within(self, offsets: &[i64]) -> Self {
        Self { slot: slot_of(offsets, self.slot), ..self }
    }
}

pub(crate) fn list_field(item: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(item, true))
}
