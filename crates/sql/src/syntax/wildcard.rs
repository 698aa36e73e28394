//! Plans a plain `SELECT *` without its projection.
//!
//! DataFusion takes time in the square of the number of columns to plan one: a minute for 20,000.
//! So it is given `SELECT 1`, and that projection is taken out of the plan.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, SetExpr, Value};

/// The statement with `1` for `*`, if it is `SELECT * FROM table`, with perhaps a filter and a limit.
pub(crate) fn stand_in(statement: &Statement) -> Option<Statement> {
    let mut statement = statement.clone();
    let mut inner = &mut statement;
    while let Statement::Explain(explain) = inner {
        inner = &mut explain.statement;
    }
    let Statement::Statement(parsed) = inner else { return None };
    let ast::Statement::Query(query) = &mut **parsed else { return None };
    let SetExpr::Select(select) = &*query.body else { return None };
    let [table] = &select.from[..] else { return None };
    // Comparing the text rules out every other clause, those of later versions too.
    let filter = select.selection.as_ref().map(|filter| format!(" WHERE {filter}")).unwrap_or_default();
    let limit = query.limit_clause.as_ref().map(ToString::to_string).unwrap_or_default();
    let is_one_table = matches!(table.relation, ast::TableFactor::Table { .. });
    if !is_one_table || query.to_string() != format!("SELECT * FROM {}{filter}{limit}", table.relation) {
        return None;
    }
    let SetExpr::Select(select) = &mut *query.body else { return None };
    select.projection = vec![SelectItem::UnnamedExpr(Expr::value(Value::Number("1".to_owned(), false)))];
    Some(statement)
}

/// Turns the plan of a [`stand_in`] into that of its original.
pub(crate) fn restore(plan: LogicalPlan) -> Result<LogicalPlan> {
    let without_projection = plan.transform_down(|node| match node {
        LogicalPlan::Projection(projection) => {
            Ok(Transformed::new(LogicalPlan::clone(&projection.input), true, TreeNodeRecursion::Stop))
        }
        other => Ok(Transformed::no(other)),
    });
    without_projection.map(|transformed| transformed.data)
}
