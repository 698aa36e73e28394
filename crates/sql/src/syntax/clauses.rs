//! Refuses the clauses that the parser accepts and DataFusion's planner ignores, and corrects a few.
//!
//! The patterns here name every field of their nodes, so that a clause which a later parser adds does
//! not compile until it has been looked at. `_` stands for what the planner honours or refuses, and for
//! hints that cannot change an answer.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::execution::SessionStateDefaults;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ColumnOption, Expr, Function, FunctionArg, FunctionArgumentClause, FunctionArguments,
    GroupByExpr, JoinOperator, NamedWindowDefinition, NamedWindowExpr, OrderByKind, PipeOperator, Query,
    Select, SelectFlavor, SelectItem, SetExpr, Statement, TableAlias, TableFactor, Value, VisitorMut,
    WindowSpec, WindowType,
};

use super::pivot::NO_UNPIVOT;
use super::statement::stop_at_error;
use crate::{Error, Result};

/// The way to a row for each item of a list.
const UNNEST_HINT: &str = "SELECT unnest(steps) gives a row for each item; FROM read_tfrecord('data/', unnest => 'steps') \
    also gives its _index, and a column for each member";

fn unsupported(what: &str) -> Error {
    Error::query(format!("{what} is not supported"))
}

/// Fails for the first of `clauses` that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.into_iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

#[derive(Default)]
pub(super) struct Clauses {
    /// The `WINDOW` clause of each enclosing query and `SELECT`, innermost last.
    windows: Vec<Vec<NamedWindowDefinition>>,
}

impl VisitorMut for Clauses {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        stop_at_error(check_statement(statement))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        // ORDER BY belongs to the query, and can use the windows of its SELECT.
        self.windows
            .push(query.body.as_select().map(|select| select.named_window.clone()).unwrap_or_default());
        stop_at_error(check_query(query))
    }

    fn post_visit_query(&mut self, _query: &mut Query) -> ControlFlow<Error> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.windows.push(select.named_window.clone());
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        stop_at_error(check_select(select))
    }

    fn post_visit_select(&mut self, _select: &mut Select) -> ControlFlow<Error> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        stop_at_error(check_table(table))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        stop_at_error(match expression {
            Expr::Function(call) => check_call(call)
                .and_then(|()| resolve_window(call, self.windows.last().map_or(&[], Vec::as_slice))),
            other => check_expression(other),
        })
    }
}

fn check_statement(statement: &Statement) -> Result<()> {
    match statement {
        Statement::Delete(delete) => refuse([(delete.limit.is_some(), "DELETE with LIMIT")]),
        Statement::Update(update) => refuse([(!update.table.joins.is_empty(), "UPDATE with a join")]),
        Statement::CreateTable(table) => {
            let mut options = table.columns.iter().flat_map(|column| &column.options);
            options.try_for_each(|definition| match &definition.option {
                ColumnOption::Null
                | ColumnOption::NotNull
                | ColumnOption::Default(_)
                | ColumnOption::Comment(_)
                | ColumnOption::PrimaryKey(_)
                | ColumnOption::Unique(_) => Ok(()),
                other => Err(unsupported(&format!("the column option `{other}`"))),
            })
        }
        _ => Ok(()),
    }
}

fn check_query(query: &Query) -> Result<()> {
    let Query {
        with,
        body,
        order_by,
        limit_clause: _,
        fetch: _,
        locks: _,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    let orders_by_all = order_by.as_ref().is_some_and(|order| matches!(order.kind, OrderByKind::All(_)));
    refuse([
        (for_clause.is_some(), "FOR JSON, FOR XML or FOR BROWSE"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT in a query"),
        (orders_by_all && body.as_select().is_none(), "ORDER BY ALL after a set operation"),
        (has_into_in_a_part(body), "INTO in a set operation"),
    ])?;
    for table in with.iter().flat_map(|with| &with.cte_tables) {
        refuse([(table.from.is_some(), "FROM after a WITH query")])?;
        check_alias(&table.alias)?;
    }
    pipe_operators.iter().try_for_each(|operator| match operator {
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => check_items(exprs),
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let mut orders = full_table_exprs.iter().chain(group_by_expr).map(|item| item.order_by);
            refuse([(orders.any(|order| order != Default::default()), "an order in |> AGGREGATE")])
        }
        PipeOperator::Join(join) => check_join(&join.join_operator),
        _ => Ok(()),
    })
}

fn has_into_in_a_part(body: &SetExpr) -> bool {
    let has_into = |part: &SetExpr| {
        part.as_select().is_some_and(|select| select.into.is_some()) || has_into_in_a_part(part)
    };
    matches!(body, SetExpr::SetOperation { left, right, .. } if has_into(left) || has_into(right))
}

fn check_select(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top: _,
        top_before_distinct: _,
        projection,
        exclude,
        into: _,
        from,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by: GroupByExpr::All(group_modifiers) | GroupByExpr::Expressions(_, group_modifiers),
        cluster_by: _,
        distribute_by: _,
        sort_by: _,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    if let Some(modifier) = group_modifiers.first() {
        let error = unsupported(&format!("GROUP BY … {modifier}"));
        return Err(error.with_hint("write GROUP BY ROLLUP (a, b), CUBE (a, b) or GROUPING SETS (…)"));
    }
    refuse_unnesting(!lateral_views.is_empty(), "LATERAL VIEW")?;
    refuse([
        (select_modifiers.is_some(), "a modifier of SELECT"),
        (projection.is_empty(), "SELECT with no columns"),
        (exclude.is_some(), "EXCLUDE anywhere but after *"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
    ])?;
    from.iter().flat_map(|from| &from.joins).try_for_each(|join| check_join(&join.join_operator))?;
    check_items(projection)
}

fn check_items(items: &[SelectItem]) -> Result<()> {
    items.iter().try_for_each(|item| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            refuse([(options.opt_ilike.is_some(), "* ILIKE")])
        }
        _ => Ok(()),
    })
}

