//! What TFDS has to be told of image files, and the samples of WAV files.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int32Array, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;
use hound::{SampleFormat, WavReader};

use super::super::flatten::{Level, Nested};
use crate::buffers::Misfit;
use crate::image_header;
use crate::types::{Dims, Element};

/// What some images have in common. A part is `None` once two differ in it.
#[derive(Clone, Copy)]
pub(super) struct ImageFormat {
    /// The height and the width.
    pub(super) size: Option<[usize; 2]>,
    pub(super) channels: Option<u8>,
    pub(super) has_16_bits: bool,
}

/// What the values of a column of bytes have been so far.
#[derive(Default)]
pub(super) struct Images {
    pub(super) format: Option<ImageFormat>,
    /// Whether one was no image that TFDS decodes.
    pub(super) has_others: bool,
}

impl ImageFormat {
    /// `None` unless TensorFlow decodes `file` to one picture. It gives a GIF a fourth dimension.
    pub(super) fn of(file: &[u8]) -> Option<Self> {
        const PNG_BIT_DEPTH: usize = 24;
        const PNG_COLOUR_TYPE: usize = 25;
        let (format, size) = image_header(file)?;
        let channels = match format {
            "jpeg" if jpeg_components(file) == Some(1) => 1,
            "jpeg" | "bmp" => 3,
            "png" => match file.get(PNG_COLOUR_TYPE)? {
                0 => 1,
                4 | 6 => 4,
                _ => 3,
            },
            _ => return None,
        };
        let (width, height) = size?;
        let has_16_bits = format == "png" && file[PNG_BIT_DEPTH] == 16;
        Some(Self { size: Some([height, width]), channels: Some(channels), has_16_bits })
    }

    pub(super) fn common(self, other: Self) -> Self {
        Self {
            size: self.size.filter(|_| self.size == other.size),
            channels: self.channels.filter(|_| self.channels == other.channels),
            has_16_bits: self.has_16_bits && other.has_16_bits,
        }
    }
}

/// The number of colour components in the header of a JPEG's frame.
fn jpeg_components(file: &[u8]) -> Option<u8> {
    let mut rest = file.get(2..)?;
    loop {
        rest = match *rest {
            [0xff, 0xff, ..] => &rest[1..],
            [0xff, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf, ..] => return rest.get(9).copied(),
            [0xff, _, high, low, ..] => rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?,
            _ => return None,
        };
    }
}

/// What all the sounds of one feature must have in common.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WavFormat {
    pub(super) rate: u32,
    channels: u16,
    bits: u16,
    pub(super) element: Element,
}

impl WavFormat {
    pub(super) fn of(file: &[u8]) -> Option<Self> {
        let spec = WavReader::new(Cursor::new(file)).ok()?.spec();
        let element = match spec.sample_format {
            SampleFormat::Float => Element::Float32,
            SampleFormat::Int if spec.bits_per_sample <= 16 => Element::Int16,
            SampleFormat::Int => Element::Int32,
        };
        Some(Self { rate: spec.sample_rate, channels: spec.channels, bits: spec.bits_per_sample, element })
    }

    pub(super) fn dims(self) -> Result<Dims, String> {
        let channels = (self.channels > 1).then_some(Some(usize::from(self.channels)));
        Dims::new([None].into_iter().chain(channels).collect())
    }

    /// The samples of `files`, which has no NULLs, in the lists that its [shape](Self::dims) stands for.
    pub(super) fn decode(self, files: &LargeBinaryArray) -> Result<Nested, Misfit> {
        let (lengths, values): (_, ArrayRef) = if self.element == Element::Float32 {
            let (lengths, samples) = self.samples::<f32>(files)?;
            (lengths, Arc::new(Float32Array::from(samples)))
        } else {
            let (lengths, samples) = self.samples::<i32>(files)?;
            (lengths, Arc::new(Int32Array::from(samples)))
        };
        let frames = lengths.iter().sum();
        let mut levels = vec![Level { offsets: OffsetBuffer::from_lengths(lengths), nulls: None }];
        if self.channels > 1 {
            let offsets = OffsetBuffer::from_repeated_length(self.channels.into(), frames);
            levels.push(Level { offsets, nulls: None });
        }
        Ok(Nested { levels, values })
    }

    /// The number of frames in each file, and all their samples.
    fn samples<T: hound::Sample>(self, files: &LargeBinaryArray) -> Result<(Vec<usize>, Vec<T>), Misfit> {
        let mut lengths = Vec::new();
        let mut samples = Vec::new();
        for (slot, file) in files.iter().flatten().enumerate() {
            if Self::of(file) != Some(self) {
                let Self { rate, channels, bits, .. } = self;
                let problem = format!(
                    "has a sound unlike its first, which is WAV of {rate} Hz, {bits} bits and {channels} channel(s), \
                     and a feature of TFDS has one format"
                );
                return Err(Misfit { slot, problem });
            }
            let broken = |error| Misfit { slot, problem: format!("has a WAV file that is broken ({error})") };
            let reader = WavReader::new(Cursor::new(file)).map_err(broken)?;
            lengths.push(reader.duration() as usize);
            for sample in reader.into_samples() {
                samples.push(sample.map_err(broken)?);
            }
        }
        Ok((lengths, samples))
    }
}
