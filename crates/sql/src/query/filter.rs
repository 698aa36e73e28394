//! `--where`, which means what `WHERE` means.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;

use super::statement::parse_condition;
use crate::engine::with_deep_stack;
use crate::{Error, Result};

pub(crate) struct Filter {
    /// Ready to be evaluated.
    pub(crate) condition: Expr,
    /// The columns that the text names.
    pub(crate) named: BTreeSet<String>,
    /// The members of structs that the text names.
    pub(crate) members: BTreeSet<String>,
}

impl Filter {
    pub(crate) fn new(state: &SessionState, text: &str, schema: &SchemaRef) -> Result<Self> {
        with_deep_stack(|| {
            let schema = Arc::new(DFSchema::try_from(Arc::clone(schema))?);
            let condition =
                state.create_logical_expr_from_sql_expr(parse_condition(text)?, &schema)?.unalias();
            let named = condition.column_refs().iter().map(|column| column.name.clone()).collect();
            let members = members_in(&condition)?;
            match condition.get_type(&schema)? {
                DataType::Boolean | DataType::Null => {}
                other => {
                    return Err(Error::query(format!(
                        "the filter `{text}` gives {other}, not true or false"
                    )));
                }
            }
            // As part of a plan it passes through the rules that a query does. Some functions exist only until then.
            let condition = condition.cast_to(&DataType::Boolean, &schema)?;
            let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema });
            let plan = LogicalPlanBuilder::from(rows).filter(condition)?.build()?;
            let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
            let mut condition = SimplifyExpressions::new().rewrite(plan, state).data()?.expressions();
            Ok(Self { condition: condition.remove(0).unalias_nested().data, named, members })
        })
    }
}

/// An expression reaches a member of a struct with `get_field`, which has the name as a literal.
fn members_in(condition: &Expr) -> Result<BTreeSet<String>> {
    let mut members = BTreeSet::new();
    condition.apply(|node| {
        if let Expr::ScalarFunction(call) = node
            && call.name() == "get_field"
        {
            members.extend(call.args.iter().filter_map(Expr::as_literal).map(ToString::to_string));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(members)
}
