//! Decodes the images in a batch's columns and members to tensors.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, FixedSizeListArray, LargeListArray, RecordBatch, StructArray,
    UInt8Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use tfarrow_bridge::dense::{Reservation, Unfit, tensor_shape};
use tfarrow_bridge::nested::{Column, clear_below_nulls, find_path, item_of, members_of};
use tfarrow_bridge::pixels::{ImageError, LONGEST_SIDE, Picture, Region, Size, Tensor};
use tfarrow_bridge::{Details, type_name};

use super::crop::{Crop, scaled, uniform};
use super::patterns::spell_out;
use crate::common::broken_images::{is_bytes, item_in_words, locate};
use crate::plan::names_in;
use crate::plan::random::Keys;
use crate::suggest::quote_name;
use crate::{Error, Result, parallel};

/// The member that has the file in Hugging Face's `struct<bytes, path>`.
const BYTES_MEMBER: &str = "bytes";

/// The member that has the file's name there.
const PATH_MEMBER: &str = "path";

/// Hugging Face leaves out the bytes of images that are files on its disk. That holds for a whole data set, so
/// leaving such records out would be no help.
const EMBEDDING: &str =
    "`tfarrow.write(dataset, ...)` writes a Hugging Face data set with its files embedded";

/// What a loader decodes JPEG, PNG and WebP files to: fixed-shape tensors of `u8`, `[height, width, 3]`.
///
/// ```
/// use tfarrow_dataset::{Crop, Image, LoaderOptions};
///
/// let mut image = Image::new(224, 224);
/// image.crop = Some(Crop::RANDOM);
/// image.flip = true;
/// let mut options = LoaderOptions::new(256);
/// options.decode.insert("image".to_owned(), image);
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// What each image is resized to, with an antialiased bilinear filter.
    pub height: u32,
    /// Likewise.
    pub width: u32,
    /// The part that is resized. Without it, that is the whole.
    pub crop: Option<Crop>,
    /// Mirrors half of the samples, left to right.
    pub flip: bool,
    /// One channel, and not red, green and blue.
    pub grey: bool,
    /// `[channels, height, width]`.
    pub channels_first: bool,
    /// The values are numbers, such as classes, and not colours. They are those that the file stores, so a palette
    /// gives its indices, and resizing takes the nearest one. A value that the tensor cannot hold is an error.
    pub mask: bool,
}

impl Image {
    /// The whole image in RGB, at this size.
    pub fn new(height: u32, width: u32) -> Self {
        Self { height, width, crop: None, flip: false, grey: false, channels_first: false, mask: false }
    }

    /// Refuses options that no loader takes.
    pub fn check(&self) -> Result<()> {
        let Size { height, width } = self.tensor().size;
        if height.max(width) > LONGEST_SIDE || self.tensor().field().is_err() {
            return Err(Error::usage(format!(
                "an image has sides from 1 to {LONGEST_SIDE} and less than 2 GiB, so it cannot be {height} by {width}"
            )));
        }
        self.crop.as_ref().map_or(Ok(()), Crop::check)
    }

    fn tensor(&self) -> Tensor {
        let size = Size { height: self.height as usize, width: self.width as usize };
        Tensor { size, grey: self.grey, channels_first: self.channels_first, mask: self.mask }
    }
}

/// Decodes some columns and members of batches of one schema.
pub(super) struct Images {
    targets: Vec<Target>,
    /// That of the decoded batches.
    pub(super) schema: SchemaRef,
}

/// A column or a member that is decoded.
struct Target {
    /// As the user gave it, or as a pattern found it.
    name: String,
    column: usize,
    column_name: String,
    /// The members that lead from that column to the images.
    path: Vec<String>,
    image: Image,
    /// The field of one decoded image.
    tensor_field: Field,
    /// The hint for an image that does not decode.
    leaving_out: String,
    /// Whether the table has Hugging Face's paths of these images, which the batches may lack.
    has_paths: bool,
}

