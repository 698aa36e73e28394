//! The columns that each table has after the common ones.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Float64Builder, Int64Array, LargeBinaryArray, LargeBinaryBuilder, LargeListArray,
    LargeListBuilder, LargeStringArray,
};
use arrow::datatypes::Int64Type;

use super::content::{Clip, Content, Histogram, Image, Tensor};
use super::parse::{Point, What, members, session_status};
use crate::types::Flat;

/// A column's name, about how many bytes a value takes, and how it is made.
pub(super) type Column<R> = (&'static str, u64, fn(&[R]) -> ArrayRef);

pub(super) trait Row: Sized + Send + 'static {
    const COLUMNS: &[Column<Self>];
    /// The plugin whose points these rows are. Other points are then not decoded.
    const PLUGIN: Option<&str> = None;

    fn of_point(point: &Point<'_>, plugin: Option<&str>, content: Content, rows: &mut Vec<Self>);

    /// The row for an event with no points.
    fn of_event(_what: What<'_>) -> Option<Self> {
        None
    }

    /// What it holds besides itself.
    fn heap_bytes(&self) -> usize;
}

const FILE_BYTES: u64 = 128 << 10;

fn floats(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(values.collect::<Float64Array>())
}

fn integers(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(values.collect::<Int64Array>())
}

fn texts<'a>(values: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    Arc::new(values.collect::<LargeStringArray>())
}

fn binaries<'a>(values: impl Iterator<Item = Option<&'a Vec<u8>>>) -> ArrayRef {
    Arc::new(values.collect::<LargeBinaryArray>())
}

fn float_lists<'a>(lists: impl Iterator<Item = Option<&'a Vec<f64>>>) -> ArrayRef {
    let mut builder = LargeListBuilder::new(Float64Builder::new());
    for list in lists {
        builder.values().append_slice(list.map_or(&[], Vec::as_slice));
        builder.append(list.is_some());
    }
    Arc::new(builder.finish())
}

impl Row for f64 {
    const COLUMNS: &[Column<Self>] = &[("value", 8, |rows| Arc::new(Float64Array::from(rows.to_vec())))];
    const PLUGIN: Option<&str> = Some(super::parse::SCALARS);

    fn of_point(_: &Point<'_>, _: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Scalar(value) = content {
            rows.push(value);
        }
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Row for Histogram {
    const COLUMNS: &[Column<Self>] = &[
        ("left_edges", 512, |rows| float_lists(rows.iter().map(|row| Some(&row.left_edges)))),
        ("right_edges", 512, |rows| float_lists(rows.iter().map(|row| Some(&row.right_edges)))),
        ("counts", 512, |rows| float_lists(rows.iter().map(|row| Some(&row.counts)))),
        ("sum", 8, |rows| floats(rows.iter().map(|row| Some(row.sums?.0)))),
        ("sum_squares", 8, |rows| floats(rows.iter().map(|row| Some(row.sums?.1)))),
    ];
    const PLUGIN: Option<&str> = Some(super::parse::HISTOGRAMS);

    fn of_point(_: &Point<'_>, _: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Histogram(histogram) = content {
            rows.push(histogram);
        }
    }

    fn heap_bytes(&self) -> usize {
        24 * self.counts.len()
    }
}

/// With its index in its point.
impl Row for (i64, Image) {
    const COLUMNS: &[Column<Self>] = &[
        ("index", 8, |rows| integers(rows.iter().map(|(index, _)| Some(*index)))),
        ("content", FILE_BYTES, |rows| binaries(rows.iter().map(|(_, image)| Some(&image.file)))),
        ("width", 8, |rows| integers(rows.iter().map(|(_, image)| Some(image.size?.0)))),
        ("height", 8, |rows| integers(rows.iter().map(|(_, image)| Some(image.size?.1)))),
    ];
    const PLUGIN: Option<&str> = Some(super::parse::IMAGES);

    fn of_point(_: &Point<'_>, _: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Images(images) = content {
            rows.extend((0..).zip(images));
        }
    }

    fn heap_bytes(&self) -> usize {
        self.1.file.len()
    }
}

impl Row for (i64, Clip) {
    const COLUMNS: &[Column<Self>] = &[
        ("index", 8, |rows| integers(rows.iter().map(|(index, _)| Some(*index)))),
        ("content", FILE_BYTES, |rows| binaries(rows.iter().map(|(_, clip)| Some(&clip.file)))),
        ("sample_rate", 8, |rows| floats(rows.iter().map(|(_, clip)| Some(clip.format?.sample_rate)))),
        ("channels", 8, |rows| integers(rows.iter().map(|(_, clip)| Some(clip.format?.channels)))),
        ("frames", 8, |rows| integers(rows.iter().map(|(_, clip)| Some(clip.format?.frames)))),
        ("label", 16, |rows| texts(rows.iter().map(|(_, clip)| clip.label.as_deref()))),
    ];
    const PLUGIN: Option<&str> = Some(super::parse::AUDIO);

