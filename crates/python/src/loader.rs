//! The native half of `tfarrow.Loader`. Where a run is in its epoch is kept in Python.

use std::collections::BTreeMap;
use std::sync::Arc;

use flume::Receiver;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tfarrow_sql::dense::{Collator, Dense, Fill, Padding};
use tfarrow_sql::{Error, LoaderOptions, LoaderState, Monitor, Turns, parse_size};

use crate::arrays::to_dict;
use crate::image::ImageArgument;
use crate::messages::{exception, usage_error, warn};
use crate::window::WindowArgument;
use crate::work::{receive, worker};

/// How many finished batches wait for the training loop, besides those that are being made.
const READY_BATCHES: usize = 4;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Settings {
    batch_size: u32,
    shuffle: bool,
    seed: u64,
    rank: u32,
    world_size: u32,
    drop_last: bool,
    window: Option<WindowArgument>,
    decode: BTreeMap<String, ImageArgument>,
    pack: BTreeMap<String, u32>,
    split_long: bool,
    numbers: bool,
    buffer_size: Option<String>,
    fill: Option<Value>,
    fills: BTreeMap<String, Value>,
    pad: BTreeMap<String, Vec<usize>>,
    truncate: bool,
}

struct Value(Fill);

impl FromPyObject<'_, '_> for Value {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = value.cast::<PyBytes>() {
            return Ok(Self(Fill::Bytes(bytes.as_bytes().to_vec())));
        }
        let text = value.extract::<String>().map(|text| Fill::Bytes(text.into_bytes()));
        text.or_else(|_| value.extract().map(Fill::Integer))
            .or_else(|_| value.extract().map(Fill::Float))
            .map(Self)
    }
}

impl Settings {
    pub(crate) fn split(self, py: Python<'_>) -> PyResult<(LoaderOptions, Padding)> {
        let mut options = LoaderOptions::new(self.batch_size);
        options.shuffle = self.shuffle;
        options.seed = self.seed;
        options.drop_last = self.drop_last;
        options.rank = self.rank;
        options.world_size = self.world_size;
        options.window = self.window.map(|WindowArgument(window)| window);
        options.decode = self.decode.into_iter().map(|(name, ImageArgument(image))| (name, image)).collect();
        options.split_long = self.split_long;
        options.truncate = self.truncate;
        options.numbers = self.numbers;
        let mut lengths = self.pad;
        for (name, &length) in &self.pack {
            if lengths.insert(name.clone(), vec![length as usize]).is_some() {
                return Err(usage_error(
                    py,
                    format!("{name:?} has its length from `pack`, so it takes no `pad`"),
                ));
            }
        }
        options.pack = self.pack;
        if let Some(size) = self.buffer_size {
            options.buffer_size = parse_size(&size).map_err(|error| usage_error(py, error))?;
        }
        let fills = self.fills.into_iter().map(|(name, Value(fill))| (name, fill)).collect();
        Ok((
            options,
            Padding { fill: self.fill.map(|Value(fill)| fill), fills, lengths, truncate: self.truncate },
        ))
    }
}

#[pyclass(frozen, module = "tfarrow._native")]
pub(crate) struct Loader {
    loader: tfarrow_sql::Loader,
    collator: Arc<Collator>,
}

impl Loader {
    pub(crate) fn new(py: Python<'_>, loader: tfarrow_sql::Loader, padding: &Padding) -> PyResult<Self> {
        // A fill for all numbers, or for a whole struct, is meant for labels and the like. Padded frames stay black.
        let mut padding = padding.clone();
        for name in loader.decoded() {
            padding.fills.entry(name).or_insert(Fill::Integer(0));
        }
        let collator = Collator::new(loader.schema(), &padding).map_err(|error| usage_error(py, error))?;
        Ok(Self { loader, collator: Arc::new(collator) })
    }
}

#[pymethods]
impl Loader {
    /// The number of batches in an epoch, if it has an end.
    fn length(&self) -> Option<u64> {
        (!self.loader.is_endless()).then(|| self.loader.len())
    }

    /// The state as JSON.
    fn state_at(&self, py: Python<'_>, epoch: u64, position: u64) -> PyResult<String> {
        serde_json::to_string(&self.loader.state_at(epoch, position)).map_err(|error| usage_error(py, error))
    }

    /// The epoch and the position of a state.
    fn place_of(&self, py: Python<'_>, json: &str) -> PyResult<(u64, u64)> {
        let state = serde_json::from_str::<LoaderState>(json);
        let state = state.map_err(|error| {
            usage_error(py, format!("this is no loader's state that this release knows: {error}"))
        })?;
        self.loader.place_of(&state).map_err(|error| exception(py, &error))
    }

    fn advance(&self, position: u64, steps: usize) -> Option<u64> {
        self.loader.advance(position, steps)
    }

    fn run(&self, epoch: u64, position: u64, first: usize, every: usize) -> PyResult<RunningEpoch> {
        let loader = self.loader.clone();
        let collator = Arc::clone(&self.collator);
        let (sender, batches) = flume::bounded(READY_BATCHES);
        worker().spawn(move || {
            let made =
                loader.run(epoch, position, Turns { first, every }, move |batch| collator.collate(&batch));
            made.map(Some).chain([None]).try_for_each(|batch| sender.send(batch).ok());
        })?;
        Ok(RunningEpoch { batches, monitor: self.loader.monitor().clone(), process: std::process::id() })
    }
}

/// A batch with the position after it, or an error. `None` is the end.
type Item = Option<Result<(Vec<(String, Dense)>, u64), Error>>;

/// Dropping it stops the work.
#[pyclass(frozen, module = "tfarrow._native")]
pub(crate) struct RunningEpoch {
    batches: Receiver<Item>,
    monitor: Monitor,
    process: u32,
}

#[pymethods]
impl RunningEpoch {
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<(Bound<'py, PyDict>, u64)>> {
        if self.process != std::process::id() {
            return Err(usage_error(py, "this iterator was started before a fork; make a new one"));
        }
        // Only an end that was sent is one, so a thread that dies is never taken for one that finished.
        let item = py
            .detach(|| receive(&self.batches))?
            .ok_or_else(|| PyRuntimeError::new_err("the reading thread has died"))?;
        match item {
            Some(Ok((members, position))) => Ok(Some((to_dict(py, members)?, position))),
            Some(Err(error)) => Err(exception(py, &error)),
            None => warn(py, self.monitor.take_notices()).map(|()| None),
        }
    }
}
