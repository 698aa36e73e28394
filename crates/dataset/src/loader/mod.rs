//! Batches for training: each sample once in an epoch, equal steps on all ranks, and an exact resume.
//!
//! Where rows can be taken by number cheaply, an epoch is a permutation of them all, and the ranks take turns in it.
//! Otherwise the loader is *pooled*, as [`blocks`] describes. A loader has one [`Feed`], or a [`mixture`] of several.

mod blocks;
mod crop;
mod epoch;
mod feed;
mod images;
mod lists;
mod memory;
mod mixture;
mod options;
mod order;
mod packing;
mod patterns;
mod pool;
mod sampling;
mod schedule;
mod slices;
mod state;
mod through;
mod windows;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::dense::Unfit;

pub use crop::Crop;
pub use epoch::Turns;
pub(crate) use feed::Feed;
pub use images::Image;
pub(crate) use mixture::Weights;
pub use options::LoaderOptions;
pub use state::LoaderState;
pub use windows::{Window, WindowPad};

use self::schedule::Schedule;
use self::state::{Setting, digest};
use crate::{Error, ErrorKind, Monitor, Result, counted};

/// Decoded batches are large, so further threads share the images of these few.
const MOST_DECODING_BATCHES: usize = 4;

/// Why a row gives no sample.
const NOTHING_TO_PACK: &str = "with nothing to pack";

/// The batches of one rank, epoch by epoch. [`Session::loader`](crate::Session::loader) makes it.
///
/// ```no_run
/// use tfarrow_dataset::{LoaderOptions, Selection, Session};
///
/// let session = Session::new(Default::default());
/// let mut options = LoaderOptions::new(256);
/// options.shuffle = true;
/// let loader = session.loader(&*session.table(["train-*"])?, &Selection::default(), &options)?;
/// for step in loader.batches(&loader.start_of(0))? {
///     // `state` can be stored, and given to `batches` to go on after this batch.
///     let (batch, state) = step?;
/// }
/// # Ok::<(), tfarrow_dataset::Error>(())
/// ```
#[derive(Clone)]
pub struct Loader {
    feeds: Arc<[Feed]>,
    /// Those of a mixture.
    weights: Option<Weights>,
    schema: SchemaRef,
    schedule: Schedule,
    rank: u64,
    setting: Setting,
    /// How many batches are made at a time, and how many threads share the samples of each.
    batch_threads: usize,
    sample_threads: usize,
    monitor: Monitor,
}

impl Loader {
    /// `feeds` are one, or as many as `weights`.
    pub(crate) fn new(
        feeds: Vec<Feed>,
        weights: Option<Weights>,
        options: &LoaderOptions,
        threads: usize,
        monitor: &Monitor,
    ) -> Result<Self> {
        let batch_size = options.batch_size.into();
        let world_size = options.world_size.into();
        let first = &feeds[0];
        let mut setting = Setting {
            seed: options.seed,
            shuffle: options.shuffle,
            drop_last: options.drop_last,
            batch_size,
            world_size,
            pooled: feeds.iter().any(Feed::is_pooled),
            options: first.options_digest.clone(),
            data: first.data_digest.clone(),
        };
        let mut schema = Arc::clone(&first.schema);
        let samples = first.order.samples();
        let mut schedule = Schedule { samples, batch_size, ranks: world_size, drop_last: options.drop_last };
        if let Some(weights) = &weights {
            let is_lacking = |&source: &usize| weights.is_drawn(source) && feeds[source].order.samples() == 0;
            if let Some(source) = (0..feeds.len()).find(is_lacking) {
                return Err(Error::usage(format!("data set {source} of the mixture has no samples to draw")));
            }
            schema = mixture::common_schema(&feeds)?;
            schedule = Schedule::endless(batch_size, world_size);
            setting.options =
                digest(feeds.iter().map(|feed| feed.options_digest.clone()).chain(weights.settings()))?;
            setting.data = digest(feeds.iter().map(|feed| feed.data_digest.clone()))?;
        }
        schedule.check(0)?;
        if schedule.steps(0).next().is_none() {
            monitor.warn(format!("the loader has no batches: the data has {}", counted(samples, "sample")));
        }
        let batch_threads =
            if options.decode.is_empty() { threads } else { threads.min(MOST_DECODING_BATCHES) };
        Ok(Self {
            feeds: feeds.into(),
            weights,
            schema,
            schedule,
            rank: options.rank.into(),
            setting,
            batch_threads,
            sample_threads: threads.div_ceil(batch_threads),
            monitor: monitor.clone(),
        })
    }

