//! Recognises what byte strings hold: media, serialized tensors, text, or raw numbers.
//!
//! Every value is counted, so the result depends neither on the order of the values nor on the threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ::infer::MatcherType;

use super::{Content, KindCount, Number, Range};
use crate::media::{may_be_media, media};
use crate::types::TensorHeader;

/// How many places of a value are read as float32, to guess whether that is what it holds.
const PROBED_FLOATS: usize = 32;
/// Raw values are taken for floats if so many look like floats for each that does not.
const FLOAT_ODDS: u64 = 20;
/// Text has no control character among its first so many bytes.
const PROBED_TEXT: usize = 16;

const TENSOR: &str = "tensor";

/// The values that have one format of media, or the tensors that have one type of element.
#[derive(Debug, Clone, Default)]
struct Recognised {
    count: u64,
    /// Of those, the ones whose signature is so short that other bytes have it by chance.
    doubtful: u64,
    /// The least and the greatest size in each dimension. For an image those are the width and the height.
    extents: Option<Vec<(usize, usize)>>,
    has_several_ranks: bool,
}

impl Recognised {
    fn add_extents(&mut self, extents: impl ExactSizeIterator<Item = (usize, usize)>) {
        match &mut self.extents {
            None => self.extents = Some(extents.collect()),
            Some(own) if own.len() != extents.len() => self.has_several_ranks = true,
            Some(own) => {
                for (own, (least, greatest)) in own.iter_mut().zip(extents) {
                    *own = (own.0.min(least), own.1.max(greatest));
                }
            }
        }
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.doubtful += other.doubtful;
        self.has_several_ranks |= other.has_several_ranks;
        if let Some(extents) = &other.extents {
            self.add_extents(extents.iter().copied());
        }
    }

    /// The shape that they all have, if there is one.
    fn fixed_shape(&self) -> Option<Vec<usize>> {
        let extents = self.extents.as_ref().filter(|_| !self.has_several_ranks)?;
        extents.iter().map(|(least, greatest)| (least == greatest).then_some(*least)).collect()
    }
}

/// How many of a feature's byte strings are of each kind.
#[derive(Debug, Default)]
pub(super) struct Kinds {
    /// By kind and format.
    recognised: BTreeMap<(&'static str, &'static str), Recognised>,
    empty: u64,
    html: u64,
    text: u64,
    binary: u64,
    /// The values that would be ordinary numbers if they were read as float32, and those that would not.
    /// A value with nothing but zeros is neither.
    like_floats: u64,
    unlike_floats: u64,
    /// Whether some value is not a whole number of float32s.
    has_odd_size: bool,
}

impl Kinds {
    #[inline]
    pub(super) fn add(&mut self, value: &[u8]) {
        if value.is_empty() {
            self.empty += 1;
            return;
        }
        self.has_odd_size |= !value.len().is_multiple_of(4);
        if (may_be_media(value) && self.add_media(value)) || (may_be_tensor(value) && self.add_tensor(value))
        {
            return;
        }
        if is_html(value) {
            self.html += 1;
        } else if is_text(value) {
            self.text += 1;
        } else {
            self.binary += 1;
            self.probe_floats(value);
        }
    }

    /// Says whether it was media.
    fn add_media(&mut self, value: &[u8]) -> bool {
        let Some((sort, format)) = media(value) else { return false };
        let kind = match sort {
            MatcherType::Image => "image",
            MatcherType::Audio => "audio",
            MatcherType::Video => "video",
            _ => "file",
        };
        let size = if sort == MatcherType::Image { imagesize::blob_size(value).ok() } else { None };
        let is_doubtful = matches!(format, "jxl" | "gzip" | "mp3") || (kind == "image" && size.is_none());
        if is_doubtful && is_text(value) {
            return false;
        }
        let found = self.recognised.entry((kind, format)).or_default();
        found.count += 1;
        found.doubtful += u64::from(is_doubtful);
        if let Some(size) = size {
            found.add_extents([size.width, size.height].into_iter().map(|size| (size, size)));
        }
        true
    }

    /// Says whether it was a tensor.
    fn add_tensor(&mut self, value: &[u8]) -> bool {
        let Ok(tensor) = TensorHeader::parse(value) else { return false };
        let Some(element) = tensor.plausible_element() else { return false };
        let found = self.recognised.entry((TENSOR, element.name())).or_default();
        found.count += 1;
        found.add_extents(tensor.shape.iter().map(|&size| (size, size)));
        true
    }

    /// Other bytes, read as floats, are mostly huge or tiny.
    fn probe_floats(&mut self, value: &[u8]) {
        if self.has_odd_size {
            return;
        }
        let (floats, _) = value.as_chunks();
        let mut has_number = false;
        for bits in floats.iter().step_by(floats.len().div_ceil(PROBED_FLOATS)) {
            match f32::from_le_bytes(*bits).abs() {
                0.0 => {}
                1e-12..1e9 => has_number = true,
                _ => {
                    self.unlike_floats += 1;
                    return;
                }
            }
        }
        self.like_floats += u64::from(has_number);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (key, theirs) in &other.recognised {
            self.recognised.entry(*key).or_default().merge(theirs);
        }
        self.empty += other.empty;
        self.html += other.html;
        self.text += other.text;
        self.binary += other.binary;
        self.like_floats += other.like_floats;
        self.unlike_floats += other.unlike_floats;
        self.has_odd_size |= other.has_odd_size;
    }

