//! A blocking session, and its rule for starting again when a sample was wrong.

use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;
use tokio::runtime::Runtime;

use crate::catalog::{Catalog, Opened};
use crate::error::Cure;
use crate::memory::SpillPool;
use crate::open::Opener;
use crate::table::{Table, to_paths};
use crate::{
    Error, Monitor, ReadOptions, Result, SessionOptions, TfRecordTable, distributed, lock, parallel, suggest,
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
    /// Most conversions need none, and setting one up takes milliseconds.
    engine: OnceLock<Result<Engine>>,
}

pub(crate) struct Engine {
    pub(crate) context: SessionContext,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    monitor: Monitor,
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
        Self { options, opener: Arc::new(opener), opened: Arc::default(), engine: OnceLock::new() }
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

impl Engine {
    fn new(session: &Session) -> Result<Self> {
        let threads = session.opener.threads;
        let mut config = SessionConfig::new().with_target_partitions(threads).with_information_schema(true);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        let mut environment = RuntimeEnvBuilder::new();
        if let Some(limit) = session.options.memory_limit {
            let limit = usize::try_from(limit).unwrap_or(usize::MAX);
            environment = environment.with_memory_pool(Arc::new(SpillPool::new(limit, threads)));
            // A hash join cannot spill, and a sort-merge join can.
            config.options_mut().optimizer.prefer_hash_join = false;
            // Each sort sets this much aside for merging, which by default a small limit cannot afford.
            let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserved = (*reserved).min(limit / (16 * threads));
        }
        let mut context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        if let Some(cluster) = &session.opener.cluster {
            context = SessionContext::new_with_state(distributed::adapt(
                cluster,
                context.state(),
                session.monitor(),
            ));
        }
        Catalog::install(
            &context,
            &session.opener,
            &session.options.read,
            Some(Arc::clone(&session.opened)),
        )?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        Ok(Self { context, runtime: Some(runtime), monitor: session.monitor().clone() })
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("the runtime lasts as long as the engine")
    }

    /// Awaits `work`, unless the session is cancelled first.
    pub(crate) fn run<T, E: Into<Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.runtime().block_on(self.monitor.cancellable(work))?.map_err(Into::into)
    }

    /// The batches of `stream`, which ends at its first error.
    pub(crate) fn iterate(
        &self,
        stream: SendableRecordBatchStream,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let mut stream = Some(stream);
        std::iter::from_fn(move || {
            let mut open = stream.take()?;
            let batch = self.run(async { open.next().await.transpose() }).transpose()?;
            stream = batch.is_ok().then_some(open);
            Some(batch)
        })
    }
}

impl Drop for Engine {
    /// A cancelled query may still be computing. Nothing waits for it.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
