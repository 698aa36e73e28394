//! What is done to a table: a list of [`Step`]s, bound to its schema.
//!
//! Binding turns the steps into a [graph](graph) of operators. A consumer says what it wants of each row in a
//! [`Demand`], and gets a [`Pipeline`]: a scan with all that can be pushed down into it, and the stages after it.
//! No other module looks at the steps. What others need to know of them is among the plan's [`Properties`].

mod cached;
mod columns;
mod demand;
mod explain;
mod graph;
mod label_names;
mod language;
mod operator;
mod pipeline;
mod properties;
mod pushdown;
pub(crate) mod random;
mod row_numbers;
mod selection;
mod set_member;
mod splits;
mod step;
mod unnest;
mod words;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tfarrow_bridge::Members;

pub(crate) use columns::{Named, find as find_columns, names_in, pattern_of};
pub use demand::Demand;
pub(crate) use demand::{Hidden, RoutingColumns, ScanRequest, SplitKey};
pub use language::{Assigned, Formula, Inlined, Language};
pub(crate) use operator::{Operator, Stage, Unnested};
pub use pipeline::Pipeline;
pub(crate) use pipeline::routing_stages;
pub use properties::{ByFile, DataSplits, Properties};
pub use random::Sample;
pub use row_numbers::RowNumbers;
pub(crate) use row_numbers::no_such_row;
pub use selection::Selection;
pub(crate) use splits::mixed_splits;
pub use step::{Assignment, Columns, Pick, Step};
pub(crate) use words::in_words;

use self::graph::{ColumnId, Graph};
use crate::source::{Inputs, Origin, Table};
use crate::{Monitor, Result};

/// Files whose schema is known, and the steps that make rows of them. [`Session::table`](crate::Session::table) opens one.
#[derive(Clone)]
pub struct Plan {
    table: Arc<Table>,
    steps: Vec<Step>,
    graph: Arc<Graph>,
    language: Option<Arc<dyn Language>>,
    /// The files that the subqueries of its steps have read.
    subquery_inputs: Inputs,
    /// Whether the query that reads it has a filter on its splits.
    has_outer_split_filter: bool,
}

impl Plan {
    /// The schema of its rows.
    pub fn schema(&self) -> &SchemaRef {
        self.graph.schema()
    }

    /// The name and stored size of each file, in the order in which they are read.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.table.files.iter().map(|file| (file.path.as_path(), file.size))
    }

    /// The progress of its scans, and their notices.
    pub fn monitor(&self) -> &Monitor {
        &self.table.monitor
    }

    /// What is read and what is done to it, a line for each stage.
    pub fn explain(&self) -> Result<String> {
        let plan = self.on(Arc::new(self.table.with_new_entries()))?;
        Ok(Pipeline::new(&plan, plan.demand_all())?.to_string())
    }

    /// Where the table has the plan's `column` from, unless a step has made it.
    pub(crate) fn origin(&self, column: usize) -> Option<Origin> {
        self.table_column(column).map(|column| self.table.origin(column))
    }

    /// The position in the table of the plan's `column`, unless a step has made it.
    pub(crate) fn table_column(&self, column: usize) -> Option<usize> {
        match self.graph.scope().columns[column].id {
            ColumnId::Table(column) => Some(column),
            ColumnId::Hidden(_) | ColumnId::Made(_) => None,
        }
    }

    /// Whether `column` says where a row is, by its path or its position, and not what the files hold.
    pub(crate) fn is_about_place(&self, column: usize) -> bool {
        self.graph.is_item_position(column)
            || self.origin(column).is_some_and(|origin| origin != Origin::Source)
    }

    /// Whether a step has asked for `column` by name, so that no output may leave it out as redundant.
    pub(crate) fn is_selected(&self, column: usize) -> bool {
        self.graph.scope().columns[column].is_selected
    }

    /// Whether a step has excluded the table's column `name`, or given it other values.
    pub(crate) fn disowns(&self, name: &str) -> bool {
        self.table.schema.index_of(name).is_ok_and(|column| self.graph.disowned.contains(&column))
    }

    /// Whether a filter or an unnesting goes by random values, which a second read would not find again.
    pub(crate) fn chooses_by_chance(&self) -> bool {
        self.graph.chooses_by_chance
    }

    /// The filters of its steps.
    pub(crate) fn filters(&self) -> impl Iterator<Item = &Arc<dyn crate::source::RowFilter>> {
        self.graph.nodes.iter().filter_map(|node| match &node.operator {
            Operator::Filter(filter) => Some(filter),
            _ => None,
        })
    }
}

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
impl Plan {
    /// All the rows and columns of `table`. `language` compiles the text of later steps.
    pub fn new(table: Arc<Table>, language: Option<Arc<dyn Language>>) -> Self {
        let graph = Graph::new(&table.schema, table.source.schema().fields().len());
        Self {
            table,
            steps: Vec::new(),
            graph: Arc::new(graph),
            language,
            subquery_inputs: Inputs::default(),
            has_outer_split_filter: false,
        }
    }

