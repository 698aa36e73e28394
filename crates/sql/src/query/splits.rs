//! Which tables of a query give rows to its result with no filter on their splits.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, JoinType, LogicalPlan};

use crate::rewrite::provider_of;

/// A table whose rows reach a node with no filter on their splits.
struct Unfiltered {
    table: u64,
    /// The node's columns that are made of the table's splits.
    columns: Vec<usize>,
}

/// The ids of those tables.
pub(super) fn unfiltered_tables(plan: &LogicalPlan) -> Vec<u64> {
    unfiltered(plan).into_iter().map(|found| found.table).collect()
}

fn unfiltered(node: &LogicalPlan) -> Vec<Unfiltered> {
    if let LogicalPlan::TableScan(scan) = node {
        let Some(table) = provider_of(node) else {
            return scan.source.get_logical_plan().map_or(Vec::new(), |view| unfiltered(&view));
        };
        let properties = table.plan.properties();
        let says_split =
            |name: &str| properties.splits().is_some_and(|own| name == "split" || name == own.column);
        let columns = positions(node.schema().fields().iter().map(|field| says_split(field.name())));
        return vec![Unfiltered { table: table.plan.table().id(), columns }];
    }
    let mut found = Vec::new();
    for input in node.inputs() {
        for Unfiltered { table, columns } in unfiltered(input) {
            let reads_split = |expression: &Expr| {
                let mut read = expression.column_refs().into_iter();
                read.any(|own| {
                    input.schema().maybe_index_of_column(own).is_some_and(|nth| columns.contains(&nth))
                })
            };
            if conditions(node).into_iter().any(&reads_split) {
                continue;
            }
            let columns = match node {
                LogicalPlan::Projection(projection) => positions(projection.expr.iter().map(&reads_split)),
                LogicalPlan::Distinct(Distinct::On(on)) => positions(on.select_expr.iter().map(&reads_split)),
                LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => columns.clone(),
                _ => {
                    positions(node.schema().columns().into_iter().map(|own| reads_split(&Expr::Column(own))))
                }
            };
            found.push(Unfiltered { table, columns });
        }
    }
    found
}

fn positions(flags: impl Iterator<Item = bool>) -> Vec<usize> {
    flags.enumerate().filter(|(_, is_set)| *is_set).map(|(position, _)| position).collect()
}

/// The conditions by which `node` leaves out rows. One that only pairs two columns chooses no split.
fn conditions(node: &LogicalPlan) -> Vec<&Expr> {
    let condition = match node {
        LogicalPlan::Filter(filter) => Some(&filter.predicate),
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => join.filter.as_ref(),
        _ => None,
    };
    let pairs_columns = |part: &Expr| match part {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => {
            matches!((&**left, &**right), (Expr::Column(_), Expr::Column(_)))
        }
        _ => false,
    };
    condition.into_iter().flat_map(split_conjunction).filter(|part| !pairs_columns(part)).collect()
}
