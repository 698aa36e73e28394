//! Rewrites plans where DataFusion would give a wrong answer, or refuses them.
//!
//! Each module corrects one kind of fault. `tests/python/test_answers.py` holds the result to DuckDB's, and
//! `tests/python/test_rewrites.py` shows that DataFusion still has each fault.

mod arithmetic;
mod casts;
mod comparisons;
mod computed_keys;
mod constants;
mod finite;
mod frames;
mod guards;
mod hidden;
mod literals;
mod members;
mod nested_order;
mod new_features;
mod orders;
mod overflow;
mod pushdown;
mod regrouping;
mod set_operations;
mod shortcuts;
mod sliding;
mod spans;
mod subqueries;
mod widened_aggregates;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan, TableProviderFilterPushDown, TableScan};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use finite::only_finite;
pub(crate) use new_features::{could_capture_a_name, provider_of, table_of};
pub(crate) use overflow::{check_floats, rounds};
pub use regrouping::keep_batches;

use crate::list_member;

/// Which queries of a session are rewritten.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    All,
    /// The session is somebody else's, and their other queries stay as they are.
    ThoseWithOurTables,
}

impl Reach {
    fn covers(self, plan: &LogicalPlan) -> Result<bool> {
        Ok(self == Self::All || has_node(plan, |node| table_of(node).is_some())?)
    }
}

/// `state`, with the rules.
pub(crate) fn install(state: SessionState, reach: Reach) -> Result<SessionState> {
    let mut analyzers = state.analyzer().rules.clone();
    let rule = |stage| Arc::new(Rewrite { stage, reach });
    if analyzers.iter().any(|known| known.name() == Phase::AsWritten.name()) {
        return Ok(state);
    }
    analyzers.insert(0, rule(Phase::AsWritten));
    analyzers.push(rule(Phase::Typed));
    let physical = state.physical_optimizers().iter().map(|rule| pushdown::guard(rule, reach)).collect();
    let id = state.session_id().to_owned();
    let mut planners = list_member::Planner::before(state.expr_planners());
    // A planner of expressions cannot tell whose tables a query reads.
    if reach == Reach::All {
        planners.insert(0, Arc::new(casts::DatePlanner));
    }
    let mut optimizers = state.optimizers().to_vec();
    optimizers.insert(0, rule(Phase::BeforePass));
    optimizers.push(rule(Phase::AfterPass));
    let planner = FinishingPlanner { inner: Arc::clone(state.query_planner()), reach };
    let mut state = SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_expr_planners(planners)
        .with_analyzer_rules(analyzers)
        .with_physical_optimizer_rules(physical)
        .with_optimizer_rules(optimizers)
        .with_query_planner(Arc::new(planner))
        .build();
    // A column that has no place in the text has come from a `*`.
    state.config_mut().options_mut().sql_parser.collect_spans = true;
    register_functions(&mut state).map(|()| state)
}

/// The functions that the rules put in a plan, for whoever has to decode one.
pub(crate) fn register_functions(registry: &mut dyn FunctionRegistry) -> Result<()> {
    let others = [
        casts::function,
        comparisons::function,
        finite::function,
        hidden::function,
        shortcuts::function,
        spans::function,
    ];
    for function in
        arithmetic::functions().chain(nested_order::functions()).chain(others.map(|function| function()))
    {
        registry.register_udf(function)?;
    }
    for function in widened_aggregates::functions().chain(sliding::functions()) {
        registry.register_udaf(function)?;
    }
    Ok(())
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// Before DataFusion adds casts of its own.
    AsWritten,
    /// After that, and before the optimizer.
    Typed,
    /// Before each pass of the optimizer, which computes what has become constant.
    BeforePass,
    /// After each pass, which turns subqueries and `DISTINCT` into joins and groups.
    AfterPass,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::AsWritten => "tfarrow_as_written",
            Self::Typed => "tfarrow_typed",
            Self::BeforePass => "tfarrow_before_pass",
            Self::AfterPass => "tfarrow_after_pass",
        }
    }
}

#[derive(Debug)]
struct Rewrite {
    stage: Phase,
    reach: Reach,
}

impl Rewrite {
    fn apply(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if !self.reach.covers(&plan)? {
            return Ok(Transformed::no(plan));
        }
        match self.stage {
            Phase::AsWritten if has_node(&plan, is_optimized)? => Ok(Transformed::no(plan)),
            Phase::AsWritten => {
                let plan = new_features::mark_scans(members::narrow_scans(plan)?)?;
                before_casts(plan)?.transform_data(|plan| {
                    plan.transform_up_with_subqueries(|node| {
                        set_operations::count_duplicates(node)?.transform_data(hidden::clear_unnested)
                    })
                })
            }
            Phase::Typed => plan.transform_up_with_subqueries(|node| {
                let rules = [
                    hidden::clear_structs,
                    shortcuts::avoid,
                    guards::keep_case,
                    nested_order::mend_comparison,
                    spans::split,
                    comparisons::count_floats_as_text,
                    constants::protect,
                    widened_aggregates::widen,
                    sliding::rewrite,
                ];
                rewrite_expressions(node, |part, schema| in_turn(&rules, part, schema))?
                    .transform_data(subqueries::rewrite)
            }),
            Phase::BeforePass => {
                plan.transform_up_with_subqueries(|node| rewrite_expressions(node, constants::protect))
            }
            Phase::AfterPass => plan.transform_up_with_subqueries(|node| {
                rewrite_expressions(node, orders::drop_repeated_keys)?
                    .transform_data(orders::drop_sort_of_nothing)?
                    .transform_data(orders::skip_by_number)
            }),
        }
    }
}

