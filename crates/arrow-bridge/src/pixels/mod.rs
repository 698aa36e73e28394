//! Turns the bytes of a JPEG, PNG or WebP file into pixels: decodes a region of it, and resizes that.
//!
//! The decoders are other crates. They get only the parts of a file that decide its pixels, and only once its size is
//! known to be within the limits. Their panics become errors.

mod jpeg;
mod png;
mod raster;
mod webp;

use std::fmt::Display;

use arrow::datatypes::{DataType, Field};

use self::raster::Raster;
use crate::image_header;
use crate::panics::catch_panic;
use crate::types::Dims;

/// The most pixels that an image may have, since a small file can claim any number.
pub const MOST_PIXELS: usize = 1 << 27;

/// The longest side of an image. Resizing holds rows of the source's width and the target's height.
pub const LONGEST_SIDE: usize = u16::MAX as usize;

/// The most that a decoder holds for a pixel: three copies of four 16-bit channels.
const DECODER_BYTES_PER_PIXEL: usize = 24;

/// Why bytes give no pixels. It reads as the rest of a sentence about them: "the image is ...".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    /// There are no bytes.
    #[error("empty")]
    Empty,
    /// No image format starts so.
    #[error("not a JPEG, PNG or WebP file")]
    Unknown,
    /// An image of a format that has no decoder here.
    #[error("{}, and only JPEG, PNG and WebP can be decoded", crate::file_in_words(.0))]
    OtherFormat(&'static str),
    /// Its header claims more than the limits allow.
    #[error(
        "too large: {} by {} pixels, and the most is {MOST_PIXELS} in all and {LONGEST_SIDE} on a side",
        .0.width,
        .0.height
    )]
    TooLarge(Size),
    /// It is damaged, or uses a part of its format that the decoder lacks.
    #[error("a broken {format} file: {cause}")]
    Broken {
        /// Such as `JPEG`.
        format: &'static str,
        /// The decoder's words.
        cause: String,
    },
    /// A mask has a value of more than 8 bits.
    #[error("a mask with the value {0}, which uint8 cannot hold")]
    LargeValue(u16),
    /// A mask that is to have one channel has a pixel whose channels differ.
    #[error("a mask with the colour {0:?}, which one channel cannot hold")]
    Colour([u8; 3]),
}

/// What is wrong with a file of a known format.
struct Cause(String);

impl<E: Display> From<E> for Cause {
    fn from(error: E) -> Self {
        // The decoders quote some of their messages, and end others with a line break.
        let message = error.to_string().replace('"', "");
        Self(message.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

const CUT_SHORT: &str = "it is cut short";

/// In pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Size {
    pub height: usize,
    pub width: usize,
}

impl Size {
    /// How many pixels that is.
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }
}

/// A box inside an image, of at least one pixel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Region {
    pub top: usize,
    pub left: usize,
    pub size: Size,
}

impl Region {
    /// All of an image of this size.
    pub fn whole(size: Size) -> Self {
        Self { top: 0, left: 0, size }
    }
}

/// The tensor of bytes that a region becomes.
#[derive(Debug, Clone, Copy)]
pub struct Tensor {
    /// What the region is resized to.
    pub size: Size,
    /// One channel, and not red, green and blue.
    pub grey: bool,
    /// `[channels, height, width]`, and not `[height, width, channels]`.
    pub channels_first: bool,
    /// The file's values are numbers and not colours, so none is scaled, looked up or blended.
    pub mask: bool,
}

impl Tensor {
    fn channels(self) -> usize {
        if self.grey { 1 } else { 3 }
    }

    /// How many bytes it has.
    pub fn bytes(self) -> usize {
        self.size.pixels() * self.channels()
    }

    /// The field of a fixed-shape tensor, or why Arrow has none of this shape.
    pub fn field(self) -> Result<Field, String> {
        let mut shape = vec![Some(self.size.height), Some(self.size.width)];
        shape.insert(if self.channels_first { 0 } else { 2 }, Some(self.channels()));
        Ok(Dims::new(shape)?.field(DataType::UInt8))
    }
}

/// An image file whose size is known and within the limits, and that is not cut short.
pub struct Picture<'a> {
    format: &'static str,
    size: Size,
    file: File<'a>,
}

enum File<'a> {
    Jpeg(jpeg::Jpeg),
    Png(png::Png),
    WebP(&'a [u8]),
}

/// Runs a decoder of `format`.
fn guarded<T>(format: &'static str, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, ImageError> {
    let outcome = catch_panic(work).unwrap_or_else(|| Err("its parts do not fit together".into()));
    outcome.map_err(|Cause(cause)| ImageError::Broken { format, cause })
}

