//! Translates the features of Hugging Face's `datasets` into our types and marks.

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use serde_json::{Value, json};

use super::marks::{unmarked, with_item};
use super::{Details, MEANING, Meaning};
use crate::children::inside_lists;
use crate::children::item_of;
use crate::types::{Dims, EXTENSION_PREFIX};

/// The key of a schema's metadata under which `datasets` has its features.
pub(crate) const KEY: &str = "huggingface";
/// The [kind](Details::kind) of `Array2D` to `Array5D`.
pub(crate) const ARRAY: &str = "Array";

/// The features that `datasets` has left in the metadata of `schema`.
pub fn features_in(schema: &Schema) -> Option<Value> {
    let mut metadata: Value = serde_json::from_str(schema.metadata().get(KEY)?).ok()?;
    metadata.pointer_mut("/info/features").map(Value::take).filter(Value::is_object)
}

/// Whether a type is the struct in which `datasets` stores a file, inside any number of lists.
pub fn holds_files(data_type: &DataType) -> bool {
    let (_, DataType::Struct(members)) = inside_lists(data_type) else { return false };
    let has = |name, type_name: &str| {
        members.find(name).is_some_and(|(_, own)| {
            own.data_type().is_null() || crate::type_name(own.data_type()) == type_name
        })
    };
    members.len() == 2 && has("bytes", "binary") && has("path", "string")
}

/// The columns that `stored` ones with these `features` are read as. A feature that does not fit its column is ignored.
///
/// An image or a sound becomes its bytes. Its paths come after it as `NAME_path`, if its column `has_paths`.
pub fn translate(stored: &Fields, features: &Value, has_paths: &dyn Fn(&str) -> bool) -> Fields {
    let mut fields = Vec::new();
    for field in stored {
        let feature = inside_list_features(&features[field.name()]);
        let has_paths = has_paths(field.name());
        let translated = translate_field(field, feature, has_paths);
        let is_split = holds_files(field.data_type()) && !holds_files(translated.data_type());
        fields.push(translated);
        if is_split && has_paths {
            let mut name = format!("{}_path", field.name());
            while stored.find(&name).is_some() {
                name.push('_');
            }
            let paths = Field::new(name, with_leaf(field.data_type(), DataType::LargeUtf8), true);
            fields.push(Details { path_of: Some(field.name().clone()), ..Details::default() }.mark(paths));
        }
    }
    fields.into()
}

/// A mark speaks through lists, so it does not matter how a feature spells them.
fn inside_list_features(feature: &Value) -> &Value {
    match (feature["_type"].as_str(), feature.as_array().map(Vec::as_slice)) {
        (Some("List" | "LargeList" | "Sequence"), _) => inside_list_features(&feature["feature"]),
        (_, Some([item])) => inside_list_features(item),
        _ => feature,
    }
}

fn translate_field(field: &Field, feature: &Value, has_paths: bool) -> Field {
    let (_, leaf) = inside_lists(field.data_type());
    let with_leaf = |leaf| field.clone().with_data_type(with_leaf(field.data_type(), leaf));
    let verbatim =
        |field: Field| Details { huggingface: Some(feature.to_string()), ..Details::of(&field) }.mark(field);
    // Our own output keeps the meanings that Hugging Face has no word for.
    let own = field.metadata().get(MEANING).and_then(|json| serde_json::from_str(json).ok());
    match (feature["_type"].as_str(), leaf) {
        (None, DataType::Struct(members)) if feature.is_object() => {
            with_leaf(DataType::Struct(translate(members, feature, &|_| has_paths)))
        }
        (None, _) => field.clone(),
        (Some(kind @ ("Image" | "Audio")), _) => {
            let rate = feature["sampling_rate"].as_u64().and_then(|rate| rate.try_into().ok());
            let meaning = match own {
                Some(Meaning::Video) if kind == "Image" => Meaning::Video,
                _ if kind == "Image" => Meaning::Image,
                _ => Meaning::Audio(rate),
            };
            let bytes = if holds_files(leaf) { with_leaf(DataType::LargeBinary) } else { field.clone() };
            if !meaning.suits(bytes.data_type()) {
                return field.clone();
            }
            let bytes = meaning.mark(bytes.with_nullable(true));
            if has_options(feature) { verbatim(bytes) } else { bytes }
        }
        (Some("ClassLabel"), _) if leaf.is_integer() => labels(feature, own).mark(field.clone()),
        (Some("Array2D" | "Array3D" | "Array4D" | "Array5D"), _) => {
            array(field, feature).unwrap_or_else(|| field.clone())
        }
        // Bytes that are declared as no more than that are not to be taken for images later.
        (Some("Value"), DataType::Binary) if own.is_none() => verbatim(field.clone()),
        (Some("Value"), _) if leaf.is_numeric() || *leaf == DataType::Boolean => {
            fixed_lists_as_tensor(field).unwrap_or_else(|| field.clone())
        }
        (Some("Value" | "ClassLabel"), _) => field.clone(),
        (Some(kind @ "Translation"), DataType::Struct(_)) => {
            Details { kind: Some(kind.to_owned()), ..Details::of(field) }.mark(field.clone())
        }
        (Some(_), _) => verbatim(field.clone()),
    }
}

