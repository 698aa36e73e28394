//! Reaches into lists and structs, whichever of Arrow's layouts they have.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, LargeListArray, RecordBatch, StructArray, UInt64Array, make_array,
    new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, filter, is_not_null, is_null, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use crate::Error;
pub(crate) use crate::children::children_of;
pub use crate::children::{inside_lists, item_of, leaf_of, list_levels, members_of};
use crate::meaning::marks::{marked_like, unmarked};

/// `schema` with what `change` makes of each type that is no list, map or struct, depth first.
pub fn map_leaves(schema: &Schema, change: &mut dyn FnMut(&DataType) -> DataType) -> SchemaRef {
    map_leaf_fields(schema, &mut |leaf| leaf.clone().with_data_type(change(leaf.data_type())))
}

/// Like [`map_leaves`], for a change to more than the types.
pub fn map_leaf_fields(schema: &Schema, change: &mut dyn FnMut(&Field) -> Field) -> SchemaRef {
    fn map(field: &Field, change: &mut dyn FnMut(&Field) -> Field) -> FieldRef {
        use DataType::*;
        let data_type = match field.data_type() {
            List(item) => List(map(item, change)),
            LargeList(item) => LargeList(map(item, change)),
            ListView(item) => ListView(map(item, change)),
            LargeListView(item) => LargeListView(map(item, change)),
            FixedSizeList(item, size) => FixedSizeList(map(item, change), *size),
            Map(entries, is_sorted) => Map(map(entries, change), *is_sorted),
            Struct(members) => Struct(members.iter().map(|member| map(member, change)).collect()),
            _ => return Arc::new(change(field)),
        };
        Arc::new(field.clone().with_data_type(data_type))
    }
    let fields: Fields = schema.fields().iter().map(|field| map(field, change)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The column and the members that a name such as `steps.observation.image` stands for.
/// At each level the longest name wins, so one that has a dot of its own comes first.
pub fn find_path(schema: &Schema, dotted: &str) -> Option<(usize, Vec<String>)> {
    fn find(fields: &[FieldRef], dotted: &str) -> Option<(usize, Vec<String>)> {
        let position_of = |name: &str| fields.iter().position(|field| field.name() == name.trim_matches('"'));
        let through = |(dot, _): (usize, &str)| {
            let position = position_of(&dotted[..dot])?;
            let members = members_of(fields[position].data_type());
            let (member, mut path) = find(members, &dotted[dot + 1..])?;
            path.insert(0, members[member].name().clone());
            Some((position, path))
        };
        let whole = position_of(dotted).map(|position| (position, Vec::new()));
        whole.or_else(|| dotted.rmatch_indices('.').find_map(through))
    }
    find(schema.fields(), dotted)
}

/// `values` with nothing below a NULL, at any depth: the members of a NULL struct are NULL, and a NULL list
/// spans no items unless its size is fixed. Arrow allows any values there.
pub fn clear_below_nulls(values: &ArrayRef) -> Result<ArrayRef, Error> {
    if let Some(structs) = values.as_struct_opt() {
        let mut members = Vec::with_capacity(structs.num_columns());
        for member in structs.columns() {
            let is_hidden = structs.nulls().is_some_and(|own| {
                own.null_count() > 0 && !member.logical_nulls().is_some_and(|nulls| nulls.contains(own))
            });
            let can_be_null =
                !matches!(member.data_type(), DataType::Union(..) | DataType::RunEndEncoded(..));
            members.push(if is_hidden && can_be_null {
                clear_below_nulls(&nullif(member, &is_null(structs)?)?)?
            } else {
                clear_below_nulls(member)?
            });
        }
        if members.iter().zip(structs.columns()).all(|(new, old)| Arc::ptr_eq(new, old)) {
            return Ok(Arc::clone(values));
        }
        let fields = structs.fields().clone();
        let nulls = structs.nulls().cloned();
        return Ok(Arc::new(StructArray::try_new_with_length(fields, members, nulls, structs.len())?));
    }

    let spans_items = |row: usize| match values.data_type() {
        DataType::List(_) => values.as_list::<i32>().value_length(row) > 0,
        DataType::LargeList(_) => values.as_list::<i64>().value_length(row) > 0,
        DataType::Map(..) => values.as_map().value_length(row) > 0,
        _ => false,
    };
    let inner_type = match values.data_type() {
        DataType::Dictionary(_, inner) => inner,
        other => match item_of(other) {
            Some(item) => item.data_type(),
            None => return Ok(Arc::clone(values)),
        },
    };
    let mut cleared = Arc::clone(values);
    if let Some(nulls) = values.nulls()
        && (!nulls.inner()).set_indices().any(spans_items)
    {
        cleared =
            take(values, &UInt64Array::new((0..values.len() as u64).collect(), Some(nulls.clone())), None)?;
    }
    if !inner_type.is_nested() {
        return Ok(cleared);
    }
    let data = cleared.to_data();
    let inner = make_array(data.child_data()[0].clone());
    let cleared_inner = clear_below_nulls(&inner)?;
    if Arc::ptr_eq(&inner, &cleared_inner) {
        return Ok(cleared);
    }
    Ok(make_array(data.into_builder().child_data(vec![cleared_inner.to_data()]).build()?))
}

/// Values with their field.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Column {
    pub field: FieldRef,
    pub values: ArrayRef,
}

/// The items of some lists, end to end.
#[derive(Debug)]
pub struct Items {
    /// They start at 0, and a NULL list is empty.
    pub offsets: OffsetBuffer<i64>,
    /// All of them, and no others.
    pub column: Column,
}

/// The fields by their names, since `Fields::find` in a loop is quadratic. Of two with one name, the first counts.
pub fn fields_by_name(fields: &Fields) -> HashMap<&str, &FieldRef> {
    fields.iter().rev().map(|field| (field.name().as_str(), field)).collect()
}

impl Column {
    /// Takes a share in both.
    pub fn new(field: &FieldRef, values: &ArrayRef) -> Self {
        Self { field: Arc::clone(field), values: Arc::clone(values) }
    }

    /// Those of a batch.
    pub fn all_of(rows: &RecordBatch) -> impl Iterator<Item = Self> {
        rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| Self::new(field, values))
    }

    /// A column with no rows. What is done to it shows the types that real rows would get.
    pub fn empty(field: &FieldRef) -> Self {
        Self::new(field, &new_empty_array(field.data_type()))
    }

    /// Other values under this column's name.
    pub fn with_values(&self, values: ArrayRef) -> Self {
        let field = self.field.as_ref().clone().with_data_type(values.data_type().clone());
        Self { field: field.with_nullable(true).into(), values }
    }

    /// The same values under another name.
    pub fn named(self, name: &str) -> Self {
        Self { field: self.field.as_ref().clone().with_name(name).into(), values: self.values }
    }

    /// `None` if it holds no lists.
    pub fn items(&self) -> Result<Option<Items>, Error> {
        fn between<T: Copy + Into<i64>>(offsets: &[T]) -> impl Fn(usize) -> Range<usize> {
            |row| offsets[row].into() as usize..offsets[row + 1].into() as usize
        }
        let lists = &self.values;
        let Some(item) = item_of(lists.data_type()) else { return Ok(None) };
        match lists.data_type() {
            DataType::List(_) => {
                let own = lists.as_list::<i32>();
                self.gather(item, own.values(), between(own.offsets()))
            }
            DataType::LargeList(_) => {
                let own = lists.as_list::<i64>();
                self.gather(item, own.values(), between(own.offsets()))
            }
            &DataType::FixedSizeList(_, size) => {
                let own = lists.as_fixed_size_list();
                let size = size as usize;
                self.gather(item, own.values(), |row| row * size..(row + 1) * size)
            }
            DataType::Map(..) => {
                let own = lists.as_map();
                self.gather(item, &(Arc::new(own.entries().clone()) as _), between(own.offsets()))
            }
            _ => self.with_values(cast(lists, &DataType::LargeList(Arc::clone(item)))?).items(),
        }
    }

    /// Inference makes a scalar of a feature that never has several values, so a scalar is a list of at most one.
    pub fn as_items(&self) -> Result<Items, Error> {
        if let Some(items) = self.items()? {
            return Ok(items);
        }
        let is_there = is_not_null(&self.values)?;
        let offsets = OffsetBuffer::from_lengths(is_there.values().iter().map(usize::from));
        Ok(Items { offsets, column: self.with_values(filter(&self.values, &is_there)?) })
    }

    fn gather(
        &self,
        item: &FieldRef,
        values: &ArrayRef,
        range_of: impl Fn(usize) -> Range<usize>,
    ) -> Result<Option<Items>, Error> {
        let rows = self.values.len();
        let nulls = self.values.nulls();
        let own_range =
            |row| if nulls.is_some_and(|nulls| nulls.is_null(row)) { 0..0 } else { range_of(row) };
        let offsets = OffsetBuffer::<i64>::from_lengths((0..rows).map(|row| own_range(row).len()));
        let stretch = if rows == 0 { 0..0 } else { range_of(0).start..range_of(rows - 1).end };
        let values = if stretch.len() as i64 == offsets[rows] {
            values.slice(stretch.start, stretch.len())
        } else {
            let positions = (0..rows).flat_map(own_range).map(|position| position as u64);
            take(values, &UInt64Array::from_iter_values(positions), None)?
        };
        Ok(Some(Items { offsets, column: Self::new(item, &values) }))
    }

    /// This column's lists, around other items.
    pub fn with_items(&self, offsets: OffsetBuffer<i64>, items: Self) -> Result<Self, Error> {
        let Self { field, values } = items.named(Field::LIST_FIELD_DEFAULT_NAME);
        let lists =
            LargeListArray::try_new(unmarked(&field).into(), offsets, values, self.values.nulls().cloned())?;
        let field = Field::new(self.field.name(), lists.data_type().clone(), true);
        Ok(Self { field: marked_like(&field, &self.field).into(), values: Arc::new(lists) })
    }

    /// Has `change` make something else of the structs that lie inside any number of lists.
    fn change_structs(&self, change: &dyn Fn(&Self) -> Result<Self, Error>) -> Result<Self, Error> {
        match self.items()? {
            Some(Items { offsets, column }) => self.with_items(offsets, column.change_structs(change)?),
            None => change(self),
        }
    }

    /// A member of a struct, or lists of it for lists of structs. It is NULL where its struct is.
    pub fn member(&self, name: &str) -> Result<Self, Error> {
        let of_structs = |structs: &Self| {
            let found = structs.values.as_struct_opt().and_then(|own| Some((own, own.fields().find(name)?)));
            let (structs, (position, field)) = found.ok_or_else(|| Error::UnknownColumn(name.to_owned()))?;
            let member = Self::new(field, structs.column(position));
            Ok(member.with_values(if structs.null_count() == 0 || field.data_type().is_null() {
                Arc::clone(&member.values)
            } else {
                nullif(&member.values, &is_null(structs)?)?
            }))
        };
        let Self { field, values } = self.change_structs(&of_structs)?.named(name);
        // A member's marks speak through the lists that it takes with it.
        let member = members_of(self.field.data_type()).iter().find(|member| member.name() == name);
        Ok(Self { field: member.map_or(Arc::clone(&field), |own| marked_like(&field, own).into()), values })
    }

    /// The member at the end of `path`.
    pub fn at(&self, path: &[String]) -> Result<Self, Error> {
        path.iter().try_fold(self.clone(), |column, name| column.member(name))
    }

    /// This column, less the member at the end of `path`.
    pub fn without(&self, path: &[String]) -> Result<Self, Error> {
        let Some((name, rest)) = path.split_first() else { return Ok(self.clone()) };
        self.change_structs(&|structs| {
            let Some(own) = structs.values.as_struct_opt() else { return Ok(structs.clone()) };
            let mut members = Vec::new();
            for member in
                own.fields().iter().zip(own.columns()).map(|(field, values)| Self::new(field, values))
            {
                match member.field.name() == name {
                    false => members.push(member),
                    true if rest.is_empty() => {}
                    // Parquet cannot hold a struct with no members.
                    true => members.extend(
                        Some(member.without(rest)?)
                            .filter(|left| !members_of(left.field.data_type()).is_empty()),
                    ),
                }
            }
            structs.with_members(members)
        })
    }

    /// This column's structs, with other members.
    pub fn with_members(&self, members: Vec<Self>) -> Result<Self, Error> {
        let (fields, arrays): (Vec<_>, _) =
            members.into_iter().map(|member| (member.field, member.values)).unzip();
        let nulls = self.values.nulls().cloned();
        let rows = self.values.len();
        Ok(self.with_values(Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, rows)?)))
    }

    /// What is in or below `columns` and holds no structs, each named by its dotted path.
    pub fn leaves_of(columns: impl IntoIterator<Item = Self>) -> Result<Vec<Self>, Error> {
        Ok(columns.into_iter().map(Self::leaves).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn leaves(self) -> Result<Vec<Self>, Error> {
        let members = members_of(self.field.data_type());
        if members.is_empty() {
            return Ok(vec![self]);
        }
        let with_path = |member: &FieldRef| {
            Ok(self.member(member.name())?.named(&format!("{}.{}", self.field.name(), member.name())))
        };
        Self::leaves_of(members.iter().map(with_path).collect::<Result<Vec<_>, Error>>()?)
    }

    /// The offsets of each level of lists, outermost first, and the values inside them all.
    pub fn flatten(&self) -> Result<(Vec<OffsetBuffer<i64>>, ArrayRef), Error> {
        let mut levels = Vec::new();
        let mut innermost = self.clone();
        while let Some(Items { offsets, column }) = innermost.items()? {
            levels.push(offsets);
            innermost = column;
        }
        Ok((levels, innermost.values))
    }
}
