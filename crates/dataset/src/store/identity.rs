//! Whether a file is still the one that was found. Whatever remembers something of a file asks its [`FileIdentity`].

pub(super) mod stored;

use std::fs::{File, Metadata};
use std::hash::Hasher;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::names::is_named_like_log;
use super::{InputFile, Location, read_at};
use crate::{Error, Result};

/// How much of each end of a file tells growth from rewriting.
const END_BYTES: u64 = 4096;

/// One version of one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileIdentity {
    place: PathBuf,
    size: u64,
    version: Version,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Version {
    Local(Stamp),
    /// The store's ETag. Every request for the object names it, so the store refuses to give another version.
    Remote(String),
    /// A pipe, or an object of a server that names no versions.
    Unknown,
}

/// What the file system says of a local file or folder at one moment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// 0 where the system has none.
    pub(crate) inode: u64,
    /// An inode's number is soon given to another file.
    created: Option<SystemTime>,
    pub(super) modified: Option<SystemTime>,
    /// The inode's change time in seconds and nanoseconds, which a writer cannot set back as it can `modified`.
    changed: (i64, i64),
    /// The mode, owner, group and number of links. Altering one moves `changed` too, and leaves the content alone.
    attributes: [u64; 4],
}

/// What has happened to a file between two looks at it.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    None,
    /// It is longer, and no other file has taken its place.
    Grown,
    Other,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        // A time before 1970 cannot be sent to another process.
        let known = |time: io::Result<SystemTime>| time.ok().filter(|time| *time >= SystemTime::UNIX_EPOCH);
        let portable = Self {
            inode: 0,
            created: known(metadata.created()),
            modified: known(metadata.modified()),
            changed: (0, 0),
            attributes: [0; 4],
        };
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            Self {
                inode: metadata.ino(),
                changed: (metadata.ctime(), metadata.ctime_nsec()),
                attributes: [
                    metadata.mode().into(),
                    metadata.uid().into(),
                    metadata.gid().into(),
                    metadata.nlink(),
                ],
                ..portable
            }
        }
        #[cfg(not(unix))]
        portable
    }

    fn is_same_inode(&self, other: &Self) -> bool {
        self.inode == other.inode && self.created == other.created
    }

    /// Another inode alone is no sign of writing: a mounted bucket numbers its files anew when it has forgotten them.
    fn was_written_before(&self, now: &Self) -> bool {
        let has_other_attributes = self.is_same_inode(now) && self.attributes != now.attributes;
        self.modified != now.modified || (self.changed != now.changed && !has_other_attributes)
    }
}

impl FileIdentity {
    /// Whether `now` is this file, with the same content.
    pub fn is_same(&self, now: &Self) -> bool {
        self.place == now.place && self.change_until(now) == Change::None
    }

    /// Whether `other`, which another machine has found, can be this file or a copy of it.
    pub fn may_be_copied_as(&self, other: &Self) -> bool {
        match self.version {
            Version::Local(_) => self.place.file_name() == other.place.file_name() && self.size == other.size,
            Version::Remote(_) | Version::Unknown => self.is_same(other),
        }
    }

    fn change_until(&self, now: &Self) -> Change {
        match (&self.version, &now.version) {
            (Version::Local(old), Version::Local(new)) if now.size > self.size && old.is_same_inode(new) => {
                Change::Grown
            }
            _ if now.size != self.size => Change::Other,
            (Version::Local(old), Version::Local(new)) if old.was_written_before(new) => Change::Other,
            (Version::Remote(old), Version::Remote(new)) if old != new => Change::Other,
            _ => Change::None,
        }
    }
}

impl InputFile {
    /// The version of the file that was found.
    pub(crate) fn identity(&self) -> FileIdentity {
        let version = match &self.location {
            Location::Remote(_, object) => object.version().map(Version::Remote),
            _ => self.stamp.map(Version::Local),
        };
        FileIdentity {
            place: self.absolute_path().to_owned(),
            size: self.size,
            version: version.unwrap_or(Version::Unknown),
        }
    }

