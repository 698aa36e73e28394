//! Writes batches in the formats that other tools read.

mod conform;
mod csv;
mod hub;
mod in_order;
mod ipc_stream;
mod json;
mod nesting;
mod parquet;
mod parquet_columns;
mod parquet_pages;
mod parquet_plain;
mod parquet_settings;
mod parquet_types;
mod records;
mod size;
mod under_nulls;
mod unused;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{BufWriter, Write};
use std::num::NonZeroU32;
use std::str::FromStr;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use serde::{Deserialize, Serialize};

pub use conform::conform;
pub use hub::{HubLayout, HubSurvey};
pub use parquet_plain::plain_parquet;
pub use records::{RecordPlan, TfdsEncoder, rounding_loses};
pub use size::memory_size;

use crate::{Error, RecordKind, dictionaries};

/// An encoder's stack is as large as a main thread's. In a debug build, a deeply nested column overflows the usual one.
const STACK_BYTES: usize = 8 << 20;

/// A file format for tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// The Arrow IPC file format, which can be memory-mapped.
    Arrow,
    /// The Arrow IPC stream format, for pipes.
    ArrowStream,
    /// Comma-separated values with a header. Binary is base64, and nested values are JSON.
    Csv,
    /// One JSON object on each line. Binary is base64.
    JsonLines,
    /// A record for each row, of the kind that [`WriteOptions::record`] says.
    TfRecord,
    /// The same records in compressed chunks, with an index at the end.
    ArrayRecord,
    /// A folder of Parquet files with a card, for Hugging Face's `datasets`. Only a session writes it.
    HuggingFace,
    /// A folder of records with their description, for TensorFlow Datasets. Only a session writes it.
    Tfds,
}

impl Format {
    /// The format that a file name's extension, without the dot, stands for.
    pub fn from_extension(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::Arrow,
            "arrows" => Self::ArrowStream,
            "csv" => Self::Csv,
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "tfrecord" | "tfrecords" | "tfrec" | "tfr" | "record" | "records" => Self::TfRecord,
            // As in `train.tfrecord-00000-of-00064`.
            shard if shard.starts_with("tfrecord-") || shard.starts_with("tfrecords-") => Self::TfRecord,
            "array_record" | "arrayrecord" => Self::ArrayRecord,
            shard if shard.starts_with("array_record-") || shard.starts_with("arrayrecord-") => {
                Self::ArrayRecord
            }
            _ => return None,
        })
    }

    /// The format that a word stands for: an extension, `huggingface` or `tfds`.
    /// Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "huggingface" => Some(Self::HuggingFace),
            "tfds" => Some(Self::Tfds),
            extension => Self::from_extension(extension),
        }
    }

    /// The usual extension, without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet | Self::HuggingFace => "parquet",
            Self::Arrow => "arrow",
            Self::ArrowStream => "arrows",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
            Self::TfRecord | Self::Tfds => "tfrecord",
            Self::ArrayRecord => "array_record",
        }
    }

    /// Whether it has a record for each row. Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn holds_records(self) -> bool {
        matches!(self, Self::TfRecord | Self::ArrayRecord)
    }
}

/// A compression for Parquet, Arrow, TFRecord or ArrayRecord output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Codec {
    /// None.
    None,
    /// Zstandard at a level from 1 to 22. Arrow output has a fixed level.
    Zstd(i32),
    /// LZ4.
    Lz4,
    /// Snappy. Parquet and ArrayRecord.
    Snappy,
    /// gzip. Parquet and TFRecord.
    Gzip,
    /// zlib. TFRecord only.
    Zlib,
    /// Brotli. Parquet and ArrayRecord.
    Brotli,
}

impl FromStr for Codec {
    type Err = Error;

    /// Reads `none`, `zstd`, `zstd:LEVEL`, `lz4`, `snappy`, `gzip`, `zlib` or `brotli`.
    fn from_str(name: &str) -> Result<Self, Error> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "none" | "uncompressed" => Self::None,
            "zstd" => Self::Zstd(1),
            "lz4" => Self::Lz4,
            "snappy" => Self::Snappy,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "brotli" => Self::Brotli,
            other => match other.strip_prefix("zstd:").and_then(|level| level.parse().ok()) {
                Some(level @ 1..=22) => Self::Zstd(level),
                _ => {
                    return Err(Error::Unsupported(format!(
                        "the compression {name:?} is not one of none, zstd, zstd:1 to zstd:22, lz4, snappy, gzip, \
                         zlib and brotli"
                    )));
                }
            },
        })
    }
}

