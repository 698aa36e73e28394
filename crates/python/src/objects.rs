//! Arrow values as Python's, where lists of numbers and tensors are NumPy arrays.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow_pyarrow::ToPyArrow;
use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use tfarrow_sql::dense::tensor_shape;

use crate::arrays::failure;

type Objects<'py> = Vec<Bound<'py, PyAny>>;

/// The keys of the dictionaries for `fields`.
pub(crate) fn keys_of(py: Python<'_>, fields: &Fields) -> Vec<Py<PyString>> {
    fields.iter().map(|field| PyString::new(py, field.name()).unbind()).collect()
}

/// A dictionary for each row. `keys` are [those of](keys_of) the columns.
pub(crate) fn dictionaries<'py>(
    py: Python<'py>,
    keys: &[Py<PyString>],
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> PyResult<Objects<'py>> {
    let dictionaries: Vec<_> = (0..rows).map(|_| PyDict::new(py)).collect();
    for ((key, field), column) in keys.iter().zip(fields).zip(columns) {
        for (dictionary, value) in dictionaries.iter().zip(objects(py, field, column)?) {
            dictionary.set_item(key, value)?;
        }
    }
    Ok(dictionaries.into_iter().map(Bound::into_any).collect())
}

/// An object for each value of `array`, which is `None` for NULL.
pub(crate) fn objects<'py>(py: Python<'py>, field: &Field, array: &ArrayRef) -> PyResult<Objects<'py>> {
    if let Some(lists) = Lists::of(field, array) {
        return Nest::new(lists).objects(py);
    }
    match array.data_type() {
        DataType::Int8 => each(py, array.as_primitive::<Int8Type>()),
        DataType::Int16 => each(py, array.as_primitive::<Int16Type>()),
        DataType::Int32 => each(py, array.as_primitive::<Int32Type>()),
        DataType::Int64 => each(py, array.as_primitive::<Int64Type>()),
        DataType::UInt8 => each(py, array.as_primitive::<UInt8Type>()),
        DataType::UInt16 => each(py, array.as_primitive::<UInt16Type>()),
        DataType::UInt32 => each(py, array.as_primitive::<UInt32Type>()),
        DataType::UInt64 => each(py, array.as_primitive::<UInt64Type>()),
        DataType::Float16 => {
            each(py, array.as_primitive::<Float16Type>().iter().map(|half| half.map(f64::from)))
        }
        DataType::Float32 => each(py, array.as_primitive::<Float32Type>()),
        DataType::Float64 => each(py, array.as_primitive::<Float64Type>()),
        DataType::Boolean => each(py, array.as_boolean()),
        DataType::Utf8 => each(py, array.as_string::<i32>()),
        DataType::LargeUtf8 => each(py, array.as_string::<i64>()),
        DataType::Utf8View => each(py, array.as_string_view()),
        DataType::Binary => each(py, array.as_binary::<i32>()),
        DataType::LargeBinary => each(py, array.as_binary::<i64>()),
        DataType::BinaryView => each(py, array.as_binary_view()),
        DataType::Struct(_) => structs(py, array.as_struct()),
        DataType::Map(..) => maps(py, array.as_map()),
        DataType::Dictionary(_, values) => objects(py, field, &cast(array, values).map_err(failure)?),
        DataType::ListView(item) | DataType::LargeListView(item) => {
            objects(py, field, &cast(array, &DataType::LargeList(Arc::clone(item))).map_err(failure)?)
        }
        _ => as_pyarrow_gives(py, array),
    }
}

fn each<'py>(py: Python<'py>, values: impl IntoIterator<Item: IntoPyObject<'py>>) -> PyResult<Objects<'py>> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

/// For times, decimals and the other rare types.
fn as_pyarrow_gives<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Objects<'py>> {
    let batch = RecordBatch::try_from_iter([("values", Arc::clone(array))]).map_err(failure)?;
    batch.to_pyarrow(py)?.call_method1("column", (0,))?.call_method0("to_pylist")?.extract()
}

