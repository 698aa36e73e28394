//! Warns of new splits whose sizes are far from the shares that were asked for.

use arrow::array::RecordBatch;
use tfarrow_bridge::Written;

use super::Writer;
use crate::{Monitor, counted};

/// A split is far from its share if it misses by this part of its expected rows, or of all the other rows if those are fewer.
const FAR: f64 = 0.25;
/// A miss of fewer standard deviations is the chance that any small data set has.
const BEYOND_CHANCE: f64 = 4.0;

fn is_far(rows: u64, total: u64, share: f64) -> bool {
    let expected = share * total as f64;
    let miss = (rows as f64 - expected).abs();
    let deviation = (expected * (1.0 - share)).sqrt();
    let is_large = miss > FAR * expected.min(total as f64 - expected) && miss > BEYOND_CHANCE * deviation;
    is_large || (rows == 0 && expected >= 1.0)
}

impl Writer {
    /// Adds the rows of `batch` to the `counts` of their splits.
    pub(super) fn count_splits(&self, batch: &RecordBatch, counts: &mut [u64]) {
        let Some(((splits, _), hash)) = self.target.router.splits.as_ref().zip(self.split_hash) else {
            return;
        };
        for side in splits.sides(batch.column(hash)) {
            counts[side] += 1;
        }
    }

    /// `files` has for each input its file in each split, in the order of the splits.
    pub(crate) fn check_shares_of_files(&self, files: &[Written], monitor: &Monitor) {
        let splits = self.target.split_folders().len();
        let rows_of = |split: usize| files.iter().skip(split).step_by(splits).map(|file| file.rows).sum();
        self.check_shares(&(0..splits).map(rows_of).collect::<Vec<u64>>(), monitor);
    }

    /// `counts` are the rows of each split.
    pub(super) fn check_shares(&self, counts: &[u64], monitor: &Monitor) {
        let Some((splits, key)) = &self.target.router.splits else { return };
        let total = counts.iter().sum();
        if !splits.shares().zip(counts).any(|(share, &rows)| is_far(rows, total, share)) {
            return;
        }
        let sizes: Vec<_> = splits
            .names()
            .zip(counts)
            .map(|(name, &rows)| format!("{name} has {}", counted(rows, "row")))
            .collect();
        let cause = if key.by.is_empty() {
            "Equal rows stay together, and there are few distinct ones".to_owned()
        } else {
            format!(
                "Rows that agree in {} stay together, and those values are few, or some have most of the rows. \
                 Split by a column with more values, or try another seed",
                key.by.join(", ")
            )
        };
        monitor.warn(format!("the splits are far from {}: {}. {cause}", splits.in_words(), sizes.join(", ")));
    }
}
