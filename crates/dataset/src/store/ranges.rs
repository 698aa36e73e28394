//! Parts of files, where a footer or an index says where the data is.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, coalesce_ranges};

use super::remote::ONE_BLOCK_BYTES;
use super::{InputFile, Location, Object, Pass, Store, block_on, requests, shrank};
use crate::{Error, Monitor, Result};

/// A long range takes several connections.
const REQUEST_BYTES: u64 = 2 << 20;
/// Records that are closer than this are fetched together.
const SMALL_GAP: u64 = 16 << 10;

impl InputFile {
    /// The stored bytes of each of `ranges`. A range that is not inside the file is damage.
    pub(crate) fn read_ranges(&self, ranges: &[Range<u64>], monitor: &Monitor) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(Error::damaged("it places data past its own end").in_file(self.name()));
        }
        let parts = match &self.location {
            Location::Remote(..) if self.is_fetched_whole() => {
                let whole = self.read_in_one_go(&(0..self.size), monitor);
                let part =
                    |whole: &Bytes, range: &Range<u64>| whole.slice(range.start as usize..range.end as usize);
                whole.map(|whole| ranges.iter().map(|range| part(&whole, range)).collect())
            }
            Location::Remote(store, object) => {
                let store = store.clone();
                let object = object.clone();
                let ranges = ranges.to_vec();
                monitor.advance(ranges.iter().map(|range| (range.end - range.start) as usize).sum());
                let download = async move {
                    let fetch = |range| download(store.clone(), object.clone(), range);
                    coalesce_ranges(&ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await
                };
                block_on(download, monitor)
            }
            _ => ranges.iter().map(|range| self.read_in_one_go(range, monitor)).collect(),
        };
        parts.map_err(|error| error.in_file(self.name()))
    }

    pub(crate) fn read_range(&self, range: Range<u64>, monitor: &Monitor) -> Result<Bytes> {
        Ok(self.read_ranges(&[range], monitor)?.remove(0))
    }

    /// Whether it is an object so small that a part of it costs as much as all.
    pub(crate) fn is_fetched_whole(&self) -> bool {
        self.is_remote() && self.size <= ONE_BLOCK_BYTES
    }

    /// Whether both are local, and this one was last written before `other`.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        self.stamp.zip(other.stamp).is_some_and(|(own, other)| own.modified < other.modified)
    }

    fn read_in_one_go(&self, range: &Range<u64>, monitor: &Monitor) -> Result<Bytes> {
        let length = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
        if !matches!(self.location, Location::Local(_)) {
            let mut bytes = vec![0; length];
            self.open(range.start, Pass::Final, monitor)?.read_exact(&mut bytes)?;
            return Ok(bytes.into());
        }
        // Only a bare file can be read into memory that has not been cleared first.
        monitor.check_cancelled()?;
        let mut bytes = Vec::with_capacity(length);
        if self.open_local(range.start)?.take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(shrank());
        }
        monitor.advance(length);
        Ok(bytes.into())
    }
}

/// The bytes of ranges of objects, by many requests at once. The ranges of an object come together and in order.
pub(crate) fn read_scattered(wanted: &[(&InputFile, Range<u64>)], monitor: &Monitor) -> Result<Vec<Bytes>> {
    let is_close = |(file, range): &(&InputFile, Range<u64>),
                    (next_file, next): &(&InputFile, Range<u64>)| {
        std::ptr::eq(*file, *next_file) && next.start <= range.end + SMALL_GAP
    };
    let request = |close: &[(&InputFile, Range<u64>)]| {
        let file = close[0].0;
        let range = close[0].1.start..close[close.len() - 1].1.end;
        let Location::Remote(store, object) = &file.location else {
            return Err(Error::usage("this is not an object").in_file(file.name()));
        };
        monitor.advance((range.end - range.start) as usize);
        let name = file.name().to_string();
        let bytes = download(store.clone(), object.clone(), range);
        Ok(async move { bytes.await.map_err(|error| error.in_file(name)) })
    };
    let downloads = wanted.chunk_by(is_close).map(request).collect::<Result<Vec<_>>>()?;
    let fetched: Vec<_> = block_on(stream::iter(downloads).buffered(requests()).try_collect(), monitor)?;
    let mut parts = Vec::with_capacity(wanted.len());
    for (close, bytes) in wanted.chunk_by(is_close).zip(fetched) {
        let within = |offset: u64| (offset - close[0].1.start) as usize;
        parts.extend(close.iter().map(|(_, range)| bytes.slice(within(range.start)..within(range.end))));
    }
    Ok(parts)
}

/// Fills `buffer` from `offset` of a local file, with one call to the system where it has one.
pub(crate) fn read_at(file: &mut File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset);
    #[cfg(not(unix))]
    io::Seek::seek(file, io::SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer))
}

async fn download(store: Store, object: Object, range: Range<u64>) -> Result<Bytes> {
    let starts = range.clone().step_by(REQUEST_BYTES as usize);
    let part = |start: u64| store.clone().read(object.clone(), start..range.end.min(start + REQUEST_BYTES));
    let mut parts = try_join_all(starts.map(part)).await?;
    Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
}
