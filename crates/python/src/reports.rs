//! The operations that give a report, as JSON and where there is one as a page.

use std::path::PathBuf;

use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use tfarrow_sql::{CompareOptions, Selection, Session, Subject};

use crate::arguments::{Choice, Options};
use crate::source::Source;
use crate::work::interruptible;

fn json(report: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(report).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// `table` is a data set, an Arrow stream, or a list of paths to which `selection` applies.
fn subject(table: &Bound<'_, PyAny>, selection: Selection) -> PyResult<Subject> {
    if let Ok(source) = table.cast::<Source>() {
        let (files, selection) = source.get().files_of(table.py())?;
        return Ok(files.subject(selection.clone()));
    }
    Ok(match table.hasattr("__arrow_c_stream__")? {
        true => Subject::Rows(Box::new(table.extract::<PyArrowType<ArrowArrayStreamReader>>()?.0)),
        false => Subject::Inputs(table.extract()?, selection),
    })
}

#[pyfunction]
pub(crate) fn inspect(
    table: Bound<'_, PyAny>,
    choice: Choice,
    html: Option<PathBuf>,
    overwrite: bool,
    options: Options,
) -> PyResult<(String, String)> {
    let (subject, html) = (subject(&table, choice.0)?, html.as_deref().map(|path| (path, overwrite)));
    let (report, page) = interruptible(table.py(), Session::new(options.0), |session| {
        let report = match subject {
            Subject::Inputs(inputs, selection) => session.inspect_selected(inputs, &selection, html),
            decoded => session.inspect_subject(decoded, html),
        }?;
        let page = report.to_html();
        Ok((report, page))
    })?;
    Ok((json(&report)?, page))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Comparing {
    key: Vec<String>,
    max_drift: Option<f64>,
    html: Option<PathBuf>,
    overwrite: bool,
}

#[pyfunction]
pub(crate) fn compare(
    a: Bound<'_, PyAny>,
    b: Bound<'_, PyAny>,
    choice: Choice,
    comparing: Comparing,
    options: Options,
) -> PyResult<(String, String)> {
    let (Choice(mut rows), mut wanted) = (choice, CompareOptions::default());
    (wanted.columns, wanted.exclude) = (rows.columns.take(), std::mem::take(&mut rows.exclude));
    Comparing {
        key: wanted.key,
        max_drift: wanted.max_drift,
        html: wanted.html,
        overwrite: wanted.overwrite,
    } = comparing;
    let subjects = [subject(&a, rows.clone())?, subject(&b, rows)?];
    let (report, page) = interruptible(a.py(), Session::new(options.0), |session| {
        let report = session.compare_subjects(subjects, &wanted)?;
        let page = report.to_html();
        Ok((report, page))
    })?;
    Ok((json(&report)?, page))
}

#[pyfunction]
pub(crate) fn check(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    salvage: Option<PathBuf>,
    options: Options,
) -> PyResult<String> {
    json(&interruptible(py, Session::new(options.0), |session| session.check(inputs, salvage.as_deref()))?)
}

#[pyfunction]
pub(crate) fn schema(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    rules: bool,
    options: Options,
) -> PyResult<String> {
    let describe = |session: &Session| {
        let description = if rules { session.describe_with_rules(inputs) } else { session.describe(inputs) }?;
        description.warn_of_null_columns(session.monitor());
        Ok(description)
    };
    json(&interruptible(py, Session::new(options.0), describe)?)
}
