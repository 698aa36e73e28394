//! Deals rows to `KEY=VALUE` folders. The rows are grouped first, so that each file is written in one go.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use indexmap::IndexSet;
use tfarrow_bridge::{Written, type_name};

use super::{Encoding, Inputs, Shape, Staging, Supersedes, Target, splits};
use crate::arrange::{Group, Grouper};
use crate::columns::{find_one, names_in};
use crate::find::spell_pair;
use crate::scan::Dealing;
use crate::store::Place;
use crate::{Batches, Error, Monitor, Result};

/// The longest name that file systems take, in bytes.
const LONGEST_NAME: usize = 255;
/// A smaller group is written by one thread, while others write other groups.
const LARGE_GROUP_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub(super) struct Partitioner {
    names: Vec<String>,
    /// Positions in the batches, set once their columns are known.
    pub(super) keys: Vec<usize>,
    pub(super) written: Vec<usize>,
}

impl Partitioner {
    pub(super) fn new(names: &[String]) -> Self {
        Self { names: names.to_vec(), keys: Vec::new(), written: Vec::new() }
    }

    /// The values of its keys in `batch`, as text.
    pub(super) fn texts(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let text_of = |&key: &usize| {
            let (values, name) = (batch.column(key), batch.schema_ref().field(key).name());
            let text = cast(values, &DataType::LargeUtf8)?;
            match text.null_count() > values.logical_null_count() {
                true => Err(Error::query(format!(
                    "{name:?} has a value that is not text, and so cannot name a folder"
                ))),
                false => Ok(text),
            }
        };
        self.keys.iter().map(text_of).collect()
    }
}

pub(super) fn text_at(texts: &ArrayRef, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.as_string::<i64>().value(row))
}

impl Encoding<'_> {
    pub(super) fn for_group(self, group: Group) -> Self {
        Self { threads: if group.bytes < LARGE_GROUP_BYTES { 1 } else { self.threads }, ..self }
    }
}

impl Target {
    /// Whether all rows are grouped before any is written.
    pub(crate) fn is_grouped(&self) -> bool {
        self.partitioner.is_some()
    }

    /// The columns that decide a row's folder, for rows that may have a column `split`.
    pub(crate) fn dealing(&self, has_split_column: bool) -> Dealing {
        let has_splits = self.hub.is_some() && self.splitter.is_none() && has_split_column;
        let keys = self.partitioner.iter().flat_map(|partitioner| partitioner.names.clone());
        let keys = keys.chain(has_splits.then(|| splits::KEY.to_owned())).collect();
        Dealing { by: self.splitter.as_ref().map(|splitter| splitter.by.clone()), keys }
    }

    /// For batches of `schema`, of which the first `shown` columns are wanted in the output.
    pub(crate) fn bind_keys(&mut self, keys: Vec<usize>, shown: usize, schema: &Schema) -> Result<()> {
        let Some(partitioner) = &mut self.partitioner else { return Ok(()) };
        for (nth, &key) in keys.iter().enumerate() {
            let (name, data_type) = (schema.field(key).name(), schema.field(key).data_type());
            let problem = match data_type.is_nested() {
                true => format!("{name:?} is {}, and a folder is named for one value", type_name(data_type)),
                false if name.is_empty() => "a column with no name cannot name folders".to_owned(),
                false if keys[..nth].contains(&key) || (self.splitter.is_some() && name == splits::KEY) => {
                    format!("{name:?} would name two levels of folders")
                }
                false => continue,
            };
            return Err(
                Error::usage(problem).with_hint("`--set 'NAME = EXPR'` makes another column to go by")
            );
        }
        // TensorFlow reads no values from the names of folders, so records keep theirs.
        partitioner.written =
            (0..shown).filter(|column| self.format.holds_records() || !keys.contains(column)).collect();
        partitioner.keys = keys;
        Ok(())
    }

    pub(super) fn bind_keys_by_name(&mut self, schema: &Schema) -> Result<()> {
        let position = |name: &String| {
            let found = find_one(schema, name).filter(|named| named.path.is_empty());
            found
                .map(|named| named.column)
                .ok_or_else(|| Error::unknown_column(name.clone(), names_in(schema)))
        };
        let dealing = self.dealing(schema.fields().find(splits::KEY).is_some());
        let keys = dealing.keys.iter().map(position).collect::<Result<_>>()?;
        self.bind_keys(keys, schema.fields().len(), schema)
    }

