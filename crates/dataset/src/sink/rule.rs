//! The one rule for what a run may replace or remove. Every writer goes through it.
//!
//! A run replaces only the names that it writes, and removes only the other members of their series
//! in the same folders, or what a ledger has retired. Both take `--overwrite`, and neither touches an input or goes through a link.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use tfarrow_bridge::Format;

use super::shard_marks::ShardMark;
use super::{Inputs, extract, index, names};
use crate::find::Series;
use crate::store::names::index_name;
use crate::store::{MARKER, Place};
use crate::{Error, Monitor, Result, parallel};

/// What a run has been allowed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Permission {
    pub(crate) overwrite: bool,
    pub(crate) inputs: Inputs,
}

/// Which earlier files a run's own take the place of, besides those of the same names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Supersedes {
    Nothing,
    /// The index of a file of records, which would lead into the middle of the new records.
    Index,
    /// The other shards of each series in this format, with their indexes.
    Series(Format),
    /// Every file that is named as an extracted value is.
    Values,
}

/// The files that a run writes in one folder.
pub(super) struct Arrivals {
    pub(super) folder: Place,
    /// Whether a link lies between the place that the user named and this folder.
    pub(super) is_behind_link: bool,
    pub(super) names: Vec<OsString>,
    /// Other names, whose files a ledger knows to be an earlier version of these.
    pub(super) retired: Vec<OsString>,
}

/// What becomes of the files that are in a folder already.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) replaced: HashSet<OsString>,
    pub(super) removed: Vec<OsString>,
    /// Files that readers of the folder will take together with the new ones.
    pub(super) neighbours: Vec<OsString>,
}

impl Permission {
    /// Fails unless the run may do all that the verdict says.
    pub(super) fn judge(&self, new: &Arrivals, supersedes: Supersedes, monitor: &Monitor) -> Result<Verdict> {
        let mut verdict = survey(new, supersedes, monitor)?;
        if new.is_behind_link {
            verdict.neighbours.append(&mut verdict.removed);
        }
        for name in &new.retired {
            if !verdict.removed.contains(name) && new.is_taken(name, monitor)? {
                verdict.removed.push(name.clone());
            }
        }
        let replaced = new.names.iter().filter(|name| verdict.replaced.contains(*name));
        let lost: Vec<_> = replaced.chain(&verdict.removed).collect();
        if let Some(input) =
            lost.iter().map(|name| new.place_of(name)).find(|place| self.inputs.contains(place))
        {
            return Err(
                refusal(&input, "the output would replace this input").with_hint("write somewhere else")
            );
        }
        let Some(first) = lost.first() else { return Ok(verdict) };
        let place = new.place_of(first);
        if new.is_behind_link {
            let error = refusal(&place, "the output already exists behind a link, where nothing is replaced");
            return Err(error.with_hint("remove the link, or give the folder that it leads to as the output"));
        }
        match (self.overwrite, verdict.replaced.is_empty()) {
            (true, _) => Ok(verdict),
            (false, false) => Err(refusal(&place, "the output already exists")
                .with_hint("`--overwrite` replaces it, and what it holds now is lost")),
            (false, true) => Err(refusal(&place, "earlier output of the same series already exists")
                .with_hint("`--overwrite` removes it, and what it holds now is lost")),
        }
    }
}

fn refusal(place: &Place, why: &str) -> Error {
    place.fault(Error::occupied(why))
}

impl Arrivals {
    pub(super) fn place_of(&self, name: &OsStr) -> Place {
        self.folder.with_path(self.folder.path.join(name))
    }

    /// Whether there is a file of this name, or a link to one or to nothing. Anything else is in the way.
    fn is_taken(&self, name: &OsStr, monitor: &Monitor) -> Result<bool> {
        let place = self.place_of(name);
        if place.store.is_some() {
            return place.file(monitor).map(|file| file.is_some());
        }
        match place.path.metadata() {
            Ok(found) if found.is_file() => Ok(true),
            Ok(_) => Err(refusal(&place, "a folder or a device has the name of the output")),
            Err(_) => Ok(place.path.is_symlink()),
        }
    }
}

