//! Encodes the rows of one file, or of standard output.

use std::io::{self, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::{Format, TableWriter, Written};

use super::index::Indexer;
use super::{Layout, Staging, Writer, null_lists};
use crate::store::names::index_name;
use crate::{Error, Monitor, Result};

/// How one file of an output is written.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<'a> {
    pub(crate) schema: &'a SchemaRef,
    pub(crate) threads: usize,
    /// The number that errors give its first row.
    pub(crate) first_row: u64,
}

impl Writer {
    /// Writes one staged file, and its index.
    pub(super) fn write_one(
        &self,
        staging: &Staging,
        name: &Path,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        encoding: Encoding<'_>,
    ) -> Result<Written> {
        let batches = self.watched(staging, name, batches);
        staging.write(name, |sink| {
            if !self.target.files.has_index {
                return self.encode(sink, batches, encoding, &staging.monitor);
            }
            staging.write(&index_name(name), |lines| {
                self.encode(&mut Indexer::new(sink, lines), batches, encoding, &staging.monitor)
            })
        })
    }

    /// A fault of the sink names the output.
    pub(super) fn encode(
        &self,
        sink: &mut (dyn Write + Send),
        batches: impl Iterator<Item = Result<RecordBatch>>,
        encoding: Encoding<'_>,
        monitor: &Monitor,
    ) -> Result<Written> {
        let mut options = self.options.clone();
        options.threads = encoding.threads;
        options.first_row = encoding.first_row;
        let fault = |error: tfarrow_bridge::Error| match (&self.target.layout, error) {
            (_, error @ tfarrow_bridge::Error::Unwritable { .. }) => error.into(),
            (Layout::Stdout, error) => Error::from(error).in_file("stdout"),
            (_, error) => self.target.place.fault(error),
        };
        let schema = self.kept.as_ref().map_or(encoding.schema, |kept| &kept.0);
        let mut writer = TableWriter::new(sink, schema, self.format(), &options).map_err(fault)?;
        let conform = |batch: RecordBatch| {
            let batch = match &self.kept {
                Some(kept) => kept.conform(&batch)?,
                None => batch,
            };
            if self.format() == Format::Parquet {
                null_lists::note(&batch, monitor);
            }
            Ok(batch)
        };
        let mut failure = None;
        let rows =
            batches.map_while(|batch| batch.and_then(conform).map_err(|error| failure = Some(error)).ok());
        writer.write_all(rows).map_err(fault)?;
        if let Some(error) = failure {
            return Err(error);
        }
        Ok(writer.finish().map_err(fault)?.1)
    }
}

/// Standard output without Rust's line buffer, which would search all the bytes for line ends.
pub(super) fn standard_output() -> Box<dyn Write + Send> {
    #[cfg(unix)]
    {
        use std::fs::File;
        use std::os::fd::AsFd;
        // What has been printed comes first.
        let mut stdout = io::stdout();
        if let Ok(descriptor) = stdout.flush().and_then(|()| stdout.as_fd().try_clone_to_owned()) {
            return Box::new(File::from(descriptor));
        }
    }
    Box::new(io::stdout())
}
