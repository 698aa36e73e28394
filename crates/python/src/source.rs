//! The Python class of a lazy data set or query, and the ways to get its rows.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_pyarrow::{PyArrowType, Table, ToPyArrow};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::ScalarValue;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tfarrow_sql::{
    Error, FileIdentity, Input, Inputs, Plan, Selection, Session, SessionOptions, Statement, Step,
    StreamColumns, TfRecordTable, nested,
};

use crate::arguments::{Options, Steps, Target};
use crate::lazy_rows::{LazyRows, NamedTable, RowOrigin, Script};
use crate::loader::{Loader, Settings};
use crate::messages::{exception, usage_error};
use crate::provider::Provider;
use crate::stream::Stream;
use crate::tables::to_table_in_parallel;
use crate::work::interruptible;

#[pyclass(frozen, from_py_object, module = "tfarrow._native")]
#[derive(Debug, Clone)]
pub(crate) struct Source(LazyRows);

impl Source {
    pub(crate) fn plan(&self, py: Python<'_>) -> PyResult<&Plan> {
        match &*self.0.origin {
            RowOrigin::Plan(plan) => Ok(plan),
            RowOrigin::Query(_) => Err(usage_error(py, "this needs a data set, not the result of a query")),
        }
    }

    fn as_table(&self, py: Python<'_>) -> PyResult<Arc<dyn TableProvider>> {
        Ok(match &*self.0.origin {
            // A table of ours also prunes folders, and starts again when a sample was wrong.
            RowOrigin::Plan(plan) => Arc::new(TfRecordTable::from(Plan::clone(plan))),
            RowOrigin::Query(_) => Arc::new(Provider::new(py, &self.0)?),
        })
    }
}

/// `params` has one row, and a column for each parameter.
fn parameters(params: Option<&PyArrowType<RecordBatch>>) -> Result<Vec<(String, ScalarValue)>, Error> {
    let columns = params.into_iter().flat_map(|params| nested::Column::all_of(&params.0));
    columns.map(|own| Ok((own.field.name().clone(), ScalarValue::try_from_array(&own.values, 0)?))).collect()
}

