//! Disks, buckets, web servers and pipes behind one interface: a [`Place`] is listed, and an [`InputFile`] is read.

mod bundle;
mod identity;
mod marker;
pub(crate) mod names;
mod pipe;
mod place;
mod ranges;
mod remote;
mod runtime;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::iter::Fuse;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tfarrow_core::{Compression, Decompressor, container};

pub(crate) use bundle::read_whole;
pub use identity::FileIdentity;
pub(crate) use identity::stored::{StoredIdentity, spell};
pub use marker::MARKER;
pub(crate) use marker::{Listed, unfinished};
pub(crate) use pipe::Pipe;
pub(crate) use place::{BrokenLink, Entries, Place};
pub(crate) use ranges::{read_at, read_scattered};
pub use remote::Prefetch;
pub(crate) use remote::{Commits, Outbox, Store, Upload, requests};
pub(crate) use runtime::{block_on, iterate, runtime};

use self::identity::Stamp;
use self::remote::{Download, Object};
use crate::parallel::{Ahead, Ordered};
use crate::{Error, Monitor, Result};

pub(crate) type ByteStream = Box<dyn Read + Send>;

/// How many local files are asked about at once. On a network's file system the time goes into waiting.
const LOCAL_LOOKS: usize = 16;

/// How many threads take a short look at each of `files`.
pub(crate) fn lookers<'a>(files: impl IntoIterator<Item = &'a InputFile>) -> usize {
    if files.into_iter().any(InputFile::is_remote) { requests() } else { LOCAL_LOOKS }
}

/// One file of an input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// The file as the user would write it, with no secret in it.
    pub(crate) path: PathBuf,
    /// Its path below the folder, or the fixed part of the glob, that named it.
    pub(crate) relative: PathBuf,
    /// 0 for a pipe.
    pub(crate) size: u64,
    pub(crate) location: Location,
    /// What the metadata of its data set says of it, if that lists it.
    pub(crate) listing: Option<Listing>,
    /// The split of its data set that it belongs to, such as `train`.
    pub(crate) split: Option<String>,
    /// For a local file: what was at its path when it was found.
    pub(crate) stamp: Option<Stamp>,
    /// For a local file that was sent to another process: its folder, as the sender saw it.
    pub(crate) folder_stamp: Option<Stamp>,
    /// For a local file that has been opened: what tells whether a longer one has only grown.
    #[serde(skip)]
    pub(crate) digest_of_ends: OnceLock<u64>,
    #[serde(skip)]
    pub(crate) storage: OnceLock<Storage>,
}

/// How a file holds its records, as far as its start shows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Storage {
    pub(crate) compression: Compression,
    pub(crate) format: container::Format,
}

/// What a manifest says of one of its shards.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub(crate) split: String,
    /// The first versions of TFDS do not say.
    pub(crate) records: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Location {
    /// With its absolute path, since a table can outlast a change of the working directory.
    Local(PathBuf),
    Remote(Store, Object),
    /// Small files that a table has [as one](InputFile::bundle).
    Bundle(Vec<InputFile>),
    #[serde(skip)]
    Pipe(Arc<Pipe>),
    /// A part of a table that is not made of files, such as a cache. It has no bytes to open.
    #[serde(skip)]
    Nowhere,
}

/// Whether a file will be read again. Only a pipe cares: it has to keep what it delivers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Preview,
    Final,
}

impl InputFile {
    pub(crate) fn new(path: PathBuf, relative: PathBuf, size: u64, location: Location) -> Self {
        Self {
            path,
            relative,
            size,
            location,
            listing: None,
            split: None,
            stamp: None,
            folder_stamp: None,
            digest_of_ends: OnceLock::new(),
            storage: OnceLock::new(),
        }
    }

    /// How many records its data set's metadata says that it has.
    pub(crate) fn listed_records(&self) -> Option<u64> {
        self.listing.as_ref()?.records
    }

