//! Finds the sounds in a file: behind its tags, and one after another where files were joined.

use super::Signal;

/// How a page of Ogg starts, and how the first page of a stream does.
const PAGE: &[u8] = b"OggS\0";
const FIRST_PAGE: &[u8] = b"OggS\0\x02";
/// The last byte of a page's header is the number of its segments.
const PAGE_HEADER_BYTES: usize = 27;
const ID3_V1_BYTES: usize = 128;

/// The files that `file` was joined from, each of which a reader takes alone. Frames of MP3 need no such help.
pub(super) fn parts<'a>(file: &'a [u8], format: &str) -> Vec<&'a [u8]> {
    match format {
        "wav" => split(file, |rest| {
            matches!(rest, [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..])
        }),
        "flac" => {
            let parts = split(file, |rest| matches!(rest, [b'f', b'L', b'a', b'C', 0 | 0x80, 0, 0, 34, ..]));
            parts.into_iter().map(without_last_tag).collect()
        }
        "ogg" | "opus" => links(file),
        _ => vec![file],
    }
}

/// Cuts `file` before each later place at which `is_start` holds for the rest.
fn split(file: &[u8], is_start: impl Fn(&[u8]) -> bool) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for end in (1..file.len()).filter(|&at| is_start(&file[at..])).chain([file.len()]) {
        parts.push(&file[start..end]);
        start = end;
    }
    parts
}

/// The links of a chained Ogg file, each up to the end of its last whole page.
fn links(file: &[u8]) -> Vec<&[u8]> {
    let mut links = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for piece in split(file, |rest| rest.starts_with(FIRST_PAGE)) {
        end += piece.len();
        // The first pages of streams that play together come in a row.
        if end < file.len() && Page::starting(piece).is_some_and(|page| page.length == piece.len()) {
            continue;
        }
        let link = &file[start..end];
        let whole = (0..link.len()).rev().find_map(|at| Some(at + Page::starting(&link[at..])?.length));
        links.push(&link[..whole.unwrap_or(0)]);
        start = end;
    }
    links
}

/// A whole page of Ogg.
struct Page<'a> {
    body: &'a [u8],
    length: usize,
}

impl<'a> Page<'a> {
    fn starting(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.get(..PAGE_HEADER_BYTES).filter(|header| header.starts_with(PAGE))?;
        let body_start = PAGE_HEADER_BYTES + usize::from(*header.last()?);
        let segments = bytes.get(PAGE_HEADER_BYTES..body_start)?;
        let length = body_start + segments.iter().map(|&size| usize::from(size)).sum::<usize>();
        Some(Self { body: bytes.get(body_start..length)?, length })
    }
}

/// What the first page of an Ogg file says, if it is of Vorbis, Opus or FLAC.
pub(super) fn ogg_signal(file: &[u8]) -> Option<Signal> {
    let header = Page::starting(file)?.body;
    let word = |at: usize| header.get(at..)?.first_chunk::<4>().copied();
    let (rate, channels) = if header.starts_with(b"\x01vorbis") {
        (u32::from_le_bytes(word(12)?), *header.get(11)?)
    } else if header.starts_with(b"OpusHead") {
        (48_000, *header.get(9)?)
    } else if header.starts_with(b"\x7fFLAC") {
        // Twenty bits of the rate, then three of the channels less one.
        let bits = u32::from_be_bytes(word(27)?);
        (bits >> 12, ((bits >> 9) & 7) as u8 + 1)
    } else {
        return None;
    };
    (rate > 0 && channels > 0).then_some(Signal { rate, channels: Some(channels.into()) })
}

/// An ID3v1 tag would pass for the end of the last frame, and fail its checksum.
fn without_last_tag(file: &[u8]) -> &[u8] {
    let (sound, tail) = file.split_at(file.len().saturating_sub(ID3_V1_BYTES));
    if tail.starts_with(b"TAG") { sound } else { file }
}

/// An ID3v2 tag has a header of ten bytes, whose last four give its size in seven bits each, and may have a footer.
pub(super) fn without_id3_tags(mut file: &[u8]) -> Option<&[u8]> {
    const HAS_FOOTER: u8 = 0x10;
    while let [b'I', b'D', b'3', _, _, flags, rest @ ..] = file {
        let (size, body) = rest.split_at_checked(4)?;
        let size = size.iter().fold(0_usize, |size, &byte| (size << 7) | usize::from(byte & 0x7f));
        let after = body.get(size + if flags & HAS_FOOTER == 0 { 0 } else { 10 }..)?;
        // Some writers pad beyond the size that they give.
        file = &after[after.iter().position(|&byte| byte != 0)?..];
    }
    (!file.starts_with(b"ID3")).then_some(file)
}
