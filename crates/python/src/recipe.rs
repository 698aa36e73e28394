//! A recipe for rows: the files or the query that give them, which can be run any number of times.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::exec_datafusion_err;
use pyo3::prelude::*;
use tfarrow_sql::{Batches, Error, Inputs, Selection, Session, SessionOptions, Statement, TfRecordTable};

use crate::work::interruptible;

#[derive(Debug, Clone)]
pub(crate) struct Recipe {
    pub(crate) rows: Arc<Rows>,
    pub(crate) options: SessionOptions,
    /// What every stream has to keep to, once it is known.
    schema: Arc<OnceLock<SchemaRef>>,
    /// The files that it reads, which are known together with the schema.
    pub(crate) inputs: Arc<OnceLock<Inputs>>,
}

#[derive(Debug)]
pub(crate) enum Rows {
    Files(TfRecordTable, Selection),
    Query(Script),
}

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) statements: Vec<Statement>,
    pub(crate) tables: Vec<(String, Input)>,
    /// The files that those tables read through sessions of their own.
    pub(crate) inputs: Inputs,
}

#[derive(Debug)]
pub(crate) enum Input {
    Paths(Vec<PathBuf>),
    Table(Arc<dyn TableProvider>),
}

/// Which of a recipe's columns and rows one run wants.
#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub(crate) columns: Option<Vec<usize>>,
    pub(crate) limit: Option<usize>,
}

impl Script {
    /// Runs every statement, and the last that has a result through `run_last`.
    pub(crate) fn run<T>(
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

impl Recipe {
    pub(crate) fn new(rows: Rows, options: SessionOptions) -> Self {
        Self { rows: Arc::new(rows), options, schema: Arc::default(), inputs: Arc::default() }
    }

    /// Other rows with the same columns, from the same files.
    pub(crate) fn with_rows(&self, rows: Rows) -> Self {
        Self { rows: Arc::new(rows), ..self.clone() }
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

    /// All batches up to `limit` rows, and their schema.
    pub(crate) fn collect(
        &self,
        session: &Session,
        limit: Option<usize>,
    ) -> Result<(Vec<RecordBatch>, SchemaRef), Error> {
        self.run(session, &Part { columns: None, limit }, |batches, rest| {
            let (schema, mut all) = (Arc::clone(batches.schema()), Vec::new());
            take(batches, rest, |batch| {
                all.push(batch);
                true
            })?;
            Ok((all, schema))
        })
    }

    pub(crate) fn stream_schema(&self, py: Python<'_>) -> PyResult<SchemaRef> {
        if let Some(schema) = self.schema.get() {
            return Ok(Arc::clone(schema));
        }
        let schema = self.plan(py, self.session_for_streams())?;
        Ok(Arc::clone(self.schema.get_or_init(|| schema)))
    }

    pub(crate) fn plan(&self, py: Python<'_>, session: Session) -> PyResult<SchemaRef> {
        interruptible(py, session, |session| {
            self.run(session, &Part::default(), |batches, _| {
                self.inputs.get_or_init(|| session.latest_inputs());
                Ok(Arc::clone(batches.schema()))
            })
        })
    }
}
