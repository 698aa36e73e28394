//! A data set session with an engine for SQL beside it.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use tfarrow_dataset::Session;
use tfarrow_dataset::internal::{Opener, available_threads, lock};

use crate::engine::LazyEngine;
use crate::views::Views;
use crate::{Input, Inputs, Monitor, Plan, Result, Selection, SessionOptions, Sql, TfRecordTable};

/// A [`Session`] that also runs SQL, and so has every operation of the `tfarrow` command. Every method blocks.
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
pub struct SqlSession {
    data: Session,
    pub(crate) engine: LazyEngine,
    pub(crate) views: Mutex<Views>,
    /// Files that no output of this session may replace.
    pub(crate) protected: Mutex<Inputs>,
}

impl Deref for SqlSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.data
    }
}

impl SqlSession {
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
        let opener = opener_for(&options, can_restart);
        Self::with_opener(options, opener)
    }

    /// A session for a part of another's work, whose notices and cancellation it shares.
    pub(crate) fn reporting_to(options: SessionOptions, monitor: &Monitor) -> Self {
        let mut opener = opener_for(&options, true);
        opener.monitor = monitor.clone();
        Self::with_opener(options, opener)
    }

    fn with_opener(options: SessionOptions, opener: Opener) -> Self {
        let cluster = options.cluster.clone().map(|cluster| cluster as _);
        let data = Session::with_opener(options.read.clone(), opener, cluster)
            .with_language(Arc::new(Sql::within(&options)));
        let engine = LazyEngine::new(options, Arc::clone(data.opener()));
        Self { data, engine, views: Mutex::default(), protected: Mutex::default() }
    }

    /// Makes `input` a table that SQL can use under `name`.
    pub fn register(&self, name: &str, input: impl Into<Input>) -> Result<()> {
        let mut selection = Selection::default();
        selection.unnest.clone_from(&self.engine.options.unnest);
        let plan = self.table(input.into().select(&selection)?)?;
        self.register_table(name, Arc::new(TfRecordTable::from(Plan::clone(&plan))))
    }

    /// Lets SQL use `table` under `name`.
    pub fn register_table(&self, name: &str, mut table: Arc<dyn TableProvider>) -> Result<()> {
        if let Some(ours) = table.downcast_ref::<TfRecordTable>() {
            table = Arc::new(TfRecordTable::from(ours.on(self.opener().adopt(ours.table()))?));
        }
        let name = TableReference::bare(name);
        lock(&self.views).forget(&name);
        let engine = self.engine.get()?;
        engine
            .context
            .register_table(name, engine.run(crate::marked_table::MarkedTable::hide_marks(table))?)?;
        Ok(())
    }

    /// Keeps the output of queries from `inputs`, which they need though no scan of theirs reads them.
    /// Shared with the command and the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn protect(&self, inputs: &Inputs) {
        lock(&self.protected).add(inputs);
    }
}

fn opener_for(options: &SessionOptions, can_restart: bool) -> Opener {
    let threads = options.threads.map_or_else(available_threads, usize::from);
    Opener::new(threads, options.memory_limit, can_restart)
}

impl fmt::Debug for SqlSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlSession").field("options", &self.engine.options).finish_non_exhaustive()
    }
}
