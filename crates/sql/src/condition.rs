//! SQL conditions as the scan's filters, so that `--where` means what `WHERE` means.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, DataFusionError, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use tfarrow_bridge::{rows_without_marks, schema_without_marks};
use tfarrow_dataset::internal::{Bounds, Hints, RowFilter};

use crate::Result;
use crate::functions::image_error;
use crate::syntax::with_deep_stack;

const MOST_SMALL_NODES: usize = 32;

#[derive(Debug)]
pub(crate) struct Condition {
    /// As the user wrote it. Empty for a part of a condition, and for one of a query.
    text: String,
    predicate: Arc<dyn PhysicalExpr>,
    /// The columns that the predicate is evaluated on, and their schema.
    columns: Vec<String>,
    schema: SchemaRef,
    members: Vec<String>,
    hints: Hints,
    /// Whether it could be too deep for an ordinary stack. Getting a larger one costs more than a small batch does.
    is_large: bool,
    /// Made at the first Parquet file, since no other source has bounds.
    pruning: OnceLock<Option<PruningPredicate>>,
}

impl Condition {
    /// This condition as the user's own filter, with its text, the members that it reads, and its parts as hints.
    pub(crate) fn written_as(self, text: &str, members: Vec<String>, hints: Hints) -> Self {
        Self { text: text.to_owned(), members, hints, ..self }
    }

    pub(crate) fn new(
        state: &dyn Session,
        condition: Expr,
        columns: Vec<String>,
        table: &Schema,
    ) -> Result<Self> {
        let plan =
            |schema| state.create_physical_expr(unnormalize_col(condition), &DFSchema::try_from(schema)?);
        Self::planned(columns, table, plan)
    }

    /// A filter that an operator makes as it runs.
    pub(crate) fn changing(filter: &Arc<dyn PhysicalExpr>, table: &Schema) -> Result<Self> {
        let columns: BTreeSet<_> =
            collect_columns(filter).iter().map(|column| column.name().to_owned()).collect();
        Self::planned(columns.into_iter().collect(), table, |schema| {
            reassign_expr_columns(Arc::clone(filter), &schema)
        })
    }

    /// `plan` gives the predicate for the schema of just `columns`.
    fn planned(
        columns: Vec<String>,
        table: &Schema,
        plan: impl FnOnce(SchemaRef) -> Result<Arc<dyn PhysicalExpr>, DataFusionError>,
    ) -> Result<Self> {
        let positions = columns.iter().map(|name| table.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let schema = schema_without_marks(&Arc::new(table.project(&positions)?));
        let predicate = plan(Arc::clone(&schema))?;
        let mut nodes = 0..;
        let is_large = predicate.exists(|_| Ok(nodes.next() >= Some(MOST_SMALL_NODES)))?;
        Ok(Self {
            text: String::new(),
            predicate,
            columns,
            schema,
            members: Vec::new(),
            hints: Vec::new(),
            is_large,
            pruning: OnceLock::new(),
        })
    }

    pub(crate) fn data_type(&self) -> Result<DataType> {
        Ok(self.predicate.data_type(&self.schema)?)
    }

    /// The value of its expression for each of `rows`, which have just its columns.
    pub(crate) fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let rows = &rows_without_marks(rows)?;
        let evaluate = || self.predicate.evaluate(rows);
        Ok(if self.is_large { with_deep_stack(evaluate) } else { evaluate() }?.into_array(rows.num_rows())?)
    }
}

/// Those of `conditions` that can be hints for a scan of `table`. Leaving one out only costs work.
pub(crate) fn hints(state: &dyn Session, conditions: &[Expr], table: &Schema) -> Hints {
    let hint = |condition: &Expr| Condition::new(state, condition.clone(), columns_in(condition), table).ok();
    // The rows that pass a hint are tested again, which would decode their images twice.
    let is_fit = |condition: &&Expr| !condition.is_volatile() && !image_error::is_called_in(condition);
    conditions.iter().filter(is_fit).filter_map(hint).map(|hint| Arc::new(hint) as _).collect()
}

pub(crate) fn columns_in(condition: &Expr) -> Vec<String> {
    let names: BTreeSet<_> = condition.column_refs().into_iter().map(|column| &column.name).collect();
    names.into_iter().cloned().collect()
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.text.is_empty() { write!(f, "{}", self.predicate) } else { f.write_str(&self.text) }
    }
}

impl RowFilter for Condition {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn members(&self) -> &[String] {
        &self.members
    }

    fn is_volatile(&self) -> bool {
        is_volatile(&self.predicate)
    }

    fn mask(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        Ok(as_boolean_array(&self.evaluate(rows)?)?.clone())
    }

    fn hints(&self) -> Hints {
        self.hints.clone()
    }

    fn may_pass(&self, groups: &dyn Bounds) -> Option<Vec<bool>> {
        let build = || {
            let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema));
            builder.try_build(Arc::clone(&self.predicate)).ok()
        };
        with_deep_stack(|| self.pruning.get_or_init(build).as_ref()?.prune(&Statistics(groups)).ok())
    }
}

/// Bounds as DataFusion takes them.
struct Statistics<'a>(&'a dyn Bounds);

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.0.least(&column.name)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.0.greatest(&column.name)
    }

    fn num_containers(&self) -> usize {
        self.0.rows().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.0.nulls(&column.name)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(self.0.rows())
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
