//! Gives values the types that `datasets` wants for their roles.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, FixedSizeListArray, LargeListArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use serde_json::json;

use super::features::dtype;
use super::roles::{Part, Role};
use crate::children::inside_lists;
use crate::meaning::marks::unmarked;
use crate::nested::{Column, Items, item_of};
use crate::scalars::Scalars;
use crate::types::{EXTENSION_PREFIX, tensor_shape};
use crate::{Error, Meaning};

/// The stored form of `columns`, which are the columns of a table or the members of a struct.
pub(super) fn all(parts: &[Part], columns: &[Column]) -> Result<Vec<Column>, Error> {
    let pairs = || parts.iter().zip(columns);
    let paths: Vec<_> = pairs().filter(|(part, _)| part.role == Role::Paths).collect();
    let mut stored = Vec::new();
    for (part, column) in pairs().filter(|(part, _)| part.role != Role::Paths) {
        let own_paths = paths.iter().find(|(other, _)| other.details.path_of.as_ref() == Some(&part.name));
        let Column { field, values } = store(part, column, own_paths.map(|(_, paths)| *paths))?;
        stored.push(Column { field: with_marks(part, unmarked(&field)).into(), values });
    }
    Ok(stored)
}

/// `field` with the marks that its feature cannot stand for. `datasets` ignores them, and we read them back.
fn with_marks(part: &Part, field: Field) -> Field {
    match (&part.role, &part.meaning) {
        (Role::Samples(_), _) => field,
        (_, None | Some(Meaning::Image | Meaning::Audio(_) | Meaning::Labels(_))) => part.details.mark(field),
        (_, Some(meaning)) => part.details.mark(meaning.mark(field)),
    }
}

/// A field that has none of the metadata of `column`: `datasets` refuses Arrow's tensor type.
fn bare(column: &Column, values: ArrayRef) -> Column {
    Column { field: Field::new(column.field.name(), values.data_type().clone(), true).into(), values }
}

fn store(part: &Part, column: &Column, paths: Option<&Column>) -> Result<Column, Error> {
    let values = &column.values;
    let (depth, _) = inside_lists(values.data_type());
    let stored = match (&part.role, values.data_type()) {
        (Role::Foreign(_), _) => return Ok(column.clone()),
        (Role::Samples(rate), _) if depth == 1 => sounds(column, *rate)?,
        (Role::Array { shape, lists }, _) if depth == *lists => return array(part, column, shape),
        (_, lists) if item_of(lists).is_some() => {
            store_lists(column, paths, &|items, paths| store(part, items, paths))?
        }
        (Role::Translation, DataType::Struct(members)) => {
            let texts = members.iter().map(|member| Field::new(member.name(), DataType::Utf8, true));
            cast(values, &DataType::Struct(texts.collect()))?
        }
        (_, DataType::Struct(members)) => {
            let members = members.iter().zip(values.as_struct().columns());
            let members: Vec<_> = members.map(|(field, values)| Column::new(field, values)).collect();
            column.with_members(all(&part.members, &members)?)?.values
        }
        (Role::Images | Role::Sounds(_), _) => {
            let files = cast(values, &DataType::Binary)?;
            let files = files.as_binary::<i32>().iter().map(|file| file.filter(|file| !file.is_empty()));
            as_files(files.collect(), paths)?
        }
        (Role::Labels(_), _) => cast(values, &DataType::Int64)?,
        (_, DataType::Dictionary(_, plain)) => cast(values, plain)?,
        (_, DataType::Utf8View) => cast(values, &DataType::LargeUtf8)?,
        (_, DataType::BinaryView | DataType::FixedSizeBinary(_)) => cast(values, &DataType::LargeBinary)?,
        _ => Arc::clone(values),
    };
    Ok(bare(column, stored))
}

type StoreItems<'a> = &'a dyn Fn(&Column, Option<&Column>) -> Result<Column, Error>;

