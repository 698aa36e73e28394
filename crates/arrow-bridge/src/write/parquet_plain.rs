//! A Parquet file that costs the least to write and to read: one row group of plain, uncompressed pages.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::parquet_columns::FieldGroup;

/// The file does not say which Arrow types it had, so its reader must be given `schema`.
/// Shared with `tfarrow-dataset`; not a stable interface.
pub fn plain_parquet(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::UNCOMPRESSED)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
        .build();
    let properties = Arc::new(properties);
    let mut encoders = FieldGroup::new(0, schema.fields(), &properties)?.open(0)?;
    for batch in batches {
        encoders.encode(batch)?;
    }
    // The rest is room for the pages' headers and the footer, so that the bytes need not move.
    let capacity = encoders.size() + encoders.size() / 16 + 1024;
    let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    let mut writer = SerializedFileWriter::new(Vec::with_capacity(capacity), root, properties)?;
    let mut group = writer.next_row_group()?;
    for chunk in encoders.close()? {
        chunk.append_to(&mut group)?;
    }
    group.close()?;
    writer.into_inner()
}