/// Whether an image or a sound is to be decoded in another way than the usual one.
fn has_options(feature: &Value) -> bool {
    let is_usual = |(key, value): (&String, &Value)| {
        ["_type", "sampling_rate"].contains(&key.as_str()) || value.is_null() || *value == json!(true)
    };
    !feature.as_object().into_iter().flatten().all(is_usual)
}

fn labels(feature: &Value, own: Option<Meaning>) -> Meaning {
    // A field's own names have moved with its values, and a card or a schema's metadata may be of other ones.
    if let Some(named @ Meaning::Labels(_)) = own {
        return named;
    }
    let Some(names) = feature["names"].as_array() else {
        return Meaning::Classes(feature["num_classes"].as_u64());
    };
    let text = |name: &Value| name.as_str().map_or_else(|| name.to_string(), str::to_owned);
    let names: Vec<_> = names.iter().map(text).collect();
    let unnamed = Meaning::Classes(Some(names.len() as u64));
    let are_numbers = names.iter().enumerate().all(|(number, name)| *name == number.to_string());
    if are_numbers && own.as_ref() == Some(&unnamed) { unnamed } else { Meaning::Labels(names) }
}

/// The lists of `data_type`, around `leaf`.
fn with_leaf(data_type: &DataType, leaf: DataType) -> DataType {
    let Some(item) = item_of(data_type) else { return leaf };
    let inner = with_leaf(item.data_type(), leaf);
    with_item(data_type, Field::clone(item).with_data_type(inner).with_nullable(true))
}

fn array(field: &Field, feature: &Value) -> Option<Field> {
    let shape: Vec<_> = feature["shape"].as_array()?.iter().map(Value::as_u64).collect();
    let tensor = as_tensor(field, &shape)?;
    Some(Details { kind: Some(ARRAY.to_owned()), shape: Some(shape), ..Details::of(field) }.mark(tensor))
}

/// Several levels of lists with fixed lengths are how `datasets` takes a tensor of any rank.
fn fixed_lists_as_tensor(field: &Field) -> Option<Field> {
    let mut shape = Vec::new();
    let mut data_type = field.data_type();
    while let Some(item) = item_of(data_type) {
        match data_type {
            DataType::FixedSizeList(_, size) => shape.push(u64::try_from(*size).ok()),
            _ => shape.clear(),
        }
        data_type = item.data_type();
    }
    if shape.len() < 2 { None } else { as_tensor(field, &shape) }
}

/// `field`, with a tensor in place of its innermost lists, which are one for each dimension of `shape`.
fn as_tensor(field: &Field, shape: &[Option<u64>]) -> Option<Field> {
    let (depth, leaf) = inside_lists(field.data_type());
    if depth > shape.len() {
        let item: &FieldRef = item_of(field.data_type())?;
        let lists = with_item(field.data_type(), as_tensor(&unmarked(item), shape)?);
        return Some(field.clone().with_data_type(lists));
    }
    if depth < shape.len() || leaf.is_nested() {
        return None;
    }
    let sizes = shape.iter().map(|size| size.and_then(|size| size.try_into().ok()));
    let tensor = Dims::new(sizes.collect()).ok()?.field(leaf.clone());
    let mut metadata = field.metadata().clone();
    metadata.retain(|key, _| !key.starts_with(EXTENSION_PREFIX));
    metadata.extend(tensor.metadata().clone());
    Some(tensor.with_name(field.name()).with_metadata(metadata))
}
