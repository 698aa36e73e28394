//! Holds output where nobody takes it for finished, until all of it is there.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::local_file::LocalFile;
use super::overlap::Watch;
use super::rule::Arrivals;
use super::scratch::{Scratch, place_in_draft};
use super::{Permission, Supersedes};
use crate::store::names::index_name;
use crate::store::{Outbox, Place, Upload};
use crate::{Error, Monitor, Result, lock, parallel};

/// The files of one output, until they are [committed](Self::commit). Dropping it discards them.
pub(crate) struct Staging {
    pub(super) folder: Place,
    pub(super) supersedes: Supersedes,
    pub(super) permission: Permission,
    /// Only for local output.
    pub(super) scratch: Option<Scratch>,
    pub(super) outbox: Arc<Outbox>,
    /// Uploads that have been begun for files that are not written yet.
    pub(super) reserved: Mutex<HashMap<PathBuf, Upload>>,
    /// The name of each finished file, with its upload if it is for a bucket.
    pub(super) finished: Mutex<Vec<(PathBuf, Option<Upload>)>>,
    /// Earlier files that these take the place of, whatever their names are.
    pub(super) retired: Vec<PathBuf>,
    /// What compares the rows with those of the files that stay, if any of those may have them.
    pub(super) watch: OnceLock<Watch>,
    /// Whether the folder gets the empty file by which Hadoop and Spark know that it is complete.
    pub(crate) marks_success: bool,
    pub(super) monitor: Monitor,
}

impl Staging {
    /// Stages one file, and returns its name too.
    pub(crate) fn file(
        place: &Place,
        supersedes: Supersedes,
        permission: Permission,
        monitor: &Monitor,
    ) -> Result<(Self, PathBuf)> {
        // A link that the user names stands for its file, as it does for `cp`.
        let real =
            place.path.canonicalize().ok().filter(|_| place.store.is_none() && place.path.is_symlink());
        let place = real.map_or(place.clone(), |real| place.with_path(real));
        let name =
            place.path.file_name().ok_or_else(|| place.fault(Error::usage("this is not a file's name")))?;
        Ok((Self::new(&place.parent(), &[name.into()], supersedes, permission, monitor)?, name.into()))
    }

    /// Stages files in `folder`. What the rule refuses for the `expected` names is refused now, before
    /// any work is done. The commit asks again, for the names that were written.
    pub(crate) fn new(
        folder: &Place,
        expected: &[PathBuf],
        supersedes: Supersedes,
        permission: Permission,
        monitor: &Monitor,
    ) -> Result<Self> {
        if folder.store.as_ref().is_some_and(|store| !store.is_bucket()) {
            return Err(folder.fault(Error::usage("a web server cannot be written to")));
        }
        let mut staging = Self::empty(folder, None, monitor);
        staging.supersedes = supersedes;
        staging.permission = permission;
        for arrivals in staging.by_folder(expected.iter().map(PathBuf::as_path)).values() {
            staging.permission.judge(arrivals, supersedes, monitor)?;
        }
        if folder.store.is_none() {
            let nearest = folder.path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
            let fault = |error: io::Error| {
                Error::io(error.kind(), format!("cannot write here: {}", error.kind()))
                    .in_file(nearest.display())
            };
            staging.scratch = Some(Scratch::new_in(nearest).map_err(fault)?);
        }
        Ok(staging)
    }

    pub(super) fn empty(folder: &Place, scratch: Option<Scratch>, monitor: &Monitor) -> Self {
        Self {
            folder: folder.clone(),
            supersedes: Supersedes::Nothing,
            permission: Permission::default(),
            scratch,
            outbox: Arc::default(),
            reserved: Mutex::default(),
            finished: Mutex::default(),
            retired: Vec::new(),
            watch: OnceLock::new(),
            marks_success: false,
            monitor: monitor.clone(),
        }
    }

