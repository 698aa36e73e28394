//! PNG. Of an animation, the image that other readers show.

use std::ops::Range;

use zune_png::PngDecoder;
use zune_png::zune_core::bytestream::ZCursor;
use zune_png::zune_core::options::DecoderOptions;

use super::raster::Raster;
use super::{CUT_SHORT, Cause, ImageError, Region, Size};

pub(super) const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// A chunk's length, name and checksum.
const FRAMING_BYTES: usize = 12;

/// Where a file has the bits of a value, and its colour type.
const DEPTH_AT: usize = 24;
const COLOUR_TYPE_AT: usize = 25;

/// The colour type of a file whose values are indices into a palette.
const INDEXED: u8 = 3;

/// The checksum of [`identity_palette`].
const IDENTITY_CHECKSUM: u32 = 0xe2b0_5d7d;

pub(super) struct Png {
    pub(super) size: Size,
    /// The file with only the chunks that decide its colours. Others can unpack to any size.
    bare: Vec<u8>,
    /// Where `bare` has its palette, if its values are indices.
    palette: Option<Range<usize>>,
}

/// The values of all pixels, with alpha if the file has it.
pub(super) struct Values {
    /// One for each value, or at a `depth` of 16 two, the upper first.
    bytes: Vec<u8>,
    pub(super) channels: usize,
    /// With fewer than 8 bits, the values are stretched to reach 255.
    depth: u8,
}

impl Values {
    /// A byte for each value, which is the number that the file has.
    pub(super) fn into_bytes(mut self) -> Result<Vec<u8>, ImageError> {
        if self.depth == 16 {
            let pairs = self.bytes.as_chunks::<2>().0;
            let without_alpha = if self.channels < 3 { 1 } else { 3 };
            let mut wanted = pairs.chunks_exact(self.channels).flat_map(|pixel| &pixel[..without_alpha]);
            if let Some(&large) = wanted.find(|[upper, _]| *upper != 0) {
                return Err(ImageError::LargeValue(u16::from_be_bytes(large)));
            }
            return Ok(pairs.iter().map(|&[_, lower]| lower).collect());
        }
        if self.depth < 8 {
            let stretch = u8::MAX / ((1 << self.depth) - 1);
            for value in &mut self.bytes {
                *value /= stretch;
            }
        }
        Ok(self.bytes)
    }
}

/// The chunk of a palette that gives each index as a grey. The decoder has no other way to show indices.
fn identity_palette() -> Vec<u8> {
    let greys: Vec<_> = (0..=u8::MAX).flat_map(|index| [index; 3]).collect();
    let length = (greys.len() as u32).to_be_bytes();
    [length.as_slice(), b"PLTE", &greys, &IDENTITY_CHECKSUM.to_be_bytes()].concat()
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
        let is_indexed = bytes.get(COLOUR_TYPE_AT) == Some(&INDEXED);
        let mut palette = None;
        loop {
            let length = number_at(rest, 0)?.saturating_add(FRAMING_BYTES);
            let (chunk, later) = rest.split_at_checked(length).ok_or(CUT_SHORT)?;
            let name = &chunk[4..8];
            if name == b"PLTE" && is_indexed {
                palette = Some(bare.len()..bare.len() + chunk.len());
                bare.extend(chunk);
            } else if matches!(name, b"IHDR" | b"IDAT" | b"IEND") {
                bare.extend(chunk);
            }
            if name == b"IEND" {
                return Ok(Self { size, bare, palette });
            }
            rest = later;
        }
    }

    pub(super) fn decode(&self, region: Region) -> Result<Raster, Cause> {
        let values = self.values_in(&self.bare, true)?;
        Raster::cut_from(values.bytes, self.size, values.channels, region)
    }

    /// With indices in the place of a palette's colours, and with all of 16 bits.
    pub(super) fn stored_values(&self) -> Result<Values, Cause> {
        let Some(palette) = &self.palette else { return self.values_in(&self.bare, false) };
        let file = [&self.bare[..palette.start], &identity_palette(), &self.bare[palette.end..]].concat();
        self.values_in(&file, false)
    }

    fn values_in(&self, file: &[u8], strip_to_8_bits: bool) -> Result<Values, Cause> {
        let options = DecoderOptions::default()
            .set_max_height(self.size.height)
            .set_max_width(self.size.width)
            .png_set_confirm_crc(true)
            .png_set_strip_to_8bit(strip_to_8_bits);
        let mut decoder = PngDecoder::new_with_options(ZCursor::new(file), options);
        let bytes = decoder.decode_raw()?;
        let channels = decoder.colorspace().ok_or("it has no header")?.num_components();
        let is_8_bits = self.palette.is_some() || (strip_to_8_bits && file[DEPTH_AT] == 16);
        Ok(Values { bytes, channels, depth: if is_8_bits { 8 } else { file[DEPTH_AT] } })
    }
}
