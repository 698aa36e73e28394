//! All that a field and its members say of their values, apart from the field, so that it can follow the values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

use super::{DETAILS, Details, MEANING, Meaning};
use crate::children::inside_lists;
use crate::children::{item_of, members_of};

/// The marks of a field and of its members. Shared with the other tfarrow crates; not a stable interface.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Marks {
    pub meaning: Option<Meaning>,
    pub details: Details,
    /// By name. A member that is not here has no marks.
    pub members: BTreeMap<String, Marks>,
}

impl Marks {
    /// Those that `field` has.
    pub fn of(field: &Field) -> Self {
        let members = members_of(field.data_type()).iter();
        let members = members.map(|member| (member.name().clone(), Self::of(member)));
        Self {
            meaning: Meaning::of(field),
            details: Details::of(field),
            members: members.filter(|(_, marks)| !marks.is_empty()).collect(),
        }
    }

    /// Whether they say nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those of one member.
    pub fn member(&self, name: &str) -> Self {
        self.members.get(name).cloned().unwrap_or_default()
    }

    /// `field` with these marks in place of its own, at any depth. A meaning that does not suit it is left out.
    pub fn put(&self, field: &Field) -> Field {
        let field = unmarked(field).with_data_type(self.put_on_members(field.data_type()));
        match &self.meaning {
            Some(meaning) if meaning.suits(field.data_type()) => self.details.mark(meaning.mark(field)),
            Some(_) => field,
            None => self.details.mark(field),
        }
    }

    fn put_on_members(&self, data_type: &DataType) -> DataType {
        if let Some(item) = item_of(data_type) {
            return with_item(
                data_type,
                unmarked(item).with_data_type(self.put_on_members(item.data_type())),
            );
        }
        let DataType::Struct(members) = data_type else { return data_type.clone() };
        let none = Self::default();
        let put = |member: &FieldRef| self.members.get(member.name()).unwrap_or(&none).put(member);
        DataType::Struct(members.iter().map(put).collect())
    }

    /// What holds for a mix of values with these marks and with `other`.
    pub fn common(&self, other: &Self) -> Self {
        let meanings = self.meaning.as_ref().zip(other.meaning.as_ref());
        let meaning = meanings.and_then(|(own, other)| own.common(other));
        let has_lost_meaning = meaning.is_none() && (self.meaning.is_some() || other.meaning.is_some());
        let keeps_details = self.details == other.details && !has_lost_meaning;
        let members = self.members.iter().map(|(name, own)| (name.clone(), own.common(&other.member(name))));
        Self {
            meaning,
            details: if keeps_details { self.details.clone() } else { Details::default() },
            members: members.filter(|(_, marks)| !marks.is_empty()).collect(),
        }
    }

    /// Whether both have class names somewhere, and give one number two names.
    pub fn contradicts(&self, other: &Self) -> bool {
        if let (Some(own @ Meaning::Labels(_)), Some(other @ Meaning::Labels(_))) =
            (&self.meaning, &other.meaning)
        {
            return own.common(other).is_none();
        }
        let differs = |(name, own): (&String, &Self)| {
            other.members.get(name).is_some_and(|other| own.contradicts(other))
        };
        self.members.iter().any(differs)
    }

    /// How many levels of lists are part of one value, such as a sound or a tensor.
    pub(crate) fn lists_in_a_value(&self) -> usize {
        let of_tensor = |shape: &Vec<Option<u64>>| {
            let open = shape.iter().rposition(Option::is_none).map_or(0, |last| last + 1);
            open + usize::from(open < shape.len())
        };
        let declared = self.details.shape.as_ref().map(of_tensor);
        match self.meaning {
            Some(Meaning::Video | Meaning::BoundingBox) => 1,
            Some(Meaning::Samples(_)) => declared.unwrap_or(1),
            Some(_) => 0,
            None => declared.unwrap_or(0),
        }
    }

    /// Those of the items of `lists`, which have these marks.
    pub fn of_items(mut self, lists: &DataType) -> Self {
        let (depth, _) = inside_lists(lists);
        if depth == 0 {
            return self;
        }
        if let Some(sequences) = (depth - 1).checked_sub(self.lists_in_a_value()) {
            self.details.sequences.truncate(sequences);
            return self;
        }
        if self.meaning != Some(Meaning::Video) {
            return Self::default();
        }
        self.meaning = Some(Meaning::Image);
        self.details.sequences.clear();
        self.details.shape = self.details.shape.and_then(|shape| Some(shape.get(1..)?.to_vec()));
        self
    }

