//! Which split of its data set each file belongs to, and the files of the splits that are asked for.
//!
//! Metadata comes first: [TFDS's](super::manifest) and [Hugging Face's](super::hub) give their files a split while
//! they are listed. The other files get theirs here, from their paths.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use twox_hash::XxHash64;

use super::repeats::real_path;
use super::{MediaKind, Missing, ShardSpec, partition_pairs, usual_split};
use crate::store::InputFile;
use crate::store::names::is_named_like_log;
use crate::{Error, Monitor, ReadOptions, Result, counted};

/// The name of the column that has each row's split, and the key of `split=NAME` folders.
pub(crate) const SPLIT: &str = "split";
/// A folder or a file that is called so is taken for a split, if all the others are too.
const PLAIN_NAMES: [&str; 7] = ["train", "val", "valid", "validation", "dev", "eval", "test"];
/// Hugging Face takes these words for splits too.
const LONGER_NAMES: [(&str, &str); 3] = [("training", "train"), ("testing", "test"), ("evaluation", "eval")];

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

/// The split that one word of a name stands for.
fn split_of_word(word: &str) -> Option<&'static str> {
    let mut names = PLAIN_NAMES.into_iter().map(|name| (name, name)).chain(LONGER_NAMES);
    names.find(|(own, _)| own.eq_ignore_ascii_case(word)).map(|(_, split)| split)
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
}

/// Whether a split of this name is kept out of training, as `val` and `test_sft` are.
pub(crate) fn is_held_out(name: &str) -> bool {
    words(name).filter_map(split_of_word).any(|split| split != "train")
}

/// A name such as `train_data.csv`, in which one word is a split.
struct Affixed<'a> {
    split: &'static str,
    other_words: Vec<&'a str>,
}

impl<'a> Affixed<'a> {
    /// The outermost such name in `path`.
    fn of(path: &'a Path) -> Option<Self> {
        // The names of pictures and sounds can have any words.
        let path = if MediaKind::of(path).is_some() { path.parent()? } else { path };
        path.iter().find_map(|name| {
            let (splits, other_words): (Vec<_>, Vec<_>) =
                words(name.to_str()?).partition(|word| split_of_word(word).is_some());
            let [word] = splits[..] else { return None };
            Some(Self { split: split_of_word(word)?, other_words })
        })
    }
}

/// Whether one word of a folder's name is a split, as in `Training` and `seg_test`.
pub(super) fn has_split_word(folder: &std::ffi::OsStr) -> bool {
    Affixed::of(&Path::new(folder).join("_")).is_some()
}

/// Whether two folders are named for different splits, and alike otherwise.
pub(super) fn are_alike_splits(a: &std::ffi::OsStr, b: &std::ffi::OsStr) -> bool {
    let [a, b] = [a, b].map(|folder| Path::new(folder).join("_"));
    let names = Affixed::of(&a).zip(Affixed::of(&b));
    names.is_some_and(|(a, b)| a.split != b.split && a.other_words == b.other_words)
}

/// The split that `file` has or is named for, whatever the other files are called.
fn likely_split(file: &InputFile, root: &Path) -> Option<String> {
    let path = below(file, root);
    file.split.clone().or_else(|| Some(Affixed::of(path).filter(|_| !file.is_pipe())?.split.to_owned()))
}

/// The split of a `split=NAME` or `Split-NAME` folder that all of `files` lie in.
fn marked_around(files: &[Arc<InputFile>], root: &Path) -> Option<String> {
    let is_local = files.first()?.stored().first()?.is_local();
    let folder = if is_local { real_path(&root.join(".")) } else { root.to_owned() };
    [root, folder.as_path()].into_iter().find_map(|folder| by_marked_folder(&folder.join("file")))
}

/// What the paths of files suggest of splits, where that is too little for a column.
#[derive(Debug, Clone, Default)]
pub(crate) struct SplitHints {
    /// The one split that all of them are named for.
    pub(crate) only: Option<String>,
    /// The splits that some are named for, if they are not all of one. Sorted.
    pub(crate) several: Vec<String>,
}

impl SplitHints {
    pub(crate) fn of(files: &[Arc<InputFile>], root: &Path) -> Self {
        if files.iter().all(|file| file.split.is_some() || file.is_pipe()) {
            return Self::default();
        }
        if let Some(split) = marked_around(files, root) {
            return Self { only: Some(split), several: Vec::new() };
        }
        let stored = || files.iter().flat_map(|file| file.stored());
        let mut splits: BTreeSet<_> = stored().map(|file| likely_split(file, root)).collect();
        let has_unnamed = splits.remove(&None);
        let mut splits: Vec<_> = splits.into_iter().flatten().collect();
        if splits.is_empty() {
            let only = root.file_name().and_then(|name| plain_name(name.to_str()?));
            return Self { only, several: Vec::new() };
        }
        if splits.len() == 1 && !has_unnamed {
            return Self { only: splits.pop(), several: Vec::new() };
        }
        // One word in a longer name may be chance, and training rows beside others are no danger.
        let has_held_out_rows = |file: &InputFile| {
            let split = file.split.clone().or_else(|| by_folder_or_stem(below(file, root)));
            split.is_some_and(|split| split != "train")
        };
        if splits.len() > 1 || stored().any(has_held_out_rows) {
            return Self { only: None, several: splits };
        }
        Self::default()
    }

