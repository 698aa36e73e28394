//! The outcome of inference.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use crate::column::marks;
use crate::kinds::example::Oddity;
use crate::kinds::{Columns, Remarks};
use crate::{ColumnInfo, Marks, Members, RecordKind};

/// The columns of a data set, and how records become rows of them.
#[derive(Debug, Clone)]
pub struct Layout {
    record_kind: RecordKind,
    record_name: String,
    pub(crate) columns: Arc<dyn Columns>,
    schema: SchemaRef,
    /// What is declared of the columns, as the members of one.
    declared: Arc<Marks>,
    remarks: Remarks,
    records: u64,
}

impl Layout {
    pub(crate) fn new(
        record_kind: RecordKind,
        record_name: &str,
        columns: Arc<dyn Columns>,
        declared: Arc<Marks>,
        remarks: Remarks,
        records: u64,
    ) -> Self {
        let mut fields = columns.fields();
        let described: Vec<_> = (0..fields.len()).map(|column| columns.describe(column)).collect();
        marks::put(&mut fields, &described);
        for field in &mut fields {
            if let Some(marks) = declared.members.get(field.name()) {
                *field = marks.put(field);
            }
        }
        let schema = Arc::new(Schema::new(fields));
        Self { record_kind, record_name: record_name.to_owned(), columns, schema, declared, remarks, records }
    }

    /// What the records are. Never [`RecordKind::Auto`].
    pub fn record_kind(&self) -> RecordKind {
        self.record_kind
    }

    /// The name of their kind in prose, or the full name of their message.
    pub fn record_name(&self) -> &str {
        &self.record_name
    }

    /// The columns. Features are sorted by name, unless a schema file orders them. A field's metadata
    /// says if it is a feature list, the examples of a ranking list, or the whole record.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A column as a schema file has it.
    pub fn describe(&self, column: usize) -> ColumnInfo {
        self.columns.describe(column).meaning_as(self.schema.field(column))
    }

    /// Whether observing more records could change the columns.
    pub fn depends_on_sample(&self) -> bool {
        self.columns.depends_on_sample()
    }

    /// The choices that were made and that a user may not expect.
    pub fn warnings(&self) -> &[String] {
        &self.remarks.warnings
    }

    /// What else a user should know.
    pub fn notes(&self) -> &[String] {
        &self.remarks.notes
    }

    /// The features that were observed and that the pinned schema does not list.
    pub fn left_out(&self) -> &[String] {
        &self.remarks.left_out
    }

    /// The features whose type a few records have changed. Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn oddities(&self) -> &[Oddity] {
        &self.remarks.oddities
    }

    /// Whether a type that was declared for `feature` has found that feature.
    pub fn has_typed(&self, feature: &str) -> bool {
        self.remarks.typed.contains(feature)
    }

    /// Whether `feature` was seen with an empty list, which a scalar column cannot tell from none.
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn has_empty_lists(&self, feature: &str) -> bool {
        self.remarks.sometimes_empty.contains(feature)
    }

    /// Whether [narrowing](Self::narrowed) may do more than leave members out. A TFDS sequence is NULL where a
    /// record lacks the first member that is decoded. Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn narrowing_may_change_nulls(&self) -> bool {
        self.remarks.lacks_described_list
    }

    /// This layout with only `members` in its structs, if that leaves any out.
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn narrowed(&self, members: &Members) -> Option<Self> {
        let columns = self.columns.narrowed(members)?;
        let remarks = self.remarks.clone();
        let declared = Arc::clone(&self.declared);
        let narrowed =
            Self::new(self.record_kind, &self.record_name, columns, declared, remarks, self.records);
        (narrowed.schema != self.schema).then_some(narrowed)
    }

    /// About how much memory one row of a column takes.
    pub fn bytes_per_row(&self, column: usize) -> u64 {
        self.columns.observed_bytes(column) / self.records.max(1) + 8
    }
}
