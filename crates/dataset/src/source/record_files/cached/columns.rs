//! Makes a table's columns of an entry's, which may have been decoded with no regard to the table's other files.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, LargeListArray, StructArray, UInt64Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter, is_not_null, take};
use arrow::datatypes::{DataType, FieldRef};
use tfarrow_bridge::{Layout, RecordKind};

use crate::cache::{Column, Entry, PlainFeature, PlainType, has_plain_features};

/// A larger column is hardly ever cached, so it is not worth planning each file's own layout to see if it lacks it.
const MOST_ABSENT_BYTES: u64 = 1 << 10;

/// A column that a scan reads.
#[derive(Debug)]
pub(super) struct WantedColumn {
    /// With all the members of its structs.
    whole: Column,
    /// With only the members that are used.
    pub(super) field: FieldRef,
    is_narrowed_tfds: bool,
    is_small: bool,
}

/// Where an entry has the values of a column.
#[derive(Debug, Clone)]
pub(super) enum Supply {
    Stored(Column),
    /// No record of the file has the feature.
    Absent,
}

impl WantedColumn {
    /// `layout` is `whole`, or has been narrowed from it.
    pub(super) fn new(whole: &Layout, layout: &Layout, column: usize) -> Self {
        let field = Arc::clone(&layout.schema().fields()[column]);
        let is_narrowed = field.data_type() != whole.schema().field(column).data_type();
        Self {
            whole: Column::of(whole, column),
            field,
            is_narrowed_tfds: is_narrowed && whole.record_kind() == RecordKind::Tfds,
            is_small: whole.bytes_per_row(column) <= MOST_ABSENT_BYTES,
        }
    }

    /// `None` unless `entry` can give just what decoding would. `own` gives the layout of its file alone.
    ///
    /// The file's records must fit the table's layout. Then they fit both types of a feature that is stored with another.
    pub(super) fn supply<'a>(&self, entry: &Entry, own: impl Fn() -> Option<&'a Layout>) -> Option<Supply> {
        if entry.has(&self.whole) {
            let is_exact = !self.is_narrowed_tfds || !own()?.narrowing_may_change_nulls();
            return is_exact.then(|| Supply::Stored(self.whole.clone()));
        }
        let feature = self.whole.feature()?;
        if let Some(stored) = entry.column_of(feature)
            && let Some(wanted) = PlainType::of(self.field.data_type())
        {
            // A scalar's NULL stands both for an empty list and for none.
            let becomes_list = PlainType::of(stored.field().data_type())?.depth < wanted.depth;
            let is_exact = !becomes_list || !own()?.has_empty_lists(&feature.name);
            return is_exact.then_some(Supply::Stored(stored));
        }
        (self.is_small && self.is_absent(feature, own()?)).then_some(Supply::Absent)
    }

    fn is_absent(&self, feature: &PlainFeature, own: &Layout) -> bool {
        let fields = own.schema().fields();
        // A feature's column has its name, or that with a suffix.
        let is_same = |&column: &usize| {
            fields[column].name().starts_with(&feature.name) && {
                let described = own.describe(column);
                *described.feature.as_ref().unwrap_or(&described.name) == feature.name
                    && described.source == feature.source
            }
        };
        let has_no_value = match (0..fields.len()).find(is_same) {
            Some(column) => fields[column].data_type().is_null(),
            // A schema file may have given it any name, but then the file's own layout has the table's columns.
            None => fields.find(self.field.name()).is_none(),
        };
        has_plain_features(own) && has_no_value
    }
}

/// `values` as `wanted`, which is their type with fewer members, or another that their records fit.
/// `None` if they turn out not to be what decoding would give.
pub(super) fn conform(values: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    use DataType::{Float32, Float64, Int64, LargeBinary, LargeList, LargeUtf8, Struct};
    match (values.data_type(), wanted) {
        (stored, _) if stored == wanted => Some(Arc::clone(values)),
        (Struct(_), Struct(fields)) => {
            let structs = values.as_struct();
            let member = |field: &FieldRef| conform(structs.column_by_name(field.name())?, field.data_type());
            let members = fields.iter().map(member).collect::<Option<_>>()?;
            Some(Arc::new(StructArray::try_new(fields.clone(), members, structs.nulls().cloned()).ok()?))
        }
        (LargeList(_), LargeList(item)) => {
            let lists = values.as_list::<i64>();
            in_lists(values, lists.offsets().clone(), lists.values(), item)
        }
        _ if values.null_count() == values.len() => Some(new_null_array(wanted, values.len())),
        (_, LargeList(item)) => {
            let is_there = is_not_null(values).ok()?;
            let offsets = OffsetBuffer::from_lengths(is_there.values().iter().map(usize::from));
            in_lists(values, offsets, &filter(values, &is_there).ok()?, item)
        }
        (LargeList(_), _) => conform(&sole_items(values.as_list())?, wanted),
        (Float64, Float32) if has_nan_with_payload(values.as_primitive()) => None,
        (Int64 | Float32, Float64)
        | (Float64, Int64 | Float32)
        | (LargeUtf8, LargeBinary)
        | (LargeBinary, LargeUtf8) => {
            cast_with_options(values, wanted, &CastOptions { safe: false, ..CastOptions::default() }).ok()
        }
        _ => None,
    }
}

/// Lists of `items`, which are NULL where `rows` are.
fn in_lists(
    rows: &ArrayRef,
    offsets: OffsetBuffer<i64>,
    items: &ArrayRef,
    item: &FieldRef,
) -> Option<ArrayRef> {
    let items = conform(items, item.data_type())?;
    Some(Arc::new(LargeListArray::try_new(Arc::clone(item), offsets, items, rows.nulls().cloned()).ok()?))
}

/// The one item of each list, and NULL for an empty one.
fn sole_items(lists: &LargeListArray) -> Option<ArrayRef> {
    if lists.offsets().lengths().any(|length| length > 1) {
        return None;
    }
    if lists.values().is_empty() {
        return Some(new_null_array(&lists.value_type(), lists.len()));
    }
    let first = |ends: &[i64]| (ends[0] < ends[1]).then_some(ends[0] as u64);
    let positions: UInt64Array = lists.offsets().windows(2).map(first).collect();
    take(lists.values(), &positions, None).ok()
}

/// Such a NaN may have been a signalling one, which widening has made quiet.
fn has_nan_with_payload(values: &Float64Array) -> bool {
    const PAYLOAD: u64 = (1 << 51) - 1;
    values.iter().flatten().any(|value| value.is_nan() && value.to_bits() & PAYLOAD != 0)
}
