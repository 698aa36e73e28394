//! The scan as DataFusion's stock `DataSourceExec`, over a file source of our own.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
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
use object_store::ObjectStore;
use tfarrow_bridge::events::TagFilter;

use crate::other_formats::GroupFilter;
use crate::scan::{Request, SMALL_LIMIT, Scan};
use crate::table::{Content, Table};

/// In a session's configuration: the scan has to fail at a feature that the sample missed, even if it
/// is not asked for every column.
pub(crate) struct WantsNewFeatures;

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

/// The parts of a table that a query's filters have not ruled out.
pub(crate) struct Candidates<'a> {
    pub(crate) files: &'a [usize],
    pub(crate) tags: Option<TagFilter>,
    pub(crate) groups: Option<GroupFilter>,
}

pub(crate) fn plan(
    table: &Arc<Table>,
    Candidates { files, tags, groups }: Candidates<'_>,
    state: &dyn Session,
    projection: Option<Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let total = crate::files::total_size(files.iter().map(|&file| &table.files[file]));
    table.monitor.expect_more(total);
    let threads = state.config().target_partitions() as f64;
    let entry = |&index: &usize| {
        let file = &table.files[index];
        let share = if file.is_pipe() { 1.0 } else { file.size as f64 / total.max(1) as f64 };
        let assignment = Assignment { file: index, threads: ((threads * share).round() as usize).max(1) };
        PartitionedFile::new(file.name().to_string(), file.size).with_extension(assignment)
    };
    let schema = TableSchema::builder(Arc::clone(&table.schema)).build();
    let columns = projection.unwrap_or_else(|| (0..table.schema.fields().len()).collect());
    let source = TfRecordSource {
        table: Arc::clone(table),
        projection: SplitProjection::new(
            &table.schema,
            &ProjectionExprs::from_indices(&columns, &table.schema),
        ),
        schema,
        tags,
        groups,
        wants_new_features: state.config().get_extension::<WantsNewFeatures>().is_some(),
        batch_size: None,
        metrics: ExecutionPlanMetricsSet::new(),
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
    tags: Option<TagFilter>,
    groups: Option<GroupFilter>,
    wants_new_features: bool,
    batch_size: Option<usize>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileSource for TfRecordSource {
    fn create_file_opener(
        &self,
        _store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        _partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let request = Request {
            columns: self.projection.file_indices.clone(),
            wants_new_features: self.wants_new_features,
            limit: config.limit.map(|rows| rows as u64),
            batch_size: self.batch_size,
            tags: self.tags.clone(),
            groups: self.groups.clone(),
            ..Request::default()
        };
        let opener = Arc::new(Opener(Scan::new(&self.table, &request)?));
        ProjectionOpener::try_new(self.projection.clone(), opener, &self.table.schema)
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
        let projection =
            SplitProjection::new(&self.table.schema, &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        match self.table.content {
            Content::Text(_) => "text",
            Content::Other(ref other) => other.format.extension(),
            Content::Feed(_) => "feed",
            _ => "tfrecord",
        }
    }

    /// The scan cuts large files itself, where it can check the cuts before it delivers any row.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut recursion = TreeNodeRecursion::Continue;
        for projected in self.projection.source.iter() {
            recursion = recursion.visit_sibling(|| visit(&projected.expr))?;
        }
        Ok(recursion)
    }
}

struct Opener(Arc<Scan>);

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let assignment = file.extension::<Assignment>();
        let assignment =
            assignment.ok_or_else(|| internal_datafusion_err!("a file that is not the table's"))?;
        let batches = self.0.batches(vec![assignment.file], assignment.threads);
        // Reading a local file is computing, and handing each batch over would leave a core idle.
        if self.0.is_local(assignment.file) {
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