    /// How many batches every rank has in a whole epoch. That of a mixture [has no end](Self::is_endless), and
    /// this is `u64::MAX`.
    pub fn len(&self) -> u64 {
        if self.is_endless() { u64::MAX } else { self.schedule.steps(0).count() as u64 }
    }

    /// Whether an epoch has none.
    pub fn is_empty(&self) -> bool {
        self.schedule.steps(0).next().is_none()
    }

    /// Whether it is of a mixture, whose batches never end.
    pub fn is_endless(&self) -> bool {
        self.weights.is_some()
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns and members that [`LoaderOptions::decode`] has made tensors of, such as `steps.image`.
    pub fn decoded(&self) -> impl Iterator<Item = String> {
        self.feeds.iter().flat_map(|feed| &feed.images).flat_map(images::Images::names)
    }

    /// The state before the first batch of an epoch.
    pub fn start_of(&self, epoch: u64) -> LoaderState {
        self.state_at(epoch, 0)
    }

    /// The rest of the epoch that `from` is in. Each batch comes with the state after it, and the first error is
    /// the end. Other threads work ahead until the iterator is dropped.
    ///
    /// A state for other data or other options is refused. The number of ranks may differ, unless the loader reads
    /// compressed files, a bucket or windows.
    pub fn batches(
        &self,
        from: &LoaderState,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, LoaderState)>> + Send + use<>> {
        let (epoch, position) = self.place_of(from)?;
        let own = self.clone();
        let batches = self.run(epoch, position, Turns::ALL, Ok);
        Ok(batches.map(move |step| step.map(|(batch, position)| (batch, own.state_at(epoch, position)))))
    }
}

/// Shared with the Python package; not a stable interface.
#[doc(hidden)]
impl Loader {
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn state_at(&self, epoch: u64, position: u64) -> LoaderState {
        LoaderState::new(&self.setting, epoch, position)
    }

    /// The epoch and the position of a state that this loader can go on from.
    pub fn place_of(&self, state: &LoaderState) -> Result<(u64, u64)> {
        state.check(&self.setting)?;
        if state.position > self.schedule.samples
            || (self.setting.pooled && !self.schedule.is_stop(state.position))
        {
            return Err(Error::usage(format!(
                "the state is not of this loader: no step ends at {}",
                state.position
            )));
        }
        self.schedule.check(state.position).map(|()| (state.epoch, state.position))
    }

    /// The position that many steps after `position`, if the epoch has them.
    pub fn advance(&self, position: u64, steps: usize) -> Option<u64> {
        [position].into_iter().chain(self.schedule.steps(position).map(|step| step.end)).nth(steps)
    }
}

fn unfit_error(Unfit { problem, hint, .. }: Unfit) -> Error {
    Error::new(ErrorKind::Misfit, problem).with_hint(hint)
}

fn data_has_changed() -> Error {
    Error::new(ErrorKind::Data, "the data has changed since the loader was made")
}

fn note_barren(monitor: &Monitor, barren: u64, reason: &str) {
    if barren > 0 {
        monitor.warn(format!("left out {} {reason}", counted(barren, "row")));
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("rank", &self.rank)
            .field("setting", &self.setting)
            .finish_non_exhaustive()
    }
}
