//! Samples that are some steps of a row's lists. Such a row is an *episode*, and such a sample a *window*.

mod blank;
mod layout;
mod offsets;
mod options;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, RecordBatch, StructArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::gather::interleave;
use tfarrow_bridge::type_name;

pub use options::{Window, WindowPad};

use self::layout::{Layout, Origin, Output, Steps, fields_of, item_field};
use self::offsets::{Offsets, Placement};
use super::lists::items_of;
use super::memory::reserve;
use super::slices::of_array;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Windows {
    layout: Layout,
    stride: usize,
    pad: Option<WindowPad>,
    /// How many steps an episode needs before a window's start.
    needed_before: usize,
    /// How many steps an episode needs after a window's start.
    needed_after: usize,
    /// The schema of the rows, with the steps as lists of a fixed size, and with their masks.
    pub(super) schema: SchemaRef,
}

impl Windows {
    pub(super) fn new(schema: &Schema, window: &Window) -> Result<Self> {
        window.check()?;
        let layout = Layout::new(schema, window)?;
        let needed = |reach: fn(&Offsets) -> usize| {
            let farthest = layout.steps().iter().map(|steps| reach(&steps.offsets)).max();
            farthest.filter(|_| window.pad.is_none()).unwrap_or(0)
        };
        let needed_before = needed(Offsets::reach_back);
        let needed_after = needed(Offsets::reach_ahead);
        let schema = Arc::new(Schema::new(fields_of(&layout.outputs)));
        Ok(Self {
            layout,
            stride: window.stride as usize,
            pad: window.pad,
            needed_before,
            needed_after,
            schema,
        })
    }

    /// The steps at which windows start in an episode of `length`, in units of the stride.
    fn starts_in(&self, length: usize) -> Range<usize> {
        let end = length.saturating_sub(self.needed_after);
        self.needed_before.div_ceil(self.stride)..end.div_ceil(self.stride)
    }

    /// How many windows each row has.
    pub(super) fn counts(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let count = |row| {
            let length = |column: usize| items_of(batch.column(column), row).1.len();
            let lists = &self.layout.lists;
            let first = lists[0];
            let Some(&other) = lists.iter().find(|&&column| length(column) != length(first)) else {
                return Ok(self.starts_in(length(first)).len() as u64);
            };
            let name = |column| batch.schema_ref().field(column).name();
            let error = Error::query(format!(
                "the columns of a window need equally many steps, and a row has {} in {:?} and {} in {:?}",
                length(first),
                name(first),
                length(other),
                name(other)
            ));
            Err(match self.step_shapes(batch, row) {
                Some(types) => error.with_hint(format!(
                    "plain records store no shapes; if these have several numbers in each step, give `type={{{types}}}`"
                )),
                None => error,
            })
        };
        (0..batch.num_rows()).map(count).collect()
    }

    /// The entries of `type` that would give all lists in `row` as many steps as the shortest has, if any would.
    fn step_shapes(&self, batch: &RecordBatch, row: usize) -> Option<String> {
        let lists = BTreeSet::from_iter(self.layout.lists.iter().copied());
        let steps = lists.iter().map(|&column| items_of(batch.column(column), row).1.len()).min()?;
        let mut entries = Vec::new();
        for column in lists {
            let (items, own) = items_of(batch.column(column), row);
            if own.len() == steps {
                continue;
            }
            if !items.data_type().is_numeric() || own.len().checked_rem(steps) != Some(0) {
                return None;
            }
            let name = batch.schema_ref().field(column).name();
            entries.push(format!("{name:?}: \"{}[*,{}]\"", type_name(items.data_type()), own.len() / steps));
        }
        Some(entries.join(", "))
    }

    /// Why a row has no window, as the end of a warning.
    pub(super) fn barren_reason(&self) -> &'static str {
        if self.pad.is_some() {
            "with no steps"
        } else {
            "with fewer steps than a window has; a `Window` with `pad` keeps short episodes"
        }
    }

    /// Windows of `rows`, which are positions among `batches` and in one. `starts` says which of its row's
    /// windows each is. A padded step is its episode's nearest one, until [`Self::blank`].
    pub(super) fn gather(
        &self,
        batches: &[&RecordBatch],
        rows: &[(usize, usize)],
        starts: &[usize],
    ) -> Result<RecordBatch> {
        let place = |(&(batch, row), nth): (&(usize, usize), &usize)| {
            let length = items_of(batches[batch].column(self.layout.lists[0]), row).1.len();
            Placement { start: (self.starts_in(length).start + nth) * self.stride, length }
        };
        let samples = Samples { batches, rows, placements: rows.iter().zip(starts).map(place).collect() };
        // Arrow's `interleave` takes a pair of positions for each step.
        let most_steps = self.layout.steps().iter().map(|steps| steps.offsets.count()).max().unwrap_or(0);
        let position_bytes = size_of_val(rows).saturating_mul(most_steps);
        let _reservation =
            reserve(samples.bytes(&self.layout.outputs).saturating_add(position_bytes as u64))?;
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), samples.gather_all(&self.layout.outputs)?)?)
    }

    /// The episode's step that a gathered window has at `index` under `path`, if that leads to steps. The window is
    /// `row` of `windows`, and the `nth` of its episode. Padding after the end is -1, the last step.
    pub(super) fn step_at(
        &self,
        windows: &RecordBatch,
        path: &[String],
        row: usize,
        nth: usize,
        index: usize,
    ) -> Option<i64> {
        let steps = self.layout.steps().into_iter().find(|steps| path.starts_with(&steps.path))?;
        let start = (self.starts_in(0).start + nth) * self.stride;
        let step = start as i64 + steps.offsets.nth(index)?;
        if step < 0 || self.pad.is_none() {
            return Some(step.max(0));
        }
        let samples = StructArray::from(windows.clone());
        let is_real = blank::mask_of(&samples, steps).ok()?.value(row * steps.offsets.count() + index);
        Some(if is_real { step } else { -1 })
    }

    /// Gathered windows with zeros in their padded steps, if that is their `pad`. It is a step of its own so
    /// that images can be decoded first: empty bytes are no image.
    pub(super) fn blank(&self, windows: RecordBatch) -> Result<RecordBatch> {
        if self.pad != Some(WindowPad::Zero) {
            return Ok(windows);
        }
        let schema = windows.schema();
        let blanked = self.layout.steps().into_iter().try_fold(StructArray::from(windows), blank::blank)?;
        Ok(RecordBatch::try_new(schema, blanked.columns().to_vec())?)
    }
}