    /// For how long after it was found a write might still leave its identity as it is.
    pub(crate) fn clock_tick(&self) -> Duration {
        let Some(stamp) = self.stamp else { return Duration::ZERO };
        // Some file systems keep their times in steps of two seconds. Others follow the kernel's timer.
        let modified = stamp.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let nanoseconds =
            if cfg!(unix) { stamp.changed.1 } else { modified.map_or(0, |time| time.subsec_nanos().into()) };
        Duration::from_millis(if nanoseconds == 0 { 2020 } else { 20 })
    }

    /// Opens a local file for one pass, which gives a true account of a file that has only grown.
    pub(super) fn open_same_or_grown(&self) -> Result<File> {
        let mut file = File::open(self.absolute_path())?;
        let is_as_found = match self.change_until(&file.metadata()?) {
            Change::None if self.digest_of_ends.get().is_some() => true,
            // `cp` writes another file into the same inode, which looks like growth if that is longer.
            Change::None | Change::Grown => {
                let digest = digest_of_ends(&mut file, self.size)?;
                *self.digest_of_ends.get_or_init(|| digest) == digest
            }
            // A log grows by being replaced where rsync keeps a copy of it.
            Change::Other => is_named_like_log(&self.path),
        };
        if !is_as_found {
            let error = Error::io(io::ErrorKind::Other, "the file was replaced while it was being read");
            return Err(error.with_hint("read it again once its writer has finished"));
        }
        Ok(file)
    }

    /// Opens a local file for a reader that has noted its offsets, which any change would make wrong.
    pub(crate) fn open_unchanged(&self) -> Result<File> {
        let file = File::open(self.absolute_path())?;
        self.refuse_change(&file.metadata()?)?;
        Ok(file)
    }

    /// Fails if a local file has changed at all, for a reader that has counted its rows.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        let Location::Local(path) = &self.location else { return Ok(()) };
        let now = path.metadata().map_err(Error::from);
        now.and_then(|now| self.refuse_change(&now)).map_err(|error| error.in_file(self.name()))
    }

    fn refuse_change(&self, now: &Metadata) -> Result<()> {
        if self.change_until(now) == Change::None {
            return Ok(());
        }
        let error = Error::io(io::ErrorKind::Other, "the file has changed since it was opened");
        Err(error.with_hint("open it again once its writer has finished"))
    }

    fn change_until(&self, now: &Metadata) -> Change {
        let found = self.identity();
        let now = FileIdentity { size: now.len(), version: Version::Local(Stamp::of(now)), ..found.clone() };
        match found.change_until(&now) {
            Change::Other if self.is_in_a_copied_folder() && found.may_be_copied_as(&now) => Change::None,
            change => change,
        }
    }

    pub(super) fn stamp_of_folder(&self) -> Option<Stamp> {
        let Location::Local(path) = &self.location else { return None };
        path.parent()?.metadata().ok().as_ref().map(Stamp::of)
    }

    /// An executor may have its own copy of the folder, of whose files the client's stamps say nothing.
    fn is_in_a_copied_folder(&self) -> bool {
        let is_here = |sent: Stamp| self.stamp_of_folder().is_some_and(|here| sent.is_same_inode(&here));
        self.folder_stamp.is_some_and(|sent| !is_here(sent))
    }
}

/// Stands for the first and the last bytes among the first `size` of `file`. The column cache stores it.
fn digest_of_ends(file: &mut File, size: u64) -> io::Result<u64> {
    let mut bytes = vec![0; size.min(END_BYTES) as usize];
    let mut hasher = XxHash64::with_seed(0);
    for offset in [0, size - bytes.len() as u64] {
        read_at(file, offset, &mut bytes)?;
        hasher.write(&bytes);
    }
    Ok(hasher.finish())
}
