//! The hidden folder in which local output is written, on the file system of its final place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::TempDir;

const PREFIX: &str = ".tfarrow-";
/// The folder in it that is laid out as the output will be.
const DRAFT: &str = "draft";
/// The file in it that its run keeps locked. It is empty until then.
const LOCK: &str = "tfarrow.lock";

/// A lock takes an open file, and `index` has a scratch folder in each folder of its input.
const MOST_LOCKS: usize = 64;
static LOCKS: AtomicUsize = AtomicUsize::new(0);

/// Dropping it removes the folder.
pub(super) struct Scratch {
    folder: TempDir,
    lock: Option<File>,
}

impl Scratch {
    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let mut lock = File::create_new(folder.path().join(LOCK))?;
        // With no lock the file stays empty, so no other run takes the folder for abandoned.
        if LOCKS.load(Relaxed) >= MOST_LOCKS || lock.lock().is_err() {
            return Ok(Self { folder, lock: None });
        }
        writeln!(lock, "{}", std::process::id())?;
        LOCKS.fetch_add(1, Relaxed);
        Ok(Self { folder, lock: Some(lock) })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn draft(&self) -> PathBuf {
        self.path().join(DRAFT)
    }

    /// Removes the scratch folders that killed runs have left beside this one. They can be as large as the output.
    pub(super) fn sweep(&self) {
        let is_abandoned = |folder: &Path| {
            let lock = File::options().write(true).open(folder.join(LOCK));
            lock.is_ok_and(|lock| {
                lock.metadata().is_ok_and(|found| found.len() > 0) && lock.try_lock().is_ok()
            })
        };
        let entries = self.path().parent().and_then(|parent| fs::read_dir(parent).ok());
        for entry in entries.into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && entry.path().join(LOCK).is_file()
                && is_abandoned(&entry.path())
            {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // NFS and Windows keep a folder that has an open file in it.
        if self.lock.take().is_some() {
            LOCKS.fetch_sub(1, Relaxed);
        }
        // Executors may still be at work in it. Under another name it gets nothing new while it is removed.
        let gone = self.path().with_extension("gone");
        fs::rename(self.path(), &gone).and_then(|()| fs::remove_dir_all(gone)).ok();
    }
}

/// Makes the folders that a file of the draft needs, but never `scratch` again once its owner has removed it.
pub(super) fn place_in_draft(scratch: &Path, name: &Path) -> io::Result<PathBuf> {
    name.iter().try_fold(scratch.join(DRAFT), |folder, part| match fs::create_dir(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(folder.join(part)),
    })
}
