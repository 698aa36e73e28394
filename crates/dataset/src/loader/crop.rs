//! Which region of an image a sample gets.

use std::ops::RangeInclusive;

use arrow::datatypes::Schema;
use tfarrow_bridge::Meaning;
use tfarrow_bridge::pixels::{Region, Size};

use crate::plan::random::Keys;
use crate::{Error, Monitor, Result};

/// How many random boxes are tried before a centred one is taken, as in torchvision.
const ATTEMPTS: u64 = 10;

/// Warns if batches of `schema` have bounding boxes, which a crop or a flip does not move. It is no error, since
/// classification sets such as ImageNet have boxes that nobody reads.
pub(super) fn warn_of_boxes(schema: &Schema, monitor: &Monitor) {
    let fields = schema.flattened_fields();
    let boxes = fields.iter().find(|field| {
        Meaning::of(field) == Some(Meaning::BoundingBox) || field.name().ends_with("bbox/xmin")
    });
    if let Some(boxes) = boxes {
        monitor.warn(format!(
            "the boxes in {:?} stay as they are stored, so they do not fit a cropped or flipped image; leave them \
             out with `columns`, or decode with no `crop` and no `flip`",
            boxes.name()
        ));
    }
}

/// The part of an [`Image`](super::Image) that is kept.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Crop {
    /// The largest centred box that has the target's aspect, so that nothing is distorted.
    Center {
        /// The share of that box's height and width that is kept. 0.875 is ImageNet's 224 of 256.
        fraction: f64,
    },
    /// A box of random size, aspect and place, by the rule of torchvision's `RandomResizedCrop`.
    Random {
        /// Its share of the image's area.
        area: RangeInclusive<f64>,
        /// Its width over its height.
        aspect: RangeInclusive<f64>,
    },
}

impl Crop {
    /// The whole of the largest centred box.
    pub const CENTER: Self = Self::Center { fraction: 1.0 };

    /// With torchvision's ranges.
    pub const RANDOM: Self = Self::Random { area: 0.08..=1.0, aspect: 3.0 / 4.0..=4.0 / 3.0 };

    pub(super) fn check(&self) -> Result<()> {
        let is_within = |range: &RangeInclusive<f64>, most: f64| {
            *range.start() > 0.0 && !range.is_empty() && *range.end() <= most
        };
        let shown = |range: &RangeInclusive<f64>| format!("({}, {})", range.start(), range.end());
        let problem = match self {
            &Self::Center { fraction } if !is_within(&(fraction..=fraction), 1.0) => {
                format!("`fraction` is above 0 and at most 1, not {fraction}")
            }
            Self::Random { area, .. } if !is_within(area, 1.0) => {
                format!("`area` is the least and the most share, above 0 and at most 1, not {}", shown(area))
            }
            Self::Random { aspect, .. } if !is_within(aspect, f64::MAX) => {
                format!(
                    "`aspect` is the least and the most width over height, above 0, not {}",
                    shown(aspect)
                )
            }
            _ => return Ok(()),
        };
        Err(Error::usage(problem))
    }

    /// The region of an image of `size` that is resized to `target`.
    pub(super) fn region(&self, size: Size, target: Size, keys: Keys) -> Region {
        match self {
            Self::Center { fraction } => centred(size, aspect_of(target), *fraction),
            Self::Random { area, aspect } => (0..ATTEMPTS)
                .find_map(|attempt| random_box(size, area, aspect, keys.branch(attempt)))
                .unwrap_or_else(|| centred(size, aspect_of(size).clamp(*aspect.start(), *aspect.end()), 1.0)),
        }
    }
}

/// The `nth` of some random numbers from 0 up to 1.
pub(super) fn uniform(keys: Keys, nth: u64) -> f64 {
    (keys.of(nth) >> 11) as f64 / (1u64 << 53) as f64
}

fn aspect_of(size: Size) -> f64 {
    size.width as f64 / size.height as f64
}

/// At least one pixel, and at most `most`.
fn whole_pixels(length: f64, most: usize) -> usize {
    (length.round() as usize).clamp(1, most)
}

/// `fraction` of the largest box of this aspect.
fn centred(size: Size, aspect: f64, fraction: f64) -> Region {
    let largest_height = (size.width as f64 / aspect).min(size.height as f64);
    let height = whole_pixels(largest_height * fraction, size.height);
    let width = whole_pixels(largest_height * aspect * fraction, size.width);
    Region { top: (size.height - height) / 2, left: (size.width - width) / 2, size: Size { height, width } }
}

/// `None` if the box that is drawn does not fit. The aspect is uniform in its logarithm, so wide is as likely as tall.
fn random_box(
    size: Size,
    area: &RangeInclusive<f64>,
    aspect: &RangeInclusive<f64>,
    keys: Keys,
) -> Option<Region> {
    let between = |least: f64, most: f64, nth| least + (most - least) * uniform(keys, nth);
    let pixels = size.pixels() as f64 * between(*area.start(), *area.end(), 0);
    let aspect = between(aspect.start().ln(), aspect.end().ln(), 1).exp();
    let height = (pixels / aspect).sqrt().round() as usize;
    let width = (pixels * aspect).sqrt().round() as usize;
    if !(1..=size.height).contains(&height) || !(1..=size.width).contains(&width) {
        return None;
    }
    let offset = |room: usize, nth| (between(0.0, (room + 1) as f64, nth) as usize).min(room);
    let top = offset(size.height - height, 2);
    let left = offset(size.width - width, 3);
    Some(Region { top, left, size: Size { height, width } })
}

/// The same part of an image of the size `to` as `region` is of one of the size `from`.
pub(super) fn scaled(region: Region, from: Size, to: Size) -> Region {
    let down = to.height as f64 / from.height as f64;
    let across = to.width as f64 / from.width as f64;
    let height = whole_pixels(region.size.height as f64 * down, to.height);
    let width = whole_pixels(region.size.width as f64 * across, to.width);
    let top = ((region.top as f64 * down).round() as usize).min(to.height - height);
    let left = ((region.left as f64 * across).round() as usize).min(to.width - width);
    Region { top, left, size: Size { height, width } }
}
