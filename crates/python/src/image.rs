//! Takes a `tfarrow.Image` from Python.

use pyo3::prelude::*;
use tfarrow_sql::{Crop, Image};

use crate::messages::{exception, usage_error};

pub(crate) struct ImageArgument(pub(crate) Image);

#[derive(FromPyObject)]
struct Attributes {
    size: (u32, u32),
    crop: Option<String>,
    flip: bool,
    area: (f64, f64),
    aspect: (f64, f64),
    fraction: f64,
    grey: bool,
    channels_first: bool,
    mask: bool,
}

impl FromPyObject<'_, '_> for ImageArgument {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let given: Attributes = value.extract()?;
        let (height, width) = given.size;
        let range = |(least, most): (f64, f64)| least..=most;
        let mut image = Image::new(height, width);
        image.crop = match given.crop.as_deref() {
            None => None,
            Some("center") => Some(Crop::Center { fraction: given.fraction }),
            Some("random") => Some(Crop::Random { area: range(given.area), aspect: range(given.aspect) }),
            Some(other) => return Err(usage_error(value.py(), format!("an image has no crop {other:?}"))),
        };
        image.flip = given.flip;
        image.grey = given.grey;
        image.channels_first = given.channels_first;
        image.mask = given.mask;
        Ok(Self(image))
    }
}

/// Refuses options that no loader takes.
#[pyfunction]
pub(crate) fn check_image(py: Python<'_>, image: ImageArgument) -> PyResult<()> {
    image.0.check().map_err(|error| exception(py, &error))
}
