//! The path of a file that `--skip-existing` writes: its route, which is the folders of its split and its partition,
//! and then the name that its input gives it.

use std::path::{Path, PathBuf};

use twox_hash::XxHash64;

use super::{Target, index, names};
use crate::find::{spell_pair, without_split_names};
use crate::store::{InputFile, spell};

/// A longer name leaves no room for a mark and an index's extension.
const LONGEST_FLAT_NAME: usize = 230;

impl Target {
    /// The path that the output of `source` is named after. Readers would take an old split in it for the rows' own.
    pub(super) fn path_to_repeat(&self, source: &InputFile) -> PathBuf {
        if self.has_split_folders() {
            without_split_names(&source.relative, source.split.as_deref())
        } else {
            source.relative.clone()
        }
    }

    /// A name for the output of `source`, whose whole path is `place`. Inputs can have one name, on different days
    /// or in different folders, so each `attempt` gives another. A folder that has lost its ledger is known by the
    /// first two, so they are fixed.
    pub(super) fn name_to_add(&self, source: &InputFile, place: &str, attempt: u64) -> PathBuf {
        let mut name = self.name_for_input(&self.path_to_repeat(source), false);
        let mut marks = attempt;
        if self.is_grouped() {
            // Readers look for the files of a partition directly in its folder, and for keys anywhere in a path.
            let flat = spell(&name).replace(['/', '='], "-");
            let is_short = flat.len() <= LONGEST_FLAT_NAME;
            name = if is_short { flat.into() } else { name.file_name().unwrap_or_default().into() };
            // That name is for all the rows of a partition.
            marks += u64::from(name == self.name_of_whole());
        }
        if marks == 0 {
            return name;
        }
        // The shards of one series get one mark, and so stay a series.
        let folder = place.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mark = XxHash64::oneshot(marks, folder.as_bytes()) as u32;
        name.with_file_name(format!("{mark:08x}-{}", spell(name.file_name().unwrap_or_default().as_ref())))
    }

    /// The name of a folder's file where there is only one.
    pub(super) fn name_of_whole(&self) -> PathBuf {
        self.marked(names::for_input(
            "part-00000".as_ref(),
            self.files.format,
            self.files.options.compression,
        ))
    }

    /// The name that `file` has after its route. An index has that of its records. `None` if it is on no route.
    pub(super) fn name_within_route(&self, file: &Path) -> Option<PathBuf> {
        let below_split = self.split_folders().iter().find_map(|split| file.strip_prefix(split).ok())?;
        let mut parts = below_split.iter();
        for key in &self.router.partition_by {
            let folder = parts.next()?.to_str()?.to_lowercase();
            let mut start = String::new();
            spell_pair(key, Some(""), &mut start);
            if !folder.starts_with(&start.to_lowercase()) {
                return None;
            }
        }
        let name = parts.as_path();
        let records = index::records_of(name).filter(|_| self.files.has_index);
        Some(records.unwrap_or_else(|| name.to_owned()))
    }

    /// `name` in each split, in a partition that stands for any.
    pub(super) fn example_routes(&self, name: &Path) -> Vec<PathBuf> {
        let mut partition = PathBuf::new();
        for key in &self.router.partition_by {
            let mut folder = String::new();
            spell_pair(key, None, &mut folder);
            partition.push(folder);
        }
        self.split_folders().into_iter().map(|split| split.join(&partition).join(name)).collect()
    }
}
