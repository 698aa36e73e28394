//! TensorFlow Datasets, which flattens a tree of typed features into the keys of an `Example`.

mod assemble;

use arrow::array::LargeStringArray;

use super::{Examples, Observer, Planner};
use crate::declared::tfds::Feature;
use crate::kinds::{Evidence, Remarks};
use crate::types::{Dims, Element, Encoding, ValueType};
use crate::{Error, RecordKind};
use assemble::{Flat, Leaf, Node};

/// A column for each feature that is described. What the description cannot account for is left to inference.
pub(super) fn plan(
    observer: &Observer,
    sample: Evidence<'_>,
    remarks: &mut Remarks,
) -> Result<Examples, Error> {
    let root = sample.declared.tfds();
    let root = root.ok_or_else(|| sample.needs("features.json and dataset_info.json beside them"))?;
    let mut planner = Planner::new(observer, Evidence { given: RecordKind::Auto, ..sample }, remarks)?;
    if !matches!(root, Feature::Dict(_) | Feature::Sequence(_)) {
        let note = "features.json describes no features that can be decoded, so they stay as they are stored";
        planner.remarks.notes.push(note.to_owned());
    }
    for (name, node) in plan_members(&members(root), "", 0, &mut planner)? {
        planner.add(node.into_column(&name));
    }
    planner.infer_the_rest()
}

/// A record that is itself a sequence has a list for each member.
fn members(root: &Feature) -> Vec<(String, Feature)> {
    match root {
        Feature::Dict(members) => members.clone(),
        Feature::Sequence(item) => members(item)
            .into_iter()
            .map(|(name, member)| (name, Feature::Sequence(Box::new(member))))
            .collect(),
        _ => Vec::new(),
    }
}

fn plan_members(
    members: &[(String, Feature)],
    prefix: &str,
    depth: usize,
    planner: &mut Planner<'_>,
) -> Result<Vec<(String, Node)>, Error> {
    let mut nodes: Vec<(String, Node)> = Vec::new();
    for (name, member) in members {
        let key = format!("{prefix}{name}");
        let Some(node) = plan_node(member, &key, depth, planner)? else { continue };
        let named = with_names(member, &node, &key, planner);
        nodes.push((name.clone(), node));
        if let Some(named) = named {
            let mut name = format!("{name}_name");
            while members.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            nodes.push((name, named));
        }
    }
    Ok(nodes)
}

/// `depth` is the number of sequences around the feature. `None` if it stays as it is stored.
fn plan_node(
    feature: &Feature,
    key: &str,
    depth: usize,
    planner: &mut Planner<'_>,
) -> Result<Option<Node>, Error> {
    let index = ValueType::new(Encoding::Values, Element::Int64, Dims::default());
    let what = match feature {
        _ if planner.sample.declared.type_of(key).is_some() => return Ok(None),
        Feature::Dict(members) => {
            let members = plan_members(members, &format!("{key}/"), depth, planner)?;
            return Ok((!members.is_empty()).then_some(Node::Struct(members)));
        }
        Feature::Sequence(item) => {
            return Ok(plan_node(item, key, depth + 1, planner)?.map(Box::new).map(Node::List));
        }
        Feature::Label { .. } => return plan_leaf(index, key, depth, planner).map(Some),
        // With neither a step count nor a shape stored, the steps cannot be told apart.
        Feature::Value(value) if depth > 0 && !value.is_encoded() && value.dims.unknown() > 0 => {
            format!("a sequence of {value}")
        }
        Feature::Value(value) => {
            return plan_leaf(value.clone(), key, depth, planner).map(Some);
        }
        Feature::Unknown(class) => format!("a {class}"),
    };
    let note =
        format!("the TFDS feature {key:?} is {what} that cannot be decoded, so it stays as it is stored");
    planner.remarks.notes.push(note);
    Ok(None)
}

fn plan_leaf(
    mut value: ValueType,
    key: &str,
    depth: usize,
    planner: &mut Planner<'_>,
) -> Result<Node, Error> {
    let integers = || ValueType::new(Encoding::Values, Element::Int64, Dims::default());
    let mut store = |key: &str, value: &mut ValueType, is_list: bool| {
        let values = if depth > 1 { format!("{key}/ragged_flat_values") } else { key.to_owned() };
        let lengths = (1..depth)
            .map(|level| {
                planner.store_known(&format!("{key}/ragged_row_lengths_{}", level - 1), &mut integers(), true)
            })
            .collect::<Result<_, _>>()?;
        Ok::<_, Error>(Flat { values: planner.store_known(&values, value, is_list || depth > 0)?, lengths })
    };
    let is_list = value.takes_list();
    let (data, shapes) = match value.dims.unknown() {
        2.. => {
            let shapes = store(&format!("{key}/shape"), &mut integers(), true)?;
            (store(&format!("{key}/value"), &mut value, false)?, Some(shapes))
        }
        _ => (store(key, &mut value, is_list)?, None),
    };
    Ok(Node::Leaf(Box::new(Leaf { key: key.to_owned(), value, depth, data, shapes, names: None })))
}

/// For a class label, or sequences of one, the same again with names for the indices.
fn with_names(feature: &Feature, node: &Node, key: &str, planner: &mut Planner<'_>) -> Option<Node> {
    match (feature, node) {
        (Feature::Sequence(item), Node::List(node)) => {
            Some(Node::List(Box::new(with_names(item, node, key, planner)?)))
        }
        (Feature::Label { classes, names: Some(names) }, Node::Leaf(leaf)) => {
            if let Some(classes) = classes.filter(|&classes| classes != names.len() as u64) {
                let count = names.len();
                let warning =
                    format!("{key:?} has {classes} classes and its file {count} names, so it gets no names");
                planner.remarks.warnings.push(warning);
                return None;
            }
            Some(Node::Leaf(Box::new(Leaf {
                names: Some(LargeStringArray::from_iter_values(names)),
                ..Leaf::clone(leaf)
            })))
        }
        _ => None,
    }
}