fn none(py: Python<'_>) -> Bound<'_, PyAny> {
    py.None().into_bound(py)
}

fn structs<'py>(py: Python<'py>, array: &StructArray) -> PyResult<Objects<'py>> {
    let keys = keys_of(py, array.fields());
    let all = dictionaries(py, &keys, array.fields(), array.columns(), array.len())?;
    let or_none = |(row, dictionary)| if array.is_null(row) { none(py) } else { dictionary };
    Ok(all.into_iter().enumerate().map(or_none).collect())
}

/// Lists of pairs, since a key may repeat.
fn maps<'py>(py: Python<'py>, array: &MapArray) -> PyResult<Objects<'py>> {
    let pairs = |row| {
        if array.is_null(row) {
            return Ok(none(py));
        }
        let entries = array.value(row);
        let keys = objects(py, &entries.fields()[0], entries.column(0))?;
        let values = objects(py, &entries.fields()[1], entries.column(1))?;
        Ok(PyList::new(py, keys.into_iter().zip(values))?.into_any())
    };
    (0..array.len()).map(pairs).collect()
}

/// One level of lists.
struct Lists<'a> {
    array: &'a ArrayRef,
    lengths: Lengths<'a>,
    item: &'a Field,
    items: &'a ArrayRef,
}

enum Lengths<'a> {
    Small(&'a OffsetBuffer<i32>),
    Large(&'a OffsetBuffer<i64>),
    Fixed { size: usize, shape: Vec<usize> },
}

impl<'a> Lists<'a> {
    fn of(field: &Field, array: &'a ArrayRef) -> Option<Self> {
        let (item, lengths, items) = match array.data_type() {
            DataType::List(item) => {
                let lists = array.as_list::<i32>();
                (item, Lengths::Small(lists.offsets()), lists.values())
            }
            DataType::LargeList(item) => {
                let lists = array.as_list::<i64>();
                (item, Lengths::Large(lists.offsets()), lists.values())
            }
            DataType::FixedSizeList(item, size) => {
                let size = *size as usize;
                let shape = declared_shape(field, size).unwrap_or_else(|| vec![size]);
                (item, Lengths::Fixed { size, shape }, array.as_fixed_size_list().values())
            }
            _ => return None,
        };
        Some(Self { array, lengths, item, items })
    }

    /// Where the items of these lists are.
    fn items_of(&self, lists: &Range<usize>) -> Range<usize> {
        let start = |list: usize| match &self.lengths {
            Lengths::Small(offsets) => offsets[list] as usize,
            Lengths::Large(offsets) => offsets[list] as usize,
            Lengths::Fixed { size, .. } => list * size,
        };
        start(lists.start)..start(lists.end)
    }

    fn is_tensor(&self) -> bool {
        matches!(&self.lengths, Lengths::Fixed { shape, .. } if shape.len() > 1)
    }
}

fn declared_shape(field: &Field, size: usize) -> Option<Vec<usize>> {
    let shape: Vec<_> = tensor_shape(field)?.into_iter().map(|length| length as usize).collect();
    let count = shape.iter().try_fold(1_usize, |count, length| count.checked_mul(*length))?;
    (count == size).then_some(shape)
}

fn has_null(array: &ArrayRef, range: &Range<usize>) -> bool {
    array.null_count() > 0 && range.clone().any(|index| array.is_null(index))
}

/// Lists within lists, from the outermost down to items that are no lists.
struct Nest<'a> {
    levels: Vec<Lists<'a>>,
}

/// Innermost items that fill a shape.
struct Block {
    shape: Vec<usize>,
    items: Range<usize>,
}

impl<'a> Nest<'a> {
    fn new(outermost: Lists<'a>) -> Self {
        Self {
            levels: std::iter::successors(Some(outermost), |own| Lists::of(own.item, own.items)).collect(),
        }
    }