    pub(crate) fn name(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    pub(crate) fn is_local(&self) -> bool {
        self.stored().first().is_some_and(|file| matches!(file.location, Location::Local(_)))
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.stored().first().is_some_and(|file| matches!(file.location, Location::Remote(..)))
    }

    /// Whether it can be opened past its start. Of a server that is known only once it has been asked.
    pub(crate) fn can_seek(&self) -> bool {
        match &self.location {
            Location::Local(_) | Location::Bundle(_) => true,
            Location::Remote(_, object) => object.takes_ranges(),
            Location::Pipe(_) | Location::Nowhere => false,
        }
    }

    /// For a local file, a path that holds in any working directory.
    pub(crate) fn absolute_path(&self) -> &Path {
        match &self.location {
            Location::Local(path) => path,
            _ => &self.path,
        }
    }

    pub(crate) fn place(&self) -> Place {
        match &self.location {
            Location::Remote(store, object) => Place { store: Some(store.clone()), path: object.key.clone() },
            _ => Place { store: None, path: self.path.clone() },
        }
    }

    /// Like [`place`](Self::place), in any working directory.
    pub(crate) fn absolute_place(&self) -> Place {
        match &self.location {
            Location::Local(path) => Place { store: None, path: path.clone() },
            _ => self.place(),
        }
    }

    /// When it was last written, and whether that is known only to the second.
    fn modified(&self) -> Option<(SystemTime, bool)> {
        match &self.location {
            Location::Remote(_, object) => object.modified.map(|time| (time, true)),
            _ => self.stamp?.modified.map(|time| (time, false)),
        }
    }

    pub(crate) fn modified_at(&self) -> Option<SystemTime> {
        self.modified().map(|(time, _)| time)
    }

    /// Whether it is known to have been written after `other`.
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let Some(((own, _), (theirs, is_rough))) = self.modified().zip(other.modified()) else {
            return false;
        };
        own > theirs + Duration::from_secs(is_rough.into())
    }

    pub(crate) fn is_pipe(&self) -> bool {
        matches!(self.location, Location::Pipe(_))
    }

    pub(crate) fn can_be_read_again(&self) -> bool {
        !matches!(&self.location, Location::Pipe(pipe) if pipe.is_spent())
    }

    /// Whether another process can read it with nothing secret from this one.
    pub(crate) fn can_travel(&self) -> bool {
        match &self.location {
            Location::Local(_) => true,
            Location::Remote(store, _) => store.can_travel(),
            Location::Bundle(members) => members.iter().all(Self::can_travel),
            Location::Pipe(_) | Location::Nowhere => false,
        }
    }

    /// This file, as it is sent to another process.
    pub(crate) fn for_travel(&self) -> Self {
        let location = match &self.location {
            Location::Remote(store, object) => Location::Remote(store.clone(), object.for_travel()),
            Location::Bundle(members) => Location::Bundle(members.iter().map(Self::for_travel).collect()),
            other => other.clone(),
        };
        Self { location, folder_stamp: self.stamp_of_folder(), ..self.clone() }
    }

    /// The stored bytes from `offset` on.
    pub(crate) fn open(&self, offset: u64, pass: Pass, monitor: &Monitor) -> Result<ByteStream> {
        self.open_range(offset..u64::MAX, pass, monitor)
    }

    /// For a reader that will stop near the end of `range`. It may go on, but nothing past it is fetched ahead.
    pub(crate) fn open_range(&self, range: Range<u64>, pass: Pass, monitor: &Monitor) -> Result<ByteStream> {
        let offset = range.start;
        let bytes: ByteStream = match &self.location {
            Location::Local(_) => {
                Box::new(self.open_local(offset).map_err(|error| error.in_file(self.name()))?)
            }
            Location::Remote(store, object) => Box::new(Download::new(store, object, range, monitor)?),
            Location::Pipe(pipe) => Box::new(pipe.reader(pass)),
            Location::Bundle(_) | Location::Nowhere => {
                return Err(Error::usage("this is not a file").in_file(self.name()));
            }
        };
        Ok(Box::new(Watched { bytes, owed: self.size.saturating_sub(offset), monitor: monitor.clone() }))
    }

