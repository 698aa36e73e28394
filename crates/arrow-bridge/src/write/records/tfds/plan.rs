//! Decides which feature each column becomes, and how its values are stored.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};

use super::super::flatten::plain_type;
use super::super::plan::Leaf as StoredLeaf;
use super::media::{Images, WavFormat};
use crate::nested::{Column, members_of};
use crate::type_name::field_type_name;
use crate::types::{Dims, Element, Encoding, Spelled, ValueType, tensor_shape};
use crate::{Details, Error, Meaning, WriteOptions};

/// The features of a record or of a struct.
pub(super) struct Dict {
    pub(super) members: Vec<Feature>,
    pub(super) label_names: Vec<LabelNames>,
    /// The columns with the paths that Hugging Face keeps inside an image or a sound. TFDS has no place for those.
    paths: Vec<String>,
}

/// A column that only spells out a label. It is not stored, since reading gives it again.
pub(super) struct LabelNames {
    pub(super) column: String,
    pub(super) label: String,
    names: Vec<String>,
}

/// A column or a member.
pub(super) struct Feature {
    pub(super) name: String,
    /// Its name in the records, after those of the structs around it.
    pub(super) key: String,
    /// How many of its own levels of lists are sequences. The others are dimensions of a tensor.
    pub(super) sequences: usize,
    pub(super) content: Content,
    pub(super) meaning: Option<Meaning>,
    pub(super) details: Details,
    /// Whether a sequence has had another length than its details declare.
    pub(super) has_other_length: AtomicBool,
}

pub(super) enum Content {
    Dict(Dict),
    Leaf(Box<Leaf>),
}

pub(super) struct Leaf {
    /// How one value is stored.
    pub(super) stored: StoredLeaf,
    /// How many levels of lists one value is in the column.
    pub(super) lists: usize,
    pub(super) role: Role,
}

pub(super) enum Role {
    Tensor,
    /// With the name of the file that has the names of its classes, if they have any.
    Label(Option<String>),
    /// Bytes, which are images if all of them turn out to be.
    Bytes(Mutex<Images>),
    /// WAV files, which are stored as their samples.
    Wav(WavFormat),
    /// Sound files, which TFDS decodes as it reads them.
    SoundFile,
}

/// The way from the record to a feature.
#[derive(Default)]
struct Way {
    /// The names of the structs around it.
    names: Vec<String>,
    /// How many sequences lie around it.
    depth: usize,
}

/// The lists around some values.
struct Lists {
    count: usize,
    /// How many of the innermost have a fixed size.
    fixed: usize,
    /// The shape that those make.
    fixed_shape: Vec<usize>,
}

pub(super) fn features_of(first: &RecordBatch, options: &WriteOptions) -> Result<Dict, Error> {
    if first.num_columns() == 0 {
        return Err(Error::Unsupported("the rows have no columns, and TFDS needs a feature".to_owned()));
    }
    let features = Dict::plan(&Vec::from_iter(Column::all_of(first)), &Way::default(), options)?;
    let mut keys = HashSet::new();
    let mut files = HashSet::new();
    for leaf in features.leaves() {
        let key = &leaf.stored.key;
        let shares_file = matches!(&leaf.role, Role::Label(Some(file)) if !files.insert(file));
        if !keys.insert(key) || shares_file {
            return Err(Error::Unsupported(format!("two columns would both be the feature {key:?}")));
        }
    }
    Ok(features)
}

/// `column` without its dictionary or run-end encoding.
pub(super) fn unpacked(column: &Column) -> Result<Column, Error> {
    Ok(column.with_values(cast(&column.values, plain_type(column.values.data_type()))?))
}

impl Dict {
    fn plan(columns: &[Column], way: &Way, options: &WriteOptions) -> Result<Self, Error> {
        let mut label_names = Vec::new();
        for label in columns {
            let key = way.key_of(label.field.name());
            if !options.types.contains_key(&key) {
                label_names.extend(LabelNames::find(label, columns)?);
            }
        }
        let mut paths = Vec::new();
        for column in columns {
            let name = column.field.name();
            let owner = Details::of(&column.field).path_of;
            let has_owner = columns.iter().any(|other| Some(other.field.name()) == owner.as_ref());
            if has_owner && !options.types.contains_key(&way.key_of(name)) {
                paths.push(name.clone());
            }
        }
        let mut dict = Self { members: Vec::new(), label_names, paths };
        dict.members = dict
            .stored(columns)
            .map(|column| Feature::plan(column, way, options))
            .collect::<Result<_, _>>()?;
        Ok(dict)
    }

