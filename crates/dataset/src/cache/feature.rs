//! Describes a column that is one feature as it is stored, so that it can be found whatever type inference gave it.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::{ColumnInfo, Layout, RecordKind};

/// Where a column's values are in the records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlainFeature {
    pub(crate) name: String,
    /// As in [`ColumnInfo::source`].
    pub(crate) source: String,
}

impl PlainFeature {
    /// `None` unless the column that is `described` has a type that depends on nothing but the records.
    pub(crate) fn of(layout: &Layout, described: &ColumnInfo) -> Option<Self> {
        let name = described.feature.as_ref().unwrap_or(&described.name);
        let is_plain = has_plain_features(layout) && described.columns.is_empty() && !layout.has_typed(name);
        is_plain.then(|| Self { name: name.clone(), source: described.source.clone() })
    }
}

pub(crate) fn has_plain_features(layout: &Layout) -> bool {
    matches!(layout.record_kind(), RecordKind::Example | RecordKind::Sequence)
}

/// The type of a plain feature whose values are all of one kind.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PlainType {
    item: Item,
    /// How many lists lie around each item.
    pub(crate) depth: u8,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Item {
    Int64,
    Float32,
    Float64,
    Text,
    Binary,
}

impl PlainType {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        let item = match data_type {
            DataType::LargeList(item) => {
                return Self::of(item.data_type()).map(|inner| Self { depth: inner.depth + 1, ..inner });
            }
            DataType::Int64 => Item::Int64,
            DataType::Float32 => Item::Float32,
            DataType::Float64 => Item::Float64,
            DataType::LargeUtf8 => Item::Text,
            DataType::LargeBinary => Item::Binary,
            _ => return None,
        };
        Some(Self { item, depth: 0 })
    }

    pub(super) fn data_type(self) -> DataType {
        let item = match self.item {
            Item::Int64 => DataType::Int64,
            Item::Float32 => DataType::Float32,
            Item::Float64 => DataType::Float64,
            Item::Text => DataType::LargeUtf8,
            Item::Binary => DataType::LargeBinary,
        };
        (0..self.depth).fold(item, |item, _| DataType::new_large_list(item, true))
    }
}
