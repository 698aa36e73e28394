//! Rows that a caller has in an Arrow stream, such as a frame. They can be read once.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatchReader;
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::{dictionaries, periods};

use super::columnar::{by_name, huggingface};
use super::{Opened, Part, ReadEvents, Reader, Source, SourceRecipe, Wanted};
use crate::store::{InputFile, Location};
use crate::{Error, Result, lock};

struct ArrowStream {
    schema: SchemaRef,
    /// Whether Hugging Face's features have made other columns of those in the stream.
    is_translated: bool,
    unread: Mutex<Option<Box<dyn RecordBatchReader + Send>>>,
}

pub(super) fn open(rows: Box<dyn RecordBatchReader + Send>) -> Opened {
    let stored = dictionaries::with_wide_keys(&periods::text_schema(&rows.schema()));
    let columns = huggingface::columns(&stored, None, &[]);
    let is_translated = columns != *stored.fields();
    let schema = if is_translated { Arc::new(Schema::new(columns)) } else { stored };
    let part = InputFile::new("a table".into(), PathBuf::new(), 0, Location::Nowhere);
    Opened {
        source: Arc::new(ArrowStream { schema, is_translated, unread: Mutex::new(Some(rows)) }),
        files: vec![Arc::new(part)],
    }
}

impl Source for ArrowStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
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
        f.debug_struct("ArrowStream").field("schema", &self.schema).finish_non_exhaustive()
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
        let schema = Arc::clone(&self.stream.schema);
        let is_translated = self.stream.is_translated;
        let Wanted { columns, monitor, .. } = self.wanted.clone();
        Ok(part.of_batches(rows.map(move |batch| {
            monitor.check_cancelled()?;
            let batch = periods::as_text(batch?)?;
            if is_translated {
                return by_name::arrange(&batch, &Arc::new(schema.project(&columns)?), &monitor);
            }
            Ok(dictionaries::cast_batch(&batch, &schema)?.project(&columns)?)
        })))
    }
}
