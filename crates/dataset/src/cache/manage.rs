//! Lists and removes entries. A file in the cache's folder that is not named like one is never touched.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::key::place_digests;
use super::{Cache, Entry, Key, staging};
use crate::store::{InputFile, Place, spell};
use crate::{Monitor, Result, parallel};

/// What the column cache has of one file.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CachedFile {
    /// Its real path or its URL. `None` if the entry is damaged, or of another version of the format.
    pub file: Option<String>,
    /// The way of decoding that the entry is for, such as `--lists` or `TFDS`. It is empty for the default.
    pub decoding: String,
    /// How many records it has.
    pub records: u64,
    /// The cached columns in which the file has any value.
    pub columns: Vec<String>,
    /// The size of the entry.
    pub bytes: u64,
    /// Whether the file is local, and has changed or gone since.
    pub is_outdated: bool,
}

/// A file that is named like an entry.
struct Listed {
    key: Key,
    place: Place,
    size: u64,
}

/// Chooses the entries of some files, and of files that were at or below some places.
pub(crate) struct EntryFilter {
    digests: HashSet<u64>,
    starts: Vec<String>,
}

impl EntryFilter {
    pub(crate) fn new(files: &[Arc<InputFile>], places: &[Place]) -> Self {
        Self {
            digests: place_digests(files).collect(),
            starts: places.iter().map(|place| spell(&place.real().shown())).collect(),
        }
    }

    fn chooses(&self, listed: &Listed, monitor: &Monitor) -> bool {
        let is_below =
            |entry: Entry| self.starts.iter().any(|start| Path::new(&entry.head.file).starts_with(start));
        self.digests.contains(&listed.key.place)
            || Entry::open(&listed.place, listed.key, monitor).is_some_and(is_below)
    }
}

impl Cache {
    /// The folder of the entries, as the user would write it.
    pub(crate) fn shown(&self) -> PathBuf {
        self.folder.shown()
    }

    /// All the entries or those of `filter`, in the order of their files' names.
    pub(crate) fn list(&self, filter: Option<&EntryFilter>, monitor: &Monitor) -> Result<Vec<CachedFile>> {
        let files = parallel::map(&self.listed(monitor)?, self.folder.threads(), |listed| {
            if filter.is_some_and(|filter| !filter.chooses(listed, monitor)) {
                return Ok(None);
            }
            let head = Entry::open(&listed.place, listed.key, monitor).map(|entry| entry.head);
            let columns = head.iter().flat_map(|head| &head.columns).filter(|column| column.has_values);
            Ok(Some(CachedFile {
                decoding: head.as_ref().map(|head| head.decoding.clone()).unwrap_or_default(),
                records: head.as_ref().map_or(0, |head| head.records),
                columns: columns.map(|column| column.name.clone()).collect(),
                bytes: listed.size,
                is_outdated: head.as_ref().is_some_and(|head| {
                    let local = Place { store: None, path: PathBuf::from(&head.file) };
                    local.path.is_absolute() && !listed.key.is_for_file_at(&local, monitor)
                }),
                file: head.map(|head| head.file),
            }))
        })?;
        monitor.check_cancelled()?;
        let mut files: Vec<_> = files.into_iter().flatten().collect();
        files.sort_by(|a, b| (&a.file, &a.decoding).cmp(&(&b.file, &b.decoding)));
        Ok(files)
    }

    /// Removes all the entries or those of `filter`, and returns their number.
    pub(crate) fn clear(&self, filter: Option<&EntryFilter>, monitor: &Monitor) -> Result<u64> {
        self.remove_if(monitor, |listed| filter.is_none_or(|filter| filter.chooses(listed, monitor)))
    }

    /// Removes the entries for other versions of the files that `keys` are for.
    pub(crate) fn drop_outdated(&self, keys: impl Iterator<Item = Key>, monitor: &Monitor) -> Result<()> {
        let versions: HashMap<_, _> = keys.map(|key| (key.place, key.version)).collect();
        let is_outdated =
            |Listed { key, .. }: &Listed| versions.get(&key.place).is_some_and(|now| *now != key.version);
        self.remove_if(monitor, is_outdated).map(drop)
    }

    /// Also removes what killed runs have left.
    fn remove_if(&self, monitor: &Monitor, is_chosen: impl Fn(&Listed) -> bool + Sync) -> Result<u64> {
        if self.folder.store.is_none() {
            staging::sweep(&self.folder.path);
        }
        let removed = parallel::map(&self.listed(monitor)?, self.folder.threads(), |listed| {
            monitor.check_cancelled()?;
            if is_chosen(listed) { remove(&listed.place).map(|()| 1) } else { Ok(0) }
        })?;
        Ok(removed.into_iter().sum())
    }

    fn listed(&self, monitor: &Monitor) -> Result<Vec<Listed>> {
        let key_of = |relative: &Path| Key::from_name(relative.to_str()?);
        let found = self.folder.entries_below(&[], &|relative| key_of(relative).is_some(), monitor)?;
        let listed = |file: InputFile| {
            Some(Listed { key: key_of(&file.relative)?, place: file.place(), size: file.size })
        };
        Ok(found.files.into_iter().filter_map(listed).collect())
    }
}

fn remove(place: &Place) -> Result<()> {
    let removed = match &place.store {
        Some(store) => store.delete(&place.path),
        None => match std::fs::remove_file(&place.path) {
            // Another run was first.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Into::into),
        },
    };
    removed.map_err(|error| place.fault(error))
}