fn survey(new: &Arrivals, supersedes: Supersedes, monitor: &Monitor) -> Result<Verdict> {
    if new.names.iter().any(|name| name == MARKER) {
        return Err(new.folder.marker().fault(Error::usage("this name is tfarrow's own")));
    }
    let taken = |names: &[OsString]| {
        let threads = new.folder.threads();
        let found =
            parallel::map(names, threads, |name| Ok(new.is_taken(name, monitor)?.then(|| name.clone())))?;
        Ok::<Vec<_>, Error>(found.into_iter().flatten().collect())
    };
    // One file needs no listing, which takes long in a large folder and a right of its own in a bucket.
    let present = match supersedes {
        Supersedes::Nothing => taken(&new.names)?,
        Supersedes::Index => {
            let indexes = new.names.iter().map(|name| index_name(name.as_ref()).into_os_string());
            taken(&new.names.iter().cloned().chain(indexes).collect::<Vec<_>>())?
        }
        // A disk may hold a name in another case, or something that is no file.
        _ if new.folder.store.is_none() => [taken(&new.names)?, files_in(&new.folder, monitor)?].concat(),
        _ => files_in(&new.folder, monitor)?,
    };

    let written: HashSet<_> = new.names.iter().map(Path::new).collect();
    let series: HashSet<_> = written.iter().filter_map(|name| Series::of(name)).collect();
    let extensions: HashSet<_> = written.iter().filter_map(|name| name.extension()).collect();
    let is_in_series = |name: &Path| Series::of(name).is_some_and(|own| series.contains(&own));
    let is_superseded = |name: &Path| {
        let indexed = index::records_of(name);
        match supersedes {
            Supersedes::Nothing => false,
            Supersedes::Index => indexed.is_some_and(|records| written.contains(&*records)),
            Supersedes::Series(Format::TfRecord) => {
                is_in_series(name)
                    || indexed.is_some_and(|records| written.contains(&*records) || is_in_series(&records))
            }
            Supersedes::Series(_) => is_in_series(name),
            Supersedes::Values => extract::is_name_of_value(name),
        }
    };
    let shard = new.names.first().map_or(ShardMark::WHOLE, |name| ShardMark::of(name.as_ref()).0);
    let is_alike = |name: &Path| match supersedes {
        // The shards of a data set are meant to be read together.
        _ if shard.is_apart_from(ShardMark::of(name).0) => false,
        _ if name.as_os_str().as_encoded_bytes().starts_with(b".") => false,
        Supersedes::Series(format) if format.holds_records() => {
            names::is_for_records(name) && index::records_of(name).is_none()
        }
        _ => name.extension().is_some_and(|extension| extensions.contains(extension)),
    };

    let mut verdict = Verdict::default();
    for name in present {
        if written.contains(Path::new(&name)) {
            verdict.replaced.insert(name);
        } else if is_superseded(name.as_ref()) {
            verdict.removed.push(name);
        } else if is_alike(name.as_ref()) {
            verdict.neighbours.push(name);
        }
    }
    Ok(verdict)
}

/// The sorted names of the files, and of the links to files, directly in `folder`.
pub(super) fn files_in(folder: &Place, monitor: &Monitor) -> Result<Vec<OsString>> {
    let list = || {
        if let Some(store) = &folder.store {
            return Ok(store.names_in(&folder.path, "", monitor)?.into_iter().map(OsString::from).collect());
        }
        let mut names = Vec::new();
        if folder.local_path().is_dir() {
            for entry in fs::read_dir(folder.local_path())? {
                let entry = entry?;
                if entry.file_type().is_ok_and(|kind| kind.is_file()) || entry.path().is_file() {
                    names.push(entry.file_name());
                }
            }
        }
        Ok::<_, Error>(names)
    };
    let mut names = list().map_err(|error| folder.fault(error))?;
    names.sort();
    Ok(names)
}