    /// Those of its `columns` that are its members.
    pub(super) fn stored<'a>(&'a self, columns: &'a [Column]) -> impl Iterator<Item = &'a Column> {
        columns.iter().filter(|column| {
            let name = column.field.name();
            !self.paths.contains(name) && self.label_names.iter().all(|names| names.column != *name)
        })
    }

    pub(super) fn leaves(&self) -> Vec<&Leaf> {
        let mut leaves = Vec::new();
        for member in &self.members {
            match &member.content {
                Content::Dict(dict) => leaves.extend(dict.leaves()),
                Content::Leaf(leaf) => leaves.push(&**leaf),
            }
        }
        leaves
    }
}

impl LabelNames {
    /// Reading names the column `LABEL_name`, with a `_` for each feature that has taken that name.
    fn find(label: &Column, columns: &[Column]) -> Result<Option<Self>, Error> {
        let Some(Meaning::Labels(names)) = Meaning::of(&label.field) else { return Ok(None) };
        let usual = format!("{}_name", label.field.name());
        let candidates = columns.iter().filter(|column| column.field.name().trim_end_matches('_') == usual);
        let Some(column) = candidates.max_by_key(|column| column.field.name().len()) else { return Ok(None) };
        let found = Self { column: column.field.name().clone(), label: label.field.name().clone(), names };
        Ok(found.spells(label, column)?.then_some(found))
    }

    /// Whether `column` has just the names of `label`'s classes.
    pub(super) fn spells(&self, label: &Column, column: &Column) -> Result<bool, Error> {
        let (label_levels, indices) = label.flatten()?;
        let (levels, texts) = column.flatten()?;
        if levels != label_levels || !plain_type(texts.data_type()).is_string() {
            return Ok(false);
        }
        let indices = cast(&indices, &DataType::Int64)?;
        let texts = cast(&texts, &DataType::LargeUtf8)?;
        let name_of = |index: Option<i64>| Some(self.names.get(usize::try_from(index?).ok()?)?.as_str());
        Ok(indices.as_primitive::<Int64Type>().iter().map(name_of).eq(texts.as_string::<i64>()))
    }
}

impl Way {
    fn key_of(&self, name: &str) -> String {
        self.names.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join("/")
    }

    /// The file in which TFDS looks for the class names of the member `name`.
    fn names_file(&self, name: &str) -> String {
        let names: Vec<_> = self.names.iter().map(String::as_str).chain([name]).collect();
        format!("{}.labels.txt", names.join("-").replace('/', "."))
    }
}

impl Lists {
    /// Takes the lists off `column`, and gives what is in them too.
    fn of(column: &Column) -> Result<(Self, Column), Error> {
        let mut lists = Self { count: 0, fixed: 0, fixed_shape: Vec::new() };
        let mut inner = unpacked(column)?;
        while let Some(items) = inner.items()? {
            lists.count += 1;
            if let DataType::FixedSizeList(_, size @ 1..) = inner.values.data_type() {
                let shape = tensor_shape(&inner.field).filter(|shape| !shape.is_empty());
                lists.fixed += 1;
                lists
                    .fixed_shape
                    .extend(shape.unwrap_or(vec![*size as u64]).iter().map(|&size| size as usize));
            } else {
                lists.fixed = 0;
                lists.fixed_shape.clear();
            }
            inner = unpacked(&items.column)?;
        }
        Ok((lists, inner))
    }

    /// How many of the levels a value of this shape takes, if there are enough.
    fn taken_by(&self, dims: &Dims) -> Option<usize> {
        let nested = if fixed_tail(dims).is_some() { self.fixed.saturating_sub(1) } else { 0 };
        Some(dims.lists() + nested).filter(|&taken| taken <= self.count)
    }

    /// Whether a shape that was declared once is still that of the values.
    fn suits(&self, dims: &Dims) -> bool {
        let own_tail = (self.fixed > 0).then(|| self.fixed_shape.iter().product());
        fixed_tail(dims) == own_tail && self.taken_by(dims).is_some()
    }
}

/// The number of elements in the dimensions after the last unknown one, if there are any.
fn fixed_tail(dims: &Dims) -> Option<usize> {
    dims.list_lengths().last().flatten()
}

/// TFDS would round a float64 in a list of floats, and its NumPy reader fails on a large uint64 in one of integers.
fn needs_bytes(element: Element) -> bool {
    matches!(element, Element::Float64 | Element::UInt64)
}

/// The position of the first float64 in `values` that a list of floats would round.
pub(super) fn first_rounded(values: &dyn Array) -> Option<usize> {
    let is_rounded = |value: f64| !value.is_nan() && f64::from(value as f32) != value;
    values.as_primitive_opt::<Float64Type>()?.iter().position(|value| value.is_some_and(is_rounded))
}

