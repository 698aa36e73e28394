//! Parquet and Arrow inputs, whose files are joined by their columns' names.
//!
//! DataFusion's readers match Arrow files by position, drop Parquet's field metadata, and believe the
//! lengths in a damaged file. So its Parquet source reads only through [`ParquetFile`].

pub(super) mod by_name;
mod card;
mod for_engine;
pub(super) mod huggingface;
mod int96;
mod ipc;
mod pages;
mod parquet;
mod sizes;
mod statistics;
mod thrift;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Format, dictionaries, memory_size, periods};
use tfarrow_core::Compression;

pub use self::for_engine::{FetchedPages, ParquetFile};
pub use self::sizes::FooterTotals;
use super::untrusted::{contain, guarded};
use super::{Part, ReadEvents, Reader, Source, SourceRecipe, Wanted};
use crate::source::Hints;
use crate::store::{InputFile, Pass, lookers};
use crate::{Error, ErrorKind, Monitor, Result, parallel, portable};

/// A guess at the size of a binary or nested value, which the headers may not tell.
const LARGE_VALUE: u64 = 16 << 10;
/// A longer batch of an Arrow file is cut, so that the columns which are added to it stay small.
const MOST_ROWS: usize = 1 << 16;
/// So is a larger one. Each column costs a batch some upkeep, so a wide table's may be larger.
const MOST_BYTES: usize = 16 << 20;
const MOST_BYTES_PER_COLUMN: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ColumnarFiles {
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
    format: Format,
    /// For each column, what Parquet's footers say that a row takes. It is 0 for Arrow.
    stated_row_bytes: Vec<u64>,
    /// Only the process that plans a query has a use for it.
    #[serde(skip)]
    totals: Arc<FooterTotals>,
}

#[derive(Debug)]
struct ColumnarReader {
    format: Format,
    /// The wanted columns, as the table has them.
    columns: SchemaRef,
    wanted: Wanted,
}

/// What the header or the footer of one file says.
struct FileSummary {
    schema: SchemaRef,
    sizes: FooterTotals,
    /// The columns of Hugging Face's images or sounds that are known to have no paths.
    pathless: Vec<String>,
}

/// What is wanted of one file.
struct FileRequest {
    file: Arc<InputFile>,
    columns: SchemaRef,
    hints: Hints,
    threads: usize,
    monitor: Monitor,
}

impl FileRequest {
    /// The positions of the wanted columns among a file's `own`.
    fn positions(&self, own: &Fields) -> Vec<usize> {
        positions_among(&self.columns, own)
    }
}

fn positions_among(wanted: &Schema, own: &Fields) -> Vec<usize> {
    let with_paths = wanted.fields().iter().filter_map(|field| huggingface::source_of_paths(field, own));
    let names: HashSet<_> =
        wanted.fields().iter().map(|field| field.name().clone()).chain(with_paths).collect();
    (0..own.len()).filter(|&position| names.contains(own[position].name())).collect()
}

/// A file that was compressed as a whole looks damaged to the readers of Parquet and Arrow.
fn blame_compression(error: Error, file: &InputFile, monitor: &Monitor) -> Error {
    if error.kind() != ErrorKind::Data {
        return error;
    }
    let compression = match file.decompress(Pass::Preview, monitor).map(|content| content.compression()) {
        // A store's gzip has been undone already, so the error is about the content.
        Ok(Compression::Gzip) if !file.is_local() => return error,
        Ok(compression @ (Compression::Gzip | Compression::Zstd | Compression::Bzip2)) => compression,
        _ => return error,
    };
    Error::new(ErrorKind::Data, format!("the whole file is compressed with {compression}")).with_hint(
        format!("Parquet and Arrow are read only as they were written; `{compression} -dk FILE` undoes it"),
    )
}

