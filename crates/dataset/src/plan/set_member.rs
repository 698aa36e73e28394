//! Sets a member of a struct: which member a name stands for, and how computed values get there.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeListArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, FieldRef, Schema};
use tfarrow_bridge::nested::{Column, Items, item_of, members_of};

use super::columns::{self, Named};
use super::{Assigned, Formula};
use crate::{Error, Result, counted};

/// The member that `name` stands for, which may be new to its struct. `None` if it stands for a column.
pub(super) fn find(schema: &Schema, name: &str) -> Result<Option<Named>> {
    if let Some(named) = columns::find_one(schema, name) {
        return Ok(Some(named).filter(|named| !named.path.is_empty()));
    }
    let parent_before = |(dot, _): (usize, &str)| Some((columns::find_one(schema, &name[..dot])?, dot));
    let Some((mut named, dot)) = name.rmatch_indices('.').find_map(parent_before) else { return Ok(None) };
    let parent = named.dotted(schema);
    let is_struct =
        fields_along(schema, &named).last().is_some_and(|field| !members_of(field.data_type()).is_empty());
    if !is_struct && named.path.is_empty() {
        return Ok(None);
    }
    if !is_struct {
        return Err(Error::usage(format!("{name:?} cannot be set, since {parent:?} is no struct")));
    }
    let member = name[dot + 1..].trim().trim_matches('"');
    let first = member.split('.').next().unwrap_or_default();
    if member.is_empty() || first != member {
        let error = Error::usage(format!("{name:?} cannot be set, since {parent:?} has no member {first:?}"));
        return Err(error.with_hint("a new struct is set as a whole, as in `a.b = named_struct('c', 1)`"));
    }
    named.path.push(member.to_owned());
    Ok(Some(named))
}

/// The column and the members on the way to `named`, as far as they exist.
pub(super) fn fields_along<'a>(schema: &'a Schema, named: &Named) -> Vec<&'a FieldRef> {
    let mut fields = vec![&schema.fields()[named.column]];
    for name in &named.path {
        let members = members_of(fields[fields.len() - 1].data_type());
        let Some(member) = members.iter().find(|member| member.name() == name) else { break };
        fields.push(member);
    }
    fields
}

/// What a formula has to know of the member `named`.
pub(super) fn assigned(schema: &Schema, named: &Named) -> Result<Assigned> {
    let name = named.dotted(schema);
    let fields = fields_along(schema, named);
    let mut lists = 0;
    for parent in &fields[..named.path.len()] {
        let mut data_type = parent.data_type();
        while let Some(item) = item_of(data_type) {
            if matches!(data_type, DataType::Map(..)) {
                let error = Error::usage(format!("{name:?} is inside a map, which is set only as a whole"));
                return Err(error.with_hint("`map(keys, values)` makes one of two lists"));
            }
            lists += 1;
            data_type = item.data_type();
        }
    }
    Ok(Assigned { name, old: fields.get(named.path.len()).copied().cloned(), lists })
}

/// Puts the values of a formula into the structs of a column.
#[derive(Debug, Clone)]
pub(crate) struct MemberSetter {
    /// From the column to the member.
    pub(super) path: Vec<String>,
    /// The formula's field, which is named by the whole path.
    pub(super) field: FieldRef,
    /// The formula's [lists](Formula::lists).
    pub(super) lists: usize,
}

/// The new values for some structs, or lists of structs: one for each.
struct NewValues {
    values: Column,
    /// How many of their outer lists still have to go side by side with lists of structs.
    lists: usize,
}

/// A list of new values that is not as long as its list of structs.
struct Mismatch {
    /// The position of that list.
    position: usize,
    structs: usize,
    values: usize,
}

