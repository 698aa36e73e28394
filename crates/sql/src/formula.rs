//! SQL expressions as the columns and members that `--set` changes or adds.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, SchemaRef};
use arrow::util::display::array_value_to_string;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable};
use tfarrow_bridge::nested::{Column, item_of, leaf_of};
use tfarrow_bridge::{Marks, retyped, rounding_loses, schema_without_marks, type_name};
use tfarrow_dataset::internal::{Assigned, Formula, RowFilter};

use crate::condition::{Condition, columns_in};
use crate::expressions::as_a_query_would;
use crate::rewrite::{check_floats, rounds};
use crate::syntax::{parse_expression, with_deep_stack};
use crate::{Error, Result, meanings};

const FLOAT16_DIGITS: u32 = 11;

#[derive(Debug)]
pub(crate) struct Computed {
    expression: Condition,
    field: FieldRef,
    lists: usize,
    member_field: FieldRef,
    text: String,
    is_volatile: bool,
    rounding: Option<Rounding>,
    /// The type that the column or the member had, if the values are cast to it.
    kept_type: Option<DataType>,
}

/// Why the values of an expression become floats of another type.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Rounding {
    /// The column keeps its type. As when records are written, only the end of a fraction may be lost.
    Implied,
    /// A cast asks for it, so any number may be rounded, but not to infinity.
    Asked,
}

/// The fields of the items of a type's lists, from the outermost.
fn items_of(data_type: &DataType) -> Vec<&FieldRef> {
    match item_of(data_type) {
        Some(item) if !matches!(data_type, DataType::Map(..)) => {
            [vec![item], items_of(item.data_type())].concat()
        }
        _ => Vec::new(),
    }
}

/// How many outer lists of values of the type `new` go side by side with those around the member.
fn lists_beside(assigned: &Assigned, new: &DataType, is_constant: bool) -> usize {
    // A constant list cannot follow the lengths of the rows, so it is one value of a member that is a list itself.
    let old = assigned.old.as_ref().filter(|_| is_constant);
    let own_lists = old.map_or(0, |old| items_of(old.data_type()).len());
    items_of(new).len().saturating_sub(own_lists).min(assigned.lists)
}

/// The field of what lies `lists` lists deep in `whole`.
fn inside(whole: &Field, lists: usize) -> Field {
    match items_of(whole.data_type()).into_iter().take(lists).next_back() {
        Some(item) => Field::clone(item),
        None => whole.clone(),
    }
}

/// Whether a column of the type `old` keeps it when it is given values of the type `new`.
fn keeps_its_type(old: &DataType, new: &DataType) -> bool {
    match (item_of(old), item_of(new)) {
        (Some(old), Some(new)) => keeps_its_type(old.data_type(), new.data_type()),
        _ => {
            new.is_null()
                || type_name(old) == type_name(new)
                || (old.is_integer() && new.is_integer())
                || (old.is_floating() && (new.is_floating() || new.is_integer()))
        }
    }
}

/// Names the column in the `error` of a cast, if the values of `text` are cast to a type that it keeps.
fn with_column(error: Error, name: &str, kept_type: Option<&DataType>, text: &str) -> Error {
    let is_of_cast = error.message().to_lowercase().contains("cast");
    let Some(kept_type) = kept_type.filter(|_| is_of_cast && error.hint().is_none()) else { return error };
    let message =
        format!("{name:?} is {}, and cannot be set to `{text}`: {}", type_name(kept_type), error.message());
    Error::new(error.kind(), message).with_hint(
        "a cast around the whole expression gives it another type, such as (…)::BIGINT or (…)::DOUBLE[]",
    )
}

