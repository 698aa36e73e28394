//! Finds the start of a chunk in a stream that was entered in the middle, or is damaged.

use std::io::Read;

use super::layout::{self, BLOCK, BLOCK_HEADER, CHUNK_HEADER, ChunkHeader, SIGNATURE};
use crate::window::Window;

/// If `window` is at an intact block header, moves it to the first chunk that starts there or later.
/// Nothing is read on the way to a chunk that starts at or after `end`; its offset is returned in any case.
pub(super) fn follow_block_header<R: Read>(window: &mut Window<R>, end: u64) -> Option<u64> {
    let offset = window.offset();
    let around =
        layout::chunk_around(offset, window.peek(BLOCK_HEADER)).filter(|_| offset.is_multiple_of(BLOCK))?;
    let start = if around.start == offset { offset } else { around.end };
    if start < end {
        window.skip(start - offset);
    }
    Some(start)
}

/// Moves `window` from a damaged chunk header to the next intact one, or to the end.
///
/// A block header gives the answer, but there may be hundreds of small chunks before the next one. So
/// chunk headers are looked for too, until a signature shows that a record holds a file of its own.
pub(super) fn pass_bad_header<R: Read>(window: &mut Window<R>) {
    let mut is_in_stored_file = false;
    // The block header of a chunk that starts on one knows where the chunk ends.
    let start = window.offset();
    if let Some(chunk) =
        layout::chunk_around(start, window.peek(BLOCK_HEADER)).filter(|_| start.is_multiple_of(BLOCK))
    {
        window.skip(chunk.end - start);
        return;
    }
    while window.skip(1) == 1 {
        let offset = window.offset();
        if offset.is_multiple_of(BLOCK) && follow_block_header(window, u64::MAX).is_some() {
            return;
        }
        let stored = window.peek(CHUNK_HEADER + BLOCK_HEADER);
        // The top bytes of a header's last size are zeros, which spares most offsets a hash.
        let is_likely =
            stored.get(..ChunkHeader::stored_size(offset)).is_some_and(|header| header.ends_with(&[0]));
        if is_in_stored_file || !is_likely || !layout::can_start_chunk(offset) {
            continue;
        }
        match ChunkHeader::parse(stored, offset) {
            Some(header) if header.kind == SIGNATURE => is_in_stored_file = true,
            Some(_) => return,
            None => {}
        }
    }
}
