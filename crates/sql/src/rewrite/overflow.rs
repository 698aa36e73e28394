//! Makes the float arithmetic of `--set` fail where finite numbers would become infinite.
//!
//! What has no finite result, such as `x / 0`, keeps its infinity, and so does an infinity in the data.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type};
use arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use tfarrow_bridge::nested::{Column, leaf_of};
use tfarrow_bridge::type_name;

use crate::Error;

pub(super) const NAME: &str = "tfarrow_checked_float";

/// The functions that can make a float too large for its type.
const GROWING: [&str; 6] = ["exp", "sinh", "cosh", "cot", "degrees", "power"];

/// Whether a cast between these types gives floats, and can change a number.
pub(crate) fn rounds(source: &DataType, target: &DataType) -> bool {
    let source = leaf_of(source);
    let target = leaf_of(target);
    let is_wider = source.is_floating() && source.primitive_width() > target.primitive_width();
    target.is_floating() && (source.is_integer() || is_wider)
}

/// `expression`, as it was written, with a check of each operation that gives floats.
pub(crate) fn check_floats(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut checked = expression.transform_up(|part| check(part, schema)).data()?;
    refuse_zero_result(&mut checked);
    Ok(checked)
}

fn check(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Divide, Minus, Multiply, Plus};
    let can_grow = match &expression {
        Expr::BinaryExpr(binary) => matches!(binary.op, Plus | Minus | Multiply | Divide),
        Expr::ScalarFunction(call) => GROWING.contains(&call.name()),
        other => matches!(other, Expr::Cast(_) | Expr::TryCast(_)),
    };
    let data_type = can_grow.then(|| expression.get_type(schema).ok()).flatten();
    let Some(data_type) = data_type.filter(|own| leaf_of(own).is_floating()) else {
        return Ok(Transformed::no(expression));
    };
    let narrows = |operand: &Expr| operand.get_type(schema).is_ok_and(|source| rounds(&source, &data_type));
    Ok(Transformed::yes(match expression {
        Expr::Cast(own) if narrows(&own.expr) => checked_cast(*own.expr, &data_type, schema)?,
        Expr::TryCast(own) if narrows(&own.expr) && data_type.is_floating() => {
            checked_cast(*own.expr, &data_type, schema)?
        }
        Expr::BinaryExpr(binary) if data_type.is_floating() => {
            let left = checked_cast(*binary.left, &data_type, schema)?;
            let right = checked_cast(*binary.right, &data_type, schema)?;
            Checked::new(Operation::Operator(binary.op), data_type).call(vec![left, right])
        }
        Expr::ScalarFunction(call) => {
            let given = call.args.iter().map(|argument| Ok(argument.to_field(schema)?.1));
            let wanted = fields_with_udf(&given.collect::<Result<Vec<_>>>()?, &*call.func)?;
            let pairs = call.args.into_iter().zip(wanted);
            let arguments = pairs.map(|(argument, field)| checked_cast(argument, field.data_type(), schema));
            Checked::new(Operation::Function(call.func), data_type).call(arguments.collect::<Result<_>>()?)
        }
        other => other,
    }))
}

fn checked_cast(operand: Expr, target: &DataType, schema: &DFSchema) -> Result<Expr> {
    if rounds(&operand.get_type(schema)?, target) {
        Ok(Checked::new(Operation::Cast, target.clone()).call(vec![operand]))
    } else {
        operand.cast_to(target, schema)
    }
}

/// Has the products and quotients that are the expression's values fail where they would become zero.
/// Inside a larger expression, such as `1 + x * x`, a zero is as near as the result can be.
fn refuse_zero_result(expression: &mut Expr) {
    match expression {
        Expr::ScalarFunction(call) => {
            if let Some(checked) = call.func.inner().downcast_ref::<Checked>()
                && matches!(checked.operation, Operation::Operator(Operator::Multiply | Operator::Divide))
            {
                call.func = Arc::new(Checked { refuses_zero: true, ..checked.clone() }.into());
            }
        }
        Expr::HigherOrderFunction(call) if call.name() == "array_transform" => {
            if let Some(Expr::Lambda(lambda)) = call.args.last_mut() {
                refuse_zero_result(&mut lambda.body);
            }
        }
        Expr::Case(case) => {
            for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
                refuse_zero_result(result);
            }
        }
        _ => {}
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Operation {
    Operator(Operator),
    Function(Arc<ScalarUDF>),
    Cast,
}

/// Does an operation on arguments that have the types that it takes, and checks the result.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    data_type: DataType,
    refuses_zero: bool,
    signature: Signature,
}