/// The lists of `column` around their stored items. A tensor gets a level of lists for each dimension.
fn store_lists(
    column: &Column,
    paths: Option<&Column>,
    store_items: StoreItems<'_>,
) -> Result<ArrayRef, Error> {
    let unlike = || {
        let name = column.field.name();
        Error::Unsupported(format!("{name:?} and its paths differ in length; leave the column of paths out"))
    };
    let Items { offsets, column: items } = column.as_items()?;
    let paths = paths.map(Column::as_items).transpose()?;
    if paths.as_ref().is_some_and(|paths| paths.offsets != offsets) {
        return Err(unlike());
    }
    let items = store_items(&items, paths.as_ref().map(|paths| &paths.column))?;
    let Column { field: mut item, values: mut inner } = items.named(Field::LIST_FIELD_DEFAULT_NAME);
    let nulls = column.values.nulls().cloned();
    let own_type = column.values.data_type();
    let DataType::FixedSizeList(_, size) = own_type else {
        let lists = LargeListArray::try_new(Arc::clone(&item), offsets, inner, nulls)?;
        let is_small = matches!(own_type, DataType::List(_));
        return Ok(if is_small { cast(&lists, &DataType::List(item))? } else { Arc::new(lists) });
    };
    let shape = tensor_shape(&column.field).filter(|shape| !shape.is_empty() && !shape.contains(&0));
    let shape = shape.unwrap_or(vec![*size as u64]);
    for &size in shape[1..].iter().rev() {
        inner = Arc::new(FixedSizeListArray::try_new(item, size as i32, inner, None)?);
        item = Field::new_list_field(inner.data_type().clone(), true).into();
    }
    let length = shape[0] as usize;
    let lengths = (0..column.values.len()).map(|row| if column.values.is_valid(row) { length } else { 0 });
    let offsets = OffsetBuffer::from_lengths(lengths);
    let lists = LargeListArray::try_new(Arc::clone(&item), offsets, inner, nulls)?;
    Ok(cast(&lists, &DataType::FixedSizeList(item, length as i32))?)
}

/// `Array2D` to `Array5D` are extension types over plain lists.
fn array(part: &Part, column: &Column, shape: &[Option<u64>]) -> Result<Column, Error> {
    fn nested(column: &Column) -> Result<Column, Error> {
        if item_of(column.values.data_type()).is_none() {
            return Ok(bare(column, Arc::clone(&column.values)));
        }
        Ok(bare(column, store_lists(column, None, &|items, _| nested(items))?))
    }
    let values = nested(column)?.values;
    let (_, leaf) = inside_lists(values.data_type());
    let unsupported = || Error::Unsupported(format!("{:?} is no array that `datasets` can hold", part.name));
    let arguments = json!([shape, dtype(leaf).ok_or_else(unsupported)?]);
    let lists = shape.iter().fold(leaf.clone(), |item, _| DataType::new_list(item, true));
    let metadata = [
        ("name", format!("datasets.features.features.Array{}DExtensionType", shape.len())),
        ("metadata", arguments.to_string()),
    ];
    let metadata = metadata.map(|(key, value)| (format!("{EXTENSION_PREFIX}{key}"), value));
    let field = Field::new(column.field.name(), lists.clone(), true).with_metadata(metadata.into());
    Ok(Column { field: field.into(), values: cast(&values, &lists)? })
}

/// `datasets` takes a file only as this struct, with offsets of 32 bits.
fn as_files(files: BinaryArray, paths: Option<&Column>) -> Result<ArrayRef, Error> {
    let paths = match paths {
        Some(paths) => cast(&paths.values, &DataType::Utf8)?,
        None => new_null_array(&DataType::Utf8, files.len()),
    };
    let present: NullBuffer =
        (0..files.len()).map(|row| files.is_valid(row) || paths.is_valid(row)).collect();
    let fields = vec![Field::new("bytes", DataType::Binary, true), Field::new("path", DataType::Utf8, true)];
    Ok(Arc::new(StructArray::try_new(fields.into(), vec![Arc::new(files), paths], Some(present))?))
}

fn sounds(column: &Column, rate: u32) -> Result<ArrayRef, Error> {
    let Items { offsets, column: samples } = column.as_items()?;
    let sound = |(row, ends): (usize, &[i64])| {
        let own = samples.values.slice(ends[0] as usize, (ends[1] - ends[0]) as usize);
        column.values.is_valid(row).then(|| wav(&own, rate)).transpose()
    };
    as_files(offsets.windows(2).enumerate().map(sound).collect::<Result<_, _>>()?, None)
}

/// A WAV file of one channel, with integers as 16 bits.
fn wav(samples: &ArrayRef, sample_rate: u32) -> Result<Vec<u8>, Error> {
    let samples = Scalars::of(samples)?;
    let mut file = Vec::new();
    let (bits_per_sample, sample_format) = match samples {
        Scalars::Singles(_) => (32, hound::SampleFormat::Float),
        _ => (16, hound::SampleFormat::Int),
    };
    let spec = hound::WavSpec { channels: 1, sample_rate, bits_per_sample, sample_format };
    let write = |file: &mut Vec<u8>| {
        let mut writer = hound::WavWriter::new(Cursor::new(file), spec)?;
        match &samples {
            Scalars::Singles(all) => {
                all.values().iter().try_for_each(|&sample| writer.write_sample(sample))?
            }
            Scalars::Integers(all) => {
                all.values().iter().try_for_each(|&sample| writer.write_sample(sample as i16))?
            }
            _ => {}
        }
        writer.finalize()
    };
    write(&mut file)
        .map_err(|error| Error::Unsupported(format!("a sound cannot be stored as WAV: {error}")))?;
    Ok(file)
}
