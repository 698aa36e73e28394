//! The boxes of a row's picture: the Object Detection API's features, or a field that means a box.

use tfarrow_bridge::{Details, Meaning};

use super::columns::{Leaf, Leaves, OBJECT};
use super::shortened;
use crate::Result;

const MOST_BOXES: usize = 200;
const LABEL_CHARACTERS: usize = 40;

/// Edges as shares of the picture's width and height.
pub(super) struct BoundingBox {
    pub(super) x: (f64, f64),
    pub(super) y: (f64, f64),
    pub(super) label: Option<String>,
}

impl BoundingBox {
    /// Whether it is empty, inside out, or not all within the picture.
    pub(super) fn is_bad(&self) -> bool {
        [self.x, self.y].iter().any(|&(min, max)| !(0.0 <= min && min < max && max <= 1.0))
    }
}

pub(super) fn boxes(leaves: &Leaves, row: usize) -> Result<Vec<BoundingBox>> {
    let mut edges = Vec::new();
    let mut labels = Vec::new();
    let feature = |name: &str| leaves.named(&format!("{OBJECT}{name}"));
    let apart = ["ymin", "xmin", "ymax", "xmax"].map(|edge| feature(&format!("bbox/{edge}")));
    if apart.iter().all(|leaf| leaf.is_some_and(|leaf| leaf.element().is_numeric())) {
        let apart = apart.iter().flatten().map(|leaf| leaf.numbers(row)).collect::<Result<Vec<_>>>()?;
        let count = apart.iter().map(Vec::len).min().unwrap_or(0);
        edges.extend((0..count).map(|nth| [0, 1, 2, 3].map(|edge| apart[edge][nth])));
        labels.extend(["class/text", "class/label"].into_iter().filter_map(feature));
    } else if let Some(leaf) = leaves.all.iter().find(|leaf| has_relative_edges(leaf)) {
        edges.extend(leaf.numbers(row)?.as_chunks::<4>().0);
        let is_label = |other: &&Leaf| {
            other.root == leaf.root && matches!(other.meaning, Some(Meaning::Labels(_) | Meaning::Classes(_)))
        };
        labels.extend(leaves.all.iter().find(is_label));
    }
    let labels = labels.iter().map(|leaf| leaf.texts(row, MOST_BOXES)).collect::<Result<Vec<_>>>()?;
    let numbered = edges.into_iter().take(MOST_BOXES).enumerate();
    let finite = numbered.filter(|(_, edges)| edges.iter().all(|edge| edge.is_finite()));
    let boxes = finite.map(|(nth, [top, left, bottom, right])| {
        let label = labels.iter().filter_map(|texts| texts.get(nth)).find(|text| !text.is_empty());
        BoundingBox {
            x: (left, right),
            y: (top, bottom),
            label: label.map(|text| shortened(text, LABEL_CHARACTERS)),
        }
    });
    Ok(boxes.collect())
}

/// Whether it has boxes in TFDS's usual order and unit.
fn has_relative_edges(leaf: &Leaf) -> bool {
    leaf.meaning == Some(Meaning::BoundingBox)
        && !leaf.is_stepwise
        && Details::of(&leaf.column.field).box_format.is_none_or(|format| format == "REL_YXYX")
}
