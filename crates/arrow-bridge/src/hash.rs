//! A hash of values that decides their split, so it must never change.
//!
//! It goes by the values and not by their types, since more data can widen a type: 3, 3.0 and `[3]`
//! hash alike, as do text and its bytes, and a NULL or empty member of a struct counts for nothing.
//!
//! # Definition
//!
//! Let `add(word, d)` be XXH3-64 of the word's eight little-endian bytes, with the seed `d`. Then `fold(value, d)` is:
//!
//! | Value | `fold(value, d)` |
//! |---|---|
//! | NULL | `d` |
//! | an integer, a boolean, a date in days, a timestamp, a time or a duration in nanoseconds | `add(value, d)` |
//! | a float or a decimal | as a `f64`: the same if it is a whole `i64`; otherwise `add` of its bits, with `0x7FF8 << 48` for every NaN |
//! | text or bytes | XXH3-64 of the bytes, with the seed `d` |
//! | a list or a map | its items, folded in order. A map's items are structs of a key and a value |
//! | a struct | `add(sum, d)`. Each member is folded into XXH3-64 of its name, and `sum` is the wrapping sum of the digests that this changes. If it changes none, `d` |
//!
//! Starting from `h = 0`, each argument gives `h = add(fold(argument, 0), h)`. The hash is `h >> 1`.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type, UnionFields};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Error, type_name};

/// Folds some of an array's values, in order, into a digest.
type Fold = Box<dyn Fn(Range<usize>, u64) -> u64>;

/// For each of `rows` rows, the hash of its values in `arguments`. It is never negative.
/// Shared with the other tfarrow crates; not a stable interface.
pub fn hash_rows(arguments: &[ArrayRef], rows: usize) -> Result<Int64Array, Error> {
    let folds = arguments.iter().map(fold_of).collect::<Result<Vec<_>, _>>()?;
    let hash = |row| folds.iter().fold(0, |digest, fold| add(fold(row..row + 1, 0), digest));
    Ok((0..rows).map(|row| (hash(row) >> 1) as i64).collect::<Vec<_>>().into())
}

fn add(word: u64, digest: u64) -> u64 {
    xxh3_64_with_seed(&word.to_le_bytes(), digest)
}

/// A whole number is its integer, and all NaNs are one.
fn word_of(number: f64) -> u64 {
    const NAN: u64 = 0x7ff8 << 48;
    let whole = number as i64;
    match number {
        _ if whole as f64 == number && whole != i64::MAX => whole as u64,
        _ if number.is_nan() => NAN,
        _ => number.to_bits(),
    }
}

/// The fold that applies `step` at each position of `array` that is not NULL.
fn each(array: &dyn Array, step: impl Fn(usize, u64) -> u64 + 'static) -> Fold {
    let nulls = array.logical_nulls();
    Box::new(move |range, digest| {
        let present = range.filter(|&at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)));
        present.fold(digest, |digest, at| step(at, digest))
    })
}

fn of_integers(array: &dyn Array, factor: i64) -> Result<Fold, Error> {
    let values = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone();
    Ok(each(array, move |at, digest| add(values[at].wrapping_mul(factor) as u64, digest)))
}

fn of_lists(
    array: &dyn Array,
    items: &ArrayRef,
    start: impl Fn(usize) -> usize + 'static,
) -> Result<Fold, Error> {
    let items = fold_of(items)?;
    Ok(each(array, move |at, digest| items(start(at)..start(at + 1), digest)))
}

/// The members are summed, so that their order does not count.
fn of_structs(array: &dyn Array) -> Result<Fold, Error> {
    let structs = array.as_struct();
    let names = structs.fields().iter().map(|field| xxh3_64(field.name().as_bytes()));
    let members = structs.columns().iter().map(fold_of).collect::<Result<Vec<_>, _>>()?;
    let members: Vec<_> = names.zip(members).collect();
    Ok(each(array, move |at, digest| {
        let of_member = |(name, fold): &(u64, Fold)| Some(fold(at..at + 1, *name)).filter(|own| own != name);
        members.iter().filter_map(of_member).reduce(u64::wrapping_add).map_or(digest, |sum| add(sum, digest))
    }))
}

/// Each value counts as it would in a column of its own type.
fn of_unions(array: &dyn Array, fields: &UnionFields) -> Result<Fold, Error> {
    let unions = array.as_union().clone();
    let members = fields.iter().map(|(id, _)| Ok((id, fold_of(unions.child(id))?)));
    let members = members.collect::<Result<BTreeMap<_, _>, Error>>()?;
    Ok(each(array, move |at, digest| {
        let offset = unions.value_offset(at);
        members[&unions.type_id(at)](offset..offset + 1, digest)
    }))
}

fn fold_of(array: &ArrayRef) -> Result<Fold, Error> {
    use DataType::*;
    let as_type = |wanted: &DataType| fold_of(&cast(array, wanted)?);
    match array.data_type() {
        Null => Ok(Box::new(|_, digest| digest)),
        UInt64 => {
            let values = array.as_primitive::<UInt64Type>().values().clone();
            Ok(each(array, move |at, digest| add(values[at], digest)))
        }
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Date32 => of_integers(array, 1),
        Date64 => as_type(&Date32),
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => match unit {
            TimeUnit::Second => of_integers(array, 1_000_000_000),
            TimeUnit::Millisecond => of_integers(array, 1_000_000),
            TimeUnit::Microsecond => of_integers(array, 1_000),
            TimeUnit::Nanosecond => of_integers(array, 1),
        },
        Float16 | Float32 | Float64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
            let values = cast(array, &Float64)?.as_primitive::<Float64Type>().values().clone();
            Ok(each(array, move |at, digest| add(word_of(values[at]), digest)))
        }
        LargeBinary => {
            let values = array.as_binary::<i64>().clone();
            Ok(each(array, move |at, digest| xxh3_64_with_seed(values.value(at), digest)))
        }
        Binary | BinaryView | FixedSizeBinary(_) | LargeUtf8 => as_type(&LargeBinary),
        Utf8 | Utf8View => as_type(&LargeUtf8),
        LargeList(_) => {
            let lists = array.as_list::<i64>();
            let offsets = lists.offsets().clone();
            of_lists(array, lists.values(), move |at| offsets[at] as usize)
        }
        List(item) | ListView(item) | LargeListView(item) => as_type(&LargeList(item.clone())),
        &FixedSizeList(_, size) => {
            of_lists(array, array.as_fixed_size_list().values(), move |at| at * size as usize)
        }
        Map(..) => {
            let maps = array.as_map();
            let offsets = maps.offsets().clone();
            let entries = std::sync::Arc::new(maps.entries().clone());
            of_lists(array, &(entries as ArrayRef), move |at| offsets[at] as usize)
        }
        Struct(_) => of_structs(array),
        Union(fields, _) => of_unions(array, fields),
        Dictionary(_, values) => as_type(values),
        RunEndEncoded(_, values) => as_type(values.data_type()),
        other => Err(Error::Unsupported(format!("a value of type {} has no hash", type_name(other)))),
    }
}
