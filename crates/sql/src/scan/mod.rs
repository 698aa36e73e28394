//! The scan as DataFusion's stock `DataSourceExec`, over a file source of our own.

mod estimate;
mod parquet;

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use datafusion_datasource::file::FileSource;
use datafusion_datasource::file_groups::FileGroup;
use datafusion_datasource::file_scan_config::{FileScanConfig, FileScanConfigBuilder};
use datafusion_datasource::file_stream::{FileOpenFuture, FileOpener};
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion_datasource::source::DataSourceExec;
use datafusion_datasource::{PartitionedFile, TableSchema};
use futures::{StreamExt, stream};
use tfarrow_bridge::{rows_without_marks, schema_without_marks};
use tfarrow_dataset::internal::{
    BatchIter, ByFile, Demand, PerFile, Pipeline, SMALL_LIMIT, redact, stream_locally, thread_share,
};
use tfarrow_dataset::{Monitor, tasks};

use self::parquet::{Batches, ParquetScan};
use crate::condition::Condition;

/// Runs a session's queries in other processes, as well as its other operations.
pub trait Cluster: tasks::Cluster {
    /// Makes `state` run its queries there.
    fn adapt(&self, state: SessionState, monitor: &Monitor) -> SessionState;

    /// The leaf of such a query. `filters` are what the pipeline's hints were made of.
    fn scan(
        &self,
        pipeline: &Pipeline,
        filters: &[Expr],
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}

/// In a session's configuration: its scans are for this cluster.
pub(crate) struct OnCluster(pub(crate) Arc<dyn Cluster>);

/// Which file of the table a `PartitionedFile` stands for, and its share of the threads.
struct FileShare {
    /// `None` stands for all.
    file: Option<usize>,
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

/// Whether `node` is a scan of a table of ours.
pub(crate) fn is_ours(node: &Arc<dyn ExecutionPlan>) -> bool {
    let scan = node.downcast_ref::<DataSourceExec>();
    scan.is_some_and(|scan| scan.downcast_to_file_source::<TfRecordSource>().is_some())
}

/// Lets the scan that gives the rows of `node` cut its Parquet files into ranges, which mixes their rows.
pub(crate) fn in_any_order(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if node.is::<ProjectionExec>() {
        return node.map_children(in_any_order);
    }
    let scan = node.downcast_ref::<DataSourceExec>();
    match scan.and_then(DataSourceExec::downcast_to_file_source::<TfRecordSource>) {
        Some((config, source)) if source.is_plain_parquet && config.limit.is_none() => {
            let source = TfRecordSource { can_be_cut: true, ..source.clone() };
            let config = FileScanConfigBuilder::from(config.clone()).with_source(Arc::new(source));
            Ok(Transformed::yes(DataSourceExec::from_data_source(config.build())))
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// Whether the estimates of a scan of Parquet have the bounds of its columns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bounds {
    Shown,
    Hidden,
}

/// `plan`, with such estimates for its scans of Parquet.
pub(crate) fn with_estimates(plan: Arc<dyn ExecutionPlan>, bounds: Bounds) -> Result<Arc<dyn ExecutionPlan>> {
    let replace = |node: Arc<dyn ExecutionPlan>| {
        let scan = node.downcast_ref::<DataSourceExec>();
        if let Some((config, source)) =
            scan.and_then(DataSourceExec::downcast_to_file_source::<TfRecordSource>)
            && source.is_plain_parquet
            && let Some(totals) = source.pipeline.plan().table().parquet_totals()
        {
            let estimate = if bounds == Bounds::Shown { estimate::size_and_bounds } else { estimate::size };
            let statistics = estimate(&source.pipeline, totals);
            let config = FileScanConfigBuilder::from(config.clone()).with_statistics(statistics);
            let scan: Arc<dyn ExecutionPlan> = DataSourceExec::from_data_source(config.build());
            return Ok(Transformed::yes(scan));
        }
        Ok(Transformed::no(node))
    };
    Ok(plan.transform_up(replace)?.data)
}

pub(crate) fn plan(
    pipeline: Pipeline,
    filters: &[Expr],
    state: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = pipeline.plan();
    let is_by_file = plan.properties().by_file == ByFile::Independently;
    if let Some(cluster) = state.config().get_extension::<OnCluster>()
        && is_by_file
        && plan.table().can_travel()
        && pipeline.reads_whole_files()
    {
        return cluster.0.scan(&pipeline, filters, state);
    }
    let all: Vec<_> = plan.files().collect();
    let files = pipeline.files();
    let metrics = ExecutionPlanMetricsSet::new();
    MetricBuilder::new(&metrics).global_counter("files_pruned").add(all.len() - files.len());
    let total = pipeline.stored_bytes();
    let entry = |&file: &usize| {
        let (path, size) = all[file];
        let threads = thread_share(state.config().target_partitions(), size, total);
        PartitionedFile::new(redact(&path.to_string_lossy()), size)
            .with_extension(FileShare { file: Some(file), threads })
    };
    let schema = &schema_without_marks(plan.schema());
    let demand = pipeline.demand().clone();
    let limit = demand.limit.map(|rows| rows as usize);
    let entries = if is_by_file {
        plan.monitor().expect_more(total);
        files.iter().map(entry).collect()
    } else {
        // A plan that numbers its rows, as a sample does, is one stream.
        let threads = state.config().target_partitions();
        vec![PartitionedFile::new("all files", total).with_extension(FileShare { file: None, threads })]
    };
    let groups = file_groups(entries, state, limit);
    let totals = plan.table().parquet_totals().filter(|_| plan.properties().is_whole_table());
    let mut statistics = Statistics::new_unknown(schema);
    let mut written_filters = Vec::new();
    if let Some(totals) = totals {
        statistics = estimate::size(&pipeline, totals);
        let columns = DFSchema::try_from(Arc::clone(schema))?;
        let physical =
            |filter: &Expr| state.create_physical_expr(unnormalize_col(filter.clone()), &columns).ok();
        written_filters.extend(filters.iter().filter_map(physical));
    }
    let source = TfRecordSource {
        is_plain_parquet: totals.is_some(),
        can_be_cut: false,
        written_filters,
        schema: TableSchema::builder(Arc::clone(schema)).build(),
        projection: SplitProjection::new(schema, &ProjectionExprs::from_indices(&demand.columns, schema)),
        pipeline: Arc::new(pipeline),
        demand,
        changing_filters: Vec::new(),
        metrics,
    };
    // The files carry their own stores, so the one named here is never used.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics)
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(config.build()))
}

#[derive(Clone)]
struct TfRecordSource {
    pipeline: Arc<Pipeline>,
    schema: TableSchema,
    projection: SplitProjection,
    /// Its columns and its limit give way to those that the optimizer has pushed down since.
    demand: Demand,
    /// Whether the table is Parquet files with no steps, which DataFusion's source can read.
    is_plain_parquet: bool,
    /// Whether the query ignores the order of a file's rows.
    can_be_cut: bool,
    /// For that source: the conditions of the query. It applies them itself too.
    written_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// What top-k sorts and joins have learned so far. They apply it themselves too.
    changing_filters: Vec<Arc<dyn PhysicalExpr>>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileSource for TfRecordSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let hint = |filter| Some(Arc::new(Condition::changing(filter, self.schema.file_schema()).ok()?) as _);
        let mut demand = self.demand.clone();
        demand.changing_hints = self.changing_filters.iter().filter_map(hint).collect();
        demand.columns.clone_from(&self.projection.file_indices);
        demand.limit = config.limit.map(|rows| rows as u64);
        let pipeline = self.pipeline.refined(demand)?;
        let rows = Arc::new(if pipeline.plan().properties().by_file == ByFile::Independently {
            ScanSite::PerFile(PerFile::new(pipeline, 1)?)
        } else {
            ScanSite::Stream(pipeline)
        });
        let bytes_scanned = MetricBuilder::new(&self.metrics).counter("bytes_scanned", partition);
        // Our own reader stops at a limit within a page, where DataFusion's would fetch a row group.
        let parquet = (self.is_plain_parquet && config.limit.is_none()).then(|| {
            Arc::new(ParquetScan {
                table: Arc::clone(self.pipeline.plan().table()),
                columns: self.projection.file_indices.clone(),
                filters: self.written_filters.iter().chain(&self.changing_filters).cloned().collect(),
                most_batch_rows: self.demand.batch_size.unwrap_or(usize::MAX),
                unused_store: store,
                metrics: self.metrics.clone(),
                bytes_scanned: bytes_scanned.clone(),
            })
        });
        let opener = Arc::new(ScanOpener { rows, parquet, bytes_scanned });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        let mut source = self.clone();
        source.demand.batch_size = Some(batch_size);
        Arc::new(source)
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.schema.file_schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let answer =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        let mut source = self.clone();
        for filter in filters.into_iter().filter(|filter| !is_volatile(filter)) {
            if DynamicFilterTracking::classify(&filter).contains_dynamic_filter() {
                source.changing_filters.push(filter);
            } else if source.is_plain_parquet && !source.written_filters.contains(&filter) {
                source.written_filters.push(filter);
            }
        }
        Ok(answer.with_updated_node(Arc::new(source)))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.pipeline.plan().table().format()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut demand = self.demand.clone();
        demand.columns.clone_from(&self.projection.file_indices);
        let Some(used) = self.pipeline.refined(demand).ok().and_then(|pipeline| pipeline.use_of_cache())
        else {
            return Ok(());
        };
        if format == DisplayFormatType::TreeRender {
            writeln!(f, "cache={used}")
        } else {
            write!(f, ", cache={used}")
        }
    }

    /// The scan cuts large files of records itself, where it can check the cuts before it delivers any row.
    fn supports_repartitioning(&self) -> bool {
        self.can_be_cut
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

enum ScanSite {
    PerFile(PerFile),
    Stream(Pipeline),
}

#[derive(Clone)]
struct ScanOpener {
    rows: Arc<ScanSite>,
    parquet: Option<Arc<ParquetScan>>,
    bytes_scanned: Count,
}

impl FileOpener for ScanOpener {
    fn open(&self, piece: PartitionedFile) -> Result<FileOpenFuture> {
        let &FileShare { file, threads } = piece.extension().ok_or_else(not_ours)?;
        let opener = self.clone();
        Ok(Box::pin(async move {
            if let (Some(parquet), ScanSite::PerFile(rows), Some(file)) =
                (&opener.parquet, &*opener.rows, file)
            {
                // Only our own reader decodes one file on several threads and keeps its order.
                let is_one_long_stream = piece.range.is_none() && threads > 1 && parquet.filters.is_empty();
                if !is_one_long_stream
                    && let Some(batches) = Arc::clone(parquet).open(file, &piece, rows.is_local(file)).await?
                {
                    return Ok(without_marks(batches));
                }
            }
            // Our own reader takes whole files, so the first piece of a file stands for all.
            if piece.range().0 > 0 {
                Ok(stream::empty().boxed())
            } else {
                opener.read(file, threads).map(without_marks)
            }
        }))
    }
}

fn without_marks(batches: Batches) -> Batches {
    batches.map(|batch| Ok(rows_without_marks(&batch?)?)).boxed()
}

fn not_ours() -> DataFusionError {
    internal_datafusion_err!("a file that is not the table's")
}

impl ScanOpener {
    fn read(&self, file: Option<usize>, threads: usize) -> Result<Batches> {
        let (mut batches, is_computing): (BatchIter, _) = match (&*self.rows, file) {
            (ScanSite::PerFile(rows), Some(file)) => (rows.batches(file, threads), rows.is_local(file)),
            (ScanSite::Stream(pipeline), None) => (stream_locally(pipeline.clone(), threads), false),
            _ => return Err(not_ours()),
        };
        let rows = Arc::clone(&self.rows);
        let bytes_scanned = self.bytes_scanned.clone();
        let batches = std::iter::from_fn(move || {
            let batch = batches.next();
            if let ScanSite::PerFile(rows) = &*rows {
                bytes_scanned.add(rows.take_bytes_read() as usize);
            }
            batch
        });
        // Reading a local file is computing, and handing each batch over would leave a core idle.
        if is_computing {
            return Ok(stream::iter(batches.map(|batch| Ok(batch?))).boxed());
        }
        // Anything else waits, so it stays off the runtime's workers.
        let batches = stream::try_unfold(batches, |mut batches| async move {
            let next = tokio::task::spawn_blocking(move || (batches.next(), batches));
            let (batch, batches) = next.await.map_err(std::io::Error::from)?;
            Ok(batch.transpose()?.map(|batch| (batch, batches)))
        });
        Ok(batches.boxed())
    }
}