    fn open_local(&self, offset: u64) -> Result<File> {
        let mut file = self.open_same_or_grown()?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    /// The format that its name stands for.
    pub(crate) fn named_format(&self) -> container::Format {
        names::Name::of(&self.path).container().unwrap_or(container::Format::TfRecord)
    }

    /// Looks at its start, once.
    pub(crate) fn storage(&self, monitor: &Monitor) -> Result<Storage> {
        if let Some(known) = self.storage.get() {
            return Ok(*known);
        }
        let bytes = self.decompress_start(0, Pass::Preview, monitor)?;
        let mut head = Vec::new();
        let compression = bytes.compression();
        match bytes.take(container::HEAD as u64).read_to_end(&mut head) {
            // A broken codec is damage, which the reader of the records will locate.
            Err(error) if compression == Compression::None => {
                return Err(Error::from(error).in_file(self.name()));
            }
            _ => {}
        }
        let format = container::format_of(&head, self.named_format());
        Ok(*self.storage.get_or_init(|| Storage { compression, format }))
    }

    /// The uncompressed bytes.
    pub(crate) fn decompress(&self, pass: Pass, monitor: &Monitor) -> Result<Decompressor<ByteStream>> {
        self.decompress_start(u64::MAX, pass, monitor)
    }

    /// Like [`decompress`](Self::decompress), for a reader that will stop after about `bytes`.
    pub(crate) fn decompress_start(
        &self,
        bytes: u64,
        pass: Pass,
        monitor: &Monitor,
    ) -> Result<Decompressor<ByteStream>> {
        Decompressor::new(self.open_range(0..bytes, pass, monitor)?)
            .map_err(|error| Error::from(error).in_file(self.name()))
    }
}

pub(crate) fn total_size<'a>(files: impl IntoIterator<Item = &'a Arc<InputFile>>) -> u64 {
    files.into_iter().map(|file| file.size).sum()
}

/// Whether the files can all be read once more, rather than risk a wrong schema that cannot be put right.
pub(crate) fn is_small(files: &[Arc<InputFile>]) -> bool {
    total_size(files) <= 1 << 30 && !files.iter().any(|file| file.is_pipe())
}

fn shrank() -> Error {
    Error::io(io::ErrorKind::UnexpectedEof, "the file shrank while it was being read")
}

/// Reports progress, obeys cancellation, and notices a file that ends before its listed size.
struct Watched {
    bytes: ByteStream,
    owed: u64,
    monitor: Monitor,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.monitor.check_cancelled()?;
        let count = self.bytes.read(buffer)?;
        if count == 0 && self.owed > 0 && !buffer.is_empty() {
            return Err(shrank().into());
        }
        self.owed = self.owed.saturating_sub(count as u64);
        self.monitor.advance(count);
        Ok(count)
    }
}

/// Reads chunks that another thread makes.
struct ChunkReader<I> {
    /// A reader may be asked again after its end, which a channel may not.
    chunks: Fuse<I>,
    current: Bytes,
}

impl<I: Iterator> ChunkReader<I> {
    fn new(chunks: I) -> Self {
        Self { chunks: chunks.fuse(), current: Bytes::new() }
    }
}

impl<I: Iterator<Item = io::Result<Bytes>>> Read for ChunkReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            match self.chunks.next() {
                Some(chunk) => self.current = chunk?,
                None => return Ok(0),
            }
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// Reads `source` on a thread of its own, a little ahead of the caller.
pub(crate) fn read_ahead(source: impl Read + Send + 'static, monitor: &Monitor) -> ByteStream {
    const CHUNK: u64 = 256 << 10;
    let ahead = Ahead { threads: 1, job_bytes: 8 * CHUNK, item_bytes: CHUNK, weigh: |_| CHUNK };
    let chunks = Ordered::new([source].into_iter(), ahead, monitor, |mut source| {
        std::iter::from_fn(move || {
            let mut chunk = vec![0; CHUNK as usize];
            // The source's errors travel as items, so that a codec's fault arrives as what it is.
            match source.read(&mut chunk) {
                Ok(0) => None,
                read => Some(Ok(read.map(|count| Bytes::from(chunk).slice(..count)))),
            }
        })
    });
    Box::new(ChunkReader::new(chunks.flatten().map(|chunk| chunk?)))
}
