//! Makes queries about a part of a statement, in which the names of that part mean what they do there.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SetExpr, Statement as Ast, TableWithJoins, VisitMut, VisitorMut, With,
};

use super::statement::parse_one;
use crate::Result;

/// The `WITH` of each enclosing query, innermost last.
#[derive(Default)]
pub(super) struct Scopes(pub(super) Vec<Option<With>>);

/// `sql` is a query of our own.
pub(super) fn template(sql: &str) -> Result<Query> {
    let Parsed::Statement(statement) = parse_one(sql)? else { unreachable!("this is a query") };
    let Ast::Query(query) = *statement else { unreachable!("this is a query") };
    Ok(*query)
}

/// The query `sql`, which is one `SELECT`, as `change` leaves it.
pub(super) fn select(sql: &str, change: impl FnOnce(&mut Select)) -> Result<Query> {
    let mut query = template(sql)?;
    if let SetExpr::Select(select) = &mut *query.body {
        change(select);
    }
    Ok(query)
}

impl Scopes {
    /// `query` as a statement in which the `WITH` tables that it can use are known.
    pub(super) fn enclose(&self, mut query: Query) -> Result<Parsed> {
        for with in self.0.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty()) {
            let body = Box::new(SetExpr::Query(Box::new(query)));
            query = Query { with: Some(with.clone()), body, ..template("SELECT 1")? };
        }
        Ok(Parsed::Statement(Box::new(Ast::Query(Box::new(query)))))
    }

    /// `SELECT * FROM from`.
    pub(super) fn all_of(&self, from: Vec<TableWithJoins>) -> Result<Parsed> {
        self.enclose(select("SELECT * FROM t", |select| select.from = from)?)
    }
}

/// Has `change` see the expressions of `node` from the inside out, but not those of subqueries, which have names of their own.
pub(super) fn for_each_own(node: &mut impl VisitMut, change: impl FnMut(&mut Expr)) {
    struct Own<F> {
        change: F,
        subqueries: usize,
    }
    impl<F: FnMut(&mut Expr)> VisitorMut for Own<F> {
        type Break = ();

        fn pre_visit_query(&mut self, _query: &mut Query) -> ControlFlow<()> {
            self.subqueries += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _query: &mut Query) -> ControlFlow<()> {
            self.subqueries -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
            if self.subqueries == 0 {
                (self.change)(expression);
            }
            ControlFlow::Continue(())
        }
    }
    _ = node.visit(&mut Own { change, subqueries: 0 });
}
