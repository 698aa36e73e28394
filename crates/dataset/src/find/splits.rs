//! Which split of its data set each file belongs to, and the files of the splits that are asked for.
//!
//! Metadata comes first: [TFDS's](super::manifest) and [Hugging Face's](super::hub) give their files a split while
//! they are listed. The other files get theirs here, from their paths.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Missing, ShardSpec, partition_pairs, usual_split};
use crate::store::InputFile;
use crate::store::names::is_named_like_log;
use crate::{Error, ReadOptions, Result};

/// The name of the column that has each row's split, and the key of `split=NAME` folders.
pub(crate) const SPLIT: &str = "split";
/// A folder or a file that is called so is taken for a split, if all the others are too.
const PLAIN_NAMES: [&str; 7] = ["train", "val", "valid", "validation", "dev", "eval", "test"];

/// The splits that `files` belong to, sorted.
pub(crate) fn split_names(files: &[Arc<InputFile>]) -> Vec<String> {
    let names: BTreeSet<_> = files.iter().filter_map(|file| file.split.as_deref()).collect();
    names.into_iter().map(str::to_owned).collect()
}

fn folders(path: &Path) -> impl Iterator<Item = &str> {
    path.parent().into_iter().flatten().filter_map(|folder| folder.to_str())
}

/// `train` for `train`, `Train2017` and `train-00000-of-00002`, but not for `train_log`.
fn plain_name(stem: &str) -> Option<String> {
    let (word, rest) = stem.split_at(stem.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(stem.len()));
    let number = rest.strip_prefix(['-', '_']).unwrap_or(rest);
    let word = word.to_ascii_lowercase();
    let is_whole = rest.is_empty() || number.starts_with(|c: char| c.is_ascii_digit());
    (is_whole && PLAIN_NAMES.contains(&word.as_str())).then_some(word)
}

/// A `split=NAME` folder, or TFX's `Split-NAME`. These say what they are, so one is enough.
fn by_marked_folder(path: &Path) -> Option<String> {
    if let Some((_, value)) = partition_pairs(path).filter(|(key, _)| key == SPLIT).last() {
        return value;
    }
    folders(path)
        .find_map(|folder| folder.strip_prefix("Split-").filter(|name| !name.is_empty()))
        .map(Into::into)
}

/// Whether a folder of this name is a split, given that the other files are in such folders too.
pub(super) fn is_split_name(folder: &std::ffi::OsStr) -> bool {
    folder.to_str().is_some_and(|name| plain_name(name).is_some() || name.starts_with("Split-"))
}

/// Hugging Face's `data/SPLIT-KKKKK-of-NNNNN.parquet`, in which a split can have any name.
fn by_hub_layout(path: &Path) -> Option<String> {
    let (name, _) = path.file_name()?.to_str()?.split_once('-')?;
    let is_shard = ShardSpec::is_shard(path) && path.extension()? == "parquet";
    (is_shard && path.parent()?.ends_with("data")).then(|| name.to_owned())
}

fn by_stem(path: &Path) -> Option<String> {
    let stem = path.file_name()?.to_str()?.split('.').next()?;
    plain_name(stem).or_else(|| plain_name(usual_split(path)?))
}

/// The outermost folder decides, since a class of images can be called `train` too.
fn by_folder_or_stem(path: &Path) -> Option<String> {
    folders(path).find_map(plain_name).or_else(|| by_stem(path))
}

/// Whether `path` shows that a file is of `split`, so that a copy under that path needs no column for it.
pub(crate) fn path_says_split(path: &Path, split: &str) -> bool {
    let named = by_marked_folder(path).or_else(|| by_folder_or_stem(path));
    named.is_some_and(|name| name == split) && usual_split(path).is_none()
}

/// Gives a split to the files that no metadata has given one. Only folders below `root` count.
pub(super) fn assign(files: &mut [Arc<InputFile>], root: &Path, options: &ReadOptions) {
    // TensorBoard's `train` and `validation` are runs.
    if files.iter().all(|file| is_named_like_log(&file.path)) {
        return;
    }
    for file in files.iter_mut().filter(|file| file.split.is_none()) {
        let split = by_marked_folder(below(file, root));
        Arc::make_mut(file).split = split;
    }
    let names = by_names(files, root, options).unwrap_or_default();
    for (file, name) in files.iter_mut().zip(names) {
        Arc::make_mut(file).split = Some(name);
    }
}

fn below<'a>(file: &'a InputFile, root: &Path) -> &'a Path {
    file.path.strip_prefix(root).unwrap_or(&file.path)
}

/// A split for each file, by the first convention that all of them follow.
fn by_names(files: &[Arc<InputFile>], root: &Path, options: &ReadOptions) -> Option<Vec<String>> {
    let of_all = |name_of: &dyn Fn(&InputFile) -> Option<String>| -> Option<Vec<String>> {
        files.iter().map(|file| file.split.clone().or_else(|| name_of(file))).collect()
    };
    // `users-00000-of-00001.parquet` beside `orders-…` is no split, where `train_sft-…` is one.
    let has_plain_word = |name: &String| name.split('_').any(|word| PLAIN_NAMES.contains(&word));
    let conventions = [
        of_all(&|file| by_hub_layout(&file.path)).filter(|names| names.iter().any(has_plain_word)),
        of_all(&|file| by_folder_or_stem(below(file, root))),
        of_all(&|file| by_stem(&file.path)),
    ];
    let has_several = |names: &&Vec<String>| names.iter().any(|name| *name != names[0]);
    let mut followed = conventions.iter().flatten();
    // One name alone may be chance, unless the user asks for splits.
    let fallback = followed.clone().next().filter(|_| options.chosen_splits().is_some());
    followed.find(has_several).or(fallback).cloned()
}

/// Leaves only the files of the splits that are asked for.
pub(super) fn keep_chosen(
    files: &mut Vec<Arc<InputFile>>,
    missing: &mut Vec<Missing>,
    options: &ReadOptions,
) -> Result<()> {
    let Some(chosen) = options.chosen_splits() else { return Ok(()) };
    let names = split_names(files);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(name)) {
        return Err(no_such_split(unknown, &names));
    }
    // A shard that another split lacks takes nothing from these.
    missing.retain(|series| {
        let split = series.names.first().and_then(|path| usual_split(path).map(Into::into).or(by_stem(path)));
        let known = split.filter(|split| names.contains(split) || PLAIN_NAMES.contains(&split.as_str()));
        series.is_required || known.is_none_or(|split| chosen.contains(&split))
    });
    files.retain(|file| file.split.as_ref().is_some_and(|split| chosen.contains(split)));
    Ok(())
}

/// The error for asking for the split `name` of an input whose splits are `known`.
pub(crate) fn no_such_split(name: &str, known: &[String]) -> Error {
    let error = Error::usage(format!("the input has no split {name:?}"));
    if known.is_empty() {
        error.with_hint("its files are not named for splits; `--where` chooses by a column")
    } else {
        error.with_hint(format!("it has {}", known.join(", ")))
    }
}
