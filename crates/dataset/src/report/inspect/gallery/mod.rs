//! Shows the pictures, sounds and episodes of some rows.
//!
//! It works from Arrow rows and what their fields mean, wherever they were read from. [`sample`] keeps a few rows while
//! the profile is made, [`columns`] finds what in them can be shown, and nothing is decoded until a page is wanted.

mod boxes;
mod columns;
mod episode;
mod html;
mod picture;
mod sample;
mod sound;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

pub use self::html::media_cells;
pub(super) use self::sample::{RecordSample, RowSample};
use crate::Result;

/// Some rows of a table, to be looked at.
#[derive(Debug, Clone)]
pub(super) struct Gallery {
    rows: RecordBatch,
    /// Where each of them is, in words.
    places: Vec<String>,
    /// How many rows they were chosen from.
    total: u64,
    /// The SQL that chose those.
    sql: String,
    /// Why each record that was chosen, and is not among the rows, could not be decoded.
    failures: Vec<String>,
}

/// A batch of one row.
struct PlacedRow {
    row: RecordBatch,
    place: String,
}

impl Gallery {
    /// `None` if there are no rows.
    fn of(rows: Vec<PlacedRow>, total: u64, sql: &str) -> Result<Option<Self>> {
        let Some(first) = rows.first() else { return Ok(None) };
        Ok(Some(Self {
            rows: concat_batches(first.row.schema_ref(), rows.iter().map(|placed| &placed.row))?,
            places: rows.into_iter().map(|placed| placed.place).collect(),
            total,
            sql: sql.to_owned(),
            failures: Vec::new(),
        }))
    }
}

/// Up to `most` of the positions below `count`, evenly spread from the first to the last.
fn spread(count: usize, most: usize) -> Vec<usize> {
    let taken = count.min(most);
    (0..taken).map(|nth| nth * (count - 1) / (taken - 1).max(1)).collect()
}

/// The start of `text`, if it has more than `most` characters.
fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
