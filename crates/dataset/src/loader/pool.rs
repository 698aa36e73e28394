//! Loads the pools of a rank, one ahead of the one in use, and draws samples from them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use arrow::array::RecordBatch;

use super::blocks::{BlockReader, Blocks, Cut};
use super::data_has_changed;
use super::memory::reserve;
use super::packing::{Packer, Packing};
use super::sampling::{Items, Sampling};
use super::slices::bytes_of;
use super::through::Cursor;
use super::windows::Windows;
use crate::plan::random::{Keys, Permutation};
use crate::{Error, Result, lock, parallel};

pub(super) struct Pool {
    batches: Vec<RecordBatch>,
    items: PooledItems,
    order: Permutation,
    /// The mean size of a sample's share of the batches.
    sample_bytes: u64,
}

/// The items of a pool's samples, as [`Items`] explains them.
#[derive(Default)]
struct PooledItems {
    items: Vec<PooledItem>,
    /// Where each packed sample's items end. Any other sample is one item.
    ends: Option<Vec<usize>>,
}

#[derive(Clone, Copy)]
struct PooledItem {
    /// The number of its row among all, and the number that decides its random choices.
    row_number: u64,
    number: u64,
    /// Where its row is in the pool.
    batch: u32,
    row: u32,
    /// Which of that row's windows or pieces it is.
    nth: usize,
}

impl PooledItems {
    fn samples(&self) -> u64 {
        self.ends.as_ref().map_or(self.items.len(), Vec::len) as u64
    }

    fn of_sample(&self, sample: usize) -> &[PooledItem] {
        match &self.ends {
            Some(ends) => &self.items[sample.checked_sub(1).map_or(0, |before| ends[before])..ends[sample]],
            None => &self.items[sample..=sample],
        }
    }
}

/// The samples of one batch: places in the orders of one or more pools.
pub(super) type Draw = Vec<(Arc<Pool>, Range<u64>)>;

/// What loads pools, in order.
pub(super) struct Filler {
    pub(super) blocks: Arc<Blocks>,
    pub(super) sampling: Arc<Sampling>,
    /// For the order of each pool, by its number.
    pub(super) keys: Option<Keys>,
    /// For which documents are packed together. They are the same on all ranks, since two may share a slice.
    pub(super) trading_keys: Option<Keys>,
    pub(super) threads: usize,
}

fn samples_in(cuts: &[Cut]) -> u64 {
    cuts.iter().map(|cut| cut.samples.end - cut.samples.start).sum()
}

impl Filler {
    /// Starts on the pool that has the sample after the first `done`.
    pub(super) fn start(self, pools: Vec<Vec<Cut>>, mut done: u64) -> Drawer {
        let mut first = 0;
        while let Some(count) = pools.get(first).map(|cuts| samples_in(cuts)).filter(|count| *count <= done) {
            first += 1;
            done -= count;
        }
        // With no room in the channel, the next pool is loaded only once the one before it is in use.
        let (sender, loaded) = mpsc::sync_channel(0);
        thread::spawn(move || {
            let last_pools: HashMap<_, _> = pools
                .iter()
                .enumerate()
                .flat_map(|(nth, cuts)| cuts.iter().map(move |cut| (cut.block, nth)))
                .collect();
            let cursors = Mutex::new(HashMap::new());
            for (nth, cuts) in pools.iter().enumerate().skip(first) {
                let pool = self.read(cuts, &cursors).and_then(|batches| self.index(batches, cuts, nth));
                lock(&cursors).retain(|block, _| last_pools[block] > nth);
                let has_failed = pool.is_err();
                if sender.send(pool).is_err() || has_failed {
                    break;
                }
            }
        });
        Drawer { loaded, current: None, next: done }
    }

    /// The rows of the cuts' slices, in order.
    fn read(&self, cuts: &[Cut], cursors: &Mutex<HashMap<usize, Cursor>>) -> Result<Vec<RecordBatch>> {
        let rows_of = |cut: &Cut| self.blocks.slices[cut.slice].rows.clone();
        let through = match &self.blocks.reader {
            BlockReader::ByNumber(rows) => {
                return rows.take(&cuts.iter().flat_map(rows_of).collect::<Vec<_>>());
            }
            BlockReader::Through(through) => through,
        };
        let mut by_block: Vec<_> = cuts.iter().enumerate().collect();
        by_block.sort_by_key(|(_, cut)| cut.block);
        let of_blocks: Vec<_> = by_block.chunk_by(|(_, a), (_, b)| a.block == b.block).collect();
        let read = parallel::map(&of_blocks, self.threads, |own| {
            let block = own[0].1.block;
            let mut cursor = lock(cursors).remove(&block).unwrap_or_else(|| through.open(block));
            let read =
                own.iter().map(|(nth, cut)| Ok((*nth, through.read(block, &mut cursor, rows_of(cut))?)));
            let read = read.collect::<Result<Vec<_>>>()?;
            if !through.has_ended(block, &cursor) {
                lock(cursors).insert(block, cursor);
            }
            Ok(read)
        })?;
        let mut read = read.concat();
        read.sort_by_key(|(nth, _)| *nth);
        Ok(read.into_iter().flat_map(|(_, batches)| batches).collect())
    }

    fn index(&self, batches: Vec<RecordBatch>, cuts: &[Cut], nth: usize) -> Result<Pool> {
        let items = match &*self.sampling {
            Sampling::Rows => self.index_rows(&batches, cuts, None)?,
            Sampling::Windows(windows) => self.index_rows(&batches, cuts, Some(windows))?,
            Sampling::Packed(packer) => self.index_documents(&batches, cuts, packer)?,
        };
        let order = Permutation::new(items.samples(), self.keys.map(|keys| keys.branch(nth as u64)));
        let sample_bytes = batches.iter().map(bytes_of).sum::<u64>() / items.samples().max(1);
        Ok(Pool { batches, items, order, sample_bytes })
    }