/// For a column's name and members, a row, and an index in its outermost list: the index that this item has in the
/// stored record, if that is another.
type StoredIndex<'a> = dyn Fn(&[String], usize, usize) -> Option<i64> + Sync + 'a;

/// Where the values of an array lie in their batch.
#[derive(Clone, Copy)]
struct Places<'a> {
    /// The batch's row for each value.
    rows: &'a [usize],
    /// The offsets of the lists around the values, from the outermost.
    lists: &'a [OffsetBuffer<i64>],
}

/// What decoding one batch takes besides its columns.
#[derive(Clone, Copy)]
struct Work<'a> {
    /// For each row. All its columns use the same, so that a picture and its mask get the same crop.
    keys: &'a [Keys],
    threads: usize,
    stored_index: &'a StoredIndex<'a>,
    /// Hugging Face's path for each of the files.
    paths: Option<&'a ArrayRef>,
}

/// One file to decode.
struct Frame<'a> {
    /// Its position among the files.
    at: usize,
    file: &'a [u8],
    /// The first file of the row, unless it is this one. Its size decides the row's random crop.
    first_file: Option<&'a [u8]>,
    /// A tensor for each time that the file comes in succession.
    out: &'a mut [u8],
}

/// The type of the files at `path`, which may lie in lists and in Hugging Face's structs.
fn file_type<'a>(data_type: &'a DataType, path: &[String]) -> &'a DataType {
    if let Some(item) = item_of(data_type).filter(|_| !matches!(data_type, DataType::Map(..))) {
        return file_type(item.data_type(), path);
    }
    let name = path.first().map_or(BYTES_MEMBER, String::as_str);
    match members_of(data_type).iter().find(|member| member.name() == name) {
        Some(member) if matches!(data_type, DataType::Struct(_)) => {
            file_type(member.data_type(), path.get(1..).unwrap_or_default())
        }
        _ => data_type,
    }
}

impl Images {
    /// `schema` is that of the batches, and `table` that of the stored records.
    pub(super) fn new(schema: &Schema, table: &Schema, decode: &BTreeMap<String, Image>) -> Result<Self> {
        let mut fields = schema.fields().to_vec();
        let mut targets = Vec::new();
        let decode = spell_out(schema, "decode", decode, |named| {
            is_bytes(file_type(schema.field(named.column).data_type(), &named.path))
        })?;
        for (name, image) in decode {
            image.check()?;
            let unknown = || Error::unknown_column(name.clone(), paths_in(schema));
            let (column, path) = find_path(schema, &name).ok_or_else(unknown)?;
            let found = file_type(fields[column].data_type(), &path);
            if !is_bytes(found) {
                return Err(Error::usage(format!(
                    "`decode` takes the bytes of image files, and {name:?} has {}",
                    type_name(found)
                )));
            }
            let tensor_field = image.tensor().field().map_err(Error::usage)?;
            let column_name = fields[column].name().clone();
            // `where` comes before `columns`, so it knows a chosen member only by its place in the table.
            let leaving_out = match find_path(table, &column_name) {
                Some((root, members)) => {
                    leaving_out(table.field(root).name(), &[members, path.clone()].concat())
                }
                None => leaving_out(&column_name, &path),
            };
            let has_paths = paths_beside(&RecordBatch::new_empty(table.clone().into()), &name).is_some();
            let target =
                Target { name, column, column_name, path, image, tensor_field, leaving_out, has_paths };
            let no_work = Work { keys: &[], threads: 1, stored_index: &|_, _, _| None, paths: None };
            let nowhere = Places { rows: &[], lists: &[] };
            let decoded = target.replace(&Column::empty(&fields[column]), &target.path, nowhere, no_work);
            fields[column] = decoded.map_err(super::unfit_error)?.field;
            targets.push(target);
        }
        Ok(Self { targets, schema: Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())) })
    }

    /// The decoded columns and members, such as `a.b`.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.targets.iter().map(|target| target.whole_path().join("."))
    }

    /// `batch` with tensors in the place of its images. `keys` has the random numbers of each row.
    pub(super) fn decode(
        &self,
        batch: &RecordBatch,
        keys: &[Keys],
        threads: usize,
        stored_index: &StoredIndex,
    ) -> Result<RecordBatch, Unfit> {
        let rows = Vec::from_iter(0..batch.num_rows());
        let places = Places { rows: &rows, lists: &[] };
        let mut columns: Vec<_> = Column::all_of(batch).collect();
        for target in &self.targets {
            let column = &mut columns[target.column];
            column.values = clear_below_nulls(&column.values).map_err(unexpected)?;
            let paths = target.has_paths.then(|| paths_beside(batch, &target.name)).flatten();
            let work = Work { keys, threads, stored_index, paths: paths.as_ref() };
            *column = target.replace(column, &target.path, places, work)?;
        }
        let arrays = columns.into_iter().map(|column| column.values).collect();
        RecordBatch::try_new(Arc::clone(&self.schema), arrays).map_err(unexpected)
    }
}