/// How a [`TableWriter`] writes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteOptions {
    /// For every column. By default Parquet has zstd at level 1 where it pays, ArrayRecord has it at
    /// level 3, and the others have none.
    pub compression: Option<Codec>,
    /// Writes CSV text as it is, even where a spreadsheet would run it as a formula.
    pub verbatim_csv: bool,
    /// With more than one, Parquet, records and an Arrow stream are encoded in parallel, and still written in order.
    pub threads: usize,
    /// For records: how some columns are stored, in the words of `--type`. A struct's member is `a/b`.
    pub types: BTreeMap<String, String>,
    /// For records: the columns that were read from records. Messages offer no `--type` for them, which would apply there too.
    #[doc(hidden)]
    pub read_features: BTreeSet<String>,
    /// For records: the columns whose lists are feature lists. Lists of lists are anyway.
    pub feature_lists: Vec<String>,
    /// For records: what each row becomes. `Raw` takes the values of one binary or text column as the records.
    /// By default it is the kind that the columns were read from, or else an `Example` or a `SequenceExample`.
    pub record: RecordKind,
    /// For records: the one column is large binary, and holds each record's bytes.
    pub payloads: bool,
    /// For payloads: each has its length and checksums already.
    #[doc(hidden)]
    pub are_framed: bool,
    /// The number that errors give the first row.
    pub first_row: u64,
    /// For ArrayRecord: how many records are compressed together. The default is 1, for random access.
    pub group_size: Option<NonZeroU32>,
}

impl WriteOptions {
    /// Refuses a compression or a group size that `format` does not have.
    pub fn check(&self, format: Format) -> Result<(), Error> {
        if self.group_size.is_some() && format != Format::ArrayRecord {
            return Err(Error::Unsupported("a group size is for ArrayRecord output".to_owned()));
        }
        let allowed = match (format, self.compression) {
            (Format::Parquet | Format::HuggingFace, Some(Codec::Zlib)) => "gzip compression in place of zlib",
            (Format::Parquet | Format::HuggingFace, _) | (_, None | Some(Codec::None)) => return Ok(()),
            (Format::Tfds, _) => return self.check(Format::ArrayRecord),
            (Format::TfRecord, Some(Codec::Gzip | Codec::Zlib)) => return Ok(()),
            (Format::TfRecord, _) => "only gzip or zlib compression, which TensorFlow reads",
            (Format::ArrayRecord, Some(Codec::Zstd(_) | Codec::Brotli | Codec::Snappy)) => return Ok(()),
            (Format::ArrayRecord, _) => "only zstd, brotli or snappy compression",
            (Format::Arrow | Format::ArrowStream, Some(Codec::Zstd(_) | Codec::Lz4)) => return Ok(()),
            (Format::Arrow | Format::ArrowStream, _) => "only zstd or lz4 compression",
            (Format::Csv | Format::JsonLines, _) => "no compression; pipe it through a compressor instead",
        };
        Err(Error::Unsupported(format!("{} output has {allowed}", format.extension())))
    }

    fn ipc_compression(&self) -> Option<CompressionType> {
        match self.compression {
            Some(Codec::Zstd(_)) => Some(CompressionType::ZSTD),
            Some(Codec::Lz4) => Some(CompressionType::LZ4_FRAME),
            _ => None,
        }
    }
}

/// What a [`TableWriter`] has written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    /// The number of rows.
    pub rows: u64,
    /// The CSV cells that got a leading `'`, so that a spreadsheet does not run them as formulas.
    pub guarded_cells: u64,
    /// For records, their size as TFRecord before any compression.
    pub bytes: u64,
    /// What the format could not keep exactly.
    pub warnings: Vec<String>,
}

/// Writes batches of one schema to a stream, which it buffers itself.
pub struct TableWriter<W: Write + Send> {
    encoder: Encoder<W>,
    format: Format,
    /// The schema that is written, if the format needs other dictionaries than the batches have.
    recast: Option<SchemaRef>,
    /// The schema that is written, with the marks of ordered categories, which no file gets.
    schema: SchemaRef,
    rows: u64,
    warning: Option<String>,
}

enum Encoder<W: Write + Send> {
    Parquet(parquet::ParquetWriter<W>),
    Arrow(FileWriter<BufWriter<W>>),
    ArrowStream(ipc_stream::IpcStreamWriter<W>),
    Csv(csv::CsvWriter<W>),
    JsonLines(W),
    Records(records::RecordsWriter<W>),
}

