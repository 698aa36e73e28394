//! One schema for files whose columns differ in order, presence or width, and their batches in that schema.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, LargeListArray, ListArray, MapArray, RecordBatch,
    RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, SchemaRef};
use arrow::error::ArrowError;
use indexmap::IndexMap;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tfarrow_bridge::huggingface::holds_files;
use tfarrow_bridge::{ColumnInfo, Marks, Meaning};

use super::huggingface;
use crate::{Error, ErrorKind, Monitor, Result};

/// The start of the metadata keys that give a column an extension type, such as a tensor's shape.
const EXTENSION: &str = "ARROW:extension:";

/// The columns of several files, or the fields of several structs, in the order in which they are met.
#[derive(Default)]
pub(super) struct Columns {
    fields: IndexMap<String, Field>,
    is_started: bool,
}

impl Columns {
    pub(super) fn add(&mut self, fields: &Fields) -> Result<()> {
        check_names(fields)?;
        self.check_class_names(fields)?;
        self.merge(fields).map_err(|(known, new)| {
            let name = new.name();
            let known = type_name(&known);
            let new = type_name(&new);
            let message = format!("column {name:?} is {new} here, and {known} in the files before");
            Error::new(ErrorKind::Data, message).with_hint(
                "read the files apart with globs; SQL can cast them and join them with UNION ALL BY NAME",
            )
        })
    }

    /// Labels whose numbers stand for other classes in another file would be mixed up.
    fn check_class_names(&self, fields: &Fields) -> Result<()> {
        let differs = |field: &&FieldRef| {
            let known = self.fields.get(field.name()).filter(|known| *known != field.as_ref());
            known.is_some_and(|known| Marks::of(known).contradicts(&Marks::of(field)))
        };
        let Some(field) = fields.iter().find(differs) else { return Ok(()) };
        let message =
            format!("column {:?} has other class names here than in the files before", field.name());
        Err(Error::new(ErrorKind::Data, message).with_hint(
            "read the files apart with globs; in SQL, `class_label(CASE label WHEN 0 THEN 'cat' … END, ['cat', 'dog'])` \
             gives each the same names, and UNION ALL joins them",
        ))
    }

    /// The error has a field as it was known, and as it has come now.
    fn merge(&mut self, fields: &Fields) -> Result<(), (FieldRef, FieldRef)> {
        let names: HashSet<_> = fields.iter().map(|field| field.name()).collect();
        let absent = self.fields.values_mut().filter(|known| !names.contains(known.name()));
        absent.for_each(|known| known.set_nullable(true));
        for field in fields {
            let merged = match self.fields.get(field.name()) {
                Some(known) => {
                    common_field(known, field).ok_or_else(|| (known.clone().into(), Arc::clone(field)))?
                }
                None => Field::clone(field).with_nullable(field.is_nullable() || self.is_started),
            };
            self.fields.insert(field.name().clone(), merged);
        }
        self.is_started = true;
        Ok(())
    }

    pub(super) fn into_fields(self) -> Fields {
        // An id numbers a column within one file, and two files' ids would clash in a join's output.
        let without_id = |mut field: Field| {
            field.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY);
            field
        };
        self.fields.into_values().map(without_id).collect()
    }
}

/// A field that holds the values of both, unless their types or their class names do not go together.
pub(crate) fn joint_field(a: &Field, b: &Field) -> Option<Field> {
    common_field(a, b).filter(|_| !Marks::of(a).contradicts(&Marks::of(b)))
}

/// With a tensor's shape.
pub(crate) fn type_name(field: &Field) -> String {
    ColumnInfo::new(field, "column").type_name
}

/// Of two columns with one name, one could never be read.
fn check_names(fields: &Fields) -> Result<()> {
    let mut seen = HashSet::new();
    fields.iter().try_for_each(|field| {
        if !seen.insert(field.name()) {
            return Err(Error::new(
                ErrorKind::Data,
                format!("the file has the name {:?} twice", field.name()),
            ));
        }
        let mut inner = field.data_type();
        while let Some(item) = item_of(inner) {
            inner = item.data_type();
        }
        if let DataType::Struct(members) = inner { check_names(members) } else { Ok(()) }
    })
}

/// The field of a list's items, or of a map's entries.
fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) | Map(item, _) => Some(item),
        _ => None,
    }
}

