//! Makes a table's columns of an entry's, which may have been decoded with no regard to the table's other files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use tfarrow_bridge::{ColumnInfo, Layout, RecordKind};

use crate::cache::{Column, Entry};

/// A larger column is hardly ever cached, so it is not worth planning each file's own layout for it.
const MOST_CONVERTED_BYTES: u64 = 1 << 10;

/// A column that a scan reads.
#[derive(Debug)]
pub(super) struct WantedColumn {
    /// With all the members of its structs.
    whole: Column,
    /// With only the members that are used.
    pub(super) field: FieldRef,
    /// If it is a feature as it is stored, so that its type depends on nothing but the records.
    plain: Option<ColumnInfo>,
}

/// Where an entry has the values of a column.
#[derive(Debug, Clone)]
pub(super) enum Supply {
    Stored(Column),
    /// No record of the file has the feature.
    Absent,
}

fn has_plain_features(layout: &Layout) -> bool {
    matches!(layout.record_kind(), RecordKind::Example | RecordKind::Sequence)
}

fn feature_of(column: &ColumnInfo) -> &str {
    column.feature.as_ref().unwrap_or(&column.name)
}

impl WantedColumn {
    /// `layout` is `whole`, or has been narrowed from it.
    pub(super) fn new(whole: &Layout, layout: &Layout, column: usize) -> Self {
        let described = whole.describe(column);
        let is_plain = has_plain_features(whole)
            && described.columns.is_empty()
            && !whole.has_typed(feature_of(&described))
            && whole.bytes_per_row(column) <= MOST_CONVERTED_BYTES;
        Self {
            whole: Column::of(whole, column),
            field: Arc::clone(&layout.schema().fields()[column]),
            plain: is_plain.then_some(described),
        }
    }

    /// `None` unless `entry` can give just what decoding would. `own` gives the layout of its file alone.
    pub(super) fn supply<'a>(
        &self,
        entry: &Entry,
        own: impl FnOnce() -> Option<&'a Layout>,
    ) -> Option<Supply> {
        if entry.has(&self.whole) {
            return Some(Supply::Stored(self.whole.clone()));
        }
        let wanted = self.plain.as_ref()?;
        let own = own().filter(|own| has_plain_features(own))?;
        // A feature's column has its name, or that with a suffix.
        let feature = feature_of(wanted);
        let is_same = |&column: &usize| {
            own.schema().field(column).name().starts_with(feature) && {
                let described = own.describe(column);
                feature_of(&described) == feature && described.source == wanted.source
            }
        };
        let Some(column) = (0..own.schema().fields().len()).find(is_same) else {
            // A schema file may have given it any name, but then the file's own layout has the table's columns.
            return own.schema().index_of(&wanted.name).is_err().then_some(Supply::Absent);
        };
        let stored = Column::of(own, column);
        if stored.field().data_type().is_null() {
            return Some(Supply::Absent);
        }
        let is_usable = entry.has(&stored) && widens(stored.field().data_type(), self.field.data_type());
        is_usable.then_some(Supply::Stored(stored))
    }
}

/// Whether a feature that is decoded as `narrow` and then cast has the values that decoding it as `wide` gives.
/// A scalar does not widen to a list, since its NULL stands both for an empty list and for none.
fn widens(narrow: &DataType, wide: &DataType) -> bool {
    use DataType::{Float32, Float64, Int64, LargeBinary, LargeList, LargeUtf8};
    match (narrow, wide) {
        (Int64 | Float32, Float64) | (LargeUtf8, LargeBinary) => true,
        (LargeList(narrow), LargeList(wide)) => widens(narrow.data_type(), wide.data_type()),
        _ => narrow == wide,
    }
}

/// `values` as `wanted`, which is their own type, one that it [`widens`] to, or one with fewer members.
pub(super) fn conform(values: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    if values.data_type() == wanted {
        return Some(Arc::clone(values));
    }
    match wanted {
        DataType::Struct(fields) => {
            let structs = values.as_struct_opt()?;
            let member = |field: &FieldRef| conform(structs.column_by_name(field.name())?, field.data_type());
            let members = fields.iter().map(member).collect::<Option<_>>()?;
            Some(Arc::new(StructArray::try_new(fields.clone(), members, structs.nulls().cloned()).ok()?))
        }
        DataType::LargeList(item) => {
            let lists = values.as_list_opt::<i64>()?;
            let items = conform(lists.values(), item.data_type())?;
            let nulls = lists.nulls().cloned();
            Some(Arc::new(
                LargeListArray::try_new(Arc::clone(item), lists.offsets().clone(), items, nulls).ok()?,
            ))
        }
        _ if widens(values.data_type(), wanted) => cast(values, wanted).ok(),
        _ => None,
    }
}
