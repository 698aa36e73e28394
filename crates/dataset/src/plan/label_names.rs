//! Makes the column `LABEL_name` again when its label has been set.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeStringArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use tfarrow_bridge::nested::{Column, Items, inside_lists, leaf_of, list_levels};

use super::Formula;
use crate::Result;

/// The class names of a label, which is a column or a member of one.
#[derive(Debug)]
pub(super) struct LabelNames {
    /// The name of that column, alone.
    columns: Vec<String>,
    /// From the column to the label.
    path: Vec<String>,
    classes: Vec<String>,
    text_type: DataType,
    field: FieldRef,
    lists: usize,
    member_field: FieldRef,
}

/// The one of `siblings` that spells out `label`. Reading adds a `_` for each feature that has taken its name.
pub(super) fn find<'a>(label: &str, siblings: &'a [FieldRef]) -> Option<&'a FieldRef> {
    let usual = format!("{label}_name");
    let candidates = siblings.iter().filter(|field| field.name().trim_end_matches('_') == usual);
    candidates.max_by_key(|field| field.name().len()).filter(|field| {
        let (_, leaf) = inside_lists(field.data_type());
        leaf.is_string()
    })
}

fn spell(label: &Column, classes: &[String], text_type: &DataType) -> Result<Column> {
    if let Some(Items { offsets, column }) = label.items()? {
        return Ok(label.with_items(offsets, spell(&column, classes, text_type)?)?);
    }
    let indices = cast(&label.values, &DataType::Int64)?;
    let name_of = |index: Option<i64>| Some(classes.get(usize::try_from(index?).ok()?)?.as_str());
    let names: LargeStringArray = indices.as_primitive::<Int64Type>().iter().map(name_of).collect();
    Ok(label.with_values(cast(&names, text_type)?))
}

impl LabelNames {
    /// For the label at `path` in `column`, which lies in so many `lists` of structs. `old` had its names so far.
    pub(super) fn new(
        column: &FieldRef,
        path: &[String],
        lists: usize,
        classes: Vec<String>,
        old: &Field,
    ) -> Result<Self> {
        let text_type = leaf_of(old.data_type()).clone();
        let names = spell(&Column::empty(column).at(path)?, &classes, &text_type)?.values;
        let field_of = |data_type: &DataType| Arc::new(Field::new(old.name(), data_type.clone(), true));
        let member_type = list_levels(names.data_type()).nth(lists);
        let member_field = field_of(member_type.unwrap_or(&text_type));
        Ok(Self {
            columns: vec![column.name().clone()],
            path: path.to_vec(),
            classes,
            text_type,
            field: field_of(names.data_type()),
            lists,
            member_field,
        })
    }
}

impl fmt::Display for LabelNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the class names of {}", [self.columns.as_slice(), &self.path].concat().join("."))
    }
}

impl Formula for LabelNames {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn field(&self) -> &FieldRef {
        &self.field
    }

    fn lists(&self) -> usize {
        self.lists
    }

    fn member_field(&self) -> &FieldRef {
        &self.member_field
    }

    fn is_volatile(&self) -> bool {
        false
    }

    fn compute(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let label = Column::new(&rows.schema_ref().fields()[0], rows.column(0)).at(&self.path)?;
        Ok(spell(&label, &self.classes, &self.text_type)?.values)
    }
}
