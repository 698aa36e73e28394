//! One data set as a loader's samples: their number, their order in each epoch, and the work on each.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::crop::warn_of_boxes;
use super::images::Images;
use super::order::{Order, OrderOptions};
use super::pool::{self, Draw, Drawer, Filler};
use super::sampling::{Items, Sampling};
use super::state::digest;
use super::{LoaderOptions, memory};
use crate::plan::random::{Keys, Permutation};
use crate::plan::{Pipeline, Plan};
use crate::{Error, ErrorKind, Result};

/// The columns of [`LoaderOptions::numbers`]. Each item has its own number, and only a mixture has a source.
const SAMPLE: &str = "_sample";
const EPOCH: &str = "_epoch";
const SOURCE: &str = "_source";

/// The samples of one data set.
pub(crate) struct Feed {
    pub(super) order: Order,
    sampling: Arc<Sampling>,
    /// Its position in a mixture.
    source: Option<u64>,
    /// The loader's, or in a mixture one of its own that follows from that.
    seed: u64,
    shuffle: bool,
    threads: usize,
    pub(super) images: Option<Images>,
    /// That of the items once they have their numbers, if they get any.
    numbered_schema: Option<SchemaRef>,
    /// That of the samples.
    pub(super) schema: SchemaRef,
    /// Digests of the options that decide the order, and of the data.
    pub(super) options_digest: String,
    pub(super) data_digest: String,
}

/// Some samples of one epoch.
pub(super) struct Job {
    pub(super) epoch: u64,
    pub(super) samples: Wanted,
}

pub(super) enum Wanted {
    /// Places in the order of the whole.
    Places(Vec<u64>),
    Drawn(Draw),
}

/// Samples that are ready but for packing: a row for each of their items.
pub(super) struct Samples {
    pub(super) batch: RecordBatch,
    /// The number of each item's row in the data set.
    pub(super) rows: Vec<u64>,
    /// Where each sample's items end.
    ends: Vec<usize>,
    epoch: u64,
}

impl Samples {
    /// The positions of a sample's items.
    pub(super) fn items_of(&self, sample: usize) -> Range<usize> {
        sample.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[sample]
    }

    /// One item as a sample of its own.
    pub(super) fn alone(&self, item: usize) -> Self {
        Self {
            batch: self.batch.slice(item, 1),
            rows: vec![self.rows[item]],
            ends: vec![1],
            epoch: self.epoch,
        }
    }
}

