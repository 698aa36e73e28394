//! Refuses a condition that has a column's name in single quotes. That is text, so the condition would keep all rows or none.

use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::{self, VisitorMut};

use crate::syntax::visit;
use crate::{Error, Result};

/// Their text arguments name a unit or a member, such as `'year'`, which a column may be called too.
const TAKE_WORDS: [&str; 4] = ["date_part", "date_trunc", "get_field", "named_struct"];

/// Checks each condition in the `plan` of `statement`.
pub(crate) fn check_statement(statement: &mut Parsed, plan: &LogicalPlan) -> Result<()> {
    // `$sort = 'price'` is meant to read no column, and a parameter's value is no slip of the hand.
    let mut parameters = TextParameters::default();
    visit(statement, &mut parameters)?;
    if parameters.are_found {
        return Ok(());
    }
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Filter(filter) = node {
            check_condition(&filter.predicate, filter.input.schema())?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Checks each part of `condition` that AND, OR and NOT join.
pub(crate) fn check_condition(condition: &Expr, columns: &DFSchema) -> Result<()> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            check_condition(left, columns)?;
            check_condition(right, columns)
        }
        Expr::Not(inner) => check_condition(inner, columns),
        _ if condition.exists(|node| Ok(can_vary(node)))? => Ok(()),
        _ => {
            let Some(name) = name_as_text(condition, columns)? else { return Ok(()) };
            let text = format!("'{}'", name.replace('\'', "''"));
            let error =
                Error::query(format!("the condition reads no column: in single quotes, {text} is text"));
            Err(error
                .with_hint(format!("a column's name takes double quotes: \"{}\"", name.replace('"', "\"\""))))
        }
    }
}

fn can_vary(node: &Expr) -> bool {
    matches!(
        node,
        Expr::Column(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Placeholder(_)
            | Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::Exists(_)
    )
}

/// The first text in `part` that is the name of one of `columns`.
fn name_as_text(part: &Expr, columns: &DFSchema) -> Result<Option<String>> {
    let mut found = None;
    part.apply(|node| {
        if matches!(node, Expr::ScalarFunction(call) if TAKE_WORDS.contains(&call.name())) {
            return Ok(TreeNodeRecursion::Jump);
        }
        let text = node.as_literal().and_then(|value| value.try_as_str()).flatten();
        found = text.filter(|text| columns.has_column_with_unqualified_name(text)).map(str::to_owned);
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

/// Finds text that has taken the place of a parameter, which has a position in the statement but no width.
#[derive(Default)]
struct TextParameters {
    are_found: bool,
}

impl VisitorMut for TextParameters {
    type Break = Error;

    fn pre_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Value(literal) = expression
            && matches!(literal.value, ast::Value::SingleQuotedString(_))
        {
            self.are_found |= literal.span.start.line > 0 && literal.span.start == literal.span.end;
        }
        ControlFlow::Continue(())
    }
}
