//! Writes the `features.json` of TensorFlow Datasets, which is a protobuf message as JSON.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use serde_json::{Map, Value, json};

use super::media::{ImageFormat, Images};
use super::plan::{Content, Dict, Feature, Leaf, Role};
use crate::Meaning;
use crate::types::{Element, Encoding, ValueType};

/// The column that has an episode's steps in RLDS.
const STEPS: &str = "steps";

/// Where a feature lies.
#[derive(Clone, Copy, Default)]
struct Around {
    /// How many sequences and data sets lie around it.
    depth: usize,
    /// TFDS has no data set inside a sequence.
    has_sequence: bool,
}

pub(super) fn files(features: &Dict) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    add_names(features, &mut files);
    files.insert("features.json".to_owned(), format!("{:#}\n", features.describe(Around::default())));
    files
}

fn add_names(dict: &Dict, files: &mut BTreeMap<String, String>) {
    for member in &dict.members {
        match (&member.content, &member.meaning) {
            (Content::Dict(dict), _) => add_names(dict, files),
            (Content::Leaf(leaf), Some(Meaning::Labels(names))) => {
                if let Role::Label(Some(file)) = &leaf.role {
                    files.insert(file.clone(), names.join("\n") + "\n");
                }
            }
            _ => {}
        }
    }
}

/// A feature of TFDS's `class`, with its `content` under `key`. Parts that are null are left out.
fn node(class: &str, key: &str, mut content: Value) -> Value {
    if let Some(parts) = content.as_object_mut() {
        parts.retain(|_, part| !part.is_null());
    }
    json!({"pythonClassName": format!("tensorflow_datasets.core.features.{class}"), key: content})
}

fn shape(sizes: impl IntoIterator<Item = Option<u64>>) -> Value {
    let sizes = sizes.into_iter().map(|size| size.map_or("-1".to_owned(), |size| size.to_string()));
    let sizes = Vec::from_iter(sizes);
    if sizes.is_empty() { json!({}) } else { json!({"dimensions": sizes}) }
}

/// The shape, the type and the encoding of a tensor.
fn tensor(value: &ValueType) -> Value {
    let dtype = match value.element {
        Element::Text | Element::Binary | Element::Decimal { .. } => "string",
        Element::Timestamp(_) => "int64",
        Element::Date => "int32",
        other => other.name(),
    };
    let encoding = match value.encoding {
        Encoding::Values => "none",
        Encoding::Zlib => "zlib",
        _ => "bytes",
    };
    let sizes = value.dims.all().map(|size| size.map(|size| size as u64));
    json!({"dtype": dtype, "encoding": encoding, "shape": shape(sizes)})
}

impl Dict {
    fn describe(&self, around: Around) -> Value {
        let members = self.members.iter().map(|member| (member.name.clone(), member.describe(around)));
        node("features_dict.FeaturesDict", "featuresDict", json!({"features": Map::from_iter(members)}))
    }

    fn is_all_text(&self) -> bool {
        let is_text = |value: &ValueType| value.element == Element::Text && value.dims.is_scalar();
        self.members.iter().all(|member| {
            member.sequences == 0
                && matches!(&member.content, Content::Leaf(leaf) if is_text(&leaf.stored.value))
        })
    }
}

impl Feature {
    fn is_kind(&self, kind: &str) -> bool {
        self.details.kind.as_deref() == Some(kind)
    }

    fn describe(&self, around: Around) -> Value {
        let mut described = self.describe_inside(self.sequences, around);
        if let Some(text) = &self.details.description {
            described["description"] = text.as_str().into();
        }
        described
    }

