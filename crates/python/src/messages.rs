//! Errors as exceptions, and notices as warnings. Their classes are in `_errors.py`.

use std::fmt::Display;
use std::io;

use pyo3::prelude::*;
use tfarrow_sql::{Error, ErrorKind, Notice};

const MODULE: &str = "tfarrow._errors";

pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Data => "DataError",
        ErrorKind::Contradiction | ErrorKind::Misfit => "SchemaError",
        ErrorKind::Query => "QueryError",
        ErrorKind::Usage => "UsageError",
        ErrorKind::Io(io::ErrorKind::NotFound) => "NotFoundError",
        ErrorKind::Io(io::ErrorKind::AlreadyExists) => "ExistsError",
        ErrorKind::Io(_) => "FileError",
        _ => "Error",
    };
    let position = error.position().map(|position| (position.record, position.offset)).unzip();
    let details = (error.to_string(), error.hint(), error.file(), position.0, position.1);
    py.import(MODULE)
        .and_then(|module| module.call_method1(class, details))
        .map_or_else(|e| e, PyErr::from_value)
}

pub(crate) fn usage_error(py: Python<'_>, message: impl Display) -> PyErr {
    let error =
        py.import(MODULE).and_then(|module| module.call_method1("UsageError", (message.to_string(),)));
    error.map_or_else(|failure| failure, PyErr::from_value)
}

/// A wrong value of an option is a `UsageError`, whatever the kind of `error`.
pub(crate) fn option_error(py: Python<'_>, error: &Error) -> PyErr {
    let wrong = Error::usage(error.to_string());
    match error.hint() {
        Some(hint) => exception(py, &wrong.with_hint(hint)),
        None => exception(py, &wrong),
    }
}

/// Fails where the user has turned warnings into errors.
pub(crate) fn warn(py: Python<'_>, notices: Vec<Notice>) -> PyResult<()> {
    notices.into_iter().try_for_each(|notice| {
        py.import(MODULE)?.call_method1("warn", (notice.message, notice.is_warning)).map(drop)
    })
}

/// [`warn`] from any thread. With nothing to say, it does not wait for the interpreter.
pub(crate) fn warn_from_anywhere(notices: Vec<Notice>) -> PyResult<()> {
    if notices.is_empty() {
        return Ok(());
    }
    Python::try_attach(|py| warn(py, notices)).unwrap_or(Ok(()))
}
