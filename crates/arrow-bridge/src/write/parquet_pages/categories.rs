//! Holds the rows of a dictionary column until it is known which of its categories they use.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::FieldRef;
use parquet::errors::{ParquetError, Result};

use crate::nested::Column;

/// Consecutive parts of a column that have the same categories.
pub(super) struct HeldRows {
    categories: ArrayRef,
    /// For each category, whether it is written.
    is_kept: Vec<bool>,
    pub(super) arrays: Vec<ArrayRef>,
    pub(super) key_bytes: usize,
}

impl HeldRows {
    /// Ordered categories are a scale, which is kept whole. An unused one of any other may be the value
    /// of a row that was left out.
    pub(super) fn new(categories: &ArrayRef, is_ordered: bool) -> Self {
        let is_kept = vec![is_ordered; categories.len()];
        Self { categories: Arc::clone(categories), is_kept, arrays: Vec::new(), key_bytes: 0 }
    }

    pub(super) fn has(&self, categories: &ArrayRef) -> bool {
        let own = self.categories.to_data();
        let other = categories.to_data();
        own.ptr_eq(&other) || own == other
    }

    /// `array` is a dictionary of these categories, or lists of one.
    pub(super) fn push(&mut self, field: &FieldRef, array: &ArrayRef) -> Result<()> {
        let (_, items) =
            Column::new(field, array).flatten().map_err(|error| ParquetError::External(error.into()))?;
        if !self.categories.is_empty() {
            for (item, key) in items.as_any_dictionary().normalized_keys().into_iter().enumerate() {
                self.is_kept[key] |= items.is_valid(item);
            }
        }
        self.key_bytes += items.len().max(array.len()) * size_of::<u32>();
        self.arrays.push(Arc::clone(array));
        Ok(())
    }

    /// The categories to write, in their own order.
    pub(super) fn kept_categories(&self) -> Result<ArrayRef> {
        Ok(filter(&self.categories, &BooleanArray::from(self.is_kept.clone()))?)
    }
}