/// The rules that have to see a plan with only the casts that its user wrote.
pub(crate) fn before_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| {
        literals::round_to_their_columns(node)?.transform_data(|node| {
            rewrite_expressions(node, |part, schema| {
                in_turn(&[casts::check, frames::check_range], part, schema)
            })
        })
    })
}

/// Puts our functions around the operators of an optimized plan. The optimizer thus sees ordinary SQL.
pub(crate) fn finish(plan: LogicalPlan) -> Result<LogicalPlan> {
    let finish_node = |node| match node {
        LogicalPlan::TableScan(scan) => {
            finish_filters(scan).map(LogicalPlan::TableScan).map(Transformed::yes)
        }
        other => guards::guard_terms(other)?
            .transform_data(|node| rewrite_expressions(node, finish_expression))?
            .transform_data(nested_order::mend_sort)?
            .transform_data(comparisons::mend_keys)?
            .transform_data(widened_aggregates::order_extremes)?
            .transform_data(computed_keys::make_columns),
    };
    plan.transform_up_with_subqueries(finish_node).data()
}

fn finish_expression(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let rules = [
        arithmetic::check,
        hidden::clear_lists,
        nested_order::mend_comparison,
        nested_order::mend_call,
        comparisons::mend_operands,
    ];
    in_turn(&rules, expression, schema)
}

/// A scan's filters are copies of those above it, and must drop no row that those keep. One that the table
/// applies by itself has no such original, and stays in the form that the table has accepted.
fn finish_filters(mut scan: TableScan) -> Result<TableScan> {
    use TableProviderFilterPushDown::{Exact, Inexact};
    if scan.filters.is_empty() {
        return Ok(scan);
    }
    let schema = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?;
    for filter in std::mem::take(&mut scan.filters) {
        let finished = filter.clone().transform_up(|part| finish_expression(part, &schema))?;
        if !finished.transformed || scan.source.supports_filters_pushdown(&[&filter])? == [Exact] {
            scan.filters.push(filter);
        } else if scan.source.supports_filters_pushdown(&[&finished.data])? == [Inexact] {
            scan.filters.push(finished.data);
        }
    }
    Ok(scan)
}

/// Has `inner` plan what [`finish`] makes of a plan.
#[derive(Debug)]
struct FinishingPlanner {
    inner: Arc<dyn QueryPlanner + Send + Sync>,
    reach: Reach,
}

#[async_trait]
impl QueryPlanner for FinishingPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.reach.covers(logical)? {
            self.inner.create_physical_plan(&finish(logical.clone())?, session).await
        } else {
            self.inner.create_physical_plan(logical, session).await
        }
    }
}

impl AnalyzerRule for Rewrite {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        self.apply(plan).data()
    }

    fn name(&self) -> &str {
        self.stage.name()
    }
}

impl OptimizerRule for Rewrite {
    fn rewrite(&self, plan: LogicalPlan, _config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.apply(plan)
    }

    fn name(&self) -> &str {
        self.stage.name()
    }
}

/// `CREATE TABLE AS` analyzes its plan again after optimizing it.
fn is_optimized(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::TableScan(scan) => scan.projection.is_some(),
        LogicalPlan::SubqueryAlias(subquery) => subquery.alias.table().starts_with("__correlated_sq"),
        _ => false,
    }
}

/// Whether `plan` or one of its subqueries has such a node.
pub(crate) fn has_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let end = plan.apply_with_subqueries(|node| {
        Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(end == TreeNodeRecursion::Stop)
}

type ExpressionRule = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

fn in_turn(rules: &[ExpressionRule], expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let unchanged = Transformed::no(expression);
    rules.iter().try_fold(unchanged, |done, rule| done.transform_data(|expression| rule(expression, schema)))
}

/// Has `rewrite` see each expression of `node`, from the inside out. The node's columns keep their names.
fn rewrite_expressions(
    node: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    rewrite_whole_expressions(node, |expression, schema| {
        expression.transform_up(|part| rewrite(part, schema))
    })
}

/// The same for the outermost expressions only.
fn rewrite_whole_expressions(
    node: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    // A scan's filters are copies of those above it, in the form that its table has accepted.
    if matches!(node, LogicalPlan::TableScan(_)) {
        return Ok(Transformed::no(node));
    }
    let schema = match node.inputs()[..] {
        [only] => Arc::clone(only.schema()),
        ref several => Arc::new(merge_schema(several)),
    };
    let names = NamePreserver::new(&node);
    node.map_expressions(|mut expression| {
        let mut is_changed = false;
        for column in columns_of(&mut expression).into_iter().filter(|own| !matches!(own, Expr::Column(_))) {
            let name = names.save(column);
            let rewritten = rewrite(std::mem::take(column), &schema)?;
            is_changed |= rewritten.transformed;
            *column = if rewritten.transformed { name.restore(rewritten.data) } else { rewritten.data };
        }
        Ok(Transformed::new_transformed(expression, is_changed))
    })
}

/// The parts of `expression` that are each a column of its node: the keys of a grouping set, or else itself.
fn columns_of(expression: &mut Expr) -> Vec<&mut Expr> {
    match expression {
        Expr::GroupingSet(GroupingSet::Rollup(keys) | GroupingSet::Cube(keys)) => keys.iter_mut().collect(),
        Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.iter_mut().flatten().collect(),
        other => vec![other],
    }
}
