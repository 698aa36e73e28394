//! Finds what can be shown of some rows: by the fields' meanings, else by the values, else by the names.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::util::display::array_value_to_string;
use tfarrow_bridge::dense::tensor_shape;
use tfarrow_bridge::nested::{Column, inside_lists, item_of, members_of};
use tfarrow_bridge::{Details, Meaning, image_header};

use super::picture::{self, Layout};
use super::{shortened, sound};
use crate::Result;
use crate::report::names::{is_name_of_pictures, is_name_of_sounds, words_of};

/// How the names of the Object Detection API's features start.
pub(super) const OBJECT: &str = "image/object/";
/// The words that end the name of a column of labels. The best label comes first.
const LABEL_ENDINGS: &[&[&str]] = &[
    &["class", "text"],
    &["class", "name"],
    &["label", "name"],
    &["label", "text"],
    &["tag"],
    &["label"],
    &["labels"],
    &["class"],
    &["category"],
    &["target"],
    &["caption"],
    &["transcript"],
    &["transcription"],
    &["sentence"],
    &["text"],
    &["instruction"],
];
const LABELS_PER_ROW: usize = 3;
const LABEL_CHARACTERS: usize = 80;

/// A column or a member that holds no structs, named by its dotted path.
pub(super) struct Leaf {
    pub(super) column: Column,
    /// The position of the column that it is in.
    pub(super) root: usize,
    pub(super) meaning: Option<Meaning>,
    /// Whether its outermost list has an item for each step of an episode.
    pub(super) is_stepwise: bool,
    /// Whether its outermost list is one of structs, and so no dimension of a tensor.
    is_in_structs: bool,
    /// Those of its name, in lower case.
    pub(super) words: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Medium {
    Picture,
    Sound,
}

/// One picture or sound, or what stands in its place.
pub(super) enum Value {
    Null,
    Bytes(Vec<u8>),
    /// The shape has no dimensions if the lists are ragged.
    Numbers {
        shape: Vec<usize>,
        values: ArrayRef,
    },
}

impl Leaf {
    pub(super) fn name(&self) -> &str {
        self.column.field.name()
    }

    pub(super) fn lists(&self) -> usize {
        inside_lists(self.column.field.data_type()).0
    }

    pub(super) fn element(&self) -> &DataType {
        inside_lists(self.column.field.data_type()).1
    }

    pub(super) fn ends_with(&self, words: &[&str]) -> bool {
        self.words.len() >= words.len() && self.words[self.words.len() - words.len()..] == *words
    }

    pub(super) fn row(&self, row: usize) -> Column {
        Column::new(&self.column.field, &self.column.values.slice(row, 1))
    }

    /// All that one row has, at any depth of lists.
    pub(super) fn flat(&self, row: usize) -> Result<ArrayRef> {
        Ok(self.row(row).flatten()?.1)
    }

    /// The same as numbers, with NaN for NULL.
    pub(super) fn numbers(&self, row: usize) -> Result<Vec<f64>> {
        numbers(&self.flat(row)?)
    }

    /// The first `most` of them as text, which for a class is its name. NULL is empty.
    pub(super) fn texts(&self, row: usize, most: usize) -> Result<Vec<String>> {
        let values = self.flat(row)?;
        let mut values = values.slice(0, values.len().min(most));
        if values.data_type().is_binary() {
            values = cast(&values, &DataType::LargeUtf8)?;
        }
        let text = |index: usize| {
            let text = array_value_to_string(&values, index)?;
            let Some(Meaning::Labels(names)) = &self.meaning else { return Ok(text) };
            Ok(text.parse().ok().and_then(|class: usize| names.get(class)).cloned().unwrap_or(text))
        };
        (0..values.len()).map(text).collect()
    }

