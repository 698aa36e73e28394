//! Files and places on their way to another process, which has credentials of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::identity::Stamp;
use super::manifest::Listing;
use super::remote::key;
use super::{InputFile, Place, Source, Store};
use crate::{Result, lock};

#[derive(Serialize, Deserialize)]
pub(crate) struct SentPlace {
    origin: Option<String>,
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SentFile {
    source: SentSource,
    size: u64,
    listing: Option<Listing>,
}

#[derive(Serialize, Deserialize)]
enum SentSource {
    Local { shown: PathBuf, absolute: PathBuf, stamp: Option<Stamp>, folder: Option<Stamp> },
    Remote { origin: String, key: String, e_tag: Option<String> },
}

fn stamp_of_folder(file: &Path) -> Option<Stamp> {
    file.parent()?.metadata().ok().as_ref().map(Stamp::of)
}

/// A client lasts as long as the process, so that its credentials are not fetched again for each task.
fn store_at(origin: &str, anonymous: bool) -> Result<Store> {
    static STORES: Mutex<BTreeMap<(String, bool), Store>> = Mutex::new(BTreeMap::new());
    let (mut stores, name) = (lock(&STORES), (origin.to_owned(), anonymous));
    if let Some(store) = stores.get(&name) {
        return Ok(store.clone());
    }
    let (scheme, rest) = origin.split_once("://").unwrap_or_default();
    let (store, _) = Store::connect(scheme, rest, anonymous)?;
    Ok(stores.entry(name).or_insert(store).clone())
}

impl SentPlace {
    pub(crate) fn of(place: &Place) -> Self {
        Self { origin: place.store.as_ref().map(|store| store.origin().to_owned()), path: place.path.clone() }
    }

    pub(crate) fn arrive(&self, anonymous: bool) -> Result<Place> {
        let store = self.origin.as_ref().map(|origin| store_at(origin, anonymous)).transpose()?;
        Ok(Place { store, path: self.path.clone() })
    }
}

impl InputFile {
    /// Whether another process can read it with nothing secret from this one.
    pub(crate) fn can_travel(&self) -> bool {
        match &self.source {
            Source::Local(_) => true,
            Source::Remote(store, _) => !store.has_secret(),
            Source::Pipe(_) | Source::Feed => false,
        }
    }
}

impl SentFile {
    pub(crate) fn of(file: &InputFile) -> Self {
        let source = match &file.source {
            Source::Remote(store, object) => SentSource::Remote {
                origin: store.origin().to_owned(),
                key: object.location.to_string(),
                e_tag: object.e_tag.clone(),
            },
            _ => SentSource::Local {
                shown: file.path.clone(),
                absolute: file.location().into(),
                stamp: file.stamp,
                folder: stamp_of_folder(file.location()),
            },
        };
        Self { source, size: file.size, listing: file.listing.clone() }
    }

    pub(crate) fn arrive(self, anonymous: bool) -> Result<InputFile> {
        let Self { source, size, listing } = self;
        let (path, source, stamp) = match source {
            SentSource::Local { shown, absolute, stamp, folder } => {
                // A machine may have its own copy of the folder, of whose files the client's stamps say nothing.
                let is_shared = folder
                    .zip(stamp_of_folder(&absolute))
                    .is_some_and(|(there, here)| there.is_same_file(&here));
                (shown, Source::Local(absolute), stamp.filter(|_| is_shared))
            }
            SentSource::Remote { origin, key: name, e_tag } => {
                let (store, name) = (store_at(&origin, anonymous)?, Path::new(&name));
                let object = ObjectMeta {
                    location: key(name)?,
                    last_modified: Default::default(),
                    size,
                    e_tag,
                    version: None,
                };
                (store.show(name), Source::Remote(store, object), None)
            }
        };
        let relative = path.file_name().unwrap_or_default().into();
        Ok(InputFile { path, relative, size, source, listing, stamp })
    }
}
