//! `tb_hparams`. Its columns depend on all the logs, so those are read while the query is planned.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tfarrow_dataset::internal::{Opener, hparams};

use crate::{Inputs, ReadOptions, Result};

#[derive(Debug)]
pub(crate) struct HParamsTable {
    rows: MemTable,
    /// The logs that the rows are from, which no output may replace.
    pub(crate) inputs: Inputs,
}

impl HParamsTable {
    pub(crate) fn read(inputs: &[PathBuf], options: &ReadOptions, opener: &Opener) -> Result<Self> {
        let (rows, inputs) = hparams(inputs, options, opener)?;
        Ok(Self { rows: MemTable::try_new(rows.schema(), vec![vec![rows]])?, inputs })
    }
}

#[async_trait]
impl TableProvider for HParamsTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        self.rows.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(state, projection, filters, limit).await
    }
}
