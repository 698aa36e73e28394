//! The client's side: what each operation asks of the executors.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::AsArray;
use arrow::datatypes::{SchemaRef, UInt64Type};
use futures::{TryFutureExt, TryStreamExt, stream};
use tfarrow_bridge::Written;

use super::deal::{self, deal};
use super::job::{Consumer, Duty, FileWork, Job, PlanRecipe, Task, counts_schema, observations_schema};
use super::{Cluster, WIRE_FORMAT, Work, decode, encode};
use crate::exec::{Scan, can_be_cut, lazily};
use crate::plan::{Hidden, Pipeline};
use crate::sink::{Slot, Staging, Writer};
use crate::source::Table;
use crate::source::{BatchIter, Observed, Observer, Route, Sampler};
use crate::store::{block_on, iterate};
use crate::{Error, Monitor, ReadOptions, Result};

/// Has a cluster do the operations of a session.
#[derive(Debug, Clone)]
pub(crate) struct Client(pub(crate) Arc<dyn Cluster>);

fn rows_of(cluster: &dyn Cluster, work: Work, monitor: &Monitor) -> BatchIter {
    // Nothing here knows how far the executors have got.
    monitor.start_step(0);
    let rows = cluster.run(work, monitor).map_ok(|done| done.rows);
    Box::new(iterate(stream::once(rows).try_flatten(), monitor))
}

impl Client {
    /// The rows of `pipeline` after the stages that work on each file apart. No work is done until the first is asked for.
    pub(crate) fn read_files(&self, pipeline: &Pipeline) -> BatchIter {
        let cluster = Arc::clone(&self.0);
        let pipeline = pipeline.clone();
        lazily(move || {
            let work = run(&*cluster, &pipeline, pipeline.schema_by_file(), Consumer::Client, Vec::new())?;
            Ok(rows_of(&*cluster, work, &pipeline.table.monitor))
        })
    }

