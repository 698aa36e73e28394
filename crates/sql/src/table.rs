//! Files with a schema, as a DataFusion table.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tfarrow_bridge::events::TagFilter;
use tfarrow_bridge::{Declarations, Layout, Observations, RecordKind};

use crate::events::{self, EventTable};
use crate::feed::Feed;
use crate::files::{InputFile, partition_columns};
use crate::open::{Opener, is_small};
use crate::other_formats::OtherFormat;
use crate::source::Candidates;
use crate::text::TextTable;
use crate::{Error, Infer, Monitor, ReadOptions, Result, distributed, parallel, source, tfds};

/// TFRecord files as a DataFusion table.
///
/// Projections and limits are pushed down, files are read on all cores, and filters on
/// `key=value` folders leave files unopened.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use tfarrow_sql::{ReadOptions, TfRecordTable, datafusion::prelude::SessionContext};
/// let table = TfRecordTable::open(["data/train-*"], &ReadOptions::default())?;
/// SessionContext::new().register_table("train", Arc::new(table))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct TfRecordTable(pub(crate) Arc<Table>);

impl TfRecordTable {
    /// Finds the files and infers their schema. This blocks while it reads.
    pub fn open(inputs: impl IntoIterator<Item = impl AsRef<Path>>, options: &ReadOptions) -> Result<Self> {
        let opener = Opener::new(parallel::available_threads(), false);
        let table = opener.open(&to_paths(inputs), options)?;
        opener.check_types(&table).map(|()| Self(table))
    }

    /// The table at `path` with a schema from a sample, if that goes well.
    pub(crate) fn sample(path: &str, options: &ReadOptions) -> Option<Self> {
        let options = ReadOptions { infer: Infer::Sample, ..options.clone() };
        Opener::new(parallel::available_threads(), true).open(&[path.into()], &options).ok().map(Self)
    }

    /// The name and stored size of each file, in the order in which they are read.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.0.files.iter().map(|file| (file.path.as_path(), file.size))
    }

    /// The progress of this table's scans, and its notices.
    pub fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }
}

pub(crate) fn to_paths(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    inputs.into_iter().map(|input| input.as_ref().to_owned()).collect()
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) id: u64,
    pub(crate) files: Vec<Arc<InputFile>>,
    pub(crate) content: Content,
    /// The content's columns, then provenance, then partitions.
    pub(crate) schema: SchemaRef,
    /// A row for each file, and a column for each key of the `key=value` folders and for TFDS's splits.
    pub(crate) partitions: RecordBatch,
    pub(crate) options: ReadOptions,
    pub(crate) monitor: Monitor,
    pub(crate) root: PathBuf,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Records(Arc<Records>),
    Events(Arc<EventTable>),
    Text(Arc<TextTable>),
    Other(OtherFormat),
    Feed(Arc<dyn Feed>),
}

#[derive(Debug)]
pub(crate) struct Records {
    pub(crate) layout: Layout,
    /// How many records the layout is from, and whether those are all.
    pub(crate) sampled: u64,
    pub(crate) is_complete: bool,
    pub(crate) mean_size: u64,
    pub(crate) damage: Option<Error>,
    /// With these two, another process arrives at the same layout.
    pub(crate) declared: Declarations,
    pub(crate) observations: Observations,
    pub(crate) tfds: Option<tfds::Folder>,
}

/// Where a column's values come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Content,
    File,
    Record,
    Offset,
    Partition(usize),
}

