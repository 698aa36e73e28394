//! Which steps of an episode a window takes.

use std::ops::Range;

/// Steps, counted from a window's start. They are kept as runs, so that a long window takes no memory.
#[derive(Debug, Clone)]
pub(super) struct Offsets {
    runs: Vec<Range<i64>>,
}

/// Where a window lies in its episode.
#[derive(Debug, Clone, Copy)]
pub(super) struct Placement {
    pub(super) start: usize,
    /// How many steps the episode has, which is more than `start`.
    pub(super) length: usize,
}

impl Placement {
    /// The step at `offset`, or outside the episode the nearest one.
    fn nearest(self, offset: i64) -> usize {
        (self.start as i64 + offset).clamp(0, self.length as i64 - 1) as usize
    }

    /// The offsets that lie inside the episode.
    fn inside(self) -> Range<i64> {
        -(self.start as i64)..(self.length - self.start) as i64
    }
}

impl Offsets {
    pub(super) fn consecutive(steps: u32) -> Self {
        let run = 0..i64::from(steps);
        Self { runs: vec![run] }
    }

    pub(super) fn listed(offsets: &[i64]) -> Self {
        let runs = offsets.chunk_by(|offset, next| offset + 1 == *next);
        Self { runs: runs.map(|run| run[0]..run[0] + run.len() as i64).collect() }
    }

    pub(super) fn count(&self) -> usize {
        self.runs.iter().map(|run| (run.end - run.start) as usize).sum()
    }

    pub(super) fn nth(&self, index: usize) -> Option<i64> {
        self.runs.iter().cloned().flatten().nth(index)
    }

    /// How many steps an episode needs before the window's start.
    pub(super) fn reach_back(&self) -> usize {
        self.runs.iter().map(|run| -run.start).fold(0, i64::max) as usize
    }

    /// How many steps an episode needs after the window's start.
    pub(super) fn reach_ahead(&self) -> usize {
        self.runs.iter().map(|run| run.end - 1).fold(0, i64::max) as usize
    }

    /// The episode's step for each offset. Its first and last stand for those outside it.
    pub(super) fn steps(&self, at: Placement) -> impl Iterator<Item = usize> {
        self.runs.iter().cloned().flatten().map(move |offset| at.nearest(offset))
    }

    /// Whether each offset lies inside the episode.
    pub(super) fn mask(&self, at: Placement) -> impl Iterator<Item = bool> {
        self.runs.iter().cloned().flatten().map(move |offset| at.inside().contains(&offset))
    }

    /// The bytes of [`Self::steps`], where `bytes_of` gives those of a range of steps. It visits no single step.
    pub(super) fn bytes(&self, at: Placement, bytes_of: impl Fn(Range<usize>) -> u64) -> u64 {
        let inside = at.inside();
        let of_run = |run: &Range<i64>| {
            let before = (run.end.min(inside.start) - run.start).max(0) as u64;
            let after = (run.end - run.start.max(inside.end)).max(0) as u64;
            let step_at = |offset: i64| (offset.clamp(inside.start, inside.end) - inside.start) as usize;
            bytes_of(step_at(run.start)..step_at(run.end))
                .saturating_add(before.saturating_mul(bytes_of(0..1)))
                .saturating_add(after.saturating_mul(bytes_of(at.length - 1..at.length)))
        };
        self.runs.iter().map(of_run).fold(0, u64::saturating_add)
    }
}