impl Checked {
    fn new(operation: Operation, data_type: DataType) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { operation, data_type, refuses_zero: false, signature }
    }

    fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    fn compute(&self, operands: &[ArrayRef], mut call: ScalarFunctionArgs) -> Result<ArrayRef> {
        Ok(match &self.operation {
            Operation::Operator(Operator::Plus) => numeric::add(&operands[0], &operands[1])?,
            Operation::Operator(Operator::Minus) => numeric::sub(&operands[0], &operands[1])?,
            Operation::Operator(Operator::Multiply) => numeric::mul(&operands[0], &operands[1])?,
            Operation::Operator(_) => numeric::div(&operands[0], &operands[1])?,
            Operation::Function(function) => {
                let rows = operands[0].len();
                call.args = operands.iter().cloned().map(ColumnarValue::Array).collect();
                call.number_rows = rows;
                function.invoke_with_args(call)?.into_array(rows)?
            }
            Operation::Cast => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(&operands[0], &self.data_type, &strict)?
            }
        })
    }

    fn is_extreme(&self, value: f64) -> bool {
        value.is_infinite() || (self.refuses_zero && value == 0.0)
    }

    /// The positions of those of `results` that may have left their type's range.
    fn extremes<T: ArrowPrimitiveType<Native: Into<f64>>>(&self, results: &ArrayRef) -> Vec<usize> {
        let values = results.as_primitive::<T>().values().iter().enumerate();
        let extremes = values.filter(|(_, value)| self.is_extreme((**value).into()));
        extremes.map(|(position, _)| position).filter(|&position| results.is_valid(position)).collect()
    }

    /// Fails if an operation on finite numbers has left the range. With a zero among them, its result is exact.
    fn check_range(&self, operands: &[ArrayRef], results: &ArrayRef) -> Result<()> {
        let extremes = match results.data_type() {
            DataType::Float16 => self.extremes::<Float16Type>(results),
            DataType::Float32 => self.extremes::<Float32Type>(results),
            DataType::Float64 => self.extremes::<Float64Type>(results),
            _ => Vec::new(),
        };
        if extremes.is_empty() {
            return Ok(());
        }
        let numbers = operands.iter().map(|operand| cast(operand, &DataType::Float64));
        let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
        let is_out_of_range = |&position: &usize| {
            let mut values = numbers.iter().map(|own| own.as_primitive::<Float64Type>().value(position));
            values.all(|value| value.is_finite() && value != 0.0)
        };
        let Some(position) = extremes.into_iter().find(is_out_of_range) else { return Ok(()) };
        let shown = operands.iter().map(|operand| array_value_to_string(operand, position));
        let shown = shown.collect::<Result<Vec<_>, _>>()?;
        let what = match &self.operation {
            Operation::Operator(operator) => shown.join(&format!(" {operator} ")),
            Operation::Function(function) => format!("{}({})", function.name(), shown.join(", ")),
            Operation::Cast => shown.concat(),
        };
        let error = Error::query(format!(
            "{what} does not fit in {}, and would become {}",
            type_name(results.data_type()),
            array_value_to_string(results, position)?,
        ));
        if *results.data_type() == DataType::Float64 {
            return Err(error.into());
        }
        let hint = "cast an operand to DOUBLE, as in `x::DOUBLE * y`; a cast around the whole expression then \
            chooses the column's type";
        Err(error.with_hint(hint).into())
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let operands = ColumnarValue::values_to_arrays(&call.args)?;
        let field = Arc::clone(&call.return_field);
        let results = self.compute(&operands, call)?;
        let inside_lists = |values: &ArrayRef| -> Result<ArrayRef> {
            Ok(Column::new(&field, values).flatten().map_err(Error::from)?.1)
        };
        let numbers = operands.iter().map(inside_lists).collect::<Result<Vec<_>>>()?;
        self.check_range(&numbers, &inside_lists(&results)?)?;
        if is_constant {
            return Ok(ScalarValue::try_from_array(&results, 0)?.into());
        }
        Ok(results.into())
    }
}
