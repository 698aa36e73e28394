//! Follows what fields say that they mean through a query.
//!
//! DataFusion keeps a field's metadata through a negation, merges it in a union, and takes a member's for a part
//! of its struct's type. So it gets tables with no marks, and those of a result are worked out here, from its plan:
//! values that are only passed on or chosen keep theirs, a mix keeps what its parts agree on, and anything
//! computed has none, unless `class_label` names its classes.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    DdlStatement, Distinct, Expr, ExprSchemable, LogicalPlan, TableSource, Unnest, WriteOp,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use tfarrow_bridge::nested::{item_of, leaf_of};
use tfarrow_bridge::{Marks, Meaning, type_name, with_marks_of};

use crate::engine::Engine;
use crate::functions::class_label::{self, WITHHELD};
use crate::marked_table::MarkedTable;
use crate::rewrite::has_node;
use crate::{Error, TfRecordTable, list_member};

/// Functions that give one of the values of their first argument, or a list of them.
const CHOOSING: &[&str] = &[
    "any_value",
    "arg_max",
    "arg_min",
    "array_agg",
    "first_value",
    "last_value",
    "max",
    "min",
    "nth_value",
    "nullif",
];
/// Functions that give one of their arguments, or a list of them.
const MIXING: &[&str] = &["coalesce", "greatest", "least", "make_array", "nvl"];
/// Functions that give an item of a list.
const PICKING: &[&str] = &["array_any_value", "array_element", "array_max", "array_min"];
/// Functions that give some of the items of a list.
const EDITING: &[&str] = &[
    "array_distinct",
    "array_filter",
    "array_pop_back",
    "array_pop_front",
    "array_remove",
    "array_remove_all",
    "array_reverse",
    "array_slice",
    "array_sort",
];

/// What is known of the values of an expression.
#[derive(Debug, Clone)]
enum Known {
    Marks(Box<Marks>),
    /// They are NULL or one of these integers, which may fit the meaning of the values that they are mixed with.
    Constants(Vec<i64>),
}

impl Known {
    fn of(marks: Marks) -> Self {
        Self::Marks(Box::new(marks))
    }

    fn nothing() -> Self {
        Self::of(Marks::default())
    }

    fn into_marks(self) -> Marks {
        if let Self::Marks(marks) = self { *marks } else { Marks::default() }
    }

    fn mixed_with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Marks(own), Self::Marks(other)) => Self::of(own.common(&other)),
            (Self::Constants(own), Self::Constants(other)) => Self::Constants([own, other].concat()),
            (Self::Marks(marks), Self::Constants(numbers))
            | (Self::Constants(numbers), Self::Marks(marks)) => {
                let is_class = |number: &i64| match &marks.meaning {
                    // A query that renumbers the classes means another class by 0 than the names do.
                    Some(Meaning::Labels(_)) => *number == WITHHELD,
                    Some(Meaning::Classes(count)) => {
                        *number >= WITHHELD && count.is_none_or(|count| i128::from(*number) < count.into())
                    }
                    _ => false,
                };
                if numbers.iter().all(is_class) { Self::Marks(marks) } else { Self::nothing() }
            }
        }
    }
}

/// The columns that an expression can name.
struct Scope<'a> {
    schema: &'a DFSchema,
    columns: &'a [Known],
}

