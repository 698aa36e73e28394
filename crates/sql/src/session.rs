//! A blocking session, and its rule for starting again when a sample was wrong.

use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;

use crate::catalog::Opened;
use crate::engine::Engine;
use crate::error::Cure;
use crate::open::Opener;
use crate::table::{Table, to_paths};
use crate::{
    Error, Inputs, Monitor, ReadOptions, Result, SessionOptions, TfRecordTable, lock, parallel, suggest,
};

/// Runs the operations of the `tfarrow` command, one at a time. Every method blocks.
///
/// ```no_run
/// use tfarrow_sql::{Output, Selection, Session};
///
/// let session = Session::new(Default::default());
/// session.convert(["data/"], &Selection::default(), &Output::new("data.parquet"))?;
/// for statement in session.parse("SELECT label, count(*) FROM 'data/' GROUP BY 1")? {
///     let rows = session.execute(&statement, |batches| batches.collect::<Result<Vec<_>, _>>())?;
/// }
/// # Ok::<(), tfarrow_sql::Error>(())
/// ```
pub struct Session {
    pub(crate) options: SessionOptions,
    pub(crate) opener: Arc<Opener>,
    pub(crate) opened: Arc<Opened>,
    /// Files that no output of this session may replace.
    pub(crate) protected: Mutex<Inputs>,
    /// The files that its latest operation reads.
    pub(crate) latest_inputs: Mutex<Inputs>,
    /// Most conversions need none, and setting one up takes milliseconds.
    engine: OnceLock<Result<Engine>>,
}

impl Session {
    /// A session with no tables.
    pub fn new(options: SessionOptions) -> Self {
        Self::with_restarts(options, true)
    }

    /// A session for results that go where they cannot be taken back from. By default it infers
    /// from all records of an input of up to 1 GiB, so that it need not start again.
    pub fn for_streams(options: SessionOptions) -> Self {
        Self::with_restarts(options, false)
    }

    fn with_restarts(options: SessionOptions, can_restart: bool) -> Self {
        let threads = options.threads.map_or_else(parallel::available_threads, usize::from);
        let mut opener = Opener::new(threads, can_restart);
        opener.cluster = options.cluster.clone();
        Self::with_opener(options, opener)
    }

    /// For one task of a cluster's job, which has one core.
    pub(crate) fn for_task(read: ReadOptions, monitor: &Monitor) -> Self {
        let mut opener = Opener::new(1, false);
        opener.monitor = monitor.clone();
        Self::with_opener(SessionOptions { read, ..SessionOptions::default() }, opener)
    }

    fn with_opener(options: SessionOptions, opener: Opener) -> Self {
        Self {
            options,
            opener: Arc::new(opener),
            opened: Arc::default(),
            protected: Mutex::default(),
            latest_inputs: Mutex::default(),
            engine: OnceLock::new(),
        }
    }

    /// The progress and notices of this session's work, and the way to cancel it.
    pub fn monitor(&self) -> &Monitor {
        &self.opener.monitor
    }

    /// Makes `inputs` a table that SQL can use under `name`.
    pub fn register(&self, name: &str, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        self.register_table(name, Arc::new(self.table(inputs)?))
    }

    /// Lets SQL use `table` under `name`.
    pub fn register_table(&self, name: &str, mut table: Arc<dyn TableProvider>) -> Result<()> {
        if let Some(ours) = table.downcast_ref() {
            table = Arc::new(TfRecordTable(self.adopt(ours)));
        }
        self.engine()?.context.register_table(TableReference::bare(name), table)?;
        Ok(())
    }

    /// The files that the latest query or read uses. Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn latest_inputs(&self) -> Inputs {
        lock(&self.latest_inputs).clone()
    }

    /// Keeps the output of queries from `inputs`, which a table reads through a session of its own.
    /// Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn protect(&self, inputs: &Inputs) {
        lock(&self.protected).add(inputs);
    }

    /// Finds the files of `inputs` and infers their schema once, for use in any number of sessions.
    pub fn table(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<TfRecordTable> {
        self.open(&to_paths(inputs)).map(TfRecordTable)
    }

    /// `table`, reporting to this session's monitor.
    pub(crate) fn adopt(&self, table: &TfRecordTable) -> Arc<Table> {
        let mut table = Table::clone(&table.0);
        table.monitor = self.monitor().clone();
        self.opener.note_types(&table);
        Arc::new(table)
    }

    pub(crate) fn open(&self, inputs: &[PathBuf]) -> Result<Arc<Table>> {
        self.opener.open(inputs, &self.options.read)
    }

    pub(crate) fn engine(&self) -> Result<&Engine> {
        self.engine.get_or_init(|| Engine::new(self)).as_ref().map_err(Clone::clone)
    }

    /// Runs `attempt` until it succeeds, or fails in a way that a wider schema cannot cure.
    ///
    /// `widen` gives each of the operation's tables that its argument picks a schema from all
    /// records, and says whether there was one. `sql` is for hints.
    pub(crate) fn with_fresh_starts<T>(
        &self,
        sql: &str,
        mut attempt: impl FnMut(&Cell<bool>) -> Result<T>,
        mut widen: impl FnMut(&dyn Fn(&Table) -> bool) -> Result<bool>,
    ) -> Result<T> {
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
                Some(Cure::Column { .. }) => {
                    saw_sample.set(saw_sample.get() || table.is_sampled());
                    table.is_cheap_to_widen()
                }
                None => false,
            });
            match widened {
                Ok(true) => self
                    .monitor()
                    .note(format!("inferred the schema from all records, and started again: {error}")),
                Ok(false) => break Err(hint_at_column(error, sql, saw_sample.get())),
                Err(error) => break Err(error),
            }
        };
        // An error about the data says more than the warning about it would.
        outcome.inspect_err(|error| {
            if error.position().is_some() {
                self.monitor().suspect(None);
            }
        })
    }

    /// Replaces `table` with its wider self if `pick` says so.
    pub(crate) fn widen_if(&self, table: &mut Arc<Table>, pick: &dyn Fn(&Table) -> bool) -> Result<bool> {
        let is_picked = pick(table);
        if is_picked {
            *table = self.opener.widen(table)?;
        }
        Ok(is_picked)
    }

    /// Forgets the tables that the last statement named by path, since their files may change.
    pub(crate) fn forget_paths(&self) {
        lock(&self.opened).clear();
    }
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
