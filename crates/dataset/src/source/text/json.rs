//! JSON Lines.
//!
//! Arrow's own inference keeps the last of two equal keys, rounds long integers, and does not say on which
//! line it has failed.

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::Decoder;
use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use tfarrow_bridge::MAX_FEATURES;

use super::words::{Purpose, Words, spells_float};
use super::{BATCH_BYTES, BATCH_ROWS, open};
use crate::source::BatchIter;
use crate::source::untrusted::{guarded, of_arrow};
use crate::store::{InputFile, Prefetch};
use crate::{Error, ErrorKind, Monitor, Result};

/// Every row is seen, because Arrow's reader drops a key that the schema does not have.
pub(super) fn infer(files: &[Arc<InputFile>], monitor: &Monitor) -> Result<Vec<Field>> {
    let mut rows = Seen::default();
    let prefetch = Prefetch::of_files(files, monitor);
    for (nth, file) in files.iter().enumerate() {
        let _fetched = prefetch.begin(nth);
        observe(open(file, monitor)?, &mut rows).map_err(|error| error.in_file(file.name()))?;
    }
    Ok(rows.fields())
}

fn observe(text: impl Read, rows: &mut Seen) -> Result<()> {
    let refuse = |error: serde_json::Error| match error.classify() {
        serde_json::error::Category::Io => std::io::Error::from(error).into(),
        serde_json::error::Category::Data => Error::new(ErrorKind::Data, error.to_string()),
        _ => Error::new(ErrorKind::Data, format!("this is not JSON in UTF-8: {error}")),
    };
    let mut parser =
        serde_json::Deserializer::from_reader(BufReader::new(Words::new(text, Purpose::Inference)));
    loop {
        let objects = rows.objects;
        match parser.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => return Err(refuse(error)),
            Err(_) => rows.deserialize(&mut parser).map_err(refuse)?,
        }
        if rows.objects == objects {
            let message = "JSON Lines has an object on each line, and this has another value";
            return Err(Error::new(ErrorKind::Data, message)
                .with_hint("for one array of objects, `jq -c '.[]'` writes those lines"));
        }
    }
}

/// The kinds of value that there have been in one place of the rows.
#[derive(Default)]
struct Seen {
    booleans: bool,
    integers: bool,
    /// Integers that a float would round.
    long_integers: bool,
    floats: bool,
    /// Strings that spell a NaN or an infinity, for which JSON has no number. Only among numbers are they floats.
    spelled_floats: bool,
    /// Any other strings.
    strings: bool,
    items: Option<Box<Seen>>,
    members: Option<IndexMap<String, Member>>,
    /// Numbers the objects, to notice a key that comes twice in one.
    objects: u64,
}

#[derive(Default)]
struct Member {
    seen: Seen,
    last_object: u64,
}

impl Seen {
    fn fields(&self) -> Vec<Field> {
        let members = self.members.iter().flatten();
        members.map(|(key, member)| Field::new(key, member.seen.data_type(), true)).collect()
    }

    /// Where objects, lists and scalars meet, the others are errors for whoever reads that column.
    fn data_type(&self) -> DataType {
        let has_numbers = self.integers || self.floats;
        let has_floats = self.floats || self.spelled_floats;
        match self {
            Self { members: Some(_), .. } => DataType::Struct(self.fields().into()),
            Self { items: Some(items), .. } => DataType::new_list(items.data_type(), true),
            Self { strings: true, .. } => DataType::Utf8,
            Self { spelled_floats: true, .. } if !has_numbers => DataType::Utf8,
            Self { long_integers: true, .. } if has_floats => DataType::Utf8,
            Self { booleans: true, .. } if has_numbers => DataType::Utf8,
            Self { booleans: true, .. } => DataType::Boolean,
            _ if has_floats => DataType::Float64,
            Self { integers: true, .. } => DataType::Int64,
            _ => DataType::Null,
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Seen {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Seen {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.booleans = true;
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, integer: i64) -> Result<(), E> {
        self.visit_u64(integer.unsigned_abs())
    }

    fn visit_u64<E>(self, integer: u64) -> Result<(), E> {
        self.integers = true;
        self.long_integers |= integer > 1 << f64::MANTISSA_DIGITS;
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.floats = true;
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        if spells_float(text.as_bytes()) {
            self.spelled_floats = true;
        } else {
            self.strings = true;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let items = self.items.get_or_insert_default();
        while list.next_element_seed(&mut **items)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        self.objects += 1;
        let members = self.members.get_or_insert_default();
        let known = members.len();
        while let Some(key) = object.next_key::<String>()? {
            if members.len() >= MAX_FEATURES && !members.contains_key(&key) {
                return Err(de::Error::custom(format_args!(
                    "there are more than {MAX_FEATURES} different keys"
                )));
            }
            let entry = members.entry(key);
            let position = entry.index();
            if std::mem::replace(&mut entry.or_default().last_object, self.objects) == self.objects {
                let key = &members.keys()[position];
                return Err(de::Error::custom(format_args!("an object has the key {key:?} twice")));
            }
            object.next_value_seed(&mut members[position].seen)?;
        }
        // The order of keys means nothing, so those that one object brings are sorted.
        if members.len() > known + 1 {
            let mut new = members.split_off(known);
            new.sort_keys();
            members.extend(new);
        }
        Ok(())
    }
}

pub(super) fn read(text: impl Read + Send + 'static, fields: Vec<Field>) -> Result<BatchIter> {
    let reader = ReaderBuilder::new(Arc::new(Schema::new(fields)))
        .with_batch_size(BATCH_ROWS)
        .with_coerce_primitive(true);
    let mut decoder = reader.build_decoder()?;
    let mut text = BufReader::new(Words::new(text, Purpose::Values));
    let batches =
        std::iter::from_fn(move || next_batch(&mut decoder, &mut text).map_err(explain).transpose());
    Ok(Box::new(guarded(batches)))
}

fn next_batch(decoder: &mut Decoder, text: &mut impl BufRead) -> Result<Option<RecordBatch>, ArrowError> {
    let mut bytes = 0;
    while bytes < BATCH_BYTES || decoder.is_empty() || decoder.has_partial_record() {
        let mut ready = text.fill_buf()?;
        // A full batch takes only the rest of its last row, which most likely ends with a line.
        if bytes >= BATCH_BYTES {
            ready = ready.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        }
        let offered = ready.len();
        let taken = decoder.decode(ready)?;
        text.consume(taken);
        bytes += taken;
        if offered == 0 || taken < offered {
            break;
        }
    }
    decoder.flush()
}

fn explain(error: ArrowError) -> Error {
    let ArrowError::JsonError(problem) = error else { return of_arrow(error) };
    let problem: String = problem.replace("whilst decoding field", "key").chars().take(200).collect();
    Error::new(ErrorKind::Data, problem).with_hint(
        "a key has to hold only objects, only lists or only plain values; the other columns can still be read",
    )
}
