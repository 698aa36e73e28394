//! Where an entry is while it is written, and who may read it afterwards.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::store::{Place, Upload};
use crate::{Error, Monitor, Result};

const PREFIX: &str = ".tfcache-";
const SUFFIX: &str = ".partial";
/// An empty draft may be one whose writer is about to lock it, unless it is this old.
const TIME_TO_LOCK: Duration = Duration::from_secs(60);

/// Dropping it removes what has been written.
pub(super) struct Staged {
    place: Place,
    draft: Draft,
}

enum Draft {
    /// It is locked for as long as its writer lives.
    Local(NamedTempFile),
    Remote(Box<Upload>),
}

impl Staged {
    pub(super) fn begin(place: &Place, monitor: &Monitor) -> Result<Self> {
        let folder = place.parent();
        let draft = match &place.store {
            Some(store) => Upload::begin(store, &place.path, &Arc::default(), monitor)
                .map(|upload| Draft::Remote(Box::new(upload))),
            None => local_draft(folder.local_path()).map(Draft::Local).map_err(Error::from),
        };
        Ok(Self { draft: draft.map_err(|error| folder.fault(error))?, place: place.clone() })
    }

    pub(super) fn writer(&mut self) -> &mut dyn Write {
        match &mut self.draft {
            Draft::Local(file) => file.as_file_mut(),
            Draft::Remote(upload) => upload,
        }
    }

    pub(super) fn fault(&self, error: io::Error) -> Error {
        self.place.fault(error)
    }

    /// Nothing is synced: an entry that a crash has torn fails its checksums.
    pub(super) fn commit(self) -> Result<()> {
        let committed = match self.draft {
            Draft::Local(file) => {
                file.persist(&self.place.path).map(drop).map_err(|failed| failed.error.into())
            }
            Draft::Remote(mut upload) => upload.send().and_then(|()| upload.complete()),
        };
        committed.map_err(|error| self.place.fault(error))
    }
}

/// A file that only this user can read, unless the cache is a group's.
fn local_draft(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let draft = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).tempfile_in(folder)?;
    // Where there are no locks, a sweep cannot take one either, and so leaves the draft alone.
    draft.as_file().lock().ok();
    #[cfg(unix)]
    if let Some(group) = super::sharing::share_folder(folder) {
        super::sharing::share_file(draft.as_file(), group);
    }
    Ok(draft)
}

/// Removes the drafts that killed runs have left in a local `folder`.
pub(super) fn sweep(folder: &Path) {
    for found in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_draft =
            found.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        if is_draft && is_abandoned(&found.path()).unwrap_or(false) {
            fs::remove_file(found.path()).ok();
        }
    }
}

fn is_abandoned(draft: &Path) -> io::Result<bool> {
    let metadata = draft.symlink_metadata()?;
    let was_locked = metadata.len() > 0 || metadata.modified()?.elapsed().is_ok_and(|age| age > TIME_TO_LOCK);
    Ok(metadata.is_file() && was_locked && File::options().write(true).open(draft)?.try_lock().is_ok())
}
