//! Python's arguments as the library's options.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use pyo3::prelude::*;
use tfarrow_sql::{Format, Output, Selection, SessionOptions, parse_size};

use crate::messages::{exception, usage_error};

/// From pairs of a name and a value that is written as on the command line.
pub(crate) struct Options(pub(crate) SessionOptions);

impl FromPyObject<'_, '_> for Options {
    type Error = PyErr;

    fn extract(words: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (py, mut options) = (words.py(), SessionOptions::default());
        for (name, value) in words.extract::<Vec<(String, String)>>()? {
            let outcome = match name.as_str() {
                "threads" => {
                    let threads = value.parse().ok().filter(|threads: &NonZeroUsize| threads.get() <= 1024);
                    let wrong = || usage_error(py, format!("threads is from 1 to 1024, not {value}"));
                    options.threads = Some(threads.ok_or_else(wrong)?);
                    Ok(())
                }
                "memory_limit" => parse_size(&value).map(|size| options.memory_limit = Some(size)),
                "cluster" => {
                    let connected = py.detach(|| tfarrow_cli::connect(&value, &mut options));
                    Ok(connected.map_err(|error| exception(py, &error))?)
                }
                _ => options.read.set(&name, &value),
            };
            outcome.map_err(|error| usage_error(py, error))?;
        }
        Ok(Self(options))
    }
}

/// The columns, the filter and the limit.
#[derive(FromPyObject)]
pub(crate) struct Choice(Option<Vec<String>>, Option<String>, Option<u64>);

impl From<Choice> for Selection {
    fn from(Choice(columns, filter, limit): Choice) -> Self {
        let mut selection = Self::default();
        (selection.columns, selection.filter, selection.limit) = (columns, filter, limit);
        selection
    }
}

/// From a dictionary of the path and the writing options.
pub(crate) struct Target(pub(crate) Output);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Writing {
    path: PathBuf,
    #[pyo3(default)]
    format: Option<String>,
    #[pyo3(default)]
    compression: Option<String>,
    #[pyo3(default)]
    overwrite: bool,
    #[pyo3(default)]
    verbatim_csv: bool,
    #[pyo3(default)]
    feature_lists: Vec<String>,
    #[pyo3(default)]
    write_schema: Option<PathBuf>,
    #[pyo3(default)]
    index: bool,
    #[pyo3(default)]
    extract: Option<String>,
}

impl FromPyObject<'_, '_> for Target {
    type Error = PyErr;

    fn extract(parts: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = parts.py();
        let Writing {
            path,
            format,
            compression,
            overwrite,
            verbatim_csv,
            feature_lists,
            write_schema,
            index,
            extract,
        } = parts.extract()?;
        let unknown = |name: &str| {
            usage_error(py, format!("format is parquet, arrow, csv, jsonl or tfrecord, not {name:?}"))
        };
        let mut output = Output::new(path);
        output.format =
            format.map(|name| Format::from_extension(&name).ok_or_else(|| unknown(&name))).transpose()?;
        output.options.compression =
            compression.map(|name| name.parse().map_err(|error| usage_error(py, error))).transpose()?;
        (output.overwrite, output.options.verbatim_csv) = (overwrite, verbatim_csv);
        (output.index, output.write_schema, output.extract) = (index, write_schema, extract);
        output.options.feature_lists = feature_lists;
        Ok(Self(output))
    }
}
