//! Keeps apart the files that the shards of one data set write to one folder.
//!
//! Two shards may have rows of one input, and `--overwrite` removes the rest of a series. So each name gets the shard's
//! mark, and is taken out of its series: `shard0of2-train-00003_of_00008.parquet`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tfarrow_bridge::Format;

use super::{Description, Layout, Target, names};
use crate::plan::Properties;
use crate::store::names::without_compression;
use crate::store::spell;
use crate::{Error, Result};

/// Which shard a file has the rows of.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct ShardMark {
    index: u32,
    count: u32,
}

impl ShardMark {
    pub(super) const WHOLE: Self = Self { index: 0, count: 1 };

    /// The mark of a file, and its name without that and as a mark spells it.
    pub(super) fn of(file: &Path) -> (Self, String) {
        let name = spell(file.file_name().unwrap_or_default().as_ref());
        let parse = || {
            let (mark, rest) = name.strip_prefix("shard")?.split_once('-')?;
            let (index, count) = mark.split_once("of")?;
            Some((Self { index: index.parse().ok()?, count: count.parse().ok()? }, rest.to_owned()))
        };
        parse().unwrap_or_else(|| (Self::WHOLE, name.replace("-of-", "_of_")))
    }

    /// Whether the two are different shards with no rows in common.
    pub(super) fn is_apart_from(self, other: Self) -> bool {
        self != other && !self.overlaps(other)
    }

    /// Whether two different shards of one data set have rows in common.
    pub(super) fn overlaps(self, other: Self) -> bool {
        let starts_before_end = |a: Self, b: Self| {
            u64::from(a.index) * u64::from(b.count) < (u64::from(b.index) + 1) * u64::from(a.count)
        };
        self != other && starts_before_end(self, other) && starts_before_end(other, self)
    }
}

impl Target {
    /// This target, for the rows of a plan that may be a shard.
    pub(crate) fn for_shard_of(mut self, plan: &Properties) -> Result<Self> {
        for &(index, count) in &plan.shards {
            let too_many = || Error::usage("there are too many shards");
            let count_of_all = self.shard.count.checked_mul(count).ok_or_else(too_many)?;
            self.shard = ShardMark { index: self.shard.index * count + index, count: count_of_all };
        }
        if self.description != Description::None || matches!(self.layout, Layout::Values { .. }) {
            self.refuse_to_replace_shards()?;
        }
        Ok(self)
    }

    /// For a folder whose names are fixed, and so are the same for every shard.
    pub(crate) fn refuse_to_replace_shards(&self) -> Result<()> {
        if self.shard == ShardMark::WHOLE || !self.overwrite {
            return Ok(());
        }
        let error = Error::usage(
            "all shards have the same names in this kind of folder, and would replace each other",
        );
        Err(error.with_hint("give each shard a new folder of its own, without `--overwrite`"))
    }

    /// The name that this shard gives to the folder's file `name`.
    pub(super) fn marked(&self, name: PathBuf) -> PathBuf {
        if self.shard == ShardMark::WHOLE {
            return name;
        }
        let ShardMark { index, count } = self.shard;
        let width = count.to_string().len();
        let plain = without_compression(&name);
        let own = spell(plain.file_name().unwrap_or_default().as_ref()).replace("-of-", "_of_");
        let mut marked = name.with_file_name(format!("shard{index:0width$}of{count}-{own}"));
        // A bare `train-00003-of-00008` said by its numbers that it has records.
        if self.files.format == Format::TfRecord && !names::is_for_records(&marked) {
            marked.add_extension(Format::TfRecord.extension());
        }
        if plain != name {
            marked.add_extension(name.extension().unwrap_or_default());
        }
        marked
    }
}