fn common_field(a: &Field, b: &Field) -> Option<Field> {
    let is_null = |field: &Field| field.data_type().is_null();
    let nullable = a.is_nullable() || b.is_nullable() || is_null(a) || is_null(b);
    if is_null(a) != is_null(b) {
        return Some(if is_null(a) { b } else { a }.clone().with_nullable(nullable));
    }
    let differs =
        |(key, value): &(&String, &String)| b.metadata().get(*key).is_some_and(|other| other != *value);
    if a.metadata().iter().filter(differs).any(|(key, _)| key.starts_with(EXTENSION)) {
        return None;
    }
    let mut metadata = a.metadata().clone();
    metadata.retain(|key, value| b.metadata().get(key) == Some(value));
    let is_ordered = a.dict_is_ordered() == Some(true) && b.dict_is_ordered() == Some(true);
    let field = Field::new(a.name(), common_type(a.data_type(), b.data_type())?, nullable);
    let mut field = field.with_metadata(metadata).with_dict_is_ordered(is_ordered);
    if let Some((own, other)) = Meaning::of(a).zip(Meaning::of(b))
        && let Some(meaning) = own.common(&other)
    {
        field = meaning.mark(field);
    }
    Some(field)
}

/// A type that holds the values of both. An integer that a float would round is refused when it is read.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let is_text = |data_type: &DataType| matches!(data_type, Utf8 | LargeUtf8 | Utf8View);
    let is_bytes = |data_type: &DataType| {
        is_text(data_type) || matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
    };
    let is_number = |data_type: &DataType| data_type.is_integer() || data_type.is_floating();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => common_type(values, other)?,
        _ if is_text(a) && is_text(b) => LargeUtf8,
        _ if is_bytes(a) && is_bytes(b) => LargeBinary,
        _ if a.is_integer() && b.is_integer() => common_integer(a, b),
        (Float16, Float32) | (Float32, Float16) => Float32,
        _ if is_number(a) && is_number(b) => Float64,
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(other), zone.clone())
        }
        (Duration(unit), Duration(other)) => Duration(*unit.max(other)),
        (Date32, Date64) | (Date64, Date32) => Date64,
        (&Decimal128(digits, scale), &Decimal128(other_digits, other_scale)) => {
            let whole =
                (i16::from(digits) - i16::from(scale)).max(i16::from(other_digits) - i16::from(other_scale));
            let scale = scale.max(other_scale);
            let digits = u8::try_from(whole + i16::from(scale)).ok();
            Decimal128(digits.filter(|digits| *digits <= DECIMAL128_MAX_PRECISION)?, scale)
        }
        (Struct(fields), Struct(others)) => {
            let mut members = Columns::default();
            members.merge(fields).and_then(|()| members.merge(others)).ok()?;
            Struct(members.into_fields())
        }
        (Map(entries, is_sorted), Map(others, is_other_sorted)) => {
            Map(common_entries(entries, others)?.into(), *is_sorted && *is_other_sorted)
        }
        (Map(..), _) | (_, Map(..)) => return None,
        _ => {
            let item = Arc::new(common_field(item_of(a)?, item_of(b)?)?);
            match (a, b) {
                (FixedSizeList(_, size), FixedSizeList(_, other)) if size == other => {
                    FixedSizeList(item, *size)
                }
                (List(_), List(_)) => List(item),
                _ => LargeList(item),
            }
        }
    })
}

fn common_integer(a: &DataType, b: &DataType) -> DataType {
    match (a, b) {
        _ if a.is_signed_integer() == b.is_signed_integer() => {
            if a.primitive_width() > b.primitive_width() {
                a.clone()
            } else {
                b.clone()
            }
        }
        (DataType::UInt64, _) | (_, DataType::UInt64) => DataType::Decimal128(20, 0),
        _ => DataType::Int64,
    }
}

/// Writers name a map's key and value as they like, so those go by position.
fn common_entries(a: &Field, b: &Field) -> Option<Field> {
    let (DataType::Struct(parts), DataType::Struct(others)) = (a.data_type(), b.data_type()) else {
        return None;
    };
    let parts = parts.iter().zip(others).map(|(part, other)| common_field(part, other));
    Some(a.clone().with_data_type(DataType::Struct(parts.collect::<Option<_>>()?)))
}

/// `batch` with the columns of `wanted`. One that it lacks is NULL.
pub(crate) fn arrange(batch: &RecordBatch, wanted: &SchemaRef, monitor: &Monitor) -> Result<RecordBatch> {
    huggingface::warn_of_bare_paths(batch, wanted, monitor);
    let columns = find_by_name(batch.schema_ref().fields(), batch.columns(), wanted.fields());
    let columns = columns.map(|(field, column)| {
        fit(column, field.data_type(), batch.num_rows()).map_err(|_| {
            let name = field.name();
            let wanted = type_name(field);
            let message = format!(
                "column {name:?} has a value that does not fit {wanted}, which its other values need"
            );
            Error::new(ErrorKind::Misfit, message)
                .with_hint("read the files apart with globs, or leave the column out")
        })
    });
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(wanted), columns.collect::<Result<_>>()?, &rows)
        .map_err(|_| Error::new(ErrorKind::Data, "the file has changed since its schema was read"))
}

