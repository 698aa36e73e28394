//! Gives values the types back that a trip through CSV or JSON has taken from them.
//!
//! Those formats have bytes as base64, times as text and a float32 as its shortest decimal. CSV has lists and structs
//! as JSON, and a `'` before text that a spreadsheet would run.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, LargeBinaryArray, LargeStringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Fields, Float64Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use crate::nested::{Column, Items, item_of};
use crate::scalars::Scalars;
use crate::{Error, type_name};

/// What [`restore`] gives. Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug)]
pub struct Restored {
    /// Its type depends on the two types alone, and not on the values.
    pub column: Column,
    /// The rows that have a value which the type cannot hold. That value has become NULL.
    pub misfits: Vec<usize>,
}

impl From<Column> for Restored {
    fn from(column: Column) -> Self {
        Self { column, misfits: Vec::new() }
    }
}

/// `column`, with the values that it would have had as `wanted`. Unless it `is_from_text`, only floats change.
/// Shared with `tfarrow-dataset`; not a stable interface.
pub fn restore(column: &Column, wanted: &DataType, is_from_text: bool) -> Result<Restored, Error> {
    let wanted_item = item_of(wanted).map(|item| item.data_type());
    if let Some(Items { offsets, column: items }) = column.items()? {
        let items = restore(&items, wanted_item.unwrap_or(wanted), is_from_text)?;
        let misfits = items.misfits.into_iter().map(|item| list_of(item, &offsets)).collect();
        return Ok(Restored { column: column.with_items(offsets, items.column)?, misfits });
    }
    let own = column.values.data_type();
    let is_text = is_from_text && type_name(own) == "string";
    match (own, wanted, wanted_item) {
        (_, _, Some(_)) if is_text => restore(&parse_lists(column)?, wanted, true),
        (_, _, Some(item)) => restore(column, item, is_from_text),
        (_, DataType::Dictionary(_, plain), _) => restore(column, plain, is_from_text),
        (DataType::Struct(own), DataType::Struct(wanted), _) => {
            let mut members = Vec::new();
            let mut misfits = Vec::new();
            for field in own {
                let member = column.member(field.name())?;
                let restored = match wanted.find(field.name()) {
                    Some((_, wanted)) => restore(&member, wanted.data_type(), is_from_text)?,
                    None => member.into(),
                };
                members.push(restored.column);
                misfits.extend(restored.misfits);
            }
            Ok(Restored { column: column.with_members(members)?, misfits })
        }
        (_, DataType::Struct(members), _) if is_text => {
            let structs = parse_structs(column, members)?;
            let mut restored = restore(&structs, wanted, true)?;
            restored.misfits.extend(lost_values(column, &structs));
            Ok(restored)
        }
        (DataType::Float64, DataType::Float32, _) => Ok(as_singles(column).into()),
        _ if is_text || (is_from_text && (own.is_numeric() || *own == DataType::Boolean)) => {
            restore_plain(column, wanted, is_text)
        }
        _ => Ok(column.clone().into()),
    }
}

/// `column` with NULL for empty text and bytes, as CSV has them. Shared with `tfarrow-dataset`; not a stable interface.
pub fn blanks_as_null(column: Column) -> Result<Column, Error> {
    if !matches!(&*type_name(column.values.data_type()), "string" | "binary") {
        return Ok(column);
    }
    let Scalars::Bytes(strings) = Scalars::of(&column.values)? else { return Ok(column) };
    let is_blank = BooleanArray::from_unary(&strings, |string: &[u8]| string.is_empty());
    Ok(column.with_values(nullif(&column.values, &is_blank)?))
}

/// The list that holds `item`.
pub(crate) fn list_of(item: usize, offsets: &OffsetBuffer<i64>) -> usize {
    offsets.partition_point(|&start| start <= item as i64) - 1
}

/// The slots that have a value in `before` and none in `after`.
pub(crate) fn lost_values(before: &Column, after: &Column) -> Vec<usize> {
    let Some(nulls) = after.values.logical_nulls() else { return Vec::new() };
    let own_nulls = before.values.logical_nulls();
    let had_value = |slot: &usize| own_nulls.as_ref().is_none_or(|own| own.is_valid(*slot));
    (!nulls.inner()).set_indices().filter(had_value).collect()
}

