//! Digests of rows, which are equal for a row that is about to be written and for that row in a file of the output.
//!
//! Parquet and Arrow give every value back. Other formats are compared by the columns that they give back.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, RecordBatch, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float32Type};
use tfarrow_bridge::nested::{fields_by_name, inside_lists};
use tfarrow_bridge::{Format, RecordKind, hash_rows};

use super::Writer;
use crate::exec::stream_locally;
use crate::find::Found;
use crate::plan::{Pipeline, Plan};
use crate::source::{BatchIter, Opener};
use crate::store::InputFile;
use crate::{Infer, ReadOptions, Result};

/// The columns that two sides are compared by.
#[derive(Clone, PartialEq)]
pub(crate) enum Compared {
    /// The first, which has the bytes of copied records.
    Payload,
    Named(Vec<(String, Form)>),
}

/// What a value is turned into before it is hashed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    AsItIs,
    /// Without the guard against formulas, and NULL if it is empty, as CSV gives it back.
    Text,
    /// As records store it, and NULL if it is not finite, as JSON gives it back.
    Float32,
}

impl Form {
    /// `None` if `format` may give back another value than it was given.
    fn of(new: &DataType, old: &DataType, format: Format) -> Option<Self> {
        use DataType::{Binary, BinaryView, Float32, Float64, LargeBinary};
        if matches!(format, Format::Parquet | Format::Arrow | Format::ArrowStream) {
            return hash_rows(&[new_empty_array(new), new_empty_array(old)], 0)
                .is_ok()
                .then_some(Self::AsItIs);
        }
        let is_bytes =
            |kind: &DataType| kind.is_string() || matches!(kind, Binary | LargeBinary | BinaryView);
        let is_whole = |kind: &DataType| kind.is_integer() || *kind == DataType::Boolean;
        let is_flat = !new.is_nested() && !old.is_nested();
        let (_, new_leaf) = inside_lists(new);
        let (_, old_leaf) = inside_lists(old);
        match (new_leaf, old_leaf) {
            (new, old) if is_whole(new) && is_whole(old) => Some(Self::AsItIs),
            (new, old) if format.holds_records() && is_bytes(new) && is_bytes(old) => Some(Self::AsItIs),
            (Float32, Float32) if format.holds_records() => Some(Self::AsItIs),
            (Float32 | Float64, old) if is_flat && old.is_floating() => Some(Self::Float32),
            (new, old) if is_flat && new.is_string() && old.is_string() => Some(Self::Text),
            _ => None,
        }
    }

    fn apply(self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::AsItIs => Arc::clone(values),
            Self::Text => {
                let texts = cast(values, &DataType::LargeUtf8)?;
                let bare = texts.as_string::<i64>().iter().map(|text| Some(text?.trim_start_matches('\'')));
                Arc::new(bare.map(|text| text.filter(|text| !text.is_empty())).collect::<LargeStringArray>())
            }
            Self::Float32 => {
                let numbers = cast(values, &DataType::Float32)?;
                let finite = |number: f32| number.is_finite().then_some(number);
                Arc::new(numbers.as_primitive::<Float32Type>().unary_opt::<_, Float32Type>(finite))
            }
        })
    }
}

impl Compared {
    /// One for each row of `batch`.
    pub(crate) fn digests(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let mut columns = Vec::new();
        match self {
            Self::Payload => columns.extend(batch.columns().first().cloned()),
            Self::Named(names) => {
                let schema = batch.schema_ref();
                let numbered = schema.fields().iter().enumerate();
                let positions: HashMap<_, _> =
                    numbered.rev().map(|(nth, field)| (field.name(), nth)).collect();
                for (name, form) in names {
                    let position = positions.get(name).copied().map_or_else(|| schema.index_of(name), Ok)?;
                    columns.push(form.apply(batch.column(position))?);
                }
            }
        }
        Ok(hash_rows(&columns, batch.num_rows())?.values().iter().map(|&hash| hash as u64).collect())
    }
}

/// Files of the output's folder, opened to be compared with a writer's rows.
pub(crate) struct EarlierRows {
    pub(crate) compared: Compared,
    /// The writer's columns that the files do not have.
    pub(crate) lacking: Vec<String>,
    /// Whether the files have a column that the writer does not.
    pub(super) has_other_columns: bool,
    pub(crate) batches: BatchIter,
}

/// Whether the values of `--partition-by` count as a part of each row.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    Compared,
    Ignored,
}

impl Writer {
    /// Opens `files`, which were listed in the output's folder.
    pub(crate) fn read_earlier(&self, files: &[InputFile], keys: Keys, infer: Infer) -> Result<EarlierRows> {
        let format = self.format();
        let record = if self.copies_records() { RecordKind::Raw } else { RecordKind::Auto };
        let options = ReadOptions { record, infer, ..ReadOptions::default() };
        let root = files.first().and_then(|file| file.path.ancestors().nth(file.relative.iter().count()));
        let found = Found {
            files: files.iter().cloned().map(Arc::new).collect(),
            format: Some(format).filter(|format| !format.holds_records()),
            media: None,
            root: root.map(Path::to_owned).unwrap_or_default(),
            missing: Vec::new(),
        };
        // An opener of its own, since the notices about these files are not about the run.
        let table = Opener::new(1, None, true).open_found(found, &options)?;
        let plan = Plan::new(Arc::clone(&table), None);
        let batches = stream_locally(Pipeline::new(&plan, plan.demand_all())?, 1);
        if self.copies_records() {
            let compared = Compared::Payload;
            return Ok(EarlierRows { compared, lacking: Vec::new(), has_other_columns: false, batches });
        }

        let key_names: Vec<_> = self.keys.iter().map(|&key| self.batch_schema.field(key).name()).collect();
        let stored = table.source.schema().fields();
        let stored_by_name = fields_by_name(stored);
        let mut names = Vec::new();
        let mut lacking = Vec::new();
        for field in self.schema.fields().iter().filter(|field| !key_names.contains(&field.name())) {
            match stored_by_name.get(field.name().as_str()) {
                Some(old) => {
                    let form = Form::of(field.data_type(), old.data_type(), format);
                    names.extend(form.map(|form| (field.name().clone(), form)));
                }
                // Records have a feature for each member of a struct.
                None if format.holds_records() && inside_lists(field.data_type()).1.is_nested() => {}
                None => lacking.push(field.name().clone()),
            }
        }
        if keys == Keys::Compared {
            let known = key_names.iter().filter(|name| table.schema.fields().find(name).is_some());
            names.extend(known.map(|name| (name.to_string(), Form::Text)));
        }
        let own_by_name = fields_by_name(self.batch_schema.fields());
        let is_other = |field: &FieldRef| !own_by_name.contains_key(field.name().as_str());
        let has_other_columns = stored.iter().any(is_other);
        Ok(EarlierRows { compared: Compared::Named(names), lacking, has_other_columns, batches })
    }
}

/// Whether a column has anything but NULL and empty lists, which a file may leave out.
pub(crate) fn has_values(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::List(_) => has_values(column.as_list::<i32>().values()),
        DataType::LargeList(_) => has_values(column.as_list::<i64>().values()),
        _ => column.logical_null_count() < column.len(),
    }
}
