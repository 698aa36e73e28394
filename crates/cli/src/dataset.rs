//! A lazy data set, whose steps can be chained.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tfarrow_sql::datafusion::arrow::datatypes::SchemaRef;
use tfarrow_sql::datafusion::catalog::TableProvider;
use tfarrow_sql::{Assignment, Columns, Pick, Plan, Shard, Step, TfRecordTable};

use crate::{
    Error, Input, Loader, LoaderOptions, Monitor, Output, Reader, RowNumbers, Rows, Sample, Selection,
    Session, SessionOptions,
};

/// Opens files, folders, globs, `name@N` and URLs as one data set. This blocks while it infers their schema.
///
/// A reader cannot start again, so the schema is from all the records of an input of up to 1 GiB, and else from a sample.
pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset, Error> {
    open_with(paths, SessionOptions::default())
}

/// Like [`open`], with reading options, or a limit on threads or memory.
pub fn open_with(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    options: SessionOptions,
) -> Result<Dataset, Error> {
    let session = Session::for_streams(options);
    let plan = session.table(paths)?;
    session.opener().check_types(plan.table())?;
    Ok(Dataset { plan, session: Arc::new(session) })
}

/// Files and the steps that make rows of them. Each step gives a new data set, and reads nothing.
///
/// A column is named as in a [`Selection`]: by its name, by a dotted path to a member, or by a pattern with `*`.
#[derive(Clone)]
pub struct Dataset {
    plan: Arc<Plan>,
    session: Arc<Session>,
}

fn owned(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Dataset {
    /// The rows that meet a condition in SQL. Python and the command call it `where`, which Rust reserves.
    #[doc(alias = "where")]
    pub fn filter(&self, condition: &str) -> Result<Self, Error> {
        self.then(Step::Filter(condition.to_owned()))
    }

    /// Only these columns, in this order. The others are not decoded.
    pub fn select(&self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        self.then(Step::Project(Columns::listed(owned(columns))))
    }

    /// All but these columns and members.
    pub fn exclude(&self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        self.then(Step::Project(Columns::AllBut(owned(columns))))
    }

    /// Changes a column or a member in its place, or adds one at the end, by an expression in SQL.
    pub fn set(&self, column: &str, expression: &str) -> Result<Self, Error> {
        self.then(Step::Set(Assignment { name: column.to_owned(), expression: expression.to_owned() }))
    }

    /// A row for each item of these lists, which go side by side.
    pub fn unnest(&self, lists: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, Error> {
        self.then(Step::Unnest(owned(lists)))
    }

    /// A uniform sample of the rows, in their order.
    pub fn sample(&self, sample: Sample, seed: u64) -> Result<Self, Error> {
        self.then(Step::Pick(Pick::Sample { sample, seed }))
    }

    /// The rows of these numbers, in this order.
    pub fn pick(&self, numbers: RowNumbers) -> Result<Self, Error> {
        self.then(Step::Pick(Pick::Numbers(numbers)))
    }

    /// The rows in a uniformly random order, however many there are.
    pub fn shuffle(&self, seed: u64) -> Result<Self, Error> {
        self.then(Step::Shuffle { seed })
    }

    /// The first rows.
    pub fn limit(&self, rows: u64) -> Result<Self, Error> {
        self.then(Step::Limit(rows))
    }

    /// Part `index`, from 0, of `count` parts that together have each row once.
    pub fn shard(&self, index: u32, count: u32) -> Result<Self, Error> {
        self.then(Step::Shard(Shard::default().part(index, count)?))
    }

    fn then(&self, step: Step) -> Result<Self, Error> {
        let plan = self.session.table(Input::from(self).then([step]))?;
        Ok(Self { plan, session: Arc::clone(&self.session) })
    }

    /// This data set, once its files are in the column cache with `columns`, or else with their small columns.
    pub fn cache(&self, columns: Option<&[&str]>) -> Result<Self, Error> {
        let columns = columns.map(|names| owned(names.iter().copied()));
        let plan = self.session.cached(&self.plan, columns.as_deref())?;
        Ok(Self { plan, session: Arc::clone(&self.session) })
    }

    /// The columns and their types.
    pub fn schema(&self) -> &SchemaRef {
        self.plan.schema()
    }

    /// The names of the columns.
    pub fn columns(&self) -> Vec<&str> {
        self.schema().fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// What is read and what is done to it, a line for each stage.
    pub fn explain(&self) -> Result<String, Error> {
        self.plan.explain()
    }

    /// The progress and the notices of this data set and of those that are made from it, and the way to cancel their work.
    pub fn monitor(&self) -> &Monitor {
        self.session.monitor()
    }

    /// The number of rows. Without a filter, a file that has an index is not read.
    pub fn count(&self) -> Result<u64, Error> {
        self.session.count(&self.plan, &Selection::default())
    }

    /// The rows in order, which other threads decode ahead.
    pub fn reader(&self) -> Result<Reader, Error> {
        Ok(Reader::new(Arc::clone(self.schema()), self.session.stream(&self.plan)?))
    }

    /// The rows, to be taken by their numbers.
    pub fn rows(&self) -> Result<Rows, Error> {
        self.session.rows(&self.plan, &Selection::default())
    }

    /// Batches for training.
    pub fn loader(&self, options: &LoaderOptions) -> Result<Loader, Error> {
        self.session.loader(&self.plan, &Selection::default(), options)
    }

    /// A table for DataFusion, which decodes only the columns that a query uses.
    pub fn table_provider(&self) -> Arc<dyn TableProvider> {
        Arc::new(TfRecordTable::from(Plan::clone(&self.plan)))
    }

    /// Writes the rows, and returns their number. The output appears whole or not at all.
    pub fn write(&self, output: &Output) -> Result<u64, Error> {
        self.session.convert(self, &Selection::default(), output)
    }
}

/// Data sets with their weights, for a loader that draws from each by its weight, exactly and without end.
pub fn mix<'a>(parts: impl IntoIterator<Item = (&'a Dataset, f64)>) -> Mixture {
    Mixture { parts: parts.into_iter().map(|(data, weight)| (data.clone(), weight)).collect() }
}

/// What [`mix`] gives.
#[derive(Debug, Clone)]
pub struct Mixture {
    parts: Vec<(Dataset, f64)>,
}

impl Mixture {
    /// Batches for training. Its threads and its notices are those of the first data set.
    pub fn loader(&self, options: &LoaderOptions) -> Result<Loader, Error> {
        let (first, _) = self.parts.first().ok_or_else(|| Error::usage("a mixture needs a data set"))?;
        let tables: Vec<_> = self.parts.iter().map(|(data, weight)| (&*data.plan, *weight)).collect();
        first.session.mixed_loader(&tables, options)
    }
}

/// So that [`Session`]'s `inspect`, `compare` and `register` take a data set.
impl From<&Dataset> for Input {
    fn from(data: &Dataset) -> Self {
        Self::from(&*data.plan)
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("columns", &self.columns()).finish_non_exhaustive()
    }
}
