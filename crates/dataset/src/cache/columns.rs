//! The values of one column as a Parquet file, and back.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use tfarrow_bridge::Layout;

use super::key::digest;

/// A column of a table, with how it is decoded. An entry serves it only if it was decoded in just that way.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    field: FieldRef,
    digest: u64,
}

impl Column {
    /// The column at `position` of `layout`. One that is narrowed to some members is another column.
    pub(crate) fn of(layout: &Layout, position: usize) -> Self {
        let field = Arc::clone(&layout.schema().fields()[position]);
        let described = serde_json::to_string(&layout.describe(position)).unwrap_or_default();
        let type_name = tfarrow_bridge::type_name(field.data_type());
        Self { digest: digest(&(layout.record_kind().word(), described, type_name)), field }
    }

    pub(crate) fn field(&self) -> &FieldRef {
        &self.field
    }

    /// Stands for the kind of the records, the column's source in them, and its type.
    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    /// The `rows` values in `parquet`, with exactly the column's type.
    pub(super) fn decode(&self, parquet: Bytes, rows: usize) -> Option<ArrayRef> {
        let schema = Arc::new(Schema::new([Arc::clone(&self.field)]));
        let options = ArrowReaderOptions::new().with_schema(schema);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(parquet, options).ok()?;
        let batch = builder.with_batch_size(rows).build().ok()?.next()?.ok()?;
        let values = batch.columns().first()?;
        (values.len() == rows && values.data_type() == self.field.data_type()).then(|| Arc::clone(values))
    }
}
