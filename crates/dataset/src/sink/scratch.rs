//! The hidden folder in which local output is written, on the file system of its final place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::TempDir;

const PREFIX: &str = ".tfarrow-";
/// How many random letters and digits follow the prefix.
const RANDOM_CHARACTERS: usize = 6;
/// The extension that the folder has while it is removed.
const GONE: &str = "gone";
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
        loop {
            let folder =
                tempfile::Builder::new().prefix(PREFIX).rand_bytes(RANDOM_CHARACTERS).tempdir_in(parent)?;
            match furnish(folder.path()) {
                // Another run's sweep has taken the bare folder for that of a killed run.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
                Ok(lock) => {
                    LOCKS.fetch_add(usize::from(lock.is_some()), Relaxed);
                    return Ok(Self { folder, lock });
                }
            }
        }
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn draft(&self) -> PathBuf {
        self.path().join(DRAFT)
    }

    /// Removes the scratch folders that killed runs have left beside this one. They can be as large as the output.
    pub(super) fn sweep(&self) {
        let entries = self.path().parent().and_then(|parent| fs::read_dir(parent).ok());
        for entry in entries.into_iter().flatten().flatten() {
            if is_named_as_scratch(&entry.path()) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                remove_if_abandoned(&entry.path()).ok();
            }
        }
    }
}

/// Makes the lock file and the draft in a new scratch folder, and returns the lock if it is held.
fn furnish(folder: &Path) -> io::Result<Option<File>> {
    let mut lock = File::create_new(folder.join(LOCK))?;
    // With no lock the file stays empty, so no other run takes the folder for abandoned.
    let is_locked = LOCKS.load(Relaxed) < MOST_LOCKS && lock.lock().is_ok();
    if is_locked {
        writeln!(lock, "{}", std::process::id())?;
    }
    fs::create_dir(folder.join(DRAFT))?;
    Ok(is_locked.then_some(lock))
}

fn is_named_as_scratch(folder: &Path) -> bool {
    let random = folder.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(PREFIX)).unwrap_or_default();
    random.len() == RANDOM_CHARACTERS
        && random.chars().all(|c| c.is_ascii_alphanumeric())
        && folder.extension().is_none_or(|extension| extension == GONE)
}

/// A run may have been killed at any point: while it made `folder`, worked in it, or removed it.
fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    if folder.extension().is_some() {
        return fs::remove_dir_all(folder);
    }
    let lock = folder.join(LOCK);
    if let Some(found) = lock.symlink_metadata().ok().filter(fs::Metadata::is_file) {
        if found.len() > 0 {
            let is_unlocked = File::options().write(true).open(&lock)?.try_lock().is_ok();
            return if is_unlocked { remove(folder) } else { Ok(()) };
        }
        if !folder.join(DRAFT).exists() {
            fs::remove_file(&lock)?;
        }
    }
    // This fails unless the folder is empty.
    fs::remove_dir(folder)
}

/// Under another name, `folder` gets nothing new from executors that are still at work in it, and a sweep
/// knows it even once its lock file has gone.
fn remove(folder: &Path) -> io::Result<()> {
    let gone = folder.with_extension(GONE);
    fs::rename(folder, &gone)?;
    fs::remove_dir_all(gone)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // NFS and Windows keep a folder that has an open file in it.
        if self.lock.take().is_some() {
            LOCKS.fetch_sub(1, Relaxed);
        }
        remove(self.path()).ok();
    }
}

/// Makes the folders that a file of the draft needs, but never `scratch` again once its owner has removed it.
pub(super) fn place_in_draft(scratch: &Path, name: &Path) -> io::Result<PathBuf> {
    name.iter().try_fold(scratch.join(DRAFT), |folder, part| match fs::create_dir(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(folder.join(part)),
    })
}
