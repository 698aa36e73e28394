//! The scan of a table that has a sample. It has one partition, since rows are drawn by their numbers.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tfarrow_dataset::Table;
use tfarrow_dataset::internal::read_sample;

pub(crate) fn plan(
    table: &Arc<Table>,
    columns: Vec<usize>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = Arc::new(table.schema().project(&columns)?);
    let rows = Arc::new(SampledRows { table: Arc::clone(table), columns, schema: Arc::clone(&schema) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, limit)?))
}

#[derive(Debug)]
struct SampledRows {
    table: Arc<Table>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl PartitionStream for SampledRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 1);
        let (table, columns, sender) = (Arc::clone(&self.table), self.columns.clone(), stream.tx());
        let threads = context.session_config().target_partitions();
        stream.spawn_blocking(move || {
            Ok(read_sample(&table, &columns, threads, &mut |batch| sender.blocking_send(Ok(batch)).is_ok())?)
        });
        stream.build()
    }
}
