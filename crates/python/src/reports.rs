//! The operations that give a report, as JSON and where there is one as a page.

use std::path::PathBuf;

use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use tfarrow_sql::{CheckOptions, CompareOptions, Input, Session};

use crate::arguments::{Options, Steps};
use crate::source::Source;
use crate::work::interruptible;

fn json(report: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(report).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// `table` is a data set, an Arrow stream, or a list of paths.
fn input(table: &Bound<'_, PyAny>) -> PyResult<Input> {
    if let Ok(source) = table.cast::<Source>() {
        return source.get().plan(table.py()).map(Input::from);
    }
    if table.hasattr("__arrow_c_stream__")? {
        return Ok(Input::from_reader(table.extract::<PyArrowType<ArrowArrayStreamReader>>()?.0));
    }
    table.extract::<Vec<PathBuf>>().map(Input::from)
}

#[pyfunction]
pub(crate) fn inspect(
    table: Bound<'_, PyAny>,
    steps: Steps,
    html: Option<PathBuf>,
    overwrite: bool,
    options: Options,
) -> PyResult<(String, String)> {
    let input = input(&table)?.then(steps.0);
    let html = html.as_deref().map(|path| (path, overwrite));
    let (report, page) = interruptible(table.py(), Session::new(options.0), |session| {
        let report = session.inspect(input, html)?;
        let page = report.to_html();
        Ok((report, page))
    })?;
    Ok((json(&report)?, page))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Comparing {
    columns: Option<Vec<String>>,
    exclude: Vec<String>,
    key: Vec<String>,
    max_drift: Option<f64>,
    html: Option<PathBuf>,
    overwrite: bool,
}

#[pyfunction]
pub(crate) fn compare(
    a: Bound<'_, PyAny>,
    b: Option<Bound<'_, PyAny>>,
    steps: Steps,
    comparing: Comparing,
    options: Options,
) -> PyResult<(String, String)> {
    let mut wanted = CompareOptions::default();
    Comparing {
        columns: wanted.columns,
        exclude: wanted.exclude,
        key: wanted.key,
        max_drift: wanted.max_drift,
        html: wanted.html,
        overwrite: wanted.overwrite,
    } = comparing;
    let first = input(&a)?.then(steps.0.clone());
    let Some(b) = b else {
        let report =
            interruptible(a.py(), Session::new(options.0), |session| session.duplicates(first, &wanted))?;
        return Ok((json(&report)?, String::new()));
    };
    let second = input(&b)?.then(steps.0);
    let (report, page) = interruptible(a.py(), Session::new(options.0), |session| {
        let report = session.compare(first, second, &wanted)?;
        let page = report.to_html();
        Ok((report, page))
    })?;
    Ok((json(&report)?, page))
}

#[pyfunction]
pub(crate) fn check(
    table: Bound<'_, PyAny>,
    salvage: Option<PathBuf>,
    images: bool,
    options: Options,
) -> PyResult<String> {
    let input = input(&table)?;
    let mut wanted = CheckOptions::default();
    wanted.images = images;
    wanted.salvage = salvage;
    json(&interruptible(table.py(), Session::new(options.0), |session| session.check_with(input, &wanted))?)
}

#[pyfunction]
pub(crate) fn schema(
    table: Bound<'_, PyAny>,
    steps: Steps,
    rules: bool,
    options: Options,
) -> PyResult<String> {
    let inputs = input(&table)?.then(steps.0);
    let describe = |session: &Session| {
        let description = if rules { session.describe_with_rules(inputs) } else { session.describe(inputs) }?;
        description.warn_of_null_columns(session.monitor());
        Ok(description)
    };
    json(&interruptible(table.py(), Session::new(options.0), describe)?)
}

#[pyfunction]
pub(crate) fn tensorflow_schema(table: Bound<'_, PyAny>, steps: Steps, options: Options) -> PyResult<String> {
    let inputs = input(&table)?.then(steps.0);
    interruptible(table.py(), Session::new(options.0), |session| session.describe_for_tensorflow(inputs))
}

#[pyfunction]
pub(crate) fn cache(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    columns: Option<Vec<String>>,
    options: Options,
) -> PyResult<String> {
    json(&interruptible(py, Session::new(options.0), |session| session.cache(inputs, columns.as_deref()))?)
}

#[pyfunction]
pub(crate) fn list_cache(py: Python<'_>, inputs: Option<Vec<PathBuf>>, options: Options) -> PyResult<String> {
    json(&interruptible(py, Session::new(options.0), |session| match inputs {
        Some(inputs) => session.list_cache_of(inputs),
        None => session.list_cache(),
    })?)
}

#[pyfunction]
pub(crate) fn clear_cache(py: Python<'_>, inputs: Option<Vec<PathBuf>>, options: Options) -> PyResult<u64> {
    interruptible(py, Session::new(options.0), |session| match inputs {
        Some(inputs) => session.clear_cache_of(inputs),
        None => session.clear_cache(),
    })
}