impl Computed {
    /// `text` as the values of a column or a member, for rows of `table`.
    pub(crate) fn parse(
        state: &SessionState,
        assigned: &Assigned,
        text: &str,
        table: &SchemaRef,
    ) -> Result<Self> {
        with_deep_stack(|| {
            let name = &assigned.name;
            let schema = Arc::new(DFSchema::try_from(schema_without_marks(table))?);
            let mut written =
                state.create_logical_expr_from_sql_expr(parse_expression(text, table)?, &schema)?.unalias();
            let columns = columns_in(&written);
            let new = written.get_type(&schema)?;
            let lists = lists_beside(assigned, &new, columns.is_empty());
            let given =
                inside(&written.to_field(&schema)?.1.as_ref().clone().with_data_type(new.clone()), lists);
            // `score * 0.5` is a float64, which an `Example` cannot hold. A cast says that the type is to change.
            let is_cast = matches!(written, Expr::Cast(_) | Expr::TryCast(_));
            let kept = assigned.old.as_ref().filter(|old| {
                if is_cast {
                    type_name(old.data_type()) == type_name(given.data_type())
                } else {
                    keeps_its_type(old.data_type(), given.data_type())
                }
            });
            let replaced = kept.filter(|_| !is_cast).map(|old| Marks::of(old)).unwrap_or_default();
            meanings::names_classes(&written)?;
            let marks = meanings::of_assignment(&written, &schema, table, lists, replaced);
            let in_list = |item, _| DataType::new_large_list(item, true);
            let target = kept.map_or(new.clone(), |old| {
                (0..lists).fold(Marks::default().put(old).data_type().clone(), in_list)
            });
            // Such a cast is left to `compute`, which compares the values before and after it.
            let rounding = match &written {
                Expr::Cast(cast) if rounds(&cast.expr.get_type(&schema)?, &target) => {
                    written = *cast.expr.clone();
                    Some(Rounding::Asked)
                }
                _ => rounds(&new, &target).then_some(Rounding::Implied),
            };
            written = check_floats(written, &schema)?;
            if kept.is_some() && rounding.is_none() {
                written = written.cast_to(&target, &schema)?;
            }
            let metadata = kept.map_or(given.metadata(), |old| old.metadata()).clone();
            let kept_type = kept.map(|old| old.data_type().clone());
            let simplified = as_a_query_would(state, schema, |rows| rows.project([written.alias(name)]))
                .map_err(|error| with_column(error, name, kept_type.as_ref(), text))?;
            let is_volatile = simplified.is_volatile();
            let expression = Condition::new(state, simplified, columns, table)?;
            let data_type = if rounding.is_some() { target } else { expression.data_type()? };
            let all = marks.put(&Field::new(name, data_type, true));
            let member_field = Field::new(name, inside(&all, lists).data_type().clone(), true);
            let member_field = Arc::new(marks.put(&member_field.with_metadata(metadata)));
            let field = if lists == 0 { Arc::clone(&member_field) } else { Arc::new(all) };
            Ok(Self {
                expression,
                field,
                lists,
                member_field,
                text: text.to_owned(),
                is_volatile,
                rounding,
                kept_type,
            })
        })
    }

    /// Fails if the column's floats cannot hold one of `values`.
    fn check_rounding(&self, values: &ArrayRef, rounding: Rounding) -> Result<()> {
        let (_, numbers) = Column::new(&self.field, values).flatten()?;
        let target = leaf_of(self.field.data_type());
        let stored = cast(&numbers, target)?;
        let lost = if numbers.data_type().is_integer() && rounding == Rounding::Implied {
            distinct(&cast(&stored, numbers.data_type())?, &numbers)?.values().set_indices().next()
        } else {
            let digits = if *target == DataType::Float16 { FLOAT16_DIGITS } else { f32::MANTISSA_DIGITS };
            let is_lost = |(value, stored): (f64, f64)| match rounding {
                Rounding::Implied => rounding_loses(value, stored, digits),
                Rounding::Asked => value.is_finite() && stored.is_infinite(),
            };
            let before = cast(&numbers, &DataType::Float64)?;
            let after = cast(&stored, &DataType::Float64)?;
            let mut pairs =
                before.as_primitive::<Float64Type>().iter().zip(after.as_primitive::<Float64Type>());
            pairs.position(|(before, after)| before.zip(after).is_some_and(is_lost))
        };
        let Some(position) = lost else { return Ok(()) };
        let message = format!(
            "`{self}` has the value {}, which the {} of the column {:?} would change to {}",
            array_value_to_string(&numbers, position)?,
            type_name(target),
            self.field.name(),
            array_value_to_string(&stored, position)?,
        );
        let hint = "a cast around the whole expression chooses the type: (…)::DOUBLE or (…)::BIGINT keeps the value, \
            and (…)::FLOAT rounds it, but not to infinity";
        Err(Error::query(message).with_hint(hint))
    }
}

impl fmt::Display for Computed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Formula for Computed {
    fn columns(&self) -> &[String] {
        self.expression.columns()
    }

    fn field(&self) -> &FieldRef {
        &self.field
    }

    fn lists(&self) -> usize {
        self.lists
    }

    fn member_field(&self) -> &FieldRef {
        &self.member_field
    }

    fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    fn compute(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let named = |error: Error| with_column(error, self.field.name(), self.kept_type.as_ref(), &self.text);
        let values = self.expression.evaluate(rows).map_err(named)?;
        let Some(rounding) = self.rounding else { return Ok(retyped(&values, self.field.data_type())?) };
        self.check_rounding(&values, rounding)?;
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&values, self.field.data_type(), &strict).map_err(|error| named(error.into()))
    }
}
