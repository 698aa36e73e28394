//! Gathers the numbers, text or bytes of a dense array.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Float64Array, Int64Array, LargeBinaryArray,
    LargeStringArray, PrimitiveArray, UInt64Array, downcast_primitive_array, new_null_array,
};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;

use super::Unfit;
use super::cells::{CellRun, Cells};
use crate::type_name;

/// What stands for a NULL, and what lists are padded with.
#[derive(Debug, Clone)]
pub enum Fill {
    /// An integer.
    Integer(i128),
    /// Any other number.
    Float(f64),
    /// Text or bytes.
    Bytes(Vec<u8>),
}

#[derive(Debug)]
pub(super) enum Leaf {
    /// With the fill as an array of their type, if there is one. It is NULL if it does not fit the type,
    /// which is an error only when it is needed.
    Numbers { fill: Option<ArrayRef> },
    /// With what pads lists and what stands for NULL, each as an array of their type.
    Objects { padding: ArrayRef, null: ArrayRef },
}

impl Fill {
    /// `None` unless the type has this very value. Floats are rounded.
    fn as_number(&self, data_type: &DataType) -> Option<ArrayRef> {
        let value: ArrayRef = match *self {
            Self::Float(number) if data_type.is_floating() => Arc::new(Float64Array::from(vec![number])),
            Self::Float(number) if number.fract() == 0.0 => {
                return Self::Integer(number as i128).as_number(data_type);
            }
            Self::Integer(number) if *data_type == DataType::Boolean && !(0..=1).contains(&number) => {
                return None;
            }
            Self::Integer(number) => match i64::try_from(number) {
                Ok(number) => Arc::new(Int64Array::from(vec![number])),
                Err(_) => Arc::new(UInt64Array::from(vec![u64::try_from(number).ok()?])),
            },
            _ => return None,
        };
        cast(&value, data_type).ok()
    }
}

impl Leaf {
    /// `own` is the fill for this column, and `general` that for all numbers. `None` for a type with no dense form.
    pub(super) fn new(data_type: &DataType, own: Option<&Fill>, general: Option<&Fill>) -> Option<Self> {
        use DataType::*;
        let null = new_null_array(data_type, 1);
        let object = |bytes: &[u8]| -> ArrayRef {
            match data_type {
                LargeUtf8 => Arc::new(LargeStringArray::from(vec![String::from_utf8_lossy(bytes).as_ref()])),
                _ => Arc::new(LargeBinaryArray::from_vec(vec![bytes])),
            }
        };
        match (data_type, own) {
            (LargeUtf8 | LargeBinary, Some(Fill::Bytes(fill))) => {
                Some(Self::Objects { padding: object(fill), null: object(fill) })
            }
            (LargeUtf8 | LargeBinary, _) => Some(Self::Objects { padding: object(b""), null }),
            _ if data_type.is_integer()
                || data_type.is_floating()
                || matches!(data_type, Boolean | Timestamp(..) | Duration(_) | Date64) =>
            {
                Some(Self::Numbers {
                    fill: own.or(general).map(|fill| fill.as_number(data_type).unwrap_or(null)),
                })
            }
            _ => None,
        }
    }

    pub(super) fn gather(&self, array: &ArrayRef, cells: &Cells, path: &str) -> Result<ArrayRef, Unfit> {
        let failure = |error| Unfit {
            row: 0,
            problem: format!("{path:?}: {error}"),
            hint: "leave the column out".to_owned(),
        };
        match self {
            Self::Objects { padding, null } => {
                if has_cells_already(array, null, cells) {
                    return Ok(Arc::clone(array));
                }
                // Each cell has a pair of positions while it is gathered, and then an offset.
                let cell_bytes = size_of::<(usize, usize)>() + size_of::<i64>() + 1;
                let _reservation = cells.reserve(cell_bytes, object_bytes(array, padding, cells), path)?;
                gather_objects([array, padding, null], cells).map_err(failure)
            }
            Self::Numbers { fill } => {
                check_fill(fill.as_ref(), cells, path)?;
                if is_all_of_bytes(array, cells) {
                    return Ok(Arc::clone(array));
                }
                // Booleans are gathered as bytes, and then packed.
                let cell_bytes = array.data_type().primitive_width().unwrap_or(2);
                let _reservation = cells.reserve(cell_bytes, 0, path)?;
                gather_numbers(array, fill.as_ref(), cells).map_err(failure)
            }
        }
    }
}

