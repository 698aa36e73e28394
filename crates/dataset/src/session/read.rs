//! Gives the rows of a plan: as a stream, by their numbers, in batches for training, or only their count.

use std::cell::Cell;
use std::sync::Arc;

use super::Input;
use crate::exec::{self, Access, SpillDir};
use crate::loader::{Feed, Weights};
use crate::plan::Pipeline;
use crate::source::BatchIter;
use crate::tasks::Client;
use crate::{Batches, Loader, LoaderOptions, Plan, Result, Rows, Selection, Session};

impl Session {
    /// Hands the selected rows of `input` to `consume`, by default in file and record order. See [`Batches`]
    /// for when that happens twice.
    pub fn read<T>(
        &self,
        input: impl Into<Input>,
        selection: &Selection,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut opened = self.open_checked(input.into().select(selection)?.for_showing())?;
        self.with_plan(&mut opened, |plan, can_restart| {
            let pipeline = Pipeline::new(plan, plan.demand_all())?;
            consume(self.batches(pipeline, SpillDir::temporary(self.monitor()), can_restart))
        })
    }

    /// Finds where the selected rows of `table` are, so that they can be taken in any order.
    ///
    /// That takes the footers of ArrayRecord files, and a TFRecord file's `.idx` or else one pass over it.
    /// Compressed TFRecord files are refused. The rows keep the table's schema, so unless that is from
    /// [all records](crate::Infer::All), taking a record that contradicts it is an error.
    pub fn rows(&self, table: &Plan, selection: &Selection) -> Result<Rows> {
        let mut opened = self.open_checked(Input::from(table).select(selection)?)?;
        self.with_plan(&mut opened, |plan, _| {
            match Rows::new(plan, &plan.demand_all(), self.opener.threads)? {
                Access::Possible(rows) => Ok(rows),
                Access::Impossible(why) => Err(why),
            }
        })
    }

    /// Makes batches for training of the selected rows of `table`.
    ///
    /// This finds where the records are, as [`rows`](Self::rows) does, or else reads them once to count them.
    /// The batches keep the table's schema. Their notices go to this session's monitor.
    pub fn loader(&self, table: &Plan, selection: &Selection, options: &LoaderOptions) -> Result<Loader> {
        options.check()?;
        let feed = self.feed(Input::from(table).select(selection)?, options, None)?;
        Loader::new(vec![feed], None, options, self.opener.threads, self.monitor())
    }

    /// Makes batches without end, in which each table has the share of the samples that its weight gives it.
    ///
    /// Each table goes through epochs of its own. They need the same columns.
    pub fn mixed_loader(&self, tables: &[(&Plan, f64)], options: &LoaderOptions) -> Result<Loader> {
        options.check()?;
        let weights = Weights::new(&tables.iter().map(|(_, weight)| *weight).collect::<Vec<_>>())?;
        let feed =
            |(source, &(table, _)): (u64, &(&Plan, f64))| self.feed(table.into(), options, Some(source));
        let feeds = (0..).zip(tables).map(feed).collect::<Result<_>>()?;
        Loader::new(feeds, Some(weights), options, self.opener.threads, self.monitor())
    }

    fn feed(&self, input: Input, options: &LoaderOptions, source: Option<u64>) -> Result<Feed> {
        let mut opened = self.open_checked(input)?;
        self.with_plan(&mut opened, |plan, _| {
            plan.refuse_mixed_split_values("the loader", self.opener.threads)?;
            Feed::new(plan, options, source, self.opener.threads)
        })
    }

    /// How many rows `selection` has. Without a filter, a file that has an index is not read.
    pub fn count(&self, table: &Plan, selection: &Selection) -> Result<u64> {
        let mut opened = self.open(Input::from(table).select(selection)?)?;
        self.with_plan(&mut opened, |plan, _| exec::count(plan, self.opener.threads))
    }

    /// The session's cluster, unless `pipeline` is work for one process.
    pub(super) fn cluster_for(&self, pipeline: &Pipeline) -> Option<&Client> {
        let cluster = self.cluster.as_ref()?;
        if !pipeline.table.can_travel() {
            self.monitor().note("the cluster is not used: only this process can read the input".to_owned());
            return None;
        }
        pipeline.is_worth_distributing().then_some(cluster)
    }

    /// The rows of `plan` for a consumer that cannot start again. Shared with the crate `tfarrow`; not a stable interface.
    #[doc(hidden)]
    pub fn stream(&self, plan: &Plan) -> Result<BatchIter> {
        Ok(self.run(Pipeline::new(plan, plan.demand_all())?, SpillDir::temporary(self.monitor())))
    }

    fn run(&self, pipeline: Pipeline, spill_dir: SpillDir) -> BatchIter {
        let by_file = self.cluster_for(&pipeline).map(|cluster| cluster.read_files(&pipeline));
        exec::stream(pipeline, by_file, spill_dir, self.opener.threads)
    }

    /// The rows of `pipeline`, in order. No work is done until the first is asked for.
    pub(crate) fn batches<'a>(
        &self,
        pipeline: Pipeline,
        spill_dir: SpillDir,
        can_restart: &'a Cell<bool>,
    ) -> Batches<'a> {
        Batches::new(Arc::clone(&pipeline.schema), self.run(pipeline, spill_dir), can_restart)
    }
}