    /// Whether most of the values that are not empty are media or tensors.
    fn is_mostly_recognised(&self) -> bool {
        self.recognised.values().map(|found| found.count).sum::<u64>() > self.html + self.text + self.binary
    }

    /// The commonest first. `binary_sizes` are the lengths of all the values, unless their type is text.
    pub(super) fn counts(&self, binary_sizes: Option<Range>) -> Vec<KindCount> {
        let mut counts = Vec::new();
        let mut text = self.text;
        let mut binary = self.binary;
        // Among many values that are not recognised, some look like text or have a short signature by chance.
        let allows_for_chance = !self.is_mostly_recognised();
        for (&(kind, format), found) in &self.recognised {
            let by_chance = if allows_for_chance { found.doubtful } else { 0 };
            binary += by_chance;
            counts.push(KindCount { kind, format: Some(format), count: found.count - by_chance });
        }
        match binary_sizes {
            None => text += std::mem::take(&mut binary),
            Some(sizes) if allows_for_chance && (binary > text || sizes.min == sizes.max) => {
                binary += std::mem::take(&mut text);
            }
            Some(_) => {}
        }
        let plain = [("text", text), ("binary", binary), ("html", self.html), ("empty", self.empty)];
        counts.extend(plain.map(|(kind, count)| KindCount { kind, format: None, count }));
        counts.retain(|found| found.count > 0);
        counts.sort_by_key(|found| Reverse(found.count));
        counts
    }

    /// What most of the values hold. `binary_sizes` are as for [`counts`](Self::counts).
    /// The type that is `declared` for the numbers in them takes the place of a guess.
    pub(super) fn content(&self, binary_sizes: Option<Range>, declared: Option<&str>) -> Option<Content> {
        if !self.is_mostly_recognised() {
            let guess = self.guess_raw(binary_sizes?)?;
            let Some(declared) = declared else { return Some(guess) };
            return Some(Content {
                detail: format!("{declared}, as declared"),
                suggested_type: None,
                ..guess
            });
        }
        let of_kind = |kind: &'static str| self.recognised.iter().filter(move |(key, _)| key.0 == kind);
        let count_of = |kind: &&'static str| of_kind(kind).map(|(_, found)| found.count).sum::<u64>();
        let kind = self.recognised.keys().map(|key| key.0).max_by_key(count_of)?;
        let mut all = Recognised::default();
        let mut formats = Vec::new();
        for ((_, format), found) in of_kind(kind) {
            all.merge(found);
            formats.push(*format);
        }
        let formats = formats.join(" or ");
        if kind != TENSOR {
            return Some(Content { kind, detail: formats + &describe_pixels(&all), suggested_type: None });
        }
        let detail = formats + &all.fixed_shape().map_or("[*]".to_owned(), |shape| brackets(&shape));
        let fits_all = self.recognised.len() == 1 && self.html + self.text + self.binary == 0;
        Some(Content { kind, suggested_type: fits_all.then(|| format!("tensor({detail})")), detail })
    }

    fn guess_raw(&self, sizes: Range) -> Option<Content> {
        if self.binary + self.text == 0 {
            return None;
        }
        let is_floats = !self.has_odd_size
            && self.binary > self.text
            && self.unlike_floats * FLOAT_ODDS <= self.like_floats;
        let (element, width) = if is_floats { ("float32", 4) } else { ("uint8", 1) };
        let detail = match (sizes.min, sizes.min == sizes.max) {
            (Number::Integer(size @ (2 | 4 | 8)), true) if !is_floats => format!("uint{}", 8 * size),
            (Number::Integer(size), true) if size == width => element.to_owned(),
            (Number::Integer(size), true) => format!("{element}[{}]", size / width),
            _ if is_floats => "float32[*]".to_owned(),
            _ => return None,
        };
        Some(Content {
            kind: "raw",
            suggested_type: Some(format!("raw({detail})")),
            detail: format!("perhaps {detail}"),
        })
    }
}

pub(super) fn brackets(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    if shape.is_empty() { String::new() } else { format!("[{}]", sizes.join(",")) }
}

fn describe_pixels(images: &Recognised) -> String {
    let span = |(least, greatest): (usize, usize)| {
        if least == greatest { least.to_string() } else { format!("{least} … {greatest}") }
    };
    match images.extents.as_deref() {
        Some(&[width, height]) if images.fixed_shape().is_some() => format!(", {}×{}", width.0, height.0),
        Some(&[width, height]) => format!(", {} wide and {} high", span(width), span(height)),
        _ => String::new(),
    }
}

/// A serialized tensor starts with its type, and then has its shape.
#[inline]
fn may_be_tensor(value: &[u8]) -> bool {
    matches!(value, [0x08, _, 0x12, ..])
}

/// Such a page is what a failed download leaves in place of a picture.
#[inline]
fn is_html(value: &[u8]) -> bool {
    let [b'<', tag @ ..] = value.trim_ascii_start() else { return false };
    let starts_with =
        |name: &str| tag.get(..name.len()).is_some_and(|own| own.eq_ignore_ascii_case(name.as_bytes()));
    ["!doctype html", "html", "head>", "body"].into_iter().any(starts_with)
}

#[inline]
fn is_text(value: &[u8]) -> bool {
    let start = &value[..value.len().min(PROBED_TEXT)];
    if start.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace()) {
        return false;
    }
    (value.len() <= PROBED_TEXT && value.is_ascii()) || simdutf8::compat::from_utf8(value).is_ok()
}
