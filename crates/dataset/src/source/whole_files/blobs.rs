//! SQL's `read_blob`, with DuckDB's columns.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema};

use super::{Columns, WholeFiles, bundle};
use crate::Result;
use crate::find::blobs;
use crate::source::{Opened, Opening};
use crate::store::InputFile;

const CONTENT: usize = 1;

pub(in crate::source) fn open(inputs: &[PathBuf], opening: &Opening<'_>) -> Result<Opened> {
    let files = blobs::list(inputs, opening.options, opening.monitor)?;
    let names = LargeStringArray::from_iter_values(files.iter().map(|file| file.name().to_string()));
    let sizes = Int64Array::from_iter_values(files.iter().map(|file| file.size as i64));
    let times: TimestampMicrosecondArray = files.iter().map(modified_micros).collect();
    let listing = RecordBatch::try_from_iter_with_nullable([
        ("filename", Arc::new(names) as ArrayRef, true),
        ("size", Arc::new(sizes), true),
        ("last_modified", Arc::new(times.with_timezone("UTC")), true),
    ])?;
    let mut fields = listing.schema_ref().fields().to_vec();
    fields.insert(CONTENT, Arc::new(Field::new("content", DataType::LargeBinary, true)));
    let schema = Arc::new(Schema::new(fields));
    let columns = Columns { schema, content: CONTENT, is_media: false, typed: Vec::new() };
    let files = bundle(files, Path::new(""), |_| PathBuf::new());
    Ok(Opened { source: Arc::new(WholeFiles::new(columns, listing, &files)), files })
}

fn modified_micros(file: &InputFile) -> Option<i64> {
    file.modified_at()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_micros().try_into().ok()
}
