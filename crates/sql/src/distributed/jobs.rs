//! The client's side: what each operation asks of the executors.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::Serializeable;
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Step, Written};

use super::deal::deal;
use super::sent_table::{SentFiles, SentOptions, SentTable};
use super::{Cluster, OnCluster, Work, can_travel, decode, encode};
use crate::files::{block_on, iterate};
use crate::output::{SentTarget, Slot, Staging, Target};
use crate::sample::{Sampler, SentSample};
use crate::selection::Plan;
use crate::source::WantsNewFeatures;
use crate::table::{Content, Origin, Table};
use crate::{Error, Monitor, ReadOptions, Result, events, scan};

/// It comes first in a job, so that any version can read it.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    version: String,
    /// Tells apart two scans of one file.
    pub(super) number: u64,
    pub(super) options: SentOptions,
    pub(super) duty: Duty,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Duty {
    /// Each task gives one row: what inference has found in all its records.
    Observe(Vec<Step>),
    /// For a query, which says what columns it wants.
    Scan { table: SentTable, wants_new_features: bool, tag_filters: Vec<Vec<u8>> },
    /// With a target, the rows go to a file for each input file, and none come back.
    Select { table: SentTable, choice: Choice, target: Option<SentTarget> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Choice {
    /// `None` for the bytes of the records.
    pub(super) columns: Option<Vec<String>>,
    pub(super) filter: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    /// Those that are read, and those that have to be known for that.
    pub(super) files: SentFiles,
    pub(super) parts: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    /// Its position among the files that the whole job reads.
    pub(super) number: usize,
    /// Its position among the task's.
    pub(super) file: usize,
    pub(super) range: Option<Range<u64>>,
    pub(super) slot: Option<Slot>,
}

pub(super) fn observations_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("observations", DataType::LargeBinary, false)]))
}

fn work(schema: SchemaRef, options: &ReadOptions, duty: Duty, tasks: Vec<Task>) -> Result<Work> {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    let (version, number) = (VERSION.to_owned(), NEXT_NUMBER.fetch_add(1, Ordering::Relaxed));
    let job = encode(&Job { version, number, options: SentOptions::of(options), duty })?;
    Ok(Work { schema, job, tasks: tasks.iter().map(encode).collect::<Result<_>>()? })
}

/// The tasks that read `files`. With `slots` there is one for each.
fn tasks(table: &Table, files: &[usize], may_cut: bool, slots: Vec<Slot>) -> Result<Vec<Task>> {
    // What an event means depends on the other files of its run.
    let companions = |number: usize| match &table.content {
        Content::Events(events) => events.run_of(files[number]),
        _ => &files[number..=number],
    };
    let sizes: Vec<_> = files.iter().map(|&file| table.files[file].size).collect();
    let dealt = deal(
        &sizes,
        |number| may_cut && scan::can_be_cut(table, files[number]),
        |number| companions(number)[0] == companions(number - 1)[0],
    );
    let mut slots = slots.into_iter();
    let task = |parts: Vec<super::deal::Part>| {
        let groups: BTreeSet<_> = parts.iter().map(|(number, _)| companions(*number)).collect();
        let mut known: Vec<_> = groups.into_iter().flatten().copied().collect();
        known.sort_unstable();
        let part = |(number, range)| {
            let file = known.partition_point(|&file| file < files[number]);
            Part { number, file, range, slot: slots.next() }
        };
        Ok(Task { files: SentFiles::of(table, &known)?, parts: parts.into_iter().map(part).collect() })
    };
    dealt.into_iter().map(task).collect()
}

/// The reader of a byte range does not know the numbers of its records.
fn may_cut(table: &Table, columns: &[usize]) -> bool {
    columns.iter().all(|&column| table.origin(column) != Origin::Record)
}

fn rows_of(
    cluster: &Arc<dyn Cluster>,
    work: Work,
    monitor: &Monitor,
) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    // Nothing here knows how far the executors have got.
    monitor.start_step(0);
    let (cluster, watcher) = (Arc::clone(cluster), monitor.clone());
    let rows = async move { cluster.run(work, &watcher).await.map(|(_, rows)| rows.map_err(Error::from)) };
    iterate(stream::once(rows).try_flatten(), monitor)
}