    /// Has the rows of each of the pipeline's files staged under its name in `names`.
    pub(crate) fn write_files(
        &self,
        pipeline: &Pipeline,
        writer: &Writer,
        staging: &Staging,
        names: &[PathBuf],
    ) -> Result<Vec<Written>> {
        let consumer = Consumer::Files(Box::new(writer.delegate(staging)?));
        let work = run(&*self.0, pipeline, observations_schema(), consumer, writer.reserve(staging, names)?)?;
        let monitor = &pipeline.table.monitor;
        monitor.start_step(0);
        let mut receipts = block_on(self.0.run(work, monitor).map_ok(|done| done.receipts), monitor)?;
        let accept = |(number, name): (usize, &PathBuf)| {
            let unheard = || Error::query("no executor has reported this file").in_file(name.display());
            let receipt = receipts.0.remove(&number).ok_or_else(unheard)?;
            staging.accept(receipt.filled);
            Ok(receipt.written)
        };
        Ok(names.iter().enumerate().map(accept).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl Observer for Client {
    fn observe_all(&self, sampler: &Sampler<'_>) -> Result<Box<dyn Iterator<Item = Result<Observed>>>> {
        let Sampler { files, declared, opening } = sampler;
        let task =
            |parts: Vec<deal::Portion>| Task::of_files(parts.iter().map(|(number, _)| &files[*number]));
        let sizes: Vec<_> = files.iter().map(|file| file.size).collect();
        let tasks = deal(&sizes, |_| false, |_| false).into_iter().map(task).collect();
        let work = work(observations_schema(), opening.options, Duty::Observe(declared.steps()), tasks)?;
        Ok(Box::new(rows_of(&*self.0, work, opening.monitor).flat_map(|batch| match batch {
            Ok(batch) => batch.column(0).as_binary::<i64>().iter().flatten().map(decode).collect(),
            Err(error) => vec![Err(error)],
        })))
    }
}

/// The tasks that run `pipeline` for a query. `hints` are those of its demand, as [`TaskLanguage`](super::TaskLanguage) takes them.
pub fn scan(cluster: &dyn Cluster, pipeline: &Pipeline, hints: Vec<Vec<u8>>) -> Result<Work> {
    run(cluster, pipeline, Arc::clone(pipeline.plan.schema()), Consumer::Query { hints }, Vec::new())
}

/// With `slots`, there is one for each file, and no file is cut.
fn run(
    cluster: &dyn Cluster,
    pipeline: &Pipeline,
    schema: SchemaRef,
    consumer: Consumer,
    slots: Vec<Slot>,
) -> Result<Work> {
    let Pipeline { plan, demand, table, files, request, .. } = pipeline;
    let may_cut = slots.is_empty() && Scan::new(table, request.clone())?.may_be_cut();
    let route = request.routes(table);
    // The cache serves only whole files.
    let may_cut = |file| may_cut && route(file) == Route::File;
    let tasks = tasks(table, files, may_cut, slots, &first_rows(cluster, pipeline)?)?;
    let duty = Duty::Run { plan: PlanRecipe::of(plan)?, demand: Box::new(demand.clone()), consumer };
    work(schema, &table.options, duty, tasks)
}

/// If `pipeline` gives the `_row` of unnested rows: how many rows come before each of the table's files, as far
/// as its tasks know them. The executors count.
fn first_rows(
    cluster: &dyn Cluster,
    Pipeline { plan, table, files, request, .. }: &Pipeline,
) -> Result<Vec<u64>> {
    let last = files.iter().flat_map(|file| companions(table, file)).max();
    let Some(&last) = last.filter(|_| request.reads(Hidden::Row)) else { return Ok(Vec::new()) };
    let count = |files: &[usize]| {
        let duty = Duty::Count(PlanRecipe::of(plan)?);
        let work =
            work(counts_schema(), &table.options, duty, tasks(table, files, |_| false, Vec::new(), &[])?)?;
        let mut counts = Vec::new();
        for batch in rows_of(cluster, work, &table.monitor) {
            counts.extend(batch?.column(0).as_primitive::<UInt64Type>().values());
        }
        Ok(counts)
    };
    let first_row = |file| request.first_rows.of(file, table, count);
    // Asking for the last has all the others counted in one job.
    first_row(last)?;
    (0..=last).map(first_row).collect()
}

fn work(schema: SchemaRef, options: &ReadOptions, duty: Duty, tasks: Vec<Task>) -> Result<Work> {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
    let job = encode(&Job { wire_format: WIRE_FORMAT.to_owned(), number, options: options.clone(), duty })?;
    Ok(Work { schema, job, tasks: tasks.iter().map(encode).collect::<Result<_>>()? })
}

/// The files that a task has to know in order to read `file`, itself too.
fn companions<'a>(table: &'a Table, file: &'a usize) -> &'a [usize] {
    table.source.run_of(*file).unwrap_or(std::slice::from_ref(file))
}

/// The tasks that read `files`. With `slots` there is one for each.
fn tasks(
    table: &Table,
    files: &[usize],
    may_cut: impl Fn(usize) -> bool,
    slots: Vec<Slot>,
    first_rows: &[u64],
) -> Result<Vec<Task>> {
    let companions = |number: usize| companions(table, &files[number]);
    let sizes: Vec<_> = files.iter().map(|&file| table.files[file].size).collect();
    let dealt = deal(
        &sizes,
        |number| may_cut(files[number]) && can_be_cut(table, files[number]),
        |number| companions(number)[0] == companions(number - 1)[0],
    );
    let mut slots = slots.into_iter();
    let task = |parts: Vec<deal::Portion>| {
        let groups: BTreeSet<_> = parts.iter().map(|(number, _)| companions(*number)).collect();
        let mut known: Vec<_> = groups.into_iter().flatten().copied().collect();
        known.sort_unstable();
        let part = |(number, range)| {
            let file = known.partition_point(|&file| file < files[number]);
            FileWork { number, file, range, slot: slots.next() }
        };
        let mut task = Task::of_table(table, &known, parts.into_iter().map(part).collect())?;
        task.first_rows = known.iter().map_while(|&file| first_rows.get(file).copied()).collect();
        Ok(task)
    };
    dealt.into_iter().map(task).collect()
}
