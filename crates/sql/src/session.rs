//! A data set session with an engine for SQL beside it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatchReader;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use tfarrow_dataset::internal::{Opener, available_threads, lock};

use crate::engine::LazyEngine;
use crate::{
    Batches, CheckReport, CompareOptions, Comparison, Description, Inputs, Inspection, Loader, LoaderOptions,
    Monitor, Output, Result, Rows, Selection, SessionOptions, Subject, TfRecordTable,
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
    pub(crate) data: tfarrow_dataset::Session,
    pub(crate) engine: Arc<LazyEngine>,
    /// Files that no output of this session may replace.
    pub(crate) protected: Mutex<Inputs>,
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
        let opener = Opener::new(
            options.threads.map_or_else(available_threads, usize::from),
            options.memory_limit,
            can_restart,
        );
        let cluster = options.cluster.clone().map(|cluster| cluster as _);
        let data = tfarrow_dataset::Session::with_opener(options.read.clone(), opener, cluster);
        let engine = Arc::new(LazyEngine::new(options, Arc::clone(data.opener())));
        Self { data: data.with_language(Arc::clone(&engine) as _), engine, protected: Mutex::default() }
    }

    /// The progress and notices of this session's work, and the way to cancel it.
    pub fn monitor(&self) -> &Monitor {
        self.data.monitor()
    }

    /// Makes `inputs` a table that SQL can use under `name`.
    pub fn register(&self, name: &str, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        self.register_table(name, Arc::new(self.table(inputs)?))
    }

    /// Lets SQL use `table` under `name`.
    pub fn register_table(&self, name: &str, mut table: Arc<dyn TableProvider>) -> Result<()> {
        if let Some(TfRecordTable(ours)) = table.downcast_ref() {
            table = Arc::new(TfRecordTable(self.data.opener().adopt(ours)));
        }
        self.engine.get()?.context.register_table(TableReference::bare(name), table)?;
        Ok(())
    }

    /// The files that the latest query or read uses. Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn latest_inputs(&self) -> Inputs {
        lock(self.data.latest_inputs()).clone()
    }

    /// Keeps the output of queries from `inputs`, which a table reads through a session of its own.
    /// Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn protect(&self, inputs: &Inputs) {
        lock(&self.protected).add(inputs);
    }

    /// Finds the files of `inputs` and infers their schema once, for use in any number of sessions.
    pub fn table(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<TfRecordTable> {
        self.data.table(inputs).map(TfRecordTable)
    }

    /// Hands the selected rows of `inputs` to `consume`. See [`tfarrow_dataset::Session::read`].
    pub fn read<T>(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.data.read(inputs, selection, consume)
    }

    /// Like [`read`](Self::read), for a table that is open already. It keeps its own reading options.
    pub fn read_table<T>(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.data.read_table(&table.0, selection, consume)
    }

    /// The selected rows of `table`, to be taken in any order. See [`tfarrow_dataset::Session::rows`].
    pub fn rows(&self, table: &TfRecordTable, selection: &Selection) -> Result<Rows> {
        self.data.rows(&table.0, selection)
    }

    /// Makes batches for training of the selected rows of `table`. See [`tfarrow_dataset::Session::loader`].
    pub fn loader(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        options: &LoaderOptions,
    ) -> Result<Loader> {
        self.data.loader(&table.0, selection, options)
    }

    /// How many rows `selection` has. See [`tfarrow_dataset::Session::count`].
    pub fn count(&self, table: &TfRecordTable, selection: &Selection) -> Result<u64> {
        self.data.count(&table.0, selection)
    }

    /// Writes the selected rows of `inputs` to `output`. See [`tfarrow_dataset::Session::convert`].
    pub fn convert(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        output: &Output,
    ) -> Result<u64> {
        self.data.convert(inputs, selection, output)
    }

    /// Like [`convert`](Self::convert), for a table that is open already.
    pub fn convert_table(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        output: &Output,
    ) -> Result<u64> {
        self.data.convert_table(&table.0, selection, output)
    }

    /// Writes the rows of `reader` to `output`, in order, and returns their number.
    pub fn write(&self, reader: impl RecordBatchReader, output: &Output) -> Result<u64> {
        self.data.write(reader, output)
    }

    /// Infers the schema of `inputs`. See [`tfarrow_dataset::Session::describe`].
    pub fn describe(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Description> {
        self.data.describe(inputs)
    }

    /// Infers the schema of `inputs`, and proposes rules. See [`tfarrow_dataset::Session::describe_with_rules`].
    pub fn describe_with_rules(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Description> {
        self.data.describe_with_rules(inputs)
    }

    /// Reports how `a` and `b` differ. See [`tfarrow_dataset::Session::compare`].
    pub fn compare(
        &self,
        a: impl IntoIterator<Item = impl AsRef<Path>>,
        b: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &CompareOptions,
    ) -> Result<Comparison> {
        self.data.compare(a, b, options)
    }

    /// Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn compare_subjects(&self, subjects: [Subject; 2], options: &CompareOptions) -> Result<Comparison> {
        self.data.compare_subjects(subjects, options)
    }

    /// Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn inspect_subject(&self, subject: Subject, html: Option<(&Path, bool)>) -> Result<Inspection> {
        self.data.inspect_subject(subject, html)
    }

    /// Reports all the damage in `inputs`. See [`tfarrow_dataset::Session::check`].
    pub fn check(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        salvage: Option<&Path>,
    ) -> Result<CheckReport> {
        self.data.check(inputs, salvage)
    }

    /// Reports on the files of `inputs` and on each feature. See [`tfarrow_dataset::Session::inspect`].
    pub fn inspect(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        html: Option<(&Path, bool)>,
    ) -> Result<Inspection> {
        self.data.inspect(inputs, html)
    }

    /// Like [`inspect`](Self::inspect), for the records of `selection`, such as a sample.
    pub fn inspect_selected(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        html: Option<(&Path, bool)>,
    ) -> Result<Inspection> {
        self.data.inspect_selected(inputs, selection, html)
    }

    /// Writes `NAME.idx` for each file of `inputs`. See [`tfarrow_dataset::Session::index`].
    pub fn index(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        folder: Option<&Path>,
        overwrite: bool,
    ) -> Result<u64> {
        self.data.index(inputs, folder, overwrite)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.engine.options).finish_non_exhaustive()
    }
}
