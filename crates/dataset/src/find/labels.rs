//! Which folder of a picture's path is its class.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use super::splits::is_split_name;

/// The classes of a data set. All paths are below its folder.
#[derive(Debug, Clone, Default)]
pub(crate) struct Classes {
    /// In the order of their characters, as Hugging Face, torchvision and Keras number them. Empty if there are none.
    pub(crate) names: Vec<String>,
    /// Whether a folder of every path is a split. Below that folder, or with no splits, `train` can be a class.
    pub(super) has_splits: bool,
    /// Which of the other folders is the class.
    depth: usize,
}

fn folders(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.parent().into_iter().flatten()
}

fn is_key(folder: &OsStr) -> bool {
    folder.to_str().and_then(|name| name.split_once('=')).is_some_and(|(key, _)| !key.is_empty())
}

impl Classes {
    pub(super) fn of(paths: &[&Path]) -> Self {
        // Files outnumber their folders by far.
        let mut paths = paths.to_vec();
        paths.dedup_by(|a, b| a.parent() == b.parent());
        let mut classes = Self { has_splits: has_splits(&paths), ..Self::default() };
        let depths: BTreeSet<_> =
            paths.iter().map(|path| classes.plain_folders(path).count()).filter(|depth| *depth > 0).collect();
        let names_at = |depth: usize| -> BTreeSet<_> {
            paths.iter().filter_map(|path| classes.plain_folders(path).nth(depth)).collect()
        };
        let Some(&least) = depths.first() else { return classes };
        // Hugging Face takes the folder that a file is in. Where classes have folders of their own, torchvision
        // takes the outermost.
        let innermost = (depths.len() == 1).then_some(least - 1);
        let has_classes = |depth: &usize| {
            let names = names_at(*depth);
            names.len() > 1 && names.iter().filter(|name| is_split_name(name)).count() < 2
        };
        let Some(depth) = innermost.into_iter().chain(0..least).find(has_classes) else { return classes };
        let names: BTreeSet<_> =
            names_at(depth).iter().map(|name| name.to_string_lossy().into_owned()).collect();
        classes.names = names.into_iter().collect();
        classes.depth = depth;
        classes
    }

    /// The number of the class of the file at `path`, if it is in one.
    pub(crate) fn label(&self, path: &Path) -> Option<usize> {
        let name = self.plain_folders(path).nth(self.depth)?.to_string_lossy();
        self.names.binary_search_by(|known| known.as_str().cmp(&name)).ok()
    }

    /// The folders that are neither a split nor `key=value`.
    pub(super) fn plain_folders<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a OsStr> + use<'a> {
        let split_depth = split_depth(path).filter(|_| self.has_splits);
        let is_plain =
            move |&(depth, folder): &(usize, &OsStr)| Some(depth) != split_depth && !is_key(folder);
        folders(path).enumerate().filter(is_plain).map(|(_, folder)| folder)
    }

    /// The folders that give a column of their own: a split, and `key=value`.
    pub(crate) fn telling_folders<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a OsStr> + use<'a> {
        let split_depth = split_depth(path).filter(|_| self.has_splits);
        let tells = move |&(depth, folder): &(usize, &OsStr)| Some(depth) == split_depth || is_key(folder);
        folders(path).enumerate().filter(tells).map(|(_, folder)| folder)
    }
}

/// How many folders lie above the outermost one that is named like a split.
fn split_depth(path: &Path) -> Option<usize> {
    folders(path).position(is_split_name)
}

fn has_splits(paths: &[&Path]) -> bool {
    let names: Option<BTreeSet<_>> =
        paths.iter().map(|path| folders(path).find(|name| is_split_name(name))).collect();
    names.is_some_and(|names| names.len() > 1)
}