impl Feed {
    /// `source` is its position in a mixture.
    pub(crate) fn new(
        plan: &Plan,
        options: &LoaderOptions,
        source: Option<u64>,
        threads: usize,
    ) -> Result<Self> {
        let refusal = plan.properties().refuse_mixed_splits("the loader");
        refusal.and_then(|()| plan.refuse_likely_splits("the loader")).map_err(|error| match source {
            Some(source) => error.with_hint(format!(
                "give data set {source} of the mixture as `tfarrow.open(…, split=\"train\")`"
            )),
            None => error,
        })?;
        if plan.schema().fields().is_empty() {
            return Err(Error::usage("the data has no columns to make batches of"));
        }
        let sampling = Sampling::new(plan.schema(), options)?;
        let item_schema = match &sampling {
            Sampling::Rows => plan.schema(),
            Sampling::Windows(windows) => &windows.schema,
            Sampling::Packed(packer) => &packer.piece_schema,
        };
        let numbered_schema = options.numbers.then(|| with_numbers(item_schema, SAMPLE)).transpose()?;
        let item_schema = numbered_schema.as_ref().unwrap_or(item_schema);
        let images = (!options.decode.is_empty())
            .then(|| Images::new(item_schema, &plan.table().schema, &options.decode))
            .transpose()?;
        if options.decode.values().any(|image| image.crop.is_some() || image.flip) {
            warn_of_boxes(item_schema, plan.monitor());
        }
        let item_schema = images.as_ref().map_or(item_schema, |images| &images.schema);
        let mut schema = match &sampling {
            Sampling::Packed(packer) => packer.joined_schema(item_schema)?,
            _ => Arc::clone(item_schema),
        };
        if options.numbers {
            for name in [EPOCH].into_iter().chain(source.map(|_| SOURCE)) {
                schema = with_numbers(&schema, name)?;
            }
        }

        let seed = source.map_or(options.seed, |source| Keys::for_mixture(options.seed).of(source));
        let pipeline = Pipeline::new(plan, plan.demand_all())?;
        let packing_keys = options.shuffle.then(|| Keys::for_packing(seed));
        let pool_bytes = options.buffer_size;
        let order =
            Order::new(&pipeline, &OrderOptions { sampling: &sampling, packing_keys, pool_bytes, threads })?;
        if let Order::Whole(rows, _) = &order
            && options.shuffle
            && !rows.is_empty()
            && rows.records_in_span(0) > 16
        {
            plan.monitor().note("each shuffled row unpacks a whole group of records; ArrayRecord with a group size of 1 is much faster".to_owned());
        }
        Ok(Self {
            options_digest: options_digest(plan, options, &sampling, &order)?,
            data_digest: data_digest(&pipeline, &order)?,
            order,
            sampling: Arc::new(sampling),
            source,
            seed,
            shuffle: options.shuffle,
            threads,
            images,
            numbered_schema,
            schema,
        })
    }

    pub(super) fn is_pooled(&self) -> bool {
        matches!(self.order, Order::Pooled(_))
    }

    fn epoch_keys(&self, epoch: u64) -> Option<Keys> {
        self.shuffle.then(|| Keys::for_epoch(self.seed, epoch))
    }

    fn trading_keys(&self, epoch: u64) -> Option<Keys> {
        self.shuffle.then(|| Keys::for_trading(self.seed, epoch))
    }

    /// What gives a rank its `stretch` of an epoch's samples after the first `done`, if the feed is pooled.
    pub(super) fn drawer(&self, epoch: u64, rank: u64, stretch: &Range<u64>, done: u64) -> Option<Drawer> {
        let Order::Pooled(blocks) = &self.order else { return None };
        let keys = self.epoch_keys(epoch);
        let pools = blocks.pools(stretch, keys.map(|keys| keys.branch(0)));
        let filler = Filler {
            blocks: Arc::clone(blocks),
            sampling: Arc::clone(&self.sampling),
            keys: keys.map(|keys| keys.branch(1 + rank)),
            trading_keys: self.trading_keys(epoch),
            threads: self.threads,
        };
        Some(filler.start(pools, done))
    }

    /// Fetches the job's items and does the work on each, on up to `threads`.
    pub(super) fn samples(&self, job: &Job, threads: usize) -> Result<Samples> {
        let (mut batch, items) = self.fetch(job)?;
        if let Some(schema) = &self.numbered_schema {
            let mut columns = batch.columns().to_vec();
            columns.push(numbers_column(items.numbers.iter().copied()));
            batch = RecordBatch::try_new(Arc::clone(schema), columns)?;
        }
        if let Some(images) = &self.images {
            let of_epoch = Keys::for_transforms(self.seed).branch(job.epoch);
            let keys: Vec<_> = items.numbers.iter().map(|&number| of_epoch.branch(number)).collect();
            let stored_index = |path: &[String], row: usize, index: usize| match &*self.sampling {
                Sampling::Windows(windows) => windows.step_at(&batch, path, row, items.nths[row], index),
                _ => None,
            };
            batch = images.decode(&batch, &keys, threads, &stored_index).map_err(|unfit| {
                let error = Error::new(ErrorKind::Data, unfit.problem).with_hint(unfit.hint);
                self.order.blame(items.rows[unfit.row], error)
            })?;
        }
        // Images are decoded before this, since a blanked one is empty bytes.
        if let Sampling::Windows(windows) = &*self.sampling {
            batch = windows.blank(batch)?;
        }
        Ok(Samples { batch, rows: items.rows, ends: items.ends, epoch: job.epoch })
    }

