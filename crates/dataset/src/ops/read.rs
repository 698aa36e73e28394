//! Gives the rows of a selection: as a stream, by their numbers, in batches for training, or only their count.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tfarrow_bridge::RecordKind;

use crate::access::{NoAccess, count_each_file};
use crate::arrange::{Stream, arrange, lazily};
use crate::chance::Keys;
use crate::filter::NoLanguage;
use crate::scan::{ByDefault, Dealing, Plan, SMALL_LIMIT};
use crate::session::to_paths;
use crate::sink::Inputs;
use crate::spool::Room;
use crate::table::Table;
use crate::tasks::Client;
use crate::{
    Batches, Error, Loader, LoaderOptions, Result, RowNumbers, Rows, Sample, Selection, Session, Shard, lock,
};

pub(super) const ALL_COLUMNS: ByDefault<'_> = ByDefault::Columns(&|_| true);

impl Session {
    /// Hands the selected rows of `inputs` to `consume`, by default in file and record order. See [`Batches`]
    /// for when that happens twice.
    pub fn read<T>(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.opener.open_for(selection.glance(), &to_paths(inputs), &self.options)?;
        self.read_table(&table, selection, consume)
    }

    /// Like [`read`](Self::read), for a table that is open already. It keeps its own reading options.
    pub fn read_table<T>(
        &self,
        table: &Table,
        selection: &Selection,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.opener.check_types(table)?;
        self.with_table(table, selection, |table, can_restart| {
            let plan = self.plan(table, selection, ALL_COLUMNS)?;
            consume(self.batches_of(&plan, Room::temporary(self.monitor()), can_restart))
        })
    }

    /// Finds where the selected rows of `table` are, so that they can be taken in any order.
    ///
    /// That takes the footers of ArrayRecord files, and a TFRecord file's `.idx` or else one pass over it.
    /// Compressed TFRecord files are refused. The rows keep the table's schema, so unless that is from
    /// [all records](crate::Infer::All), taking a record that contradicts it is an error.
    pub fn rows(&self, table: &Table, selection: &Selection) -> Result<Rows> {
        self.opener.check_types(table)?;
        self.with_table(table, selection, |table, _| {
            let plan = self.plan(table, selection, ALL_COLUMNS)?;
            Rows::new(&plan, self.opener.threads)?.map_err(|NoAccess(why)| why)
        })
    }

    /// Makes batches for training of the selected rows of `table`.
    ///
    /// This finds where the records are, as [`rows`](Self::rows) does, or else reads them once to count them.
    /// The batches keep the table's schema. Their notices go to this session's monitor.
    pub fn loader(&self, table: &Table, selection: &Selection, options: &LoaderOptions) -> Result<Loader> {
        self.opener.check_types(table)?;
        self.with_table(table, selection, |table, _| {
            Loader::new(&self.plan(table, selection, ALL_COLUMNS)?, options, self.opener.threads)
        })
    }

    /// How many rows `selection` has. Without a filter, a file that has an index is not read.
    pub fn count(&self, table: &Table, selection: &Selection) -> Result<u64> {
        self.with_table(table, selection, |table, _| {
            let plan = self.plan(table, selection, ByDefault::Columns(&|_| false))?;
            let passing = match selection.rows_to_scan() {
                Some(_) => {
                    self.passing_rows(&plan).map(|batch| Ok(batch?.num_rows() as u64)).sum::<Result<_>>()?
                }
                None => count_each_file(&plan, self.opener.threads)?.into_iter().sum(),
            };
            let chosen = match (&selection.rows, selection.sample) {
                (Some(numbers), _) => numbers.check(passing).map(|()| numbers.count())?,
                (None, Some(sample)) => {
                    let keys = Keys::for_sample(selection.seed);
                    let bound = sample.bound(keys, passing);
                    (0..passing).filter(|row| bound.admits(keys.of(*row))).count() as u64
                }
                (None, None) => passing,
            };
            Ok(chosen.min(selection.limit.unwrap_or(u64::MAX)))
        })
    }

    pub(super) fn with_table<T>(
        &self,
        table: &Table,
        selection: &Selection,
        mut attempt: impl FnMut(&Arc<Table>, &Cell<bool>) -> Result<T>,
    ) -> Result<T> {
        *lock(&self.latest_inputs) = Inputs::of_table(table);
        let table = RefCell::new(self.opener.adopt(table));
        self.with_fresh_starts(
            &selection.filter.iter().chain(&selection.set).cloned().collect::<Vec<_>>().join(" "),
            |can_restart| attempt(&table.borrow(), can_restart),
            |pick| self.widen_if(&mut table.borrow_mut(), pick),
        )
    }

