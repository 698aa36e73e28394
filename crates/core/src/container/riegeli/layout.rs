//! The headers of blocks and chunks, and the arithmetic of offsets that block headers interrupt.

use std::ops::Range;
use std::sync::LazyLock;

use highway::{HighwayHash, HighwayHasher, Key};

/// A block header stands at every multiple of this.
pub const BLOCK: u64 = 1 << 16;
pub(super) const BLOCK_HEADER: usize = 24;
pub(super) const CHUNK_HEADER: usize = 40;
/// The first block header and the signature chunk.
pub(crate) const SIGNATURE_BYTES: usize = BLOCK_HEADER + CHUNK_HEADER;

/// The types of chunks.
pub(super) const SIGNATURE: u8 = b's';
pub(super) const METADATA: u8 = b'm';
pub(super) const PADDING: u8 = b'p';
pub(super) const SIMPLE: u8 = b'r';
pub(super) const TRANSPOSED: u8 = b't';

/// The hash of bytes that come in parts.
pub(super) struct Hasher(HighwayHasher);

impl Default for Hasher {
    #[inline]
    fn default() -> Self {
        const HALF_KEY: [u64; 2] = [u64::from_le_bytes(*b"Riegeli/"), u64::from_le_bytes(*b"records\n")];
        Self(HighwayHasher::new(Key([HALF_KEY[0], HALF_KEY[1], HALF_KEY[0], HALF_KEY[1]])))
    }
}

impl Hasher {
    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.0.append(bytes);
    }

    pub(super) fn finish(self) -> u64 {
        self.0.finalize64()
    }
}

pub(super) fn hash(bytes: &[u8]) -> u64 {
    Hasher::default().0.hash64(bytes)
}

/// The words that follow a hash of themselves, if that holds.
fn unseal<const WORDS: usize>(bytes: &[u8]) -> Option<[u64; WORDS]> {
    let (stored, content) = bytes.get(..8 + 8 * WORDS)?.split_first_chunk()?;
    let words = content.as_chunks().0;
    (u64::from_le_bytes(*stored) == hash(content))
        .then(|| std::array::from_fn(|nth| u64::from_le_bytes(words[nth])))
}

fn seal<const BYTES: usize>(words: &[u64]) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    for (place, word) in bytes[8..].as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.to_le_bytes();
    }
    let hash = hash(&bytes[8..]);
    bytes[..8].copy_from_slice(&hash.to_le_bytes());
    bytes
}

/// The chunk that the block header at `boundary` says it is in.
pub(super) fn chunk_around(boundary: u64, block_header: &[u8]) -> Option<Range<u64>> {
    let [back, forward] = unseal(block_header)?;
    Some(boundary.checked_sub(back)?..boundary.checked_add(forward).filter(|_| forward > 0)?)
}

pub(super) fn block_header(boundary: u64, chunk: &Range<u64>) -> [u8; BLOCK_HEADER] {
    seal(&[boundary - chunk.start, chunk.end - boundary])
}

/// The offset after `content` bytes that start at `start`, with the block headers among them.
pub(super) fn after(start: u64, content: u64) -> u64 {
    const USABLE: u64 = BLOCK - BLOCK_HEADER as u64;
    let headers = content.saturating_add((start % BLOCK + USABLE - 1) % BLOCK) / USABLE;
    start.saturating_add(content).saturating_add(headers * BLOCK_HEADER as u64)
}

/// How many bytes of content there are from `start` to the end of a block at `end`.
pub(super) fn content_between(start: u64, end: u64) -> u64 {
    end - start - (end / BLOCK - start.div_ceil(BLOCK)) * BLOCK_HEADER as u64
}

/// Whether a chunk could start here: not inside a block header, nor right after one.
pub(super) fn can_start_chunk(offset: u64) -> bool {
    !(1..=BLOCK_HEADER as u64).contains(&(offset % BLOCK))
}

