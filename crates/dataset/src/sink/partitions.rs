//! Deals rows to `KEY=VALUE` folders. The rows are grouped first, so that each file is written in one go.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use indexmap::IndexSet;
use tfarrow_bridge::{Written, type_name};

use super::{Encoding, Inputs, Layout, Staging, Supersedes, Writer, splits};
use crate::exec::{Group, Grouper};
use crate::find::spell_pair;
use crate::{Batches, Error, Monitor, Result};

/// The longest name that file systems take, in bytes.
const LONGEST_NAME: usize = 255;
/// A smaller group is written by one thread, while others write other groups.
const LARGE_GROUP_BYTES: u64 = 8 << 20;

/// The values of a key, as text.
pub(super) fn as_text(batch: &RecordBatch, key: usize) -> Result<ArrayRef> {
    let values = batch.column(key);
    let text = cast(values, &DataType::LargeUtf8)?;
    if text.null_count() > values.logical_null_count() {
        let name = batch.schema_ref().field(key).name();
        return Err(Error::query(format!(
            "{name:?} has a value that is not text, and so cannot name a folder"
        )));
    }
    Ok(text)
}

/// Refuses columns that cannot name folders, which may lie inside those of splits.
pub(super) fn check_keys(keys: &Schema, has_splits: bool) -> Result<()> {
    let mut levels: HashSet<_> = has_splits.then(|| splits::KEY.to_owned()).into_iter().collect();
    for key in keys.fields() {
        let name = key.name();
        let problem = if key.data_type().is_nested() {
            format!("{name:?} is {}, and a folder is named for one value", type_name(key.data_type()))
        } else if name.is_empty() {
            "a column with no name cannot name folders".to_owned()
        } else if !levels.insert(name.to_lowercase()) {
            // Spark takes names that differ only in case for one.
            format!("{name:?} would name two levels of folders")
        } else {
            continue;
        };
        let hint = "`--set 'NAME = EXPR' --partition-by NAME` makes another column to go by";
        return Err(Error::usage(problem).with_hint(hint));
    }
    Ok(())
}

/// Spark refuses a whole data set that has a folder `key=`. Hive writes NULL for it, which would change the value.
pub(super) fn empty_value(key: &str) -> Error {
    // The name stands within the shell's double quotes.
    let column = crate::suggest::quote_name(key).replace('"', "\\\"");
    Error::query(format!("{key:?} is empty in some rows, and Spark reads no data set with a folder `{key}=`"))
        .with_hint(format!("`--set \"{column} = nullif({column}, '')\"` makes it NULL there"))
}

pub(super) fn text_at(texts: &ArrayRef, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.as_string::<i64>().value(row))
}

impl Encoding<'_> {
    pub(super) fn for_group(self, group: Group) -> Self {
        Self { threads: if group.bytes < LARGE_GROUP_BYTES { 1 } else { self.threads }, ..self }
    }
}

impl Writer {
    /// Groups the rows by the name that `spell` adds to a string for each. It gets the row's split and its keys.
    pub(super) fn group(
        &self,
        batches: Batches<'_>,
        threads: usize,
        monitor: &Monitor,
        mut observe: impl FnMut(&RecordBatch) -> Result<()>,
        spell: impl Fn(&Path, &mut dyn Iterator<Item = Option<&str>>, &mut String) -> Result<()>,
    ) -> Result<(Grouper, IndexSet<String>)> {
        let mut grouper = Grouper::new(&self.schema, &self.spill_dir(monitor), threads);
        let splits = self.target.split_folders();
        let mut names = IndexSet::new();
        let mut name = String::new();
        for batch in batches {
            let batch = batch?;
            let hashed = self.target.router.splits.as_ref().zip(self.split_hash);
            let sides = hashed.map(|((splits, _), hash)| splits.sides(batch.column(hash)));
            let texts = self.keys.iter().map(|&key| as_text(&batch, key)).collect::<Result<Vec<_>>>()?;
            let group_of = |row: usize| {
                name.clear();
                let split = &splits[sides.as_ref().map_or(0, |sides| sides[row])];
                spell(split, &mut texts.iter().map(|texts| text_at(texts, row)), &mut name)?;
                Ok(names.get_index_of(&name).unwrap_or_else(|| names.insert_full(name.clone()).0))
            };
            let numbers = (0..batch.num_rows()).map(group_of).collect::<Result<Vec<_>>>()?;
            let written = batch.project(&self.written)?;
            observe(&written)?;
            grouper.push(&written, &numbers)?;
        }
        Ok((grouper, names))
    }

