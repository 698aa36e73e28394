//! What a loader is asked for.

use std::collections::BTreeMap;

use super::{Image, Window};
use crate::{Error, Result};

/// How a [`Loader`](super::Loader) makes batches.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LoaderOptions {
    /// The most samples in one rank's batch.
    pub batch_size: u32,
    /// Gives each epoch a random order.
    pub shuffle: bool,
    /// Decides that order and every other random choice, together with the epoch.
    pub seed: u64,
    /// This process's number among those that share each epoch, from 0.
    pub rank: u32,
    /// How many those are.
    pub world_size: u32,
    /// Gives only full batches, and leaves out the samples at the end of each epoch that fill no step.
    pub drop_last: bool,
    /// Makes a sample of each run of consecutive items of some lists, with the row's other columns.
    pub window: Option<Window>,
    /// Decodes the images in these columns or members, such as `steps.observation.image`, to tensors.
    /// In a pattern, `*` stands for any text.
    pub decode: BTreeMap<String, Image>,
    /// Makes a sample of several whole rows, whose lists in these columns together have at most this many values.
    ///
    /// `NAME_segment` and `NAME_position` have exactly that many, with 0 past the end of `NAME`. Every other column
    /// becomes a list with a value for each segment.
    pub pack: BTreeMap<String, u32>,
    /// Packs a row that is too long in several pieces. Otherwise such a row is an error, or is cut.
    pub split_long: bool,
    /// Packs only the start of a row that is too long.
    pub truncate: bool,
    /// Adds the columns `_sample` and `_epoch`, and for a mixture `_source`, which decide a sample's random choices.
    pub numbers: bool,
    /// Where the shuffle is not of the whole: how many bytes of rows are shuffled together. Twice this is held.
    pub buffer_size: u64,
}

impl LoaderOptions {
    /// Batches of this size in the data's order, for one process.
    pub fn new(batch_size: u32) -> Self {
        Self {
            batch_size,
            shuffle: false,
            seed: 0,
            rank: 0,
            world_size: 1,
            drop_last: false,
            window: None,
            decode: BTreeMap::new(),
            pack: BTreeMap::new(),
            split_long: false,
            truncate: false,
            numbers: false,
            buffer_size: 128 << 20,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.batch_size == 0 {
            return Err(Error::usage("a batch has at least one sample"));
        }
        if self.rank >= self.world_size {
            return Err(Error::usage(format!(
                "there is no rank {} of {}; they count from 0",
                self.rank, self.world_size
            )));
        }
        if self.window.is_some() && !self.pack.is_empty() {
            return Err(Error::usage(
                "a sample is either a window or a packed row; leave out `window` or `pack`",
            ));
        }
        if self.split_long && self.pack.is_empty() {
            return Err(Error::usage("`split_long` needs `pack`"));
        }
        Ok(())
    }
}