impl Scope<'_> {
    fn follow(&self, expression: &Expr) -> Known {
        match expression {
            Expr::Alias(alias) => self.follow(&alias.expr),
            Expr::Column(column) => {
                let known = self.schema.maybe_index_of_column(column).and_then(|own| self.columns.get(own));
                known.cloned().unwrap_or_else(Known::nothing)
            }
            Expr::Literal(value, _) if value.is_null() => Known::Constants(Vec::new()),
            Expr::Literal(ScalarValue::Int64(Some(number)), _) => Known::Constants(vec![*number]),
            Expr::Cast(cast) => self.follow_cast(&cast.expr, cast.field.data_type()),
            Expr::TryCast(cast) => self.follow_cast(&cast.expr, cast.field.data_type()),
            Expr::Case(case) => self.mix(
                case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(AsRef::as_ref),
            ),
            Expr::ScalarFunction(call) => self.follow_call(call.name(), &call.args),
            Expr::HigherOrderFunction(call) => self.follow_call(call.func.name(), &call.args),
            Expr::AggregateFunction(call) => self.follow_call(call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => self.follow_call(call.fun.name(), &call.params.args),
            Expr::ScalarSubquery(query) => columns_of(&query.subquery).pop().unwrap_or_else(Known::nothing),
            _ => Known::nothing(),
        }
    }

    fn mix<'e>(&self, parts: impl IntoIterator<Item = &'e Expr>) -> Known {
        parts.into_iter().map(|part| self.follow(part)).fold(Known::Constants(Vec::new()), Known::mixed_with)
    }

    fn follow_cast(&self, source: &Expr, target: &DataType) -> Known {
        let own = self.type_of(source);
        let is_kept = own.is_null()
            || type_name(&own) == type_name(target)
            || (leaf_of(&own).is_integer() && leaf_of(target).is_integer());
        if is_kept { self.follow(source) } else { Known::nothing() }
    }

    fn type_of(&self, expression: &Expr) -> DataType {
        expression.get_type(self.schema).unwrap_or(DataType::Null)
    }

    fn follow_call(&self, function: &str, arguments: &[Expr]) -> Known {
        let Some((first, rest)) = arguments.split_first() else { return Known::nothing() };
        let of_first = || self.follow(first).into_marks();
        Known::of(match function {
            "get_field" | list_member::NAME => {
                rest.iter().fold(of_first(), |marks, key| marks.member(name_in(key).unwrap_or_default()))
            }
            "named_struct" => {
                let member =
                    |pair: &[Expr]| Some((name_in(&pair[0])?.to_owned(), self.follow(&pair[1]).into_marks()));
                Marks { members: arguments.chunks_exact(2).filter_map(member).collect(), ..Marks::default() }
            }
            class_label::NAME => Marks {
                meaning: class_label::names_of_call(arguments).ok().map(Meaning::Labels),
                ..Marks::default()
            },
            "lag" | "lead" => self.mix([first].into_iter().chain(arguments.get(2))).into_marks(),
            "array_concat" => self.mix(arguments).into_marks().of_edited(&self.type_of(first)),
            _ if MIXING.contains(&function) => self.mix(arguments).into_marks(),
            _ if CHOOSING.contains(&function) => of_first(),
            _ if PICKING.contains(&function) => of_first().of_items(&self.type_of(first)),
            _ if EDITING.contains(&function) => of_first().of_edited(&self.type_of(first)),
            _ => Marks::default(),
        })
    }
}

fn name_in(key: &Expr) -> Option<&str> {
    key.as_literal()?.try_as_str()?
}

fn as_marked(schema: &Schema) -> Vec<Known> {
    schema.fields().iter().map(|field| Known::of(Marks::of(field))).collect()
}

/// The schema of a table, with the marks that DataFusion is not shown.
fn marked_schema(table: &Arc<dyn TableSource>) -> SchemaRef {
    let Ok(provider) = source_as_provider(table) else { return table.schema() };
    if let Some(ours) = provider.downcast_ref::<TfRecordTable>() {
        return Arc::clone(ours.plan.schema());
    }
    provider.downcast_ref::<MarkedTable>().map_or_else(|| table.schema(), |own| Arc::clone(&own.marked))
}