impl Table {
    pub(crate) fn new(
        files: Vec<Arc<InputFile>>,
        root: PathBuf,
        content: Content,
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Arc<Self>> {
        let below_root: Vec<_> =
            files.iter().map(|file| file.path.strip_prefix(&root).unwrap_or(&file.path)).collect();
        let splits = content
            .records()
            .and_then(|records| Some(("split".to_owned(), Arc::clone(&records.tfds.as_ref()?.splits))));
        // A run's folder is often named for its settings, as in `lr=0.1,bs=32`. The column `run` has that whole.
        let folders =
            if matches!(content, Content::Events(_)) { Vec::new() } else { partition_columns(&below_root) };
        let partitions = splits.into_iter().chain(folders).collect();
        Self::with_partitions((files, root, partitions), content, options, monitor).map(Arc::new)
    }

    /// Each partition column has a value for each file.
    pub(crate) fn with_partitions(
        (files, root, partitions): (Vec<Arc<InputFile>>, PathBuf, Vec<(String, ArrayRef)>),
        content: Content,
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut fields = content.schema().fields().to_vec();
        let mut taken: HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
        let mut add = |mut name: String, data_type: &DataType| {
            // The data's own names are never changed.
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            fields.push(Arc::new(Field::new(name, data_type.clone(), true)));
        };
        if options.provenance && content.is_tfrecord() {
            add("_file".into(), &DataType::LargeUtf8);
            add("_record".into(), &DataType::Int64);
            add("_offset".into(), &DataType::Int64);
        }
        let (keys, values): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
        keys.into_iter().zip(&values).for_each(|(key, values)| add(key, values.data_type()));
        let partition_schema = Schema::new(Fields::from(&fields[fields.len() - values.len()..]));
        let rows = RecordBatchOptions::new().with_row_count(Some(files.len()));
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            partitions: RecordBatch::try_new_with_options(Arc::new(partition_schema), values, &rows)?,
            schema: Arc::new(Schema::new(fields)),
            files,
            content,
            options: options.clone(),
            monitor: monitor.clone(),
            root,
        })
    }

    pub(crate) fn origin(&self, column: usize) -> Origin {
        let first_partition = self.schema.fields().len() - self.partitions.num_columns();
        match column.checked_sub(self.content.schema().fields().len()) {
            None => Origin::Content,
            Some(_) if column >= first_partition => Origin::Partition(column - first_partition),
            Some(0) => Origin::File,
            Some(1) => Origin::Record,
            Some(_) => Origin::Offset,
        }
    }

    /// About how much memory a row of these columns takes.
    pub(crate) fn bytes_per_row(&self, columns: &[usize]) -> u64 {
        let bytes = |&column: &usize| match (&self.content, self.origin(column)) {
            (Content::Records(records), Origin::Content) => records.layout.bytes_per_row(column),
            (Content::Events(events), Origin::Content) => events.column_bytes[column],
            (Content::Other(other), Origin::Content) => other.bytes_per_row(column),
            (Content::Feed(feed), Origin::Content) => feed.bytes_per_row(column).max(8),
            _ => 16,
        };
        columns.iter().map(bytes).sum()
    }

    /// Whether the schema is from a sample, so that more records could change it.
    pub(crate) fn is_sampled(&self) -> bool {
        match &self.content {
            Content::Records(records) => !records.is_complete && records.layout.depends_on_sample(),
            Content::Feed(feed) => !feed.sampled().1,
            _ => false,
        }
    }

    pub(crate) fn can_widen(&self) -> bool {
        self.is_sampled() && self.files.iter().all(|file| file.can_be_read_again())
    }

    /// Whether all records can be read on the mere suspicion that the sample missed something.
    pub(crate) fn is_cheap_to_widen(&self) -> bool {
        self.is_sampled() && self.content.is_tfrecord() && is_small(&self.files)
    }

    /// A record can contradict a schema that is from all records only if its file has changed.
    pub(crate) fn blame_sample(&self, contradiction: Error) -> Error {
        match self.is_sampled() {
            true => contradiction,
            false => contradiction.with_hint("the file has changed since its schema was inferred"),
        }
    }

    /// The columns that have one value for each file.
    fn per_file(&self) -> &RecordBatch {
        if let Content::Events(events) = &self.content { &events.run_names } else { &self.partitions }
    }

    fn is_about_files(&self, filter: &Expr) -> bool {
        let is_per_file = |name: &str| self.per_file().schema_ref().index_of(name).is_ok();
        !filter.is_volatile() && filter.column_refs().iter().all(|column| is_per_file(&column.name))
    }

    fn saves_work(&self, filter: &Expr) -> bool {
        self.is_about_files(filter)
            || match &self.content {
                Content::Events(_) => events::is_about_tags(filter),
                Content::Other(other) => other.has_statistics_for(filter),
                _ => false,
            }
    }

    pub(crate) fn tag_filter(&self, state: &dyn Session, filters: &[Expr]) -> Option<TagFilter> {
        matches!(self.content, Content::Events(_)).then(|| events::tag_filter(state, filters))?
    }

    /// The files that can have rows for which all `filters` hold. They still have to be applied.
    pub(crate) fn prune(&self, state: &dyn Session, filters: &[Expr]) -> Vec<usize> {
        let verdict = |filter: &Expr| {
            let schema = DFSchema::try_from(self.per_file().schema()).ok()?;
            let filter = state.create_physical_expr(unnormalize_col(filter.clone()), &schema).ok()?;
            filter
                .evaluate(self.per_file())
                .ok()?
                .into_array(self.files.len())
                .ok()?
                .as_boolean_opt()
                .cloned()
        };
        let mut kept: Vec<_> = (0..self.files.len()).collect();
        for passes in filters.iter().filter(|filter| self.is_about_files(filter)).filter_map(verdict) {
            kept.retain(|&file| passes.is_valid(file) && passes.value(file));
        }
        kept
    }
}

impl Content {
    /// Whether a type that was declared for `name` has found that feature or column.
    pub(crate) fn has_typed(&self, name: &str) -> bool {
        match self {
            Self::Records(records) => records.layout.has_typed(name),
            Self::Text(text) => text.has_typed(name),
            Self::Events(_) | Self::Other(_) | Self::Feed(_) => false,
        }
    }

    /// `None` for what is not TFRecord.
    pub(crate) fn record_kind(&self) -> Option<RecordKind> {
        match self {
            Self::Events(_) => Some(RecordKind::Event),
            other => other.records().map(|records| records.layout.record_kind()),
        }
    }

    pub(crate) fn is_tfrecord(&self) -> bool {
        matches!(self, Self::Records(_) | Self::Events(_))
    }

    pub(crate) fn is_feed(&self) -> bool {
        matches!(self, Self::Feed(_))
    }

    pub(crate) fn records(&self) -> Option<&Records> {
        if let Self::Records(records) = self { Some(records) } else { None }
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        match self {
            Self::Records(records) => records.layout.schema(),
            Self::Events(events) => &events.schema,
            Self::Text(text) => &text.schema,
            Self::Other(other) => &other.schema,
            Self::Feed(feed) => feed.schema(),
        }
    }
}

#[async_trait]
impl TableProvider for TfRecordTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.0.saves_work(filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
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
        let (table, files) = (&self.0, self.0.prune(state, filters));
        if let Some(plan) = distributed::plan_scan(table, (&files, filters), state, projection, limit)? {
            return Ok(plan);
        }
        let groups = match &table.content {
            Content::Other(other) => other.group_filter(state, filters),
            _ => None,
        };
        let candidates = Candidates { files: &files, tags: table.tag_filter(state, filters), groups };
        source::plan(table, candidates, state, projection.cloned(), limit)
    }
}
