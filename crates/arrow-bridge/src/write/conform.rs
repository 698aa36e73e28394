//! Gives rows the schema of files that were written earlier, where that changes no value.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeListArray, RecordBatch, StructArray, UInt64Array, new_null_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};

use crate::nested::{Column, Items, fields_by_name, item_of};
use crate::{Error, type_name};

/// `rows` with the columns of `kept`. What they lack is NULL. Shared with `tfarrow-dataset`; not a stable interface.
pub fn conform(rows: &RecordBatch, kept: &SchemaRef) -> Result<RecordBatch, Error> {
    let columns = by_name(&Vec::from_iter(Column::all_of(rows)), kept.fields(), rows.num_rows(), "")?;
    Ok(RecordBatch::try_new(Arc::clone(kept), columns)?)
}

fn by_name(own: &[Column], kept: &Fields, rows: usize, prefix: &str) -> Result<Vec<ArrayRef>, Error> {
    let kept_by_name = fields_by_name(kept);
    if let Some(new) = own.iter().find(|column| !kept_by_name.contains_key(column.field.name().as_str())) {
        let name = format!("{prefix}{}", new.field.name());
        return Err(Error::Unsupported(format!("the files that are there already have no column {name:?}")));
    }
    let own: HashMap<_, _> = own.iter().rev().map(|column| (column.field.name(), column)).collect();
    let values_for = |field: &FieldRef| match own.get(field.name()) {
        Some(column) => as_type(column, field.data_type(), &format!("{prefix}{}", field.name())),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    kept.iter().map(values_for).collect()
}

fn as_type(column: &Column, kept: &DataType, name: &str) -> Result<ArrayRef, Error> {
    let values = &column.values;
    let own = column.values.data_type();
    let refusal = || {
        let own = type_name(own);
        let kept = type_name(kept);
        Error::Unsupported(format!("{name:?} is {own} here and {kept} in the files that are there already"))
    };
    if own == kept {
        return Ok(Arc::clone(values));
    }
    if values.logical_null_count() == values.len() {
        return Ok(new_null_array(kept, values.len()));
    }
    if let DataType::Dictionary(_, plain) = own {
        return as_type(&column.with_values(cast(values, plain)?), kept, name);
    }
    match (column.items()?, item_of(kept), kept) {
        (_, Some(item), _) => {
            let Items { offsets, column: items } = column.as_items()?;
            let inner = as_type(&items, item.data_type(), name)?;
            let field = Arc::new(Field::clone(item).with_nullable(true));
            let lists = LargeListArray::try_new(field, offsets, inner, values.logical_nulls())?;
            cast(&lists, kept)
                .ok()
                .filter(|lists| lists.null_count() == values.null_count())
                .ok_or_else(refusal)
        }
        // One odd record makes a feature a list, also in the files that do not have that record.
        (Some(Items { offsets, column: items }), None, _) => {
            if offsets.lengths().any(|length| length > 1) {
                return Err(refusal());
            }
            let sole_items = offsets.windows(2).map(|ends| (ends[0] < ends[1]).then_some(ends[0] as u64));
            as_type(
                &items.with_values(take(&items.values, &sole_items.collect::<UInt64Array>(), None)?),
                kept,
                name,
            )
        }
        (None, None, DataType::Struct(fields)) => {
            let members = values.as_struct_opt().ok_or_else(refusal)?.fields();
            let members =
                members.iter().map(|member| column.member(member.name())).collect::<Result<Vec<_>, _>>()?;
            let members = by_name(&members, fields, values.len(), &format!("{name}."))?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), members, values.nulls().cloned())?))
        }
        (None, None, _) => {
            let is_bytes = |data_type| matches!(&*type_name(data_type), "string" | "binary");
            let are_alike = (own.is_numeric() && kept.is_numeric())
                || (own.is_temporal() && kept.is_temporal())
                || (is_bytes(own) && is_bytes(kept));
            let is_same =
                |new: &ArrayRef| cast(new, own).is_ok_and(|back| back.to_data() == values.to_data());
            cast(values, kept).ok().filter(|new| are_alike && is_same(new)).ok_or_else(refusal)
        }
    }
}