impl<'a> Picture<'a> {
    /// Tells the format by the first bytes. No pixel is decoded yet.
    pub fn open(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let (format, size, file) = if bytes.starts_with(jpeg::SIGNATURE) {
            let file = guarded("JPEG", || jpeg::Jpeg::open(bytes))?;
            ("JPEG", file.size, File::Jpeg(file))
        } else if bytes.starts_with(png::SIGNATURE) {
            let file = guarded("PNG", || png::Png::open(bytes))?;
            ("PNG", file.size, File::Png(file))
        } else if webp::has_signature(bytes) {
            ("WebP", guarded("WebP", || webp::size_of(bytes))?, File::WebP(bytes))
        } else if bytes.is_empty() {
            return Err(ImageError::Empty);
        } else {
            let format = image_header(bytes).map(|(format, _)| format);
            return Err(format.map_or(ImageError::Unknown, ImageError::OtherFormat));
        };
        if size.pixels() == 0 {
            return Err(ImageError::Broken { format, cause: "its header gives no size".to_owned() });
        }
        if size.pixels() > MOST_PIXELS || size.height.max(size.width) > LONGEST_SIDE {
            return Err(ImageError::TooLarge(size));
        }
        Ok(Self { format, size, file })
    }

    /// As it is stored. An EXIF orientation is not applied.
    pub fn size(&self) -> Size {
        self.size
    }

    /// About the most memory that [`draw`](Self::draw) takes.
    pub fn working_bytes(&self, tensor: Tensor) -> usize {
        let half_resized = Size { height: tensor.size.height, width: self.size.width };
        self.decoding_bytes() + 3 * (half_resized.pixels() + tensor.size.pixels())
    }

    /// About the most memory that [`check`](Self::check) takes.
    pub fn decoding_bytes(&self) -> usize {
        self.size.pixels() * DECODER_BYTES_PER_PIXEL
    }

    /// Decodes all of it. If that succeeds, then [`draw`](Self::draw) does for any region, unless it
    /// is a mask whose values the tensor cannot hold.
    pub fn check(&self) -> Result<(), ImageError> {
        guarded(self.format, || self.decode(Region::whole(self.size)).map(drop))
    }

    /// Fills `out`, which has the bytes of `tensor`, with the resized `region`.
    pub fn draw(&self, region: Region, flip: bool, tensor: Tensor, out: &mut [u8]) -> Result<(), ImageError> {
        if tensor.mask {
            let whole = self.decode_mask(tensor)?;
            return guarded(self.format, || whole.cut(region)?.draw(flip, tensor, out));
        }
        guarded(self.format, || self.decode(region)?.draw(flip, tensor, out))
    }

    /// The stored values of the whole image, so that whether `tensor` can hold them depends on no crop.
    fn decode_mask(&self, tensor: Tensor) -> Result<Raster, ImageError> {
        let whole = Region::whole(self.size);
        let raster = if let File::Png(file) = &self.file {
            let stored = guarded(self.format, || file.stored_values())?;
            let channels = stored.channels;
            let values = stored.into_bytes()?;
            guarded(self.format, || Raster::cut_from(values, self.size, channels, whole))?
        } else {
            guarded(self.format, || self.decode(whole))?
        };
        if tensor.grey
            && let Some(colour) = raster.first_colour()
        {
            return Err(ImageError::Colour(colour));
        }
        Ok(raster)
    }

    fn decode(&self, region: Region) -> Result<Raster, Cause> {
        match &self.file {
            File::Jpeg(file) => file.decode(region),
            File::Png(file) => file.decode(region),
            File::WebP(bytes) => webp::decode(bytes, region),
        }
    }
}

/// Whether the bytes start as a JPEG, PNG or WebP file does.
pub fn has_decoder(bytes: &[u8]) -> bool {
    bytes.starts_with(jpeg::SIGNATURE) || bytes.starts_with(png::SIGNATURE) || webp::has_signature(bytes)
}

/// Whether a JPEG, PNG or WebP file seems to be somewhere in the bytes, which may be a record of any kind.
pub fn contains_image(bytes: &[u8]) -> bool {
    // Raw numbers often have the three bytes that start a JPEG file, so its first segment counts too.
    let starts: [&[u8]; 5] =
        [b"\xff\xd8\xff\xe0\0", b"Exif\0\0", b"\xff\xd8\xff\xdb\0", png::SIGNATURE, b"WEBPVP8"];
    starts.iter().any(|start| memchr::memmem::find(bytes, start).is_some())
}

/// Opens an image and [decodes all of it](Picture::check).
pub fn check_image(bytes: &[u8]) -> Result<(), ImageError> {
    Picture::open(bytes)?.check()
}
