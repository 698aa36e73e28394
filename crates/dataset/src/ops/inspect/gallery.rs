//! Picks sample images, with their boxes where the Object Detection API's features are present.

use std::collections::BTreeMap;

use tfarrow_bridge::events::as_example;
use tfarrow_bridge::media_kind;
use tfarrow_core::{ExampleView, FeatureView};

use crate::store::InputFile;

const PICTURES: usize = 12;
/// Only records this near the start of a file are looked at, and only in so many files.
const FIRST_RECORDS: u64 = 24;
const FIRST_FILES: usize = 64;
/// A larger image would bloat the page.
const PICTURE_BYTES: usize = 4 << 20;
const BOXES_PER_PICTURE: usize = 200;
/// What every browser shows. None of them can hold a script.
const FORMATS: [&str; 6] = ["jpeg", "png", "gif", "webp", "bmp", "avif"];

/// By record and then file, so that the first pictures come from many files, whichever thread reads them.
#[derive(Debug, Clone, Default)]
pub(super) struct Gallery(BTreeMap<(u64, usize), Picture>);

#[derive(Debug, Clone)]
pub(super) struct Picture {
    pub(super) format: &'static str,
    pub(super) bytes: Vec<u8>,
    pub(super) caption: String,
    pub(super) boxes: Vec<BoundingBox>,
}

/// Edges as shares of the image's width and height.
#[derive(Debug, Clone)]
pub(super) struct BoundingBox {
    pub(super) x: (f32, f32),
    pub(super) y: (f32, f32),
    pub(super) label: Option<String>,
}

impl Gallery {
    pub(super) fn consider(&mut self, payload: &[u8], key: (u64, usize), file: &InputFile) {
        if key.0 < FIRST_RECORDS && self.has_room_for(key) {
            self.take_picture(payload, key, file);
        }
    }

    /// In a log, the images may be anywhere among the scalars.
    pub(super) fn consider_event(&mut self, payload: &[u8], key: (u64, usize), file: &InputFile) {
        if self.has_room_for(key)
            && let Ok((example, _)) = as_example(payload)
        {
            self.take_picture(&example, key, file);
        }
    }

    fn has_room_for(&self, key: (u64, usize)) -> bool {
        let is_too_late =
            self.0.len() == PICTURES && self.0.last_key_value().is_some_and(|(last, _)| *last < key);
        key.1 < FIRST_FILES && !is_too_late
    }

    fn take_picture(&mut self, payload: &[u8], key: (u64, usize), file: &InputFile) {
        let Ok(view) = ExampleView::parse_sequence(payload) else { return };
        let mut features: BTreeMap<_, _> =
            view.feature_lists().filter_map(|(name, list)| Some((name, list.steps().next()?))).collect();
        features.extend(view.features());
        let image = |name: &str| {
            let bytes = features.get(name)?.bytes().next().filter(|bytes| bytes.len() <= PICTURE_BYTES)?;
            Some((name.to_owned(), media_kind(bytes).filter(|format| FORMATS.contains(format))?, bytes))
        };
        let Some((name, format, bytes)) =
            image("image/encoded").or_else(|| features.keys().find_map(|name| image(name)))
        else {
            return;
        };
        let caption = format!("{name} of record {} in {}", key.0, file.relative.display());
        self.add(key, Picture { format, bytes: bytes.to_vec(), caption, boxes: boxes(&features) });
    }

    pub(super) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, picture)| self.add(key, picture));
    }

    pub(super) fn pictures(&self) -> impl ExactSizeIterator<Item = &Picture> {
        self.0.values()
    }

    fn add(&mut self, key: (u64, usize), picture: Picture) {
        self.0.insert(key, picture);
        if self.0.len() > PICTURES {
            self.0.pop_last();
        }
    }
}

fn boxes(features: &BTreeMap<&str, FeatureView<'_>>) -> Vec<BoundingBox> {
    let feature = |name: &str| features.get(format!("image/object/{name}").as_str()).copied().into_iter();
    let edges = |axis: &str| {
        let edge = |end: &str| feature(&format!("bbox/{axis}{end}")).flat_map(FeatureView::floats);
        edge("min").zip(edge("max"))
    };
    let mut texts = feature("class/text").flat_map(FeatureView::bytes);
    let mut numbers = feature("class/label").flat_map(FeatureView::int64s);
    let boxes = edges("x").zip(edges("y")).take(BOXES_PER_PICTURE).map(|(x, y)| {
        let (text, number) = (texts.next().filter(|text| !text.is_empty()), numbers.next());
        let text = text.map(|text| String::from_utf8_lossy(text).chars().take(40).collect());
        BoundingBox { x, y, label: text.or(number.map(|number| number.to_string())) }
    });
    boxes
        .filter(|found| [found.x.0, found.x.1, found.y.0, found.y.1].iter().all(|edge| edge.is_finite()))
        .collect()
}
