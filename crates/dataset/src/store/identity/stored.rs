//! A file's identity as a ledger keeps it. Later releases have to read this, so no name and no digest here may change.

use std::hash::Hasher;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{FileIdentity, Stamp, Version};
use crate::store::{InputFile, Location, Pass};
use crate::{Error, Monitor, Result};

/// How much of each end of a file its digest stands for.
const END_BYTES: u64 = 256 << 10;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredIdentity {
    /// A URL, or an absolute path with no link among its folders.
    pub(crate) path: String,
    pub(crate) size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stat: Option<StoredStamp>,
}

/// A [`Stamp`], with its times in nanoseconds since 1970.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct StoredStamp {
    inode: u64,
    created: Option<u64>,
    modified: Option<u64>,
    changed: (i64, i64),
    attributes: [u64; 4],
}

/// A path as text with `/` between its parts. Bytes that are not text are escaped.
pub(crate) fn spell(path: &Path) -> String {
    match path.to_str() {
        Some(text) if cfg!(windows) => text.replace('\\', "/"),
        Some(text) => text.to_owned(),
        None => path.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
    }
}

impl StoredIdentity {
    pub(crate) fn of_all(files: &[Arc<InputFile>]) -> impl Iterator<Item = Self> {
        // Resolving a path takes a system call for each folder, and the files of a folder come together.
        let mut folder = None;
        let mut real_folder = PathBuf::new();
        files.iter().map(move |file| {
            let FileIdentity { place, size, version } = file.identity();
            let path = match &file.location {
                Location::Local(path) => {
                    if folder != path.parent().map(Path::as_os_str) {
                        folder = path.parent().map(Path::as_os_str);
                        real_folder = file.absolute_place().parent().real().path;
                    }
                    spell(&real_folder.join(path.file_name().unwrap_or_default()))
                }
                _ => spell(&place).replacen("s3a://", "s3://", 1),
            };
            match version {
                Version::Local(stamp) => Self { path, size, etag: None, stat: Some(StoredStamp::of(&stamp)) },
                Version::Remote(etag) => Self { path, size, etag: Some(etag), stat: None },
                Version::Unknown => Self { path, size, etag: None, stat: None },
            }
        })
    }

    /// Whether `now` is this file, with the same content.
    pub(crate) fn is_same(&self, now: &Self) -> bool {
        self.path == now.path && (self == now || self.without_place().is_same(&now.without_place()))
    }

    /// Whether anything but its size would show that the file has changed.
    pub(crate) fn has_version(&self) -> bool {
        self.stat.is_some() || self.etag.is_some()
    }

    fn without_place(&self) -> FileIdentity {
        let version = match (&self.stat, &self.etag) {
            (Some(stat), _) => Version::Local(stat.stamp()),
            (None, Some(etag)) => Version::Remote(etag.clone()),
            (None, None) => Version::Unknown,
        };
        FileIdentity { place: PathBuf::new(), size: self.size, version }
    }

    /// Whether equal digests show that `now` has this content: they cover all of it, or it has only moved.
    pub(crate) fn is_vouched_for_by_digest(&self, now: &Self) -> bool {
        let modified = |identity: &Self| identity.stat.as_ref()?.modified;
        let is_same_inode = self.inode().is_some() && self.inode() == now.inode();
        let is_time_telling = is_same_inode || self.exact_time().is_some();
        let has_same_version = (self.etag.is_some() && self.etag == now.etag)
            || (is_time_telling && modified(self).is_some() && modified(self) == modified(now));
        self.is_covered_by_digest() || (self.path != now.path && has_same_version)
    }

    pub(crate) fn is_covered_by_digest(&self) -> bool {
        self.size <= 2 * END_BYTES
    }

    /// When it was last written, unless that is a whole second, which archives give to many files.
    pub(crate) fn exact_time(&self) -> Option<u64> {
        self.stat.as_ref()?.modified.filter(|nanoseconds| nanoseconds % 1_000_000_000 != 0)
    }

    pub(crate) fn inode(&self) -> Option<u64> {
        self.stat.as_ref().map(|stat| stat.inode).filter(|inode| *inode != 0)
    }

    /// Whether the two are known to have been created at one moment.
    pub(crate) fn was_created_with(&self, other: &Self) -> bool {
        self.creation_time().is_some() && self.creation_time() == other.creation_time()
    }

    pub(crate) fn creation_time(&self) -> Option<u64> {
        self.stat.as_ref()?.created.filter(|time| *time != 0)
    }
}

impl StoredStamp {
    fn of(&Stamp { inode, created, modified, changed, attributes }: &Stamp) -> Self {
        let nanoseconds = |time: Option<SystemTime>| {
            time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
        };
        Self { inode, created: nanoseconds(created), modified: nanoseconds(modified), changed, attributes }
    }

    fn stamp(&self) -> Stamp {
        let &Self { inode, created, modified, changed, attributes } = self;
        let time =
            |nanoseconds: Option<u64>| SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(nanoseconds?));
        Stamp { inode, created: time(created), modified: time(modified), changed, attributes }
    }
}

impl InputFile {
    /// Stands for its first `size` bytes: the XXH64 of both ends of those, with `size` as the seed.
    pub(crate) fn stored_digest(&self, size: u64, monitor: &Monitor) -> Result<String> {
        let mut hasher = XxHash64::with_seed(size);
        for range in ends_of(size) {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let mut stream = self.open_range(range, Pass::Preview, monitor)?;
            stream.read_exact(&mut bytes).map_err(|error| Error::from(error).in_file(self.name()))?;
            hasher.write(&bytes);
        }
        Ok(format!("{:016x}", hasher.finish()))
    }

    /// The [digest](Self::stored_digest) that it would have if it were not compressed. `None` if it is too short.
    pub(crate) fn uncompressed_digest(&self, size: u64, monitor: &Monitor) -> Result<Option<String>> {
        let mut stream = self.decompress(Pass::Preview, monitor)?;
        let mut hasher = XxHash64::with_seed(size);
        let mut position = 0;
        for range in ends_of(size) {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let passed = io::copy(&mut stream.by_ref().take(range.start - position), &mut io::sink());
            match passed.and_then(|_| stream.read_exact(&mut bytes)) {
                Ok(()) => hasher.write(&bytes),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Err(error) => return Err(Error::from(error).in_file(self.name())),
            }
            position = range.end;
        }
        Ok(Some(format!("{:016x}", hasher.finish())))
    }
}

/// The parts of `size` bytes that a digest is made of.
fn ends_of(size: u64) -> impl Iterator<Item = Range<u64>> {
    let ends =
        if size <= 2 * END_BYTES { [0..size, size..size] } else { [0..END_BYTES, size - END_BYTES..size] };
    ends.into_iter().filter(|range| !range.is_empty())
}
