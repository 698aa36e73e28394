//! Recognises files that are stored as bytes values.

use ::infer::MatcherType;

/// The format of an image, a sound, a video or an archive, such as `jpeg` or `wav`, from its first bytes.
pub fn media_kind(bytes: &[u8]) -> Option<&'static str> {
    media(bytes).map(|(_, format)| format)
}

/// "a GIF file" or "an AVIF file", for a format that [`media_kind`] names. Shared with the other tfarrow crates; not a
/// stable interface.
pub fn file_in_words(format: &str) -> String {
    let starts_with_vowel = format.starts_with(['a', 'o']) || matches!(format, "mp3" | "mp4" | "m4a" | "mkv");
    format!("{} {} file", if starts_with_vowel { "an" } else { "a" }, format.to_uppercase())
}

/// The format of an image, and its width and height if its header has them.
pub fn image_header(bytes: &[u8]) -> Option<(&'static str, Option<(usize, usize)>)> {
    let (_, format) = media(bytes).filter(|(sort, _)| *sort == MatcherType::Image)?;
    Some((format, imagesize::blob_size(bytes).ok().map(|size| (size.width, size.height))))
}

/// Whether it is an image, a sound and so on, and its format.
pub(crate) fn media(bytes: &[u8]) -> Option<(MatcherType, &'static str)> {
    if starts_with_mp3_frames(bytes) {
        return Some((MatcherType::Audio, "mp3"));
    }
    let found = ::infer::get(bytes)?;
    // A format that is added here needs its first bytes in `may_be_media`.
    let format = match found.extension() {
        "jpg" => "jpeg",
        "tif" => "tiff",
        "gz" => "gzip",
        known @ ("png" | "gif" | "webp" | "avif" | "heif" | "jp2" | "jxl" | "wav" | "flac" | "ogg"
        | "opus" | "m4a" | "mp4" | "webm" | "mkv" | "avi" | "mov" | "midi" | "zip" | "pdf") => known,
        "mp3" if bytes.starts_with(b"ID3") => "mp3",
        "bmp" if bytes.get(2..6) == Some(&(bytes.len() as u32).to_le_bytes()) => "bmp",
        // The rest have signatures so short that raw numbers often match them.
        _ => return None,
    };
    Some((found.matcher_type(), format))
}

/// Whether it starts as a format that [`media`] knows does. That tries a hundred signatures in turn, which would
/// take several times as long as all else that is done with a short string.
#[inline]
pub(crate) fn may_be_media(value: &[u8]) -> bool {
    let has_signature = matches!(
        value,
        [0xff, 0x0a | 0xd8.., ..]
            | [0x89, b'P', ..]
            | [0x1f, 0x8b, ..]
            | [0x1a, 0x45, ..]
            | [b'I', b'I', b'*', ..]
            | [b'M', b'M', 0, ..]
            | [b'G', b'I', b'F', ..]
            | [b'R', b'I', b'F', b'F', ..]
            | [b'f', b'L', b'a', b'C', ..]
            | [b'O', b'g', b'g', b'S', ..]
            | [b'M', b'T', b'h', b'd', ..]
            | [b'I', b'D', b'3', ..]
            | [b'%', b'P', b'D', b'F', ..]
            | [b'P', b'K', ..=8, ..]
            | [b'B', b'M', _, _, _, _, 0, ..]
    );
    has_signature
        || matches!(value.get(4..8), Some(b"ftyp" | b"moov" | b"mdat" | b"wide" | b"jP  " | b"JXL "))
}

/// An MP3 file with no tag has no signature, but each frame's header says where the next one is.
fn starts_with_mp3_frames(bytes: &[u8]) -> bool {
    const FRAMES: usize = 3;
    let mut start = 0;
    for _ in 0..FRAMES {
        let Some(length) = bytes.get(start..).and_then(mp3_frame_length) else { return false };
        start += length;
    }
    true
}

/// The length of the frame of MPEG audio, layer III, that starts the bytes.
fn mp3_frame_length(bytes: &[u8]) -> Option<usize> {
    const MPEG_1_KILOBITS: [usize; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const MPEG_2_KILOBITS: [usize; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    let &[0xff, version, rates, ..] = bytes else { return None };
    // The lowest bit says whether there is a checksum.
    let (kilobits, samples, sample_rates): (_, usize, [usize; 3]) = match version | 1 {
        0xfb => (MPEG_1_KILOBITS, 1152, [44_100, 48_000, 32_000]),
        0xf3 => (MPEG_2_KILOBITS, 576, [22_050, 24_000, 16_000]),
        0xe3 => (MPEG_2_KILOBITS, 576, [11_025, 12_000, 8_000]),
        _ => return None,
    };
    let bit_rate = kilobits.get(usize::from(rates >> 4).checked_sub(1)?)? * 1000;
    let sample_rate = sample_rates.get(usize::from((rates >> 2) & 3))?;
    let padding = usize::from((rates >> 1) & 1);
    Some(samples / 8 * bit_rate / sample_rate + padding)
}
