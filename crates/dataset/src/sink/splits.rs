//! Deals rows to `split=NAME` folders, by a hash of their values.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, mpsc};
use std::thread;

use arrow::array::{ArrayRef, RecordBatch, StructArray, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use tfarrow_bridge::hash_rows;

use crate::spool::compact;
use crate::store::Place;
use crate::{Error, Monitor, Result};

/// The name of the column that the folders make.
pub(crate) const KEY: &str = "split";
/// Each split is written by a thread of its own.
const MOST_SPLITS: usize = 100;
/// Shares are exact to a millionth of a percent.
const STEPS_PER_PERCENT: u64 = 1_000_000;

/// The names of splits and their shares. As text they are `train=80,test=20`, in percent or as fractions of 1.
#[derive(Debug, Clone, PartialEq, Eq)]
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
        let (mut shares, mut seen) = (Vec::new(), HashSet::new());
        for part in text.split(',').map(str::trim) {
            let wrong = || Error::usage(format!("splits are written as train=80,test=20, not as {part:?}"));
            let (name, share) = part.split_once('=').ok_or_else(wrong)?;
            let share = share.trim_end_matches('%').trim().parse::<f64>().ok().filter(|share| *share > 0.0);
            let (name, share) = (name.trim(), share.ok_or_else(wrong)?);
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

/// How the rows of an output are split.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Splitter {
    splits: Vec<Split>,
    /// Empty for all of a row's values.
    pub(crate) by: Vec<String>,
    seed: u64,
    /// Set once the batches' columns are known.
    columns: Option<Columns>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Columns {
    hashed: Vec<usize>,
    /// How many, from the first, are written.
    written: usize,
}

type Rows<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

impl Splitter {
    pub(super) fn new(Splits(splits): &Splits, by: &[String], seed: u64) -> Self {
        Self { splits: splits.clone(), by: by.to_vec(), seed, columns: None }
    }

    /// For batches that start with the columns of `written`.
    pub(crate) fn bind(&mut self, hashed: Vec<usize>, written: &Schema) -> Result<()> {
        if written.fields().find(KEY).is_some() {
            let error =
                Error::usage(format!("the rows have a column {KEY:?} already, which the folders would hide"));
            return Err(error.with_hint("leave it out with `--exclude`, or rename it in a query"));
        }
        self.columns = Some(Columns { hashed, written: written.fields().len() });
        Ok(())
    }

    /// Unless it is bound already, the batches have `schema` and are written whole.
    pub(super) fn bind_by_name(&mut self, schema: &Schema) -> Result<()> {
        if self.columns.is_some() {
            return Ok(());
        }
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let position = |name: &String| {
            schema.index_of(name.trim()).map_err(|_| Error::unknown_column(name.clone(), names.clone()))
        };
        match self.by.is_empty() {
            true => self.bind((0..names.len()).collect(), schema),
            false => self.bind(self.by.iter().map(position).collect::<Result<_>>()?, schema),
        }
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.splits.iter().map(|split| format!("{KEY}={}", split.name).into())
    }

    fn written_columns(&self, schema: &Schema) -> Vec<usize> {
        (0..self.columns.as_ref().map_or(schema.fields().len(), |columns| columns.written)).collect()
    }

    pub(super) fn written_schema(&self, schema: &Schema) -> Result<SchemaRef> {
        Ok(Arc::new(schema.project(&self.written_columns(schema))?))
    }

    /// The position among the splits of each row's own. With whole percents it goes by `hash % 100`.
    pub(super) fn sides(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let hashed = batch.project(self.columns.as_ref().map_or(&[], |columns| &columns.hashed))?;
        let mut arguments: Vec<ArrayRef> = match self.by.is_empty() {
            true => vec![Arc::new(StructArray::from(hashed))],
            false => hashed.columns().to_vec(),
        };
        if self.seed != 0 {
            arguments.push(Arc::new(UInt64Array::from_value(self.seed, batch.num_rows())));
        }
        let side = |&hash: &i64| {
            let point = hash as u64 % 100 * STEPS_PER_PERCENT + hash as u64 / 100 % STEPS_PER_PERCENT;
            self.splits.partition_point(|split| split.end <= point)
        };
        Ok(hash_rows(&arguments, batch.num_rows())?.values().iter().map(side).collect())
    }

    /// Has `write` take the rows of each split, with its folder, all at once.
    pub(super) fn deal<T: Send>(
        &self,
        batches: Rows<'_>,
        write: &(dyn Fn(&Path, Rows<'_>) -> Result<T> + Sync),
    ) -> Result<Vec<T>> {
        thread::scope(|scope| {
            let start = |folder: PathBuf| {
                let (sender, receiver) = mpsc::sync_channel::<Result<RecordBatch>>(1);
                (sender, scope.spawn(move || write(&folder, &mut receiver.into_iter())))
            };
            let (senders, writers): (Vec<_>, Vec<_>) = self.folders().map(start).unzip();
            let dealt = self.send(batches, &senders);
            // A writer that has rows missing must not finish its file.
            if !matches!(dealt, Ok(true)) {
                senders.iter().for_each(|sender| _ = sender.send(Err(Error::cancelled())));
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

    /// Says whether all the writers have taken all their rows.
    fn send(&self, batches: Rows<'_>, senders: &[mpsc::SyncSender<Result<RecordBatch>>]) -> Result<bool> {
        for batch in batches {
            let batch = batch?;
            let (sides, written) =
                (self.sides(&batch)?, batch.project(&self.written_columns(batch.schema_ref()))?);
            for (side, sender) in senders.iter().enumerate() {
                let own: Vec<_> = sides.iter().map(|own| *own == side).collect();
                if sender.send(Ok(compact(&filter_record_batch(&written, &own.into())?)?)).is_err() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// An earlier run's split that this one lacks is left alone, and its rows are now in two splits.
    pub(super) fn warn_of_others(&self, folder: &Place, monitor: &Monitor) {
        let (start, own) = (format!("{KEY}="), self.folders().collect::<Vec<_>>());
        let is_other = |path: &Path| {
            path.to_string_lossy().starts_with(&start) && !own.iter().any(|own| path.starts_with(own))
        };
        let others =
            folder.entries_below(std::slice::from_ref(&start), &is_other, monitor).unwrap_or_default();
        if let Some(other) = others.files.iter().find_map(|file| file.relative.iter().next()) {
            let other = folder.with_path(folder.path.join(other)).shown();
            monitor.warn(format!(
                "{} is not of this run, and may have the same rows as its splits",
                other.display()
            ));
        }
    }
}
