//! Parts of a file, for the formats whose footer says where their data is.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectStore, coalesce_ranges};

use super::{InputFile, Location, Object, Pass, block_on, key};
use crate::{Error, Monitor, Result};

/// A store limits the time of each request, so a long range takes several.
const REQUEST_BYTES: u64 = 8 << 20;
const REQUESTS_IN_FLIGHT: usize = 4;

impl InputFile {
    /// The stored bytes of each of `ranges`. A range that is not inside the file is damage.
    pub(crate) fn read_ranges(&self, ranges: &[Range<u64>], monitor: &Monitor) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            return Err(Error::damaged("it places data past its own end").in_file(self.name()));
        }
        let parts = match &self.location {
            Location::Remote(store, object) => {
                let (client, key) = (store.client()?, key(&object.key)?);
                let (object, ranges) = (object.clone(), ranges.to_vec());
                monitor.advance(ranges.iter().map(|range| (range.end - range.start) as usize).sum());
                let download = async move {
                    let fetch = |range| download(Arc::clone(&client), key.clone(), object.clone(), range);
                    coalesce_ranges(&ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await
                };
                block_on(download, monitor)
            }
            _ => ranges.iter().map(|range| self.read_local_range(range, monitor)).collect(),
        };
        parts.map_err(|error| error.in_file(self.name()))
    }

    pub(crate) fn read_range(&self, range: Range<u64>, monitor: &Monitor) -> Result<Bytes> {
        Ok(self.read_ranges(&[range], monitor)?.remove(0))
    }

    fn read_local_range(&self, range: &Range<u64>, monitor: &Monitor) -> Result<Bytes> {
        let mut bytes = vec![0; usize::try_from(range.end - range.start).map_err(io::Error::other)?];
        self.open(range.start, Pass::Final, monitor)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// `range` of the version of `object` that was listed.
async fn download(
    client: Arc<dyn ObjectStore>,
    key: Key,
    object: Object,
    range: Range<u64>,
) -> object_store::Result<Bytes> {
    // Web servers give weak tags, which match nothing.
    let version = object.e_tag.filter(|tag| !tag.starts_with("W/"));
    let requests = range.clone().step_by(REQUEST_BYTES as usize).map(move |start| {
        let part = start..range.end.min(start + REQUEST_BYTES);
        let options = GetOptions::new().with_range(Some(part)).with_if_match(version.clone());
        let (client, key) = (Arc::clone(&client), key.clone());
        async move { client.get_opts(&key, options).await?.bytes().await }
    });
    let mut parts: Vec<_> = stream::iter(requests).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
    Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
}
