//! Batches for training: each sample once in an epoch, equal steps on all ranks, and an exact resume.
//!
//! Where rows can be taken by number cheaply, an epoch is a permutation of them all, and the ranks take turns in it.
//! Otherwise the loader is *pooled*, as [`blocks`] describes.

mod blocks;
mod epoch;
mod memory;
mod pool;
mod schedule;
mod slices;
mod state;
mod through;
mod windows;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::SchemaRef;
use tfarrow_bridge::hash_rows;

pub use epoch::Turns;
pub use state::LoaderState;

use self::blocks::{BlockReader, Blocks, listed_in_bucket};
use self::schedule::Schedule;
use self::state::{Setting, digest};
use self::through::Through;
use self::windows::Windows;
use crate::exec::{Access, PerFile, Rows};
use crate::plan::{ByFile, Pipeline, Plan};
use crate::{Error, Monitor, Result, counted};

/// How a [`Loader`] makes batches.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoaderOptions {
    /// The most samples in one rank's batch.
    pub batch_size: u32,
    /// Gives each epoch a random order.
    pub shuffle: bool,
    /// Decides that order, together with the epoch.
    pub seed: u64,
    /// This process's number among those that share each epoch, from 0.
    pub rank: u32,
    /// How many those are.
    pub world_size: u32,
    /// Gives only full batches, and leaves out the samples at the end of each epoch that fill no step.
    pub drop_last: bool,
    /// Makes a sample of each run of this many consecutive items of these lists, with the row's other columns.
    pub window: Option<(Vec<String>, u32)>,
    /// Where the shuffle is not of the whole: how many bytes of rows are shuffled together. Twice this is held.
    pub buffer_size: u64,
}

impl LoaderOptions {
    /// Batches of this size in the data's order, for one process.
    pub fn new(batch_size: u32) -> Self {
        Self {
            batch_size,
            shuffle: false,
            seed: 0,
            rank: 0,
            world_size: 1,
            drop_last: false,
            window: None,
            buffer_size: 128 << 20,
        }
    }

    fn check(&self) -> Result<()> {
        if self.batch_size == 0 {
            return Err(Error::usage("a batch has at least one sample"));
        }
        if self.rank >= self.world_size {
            return Err(Error::usage(format!(
                "there is no rank {} of {}; they count from 0",
                self.rank, self.world_size
            )));
        }
        Ok(())
    }
}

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
    order: Order,
    windows: Option<Arc<Windows>>,
    schema: SchemaRef,
    schedule: Schedule,
    rank: u64,
    setting: Setting,
    threads: usize,
    monitor: Monitor,
}

#[derive(Clone)]
enum Order {
    Whole(Arc<Rows>),
    Pooled(Arc<Blocks>),
}

impl Order {
    fn new(pipeline: &Pipeline, windows: Option<&Windows>, pool_bytes: u64, threads: usize) -> Result<Self> {
        let Pipeline { plan, demand, table, .. } = pipeline;
        if !table.can_be_read_twice() {
            return Err(Error::usage("a loader needs files, which it can read in every epoch")
                .with_hint("convert the input first"));
        }
        let pooled = |blocks| Self::Pooled(Arc::new(blocks));
        let per_file = || PerFile::new(pipeline.clone(), threads);
        let surveyed = || Blocks::surveyed(&per_file()?, windows, pool_bytes, threads).map(pooled);
        if let Some(counts) = listed_in_bucket(pipeline).filter(|_| windows.is_none()) {
            return Blocks::as_listed(&per_file()?, &counts, pool_bytes).map(pooled);
        }
        let properties = plan.properties();
        let can_read_through = properties.by_file != ByFile::Never && !plan.chooses_by_chance();
        // By number, a record would be decoded anew for each of its items.
        if properties.multiplies_rows && can_read_through {
            return surveyed();
        }
        match Rows::new(plan, demand, threads)? {
            Access::Possible(rows) if rows.is_local() && windows.is_none() => Ok(Self::Whole(Arc::new(rows))),
            Access::Possible(rows) => Blocks::by_number(rows, windows, pool_bytes).map(pooled),
            Access::Impossible(_) if can_read_through => surveyed(),
            Access::Impossible(why) if plan.chooses_by_chance() => Err(why),
            Access::Impossible(why) => Err(why.with_hint(
                "a loader needs that for `shuffle`, `pick`, and more than one `sample` or `limit`; give the loader its \
                 own `shuffle=True`, or write these rows to files first",
            )),
        }
    }