    fn innermost(&self) -> &Lists<'a> {
        &self.levels[self.levels.len() - 1]
    }

    fn objects<'py>(&self, py: Python<'py>) -> PyResult<Objects<'py>> {
        let outermost = &self.levels[0];
        let innermost = self.innermost();
        let element = innermost.items.data_type();
        let is_number = element.is_integer() || element.is_floating() || *element == DataType::Boolean;
        if is_number || innermost.is_tensor() {
            return (0..outermost.array.len()).map(|row| self.arrays(py, 0, row)).collect();
        }
        let used = outermost.items_of(&(0..outermost.array.len()));
        let items = objects(py, outermost.item, &outermost.items.slice(used.start, used.len()))?;
        let list = |row| {
            if outermost.array.is_null(row) {
                return Ok(none(py));
            }
            let own = outermost.items_of(&(row..row + 1));
            Ok(PyList::new(py, &items[own.start - used.start..own.end - used.start])?.into_any())
        };
        (0..outermost.array.len()).map(list).collect()
    }

    /// One list of the level `depth`: as one array if it is rectangular, and otherwise as a list of its parts.
    fn arrays<'py>(&self, py: Python<'py>, depth: usize, list: usize) -> PyResult<Bound<'py, PyAny>> {
        let level = &self.levels[depth];
        if level.array.is_null(list) {
            return Ok(none(py));
        }
        if let Some(block) = self.block(depth, list) {
            return self.array(py, &block);
        }
        let parts = level.items_of(&(list..list + 1)).map(|part| self.arrays(py, depth + 1, part));
        Ok(PyList::new(py, parts.collect::<PyResult<Vec<_>>>()?)?.into_any())
    }

    /// `None` if lists inside this one are NULL or differ in length.
    fn block(&self, depth: usize, list: usize) -> Option<Block> {
        let mut shape = Vec::new();
        let mut lists = list..list + 1;
        for level in &self.levels[depth..] {
            if has_null(level.array, &lists) {
                return None;
            }
            let items = level.items_of(&lists);
            if let Lengths::Fixed { shape: own, .. } = &level.lengths {
                shape.extend(own);
            } else {
                let length = items.len().checked_div(lists.len()).unwrap_or(0);
                if lists.any(|list| level.items_of(&(list..list + 1)).len() != length) {
                    return None;
                }
                shape.push(length);
            }
            lists = items;
        }
        Some(Block { shape, items: lists })
    }

    /// A copy, so that it can be written to and keeps no batch alive.
    fn array<'py>(&self, py: Python<'py>, block: &Block) -> PyResult<Bound<'py, PyAny>> {
        let Lists { item, items, .. } = self.innermost();
        // No type of number has a place for NULL, and stacking masked arrays would drop their masks.
        let element = if has_null(items, &block.items) { &DataType::Null } else { items.data_type() };
        match element {
            DataType::Int8 => numbers::<Int8Type>(py, items, block),
            DataType::Int16 => numbers::<Int16Type>(py, items, block),
            DataType::Int32 => numbers::<Int32Type>(py, items, block),
            DataType::Int64 => numbers::<Int64Type>(py, items, block),
            DataType::UInt8 => numbers::<UInt8Type>(py, items, block),
            DataType::UInt16 => numbers::<UInt16Type>(py, items, block),
            DataType::UInt32 => numbers::<UInt32Type>(py, items, block),
            DataType::UInt64 => numbers::<UInt64Type>(py, items, block),
            DataType::Float16 => numbers::<Float16Type>(py, items, block),
            DataType::Float32 => numbers::<Float32Type>(py, items, block),
            DataType::Float64 => numbers::<Float64Type>(py, items, block),
            DataType::Boolean => {
                let bits = items.as_boolean().values().slice(block.items.start, block.items.len());
                shaped(PyArray1::from_iter(py, bits.iter()), &block.shape)
            }
            _ => {
                let own = objects(py, item, &items.slice(block.items.start, block.items.len()))?;
                shaped(PyArray1::from_iter(py, own.into_iter().map(Bound::unbind)), &block.shape)
            }
        }
    }
}

fn numbers<'py, T: ArrowPrimitiveType<Native: Element>>(
    py: Python<'py>,
    items: &ArrayRef,
    block: &Block,
) -> PyResult<Bound<'py, PyAny>> {
    shaped(PyArray1::from_slice(py, &items.as_primitive::<T>().values()[block.items.clone()]), &block.shape)
}

fn shaped<'py, T: Element>(flat: Bound<'py, PyArray1<T>>, shape: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    if shape.len() == 1 {
        return Ok(flat.into_any());
    }
    Ok(flat.reshape(shape)?.into_any())
}