    fn index_rows(
        &self,
        batches: &[RecordBatch],
        cuts: &[Cut],
        windows: Option<&Windows>,
    ) -> Result<PooledItems> {
        let counts = |batch: &RecordBatch| {
            windows.map_or(Ok(vec![1; batch.num_rows()]), |windows| windows.counts(batch))
        };
        let counts = batches.iter().map(counts).collect::<Result<Vec<_>>>()?;
        let mut rows = positions_in(batches);
        let mut items = Vec::with_capacity(samples_in(cuts) as usize);
        for cut in cuts {
            let slice = &self.blocks.slices[cut.slice];
            let first_number = self.blocks.samples_before[cut.slice];
            let mut passed = 0;
            for (row_number, (batch, row)) in slice.rows.clone().zip(rows.by_ref()) {
                let count = counts[batch as usize][row as usize];
                for nth in (0..count).filter(|nth| cut.samples.contains(&(passed + nth))) {
                    let number = first_number + passed + nth;
                    items.push(PooledItem { row_number, number, batch, row, nth: nth as usize });
                }
                passed += count;
            }
            if passed != slice.samples {
                return Err(data_has_changed());
            }
        }
        Ok(PooledItems { items, ends: None })
    }

    fn index_documents(&self, batches: &[RecordBatch], cuts: &[Cut], packer: &Packer) -> Result<PooledItems> {
        let mut rows = positions_in(batches);
        let mut items = Vec::new();
        let mut ends = Vec::with_capacity(samples_in(cuts) as usize);
        for cut in cuts {
            let slice = &self.blocks.slices[cut.slice];
            let positions: Vec<_> =
                rows.by_ref().take((slice.rows.end - slice.rows.start) as usize).collect();
            let mut pieces = packer.no_pieces();
            for (number, &(batch, row)) in slice.rows.clone().zip(&positions) {
                let measured = packer.measure(&batches[batch as usize], row as usize, number, &mut pieces);
                measured.map_err(|_| data_has_changed())?;
            }
            let packing = Packing::new(&pieces, None);
            if packing.len() != slice.samples {
                return Err(data_has_changed());
            }
            let keys = self.trading_keys.map(|keys| keys.branch(cut.slice as u64));
            for sample in cut.samples.clone() {
                items.extend(packing.row(sample, keys).map(|piece| {
                    let (batch, row) = positions[(piece.row - slice.rows.start) as usize];
                    PooledItem { row_number: piece.row, number: piece.row, batch, row, nth: piece.nth }
                }));
                ends.push(items.len());
            }
        }
        Ok(PooledItems { items, ends: Some(ends) })
    }
}

/// The position of each row among `batches` and in one.
fn positions_in(batches: &[RecordBatch]) -> impl Iterator<Item = (u32, u32)> {
    (0..).zip(batches).flat_map(|(nth, batch)| (0..batch.num_rows() as u32).map(move |row| (nth, row)))
}

/// Hands out the samples of a rank's pools, in order.
pub(super) struct Drawer {
    loaded: mpsc::Receiver<Result<Pool>>,
    current: Option<Arc<Pool>>,
    /// A place in the order of the current pool, or else of the next.
    next: u64,
}

impl Drawer {
    pub(super) fn draw(&mut self, mut count: u64) -> Result<Draw> {
        let mut draw = Vec::new();
        while count > 0 {
            // A batch holds every pool that it draws from, and is then copied out of them.
            let _reservation = reserve(bytes_in(&draw))?;
            let pool = match self.current.take() {
                Some(pool) => pool,
                None => Arc::new(
                    self.loaded.recv().map_err(|_| Error::query("the loader's reading has stopped"))??,
                ),
            };
            let places = self.next..(self.next + count).min(pool.items.samples());
            count -= places.end - places.start;
            (self.current, self.next) = if places.end < pool.items.samples() {
                (Some(Arc::clone(&pool)), places.end)
            } else {
                (None, 0)
            };
            draw.push((pool, places));
        }
        Ok(draw)
    }
}

fn bytes_in(draw: &Draw) -> u64 {
    draw.iter().map(|(pool, places)| pool.sample_bytes * (places.end - places.start)).sum()
}

/// A row for each item of the samples of `draw`.
pub(super) fn gather(draw: &Draw, sampling: &Sampling) -> Result<(RecordBatch, Items)> {
    let mut batches = Vec::new();
    let mut rows = Vec::new();
    let mut items = Items::default();
    for (pool, places) in draw {
        // Arrow looks at every array that it is given, so it gets only those that have a sample.
        let mut positions = vec![None; pool.batches.len()];
        for place in places.clone() {
            for item in pool.items.of_sample(pool.order.at(place) as usize) {
                let position = *positions[item.batch as usize].get_or_insert_with(|| {
                    batches.push(&pool.batches[item.batch as usize]);
                    batches.len() - 1
                });
                rows.push((position, item.row as usize));
                items.push(item.row_number, item.number, item.nth);
            }
            items.end_sample();
        }
    }
    // Windows are larger than their share of the pool, and reserve what they need themselves.
    let _reservation =
        if matches!(sampling, Sampling::Windows(_)) { None } else { Some(reserve(bytes_in(draw))?) };
    Ok((sampling.gather(&batches, &rows, &items.nths)?, items))
}
