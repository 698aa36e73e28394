//! Columns as Hugging Face's `datasets` wants them, with the metadata that says what they are.
//!
//! A survey gives each column and member a role, from its marks and its values. The role decides how it is
//! stored, and which feature describes it.

mod features;
mod roles;
mod store;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema, SchemaRef};

use self::roles::{Part, Role};
use crate::meaning::huggingface::KEY;
use crate::nested::Column;
use crate::{Error, Marks, Meaning};

/// Looks at all rows to find what each column is. Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug)]
pub struct HubSurvey {
    schema: SchemaRef,
    columns: Vec<Part>,
}

/// Turns rows into those that are stored. Shared with `tfarrow-dataset`; not a stable interface.
#[derive(Debug)]
pub struct HubLayout {
    columns: Vec<Part>,
    schema: SchemaRef,
    warnings: Vec<String>,
}

impl HubSurvey {
    /// Starts from what the fields of `schema` say that they mean.
    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: Arc::clone(schema), columns: Part::all_of(schema.fields(), "") }
    }

    /// Takes some rows into account.
    pub fn observe(&mut self, rows: &RecordBatch) -> Result<(), Error> {
        self.columns.iter_mut().zip(Column::all_of(rows)).try_for_each(|(part, column)| part.observe(&column))
    }

    /// The layout for the rows that were observed.
    pub fn finish(mut self) -> Result<HubLayout, Error> {
        let mut warnings = Vec::new();
        for part in &mut self.columns {
            part.settle(&mut warnings);
        }
        let empty: Vec<_> = self.schema.fields().iter().map(Column::empty).collect();
        let fields: Fields = store::all(&self.columns, &empty)?.into_iter().map(|own| own.field).collect();
        let metadata = [(KEY.to_owned(), features::metadata(&self.columns, &fields))];
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata.into()));
        Ok(HubLayout { columns: self.columns, schema, warnings })
    }
}

impl HubLayout {
    /// That of the stored rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Where values have kept a column from being what it seems.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The rows as they are stored.
    pub fn store_rows(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        let stored = store::all(&self.columns, &Vec::from_iter(Column::all_of(rows)))?;
        let stored = stored.into_iter().map(|column| column.values).collect();
        let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), stored, &count)?)
    }

    /// A few words for what the column or member at a dotted `path` is, if it is more than its type says.
    pub fn role_of(&self, path: &str) -> Option<String> {
        match &Part::find(&self.columns, path)?.role {
            Role::Images => Some("image".to_owned()),
            Role::Sounds(_) | Role::Samples(_) => Some("audio".to_owned()),
            Role::Labels(names) => Some(format!("class label, of {} classes", names.len())),
            Role::Paths => Some("the paths of those files, stored with them".to_owned()),
            _ => None,
        }
    }
}

/// `schema` with the metadata by which `datasets` knows its class labels. The other meanings would take other types.
pub(super) fn with_label_features(schema: &SchemaRef) -> SchemaRef {
    fn has_labels(marks: &Marks) -> bool {
        matches!(marks.meaning, Some(Meaning::Labels(_))) || marks.members.values().any(has_labels)
    }
    let labelled: Fields =
        schema.fields().iter().filter(|own| has_labels(&Marks::of(own))).cloned().collect();
    if labelled.is_empty() {
        return Arc::clone(schema);
    }
    let mut parts = Part::all_of(&labelled, "");
    for part in &mut parts {
        part.keep_only_labels();
    }
    let mut metadata = schema.metadata().clone();
    metadata.insert(KEY.to_owned(), features::metadata(&parts, &labelled));
    Arc::new(Schema::new_with_metadata(schema.fields().clone(), metadata))
}