/// What is known of each column of `plan`.
fn columns_of(plan: &LogicalPlan) -> Vec<Known> {
    let inputs = plan.inputs();
    let Some(first) = inputs.first() else {
        return match plan {
            LogicalPlan::TableScan(scan) => {
                let all = as_marked(&marked_schema(&scan.source));
                match &scan.projection {
                    Some(columns) => columns.iter().map(|&column| all[column].clone()).collect(),
                    None => all,
                }
            }
            _ => vec![Known::nothing(); plan.schema().fields().len()],
        };
    };
    let columns = columns_of(first);
    let scope = Scope { schema: first.schema(), columns: &columns };
    let follow = |expressions: &[Expr]| Vec::from_iter(expressions.iter().map(|own| scope.follow(own)));
    match plan {
        LogicalPlan::Projection(projection) => follow(&projection.expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => follow(&distinct.select_expr),
        LogicalPlan::Window(window) => [columns.clone(), follow(&window.window_expr)].concat(),
        LogicalPlan::Aggregate(aggregate) => {
            let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
            let mut known: Vec<_> = keys.into_iter().map(|key| scope.follow(key)).collect();
            // Grouping sets have a column of their own after the keys.
            known.resize(plan.schema().fields().len() - aggregate.aggr_expr.len(), Known::nothing());
            [known, follow(&aggregate.aggr_expr)].concat()
        }
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            inputs[1..].iter().fold(columns, |known, input| {
                known.into_iter().zip(columns_of(input)).map(|(own, other)| own.mixed_with(other)).collect()
            })
        }
        LogicalPlan::Unnest(unnest) => unnested(unnest, &columns),
        LogicalPlan::SubqueryAlias(_) => columns,
        _ if inputs.len() == 1 && plan.schema() == first.schema() => columns,
        // A join, or any other node, has some of its inputs' columns under their own names.
        _ => {
            let mut sides = vec![(first.schema(), columns)];
            sides.extend(inputs[1..].iter().map(|input| (input.schema(), columns_of(input))));
            let find = |column| {
                let mut sides = sides.iter();
                sides.find_map(|(schema, known)| known.get(schema.maybe_index_of_column(column)?).cloned())
            };
            plan.schema().columns().iter().map(|column| find(column).unwrap_or_else(Known::nothing)).collect()
        }
    }
}

fn unnested(unnest: &Unnest, inputs: &[Known]) -> Vec<Known> {
    let outputs = unnest.schema.fields().iter().zip(&unnest.dependency_indices);
    let follow = |name: &String, input: usize| {
        let source = unnest.input.schema().field(input);
        let marks = inputs.get(input)?.clone().into_marks();
        if unnest.struct_type_columns.contains(&input) {
            return Some(marks.member(name.strip_prefix(source.name())?.strip_prefix('.')?));
        }
        let list = unnest
            .list_type_columns
            .iter()
            .find(|(own, list)| *own == input && list.output_column.name == *name);
        Some(inside(marks, source.data_type(), list.map_or(0, |(_, list)| list.depth)))
    };
    outputs.map(|(field, &input)| Known::of(follow(field.name(), input).unwrap_or_default())).collect()
}

/// The marks of what lies inside `lists` lists of the values of `expression`, which `--set` puts in the place of
/// values with the marks `replaced`. An edited sound is still a sound, but a computed number may be any class.
pub(crate) fn of_assignment(
    expression: &Expr,
    schema: &DFSchema,
    table: &Schema,
    lists: usize,
    replaced: Marks,
) -> Marks {
    let scope = Scope { schema, columns: &as_marked(table) };
    match scope.follow(expression) {
        Known::Marks(marks) if !marks.is_empty() => inside(*marks, &scope.type_of(expression), lists),
        Known::Constants(numbers) if numbers.len() <= 1 && is_label(&replaced) => {
            Known::Constants(numbers).mixed_with(Known::of(replaced)).into_marks()
        }
        Known::Constants(numbers) if numbers.is_empty() => replaced,
        _ => without_labels(replaced),
    }
}

fn is_label(marks: &Marks) -> bool {
    matches!(marks.meaning, Some(Meaning::Labels(_) | Meaning::Classes(_)))
}

fn without_labels(marks: Marks) -> Marks {
    if is_label(&marks) {
        return Marks::default();
    }
    let members = marks.members.into_iter().map(|(name, member)| (name, without_labels(member)));
    Marks { members: members.collect(), ..marks }
}

