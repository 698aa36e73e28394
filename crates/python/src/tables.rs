//! Hands batches to pyarrow as one table.

use std::thread;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow_pyarrow::IntoPyArrow;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::work::worker;

/// Each array of each batch crosses Arrow's C interface by itself. This many take a few milliseconds.
const ARRAYS_PER_THREAD: usize = 2048;
/// A thread passes the schema on too, which takes the GIL and as long as a batch.
const BATCHES_PER_THREAD: usize = 8;

/// A `pyarrow.Table`.
pub(crate) fn to_table(
    py: Python<'_>,
    batches: Vec<RecordBatch>,
    schema: SchemaRef,
) -> PyResult<Bound<'_, PyAny>> {
    let batches = batches.into_iter().map(Ok);
    let reader: Box<dyn RecordBatchReader + Send> = Box::new(RecordBatchIterator::new(batches, schema));
    reader.into_pyarrow(py)?.call_method0("read_all")
}

/// Like [`to_table`], on up to `threads` threads. pyarrow releases the GIL while it takes the batches.
pub(crate) fn to_table_in_parallel(
    py: Python<'_>,
    batches: Vec<RecordBatch>,
    schema: SchemaRef,
    threads: usize,
) -> PyResult<Bound<'_, PyAny>> {
    let arrays = batches.len() * schema.flattened_fields().len();
    let threads = threads.min(arrays / ARRAYS_PER_THREAD).min(batches.len() / BATCHES_PER_THREAD);
    if threads <= 1 {
        return to_table(py, batches, schema);
    }
    let pyarrow = py.import("pyarrow")?;
    let share = batches.len().div_ceil(threads);
    let mut batches = batches.into_iter();
    let convert = |part: Vec<RecordBatch>| {
        Python::try_attach(|py| to_table(py, part, SchemaRef::clone(&schema)).map(Bound::unbind))
            .unwrap_or_else(|| Err(PyRuntimeError::new_err("Python is exiting")))
    };
    let tables = py.detach(|| {
        thread::scope(|scope| {
            let mut workers = Vec::new();
            while batches.len() > 0 {
                let part = batches.by_ref().take(share).collect();
                workers.push(worker().spawn_scoped(scope, move || convert(part))?);
            }
            let tables = workers
                .into_iter()
                .map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            tables.collect::<PyResult<Vec<_>>>()
        })
    })?;
    pyarrow.call_method1("concat_tables", (tables,))
}
