//! Where a folder's ledger lies, and the lock that makes runs take turns at it.

use std::fs;
use std::io::{self, BufWriter, Read, Write};

use super::format::{Content, Unreadable};
use crate::sink::claim::Claim;
use crate::sink::{Permission, Staging, Supersedes};
use crate::store::{Listed, Pass, Place};
use crate::{Error, ErrorKind, Monitor, Result};

/// The ledger's name inside a folder, and the end of its name beside one.
const NAME: &str = ".tfarrow.ledger";

pub(super) struct Storage {
    place: Place,
    /// `None` only while it is dropped.
    turn: Option<Claim>,
}

impl Storage {
    pub(super) fn exists(folder: &Place, monitor: &Monitor) -> Result<bool> {
        Ok(find(folder, monitor)?.is_some())
    }

    /// Waits for as long as another run has the ledger of `folder`.
    pub(super) fn lock(folder: &Place, monitor: &Monitor) -> Result<Self> {
        if let Some(place) = find(folder, monitor)? {
            return Self::lock_at(place, monitor);
        }
        match beside(folder).map(|place| Self::lock_at(place, monitor)) {
            Some(Err(error)) if is_out_of_reach(&error) => Self::lock_at(folder.join(NAME), monitor),
            Some(locked) => locked,
            None => Self::lock_at(folder.join(NAME), monitor),
        }
    }

    fn lock_at(place: Place, monitor: &Monitor) -> Result<Self> {
        if place.store.is_none() {
            let parent = place.parent();
            fs::create_dir_all(parent.local_path()).map_err(|error| parent.fault(error))?;
        }
        let turn = Claim::take_turn(place.with_path(place.path.with_added_extension("lock")), monitor)?;
        Ok(Self { place, turn: Some(turn) })
    }

    pub(super) fn check_held(&self) -> Result<()> {
        self.turn.as_ref().map_or(Ok(()), Claim::check_held)
    }

    pub(super) fn load(&self, monitor: &Monitor) -> Result<Content> {
        // A power cut can leave a new file empty.
        let Some(file) = self.place.file(monitor)?.filter(|file| file.size > 0) else {
            return Ok(Content::default());
        };
        let mut stored = Vec::new();
        file.open(0, Pass::Final, monitor)?
            .read_to_end(&mut stored)
            .map_err(|error| self.place.fault(error))?;
        Content::parse(&stored).map_err(|unreadable| match unreadable {
            Unreadable::Damaged(why) => self.damaged(why),
            Unreadable::OtherVersion(version) => {
                let message = format!("the ledger has version {version}, which this release cannot read");
                self.place.fault(Error::new(ErrorKind::Data, message)).with_hint("use a later release")
            }
        })
    }

    pub(super) fn damaged(&self, why: String) -> Error {
        self.place
            .fault(Error::new(ErrorKind::Data, format!("the ledger is damaged: {why}")))
            .with_hint("restore it, or delete it: the files of the folder are then compared with the inputs")
    }

    /// Replaces the ledger in one step. Not cancellable, since it records what has been done.
    pub(super) fn save(&self, content: &Content) -> Result<()> {
        self.check_held()?;
        let permission = Permission { overwrite: true, ..Permission::default() };
        let (staging, name) =
            Staging::file(&self.place, Supersedes::Nothing, permission, &Monitor::default())?;
        staging.write(&name, |sink| {
            let mut sink = BufWriter::new(sink);
            let written = serde_json::to_writer(&mut sink, content).map_err(io::Error::from);
            written.and_then(|()| sink.flush()).map_err(|error| self.place.fault(error))
        })?;
        staging.commit()
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // A lock that stays is taken for a killed run's.
        if let Some(turn) = self.turn.take() {
            turn.release(&Listed::default()).ok();
        }
    }
}

fn find(folder: &Place, monitor: &Monitor) -> Result<Option<Place>> {
    for place in [Some(folder.join(NAME)), beside(folder)].into_iter().flatten() {
        match place.file(monitor) {
            Ok(Some(_)) => return Ok(Some(place)),
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// Polars refuses a folder that has any other file in it. `out/day=1` is read as a part of `out`, so its ledger is
/// beside that. There is no such place for the top of a bucket or of a mounted volume.
fn beside(folder: &Place) -> Option<Place> {
    let mut folder = folder.real();
    let mut name = NAME.to_owned();
    loop {
        let own = folder.path.file_name()?.to_str()?.to_owned();
        if is_mount_point(&folder) {
            return None;
        }
        name = format!(".{own}{name}");
        folder = folder.parent();
        if !own.contains('=') {
            return Some(folder.join(name));
        }
    }
}

/// What lies beside a container's volume is gone when the container is.
fn is_mount_point(folder: &Place) -> bool {
    #[cfg(unix)]
    if folder.store.is_none() {
        use std::os::unix::fs::MetadataExt;
        let device = |place: &Place| place.local_path().metadata().ok().map(|found| found.dev());
        return device(folder).is_some_and(|own| Some(own) != device(&folder.parent()));
    }
    false
}

pub(in crate::sink) fn is_out_of_reach(error: &Error) -> bool {
    use io::ErrorKind::{InvalidFilename, PermissionDenied, ReadOnlyFilesystem};
    error.is_forbidden()
        || matches!(error.kind(), ErrorKind::Io(PermissionDenied | ReadOnlyFilesystem | InvalidFilename))
}
