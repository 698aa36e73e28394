//! Rows that a caller has in an Arrow stream, such as a frame. They can be read once.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::{dictionaries, periods};

use super::columnar::{by_name, huggingface};
use super::{Opened, Part, ReadEvents, Reader, Source, SourceRecipe, Wanted};
use crate::store::{InputFile, Location};
use crate::{Error, Monitor, Result, lock};

/// The columns that a caller's Arrow data is read as, wherever it comes in.
#[derive(Debug, Clone)]
pub struct StreamColumns {
    schema: SchemaRef,
    /// Whether Hugging Face's features have made other columns of those in the stream.
    is_translated: bool,
}

impl StreamColumns {
    /// Those of a stream that has the schema `given`.
    pub fn new(given: &SchemaRef) -> Self {
        let stored = dictionaries::with_wide_keys(&periods::text_schema(given));
        let columns = huggingface::columns(&stored, None, &[]);
        let is_translated = columns != *stored.fields();
        let schema = if is_translated { Arc::new(Schema::new(columns)) } else { stored };
        Self { schema, is_translated }
    }

    /// That of the batches that [`read`](Self::read) gives.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A batch of the stream, with these columns.
    pub fn read(&self, batch: RecordBatch, monitor: &Monitor) -> Result<RecordBatch> {
        self.read_some(batch, &Vec::from_iter(0..self.schema.fields().len()), monitor)
    }

    fn read_some(&self, batch: RecordBatch, columns: &[usize], monitor: &Monitor) -> Result<RecordBatch> {
        monitor.check_cancelled()?;
        let batch = periods::as_text(batch)?;
        if self.is_translated {
            return by_name::arrange(&batch, &Arc::new(self.schema.project(columns)?), monitor);
        }
        Ok(dictionaries::cast_batch(&batch, &self.schema)?.project(columns)?)
    }
}

struct ArrowStream {
    columns: StreamColumns,
    unread: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
}

pub(super) fn open(rows: Box<dyn RecordBatchReader + Send>) -> Opened {
    let columns = StreamColumns::new(&rows.schema());
    let part = InputFile::new("a table".into(), PathBuf::new(), 0, Location::Nowhere);
    Opened {
        source: Arc::new(ArrowStream { columns, unread: Mutex::new(Some(rows)) }),
        files: vec![Arc::new(part)],
    }
}

impl Source for ArrowStream {
    fn schema(&self) -> &SchemaRef {
        self.columns.schema()
    }

    fn format(&self) -> &'static str {
        "arrow"
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        Ok(Box::new(StreamReader { stream: self, wanted }))
    }

    fn recipe(&self) -> Option<SourceRecipe> {
        None
    }

    fn can_travel(&self) -> bool {
        false
    }

    fn has_files(&self) -> bool {
        false
    }
}

impl fmt::Debug for ArrowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowStream").field("columns", &self.columns).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct StreamReader {
    stream: Arc<ArrowStream>,
    wanted: Wanted,
}

impl Reader for StreamReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        let rows =
            lock(&self.stream.unread).take().ok_or_else(|| Error::usage("a stream can be read only once"))?;
        let all = self.stream.columns.clone();
        let Wanted { columns, monitor, .. } = self.wanted.clone();
        Ok(part.of_batches(rows.map(move |batch| all.read_some(batch?, &columns, &monitor))))
    }
}
