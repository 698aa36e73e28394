//! Narrows the structs of a plan's tables to the members that it uses. DataFusion asks only for whole columns.
//!
//! A struct may be passed on, unnested or taken from a list. Any other use of it needs all its members.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tfarrow_dataset::internal::Members;

use super::{has_node, provider_of};
use crate::{TfRecordTable, list_member};

/// This only saves work, so a plan that cannot be narrowed stays as it is.
pub(super) fn narrow_scans(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_node(&plan, |node| provider_of(node).is_some_and(|table| table.can_narrow()))? {
        return Ok(plan);
    }
    let narrowed = used_members(&plan).and_then(|used| {
        plan.clone().transform_up_with_subqueries(|node| narrow(node, &used).map(Transformed::yes)).data()
    });
    Ok(narrowed.ok().filter(|narrowed| narrowed.schema().inner() == plan.schema().inner()).unwrap_or(plan))
}

fn narrow(mut node: LogicalPlan, used: &Members) -> Result<LogicalPlan> {
    let table = provider_of(&node).and_then(|table| table.narrowed(used));
    if let (Some(table), LogicalPlan::TableScan(scan)) = (table, &mut node) {
        scan.projected_schema = DFSchema::try_from_qualified_schema(
            scan.table_name.clone(),
            &tfarrow_bridge::schema_without_marks(table.schema()),
        )?
        .into();
        scan.source = provider_as_source(Arc::new(TfRecordTable::from(table)));
    }
    node.recompute_schema()
}

fn used_members(plan: &LogicalPlan) -> Result<Members> {
    use LogicalPlan::{Aggregate, Filter, Join, Limit, Projection, Sort, SubqueryAlias, Unnest, Window};
    let mut used = Members::default();
    for field in plan.schema().fields() {
        used.add_all(field.data_type());
    }
    plan.apply_with_subqueries(|node| {
        let inputs = merge_schema(&node.inputs());
        let passes_on = match node {
            Projection(_) => true,
            Unnest(unnest) => unnest.struct_type_columns.is_empty(),
            Aggregate(_) | Filter(_) | Join(_) | Limit(_) | Sort(_) | SubqueryAlias(_) | Window(_) => false,
            // The inputs of a union have one set of names, and each has its own types.
            _ => {
                let fields = node.inputs().into_iter().flat_map(|input| input.schema().fields());
                fields.for_each(|field| used.add_all(field.data_type()));
                false
            }
        };
        node.apply_expressions(|expression| note_uses(expression, passes_on, &inputs, &mut used))
    })?;
    Ok(used)
}

/// With `is_passed_on`, it is for those who get the value of `expression` to say what they use of it.
fn note_uses(
    expression: &Expr,
    is_passed_on: bool,
    schema: &DFSchema,
    used: &mut Members,
) -> Result<TreeNodeRecursion> {
    let (function, arguments) = match expression {
        Expr::Alias(alias) => return note_uses(&alias.expr, is_passed_on, schema, used),
        Expr::ScalarFunction(call) => (call.name(), &call.args[..]),
        _ => ("", &[][..]),
    };
    let is_path = matches!(expression, Expr::Column(_))
        || ["get_field", list_member::NAME, "array_element"].contains(&function);
    if is_path && !is_passed_on || matches!(expression, Expr::OuterReferenceColumn(..)) {
        used.add_all(&expression.get_type(schema)?);
    }
    match (function, arguments) {
        ("get_field" | list_member::NAME, [_, keys @ ..]) => {
            keys.iter().filter_map(|key| key.as_literal()?.try_as_str()?).for_each(|name| used.add(name));
        }
        ("array_length", [list, ..]) => used.add_first(&list.get_type(schema)?),
        _ => {}
    }
    let mut takes_apart = is_path || function == "array_length";
    expression.apply_children(|child| note_uses(child, std::mem::take(&mut takes_apart), schema, used))
}
