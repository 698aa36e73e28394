//! One feature or feature list as it is decoded, before it is given any other type.

use arrow::datatypes::DataType;

use super::compact::{self, Section, Values};
use super::shape::Shape;
use crate::buffers::list_field;
use crate::types::ValueType;

#[derive(Debug, Clone)]
pub(super) struct Stored {
    pub(super) feature: String,
    pub(super) section: Section,
    /// For a feature list, the shape of one step.
    pub(super) shape: Shape,
    pub(super) observed_bytes: u64,
    /// What its values stand for, where that can take much more memory than they do.
    pub(super) grows_into: Option<ValueType>,
    /// Whether more records could change the shape, and whether they could change text to binary.
    pub(super) shape_is_guessed: bool,
    pub(super) text_is_guessed: bool,
}

impl Stored {
    pub(super) fn data_type(&self) -> DataType {
        match self.section {
            Section::Context => self.shape.data_type(),
            Section::Lists => DataType::LargeList(list_field(self.shape.data_type())),
        }
    }

    pub(super) fn is_guessed(&self) -> bool {
        self.shape_is_guessed || self.text_is_guessed
    }

    /// The memory that it takes in a row that does not have it.
    pub(super) fn absent_bytes(&self) -> usize {
        self.grows_into.as_ref().filter(|_| self.section == Section::Context).map_or(0, ValueType::fixed_size)
    }

    /// About how much memory a compact `entry` will take in the end.
    #[inline(never)]
    pub(super) fn weigh(&self, mut entry: &[u8]) -> usize {
        let Some(value) = &self.grows_into else { return entry.len() * self.shape.expansion() };
        let weigh_feature = |feature: &[u8]| match compact::values(feature) {
            Some(Values { mut bytes, .. }) if value.is_encoded() => {
                std::iter::from_fn(|| compact::item(&mut bytes)).map(|string| value.weigh(string)).sum()
            }
            _ => 8 * feature.len(),
        };
        match self.section {
            Section::Context => weigh_feature(entry),
            Section::Lists => std::iter::from_fn(|| compact::item(&mut entry))
                .map(|step| weigh_feature(step).max(value.fixed_size()))
                .sum(),
        }
    }
}
