//! The Python class of rows that are taken by their numbers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_pyarrow::ToPyArrow;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tfarrow_sql::dictionaries::unordered;
use tfarrow_sql::{Monitor, Session, Sql};

use crate::messages::{exception, warn};
use crate::objects::{dictionaries, keys_of};
use crate::tables::to_table;
use crate::work::interruptible;

#[pyclass(frozen, module = "tfarrow._native")]
#[derive(Debug)]
pub(crate) struct Rows {
    rows: tfarrow_sql::Rows,
    /// The columns' names, which the dictionaries of all rows share.
    keys: Vec<Py<PyString>>,
}

impl Rows {
    pub(crate) fn new(py: Python<'_>, rows: tfarrow_sql::Rows) -> Self {
        Self { keys: keys_of(py, rows.schema().fields()), rows }
    }

    /// Negative numbers count from the end.
    fn batches(&self, py: Python<'_>, numbers: Vec<i64>) -> PyResult<Vec<RecordBatch>> {
        let count = self.rows.len();
        let from_start = |number: i64| {
            let row = if number < 0 { count.checked_add_signed(number) } else { Some(number as u64) };
            let beyond = || PyIndexError::new_err(format!("there is no row {number} among {count}"));
            row.filter(|row| *row < count).ok_or_else(beyond)
        };
        let numbers = numbers.into_iter().map(from_start).collect::<PyResult<Vec<_>>>()?;
        // A thread that watches for Ctrl-C would take longer to start than a few rows take to read.
        if self.rows.is_quick(numbers.len()) {
            let monitor = Monitor::default();
            let taken = py.detach(|| self.rows.take_under(&monitor, &numbers));
            warn(py, monitor.take_notices())?;
            taken.map_err(|error| exception(py, &error))
        } else {
            interruptible(py, Session::new(Default::default()), |session| {
                self.rows.take_under(session.monitor(), &numbers)
            })
        }
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.rows.len() as usize
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        unordered(self.rows.schema()).to_pyarrow(py)
    }

    /// A `pyarrow.Table`.
    fn take<'py>(&self, py: Python<'py>, numbers: Vec<i64>) -> PyResult<Bound<'py, PyAny>> {
        to_table(py, self.batches(py, numbers)?, unordered(self.rows.schema()))
    }

    fn dictionaries<'py>(&self, py: Python<'py>, numbers: Vec<i64>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let fields = self.rows.schema().fields();
        let mut rows = Vec::with_capacity(numbers.len());
        for batch in self.batches(py, numbers)? {
            rows.extend(dictionaries(py, &self.keys, fields, batch.columns(), batch.num_rows())?);
        }
        Ok(rows)
    }

    fn pack(&self) -> Option<Vec<u8>> {
        self.rows.pack()
    }

    #[staticmethod]
    fn unpack(py: Python<'_>, packed: &[u8]) -> PyResult<Option<Self>> {
        let rows = tfarrow_sql::Rows::unpack(packed, Arc::new(Sql::default()));
        rows.map(|rows| rows.map(|rows| Self::new(py, rows))).map_err(|error| exception(py, &error))
    }
}
