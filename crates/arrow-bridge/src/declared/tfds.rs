//! Reads the `features.json` of TensorFlow Datasets, in its current form and its older one.

use std::borrow::Cow;

use serde_json::Value;

use crate::types::{Dims, Element, Encoding, ValueType};

/// The keys under which a node of the current form has its content.
const CONTENT_KEYS: &[&str] = &[
    "featuresDict",
    "sequence",
    "tensor",
    "classLabel",
    "image",
    "video",
    "audio",
    "boundingBox",
    "text",
    "translation",
];

/// A feature's JSON, in either form.
pub(super) struct Node<'a> {
    /// Its Python class.
    pub(super) class: &'a str,
    pub(super) content: Cow<'a, Value>,
}

impl<'a> Node<'a> {
    pub(super) fn of(json: &'a Value) -> Self {
        let named = json["pythonClassName"].as_str().or(json["type"].as_str()).unwrap_or("unnamed");
        let key = CONTENT_KEYS.iter().copied().find(|key| json.get(key).is_some());
        let class = match key {
            Some("featuresDict") => "FeaturesDict",
            Some("sequence") if !named.ends_with(".Dataset") => "Sequence",
            _ => named,
        };
        // The older form can have its content as JSON in a string, and so can a custom class.
        let content =
            key.map(|key| &json[key]).or(json.get("content")).unwrap_or(&json["jsonFeature"]["json"]);
        let inner = content.as_str().and_then(|text| serde_json::from_str(text).ok());
        Self { class, content: inner.map_or(Cow::Borrowed(content), Cow::Owned) }
    }

    /// The features in the `content` of a dictionary, by name.
    pub(super) fn members(content: &Value) -> &Value {
        // In the older form the content is the map itself, and may have a feature called `features`.
        content.get("features").filter(|found| !found["type"].is_string()).unwrap_or(content)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Feature {
    Dict(Vec<(String, Feature)>),
    Sequence(Box<Feature>),
    Value(ValueType),
    Label {
        classes: Option<u64>,
        names: Option<Vec<String>>,
    },
    /// With what it is, for a note.
    Unknown(String),
}

impl Feature {
    pub(crate) fn parse(node: &Value) -> Self {
        let Node { class, content } = Node::of(node);
        let short = class.rsplit('.').next().unwrap_or_default();
        let mut feature = Self::of_class(short, &content).unwrap_or_else(|| Self::Unknown(class.to_owned()));
        if let (Self::Value(value), Some(range)) = (&mut feature, node["valueRange"].as_str()) {
            refine(value, range);
        }
        feature
    }

    fn of_class(class: &str, content: &Value) -> Option<Self> {
        let plain = |element| Self::Value(ValueType::new(Encoding::Values, element, Dims::default()));
        let texts = |names: Vec<&str>| {
            Self::Dict(names.into_iter().map(|name| (name.to_owned(), plain(Element::Text))).collect())
        };
        Some(match class {
            "FeaturesDict" => {
                let mut children: Vec<_> = Node::members(content)
                    .as_object()?
                    .iter()
                    .map(|(name, node)| (name.clone(), Self::parse(node)))
                    .collect();
                children.sort_by(|a, b| a.0.cmp(&b.0));
                Self::Dict(children)
            }
            "Sequence" | "Dataset" => Self::Sequence(Box::new(Self::parse(content.get("feature")?))),
            "Audio" if member(content, "lazyDecode", "lazy_decode") == true => plain(Element::Binary),
            "Tensor" | "Scalar" | "Audio" => Self::Value(tensor(content)?),
            "BBoxFeature" => {
                let dims = Dims::new(vec![Some(4)]).ok()?;
                Self::Value(ValueType::new(Encoding::Values, Element::Float32, dims))
            }
            "ClassLabel" => Self::Label {
                classes: integer(member(content, "numClasses", "num_classes"))
                    .and_then(|count| count.try_into().ok()),
                names: None,
            },
            "Image" | "LabeledImage" => plain(Element::Binary),
            "Video" => Self::Sequence(Box::new(plain(Element::Binary))),
            "Text" if content["use_encoder"] != true => plain(Element::Text),
            "Translation" => {
                texts(content["languages"].as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?)
            }
            "TranslationVariableLanguages" => {
                Self::Sequence(Box::new(texts(vec!["language", "translation"])))
            }
            _ => return None,
        })
    }

    /// Gives each class label the names in its file, where `read` finds one. `stem` is the start of that file's name.
    pub(crate) fn load_names<E>(
        &mut self,
        stem: &str,
        read: &mut dyn FnMut(&str) -> Result<Option<String>, E>,
    ) -> Result<(), E> {
        match self {
            Self::Dict(children) => children.iter_mut().try_for_each(|(name, child)| {
                let name = name.replace('/', ".");
                child.load_names(&if stem.is_empty() { name } else { format!("{stem}-{name}") }, read)
            }),
            Self::Sequence(item) => item.load_names(stem, read),
            Self::Label { names, .. } => {
                let lines = |text: String| {
                    text.lines().map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
                };
                *names = read(&format!("{stem}.labels.txt"))?.map(lines);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn member<'a>(content: &'a Value, current: &str, older: &str) -> &'a Value {
    content.get(current).unwrap_or(&content[older])
}

/// Protobuf's JSON has 64-bit numbers as strings.
pub(super) fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

/// TFDS has no times, decimals or bytes, so our writer names those as a feature's range: `any timestamp[us] in UTC`.
fn refine(value: &mut ValueType, range: &str) {
    let Some(named) = range.strip_prefix("any ") else { return };
    let (name, zone) = named.split_once(" in ").map_or((named, None), |(name, zone)| (name, Some(zone)));
    match (value.element, Element::from_name(name)) {
        (Element::Int64, Some(time @ Element::Timestamp(_))) => {
            value.element = time;
            value.zone = zone.map(Into::into);
        }
        (Element::Int32, Some(own @ Element::Date)) | (Element::Text, Some(own @ Element::Binary)) => {
            value.element = own;
        }
        (Element::Text, Some(decimal @ Element::Decimal { .. })) => value.then = Some(decimal),
        _ => {}
    }
}

fn tensor(content: &Value) -> Option<ValueType> {
    let sizes = content["shape"].as_array().or(content["shape"]["dimensions"].as_array());
    let size = |size: &Value| integer(size).and_then(|size| usize::try_from(size).ok());
    let dims = Dims::new(sizes.into_iter().flatten().map(size).collect()).ok()?;
    let element = match content["dtype"].as_str()? {
        "str" | "object" | "bytes" => Element::Text,
        name => Element::from_name(name)?,
    };
    let encoding = match content["encoding"].as_str().unwrap_or("none").to_ascii_lowercase().as_str() {
        "none" if dims.unknown() <= 1 => Encoding::Values,
        "bytes" if element.width().is_some() => Encoding::Raw { big_endian: false },
        "zlib" if element.width().is_some() => Encoding::Zlib,
        _ => return None,
    };
    Some(ValueType::new(encoding, element, dims))
}