    fn of_point(_: &Point<'_>, _: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Audio(clips) = content {
            rows.extend((0..).zip(clips));
        }
    }

    fn heap_bytes(&self) -> usize {
        self.1.file.len()
    }
}

impl Row for (i64, String) {
    const COLUMNS: &[Column<Self>] = &[
        ("index", 8, |rows| integers(rows.iter().map(|(index, _)| Some(*index)))),
        ("content", 1024, |rows| texts(rows.iter().map(|(_, text)| Some(text.as_str())))),
    ];
    const PLUGIN: Option<&str> = Some(super::parse::TEXT);

    fn of_point(_: &Point<'_>, _: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Text(strings) = content {
            rows.extend((0..).zip(strings));
        }
    }

    fn heap_bytes(&self) -> usize {
        self.1.len()
    }
}

/// With its plugin.
impl Row for (Option<String>, Tensor) {
    const COLUMNS: &[Column<Self>] = &[
        ("plugin", 16, |rows| texts(rows.iter().map(|(plugin, _)| plugin.as_deref()))),
        ("dtype", 16, |rows| texts(rows.iter().map(|(_, tensor)| Some(tensor.dtype.as_str())))),
        ("shape", 32, |rows| {
            let sizes = rows.iter().map(|(_, row)| Some(row.shape.iter().map(|&size| Some(size as i64))));
            Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(sizes))
        }),
        ("values", 16 << 10, |rows| {
            float_lists(rows.iter().map(|(_, tensor)| match &tensor.elements {
                Flat::Numbers { values, .. } => Some(values),
                _ => None,
            }))
        }),
        ("strings", 16 << 10, |rows| {
            let mut builder = LargeListBuilder::new(LargeBinaryBuilder::new());
            builder.extend(rows.iter().map(|(_, tensor)| match &tensor.elements {
                Flat::Strings(strings) => Some(strings.iter().map(Some)),
                _ => None,
            }));
            Arc::new(builder.finish())
        }),
        ("serialized", 16 << 10, |rows| binaries(rows.iter().map(|(_, tensor)| Some(&tensor.serialized)))),
    ];

    fn of_point(_: &Point<'_>, plugin: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        if let Content::Tensor(tensor) = content {
            rows.push((plugin.map(str::to_owned), tensor));
        }
    }

    fn heap_bytes(&self) -> usize {
        self.1.serialized.len() + self.1.elements.heap_bytes()
    }
}

/// Any point, or any other event.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub(super) kind: &'static str,
    plugin: Option<String>,
    value: Option<f64>,
    pub(super) text: Option<String>,
    pub(super) serialized: Option<Vec<u8>>,
}

impl Row for Entry {
    const COLUMNS: &[Column<Self>] = &[
        ("kind", 16, |rows| texts(rows.iter().map(|row| Some(row.kind)))),
        ("plugin", 16, |rows| texts(rows.iter().map(|row| row.plugin.as_deref()))),
        ("value", 8, |rows| floats(rows.iter().map(|row| row.value))),
        ("text", 64, |rows| texts(rows.iter().map(|row| row.text.as_deref()))),
        ("serialized", 16 << 10, |rows| binaries(rows.iter().map(|row| row.serialized.as_ref()))),
    ];

    fn of_point(point: &Point<'_>, plugin: Option<&str>, content: Content, rows: &mut Vec<Self>) {
        let row = Self { kind: content.kind(), plugin: plugin.map(str::to_owned), ..Self::default() };
        rows.push(match content {
            Content::Scalar(value) => Self { value: Some(value), ..row },
            Content::Text(mut strings) if strings.len() == 1 => Self { text: strings.pop(), ..row },
            _ => Self { serialized: Some(point.message.to_vec()), ..row },
        });
    }

    fn of_event(what: What<'_>) -> Option<Self> {
        let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(str::to_owned);
        let (kind, text, serialized) = match what {
            What::Nothing | What::Summary(_) => ("empty", None, None),
            What::Version(version) => ("file_version", text(version), None),
            What::LogMessage(log) => ("log_message", members(log, 2).last().and_then(text), Some(log)),
            What::SessionLog(log) => ("session_log", session_status(log).map(str::to_owned), Some(log)),
            What::Opaque(kind, message) => (kind, None, Some(message)),
        };
        Some(Self { kind, text, serialized: serialized.map(<[u8]>::to_vec), ..Self::default() })
    }

    fn heap_bytes(&self) -> usize {
        self.text.as_ref().map_or(0, String::len) + self.serialized.as_ref().map_or(0, Vec::len)
    }
}
