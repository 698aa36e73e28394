//! A blocking session, and its rule for starting again when a sample was wrong.

mod adoption;
mod cache;
mod convert;
mod convert_missing;
mod description;
mod index;
mod input;
mod orders;
mod read;
mod split_column;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;

pub use cache::CacheReport;
pub use description::Description;
pub(crate) use input::InputRows;
pub use input::{Input, to_paths};

use crate::budget::available_threads;
use crate::error::Cure;
use crate::find::Found;
use crate::plan::{Language, Properties, Step};
use crate::source::{self, Inputs, Opener, Table};
use crate::tasks::{Client, Cluster};
use crate::{Error, Monitor, Plan, ReadOptions, Result, lock, suggest};

/// Reads, converts, checks and inspects data sets, one operation at a time. Every method blocks.
///
/// The schema comes from a sample. If a record contradicts it, the operation starts again with a schema from all.
pub struct Session {
    pub(crate) options: ReadOptions,
    pub(crate) opener: Arc<Opener>,
    pub(crate) cluster: Option<Client>,
    pub(crate) language: Option<Arc<dyn Language>>,
    pub(crate) latest_inputs: Mutex<Inputs>,
}

/// An input whose table is open. Its last steps are bound in each attempt, since a fresh start changes the schema.
pub(crate) struct OpenInput {
    pub(crate) plan: Plan,
    steps: Vec<Step>,
}

impl OpenInput {
    pub(crate) fn bind(&self) -> Result<Plan> {
        self.plan.then(&self.steps)
    }

    pub(crate) fn properties(&self) -> Properties {
        Properties::of(&[self.plan.steps(), &self.steps].concat())
    }
}

impl Session {
    /// A session that works on all cores.
    pub fn new(options: ReadOptions) -> Self {
        Self::with_opener(options, Opener::new(available_threads(), None, true), None)
    }

    /// A session that works on this many cores.
    pub fn with_threads(options: ReadOptions, threads: NonZeroUsize) -> Self {
        Self::with_opener(options, Opener::new(threads.into(), None, true), None)
    }

    /// A session that works on as many of `threads` as fit in `memory_limit` bytes, and reads ahead within those.
    pub fn with_memory_limit(options: ReadOptions, threads: NonZeroUsize, memory_limit: u64) -> Self {
        Self::with_opener(options, Opener::new(threads.into(), Some(memory_limit), true), None)
    }

    /// The progress and notices of this session's work, and the way to cancel it.
    pub fn monitor(&self) -> &Monitor {
        &self.opener.monitor
    }

    /// Finds the files of `input` and infers their schema once, for use in any number of sessions.
    pub fn table(&self, input: impl Into<Input>) -> Result<Arc<Plan>> {
        self.with_plan(&mut self.open(input.into())?, |plan, _| Ok(Arc::new(plan.clone())))
    }

    pub(crate) fn open(&self, Input { rows, mut steps, glance }: Input) -> Result<OpenInput> {
        let mut plan = match rows {
            InputRows::Paths(paths) => {
                let table = self.opener.open_for(glance, &paths, &self.options)?;
                self.plan_of(table).of_chosen_splits(self.opener.threads)?
            }
            InputRows::Stream(reader) => self.plan_of(self.opener.open_stream(reader)?),
            InputRows::Plan(plan) => plan.on(self.opener.adopt(plan.table()))?,
        };
        plan.inline_subqueries(&mut steps)?;
        Ok(OpenInput { plan, steps })
    }

    /// For an operation that writes no records, so that each declared type has to be for the input.
    pub(crate) fn open_checked(&self, input: Input) -> Result<OpenInput> {
        let opened = self.open(input)?;
        self.opener.check_types(opened.plan.table())?;
        Ok(opened)
    }

    /// Runs `attempt` on the plan of `input`, and again if a sampled schema was wrong. `input` keeps the wider one.
    pub(crate) fn with_plan<T>(
        &self,
        input: &mut OpenInput,
        mut attempt: impl FnMut(&Plan, &Cell<bool>) -> Result<T>,
    ) -> Result<T> {
        *lock(&self.latest_inputs) = input.plan.inputs();
        let sql = input.properties().sql;
        let input = RefCell::new(input);
        self.with_fresh_starts(
            &sql,
            |can_restart| attempt(&input.borrow().bind()?, can_restart),
            |pick| self.widen_if(&mut input.borrow_mut().plan, pick),
        )
    }

