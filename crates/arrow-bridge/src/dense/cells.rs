//! Where each cell of a dense array gets its value from.

use std::ops::Range;

use arrow::array::Array;

use super::{Reservation, SMALLER_BATCHES, Unfit};

/// Cells that follow each other.
#[derive(Debug, Clone)]
pub(super) enum CellRun {
    /// These positions of an Arrow array.
    Own(Range<usize>),
    Padding(usize),
    Null(usize),
}

impl CellRun {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Own(positions) => positions.len(),
            Self::Padding(count) | Self::Null(count) => *count,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Cells {
    pub(super) shape: Vec<usize>,
    pub(super) runs: Vec<CellRun>,
}

impl Cells {
    pub(super) fn of_rows(rows: usize) -> Self {
        Self { shape: vec![rows], runs: vec![CellRun::Own(0..rows)] }
    }

    /// `None` if it overflows.
    pub(super) fn count(&self) -> Option<usize> {
        self.shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size))
    }

    pub(super) fn row_of(&self, cell: usize) -> usize {
        cell / self.shape[1..].iter().product::<usize>().max(1)
    }

    /// The row where the longest run of values starts, which is the one that the others are padded to.
    pub(super) fn longest_row(&self) -> usize {
        let mut cell = 0usize;
        let mut longest = 0..0;
        for run in &self.runs {
            let cells = cell..cell.saturating_add(run.len());
            cell = cells.end;
            if matches!(run, CellRun::Own(_)) && cells.len() > longest.len() {
                longest = cells;
            }
        }
        self.row_of(longest.start)
    }

    /// Reserves `cell_bytes` for each cell, and `other_bytes`, for the column `path`.
    pub(super) fn reserve(
        &self,
        cell_bytes: usize,
        other_bytes: usize,
        path: &str,
    ) -> Result<Reservation, Unfit> {
        let bytes = self.count().unwrap_or(usize::MAX).saturating_mul(cell_bytes).saturating_add(other_bytes);
        Reservation::new(bytes).map_err(|error| Unfit {
            row: self.longest_row(),
            problem: format!("{path:?} would have the shape {:?}, which is too large: {error}", self.shape),
            hint: SMALLER_BATCHES.to_owned(),
        })
    }

    /// With more dimensions, and no runs yet.
    pub(super) fn deeper(&self, more: &[usize]) -> Self {
        Self { shape: [&self.shape, more].concat(), runs: Vec::new() }
    }

    pub(super) fn push(&mut self, run: CellRun) {
        match (self.runs.last_mut(), run) {
            (_, run) if run.len() == 0 => {}
            (Some(CellRun::Own(last)), CellRun::Own(next)) if last.end == next.start => last.end = next.end,
            (Some(CellRun::Padding(last)), CellRun::Padding(next))
            | (Some(CellRun::Null(last)), CellRun::Null(next)) => *last = last.saturating_add(next),
            (_, run) => self.runs.push(run),
        }
    }

    /// The position of each cell's value, if it has one.
    pub(super) fn positions(&self) -> impl Iterator<Item = Option<usize>> {
        self.runs.iter().flat_map(|run| {
            let first = if let CellRun::Own(own) = run { Some(own.start) } else { None };
            (0..run.len()).map(move |nth| first.map(|first| first + nth))
        })
    }

    /// These cells, where those that `array` has no value for are NULL.
    pub(super) fn with_nulls_of(&self, array: &dyn Array) -> Self {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return self.clone() };
        let mut cells = self.deeper(&[]);
        for run in &self.runs {
            match run {
                CellRun::Own(own) => own.clone().for_each(|at| {
                    cells.push(if nulls.is_valid(at) { CellRun::Own(at..at + 1) } else { CellRun::Null(1) })
                }),
                other => cells.push(other.clone()),
            }
        }
        cells
    }

    /// The cells of the items, where each of these is a fixed-size list of `shape`.
    pub(super) fn unfold(&self, shape: &[usize]) -> Self {
        let size: usize = shape.iter().product();
        let unfolded = |run: &CellRun| match run {
            CellRun::Own(own) => CellRun::Own(own.start * size..own.end * size),
            CellRun::Padding(count) => CellRun::Padding(count * size),
            CellRun::Null(count) => CellRun::Null(count * size),
        };
        Self { runs: self.runs.iter().map(unfolded).collect(), ..self.deeper(shape) }
    }
}
