//! Whether a path still leads to the file that was listed.

use std::fs::Metadata;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// What the file system says of a local file or folder at one moment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// 0 where the system has none.
    pub(crate) inode: u64,
    /// An inode's number is soon given to another file.
    created: Option<SystemTime>,
    pub(super) modified: Option<SystemTime>,
    size: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        // A time before 1970 cannot be sent to another process.
        let known =
            |time: std::io::Result<SystemTime>| time.ok().filter(|time| *time >= SystemTime::UNIX_EPOCH);
        Self {
            inode,
            created: known(metadata.created()),
            modified: known(metadata.modified()),
            size: metadata.len(),
        }
    }

    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.created) == (other.inode, other.created)
    }

    /// A file that has only grown is not replaced. Nor is one that has only another inode: a mounted
    /// bucket numbers its files anew whenever it has forgotten them.
    pub(super) fn is_replaced_by(&self, now: &Self) -> bool {
        !self.is_same_file(now) && self.has_changed(now)
    }

    pub(super) fn has_changed(&self, now: &Self) -> bool {
        (self.modified, self.size) != (now.modified, now.size)
    }
}