    /// Its content, in the innermost of its `sequences`.
    fn describe_inside(&self, sequences: usize, around: Around) -> Value {
        if sequences == 0 {
            return self.describe_content(around);
        }
        if let Some(own_class) = self.describe_special_sequence().filter(|_| sequences == 1) {
            return own_class;
        }
        let declared = self.details.sequences.get(sequences - 1);
        let is_steps = self.key == STEPS && around.depth == 0 && matches!(self.content, Content::Dict(_));
        let wants_dataset =
            declared.map_or_else(|| is_steps || self.fails_in(sequences), |sequence| sequence.is_dataset);
        let is_dataset = wants_dataset && !around.has_sequence;
        // TFDS stores a sequence of fixed length in another way if it is in another sequence, or has one in it.
        let is_alone = around.depth == 0 && self.deepest() == 1;
        let length = declared.and_then(|sequence| sequence.length);
        let length = length.filter(|_| is_alone && !self.has_other_length.load(Relaxed));
        let inside = Around { depth: around.depth + 1, has_sequence: !is_dataset };
        let content = json!({
            "feature": self.describe_inside(sequences - 1, inside),
            "length": length.map_or("-1".to_owned(), |length| length.to_string()),
        });
        node(
            if is_dataset { "dataset_feature.Dataset" } else { "sequence_feature.Sequence" },
            "sequence",
            content,
        )
    }

    /// The most sequences that lie around any of its values, from its own on.
    fn deepest(&self) -> usize {
        let below = match &self.content {
            Content::Dict(dict) => dict.members.iter().map(Self::deepest).max(),
            Content::Leaf(_) => None,
        };
        self.sequences + below.unwrap_or(0)
    }

    /// Whether TFDS fails to read its content in so many `sequences`. It stacks the values of a sequence, and its
    /// NumPy reader decodes no bytes in a sequence of sequences. A data set gives its items one by one.
    fn fails_in(&self, sequences: usize) -> bool {
        let leaf = match &self.content {
            Content::Leaf(leaf) => leaf,
            Content::Dict(dict) => {
                return dict.members.iter().any(|member| member.fails_in(sequences + member.sequences));
            }
        };
        let value = &leaf.stored.value;
        match &leaf.role {
            Role::Bytes(images) => {
                self.image_format(images).is_some_and(|format| sequences > 1 || format.size.is_none())
            }
            Role::SoundFile => true,
            _ => value.dims.unknown() > 0 || (value.is_encoded() && sequences > 1),
        }
    }

    /// The class of its own that TFDS has for its innermost sequence, if any.
    fn describe_special_sequence(&self) -> Option<Value> {
        match &self.content {
            Content::Leaf(leaf) if self.meaning == Some(Meaning::Video) => {
                let Role::Bytes(images) = &leaf.role else { return None };
                let mut content = self.image(self.image_format(images)?, true);
                content["encodingFormat"] = self.details.format.as_deref().unwrap_or("png").into();
                Some(node("video_feature.Video", "video", content))
            }
            Content::Dict(dict) if self.is_kind("TranslationVariableLanguages") && dict.is_all_text() => {
                let names = dict.members.iter().map(|member| member.name.as_str());
                let content = json!({"variableLanguagesPerExample": true});
                names
                    .eq(["language", "translation"])
                    .then(|| node("translation_feature.TranslationVariableLanguages", "translation", content))
            }
            _ => None,
        }
    }

    fn describe_content(&self, around: Around) -> Value {
        match &self.content {
            Content::Dict(dict) if self.is_kind("Translation") && dict.is_all_text() => {
                let languages = Vec::from_iter(dict.members.iter().map(|member| &member.name));
                node("translation_feature.Translation", "translation", json!({"languages": languages}))
            }
            Content::Dict(dict) => dict.describe(around),
            Content::Leaf(leaf) => self.describe_leaf(leaf, around),
        }
    }