    fn rows(&self) -> Result<&Rows, &Through> {
        match self {
            Self::Whole(rows) => Ok(rows),
            Self::Pooled(blocks) => match &blocks.reader {
                BlockReader::ByNumber(rows) => Ok(rows),
                BlockReader::Through(through) => Err(through),
            },
        }
    }

    /// A hash of the first row's values, which tells apart files of the same names and sizes.
    fn hash_of_first(&self) -> Result<Option<i64>> {
        let first = match self.rows() {
            Ok(rows) => rows.take(&Vec::from_iter(0..rows.len().min(1)))?,
            Err(through) => match through.files.iter().position(|(_, rows)| !rows.is_empty()) {
                Some(nth) => through.read(nth, &mut through.open(nth), 0..1)?,
                None => Vec::new(),
            },
        };
        let hash = |row: RecordBatch| hash_rows(&[Arc::new(StructArray::from(row)) as ArrayRef], 1).ok();
        Ok(first.into_iter().next().and_then(hash).map(|hashes| hashes.value(0)))
    }
}

impl Loader {
    pub(crate) fn new(plan: &Plan, options: &LoaderOptions, threads: usize) -> Result<Self> {
        options.check()?;
        plan.properties().refuse_mixed_splits("the loader")?;
        plan.refuse_likely_splits("the loader")?;
        let table = plan.table();
        let monitor = plan.monitor().clone();
        if plan.schema().fields().is_empty() {
            return Err(Error::usage("the data has no columns to make batches of"));
        }
        let windows = options
            .window
            .as_ref()
            .map(|(names, steps)| Windows::new(plan.schema(), names, *steps))
            .transpose()?;
        let pipeline = Pipeline::new(plan, plan.demand_all())?;
        let order = Order::new(&pipeline, windows.as_ref(), options.buffer_size, threads)?;
        let (samples, slices) = match &order {
            Order::Whole(rows) => (rows.len(), &[][..]),
            Order::Pooled(blocks) => (blocks.samples(), &blocks.slices[..]),
        };
        let batch_size = options.batch_size.into();
        let world_size = options.world_size.into();
        let schedule = Schedule { samples, batch_size, ranks: world_size, drop_last: options.drop_last };
        schedule.check(0)?;
        if schedule.steps(0).next().is_none() {
            monitor.warn(format!("the loader has no batches: the data has {}", counted(samples, "sample")));
        }
        if let Order::Whole(rows) = &order
            && options.shuffle
            && samples > 0
            && rows.records_in_span(0) > 16
        {
            monitor.note("each shuffled row unpacks a whole group of records; ArrayRecord with a group size of 1 is much faster".to_owned());
        }

        let pooled = matches!(order, Order::Pooled(_));
        let window =
            options.window.iter().flat_map(|(names, steps)| names.iter().cloned().chain([steps.to_string()]));
        let columns = plan.schema().fields().iter().map(|field| field.name().clone());
        let picked = [plan.properties().condition, if pooled { options.buffer_size } else { 0 }.to_string()];
        // A data set may move between runs, so its folder does not count.
        let files = pipeline.files.iter().map(|&file| &table.files[file]);
        let files = files
            .map(|file| format!("{} {}", file.path.file_name().unwrap_or_default().display(), file.size));
        let content = [samples.to_string(), order.hash_of_first()?.unwrap_or(0).to_string()];
        let setting = Setting {
            seed: options.seed,
            shuffle: options.shuffle,
            drop_last: options.drop_last,
            batch_size,
            world_size,
            pooled,
            options: digest(picked.into_iter().chain(window).chain(columns))?,
            data: digest(
                files
                    .chain(content)
                    .chain(order.rows().map_or_else(Through::sample_digest, |rows| Some(rows.picks_digest())))
                    .chain(slices.iter().map(|slice| format!("{} {}", slice.rows.end, slice.bytes))),
            )?,
        };
        let schema = Arc::clone(windows.as_ref().map_or(plan.schema(), |windows| &windows.schema));
        Ok(Self {
            order,
            windows: windows.map(Arc::new),
            schema,
            schedule,
            rank: options.rank.into(),
            setting,
            threads,
            monitor,
        })
    }

    /// How many batches every rank has in a whole epoch.
    pub fn len(&self) -> u64 {
        self.schedule.steps(0).count() as u64
    }

    /// Whether an epoch has none.
    pub fn is_empty(&self) -> bool {
        self.schedule.steps(0).next().is_none()
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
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
        let is_a_step =
            || state.position == 0 || self.schedule.steps(0).any(|step| step.end == state.position);
        if state.position > self.schedule.samples || (self.setting.pooled && !is_a_step()) {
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

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("rank", &self.rank)
            .field("setting", &self.setting)
            .finish_non_exhaustive()
    }
}
