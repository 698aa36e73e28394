//! Turns a value into a small image file that every browser shows, or says why it gives none.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use tfarrow_bridge::pixels::{ImageError, Picture, Region, Size, Tensor, check_image};
use tfarrow_bridge::{file_in_words, image_header, media_kind};
use zune_png::PngEncoder;
use zune_png::zune_core::bit_depth::BitDepth;
use zune_png::zune_core::colorspace::ColorSpace;
use zune_png::zune_core::options::EncoderOptions;

use super::columns::{Value, numbers};
use crate::{Result, counted};

/// What browsers show and we cannot decode. None of them can hold a script.
const UNDECODED_FORMATS: [&str; 3] = ["gif", "bmp", "avif"];
/// A larger picture is made small even if its file is small, since a browser would hold all its pixels.
const MOST_EMBEDDED_PIXELS: usize = 4 << 20;
/// Decoding a larger one would take gigabytes.
const MOST_DECODED_PIXELS: usize = 64 << 20;
/// Numbers with a shorter side are more likely a matrix than a picture, unless their name or type says otherwise.
const LEAST_SIDE: usize = 8;

/// An image file.
pub(super) struct Drawing {
    pub(super) format: &'static str,
    pub(super) bytes: Vec<u8>,
    /// That of the stored picture.
    pub(super) size: Size,
    /// What the eye cannot tell: what was done to the values, or that the loader refuses their format.
    pub(super) note: Option<String>,
}

/// A drawing, or why there is none.
pub(super) type Drawn = Result<Drawing, String>;

/// How raw pixels lie in a tensor.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    size: Size,
    channels: usize,
    channels_first: bool,
}

impl Layout {
    fn of_shape(shape: &[usize]) -> Option<Self> {
        let (height, width, channels, channels_first) = match *shape {
            [height, width] => (height, width, 1, false),
            [height, width, channels @ (1 | 3)] => (height, width, channels, false),
            [channels @ (1 | 3), height, width] => (height, width, channels, true),
            [height, width, 4] => (height, width, 4, false),
            [4, height, width] => (height, width, 4, true),
            _ => return None,
        };
        // The sides may be any numbers that other features have.
        let has_pixels = height.checked_mul(width).is_some_and(|pixels| pixels > 0);
        has_pixels.then_some(Self { size: Size { height, width }, channels, channels_first })
    }

    /// That of `count` flat values, for which other features give a shape, or only the height and the width.
    pub(super) fn of_flat(count: usize, beside: &[usize]) -> Option<Self> {
        let mut layout = Self::of_shape(beside)?;
        let pixels = layout.size.pixels();
        if beside.len() == 2 && matches!(count / pixels, 3 | 4) {
            layout.channels = count / pixels;
        }
        (pixels.checked_mul(layout.channels) == Some(count)).then_some(layout)
    }

    fn of_numbers(shape: &[usize], beside: &[usize]) -> Option<Self> {
        if let [count] = *shape { Self::of_flat(count, beside) } else { Self::of_shape(shape) }
    }
}

/// The lowest and the highest of the finite values.
fn range(values: &[f64]) -> (f64, f64) {
    let finite = values.iter().filter(|value| value.is_finite());
    finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &value| (low.min(value), high.max(value)))
}

/// Whether numbers that are not declared to be a picture should be drawn as one.
pub(super) fn looks_like_pixels(
    shape: &[usize],
    beside: &[usize],
    values: &ArrayRef,
    is_named_as_picture: bool,
) -> Result<bool> {
    let Some(layout) = Layout::of_numbers(shape, beside) else { return Ok(false) };
    let side = layout.size.height.min(layout.size.width);
    if is_named_as_picture || (values.data_type() == &DataType::UInt8 && side > 1) {
        return Ok(true);
    }
    let (low, high) = range(&numbers(values)?);
    let is_in_range =
        if values.data_type().is_floating() { high <= 1.0 } else { shape.len() == 1 && high <= 255.0 };
    Ok(side >= LEAST_SIDE && low >= 0.0 && is_in_range)
}

/// `beside` is the shape that other features give flat pixels. The file has at most about three bytes for each
/// pixel of a square of this `side`.
pub(super) fn draw(value: &Value, beside: &[usize], side: usize) -> Result<Drawn> {
    Ok(match value {
        Value::Null => Err("NULL".to_owned()),
        Value::Bytes(bytes) => match Layout::of_flat(bytes.len(), beside) {
            Some(layout) if image_header(bytes).is_none() => draw_pixels(bytes, layout, side),
            None if media_kind(bytes).is_none() && !bytes.is_empty() && as_text(bytes).is_none() => {
                Err(match beside {
                    [] => {
                        format!("no picture: {}. Raw pixels need a --type with their shape", describe(bytes))
                    }
                    shape => format!("no picture: {}, which do not fit the shape {shape:?}", length(bytes)),
                })
            }
            _ => draw_file(bytes, side),
        },
        Value::Numbers { shape, values } => {
            let Some(layout) = Layout::of_numbers(shape, beside) else {
                return Ok(Err(format!("{} in no picture's shape", counted(values.len() as u64, "number"))));
            };
            let (pixels, note) = as_bytes(&numbers(values)?, values.data_type().is_floating());
            draw_pixels(&pixels, layout, side).map(|drawing| Drawing { note, ..drawing })
        }
    })
}

