//! Refuses output whose rows would be in a folder twice, because earlier output has them under other names.
//!
//! [The rule](super::rule) is about the names that a run writes. This is about those that it leaves, so `--overwrite`
//! changes nothing here.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tfarrow_bridge::Format;

use super::shard_marks::ShardMark;
use super::{
    Description, Inputs, Layout, Ledger, Staging, Target, Writer, commit, hub, index, names, splits,
};
use crate::find::{Series, ShardSpec, partition_pairs};
use crate::store::names::is_hidden;
use crate::store::{InputFile, Place};
use crate::{Error, Monitor, Result};

/// The files that a run adds to a folder.
pub(super) struct Addition<'a> {
    pub(super) target: &'a Target,
    pub(super) folder: &'a Place,
    pub(super) names: &'a [PathBuf],
    pub(super) inputs: &'a Inputs,
    /// Whether each file has the rows of one input, and is named after it.
    pub(super) is_by_input: bool,
}

/// The keys of the `key=value` folders that lead to a file.
pub(super) fn levels_of(file: &Path) -> Vec<String> {
    partition_pairs(file).map(|(key, _)| key).collect()
}

/// What the names of one file have in common in any format and compression.
fn stem_of(file: &Path) -> PathBuf {
    names::for_input(file.file_name().unwrap_or_default().as_ref(), Format::Parquet, None)
}

fn series_of(file: &Path) -> Option<Series> {
    Series::of(file.file_name()?.as_ref())
}

/// What comes before the numbers in `train-00003-of-00064`.
pub(super) fn prefix_of(file: &Path) -> Option<String> {
    match series_of(file)? {
        Series::Counted { prefix, .. } => Some(prefix),
        Series::Parts { .. } => None,
    }
}

pub(super) fn shard_count(file: &Path) -> Option<u64> {
    ShardSpec::of_shard(file).map(|(series, _)| series.count)
}