/// What all records of the sampler's files show, in parts.
pub(crate) fn observe_all(
    cluster: &Arc<dyn Cluster>,
    Sampler { files, options, declared, monitor, .. }: &Sampler<'_>,
) -> Result<impl Iterator<Item = Result<SentSample>> + use<>> {
    let task = |parts: Vec<super::deal::Part>| Task {
        files: SentFiles::bare(parts.iter().map(|(number, _)| &files[*number])),
        parts: Vec::new(),
    };
    let sizes: Vec<_> = files.iter().map(|file| file.size).collect();
    let tasks = deal(&sizes, |_| false, |_| false).into_iter().map(task).collect();
    let work = work(observations_schema(), options, Duty::Observe(declared.steps()), tasks)?;
    Ok(rows_of(cluster, work, monitor).flat_map(|batch| match batch {
        Ok(batch) => batch.column(0).as_binary::<i64>().iter().flatten().map(decode).collect(),
        Err(error) => vec![Err(error)],
    }))
}

/// `None` unless the session has a cluster, which can read the table.
pub(crate) fn plan_scan(
    table: &Table,
    (files, filters): (&[usize], &[Expr]),
    state: &dyn Session,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(cluster) = state.config().get_extension::<OnCluster>().filter(|_| can_travel(&table.files))
    else {
        return Ok(None);
    };
    let tag_filters = filters.iter().filter(|filter| events::is_about_tags(filter));
    let duty = Duty::Scan {
        table: SentTable::of(table)?,
        wants_new_features: state.config().get_extension::<WantsNewFeatures>().is_some(),
        // They only save work, so one that cannot be sent is left out.
        tag_filters: tag_filters.filter_map(|filter| Some(filter.to_bytes().ok()?.into())).collect(),
    };
    let columns = projection.cloned().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
    let tasks = tasks(table, files, limit.is_none() && may_cut(table, &columns), Vec::new())?;
    let work = work(Arc::clone(&table.schema), &table.options, duty, tasks)?;
    cluster.0.scan(work, projection, limit).map(Some)
}

fn selection(plan: &Plan<'_>, target: Option<SentTarget>, slots: Vec<Slot>) -> Result<Work> {
    let names = plan.schema.fields().iter().map(|field| field.name().clone());
    let choice = Choice {
        columns: (!plan.request.payloads).then(|| names.collect()),
        filter: plan.selection.filter.clone(),
    };
    let may_cut = target.is_none() && may_cut(plan.table, &plan.request.columns);
    let schema = if target.is_none() { Arc::clone(&plan.schema) } else { observations_schema() };
    let duty = Duty::Select { table: SentTable::of(plan.table)?, choice, target };
    work(schema, &plan.table.options, duty, tasks(plan.table, &plan.files, may_cut, slots)?)
}

/// The rows of `plan`, in order. No work is done until the first is asked for.
pub(crate) fn select<'a>(
    cluster: &'a Arc<dyn Cluster>,
    plan: &'a Plan<'_>,
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    let start = move || -> Box<dyn Iterator<Item = _>> {
        match selection(plan, None, Vec::new()) {
            Ok(work) => Box::new(rows_of(cluster, work, &plan.table.monitor)),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    };
    std::iter::once_with(start).flatten()
}

/// Has the rows of each of the plan's files staged under its name in `names`.
pub(crate) fn write_files(
    cluster: &Arc<dyn Cluster>,
    plan: &Plan<'_>,
    target: &Target,
    (staging, names): (&Staging, &[PathBuf]),
) -> Result<Vec<Written>> {
    let work = selection(plan, Some(target.send(staging)?), target.reserve(staging, names)?)?;
    let (cluster, monitor) = (Arc::clone(cluster), plan.table.monitor.clone());
    monitor.start_step(0);
    let run = async move { cluster.run(work, &monitor).await.map(|(receipts, _)| receipts) };
    let mut receipts = block_on(run, &plan.table.monitor)?;
    let accept = |(number, name): (usize, &PathBuf)| {
        let unheard = || Error::query("no executor has reported this file").in_file(name.display());
        let (written, filled) = receipts.take(number).ok_or_else(unheard)?;
        staging.accept(filled);
        Ok(written)
    };
    names.iter().enumerate().map(accept).collect()
}
