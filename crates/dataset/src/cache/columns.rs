//! The values of one column as a Parquet file, and back.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use tfarrow_bridge::{Layout, plain_parquet};

use super::PlainFeature;
use super::format::StoredColumn;
use super::key::digest;
use crate::Result;

/// Columns whose mean value takes up to this much memory are cached unless the user chooses.
const SMALL_BYTES: u64 = 512;

pub(crate) fn is_small(bytes_per_row: u64) -> bool {
    bytes_per_row <= SMALL_BYTES
}

/// A column of a table, with how it is decoded.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    field: FieldRef,
    digest: u64,
    feature: Option<PlainFeature>,
}

impl Column {
    /// The column at `position` of `layout`. One that is narrowed to some members is another column.
    pub(crate) fn of(layout: &Layout, position: usize) -> Self {
        let field = Arc::clone(&layout.schema().fields()[position]);
        let described = layout.describe(position);
        let feature = PlainFeature::of(layout, &described);
        let described = serde_json::to_string(&described).unwrap_or_default();
        let type_name = tfarrow_bridge::type_name(field.data_type());
        Self { digest: digest(&(layout.record_kind().word(), described, type_name)), field, feature }
    }

    /// The column that an entry has, if that is a plain feature of one kind.
    pub(super) fn of_stored(stored: &StoredColumn) -> Option<Self> {
        let field = Arc::new(Field::new(&stored.name, stored.plain_type?.data_type(), true));
        Some(Self { field, digest: stored.digest, feature: stored.feature.clone() })
    }

    /// Where its values are in the records, if it is a feature as it is stored.
    pub(crate) fn feature(&self) -> Option<&PlainFeature> {
        self.feature.as_ref()
    }

    pub(crate) fn field(&self) -> &FieldRef {
        &self.field
    }

    /// Stands for the kind of the records, the column's source in them, and its type.
    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    /// Whether its values come back from Parquet as they were.
    pub(crate) fn can_be_stored(&self) -> bool {
        let data_type = self.field.data_type();
        if data_type.is_primitive() || data_type.is_string() || data_type.is_binary() {
            return true;
        }
        // Parquet keeps of a dictionary only the values that are used, and has no leaf for what is always empty.
        let is_lost = |data_type: &DataType| match data_type {
            DataType::Dictionary(..) | DataType::Union(..) | DataType::FixedSizeList(_, 0) => true,
            DataType::Struct(members) => members.is_empty(),
            _ => false,
        };
        if self.schema().flattened_fields().iter().any(|field| is_lost(field.data_type())) {
            return false;
        }
        let trial = self.encode([&new_null_array(data_type, 1)]);
        trial.is_ok_and(|parquet| self.decode(parquet.into(), 1).is_some())
    }

    /// One Parquet file with all of `parts`.
    pub(super) fn encode<'a>(&self, parts: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Vec<u8>> {
        let schema = self.schema();
        let batch = |values: &ArrayRef| RecordBatch::try_new(Arc::clone(&schema), vec![Arc::clone(values)]);
        let batches = parts.into_iter().map(batch).collect::<Result<Vec<_>, _>>()?;
        plain_parquet(&schema, &batches).map_err(|error| std::io::Error::other(error).into())
    }

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![self.field.as_ref().clone().with_nullable(true)]))
    }

    /// The `rows` values in `parquet`, with exactly the column's type.
    pub(super) fn decode(&self, parquet: Bytes, rows: usize) -> Option<ArrayRef> {
        let options = ArrowReaderOptions::new().with_schema(self.schema());
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(parquet, options).ok()?;
        let batch = builder.with_batch_size(rows).build().ok()?.next()?.ok()?;
        let values = batch.columns().first()?;
        (values.len() == rows && values.data_type() == self.field.data_type()).then(|| Arc::clone(values))
    }
}