/// The windows of one batch, before they are gathered.
struct Samples<'a> {
    batches: &'a [&'a RecordBatch],
    rows: &'a [(usize, usize)],
    placements: Vec<Placement>,
}

/// The values of all the steps in a batch of episodes.
struct StepValues<'a> {
    values: &'a ArrayRef,
    /// Where a struct around the values is NULL, so that they mean nothing.
    outer_nulls: Option<NullBuffer>,
}

impl<'a> StepValues<'a> {
    fn of(batch: &'a RecordBatch, steps: &Steps) -> Self {
        let mut values = items_of(batch.column(steps.column), 0).0;
        let mut outer_nulls = None;
        for &member in &steps.members {
            outer_nulls = NullBuffer::union(outer_nulls.as_ref(), values.nulls());
            values = values.as_struct().column(member);
        }
        Self { values, outer_nulls }
    }
}

impl Samples<'_> {
    /// For each window: its batch, the position of its episode's first step in `column`, and its placement.
    fn episodes(&self, column: usize) -> impl Iterator<Item = (usize, usize, Placement)> {
        self.rows.iter().zip(&self.placements).map(move |(&(batch, row), &placement)| {
            (batch, items_of(self.batches[batch].column(column), row).1.start, placement)
        })
    }

    /// Windows overlap and repeat their row's other columns, so they can be far larger than their batches.
    fn bytes(&self, outputs: &[Output]) -> u64 {
        let of_output = |output: &Output| match &output.origin {
            Origin::Row(column) => {
                let sizes: Vec<_> =
                    self.batches.iter().map(|batch| of_array(batch.column(*column))).collect();
                self.rows.iter().map(|&(batch, row)| sizes[batch](row + 1) - sizes[batch](row)).sum()
            }
            Origin::Steps(steps) => {
                let sizes: Vec<_> =
                    self.batches.iter().map(|batch| of_array(StepValues::of(batch, steps).values)).collect();
                let of_window = |(batch, first, placement): (usize, usize, Placement)| {
                    let size_before = |step: usize| sizes[batch](first + step);
                    steps.offsets.bytes(placement, |range| size_before(range.end) - size_before(range.start))
                };
                self.episodes(steps.column).map(of_window).fold(0, u64::saturating_add)
            }
            Origin::Mask(offsets) => self.rows.len() as u64 * offsets.count() as u64,
            Origin::Members(members) => self.bytes(members),
        };
        outputs.iter().map(of_output).fold(0, u64::saturating_add)
    }

    fn gather_all(&self, outputs: &[Output]) -> Result<Vec<ArrayRef>> {
        outputs.iter().map(|output| self.gather(output)).collect()
    }

    fn gather(&self, output: &Output) -> Result<ArrayRef> {
        let as_windows = |offsets: &Offsets, values: ArrayRef| -> Result<ArrayRef> {
            let item = Arc::clone(item_field(&output.field));
            Ok(Arc::new(FixedSizeListArray::try_new(item, offsets.count() as i32, values, None)?))
        };
        match &output.origin {
            Origin::Row(column) => {
                let arrays: Vec<_> =
                    self.batches.iter().map(|batch| batch.column(*column).as_ref()).collect();
                Ok(interleave(&arrays, self.rows)?)
            }
            Origin::Steps(steps) => as_windows(&steps.offsets, self.gather_steps(steps)?),
            Origin::Mask(offsets) => {
                let mask: BooleanBuffer = self.placements.iter().flat_map(|&at| offsets.mask(at)).collect();
                as_windows(offsets, Arc::new(BooleanArray::new(mask, None)))
            }
            Origin::Members(members) => {
                Ok(Arc::new(StructArray::try_new(fields_of(members), self.gather_all(members)?, None)?))
            }
        }
    }

    /// The steps of all the windows, end to end.
    fn gather_steps(&self, steps: &Steps) -> Result<ArrayRef> {
        let sources: Vec<_> = self.batches.iter().map(|batch| StepValues::of(batch, steps)).collect();
        let mut arrays: Vec<_> = sources.iter().map(|source| Arc::clone(source.values)).collect();
        // The member of a NULL step is NULL, and comes from one more array.
        let null_position = (arrays.len(), 0);
        if let Some(source) = sources.iter().find(|source| source.outer_nulls.is_some()) {
            arrays.push(new_null_array(source.values.data_type(), 1));
        }
        let mut positions = Vec::with_capacity(self.rows.len() * steps.offsets.count());
        for (batch, first, placement) in self.episodes(steps.column) {
            let outer_nulls = sources[batch].outer_nulls.as_ref();
            for step in steps.offsets.steps(placement) {
                let is_null = outer_nulls.is_some_and(|nulls| nulls.is_null(first + step));
                positions.push(if is_null { null_position } else { (batch, first + step) });
            }
        }
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &positions)?)
    }
}
