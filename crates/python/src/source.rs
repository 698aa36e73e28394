//! The Python class of a lazy data set or query, and the ways to get its rows.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow_pyarrow::{IntoPyArrow, PyArrowType, Table, ToPyArrow};
use datafusion::catalog::{MemTable, TableProvider};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tfarrow_sql::{Inputs, Selection, Session, Shard, Statement};

use crate::arguments::{Choice, Options, Target};
use crate::messages::usage_error;
use crate::provider::Provider;
use crate::recipe::{Input, Recipe, Rows, Script};
use crate::stream::Stream;
use crate::work::interruptible;

#[pyclass(frozen, from_py_object, module = "tfarrow._native")]
#[derive(Debug, Clone)]
pub(crate) struct Source(Recipe);

impl Source {
    fn as_table(&self, py: Python<'_>) -> PyResult<Arc<dyn TableProvider>> {
        Ok(match &*self.0.rows {
            // The table itself also prunes folders, and widens when a sample was wrong.
            Rows::Files(table, selection) if *selection == Selection::default() => Arc::new(table.clone()),
            _ => Arc::new(Provider::new(py, &self.0)?),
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
        Ok(Self(Recipe::new(Rows::Files(table, choice.into()), options.0)))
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
                source.get().0.inputs.get().into_iter().for_each(|files| inputs.add(files));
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
        Ok(Self(Recipe::new(Rows::Query(Script { statements, tables, inputs }), options.0)))
    }

    fn writes(&self) -> bool {
        matches!(&*self.0.rows, Rows::Query(script) if script.statements.iter().any(Statement::writes))
    }

    fn file_sizes(&self) -> Vec<(PathBuf, u64)> {
        let Rows::Files(table, _) = &*self.0.rows else { return Vec::new() };
        table.files().map(|(name, size)| (name.to_owned(), size)).collect()
    }

    /// Raises what is wrong with a query, at the cost of a sample.
    fn validate(&self, py: Python<'_>) -> PyResult<()> {
        self.0.plan(py, Session::new(self.0.options.clone())).map(drop)
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.0.stream_schema(py)?.to_pyarrow(py)
    }

    fn shard(&self, py: Python<'_>, index: u32, count: u32) -> PyResult<Self> {
        let (table, mut selection) = match &*self.0.rows {
            Rows::Files(table, selection) if selection.limit.is_none() => (table.clone(), selection.clone()),
            _ => return Err(usage_error(py, "a data set with a limit cannot be sharded")),
        };
        selection.shard =
            Shard::part(selection.shard, index, count).map_err(|error| usage_error(py, error))?;
        Ok(Self(self.0.with_rows(Rows::Files(table, selection))))
    }

    /// A `pyarrow.Table`. Nothing is handed over before the end, so this can start again.
    fn collect<'py>(&self, py: Python<'py>, limit: Option<usize>) -> PyResult<Bound<'py, PyAny>> {
        let (batches, schema) = interruptible(py, Session::new(self.0.options.clone()), |session| {
            self.0.collect(session, limit)
        })?;
        let batches = batches.into_iter().map(Ok);
        let reader: Box<dyn RecordBatchReader + Send> = Box::new(RecordBatchIterator::new(batches, schema));
        reader.into_pyarrow(py)?.call_method0("read_all")
    }

    /// The types and the kind of record among `options` are for the output alone.
    fn export(&self, py: Python<'_>, target: Target, options: Options) -> PyResult<u64> {
        let (mut output, mut own) = (target.0, self.0.options.clone());
        (output.options.types, own.threads) = (options.0.read.types, options.0.threads.or(own.threads));
        output.options.record = options.0.read.record;
        own.read.anonymous |= options.0.read.anonymous;
        let session = Session::new(own);
        match &*self.0.rows {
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
        Stream::new(py, &self.0)
    }

    fn table_provider<'py>(&self, codec: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
        Provider::new(codec.py(), &self.0)?.into_capsule(codec)
    }
}
