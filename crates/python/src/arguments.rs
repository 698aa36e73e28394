//! Python's arguments as the library's options.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tfarrow_sql::{Format, Output, Selection, SessionOptions, Shard, Step, WriteOption, parse_size};

use crate::messages::{exception, option_error, usage_error};

/// From pairs of a name and a value that is written as on the command line.
pub(crate) struct Options(pub(crate) SessionOptions);

impl FromPyObject<'_, '_> for Options {
    type Error = PyErr;

    fn extract(words: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = words.py();
        let mut options = SessionOptions::default();
        for (name, value) in words.extract::<Vec<(String, String)>>()? {
            match name.as_str() {
                "threads" => {
                    let threads = value.parse().ok().filter(|threads: &NonZeroUsize| threads.get() <= 1024);
                    let wrong = || usage_error(py, format!("threads is from 1 to 1024, not {value}"));
                    options.threads = Some(threads.ok_or_else(wrong)?);
                }
                "memory_limit" => {
                    options.memory_limit = Some(parse_size(&value).map_err(|error| usage_error(py, error))?)
                }
                "unnest" => options.unnest.extend(value.split(',').map(str::to_owned)),
                "cluster" => {
                    py.detach(|| tfarrow::cli::connect(&value, &mut options))
                        .map_err(|error| exception(py, &error))?;
                }
                _ => options.read.set(&name, &value).map_err(|error| option_error(py, &error))?,
            }
        }
        Ok(Self(options))
    }
}

/// From a dictionary of the keywords that choose rows and columns, or from what a data set's `steps` has given.
pub(crate) struct Steps(pub(crate) Vec<Step>);

#[derive(FromPyObject)]
enum Numbers {
    Text(String),
    Each(Vec<u64>),
}

impl FromPyObject<'_, '_> for Steps {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = given.py();
        if let Ok(json) = given.extract::<String>() {
            return serde_json::from_str(&json).map(Self).map_err(|error| usage_error(py, error));
        }
        let keywords = given.cast::<PyDict>()?;
        let mut selection = Selection::default();
        for (name, value) in keywords.iter() {
            match name.extract::<String>()?.as_str() {
                "unnest" => selection.unnest = value.extract()?,
                "where" => selection.filter = value.extract()?,
                "shard" => {
                    let (index, count) = value.extract()?;
                    selection.shard =
                        Shard::default().part(index, count).map_err(|error| usage_error(py, error))?;
                }
                "rows" => {
                    selection.rows = Some(match value.extract()? {
                        Numbers::Each(numbers) => numbers.into_iter().collect(),
                        Numbers::Text(text) => parse(py, &text)?,
                    });
                }
                "sample" => selection.sample = Some(parse(py, &value.extract::<String>()?)?),
                "shuffle" => selection.shuffle = value.extract()?,
                "seed" => selection.seed = value.extract()?,
                "limit" => selection.limit = value.extract()?,
                "set" => selection.set = value.extract()?,
                "columns" => selection.columns = value.extract()?,
                "exclude" => selection.exclude = value.extract()?,
                other => return Err(usage_error(py, format!("no step is called {other:?}"))),
            }
        }
        selection.steps().map(Self).map_err(|error| exception(py, &error))
    }
}

fn parse<T: FromStr<Err: Display>>(py: Python<'_>, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| usage_error(py, error))
}

/// From the path, pairs of a writing option and its value, and whether a name that stands for no format means records.
pub(crate) struct Target(pub(crate) Output);

impl FromPyObject<'_, '_> for Target {
    type Error = PyErr;

    fn extract(parts: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (path, words, prefers_records): (PathBuf, Vec<(String, String)>, bool) = parts.extract()?;
        let mut output = Output::new(path);
        output.fallback_format = prefers_records.then_some(Format::TfRecord);
        for (name, value) in words {
            let set = WriteOption::named(&name).and_then(|option| output.set(option, &value));
            set.map_err(|error| usage_error(parts.py(), error))?;
        }
        Ok(Self(output))
    }
}