    /// How many of its lists are around its pictures or sounds, and not part of one.
    pub(super) fn outer_lists(&self) -> usize {
        let lists = self.lists();
        if self.element().is_binary() {
            return lists;
        }
        let mut fields = std::iter::successors(Some(&self.column.field), |field| item_of(field.data_type()));
        let tensor_rank = fields.find_map(|field| tensor_shape(field)).map_or(1, |shape| shape.len());
        let is_video = lists > 1 && lists + tensor_rank == 5;
        usize::from(lists > 0 && (self.is_stepwise || self.is_in_structs || is_video))
    }

    /// The pictures or sounds of one row, for [`value_at`].
    pub(super) fn items(&self, row: usize) -> Result<Column> {
        let mut items = self.row(row);
        for _ in 0..self.outer_lists() {
            items = items.as_items()?.column;
        }
        match tensor_shape(&items.field).as_deref() {
            Some([_, frame @ ..]) if frame.len() == 3 && !frame.contains(&0) => as_frames(&items, frame),
            _ => Ok(items),
        }
    }
}

/// Tensors of four dimensions as the frames of a video, each of this `shape`.
fn as_frames(videos: &Column, shape: &[u64]) -> Result<Column> {
    let Column { field, values } = videos.as_items()?.column;
    let size = shape.iter().fold(1_i32, |size, &own| size.saturating_mul(own as i32));
    let frames = FixedSizeListArray::try_new(field, size, values, None)?;
    let mut metadata = videos.field.metadata().clone();
    metadata.insert("ARROW:extension:metadata".to_owned(), serde_json::json!({ "shape": shape }).to_string());
    let field = Field::new(videos.field.name(), frames.data_type().clone(), true).with_metadata(metadata);
    Ok(Column { field: Arc::new(field), values: Arc::new(frames) })
}

pub(super) fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    let values = cast(values, &DataType::Float64)?;
    Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

/// NULL past the end of `items`.
pub(super) fn value_at(items: &Column, index: usize) -> Result<Value> {
    if index >= items.values.len() || items.values.is_null(index) {
        return Ok(Value::Null);
    }
    let mut level = Column::new(&items.field, &items.values.slice(index, 1));
    if item_of(level.values.data_type()).is_none() && inside_lists(level.values.data_type()).1.is_binary() {
        let bytes = cast(&level.values, &DataType::LargeBinary)?;
        let bytes = bytes.as_binary::<i64>().iter().next().flatten();
        return Ok(bytes.map_or(Value::Null, |bytes| Value::Bytes(bytes.to_vec())));
    }
    let mut shape = Vec::new();
    let mut is_ragged = false;
    while let Some(inner) = level.items()? {
        let length = inner.offsets.lengths().next().unwrap_or(0);
        is_ragged |= inner.offsets.lengths().any(|other| other != length);
        match tensor_shape(&level.field) {
            Some(sizes) => shape.extend(sizes.into_iter().map(|size| size as usize)),
            None => shape.push(length),
        }
        level = inner.column;
    }
    let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    if is_ragged || count != level.values.len() {
        shape.clear();
    }
    Ok(Value::Numbers { shape, values: level.values })
}

/// The leaves of some rows.
pub(super) struct Leaves {
    pub(super) all: Vec<Leaf>,
    rows: usize,
    /// The positions of those that may give another's size or rate.
    measures: Vec<usize>,
}

impl Leaves {
    pub(super) fn of(rows: &RecordBatch) -> Result<Self> {
        const MEASURES: &[&str] = &["height", "width", "shape", "rate"];
        let mut all = Vec::new();
        for (root, column) in Column::all_of(rows).enumerate() {
            let field = &column.field;
            let is_in_structs =
                item_of(field.data_type()).is_some() && !members_of(field.data_type()).is_empty();
            let has_steps =
                field.metadata().get("tfarrow.source").is_some_and(|source| source == "feature_list")
                    || Details::of(field).sequences.iter().any(|sequence| sequence.is_dataset)
                    || (is_in_structs
                        && members_of(field.data_type()).iter().any(|own| own.name() == "action"));
            for column in Column::leaves_of([column])? {
                let words = words_of(column.field.name());
                let is_list = item_of(column.field.data_type()).is_some();
                let is_stepwise = is_list && (has_steps || (words.len() > 1 && words[0] == "steps"));
                let meaning = Meaning::of(&column.field);
                all.push(Leaf { column, root, meaning, is_stepwise, is_in_structs, words });
            }
        }
        let is_measure =
            |leaf: &Leaf| leaf.element().is_numeric() && MEASURES.iter().any(|word| leaf.ends_with(&[word]));
        let measures = (0..all.len()).filter(|&index| is_measure(&all[index])).collect();
        Ok(Self { all, rows: rows.num_rows(), measures })
    }

