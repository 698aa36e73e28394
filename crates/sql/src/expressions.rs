//! What an expression outside a query is compiled with.

use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TransformedResult;
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::prelude::{SessionConfig, SessionContext};
use tfarrow_dataset::internal::available_threads;

use crate::rewrite::{self, Reach};
use crate::{Result, SessionOptions, functions};

/// What a query and an expression are both parsed with.
pub(crate) fn base_config() -> SessionConfig {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.enable_ident_normalization = false;
    // An ORDER BY in a subquery or a view is not to be dropped unread.
    config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
    config
}

/// Compiles expressions as a query would. It has no tables and no threads, so a plan can keep it.
#[derive(Default)]
pub struct Sql {
    /// Set up when it is first needed. That takes milliseconds, and most plans have no SQL.
    context: OnceLock<Result<SessionContext>>,
    /// For the session that runs an expression's subqueries.
    pub(crate) subqueries: SessionOptions,
}

impl Sql {
    pub(crate) fn within(session: &SessionOptions) -> Self {
        Self { subqueries: session.for_subqueries(), ..Self::default() }
    }

    pub(crate) fn state(&self) -> Result<SessionState> {
        let set_up = || {
            // `image_error` decodes on as many threads as there are partitions.
            let threads = self.subqueries.threads.map_or_else(available_threads, usize::from);
            let config = base_config().with_target_partitions(threads);
            let state = SessionStateBuilder::new().with_config(config).with_default_features().build();
            let context = SessionContext::new_with_state(rewrite::install(state, Reach::All)?);
            for function in functions::all() {
                context.register_udf(function);
            }
            Ok(context)
        };
        self.context.get_or_init(set_up).as_ref().map(SessionContext::state).map_err(Clone::clone)
    }
}

/// Passes the expression of the node that `add` makes through the rules that a query does. Some functions exist
/// only until then.
pub(crate) fn as_a_query_would(
    state: &SessionState,
    schema: Arc<DFSchema>,
    add: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder, DataFusionError>,
) -> Result<Expr> {
    let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema });
    let plan = add(LogicalPlanBuilder::from(rows))?.build()?;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let plan = rewrite::finish(SimplifyExpressions::new().rewrite(plan, state).data()?)?;
    let mut expressions = plan.expressions();
    Ok(expressions.remove(0).unalias_nested().data)
}
