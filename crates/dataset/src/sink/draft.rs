//! Holds another library's writer to the rule for output.

use std::path::PathBuf;

use super::{Permission, Staging, Supersedes};
use crate::store::Place;
use crate::{Monitor, Result, lock};

/// A hidden folder whose files are added to a local folder by the commit, and replace nothing there.
pub struct Draft(Staging);

impl Draft {
    /// A draft of new files for `folder`.
    pub fn new(folder: PathBuf, monitor: &Monitor) -> Result<Self> {
        let folder = Place { store: None, path: folder };
        Staging::new(&folder, &[], Supersedes::Nothing, Permission::default(), monitor).map(Self)
    }

    /// Where the writer puts its files.
    pub fn path(&self) -> PathBuf {
        self.0.draft().unwrap_or_default()
    }

    /// Puts in place whatever has been written.
    pub fn commit(self) -> Result<()> {
        let files = self.0.folder.with_path(self.path()).files_below(&|_| true, &self.0.monitor)?;
        *lock(&self.0.finished) = files.into_iter().map(|file| (file.relative, None)).collect();
        self.0.commit()
    }
}