/// The planner refuses these too, but with their syntax trees.
fn check_join(operator: &JoinOperator) -> Result<()> {
    match operator {
        JoinOperator::Semi(_) | JoinOperator::Anti(_) => Err(unsupported("a SEMI or ANTI join with no side")
            .with_hint("write LEFT SEMI JOIN or LEFT ANTI JOIN")),
        JoinOperator::AsOf { .. } => Err(unsupported("ASOF JOIN").with_hint(
            "join on the inequality, and keep the nearest row with QUALIFY row_number() OVER (…) = 1",
        )),
        _ => Ok(()),
    }
}

pub(crate) fn check_table(table: &TableFactor) -> Result<()> {
    let alias = match table {
        TableFactor::Table {
            name: _,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample: _,
            index_hints: _,
        } => {
            refuse_ordinality(*with_ordinality)?;
            refuse([
                (args.as_ref().is_some_and(|call| call.settings.is_some()), "SETTINGS"),
                (!with_hints.is_empty(), "WITH (…) after a table"),
                (version.is_some(), "a version of a table"),
                (!partitions.is_empty(), "PARTITION (…) after a table"),
                (json_path.is_some(), "a path after a table"),
            ])?;
            alias
        }
        TableFactor::Derived { lateral: _, subquery: _, alias, sample: _ } => alias,
        TableFactor::Function { lateral: _, name: _, args, with_ordinality, alias } => {
            let has_names = args.iter().any(|argument| !matches!(argument, FunctionArg::Unnamed(_)));
            refuse_ordinality(*with_ordinality)?;
            refuse([(has_names, "a named argument after LATERAL")])?;
            alias
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            for join in &table_with_joins.joins {
                check_join(&join.join_operator)?;
            }
            alias
        }
        TableFactor::UNNEST { alias, array_exprs, with_offset, with_offset_alias: _, with_ordinality } => {
            let is_column = |list: &Expr| matches!(list, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            refuse_unnesting(array_exprs.iter().any(is_column), "unnest of a column in FROM")?;
            refuse_ordinality(*with_offset || *with_ordinality).map(|()| alias)?
        }
        TableFactor::Pivot {
            table: _,
            aggregate_functions: _,
            value_column: _,
            value_source: _,
            default_on_null: _,
            alias,
        } => alias,
        TableFactor::Unpivot { .. } => return Err(Error::query(NO_UNPIVOT.0).with_hint(NO_UNPIVOT.1)),
        _ => return Err(unsupported("this kind of table")),
    };
    alias.iter().try_for_each(check_alias)
}

fn refuse_ordinality(is_present: bool) -> Result<()> {
    refuse_unnesting(is_present, "WITH ORDINALITY or WITH OFFSET")
}

fn refuse_unnesting(is_present: bool, form: &str) -> Result<()> {
    refuse([(is_present, form)]).map_err(|error| error.with_hint(UNNEST_HINT))
}

fn check_alias(TableAlias { explicit: _, name: _, columns, at }: &TableAlias) -> Result<()> {
    refuse([
        (columns.iter().any(|column| column.data_type.is_some()), "a type in the alias of a table"),
        (at.is_some(), "AT after the alias of a table"),
    ])
}

fn check_call(call: &Function) -> Result<()> {
    static SCALARS: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let built_in = SessionStateDefaults::default_scalar_functions();
        let all = built_in.into_iter().chain(crate::functions::all().map(Into::into));
        let names = all.flat_map(|function| [&[function.name().to_owned()], function.aliases()].concat());
        let with_lambdas = SessionStateDefaults::default_higher_order_functions().into_iter();
        let names = names.chain(
            with_lambdas.flat_map(|function| [&[function.name().to_owned()], function.aliases()].concat()),
        );
        names.chain(["unnest", "unnest_outer"].map(str::to_owned)).collect()
    });
    static WINDOWS: LazyLock<HashSet<String>> = LazyLock::new(|| {
        SessionStateDefaults::default_window_functions()
            .iter()
            .map(|function| function.name().to_owned())
            .collect()
    });
    let Function { name, uses_odbc_syntax: _, parameters, args, filter, null_treatment, over, within_group } =
        call;
    let list = if let FunctionArguments::List(list) = args { Some(list) } else { None };
    let is_distinct = list.is_some_and(|list| list.duplicate_treatment.is_some());
    let has_inner_clause = list.is_some_and(|list| !list.clauses.is_empty());
    let has_inner_order = list.is_some_and(|list| {
        list.clauses.iter().any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)))
    });
    let name = name.to_string().to_ascii_lowercase();
    // Most calls have no clause, and need not wait for the list of names.
    let is_scalar = || SCALARS.contains(&name);
    refuse_unnesting(
        name == "unnest" && list.is_some_and(|list| list.args.len() > 1),
        "a second argument of unnest",
    )?;
    let refused = [
        (*parameters != FunctionArguments::None, "a second list of arguments"),
        (matches!(args, FunctionArguments::Subquery(_)), "a subquery with no brackets of its own"),
        (over.is_some() && !within_group.is_empty(), "WITHIN GROUP together with OVER"),
        (has_inner_order && !within_group.is_empty(), "WITHIN GROUP together with ORDER BY"),
        (is_distinct && (is_scalar() || (over.is_some() && WINDOWS.contains(&name))), "DISTINCT"),
        (filter.is_some() && is_scalar(), "FILTER"),
        (over.is_some() && is_scalar(), "OVER"),
        (!within_group.is_empty() && is_scalar(), "WITHIN GROUP"),
        ((has_inner_clause || null_treatment.is_some()) && is_scalar(), "ORDER BY or IGNORE NULLS"),
    ];
    refuse(refused).map_err(|error| Error::query(format!("{} for {name}", error.message())))
}

