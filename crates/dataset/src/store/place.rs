//! A local path or a place in an object store, and what is there.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::names::{is_hidden, starts_with};
use super::remote::{SMALL_FILE, with_slashes};
use super::{InputFile, Location, Object, Stamp, Store, requests};
use crate::common::error::redact;
use crate::{Error, Monitor, ReadOptions, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    /// `None` for the local file system.
    pub(crate) store: Option<Store>,
    /// A local path, or the key in the store.
    pub(crate) path: PathBuf,
}

/// What lies below a folder.
#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) files: Vec<InputFile>,
    pub(crate) broken_links: Vec<BrokenLink>,
    /// For a file that was removed during the listing. A reader would lack its rows; a writer need not care.
    pub(crate) vanished: Option<Error>,
}

/// A symbolic link that leads nowhere.
pub(crate) struct BrokenLink {
    pub(crate) relative: PathBuf,
    pub(crate) error: Error,
}

/// `s3://bucket` for `s3:/bucket`, which as an output would become a local folder named `s3:`.
fn with_second_slash(text: &str) -> Option<String> {
    const SCHEMES: [&str; 10] = ["abfs", "abfss", "az", "gcs", "gs", "hf", "http", "https", "s3", "s3a"];
    let (scheme, rest) = text.split_once(":/")?;
    SCHEMES.contains(&scheme.to_ascii_lowercase().as_str()).then(|| format!("{scheme}://{rest}"))
}

