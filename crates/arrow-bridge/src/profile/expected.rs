//! What a schema says of a feature before its values are read: its classes, and the shape of its values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::dimensions::Length;
use crate::column::marks::has_source;
use crate::column::{EXAMPLES, FEATURE_LIST};
use crate::kinds::example::Section;
use crate::nested::{inside_lists, item_of, members_of};
use crate::type_name::field_type_name;
use crate::types::tensor_shape;
use crate::{Details, Layout, Meaning};

/// A label with more classes than this, and no names for them, is described as any other integer is.
const MOST_UNNAMED_CLASSES: u64 = 1 << 16;

#[derive(Debug, Clone, Default)]
pub(super) struct Expected {
    /// For a label: the names of its classes.
    pub(super) classes: Option<Arc<[String]>>,
    pub(super) length: Length,
    /// For numbers, which may be stored as bytes: the name of their type.
    pub(super) number_type: Option<Arc<str>>,
}

impl Expected {
    /// For a feature that is to have neither classes nor dimensions.
    pub(super) const NOTHING: Self = Self { classes: None, length: Length::Irregular, number_type: None };

    /// For a column or a member that holds no structs.
    fn of(field: &Field) -> Self {
        let number_type = holds_numbers(field.data_type()).then(|| field_type_name(field).into());
        let names: Vec<_> = match Meaning::of(field) {
            Some(Meaning::Labels(names)) => names,
            Some(Meaning::Classes(Some(count @ ..=MOST_UNNAMED_CLASSES))) => {
                (0..count).map(|class| class.to_string()).collect()
            }
            None | Some(Meaning::BoundingBox) => {
                return Self { classes: None, length: length_of(field), number_type };
            }
            Some(_) => Vec::new(),
        };
        Self { classes: (!names.is_empty()).then(|| names.into()), number_type, ..Self::NOTHING }
    }

    /// For each of the leaves that [`Column::leaves_of`](crate::nested::Column::leaves_of) makes of `field`.
    /// A leaf's own type cannot tell a list of its member from a list of structs around it.
    pub(super) fn of_leaves(field: &Field) -> Vec<Self> {
        match members_of(field.data_type()) {
            [] => vec![Self::of(field)],
            members => members.iter().flat_map(|member| Self::of_leaves(member)).collect(),
        }
    }

    /// The memory that the counts of its classes take.
    pub(super) fn bytes(&self) -> u64 {
        self.classes.as_ref().map_or(0, |names| (names.len() * size_of::<u64>()) as u64)
    }
}

fn holds_numbers(data_type: &DataType) -> bool {
    match item_of(data_type) {
        Some(item) => holds_numbers(item.data_type()),
        None => data_type.is_numeric() || *data_type == DataType::Boolean,
    }
}

fn length_of(field: &Field) -> Length {
    let levels = std::iter::successors(Some(field), |own| item_of(own.data_type()).map(AsRef::as_ref));
    let mut lists: Vec<_> = levels.collect();
    lists.pop();
    // The outer list of a feature list has its steps.
    if lists.len() <= usize::from(has_source(field, FEATURE_LIST)) {
        return Length::Irregular;
    }
    let fixed_shape = |list: &&Field| match list.data_type() {
        DataType::FixedSizeList(_, size) => Some(tensor_shape(list).unwrap_or_else(|| vec![*size as u64])),
        _ => None,
    };
    let declared = |shape: Vec<u64>, levels| Length::Declared {
        shape: shape.into_iter().map(|size| size as usize).collect(),
        levels,
    };
    let mut fixed: Vec<_> = lists.iter().rev().map_while(fixed_shape).collect();
    fixed.reverse();
    let details = Details::of(field);
    let described: Option<Vec<_>> = details.shape.and_then(|shape| shape.into_iter().collect());
    let described = described.unwrap_or_default();
    if !fixed.is_empty() {
        // A tensor can lose its extension type on the way, and keep its details.
        let shape = fixed.concat();
        let count = |shape: &[u64]| shape.iter().fold(1, |all: u64, &size| all.saturating_mul(size));
        let is_described = described.len() > shape.len() && count(&described) == count(&shape);
        return declared(if is_described { described } else { shape }, fixed.len());
    }
    if (1..=lists.len()).contains(&described.len()) {
        let levels = described.len();
        return declared(described, levels);
    }
    match details.sequences.first() {
        Some(sequence) if sequence.is_dataset => Length::Irregular,
        Some(sequence) => sequence.length.map_or(Length::Open, |length| declared(vec![length], 1)),
        None => Length::Open,
    }
}

/// What a data set's schema says of the features that its records store.
/// Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug, Clone, Default)]
pub struct Expectations {
    /// For the context and the feature lists, by the names in the records.
    features: Arc<[HashMap<String, Expected>; 2]>,
}

impl Expectations {
    /// Those for the records that `layout` decodes.
    pub fn of(layout: &Layout) -> Self {
        let mut features = <[HashMap<_, _>; 2]>::default();
        let [context, lists] = &mut features;
        for (column, field) in layout.schema().fields().iter().enumerate() {
            let info = layout.describe(column);
            if info.source == EXAMPLES {
                for member in members_of(field.data_type()) {
                    lists.insert(format!("{EXAMPLES}.{}", member.name()), Expected::of(member));
                }
            } else if info.source == FEATURE_LIST {
                lists.insert(info.stored_name().to_owned(), Expected::of(field));
            } else {
                add_stored(field, info.stored_name(), 0, context);
                // A member of a struct may be a feature list.
                if !members_of(field.data_type()).is_empty() {
                    add_stored(field, info.stored_name(), 0, lists);
                }
            }
        }
        Self { features: Arc::new(features) }
    }

    /// The memory that a profiler takes for the counts of classes.
    pub fn bytes(&self) -> u64 {
        self.features.iter().flat_map(HashMap::values).map(Expected::bytes).sum()
    }

    pub(super) fn of_feature(&self, section: Section, name: &str) -> Expected {
        let features = &self.features[section as usize];
        // TFDS stores lists in lists as their values and their lengths.
        match name.rsplit_once("/ragged_").filter(|(key, _)| features.contains_key(*key)) {
            Some((key, "flat_values")) => features[key].clone(),
            Some(_) => Expected::NOTHING,
            None => features.get(name).cloned().unwrap_or_else(|| {
                // TFDS stores a tensor with several open dimensions as `shape`, and its bytes as `value`.
                let key = name.strip_suffix("/ragged_flat_values").unwrap_or(name).strip_suffix("/value");
                let tensor = key.and_then(|key| features.get(key));
                Expected {
                    number_type: tensor.and_then(|own| own.number_type.clone()),
                    ..Expected::default()
                }
            }),
        }
    }
}

/// Adds the features that store `field`, which lies inside so many `outer_lists` of structs.
fn add_stored(field: &Field, key: &str, outer_lists: usize, features: &mut HashMap<String, Expected>) {
    let lists = outer_lists + inside_lists(field.data_type()).0;
    let members = members_of(field.data_type());
    for member in members {
        add_stored(member, &format!("{key}/{}", member.name()), lists, features);
    }
    if members.is_empty() {
        let mut expected = Expected::of(field);
        // A record has lists in lists end to end, so its length is not theirs.
        if lists > 1 && matches!(expected.length, Length::Open) {
            expected.length = Length::Irregular;
        }
        features.insert(key.to_owned(), expected);
    }
}