/// The paths of the Hugging Face images `name`, out of their lists. A reader puts them beside the images' bytes.
fn paths_beside(batch: &RecordBatch, name: &str) -> Option<ArrayRef> {
    let schema = batch.schema_ref();
    let (column, members) = find_path(schema, &format!("{name}_path"))?;
    let paths = Column::new(&schema.fields()[column], batch.column(column)).at(&members).ok()?;
    Details::of(&paths.field).path_of?;
    paths.flatten().ok().map(|(_, values)| values)
}

/// The argument that leaves out the records whose images at `path` in `column` do not decode.
fn leaving_out(column: &str, path: &[String]) -> String {
    let names: Vec<_> = [column].into_iter().chain(path.iter().map(String::as_str)).map(quote_name).collect();
    let condition = format!("image_error({}) IS NULL", names.join("."));
    let needs_no_escapes = condition.contains('"') && !condition.contains(['\'', '\\']);
    let literal = if needs_no_escapes { format!("'{condition}'") } else { format!("{condition:?}") };
    format!("`where={literal}` leaves such records out")
}

/// The names that `decode` could have meant.
fn paths_in(schema: &Schema) -> Vec<String> {
    let leaves = Column::leaves_of(schema.fields().iter().map(Column::empty)).unwrap_or_default();
    let mut names = names_in(schema);
    let members = leaves.into_iter().map(|leaf| leaf.field.name().clone());
    names.extend(members.filter(|name| schema.fields().find(name).is_none()));
    names
}

fn unexpected(error: impl ToString) -> Unfit {
    Unfit { row: 0, problem: error.to_string(), hint: "leave the column out of `decode`".to_owned() }
}

impl Target {
    fn whole_path(&self) -> Vec<String> {
        [&self.column_name].into_iter().chain(&self.path).cloned().collect()
    }