impl<W: Write + Send> TableWriter<W> {
    /// A writer of `schema` in `format`.
    pub fn new(sink: W, schema: &SchemaRef, format: Format, options: &WriteOptions) -> Result<Self, Error> {
        options.check(format)?;
        let recast = match format {
            Format::Parquet => Some(dictionaries::for_parquet(schema)),
            // An Arrow file has one dictionary for all batches, and Polars reads no additions to it.
            Format::Arrow => Some(dictionaries::unpacked(schema)),
            Format::ArrowStream => Some(dictionaries::with_wide_keys(schema)),
            _ => None,
        };
        let recast = recast.filter(|recast| recast != schema);
        let schema = recast.as_ref().unwrap_or(schema);
        let encoder = match format {
            Format::Parquet => Encoder::Parquet(parquet::ParquetWriter::new(sink, schema, options)?),
            Format::Arrow => Encoder::Arrow(FileWriter::try_new_with_options(
                BufWriter::new(sink),
                schema,
                IpcWriteOptions::default().try_with_compression(options.ipc_compression())?,
            )?),
            Format::ArrowStream => Encoder::ArrowStream(ipc_stream::IpcStreamWriter::new(
                sink,
                schema,
                options.ipc_compression(),
                options.threads,
            )?),
            Format::Csv => Encoder::Csv(csv::CsvWriter::new(sink, schema, options.verbatim_csv)?),
            Format::JsonLines => Encoder::JsonLines(sink),
            Format::HuggingFace | Format::Tfds => {
                return Err(Error::Unsupported("this format is a folder, not a stream".to_owned()));
            }
            Format::TfRecord | Format::ArrayRecord => {
                Encoder::Records(records::RecordsWriter::new(sink, schema, format, options)?)
            }
        };
        let warning = nesting::warning(schema, format);
        let schema = SchemaRef::clone(schema);
        Ok(Self { encoder, format, schema, recast, rows: 0, warning })
    }

    /// Appends the rows of `batch`.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if batch.num_columns() == 0 && matches!(self.format, Format::Parquet | Format::Csv) {
            let extension = self.format.extension();
            return Err(Error::Unsupported(format!(
                "the rows have no columns, and {extension} cannot hold such rows"
            )));
        }
        self.rows += batch.num_rows() as u64;
        let recast =
            self.recast.as_ref().map(|schema| dictionaries::cast_batch(batch, schema)).transpose()?;
        let batch = recast.as_ref().unwrap_or(batch);
        match &mut self.encoder {
            Encoder::Parquet(writer) => writer.write(batch),
            Encoder::Arrow(writer) => Ok(writer.write(&unused::without_unused(batch, &self.schema)?)?),
            Encoder::ArrowStream(writer) => writer.write(batch),
            Encoder::Csv(writer) => writer.write(batch),
            Encoder::JsonLines(sink) => json::write_lines(sink, batch),
            Encoder::Records(writer) => writer.write(batch),
        }
    }

    /// Appends the rows of all `batches`. Only here can an Arrow stream use several threads.
    pub fn write_all(&mut self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<(), Error> {
        let mut batches = batches.into_iter();
        match &mut self.encoder {
            Encoder::ArrowStream(writer) if writer.is_parallel() => {
                let filled = batches.filter(|batch| batch.num_rows() > 0);
                writer.write_in_parallel(filled.inspect(|batch| self.rows += batch.num_rows() as u64))
            }
            _ => batches.try_for_each(|batch| self.write(&batch)),
        }
    }

    /// Ends the file and flushes the stream. Without this, the output is incomplete.
    pub fn finish(self) -> Result<(W, Written), Error> {
        let unbuffer = |sink: BufWriter<W>| sink.into_inner().map_err(|error| error.into_error());
        let counted = Written::default();
        let (mut sink, mut written) = match self.encoder {
            Encoder::Parquet(writer) => writer.finish()?,
            Encoder::Arrow(writer) => (unbuffer(writer.into_inner()?)?, counted),
            Encoder::ArrowStream(writer) => (unbuffer(writer.finish()?)?, counted),
            Encoder::Csv(writer) => {
                let (sink, guarded_cells) = writer.finish();
                (sink, Written { guarded_cells, ..counted })
            }
            Encoder::JsonLines(sink) => (sink, counted),
            Encoder::Records(writer) => writer.finish()?,
        };
        sink.flush()?;
        written.warnings.extend(self.warning);
        Ok((sink, Written { rows: self.rows, ..written }))
    }
}

impl<W: Write + Send> fmt::Debug for TableWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableWriter").field("format", &self.format).finish_non_exhaustive()
    }
}
