//! Dense values as NumPy arrays. Those of numbers own the memory that the values were gathered in.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, GenericByteArray};
use arrow::compute::cast;
use arrow::datatypes::*;
use numpy::ndarray::ArrayD;
use numpy::{Element, IntoPyArray};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use tfarrow_sql::dense::{Dense, Reservation};

/// About what Python takes for a `str` or `bytes` besides its content.
const OBJECT_BYTES: usize = 48;

pub(crate) fn to_dict(py: Python<'_>, members: Vec<(String, Dense)>) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    for (name, dense) in members {
        match dense {
            Dense::Members(members) => dict.set_item(name, to_dict(py, members)?)?,
            Dense::Array { shape, values } => dict.set_item(name, to_array(py, shape, values)?)?,
        }
    }
    Ok(dict)
}

pub(crate) fn failure(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn shaped<T: Element>(py: Python<'_>, shape: Vec<usize>, values: Vec<T>) -> PyResult<Bound<'_, PyAny>> {
    Ok(ArrayD::from_shape_vec(shape, values).map_err(failure)?.into_pyarray(py).into_any())
}

fn numbers<T: ArrowPrimitiveType<Native: Element>>(
    py: Python<'_>,
    shape: Vec<usize>,
    values: ArrayRef,
) -> PyResult<Bound<'_, PyAny>> {
    let buffer = values.as_primitive::<T>().values().inner().clone();
    drop(values);
    shaped(py, shape, buffer.into_vec().unwrap_or_else(|shared| shared.typed_data::<T::Native>().to_vec()))
}

fn times<'py>(
    py: Python<'py>,
    shape: Vec<usize>,
    values: ArrayRef,
    kind: &str,
    unit: TimeUnit,
) -> PyResult<Bound<'py, PyAny>> {
    let counts = cast(&values, &DataType::Int64).map_err(failure)?;
    // Memory that is still shared would be copied.
    drop(values);
    let unit = ["s", "ms", "us", "ns"][unit as usize];
    numbers::<Int64Type>(py, shape, counts)?.call_method1("view", (format!("{kind}[{unit}]"),))
}

fn reserve(bytes: usize) -> PyResult<Reservation> {
    Reservation::new(bytes).map_err(|error| PyMemoryError::new_err(format!("a batch is too large: {error}")))
}

fn objects<'py, T: ByteArrayType<Offset = i64>>(
    py: Python<'py>,
    shape: Vec<usize>,
    values: &GenericByteArray<T>,
    to_object: impl Fn(&T::Native) -> Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    // All empty values are one object.
    let lengths = values.offsets().lengths().filter(|length| *length > 0);
    let content: usize = lengths.map(|length| length + OBJECT_BYTES).sum();
    let _reservation = reserve(values.len() * size_of::<Py<PyAny>>() + content)?;
    let objects =
        values.iter().map(|value| value.map_or_else(|| py.None(), |value| to_object(value).unbind()));
    shaped(py, shape, objects.collect())
}

fn to_array(py: Python<'_>, shape: Vec<usize>, values: ArrayRef) -> PyResult<Bound<'_, PyAny>> {
    match values.data_type().clone() {
        DataType::Int8 => numbers::<Int8Type>(py, shape, values),
        DataType::Int16 => numbers::<Int16Type>(py, shape, values),
        DataType::Int32 => numbers::<Int32Type>(py, shape, values),
        DataType::Int64 => numbers::<Int64Type>(py, shape, values),
        DataType::UInt8 => numbers::<UInt8Type>(py, shape, values),
        DataType::UInt16 => numbers::<UInt16Type>(py, shape, values),
        DataType::UInt32 => numbers::<UInt32Type>(py, shape, values),
        DataType::UInt64 => numbers::<UInt64Type>(py, shape, values),
        DataType::Float16 => numbers::<Float16Type>(py, shape, values),
        DataType::Float32 => numbers::<Float32Type>(py, shape, values),
        DataType::Float64 => numbers::<Float64Type>(py, shape, values),
        DataType::Boolean => {
            let _reservation = reserve(values.len())?;
            shaped(py, shape, values.as_boolean().values().iter().collect())
        }
        DataType::Timestamp(unit, _) => times(py, shape, values, "datetime64", unit),
        DataType::Date64 => times(py, shape, values, "datetime64", TimeUnit::Millisecond),
        DataType::Duration(unit) => times(py, shape, values, "timedelta64", unit),
        DataType::LargeUtf8 => {
            objects(py, shape, values.as_string::<i64>(), |text| PyString::new(py, text).into_any())
        }
        DataType::LargeBinary => {
            objects(py, shape, values.as_binary::<i64>(), |bytes| PyBytes::new(py, bytes).into_any())
        }
        other => Err(failure(format_args!("NumPy has no type for {other}"))),
    }
}
