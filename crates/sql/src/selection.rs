//! Some rows and columns of a table, in order, which SQL does not promise.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::physical_expr::PhysicalExpr;
use tfarrow_bridge::events::Excerpt;

use crate::distributed::{self, Cluster};
use crate::files::total_size;
use crate::query::Filter;
use crate::scan::{Event, Request, Scan};
use crate::table::{Content, Origin, Table};
use crate::{Batches, Error, Result, Session, Shard};

/// Which rows and columns of a table are wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The columns, by their exact names and in this order. The default is all.
    pub columns: Option<Vec<String>>,
    /// A SQL condition that rows must meet.
    pub filter: Option<String>,
    /// The most rows, counted from the first.
    pub limit: Option<u64>,
    /// The part of the records that the filter and the limit apply to. The default is all.
    pub shard: Shard,
}

type RowIter<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// What is read where the selection names no columns.
#[derive(Clone, Copy)]
pub(crate) enum ByDefault<'a> {
    Columns(&'a dyn Fn(usize) -> bool),
    /// One column of the records' bytes.
    Payloads,
}

/// A selection, resolved against one table.
pub(crate) struct Plan<'a> {
    session: &'a Session,
    pub(crate) table: &'a Arc<Table>,
    pub(crate) selection: Selection,
    pub(crate) files: Vec<usize>,
    /// The columns that are wanted, and after them those that only the filter needs.
    pub(crate) request: Request,
    scan: Arc<Scan>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    pub(crate) schema: SchemaRef,
    /// How many rows [`batches`](Self::batches) has selected. Copied events hold any number each.
    selected_rows: AtomicU64,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        session: &'a Session,
        table: &'a Arc<Table>,
        selection: &Selection,
        by_default: ByDefault<'_>,
    ) -> Result<Self> {
        let plan = Self::resolve(session, table, selection, by_default)?;
        table.monitor.expect_more(total_size(plan.files.iter().map(|&file| &table.files[file])));
        Ok(plan)
    }

    /// The features that the selection's filter reads, by their names in the records.
    pub(crate) fn features_in_filter(
        session: &'a Session,
        table: &'a Arc<Table>,
        selection: &Selection,
    ) -> Result<HashSet<String>> {
        let plan = Self::resolve(session, table, selection, ByDefault::Payloads)?;
        let Some((text, records)) = selection.filter.as_ref().zip(table.content.records()) else {
            return Ok(HashSet::new());
        };
        let Filter { members, .. } = Filter::new(&session.engine()?.context.state(), text, &table.schema)?;
        let mut features = HashSet::new();
        for column in
            plan.request.columns.into_iter().filter(|&column| table.origin(column) == Origin::Content)
        {
            let mut column = records.layout.describe(column);
            let reached =
                column.columns.split_off(0).into_iter().filter(|member| members.contains(&member.name));
            features.extend(reached.chain([column]).map(|read| read.feature.unwrap_or(read.name)));
        }
        Ok(features)
    }

    fn resolve(
        session: &'a Session,
        table: &'a Arc<Table>,
        selection: &Selection,
        by_default: ByDefault<'_>,
    ) -> Result<Self> {
        let fields = table.schema.fields();
        let indices: HashMap<_, _> =
            fields.iter().enumerate().map(|(index, field)| (field.name(), index)).collect();
        let index_of = |name: &String| {
            let unknown = || {
                Error::unknown_column(name.clone(), fields.iter().map(|field| field.name().clone()).collect())
            };
            let bare = bare_name(name).to_owned();
            indices.get(name).or_else(|| indices.get(&bare)).copied().ok_or_else(unknown)
        };
        let mut columns = match (&selection.columns, by_default) {
            (Some(names), _) => names.iter().map(index_of).collect::<Result<Vec<_>>>()?,
            (None, ByDefault::Columns(is_wanted)) => {
                (0..fields.len()).filter(|&column| is_wanted(column)).collect()
            }
            (None, ByDefault::Payloads) => Vec::new(),
        };
        let mut taken = HashSet::new();
        if let Some(&twice) = columns.iter().find(|&&column| !taken.insert(column)) {
            return Err(Error::usage(format!("column {:?} is asked for twice", fields[twice].name())));
        }
        let mut schema = Arc::new(table.schema.project(&columns)?);

        let (mut files, mut tags, mut filter) = ((0..table.files.len()).collect::<Vec<_>>(), None, None);
        if let Some(text) = &selection.filter {
            let state = session.engine()?.context.state();
            let Filter { condition, named, .. } = Filter::new(&state, text, &table.schema)?;
            for column in &named {
                columns.extend(Some(index_of(column)?).filter(|&column| taken.insert(column)));
            }
            let read = DFSchema::try_from(table.schema.project(&columns)?)?;
            let conditions = split_conjunction_owned(condition.clone());
            (files, tags) = (table.prune(&state, &conditions), table.tag_filter(&state, &conditions));
            filter = Some(state.create_physical_expr(condition, &read)?);
        }
        if table.content.is_feed() && selection.shard != Shard::default() {
            let error = Error::usage("the entries of a cache have no order to shard them by");
            return Err(error.with_hint("`part=N` in its URL reads one partition"));
        }
        let payloads = matches!(by_default, ByDefault::Payloads);
        let limit = selection.limit.filter(|_| filter.is_none());
        if let Content::Events(events) = &table.content {
            events.put_in_order(&mut files);
        }
        let dealt =
            selection.shard.deal(&files.iter().map(|&file| table.files[file].size).collect::<Vec<_>>());
        let shares = dealt.iter().filter_map(|(nth, share)| Some((files[*nth], share.clone()?))).collect();
        let files: Vec<_> = dealt.iter().map(|(nth, _)| files[*nth]).collect();
        let request = Request { columns, shares, limit, tags, payloads, ..Request::default() };
        let scan = Scan::new(table, &request)?;
        schema = if payloads { Arc::new(scan.schema().project(&[0])?) } else { schema };
        let (selection, selected_rows) = (selection.clone(), AtomicU64::new(0));
        Ok(Self { session, table, selection, files, request, scan, filter, schema, selected_rows })
    }

    /// All rows of all files.
    pub(crate) fn for_request(session: &'a Session, table: &'a Arc<Table>, request: Request) -> Result<Self> {
        let (scan, schema) = (Scan::new(table, &request)?, Arc::new(table.schema.project(&request.columns)?));
        let (selection, files) = (Selection::default(), (0..table.files.len()).collect());
        Ok(Self {
            session,
            table,
            selection,
            files,
            request,
            scan,
            filter: None,
            schema,
            selected_rows: AtomicU64::new(0),
        })
    }

    /// The session's cluster, unless this is work for one process.
    pub(crate) fn cluster(&self) -> Option<&Arc<dyn Cluster>> {
        let cluster = self.session.opener.cluster.as_ref()?;
        if !distributed::can_travel(&self.table.files) {
            self.table
                .monitor
                .note("the cluster is not used: only this process can read the input".to_owned());
            return None;
        }
        Some(cluster).filter(|_| self.selection.limit.is_none() && self.selection.shard == Shard::default())
    }

    /// The selected rows among [`Scan::range`].
    pub(crate) fn range(&self, file: usize, range: Range<u64>) -> impl Iterator<Item = Result<Event>> {
        self.scan.range(file, range).map(|event| match event? {
            Event::Batch(rows, places) => {
                let keep = self.verdicts(&rows)?;
                Ok(Event::Batch(self.select(rows, keep, None)?, places))
            }
            other => Ok(other),
        })
    }

    pub(crate) fn all_batches<'b>(&'b self, limit: Option<u64>, can_restart: &'b Cell<bool>) -> Batches<'b> {
        let batches = match self.cluster() {
            Some(cluster) => Box::new(distributed::select(cluster, self)),
            None => self.batches(self.files.clone(), self.session.opener.threads, limit),
        };
        Batches { schema: Arc::clone(&self.schema), batches, can_restart }
    }

    pub(crate) fn batches(&self, files: Vec<usize>, threads: usize, limit: Option<u64>) -> RowIter<'_> {
        let mut batches = self.scan.batches(files, threads);
        let copies_events = self.request.payloads && matches!(self.table.content, Content::Events(_));
        let has_gaps = self.filter.is_some() || self.selection.shard != Shard::default();
        let mut excerpt = copies_events.then(|| Excerpt::new(has_gaps));
        let mut rows_left = limit.unwrap_or(u64::MAX);
        Box::new(std::iter::from_fn(move || {
            let batch = (rows_left > 0).then(|| batches.next())??;
            Some(batch.and_then(|mut batch| {
                let mut keep = self.verdicts(&batch)?;
                let mut rows = keep.as_ref().map_or(batch.num_rows(), BooleanArray::true_count) as u64;
                if rows > rows_left {
                    rows = rows_left;
                    let end = keep.as_ref().map_or(rows as usize, |keep| rows_holding(keep, rows as usize));
                    (batch, keep) = (batch.slice(0, end), keep.map(|keep| keep.slice(0, end)));
                }
                rows_left -= rows;
                self.selected_rows.fetch_add(rows, Relaxed);
                self.select(batch, keep, excerpt.as_mut())
            }))
        }))
    }

    pub(crate) fn selected_rows(&self) -> u64 {
        self.selected_rows.load(Relaxed)
    }

    /// What the filter, if there is one, says of each row.
    fn verdicts(&self, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        let columns: Vec<_> = (self.request.payloads.into()..batch.num_columns()).collect();
        let verdicts = filter.evaluate(&batch.project(&columns)?)?.into_array(batch.num_rows())?;
        Ok(Some(verdicts.as_boolean().clone()))
    }

    /// The wanted columns of the rows to `keep`, or with an `excerpt` the events that hold those rows.
    fn select(
        &self,
        batch: RecordBatch,
        keep: Option<BooleanArray>,
        excerpt: Option<&mut Excerpt>,
    ) -> Result<RecordBatch> {
        if let Some(excerpt) = excerpt {
            let keep = keep.unwrap_or_else(|| vec![true; batch.num_rows()].into());
            let events = excerpt.events(batch.column(0).as_binary(), &keep)?;
            return Ok(RecordBatch::try_new(Arc::clone(&self.schema), vec![Arc::new(events)])?);
        }
        let Some(keep) = keep else { return Ok(batch) };
        let wanted: Vec<_> = (0..self.schema.fields().len()).collect();
        Ok(filter_record_batch(&batch.project(&wanted)?, &keep)?)
    }
}

/// How many rows, from the first, hold the first `count` that are kept. `count` is at least one.
fn rows_holding(keep: &BooleanArray, count: usize) -> usize {
    let mut kept = keep.iter().enumerate().filter(|(_, is_kept)| *is_kept == Some(true));
    kept.nth(count - 1).map_or(keep.len(), |(last, _)| last + 1)
}

/// People type `a, b`, and may quote a name as they would in SQL.
fn bare_name(typed: &str) -> &str {
    typed.trim().trim_matches('"')
}
