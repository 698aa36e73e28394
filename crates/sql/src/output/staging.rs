//! Holds output where nobody takes it for finished, until all of it is there.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tempfile::{TempDir, TempPath};

use crate::files::{InputFile, Place, Source, Upload};
use crate::{Error, Monitor, Result, lock, parallel};

const DRAFT: &str = "draft";
/// The empty file by which Hadoop and Spark know that a folder is complete.
const SUCCESS: &str = "_SUCCESS";
/// How many uploads are begun or ended at once. The time goes into waiting, not computing.
pub(super) const REQUESTS: usize = 32;

/// The files of one output. Dropping it discards them.
pub(crate) struct Staging {
    folder: Place,
    /// What an earlier run left, which this one replaces or removes.
    earlier: Vec<InputFile>,
    /// For local output: a hidden folder on the same file system, with a draft of `folder` in it.
    pub(super) scratch: Option<TempDir>,
    /// Uploads that have been begun for files that are not written yet.
    pub(super) reserved: Mutex<HashMap<PathBuf, Upload>>,
    /// The name of each finished file, with its upload if it is for a bucket.
    pub(super) finished: Mutex<Vec<(PathBuf, Option<Upload>)>>,
    pub(super) monitor: Monitor,
}

/// A file's identity, through links and other spellings.
fn identity(file: &InputFile) -> PathBuf {
    file.is_local()
        .then(|| file.location().canonicalize().ok())
        .flatten()
        .unwrap_or_else(|| file.path.clone())
}

impl Staging {
    /// Stages one file, and returns its name too.
    pub(crate) fn file(
        place: &Place,
        overwrite: bool,
        inputs: &[Arc<InputFile>],
        monitor: &Monitor,
    ) -> Result<(Self, PathBuf)> {
        Self::file_with(place, None, (overwrite, inputs), monitor)
    }

    /// The same, where `companion` gives the path of another file that goes with it.
    pub(super) fn file_with(
        place: &Place,
        companion: Option<fn(&Path) -> PathBuf>,
        rules: (bool, &[Arc<InputFile>]),
        monitor: &Monitor,
    ) -> Result<(Self, PathBuf)> {
        // Writing through a link keeps the link.
        let real =
            place.path.canonicalize().ok().filter(|_| place.store.is_none() && place.path.is_symlink());
        let place = real.map_or(place.clone(), |real| place.with_path(real));
        let name =
            place.path.file_name().ok_or_else(|| place.fault(Error::usage("this is not a file's name")))?;
        let places = [place.clone()].into_iter().chain(companion.map(|of| place.with_path(of(&place.path))));
        let earlier = places.filter_map(|place| place.file(monitor).transpose()).collect::<Result<_>>()?;
        Ok((Self::new(&place.parent(), earlier, rules, monitor)?, name.into()))
    }

    /// Stages files in `folder`. If there are `earlier` ones, that takes `overwrite`, and none
    /// of them may be among the `inputs`.
    pub(crate) fn new(
        folder: &Place,
        earlier: Vec<InputFile>,
        (overwrite, inputs): (bool, &[Arc<InputFile>]),
        monitor: &Monitor,
    ) -> Result<Self> {
        if let Some(first) = earlier.first() {
            let refuse =
                |file: &InputFile, why| Error::io(io::ErrorKind::AlreadyExists, why).in_file(file.name());
            let inputs: HashSet<_> = inputs.iter().map(|input| identity(input)).collect();
            if let Some(input) = earlier.iter().find(|file| inputs.contains(&identity(file))) {
                return Err(
                    refuse(input, "the output would replace this input").with_hint("write somewhere else")
                );
            }
            if !overwrite {
                return Err(refuse(first, "the output already exists").with_hint("`--overwrite` replaces it"));
            }
        }
        let scratch = match &folder.store {
            Some(store) if store.is_web() => {
                return Err(folder.fault(Error::usage("a web server cannot be written to")));
            }
            Some(_) => None,
            None => {
                let nearest = folder.path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
                let scratch = tempfile::Builder::new().prefix(".tfarrow-").tempdir_in(nearest);
                let fault = |error: io::Error| {
                    Error::io(error.kind(), format!("cannot write here: {}", error.kind()))
                };
                Some(scratch.map_err(|error| fault(error).in_file(nearest.display()))?)
            }
        };
        let mut staging = Self::empty(folder, scratch, monitor);
        staging.earlier = earlier;
        Ok(staging)
    }

    pub(super) fn empty(folder: &Place, scratch: Option<TempDir>, monitor: &Monitor) -> Self {
        Self {
            folder: folder.clone(),
            earlier: Vec::new(),
            scratch,
            reserved: Mutex::default(),
            finished: Mutex::default(),
            monitor: monitor.clone(),
        }
    }

    pub(super) fn place_of(&self, name: &Path) -> Place {
        self.folder.with_path(self.folder.path.join(name))
    }

    /// A file with no name. It is beside local output, where there has to be room for the data anyway.
    pub(super) fn spool(&self) -> Result<File> {
        self.scratch
            .as_ref()
            .map_or_else(tempfile::tempfile, tempfile::tempfile_in)
            .map_err(|error| self.folder.fault(error))
    }

