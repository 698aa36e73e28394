//! WebP. Of an animation, the first frame.

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::raster::Raster;
use super::{CUT_SHORT, Cause, Region, Size};

pub(super) fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP")
}

fn size_in(decoder: &WebPDecoder<Cursor<&[u8]>>) -> Size {
    let (width, height) = decoder.dimensions();
    Size { height: height as usize, width: width as usize }
}

pub(super) fn size_of(bytes: &[u8]) -> Result<Size, Cause> {
    // The length counts the bytes after itself.
    let (length, rest) = bytes[4..].split_first_chunk().ok_or(CUT_SHORT)?;
    if rest.len() < u32::from_le_bytes(*length) as usize {
        return Err(CUT_SHORT.into());
    }
    Ok(size_in(&WebPDecoder::new(Cursor::new(bytes))?))
}

pub(super) fn decode(bytes: &[u8], region: Region) -> Result<Raster, Cause> {
    let mut decoder = WebPDecoder::new(Cursor::new(bytes))?;
    let size = size_in(&decoder);
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let mut values = vec![0; size.pixels() * channels];
    decoder.read_image(&mut values)?;
    Raster::cut_from(values, size, channels, region)
}
