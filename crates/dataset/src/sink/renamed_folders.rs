//! Finds the earlier output of inputs whose `key=value` folder has been renamed since, where no ledger tells.
//!
//! By its rows alone, such an input is like a new day's snapshot. Only the times that a disk keeps tell them apart.

use std::fs::Metadata;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::ledger::keys_of;
use super::overlap::{MOST_FILES, Suspect};
use super::{Staging, Writer};
use crate::Result;
use crate::store::{InputFile, spell};

/// An input that has no output yet, and whose folder has been renamed.
pub(super) struct Renamed {
    /// The name of its output.
    name: PathBuf,
    /// The folder whose subfolders the output repeats.
    root: PathBuf,
    /// When it had its present content, and another path.
    earlier_life: RangeInclusive<SystemTime>,
}

/// Renaming a folder moves the change time of its inode, and not the time of its last write.
#[cfg(unix)]
fn renamed_at(folder: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let changed =
        std::time::Duration::new(folder.ctime().try_into().ok()?, folder.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH
        .checked_add(changed)
        .filter(|changed| folder.modified().is_ok_and(|time| time < *changed))
}

#[cfg(not(unix))]
fn renamed_at(_: &Metadata) -> Option<SystemTime> {
    None
}

impl Renamed {
    fn of(source: &InputFile, name: &Path) -> Option<Self> {
        if !source.is_local() || keys_of(&source.relative).is_empty() {
            return None;
        }
        let path = source.absolute_place().path;
        let depth = source.relative.iter().count();
        let folders = path.ancestors().take(depth).skip(1);
        let renamed = folders.filter_map(|folder| renamed_at(&folder.metadata().ok()?)).max()?;
        let root = path.ancestors().nth(depth)?.to_owned();
        Some(Self { name: name.to_owned(), root, earlier_life: source.modified_at()?..=renamed })
    }
}

impl Writer {
    /// Those of `sources`, whose files get `names`, that may have made one of the files that are `staying`.
    pub(super) fn renamed_inputs(
        &self,
        staging: &Staging,
        sources: &[&InputFile],
        names: &[PathBuf],
        staying: &[InputFile],
    ) -> Result<Vec<Renamed>> {
        let mut found = Vec::new();
        if staying.is_empty() {
            return Ok(found);
        }
        for renamed in sources.iter().zip(names).filter_map(|(source, name)| Renamed::of(source, name)) {
            let mut has_output = false;
            for route in self.target.example_routes(&renamed.name) {
                has_output = has_output || staging.place_of(&route).file(&staging.monitor)?.is_some();
            }
            if !has_output {
                found.push(renamed);
            }
        }
        Ok(found)
    }

    /// Each of the files that are `staying` whose input's folder has gone, as a suspect for each input that may be that.
    pub(super) fn former_outputs(&self, renamed: &[Renamed], staying: &[InputFile]) -> Vec<Suspect> {
        let suspect = |file: &InputFile, input: &Renamed| {
            file.modified_at().filter(|time| input.earlier_life.contains(time))?;
            let name = self.target.name_within_route(&file.relative)?;
            if name.file_name() != input.name.file_name() || input.root.join(name.parent()?).exists() {
                return None;
            }
            let keys = self.fixed_keys(&input.name);
            let group = format!("{}/{}", keys.join("/"), spell(&name));
            Some(Suspect { file: file.clone(), group, keys, needs_whole_group: false })
        };
        let pairs = staying.iter().flat_map(|file| renamed.iter().map(move |input| (file, input)));
        pairs.filter_map(|(file, input)| suspect(file, input)).take(MOST_FILES).collect()
    }
}
