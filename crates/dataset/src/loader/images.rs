//! Decodes the images in a batch's columns and members to tensors.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, FixedSizeListArray, LargeListArray, RecordBatch, StructArray,
    UInt8Array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tfarrow_bridge::dense::{Reservation, Unfit, tensor_shape};
use tfarrow_bridge::nested::{Column, clear_below_nulls, find_path, item_of, members_of};
use tfarrow_bridge::pixels::{ImageError, LONGEST_SIDE, Picture, Region, Size, Tensor};
use tfarrow_bridge::type_name;

use super::crop::{Crop, scaled, uniform};
use crate::plan::names_in;
use crate::plan::random::Keys;
use crate::{Error, Result, parallel};

/// The member that has the file in Hugging Face's `struct<bytes, path>`.
const BYTES_MEMBER: &str = "bytes";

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
}

impl Image {
    /// The whole image in RGB, at this size.
    pub fn new(height: u32, width: u32) -> Self {
        Self { height, width, crop: None, flip: false, grey: false, channels_first: false }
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
        Tensor { size, grey: self.grey, channels_first: self.channels_first }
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
    /// As the user gave it.
    name: String,
    column: usize,
    /// The members that lead from that column to the images.
    path: Vec<String>,
    image: Image,
    /// The field of one decoded image.
    tensor_field: Field,
}

/// What decoding one batch takes besides its columns.
#[derive(Clone, Copy)]
struct Work<'a> {
    /// For each row. All its columns use the same, so that a picture and its mask get the same crop.
    keys: &'a [Keys],
    threads: usize,
}

/// One file to decode.
struct Frame<'a> {
    row: usize,
    file: &'a [u8],
    /// The first file of the row, unless it is this one. Its size decides the row's random crop.
    first_file: Option<&'a [u8]>,
    /// A tensor for each time that the file comes in succession.
    out: &'a mut [u8],
}

/// Whether the type is bytes, in any of Arrow's layouts.
fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_bytes(values),
        DataType::RunEndEncoded(_, values) => is_bytes(values.data_type()),
        other => other.is_binary(),
    }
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
    pub(super) fn new(schema: &Schema, decode: &BTreeMap<String, Image>) -> Result<Self> {
        let mut fields = schema.fields().to_vec();
        let mut targets = Vec::new();
        for (name, image) in decode {
            image.check()?;
            let unknown = || Error::unknown_column(name.clone(), paths_in(schema));
            let (column, path) = find_path(schema, name).ok_or_else(unknown)?;
            let found = file_type(fields[column].data_type(), &path);
            if !is_bytes(found) {
                return Err(Error::usage(format!(
                    "`decode` takes the bytes of image files, and {name:?} has {}",
                    type_name(found)
                )));
            }
            let tensor_field = image.tensor().field().map_err(Error::usage)?;
            let target = Target { name: name.clone(), column, path, image: image.clone(), tensor_field };
            let no_work = Work { keys: &[], threads: 1 };
            let decoded = target.replace(&Column::empty(&fields[column]), &target.path, &[], no_work);
            fields[column] = decoded.map_err(super::unfit_error)?.field;
            targets.push(target);
        }
        Ok(Self { targets, schema: Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())) })
    }

    /// `batch` with tensors in the place of its images. `keys` has the random numbers of each row.
    pub(super) fn decode(
        &self,
        batch: &RecordBatch,
        keys: &[Keys],
        threads: usize,
    ) -> Result<RecordBatch, Unfit> {
        let rows = Vec::from_iter(0..batch.num_rows());
        let mut columns: Vec<_> = Column::all_of(batch).collect();
        for target in &self.targets {
            let column = &mut columns[target.column];
            column.values = clear_below_nulls(&column.values).map_err(unexpected)?;
            *column = target.replace(column, &target.path, &rows, Work { keys, threads })?;
        }
        let arrays = columns.into_iter().map(|column| column.values).collect();
        RecordBatch::try_new(Arc::clone(&self.schema), arrays).map_err(unexpected)
    }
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
    Unfit { row: 0, problem: error.to_string(), hint: "leave the column out of `decode`" }
}

impl Target {
    /// `column` with tensors in the place of the files at `path`. `rows` has the batch's row for each of its values.
    fn replace(&self, column: &Column, path: &[String], rows: &[usize], work: Work) -> Result<Column, Unfit> {
        let values = if let Some(structs) = column.values.as_struct_opt() {
            let name = path.first().map_or(BYTES_MEMBER, String::as_str);
            let found = structs.fields().find(name);
            let (position, field) = found.ok_or_else(|| unexpected(format!("{name:?} is missing")))?;
            let member = Column::new(field, structs.column(position));
            let Some(deeper) = path.get(1..) else {
                return Ok(self.replace(&member, path, rows, work)?.named(column.field.name()));
            };
            with_member(structs, position, self.replace(&member, deeper, rows, work)?)?
        } else if let Some(items) = column.items().map_err(unexpected)? {
            let nulls = column.values.nulls().cloned();
            let fixed_size = column.values.as_fixed_size_list_opt().map(FixedSizeListArray::value_length);
            if let Some(at) = (0..rows.len()).find(|&at| fixed_size.is_some() && column.values.is_null(at)) {
                return Err(self.null_at(rows[at]));
            }
            let lengths = rows.iter().zip(items.offsets.lengths());
            let item_rows: Vec<_> = lengths.flat_map(|(&row, length)| repeat_n(row, length)).collect();
            let Column { field, values } = self.replace(&items.column, path, &item_rows, work)?;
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
            let values = self.tensors(files.as_binary_view(), rows, work)?;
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

    fn tensors(&self, files: &BinaryViewArray, rows: &[usize], work: Work) -> Result<ArrayRef, Unfit> {
        if let Some(at) = (0..files.len()).find(|&at| files.is_null(at)) {
            return Err(self.null_at(rows[at]));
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
            hint: "take smaller batches, a smaller size or fewer `threads`",
        })?;
        let mut pixels = vec![0; bytes];
        let frames = frames_of(files, rows, &mut pixels, tensor_bytes);
        let draw = |frame: Frame| {
            let keys = work.keys[frame.row];
            self.draw(frame, keys)
        };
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

    fn draw(&self, frame: Frame, keys: Keys) -> Result<(), Unfit> {
        let row = frame.row;
        let undecodable = |error: ImageError| Unfit {
            row,
            problem: format!("an image in {:?} is {error}", self.name),
            hint: "`where=\"image_error(image) IS NULL\"`, with the name of your column, leaves such records out",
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
        let _reservation = Reservation::new(picture.working_bytes(tensor)).map_err(|error| Unfit {
            row,
            problem: format!(
                "an image in {:?} has {} by {} pixels: {error}",
                self.name, size.width, size.height
            ),
            hint: "take fewer `threads`, or leave such records out with `where`",
        })?;
        let (first, repeats) = frame.out.split_at_mut(tensor.bytes());
        picture.draw(region, flip, tensor, first).map_err(undecodable)?;
        for repeat in repeats.chunks_exact_mut(first.len()) {
            repeat.copy_from_slice(first);
        }
        Ok(())
    }

    fn null_at(&self, row: usize) -> Unfit {
        Unfit {
            row,
            problem: format!("an image in {:?} is NULL, so there are no bytes to decode", self.name),
            hint: "`where=\"image IS NOT NULL\"`, with the name of your column, leaves such records out",
        }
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
            frames.push(Frame { row: rows[first], file: files.value(equal[0]), first_file, out });
        }
    }
    frames
}
