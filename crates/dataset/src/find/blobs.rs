//! The files of `read_blob`: all that are named or matched, whatever they hold.

use std::io;
use std::path::Path;

use super::pattern::Glob;
use crate::store::{Commits, InputFile, Place};
use crate::{Error, Monitor, ReadOptions, Result};

/// In the order of `inputs`, and for each in the order of the paths. A file that is named twice is there twice.
pub(crate) fn list(
    inputs: &[impl AsRef<Path>],
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<Vec<InputFile>> {
    let mut commits = Commits::default();
    let mut files = Vec::new();
    for input in inputs {
        let mut place = Place::parse(input.as_ref(), options)?;
        if let Some(store) = &place.store {
            place.store = Some(commits.pin(store, monitor).map_err(|error| place.fault(error))?);
        }
        files.extend(list_place(&place, monitor)?);
    }
    Ok(files)
}

fn list_place(place: &Place, monitor: &Monitor) -> Result<Vec<InputFile>> {
    let glob = Glob::parse(&place.path, place.store.is_none()).map_err(|error| place.fault(error))?;
    let is_glob = glob.is_some();
    match place.file(monitor) {
        Ok(Some(file)) if !place.is_folder_mark(&file, monitor)? => return Ok(vec![file]),
        Err(error) if !is_glob || !error.is_forbidden() => return Err(error),
        _ => {}
    }
    let mut files = match glob.map(Glob::with_dotted_names) {
        Some(glob) => {
            let folder = place.with_path(&glob.root);
            let entries =
                folder.entries_below(&glob.fixed_starts(), &|path| glob.may_match(path), monitor)?;
            let broken = entries.broken_links.into_iter().find(|link| glob.matches(&link.relative));
            if let Some(error) = entries.vanished.or(broken.map(|link| link.error)) {
                return Err(error);
            }
            entries.files.into_iter().filter(|file| glob.matches(&file.relative)).collect()
        }
        None => place.files_below(&|_| true, monitor)?,
    };
    if files.is_empty() {
        let error = |message| place.fault(Error::io(io::ErrorKind::NotFound, message));
        if !is_glob {
            return Err(error("no such file"));
        }
        monitor.warn(error("no file matches").to_string());
    }
    files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(files)
}
