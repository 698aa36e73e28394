//! Writes a folder that TensorFlow Datasets loads: shards of records for each split, and the files that describe them.
//!
//! Rows reach the shards in one stream ([`shards`]), or the shards of a TFDS folder are copied one for one. Either
//! way, a [`TfdsMetadata`] names them and is written beside them.

mod shards;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tfarrow_bridge::{Format, Written};
use tfarrow_core::wire::FRAMING;

use super::Staging;
use super::rule::files_in;
use crate::find::{INFO, Series, TEMPLATE, usual_split};
use crate::store::Place;
use crate::{Error, Result};

const DEFAULT_NAME: &str = "data";
const DEFAULT_VERSION: &str = "1.0.0";
/// The files that are about a data set as a whole, and so stay true when its features change.
const GENERAL_FILES: [&str; 2] = ["LICENSE", "metadata.json"];

/// What a TFDS folder has besides its shards.
#[derive(Clone, Default)]
pub(crate) struct TfdsMetadata {
    /// The content of `dataset_info.json`: a name, a description, a citation and so on.
    pub(crate) info: Map<String, Value>,
    /// The other files, by name.
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
}

/// What each shard of one split has got.
pub(crate) struct SplitShards {
    name: String,
    shards: Vec<Written>,
}

fn is_version(name: &str) -> bool {
    let is_number = |part: &str| part.parse::<u32>().is_ok_and(|number| number.to_string() == part);
    name.split('.').count() == 3 && name.split('.').all(is_number)
}

/// A folder's name as that of a data set, which is a word that starts with a letter.
fn as_name(folder: &str) -> String {
    let as_letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let word: String = folder.chars().take(100).map(as_letter).collect();
    let name = word.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    if name.is_empty() { DEFAULT_NAME } else { name }.to_owned()
}

impl TfdsMetadata {
    /// Leaves out what is about the features, for rows that may have others.
    pub(crate) fn forget_features(&mut self) {
        self.info.retain(|key, _| !["features", "schema"].contains(&key.as_str()));
        self.files.retain(|name, _| GENERAL_FILES.iter().any(|general| name == Path::new(general)));
    }

    /// Leaves out the keys for `as_supervised` if one of them is no feature any more.
    fn forget_keys_without(&mut self, has_feature: &dyn Fn(&str) -> bool) {
        fn are_there(keys: &Value, has_feature: &dyn Fn(&str) -> bool) -> bool {
            match keys {
                Value::String(key) => key.is_empty() || has_feature(key),
                Value::Array(items) => items.iter().all(|item| are_there(item, has_feature)),
                Value::Object(parts) => parts.values().all(|part| are_there(part, has_feature)),
                _ => true,
            }
        }
        self.info.retain(|key, keys| key != "supervisedKeys" || are_there(keys, has_feature));
    }

    /// TFDS finds a data set in `NAME/VERSION`, so `folder` gives the version, and the name if there is none yet.
    fn name_after(&mut self, folder: &Place) {
        let path = folder.real().shown();
        let mut names = path.iter().rev().map(|name| name.to_string_lossy()).peekable();
        if let Some(version) = names.next_if(|name| is_version(name)) {
            self.info.insert("version".to_owned(), version.into());
        }
        self.info.entry("version").or_insert(DEFAULT_VERSION.into());
        self.info.entry("name").or_insert(as_name(&names.next().unwrap_or_default()).into());
    }

    /// The names of the `count` shards of a split.
    fn shard_names(&self, split: &str, format: Format, count: usize) -> Result<Vec<PathBuf>> {
        let stem = format!("{}-{split}", self.info.get("name").and_then(Value::as_str).unwrap_or_default());
        if stem.contains(['/', '\\']) {
            return Err(Error::query(format!("the TFDS name {stem:?} cannot be part of a file's name")));
        }
        let extension = format.extension();
        let width = count.to_string().len().max(5);
        let name = |number| format!("{stem}.{extension}-{number:0width$}-of-{count:0width$}").into();
        Ok((0..count).map(name).collect())
    }

