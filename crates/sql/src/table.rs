//! A data set's table as a DataFusion table.

use std::ops::Deref;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tfarrow_bridge::schema_without_marks;
use tfarrow_dataset::internal::{Demand, Pipeline};

use crate::condition::{columns_in, hints};
use crate::{Plan, scan};

/// TFRecord files as a DataFusion table.
///
/// Projections and limits are pushed down, files are read on all cores, and filters on
/// `key=value` folders leave files unopened. Its fields do not say what they [mean](crate::Meaning), since
/// DataFusion would take that for a part of their types. A [`Session`](crate::Session) marks its results.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use tfarrow_sql::{ReadOptions, TfRecordTable, datafusion::prelude::SessionContext};
/// let table = TfRecordTable::open(["data/train-*"], &ReadOptions::default())?;
/// SessionContext::new().register_table("train", Arc::new(table))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct TfRecordTable {
    pub(crate) plan: Plan,
    /// For a query that has to fail at a feature that the sample missed, whichever columns it reads.
    pub(crate) fails_on_new_feature: bool,
}

impl From<Plan> for TfRecordTable {
    fn from(plan: Plan) -> Self {
        Self { plan, fails_on_new_feature: false }
    }
}

impl Deref for TfRecordTable {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

#[async_trait]
impl TableProvider for TfRecordTable {
    fn schema(&self) -> SchemaRef {
        schema_without_marks(self.plan.schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if !filter.is_volatile() && self.plan.takes_hint(&columns_in(filter)) {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let schema = self.plan.schema();
        let mut demand =
            Demand::of_columns(projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect()));
        demand.wants_new_features = self.fails_on_new_feature && self.plan.is_open();
        demand.hints = hints(state, filters, schema);
        demand.limit = limit.map(|rows| rows as u64);
        scan::plan(Pipeline::new(&self.plan, demand)?, filters, state)
    }
}
