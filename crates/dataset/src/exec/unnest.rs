//! Makes a row of each item of some lists, with the other columns repeated.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use tfarrow_bridge::gather::take;
use tfarrow_bridge::memory_size;
use tfarrow_bridge::nested::{Column, Items};

use super::{batch_of, lazily};
use crate::plan::{Operator, Stage, Unnested};
use crate::source::BatchIter;
use crate::{Monitor, Result};

/// About how much the repeated columns of one batch may take.
const REPEATED_BYTES: usize = 4 << 20;
const BATCH_ROWS: usize = 8192;

/// An item, by its row in a batch and its position in that row's lists.
#[derive(Clone, Copy)]
pub(super) struct ItemPlace {
    pub(super) row: usize,
    pub(super) position: usize,
}

/// A batch whose lists have been opened.
pub(super) struct OpenedLists {
    rows: RecordBatch,
    lists: Vec<Items>,
}

impl OpenedLists {
    pub(super) fn new(stage: &Stage, rows: RecordBatch) -> Result<Self> {
        let open =
            |&input: &usize| Column::new(&rows.schema_ref().fields()[input], rows.column(input)).as_items();
        Ok(Self { lists: stage.inputs.iter().map(open).collect::<Result<_, _>>()?, rows })
    }

    fn lengths(&self, row: usize) -> impl Iterator<Item = usize> {
        self.lists.iter().map(move |items| (items.offsets[row + 1] - items.offsets[row]) as usize)
    }

    /// The stage's rows for these items.
    pub(super) fn rows_at(&self, stage: &Stage, places: &[ItemPlace]) -> Result<RecordBatch> {
        let parents = UInt64Array::from_iter_values(places.iter().map(|place| place.row as u64));
        let repeated = stage.kept.iter().map(|&column| take(self.rows.column(column), &parents));
        let mut columns = repeated.collect::<Result<Vec<_>, _>>()?;
        let positions: Vec<_> = self.lists.iter().map(|items| Positions::of(items, places)).collect();
        let made = if let Operator::Unnest(made) = &stage.operator { &made[..] } else { &[] };
        for column in made {
            columns.push(match column {
                Unnested::Item { list, member, .. } => {
                    positions[*list].take_from(&self.lists[*list].column.at(member.as_slice())?.values)?
                }
                Unnested::Position { .. } => {
                    Arc::new(Int64Array::from_iter_values(places.iter().map(|place| place.position as i64)))
                }
            });
        }
        batch_of(&stage.schema, columns, places.len())
    }
}

/// Where some items are among all those of a batch.
enum Positions {
    /// Side by side, so that they need no copy.
    Run { start: usize, length: usize },
    /// NULL past the end of a shorter list.
    Each(UInt64Array),
}

impl Positions {
    fn of(Items { offsets, .. }: &Items, places: &[ItemPlace]) -> Self {
        let position_of = |&ItemPlace { row, position }: &ItemPlace| {
            Some(offsets[row] as u64 + position as u64).filter(|own| *own < offsets[row + 1] as u64)
        };
        let start = places.first().and_then(position_of).unwrap_or(0);
        if places.iter().zip(start..).all(|(place, expected)| position_of(place) == Some(expected)) {
            return Self::Run { start: start as usize, length: places.len() };
        }
        Self::Each(places.iter().map(position_of).collect())
    }

    fn take_from(&self, items: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Run { start, length } => items.slice(*start, *length),
            Self::Each(positions) => take(items, positions)?,
        })
    }
}

/// The rows that `stage` makes of all the items of `rows`.
pub(super) fn all_items(stage: Stage, rows: BatchIter, monitor: &Monitor) -> BatchIter {
    let stage = Arc::new(stage);
    let monitor = monitor.clone();
    Box::new(rows.flat_map(move |batch| {
        let stage = Arc::clone(&stage);
        let monitor = monitor.clone();
        lazily(move || items_of_batch(stage, batch?, &monitor))
    }))
}

fn items_of_batch(stage: Arc<Stage>, rows: RecordBatch, monitor: &Monitor) -> Result<BatchIter> {
    let count = rows.num_rows();
    let repeated_bytes = memory_size(&rows.project(&stage.kept)?) / count.max(1);
    let opened = OpenedLists::new(&stage, rows)?;
    let longest: Vec<_> = (0..count).map(|row| opened.lengths(row).max().unwrap_or(0)).collect();
    if longest.contains(&0) {
        monitor.note("a row whose unnested lists have no items gives no row".to_owned());
    }
    if (0..count).any(|row| opened.lengths(row).any(|length| (1..longest[row]).contains(&length))) {
        monitor.warn(
            "in some rows the unnested lists differ in length, so the shorter ones end in NULLs".to_owned(),
        );
    }

    // Repeating can make a column far larger, so it is done for a few items at a time.
    let batch_rows = (REPEATED_BYTES / repeated_bytes.max(1)).clamp(1, BATCH_ROWS);
    let of_row = |(row, length): (usize, usize)| (0..length).map(move |position| ItemPlace { row, position });
    let mut places = longest.into_iter().enumerate().flat_map(of_row);
    Ok(Box::new(std::iter::from_fn(move || {
        let next: Vec<_> = places.by_ref().take(batch_rows).collect();
        (!next.is_empty()).then(|| opened.rows_at(&stage, &next))
    })))
}
