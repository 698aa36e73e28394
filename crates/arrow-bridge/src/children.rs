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

/// A type, that of its items if it is a list, that of theirs, and so on.
pub fn list_levels(data_type: &DataType) -> impl Iterator<Item = &DataType> {
    std::iter::successors(Some(data_type), |own| Some(item_of(own)?.data_type()))
}

/// The type inside any number of lists.
pub fn leaf_of(data_type: &DataType) -> &DataType {
    list_levels(data_type).last().unwrap_or(data_type)
}

/// How many levels of lists a type has, and the type of the values inside them all. A dictionary stands for its values.
pub fn inside_lists(data_type: &DataType) -> (usize, &DataType) {
    let lists = list_levels(data_type).skip(1).count();
    match leaf_of(data_type) {
        DataType::Dictionary(_, values) => {
            let (inner_lists, leaf) = inside_lists(values);
            (lists + inner_lists, leaf)
        }
        leaf => (lists, leaf),
    }
}

/// The members of the struct that lies inside any number of lists. Other types have none.
pub fn members_of(data_type: &DataType) -> &[FieldRef] {
    match leaf_of(data_type) {
        DataType::Struct(members) => members,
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
