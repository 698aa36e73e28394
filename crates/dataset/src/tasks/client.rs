//! The client's side: what each operation asks of the executors.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use futures::{TryFutureExt, TryStreamExt, stream};
use tfarrow_bridge::Written;

use super::deal::{self, deal};
use super::job::{Duty, Job, Part, TableRecipe, Task, counts_schema, observations_schema};
use super::{Cluster, WIRE_FORMAT, Work, decode, encode};
use crate::scan::{Plan, Request, Scan, can_be_cut};
use crate::sink::{Delegation, Slot, Staging, Target};
use crate::source::{BatchIter, Observed, Observer, Sampler};
use crate::store::{block_on, iterate};
use crate::table::Table;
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
    /// The rows of `plan`, in order. No work is done until the first is asked for.
    pub(crate) fn select(&self, plan: &Plan<'_>) -> impl Iterator<Item = Result<RecordBatch>> {
        let start = move || match selection(&*self.0, plan, &plan.files, None, Vec::new()) {
            Ok(work) => rows_of(&*self.0, work, &plan.table.monitor),
            Err(error) => Box::new([Err(error)].into_iter()),
        };
        std::iter::once_with(start).flatten()
    }

    /// Has the rows of each of `files`, which are among the plan's, staged under its name in `names`.
    pub(crate) fn write_files(
        &self,
        plan: &Plan<'_>,
        files: &[usize],
        target: &Target,
        staging: &Staging,
        names: &[PathBuf],
    ) -> Result<Vec<Written>> {
        let work = selection(
            &*self.0,
            plan,
            files,
            Some(target.delegate(staging)?),
            target.reserve(staging, names)?,
        )?;
        let monitor = &plan.table.monitor;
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
        let task = |parts: Vec<deal::Part>| Task::of_files(parts.iter().map(|(number, _)| &files[*number]));
        let sizes: Vec<_> = files.iter().map(|file| file.size).collect();
        let tasks = deal(&sizes, |_| false, |_| false).into_iter().map(task).collect();
        let work = work(observations_schema(), opening.options, Duty::Observe(declared.steps()), tasks)?;
        Ok(Box::new(rows_of(&*self.0, work, opening.monitor).flat_map(|batch| match batch {
            Ok(batch) => batch.column(0).as_binary::<i64>().iter().flatten().map(decode).collect(),
            Err(error) => vec![Err(error)],
        })))
    }
}

/// The tasks that read `request` for a query. `hints` are the request's, as [`TaskFilters`](super::TaskFilters) takes them.
pub fn scan(
    cluster: &dyn Cluster,
    table: &Arc<Table>,
    request: Request,
    hints: Vec<Vec<u8>>,
) -> Result<Work> {
    let (files, wants_new_features) = (table.prune(&request.hints), request.wants_new_features);
    let scan = Scan::new(table, request)?;
    let tasks = tasks(table, &files, scan.may_be_cut(), Vec::new(), &first_rows(cluster, &scan, &files)?)?;
    let duty = Duty::Scan { table: TableRecipe::of(table)?, wants_new_features, hints };
    work(Arc::clone(&table.schema), &table.options, duty, tasks)
}

/// If `scan` reads the `_row` of unnested rows: how many rows come before each of the table's files, as far
/// as the tasks for `files` know them. The executors count.
fn first_rows(cluster: &dyn Cluster, scan: &Scan, files: &[usize]) -> Result<Vec<u64>> {
    let table = scan.table();
    let numbered = table.unnested().filter(|source| source.numbers_rows(scan.columns_read()));
    let last = files.iter().flat_map(|file| companions(table, file)).max();
    let Some((source, &last)) = numbered.zip(last) else { return Ok(Vec::new()) };
    let count = |files: &[usize]| {
        let as_stored = ReadOptions { unnest: Vec::new(), ..table.options.clone() };
        let (duty, tasks) =
            (Duty::Count(TableRecipe::of(table)?), tasks(table, files, false, Vec::new(), &[])?);
        let mut counts = Vec::new();
        for batch in rows_of(cluster, work(counts_schema(), &as_stored, duty, tasks)?, &table.monitor) {
            counts.extend(batch?.column(0).as_primitive::<UInt64Type>().values());
        }
        Ok(counts)
    };
    let first_row = |file| source.first_rows.of(file, &table.files, &table.options, count);
    // Asking for the last has all the others counted in one job.
    first_row(last)?;
    (0..=last).map(first_row).collect()
}

fn selection(
    cluster: &dyn Cluster,
    plan: &Plan<'_>,
    files: &[usize],
    output: Option<Delegation>,
    slots: Vec<Slot>,
) -> Result<Work> {
    let first_rows = first_rows(cluster, &plan.scan, files)?;
    let names = plan.schema.fields().iter().skip(plan.payloads.into()).map(|field| field.name().clone());
    let tasks = tasks(plan.table, files, output.is_none() && plan.scan.may_be_cut(), slots, &first_rows)?;
    let schema = if output.is_none() { Arc::clone(plan.scan.schema()) } else { observations_schema() };
    let duty = Duty::Select {
        table: TableRecipe::of(plan.table)?,
        payloads: plan.payloads,
        columns: names.collect(),
        exclude: plan.selection.exclude.clone(),
        set: plan.selection.set.clone(),
        dealing: plan.dealing.clone(),
        filter: plan.selection.filter.clone(),
        output: output.map(Box::new),
    };
    work(schema, &plan.table.options, duty, tasks)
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
    may_cut: bool,
    slots: Vec<Slot>,
    first_rows: &[u64],
) -> Result<Vec<Task>> {
    let companions = |number: usize| companions(table, &files[number]);
    let sizes: Vec<_> = files.iter().map(|&file| table.files[file].size).collect();
    let dealt = deal(
        &sizes,
        |number| may_cut && can_be_cut(table, files[number]),
        |number| companions(number)[0] == companions(number - 1)[0],
    );
    let mut slots = slots.into_iter();
    let task = |parts: Vec<deal::Part>| {
        let groups: BTreeSet<_> = parts.iter().map(|(number, _)| companions(*number)).collect();
        let mut known: Vec<_> = groups.into_iter().flatten().copied().collect();
        known.sort_unstable();
        let part = |(number, range)| {
            let file = known.partition_point(|&file| file < files[number]);
            Part { number, file, range, slot: slots.next() }
        };
        let mut task = Task::of_table(table, &known, parts.into_iter().map(part).collect())?;
        task.first_rows = known.iter().map_while(|&file| first_rows.get(file).copied()).collect();
        Ok(task)
    };
    dealt.into_iter().map(task).collect()
}