impl Addition<'_> {
    /// The folder of `file`, without the levels that another run may deal the same rows to in another way.
    fn home_of(&self, file: &Path) -> PathBuf {
        if self.is_by_input && self.target.is_grouped() {
            return PathBuf::new();
        }
        let has_splits = self.target.router.splits.is_some();
        file.parent().into_iter().flatten().filter(|folder| !(has_splits && is_split(folder))).collect()
    }

    /// `staying` are the other files that the folder will have.
    pub(super) fn check(&self, staying: &[&Path]) -> Result<()> {
        self.refuse_empty_values()?;
        if self.names.is_empty() || staying.is_empty() {
            return Ok(());
        }
        let format = self.target.files.format;
        let has_rows = |name: &&PathBuf| index::records_of(name).is_none() && *name != Path::new(hub::CARD);
        let names: Vec<_> = self.names.iter().filter(has_rows).collect();
        let levels: HashSet<_> = names.iter().map(|name| levels_of(name)).collect();
        let homes: HashSet<_> = names.iter().map(|name| self.home_of(name)).collect();
        let stems: HashSet<_> = names.iter().map(|name| stem_of(name)).collect();
        let twins: HashSet<_> = names.iter().map(|name| (self.home_of(name), stem_of(name))).collect();
        let mut shards = HashMap::new();
        for name in &names {
            let (mark, unmarked) = ShardMark::of(&name.with_file_name(stem_of(name)));
            shards.insert((self.home_of(name), unmarked), mark);
        }
        let mut tails = HashSet::new();
        if self.is_by_input && self.target.layout.is_folder() {
            for (home, stem) in &twins {
                tails.extend(shorter_paths(home).map(|shorter| (shorter, stem.clone())));
            }
        }
        let prefixes: HashSet<_> = names.iter().filter_map(|name| prefix_of(name)).collect();
        let series: HashSet<_> =
            names.iter().filter_map(|name| Some((self.home_of(name), prefix_of(name)?))).collect();
        let counts: HashSet<_> = names.iter().map(|name| (series_of(name), shard_count(name))).collect();
        let input_stems: HashSet<_> = self.inputs.paths().map(stem_of).collect();
        let mirrored = mirrored_names(self.inputs);
        let split_folders = self.target.split_folders();
        let is_for_hub = self.target.description == Description::HuggingFace;
        let has_card = staying.contains(&Path::new(hub::CARD));

        // A file or a series may be written beside anything. A folder is one data set.
        let is_one_data_set = self.target.layout.is_folder();
        let holds_only_output = is_one_data_set
            || (matches!(self.target.layout, Layout::Shards(_)) && !self.inputs.has_file_in(self.folder));
        let whole = stem_of("part-00000".as_ref());
        let has_parts =
            |file: &Path| matches!(series_of(file), Some(Series::Parts { .. })) && stem_of(file) != whole;
        let has_many_parts = !self.target.is_grouped()
            && names.iter().map(|name| name.as_path()).chain(staying.iter().copied()).any(has_parts);

        for &file in staying.iter().filter(|file| index::records_of(file).is_none()) {
            let place = self.folder.join(file);
            let home = self.home_of(file);
            let stem = stem_of(file);
            let prefix = prefix_of(file);
            let is_twin = twins.contains(&(home.clone(), stem.clone()));
            if !names::is_of_format(file, format) {
                // A file of records needs no extension.
                if is_twin
                    && format.holds_records()
                    && names::says_nothing(file)
                    && self.inputs.contains(&place)
                {
                    return Err(twice(&place, "this input would have its rows beside it"));
                }
                if is_twin && format.holds_records() && self.is_by_input && names::suits_records(file) {
                    return Err(twice(
                        &place,
                        "this file may be a copy of the same records, under the input's name",
                    ));
                }
                continue;
            }
            let is_related = is_one_data_set
                || stems.contains(&stem)
                || prefix.as_ref().is_some_and(|own| prefixes.contains(own));
            let is_in_other_split = self.target.router.splits.is_some()
                && !split_folders.iter().any(|split| file.starts_with(split));
            let is_of_other_series = prefix.is_some_and(|prefix| series.contains(&(home.clone(), prefix)))
                && !counts.contains(&(series_of(file), shard_count(file)));
            let is_in_other_files = if self.is_by_input {
                stem == whole && !has_many_parts && (homes.contains(&home) || home.as_os_str().is_empty())
            } else {
                holds_only_output && homes.contains(&home) && input_stems.contains(&stem)
            };
            let own_levels = levels_of(file);
            let is_on_other_levels = is_related && !levels.contains(&own_levels);
            let renamed = file.with_file_name(&stem);
            let is_mirrored = is_one_data_set
                && (mirrored.contains(&renamed)
                    || mirrored
                        .contains(&renamed.iter().filter(|part| !is_split(part)).collect::<PathBuf>()));
            let is_of_hub = is_one_data_set
                && has_card
                && file.parent() == Some(hub::DATA.as_ref())
                && prefix_of(file).is_some();
            // Any other folder with no `=` in its name may hold another data set.
            let is_in_layout =
                is_mirrored || is_of_hub || homes.contains(&home) || file.parent().is_some_and(is_all_keys);
            // Its input's rows go to one file now, or to a file that repeats fewer of the input's folders.
            let has_moved = is_mirrored
                && if self.is_by_input {
                    shorter_paths(&home).any(|shorter| twins.contains(&(shorter, stem.clone())))
                } else {
                    !self.target.is_grouped()
                };
            let is_elsewhere = (is_for_hub || is_of_hub || has_moved) && !homes.contains(&home);
            let (mark, unmarked) = ShardMark::of(&renamed);
            let is_of_other_shard =
                shards.get(&(home.clone(), unmarked)).is_some_and(|own| own.overlaps(mark));
            let why = if is_twin || is_of_other_shard || is_of_other_series {
                "this file has the same name but for its format, its compression, its split or its number of shards"
            } else if tails.contains(&(home.clone(), stem.clone())) && !self.inputs.contains(&place) {
                "this file may be of a run over one folder of this input, since a file in that has its name"
            } else if !is_in_layout || self.inputs.contains(&place) {
                continue;
            } else if is_on_other_levels {
                "this file is laid out by other partitions or splits"
            } else if is_related && is_in_other_split {
                "this file is of a split that this run does not have"
            } else if is_in_other_files || is_elsewhere {
                "this file is of a run that has dealt the rows to files in another way"
            } else {
                continue;
            };
            return Err(twice(&place, why));
        }
        Ok(())
    }

    /// An input's folder `key=` would be repeated in the output.
    fn refuse_empty_values(&self) -> Result<()> {
        let is_empty = |(_, value): &(String, Option<String>)| value.as_deref() == Some("");
        match self.names.iter().flat_map(|name| partition_pairs(name)).find(is_empty) {
            Some((key, _)) => Err(super::partitions::empty_value(&key)),
            None => Ok(()),
        }
    }
}

/// `b/c`, `c` and the empty path for `a/b/c`.
fn shorter_paths(folder: &Path) -> impl Iterator<Item = PathBuf> {
    (1..=folder.iter().count()).map(move |skipped| folder.iter().skip(skipped).collect())
}

pub(super) fn is_split(folder: &OsStr) -> bool {
    folder.to_str().and_then(|name| name.strip_prefix(splits::KEY)).is_some_and(|rest| rest.starts_with('='))
}

fn is_all_keys(folder: &Path) -> bool {
    folder.iter().all(|part| part.as_encoded_bytes().contains(&b'='))
}

pub(super) fn twice(file: &Place, why: &str) -> Error {
    file.fault(Error::occupied(format!("the folder may get the same rows twice: {why}")))
        .with_hint("write to another folder, or move the earlier files out of this one")
}

