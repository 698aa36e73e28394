//! What ArrayRecord adds to Riegeli: a *footer* that lists the chunks, and in the last block a
//! *postscript* that says where the footer is. Both are ordinary chunks of records.

use std::convert::Infallible;

use super::chunk::Chunk;
use super::layout::{BLOCK, ChunkHeader, PADDING, SIGNATURE_BYTES, SIMPLE};
use crate::DEFAULT_MAX_RECORD_SIZE;
use crate::wire::{self, Fields, Value, put_varint};

const MAGIC: u64 = 0x7193_0e70_4fda_e05e;
const VERSION: u64 = 1;
/// Where the first record of a footer has the writer's options.
const OPTIONS_FIELD: u32 = 4;
/// The postscript has this many equal records.
pub(super) const POSTSCRIPT_RECORDS: usize = 3;

/// What the footer says of one chunk.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) start: u64,
    pub(super) unpacked_size: u64,
    pub(crate) records: u64,
}

/// What a chunk that reads as a footer says of its file. A user's records can read as one too.
pub(super) struct Footer {
    pub(super) records: u64,
    /// Where the last chunk of data starts, if there is one.
    last_start: Option<u64>,
    /// Files from before October 2022 lack the writer's options.
    has_options: bool,
}

impl Footer {
    pub(super) fn lists_chunks(&self) -> bool {
        self.last_start.is_some()
    }

    /// Whether its content alone proves it. The footer of an empty file is one short record, and so never does.
    pub(super) fn is_unmistakable(&self) -> bool {
        self.lists_chunks() && self.has_options
    }

    /// Whether it could have been written at `start`: after all its chunks, or with none after the signature.
    pub(super) fn is_in_place(&self, start: u64) -> bool {
        match self.last_start {
            Some(last_start) => last_start < start,
            None => start % BLOCK == SIGNATURE_BYTES as u64,
        }
    }
}

/// Takes varint fields with the numbers from 1 to `N` off the front. Writers leave out no zeros.
fn take_numbers<const N: usize>(message: &mut &[u8]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for (field, number) in (1..).zip(&mut numbers) {
        message.split_off_first().filter(|tag| **tag == field << 3)?;
        *number = wire::varint(message).ok()?;
    }
    Some(numbers)
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[u64]) {
    for (field, number) in (1..).zip(numbers) {
        out.push(field << 3);
        put_varint(out, *number);
    }
}

fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    out.push(wire::tag(field));
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

impl Entry {
    fn parse(mut record: &[u8]) -> Option<Self> {
        let [start, unpacked_size, records] = take_numbers(&mut record)?;
        Some(Self { start, unpacked_size, records })
    }

    /// How many bytes [`put`](Self::put) appends.
    pub(super) fn size(self) -> usize {
        let with_tag = |number: u64| 2 + number.max(1).ilog2() as usize / 7;
        with_tag(self.start) + with_tag(self.unpacked_size) + with_tag(self.records)
    }

    pub(super) fn put(self, out: &mut Vec<u8>) {
        put_numbers(out, &[self.start, self.unpacked_size, self.records]);
    }
}

/// The first record of a footer.
pub(super) fn summary(chunks: u64, records: u64, options: &str) -> Vec<u8> {
    let mut content = Vec::new();
    let mut record = Vec::new();
    put_numbers(&mut content, &[VERSION, chunks, records]);
    put_bytes(&mut content, OPTIONS_FIELD as u8, options.as_bytes());
    put_bytes(&mut record, 1, &content);
    record
}

pub(super) fn postscript(footer_start: u64) -> Vec<u8> {
    let mut record = Vec::new();
    put_numbers(&mut record, &[footer_start, MAGIC]);
    record
}

impl Chunk {
    fn entries(&self) -> impl Iterator<Item = Option<Entry>> {
        (1..self.len()).map(|nth| Entry::parse(self.record(nth)))
    }

