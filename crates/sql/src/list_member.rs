//! `steps.reward`: a member of the structs in a list, as a list.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference, internal_err};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, GetFieldAccess, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use tfarrow_bridge::nested::{self, item_of, members_of};

use crate::Error;

pub(crate) const NAME: &str = "list_member";

pub(crate) fn function() -> ScalarUDF {
    ListMember(Signature::any(2, Volatility::Immutable)).into()
}

/// A map has its own way to its values.
fn holds_structs(data_type: &DataType) -> bool {
    item_of(data_type).is_some()
        && !matches!(data_type, DataType::Map(..))
        && !members_of(data_type).is_empty()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ListMember(Signature);

fn member_of(lists: &nested::Column, name: Option<&ScalarValue>) -> Result<nested::Column, Error> {
    let name = name.and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
    lists.member(name).map_err(|_| {
        let known: Vec<_> =
            members_of(lists.field.data_type()).iter().map(|member| member.name().as_str()).collect();
        Error::query(format!("the items of {} have no member {name:?}", lists.field.name()))
            .with_hint(format!("their members are {}", known.join(", ")))
    })
}

impl ScalarUDFImpl for ListMember {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    /// As DataFusion names the member of a struct.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let [lists, name] = arguments else { return Ok(NAME.to_owned()) };
        Ok(format!(
            "{}[{}]",
            lists.schema_name(),
            name.as_literal().map(ToString::to_string).unwrap_or_default()
        ))
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {NAME} depends on the name that it is given")
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let name = arguments.scalar_arguments.get(1).copied().flatten();
        Ok(member_of(&nested::Column::empty(&arguments.arg_fields[0]), name)?.field)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = nested::Column::new(&call.arg_fields[0], &call.args[0].to_array(call.number_rows)?);
        let name = if let ColumnarValue::Scalar(name) = &call.args[1] { Some(name) } else { None };
        Ok(ColumnarValue::Array(member_of(&lists, name)?.values))
    }
}

/// Plans the paths that go through a list, and leaves all others to DataFusion.
#[derive(Debug)]
pub(crate) struct Planner;

impl Planner {
    /// `others`, after this one.
    pub(crate) fn before(others: &[Arc<dyn ExprPlanner>]) -> Vec<Arc<dyn ExprPlanner>> {
        [Arc::new(Self) as _].into_iter().chain(others.iter().cloned()).collect()
    }
}

impl ExprPlanner for Planner {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        Ok(match &access.field_access {
            GetFieldAccess::NamedStructField { name }
                if access.expr.get_type(schema).is_ok_and(|own| holds_structs(&own)) =>
            {
                PlannerResult::Planned(function().call(vec![access.expr, lit(name.clone())]))
            }
            _ => PlannerResult::Original(access),
        })
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut path = Expr::Column(Column::from((qualifier, field)));
        let mut reached = Some(field);
        let mut is_in_list = false;
        for name in names {
            is_in_list |= reached.is_some_and(|own| holds_structs(own.data_type()));
            path = if is_in_list {
                function().call(vec![path, lit(name)])
            } else {
                get_field(path, name.as_str())
            };
            let members = reached.map_or(&[][..], |own| members_of(own.data_type()));
            reached = members.iter().find(|member| member.name() == name).map(Arc::as_ref);
        }
        Ok(if is_in_list { PlannerResult::Planned(path) } else { PlannerResult::Original(Vec::new()) })
    }
}
