//! Parts of a file, for the formats whose footer says where their data is.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use object_store::{OBJECT_STORE_COALESCE_DEFAULT, coalesce_ranges};

use super::remote::ONE_BLOCK_BYTES;
use super::{InputFile, Location, Object, Pass, Store, block_on};
use crate::{Error, Monitor, Result};

/// A long range takes several connections.
const REQUEST_BYTES: u64 = 2 << 20;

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
                let (store, object, ranges) = (store.clone(), object.clone(), ranges.to_vec());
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

    fn read_in_one_go(&self, range: &Range<u64>, monitor: &Monitor) -> Result<Bytes> {
        let mut bytes = vec![0; usize::try_from(range.end - range.start).map_err(io::Error::other)?];
        self.open(range.start, Pass::Final, monitor)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

async fn download(store: Store, object: Object, range: Range<u64>) -> Result<Bytes> {
    let starts = range.clone().step_by(REQUEST_BYTES as usize);
    let part = |start: u64| store.clone().read(object.clone(), start..range.end.min(start + REQUEST_BYTES));
    let mut parts = try_join_all(starts.map(part)).await?;
    Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
}
