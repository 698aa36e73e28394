//! PNG. Of an animation, the image that other readers show.

use zune_png::PngDecoder;
use zune_png::zune_core::bytestream::ZCursor;
use zune_png::zune_core::options::DecoderOptions;

use super::raster::Raster;
use super::{CUT_SHORT, Cause, Region, Size};

pub(super) const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// A chunk's length, name and checksum.
const FRAMING_BYTES: usize = 12;

pub(super) struct Png {
    pub(super) size: Size,
    /// The file with only the chunks that decide its colours. Others can unpack to any size.
    bare: Vec<u8>,
}

fn number_at(bytes: &[u8], at: usize) -> Result<usize, Cause> {
    let number = bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or(CUT_SHORT)?;
    Ok(u32::from_be_bytes(*number) as usize)
}

impl Png {
    pub(super) fn open(bytes: &[u8]) -> Result<Self, Cause> {
        let mut rest = &bytes[SIGNATURE.len()..];
        let size = Size { height: number_at(rest, 12)?, width: number_at(rest, 8)? };
        if &rest[4..8] != b"IHDR" {
            return Err("it has no header".into());
        }
        let mut bare = Vec::with_capacity(bytes.len());
        bare.extend(SIGNATURE);
        loop {
            let length = number_at(rest, 0)?.saturating_add(FRAMING_BYTES);
            let (chunk, later) = rest.split_at_checked(length).ok_or(CUT_SHORT)?;
            let name = &chunk[4..8];
            if matches!(name, b"IHDR" | b"PLTE" | b"IDAT" | b"IEND") {
                bare.extend(chunk);
            }
            if name == b"IEND" {
                return Ok(Self { size, bare });
            }
            rest = later;
        }
    }

    pub(super) fn decode(&self, region: Region) -> Result<Raster, Cause> {
        let options = DecoderOptions::default()
            .set_max_height(self.size.height)
            .set_max_width(self.size.width)
            .png_set_confirm_crc(true)
            .png_set_strip_to_8bit(true);
        let mut decoder = PngDecoder::new_with_options(ZCursor::new(self.bare.as_slice()), options);
        let values = decoder.decode_raw()?;
        let channels = decoder.colorspace().ok_or("it has no header")?.num_components();
        Raster::cut_from(values, self.size, channels, region)
    }
}
