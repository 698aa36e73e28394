//! `class_label(value, names)`, which says what the classes of a label are called.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeListArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::logical_expr::Expr;
use tfarrow_bridge::nested::item_of;

use super::kernel::{Kernel, Lists, expect};
use crate::{Error, Result};

pub(crate) const NAME: &str = "class_label";
/// The label of a row whose class is withheld.
pub(crate) const WITHHELD: i64 = -1;

pub(super) fn function() -> Kernel {
    Kernel::new(NAME, 2..=2, |args| labels(&args[0], &first_list(&args[1])?.unwrap_or_default()))
        .broadcasting()
}

/// The names that a call gives. They become a part of the schema, so they are known before any row is read.
pub(crate) fn names_of_call(arguments: &[Expr]) -> Result<Vec<String>> {
    let Some(names) = arguments.get(1).and_then(written_names).filter(|names| !names.is_empty()) else {
        return Err(Error::query(format!("{NAME}: the names must be written out, such as ['cat', 'dog']")));
    };
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(Error::query(format!("{NAME}: two classes have the name {name:?}")));
    }
    Ok(names)
}

fn written_names(list: &Expr) -> Option<Vec<String>> {
    match list {
        Expr::Alias(alias) => written_names(&alias.expr),
        Expr::Literal(value, _) => first_list(&value.to_array().ok()?).ok()?,
        Expr::ScalarFunction(call) if call.name() == "make_array" => {
            call.args.iter().map(|name| Some(name.as_literal()?.try_as_str()??.to_owned())).collect()
        }
        _ => None,
    }
}

/// The texts in the first of `lists`. `None` if there is none, or a NULL.
fn first_list(lists: &ArrayRef) -> Result<Option<Vec<String>>> {
    expect(lists, "a list of names", |own| item_of(own).is_some())?;
    if lists.is_empty() || lists.data_type().is_null() {
        return Ok(None);
    }
    let lists = Lists::of(lists)?;
    let Some(range) = lists.range(0) else { return Ok(None) };
    let names = cast(&lists.items.slice(range.start, range.len()), &DataType::LargeUtf8)?;
    Ok(names.as_string::<i64>().iter().map(|name| name.map(str::to_owned)).collect())
}

fn labels(values: &ArrayRef, names: &[String]) -> Result<ArrayRef> {
    if item_of(values.data_type()).is_some() {
        let Lists { offsets, nulls, items } = Lists::of(values)?;
        let items = labels(&items, names)?;
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        return Ok(Arc::new(LargeListArray::try_new(item, offsets, items, nulls)?));
    }
    expect(values, "an integer or a name", |own| own.is_integer() || own.is_string())?;
    let is_text = match values.data_type() {
        DataType::Dictionary(_, decoded) => decoded.is_string(),
        other => other.is_string(),
    };
    if is_text { by_name(values, names) } else { by_number(values, names.len()) }
}

fn by_name(values: &ArrayRef, names: &[String]) -> Result<ArrayRef> {
    let numbers: HashMap<&str, i64> = names.iter().map(String::as_str).zip(0..).collect();
    let number_of = |name: &str| {
        numbers.get(name).copied().ok_or_else(|| Error::query(format!("{name:?} is not among the names")))
    };
    let texts = cast(values, &DataType::LargeUtf8)?;
    let labels = texts.as_string::<i64>().iter().map(|name| name.map(number_of).transpose());
    Ok(Arc::new(labels.collect::<Result<Int64Array>>()?))
}

fn by_number(values: &ArrayRef, classes: usize) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let labels = cast_with_options(values, &DataType::Int64, &strict)?;
    let last = classes as i64 - 1;
    let is_outside = |number: &i64| !(WITHHELD..=last).contains(number);
    if let Some(number) = labels.as_primitive::<Int64Type>().iter().flatten().find(is_outside) {
        return Err(Error::query(format!("{number} is not among the names, which are those of 0 to {last}")));
    }
    Ok(labels)
}
