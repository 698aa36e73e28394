//! CSV and JSON Lines inputs.
//!
//! DataFusion's readers take only UTF-8 with commas, read `007` as 7, and round large ids.

mod csv;
mod json;
mod quotes;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Format, TextDecoder};

pub(crate) use csv::Dialect;

pub(crate) use self::csv::as_inferred;
use super::{FileRecipe, Part, ReadEvents, Reader, Source, SourceRecipe, Wanted};
use crate::store::{InputFile, Pass, is_small};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, portable};

/// How many rows of each CSV file decide the types, where the input is large.
const SAMPLE_ROWS: usize = 100_000;
/// A batch ends at this many rows, or with the row that brings its text to this size.
const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct TextFiles {
    schema: SchemaRef,
    /// The columns as they are read. One with a declared type is text, in lists if it has any.
    read_as: Vec<Field>,
    inferred: Inferred,
    decoders: HashMap<usize, TextDecoder>,
    /// For CSV, each file's own.
    dialects: Vec<Dialect>,
}

/// The columns before any type was declared.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Inferred {
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
    is_csv: bool,
}

/// The text of a file, in UTF-8 or in whatever its byte order mark says.
fn open(file: &InputFile, monitor: &Monitor) -> Result<impl Read + Send + use<>> {
    let bytes = file.decompress(Pass::Final, monitor)?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

fn list_depth(data_type: &DataType) -> usize {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) => 1 + list_depth(item.data_type()),
        _ => 0,
    }
}

fn text_in_lists(depth: usize) -> DataType {
    (0..depth).fold(DataType::LargeUtf8, |item, _| DataType::new_large_list(item, true))
}

impl TextFiles {
    pub(super) fn open(
        format: Format,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Self> {
        let is_csv = format == Format::Csv;
        let (fields, dialects) = if is_csv {
            csv::infer(files, if is_small(files) { usize::MAX } else { SAMPLE_ROWS }, options, monitor)?
        } else {
            (json::infer(files, monitor)?, Vec::new())
        };
        Self::new(Inferred { schema: Arc::new(Schema::new(fields)), is_csv }, dialects, &options.types)
    }

    pub(super) fn new(
        inferred: Inferred,
        dialects: Vec<Dialect>,
        types: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut fields: Vec<_> = inferred.schema.fields().iter().map(|field| Field::clone(field)).collect();
        let mut read_as = fields.clone();
        let mut decoders = HashMap::new();
        for (column, field) in fields.iter_mut().enumerate() {
            let Some(spelling) = types.get(field.name()) else { continue };
            let decoder = TextDecoder::new(spelling)?;
            // A CSV cell holds a list as JSON.
            let holds_lists = decoder.takes_lists() && (inferred.is_csv || field.data_type().is_null());
            let depth = list_depth(field.data_type()).max(holds_lists.into());
            let no_lists =
                || Error::query(format!("column {:?} has no lists, which {spelling} needs", field.name()));
            *field = decoder.field(field.name(), depth).ok_or_else(no_lists)?;
            read_as[column].set_data_type(text_in_lists(depth));
            decoders.insert(column, decoder);
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), read_as, inferred, decoders, dialects })
    }

    /// The rows of `batch` with a value that does not fit its type, and what is wrong with each.
    fn misfits(&self, batch: &RecordBatch, columns: &[usize]) -> Result<BTreeMap<u64, String>> {
        let mut found = BTreeMap::new();
        for (column, text) in columns.iter().zip(batch.columns()) {
            let Some(decoder) = self.decoders.get(column) else { continue };
            // A decoder names only one such row, so the others are tried again in halves.
            let mut untried = vec![Vec::from_iter(0..text.len() as u64)];
            while let Some(mut rows) = untried.pop() {
                let own = take(text, &UInt64Array::from(rows.clone()), None)?;
                if let Err((nth, problem)) = decoder.decode(&own, list_depth(text.data_type())) {
                    found.insert(
                        rows.remove(nth),
                        format!("column {:?} {problem}", self.schema.field(*column).name()),
                    );
                    untried.extend(rows.chunks(rows.len().div_ceil(2).max(1)).map(<[_]>::to_vec));
                }
            }
        }
        Ok(found)
    }

    fn give_types(&self, batch: &RecordBatch, columns: &[usize], first_row: usize) -> Result<RecordBatch> {
        let typed = |(column, text): (&usize, &ArrayRef)| match self.decoders.get(column) {
            Some(decoder) => decoder.decode(text, list_depth(text.data_type())).map_err(|(row, problem)| {
                let name = self.schema.field(*column).name();
                Error::new(ErrorKind::Misfit, format!("row {}: column {name:?} {problem}", first_row + row))
            }),
            None => Ok(Arc::clone(text)),
        };
        let arrays = columns.iter().zip(batch.columns()).map(typed).collect::<Result<_>>()?;
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.schema.project(columns)?), arrays, &rows)?)
    }
}

impl Source for TextFiles {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn format(&self) -> &'static str {
        "text"
    }

    fn text_format(&self) -> Option<Format> {
        Some(if self.inferred.is_csv { Format::Csv } else { Format::JsonLines })
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        Ok(Box::new(TextReader { source: self, wanted }))
    }

    fn recipe(&self) -> Option<SourceRecipe> {
        Some(SourceRecipe::Text(self.inferred.clone()))
    }

    fn recipe_of_file(&self, file: usize) -> Option<FileRecipe> {
        self.dialects.get(file).cloned().map(FileRecipe::Csv)
    }

    fn has_typed(&self, name: &str) -> bool {
        self.schema.index_of(name).is_ok_and(|column| self.decoders.contains_key(&column))
    }
}

#[derive(Debug)]
struct TextReader {
    source: Arc<TextFiles>,
    wanted: Wanted,
}

impl Reader for TextReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        let source = Arc::clone(&self.source);
        let mut columns = self.wanted.columns.clone();
        // Which rows are skipped must not depend on the columns that are wanted.
        let skips = self.wanted.options.skips_mismatches();
        let wanted = Vec::from_iter(0..columns.len());
        columns.extend(source.decoders.keys().filter(|typed| skips && !self.wanted.columns.contains(typed)));
        let file = Arc::clone(&self.wanted.files[part.file]);
        let fields: Vec<_> = columns.iter().map(|&column| source.read_as[column].clone()).collect();
        let text = open(&file, &self.wanted.monitor)?;
        let batches = if source.inferred.is_csv {
            csv::read(text, &source.dialects[part.file], fields)?
        } else {
            json::read(text, fields)?
        };
        let mut first_row = 0;
        let mut skipped = 0;
        let monitor = self.wanted.monitor.clone();
        let name = file.name().to_string();
        let mut typed = move |mut batch: RecordBatch| {
            let first = first_row;
            first_row += batch.num_rows();
            let misfits = if skips { source.misfits(&batch, &columns)? } else { BTreeMap::new() };
            if let Some((row, problem)) = misfits.first_key_value() {
                skipped += misfits.len() as u64;
                monitor.mismatched(name.clone(), skipped, &format!("row {}: {problem}", first as u64 + row));
                let fits: Vec<_> =
                    (0..batch.num_rows() as u64).map(|row| !misfits.contains_key(&row)).collect();
                batch = filter_record_batch(&batch, &fits.into())?;
            }
            Ok(source.give_types(&batch, &columns, first)?.project(&wanted)?)
        };
        Ok(part.of_batches(
            batches.map(move |batch| batch.and_then(&mut typed).map_err(|error| error.in_file(file.name()))),
        ))
    }
}
