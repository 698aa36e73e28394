//! The chunks of a file that is being written, as its footer will list them.

use std::io;

use super::codec::{Codec, Compressor, Unpacker};
use super::footer::Entry;
use crate::wire::{self, put_varint};

/// Entries are compressed once they take this many bytes.
const PAGE_BYTES: usize = 64 << 10;
const PAGE_CODEC: Codec = Codec::Zstd(1);

/// By default there is a chunk for each record. So each chunk's start is kept as its distance from the one
/// before, which compresses to a byte or two, and to nothing if the records have one size.
#[derive(Default)]
pub(super) struct Listing {
    compressed_pages: Vec<Vec<u8>>,
    open_page: Vec<u8>,
    last_start: u64,
    chunks: u64,
    records: u64,
}

impl Listing {
    pub(super) fn chunks(&self) -> u64 {
        self.chunks
    }

    /// How many records all the chunks have.
    pub(super) fn records(&self) -> u64 {
        self.records
    }

    pub(super) fn push(&mut self, entry: Entry) -> io::Result<()> {
        for number in [entry.start - self.last_start, entry.unpacked_size, entry.records] {
            put_varint(&mut self.open_page, number);
        }
        self.last_start = entry.start;
        self.chunks += 1;
        self.records += entry.records;
        if self.open_page.len() >= PAGE_BYTES {
            let mut page = Vec::new();
            Compressor::new(PAGE_CODEC)?.pack(&self.open_page, &mut page)?;
            // A copy has none of the spare room that compressing needs.
            self.compressed_pages.push(page.clone());
            self.open_page.clear();
        }
        Ok(())
    }

    /// Gives `visit` all the entries in order, a few thousand at a time.
    pub(super) fn for_each_page(&self, mut visit: impl FnMut(&[Entry]) -> io::Result<()>) -> io::Result<()> {
        let mut start = 0;
        let mut entries = Vec::new();
        let mut visit_page = |mut page: &[u8]| {
            entries.clear();
            let mut next = || wire::varint(&mut page).ok();
            while let (Some(distance), Some(unpacked_size), Some(records)) = (next(), next(), next()) {
                start += distance;
                entries.push(Entry { start, unpacked_size, records });
            }
            visit(&entries)
        };
        let mut unpacker = Unpacker::default();
        let mut page = Vec::new();
        for compressed in &self.compressed_pages {
            let unpacked = unpacker.unpack(PAGE_CODEC, compressed, u64::MAX, &mut page);
            unpacked.map_err(|damage| io::Error::other(damage.to_string()))?;
            visit_page(&page)?;
        }
        visit_page(&self.open_page)
    }
}
