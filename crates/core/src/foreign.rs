//! Names the things that are found where a TFRecord file was expected.

/// How many bytes [`identify`] wants.
pub(crate) const HEAD: usize = 512;

/// What [`Damage::NotTfRecord`](crate::Damage::NotTfRecord) calls plain text.
pub const TEXT_FILE: &str = "a text file";

/// What [`Damage::NotTfRecord`](crate::Damage::NotTfRecord) calls Parquet.
pub const PARQUET_FILE: &str = "a Parquet file";

/// What [`Damage::NotTfRecord`](crate::Damage::NotTfRecord) calls Arrow's file format.
pub const ARROW_FILE: &str = "an Arrow IPC file";

/// ArrayRecord is a Riegeli file with an index at its end, so both start with this.
pub(crate) const RIEGELI: &[u8] = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f";

/// Offset, magic bytes, name.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches the content)"),
    (0, b"PAR1", PARQUET_FILE),
    (0, b"ARROW1", ARROW_FILE),
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"PK\x05\x06", "a zip archive"),
    (257, b"ustar", "a tar archive"),
    (0, RIEGELI, "a Riegeli or ArrayRecord file"),
    (0, b"\xfd7zXZ\0", "an xz file"),
    (0, b"\x1f\x8b\x08", "gzip data inside another compression"),
];

/// What a stream that starts with `head` is, as a noun phrase.
pub(crate) fn identify(head: &[u8]) -> Option<&'static str> {
    let head = &head[..head.len().min(HEAD)];
    let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    if let Some((.., name)) = SIGNATURES.iter().find(|(at, magic, _)| has(*at, magic)) {
        return Some(name);
    }
    // A record's length has zeros in its top bytes, so text is never a damaged header.
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let text = String::from_utf8_lossy(head).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Some(match text.starts_with('<') {
        true if text.contains("<html") || text.contains("<!doctype html") => "an HTML page (an error page?)",
        true => "an XML document (an error page?)",
        false => TEXT_FILE,
    })
}
