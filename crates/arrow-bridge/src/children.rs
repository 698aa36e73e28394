//! The fields inside a nested type.

use arrow::datatypes::{DataType, FieldRef};

/// The field of a list's items. A map is a list of its entries.
pub fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

/// The members of the struct that lies inside any number of lists. Other types have none.
pub fn members_of(data_type: &DataType) -> &[FieldRef] {
    match (data_type, item_of(data_type)) {
        (DataType::Struct(members), _) => members,
        (_, Some(item)) => members_of(item.data_type()),
        _ => &[],
    }
}

/// The members of a struct, or the item of a list or a map.
pub(crate) fn children_of(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        other => item_of(other).map(std::slice::from_ref).unwrap_or_default(),
    }
}