impl Feature {
    fn plan(column: &Column, way: &Way, options: &WriteOptions) -> Result<Self, Error> {
        let name = column.field.name().clone();
        let key = way.key_of(&name);
        let (lists, inner) = Lists::of(column)?;
        let members = members_of(inner.values.data_type());
        let declared = options.types.get(&key).filter(|_| members.is_empty());
        // A type says all about how a column is stored.
        let field =
            if declared.is_some() { &Field::new(&name, DataType::Null, true) } else { &*column.field };
        let meaning = Meaning::of(field);
        let details = Details::of(field);

        let (content, sequences) = if members.is_empty() {
            let planner = LeafPlanner {
                key: &key,
                way,
                lists: &lists,
                values: &inner,
                meaning: &meaning,
                details: &details,
            };
            let leaf = match declared {
                Some(spelling) => planner.declared(spelling),
                None => planner.by_meaning(&name),
            };
            let leaf = leaf.map_err(|problem| Error::Unsupported(format!("column {key:?} {problem}")))?;
            let sequences = lists.count - leaf.lists;
            (Content::Leaf(Box::new(leaf)), sequences)
        } else {
            let names = way.names.iter().chain([&name]).cloned().collect();
            let below = Way { names, depth: way.depth + lists.count };
            let columns: Vec<_> =
                members.iter().map(|member| inner.member(member.name())).collect::<Result<_, _>>()?;
            (Content::Dict(Dict::plan(&columns, &below, options)?), lists.count)
        };
        Ok(Self { name, key, sequences, content, meaning, details, has_other_length: AtomicBool::new(false) })
    }
}

/// What is known of a column that holds no structs. A fault is the rest of a sentence about it.
struct LeafPlanner<'a> {
    key: &'a str,
    way: &'a Way,
    lists: &'a Lists,
    /// The first values inside all the lists.
    values: &'a Column,
    meaning: &'a Option<Meaning>,
    details: &'a Details,
}

