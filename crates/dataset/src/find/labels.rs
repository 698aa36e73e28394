//! Which folder of a picture's path is its class.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::splits::{are_alike_splits, has_split_word, is_split_name};

/// Names that say what kind of files a folder has, and nothing of their class.
const WRAPPER_NAMES: [&str; 8] = ["image", "images", "img", "imgs", "jpegimages", "audio", "clips", "wavs"];

/// The classes of a data set. All paths are below its folder.
#[derive(Debug, Clone, Default)]
pub(crate) struct Classes {
    /// In the order of their characters, as Hugging Face, torchvision and Keras number them. Empty if there are none.
    pub(crate) names: Vec<String>,
    /// Whether a folder of every path is a split. Below that folder, or with no splits, `train` can be a class.
    pub(super) has_splits: bool,
    /// Whether those folders have longer names, such as `seg_train`.
    has_long_split_names: bool,
    /// The names of folders that only wrap files, as `images` does in `train/n01/images/` and `val/images/`.
    wrappers: BTreeSet<OsString>,
    /// Which of the other folders is the class.
    depth: usize,
}

fn folders(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.parent().into_iter().flatten()
}

pub(super) fn key_of(folder: &OsStr) -> Option<&str> {
    folder.to_str()?.split_once('=').map(|(key, _)| key).filter(|key| !key.is_empty())
}

fn is_key(folder: &OsStr) -> bool {
    key_of(folder).is_some()
}

/// A wrapper never has another folder beside it. It has a name that is usual for one, or every file is in one.
fn wrappers(paths: &[&Path]) -> BTreeSet<OsString> {
    let mut children = HashMap::<&Path, BTreeSet<&OsStr>>::new();
    for folder in paths.iter().flat_map(|path| path.ancestors().skip(1)) {
        if let Some((parent, name)) = folder.parent().zip(folder.file_name()) {
            children.entry(parent).or_default().insert(name);
        }
    }
    let with_siblings: BTreeSet<_> = children.values().filter(|names| names.len() > 1).flatten().collect();
    let innermost: BTreeSet<_> = paths.iter().map(|path| folders(path).last()).collect();
    let is_wrapper = |name: &&&OsStr| {
        let is_usual = WRAPPER_NAMES.iter().any(|usual| name.eq_ignore_ascii_case(usual));
        let has_all_files = innermost.len() == 1 && innermost.contains(&Some(**name));
        (is_usual || has_all_files) && !with_siblings.contains(*name)
    };
    children.values().flatten().filter(is_wrapper).map(|name| name.to_os_string()).collect()
}

impl Classes {
    pub(super) fn of(paths: &[&Path]) -> Self {
        // Files outnumber their folders by far.
        let mut paths = paths.to_vec();
        paths.dedup_by(|a, b| a.parent() == b.parent());
        let has_plain_splits = split_folders(&paths, is_split_name).len() > 1;
        let long_names = split_folders(&paths, has_split_word);
        let has_long_split_names = !has_plain_splits
            && long_names.len() > 1
            && long_names.iter().all(|own| long_names.iter().any(|other| are_alike_splits(own, other)));
        let mut classes = Self {
            has_splits: has_plain_splits || has_long_split_names,
            has_long_split_names,
            wrappers: wrappers(&paths),
            ..Self::default()
        };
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

    /// The folders that are no split, no `key=value` and no wrapper.
    pub(super) fn plain_folders<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a OsStr> + use<'a> {
        let split_depth = self.split_depth(path);
        let is_plain = move |&(depth, folder): &(usize, &OsStr)| {
            Some(depth) != split_depth && !is_key(folder) && !self.wrappers.contains(folder)
        };
        folders(path).enumerate().filter(is_plain).map(|(_, folder)| folder)
    }

    /// Whether `said` names another split than the folder does that the file at `path` is in.
    pub(crate) fn is_other_split(&self, path: &Path, said: &str) -> bool {
        let Some(folder) = self.split_depth(path).and_then(|depth| folders(path).nth(depth)) else {
            return false;
        };
        let folder = folder.to_string_lossy().to_lowercase();
        let word = said.to_lowercase();
        // `val` is the split of the folder `validation`.
        has_split_word(said.as_ref()) && !folder.contains(&word) && !word.contains(&folder)
    }

    /// The folders that give a column of their own: a split, and `key=value`.
    pub(crate) fn telling_folders<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a OsStr> + use<'a> {
        let split_depth = self.split_depth(path);
        let tells = move |&(depth, folder): &(usize, &OsStr)| Some(depth) == split_depth || is_key(folder);
        folders(path).enumerate().filter(tells).map(|(_, folder)| folder)
    }

    /// How many folders lie above the split of the file at `path`.
    fn split_depth(&self, path: &Path) -> Option<usize> {
        let is_split = if self.has_long_split_names { has_split_word } else { is_split_name };
        folders(path).position(is_split).filter(|_| self.has_splits)
    }
}

/// The outermost folder of each path that `is_split`. There are none unless every path has one.
fn split_folders<'a>(paths: &[&'a Path], is_split: fn(&OsStr) -> bool) -> BTreeSet<&'a OsStr> {
    let names: Option<_> = paths.iter().map(|path| folders(path).find(|name| is_split(name))).collect();
    names.unwrap_or_default()
}