    /// The files of `inputs`, which must not be tables of another format.
    pub(crate) fn find_records(&self, inputs: &[PathBuf]) -> Result<Found> {
        let found = self.opener.finder.find(inputs, &self.options, self.monitor())?;
        found.refuse_other_format().map(|()| found)
    }
}

/// Shared with `tfarrow-sql`; not a stable interface.
#[doc(hidden)]
impl Session {
    pub fn with_opener(options: ReadOptions, mut opener: Opener, cluster: Option<Arc<dyn Cluster>>) -> Self {
        let cluster = cluster.map(Client);
        opener.observer = cluster.clone().map(|cluster| Arc::new(cluster) as _);
        Self { options, opener: Arc::new(opener), cluster, language: None, latest_inputs: Mutex::default() }
    }

    pub fn with_language(self, language: Arc<dyn Language>) -> Self {
        Self { language: Some(language), ..self }
    }

    /// All the rows and columns of `table`.
    pub fn plan_of(&self, table: Arc<Table>) -> Plan {
        Plan::new(table, self.language.clone())
    }

    pub fn opener(&self) -> &Arc<Opener> {
        &self.opener
    }

    /// The files that its latest operation reads.
    pub fn latest_inputs(&self) -> &Mutex<Inputs> {
        &self.latest_inputs
    }

    /// Runs `attempt` until it succeeds, or fails in a way that a wider schema cannot cure.
    ///
    /// `widen` gives each of the operation's tables that its argument picks a schema from all
    /// records, and says whether there was one. `sql` is for hints.
    pub fn with_fresh_starts<T>(
        &self,
        sql: &str,
        mut attempt: impl FnMut(&Cell<bool>) -> Result<T>,
        mut widen: impl FnMut(&dyn Fn(&Table) -> bool) -> Result<bool>,
    ) -> Result<T> {
        let mut causes = Vec::new();
        let outcome = loop {
            let can_restart = Cell::new(true);
            self.monitor().start_step(0);
            let error = match attempt(&can_restart) {
                Err(error) if can_restart.get() => error,
                outcome => break outcome,
            };
            let saw_sample = Cell::new(false);
            let widened = widen(&|table| match error.cure() {
                Some(Cure::Table(id)) => table.id == *id && table.can_widen(),
                Some(Cure::Column { missing, known }) => {
                    saw_sample.set(saw_sample.get() || table.is_sampled());
                    // A slip of the hand is not worth a pass over a large input.
                    table.is_cheap_to_widen()
                        || (table.is_sampled()
                            && table.can_be_read_twice()
                            && !suggest::is_typo(missing, known))
                }
                None => false,
            });
            match widened {
                Ok(true) => causes.push(error),
                Ok(false) => break Err(hint_at_column(error, sql, saw_sample.get())),
                Err(error) => break Err(error),
            }
        };
        // A search for a mistyped name has found nothing, and the error says all there is to say.
        if !outcome.as_ref().is_err_and(Error::names_a_missing_column) {
            for cause in causes {
                self.monitor()
                    .note(format!("inferred the schema from all records, and started again: {cause}"));
            }
        }
        // An error about the data says more than the warning about it would.
        outcome.inspect_err(|error| {
            if error.position().is_some() {
                self.monitor().suspect(None);
            }
        })
    }

    /// Binds `plan` to a table with a schema from all records, if `pick` says so.
    pub fn widen_if(&self, plan: &mut Plan, pick: &dyn Fn(&Table) -> bool) -> Result<bool> {
        let is_picked = pick(plan.table());
        if is_picked {
            *plan = plan.on(self.opener.widen(plan.table())?)?;
        }
        Ok(is_picked)
    }
}

/// The hyperparameters of TensorBoard's runs, a row for each, and the logs that they are from.
pub fn hparams(inputs: &[PathBuf], options: &ReadOptions, opener: &Opener) -> Result<(RecordBatch, Inputs)> {
    let found = opener.finder.find(inputs, options, &opener.monitor)?;
    found.refuse_other_format()?;
    Ok((source::hparams(&found, &opener.opening(options))?, Inputs::of(&found.files, options)))
}

fn hint_at_column(error: Error, sql: &str, saw_sample: bool) -> Error {
    let Some(Cure::Column { missing, known }) = error.cure() else { return error };
    let hint = suggest::column(missing, known, sql);
    let sample = "\nthe schema came from a sample; `--infer all` looks for the column in every record";
    error.with_hint(if saw_sample { hint + sample } else { hint })
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.options).finish_non_exhaustive()
    }
}