    /// What the chunk says, if it reads as a footer. Its own offset is not asked, since damage can move it.
    #[inline]
    pub(super) fn as_footer(&self) -> Option<Footer> {
        let mut summary = (self.len() > 0).then(|| self.record(0))?.strip_prefix(&[wire::tag(1)])?;
        wire::varint(&mut summary).ok()?;
        let [version, chunks, records] = take_numbers(&mut summary)?;
        if version != VERSION || chunks != self.len() as u64 - 1 {
            return None;
        }
        let mut last_start = None;
        let mut listed = 0_u64;
        for entry in self.entries() {
            let entry = entry.filter(|entry| last_start.unwrap_or(0) < entry.start)?;
            last_start = Some(entry.start);
            listed = listed.checked_add(entry.records)?;
        }
        let has_options = matches!(
            Fields(summary).next(),
            Some(Ok((OPTIONS_FIELD, Value::Bytes(options)))) if options.starts_with(b"group_size:")
        );
        (listed == records).then_some(Footer { records, last_start, has_options })
    }

    /// If the chunk reads as a postscript, where it says that the footer is.
    #[inline]
    pub(super) fn as_postscript(&self) -> Option<u64> {
        if self.len() != POSTSCRIPT_RECORDS {
            return None;
        }
        let [footer_start, magic] = take_numbers(&mut self.record(0))?;
        (magic == MAGIC).then_some(footer_start)
    }

    /// Whether the chunk at `start` is a footer or a postscript, whatever stands around it.
    pub(crate) fn is_surely_no_data(&self, start: u64) -> bool {
        self.as_footer().is_some_and(|footer| footer.is_unmistakable())
            || (start.is_multiple_of(BLOCK) && self.as_postscript().is_some())
    }
}

impl ChunkHeader {
    /// Whether this header, at `start`, could be that of the chunk after a footer.
    pub(super) fn can_follow_footer(&self, start: u64) -> bool {
        self.kind == PADDING
            || (start.is_multiple_of(BLOCK)
                && self.kind == SIMPLE
                && self.records == POSTSCRIPT_RECORDS as u64)
    }
}

fn read_chunk(stored: &[u8], start: u64) -> Option<(ChunkHeader, Chunk)> {
    let header = ChunkHeader::parse(stored, start)?;
    let mut chunk = Chunk::default();
    chunk.read(&header, stored, start, DEFAULT_MAX_RECORD_SIZE).ok().map(|()| (header, chunk))
}

/// Where the footer is, if `stored`, the start of a file's last block, is an intact postscript.
pub(crate) fn footer_offset(stored: &[u8], last_block: u64) -> Option<u64> {
    read_chunk(stored, last_block)?.1.as_postscript().filter(|start| *start < last_block)
}

/// Where the postscript says that the footer is. `stored` starts at `footer_end`, and may have padding first.
pub(super) fn stated_footer_start(stored: &[u8], footer_end: u64) -> Option<u64> {
    let next = ChunkHeader::parse(stored, footer_end)?;
    let start = if next.kind == PADDING { next.end(footer_end) } else { footer_end };
    let postscript = stored.get(usize::try_from(start - footer_end).ok()?..)?;
    read_chunk(postscript, start)?.1.as_postscript()
}

/// Whether the chunk at `start` is the last before the postscript, padding aside. `header_at` reads a chunk's header.
pub(crate) fn is_last_chunk<E>(
    start: u64,
    last_block: u64,
    mut header_at: impl FnMut(u64) -> Result<Option<ChunkHeader>, E>,
) -> Result<bool, E> {
    let Some(end) = header_at(start)?.map(|header| header.end(start)) else { return Ok(false) };
    if end >= last_block {
        return Ok(end == last_block);
    }
    Ok(header_at(end)?.is_some_and(|next| next.kind == PADDING && next.end(end) == last_block))
}

/// The entries of the footer at `start`, if it is intact. `stored` runs from there to the postscript.
pub(crate) fn read_footer(stored: &[u8], start: u64) -> Option<Vec<Entry>> {
    let (_, chunk) = read_chunk(stored, start)?;
    // Where files were joined, the last postscript may lead to the first one's footer.
    let header_at =
        |offset: u64| Ok::<_, Infallible>(ChunkHeader::parse(&stored[(offset - start) as usize..], offset));
    let Ok(is_last) = is_last_chunk(start, start + stored.len() as u64, header_at);
    chunk.as_footer().filter(|footer| is_last && footer.is_in_place(start))?;
    chunk.entries().collect()
}
