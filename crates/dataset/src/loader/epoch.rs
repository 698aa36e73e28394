//! Makes the batches of one epoch on several threads.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tfarrow_bridge::dense::Unfit;
use tfarrow_bridge::dictionaries::interleave_rows;

use super::feed::{Job, Samples, Wanted};
use super::memory::reserve;
use super::mixture::Mixer;
use super::slices::bytes_of;
use super::{Loader, unfit_error};
use crate::parallel::{Ahead, Ordered};
use crate::plan::random::Keys;
use crate::source::arrange;
use crate::{Error, Result};

/// Which of a rank's batches one worker makes: the `first`, and each `every` after it.
#[derive(Debug, Clone, Copy)]
pub struct Turns {
    /// Counted from where the run starts.
    pub first: usize,
    /// At least 1.
    pub every: usize,
}

impl Turns {
    pub(super) const ALL: Self = Self { first: 0, every: 1 };
}

/// The samples of one batch.
pub(super) struct BatchJob {
    /// Each with the position of its feed.
    pub(super) parts: Vec<(usize, Job)>,
    /// For each sample, its part and its position there.
    pub(super) order: Vec<(usize, usize)>,
}

type JobOfStep = Box<dyn FnMut(&Range<u64>) -> Result<BatchJob> + Send>;

/// Shared with the Python package; not a stable interface.
#[doc(hidden)]
impl Loader {
    /// What `finish` makes of each batch from `position` on, with the position after it.
    pub fn run<T: Send + 'static, F: Fn(RecordBatch) -> Result<T, Unfit> + Send + Sync + 'static>(
        &self,
        epoch: u64,
        position: u64,
        turns: Turns,
        finish: F,
    ) -> impl Iterator<Item = Result<(T, u64)>> + Send + use<T, F> {
        let mut job_of = self.jobs(epoch, position);
        let own = self.clone();
        let jobs = self.schedule.steps(position).map(move |step| (job_of(&step), step.end));
        // An error ends the run of every worker, whoever's turn it falls in.
        let is_own = move |(nth, (job, _)): &(usize, (Result<BatchJob>, u64))| {
            job.is_err() || nth.checked_sub(turns.first).is_some_and(|later| later % turns.every == 0)
        };
        let make = move |(_, (job, end)): (usize, (Result<BatchJob>, u64))| {
            std::iter::once(job.and_then(|job| own.make(job, &finish)).map(|made| (made, end)))
        };
        // Each thread has two jobs at a time, which is all the bound that is needed.
        let ahead = Ahead { threads: self.batch_threads, job_bytes: u64::MAX, item_bytes: 0, weigh: |_| 0 };
        let mut has_failed = false;
        let made = Ordered::new(jobs.enumerate().filter(is_own), ahead, &self.monitor, make).flatten();
        made.take_while(move |made| !std::mem::replace(&mut has_failed, made.is_err()))
    }
}

impl Loader {
    /// What gives this rank's job for each step in turn.
    fn jobs(&self, epoch: u64, position: u64) -> JobOfStep {
        let schedule = self.schedule;
        let rank = self.rank;
        if let Some(weights) = self.weights.clone() {
            let feeds = Arc::clone(&self.feeds);
            if !self.setting.pooled {
                let mut mixer = Mixer::new(feeds, weights, epoch, 1, 0);
                // The turns repeat, so with fixed shares of each step one rank could get all of a small data set.
                let keys = self.setting.shuffle.then(|| Keys::for_epoch(self.setting.seed, epoch));
                return Box::new(move |step| {
                    let shift = keys.map_or(0, |keys| keys.of(step.start) % schedule.ranks);
                    mixer.job(schedule.share(step, (rank + shift) % schedule.ranks))
                });
            }
            let mut mixer = Mixer::new(feeds, weights, epoch, schedule.ranks, rank);
            return Box::new(move |step| mixer.job(step.start / schedule.ranks..step.end / schedule.ranks));
        }
        let feed = &self.feeds[0];
        let stretch = feed.is_pooled().then(|| schedule.stretch(rank, position));
        let mut drawer = stretch.and_then(|(stretch, done)| feed.drawer(epoch, rank, &stretch, done));
        Box::new(move |step| {
            let own = schedule.share(step, rank);
            let count = own.end - own.start;
            let samples = match &mut drawer {
                Some(drawer) => Wanted::Drawn(drawer.draw(count)?),
                None => Wanted::Places(own.collect()),
            };
            let order = (0..count as usize).map(|sample| (0, sample)).collect();
            Ok(BatchJob { parts: vec![(0, Job { epoch, samples })], order })
        })
    }

    fn make<T>(&self, job: BatchJob, finish: &impl Fn(RecordBatch) -> Result<T, Unfit>) -> Result<T> {
        let mut parts = Vec::new();
        let mut batches = Vec::new();
        for (feed, job) in job.parts {
            let samples = self.feeds[feed].samples(&job, self.sample_threads)?;
            batches.push(self.rows_of(feed, &samples)?);
            parts.push((feed, samples));
        }
        let batch = if batches.len() == 1 {
            batches.remove(0)
        } else {
            let _reservation = reserve(batches.iter().map(bytes_of).sum())?;
            interleave_rows(&batches, &job.order)?
        };
        finish(batch).map_err(|unfit| {
            let (part, sample) = job.order[unfit.row];
            let (feed, samples) = &parts[part];
            self.blame(*feed, samples, sample, unfit, finish)
        })
    }

    /// A row for each sample, in the loader's schema.
    fn rows_of(&self, feed: usize, samples: &Samples) -> Result<RecordBatch> {
        let rows = self.feeds[feed].rows_of(samples)?;
        if self.weights.is_none() {
            return Ok(rows);
        }
        arrange(&rows, &self.schema, &self.monitor)
    }

    /// The error of a sample that `finish` has refused. Of packed documents it names the first that fails by itself.
    fn blame<T>(
        &self,
        feed: usize,
        samples: &Samples,
        sample: usize,
        unfit: Unfit,
        finish: &impl Fn(RecordBatch) -> Result<T, Unfit>,
    ) -> Error {
        let items = samples.items_of(sample);
        let fails =
            |&item: &usize| self.rows_of(feed, &samples.alone(item)).is_ok_and(|row| finish(row).is_err());
        let culprit = if items.len() > 1 { items.clone().find(fails) } else { None };
        self.feeds[feed].order.blame(samples.rows[culprit.unwrap_or(items.start)], unfit_error(unfit))
    }
}