    /// Takes back a file that has been written, with those whose names add to its own.
    pub(crate) fn discard(&self, name: &Path) {
        for (name, _) in lock(&self.finished)
            .extract_if(.., |(known, _)| *known == name || known.with_extension("") == name)
        {
            self.draft().map(|draft| fs::remove_file(draft.join(name)));
        }
    }

    pub(super) fn draft(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(|scratch| scratch.path().join(DRAFT))
    }

    /// `None` for local output.
    pub(super) fn begin_upload(&self, name: &Path) -> Result<Option<Upload>> {
        let place = self.place_of(name);
        let begin =
            |store| Upload::begin(store, &place.path, &self.monitor).map_err(|error| place.fault(error));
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
                upload.close().map_err(|error| place.fault(error))?;
                (outcome, Some(upload))
            }
            (None, scratch) => {
                let scratch = scratch.as_ref().map_or(Path::new(""), TempDir::path);
                let file = place_in_draft(scratch, name).and_then(File::create_new);
                (fill(&mut file.map_err(|error| place.fault(error))?)?, None)
            }
        };
        lock(&self.finished).push((name.to_owned(), upload));
        Ok(outcome)
    }

    /// Makes the files appear, and removes what is left of the earlier ones.
    pub(crate) fn commit(self) -> Result<()> {
        self.monitor.check_cancelled()?;
        let finished = std::mem::take(&mut *lock(&self.finished));
        let written: HashSet<_> = finished.iter().map(|(name, _)| name.clone()).collect();
        let folder = self.folder.local_path();
        match self.draft() {
            // A new folder appears in one step.
            Some(draft) if !folder.exists() => {
                let rename = || fs::create_dir_all(&draft).and_then(|()| fs::rename(&draft, folder));
                create_parent(folder).and_then(|()| rename()).map_err(|error| self.folder.fault(error))?;
            }
            Some(draft) => self.move_each(&draft, &written)?,
            None => in_parallel(finished, |(name, upload)| {
                upload.map_or(Ok(()), Upload::complete).map_err(|error| self.place_of(&name).fault(error))
            })?,
        }
        in_parallel(self.earlier.iter().filter(|file| !written.contains(&file.relative)).collect(), remove)
    }

    /// Commits, and has `_SUCCESS` in the folder only while all the files of one run are.
    pub(crate) fn commit_with_marker(self) -> Result<()> {
        self.monitor.check_cancelled()?;
        let marker = self.place_of(SUCCESS.as_ref());
        marker.file(&self.monitor)?.as_ref().map(remove).transpose()?;
        self.commit()?;
        let made = match &marker.store {
            Some(store) => store.touch(&marker.path),
            None => fs::write(&marker.path, []).map_err(Error::from),
        };
        made.map_err(|error| marker.fault(error))
    }

    fn move_each(&self, draft: &Path, names: &HashSet<PathBuf>) -> Result<()> {
        let replaceable: HashSet<_> = self.earlier.iter().map(|file| &file.relative).collect();
        // Whatever can go wrong should do so before the first file has moved.
        for name in names {
            let place = self.place_of(name);
            create_parent(&place.path).map_err(|error| place.fault(error))?;
            if !replaceable.contains(name) && place.path.symlink_metadata().is_ok() {
                return Err(place.fault(io::Error::from(io::ErrorKind::AlreadyExists)));
            }
        }
        for name in names {
            let place = self.place_of(name);
            let file = TempPath::try_from_path(draft.join(name))?;
            let moved = if replaceable.contains(name) {
                file.persist(&place.path)
            } else {
                file.persist_noclobber(&place.path)
            };
            moved.map_err(|failure| place.fault(failure.error))?;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // Executors may still be at work in it. Under another name it gets nothing new while it is removed.
        if let Some(scratch) = &self.scratch {
            let gone = scratch.path().with_extension("gone");
            fs::rename(scratch, &gone).and_then(|()| fs::remove_dir_all(gone)).ok();
        }
        // Each upload that is dropped takes a request.
        let finished = lock(&self.finished).drain(..).filter_map(|(_, upload)| upload).collect::<Vec<_>>();
        let uploads = lock(&self.reserved).drain().map(|(_, upload)| upload).chain(finished).collect();
        let abort = |upload| {
            drop(upload);
            Ok(())
        };
        in_parallel(uploads, abort).ok();
    }
}

fn in_parallel<T: Send>(items: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
    parallel::map(&items, REQUESTS, |item| lock(item).take().map_or(Ok(()), &work)).map(drop)
}

fn remove(file: &InputFile) -> Result<()> {
    let removed = match &file.source {
        Source::Remote(store, object) => store.delete(object),
        _ => fs::remove_file(&file.path).map_err(Error::from),
    };
    removed.map_err(|error| error.in_file(file.name()))
}

/// Makes the folders that a file of the draft needs, but never `scratch` again once its owner has removed it.
pub(super) fn place_in_draft(scratch: &Path, name: &Path) -> io::Result<PathBuf> {
    name.iter().try_fold(scratch.join(DRAFT), |folder, part| match fs::create_dir(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(folder.join(part)),
    })
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
