//! Tasks as the files of DataFusion's stock scan, one to a partition, which Ballista knows how to share out.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_datafusion_err, internal_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::file::FileSource;
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::file_stream::{FileOpenFuture, FileOpener};
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion_datasource::source::DataSourceExec;
use datafusion_datasource::{PartitionedFile, TableSchema};
use futures::{FutureExt, StreamExt, stream};
use tfarrow_dataset::tasks::{self, Call, Product, Work};
use tfarrow_sql::{Monitor, rows_without_marks, schema_without_marks};

use crate::filters::TaskSql;
use crate::lock;

/// A task's stack is as large as a main thread's, which planning a deep filter needs.
const STACK_BYTES: usize = 8 << 20;

/// Only an executor looks inside these.
#[derive(Debug)]
pub(crate) struct Tasks {
    pub(crate) job: Vec<u8>,
    /// By the name of the file that stands for each.
    pub(crate) by_name: HashMap<String, Vec<u8>>,
}

#[derive(Clone)]
pub(crate) struct TaskSource {
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) whole_files: bool,
    /// What the tasks have reported, one to a line.
    pub(crate) reports: Arc<Mutex<String>>,
    schema: TableSchema,
    projection: SplitProjection,
    batch_size: Option<usize>,
    metrics: ExecutionPlanMetricsSet,
}

pub(crate) fn scan(
    work: Work,
    columns: Option<Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let names = (0..work.tasks.len()).map(|number| format!("task-{number}"));
    let groups = names.clone().map(|name| FileGroup::new(vec![PartitionedFile::new(name, 1)])).collect();
    let source =
        TaskSource::new(work.schema, Tasks { job: work.job, by_name: names.zip(work.tasks).collect() });
    // A task names its own stores, so this one is never used.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_projection_indices(columns)?
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(config.build()))
}

impl TaskSource {
    pub(crate) fn new(schema: SchemaRef, tasks: Tasks) -> Self {
        let columns: Vec<_> = (0..schema.fields().len()).collect();
        Self {
            tasks: Arc::new(tasks),
            whole_files: false,
            reports: Arc::default(),
            projection: SplitProjection::new(&schema, &ProjectionExprs::from_indices(&columns, &schema)),
            schema: TableSchema::builder(schema).build(),
            batch_size: None,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub(crate) fn of(plan: &dyn ExecutionPlan) -> Option<(&FileScanConfig, &Self)> {
        plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source()
    }
}

impl FileSource for TaskSource {
    fn create_file_opener(
        &self,
        _store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        _partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let call = Call {
            columns: self.projection.file_indices.clone(),
            limit: config.limit.map(|rows| rows as u64),
            batch_size: self.batch_size,
            whole_files: self.whole_files,
        };
        let schema = self.schema.file_schema();
        let has_marks = schema_without_marks(schema) != *schema;
        let opener = TaskOpener {
            tasks: Arc::clone(&self.tasks),
            call,
            has_marks,
            reports: Arc::clone(&self.reports),
        };
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(opener), self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size: Some(batch_size), ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(projection)?;
        let projection = SplitProjection::new(self.schema.file_schema(), &merged);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "tfarrow"
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut projected = self.projection.source.iter();
        projected
            .try_fold(TreeNodeRecursion::Continue, |so_far, one| so_far.visit_sibling(|| visit(&one.expr)))
    }
}

#[derive(Clone)]
struct TaskOpener {
    tasks: Arc<Tasks>,
    call: Call,
    /// Whether the fields say what they mean. Those that a query gets do not.
    has_marks: bool,
    reports: Arc<Mutex<String>>,
}

/// Stops a task whose rows are no longer wanted.
struct Leash(Monitor);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.cancel_flag().store(true, Ordering::Relaxed);
    }
}

impl FileOpener for TaskOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let task = self.tasks.by_name.get(file.path().as_ref()).cloned();
        let task = task.ok_or_else(|| internal_datafusion_err!("the plan lacks {}", file.path()))?;
        let Self { tasks, call, has_marks, reports } = self.clone();
        let monitor = Monitor::default();
        let (sender, receiver) = tokio::sync::mpsc::channel(2);
        let leash = Leash(monitor.clone());
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let outcome =
                tasks::perform(&tasks.job, &task, &call, &TaskSql::default(), &monitor, &mut |product| {
                    match product {
                        Product::Rows(rows) => _ = sender.blocking_send(Ok(Some(rows))),
                        Product::Report(text) => lock(&reports).extend([&text, "\n"]),
                    }
                });
            sender.blocking_send(outcome.map(|()| None)).ok();
        })?;
        let batches = stream::try_unfold((receiver, leash), move |(mut receiver, leash)| async move {
            // Only an end that was sent is one.
            let rows =
                receiver.recv().await.ok_or_else(|| exec_datafusion_err!("a task's thread has died"))??;
            let rows = if has_marks { rows } else { rows.as_ref().map(rows_without_marks).transpose()? };
            Ok(rows.map(|rows| (rows, (receiver, leash))))
        });
        Ok(async move { Ok(batches.boxed()) }.boxed())
    }
}