    /// Runs the subqueries of `steps`, which are to follow its own, and writes their values into them.
    pub fn inline_subqueries(&mut self, steps: &mut [Step]) -> Result<()> {
        let inputs = Step::inline_subqueries(steps, self.language.as_deref(), self.monitor())?;
        self.add_subquery_inputs(&inputs);
        Ok(())
    }

    pub fn add_subquery_inputs(&mut self, inputs: &Inputs) {
        self.subquery_inputs.add(inputs);
    }

    /// The files that its rows depend on, which no output of them may replace.
    pub fn inputs(&self) -> Inputs {
        let mut inputs = Inputs::of_table(&self.table);
        inputs.add(&self.subquery_inputs);
        inputs
    }

    /// This plan, with `steps` after its own.
    pub fn then(&self, steps: &[Step]) -> Result<Self> {
        let mut plan = self.clone();
        for step in steps {
            Arc::make_mut(&mut plan.graph).bind(step, self.language.as_deref())?;
            plan.steps.push(step.clone());
        }
        Ok(plan)
    }

    /// The same steps on `table`, which may have another schema.
    pub fn on(&self, table: Arc<Table>) -> Result<Self> {
        // The graph depends on nothing of a table but its schema.
        if Arc::ptr_eq(&table.schema, &self.table.schema) {
            return Ok(Self { table, ..self.clone() });
        }
        let subquery_inputs = self.subquery_inputs.clone();
        Self { subquery_inputs, ..Self::new(table, self.language.clone()) }.then(&self.steps)
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// For sending the plan to another process, which binds them again.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn properties(&self) -> Properties {
        Properties { splits: self.splits(), ..Properties::of(&self.steps) }
    }

    /// Whether a feature that the sample missed would be one of its columns.
    pub fn is_open(&self) -> bool {
        self.graph.is_open
    }

    /// The demand of a consumer that takes the rows as they are.
    pub fn demand_all(&self) -> Demand {
        let columns = (0..self.schema().fields().len()).collect();
        Demand { columns, wants_new_features: self.is_open(), ..Demand::default() }
    }

    /// Whether a [hint](crate::source::Hints) about these of its columns can save work.
    pub fn takes_hint(&self, columns: &[String]) -> bool {
        self.properties().by_file == ByFile::Independently
            && columns.iter().all(|name| self.graph.is_table_column(name))
            && self.table.takes_hint(columns)
    }

    /// Whether a query may [narrow](Self::narrowed) its structs. Steps that read columns are bound to their types.
    pub fn can_narrow(&self) -> bool {
        !self.properties().reads_columns && self.table.can_narrow()
    }

    /// This plan with only `members` in its structs, if that leaves any out.
    pub fn narrowed(&self, members: &Members) -> Option<Self> {
        self.on(self.can_narrow().then(|| self.table.narrowed(members))??).ok()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("table", &self.table).field("steps", &self.steps).finish_non_exhaustive()
    }
}