    pub(super) fn named(&self, name: &str) -> Option<&Leaf> {
        self.all.iter().find(|leaf| leaf.name() == name)
    }

    /// What `row` has in the feature beside `leaf` whose name ends in `words`: `image/height` for `image/encoded`,
    /// or else a plain `height`.
    fn measure(&self, leaf: &Leaf, words: &[&str], row: usize) -> Result<Vec<usize>> {
        let is_beside = |other: &&Leaf| {
            other.ends_with(words) && leaf.words.starts_with(&other.words[..other.words.len() - words.len()])
        };
        let beside = self.measures.iter().map(|&index| &self.all[index]).filter(is_beside);
        let Some(nearest) = beside.max_by_key(|other| other.words.len()) else { return Ok(Vec::new()) };
        Ok(nearest.numbers(row)?.into_iter().map(|number| number as usize).collect())
    }

    /// The shape that the features beside `leaf` give its flat pixels. It is empty if they give none.
    pub(super) fn shape_beside(&self, leaf: &Leaf, row: usize) -> Result<Vec<usize>> {
        let height = self.measure(leaf, &["height"], row)?;
        let width = self.measure(leaf, &["width"], row)?;
        match (height.first(), width.first()) {
            (Some(&height), Some(&width)) => Ok(vec![height, width]),
            _ => self.measure(leaf, &["shape"], row),
        }
    }

    /// The samples in a second of a sound that is numbers.
    pub(super) fn rate(&self, leaf: &Leaf, row: usize) -> Result<Option<u32>> {
        if let Some(Meaning::Samples(rate)) = leaf.meaning {
            return Ok(Some(rate));
        }
        for words in [&["sample", "rate"][..], &["sampling", "rate"], &["rate"]] {
            if let Some(&rate) = self.measure(leaf, words, row)?.first() {
                return Ok(u32::try_from(rate).ok());
            }
        }
        Ok(None)
    }

    /// The leaves that hold pictures or sounds. `sql` has chosen the rows.
    pub(super) fn media(&self, sql: &str) -> Result<Vec<(&Leaf, Medium)>> {
        let mut found = Vec::new();
        for leaf in &self.all {
            found.extend(self.medium(leaf, sql)?.map(|medium| (leaf, medium)));
        }
        Ok(found)
    }