    pub(super) fn write_partitions(
        &self,
        batches: Batches<'_>,
        threads: usize,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<(Staging, Vec<Written>)> {
        let series = Supersedes::Series(self.format());
        let (folder, files, supersedes) = match &self.target.layout {
            Layout::Folder => (self.target.place.clone(), vec![self.target.name_of_whole()], series),
            Layout::Shards(shards) => (self.target.place.parent(), self.shard_names(shards), series),
            _ => {
                let name = self.target.place.path.file_name().map(PathBuf::from);
                (self.target.place.parent(), Vec::from_iter(name), self.superseded_by_one_file())
            }
        };
        let staging = self.stage(&folder, &[], supersedes, inputs, monitor)?;
        self.check_layout(&staging, &files, &[])?;
        let written = self.fill_partitions(batches, &staging, &files, threads, monitor)?;
        if self.target.overwrite {
            warn_of_other_partitions(&staging, monitor);
        }
        Ok((staging, written))
    }

    /// Stages `files` in each partition that has rows.
    pub(crate) fn fill_partitions(
        &self,
        batches: Batches<'_>,
        staging: &Staging,
        files: &[PathBuf],
        threads: usize,
        monitor: &Monitor,
    ) -> Result<Vec<Written>> {
        let keys: Vec<_> = self.keys.iter().map(|&key| self.batch_schema.field(key).name()).collect();
        let spell = |split: &Path, values: &mut dyn Iterator<Item = Option<&str>>, name: &mut String| {
            name.push_str(split.to_str().unwrap_or_default());
            for (key, value) in keys.iter().zip(values) {
                if value == Some("") {
                    return Err(empty_value(key));
                }
                name.extend((!name.is_empty()).then_some('/'));
                let start = name.len();
                spell_pair(key, value, name);
                if name.len() - start > LONGEST_NAME {
                    let shown: String = value.unwrap_or_default().chars().take(40).collect();
                    return Err(Error::query(format!(
                        "{key:?} has a value that is too long for a folder's name, which has at most {LONGEST_NAME} bytes: {shown:?}…"
                    )));
                }
            }
            Ok(())
        };
        let (grouper, folders) = self.group(batches, threads, monitor, |_| Ok(()), spell)?;
        if !matches!(self.target.layout, Layout::MissingFiles) {
            let in_folder = |folder| files.iter().map(move |file| Path::new(folder).join(file));
            self.watch_partitions(staging, &folders.iter().flat_map(in_folder).collect::<Vec<_>>())?;
        }
        let encoding = self.encoding(threads);
        let written = grouper.for_each(|group, rows| {
            let names: Vec<_> =
                files.iter().map(|file| Path::new(&folders[group.number]).join(file)).collect();
            self.write_runs(rows, group.rows, staging, &names, encoding.for_group(group))
        })?;
        Ok(written.concat())
    }
}

/// Who overwrites may expect only the new rows to be there. Who does not is adding partitions, and needs no word.
fn warn_of_other_partitions(staging: &Staging, monitor: &Monitor) {
    let folder = &staging.folder;
    let names = staging.finished_names();
    let Some(start) = names.first().and_then(|name| name.to_str()?.split_inclusive('=').next()) else {
        return;
    };
    let is_partition = |path: &Path| path.to_string_lossy().starts_with(start);
    let found = folder.entries_below(&[start.to_owned()], &is_partition, monitor).unwrap_or_default();
    let own: HashSet<_> = names.iter().filter_map(|name| name.parent()).collect();
    let mut folders = found.files.iter().filter_map(|file| file.relative.parent());
    if let Some(other) = folders.find(|other| !own.contains(other)) {
        let other = folder.with_path(folder.path.join(other)).shown();
        monitor.warn(format!(
            "partitions that this run has no rows for stay as they are, such as {}",
            other.display()
        ));
    }
}
