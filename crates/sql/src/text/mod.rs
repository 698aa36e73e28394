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

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tfarrow_bridge::{Format, TextDecoder};

pub(crate) use csv::Dialect;

use crate::files::{InputFile, Pass};
use crate::open::is_small;
use crate::scan::BatchIter;
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result};

/// How many rows of each CSV file decide the types, where the input is large.
const SAMPLE_ROWS: usize = 100_000;
const BATCH_ROWS: usize = 2048;

#[derive(Debug)]
pub(crate) struct TextTable {
    pub(crate) schema: SchemaRef,
    /// The columns as they are read. One with a declared type is text, in lists if it has any.
    read_as: Vec<Field>,
    /// The columns before any type was declared.
    pub(crate) inferred: Vec<Field>,
    decoders: HashMap<usize, TextDecoder>,
    /// For CSV, each file's own.
    pub(crate) dialects: Option<Vec<Dialect>>,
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

impl TextTable {
    pub(crate) fn open(
        format: Format,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Self> {
        let (inferred, dialects) = match format {
            Format::Csv => {
                let rows = if is_small(files) { usize::MAX } else { SAMPLE_ROWS };
                csv::infer(files, rows, options, monitor)
                    .map(|(fields, dialects)| (fields, Some(dialects)))?
            }
            _ => (json::infer(files, monitor)?, None),
        };
        Self::new(inferred, dialects, &options.types)
    }

    pub(crate) fn new(
        inferred: Vec<Field>,
        dialects: Option<Vec<Dialect>>,
        types: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (mut fields, mut read_as, mut decoders) = (inferred.clone(), inferred.clone(), HashMap::new());
        for (column, field) in fields.iter_mut().enumerate() {
            let Some(spelling) = types.get(field.name()) else { continue };
            let decoder = TextDecoder::new(spelling)?;
            // A CSV cell holds a list as JSON.
            let holds_lists = decoder.takes_lists() && (dialects.is_some() || field.data_type().is_null());
            let depth = list_depth(field.data_type()).max(holds_lists.into());
            let no_lists =
                || Error::query(format!("column {:?} has no lists, which {spelling} needs", field.name()));
            *field = decoder.field(field.name(), depth).ok_or_else(no_lists)?;
            read_as[column].set_data_type(text_in_lists(depth));
            decoders.insert(column, decoder);
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), read_as, inferred, decoders, dialects })
    }

    pub(crate) fn has_typed(&self, name: &str) -> bool {
        self.schema.index_of(name).is_ok_and(|column| self.decoders.contains_key(&column))
    }

    /// The rows of the file that is `nth` among the table's.
    pub(crate) fn read(
        self: &Arc<Self>,
        (nth, file): (usize, &InputFile),
        columns: &[usize],
        monitor: &Monitor,
    ) -> Result<BatchIter> {
        let fields: Vec<_> = columns.iter().map(|&column| self.read_as[column].clone()).collect();
        let batches = match &self.dialects {
            Some(dialects) => csv::read(open(file, monitor)?, &dialects[nth], fields)?,
            None => json::read(open(file, monitor)?, fields)?,
        };
        let (table, columns, name) = (Arc::clone(self), columns.to_vec(), file.name().to_string());
        let mut first_row = 0;
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.and_then(|batch| table.give_types(&batch, &columns, first_row));
            batch.inspect(|batch| first_row += batch.num_rows()).map_err(|error| error.in_file(&name))
        })))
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
