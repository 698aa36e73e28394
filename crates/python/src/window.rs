//! Takes a `tfarrow.Window` from Python.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use tfarrow_sql::{Window, WindowPad};

use crate::messages::usage_error;

pub(crate) struct WindowArgument(pub(crate) Window);

#[derive(FromPyObject)]
struct Attributes {
    columns: Vec<String>,
    steps: u32,
    stride: u32,
    pad: Option<String>,
    offsets: BTreeMap<String, Vec<i64>>,
}

impl FromPyObject<'_, '_> for WindowArgument {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let given: Attributes = value.extract()?;
        let mut window = Window::new(given.columns, given.steps);
        window.stride = given.stride;
        window.offsets = given.offsets;
        window.pad = match given.pad.as_deref() {
            None => None,
            Some("edge") => Some(WindowPad::Edge),
            Some("zero") => Some(WindowPad::Zero),
            Some(other) => return Err(usage_error(value.py(), format!("a window has no pad {other:?}"))),
        };
        Ok(Self(window))
    }
}
