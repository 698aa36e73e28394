//! Where a loader is, in a form that is stored with a model's checkpoint.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use serde::{Deserialize, Serialize};
use tfarrow_bridge::hash_rows;

use crate::{Error, Result};

/// A change to any order or to the meaning of a field needs another, and a way to go on from this one.
const VERSION: u64 = 1;

/// A point in an epoch. It is the same on all ranks. Store it as JSON, or in any other format of serde.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoaderState {
    version: u64,
    pub(super) epoch: u64,
    /// How many samples of the epoch all ranks together have had.
    pub(super) position: u64,
    #[serde(flatten)]
    setting: Setting,
}

/// What decides the order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Setting {
    pub(super) seed: u64,
    pub(super) shuffle: bool,
    pub(super) drop_last: bool,
    pub(super) batch_size: u64,
    pub(super) world_size: u64,
    /// Whether each rank reads a stretch of its own, through pools.
    pub(super) pooled: bool,
    /// Digests of the other options, and of the files.
    pub(super) options: String,
    pub(super) data: String,
}

/// Sixteen digits that stand for `parts` in every release.
pub(super) fn digest(parts: impl IntoIterator<Item = String>) -> Result<String> {
    let text = parts.into_iter().collect::<Vec<_>>().join("\0");
    let hash = hash_rows(&[Arc::new(LargeStringArray::from(vec![text])) as ArrayRef], 1)?;
    Ok(format!("{:016x}", hash.value(0)))
}

impl LoaderState {
    pub(super) fn new(setting: &Setting, epoch: u64, position: u64) -> Self {
        Self { version: VERSION, epoch, position, setting: setting.clone() }
    }

    /// The epoch that it is in.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Fails unless a loader with the setting `now` can go on from here.
    pub(super) fn check(&self, now: &Setting) -> Result<()> {
        let then = &self.setting;
        let step = |setting: &Setting| u128::from(setting.batch_size) * u128::from(setting.world_size);
        let difference = if self.version != VERSION {
            format!("it has version {}, and this release knows {VERSION}", self.version)
        } else if then.options != now.options {
            "it is for other columns, rows, `window`, `pack`, weights or `buffer_size`".to_owned()
        } else if then.data != now.data || then.pooled != now.pooled {
            "it is for other data, or for data that was read another way".to_owned()
        } else if then.seed != now.seed {
            format!("it has the seed {}", then.seed)
        } else if (then.shuffle, then.drop_last) != (now.shuffle, now.drop_last) {
            "it has another `shuffle` or `drop_last`".to_owned()
        } else if then.batch_size != now.batch_size && step(then) != step(now) {
            format!("it has a batch size of {}", then.batch_size)
        } else if now.pooled && then.world_size != now.world_size && self.position > 0 {
            format!(
                "it is for {} ranks, and this data can go on within an epoch only on as many",
                then.world_size
            )
        } else {
            return Ok(());
        };
        Err(Error::usage(format!("the state is not of this loader: {difference}")))
    }
}
