//! Recognises the folders that TensorFlow Datasets writes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use serde_json::Value;
use tfarrow_bridge::{Declarations, RecordKind, differing_tfds_feature};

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

const FEATURES: &str = "features.json";
const PLAIN_FEATURES: &str = "`--record example` reads the features as they are stored";

/// A folder that has TFDS's metadata.
struct Described {
    place: Place,
    features: Vec<u8>,
    info: String,
    manifest: Manifest,
}

/// If the files are all of TFDS folders, and nothing else says what they hold, declares their features.
/// Several folders are one data set, which has the metadata of the first.
pub(crate) fn recognise(
    Found { files, root, .. }: &Found,
    declared: &mut Declarations,
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<Option<Folder>> {
    if options.record != RecordKind::Auto || !declared.leaves_room_for_tfds() {
        return Ok(None);
    }
    let mut folders = Vec::<Described>::new();
    let mut splits = Vec::new();
    for file in files {
        // In path order, the files of a folder come together.
        let mut split = folders.last().and_then(|folder| folder.split_of(file));
        if split.is_none() {
            folders.extend(Described::above(file, root, monitor)?);
            split = folders.last().and_then(|folder| folder.split_of(file));
        }
        let Some(split) = split else {
            if let Some(Described { place, .. }) = folders.first() {
                monitor.note(format!(
                    "not all files are of the TFDS data set in {}, so its features.json is not used",
                    place.with_path(place.local_path()).shown().display()
                ));
            }
            return Ok(None);
        };
        splits.push(split);
    }
    let mut folders = folders.into_iter();
    let Some(first) = folders.next() else { return Ok(None) };

    let mut class_names = BTreeMap::new();
    let read = |name: &str| {
        let content = first.place.read_metadata(name, monitor)?;
        class_names.insert(name.to_owned(), content.clone());
        Ok::<_, Error>(content)
    };
    declared.set_tfds(&first.features, read).map_err(|error| fault(&first.place, FEATURES, error))?;
    for other in folders {
        if let Some(feature) = differing_tfds_feature(&as_json(&first.features), &as_json(&other.features)) {
            let named = if feature.is_empty() { String::new() } else { format!(" ({feature:?} differs)") };
            return Err(other.differs(&first, FEATURES, &format!("features{named}")));
        }
        for (name, content) in &class_names {
            if other.place.read_metadata(name, monitor)? != *content {
                return Err(other.differs(&first, name, "class names"));
            }
        }
    }
    Ok(Some(Folder {
        place: first.place,
        info: first.info,
        splits: Arc::new(LargeStringArray::from(splits)),
    }))
}

fn fault(folder: &Place, name: &str, error: Error) -> Error {
    folder.join(name).fault(error).with_hint(PLAIN_FEATURES)
}

fn as_json(features: &[u8]) -> Value {
    serde_json::from_str(&encoding_rs::UTF_8.decode(features).0).unwrap_or_default()
}

impl Described {
    /// The nearest such folder between `file` and `root`.
    fn above(file: &InputFile, root: &Path, monitor: &Monitor) -> Result<Option<Self>> {
        // In a store each look costs a request, so a manifest or the name has to give a reason.
        let is_candidate = file.is_local()
            || file.listing.is_some()
            || (!file.is_pipe() && usual_split(&file.path).is_some());
        if !is_candidate {
            return Ok(None);
        }
        let below_root = file.path.strip_prefix(root).map_or(1, |below| below.iter().count());
        let folders = std::iter::successors(Some(file.place().parent()), |folder| Some(folder.parent()));
        for place in folders.take(below_root) {
            let Some(features) = place.read_metadata(FEATURES, monitor)? else { continue };
            let Some(info) = place.read_metadata(INFO, monitor)? else { continue };
            let info = encoding_rs::UTF_8.decode(&info).0.into_owned();
            let manifest = Manifest::parse(&info)
                .map_err(|error| fault(&place, INFO, Error::query(error.to_string())))?;
            return Ok(Some(Self { place, features, info, manifest }));
        }
        Ok(None)
    }

    /// The split of `file`, if that is of this data set.
    fn split_of(&self, file: &InputFile) -> Option<String> {
        let place = file.place();
        let is_in_same_store = place.with_path(&self.place.path).shown() == self.place.shown();
        let below = place.path.strip_prefix(&self.place.path).ok().filter(|_| is_in_same_store)?;
        let named = self.manifest.split_of(below)?;
        Some(file.split.as_deref().unwrap_or(named).to_owned())
    }

    /// The error for a folder whose file `name` gives other `things` than that of the `first` does.
    fn differs(&self, first: &Self, name: &str, things: &str) -> Error {
        let message = format!("this has other {things} than {}", first.place.join(name).shown().display());
        self.place.join(name).fault(Error::usage(message)).with_hint(format!(
            "`tfarrow sql` can combine the folders, with UNION ALL BY NAME; {PLAIN_FEATURES}"
        ))
    }
}
