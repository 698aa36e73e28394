//! Reads the `features.json` of TensorFlow Datasets, in its current form and its older one.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Meaning;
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

/// By dotted path.
pub type Meanings = BTreeMap<String, Meaning>;

#[derive(Debug, Clone)]
pub(crate) enum Feature {
    Dict(Vec<(String, Feature)>),
    Sequence(Box<Feature>),
    Value(ValueType),
    /// With its samples in a second.
    Audio(ValueType, u32),
    Label {
        classes: Option<u64>,
        names: Option<Vec<String>>,
    },
    /// With what it is, for a note.
    Unknown(String),
}

impl Feature {
    pub(crate) fn parse(node: &Value) -> Self {
        let class = node["pythonClassName"].as_str().or(node["type"].as_str()).unwrap_or("unnamed");
        let key = CONTENT_KEYS.iter().copied().find(|key| node.get(key).is_some());
        // The older form can have its content as JSON in a string, and so can a custom class.
        let content =
            key.map(|key| &node[key]).or(node.get("content")).unwrap_or(&node["jsonFeature"]["json"]);
        let inner = content.as_str().and_then(|text| serde_json::from_str(text).ok());
        let content: &Value = inner.as_ref().unwrap_or(content);
        let short = match key {
            Some("featuresDict") => "FeaturesDict",
            Some("sequence") => "Sequence",
            _ => class.rsplit('.').next().unwrap_or_default(),
        };
        Self::of_class(short, content).unwrap_or_else(|| Self::Unknown(class.to_owned()))
    }

    fn of_class(class: &str, content: &Value) -> Option<Self> {
        let plain = |element| Self::Value(ValueType::new(Encoding::Values, element, Dims::default()));
        let texts = |names: Vec<&str>| {
            Self::Dict(names.into_iter().map(|name| (name.to_owned(), plain(Element::Text))).collect())
        };
        Some(match class {
            "FeaturesDict" => {
                // In the older form the content is the map itself, and may have a feature called `features`.
                let is_node = |node: &&Value| node["type"].is_string();
                let features = content.get("features").filter(|found| !is_node(found)).unwrap_or(content);
                let mut children: Vec<_> = features
                    .as_object()?
                    .iter()
                    .map(|(name, node)| (name.clone(), Self::parse(node)))
                    .collect();
                children.sort_by(|a, b| a.0.cmp(&b.0));
                Self::Dict(children)
            }
            "Sequence" | "Dataset" => Self::Sequence(Box::new(Self::parse(content.get("feature")?))),
            "Audio" if member(content, "lazyDecode", "lazy_decode") == true => plain(Element::Binary),
            "Tensor" | "Scalar" | "Audio" => {
                match integer(member(content, "sampleRate", "sample_rate")).map(u32::try_from) {
                    Some(Ok(rate @ 1..)) => Self::Audio(tensor(content)?, rate),
                    _ => Self::Value(tensor(content)?),
                }
            }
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

    pub(crate) fn meanings(&self) -> Meanings {
        let own = |meaning| Meanings::from([(String::new(), meaning)]);
        match self {
            Self::Dict(members) => {
                let of_member = |(name, member): &(String, Self)| {
                    let name = name.clone();
                    member.meanings().into_iter().map(move |(below, meaning)| {
                        (if below.is_empty() { name.clone() } else { format!("{name}.{below}") }, meaning)
                    })
                };
                members.iter().flat_map(of_member).collect()
            }
            Self::Sequence(item) => item.meanings(),
            Self::Audio(_, rate) => own(Meaning::Samples(*rate)),
            Self::Label { classes, names: Some(names) }
                if classes.is_none_or(|count| count == names.len() as u64) =>
            {
                own(Meaning::Labels(names.clone()))
            }
            _ => Meanings::new(),
        }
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

fn member<'a>(content: &'a Value, current: &str, older: &str) -> &'a Value {
    content.get(current).unwrap_or(&content[older])
}

/// Protobuf's JSON has 64-bit numbers as strings.
fn integer(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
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