    fn describe_leaf(&self, leaf: &Leaf, around: Around) -> Value {
        let value = &leaf.stored.value;
        let details = &self.details;
        let sound = |mut content: Value, rate: Option<u32>| {
            content["sampleRate"] = json!(rate.map(|rate| rate.to_string()));
            content["fileFormat"] = json!(details.format);
            node("audio_feature.Audio", "audio", content)
        };
        match (&leaf.role, &self.meaning) {
            (Role::Label(_), meaning) => {
                let classes = match meaning {
                    Some(Meaning::Labels(names)) => Some(names.len() as u64),
                    Some(Meaning::Classes(count)) => *count,
                    _ => None,
                };
                node(
                    "class_label_feature.ClassLabel",
                    "classLabel",
                    json!({"numClasses": classes.map(|count| count.to_string())}),
                )
            }
            (Role::Bytes(images), _) => match self.image_format(images) {
                Some(format) if self.is_kind("LabeledImage") => {
                    let mut content = self.image(format, false);
                    content["label"] = json!({"numClasses": details.classes.unwrap_or(0)});
                    node("labeled_image.LabeledImage", "image", content)
                }
                Some(format) => node("image_feature.Image", "image", self.image(format, false)),
                None => self.describe_tensor(value, around),
            },
            (Role::Wav(format), _) => sound(tensor(value), Some(format.rate)),
            (Role::SoundFile, meaning) => {
                let content = json!({
                    "dtype": details.dtype.as_deref().unwrap_or("int64"),
                    "encoding": "none",
                    "lazyDecode": true,
                    "shape": shape(details.shape.clone().unwrap_or(vec![None])),
                });
                sound(content, if let Some(Meaning::Audio(rate)) = meaning { *rate } else { None })
            }
            (_, Some(Meaning::Samples(rate))) if value.dims.rank() <= 2 => sound(tensor(value), Some(*rate)),
            _ if self.is_kind("Audio") && value.dims.rank() <= 2 => sound(tensor(value), None),
            (_, Some(Meaning::BoundingBox))
                if value.element == Element::Float32
                    && !value.is_encoded()
                    && value.dims.all().eq([Some(4)]) =>
            {
                let content =
                    json!({"bboxFormat": details.box_format, "dtype": "float32", "shape": shape([Some(4)])});
                node("bounding_boxes.BBoxFeature", "boundingBox", content)
            }
            _ => self.describe_tensor(value, around),
        }
    }

    fn describe_tensor(&self, value: &ValueType, around: Around) -> Value {
        let is_optional = self.details.is_optional && around.depth == 0;
        let is_plain_scalar = value.dims.is_scalar() && !value.is_encoded();
        let is_text =
            value.element == Element::Text || (value.element == Element::Binary && self.is_kind("Text"));
        let mut content = tensor(value);
        content["optional"] = json!(is_optional.then_some(true));
        let mut described = if is_plain_scalar && self.is_kind("Scalar") {
            node("scalar.Scalar", "tensor", content)
        } else if is_plain_scalar && is_text && !is_optional && !self.is_kind("Tensor") {
            node("text_feature.Text", "text", json!({}))
        } else {
            node("tensor_feature.Tensor", "tensor", content)
        };
        // TFDS has no such types. This tells people the unit, and reading the type.
        if matches!(
            value.element,
            Element::Timestamp(_) | Element::Date | Element::Decimal { .. } | Element::Binary
        ) {
            let zone = value.zone.as_ref().map_or(String::new(), |zone| format!(" in {zone}"));
            described["valueRange"] = format!("any {}{zone}", value.element).into();
        }
        described
    }

    /// What its images have in common, or `None` if its values are other bytes.
    fn image_format(&self, images: &Mutex<Images>) -> Option<ImageFormat> {
        let images = images.lock().unwrap_or_else(PoisonError::into_inner);
        let unknown = ImageFormat { size: None, channels: None, has_16_bits: false };
        match self.meaning {
            Some(_) => Some(images.format.unwrap_or(unknown)),
            None => images.format.filter(|_| !images.has_others),
        }
    }

    /// The content of an image, or of a video if it `has_frames`. What a data set has declared comes first.
    fn image(&self, format: ImageFormat, has_frames: bool) -> Value {
        let details = &self.details;
        let [height, width] = format.size.map_or([None; 2], |size| size.map(|size| Some(size as u64)));
        let sizes = match details.shape.as_ref().and_then(|shape| shape.last_chunk::<3>()) {
            Some(&[declared_height, declared_width, channels]) => {
                // Rows of another data set may have joined these.
                let kept = |declared: Option<u64>, found: Option<u64>| declared.filter(|_| declared == found);
                [kept(declared_height, height), kept(declared_width, width), channels]
            }
            None => [height, width, Some(format.channels.unwrap_or(3).into())],
        };
        let own_dtype = if format.has_16_bits { "uint16" } else { "uint8" };
        json!({
            "dtype": details.dtype.as_deref().unwrap_or(own_dtype),
            "encodingFormat": details.format,
            "shape": shape(has_frames.then_some(None).into_iter().chain(sizes)),
            "useColormap": details.colormap.then_some(true),
        })
    }
}