/// The marks of what lies `depth` lists deep in `lists`, which have `marks`.
fn inside(marks: Marks, lists: &DataType, depth: usize) -> Marks {
    match item_of(lists).filter(|_| depth > 0) {
        Some(item) => inside(marks.of_items(lists), item.data_type(), depth - 1),
        None => marks,
    }
}

/// Whether `expression` calls `class_label`. It refuses a call whose names cannot be known from the text.
pub(crate) fn names_classes(expression: &Expr) -> Result<bool> {
    let mut has_call = false;
    expression.apply(|part| {
        if let Expr::ScalarFunction(call) = part
            && call.name() == class_label::NAME
        {
            class_label::names_of_call(&call.args)?;
            has_call = true;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(has_call)
}

fn makes_marks(plan: &LogicalPlan) -> Result<bool> {
    let mut has_call = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| {
            has_call |= names_classes(expression)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(has_call)
}

fn reads_marks(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        marked_schema(&scan.source).fields().iter().any(|field| !Marks::of(field).is_empty())
    })
}

/// `schema`, which DataFusion has given the rows of `plan`, with the right marks. `None` if it has those.
fn corrected(schema: &Schema, plan: &LogicalPlan) -> Result<Option<SchemaRef>> {
    if !makes_marks(plan)? && !reads_marks(plan)? {
        return Ok(None);
    }
    let mut known = columns_of(plan);
    known.resize(schema.fields().len(), Known::nothing());
    let fields = schema.fields().iter().zip(known).map(|(field, known)| known.into_marks().put(field));
    let marked = Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone());
    Ok((marked != *schema).then(|| Arc::new(marked)))
}

/// The `rows` of `plan`, with the right marks.
pub(crate) fn mark(rows: SendableRecordBatchStream, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let Some(schema) = corrected(&rows.schema(), plan)? else { return Ok(rows) };
    let marked = Arc::clone(&schema);
    let rows = rows.map(move |batch| {
        let batch = batch?;
        Ok(with_marks_of(&marked, batch.columns(), batch.num_rows())?)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

/// Refuses an `INSERT` whose labels would take on other names in their table.
pub(crate) fn check_insert(plan: &LogicalPlan) -> crate::Result<()> {
    let LogicalPlan::Dml(change) = plan else { return Ok(()) };
    if !matches!(change.op, WriteOp::Insert(_)) {
        return Ok(());
    }
    for (field, known) in marked_schema(&change.target).fields().iter().zip(columns_of(&change.input)) {
        if Marks::of(field).contradicts(&known.into_marks()) {
            let message =
                format!("{:?} has other class names in the table than in the new rows", field.name());
            return Err(Error::query(message).with_hint(
                "CASE can give the labels the table's numbers, or class_label(name, ['cat', 'dog']) with its names",
            ));
        }
    }
    Ok(())
}

/// A table that `CREATE TABLE AS` is about to make.
pub(crate) struct NewTable {
    name: TableReference,
    query: Arc<LogicalPlan>,
}

impl NewTable {
    pub(crate) fn of(engine: &Engine, command: &LogicalPlan) -> Result<Option<Self>> {
        let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) = command else { return Ok(None) };
        let is_kept = table.if_not_exists && engine.context.table_exist(table.name.clone())?;
        Ok((!is_kept).then(|| Self { name: table.name.clone(), query: Arc::clone(&table.input) }))
    }

    /// Gives the table, once it is made, its marks.
    pub(crate) fn mark(self, engine: &Engine) -> crate::Result<()> {
        let provider = engine.run(engine.context.table_provider(self.name.clone()))?;
        let Some(marked) = corrected(&provider.schema(), &self.query)? else { return Ok(()) };
        engine.context.deregister_table(self.name.clone())?;
        engine.context.register_table(self.name, Arc::new(MarkedTable { rows: provider, marked }))?;
        Ok(())
    }
}
