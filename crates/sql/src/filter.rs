//! The text of `--where` as a condition.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::condition::{Condition, columns_in, hints};
use crate::expressions::as_a_query_would;
use crate::syntax::{parse_expression, with_deep_stack};
use crate::{Error, Result, list_member, quoted_names};

/// `text` as a condition on the rows of `table`.
pub(crate) fn parse_filter(state: &SessionState, text: &str, table: &SchemaRef) -> Result<Condition> {
    with_deep_stack(|| {
        let schema = Arc::new(DFSchema::try_from(tfarrow_bridge::schema_without_marks(table))?);
        let written =
            state.create_logical_expr_from_sql_expr(parse_expression(text, table)?, &schema)?.unalias();
        quoted_names::check_condition(&written, &schema)?;
        let data_type = written.get_type(&schema)?;
        if !matches!(data_type, DataType::Boolean | DataType::Null) {
            return Err(Error::query(format!("the filter `{text}` gives {data_type}, not true or false")));
        }
        let columns = columns_in(&written);
        let members = members_in(&written)?;
        let condition = written.cast_to(&DataType::Boolean, &schema)?;
        let condition = as_a_query_would(state, schema, |rows| rows.filter(condition))?;
        let hints = hints(state, &split_conjunction_owned(condition.clone()), table);
        Ok(Condition::new(state, condition, columns, table)?.written_as(
            text,
            members.into_iter().collect(),
            hints,
        ))
    })
}

/// An expression reaches a member of a struct with `get_field` or `list_member`, which have the name as a literal.
fn members_in(condition: &Expr) -> Result<BTreeSet<String>> {
    let mut members = BTreeSet::new();
    condition.apply(|node| {
        if let Expr::ScalarFunction(call) = node
            && ["get_field", list_member::NAME].contains(&call.name())
        {
            members.extend(call.args.iter().filter_map(Expr::as_literal).map(ToString::to_string));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(members)
}
