//! Recognises the folders that TensorFlow Datasets writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use tfarrow_bridge::{Declarations, RecordKind};

use crate::find::{Found, INFO, Manifest, usual_split};
use crate::store::{InputFile, Place};
use crate::{Error, Monitor, ReadOptions, Result};

#[derive(Debug, Clone)]
pub(crate) struct Folder {
    pub(crate) place: Place,
    /// The text of its `dataset_info.json`.
    pub(crate) info: String,
    /// The split of each of the table's files.
    pub(crate) splits: ArrayRef,
}

const PLAIN_FEATURES: &str = "`--record example` reads the features as they are stored";

/// If the files are those of one TFDS folder, and nothing else says what they hold, declares its features.
pub(crate) fn recognise(
    Found { files, root, .. }: &Found,
    declared: &mut Declarations,
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<Option<Folder>> {
    if options.record != RecordKind::Auto || !declared.leaves_room_for_tfds() {
        return Ok(None);
    }
    // In a store each look costs a request, so a manifest or the name has to give a reason.
    let is_candidate = |file: &&Arc<InputFile>| {
        file.is_local() || file.listing.is_some() || (!file.is_pipe() && usual_split(&file.path).is_some())
    };
    let Some(first) = files.first().filter(is_candidate) else { return Ok(None) };
    let below_root = first.path.strip_prefix(root).map_or(1, |below| below.iter().count());
    for folder in
        std::iter::successors(Some(first.place().parent()), |folder| Some(folder.parent())).take(below_root)
    {
        let beside = |name: &str| folder.with_path(folder.path.join(name));
        let read = |name: &str| folder.read_metadata(name, monitor);
        let Some(features) = read("features.json")? else { continue };
        let Some(info) = read(INFO)? else { continue };
        let text = encoding_rs::UTF_8.decode(&info).0.into_owned();
        let fault = |name: &str, error: Error| beside(name).fault(error).with_hint(PLAIN_FEATURES);
        let manifest =
            Manifest::parse(&text).map_err(|error| fault(INFO, Error::query(error.to_string())))?;
        let Some(splits) = splits_of(files, &manifest, &folder) else {
            let folder = folder.with_path(folder.local_path()).shown();
            monitor.note(format!(
                "not all files are of the TFDS data set in {}, so its features.json is not used",
                folder.display()
            ));
            return Ok(None);
        };
        declared.set_tfds(&features, read).map_err(|error| fault("features.json", error))?;
        return Ok(Some(Folder {
            place: folder,
            info: text,
            splits: Arc::new(LargeStringArray::from(splits)),
        }));
    }
    Ok(None)
}

/// The split of each file, if they are all of the data set in `folder`.
fn splits_of(files: &[Arc<InputFile>], manifest: &Manifest, folder: &Place) -> Option<Vec<String>> {
    let of_file = |file: &Arc<InputFile>| {
        let path = file.place().path;
        let named = manifest.split_of(path.strip_prefix(&folder.path).ok()?)?;
        Some(file.listing.as_ref().map_or(named, |listing| &listing.split).to_owned())
    };
    files.iter().map(of_file).collect()
}

/// For a table with no `split` column: test records that pass for training records are worth a word.
pub(crate) fn mention_mixed_splits(files: &[Arc<InputFile>], monitor: &Monitor) {
    let splits: BTreeSet<_> =
        files.iter().filter_map(|file| Some(file.listing.as_ref()?.split.as_str())).collect();
    if splits.len() > 1 {
        monitor.note(format!(
            "the TFDS splits {} are read as one table, with no `split` column; a glob picks one of them",
            Vec::from_iter(splits).join(", ")
        ));
    }
}
