//! The hyperparameters of TensorBoard's runs.

use std::path::PathBuf;

use arrow::array::RecordBatch;

use crate::sink::Inputs;
use crate::table::Opener;
use crate::{ReadOptions, Result, source};

/// A row for each run, and the logs that the rows are from.
pub fn hparams(inputs: &[PathBuf], options: &ReadOptions, opener: &Opener) -> Result<(RecordBatch, Inputs)> {
    let found = opener.finder.find(inputs, options, &opener.monitor)?;
    found.refuse_other_format()?;
    Ok((source::hparams(&found, &opener.opening(options))?, Inputs::of(&found.files, options)))
}