    /// `names` by their folders, which are relative to the staged one.
    pub(super) fn by_folder<'a>(&self, names: impl Iterator<Item = &'a Path>) -> BTreeMap<PathBuf, Arrivals> {
        let mut folders = BTreeMap::new();
        let arrivals_in = |below: &PathBuf| Arrivals {
            folder: if below.as_os_str().is_empty() { self.folder.clone() } else { self.place_of(below) },
            is_behind_link: self.folder.store.is_none()
                && below
                    .ancestors()
                    .any(|path| path != Path::new("") && self.place_of(path).path.is_symlink()),
            names: Vec::new(),
            retired: Vec::new(),
        };
        // The values of an earlier run go even if this one has none.
        if self.supersedes == Supersedes::Values {
            folders.entry(PathBuf::new()).or_insert_with_key(arrivals_in);
        }
        for name in names {
            let below = name.parent().unwrap_or(Path::new("")).to_owned();
            folders
                .entry(below)
                .or_insert_with_key(arrivals_in)
                .names
                .extend(name.file_name().map(Into::into));
        }
        for file in &self.retired {
            let below = file.parent().unwrap_or(Path::new("")).to_owned();
            let arrivals = folders.entry(below).or_insert_with_key(arrivals_in);
            let name = file.file_name().unwrap_or_default().to_owned();
            if !arrivals.names.contains(&name) {
                arrivals.retired.push(name);
            }
        }
        folders
    }

    pub(super) fn finished_names(&self) -> Vec<PathBuf> {
        lock(&self.finished).iter().map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn place_of(&self, name: &Path) -> Place {
        self.folder.with_path(self.folder.path.join(name))
    }

    /// Takes back a file that has been written, with its index.
    pub(crate) fn discard(&self, name: &Path) {
        let index = index_name(name);
        for (name, _) in lock(&self.finished).extract_if(.., |(known, _)| *known == name || *known == index) {
            self.draft().map(|draft| fs::remove_file(draft.join(name)));
        }
    }

    /// For local output, the folder that holds the files until the commit.
    pub(crate) fn draft(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(Scratch::draft)
    }

    /// `None` for local output.
    pub(super) fn begin_upload(&self, name: &Path) -> Result<Option<Upload>> {
        let place = self.place_of(name);
        let begin = |store| {
            Upload::begin(store, &place.path, &self.outbox, &self.monitor).map_err(|error| place.fault(error))
        };
        place.store.as_ref().map(begin).transpose()
    }

    /// Has `fill` write a file.
    pub(crate) fn write<T>(
        &self,
        name: &Path,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
    ) -> Result<T> {
        let place = self.place_of(name);
        let reserved = lock(&self.reserved).remove(name);
        let upload = if reserved.is_some() { reserved } else { self.begin_upload(name)? };
        let (outcome, upload) = match (upload, &self.scratch) {
            (Some(mut upload), _) => {
                let outcome = fill(&mut upload)?;
                upload.send().map_err(|error| place.fault(error))?;
                (outcome, Some(upload))
            }
            (None, scratch) => {
                let scratch = scratch.as_ref().map_or(Path::new(""), Scratch::path);
                let file = place_in_draft(scratch, name).and_then(File::create_new);
                let mut file = LocalFile::new(file.map_err(|error| place.fault(error))?);
                let outcome = fill(&mut file)?;
                file.finish().map_err(|error| place.fault(error))?;
                (outcome, None)
            }
        };
        lock(&self.finished).push((name.to_owned(), upload));
        Ok(outcome)
    }

    /// Waits until all that has been written is in the bucket.
    pub(super) fn settle(&self) -> Result<()> {
        for (name, upload) in &mut *lock(&self.finished) {
            upload
                .iter_mut()
                .try_for_each(Upload::settle)
                .map_err(|error| self.place_of(name).fault(error))?;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Each upload that is dropped takes a request.
        let finished = lock(&self.finished).drain(..).filter_map(|(_, upload)| upload).collect::<Vec<_>>();
        let mut uploads: Vec<_> =
            lock(&self.reserved).drain().map(|(_, upload)| upload).chain(finished).collect();
        uploads.iter_mut().for_each(Upload::stop);
        let abort = |upload| {
            drop(upload);
            Ok(())
        };
        parallel::consume(uploads, self.folder.threads(), abort).ok();
    }
}