/// A table is a source, a list of paths, or an Arrow stream, which is read at once.
fn script(
    py: Python<'_>,
    statements: Vec<Statement>,
    tables: Vec<(String, Bound<'_, PyAny>)>,
) -> PyResult<Script> {
    let mut inputs = Inputs::default();
    let mut input = |table: &Bound<'_, PyAny>| {
        if let Ok(source) = table.cast::<Source>() {
            let table = source.get().as_table(py)?;
            source.get().0.inputs.get().into_iter().for_each(|files| inputs.add(files));
            return Ok(NamedTable::Table(table));
        }
        if !table.hasattr("__arrow_c_stream__")? {
            return table.extract().map(NamedTable::Paths);
        }
        let (batches, schema) = table.extract::<PyArrowType<Table>>()?.0.into_inner();
        let columns = StreamColumns::new(&schema);
        let schema = Arc::clone(columns.schema());
        let batches = interruptible(py, Session::new(SessionOptions::default()), |session| {
            batches.into_iter().map(|batch| columns.read(batch, session.monitor())).collect()
        })?;
        let table = MemTable::try_new(schema, vec![batches]).map_err(|error| usage_error(py, error))?;
        Ok(NamedTable::Table(Arc::new(table)))
    };
    let tables =
        tables.into_iter().map(|(name, table)| Ok((name, input(&table)?))).collect::<PyResult<_>>()?;
    Ok(Script { statements, tables, inputs })
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn files(
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        steps: Steps,
        options: Options,
        for_streams: bool,
    ) -> PyResult<Self> {
        let session = if for_streams { Session::for_streams } else { Session::new }(options.0.clone());
        let plan = interruptible(py, session, |session| session.table(Input::from(inputs).then(steps.0)))?;
        Ok(Self(LazyRows::new(RowOrigin::Plan(plan), options.0)))
    }

    /// This data set, with `steps` after its own.
    fn then(&self, py: Python<'_>, steps: Steps) -> PyResult<Self> {
        let input = Input::from(self.plan(py)?).then(steps.0);
        let plan = interruptible(py, self.0.session_for_streams(), |session| session.table(input))?;
        Ok(Self(LazyRows::new(RowOrigin::Plan(plan), self.0.options.clone())))
    }

    /// The rows that meet a condition which has parameters, or subqueries of named tables.
    fn filter(
        &self,
        py: Python<'_>,
        text: &str,
        tables: Vec<(String, Bound<'_, PyAny>)>,
        params: Option<PyArrowType<RecordBatch>>,
    ) -> PyResult<Self> {
        let mut plan = self.plan(py)?.clone();
        let named = script(py, Vec::new(), tables)?;
        let inlined = interruptible(py, Session::new(self.0.options.for_subqueries()), |session| {
            named.register_tables(session)?;
            session.inline(text, &parameters(params.as_ref())?)
        })?;
        plan.add_subquery_inputs(&inlined.inputs);
        let input = Input::from(&plan).then([Step::Filter(inlined.text)]);
        let plan = interruptible(py, self.0.session_for_streams(), |session| session.table(input))?;
        Ok(Self(LazyRows::new(RowOrigin::Plan(plan), self.0.options.clone())))
    }

    /// What [`files`](Self::files) takes to make this data set again.
    fn steps(&self, py: Python<'_>) -> PyResult<String> {
        serde_json::to_string(self.plan(py)?.steps()).map_err(|error| usage_error(py, error))
    }

    /// The calls of `shard` that would make it, which tell apart the parts of one data set.
    fn shards(&self, py: Python<'_>) -> PyResult<Vec<(u32, u32)>> {
        Ok(self.plan(py)?.properties().shards)
    }

    /// This data set, once its files are in the column cache.
    fn cached(&self, py: Python<'_>, columns: Option<Vec<String>>) -> PyResult<Self> {
        let plan = self.plan(py)?;
        let session = Session::new(self.0.options.clone());
        let plan = interruptible(py, session, |session| session.cached(plan, columns.as_deref()))?;
        Ok(Self(LazyRows::new(RowOrigin::Plan(plan), self.0.options.clone())))
    }

    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        let plan = self.plan(py)?;
        // The column cache may be in a bucket.
        py.detach(|| plan.explain()).map_err(|error| exception(py, &error))
    }

    #[staticmethod]
    fn query(
        py: Python<'_>,
        text: &str,
        tables: Vec<(String, Bound<'_, PyAny>)>,
        params: Option<PyArrowType<RecordBatch>>,
        options: Options,
    ) -> PyResult<Self> {
        let statements = interruptible(py, Session::new(options.0.clone()), |session| {
            session.parse_with(text, &parameters(params.as_ref())?)
        })?;
        if statements.is_empty() {
            return Err(usage_error(py, "there is no statement to run"));
        }
        Ok(Self(LazyRows::new(RowOrigin::Query(script(py, statements, tables)?), options.0)))
    }

    fn writes(&self) -> bool {
        matches!(&*self.0.origin, RowOrigin::Query(script) if script.statements.iter().any(Statement::writes))
    }

    fn file_count(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.plan(py)?.table().file_count())
    }

    /// What [`has_files`](Self::has_files) takes.
    fn identities(&self, py: Python<'_>) -> PyResult<String> {
        serde_json::to_string(&self.plan(py)?.table().identities()).map_err(|error| usage_error(py, error))
    }

    fn has_files(&self, py: Python<'_>, identities: &str, may_be_copies: bool) -> PyResult<bool> {
        let theirs: Vec<FileIdentity> =
            serde_json::from_str(identities).map_err(|error| usage_error(py, error))?;
        let ours = self.plan(py)?.table().identities();
        let agree = if may_be_copies { FileIdentity::may_be_copied_as } else { FileIdentity::is_same };
        Ok(theirs.len() == ours.len() && theirs.iter().zip(&ours).all(|(theirs, ours)| agree(theirs, ours)))
    }

    /// Raises what is wrong with a query, at the cost of a sample.
    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        self.0.plan(py, Session::new(self.0.options.clone())).map(drop)
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.stream_schema(py)?.to_pyarrow(py)
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        let plan = self.plan(py)?;
        interruptible(py, Session::new(self.0.options.clone()), |session| {
            session.count(plan, &Selection::default())
        })
    }

    fn rows(&self, py: Python<'_>) -> PyResult<crate::rows::Rows> {
        let plan = self.plan(py)?;
        interruptible(py, self.0.session_for_streams(), |session| session.rows(plan, &Selection::default()))
            .map(|rows| crate::rows::Rows::new(py, rows))
    }

    fn loader(&self, py: Python<'_>, settings: Settings) -> PyResult<Loader> {
        let plan = self.plan(py)?;
        let (options, padding) = settings.split(py)?;
        let loader = interruptible(py, self.0.session_for_streams(), |session| {
            session.loader(plan, &Selection::default(), &options)
        })?;
        Loader::new(py, loader, &padding)
    }

    /// The loader of `parts`, with this data set's threads.
    fn mixed_loader(&self, py: Python<'_>, parts: Vec<(Self, f64)>, settings: Settings) -> PyResult<Loader> {
        let tables = parts.iter().map(|(source, weight)| Ok((source.plan(py)?, *weight)));
        let tables = tables.collect::<PyResult<Vec<_>>>()?;
        let (options, padding) = settings.split(py)?;
        let loader = interruptible(py, self.0.session_for_streams(), |session| {
            session.mixed_loader(&tables, &options)
        })?;
        Loader::new(py, loader, &padding)
    }

    /// A `pyarrow.Table`. Nothing is handed over before the end, so this can start again.
    fn collect<'py>(&self, py: Python<'py>, limit: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        let session = Session::new(self.0.options.clone());
        let threads = session.opener().threads;
        let (batches, schema) = interruptible(py, session, |session| self.0.collect(session, limit))?;
        to_table_in_parallel(py, batches, schema, threads)
    }

    /// Of `options`, only the threads and the use of credentials count.
    fn export(&self, py: Python<'_>, target: Target, options: Options) -> PyResult<u64> {
        let output = target.0;
        let mut own = self.0.options.clone();
        own.threads = options.0.threads.or(own.threads);
        own.read.anonymous |= options.0.read.anonymous;
        let session = Session::new(own);
        match &*self.0.origin {
            RowOrigin::Plan(plan) => {
                interruptible(py, session, |session| session.convert(&**plan, &Selection::default(), &output))
            }
            RowOrigin::Query(script) if script.statements.iter().any(Statement::returns_rows) => {
                interruptible(py, session, |session| {
                    script.run(session, |last| session.export(last, &output))
                })
            }
            RowOrigin::Query(_) => Err(usage_error(py, "output needs a statement that has a result")),
        }
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        Stream::new(py, &self.0)
    }

    fn table_provider<'py>(&self, codec: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
        Provider::new(codec.py(), &self.0)?.into_capsule(codec)
    }
}