    fn fetch(&self, job: &Job) -> Result<(RecordBatch, Items)> {
        let (places, rows, packing) = match (&job.samples, &self.order) {
            (Wanted::Drawn(draw), _) => return pool::gather(draw, &self.sampling),
            (Wanted::Places(places), Order::Whole(rows, packing)) => (places, rows, packing),
            (Wanted::Places(_), Order::Pooled(_)) => unreachable!("a pooled feed has a drawer"),
        };
        let order = Permutation::new(self.order.samples(), self.epoch_keys(job.epoch));
        let trading_keys = self.trading_keys(job.epoch);
        let mut items = Items::default();
        for sample in places.iter().map(|&place| order.at(place)) {
            match packing {
                Some(packing) => {
                    for piece in packing.row(sample, trading_keys) {
                        items.push(piece.row, piece.row, piece.nth);
                    }
                }
                None => items.push(sample, sample, 0),
            }
            items.end_sample();
        }
        let mut batch = memory::take_as_one(rows, &items.rows)?;
        if packing.is_some() {
            let all: Vec<_> = (0..batch.num_rows()).map(|row| (0, row)).collect();
            batch = self.sampling.gather(&[&batch], &all, &items.nths)?;
        }
        Ok((batch, items))
    }

    /// A row for each sample.
    pub(super) fn rows_of(&self, samples: &Samples) -> Result<RecordBatch> {
        let mut columns = match &*self.sampling {
            Sampling::Packed(packer) => packer.join(&samples.batch, &samples.ends, &self.schema)?,
            _ => samples.batch.columns().to_vec(),
        };
        if self.numbered_schema.is_some() {
            for number in [samples.epoch].into_iter().chain(self.source) {
                columns.push(numbers_column(repeat_n(number, samples.ends.len())));
            }
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

/// `schema` with one more column of numbers.
fn with_numbers(schema: &Schema, name: &str) -> Result<SchemaRef> {
    if schema.fields().find(name).is_some() {
        return Err(Error::usage(format!("`numbers` gives a column {name:?}, and the data has one"))
            .with_hint("leave the data's out with `exclude`"));
    }
    let mut fields = schema.fields().to_vec();
    fields.push(Arc::new(Field::new(name, DataType::Int64, false)));
    Ok(Arc::new(Schema::new(fields)))
}

fn numbers_column(numbers: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(numbers.map(|number| number as i64)))
}

fn options_digest(
    plan: &Plan,
    options: &LoaderOptions,
    sampling: &Sampling,
    order: &Order,
) -> Result<String> {
    let pool_bytes = if matches!(order, Order::Pooled(_)) { options.buffer_size } else { 0 };
    let mut parts = vec![plan.properties().condition, pool_bytes.to_string()];
    if let Some(window) = &options.window {
        parts.extend(window.digest_parts());
    }
    if let Sampling::Packed(packer) = sampling {
        parts.extend(packer.settings());
    }
    parts.extend(plan.schema().fields().iter().map(|field| field.name().clone()));
    digest(parts)
}

fn data_digest(pipeline: &Pipeline, order: &Order) -> Result<String> {
    // A data set may move between runs, so its folder does not count.
    let files = pipeline.files.iter().map(|&file| &pipeline.table.files[file]);
    let files =
        files.map(|file| format!("{} {}", file.path.file_name().unwrap_or_default().display(), file.size));
    let content = [order.samples().to_string(), order.hash_of_first()?.unwrap_or(0).to_string()];
    let slices = order.slices().iter().map(|slice| format!("{} {}", slice.rows.end, slice.bytes));
    digest(files.chain(content).chain(order.choice_digest()).chain(slices))
}
