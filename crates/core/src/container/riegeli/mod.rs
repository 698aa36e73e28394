//! Riegeli's record files, and ArrayRecord, which is one with an index at its end.
//!
//! A file is a run of *chunks*, each a header and the compressed bytes of some records. Every 64 KiB
//! a *block header* interrupts them, and says where the chunk around it starts and ends.

mod chunk;
mod codec;
mod footer;
mod footer_data;
mod layout;
mod listing;
mod reader;
mod search;
mod transposed;
mod writer;

pub(crate) use chunk::Chunk;
pub use codec::Codec;
pub(crate) use footer::{footer_offset, is_last_chunk, read_footer};
pub use layout::BLOCK;
pub(crate) use layout::{ChunkHeader, has_signature};
pub(crate) use reader::Reader;
pub use writer::{Packed, Packer, Writer};

use crate::Damage;

pub(crate) fn bad_header() -> Damage {
    Damage::Chunk("the chunk's header does not match its hash".to_owned())
}

/// Damage in a chunk whose hashes hold, so that its writer is at fault.
fn malformed(problem: &str) -> Damage {
    Damage::Chunk(format!("the chunk is malformed: {problem}"))
}

/// Takes a varint off the front, as a size or a count.
fn take_size(bytes: &mut &[u8]) -> Result<usize, Damage> {
    let size = crate::wire::varint(bytes).ok().and_then(|size| usize::try_from(size).ok());
    size.ok_or_else(|| malformed("a number is cut or too long"))
}

fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Damage> {
    bytes.split_off(..count).ok_or_else(|| malformed("a part runs past its end"))
}

/// Takes a varint off the front, and then that many bytes.
fn take_prefixed<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Damage> {
    let count = take_size(bytes)?;
    take_bytes(bytes, count)
}
