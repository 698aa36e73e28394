//! Objects on their way to a bucket.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use tokio::task::JoinSet;

use super::Store;
use super::remote::{IN_FLIGHT, key};
use super::runtime::{block_on, runtime};
use crate::{Error, Monitor, Result};

/// Stores allow 10,000 parts, and some want them all alike, so this caps an object at 156 GiB.
const PART_BYTES: usize = 16 << 20;

/// The object appears when the process that began the upload completes it. If that one drops it, it
/// is aborted. Any process may send its parts, and a part that is sent again replaces the first.
pub(crate) struct Upload {
    store: Arc<dyn MultipartStore>,
    key: Key,
    pub(crate) id: String,
    is_ours_to_end: bool,
    /// The store's receipt for each part that has arrived, by the part's number.
    pub(crate) parts: BTreeMap<usize, String>,
    sending: JoinSet<object_store::Result<(usize, PartId)>>,
    buffer: Vec<u8>,
    monitor: Monitor,
}

impl Upload {
    pub(crate) fn begin(store: &Store, path: &Path, monitor: &Monitor) -> Result<Self> {
        let mut upload = Self::join(store, path, String::new(), monitor)?;
        let (store, key) = (Arc::clone(&upload.store), upload.key.clone());
        // Not cancellable: an upload that has begun must be known, to be aborted.
        upload.id = block_on(async move { store.create_multipart(&key).await }, &Monitor::default())?;
        upload.is_ours_to_end = true;
        Ok(upload)
    }

    /// Takes up an upload that another process began.
    pub(crate) fn join(store: &Store, path: &Path, id: String, monitor: &Monitor) -> Result<Self> {
        Ok(Self {
            store: store.uploads()?.ok_or_else(|| Error::usage("a web server cannot be written to"))?,
            key: key(path)?,
            id,
            is_ours_to_end: false,
            parts: BTreeMap::new(),
            sending: JoinSet::new(),
            buffer: Vec::new(),
            monitor: monitor.clone(),
        })
    }

    /// Sends the buffer as a part, and waits until no more than `keep` parts are under way.
    fn send(&mut self, keep: usize) -> Result<()> {
        if !self.buffer.is_empty() {
            let (store, key, id) = (Arc::clone(&self.store), self.key.clone(), self.id.clone());
            let (number, part) = (self.parts.len() + self.sending.len(), std::mem::take(&mut self.buffer));
            let put = async move { Ok((number, store.put_part(&key, &id, number, part.into()).await?)) };
            self.sending.spawn_on(put, &runtime()?);
        }
        let mut sending = std::mem::take(&mut self.sending);
        let wait = async move {
            let mut sent = Vec::new();
            while sending.len() > keep {
                sent.extend(sending.join_next().await.transpose().map_err(io::Error::from)?.transpose()?);
            }
            Ok::<_, Error>((sending, sent))
        };
        let (sending, sent) = block_on(wait, &self.monitor)?;
        self.sending = sending;
        self.parts.extend(sent.into_iter().map(|(number, part)| (number, part.content_id)));
        Ok(())
    }

    /// Sends all that has been written. Nothing may be written afterwards.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.send(0)
    }

    pub(crate) fn complete(mut self) -> Result<()> {
        let (store, key, id) = (Arc::clone(&self.store), self.key.clone(), self.id.clone());
        let parts = self.parts.values().map(|receipt| PartId { content_id: receipt.clone() }).collect();
        block_on(async move { store.complete_multipart(&key, &id, parts).await }, &Monitor::default())?;
        self.is_ours_to_end = false;
        Ok(())
    }
}

impl io::Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..count]);
        if self.buffer.len() == PART_BYTES {
            self.send(IN_FLIGHT - 1)?;
        }
        Ok(count)
    }

    /// Parts have a minimum size, so there is nothing to do until the upload is closed.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.abort_all();
        if self.is_ours_to_end {
            let (store, key, id) = (Arc::clone(&self.store), self.key.clone(), self.id.clone());
            block_on(async move { store.abort_multipart(&key, &id).await }, &Monitor::default()).ok();
        }
    }
}