    /// The names of its own files.
    pub(crate) fn names(&self) -> impl Iterator<Item = PathBuf> {
        self.files.keys().cloned().chain([INFO.into()])
    }

    /// The name of the copy of each input shard, given its split. They are numbered again, since some may be left out.
    pub(crate) fn names_of_copies(&self, splits: &[&str], format: Format) -> Result<Vec<PathBuf>> {
        let mut names = vec![PathBuf::new(); splits.len()];
        for (split, positions) in by_split(splits) {
            for (&position, name) in positions.iter().zip(self.shard_names(split, format, positions.len())?) {
                names[position] = name;
            }
        }
        Ok(names)
    }

    /// Describes the copies of shards of these `splits`. TFDS cannot read a split with no records, so that is dropped.
    pub(crate) fn describe_copies(
        self,
        staging: &Staging,
        splits: &[&str],
        written: &[Written],
        format: Format,
    ) -> Result<()> {
        let mut kept = Vec::new();
        for (split, positions) in by_split(splits) {
            let shards: Vec<_> = positions.iter().map(|&position| written[position].clone()).collect();
            if shards.iter().any(|shard| shard.rows > 0) {
                kept.push(SplitShards { name: split.to_owned(), shards });
                continue;
            }
            for name in self.shard_names(split, format, shards.len())? {
                staging.discard(&name);
            }
        }
        self.write(staging, &kept, &[format])
    }

    /// Stages the metadata for the shards in `staging`, which are there in each of `formats`.
    fn write(mut self, staging: &Staging, splits: &[SplitShards], formats: &[Format]) -> Result<()> {
        if splits.is_empty() {
            return Err(no_rows());
        }
        refuse_other_shards(staging)?;
        let describe = |SplitShards { name, shards }: &SplitShards| {
            let lengths: Vec<_> = shards.iter().map(|shard| shard.rows.to_string()).collect();
            let bytes: u64 = shards.iter().map(|shard| shard.bytes - FRAMING as u64 * shard.rows).sum();
            json!({"filepathTemplate": TEMPLATE, "name": name, "numBytes": bytes.to_string(), "shardLengths": lengths})
        };
        let formats: Vec<_> = formats.iter().map(|format| format.extension()).collect();
        self.info.insert("splits".to_owned(), splits.iter().map(describe).collect());
        self.info.insert("fileFormat".to_owned(), formats[0].into());
        self.info.remove("alternativeFileFormats");
        if formats.len() > 1 {
            self.info.insert("alternativeFileFormats".to_owned(), formats[1..].into());
        }
        self.files.insert(INFO.into(), format!("{:#}\n", Value::from(self.info)).into_bytes());
        for (name, content) in &self.files {
            staging.write(name, |sink| {
                sink.write_all(content).map_err(|error| staging.place_of(name).fault(error))
            })?;
        }
        Ok(())
    }
}

fn no_rows() -> Error {
    Error::query("there are no rows, and TFDS loads no data set without any")
}

/// The positions of each of `splits`.
fn by_split<'a>(splits: &[&'a str]) -> BTreeMap<&'a str, Vec<usize>> {
    let mut positions = BTreeMap::<_, Vec<_>>::new();
    for (position, &split) in splits.iter().enumerate() {
        positions.entry(split).or_default().push(position);
    }
    positions
}

/// A run removes only the shards of its own series. Others would stay, and the new metadata would not list them.
fn refuse_other_shards(staging: &Staging) -> Result<()> {
    let own: HashSet<_> = staging.finished_names().iter().filter_map(|name| Series::of(name)).collect();
    let is_other = |name: &PathBuf| {
        usual_split(name).is_some() && Series::of(name).is_some_and(|series| !own.contains(&series))
    };
    let present = files_in(&staging.folder, &staging.monitor)?;
    let Some(other) = present.into_iter().map(PathBuf::from).find(is_other) else { return Ok(()) };
    let error =
        Error::occupied("this shard is of a split, a container or a data set that this run does not have");
    Err(staging
        .place_of(&other)
        .fault(error)
        .with_hint("write to another folder, or move the earlier files out of this one"))
}