    fn medium(&self, leaf: &Leaf, sql: &str) -> Result<Option<Medium>> {
        match leaf.meaning {
            Some(Meaning::Image | Meaning::Video) => return Ok(Some(Medium::Picture)),
            Some(Meaning::Audio(_) | Meaning::Samples(_)) => return Ok(Some(Medium::Sound)),
            Some(_) => return Ok(None),
            None => {}
        }
        let is_binary = leaf.element().is_binary();
        let is_tensor = leaf.element().is_numeric() && leaf.lists() > leaf.outer_lists();
        if !is_binary && (!is_tensor || leaf.name().starts_with(OBJECT)) {
            return Ok(None);
        }
        if is_tensor && is_name_of_sounds(leaf.name()) && self.rows > 0 && self.rate(leaf, 0)?.is_some() {
            return Ok(Some(Medium::Sound));
        }
        for row in 0..self.rows {
            let beside = self.shape_beside(leaf, row)?;
            let is_picture = match value_at(&leaf.items(row)?, 0)? {
                Value::Null => false,
                Value::Bytes(bytes) if sound::media_type(&bytes).is_some() => return Ok(Some(Medium::Sound)),
                Value::Bytes(bytes) => {
                    image_header(&bytes).is_some() || Layout::of_flat(bytes.len(), &beside).is_some()
                }
                Value::Numbers { shape, values } => {
                    picture::looks_like_pixels(&shape, &beside, &values, is_name_of_pictures(leaf.name()))?
                }
            };
            if is_picture {
                return Ok(Some(Medium::Picture));
            }
        }
        if !is_binary {
            return Ok(None);
        }
        // The rows may have been chosen for their broken pictures, so that not one value looks like a picture.
        let arguments = sql.split("image_error").skip(1).filter_map(|rest| rest.split(')').next());
        let is_checked =
            arguments.map(|text| text.trim_matches(['(', '"', ' '])).any(|name| name == leaf.name());
        if is_checked || is_name_of_pictures(leaf.name()) {
            return Ok(Some(Medium::Picture));
        }
        Ok(is_name_of_sounds(leaf.name()).then_some(Medium::Sound))
    }

    /// The name of the file that the picture or sound of `leaf` came from, if a column has it.
    pub(super) fn file_name(&self, leaf: &Leaf, row: usize) -> Result<Option<String>> {
        let stem = leaf.name().trim_end_matches(".bytes").trim_end_matches("/encoded");
        let own = [".path", "_path", "_file_name", "/filename"].map(|ending| format!("{stem}{ending}"));
        let mut found =
            own.iter().map(String::as_str).chain(["file_name"]).filter_map(|name| self.named(name));
        let Some(names) = found.find(|other| other.element().is_string()) else { return Ok(None) };
        let name = names.texts(row, 1)?.pop().filter(|name| !name.is_empty());
        Ok(name.map(|name| shortened(&name, LABEL_CHARACTERS)))
    }

    /// The leaf that says what a row's picture or sound is of.
    pub(super) fn label(&self) -> Option<&Leaf> {
        let is_of_row = |leaf: &&Leaf| {
            let is_plain = leaf.element().is_string()
                || leaf.element().is_numeric()
                || leaf.element() == &DataType::Boolean;
            is_plain
                && leaf.lists() <= 1
                && !leaf.is_stepwise
                && !leaf.is_in_structs
                && !leaf.name().starts_with(OBJECT)
        };
        let leaves = || self.all.iter().filter(is_of_row);
        let with_names = || leaves().filter(|leaf| matches!(leaf.meaning, Some(Meaning::Labels(_))));
        let by_name = |words: &&[&str]| {
            leaves().filter(|leaf| leaf.ends_with(words)).min_by_key(|leaf| leaf.words.len())
        };
        with_names()
            .find(|leaf| leaf.name() == "label")
            .or_else(|| with_names().next())
            .or_else(|| LABEL_ENDINGS.iter().find_map(by_name))
            .or_else(|| leaves().find(|leaf| matches!(leaf.meaning, Some(Meaning::Classes(_)))))
    }
}

/// What `leaf` says of one row. A bare number comes with the leaf's name.
pub(super) fn label_text(leaf: &Leaf, row: usize) -> Result<String> {
    let mut texts = leaf.texts(row, LABELS_PER_ROW + 1)?;
    if let Some(more) = texts.get_mut(LABELS_PER_ROW) {
        "…".clone_into(more);
    }
    let text = shortened(&texts.join(", "), LABEL_CHARACTERS);
    let has_words = leaf.element().is_string() || matches!(leaf.meaning, Some(Meaning::Labels(_)));
    Ok(if has_words || text.is_empty() { text } else { format!("{} {text}", leaf.name()) })
}
