//! The column cache: for each file of records, an [`Entry`] with what one verified pass has found in it.
//!
//! An entry only saves work. Whatever is wrong with one, a reader gets `None`, and reads the file instead.
//! `Session::cache` makes the entries.

mod columns;
mod entry;
mod feature;
mod format;
mod key;
mod manage;
#[cfg(unix)]
mod sharing;
mod staging;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use tfarrow_bridge::Declarations;

pub(crate) use columns::{Column, is_small};
pub(crate) use entry::Entry;
pub(crate) use feature::{PlainFeature, PlainType, has_plain_features};
pub(crate) use key::{Decoding, Key};
pub use manage::CachedFile;
pub(crate) use manage::EntryFilter;
pub(crate) use writer::{EntryWriter, Group, Summary, group_bytes};

use crate::store::{InputFile, Place};
use crate::{Error, Monitor, ReadOptions, Result, parallel};

/// The variable that names another place for the cache.
const VARIABLE: &str = "TFARROW_CACHE";
/// The entries have a folder of their own, since that place may hold other things.
const FOLDER: &str = "columns";
/// So many entries on a disk are opened sooner than a thread is started.
const ENTRIES_PER_THREAD: usize = 128;

/// The folder of the entries, on a disk or in a bucket.
#[derive(Debug, Clone)]
pub(crate) struct Cache {
    folder: Place,
}

impl Cache {
    /// The cache that the environment names, whether or not it exists yet.
    pub(crate) fn locate(options: &ReadOptions) -> Result<Self> {
        let root = match std::env::var_os(VARIABLE).filter(|named| !named.is_empty()) {
            Some(named) => Place::parse_output(named.as_ref(), options)?,
            None => {
                let homeless = || Error::usage("there is no home folder").with_hint("set TFARROW_CACHE");
                Place { store: None, path: users_cache_folder().ok_or_else(homeless)?.join("tfarrow") }
            }
        };
        Ok(Self { folder: root.join(FOLDER) })
    }

    /// Like [`locate`](Self::locate), for work that changes the cache.
    pub(crate) fn for_writing(options: &ReadOptions) -> Result<Self> {
        let cache = Self::locate(options)?;
        if cache.folder.store.as_ref().is_some_and(|store| !store.is_bucket()) {
            return Err(Error::usage(format!(
                "{VARIABLE} must name a folder or a bucket for the cache to be changed"
            )));
        }
        Ok(cache)
    }

    /// Opens the entries that are there to the group that the cache has been given to since they were made.
    pub(crate) fn share(&self) {
        #[cfg(unix)]
        if self.folder.store.is_none() {
            sharing::share_folder(&self.folder.path);
        }
    }

    /// The cache, if it may have entries for a read with `options`. On a disk this costs one system call.
    pub(crate) fn for_reading(options: &ReadOptions) -> Option<Self> {
        // An entry has a row for every record, whatever rules that breaks.
        if options.no_cache || options.skips_mismatches() {
            return None;
        }
        let cache = Self::locate(options).ok()?;
        (cache.folder.store.is_some() || cache.folder.path.is_dir()).then_some(cache)
    }

    /// For each of `files`, its entry, if that is for the file as it was found and for this way of decoding.
    ///
    /// `declared` must be all that inference goes by, TFDS's description included. This reads only the entries'
    /// heads, and none of `files`.
    pub(crate) fn entries(
        &self,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        declared: &Declarations,
        monitor: &Monitor,
    ) -> Vec<Option<Arc<Entry>>> {
        let keys = Key::of_all(files, Decoding::new(options, declared));
        let jobs: Vec<_> = files.iter().zip(keys).collect();
        let threads = self.folder.threads().max(files.len().div_ceil(ENTRIES_PER_THREAD).min(8));
        let found = parallel::map(&jobs, threads, |(file, key)| {
            let entry = key.and_then(|key| Entry::open(&self.folder.join(key.name()), key, monitor));
            // The file will not be opened, so only its entry can tell later whether it has grown or been rewritten.
            if let Some(digest) = entry.as_ref().and_then(|entry| entry.head.digest_of_ends) {
                file.digest_of_ends.get_or_init(|| digest);
            }
            // A file that has other records than its data set lists must be read, to say so.
            let is_as_listed = |entry: &Entry| file.listed_records().is_none_or(|n| n == entry.records());
            Ok(entry.filter(is_as_listed).map(Arc::new))
        });
        found.unwrap_or_else(|_| vec![None; files.len()])
    }
}

fn users_cache_folder() -> Option<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    if cfg!(windows) {
        return named("LOCALAPPDATA");
    }
    let below_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    named("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(below_home)))
}
