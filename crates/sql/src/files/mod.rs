//! From what the user named to files, and from files to bytes.

mod choose;
mod find;
mod identity;
mod manifest;
mod marker;
mod names;
mod partitions;
mod pattern;
mod pipe;
mod place;
mod ranges;
mod remote;
mod sent;
mod shards;
mod upload;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::iter::Fuse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use object_store::ObjectMeta;
use tfarrow_core::{Compression, Decompressor, RecordReader};

pub(crate) use find::{Finder, Found, Survey};
pub(crate) use manifest::{INFO, Manifest, TEMPLATE, is_description, usual_split};
pub(crate) use marker::{Listed, MARKER, unfinished};
pub(crate) use partitions::{pairs as partition_pairs, partition_columns};
pub(crate) use place::Place;
pub(crate) use remote::{Store, block_on, iterate, key, redact, runtime};
pub(crate) use sent::{SentFile, SentPlace};
pub(crate) use shards::{Series, ShardSpec};
pub(crate) use upload::Upload;

use self::identity::Stamp;
use self::manifest::Listing;
use crate::parallel::Ordered;
use crate::{Error, Monitor, ReadOptions, Result};

pub(crate) type ByteStream = Box<dyn Read + Send>;

/// How many files are asked about at once. The time goes into waiting, not computing.
pub(crate) const REQUESTS: usize = 16;

/// One file of an input.
#[derive(Debug, Clone)]
pub(crate) struct InputFile {
    /// The file as the user would write it, with no secret in it.
    pub(crate) path: PathBuf,
    /// Its path below the folder, or the fixed part of the glob, that named it.
    pub(crate) relative: PathBuf,
    /// 0 for a pipe.
    pub(crate) size: u64,
    pub(crate) source: Source,
    /// What the metadata of its data set says of it, if that lists it.
    pub(crate) listing: Option<Listing>,
    /// For a local file: what was at its path when it was found.
    stamp: Option<Stamp>,
}

#[derive(Debug, Clone)]
pub(crate) enum Source {
    /// With its absolute path, since a table can outlast a change of the working directory.
    Local(PathBuf),
    Remote(Store, ObjectMeta),
    Pipe(Arc<pipe::Pipe>),
    /// A part of a [`Feed`](crate::feed::Feed), which has no bytes to open.
    Feed,
}

/// Whether a file will be read again. Only a pipe cares: it has to keep what it delivers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Preview,
    Final,
}

impl InputFile {
    pub(crate) fn new(path: PathBuf, relative: PathBuf, size: u64, source: Source) -> Self {
        Self { path, relative, size, source, listing: None, stamp: None }
    }

    /// How many records its data set's metadata says that it has.
    pub(crate) fn listed_records(&self) -> Option<u64> {
        self.listing.as_ref()?.records
    }

    pub(crate) fn name(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.source, Source::Local(_))
    }

    /// For a local file, a path that holds in any working directory.
    pub(crate) fn location(&self) -> &Path {
        match &self.source {
            Source::Local(path) => path,
            _ => &self.path,
        }
    }

    pub(crate) fn place(&self) -> Place {
        match &self.source {
            Source::Remote(store, object) => {
                Place { store: Some(store.clone()), path: object.location.as_ref().into() }
            }
            _ => Place { store: None, path: self.path.clone() },
        }
    }

    pub(crate) fn is_pipe(&self) -> bool {
        matches!(self.source, Source::Pipe(_))
    }

    pub(crate) fn can_be_read_again(&self) -> bool {
        !matches!(&self.source, Source::Pipe(pipe) if pipe.is_spent())
    }

    /// The stored bytes. Only a local file can be opened past its start.
    pub(crate) fn open(&self, offset: u64, pass: Pass, monitor: &Monitor) -> Result<ByteStream> {
        let bytes: ByteStream = match &self.source {
            Source::Local(path) => {
                Box::new(self.open_local(path, offset).map_err(|error| error.in_file(self.name()))?)
            }
            Source::Remote(store, object) => Box::new(ChunkReader::new(store.download(object, monitor))),
            Source::Pipe(pipe) => Box::new(pipe.reader(pass)),
            Source::Feed => return Err(Error::usage("this is not a file").in_file(self.name())),
        };
        Ok(Box::new(Watched { bytes, owed: self.size.saturating_sub(offset), monitor: monitor.clone() }))
    }

    fn open_local(&self, path: &Path, offset: u64) -> Result<File> {
        let mut file = File::open(path)?;
        let now = Stamp::of(&file.metadata()?);
        // A log grows by being replaced where rsync keeps a copy of it.
        if self.stamp.is_some_and(|found| found.is_replaced_by(&now)) && !names::is_named_like_log(path) {
            let error = Error::io(io::ErrorKind::Other, "the file was replaced while it was being read");
            return Err(error.with_hint("read it again once its writer has finished"));
        }
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    /// The uncompressed bytes.
    pub(crate) fn decompress(&self, pass: Pass, monitor: &Monitor) -> Result<Decompressor<ByteStream>> {
        Decompressor::new(self.open(0, pass, monitor)?)
            .map_err(|error| Error::from(error).in_file(self.name()))
    }

    /// The records, and how they were compressed.
    pub(crate) fn records(
        &self,
        pass: Pass,
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<(RecordReader<Decompressor<ByteStream>>, Compression)> {
        let bytes = self.decompress(pass, monitor)?;
        let compression = bytes.compression();
        let mut records = RecordReader::new(bytes).with_max_record_size(options.max_record_size);
        records.expect_records(self.listed_records());
        Ok((records, compression))
    }
}

pub(crate) fn total_size<'a>(files: impl IntoIterator<Item = &'a Arc<InputFile>>) -> u64 {
    files.into_iter().map(|file| file.size).sum()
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
            return Err(
                Error::io(io::ErrorKind::UnexpectedEof, "the file shrank while it was being read").into()
            );
        }
        self.owed = self.owed.saturating_sub(count as u64);
        self.monitor.advance(count);
        Ok(count)
    }
}

/// Reads chunks that another thread makes.
struct ChunkReader<I> {
    /// A reader may be asked again after its end, which a download may not.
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
    const CHUNK: usize = 256 << 10;
    let chunks = Ordered::new([source].into_iter(), (1, 8), monitor, |mut source| {
        std::iter::from_fn(move || {
            let mut chunk = vec![0; CHUNK];
            // The source's errors travel as items, so that a codec's fault arrives as what it is.
            match source.read(&mut chunk) {
                Ok(0) => None,
                read => Some(Ok(read.map(|count| Bytes::from(chunk).slice(..count)))),
            }
        })
    });
    Box::new(ChunkReader::new(chunks.flatten().map(|chunk| chunk?)))
}