    /// `column`, whose values are at `places`, with tensors in the place of the files at `path`.
    fn replace(&self, column: &Column, path: &[String], places: Places, work: Work) -> Result<Column, Unfit> {
        let rows = places.rows;
        let values = if let Some(structs) = column.values.as_struct_opt() {
            let name = path.first().map_or(BYTES_MEMBER, String::as_str);
            let found = structs.fields().find(name);
            let (position, field) = found.ok_or_else(|| unexpected(format!("{name:?} is missing")))?;
            let member = Column::new(field, structs.column(position));
            let own_paths = structs.column_by_name(PATH_MEMBER).filter(|_| name == BYTES_MEMBER);
            let work = Work { paths: own_paths.or(work.paths), ..work };
            let Some(deeper) = path.get(1..) else {
                return Ok(self.replace(&member, path, places, work)?.named(column.field.name()));
            };
            with_member(structs, position, self.replace(&member, deeper, places, work)?)?
        } else if let Some(items) = column.items().map_err(unexpected)? {
            let nulls = column.values.nulls().cloned();
            let fixed_size = column.values.as_fixed_size_list_opt().map(FixedSizeListArray::value_length);
            if let Some(at) = (0..rows.len()).find(|&at| fixed_size.is_some() && column.values.is_null(at)) {
                return Err(self.null_at(at, places, Work { paths: None, ..work }));
            }
            let lengths = rows.iter().zip(items.offsets.lengths());
            let item_rows: Vec<_> = lengths.flat_map(|(&row, length)| repeat_n(row, length)).collect();
            let item_lists = [places.lists, std::slice::from_ref(&items.offsets)].concat();
            let item_places = Places { rows: &item_rows, lists: &item_lists };
            let Column { field, values } = self.replace(&items.column, path, item_places, work)?;
            let lists: ArrayRef = match fixed_size {
                Some(size) => Arc::new(
                    FixedSizeListArray::try_new_with_length(field, size, values, None, rows.len())
                        .map_err(unexpected)?,
                ),
                None => Arc::new(
                    LargeListArray::try_new(field, items.offsets, values, nulls).map_err(unexpected)?,
                ),
            };
            lists
        } else {
            let files = cast(&column.values, &DataType::BinaryView).map_err(unexpected)?;
            let values = self.tensors(files.as_binary_view(), places, work)?;
            return Ok(Column {
                field: self.tensor_field.clone().with_name(column.field.name()).into(),
                values,
            });
        };
        let mut field = column.field.as_ref().clone().with_data_type(values.data_type().clone());
        // A list's metadata would still say that its items are files, but a tensor of files keeps its shape.
        if path.is_empty() && tensor_shape(&field).is_none() {
            field.metadata_mut().clear();
        }
        Ok(Column { field: field.into(), values })
    }

    fn tensors(&self, files: &BinaryViewArray, places: Places, work: Work) -> Result<ArrayRef, Unfit> {
        if let Some(at) = (0..files.len()).find(|&at| files.is_null(at)) {
            // A window may have cut the files and not their paths.
            let paths = work.paths.filter(|paths| paths.len() == files.len());
            return Err(self.null_at(at, places, Work { paths, ..work }));
        }
        let tensor_bytes = self.image.tensor().bytes();
        let bytes = files.len().saturating_mul(tensor_bytes);
        let _reservation = Reservation::new(bytes).map_err(|error| Unfit {
            row: 0,
            problem: format!(
                "the {} images of {:?} in a batch are too large: {error}",
                files.len(),
                self.name
            ),
            hint: "take smaller batches, a smaller size or fewer `threads`".to_owned(),
        })?;
        let mut pixels = vec![0; bytes];
        let frames = frames_of(files, places.rows, &mut pixels, tensor_bytes);
        let draw = |frame: Frame| self.draw(frame, places, work);
        if work.threads > 1 && frames.len() > 1 {
            // Every frame is tried, so that the error is that of the first on any number of threads.
            let outcomes = parallel::consume(frames, work.threads, |frame| Ok(draw(frame)));
            outcomes.map_err(unexpected)?.into_iter().collect::<Result<(), _>>()?;
        } else {
            frames.into_iter().try_for_each(draw)?;
        }
        let item = Field::new_list_field(DataType::UInt8, true).into();
        let values = Arc::new(UInt8Array::from(pixels));
        Ok(Arc::new(
            FixedSizeListArray::try_new(item, tensor_bytes as i32, values, None).map_err(unexpected)?,
        ))
    }

