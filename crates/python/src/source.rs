//! A lazy data set or query: a recipe for rows, which can be run any number of times.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow_pyarrow::{IntoPyArrow, PyArrowType, Table, ToPyArrow};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::exec_datafusion_err;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tfarrow_sql::{
    Batches, Error, Inputs, Selection, Session, SessionOptions, Shard, Statement, TfRecordTable,
};

use crate::arguments::{Choice, Options, Target};
use crate::messages::usage_error;
use crate::provider::Provider;
use crate::stream::Stream;
use crate::work::interruptible;

#[pyclass(frozen, from_py_object, module = "tfarrow._native")]
#[derive(Debug, Clone)]
pub(crate) struct Source {
    rows: Arc<Rows>,
    options: SessionOptions,
    /// What every stream has to keep to, once it is known.
    schema: Arc<OnceLock<SchemaRef>>,
    /// The files that it reads, which are known together with the schema.
    inputs: Arc<OnceLock<Inputs>>,
}

#[derive(Debug)]
enum Rows {
    Files(TfRecordTable, Selection),
    Query(Script),
}

#[derive(Debug)]
struct Script {
    statements: Vec<Statement>,
    tables: Vec<(String, Input)>,
    /// The files that those tables read through sessions of their own.
    inputs: Inputs,
}

#[derive(Debug)]
enum Input {
    Paths(Vec<PathBuf>),
    Table(Arc<dyn TableProvider>),
}

/// Which of a source's columns and rows one run wants.
#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub(crate) columns: Option<Vec<usize>>,
    pub(crate) limit: Option<usize>,
}

impl Script {
    /// Runs every statement, and the last that has a result through `run_last`.
    fn run<T>(
        &self,
        session: &Session,
        run_last: impl FnOnce(&Statement) -> Result<T, Error>,
    ) -> Result<T, Error> {
        session.protect(&self.inputs);
        for (name, input) in &self.tables {
            match input {
                Input::Paths(paths) => session.register(name, paths)?,
                Input::Table(table) => session.register_table(name, Arc::clone(table))?,
            }
        }
        let run_all = |statements: &[Statement]| {
            statements.iter().try_for_each(|statement| {
                session.execute(statement, |mut batches| batches.try_for_each(|batch| batch.map(drop)))
            })
        };
        let last =
            self.statements.iter().rposition(Statement::returns_rows).unwrap_or(self.statements.len() - 1);
        run_all(&self.statements[..last])?;
        let outcome = run_last(&self.statements[last])?;
        run_all(&self.statements[last + 1..]).map(|()| outcome)
    }
}

/// The batches of `part`, and no work past its last row.
fn take(
    mut batches: Batches<'_>,
    part: &Part,
    mut deliver: impl FnMut(RecordBatch) -> bool,
) -> Result<(), Error> {
    let mut rows_left = part.limit.unwrap_or(usize::MAX);
    while rows_left > 0
        && let Some(mut batch) = batches.next().transpose()?
    {
        if let Some(columns) = &part.columns {
            batch = batch.project(columns)?;
        }
        if batch.num_rows() > rows_left {
            batch = batch.slice(0, rows_left);
        }
        rows_left -= batch.num_rows();
        if !deliver(batch) {
            break;
        }
    }
    Ok(())
}

impl Source {
    fn new(rows: Rows, options: SessionOptions) -> Self {
        Self { rows: Arc::new(rows), options, schema: Arc::default(), inputs: Arc::default() }
    }

    pub(crate) fn session_for_streams(&self) -> Session {
        Session::for_streams(self.options.clone())
    }

