//! `tfarrow._native`: what the Python package needs from Rust. Its interface is in `_native.pyi`.
//!
//! Every operation gets a session of its own. So none can cancel another, and nothing that a
//! forked child inherits depends on its parent's threads.

mod arguments;
mod arrays;
mod image;
mod lazy_rows;
mod loader;
mod messages;
mod objects;
mod provider;
mod reports;
mod rows;
mod source;
mod stream;
mod tables;
mod window;
mod work;

use pyo3::prelude::*;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use arrow::array::RecordBatch;
    use arrow::ffi_stream::ArrowArrayStreamReader;
    use arrow::ipc::reader::read_footer_length;
    use arrow::ipc::root_as_footer;
    use arrow_pyarrow::PyArrowType;
    use pyo3::prelude::*;
    use tfarrow_sql::{Input, Selection, Session};

    use crate::arguments::{Options, Steps, Target};
    #[pymodule_export]
    use crate::image::check_image;
    use crate::messages::exception;
    use crate::objects::objects;
    #[pymodule_export]
    use crate::reports::{
        cache, check, clear_cache, compare, inspect, list_cache, schema, tensorflow_schema,
    };
    #[pymodule_export]
    use crate::rows::Rows;
    #[pymodule_export]
    use crate::source::Source;
    use crate::work::interruptible;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const DATAFUSION_VERSION: &str = datafusion::DATAFUSION_VERSION;

    /// The package has its own copy of Rust's runtime, so the hook is nobody else's.
    #[pymodule_init]
    fn quiet_panics_that_become_errors(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        tfarrow_sql::quiet_contained_panics();
        Ok(())
    }

    #[pyfunction]
    fn write_option_names() -> Vec<&'static str> {
        tfarrow_sql::WriteOption::ALL.iter().map(|option| option.name()).collect()
    }

    #[pyfunction]
    fn convert(
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        steps: Steps,
        target: Target,
        options: Options,
    ) -> PyResult<u64> {
        let input = Input::from(inputs).then(steps.0);
        interruptible(py, Session::new(options.0), |session| {
            session.convert(input, &Selection::default(), &target.0)
        })
    }

    /// `rows` has `__arrow_c_stream__`.
    #[pyfunction]
    fn write(
        py: Python<'_>,
        rows: PyArrowType<ArrowArrayStreamReader>,
        steps: Steps,
        target: Target,
        options: Options,
    ) -> PyResult<u64> {
        interruptible(py, Session::new(options.0), |session| {
            if steps.0.is_empty() {
                return session.write(rows.0, &target.0);
            }
            session.convert(Input::from_reader(rows.0).then(steps.0), &Selection::default(), &target.0)
        })
    }

    /// Raises what is wrong with the options of [`write`], whatever the rows are.
    #[pyfunction]
    fn check_writing(py: Python<'_>, target: Target, options: Options) -> PyResult<()> {
        let checked = target.0.resolve(&options.0.read).and_then(|target| target.check_for_stream());
        checked.map_err(|error| exception(py, &error))
    }

    /// The values of each column, as rows have them.
    #[pyfunction]
    fn cells(py: Python<'_>, batch: PyArrowType<RecordBatch>) -> PyResult<Vec<Vec<Bound<'_, PyAny>>>> {
        let columns = batch.0.schema_ref().fields().iter().zip(batch.0.columns());
        columns.map(|(field, values)| objects(py, field, values)).collect()
    }

    #[pyfunction]
    fn index(
        py: Python<'_>,
        inputs: Vec<PathBuf>,
        folder: Option<PathBuf>,
        overwrite: bool,
        options: Options,
    ) -> PyResult<u64> {
        interruptible(py, Session::new(options.0), |session| {
            session.index(inputs, folder.as_deref(), overwrite)
        })
    }

    /// The metadata of an Arrow file's schema, in order and with the keys that repeat, which pyarrow does not give.
    #[pyfunction]
    fn ordered_metadata(file: &[u8]) -> Option<Vec<(String, String)>> {
        let (rest, trailer) = file.split_last_chunk()?;
        let footer = rest.get(rest.len().checked_sub(read_footer_length(*trailer).ok()?)?..)?;
        let pairs = root_as_footer(footer).ok()?.schema()?.custom_metadata()?;
        pairs.iter().map(|pair| Some((pair.key()?.to_owned(), pair.value()?.to_owned()))).collect()
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tfarrow::cli::run(arguments))
    }

    /// For each column and each row, the HTML of its pictures and sounds.
    #[pyfunction]
    fn media_cells(py: Python<'_>, batch: PyArrowType<RecordBatch>) -> PyResult<Vec<Vec<String>>> {
        py.detach(|| tfarrow_sql::media_cells(&batch.0)).map_err(|error| exception(py, &error))
    }

    #[pyfunction]
    fn media_kind(bytes: &[u8]) -> Option<&'static str> {
        tfarrow_sql::media_kind(bytes)
    }
}
