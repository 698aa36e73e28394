//! Deals rows to `split=NAME` folders, by a hash of their values.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::mpsc;
use std::thread;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema};
use serde::{Deserialize, Serialize};

use crate::exec::{Spill, SpillDir, compact};
use crate::{Error, Result};

/// The name of the column that the folders make.
pub(crate) const KEY: &str = crate::find::SPLIT;
/// Each split has a thread of its own, or a temporary file.
const MOST_SPLITS: usize = 100;
/// Shares are exact to a millionth of a percent.
const STEPS_PER_PERCENT: u64 = 1_000_000;

/// The way out for a split whose `name` a format does not take.
pub(super) fn how_to_rename(name: &str) -> String {
    let word = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let is_usable = word != name && word.len() <= 100 && word.contains(|c: char| c != '_');
    let new = if is_usable { word.as_str() } else { "data" };
    let old = name.replace('\'', "''");
    format!(
        "`--set \"split = CASE split WHEN '{old}' THEN '{new}' ELSE split END\"` renames it. If the name is from \
         `--splits`, change it there"
    )
}

/// The names of splits and their shares. As text they are `train=80,test=20`, in percent or as fractions of 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Splits(Vec<Split>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Split {
    name: String,
    /// Where its stretch of the line from 0% to 100% ends, in steps.
    end: u64,
}

impl FromStr for Splits {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut shares = Vec::new();
        let mut seen = HashSet::new();
        for part in text.split(',').map(str::trim) {
            let wrong = || Error::usage(format!("splits are written as train=80,test=20, not as {part:?}"));
            let (name, share) = part.split_once('=').ok_or_else(wrong)?;
            let share = share.trim_end_matches('%').trim().parse::<f64>().ok().filter(|share| *share > 0.0);
            let name = name.trim();
            let share = share.ok_or_else(wrong)?;
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
                return Err(Error::usage(format!(
                    "the name of a split has letters, digits, _, - and . only, unlike {name:?}"
                )));
            }
            // Some disks would make one folder of two names that differ in case.
            if !seen.insert(name.to_lowercase()) {
                return Err(Error::usage(format!("the split {name:?} is named twice")));
            }
            shares.push((name.to_owned(), share));
        }
        let total: f64 = shares.iter().map(|(_, share)| share).sum();
        if (total - 100.0).abs() > 1e-6 && (total - 1.0).abs() > 1e-8 {
            return Err(Error::usage(format!("the shares of the splits add up to {total}, not to 100")));
        }
        if shares.len() > MOST_SPLITS {
            return Err(Error::usage(format!("there can be at most {MOST_SPLITS} splits")));
        }
        let mut so_far = 0.0;
        let split = |(name, share): (String, f64)| {
            so_far += share;
            Split { name, end: (so_far / total * (100 * STEPS_PER_PERCENT) as f64).round() as u64 }
        };
        Ok(Self(shares.into_iter().map(split).collect()))
    }
}

type BatchStream<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

impl Splits {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|split| split.name.as_str())
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|split| format!("{KEY}={}", split.name).into())
    }

    /// The share of each split, as a fraction of 1.
    pub(super) fn shares(&self) -> impl Iterator<Item = f64> {
        let starts = [0].into_iter().chain(self.0.iter().map(|split| split.end));
        self.0
            .iter()
            .zip(starts)
            .map(|(split, start)| (split.end - start) as f64 / (100 * STEPS_PER_PERCENT) as f64)
    }

    /// As `train=80,test=20`. A ledger stores this text, so its form is fixed.
    pub(super) fn in_words(&self) -> String {
        let starts = [0].into_iter().chain(self.0.iter().map(|split| split.end));
        let share = |(split, start): (&Split, u64)| {
            format!("{}={}", split.name, (split.end - start) as f64 / STEPS_PER_PERCENT as f64)
        };
        self.0.iter().zip(starts).map(share).collect::<Vec<_>>().join(",")
    }

    /// The position among the splits of each row's own. With whole percents it goes by `hash % 100`.
    pub(super) fn sides(&self, hashes: &ArrayRef) -> Vec<usize> {
        let side = |&hash: &i64| {
            let point = hash as u64 % 100 * STEPS_PER_PERCENT + hash as u64 / 100 % STEPS_PER_PERCENT;
            self.0.partition_point(|split| split.end <= point)
        };
        hashes.as_primitive::<Int64Type>().values().iter().map(side).collect()
    }

    /// Has `write` take the `written` columns of the rows of each split, with its folder, all at once.
    pub(super) fn route<T: Send>(
        &self,
        batches: BatchStream<'_>,
        hash: usize,
        written: &[usize],
        write: &(dyn Fn(&Path, BatchStream<'_>) -> Result<T> + Sync),
    ) -> Result<Vec<T>> {
        thread::scope(|scope| {
            let start = |folder: PathBuf| {
                let (sender, receiver) = mpsc::sync_channel::<Result<RecordBatch>>(1);
                (sender, scope.spawn(move || write(&folder, &mut receiver.into_iter())))
            };
            let (senders, writers): (Vec<_>, Vec<_>) = self.folders().map(start).unzip();
            let dealt = self.send(batches, hash, written, &senders);
            // A writer that has rows missing must not finish its file.
            if !matches!(dealt, Ok(true)) {
                for sender in &senders {
                    _ = sender.send(Err(Error::cancelled()))
                }
            }
            drop(senders);
            let join = |writer: thread::ScopedJoinHandle<'_, _>| {
                writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            let mut outcomes: Vec<Result<T>> = writers.into_iter().map(join).collect();
            dealt?;
            // The writer that failed by itself knows why.
            outcomes.sort_by_key(|outcome| {
                outcome.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Cancelled)
            });
            outcomes.into_iter().collect()
        })
    }

    /// Like [`route`](Self::route), for writers that do not fit in memory together. The rows, whose written columns have
    /// `schema`, wait in `spill_dir`, and `write` takes one split after another.
    pub(super) fn route_in_turns<T>(
        &self,
        batches: BatchStream<'_>,
        hash: usize,
        written: &[usize],
        schema: &Schema,
        spill_dir: &SpillDir,
        write: &dyn Fn(&Path, BatchStream<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut spills = self.0.iter().map(|_| Spill::new(schema, spill_dir)).collect::<Result<Vec<_>>>()?;
        for batch in batches {
            for (rows, spill) in self.divide(&batch?, hash, written)?.zip(&mut spills) {
                spill.push(&rows?)?;
            }
        }
        self.folders().zip(spills).map(|(folder, spill)| write(&folder, &mut spill.replay()?)).collect()
    }

    /// The `written` columns of the rows of each split.
    fn divide(
        &self,
        batch: &RecordBatch,
        hash: usize,
        written: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let sides = self.sides(batch.column(hash));
        let written = batch.project(written)?;
        Ok((0..self.0.len()).map(move |side| {
            let own: Vec<_> = sides.iter().map(|own| *own == side).collect();
            compact(&filter_record_batch(&written, &own.into())?)
        }))
    }

    /// Says whether all the writers have taken all their rows.
    fn send(
        &self,
        batches: BatchStream<'_>,
        hash: usize,
        written: &[usize],
        senders: &[mpsc::SyncSender<Result<RecordBatch>>],
    ) -> Result<bool> {
        for batch in batches {
            for (rows, sender) in self.divide(&batch?, hash, written)?.zip(senders) {
                if sender.send(Ok(rows?)).is_err() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