    /// Hands `consume` the batches, and what it still has to pick from them to get `part`.
    fn run<T>(
        &self,
        session: &Session,
        part: &Part,
        mut consume: impl FnMut(Batches<'_>, &Part) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut consume = |batches: Batches<'_>, rest: &Part| {
            let fields = batches.schema().flattened_fields();
            match fields.iter().find(|field| field.name().contains('\0')) {
                Some(field) => {
                    let name = field.name();
                    Err(exec_datafusion_err!("Arrow's C interface cannot pass on the name {name:?}").into())
                }
                None => consume(batches, rest),
            }
        };
        match &*self.rows {
            Rows::Query(script) => {
                script.run(session, |last| session.execute(last, |batches| consume(batches, part)))
            }
            Rows::Files(table, selection) => {
                let mut selection = selection.clone();
                if let Some((columns, schema)) = part.columns.as_ref().zip(self.schema.get()) {
                    selection.columns =
                        Some(columns.iter().map(|&c| schema.field(c).name().clone()).collect());
                }
                selection.limit = selection.limit.into_iter().chain(part.limit.map(|rows| rows as u64)).min();
                session.read_table(table, &selection, |batches| consume(batches, &Part::default()))
            }
        }
    }

    /// Runs with no fresh start, until `deliver` returns false.
    pub(crate) fn stream_to(
        &self,
        session: &Session,
        part: &Part,
        mut deliver: impl FnMut(RecordBatch) -> bool,
    ) -> Result<(), Error> {
        self.run(session, part, |batches, rest| {
            batches.no_fresh_start();
            let pick = |schema: &SchemaRef, part: &Part| match &part.columns {
                Some(columns) => schema.project(columns).ok().map(Arc::new),
                None => Some(Arc::clone(schema)),
            };
            // The C interface would read buffers of one type as another.
            if self.schema.get().is_some_and(|promised| pick(promised, part) != pick(batches.schema(), rest))
            {
                return Err(exec_datafusion_err!(
                    "the columns have changed since their schema was asked for"
                )
                .into());
            }
            take(batches, rest, &mut deliver)
        })
    }

    pub(crate) fn stream_schema(&self, py: Python<'_>) -> PyResult<SchemaRef> {
        if let Some(schema) = self.schema.get() {
            return Ok(Arc::clone(schema));
        }
        let schema = self.plan(py, self.session_for_streams())?;
        Ok(Arc::clone(self.schema.get_or_init(|| schema)))
    }

    fn plan(&self, py: Python<'_>, session: Session) -> PyResult<SchemaRef> {
        interruptible(py, session, |session| {
            self.run(session, &Part::default(), |batches, _| {
                self.inputs.get_or_init(|| session.latest_inputs());
                Ok(Arc::clone(batches.schema()))
            })
        })
    }

    fn as_table(&self, py: Python<'_>) -> PyResult<Arc<dyn TableProvider>> {
        Ok(match &*self.rows {
            // The table itself also prunes folders, and widens when a sample was wrong.
            Rows::Files(table, selection) if *selection == Selection::default() => Arc::new(table.clone()),
            _ => Arc::new(Provider::new(py, self)?),
        })
    }
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn files(
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        choice: Choice,
        options: Options,
        for_streams: bool,
    ) -> PyResult<Self> {
        let session = if for_streams { Session::for_streams } else { Session::new }(options.0.clone());
        let table = interruptible(py, session, |session| session.table(inputs))?;
        Ok(Self::new(Rows::Files(table, choice.into()), options.0))
    }

    /// A table is a source, a list of paths, or an Arrow stream, which is read at once.
    #[staticmethod]
    fn query(
        py: Python<'_>,
        text: &str,
        tables: Vec<(String, Bound<'_, PyAny>)>,
        options: Options,
    ) -> PyResult<Self> {
        let statements = interruptible(py, Session::new(options.0.clone()), |session| session.parse(text))?;
        if statements.is_empty() {
            return Err(usage_error(py, "there is no statement to run"));
        }
        let mut inputs = Inputs::default();
        let mut input = |table: &Bound<'_, PyAny>| {
            if let Ok(source) = table.cast::<Self>() {
                let table = source.get().as_table(py)?;
                source.get().inputs.get().into_iter().for_each(|files| inputs.add(files));
                return Ok(Input::Table(table));
            }
            if !table.hasattr("__arrow_c_stream__")? {
                return table.extract().map(Input::Paths);
            }
            let (batches, schema) = table.extract::<PyArrowType<Table>>()?.0.into_inner();
            let table = MemTable::try_new(schema, vec![batches]).map_err(|error| usage_error(py, error))?;
            Ok(Input::Table(Arc::new(table)))
        };
        let tables =
            tables.into_iter().map(|(name, table)| Ok((name, input(&table)?))).collect::<PyResult<_>>()?;
        Ok(Self::new(Rows::Query(Script { statements, tables, inputs }), options.0))
    }

    fn writes(&self) -> bool {
        matches!(&*self.rows, Rows::Query(script) if script.statements.iter().any(Statement::writes))
    }

    fn file_sizes(&self) -> Vec<(PathBuf, u64)> {
        let Rows::Files(table, _) = &*self.rows else { return Vec::new() };
        table.files().map(|(name, size)| (name.to_owned(), size)).collect()
    }

    /// Raises what is wrong with a query, at the cost of a sample.
    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        self.plan(py, Session::new(self.options.clone())).map(drop)
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.stream_schema(py)?.to_pyarrow(py)
    }

    fn shard(&self, py: Python<'_>, index: u32, count: u32) -> PyResult<Self> {
        let (table, mut selection) = match &*self.rows {
            Rows::Files(table, selection) if selection.limit.is_none() => (table.clone(), selection.clone()),
            _ => return Err(usage_error(py, "a data set with a limit cannot be sharded")),
        };
        selection.shard =
            Shard::part(selection.shard, index, count).map_err(|error| usage_error(py, error))?;
        Ok(Self { rows: Arc::new(Rows::Files(table, selection)), ..self.clone() })
    }

    /// A `pyarrow.Table`. Nothing is handed over before the end, so this can start again.
    fn collect<'py>(&self, py: Python<'py>, limit: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        let (batches, schema) = interruptible(py, Session::new(self.options.clone()), |session| {
            self.run(session, &Part { columns: None, limit }, |batches, rest| {
                let (schema, mut all) = (Arc::clone(batches.schema()), Vec::new());
                take(batches, rest, |batch| {
                    all.push(Ok(batch));
                    true
                })?;
                Ok((all, schema))
            })
        })?;
        let reader: Box<dyn RecordBatchReader + Send> = Box::new(RecordBatchIterator::new(batches, schema));
        reader.into_pyarrow(py)?.call_method0("read_all")
    }

    /// The types and the kind of record among `options` are for the output alone.
    fn export(&self, py: Python<'_>, target: Target, options: Options) -> PyResult<u64> {
        let (mut output, mut own) = (target.0, self.options.clone());
        (output.options.types, own.threads) = (options.0.read.types, options.0.threads.or(own.threads));
        output.options.record = options.0.read.record;
        own.read.anonymous |= options.0.read.anonymous;
        let session = Session::new(own);
        match &*self.rows {
            Rows::Files(table, selection) => {
                interruptible(py, session, |session| session.convert_table(table, selection, &output))
            }
            Rows::Query(script) if script.statements.iter().any(Statement::returns_rows) => {
                interruptible(py, session, |session| {
                    script.run(session, |last| session.export(last, &output))
                })
            }
            Rows::Query(_) => Err(usage_error(py, "output needs a statement that has a result")),
        }
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        Stream::new(py, self)
    }

    fn table_provider<'py>(&self, codec: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
        Provider::new(codec.py(), self)?.into_capsule(codec)
    }
}
