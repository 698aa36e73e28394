//! pandas' periods as the text that pandas prints, such as `2020-01` and `2020Q1`.
//!
//! In Arrow and Parquet a period is a count since 1970, and only its field says of what. Filters, SQL and
//! every other format would take that for a number, so it becomes text where it comes in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::temporal_conversions::{NANOSECONDS, SECONDS_IN_DAY, timestamp_s_to_datetime};

use crate::Error;
use crate::nested::{children_of, map_leaf_fields};

const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// Whether `field` holds periods, at any depth.
pub fn are_in(field: &Field) -> bool {
    is_period(field) || children_of(field.data_type()).iter().any(|child| are_in(child))
}

/// `schema` with text in place of periods, at any depth.
pub fn text_schema(schema: &Schema) -> SchemaRef {
    map_leaf_fields(schema, &mut |leaf| {
        let mut field = leaf.clone();
        if is_period(leaf) {
            field.set_data_type(DataType::Utf8);
            field.metadata_mut().remove(EXTENSION_NAME);
            field.metadata_mut().remove(EXTENSION_METADATA);
        }
        field
    })
}

/// The same rows in their [`text_schema`].
pub fn as_text(batch: RecordBatch) -> Result<RecordBatch, Error> {
    let own = batch.schema_ref().fields();
    if !own.iter().any(|field| are_in(field)) {
        return Ok(batch);
    }
    let schema = text_schema(batch.schema_ref());
    let mut columns = Vec::new();
    for ((column, field), wanted) in batch.columns().iter().zip(own).zip(schema.fields()) {
        columns.push(convert(column, field, wanted.data_type())?);
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

fn is_period(field: &Field) -> bool {
    !field.data_type().is_nested()
        && field.metadata().get(EXTENSION_NAME).is_some_and(|name| name == "pandas.period")
}

fn convert(values: &ArrayRef, field: &Field, wanted: &DataType) -> Result<ArrayRef, Error> {
    if is_period(field) {
        return Ok(Arc::new(texts(values, field)?));
    }
    if !are_in(field) {
        return Ok(Arc::clone(values));
    }
    let data = values.to_data();
    let fields = children_of(field.data_type()).iter().zip(children_of(wanted));
    let mut children = Vec::new();
    for (child, (own, wanted)) in data.child_data().iter().zip(fields) {
        children.push(convert(&make_array(child.clone()), own, wanted.data_type())?.to_data());
    }
    Ok(make_array(data.into_builder().data_type(wanted.clone()).child_data(children).build()?))
}

fn texts(periods: &ArrayRef, field: &Field) -> Result<StringArray, Error> {
    let details: serde_json::Value =
        field.metadata().get(EXTENSION_METADATA).and_then(|json| json.parse().ok()).unwrap_or_default();
    let frequency = details["freq"].as_str().unwrap_or_default();
    let unit = Unit::of(frequency);
    let text = |count: i64| {
        unit.and_then(|unit| unit.text(count)).ok_or_else(|| {
            Error::Unsupported(format!(
                "column {:?} has a pandas period that names no date: number {count} of the frequency \
                 {frequency:?}; leave the column out, or have pandas store it as text",
                field.name()
            ))
        })
    };
    let counts = cast(periods, &DataType::Int64)?;
    counts.as_primitive::<Int64Type>().iter().map(|count| count.map(text).transpose()).collect()
}

/// What a period counts.
#[derive(Clone, Copy)]
enum Unit {
    Year,
    Quarter,
    Month,
    /// Its last day is this many days after a Sunday.
    Week(i64),
    BusinessDay,
    /// A fixed length of time, and how its start is printed.
    Fixed {
        nanoseconds: i64,
        format: &'static str,
    },
}

const DAY: Unit = Unit::Fixed { nanoseconds: SECONDS_IN_DAY * NANOSECONDS, format: "%F" };

impl Unit {
    /// Takes the names of pandas before 2.2 too. A multiple, as in `3M`, counts and prints as its unit does.
    fn of(frequency: &str) -> Option<Self> {
        let frequency = frequency.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let (name, last_day) = frequency.split_once('-').unwrap_or((frequency, "SUN"));
        let fixed = |nanoseconds, format| Self::Fixed { nanoseconds, format };
        Some(match name {
            "Y" | "YE" | "A" => Self::Year,
            "Q" | "QE" => Self::Quarter,
            "M" | "ME" => Self::Month,
            "W" => Self::Week(WEEKDAYS.iter().position(|day| *day == last_day)? as i64),
            "B" => Self::BusinessDay,
            "D" => DAY,
            "h" | "H" => fixed(3600 * NANOSECONDS, "%F %R"),
            "min" | "T" => fixed(60 * NANOSECONDS, "%F %R"),
            "s" | "S" => fixed(NANOSECONDS, "%F %T"),
            "ms" | "L" => fixed(1_000_000, "%F %T%.3f"),
            "us" | "U" => fixed(1_000, "%F %T%.6f"),
            "ns" | "N" => fixed(1, "%F %T%.9f"),
            _ => return None,
        })
    }

    /// `None` for a period past the calendar's ends.
    fn text(self, count: i64) -> Option<String> {
        let year = |per_year: i64| count.div_euclid(per_year).checked_add(1970);
        Some(match self {
            Self::Year => format!("{:04}", year(1)?),
            Self::Quarter => format!("{:04}Q{}", year(4)?, count.rem_euclid(4) + 1),
            Self::Month => format!("{:04}-{:02}", year(12)?, count.rem_euclid(12) + 1),
            Self::Week(days_after_sunday) => {
                // Week 0 of those that end on a Sunday ends four days before 1970.
                let last = count.checked_mul(7)?.checked_add(days_after_sunday - 4)?;
                format!("{}/{}", DAY.text(last.checked_sub(6)?)?, DAY.text(last)?)
            }
            Self::BusinessDay => {
                // 1970 began three days after a Monday.
                let since_monday = count.checked_add(3)?;
                let mondays = since_monday.div_euclid(5).checked_mul(7)?;
                DAY.text(mondays.checked_add(since_monday.rem_euclid(5) - 3)?)?
            }
            Self::Fixed { nanoseconds, format } => {
                let since_1970 = i128::from(count) * i128::from(nanoseconds);
                let seconds = since_1970.div_euclid(NANOSECONDS.into()).try_into().ok()?;
                let fraction =
                    std::time::Duration::from_nanos(since_1970.rem_euclid(NANOSECONDS.into()) as u64);
                (timestamp_s_to_datetime(seconds)? + fraction).format(format).to_string()
            }
        })
    }
}