/// Spells out a named window. The planner does that only in the list of a `SELECT`, and drops the
/// name in `OVER (w ORDER BY …)`.
fn resolve_window(call: &mut Function, windows: &[NamedWindowDefinition]) -> Result<()> {
    let named = |name| WindowSpec {
        window_name: Some(name),
        partition_by: vec![],
        order_by: vec![],
        window_frame: None,
    };
    let mut window = match call.over.take() {
        None => return Ok(()),
        Some(WindowType::NamedWindow(name)) => named(name),
        Some(WindowType::WindowSpec(window)) => window,
    };
    let mut unused: Vec<_> = windows.iter().collect();
    while let Some(name) = window.window_name.take() {
        let position = unused.iter().position(|NamedWindowDefinition(known, _)| known.value == name.value);
        let position = position.ok_or_else(|| Error::query(format!("there is no window {name}")))?;
        let base = match &unused.remove(position).1 {
            NamedWindowExpr::NamedWindow(other) => named(other.clone()),
            NamedWindowExpr::WindowSpec(base) => base.clone(),
        };
        if (!base.partition_by.is_empty() && !window.partition_by.is_empty())
            || (!base.order_by.is_empty() && !window.order_by.is_empty())
            || (base.window_frame.is_some() && window.window_frame.is_some())
        {
            return Err(Error::query(format!("a window can add to {name}, but not replace a part of it")));
        }
        window.partition_by.extend(base.partition_by);
        window.order_by.extend(base.order_by);
        window.window_frame = window.window_frame.or(base.window_frame);
        window.window_name = base.window_name;
    }
    call.over = Some(WindowType::WindowSpec(window));
    Ok(())
}

fn check_expression(expression: &mut Expr) -> Result<()> {
    match expression {
        // The parser reads all that follows as the second operand.
        Expr::IsDistinctFrom(_, second) | Expr::IsNotDistinctFrom(_, second)
            if matches!(**second, Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }) =>
        {
            Err(unsupported("AND or OR directly after IS DISTINCT FROM")
                .with_hint("put the test in brackets: (a IS DISTINCT FROM b) AND c"))
        }
        // The planner would look for the pattern anywhere in the text.
        Expr::SimilarTo { pattern, .. } => {
            let text = |text: &str| Box::new(Expr::value(Value::SingleQuotedString(text.to_owned())));
            let joined =
                |left, right| Box::new(Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right });
            *pattern = joined(joined(text("^(?:"), Box::new(Expr::Nested(pattern.clone()))), text(")$"));
            Ok(())
        }
        Expr::Collate { .. } => Err(unsupported("COLLATE")),
        _ => Ok(()),
    }
}
