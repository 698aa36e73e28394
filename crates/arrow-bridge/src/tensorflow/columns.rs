//! What a table's columns say of the features that they are read from.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Field, Fields};
use tfarrow_core::Kind;

use crate::column::{FEATURE_LIST, STRUCT};
use crate::kinds::example::Section;
use crate::type_name::field_type_name;
use crate::types::tensor_shape;
use crate::{ColumnInfo, type_name};

/// The [source](ColumnInfo::source) of a column that TFDS describes.
const TFDS: &str = "tfds";

/// The type of a feature, or of one step of a feature list.
#[derive(Debug)]
pub(super) struct Declared {
    /// The kind that holds its elements as they are.
    pub(super) kind: Option<Kind>,
    /// The sizes that are fixed, after the last that is not.
    pub(super) shape: Vec<u64>,
    /// Whether there is a list around values of that shape.
    pub(super) is_list: bool,
    /// Whether a type says that the length of this list may vary.
    pub(super) is_open: bool,
    /// Whether it is a member of the items of a list, so that each item has stored values of its own.
    pub(super) is_sequence: bool,
    /// The type in words, where `tf.io` gives another.
    pub(super) type_name: Option<String>,
}

/// The features that some columns are read from.
#[derive(Debug, Default)]
pub(super) struct Described {
    types: [HashMap<String, Declared>; 2],
    names: [HashSet<String>; 2],
    /// The columns of TFDS, whose features have names that start with theirs.
    trees: Vec<String>,
}

impl Described {
    pub(super) fn new(fields: &Fields, columns: &[ColumnInfo]) -> Self {
        let mut described = Self::default();
        for (field, column) in fields.iter().zip(columns) {
            described.add_names(column);
            let name = column.stored_name().to_owned();
            match (column.source.as_str(), field.data_type()) {
                (TFDS, _) => {
                    described.add_tree(&name, field, false);
                    described.trees.push(name);
                }
                ("feature", _) => described.add(Section::Context, name, field, column),
                (FEATURE_LIST, DataType::LargeList(step)) => {
                    described.add(Section::Lists, name, step, column)
                }
                _ => {}
            }
        }
        described
    }

    pub(super) fn find(&self, section: Section, name: &str) -> Option<&Declared> {
        self.types[section as usize].get(name)
    }

    /// Whether a column is read from this feature.
    pub(super) fn has(&self, section: Section, name: &str) -> bool {
        let is_below = |tree: &String| name.strip_prefix(tree).is_some_and(|rest| rest.starts_with('/'));
        self.names[section as usize].contains(name) || self.trees.iter().any(is_below)
    }

    fn add_names(&mut self, column: &ColumnInfo) {
        if column.source == STRUCT {
            for member in &column.columns {
                self.add_names(member);
            }
            return;
        }
        let section = if column.source == FEATURE_LIST { Section::Lists } else { Section::Context };
        self.names[section as usize].insert(column.stored_name().to_owned());
    }

    fn add(&mut self, section: Section, name: String, field: &Field, column: &ColumnInfo) {
        let mut declared = Declared::of(field);
        // A list that was only inferred has a fixed length if all the records agree.
        declared.is_open &= column.type_name.contains('*');
        let is_told = column.decoded.is_some() || declared.type_name.is_some();
        declared.type_name = is_told.then(|| column.type_name.clone());
        self.types[section as usize].insert(name, declared);
    }

    /// TFDS stores each leaf under its path.
    fn add_tree(&mut self, path: &str, field: &Field, is_sequence: bool) {
        let mut inner = field.data_type();
        let mut is_list = false;
        while let DataType::LargeList(item) = inner {
            inner = item.data_type();
            is_list = true;
        }
        if let DataType::Struct(members) = inner {
            for member in members {
                self.add_tree(&format!("{path}/{}", member.name()), member, is_sequence || is_list);
            }
        } else {
            let declared = Declared { is_sequence, ..Declared::of(field) };
            self.types[Section::Context as usize].insert(path.to_owned(), declared);
        }
    }
}

impl Declared {
    fn of(field: &Field) -> Self {
        let mut value = field;
        let mut is_list = false;
        while let DataType::LargeList(item) = value.data_type() {
            value = item;
            is_list = true;
        }
        let (shape, element) = match value.data_type() {
            DataType::FixedSizeList(item, size) => {
                (tensor_shape(value).unwrap_or_else(|| vec![*size as u64]), item.data_type())
            }
            other => (Vec::new(), other),
        };
        let is_bytes = matches!(type_name(element).as_str(), "string" | "binary");
        let kind = match element {
            DataType::Null | DataType::Struct(_) => None,
            _ if is_bytes => Some(Kind::Bytes),
            _ if element.is_floating() => Some(Kind::Float),
            _ => Some(Kind::Int64),
        };
        let is_native = is_bytes || matches!(element, DataType::Int64 | DataType::Float32 | DataType::Null);
        let type_name = (!is_native).then(|| field_type_name(field));
        Self { kind, shape, is_list, is_open: is_list, is_sequence: false, type_name }
    }
}
