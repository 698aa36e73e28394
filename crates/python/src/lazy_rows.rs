//! The plan or the query that gives some rows, which can be run any number of times.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::exec_datafusion_err;
use pyo3::prelude::*;
use tfarrow_sql::{
    Batches, Columns, Error, Input, Inputs, Plan, Selection, Session, SessionOptions, Statement, Step,
    dictionaries,
};

use crate::work::interruptible;

#[derive(Debug, Clone)]
pub(crate) struct LazyRows {
    pub(crate) origin: Arc<RowOrigin>,
    pub(crate) options: SessionOptions,
    /// What every stream has to keep to, once it is known.
    schema: Arc<OnceLock<SchemaRef>>,
    /// The files that it reads, which are known together with the schema.
    pub(crate) inputs: Arc<OnceLock<Inputs>>,
}

#[derive(Debug)]
pub(crate) enum RowOrigin {
    Plan(Arc<Plan>),
    Query(Script),
}

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) statements: Vec<Statement>,
    pub(crate) tables: Vec<(String, NamedTable)>,
    /// The files that those tables read through sessions of their own.
    pub(crate) inputs: Inputs,
}

#[derive(Debug)]
pub(crate) enum NamedTable {
    Paths(Vec<PathBuf>),
    Table(Arc<dyn TableProvider>),
}

/// Which columns and rows one run wants.
#[derive(Debug, Clone, Default)]
pub(crate) struct StreamRequest {
    pub(crate) columns: Option<Vec<usize>>,
    pub(crate) limit: Option<usize>,
}

impl Script {
    pub(crate) fn register_tables(&self, session: &Session) -> Result<(), Error> {
        session.protect(&self.inputs);
        for (name, input) in &self.tables {
            match input {
                NamedTable::Paths(paths) => session.register(name, paths)?,
                NamedTable::Table(table) => session.register_table(name, Arc::clone(table))?,
            }
        }
        Ok(())
    }

    /// Runs every statement, and the last that has a result through `run_last`.
    pub(crate) fn run<T>(
        &self,
        session: &Session,
        run_last: impl FnOnce(&Statement) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.register_tables(session)?;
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
    part: &StreamRequest,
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

impl LazyRows {
    pub(crate) fn new(origin: RowOrigin, options: SessionOptions) -> Self {
        Self { origin: Arc::new(origin), options, schema: Arc::default(), inputs: Arc::default() }
    }

    pub(crate) fn session_for_streams(&self) -> Session {
        Session::for_streams(self.options.clone())
    }

    /// Hands `consume` the batches, and what it still has to pick from them to get `part`.
    fn run<T>(
        &self,
        session: &Session,
        part: &StreamRequest,
        mut consume: impl FnMut(Batches<'_>, &StreamRequest) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut consume = |batches: Batches<'_>, rest: &StreamRequest| {
            let fields = batches.schema().flattened_fields();
            match fields.iter().find(|field| field.name().contains('\0')) {
                Some(field) => {
                    let name = field.name();
                    Err(exec_datafusion_err!("Arrow's C interface cannot pass on the name {name:?}").into())
                }
                None => consume(batches, rest),
            }
        };
        match &*self.origin {
            RowOrigin::Query(script) => {
                script.run(session, |last| session.execute(last, |batches| consume(batches, part)))
            }
            RowOrigin::Plan(plan) => {
                let name_of = |&column: &usize| plan.schema().field(column).name().clone();
                let columns = part
                    .columns
                    .as_ref()
                    .map(|columns| Columns::Exactly(columns.iter().map(name_of).collect()));
                let limit = part.limit.map(|rows| Step::Limit(rows as u64));
                let input = Input::from(&**plan).then(limit).then(columns.map(Step::Project));
                session
                    .read(input, &Selection::default(), |batches| consume(batches, &StreamRequest::default()))
            }
        }
    }

    /// Runs with no fresh start, until `deliver` returns false.
    pub(crate) fn stream_to(
        &self,
        session: &Session,
        part: &StreamRequest,
        mut deliver: impl FnMut(RecordBatch) -> bool,
    ) -> Result<(), Error> {
        self.run(session, part, |batches, rest| {
            batches.no_fresh_start();
            let pick = |schema: &SchemaRef, part: &StreamRequest| match &part.columns {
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
        self.run(session, &StreamRequest { columns: None, limit }, |batches, rest| {
            let schema = Arc::clone(batches.schema());
            let mut all = Vec::new();
            take(batches, rest, |batch| {
                all.push(batch);
                true
            })?;
            let schema = match &*self.origin {
                RowOrigin::Plan(plan) => session.with_true_orders(plan, &schema, &all),
                // A sort or a join lists categories in any order.
                RowOrigin::Query(_) => dictionaries::unordered(&schema),
            };
            Ok((all, schema))
        })
    }

    pub(crate) fn stream_schema(&self, py: Python<'_>) -> PyResult<SchemaRef> {
        if let Some(schema) = self.schema.get() {
            return Ok(Arc::clone(schema));
        }
        // A later batch may have other categories.
        let schema = self.plan(py, self.session_for_streams())?;
        let schema = dictionaries::unordered(&schema);
        Ok(Arc::clone(self.schema.get_or_init(|| schema)))
    }

    pub(crate) fn plan(&self, py: Python<'_>, session: Session) -> PyResult<SchemaRef> {
        interruptible(py, session, |session| {
            self.run(session, &StreamRequest::default(), |batches, _| {
                self.inputs.get_or_init(|| {
                    session.latest_inputs().lock().unwrap_or_else(PoisonError::into_inner).clone()
                });
                Ok(Arc::clone(batches.schema()))
            })
        })
    }
}
