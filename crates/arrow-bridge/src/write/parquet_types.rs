//! Arrow's types that Parquet lacks. The parquet crate stores most as bare integers, which other readers take for that.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{
    DataType, Date32Type, Date64Type, Field, FieldRef, IntervalUnit, Schema, SchemaRef,
    Time32MillisecondType, Time32SecondType, TimeUnit, TimestampMillisecondType, TimestampSecondType,
};

use crate::Error;

const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// `schema` with the nearest types that Parquet has, and warnings for what only Arrow's readers will understand.
pub(super) fn stored_schema(schema: &Schema) -> Result<(SchemaRef, Vec<String>), Error> {
    let mut fields = Vec::new();
    let mut warnings = Vec::new();
    for field in schema.fields() {
        let mut lacking = Vec::new();
        fields.push(stored_field(field, &mut lacking));
        for data_type in lacking {
            warnings.push(explain(field.name(), &data_type)?);
        }
    }
    warnings.dedup();
    Ok((Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), warnings))
}

/// A warning for a type that Parquet has nothing like, or an error if it cannot be stored at all.
fn explain(column: &str, lacking: &DataType) -> Result<String, Error> {
    let refuse = |what: &str| {
        Err(Error::Unsupported(format!(
            "column {column:?} holds {what}, which Parquet cannot store; Arrow output can, or SQL can cast it"
        )))
    };
    let seen_as = match lacking {
        DataType::Duration(TimeUnit::Second) => "integers that count seconds",
        DataType::Duration(TimeUnit::Millisecond) => "integers that count milliseconds",
        DataType::Duration(TimeUnit::Microsecond) => "integers that count microseconds",
        DataType::Duration(TimeUnit::Nanosecond) => "integers that count nanoseconds",
        DataType::Interval(IntervalUnit::MonthDayNano) => return refuse("an interval with nanoseconds"),
        DataType::Interval(_) => "bytes, or intervals with no sign",
        DataType::Union(..) => return refuse("a union"),
        _ => return refuse("a decimal with a negative scale"),
    };
    Ok(format!(
        "column {column:?} holds lengths of time, for which Parquet has no fitting type; a reader that ignores the \
         file's Arrow schema gets {seen_as}"
    ))
}

fn stored_field(field: &Field, lacking: &mut Vec<DataType>) -> FieldRef {
    Arc::new(field.clone().with_data_type(stored_type(field.data_type(), lacking)))
}

/// Adds to `lacking` the types inside `data_type` that have no stand-in.
fn stored_type(data_type: &DataType, lacking: &mut Vec<DataType>) -> DataType {
    use DataType::*;
    let mut stored = |field: &FieldRef| stored_field(field, lacking);
    match data_type {
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        Date64 => Date32,
        List(item) => List(stored(item)),
        LargeList(item) => LargeList(stored(item)),
        ListView(item) => ListView(stored(item)),
        LargeListView(item) => LargeListView(stored(item)),
        FixedSizeList(item, size) => FixedSizeList(stored(item), *size),
        Map(entries, is_sorted) => Map(stored(entries), *is_sorted),
        Struct(members) => Struct(members.iter().map(stored).collect()),
        RunEndEncoded(ends, values) => RunEndEncoded(Arc::clone(ends), stored(values)),
        Dictionary(keys, values) => Dictionary(keys.clone(), Box::new(stored_type(values, lacking))),
        Duration(_)
        | Interval(_)
        | Union(..)
        | Decimal32(_, ..0)
        | Decimal64(_, ..0)
        | Decimal128(_, ..0)
        | Decimal256(_, ..0) => {
            lacking.push(data_type.clone());
            data_type.clone()
        }
        other => other.clone(),
    }
}

/// The same values, in the types of their [`stored_schema`].
pub(super) fn stored_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, Error> {
    let convert = |(array, field): (&ArrayRef, &FieldRef)| {
        stored_array(array)
            .map_err(|problem| Error::Unsupported(format!("column {:?} {problem}", field.name())))
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(convert).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}

fn stored_array(array: &ArrayRef) -> Result<ArrayRef, String> {
    let stored = stored_type(array.data_type(), &mut Vec::new());
    let too_many =
        |seconds: i64| format!("has {seconds} seconds, which is too many for Parquet's milliseconds");
    Ok(match array.data_type() {
        same if *same == stored => Arc::clone(array),
        DataType::Timestamp(..) => {
            let in_millis = |seconds: i64| seconds.checked_mul(1000).ok_or_else(|| too_many(seconds));
            let times = array.as_primitive::<TimestampSecondType>();
            Arc::new(times.try_unary::<_, TimestampMillisecondType, _>(in_millis)?.with_data_type(stored))
        }
        DataType::Time32(_) => {
            let in_millis = |seconds: i32| seconds.checked_mul(1000).ok_or_else(|| too_many(seconds.into()));
            Arc::new(
                array
                    .as_primitive::<Time32SecondType>()
                    .try_unary::<_, Time32MillisecondType, _>(in_millis)?,
            )
        }
        DataType::Date64 => {
            let in_days = |millis: i64| {
                let days = i32::try_from(millis / MILLISECONDS_PER_DAY).ok();
                days.filter(|_| millis % MILLISECONDS_PER_DAY == 0).ok_or_else(|| {
                    format!("has a date of {millis} ms, which is no day that Parquet has; SQL can cast it to a timestamp")
                })
            };
            Arc::new(array.as_primitive::<Date64Type>().try_unary::<_, Date32Type, _>(in_days)?)
        }
        _ => {
            let nested = array.to_data();
            let children = nested
                .child_data()
                .iter()
                .map(|child| Ok(stored_array(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_, String>>()?;
            let rebuilt = nested.into_builder().data_type(stored).child_data(children).build();
            make_array(rebuilt.map_err(|error| format!("cannot be converted for Parquet: {error}"))?)
        }
    })
}
