//! What an episode has besides its cameras: its instructions, and its actions as curves.

use std::collections::BTreeMap;

use arrow::array::Array;
use maud::{Markup, html};
use tfarrow_bridge::nested::Column;

use super::columns::{Leaf, Leaves, numbers};
use super::shortened;
use crate::Result;
use crate::report::inspect::runs::{Curve, chart};

const MOST_CURVES: usize = 24;
const MOST_INSTRUCTIONS: usize = 4;
const INSTRUCTION_CHARACTERS: usize = 300;

/// The leaves that have actions. Beside cameras, a plain list counts as one for each step.
pub(super) fn actions(leaves: &Leaves, has_cameras: bool) -> Vec<&Leaf> {
    let is_action = |leaf: &&Leaf| {
        leaf.element().is_numeric()
            && (leaf.is_stepwise || (has_cameras && leaf.lists() > 0))
            && leaf.words.iter().any(|word| word == "action" || word == "actions")
    };
    leaves.all.iter().filter(is_action).collect()
}

/// The different instructions of one row, in their order.
pub(super) fn instructions(leaves: &Leaves, row: usize) -> Result<Vec<String>> {
    let is_instruction = |leaf: &&Leaf| {
        let is_named = leaf.words.iter().any(|word| word == "instruction") || leaf.ends_with(&["task"]);
        is_named && (leaf.element().is_string() || leaf.element().is_binary())
    };
    let mut found = Vec::new();
    for leaf in leaves.all.iter().filter(is_instruction) {
        for text in leaf.texts(row, usize::MAX)? {
            let text = shortened(text.trim(), INSTRUCTION_CHARACTERS);
            if !text.is_empty() && found.len() < MOST_INSTRUCTIONS && !found.contains(&text) {
                found.push(text);
            }
        }
    }
    Ok(found)
}

/// The numbers that `leaf` has in each step of one row. A flat list is cut into `frames` steps, if that goes evenly.
pub(super) fn by_step(leaf: &Leaf, row: usize, frames: usize) -> Result<Vec<Vec<f64>>> {
    let steps = leaf.row(row).as_items()?.column;
    if leaf.lists() == 1 {
        let flat = numbers(&steps.values)?;
        let is_even = frames > 0 && flat.len().is_multiple_of(frames);
        let width = if is_even { flat.len() / frames } else { 1 };
        return Ok(flat.chunks(width.max(1)).map(<[f64]>::to_vec).collect());
    }
    let step = |step: usize| numbers(&Column::new(&steps.field, &steps.values.slice(step, 1)).flatten()?.1);
    (0..steps.values.len()).map(step).collect()
}

/// A chart for each dimension of each action, since their scales differ.
pub(super) fn curves(actions: &[(&Leaf, Vec<Vec<f64>>)]) -> Markup {
    let mut charts = Vec::new();
    let mut all = 0;
    for (leaf, steps) in actions {
        let dimensions = steps.iter().map(Vec::len).max().unwrap_or(0);
        all += dimensions;
        for dimension in 0..dimensions.min(MOST_CURVES - charts.len()) {
            let mut curve = Curve::default();
            for (step, values) in (0..).zip(steps) {
                if let Some(&value) = values.get(dimension) {
                    curve.add((step, value));
                }
            }
            let name = if dimensions == 1 {
                leaf.name().to_owned()
            } else {
                format!("{}[{dimension}]", leaf.name())
            };
            charts.push(chart(&name, &BTreeMap::from([(0, curve)]), std::slice::from_ref(&name)));
        }
    }
    html! {
        @if all > 0 { div.curves.actions { @for chart in &charts { (chart) } } }
        @if all > charts.len() { small { (charts.len()) " of " (all) " dimensions of the actions are drawn" } }
    }
}
