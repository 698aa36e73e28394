//! Evaluates what can fail only for the rows that its guard lets through, as in `n <> 0 AND 10 / n > 1`.
//!
//! DataFusion computes both sides of `AND` and `OR` for a whole batch unless few rows are left, and it turns a
//! `CASE` of truth values into those two. Only a `CASE` is sure to skip rows.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, lit};

use super::{arithmetic, overflow, rewrite_whole_expressions};

/// A guard is a copy of some terms, so each level of brackets can double a condition. Larger ones get none.
const MOST_NODES: usize = 500;

/// Whether some values make `expression` an error.
fn can_fail(expression: &Expr, schema: &DFSchema) -> bool {
    let type_of = |part: &Expr| part.get_type(schema).unwrap_or(DataType::Null);
    let fails = |part: &Expr| match part {
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Divide | Operator::Modulo) => {
            binary.right.as_literal().is_none() && !type_of(&binary.right).is_floating()
        }
        Expr::Cast(cast) => {
            let source = type_of(&cast.expr);
            let target = cast.field.data_type();
            let is_parsed = source.is_string() && (target.is_primitive() || *target == DataType::Boolean);
            let is_narrowed = source.is_floating() || source.primitive_width() > target.primitive_width();
            is_parsed || (target.is_integer() && is_narrowed)
        }
        Expr::ScalarFunction(call) => call.name() == overflow::NAME,
        other => arithmetic::can_overflow(other, schema),
    };
    expression.exists(|part| Ok(fails(part))).unwrap_or(true)
}

/// Spells such a `CASE WHEN …` as `CASE true WHEN …`, which the optimizer leaves alone.
pub(super) fn keep_case(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_at_risk = matches!(&expression, Expr::Case(case) if case.expr.is_none())
        && expression.get_type(schema).is_ok_and(|own| own == DataType::Boolean)
        && can_fail(&expression, schema);
    if is_at_risk && let Expr::Case(case) = &mut expression {
        case.expr = Some(Box::new(lit(true)));
    }
    Ok(Transformed::new_transformed(expression, is_at_risk))
}

pub(super) fn guard_terms(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_filter = matches!(node, LogicalPlan::Filter(_));
    rewrite_whole_expressions(node, |expression, schema| {
        if !can_fail(&expression, schema) {
            Ok(Transformed::no(expression))
        } else if is_filter {
            guard_filter(&expression, schema).map(Transformed::yes)
        } else {
            guard_chains(expression, schema)
        }
    })
}

/// `result` for the rows that meet one of `conditions`, which are tried in turn, and `otherwise` for the rest.
fn first_of(conditions: Vec<Expr>, result: bool, otherwise: Expr) -> Expr {
    if conditions.is_empty() {
        return otherwise;
    }
    let branches = conditions.into_iter().map(|condition| (Box::new(condition), Box::new(lit(result))));
    Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise))))
}

/// The terms that cannot fail also stay terms of the filter, where a scan can use them.
fn guard_filter(predicate: &Expr, schema: &DFSchema) -> Result<Expr> {
    let mut safe = Vec::new();
    let mut risky = Vec::new();
    for term in split_conjunction(predicate) {
        if can_fail(term, schema) {
            risky.push(guard_chains(term.clone(), schema)?.data);
        } else {
            safe.push(term.clone());
        }
    }
    if let Some(last) = risky.pop() {
        // A second `random()` would be another number.
        let steady = conjunction(safe.iter().filter(|term| !term.is_volatile()).cloned());
        let rejections = steady.into_iter().chain(risky).map(Expr::is_not_true).collect();
        safe.push(first_of(rejections, false, last));
    }
    Ok(conjunction(safe).unwrap_or_else(|| lit(true)))
}

/// Guards each chain of `AND` or of `OR`. It keeps its three values.
fn guard_chains(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expression.transform_down(|part| {
        let operator = match &part {
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => binary.op,
            _ => return Ok(Transformed::no(part)),
        };
        if !can_fail(&part, schema) || part.is_volatile() {
            return Ok(Transformed::new(part, false, TreeNodeRecursion::Jump));
        }
        let mut terms = Vec::new();
        for term in split_binary(&part, operator) {
            terms.push(guard_chains(term.clone(), schema)?.data);
        }
        if terms.iter().map(size_of).sum::<usize>() > MOST_NODES {
            return Ok(Transformed::new(part, false, TreeNodeRecursion::Jump));
        }
        terms.sort_by_cached_key(|term| can_fail(term, schema));
        let decides = operator == Operator::Or;
        let deciding = terms[..terms.len() - 1]
            .iter()
            .map(|term| if decides { term.clone() } else { term.clone().is_false() })
            .collect();
        let whole = terms.into_iter().reduce(if decides { Expr::or } else { Expr::and }).unwrap_or(part);
        Ok(Transformed::new(first_of(deciding, decides, whole), true, TreeNodeRecursion::Jump))
    })
}

fn size_of(expression: &Expr) -> usize {
    let mut nodes = 0;
    let count = |_: &Expr| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    };
    expression.apply(count).map_or(usize::MAX, |_| nodes)
}