    fn draw(&self, frame: Frame, places: Places, work: Work) -> Result<(), Unfit> {
        let at = frame.at;
        let keys = work.keys[places.rows[at]];
        let undecodable = |error: ImageError| {
            let hint = match error {
                ImageError::LargeValue(_) => {
                    "number the classes from 0 to 255, or leave the column out of `decode` to get its files"
                }
                ImageError::Colour(_) => "without `grey`, a mask keeps its red, green and blue",
                _ => &self.leaving_out,
            };
            self.unfit(at, places, work, &format!("is {error}"), hint)
        };
        let picture = Picture::open(frame.file).map_err(undecodable)?;
        let size = picture.size();
        let tensor = self.image.tensor();
        let crop_keys = keys.branch(0);
        let region = match (&self.image.crop, frame.first_file) {
            (None, _) => Region::whole(size),
            (Some(crop @ Crop::Random { .. }), Some(first_file)) => {
                let first_size = Picture::open(first_file).map_err(undecodable)?.size();
                scaled(crop.region(first_size, tensor.size, crop_keys), first_size, size)
            }
            (Some(crop), _) => crop.region(size, tensor.size, crop_keys),
        };
        let flip = self.image.flip && uniform(keys, 1) < 0.5;
        let _reservation = Reservation::new(picture.working_bytes(tensor)).map_err(|error| {
            let problem = format!("has {} by {} pixels: {error}", size.width, size.height);
            self.unfit(
                at,
                places,
                work,
                &problem,
                "take fewer `threads`, or leave such records out with `where`",
            )
        })?;
        let (first, repeats) = frame.out.split_at_mut(tensor.bytes());
        picture.draw(region, flip, tensor, first).map_err(undecodable)?;
        for repeat in repeats.chunks_exact_mut(first.len()) {
            repeat.copy_from_slice(first);
        }
        Ok(())
    }

    fn null_at(&self, at: usize, places: Places, work: Work) -> Unfit {
        let unfit = |problem: &str, hint: &str| self.unfit(at, places, work, problem, hint);
        match work.paths {
            Some(paths) if paths.logical_nulls().is_none_or(|nulls| nulls.is_valid(at)) => {
                let path = array_value_to_string(paths, at).unwrap_or_default();
                unfit(&format!("has only a path, {path:?}, and no bytes to decode"), EMBEDDING)
            }
            None if self.has_paths => unfit(
                "has only a path or is NULL, so there are no bytes to decode",
                &format!("{EMBEDDING}; for NULL, {}", self.leaving_out),
            ),
            _ => unfit("is NULL, so there are no bytes to decode", &self.leaving_out),
        }
    }

    /// The error for the value `at`. `problem` is the rest of a sentence about it.
    fn unfit(&self, at: usize, places: Places, work: Work, problem: &str, hint: &str) -> Unfit {
        let row = places.rows[at];
        let mut subject = format!("an image in {:?}", self.name);
        if let Some((&outermost, inner)) = locate(places.lists, at).1.split_first() {
            let stored = (work.stored_index)(&self.whole_path(), row, outermost).unwrap_or(outermost as i64);
            let indexes: Vec<_> =
                [stored.to_string()].into_iter().chain(inner.iter().map(usize::to_string)).collect();
            subject += &format!(" at {}", item_in_words(&indexes));
        }
        Unfit { row, problem: format!("{subject} {problem}"), hint: hint.to_owned() }
    }
}

fn with_member(structs: &StructArray, position: usize, member: Column) -> Result<ArrayRef, Unfit> {
    let mut fields = structs.fields().to_vec();
    let mut members = structs.columns().to_vec();
    fields[position] = member.field;
    members[position] = member.values;
    Ok(Arc::new(StructArray::try_new(fields.into(), members, structs.nulls().cloned()).map_err(unexpected)?))
}

/// Gives each file its part of `pixels`. Equal neighbours in a row, as padding makes them, are one frame.
fn frames_of<'a>(
    files: &'a BinaryViewArray,
    rows: &[usize],
    mut pixels: &'a mut [u8],
    tensor_bytes: usize,
) -> Vec<Frame<'a>> {
    let positions = Vec::from_iter(0..files.len());
    let mut frames = Vec::new();
    for of_row in positions.chunk_by(|&left, &right| rows[left] == rows[right]) {
        let first = of_row[0];
        for equal in of_row.chunk_by(|&left, &right| files.value(left) == files.value(right)) {
            let (out, rest) = std::mem::take(&mut pixels).split_at_mut(equal.len() * tensor_bytes);
            pixels = rest;
            let first_file = (equal[0] != first).then(|| files.value(first));
            frames.push(Frame { at: equal[0], file: files.value(equal[0]), first_file, out });
        }
    }
    frames
}