    pub(super) fn plan<'a>(
        &self,
        table: &'a Arc<Table>,
        selection: &'a Selection,
        by_default: ByDefault<'_>,
    ) -> Result<Plan<'a>> {
        self.plan_dealt(table, selection, by_default, Dealing::default())
    }

    pub(super) fn plan_dealt<'a>(
        &self,
        table: &'a Arc<Table>,
        selection: &'a Selection,
        by_default: ByDefault<'_>,
        dealing: Dealing,
    ) -> Result<Plan<'a>> {
        if selection.arranges() && matches!(by_default, ByDefault::Payloads) {
            Self::refuse_to_part_events(table)?;
        }
        Plan::new(table, selection, &*self.language, by_default, dealing)
    }

    /// An event may be several rows, and may depend on the events before it.
    pub(super) fn refuse_to_part_events(table: &Table) -> Result<()> {
        if table.source.record_kind() != Some(RecordKind::Event) {
            return Ok(());
        }
        let error = Error::usage(
            "the events of a log are not taken apart by number, by chance, or into splits or partitions",
        );
        Err(error.with_hint("a table of their rows can be; `--record raw` takes the events as mere records"))
    }

    /// The session's cluster, unless `plan` is work for one process.
    pub(super) fn cluster_for(&self, plan: &Plan<'_>) -> Option<&Client> {
        let cluster = self.cluster.as_ref()?;
        if !plan.table.can_travel() {
            self.monitor().note("the cluster is not used: only this process can read the input".to_owned());
            return None;
        }
        Some(cluster)
            .filter(|_| plan.selection.rows_to_scan().is_none() && plan.selection.shard == Shard::default())
    }

    /// The rows that pass the filter, as many as the selection needs.
    fn passing_rows<'a>(&'a self, plan: &'a Plan<'_>) -> Stream<'a> {
        match self.cluster_for(plan) {
            Some(cluster) => Box::new(cluster.select(plan)),
            None => plan.scan.batches(plan.files.clone(), self.opener.threads),
        }
    }

    pub(super) fn batches_of<'a>(
        &'a self,
        plan: &'a Plan<'_>,
        room: Room,
        can_restart: &'a Cell<bool>,
    ) -> Batches<'a> {
        let rows = arranged(plan, self.passing_rows(plan), room, self.opener.threads);
        Batches::new(Arc::clone(plan.scan.schema()), rows, can_restart)
    }
}

/// What the plan's selection wants of the `passing` rows. A few are fetched by their numbers instead, where they can be.
fn arranged<'a>(plan: &'a Plan<'_>, passing: Stream<'a>, room: Room, threads: usize) -> Stream<'a> {
    let Plan { selection, table, .. } = *plan;
    if !selection.arranges() {
        return passing;
    }
    let most =
        selection.rows.as_ref().map(RowNumbers::count).or(selection.sample.and_then(Sample::exact_rows));
    let is_few =
        most.or(selection.limit.filter(|_| selection.shuffle)).is_some_and(|rows| rows <= SMALL_LIMIT);
    lazily(move || {
        if is_few
            && !(selection.screens() || table.options.skips_records())
            && let Ok(rows) = Rows::new(plan, threads)?
        {
            return Ok(Box::new(Arc::new(rows).stream()));
        }
        arrange(passing, plan.scan.schema(), selection, &room, threads)
    })
}

/// Hands `deliver` these columns of the table's [sample](Table::with_sample), until it returns false.
pub fn read_sample(
    table: &Arc<Table>,
    columns: &[usize],
    threads: usize,
    deliver: &mut dyn FnMut(RecordBatch) -> bool,
) -> Result<()> {
    let names = columns.iter().map(|&column| table.schema.field(column).name().clone()).collect();
    let (sample, seed) = table.sample.unzip();
    let selection =
        Selection { columns: Some(names), sample, seed: seed.unwrap_or(0), ..Selection::default() };
    let plan = Plan::new(table, &selection, &NoLanguage, ALL_COLUMNS, Dealing::default())?;
    let passing = plan.scan.batches(plan.files.clone(), threads);
    for batch in arranged(&plan, passing, Room::temporary(&table.monitor), threads) {
        if !deliver(batch?) {
            break;
        }
    }
    Ok(())
}