impl LeafPlanner<'_> {
    fn leaf(&self, value: ValueType, lists: usize, role: Role) -> Leaf {
        let stored = StoredLeaf {
            key: self.key.to_owned(),
            feature: self.key.to_owned(),
            value,
            has_steps: false,
            is_list: false,
            is_declared: true,
            is_read: false,
            was_narrowed: AtomicBool::new(false),
        };
        Leaf { stored, lists, role }
    }

    fn scalar(&self, element: Element, role: Role) -> Leaf {
        self.leaf(ValueType::new(Encoding::Values, element, Dims::default()), 0, role)
    }

    fn declared(&self, spelling: &str) -> Result<Leaf, String> {
        let no_messages = |_: &str| Err("messages cannot be written".to_owned());
        let value = Spelled::parse(spelling, &no_messages)
            .map_err(|problem| format!("has a type that cannot be used: {problem}"))?
            .value;
        let element = value.then.unwrap_or(value.element);
        let element = if element == Element::BFloat16 { Element::Float32 } else { element };
        let dims = if value.dims.is_scalar() { self.usual_dims(element)? } else { value.dims };
        let wanted = if value.then.is_none() { value.encoding } else { Encoding::Values };
        self.tensor(element, dims, wanted)
    }

    fn by_meaning(&self, name: &str) -> Result<Leaf, String> {
        let Some(element) = Element::of(self.values.values.data_type()) else {
            let type_name = field_type_name(&self.values.field);
            return Err(format!(
                "is {type_name}, which TFDS cannot hold; `--type` can store it as string, or SQL can cast it"
            ));
        };
        match self.meaning {
            Some(Meaning::Labels(names)) => {
                self.check_names(names)?;
                Ok(self.scalar(Element::Int64, Role::Label(Some(self.way.names_file(name)))))
            }
            Some(Meaning::Classes(_)) => Ok(self.scalar(Element::Int64, Role::Label(None))),
            Some(Meaning::Audio(_)) => self.sound(),
            Some(Meaning::Image | Meaning::Video) => {
                Ok(self.scalar(Element::Binary, Role::Bytes(Mutex::default())))
            }
            None if element == Element::Binary && self.details.kind.is_none() && self.lists.fixed == 0 => {
                Ok(self.scalar(Element::Binary, Role::Bytes(Mutex::default())))
            }
            _ => {
                let wanted = match self.details.encoding.as_deref() {
                    Some("zlib") => Encoding::Zlib,
                    Some("bytes") => Encoding::Raw { big_endian: false },
                    _ => Encoding::Values,
                };
                let known =
                    self.known_dims().and_then(|dims| self.tensor(element, dims, wanted.clone()).ok());
                known.map_or_else(|| self.tensor(element, self.usual_dims(element)?, wanted), Ok)
            }
        }
    }

    /// TFDS has a line for each name, trims it, and passes over an empty one.
    fn check_names<'a>(&self, names: &'a [String]) -> Result<(), String> {
        let mut seen = HashSet::new();
        let is_unfit = |name: &&'a String| {
            name.is_empty() || name.trim() != *name || name.contains(['\n', '\r']) || !seen.insert(*name)
        };
        let Some(name) = names.iter().find(is_unfit) else { return Ok(()) };
        Err(format!(
            "has the class name {name:?}, and TFDS takes none that is repeated, is empty, has several lines or has \
             spaces around it; `--type '{}=int64'` stores the numbers alone",
            self.key
        ))
    }

    /// TFDS needs ffmpeg to decode a file, so WAV is stored as samples, unless TFDS itself has stored the files.
    fn sound(&self) -> Result<Leaf, String> {
        let files = cast(&self.values.values, &DataType::LargeBinary).map_err(|error| error.to_string())?;
        let first = files.as_binary::<i64>().iter().flatten().next();
        let Some(format) = first.and_then(WavFormat::of).filter(|_| self.details.dtype.is_none()) else {
            return Ok(self.scalar(Element::Binary, Role::SoundFile));
        };
        let value = ValueType::new(Encoding::Raw { big_endian: false }, format.element, format.dims()?);
        Ok(self.leaf(value, 0, Role::Wav(format)))
    }

    /// The shape that a data set has declared, if the values still have it.
    fn known_dims(&self) -> Option<Dims> {
        let sizes = self.details.shape.as_ref()?.iter().map(|size| size.map(|size| size as usize));
        Dims::new(sizes.collect()).ok().filter(|dims| self.lists.suits(dims))
    }

    /// The fixed sizes, and one level of lists more where TFDS reads a tensor better than a sequence.
    fn usual_dims(&self, element: Element) -> Result<Dims, String> {
        let open_lists = self.lists.count - self.lists.fixed;
        let is_only_list = open_lists == 1 && self.way.depth == 0 && element.width().is_some();
        let prefers_tensor = self.details.sequences.is_empty() && (is_only_list || needs_bytes(element));
        let is_sound = matches!(self.meaning, Some(Meaning::Samples(_)));
        let open = (open_lists > 0 && (prefers_tensor || is_sound)).then_some(None);
        let sizes = open.into_iter().chain(self.lists.fixed_shape.iter().copied().map(Some));
        Dims::new(sizes.collect()).map_err(|problem| format!("cannot be a tensor: {problem}"))
    }

    /// Whether TFDS had it in a list of floats or integers, which still holds its first values.
    fn keeps_plain_list(&self) -> bool {
        let values = &self.values.values;
        let fits = if *values.data_type() == DataType::UInt64 {
            cast(values, &DataType::Int64).is_ok_and(|signed| signed.null_count() == values.null_count())
        } else {
            first_rounded(values).is_none()
        };
        matches!(self.details.kind.as_deref(), Some("Tensor" | "Scalar")) && fits
    }

    fn tensor(&self, element: Element, dims: Dims, wanted: Encoding) -> Result<Leaf, String> {
        let lists =
            self.lists.taken_by(&dims).ok_or_else(|| format!("has fewer levels of lists than {dims}"))?;
        let is_in_sequence = self.way.depth + self.lists.count > lists;
        // The length of a feature settles one unknown size, which a sequence needs for itself.
        let is_ambiguous = dims.unknown() + usize::from(is_in_sequence) > 1;
        // TFDS has no default for bytes, and a feature that it had as optional fits a list.
        let is_lossy = needs_bytes(element) && !self.details.is_optional && !self.keeps_plain_list();
        let encoding = match (element.width(), wanted) {
            (None, _) if is_ambiguous => {
                return Err(format!("is text, which TFDS cannot store as {dims} there"));
            }
            (None, _) => Encoding::Values,
            (_, Encoding::Zlib) => Encoding::Zlib,
            (_, Encoding::Values) if !is_ambiguous && !is_lossy => Encoding::Values,
            _ => Encoding::Raw { big_endian: false },
        };
        let mut value = ValueType::new(encoding, element, dims);
        if let (DataType::Timestamp(_, zone), Element::Timestamp(_)) =
            (self.values.values.data_type(), element)
        {
            value.zone.clone_from(zone);
        }
        Ok(self.leaf(value, lists, Role::Tensor))
    }
}
