//! Lets other processes write the files of an output, which still appears only when this one commits it.
//!
//! Each file has one slot, whoever fills it and however often: a name in the hidden draft folder,
//! or an upload that this process has begun. So a task that runs twice leaves nothing twice.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Codec, Format, RecordKind, WriteOptions};

use super::scratch::{Scratch, place_in_draft};
use super::staging::REQUESTS;
use super::{Shape, Staging, Target, index};
use crate::files::{SentPlace, Upload};
use crate::{Error, Monitor, Result, lock, parallel};

/// A folder, and how its files are written.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentTarget {
    folder: SentPlace,
    /// For local output, the hidden folder that holds the draft.
    scratch: Option<PathBuf>,
    format: String,
    codec: Option<String>,
    verbatim_csv: bool,
    types: BTreeMap<String, String>,
    feature_lists: Vec<String>,
    record: String,
    payloads: bool,
    index: bool,
}

/// Where one file and its index go.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) name: PathBuf,
    /// The ids of their uploads, if they are for a bucket.
    uploads: Vec<String>,
}

/// The name of each file that was written, with the parts of its upload.
#[derive(Serialize, Deserialize)]
pub(crate) struct Filled(Vec<(PathBuf, BTreeMap<usize, String>)>);

impl Target {
    fn with_index(&self, name: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        [name.to_owned()].into_iter().chain(self.index.then(|| index::name_for(name)))
    }

    pub(crate) fn send(&self, staging: &Staging) -> Result<SentTarget> {
        let spell = |codec| match codec {
            Codec::Zstd(level) => format!("zstd:{level}"),
            other => format!("{other:?}"),
        };
        Ok(SentTarget {
            folder: SentPlace::of(&self.place),
            scratch: staging
                .scratch
                .as_ref()
                .map(|scratch| std::path::absolute(scratch.path()))
                .transpose()?,
            format: self.format.extension().to_owned(),
            codec: self.options.compression.map(spell),
            verbatim_csv: self.options.verbatim_csv,
            types: self.options.types.clone(),
            feature_lists: self.options.feature_lists.clone(),
            record: self.options.record.word().to_owned(),
            payloads: self.options.payloads,
            index: self.index,
        })
    }

    /// Makes a slot in `staging` for each of `names`.
    pub(crate) fn reserve(&self, staging: &Staging, names: &[PathBuf]) -> Result<Vec<Slot>> {
        let begin = |name: PathBuf| {
            staging.monitor.check_cancelled()?;
            let Some(upload) = staging.begin_upload(&name)? else { return Ok(None) };
            let id = upload.id.clone();
            lock(&staging.reserved).insert(name, upload);
            Ok(Some(id))
        };
        parallel::map(names, REQUESTS, |name| {
            let uploads = self.with_index(name).filter_map(|name| begin(name).transpose());
            Ok(Slot { name: name.clone(), uploads: uploads.collect::<Result<_>>()? })
        })
    }
}

impl SentTarget {
    /// Has `write` make the files of `slot`, and puts them there.
    pub(crate) fn fill<T>(
        &self,
        slot: &Slot,
        (anonymous, monitor): (bool, &Monitor),
        write: impl FnOnce(&Target, &Staging) -> Result<T>,
    ) -> Result<(T, Filled)> {
        let target = self.arrive(anonymous)?;
        let staging = self.stage(&target, slot, monitor)?;
        let outcome = write(&target, &staging)?;
        let hand_over = |(name, upload): (PathBuf, Option<Upload>)| {
            if let Some((own, shared)) = staging.draft().zip(self.scratch.as_ref()) {
                let moved =
                    place_in_draft(shared, &name).and_then(|place| fs::rename(own.join(&name), place));
                moved.map_err(|error| staging.place_of(&name).fault(error))?;
            }
            Ok((name, upload.map(|upload| upload.parts.clone()).unwrap_or_default()))
        };
        let finished = std::mem::take(&mut *lock(&staging.finished));
        Ok((outcome, Filled(finished.into_iter().map(hand_over).collect::<Result<_>>()?)))
    }

    fn arrive(&self, anonymous: bool) -> Result<Target> {
        let mut options = WriteOptions::default();
        options.compression = self.codec.as_ref().map(|codec| codec.parse()).transpose()?;
        (options.verbatim_csv, options.payloads) = (self.verbatim_csv, self.payloads);
        (options.types, options.feature_lists) = (self.types.clone(), self.feature_lists.clone());
        options.record =
            RecordKind::from_word(&self.record).ok_or_else(|| Error::usage("an unknown kind of record"))?;
        Ok(Target {
            shape: Shape::Folder,
            place: self.folder.arrive(anonymous)?,
            format: Format::from_extension(&self.format).ok_or_else(|| Error::usage("an unknown format"))?,
            overwrite: false,
            options,
            index: self.index,
            schema: None,
            extract: None,
            shares_record_option: false,
        })
    }

    fn stage(&self, target: &Target, slot: &Slot, monitor: &Monitor) -> Result<Staging> {
        let folder = &target.place;
        let unshared = |error: std::io::Error| {
            let error = Error::io(error.kind(), format!("an executor cannot write here: {}", error.kind()));
            folder.fault(error).with_hint("every executor must see the output's folder under the same path")
        };
        let scratch = self.scratch.as_deref().map(Scratch::new_in).transpose().map_err(unshared)?;
        let mut staging = Staging::empty(folder, scratch, monitor);
        if let Some(store) = &folder.store {
            let join = |(name, id): (PathBuf, &String)| {
                Upload::join(store, &staging.place_of(&name).path, id.clone(), monitor)
                    .map(|upload| (name, upload))
            };
            let uploads = target.with_index(&slot.name).zip(&slot.uploads).map(join);
            staging.reserved = Mutex::new(uploads.collect::<Result<_>>()?);
        }
        Ok(staging)
    }
}

impl Staging {
    /// Counts the files that another process has put in their slot as finished.
    pub(crate) fn accept(&self, Filled(files): Filled) {
        for (name, parts) in files {
            let mut upload = lock(&self.reserved).remove(&name);
            upload.iter_mut().for_each(|upload| upload.parts.clone_from(&parts));
            lock(&self.finished).push((name, upload));
        }
    }
}