fn restore_plain(column: &Column, wanted: &DataType, is_text: bool) -> Result<Restored, Error> {
    let restored = match &*type_name(wanted) {
        "string" => column.with_values(Arc::new(unguarded(column)?)),
        "binary" => {
            // Text that is no base64 can only have meant its own bytes.
            let decode = |text: &str| BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into());
            let bytes: LargeBinaryArray = unguarded(column)?.iter().map(|text| text.map(decode)).collect();
            column.with_values(Arc::new(bytes))
        }
        "float32" if is_text => {
            as_singles(&column.with_values(cast(&unguarded(column)?, &DataType::Float64)?))
        }
        _ if is_text && wanted.is_integer() => {
            let texts = unguarded(column)?;
            let digits: LargeStringArray = texts.iter().map(|text| text.map(without_zero_fraction)).collect();
            column.with_values(cast(&digits, wanted)?)
        }
        _ if is_text && (wanted.is_primitive() || *wanted == DataType::Boolean) => {
            column.with_values(cast(&unguarded(column)?, wanted)?)
        }
        name if name.starts_with("decimal") => column.with_values(cast(&column.values, wanted)?),
        _ => column.clone(),
    };
    Ok(Restored { misfits: lost_values(column, &restored), column: restored })
}

/// pandas writes the integers of a column that has a NULL as `3.0`.
fn without_zero_fraction(text: &str) -> &str {
    text.trim_end_matches('0').strip_suffix('.').unwrap_or(text)
}

/// The text of each value, less the `'` that guards a formula.
fn unguarded(column: &Column) -> Result<LargeStringArray, Error> {
    fn unguard(text: &str) -> &str {
        let is_formula = |rest: &&str| {
            rest.starts_with(['\t', '\r']) || rest.trim_ascii_start().starts_with(['=', '+', '-', '@'])
        };
        text.strip_prefix('\'').filter(is_formula).unwrap_or(text)
    }
    let texts = cast(&column.values, &DataType::LargeUtf8)?;
    Ok(texts.as_string::<i64>().iter().map(|text| text.map(unguard)).collect())
}

/// Each float64 that is how a float32 prints becomes that float32. The others keep all their digits.
fn as_singles(column: &Column) -> Column {
    let as_single = |double: f64| {
        let single = double as f32;
        let digits =
            format!("{single:e}").bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
        // Printers differ in which way they round a tie, so any decimal of that many digits will do.
        let is_short = format!("{double:.0$e}", digits.saturating_sub(1)).parse() == Ok(double);
        if is_short && single.is_finite() && single != 0.0 { f64::from(single) } else { double }
    };
    let doubles = column.values.as_primitive::<Float64Type>();
    let restored = doubles.unary::<_, Float64Type>(|double| {
        if f64::from(double as f32) == double { double } else { as_single(double) }
    });
    column.with_values(Arc::new(restored))
}

/// The content of a JSON string, and the source of any other value.
fn text_of(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

/// Lists of text. A cell that is no JSON list is a list of itself.
fn parse_lists(column: &Column) -> Result<Column, Error> {
    let mut lengths = Vec::new();
    let mut items = Vec::new();
    for cell in &unguarded(column)? {
        let before = items.len();
        match cell.map(serde_json::from_str::<Vec<&RawValue>>) {
            Some(Ok(values)) => items.extend(values.into_iter().map(text_of)),
            _ => items.extend(cell.map(|text| Some(text.to_owned()))),
        }
        lengths.push(items.len() - before);
    }
    let items = column.with_values(Arc::new(LargeStringArray::from(items)));
    column.with_items(OffsetBuffer::from_lengths(lengths), items)
}

/// Structs of text. A cell that is no JSON object of these `members` is NULL.
fn parse_structs(column: &Column, members: &Fields) -> Result<Column, Error> {
    let cells = unguarded(column)?;
    let mut objects = Vec::new();
    for cell in &cells {
        let object = cell.and_then(|cell| serde_json::from_str::<BTreeMap<String, &RawValue>>(cell).ok());
        objects.push(object.filter(|object| object.keys().all(|name| members.find(name).is_some())));
    }
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for member in members {
        let texts = objects.iter().map(|object| text_of(object.as_ref()?.get(member.name())?));
        fields.push(Field::new(member.name(), DataType::LargeUtf8, true));
        arrays.push(Arc::new(texts.collect::<LargeStringArray>()) as _);
    }
    let nulls = objects.iter().map(Option::is_some).collect();
    let structs = StructArray::try_new_with_length(fields.into(), arrays, Some(nulls), cells.len())?;
    Ok(column.with_values(Arc::new(structs)))
}
