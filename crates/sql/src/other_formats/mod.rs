//! Parquet and Arrow inputs, whose files are joined by their columns' names.
//!
//! DataFusion's readers match Arrow files by position, drop Parquet's field metadata, and believe the
//! lengths in a damaged file.

mod by_name;
mod ipc;
mod parquet;
mod statistics;
mod thrift;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use tfarrow_bridge::Format;

pub(crate) use statistics::GroupFilter;

use crate::files::{InputFile, REQUESTS};
use crate::scan::BatchIter;
use crate::untrusted::{contain, damaged, guarded};
use crate::{Monitor, Result, parallel};

/// A guess at the size of a binary or nested value, which no header tells.
const LARGE_VALUE: u64 = 16 << 10;
/// About the size of a decoded batch of Parquet.
const BATCH_BYTES: u64 = 8 << 20;
/// A longer batch of an Arrow file is cut, so that the columns which are added to it stay small.
const MOST_ROWS: usize = 1 << 16;

#[derive(Debug, Clone)]
pub(crate) struct OtherFormat {
    pub(crate) schema: SchemaRef,
    pub(crate) format: Format,
}

/// What a scan wants of all the files.
#[derive(Debug)]
pub(crate) struct OtherScan {
    format: Format,
    /// The columns as the table has them.
    wanted: SchemaRef,
    batch_rows: usize,
    groups: Option<GroupFilter>,
}

/// A scan at one file.
struct Reading {
    file: Arc<InputFile>,
    scan: Arc<OtherScan>,
    threads: usize,
    monitor: Monitor,
}

impl Reading {
    /// The positions of the wanted columns among a file's `own`.
    fn positions(&self, own: &Fields) -> Vec<usize> {
        let names: HashSet<_> = self.scan.wanted.fields().iter().map(|field| field.name()).collect();
        (0..own.len()).filter(|&position| names.contains(own[position].name())).collect()
    }
}

impl OtherFormat {
    pub(crate) fn open(format: Format, files: &[Arc<InputFile>], monitor: &Monitor) -> Result<Self> {
        let schema_of = |file: &Arc<InputFile>| {
            let schema = contain(|| match format {
                _ if file.size == 0 => Err(damaged("it is empty")),
                Format::Parquet => parquet::schema(file, monitor),
                _ => ipc::schema(file, monitor),
            });
            schema.map_err(|error| error.in_file(file.name()))
        };
        let mut columns = by_name::Columns::default();
        // The schemas of many wide files would fill the memory.
        for files in files.chunks(16 * REQUESTS) {
            for (file, schema) in files.iter().zip(parallel::map(files, REQUESTS, schema_of)?) {
                columns.add(schema.fields()).map_err(|error| error.in_file(file.name()))?;
            }
        }
        monitor.start_step(0);
        Ok(Self { schema: Arc::new(Schema::new(columns.into_fields())), format })
    }

    pub(crate) fn bytes_per_row(&self, column: usize) -> u64 {
        match self.schema.field(column).data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => LARGE_VALUE,
            nested if nested.is_nested() => LARGE_VALUE / 16,
            _ => 16,
        }
    }

    pub(crate) fn scan(&self, columns: &[usize], groups: Option<GroupFilter>) -> Result<OtherScan> {
        let row_bytes: u64 = columns.iter().map(|&column| self.bytes_per_row(column)).sum();
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(64, 8192) as usize;
        Ok(OtherScan {
            format: self.format,
            wanted: Arc::new(self.schema.project(columns)?),
            batch_rows,
            groups,
        })
    }
}

impl OtherScan {
    /// The rows of `file`, in order.
    pub(crate) fn read(
        self: &Arc<Self>,
        file: &Arc<InputFile>,
        threads: usize,
        monitor: &Monitor,
    ) -> Result<BatchIter> {
        let reading =
            Reading { file: Arc::clone(file), scan: Arc::clone(self), threads, monitor: monitor.clone() };
        let (wanted, name, format) = (Arc::clone(&self.wanted), file.name().to_string(), self.format);
        let stored =
            contain(|| if format == Format::Parquet { parquet::read(reading) } else { ipc::read(reading) });
        let stored = stored.map_err(|error| error.in_file(&name))?;
        let batches = stored.flat_map(slices).map(move |batch| by_name::arrange(&batch?, &wanted));
        Ok(Box::new(guarded(batches).map(move |batch| batch.map_err(|error| error.in_file(&name)))))
    }
}

fn slices(batch: Result<RecordBatch>) -> impl Iterator<Item = Result<RecordBatch>> {
    let rows = batch.as_ref().map_or(1, RecordBatch::num_rows);
    (0..rows).step_by(MOST_ROWS).map(move |start| match &batch {
        Ok(batch) => Ok(batch.slice(start, MOST_ROWS.min(rows - start))),
        Err(error) => Err(error.clone()),
    })
}
