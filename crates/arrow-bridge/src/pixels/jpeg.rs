//! JPEG, which is decoded only as far as the last row that is wanted.

use memchr::memchr;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use super::raster::Raster;
use super::{CUT_SHORT, Cause, Region, Size};

pub(super) const SIGNATURE: &[u8] = &[0xff, 0xd8];

const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const PROGRESSIVE_FRAME: u8 = 0xc2;

const COEFFICIENTS_IN_BLOCK: usize = 64;

/// Escaped bytes whose bits are all ones, which is no Huffman code. After a progressive scan that ends early the
/// decoder would go on with zeros, and with these it fails. After a whole one it skips them.
const NO_CODE: [[u8; 2]; 16] = [[0xff, 0x00]; 16];

pub(super) struct Jpeg {
    pub(super) size: Size,
    is_grey: bool,
    /// The file without its metadata, and without stray bytes between its segments. Only a strict decoder refuses
    /// damaged pixels, but it also refuses those, which are common and harmless.
    bare: Vec<u8>,
}

/// The position of the first marker from `start` on that is no part of a scan's data.
fn next_marker(bytes: &[u8], mut start: usize) -> Option<usize> {
    loop {
        let at = start + memchr(0xff, bytes.get(start..)?)?;
        match bytes.get(at + 1)? {
            // An escaped byte, a restart marker, or filling.
            0x00 | 0xd0..=0xd7 | 0xff => start = at + 1,
            _ => return Some(at),
        }
    }
}

/// How many coefficients get their last bit from a progressive scan, counting each of its components.
fn finished_by(scan_header: &[u8]) -> usize {
    match *scan_header {
        [components, .., first, last, bits] if bits & 0x0f == 0 => {
            usize::from(components) * (first..=last).len()
        }
        _ => 0,
    }
}

impl Jpeg {
    /// Walks to the end marker, so that a file which is cut short fails whichever rows are wanted.
    pub(super) fn open(bytes: &[u8]) -> Result<Self, Cause> {
        let mut bare = Vec::with_capacity(bytes.len());
        bare.extend(SIGNATURE);
        let mut frame = None;
        let mut is_progressive = false;
        let mut finished_coefficients = 0;
        let mut at = next_marker(bytes, SIGNATURE.len()).ok_or(CUT_SHORT)?;
        while bytes[at + 1] != END_OF_IMAGE {
            let marker = bytes[at + 1];
            if !matches!(marker, 0xc0..=0xcf | 0xda..=0xfe) {
                return Err(format!("it has the marker {marker:#04x} at byte {at}").into());
            }
            let length = bytes.get(at + 2..).and_then(<[u8]>::first_chunk).ok_or(CUT_SHORT)?;
            let end = at + 2 + usize::from(u16::from_be_bytes(*length)).max(length.len());
            let next = next_marker(bytes, end).ok_or(CUT_SHORT)?;
            is_progressive |= marker == PROGRESSIVE_FRAME;
            match marker {
                START_OF_SCAN if is_progressive => {
                    // Filling may only stand before a marker.
                    let filling = bytes[end..next].iter().rev().take_while(|&&byte| byte == 0xff).count();
                    bare.extend(&bytes[at..next - filling]);
                    bare.extend(NO_CODE.as_flattened());
                    finished_coefficients += finished_by(&bytes[at + 4..end]);
                }
                START_OF_SCAN => bare.extend(&bytes[at..next]),
                // Comments, and all application segments but JFIF's and Adobe's, which tell the colour space.
                0xe1..=0xed | 0xef..=0xfe => {}
                _ => bare.extend(&bytes[at..end]),
            }
            let starts_frame = matches!(marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf);
            if starts_frame && frame.replace(&bytes[at + 4..end]).is_some() {
                return Err("it has several frames".into());
            }
            at = next;
        }
        bare.extend([0xff, END_OF_IMAGE]);
        let Some(&[_precision, height_high, height_low, width_high, width_low, components, ..]) = frame
        else {
            return Err("it has no frame".into());
        };
        if is_progressive && finished_coefficients < COEFFICIENTS_IN_BLOCK * usize::from(components) {
            return Err("its last scans are missing".into());
        }
        let height = u16::from_be_bytes([height_high, height_low]).into();
        let width = u16::from_be_bytes([width_high, width_low]).into();
        Ok(Self { size: Size { height, width }, is_grey: components == 1, bare })
    }

    pub(super) fn decode(&self, region: Region) -> Result<Raster, Cause> {
        let colours = if self.is_grey { ColorSpace::Luma } else { ColorSpace::RGB };
        let options = DecoderOptions::default()
            .set_strict_mode(true)
            .set_max_height(self.size.height)
            .set_max_width(self.size.width)
            .jpeg_set_out_colorspace(colours);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(self.bare.as_slice()), options);
        let mut rows = decoder.scanline_output();
        rows.start()?;
        let channels = colours.num_components();
        let row_bytes = self.size.width * channels;
        let mut values = vec![0; region.size.height * row_bytes];
        while rows.output_scanline() < region.top + region.size.height {
            let row = rows.output_scanline();
            let status = if row < region.top {
                rows.skip_scanlines(region.top - row)?
            } else {
                rows.read_scanlines(&mut values[(row - region.top) * row_bytes..], row_bytes)?
            };
            if !matches!(status, ScanlineReadStatus::RowsProcessed { rows: 1.. }) {
                return Err(CUT_SHORT.into());
            }
        }
        let size = Size { height: region.size.height, width: self.size.width };
        Raster::cut_from(values, size, channels, Region { top: 0, ..region })
    }
}