/// Whether `cells` are just the `u8`s of `array`, as decoded images are. Those are too many to copy for nothing.
fn is_all_of_bytes(array: &ArrayRef, cells: &Cells) -> bool {
    *array.data_type() == DataType::UInt8
        && matches!(&cells.runs[..], [CellRun::Own(own)] if *own == (0..array.len()))
}

/// Fails at the first cell that needs a fill which is not there.
fn check_fill(fill: Option<&ArrayRef>, cells: &Cells, path: &str) -> Result<(), Unfit> {
    let mut cell = 0;
    for run in &cells.runs {
        let (problem, hint) = match (run, fill) {
            (CellRun::Null(_), None) => (
                format!("{path:?} is NULL, and an array of numbers has no NULL"),
                "`fill` gives a value for it, and `where` leaves such records out",
            ),
            (CellRun::Null(_) | CellRun::Padding(_), Some(fill)) if fill.is_null(0) => (
                format!("{path:?} needs its fill, which is no {}", type_name(fill.data_type())),
                "`fill` can be a dictionary, with a value for each column",
            ),
            _ => {
                cell += run.len();
                continue;
            }
        };
        return Err(Unfit { row: cells.row_of(cell), problem, hint: hint.to_owned() });
    }
    Ok(())
}

type Gathered = Result<ArrayRef, arrow::error::ArrowError>;

fn gather_numbers(array: &ArrayRef, fill: Option<&ArrayRef>, cells: &Cells) -> Gathered {
    fn gather<T: ArrowPrimitiveType>(
        array: &PrimitiveArray<T>,
        fill: Option<&ArrayRef>,
        cells: &Cells,
    ) -> ArrayRef {
        let fill = fill.map_or_else(Default::default, |fill| fill.as_primitive::<T>().value(0));
        let mut values = Vec::with_capacity(cells.count().unwrap_or(0));
        for run in &cells.runs {
            match run {
                CellRun::Own(own) => values.extend_from_slice(&array.values()[own.clone()]),
                other => values.resize(values.len() + other.len(), fill),
            }
        }
        Arc::new(PrimitiveArray::<T>::new(values.into(), None).with_data_type(array.data_type().clone()))
    }
    downcast_primitive_array!(
        array => Ok(gather(array, fill, cells)),
        _ => {
            let as_bytes = |bits| cast(bits, &DataType::UInt8);
            let bytes = gather_numbers(&as_bytes(array)?, fill.map(|fill| as_bytes(fill)).transpose()?.as_ref(), cells)?;
            cast(&bytes, &DataType::Boolean)
        }
    )
}

/// Whether `array` is its own dense form, so that large values need no copy. Its NULLs do unless they are filled.
fn has_cells_already(array: &ArrayRef, null: &ArrayRef, cells: &Cells) -> bool {
    let is_own = |(cell, position): (usize, Option<usize>)| {
        position.map_or(null.is_null(0) && array.is_null(cell), |at| at == cell)
    };
    let has_padding = cells.runs.iter().any(|run| matches!(run, CellRun::Padding(_)));
    !has_padding && cells.count() == Some(array.len()) && cells.positions().enumerate().all(is_own)
}

/// The bytes of all the text or bytes in `cells`.
fn object_bytes(array: &ArrayRef, fill: &ArrayRef, cells: &Cells) -> usize {
    fn offsets(array: &ArrayRef) -> &[i64] {
        match array.as_string_opt::<i64>() {
            Some(text) => text.value_offsets(),
            None => array.as_binary::<i64>().value_offsets(),
        }
    }
    let fill_bytes = offsets(fill)[1] as usize;
    let offsets = offsets(array);
    let of_run = |run: &CellRun| match run {
        CellRun::Own(own) => (offsets[own.end] - offsets[own.start]) as usize,
        filled => filled.len().saturating_mul(fill_bytes),
    };
    cells.runs.iter().map(of_run).fold(0, usize::saturating_add)
}

fn gather_objects([array, padding, null]: [&ArrayRef; 3], cells: &Cells) -> Gathered {
    let mut sources = Vec::with_capacity(cells.count().unwrap_or(0));
    for run in &cells.runs {
        match run {
            CellRun::Own(own) => sources.extend(own.clone().map(|at| (0, at))),
            CellRun::Padding(count) => sources.resize(sources.len() + count, (1, 0)),
            CellRun::Null(count) => sources.resize(sources.len() + count, (2, 0)),
        }
    }
    interleave(&[array, padding, null].map(AsRef::as_ref), &sources)
}