/// The parts of `stored`, which starts at `start`, that are not block headers.
pub(super) fn content_parts(mut stored: &[u8], mut start: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let in_block = (start % BLOCK) as usize;
        let length = stored.len().min(BLOCK as usize - in_block);
        let part = stored.split_off(..length).filter(|part| !part.is_empty())?;
        start += length as u64;
        Some(part.get(BLOCK_HEADER.saturating_sub(in_block)..).unwrap_or_default())
    })
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ChunkHeader {
    pub(super) data_size: u64,
    pub(super) data_hash: u64,
    pub(super) kind: u8,
    pub(crate) records: u64,
    /// The sum of the records' sizes.
    pub(super) unpacked_size: u64,
}

impl ChunkHeader {
    pub(super) fn of(kind: u8, data: &[u8], records: u64, unpacked_size: u64) -> Self {
        Self { data_size: data.len() as u64, data_hash: hash(data), kind, records, unpacked_size }
    }

    /// How many stored bytes hold the header of a chunk at `start`.
    pub(super) fn stored_size(start: u64) -> usize {
        (after(start, CHUNK_HEADER as u64) - start) as usize
    }

    /// The header of the chunk at `start`, if its hash holds. `stored` starts there too.
    pub(crate) fn parse(stored: &[u8], start: u64) -> Option<Self> {
        let stored = stored.get(..Self::stored_size(start))?;
        let [data_size, data_hash, kind_and_records, unpacked_size] = match stored.len() {
            CHUNK_HEADER => unseal(stored)?,
            _ => unseal(&content_parts(stored, start).collect::<Vec<_>>().concat())?,
        };
        let kind = kind_and_records as u8;
        let records = kind_and_records >> 8;
        Some(Self { data_size, data_hash, kind, records, unpacked_size })
    }

    pub(super) fn to_bytes(self) -> [u8; CHUNK_HEADER] {
        seal(&[self.data_size, self.data_hash, self.records << 8 | u64::from(self.kind), self.unpacked_size])
    }

    /// Where the data of the chunk at `start` ends.
    pub(super) fn data_end(&self, start: u64) -> u64 {
        after(start, self.data_size.saturating_add(CHUNK_HEADER as u64))
    }

    /// Where the next chunk starts. A chunk takes at least a byte for each record.
    pub(super) fn end(&self, start: u64) -> u64 {
        let mut least = start.saturating_add(self.records);
        if !can_start_chunk(least) {
            least += BLOCK_HEADER as u64 + 1 - least % BLOCK;
        }
        self.data_end(start).max(least)
    }
}

/// Whether a stream that starts with `head` is a Riegeli file. Either of its two headers is proof enough.
pub(crate) fn has_signature(head: &[u8]) -> bool {
    static HEADERS: LazyLock<([u8; BLOCK_HEADER], [u8; CHUNK_HEADER])> = LazyLock::new(|| {
        (block_header(0, &(0..SIGNATURE_BYTES as u64)), ChunkHeader::of(SIGNATURE, &[], 0, 0).to_bytes())
    });
    head.starts_with(&HEADERS.0[..8]) || head.get(BLOCK_HEADER..SIGNATURE_BYTES) == Some(&HEADERS.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_of_nothing_is_the_one_in_every_signature() {
        assert_eq!(hash(&[]), 0x72c3_b1e9_c013_9fe1);
        assert!(has_signature(&[0x83, 0xaf, 0x70, 0xd1, 0x0d, 0x88, 0x4a, 0x3f]));
    }

    #[test]
    fn offsets_step_over_block_headers_as_a_walk_does() {
        for start in [0, 25, 64, BLOCK - 41, BLOCK - 40, BLOCK - 1, BLOCK] {
            let mut offset = start;
            for content in 1..3 * BLOCK {
                offset += if offset % BLOCK == 0 { 25 } else { 1 };
                assert_eq!(after(start, content), offset);
                assert!(offset % BLOCK > 0 || content_between(start, offset) == content);
            }
        }
    }
}