/// Each of `wanted`, with the one of `columns` that has its name.
fn find_by_name<'a>(
    fields: &'a Fields,
    columns: &'a [ArrayRef],
    wanted: &'a Fields,
) -> impl Iterator<Item = (&'a FieldRef, Option<&'a ArrayRef>)> {
    let by_name: HashMap<_, _> = fields.iter().map(|field| field.name()).zip(columns).collect();
    wanted.iter().map(move |field| {
        let own = by_name.get(field.name());
        (field, own.or_else(|| by_name.get(&huggingface::source_of_paths(field, fields)?)).copied())
    })
}

fn fit(array: Option<&ArrayRef>, wanted: &DataType, rows: usize) -> Result<ArrayRef, ArrowError> {
    match array.filter(|array| !array.data_type().is_null()) {
        Some(array) => convert(array, wanted),
        None => Ok(new_null_array(wanted, rows)),
    }
}

fn cast(array: &dyn Array, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Arrow's own cast matches the fields of structs by position, rounds integers to floats, and cuts times.
fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let items = |values: &ArrayRef, item: &Field| fit(Some(values), item.data_type(), values.len());
    Ok(match (array.data_type(), wanted) {
        (own, _) if own == wanted => Arc::clone(array),
        (Dictionary(_, values), Dictionary(_, same)) if values == same => cast(array, wanted)?,
        (Dictionary(_, values), _) => convert(&cast(array, values)?, wanted)?,
        (Struct(own), Struct(fields)) => {
            let structs = array.as_struct();
            let rows = array.len();
            let members = find_by_name(own, structs.columns(), fields);
            let members = members.map(|(field, member)| fit(member, field.data_type(), rows));
            let members = members.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members,
                structs.nulls().cloned(),
                rows,
            )?)
        }
        (own @ Struct(_), LargeBinary | LargeUtf8) if holds_files(own) => {
            let files = array.as_struct();
            let member = files.column_by_name(if *wanted == LargeUtf8 { "path" } else { "bytes" });
            nullif(&fit(member, wanted, files.len())?, &is_null(files)?)?
        }
        (List(own) | LargeList(own) | FixedSizeList(own, _), FixedSizeList(item, _))
            if item_of(own.data_type()).is_some() && item_of(item.data_type()).is_none() =>
        {
            cast(&huggingface::flattened(array)?, wanted)?
        }
        (Map(..), Map(entries, is_sorted)) => {
            let (maps, Struct(parts)) = (array.as_map(), entries.data_type()) else {
                return cast(array, wanted);
            };
            let columns =
                maps.entries().columns().iter().zip(parts).map(|(column, part)| items(column, part));
            let pairs = StructArray::try_new(parts.clone(), columns.collect::<Result<_, _>>()?, None)?;
            let offsets = maps.offsets().clone();
            let nulls = maps.nulls().cloned();
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls, *is_sorted)?)
        }
        (FixedSizeList(_, own), FixedSizeList(item, size)) if own == size => {
            let (_, _, values, nulls) = array.as_fixed_size_list().clone().into_parts();
            let values = items(&values, item)?;
            Arc::new(FixedSizeListArray::try_new_with_length(
                Arc::clone(item),
                *size,
                values,
                nulls,
                array.len(),
            )?)
        }
        (List(_), List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items(&values, item)?, nulls)?)
        }
        (LargeList(_), LargeList(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i64>().clone().into_parts();
            Arc::new(LargeListArray::try_new(Arc::clone(item), offsets, items(&values, item)?, nulls)?)
        }
        (List(own) | ListView(own) | LargeListView(own) | FixedSizeList(own, _), LargeList(_)) => {
            convert(&cast(array, &LargeList(Arc::clone(own)))?, wanted)?
        }
        (Timestamp(own, _), Timestamp(unit, _)) if own > unit => {
            return Err(ArrowError::CastError("the times would be cut".to_owned()));
        }
        (own @ (Int64 | UInt64), Float64) => {
            let floats = cast(array, wanted)?;
            // A cast back would take the float just past the type's end for its last integer.
            let exact = Decimal128(20, 0);
            if cast(&floats, &exact)? != cast(array, &exact)? {
                return Err(ArrowError::CastError(format!("{own} would be rounded")));
            }
            floats
        }
        _ => cast(array, wanted)?,
    })
}