    /// Groups the rows by the name that `spell` adds to a string for each. It gets the row's split and its keys.
    pub(super) fn group(
        &self,
        batches: Batches<'_>,
        threads: usize,
        monitor: &Monitor,
        mut observe: impl FnMut(&RecordBatch) -> Result<()>,
        spell: impl Fn(&Path, &mut dyn Iterator<Item = Option<&str>>, &mut String) -> Result<()>,
    ) -> Result<(Grouper, IndexSet<String>)> {
        let partitioner = self.partitioner.clone().unwrap_or_else(|| Partitioner::new(&[]));
        let mut grouper =
            Grouper::new(&*self.written_schema(batches.schema())?, &self.room(monitor), threads);
        let (splits, mut names, mut name) = (self.folders(), IndexSet::new(), String::new());
        for batch in batches {
            let batch = batch?;
            let sides = self.splitter.as_ref().map(|splitter| splitter.sides(&batch)).transpose()?;
            let texts = partitioner.texts(&batch)?;
            let group_of = |row: usize| {
                name.clear();
                let split = &splits[sides.as_ref().map_or(0, |sides| sides[row])];
                spell(split, &mut texts.iter().map(|texts| text_at(texts, row)), &mut name)?;
                Ok(names.get_index_of(&name).unwrap_or_else(|| names.insert_full(name.clone()).0))
            };
            let numbers = (0..batch.num_rows()).map(group_of).collect::<Result<Vec<_>>>()?;
            let written = batch.project(&partitioner.written)?;
            observe(&written)?;
            grouper.push(&written, &numbers)?;
        }
        Ok((grouper, names))
    }

    pub(super) fn write_partitions(
        &self,
        batches: Batches<'_>,
        encoding: Encoding<'_>,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<(Staging, Vec<Written>)> {
        let series = Supersedes::Series(self.format);
        let (folder, files, supersedes) = match &self.shape {
            Shape::Folder => (self.place.clone(), vec![self.named("part-00000".as_ref())], series),
            Shape::Shards(shards) => (self.place.parent(), self.shard_names(shards), series),
            _ => {
                let name = self.place.path.file_name().map(PathBuf::from);
                (self.place.parent(), Vec::from_iter(name), self.superseded_by_one_file())
            }
        };
        let staging = self.stage(&folder, &[], supersedes, inputs, monitor)?;
        let keys = self.partitioner.iter().flat_map(|partitioner| &partitioner.keys);
        let keys: Vec<_> = keys.map(|&key| encoding.schema.field(key).name()).collect();
        let spell = |split: &Path, values: &mut dyn Iterator<Item = Option<&str>>, name: &mut String| {
            name.push_str(split.to_str().unwrap_or_default());
            for (key, value) in keys.iter().zip(values) {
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
        let (grouper, folders) = self.group(batches, encoding.threads, monitor, |_| Ok(()), spell)?;
        if self.overwrite {
            warn_of_other_partitions(&folder, &folders, monitor);
        }
        let encoding = Encoding { schema: &self.written_schema(encoding.schema)?, ..encoding };
        let written = grouper.for_each(|group, rows| {
            let names: Vec<_> =
                files.iter().map(|file| Path::new(&folders[group.number]).join(file)).collect();
            self.write_runs(rows, group.rows, &staging, &names, encoding.for_group(group))
        })?;
        Ok((staging, written.concat()))
    }
}

/// Who overwrites may expect only the new rows to be there. Who does not is adding partitions, and needs no word.
fn warn_of_other_partitions(folder: &Place, own: &IndexSet<String>, monitor: &Monitor) {
    let Some(start) = own.first().and_then(|name| name.split_inclusive('=').next()) else { return };
    let is_partition = |path: &Path| path.to_string_lossy().starts_with(start);
    let found = folder.entries_below(&[start.to_owned()], &is_partition, monitor).unwrap_or_default();
    let own: HashSet<_> = own.iter().map(Path::new).collect();
    let mut folders = found.files.iter().filter_map(|file| file.relative.parent());
    if let Some(other) = folders.find(|other| !own.contains(other)) {
        let other = folder.with_path(folder.path.join(other)).shown();
        monitor.warn(format!(
            "partitions that this run has no rows for stay as they are, such as {}",
            other.display()
        ));
    }
}