enum Failure {
    Mismatch(Mismatch),
    Other(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

impl MemberSetter {
    pub(super) fn new(path: Vec<String>, formula: &dyn Formula) -> Self {
        Self { path, field: Arc::clone(formula.member_field()), lists: formula.lists() }
    }

    /// `whole` with `values` as the member. `row_numbers` are for errors, and needed only if the values are lists.
    pub(super) fn apply(
        &self,
        whole: &Column,
        values: Column,
        row_numbers: Option<&Int64Array>,
    ) -> Result<Column> {
        let Mismatch { position, structs, values } =
            match self.put(whole, &self.path, NewValues { values, lists: self.lists }) {
                Ok(column) => return Ok(column),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::Mismatch(mismatch)) => mismatch,
            };
        let message = format!(
            "in row {} of the input, {:?} is set to a list of {} where there {} {}",
            row_numbers.map_or(position as i64, |numbers| numbers.value(position)),
            self.field.name(),
            counted(values as u64, "value"),
            if structs == 1 { "is" } else { "are" },
            counted(structs as u64, "item"),
        );
        let hint = "a member inside a list takes a value for each item; `array_transform(LIST, item -> …)` makes \
            such a list, and a value that is no list goes to every item";
        Err(Error::query(message).with_hint(hint))
    }

    fn put(&self, parent: &Column, path: &[String], new: NewValues) -> Result<Column, Failure> {
        if let Some(Items { offsets, column }) = parent.items()? {
            let for_items = new.for_items(parent, &offsets)?;
            let items = self.put(&column, path, for_items).map_err(|failure| failure.within(&offsets))?;
            return Ok(around(parent, offsets, items)?);
        }
        let unknown = || tfarrow_bridge::Error::UnknownColumn(self.field.name().clone());
        let structs = parent.values.as_struct_opt().ok_or_else(unknown)?;
        let (name, below) = path.split_first().ok_or_else(unknown)?;
        let member = if below.is_empty() {
            Column::new(&self.field, &new.values.values).named(name)
        } else {
            self.put(&parent.member(name)?, below, new)?
        };
        let old = structs.fields().iter().zip(structs.columns());
        let mut members: Vec<_> = old.map(|(field, values)| Column::new(field, values)).collect();
        match structs.fields().find(name) {
            Some((position, _)) => members[position] = member,
            None => members.push(member),
        }
        Ok(parent.with_members(members)?)
    }
}

impl NewValues {
    /// One value for each item of the lists `parent`, whose items are at `offsets`.
    fn for_items(&self, parent: &Column, offsets: &OffsetBuffer<i64>) -> Result<Self, Failure> {
        let own_lists = if self.lists > 0 { self.values.items()? } else { None };
        let Some(Items { offsets: own_offsets, column }) = own_lists else {
            let repeated =
                offsets.lengths().zip(0..).flat_map(|(length, list)| std::iter::repeat_n(list, length));
            let values = take(&self.values.values, &UInt64Array::from_iter_values(repeated), None)?;
            return Ok(Self { values: self.values.with_values(values), lists: 0 });
        };
        let lists = self.lists - 1;
        let mut positions = Vec::new();
        for (position, (structs, values)) in offsets.lengths().zip(own_offsets.lengths()).enumerate() {
            if parent.values.is_null(position) || self.values.values.is_null(position) {
                positions.extend(std::iter::repeat_n(None, structs));
            } else if structs == values {
                positions.extend((own_offsets[position] as u64..).take(values).map(Some));
            } else {
                return Err(Failure::Mismatch(Mismatch { position, structs, values }));
            }
        }
        if own_offsets == *offsets {
            return Ok(Self { values: column, lists });
        }
        let values = take(&column.values, &UInt64Array::from(positions), None)?;
        Ok(Self { values: column.with_values(values), lists })
    }
}

impl Failure {
    /// A failure among the items of some lists, as one of the list that has the item.
    fn within(self, offsets: &OffsetBuffer<i64>) -> Self {
        let Self::Mismatch(mismatch) = self else { return self };
        let position = offsets.partition_point(|&start| start as usize <= mismatch.position) - 1;
        Self::Mismatch(Mismatch { position, ..mismatch })
    }
}

/// The lists of `parent`, in their own layout, around other items.
fn around(parent: &Column, offsets: OffsetBuffer<i64>, items: Column) -> Result<Column> {
    let item = items.field;
    let nulls = parent.values.nulls().cloned();
    let lists: ArrayRef = Arc::new(LargeListArray::try_new(Arc::clone(&item), offsets, items.values, nulls)?);
    let lists = match parent.field.data_type() {
        DataType::List(_) => cast(&lists, &DataType::List(item))?,
        &DataType::FixedSizeList(_, size) => cast(&lists, &DataType::FixedSizeList(item, size))?,
        _ => lists,
    };
    Ok(parent.with_values(lists))
}