impl ColumnarFiles {
    pub(super) fn open(format: Format, files: &[Arc<InputFile>], monitor: &Monitor) -> Result<Self> {
        let describe = |file: &Arc<InputFile>| {
            let described = file.with_content_decoded(monitor, |file| {
                contain(|| match format {
                    _ if file.size == 0 => Err(Error::damaged("it is empty")),
                    Format::Parquet => parquet::describe(file, monitor),
                    _ => Ok(FileSummary {
                        schema: dictionaries::with_wide_keys(&ipc::schema(file, monitor)?),
                        sizes: FooterTotals::default(),
                        pathless: Vec::new(),
                    }),
                })
            });
            described.map_err(|error| blame_compression(error, file, monitor).in_file(file.name()))
        };
        let mut columns = by_name::Columns::default();
        let mut descriptions = card::Descriptions::default();
        let mut all_sizes = FooterTotals::default();
        // The schemas of many wide files would fill the memory.
        let threads = lookers(files.iter().map(|file| &**file));
        for files in files.chunks(16 * threads) {
            for (file, summary) in files.iter().zip(parallel::map(files, threads, describe)?) {
                let FileSummary { schema, sizes, pathless } = summary;
                let declared = descriptions.features_of(file, monitor)?;
                let fields =
                    huggingface::columns(&periods::text_schema(&schema), declared.as_deref(), &pathless);
                columns.add(&fields).map_err(|error| error.in_file(file.name()))?;
                all_sizes.add(sizes);
            }
        }
        monitor.start_step(0);
        let schema = Arc::new(Schema::new(columns.into_fields()));
        let stated_row_bytes = schema.fields().iter().map(|field| all_sizes.per_row(field.name())).collect();
        Ok(Self { schema, format, stated_row_bytes, totals: Arc::new(all_sizes) })
    }
}

impl Source for ColumnarFiles {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn format(&self) -> &'static str {
        self.format.extension()
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        let columns = Arc::new(self.schema.project(&wanted.columns)?);
        Ok(Box::new(ColumnarReader { format: self.format, columns, wanted }))
    }

    fn recipe(&self) -> Option<SourceRecipe> {
        Some(SourceRecipe::Columnar(self.clone()))
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        let guess = match self.schema.field(column).data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => LARGE_VALUE,
            nested if nested.is_nested() => LARGE_VALUE / 16,
            _ => 16,
        };
        guess.max(self.stated_row_bytes[column])
    }

    fn parquet_totals(&self) -> Option<&FooterTotals> {
        (self.format == Format::Parquet).then_some(&*self.totals)
    }

    fn reads_all_of(&self, file: &InputFile) -> bool {
        file.is_fetched_whole()
    }

    fn why_no_types(&self) -> Option<&'static str> {
        Some("a Parquet or Arrow file has its types; `--set 'x = x::tinyint'` or SQL can cast them")
    }

    /// The statistics of floats leave NaN out, so they are not used.
    fn takes_hint(&self, columns: &[String]) -> bool {
        let has_bounds = |name: &String| {
            let data_type = self.schema.field_with_name(name).map(|field| field.data_type());
            data_type.is_ok_and(|data_type| !data_type.is_nested() && !data_type.is_floating())
        };
        self.format == Format::Parquet && columns.iter().all(has_bounds)
    }
}

impl Reader for ColumnarReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        let file = Arc::clone(&self.wanted.files[part.file]);
        let columns = Arc::clone(&self.columns);
        let reading = |file: &Arc<InputFile>| FileRequest {
            file: Arc::clone(file),
            columns: Arc::clone(&columns),
            // A share goes by the numbers of the rows, which have to be counted.
            hints: if part.share.is_none() { self.wanted.hints.clone() } else { Hints::new() },
            threads: part.threads,
            monitor: self.wanted.monitor.clone(),
        };
        let read = if self.format == Format::Parquet { parquet::read } else { ipc::read };
        let stored = file.with_content_decoded(&self.wanted.monitor, |file| contain(|| read(reading(file))));
        let stored = stored.map_err(|error| error.in_file(file.name()))?;
        let monitor = self.wanted.monitor.clone();
        let batches = stored
            .flat_map(slices)
            .map(move |batch| by_name::arrange(&periods::as_text(batch?)?, &columns, &monitor));
        Ok(part
            .of_batches(guarded(batches).map(move |batch| batch.map_err(|error| error.in_file(file.name())))))
    }
}

fn slices(batch: Result<RecordBatch>) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut rest = Some(batch);
    std::iter::from_fn(move || {
        Some(rest.take()?.map(|rows| {
            let count = first_slice_rows(&rows);
            if count == rows.num_rows() {
                return rows;
            }
            rest = Some(Ok(rows.slice(count, rows.num_rows() - count)));
            rows.slice(0, count)
        }))
    })
}

fn first_slice_rows(rows: &RecordBatch) -> usize {
    let most_bytes = MOST_BYTES.max(MOST_BYTES_PER_COLUMN * rows.num_columns());
    let size = |count| memory_size(&rows.slice(0, count));
    // What all slices share, such as a dictionary, does not get smaller with them.
    let is_too_large = |count| size(count) > most_bytes && size(count).saturating_sub(size(0)) > most_bytes;
    let mut count = rows.num_rows().min(MOST_ROWS);
    while count > 1 && is_too_large(count) {
        count /= 2;
    }
    count
}
