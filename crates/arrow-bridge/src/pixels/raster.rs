//! Decoded pixels, and their way into a tensor.

use std::iter::successors;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::{Cause, Region, Size, Tensor};

/// Rows of grey or RGB pixels, with no gaps.
pub(super) struct Raster {
    values: Vec<u8>,
    size: Size,
    is_grey: bool,
}

impl Raster {
    /// The `region` of an image of `size` whose pixels have 1 to 4 `channels`. The second of 2 and the last of 4 are
    /// alpha, which is dropped.
    pub(super) fn cut_from(
        mut values: Vec<u8>,
        size: Size,
        channels: usize,
        region: Region,
    ) -> Result<Self, Cause> {
        if values.len() != size.pixels() * channels {
            return Err("its pixels do not fit its size".into());
        }
        let is_grey = channels < 3;
        let kept = if is_grey { 1 } else { 3 };
        let width = region.size.width;
        for row in 0..region.size.height {
            let from = ((region.top + row) * size.width + region.left) * channels;
            let to = row * width * kept;
            if kept == channels {
                values.copy_within(from..from + width * kept, to);
                continue;
            }
            for column in 0..width {
                for channel in 0..kept {
                    values[to + column * kept + channel] = values[from + column * channels + channel];
                }
            }
        }
        values.truncate(region.size.pixels() * kept);
        Ok(Self { values, size: region.size, is_grey })
    }

    pub(super) fn cut(self, region: Region) -> Result<Self, Cause> {
        let channels = if self.is_grey { 1 } else { 3 };
        Self::cut_from(self.values, self.size, channels, region)
    }

    /// The first pixel that is no grey.
    pub(super) fn first_colour(&self) -> Option<[u8; 3]> {
        if self.is_grey {
            return None;
        }
        self.values.as_chunks().0.iter().copied().find(|&[red, green, blue]| red != green || red != blue)
    }

    pub(super) fn draw(&self, flip: bool, tensor: Tensor, out: &mut [u8]) -> Result<(), Cause> {
        let is_planar = tensor.channels_first && !tensor.grey;
        if self.is_grey == tensor.grey && !is_planar {
            return self.resize(tensor, flip, out);
        }
        let pixels = tensor.size.pixels();
        let mut resized = vec![0; if self.is_grey { pixels } else { 3 * pixels }];
        self.resize(tensor, flip, &mut resized)?;
        if self.is_grey && is_planar {
            for plane in out.chunks_exact_mut(pixels) {
                plane.copy_from_slice(&resized);
            }
        } else if self.is_grey {
            for (pixel, &grey) in out.as_chunks_mut::<3>().0.iter_mut().zip(&resized) {
                *pixel = [grey; 3];
            }
        } else if is_planar {
            for (channel, plane) in out.chunks_exact_mut(pixels).enumerate() {
                for (value, pixel) in plane.iter_mut().zip(resized.as_chunks::<3>().0) {
                    *value = pixel[channel];
                }
            }
        } else {
            for (grey, &pixel) in out.iter_mut().zip(resized.as_chunks().0) {
                *grey = luma(pixel);
            }
        }
        Ok(())
    }

    fn resize(&self, tensor: Tensor, flip: bool, out: &mut [u8]) -> Result<(), Cause> {
        if self.is_grey {
            self.resize_as::<U8, 1>(tensor, flip, out)
        } else {
            self.resize_as::<U8x3, 3>(tensor, flip, out)
        }
    }

    fn resize_as<P: PixelTrait, const CHANNELS: usize>(
        &self,
        tensor: Tensor,
        flip: bool,
        out: &mut [u8],
    ) -> Result<(), Cause> {
        let size = tensor.size;
        if tensor.mask {
            self.take_nearest::<CHANNELS>(size, out);
        } else {
            self.blend::<P>(size, out)?;
        }
        if flip {
            for row in out.as_chunks_mut::<CHANNELS>().0.chunks_exact_mut(size.width) {
                row.reverse();
            }
        }
        Ok(())
    }

    /// Resizes with an antialiased bilinear filter.
    fn blend<P: PixelTrait>(&self, size: Size, out: &mut [u8]) -> Result<(), Cause> {
        let source =
            TypedImageRef::<P>::from_buffer(self.size.width as u32, self.size.height as u32, &self.values)?;
        let mut target = TypedImage::<P>::from_buffer(size.width as u32, size.height as u32, out)?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        Resizer::new().resize_typed(&source, &mut target, &options)?;
        Ok(())
    }

    fn take_nearest<const CHANNELS: usize>(&self, size: Size, out: &mut [u8]) {
        let source = self.values.as_chunks::<CHANNELS>().0;
        let columns = nearest(self.size.width, size.width);
        let target_rows = out.as_chunks_mut::<CHANNELS>().0.chunks_exact_mut(size.width);
        for (target_row, row) in target_rows.zip(nearest(self.size.height, size.height)) {
            for (pixel, column) in target_row.iter_mut().zip(&columns) {
                *pixel = source[row * self.size.width + column];
            }
        }
    }
}

/// For each pixel of a side that is resized from the length `from` to `to`, the source's pixel under its centre.
fn nearest(from: usize, to: usize) -> Vec<usize> {
    let step = from as f64 / to as f64;
    // Pillow adds the steps up too, so a centre that lies between two pixels is rounded to the same one.
    let centres = successors(Some(step / 2.0), |centre| Some(centre + step));
    centres.take(to).map(|centre| (centre as usize).min(from - 1)).collect()
}

/// The brightness of a colour, by the weights of ITU-R BT.601.
fn luma(pixel: [u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(u32::from);
    ((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8
}