    /// For files that neither their paths nor a column divide. Only the split that all are named for can be chosen.
    pub(crate) fn check_choice(&self, options: &ReadOptions) -> Result<()> {
        let known = self.only.as_slice();
        let mut chosen = options.chosen_splits().into_iter().flatten();
        chosen.find(|name| !known.contains(name)).map_or(Ok(()), |name| Err(no_such_split(name, known)))
    }
}

/// `path` with a mark in place of each name of a split, for rows that are dealt to other splits. Paths that differ
/// still do.
pub(crate) fn without_split_names(path: &Path, split: Option<&str>) -> PathBuf {
    let mark = |name: &str| format!("{:08x}", XxHash64::oneshot(0, name.as_bytes()) as u32);
    let rename = |name: &str| -> String {
        if name.starts_with("Split-") || Some(name) == split {
            return mark(name);
        }
        let rename_piece = |piece: &str| {
            let word = piece.trim_end_matches(|c: char| !c.is_alphabetic());
            split_of_word(word).map_or(piece.to_owned(), |_| mark(word) + &piece[word.len()..])
        };
        name.split_inclusive(|c: char| !c.is_alphabetic()).map(rename_piece).collect()
    };
    path.iter().map(|name| name.to_str().map_or(name.to_owned(), |name| rename(name).into())).collect()
}

/// Gives a split to the files that no metadata has given one. They are in path order. Only folders below `root`
/// count, and each of `input_roots` may have splits though the others have none.
pub(super) fn assign(
    files: &mut [Arc<InputFile>],
    root: &Path,
    input_roots: &BTreeSet<PathBuf>,
    options: &ReadOptions,
) {
    // TensorBoard's `train` and `validation` are runs.
    if files.iter().all(|file| is_named_like_log(&file.path)) {
        return;
    }
    fill_in(files, |file| by_marked_folder(below(file, root)));
    // Such a folder is one split, whatever the names in it are.
    if let Some(split) = marked_around(files, root) {
        return fill_in(files, |_| options.chosen_splits().map(|_| split.clone()));
    }
    assign_by_names(files, root, options);
    for own_root in input_roots.iter().filter(|own| *own != root) {
        let start = files.partition_point(|file| file.path < *own_root);
        let count = files[start..].iter().take_while(|file| file.path.starts_with(own_root)).count();
        assign_by_names(&mut files[start..start + count], own_root, options);
    }
    // Who asks for a split of files that are only partly named for splits means those that are.
    if options.chosen_splits().is_some() && !SplitHints::of(files, root).several.is_empty() {
        fill_in(files, |file| likely_split(file, root));
    }
}

fn fill_in(files: &mut [Arc<InputFile>], split_of: impl Fn(&InputFile) -> Option<String>) {
    for file in files.iter_mut().filter(|file| file.split.is_none()) {
        if let Some(split) = split_of(file) {
            Arc::make_mut(file).split = Some(split);
        }
    }
}

fn assign_by_names(files: &mut [Arc<InputFile>], root: &Path, options: &ReadOptions) {
    let names = by_names(files, root, options).unwrap_or_default();
    for (file, name) in files.iter_mut().zip(names) {
        Arc::make_mut(file).split = Some(name);
    }
}

/// The splits of `train_data.csv` and `test_data.csv`, whose names differ in no other word.
fn by_affixed_names(files: &[Arc<InputFile>], root: &Path) -> Option<Vec<String>> {
    let names: Vec<_> = files.iter().map(|file| Affixed::of(below(file, root))).collect::<Option<_>>()?;
    let are_alike = names.iter().all(|name| name.other_words == names[0].other_words);
    let has_several = names.iter().any(|name| name.split != names[0].split);
    let are_open = files.iter().all(|file| file.split.is_none());
    (are_alike && has_several && are_open).then(|| names.iter().map(|name| name.split.to_owned()).collect())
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
        by_affixed_names(files, root),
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
    monitor: &Monitor,
) -> Result<()> {
    let Some(chosen) = options.chosen_splits() else { return Ok(()) };
    let names = split_names(files);
    if names.is_empty() {
        return Ok(());
    }
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(name)) {
        return Err(no_such_split(unknown, &names));
    }
    // A shard that another split lacks takes nothing from these.
    missing.retain(|series| {
        let split = series.names.first().and_then(|path| usual_split(path).map(Into::into).or(by_stem(path)));
        let known = split.filter(|split| names.contains(split) || PLAIN_NAMES.contains(&split.as_str()));
        series.is_required || known.is_none_or(|split| chosen.contains(&split))
    });
    let others: Vec<_> = files.iter().filter(|file| file.split.is_none()).collect();
    if let Some(first) = others.first() {
        let count = counted(others.len() as u64, "file");
        monitor.warn(format!("left out {count} of no split, such as {}", first.name()));
    }
    files.retain(|file| file.split.as_ref().is_some_and(|split| chosen.contains(split)));
    Ok(())
}

/// For an operation on whole files, which cannot choose by a column.
pub(super) fn refuse_choice_of_none(
    files: &[Arc<InputFile>],
    root: &Path,
    options: &ReadOptions,
) -> Result<()> {
    if options.chosen_splits().is_none() || !split_names(files).is_empty() {
        return Ok(());
    }
    SplitHints::of(files, root).check_choice(options)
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
