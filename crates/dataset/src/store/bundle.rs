//! A bundle is a run of small files that stands in a table as one file, with a row for each of them.
//!
//! Batches, threads, tasks and output files are all made for each file of a table, and a picture is too little for any.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::{InputFile, Location, read_at, read_scattered};
use crate::{Error, Monitor, Result};

impl InputFile {
    /// The `members` are all local or all remote, and of one split. Nothing is stored at `path`.
    pub(crate) fn bundle(path: PathBuf, relative: PathBuf, members: Vec<Self>) -> Self {
        let size = members.iter().map(Self::size_in_bundle).sum();
        let split = members.first().and_then(|member| member.split.clone());
        Self { split, ..Self::new(path, relative, size, Location::Bundle(members)) }
    }

    /// The bytes of a bundle are those of its members, end to end. An empty member has an offset of its own too.
    pub(crate) fn size_in_bundle(&self) -> u64 {
        self.size.max(1)
    }

    pub(crate) fn is_bundle(&self) -> bool {
        matches!(self.location, Location::Bundle(_))
    }

    /// The files that really exist: the members of a bundle, or else this one.
    pub(crate) fn stored(&self) -> &[Self] {
        match &self.location {
            Location::Bundle(members) => members,
            _ => std::slice::from_ref(self),
        }
    }
}

/// The contents of `files`, end to end. Objects are fetched by many requests at once.
pub(crate) fn read_whole(files: &[&InputFile], monitor: &Monitor) -> Result<Vec<u8>> {
    let objects: Vec<(&InputFile, Range<u64>)> =
        files.iter().filter(|file| file.is_remote()).map(|file| (*file, 0..file.size)).collect();
    let fetched: Vec<Bytes> =
        if objects.is_empty() { Vec::new() } else { read_scattered(&objects, monitor)? };
    let mut fetched = fetched.into_iter();

    let total: u64 = files.iter().map(|file| file.size).sum();
    let mut contents = vec![0; total as usize];
    let mut rest = &mut contents[..];
    for file in files {
        monitor.check_cancelled()?;
        let content;
        (content, rest) = rest.split_at_mut(file.size as usize);
        let outcome = if file.is_remote() {
            copy_fetched(&fetched.next().unwrap_or_default(), content)
        } else {
            read_local(file, content, monitor)
        };
        outcome.map_err(|error| error.in_file(file.name()))?;
    }
    Ok(contents)
}

fn copy_fetched(fetched: &[u8], content: &mut [u8]) -> Result<()> {
    if fetched.len() != content.len() {
        return Err(Error::damaged("it does not have the size that was listed"));
    }
    content.copy_from_slice(fetched);
    Ok(())
}

fn read_local(file: &InputFile, content: &mut [u8], monitor: &Monitor) -> Result<()> {
    read_at(&mut file.open_unchanged()?, 0, content)?;
    monitor.advance(content.len());
    Ok(())
}
