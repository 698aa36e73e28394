//! Translates what a `features.json` of TensorFlow Datasets says of its features into our marks.

use serde_json::Value;

use super::tfds::{Feature, Node, integer, member};
use crate::{Details, Marks, Meaning, Sequence};

/// The marks of all columns, as the members of one. `root` was parsed from `json`, and has its class names.
pub(super) fn of_columns(json: &Value, root: &Feature) -> Marks {
    let mut marks = of_feature(json, root, false);
    // A record that is itself a sequence has a list for each member.
    for column in marks.members.values_mut() {
        column.details.sequences.extend(&marks.details.sequences);
    }
    marks
}

fn of_feature(json: &Value, feature: &Feature, is_in_sequence: bool) -> Marks {
    let Node { class, content } = Node::of(json);
    let class = class.rsplit('.').next().unwrap_or_default();
    let mut marks = Marks::default();
    let kind = || Some(class.to_owned());
    match (class, feature) {
        ("FeaturesDict", Feature::Dict(members)) => {
            let nodes = Node::members(&content);
            let of_member = |(name, member): &(String, Feature)| {
                (name.clone(), of_feature(&nodes[name], member, is_in_sequence))
            };
            marks.members = members.iter().map(of_member).collect();
        }
        ("Sequence" | "Dataset", Feature::Sequence(item)) => {
            marks = of_feature(&content["feature"], item, true);
            let length = integer(&content["length"]).and_then(|length| length.try_into().ok());
            marks.details.sequences.push(Sequence { is_dataset: class == "Dataset", length });
        }
        (_, Feature::Label { classes, names }) => {
            let is_complete = |names: &Vec<String>| classes.is_none_or(|count| count == names.len() as u64);
            let names = names.clone().filter(is_complete);
            marks.meaning = Some(names.map_or(Meaning::Classes(*classes), Meaning::Labels));
        }
        // These stay as they are stored.
        (_, Feature::Unknown(_)) => {}
        (_, Feature::Value(value)) if is_in_sequence && !value.is_encoded() && value.dims.unknown() > 0 => {}
        ("Image" | "LabeledImage" | "Video", _) => {
            marks.meaning = Some(if class == "Video" { Meaning::Video } else { Meaning::Image });
            marks.details = Details {
                kind: kind().filter(|_| class == "LabeledImage"),
                format: text(member(&content, "encodingFormat", "encoding_format")),
                colormap: *member(&content, "useColormap", "use_colormap") == true,
                classes: integer(member(&content["label"], "numClasses", "num_classes"))
                    .and_then(|count| count.try_into().ok()),
                ..decoded(&content)
            };
        }
        ("Audio", _) => {
            let rate = integer(member(&content, "sampleRate", "sample_rate"));
            let rate = rate.and_then(|rate| u32::try_from(rate).ok()).filter(|rate| *rate > 0);
            let is_file = *member(&content, "lazyDecode", "lazy_decode") == true;
            marks.meaning = if is_file { Some(Meaning::Audio(rate)) } else { rate.map(Meaning::Samples) };
            marks.details = Details {
                kind: kind().filter(|_| marks.meaning.is_none()),
                format: text(member(&content, "fileFormat", "file_format")),
                encoding: encoding(&content),
                ..decoded(&content)
            };
        }
        ("BBoxFeature", _) => {
            marks.meaning = Some(Meaning::BoundingBox);
            marks.details.box_format = text(member(&content, "bboxFormat", "bbox_format"));
        }
        ("Tensor" | "Scalar", _) => {
            marks.details =
                Details { kind: kind(), encoding: encoding(&content), dtype: None, ..decoded(&content) };
        }
        _ => marks.details.kind = kind(),
    }
    marks.details.is_optional |= content["optional"] == true;
    marks.details.description = text(&json["description"]).or(marks.details.description);
    marks
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn encoding(content: &Value) -> Option<String> {
    text(&content["encoding"]).map(|name| name.to_ascii_lowercase()).filter(|name| name != "none")
}

/// The shape and the type of one decoded value.
fn decoded(content: &Value) -> Details {
    let sizes = content["shape"].as_array().or(content["shape"]["dimensions"].as_array());
    let size = |size: &Value| integer(size).and_then(|size| u64::try_from(size).ok());
    let shape = content.get("shape").map(|_| sizes.into_iter().flatten().map(size).collect());
    Details { shape, dtype: text(&content["dtype"]), ..Details::default() }
}

/// The first feature that two `features.json` declare otherwise, with `/` before a member. How they spell it, and
/// what is only for people to read, does not count. Shared with `tfarrow-dataset`; not a stable interface.
pub fn differing_tfds_feature(first: &Value, second: &Value) -> Option<String> {
    let a = Node::of(first);
    let b = Node::of(second);
    let short = |class: &str| class.rsplit('.').next().unwrap_or_default().to_owned();
    let class = short(a.class);
    if class != short(b.class) {
        return Some(String::new());
    }
    if let Some((own, others)) =
        Node::members(&a.content).as_object().zip(Node::members(&b.content).as_object())
        && class == "FeaturesDict"
    {
        return own.keys().chain(others.keys()).find_map(|name| {
            let Some((own, other)) = own.get(name).zip(others.get(name)) else { return Some(name.clone()) };
            let below = differing_tfds_feature(own, other)?;
            Some(if below.is_empty() { name.clone() } else { format!("{name}/{below}") })
        });
    }
    if class == "Sequence" || class == "Dataset" {
        let length = |node: &Node<'_>| integer(&node.content["length"]).filter(|length| *length >= 0);
        if length(&a) != length(&b) {
            return Some(String::new());
        }
        return differing_tfds_feature(&a.content["feature"], &b.content["feature"]);
    }
    let declared = |json: &Value| {
        let feature = Feature::parse(json);
        let mut marks = of_feature(json, &feature, false);
        marks.details.description = None;
        marks.details.shape.get_or_insert_default();
        // Nothing is known of a custom feature but its JSON.
        let custom = matches!(feature, Feature::Unknown(_)).then(|| Node::of(json).content.into_owned());
        (format!("{feature:?}"), marks, custom)
    };
    (declared(first) != declared(second)).then(String::new)
}