impl Place {
    pub(crate) fn parse(text: &Path, options: &ReadOptions) -> Result<Self> {
        let local = |path: PathBuf| Ok(Self { store: None, path });
        if text.exists() {
            return local(text.to_owned());
        }
        if let (Ok(below), Some(home)) = (text.strip_prefix("~"), std::env::home_dir()) {
            return local(home.join(below));
        }
        // The caller may have joined a name to a URL as to a path.
        let url = text.to_str().map(with_slashes);
        match url.as_deref().and_then(|url| url.split_once("://")) {
            Some(("file", path)) => {
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
                local(if cfg!(windows) { from_drive(&path) } else { &*path }.into())
            }
            Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                let (store, key) = Store::parse(&scheme.to_ascii_lowercase(), rest, options)?;
                Ok(Self { store: Some(store), path: key.into() })
            }
            _ => match url.as_deref().and_then(with_second_slash) {
                Some(url) => Err(Error::usage(format!(
                    "{} is no URL: it lacks a slash",
                    redact(&text.to_string_lossy())
                ))
                .with_hint(format!(
                    "write {}. Python's `pathlib` drops that slash, so give a URL as text",
                    redact(&url)
                ))),
                None => local(text.to_owned()),
            },
        }
    }

    /// The place of an output. `anonymous` does not apply to it.
    pub(crate) fn parse_output(text: &Path, options: &ReadOptions) -> Result<Self> {
        Self::parse(text, options).map(Self::for_writing)
    }

    pub(crate) fn for_writing(self) -> Self {
        Self { store: self.store.as_ref().map(Store::for_writing), ..self }
    }

    /// How many threads ask about files here, or change them. On a disk, changes to one folder take turns anyway.
    pub(crate) fn threads(&self) -> usize {
        if self.store.is_some() { requests() } else { 1 }
    }

    pub(crate) fn with_path(&self, path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        match &self.store {
            Some(store) => {
                Self { store: Some(store.clone()), path: with_slashes(&path.to_string_lossy()).into() }
            }
            None => Self { store: None, path },
        }
    }

    /// The place of `relative` below this folder.
    pub(crate) fn join(&self, relative: impl AsRef<Path>) -> Self {
        self.with_path(self.path.join(relative))
    }

    pub(crate) fn parent(&self) -> Self {
        self.with_path(self.path.parent().unwrap_or(Path::new("")))
    }

    /// The same for every local path that leads here: absolute, and with no link as far as it exists.
    pub(crate) fn real(&self) -> Self {
        if self.store.is_some() {
            return self.with_path(self.path.components().as_path());
        }
        let absolute = std::path::absolute(self.local_path()).unwrap_or_else(|_| self.path.clone());
        let real = absolute.ancestors().find_map(|start| {
            let rest = absolute.strip_prefix(start).ok()?;
            Some(start.canonicalize().ok()?.iter().chain(rest).collect::<PathBuf>())
        });
        self.with_path(real.unwrap_or(absolute))
    }

    /// The place as the user would write it, with no secret in it.
    pub(crate) fn shown(&self) -> PathBuf {
        match &self.store {
            Some(store) => store.show(&self.path),
            None => self.path.clone(),
        }
    }

    pub(crate) fn fault(&self, error: impl Into<Error>) -> Error {
        error.into().in_file(self.shown().display())
    }

    /// The local path, with `.` for the empty one.
    pub(crate) fn local_path(&self) -> &Path {
        if self.path.as_os_str().is_empty() { Path::new(".") } else { &self.path }
    }

    /// The ordinary file that is here, if one is.
    pub(crate) fn file(&self, monitor: &Monitor) -> Result<Option<InputFile>> {
        let relative = PathBuf::from(self.path.file_name().unwrap_or_default());
        let Some(store) = &self.store else {
            return match self.path.metadata() {
                Ok(metadata) => Ok(metadata.is_file().then(|| self.local_file(relative, &metadata))),
                Err(error) if is_absent(&error) => Ok(None),
                Err(error) => Err(self.fault(error)),
            };
        };
        let object = store.head(&self.path, monitor).map_err(|error| self.fault(error))?;
        Ok(object.map(|object| remote_file(store, relative, object)))
    }

    /// The content of a file that describes data, if there is one here.
    pub(crate) fn read_small(&self, monitor: &Monitor) -> Result<Option<Vec<u8>>> {
        let content = match &self.store {
            Some(store) => store.fetch(&self.path, monitor).map(|found| found.map(|(content, _)| content)),
            None => self.read_small_local(),
        };
        let content = content.map_err(|error| self.fault(error))?;
        if content.as_ref().is_some_and(|content| content.len() as u64 > SMALL_FILE) {
            return Err(self.fault(Error::query("it is larger than 64 MiB, which is the limit")));
        }
        Ok(content)
    }

    /// It may be a pipe, as from a shell's `<(...)`.
    fn read_small_local(&self) -> Result<Option<Vec<u8>>> {
        let file = match File::open(&self.path) {
            _ if self.path.is_dir() => return Ok(None),
            Err(error) if is_absent(&error) => return Ok(None),
            file => file?,
        };
        let mut content = Vec::new();
        file.take(SMALL_FILE + 1).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// Like [`read_small`](Self::read_small), for a file that nobody has named or seen.
    ///
    /// A store may refuse to say whether it exists. `in_doubt` is told if a listing cannot settle that either.
    pub(crate) fn look_for(
        &self,
        monitor: &Monitor,
        in_doubt: impl FnOnce(Error),
    ) -> Result<Option<Vec<u8>>> {
        let (store, refusal) = match (&self.store, self.read_small(monitor)) {
            (Some(store), Err(error)) if error.is_forbidden() => (store, error),
            (_, content) => return content,
        };
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        match store.names_in(&self.parent().path, &name, monitor) {
            Ok(names) if names.iter().any(|listed| *listed == name) => return Err(refusal),
            Ok(_) => {}
            Err(error) if error.is_forbidden() || store.is_web() => in_doubt(refusal),
            Err(error) => return Err(self.parent().fault(error)),
        }
        Ok(None)
    }

    /// The files below this folder, at any depth. `admit` is asked about each file and folder on
    /// the way, by its relative path. A folder that does not exist has none.
    pub(crate) fn files_below(
        &self,
        admit: &dyn Fn(&Path) -> bool,
        monitor: &Monitor,
    ) -> Result<Vec<InputFile>> {
        let Entries { files, broken_links, vanished } = self.entries_below(&[], admit, monitor)?;
        let fault = vanished.or(broken_links.into_iter().next().map(|link| link.error));
        fault.map_or(Ok(files), Err)
    }

    /// Like [`files_below`](Self::files_below), where a broken link is for the caller to judge.
    /// `starts` has, for each depth, what all the admitted names there begin with.
    pub(crate) fn entries_below(
        &self,
        starts: &[String],
        admit: &dyn Fn(&Path) -> bool,
        monitor: &Monitor,
    ) -> Result<Entries> {
        let Some(store) = &self.store else { return self.local_entries_below(admit, monitor) };
        let objects = store.list(&self.path, starts, admit, monitor).map_err(|error| self.fault(error))?;
        // Azure marks a folder with an empty object of its name.
        let folders: HashSet<_> =
            objects.iter().flat_map(|(relative, _)| relative.ancestors().skip(1)).collect();
        let is_file =
            |(relative, object): &&(PathBuf, Object)| object.size > 0 || !folders.contains(&**relative);
        let file =
            |(relative, object): &(PathBuf, Object)| remote_file(store, relative.clone(), object.clone());
        Ok(Entries { files: objects.iter().filter(is_file).map(file).collect(), ..Entries::default() })
    }

    /// Whether `file`, which is here, is only the empty object with which a bucket marks a folder.
    pub(crate) fn is_folder_mark(&self, file: &InputFile, monitor: &Monitor) -> Result<bool> {
        if file.size > 0 || !self.store.as_ref().is_some_and(Store::is_bucket) {
            return Ok(false);
        }
        match self.files_below(&|_| true, monitor) {
            // Reading an empty file must not need the right to list.
            Err(error) if error.is_forbidden() => Ok(false),
            files => Ok(!files?.is_empty()),
        }
    }

    fn local_entries_below(&self, admit: &dyn Fn(&Path) -> bool, monitor: &Monitor) -> Result<Entries> {
        let root = self.local_path();
        let mut entries = Entries::default();
        if !root.is_dir() {
            return Ok(entries);
        }
        let below = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let walk = WalkDir::new(root).follow_links(true).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| admit(&below(entry.path()))) {
            monitor.check_cancelled()?;
            let error = match entry.and_then(|entry| Ok((below(entry.path()), entry.metadata()?))) {
                Ok((relative, metadata)) if metadata.is_file() => {
                    entries
                        .files
                        .push(self.with_path(self.path.join(&relative)).local_file(relative, &metadata));
                    continue;
                }
                Ok(_) => continue,
                // A link back to a folder above leads to files that are found anyway.
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => error,
            };
            let relative = below(error.path().unwrap_or(root));
            if !admit(&relative) {
                continue;
            }
            let place = self.with_path(self.path.join(&relative));
            let cause = error.into_io_error().unwrap_or(io::ErrorKind::Other.into());
            if place.path.is_symlink() && cause.kind() != io::ErrorKind::PermissionDenied {
                let error = place.fault(Error::io(io::ErrorKind::NotFound, "this link leads nowhere"));
                entries.broken_links.push(BrokenLink { relative, error });
            } else if !is_hidden(&relative) && !starts_with(&relative, b'_') {
                if cause.kind() != io::ErrorKind::NotFound {
                    return Err(place.fault(cause));
                }
                entries.vanished = Some(place.fault(cause));
            }
        }
        Ok(entries)
    }

    fn local_file(&self, relative: PathBuf, metadata: &Metadata) -> InputFile {
        let absolute = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        let file = InputFile::new(self.path.clone(), relative, metadata.len(), Location::Local(absolute));
        InputFile { stamp: Some(Stamp::of(metadata)), ..file }
    }
}

/// The path of `file:///C:/data` on Windows, which starts at the drive.
fn from_drive(path: &str) -> &str {
    match path.as_bytes() {
        [b'/', drive, b':', ..] if drive.is_ascii_alphabetic() => &path[1..],
        _ => path,
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename
    )
}

fn remote_file(store: &Store, relative: PathBuf, object: Object) -> InputFile {
    let path = store.show(&object.key);
    InputFile::new(path, relative, object.size, Location::Remote(store.clone(), object))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_slashes_however_it_was_joined() {
        let parse = |url: &Path| Place::parse(url, &ReadOptions::default()).unwrap();
        for root in ["s3://bucket", "https://host.invalid", "hf://datasets/a/b"] {
            let below = Path::new("k=1").join("part");
            for place in [parse(Path::new(root)).join(&below), parse(&Path::new(root).join(&below))] {
                assert_eq!(place.path.to_str(), Some("k=1/part"));
                assert_eq!(place.shown().to_str(), Some(&*format!("{root}/k=1/part")));
            }
        }
    }

    #[test]
    fn a_file_url_for_windows_starts_at_its_drive() {
        assert_eq!(["/C:/data", "C:/data", "/data"].map(from_drive), ["C:/data", "C:/data", "/data"]);
    }
}
