//! The scan as DataFusion's stock `DataSourceExec`, over a file source of our own.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion_datasource::file::FileSource;
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::file_stream::{FileOpenFuture, FileOpener};
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion_datasource::source::DataSourceExec;
use datafusion_datasource::{PartitionedFile, TableSchema};
use futures::{FutureExt, StreamExt, stream};
use tfarrow_dataset::internal::{Request, SMALL_LIMIT, Scan, redact, thread_share};
use tfarrow_dataset::{Monitor, Table, tasks};

use crate::condition::Condition;

/// Runs a session's queries in other processes, as well as its other operations.
pub trait Cluster: tasks::Cluster {
    /// Makes `state` run its queries there.
    fn adapt(&self, state: SessionState, monitor: &Monitor) -> SessionState;

    /// The leaf of such a query. `filters` are what the request's hints were made of.
    fn scan(
        &self,
        table: &Arc<Table>,
        request: Request,
        filters: &[Expr],
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

/// In a session's configuration: its scans are for this cluster.
pub(crate) struct OnCluster(pub(crate) Arc<dyn Cluster>);

/// Which file of the table a `PartitionedFile` stands for, and its share of the threads.
struct Assignment {
    file: usize,
    threads: usize,
}

/// Deals `files` out to the session's partitions, which then steal from each other.
fn file_groups(files: Vec<PartitionedFile>, state: &dyn Session, limit: Option<usize>) -> Vec<FileGroup> {
    // A small limit gets the first rows, and reads no others.
    let partitions = if limit.is_some_and(|rows| rows as u64 <= SMALL_LIMIT) {
        1
    } else {
        state.config().target_partitions()
    };
    let groups = FileGroup::new(files).split_files(partitions);
    if groups.is_empty() { vec![FileGroup::default()] } else { groups }
}

pub(crate) fn plan(
    table: &Arc<Table>,
    request: Request,
    filters: &[Expr],
    state: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(cluster) = state.config().get_extension::<OnCluster>().filter(|_| table.can_travel()) {
        return cluster.0.scan(table, request, filters, state);
    }
    let (all, files): (Vec<_>, _) = (table.files().collect(), table.prune(&request.hints));
    let metrics = ExecutionPlanMetricsSet::new();
    MetricBuilder::new(&metrics).global_counter("files_pruned").add(all.len() - files.len());
    let total = files.iter().map(|&file| all[file].1).sum();
    table.monitor().expect_more(total);
    let entry = |&file: &usize| {
        let (path, size) = all[file];
        let threads = thread_share(state.config().target_partitions(), size, total);
        PartitionedFile::new(redact(&path.to_string_lossy()), size)
            .with_extension(Assignment { file, threads })
    };
    let (schema, limit) = (table.schema(), request.limit.map(|rows| rows as usize));
    let source = TfRecordSource {
        table: Arc::clone(table),
        schema: TableSchema::builder(Arc::clone(schema)).build(),
        projection: SplitProjection::new(schema, &ProjectionExprs::from_indices(&request.columns, schema)),
        request: Request { prefetch: table.prefetch(&files), ..request.clone() },
        changing_filters: Vec::new(),
        metrics,
    };
    // The files carry their own stores, so the one named here is never used.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(file_groups(files.iter().map(entry).collect(), state, limit))
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(config.build()))
}

#[derive(Clone)]
struct TfRecordSource {
    table: Arc<Table>,
    schema: TableSchema,
    projection: SplitProjection,
    /// Its columns and its limit give way to those that the optimizer has pushed down since.
    request: Request,
    /// What top-k sorts and joins have learned so far. They apply it themselves too.
    changing_filters: Vec<Arc<dyn PhysicalExpr>>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileSource for TfRecordSource {
    fn create_file_opener(
        &self,
        _store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let hint = |filter| Some(Arc::new(Condition::changing(filter, self.table.schema()).ok()?) as _);
        let request = Request {
            changing_hints: self.changing_filters.iter().filter_map(hint).collect(),
            columns: self.projection.file_indices.clone(),
            limit: config.limit.map(|rows| rows as u64),
            ..self.request.clone()
        };
        let bytes_scanned = MetricBuilder::new(&self.metrics).counter("bytes_scanned", partition);
        let opener = Arc::new(Opener { scan: Scan::new(&self.table, request)?, bytes_scanned });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.table.schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        let request = Request { batch_size: Some(batch_size), ..self.request.clone() };
        Arc::new(Self { request, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.table.schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn try_pushdown_filters(
        &self,
        mut filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let answer =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        filters.retain(|filter| {
            DynamicFilterTracking::classify(filter).contains_dynamic_filter() && !is_volatile(filter)
        });
        filters.extend(self.changing_filters.clone());
        Ok(answer.with_updated_node(Arc::new(Self { changing_filters: filters, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.table.format()
    }

    /// The scan cuts large files itself, where it can check the cuts before it delivers any row.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut all =
            self.projection.source.iter().map(|projected| &projected.expr).chain(&self.changing_filters);
        all.try_fold(TreeNodeRecursion::Continue, |so_far, one| so_far.visit_sibling(|| visit(one)))
    }
}

#[derive(Clone)]
struct Opener {
    scan: Arc<Scan>,
    bytes_scanned: Count,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let assignment = file.extension::<Assignment>();
        let assignment =
            assignment.ok_or_else(|| internal_datafusion_err!("a file that is not the table's"))?;
        let (Self { scan, bytes_scanned }, mut batches) =
            (self.clone(), self.scan.batches(vec![assignment.file], assignment.threads));
        let batches = std::iter::from_fn(move || {
            let batch = batches.next();
            bytes_scanned.add(scan.take_bytes_read() as usize);
            batch
        });
        // Reading a local file is computing, and handing each batch over would leave a core idle.
        if self.scan.is_local(assignment.file) {
            return Ok(async move { Ok(stream::iter(batches.map(|batch| Ok(batch?))).boxed()) }.boxed());
        }
        // Anything else waits, so it stays off the runtime's workers.
        let batches = stream::try_unfold(batches, |mut batches| async move {
            let next = tokio::task::spawn_blocking(move || (batches.next(), batches));
            let (batch, batches) = next.await.map_err(std::io::Error::from)?;
            Ok(batch.transpose()?.map(|batch| (batch, batches)))
        });
        Ok(async move { Ok(batches.boxed()) }.boxed())
    }
}
