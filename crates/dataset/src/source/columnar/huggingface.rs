//! Reads the columns of Hugging Face's files as what their features say that they are.
//!
//! The features decide the table's schema. A reader needs only that schema and a file's own types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use serde_json::Value;
use tfarrow_bridge::Details;
use tfarrow_bridge::huggingface::{features_in, holds_files, translate};
use tfarrow_bridge::nested::{Column, members_of};

use crate::Monitor;

/// The columns that a file is read as. What is `declared` beside the file overrides its own features.
/// `pathless` are the columns that are known to have no paths.
pub(in crate::source) fn columns(stored: &Schema, declared: Option<&Value>, pathless: &[String]) -> Fields {
    let mut features = features_in(stored).unwrap_or_default();
    for (name, feature) in declared.and_then(Value::as_object).into_iter().flatten() {
        if !feature.is_null() {
            features[name] = feature.clone();
        }
    }
    if features.is_null() {
        return stored.fields().clone();
    }
    translate(stored.fields(), &features, &|name| !pathless.iter().any(|own| own == name))
}

/// The columns of a Parquet file that have members named `path`, all of which are NULL by its statistics.
pub(super) fn pathless(file: &ParquetMetaData) -> Vec<String> {
    let is_empty = |chunk: &ColumnChunkMetaData| {
        let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
        nulls.unwrap_or(0) == chunk.num_values().unsigned_abs()
    };
    let mut empty = Vec::new();
    let mut filled = Vec::new();
    for (leaf, column) in file.file_metadata().schema_descr().columns().iter().enumerate() {
        let [root, .., last] = column.path().parts() else { continue };
        if last == "path" {
            let has_none =
                file.row_groups().iter().all(|group| group.columns().get(leaf).is_some_and(is_empty));
            if has_none { &mut empty } else { &mut filled }.push(root.clone());
        }
    }
    empty.retain(|root| !filled.contains(root));
    empty
}

/// If `wanted` holds the paths of files that are stored among `own`, the name of those files' field.
pub(super) fn source_of_paths(wanted: &Field, own: &Fields) -> Option<String> {
    let is_stored = |name: &String| own.find(name).is_some_and(|(_, files)| holds_files(files.data_type()));
    Details::of(wanted).path_of.filter(is_stored)
}

/// Lists of lists as one list for each row.
pub(super) fn flattened(lists: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field = Arc::new(Field::new_list_field(lists.data_type().clone(), true));
    let (levels, values) =
        Column::new(&field, lists).flatten().map_err(|error| ArrowError::CastError(error.to_string()))?;
    let innermost = |row: usize| levels.iter().fold(row as i64, |start, offsets| offsets[start as usize]);
    let offsets = OffsetBuffer::new((0..=lists.len()).map(innermost).collect());
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(LargeListArray::try_new(item, offsets, values, lists.nulls().cloned())?))
}

/// Warns of the rows of `stored` that only name a file, since such a file is NULL among the `wanted` columns.
pub(super) fn warn_of_bare_paths(stored: &RecordBatch, wanted: &SchemaRef, monitor: &Monitor) {
    for column in Column::all_of(stored).filter(|column| has_files(&column.field)) {
        let name = column.field.name();
        if wanted.field_with_name(name).is_ok_and(|wanted| has_bare_paths(&column, wanted)) {
            monitor.warn(format!(
                "{name:?} has files that are stored only by their paths: they read as NULL, with the path \
                 in the field that ends in `_path`"
            ));
        }
    }
}

fn has_files(field: &Arc<Field>) -> bool {
    holds_files(field.data_type()) || members_of(field.data_type()).iter().any(has_files)
}

fn has_bare_paths(stored: &Column, wanted: &Field) -> bool {
    let members = members_of(wanted.data_type());
    if !members.is_empty() || !holds_files(stored.field.data_type()) {
        let has_some =
            |member: &Arc<Field>| stored.member(member.name()).is_ok_and(|own| has_bare_paths(&own, member));
        return members.iter().any(has_some);
    }
    let Ok((_, files)) = stored.flatten() else { return false };
    let Some(files) = files.as_struct_opt() else { return false };
    let absent = |name| files.column_by_name(name).and_then(|member| member.logical_nulls());
    let Some(without_bytes) = absent("bytes") else { return false };
    let without_path = absent("path");
    let has_path =
        |row: usize| files.is_valid(row) && without_path.as_ref().is_none_or(|own| own.is_valid(row));
    (!without_bytes.inner()).set_indices().any(has_path)
}
