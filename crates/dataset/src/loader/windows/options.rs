//! What a user asks of windows.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// The most offsets of one member, and the farthest that one can be from the window's start.
const OFFSET_LIMIT: u64 = 1_000_000;

/// Makes a sample of each run of consecutive steps of a row's lists, with the row's other columns.
///
/// ```
/// use tfarrow_dataset::{LoaderOptions, Window, WindowPad};
///
/// // Eight steps from every step on, but the observations of the first and of the one before it.
/// let mut window = Window::new(["steps"], 8);
/// window.pad = Some(WindowPad::Edge);
/// window.offsets.insert("steps.observation".to_owned(), vec![-1, 0]);
/// let mut options = LoaderOptions::new(64);
/// options.window = Some(window);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The lists, which have equally many steps in each row. Each becomes a list of a fixed size.
    /// A name also stands for the columns that start with it and a `.` or `/`, and `*` for any text.
    pub columns: Vec<String>,
    /// How many consecutive steps a window has.
    pub steps: u32,
    /// Windows start at the steps whose numbers are multiples of this.
    pub stride: u32,
    /// What stands for a step outside the episode. The column `NAME_mask` then says which steps are real.
    /// Without it, a window that would need such a step is left out.
    pub pad: Option<WindowPad>,
    /// The steps of some lists or members, such as `steps.action`, counted from the window's start.
    /// A list of structs with such a member becomes a struct of lists.
    pub offsets: BTreeMap<String, Vec<i64>>,
}

/// What a [`Window`] has for a step outside its episode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WindowPad {
    /// The episode's first or last step.
    Edge,
    /// Zeros, `false`, and empty text, bytes and lists.
    Zero,
}

impl Window {
    /// Every run of `steps` that lies inside its episode.
    pub fn new(columns: impl IntoIterator<Item = impl Into<String>>, steps: u32) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self { columns, steps, stride: 1, pad: None, offsets: BTreeMap::new() }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.columns.is_empty() || self.steps == 0 {
            return Err(Error::usage("a window has a column, and at least one step"));
        }
        if i32::try_from(self.steps).is_err() {
            return Err(Error::usage(format!("a window has at most {} steps", i32::MAX)));
        }
        if self.stride == 0 {
            return Err(Error::usage("a window's `stride` is at least 1"));
        }
        for (name, offsets) in &self.offsets {
            if offsets.is_empty() {
                return Err(Error::usage(format!("{name:?} has no offsets, and needs at least one"))
                    .with_hint("`columns` leaves a member out"));
            }
            if offsets.len() as u64 > OFFSET_LIMIT {
                return Err(Error::usage(format!("{name:?} has more than {OFFSET_LIMIT} offsets")));
            }
            if let Some(offset) = offsets.iter().find(|offset| offset.unsigned_abs() > OFFSET_LIMIT) {
                return Err(Error::usage(format!(
                    "an offset is from -{OFFSET_LIMIT} to {OFFSET_LIMIT}, and {name:?} has {offset}"
                )));
            }
        }
        Ok(())
    }

    /// What a state's digest has of this window. A default adds nothing, since stored states count on that.
    pub(in crate::loader) fn digest_parts(&self) -> Vec<String> {
        let mut parts = self.columns.clone();
        parts.push(self.steps.to_string());
        if self.stride != 1 {
            parts.push(format!("stride {}", self.stride));
        }
        match self.pad {
            Some(WindowPad::Edge) => parts.push("pad edge".to_owned()),
            Some(WindowPad::Zero) => parts.push("pad zero".to_owned()),
            None => {}
        }
        for (name, offsets) in &self.offsets {
            let offsets: Vec<_> = offsets.iter().map(i64::to_string).collect();
            parts.push(format!("offsets {name} {}", offsets.join(",")));
        }
        parts
    }
}
