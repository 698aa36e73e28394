//! Decides which columns of a result may say that their categories are ordered.
//!
//! The mark is on a field, and outlives what makes it false: inputs may have different categories, and a shuffle
//! or an expression merges those in any order.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use tfarrow_bridge::dictionaries;

use crate::plan::{Columns, Step};
use crate::{Input, Plan, Selection, Session};

impl Session {
    /// The `schema` of `batches`, which are all the rows of `plan`. A column stays ordered only if they all have
    /// the categories that it has in the input. Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn with_true_orders(&self, plan: &Plan, schema: &Schema, batches: &[RecordBatch]) -> SchemaRef {
        let table = plan.table();
        let is_ordered = |field: &Field| field.dict_is_ordered() == Some(true);
        let is_ordered_input = |field: &Field| {
            is_ordered(field) && table.schema.field_with_name(field.name()).is_ok_and(is_ordered)
        };
        let names = schema.fields().iter().filter(|field| is_ordered_input(field)).map(|field| field.name());
        let first_row = self.first_stored_row(plan, names.cloned().collect());
        let has_input_order = |position: usize, name: &str| {
            let Some(stored) = first_row.as_ref().and_then(|row| row.column_by_name(name)) else {
                return false;
            };
            let wanted = stored.as_any_dictionary().values();
            batches.iter().all(|batch| {
                let own = batch.column(position).as_any_dictionary().values();
                own.is_empty() || own == wanted
            })
        };
        let unordered = dictionaries::unordered(schema);
        let fields = unordered.fields().iter().enumerate().map(|(position, field)| {
            Field::clone(field).with_dict_is_ordered(has_input_order(position, field.name()))
        });
        Arc::new(Schema::new_with_metadata(fields.collect::<Fields>(), schema.metadata().clone()))
    }

    /// These columns of the input's first row, before any step. `None` if it cannot be read again.
    fn first_stored_row(&self, plan: &Plan, columns: Vec<String>) -> Option<RecordBatch> {
        if columns.is_empty() || !plan.table().can_be_read_twice() {
            return None;
        }
        let stored = self.plan_of(Arc::clone(plan.table()));
        let input = Input::from(&stored).then([Step::Limit(1), Step::Project(Columns::Exactly(columns))]);
        self.read(input, &Selection::default(), |mut batches| batches.next().transpose()).ok()?
    }
}