/// Floats from 0 to 1 and any numbers from 0 to 255 have their usual brightness. Others are stretched, with a note.
fn as_bytes(values: &[f64], are_floats: bool) -> (Vec<u8>, Option<String>) {
    let (low, high) = range(values);
    let (black, white, note) = if low >= 0.0 && high <= 1.0 && are_floats {
        (0.0, 1.0, None)
    } else if low >= 0.0 && high <= 255.0 {
        (0.0, 255.0, None)
    } else {
        let [from, to] = [low, high].map(tfarrow_bridge::short_number);
        (low, high, Some(format!("black is {from}, white is {to}")))
    };
    (values.iter().map(|value| (255.0 * (value - black) / (white - black)).round() as u8).collect(), note)
}

fn draw_pixels(values: &[u8], layout: Layout, side: usize) -> Drawn {
    let Layout { size, channels, channels_first } = layout;
    let file = if channels_first {
        let at = |index: usize| values[index % channels * size.pixels() + index / channels];
        encode(&(0..values.len()).map(at).collect::<Vec<_>>(), size, channels)
    } else {
        encode(values, size, channels)
    };
    draw_file(&file?, side)
}

fn draw_file(bytes: &[u8], side: usize) -> Drawn {
    let most_bytes = 3 * side * side;
    let as_it_is = |size: Size| {
        let format = image_header(bytes).map_or("png", |(format, _)| format);
        Drawing { format, bytes: bytes.to_vec(), size, note: None }
    };
    let picture = match Picture::open(bytes) {
        Ok(picture) => picture,
        Err(ImageError::OtherFormat(format)) => {
            let file = file_in_words(format);
            return match image_header(bytes).and_then(|(_, size)| size) {
                _ if !UNDECODED_FORMATS.contains(&format) => {
                    Err(format!("{file}, which browsers do not show"))
                }
                // These cannot be made smaller, so they get more room.
                _ if bytes.len() > 3 * most_bytes => {
                    Err(format!("{file} of {}, too large to show", length(bytes)))
                }
                Some((width, height)) => {
                    let note = Some(format!("{file}, which the loader does not decode"));
                    Ok(Drawing { note, ..as_it_is(Size { height, width }) })
                }
                None => Err(format!("a broken {} file", format.to_uppercase())),
            };
        }
        Err(ImageError::Unknown) => return Err(format!("no picture: {}", describe(bytes))),
        Err(error) => return Err(error.to_string()),
    };
    let size = picture.size();
    if size.pixels() > MOST_DECODED_PIXELS {
        return Err(format!("{} by {} pixels, too large to show", size.width, size.height));
    }
    if bytes.len() <= most_bytes && size.pixels() <= MOST_EMBEDDED_PIXELS {
        return check_image(bytes).map(|()| as_it_is(size)).map_err(|error| error.to_string());
    }
    let longest = size.height.max(size.width).max(side);
    let small =
        Size { height: (size.height * side / longest).max(1), width: (size.width * side / longest).max(1) };
    let tensor = Tensor { size: small, grey: false, channels_first: false, mask: false };
    let mut pixels = vec![0; tensor.bytes()];
    picture.draw(Region::whole(size), false, tensor, &mut pixels).map_err(|error| error.to_string())?;
    Ok(Drawing { format: "png", bytes: encode(&pixels, small, 3)?, size, note: None })
}

fn encode(pixels: &[u8], size: Size, channels: usize) -> Result<Vec<u8>, String> {
    let colours = match channels {
        1 => ColorSpace::Luma,
        3 => ColorSpace::RGB,
        _ => ColorSpace::RGBA,
    };
    let mut file = Vec::new();
    let options = EncoderOptions::new(size.width, size.height, colours, BitDepth::Eight);
    PngEncoder::new(pixels, options).encode(&mut file).map_err(|error| format!("{error:?}"))?;
    Ok(file)
}

fn length(bytes: &[u8]) -> String {
    counted(bytes.len() as u64, "byte")
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.chars().all(|c| c.is_whitespace() || !c.is_control()))
}

/// Whether a value is plainly no picture, as far as that shows without decoding it.
pub(super) fn is_plainly_broken(value: &Value, beside: &[usize]) -> bool {
    match value {
        Value::Null => true,
        Value::Bytes(bytes) => {
            Layout::of_flat(bytes.len(), beside).is_none()
                && !matches!(Picture::open(bytes), Ok(_) | Err(ImageError::OtherFormat(_)))
        }
        Value::Numbers { shape, .. } => Layout::of_numbers(shape, beside).is_none(),
    }
}

/// What bytes are that are not what their column should hold.
pub(super) fn describe(bytes: &[u8]) -> String {
    if let Some(format) = media_kind(bytes) {
        return format!("{} of {}", file_in_words(format), length(bytes));
    }
    let Some(text) = as_text(bytes) else {
        return format!("{} of no known format", length(bytes));
    };
    let start = super::shortened(text.trim(), 40);
    let lower = start.to_lowercase();
    let kind =
        if lower.starts_with("<html") || lower.starts_with("<!doctype html") { "HTML" } else { "text" };
    format!("{} of {kind}, “{start}”", length(bytes))
}
