//! A table in memory whose fields say what they mean. DataFusion sees it without those marks, as it sees files.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::{Constraints, Result};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tfarrow_bridge::{rows_without_marks, schema_without_marks};

#[derive(Debug)]
pub(crate) struct MarkedTable {
    /// They have no marks.
    pub(crate) rows: Arc<dyn TableProvider>,
    /// Their schema with its marks.
    pub(crate) marked: SchemaRef,
}

impl MarkedTable {
    /// `table` as one of these, if it is in memory and has marks.
    pub(crate) async fn hide_marks(table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
        let marked = table.schema();
        let schema = schema_without_marks(&marked);
        let Some(own) = table.downcast_ref::<MemTable>().filter(|_| schema != marked) else {
            return Ok(table);
        };
        let mut partitions = Vec::new();
        for partition in &own.batches {
            partitions.push(partition.read().await.iter().map(rows_without_marks).collect::<Result<_, _>>()?);
        }
        Ok(Arc::new(Self { rows: Arc::new(MemTable::try_new(schema, partitions)?), marked }))
    }
}

#[async_trait]
impl TableProvider for MarkedTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.rows.constraints()
    }

    fn table_type(&self) -> TableType {
        self.rows.table_type()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.rows.get_column_default(column)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(state, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.insert_into(state, input, operation).await
    }

    async fn delete_from(&self, state: &dyn Session, filters: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.delete_from(state, filters).await
    }

    async fn update(
        &self,
        state: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.update(state, assignments, filters).await
    }
}