    /// Those of `lists` once items have been left out, added or moved.
    pub fn of_edited(mut self, lists: &DataType) -> Self {
        let (depth, _) = inside_lists(lists);
        self.details.path_of = None;
        if depth > self.lists_in_a_value() {
            for sequence in &mut self.details.sequences {
                sequence.length = None;
            }
            return self;
        }
        let meaning = self.meaning.filter(|meaning| matches!(meaning, Meaning::Video | Meaning::Samples(_)));
        Self { meaning, ..Self::default() }
    }
}

/// `field` with no marks of its own. Its members keep theirs.
pub(crate) fn unmarked(field: &Field) -> Field {
    let mut field = field.clone();
    field.metadata_mut().retain(|key, _| key != MEANING && key != DETAILS);
    field
}

/// `field` with the marks that `source` itself has. Its members keep theirs.
/// Shared with the other tfarrow crates; not a stable interface.
pub fn marked_like(field: &Field, source: &Field) -> Field {
    let mut field = unmarked(field);
    let marks = source.metadata().iter().filter(|(key, _)| *key == MEANING || *key == DETAILS);
    field.metadata_mut().extend(marks.map(|(key, value)| (key.clone(), value.clone())));
    field
}

/// `schema` with no marks at any depth. Shared with the other tfarrow crates; not a stable interface.
pub fn schema_without_marks(schema: &SchemaRef) -> SchemaRef {
    fn has_marks(field: &FieldRef) -> bool {
        let own = field.metadata();
        own.contains_key(MEANING)
            || own.contains_key(DETAILS)
            || members_of(field.data_type()).iter().any(has_marks)
    }
    if !schema.fields().iter().any(has_marks) {
        return Arc::clone(schema);
    }
    let none = Marks::default();
    let strip =
        |field: &FieldRef| if has_marks(field) { Arc::new(none.put(field)) } else { Arc::clone(field) };
    let fields: Vec<_> = schema.fields().iter().map(strip).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// `rows` with no marks at any depth. Shared with the other tfarrow crates; not a stable interface.
pub fn rows_without_marks(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let schema = schema_without_marks(rows.schema_ref());
    if Arc::ptr_eq(&schema, rows.schema_ref()) {
        return Ok(rows.clone());
    }
    with_marks_of(&schema, rows.columns(), rows.num_rows())
}

/// The same kind of list as `lists`, of other items.
pub(crate) fn with_item(lists: &DataType, item: Field) -> DataType {
    use DataType::*;
    let item = Arc::new(item);
    match lists {
        List(_) => List(item),
        ListView(_) => ListView(item),
        LargeListView(_) => LargeListView(item),
        FixedSizeList(_, size) => FixedSizeList(item, *size),
        Map(_, is_sorted) => Map(item, *is_sorted),
        _ => LargeList(item),
    }
}

/// `columns` as rows of `schema`, whose types differ from theirs in nothing but marks. No value is copied.
/// Shared with the other tfarrow crates; not a stable interface.
pub fn with_marks_of(
    schema: &SchemaRef,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let retype = |(column, field): (&ArrayRef, &FieldRef)| retyped(column, field.data_type());
    let columns = columns.iter().zip(schema.fields()).map(retype).collect::<Result<_, _>>()?;
    let count = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &count)
}

/// `values` as `wanted`, which differs from their type in nothing but marks.
/// Shared with the other tfarrow crates; not a stable interface.
pub fn retyped(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    if values.data_type() == wanted {
        return Ok(Arc::clone(values));
    }
    retyped_data(values.to_data(), wanted).map(make_array)
}

fn retyped_data(data: ArrayData, wanted: &DataType) -> Result<ArrayData, ArrowError> {
    let fields = item_of(wanted).map_or_else(|| members_of(wanted), std::slice::from_ref);
    if data.data_type() == wanted || fields.is_empty() {
        return Ok(data);
    }
    let children = data.child_data().iter().zip(fields);
    let children = children.map(|(child, field)| retyped_data(child.clone(), field.data_type()));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().data_type(wanted.clone()).child_data(children).build()
}
