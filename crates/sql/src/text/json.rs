//! JSON Lines.

use std::collections::HashSet;
use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use serde_json::{Deserializer, Value};

use super::{BATCH_ROWS, open};
use crate::files::InputFile;
use crate::scan::BatchIter;
use crate::{Error, ErrorKind, Monitor, Result};

/// Each is the keys that lead to a value.
type Paths = HashSet<Vec<String>>;

/// Every row is seen, because Arrow's reader drops a key that the schema does not have.
pub(super) fn infer(files: &[Arc<InputFile>], monitor: &Monitor) -> Result<Vec<Field>> {
    let (mut failure, mut name) = (None, String::new());
    let rows_of = |file: &Arc<InputFile>| -> Box<dyn Iterator<Item = Result<Value>>> {
        name = file.name().to_string();
        match open(file, monitor) {
            Ok(text) => Box::new(Deserializer::from_reader(BufReader::new(text)).into_iter().map(to_row)),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    };
    let rows =
        files.iter().flat_map(rows_of).map_while(|row| row.map_err(|error| failure = Some(error)).ok());
    let mut found = LongNumbers::default();
    let rows = rows.inspect(|row| found.add(row, &mut Vec::new()));
    let schema = infer_json_schema_from_iterator(rows.map(Ok)).map_err(Error::from);
    let schema = failure.map_or(schema, Err).map_err(|error| error.in_file(name))?;
    let as_text =
        |field: &FieldRef| Some(unrounded(field, &[], &found.floats)).filter(|text| text != &**field);
    let doubtful: Vec<_> = schema.fields().iter().filter_map(as_text).collect();
    for file in files.iter().filter(|_| !doubtful.is_empty()) {
        for batch in read(open(file, monitor)?, doubtful.clone())? {
            let batch = batch.map_err(|error| error.in_file(file.name()))?;
            found.add_written(&StructArray::from(batch), &mut Vec::new());
        }
    }
    Ok(schema.fields().iter().map(|field| unrounded(field, &[], &found.integers)).collect())
}

fn to_row(value: serde_json::Result<Value>) -> Result<Value> {
    match value {
        Ok(mut row @ Value::Object(_)) => {
            keep_large_ids(&mut row);
            Ok(row)
        }
        Ok(_) => Err(Error::new(
            ErrorKind::Data,
            "JSON Lines has an object on each line, and this has another value",
        )
        .with_hint("for one array of objects, `jq -c '.[]'` writes those lines")),
        Err(error) if error.is_io() => Err(std::io::Error::from(error).into()),
        Err(error) => Err(Error::new(ErrorKind::Data, format!("this is not JSON in UTF-8: {error}"))),
    }
}

/// An integer past `int64` makes its column text, where Arrow would round it to a float.
fn keep_large_ids(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_u64() && !number.is_i64() => *value = Value::String(String::new()),
        Value::Array(items) => items.iter_mut().for_each(keep_large_ids),
        Value::Object(members) => members.values_mut().for_each(keep_large_ids),
        _ => {}
    }
}

/// Where there are numbers that a float column could round.
#[derive(Default)]
struct LongNumbers {
    integers: Paths,
    /// The parser gives integers past 64 bits as floats, so only their text tells which these are.
    floats: Paths,
}

impl LongNumbers {
    fn add<'a>(&mut self, value: &'a Value, path: &mut Vec<&'a str>) {
        match value {
            Value::Number(number) => {
                let found = match (number.as_i64(), number.as_f64()) {
                    (Some(integer), _) if integer.unsigned_abs() > 1 << 53 => &mut self.integers,
                    (None, Some(float)) if float.abs() >= i64::MAX as f64 => &mut self.floats,
                    _ => return,
                };
                found.insert(path.iter().map(|&key| key.to_owned()).collect());
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item, path)),
            Value::Object(members) => members.iter().for_each(|(key, member)| {
                path.push(key);
                self.add(member, path);
                path.pop();
            }),
            _ => {}
        }
    }

    /// Takes numbers as they are written.
    fn add_written(&mut self, values: &dyn Array, path: &mut Vec<String>) {
        let is_long = |text: &str| !text.contains(['.', 'e', 'E']) && text.parse::<i64>().is_err();
        match values.data_type() {
            DataType::Utf8 if values.as_string::<i32>().iter().flatten().any(is_long) => {
                self.integers.insert(path.clone());
            }
            DataType::List(_) => self.add_written(values.as_list::<i32>().values(), path),
            DataType::Struct(members) => {
                for (member, column) in members.iter().zip(values.as_struct().columns()) {
                    path.push(member.name().clone());
                    self.add_written(column, path);
                    path.pop();
                }
            }
            _ => {}
        }
    }
}

/// Floats beside an integer that a float would round make their column text too.
fn unrounded(field: &Field, parent: &[String], long_integers: &Paths) -> Field {
    fn convert(data_type: &DataType, path: &[String], long_integers: &Paths) -> DataType {
        match data_type {
            DataType::Float64 if long_integers.contains(path) => DataType::Utf8,
            DataType::List(item) => DataType::new_list(convert(item.data_type(), path, long_integers), true),
            DataType::Struct(members) => DataType::Struct(
                members.iter().map(|member| unrounded(member, path, long_integers)).collect(),
            ),
            other => other.clone(),
        }
    }
    let path = [parent, std::slice::from_ref(field.name())].concat();
    field.clone().with_data_type(convert(field.data_type(), &path, long_integers))
}

pub(super) fn read(text: impl Read + Send + 'static, fields: Vec<Field>) -> Result<BatchIter> {
    let reader = ReaderBuilder::new(Arc::new(Schema::new(fields)))
        .with_batch_size(BATCH_ROWS)
        .with_coerce_primitive(true);
    Ok(Box::new(reader.build(BufReader::new(text))?.map(|batch| Ok(batch?))))
}