/// What the files of `inputs` are called in an output that repeats some of their folders, in any format.
fn mirrored_names(inputs: &Inputs) -> HashSet<PathBuf> {
    let mut names = HashSet::new();
    for path in inputs.paths() {
        let mut name = stem_of(path);
        for folder in path.parent().into_iter().flatten().rev() {
            name = Path::new(folder).join(name);
            names.insert(name.clone());
        }
    }
    names
}

impl Writer {
    /// Refuses now what the commit would refuse for files of these `names`, before any work is done.
    /// If each name is for one input, those are the `sources`.
    pub(crate) fn check_layout(
        &self,
        staging: &Staging,
        names: &[PathBuf],
        sources: &[&InputFile],
    ) -> Result<()> {
        let routes: Vec<_> = names.iter().flat_map(|name| self.target.example_routes(name)).collect();
        let is_by_input = !sources.is_empty();
        let staying = self.addition(staging, &routes, is_by_input).check_folder(&staging.monitor)?;
        // The names of partitions are known only when the rows have been grouped.
        if self.target.is_grouped() {
            return Ok(());
        }
        let renamed = self.renamed_inputs(staging, sources, names, &staying)?;
        self.watch(staging, &routes, staying, &renamed)
    }

    /// Has the rows that are staged as `names`, which are in all their partitions, compared with the files that stay.
    pub(super) fn watch_partitions(&self, staging: &Staging, names: &[PathBuf]) -> Result<()> {
        let staying = self.addition(staging, names, false).check_folder(&staging.monitor)?;
        self.watch(staging, names, staying, &[])
    }

    /// Puts a whole output in place, unless the folder has its rows in another layout.
    pub(crate) fn commit(
        &self,
        staging: Staging,
        schema_file: Option<Staging>,
        is_by_input: bool,
    ) -> Result<()> {
        let names = staging.finished_names();
        let addition = self.addition(&staging, &names, is_by_input);
        let is_routed = self.target.router.splits.is_some() || self.target.is_grouped();
        let is_one_file = matches!(self.target.layout, Layout::File) && !is_routed;
        // If the folder has a ledger, other runs wait until this is dropped.
        let mut ledger = if is_one_file || names.is_empty() {
            None
        } else {
            addition.check_folder(&staging.monitor)?;
            Ledger::give_way(&addition, &addition.supersedes(), &staging.monitor)?
        };
        staging.refuse_repeated_rows()?;
        // Without that flag the commit replaces nothing.
        if let Some(ledger) = ledger.as_mut().filter(|_| self.target.overwrite) {
            ledger.save()?;
        }
        commit([staging].into_iter().chain(schema_file).collect())
    }

    fn addition<'a>(&'a self, staging: &'a Staging, names: &'a [PathBuf], is_by_input: bool) -> Addition<'a> {
        let inputs = &staging.permission.inputs;
        Addition { target: &self.target, folder: &staging.folder, names, inputs, is_by_input }
    }
}

impl Addition<'_> {
    /// Tells the files that the rule replaces or removes.
    fn supersedes(&self) -> impl Fn(&Path) -> bool {
        let written: HashSet<_> = self.names.iter().cloned().collect();
        let in_folder = |name: &Path| name.parent().map(Path::to_owned).zip(series_of(name));
        let series: HashSet<_> = self.names.iter().filter_map(|name| in_folder(name)).collect();
        move |file| written.contains(file) || in_folder(file).is_some_and(|own| series.contains(&own))
    }

    /// Checks what is in the folder now, and returns the files that stay. It may be anyone's, so only the folders that
    /// output can have are listed.
    fn check_folder(&self, monitor: &Monitor) -> Result<Vec<InputFile>> {
        let own_folders = self.names.iter().filter_map(|name| name.parent());
        let mut known: HashSet<_> = own_folders.flatten().collect();
        if self.target.layout.is_folder() {
            known.extend(self.inputs.paths().filter_map(Path::parent).flatten());
            known.insert(hub::DATA.as_ref());
        }
        let may_be_output = |path: &Path| {
            let mut folders = path.parent().into_iter().flatten();
            !is_hidden(path) && folders.all(|folder| known.contains(folder) || is_all_keys(folder.as_ref()))
        };
        let mut found = match self.folder.entries_below(&[], &may_be_output, monitor) {
            Ok(entries) => entries.files,
            // Writing must not need the right to list every folder.
            Err(error) if super::ledger::is_out_of_reach(&error) => Vec::new(),
            Err(error) => return Err(error),
        };
        let is_superseded = self.supersedes();
        found.retain(|file| !is_superseded(&file.relative));
        let mut staying: Vec<_> = found.iter().map(|file| file.relative.as_path()).collect();
        staying.sort();
        self.check(&staying)?;
        Ok(found)
    }
}
