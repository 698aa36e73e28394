//! Decodes many images whole to find the broken ones, for `check` and for SQL's `image_error`.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use arrow::array::{Array, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use tfarrow_bridge::dense::Reservation;
use tfarrow_bridge::pixels::{ImageError, Picture, Size, check_image, has_decoder};

use crate::{Error, ErrorKind, Result, parallel};

/// After this many images for each thread, a caller looks again at how many threads are free.
const IMAGES_PER_TURN: usize = 64;

/// How many threads of the process are decoding. Callers come from many threads or from one, and cannot tell which.
static BUSY_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Every decoding shares this lock, and an image that finds no memory beside the others takes it for itself.
static DECODING: RwLock<()> = RwLock::new(());

/// The threads that one caller decodes on: its own, and those that no other caller is using.
struct Workers(usize);

impl Workers {
    fn claim(threads: usize) -> Self {
        let free = |busy: usize| threads.saturating_sub(busy).max(1);
        let (Ok(busy) | Err(busy)) =
            BUSY_THREADS.fetch_update(Relaxed, Relaxed, |busy| Some(busy + free(busy)));
        Self(free(busy))
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        BUSY_THREADS.fetch_sub(self.0, Relaxed);
    }
}

/// Whether the type is bytes, in any of Arrow's layouts.
pub fn is_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_bytes(values),
        DataType::RunEndEncoded(_, values) => is_bytes(values.data_type()),
        other => other.is_binary(),
    }
}

/// How every message names an image inside lists. `indexes` has its position in each, from the outermost.
pub fn item_in_words(indexes: &[impl std::fmt::Display]) -> String {
    let items: Vec<_> = indexes.iter().rev().map(|index| format!("item {index}")).collect();
    items.join(" of ") + " (from 0)"
}

/// The row of the value at `position` inside all `levels` of lists, and its index in each.
pub(crate) fn locate(levels: &[OffsetBuffer<i64>], mut position: usize) -> (usize, Vec<usize>) {
    let mut indexes = Vec::new();
    for offsets in levels.iter().rev() {
        let list = offsets.partition_point(|&start| start as usize <= position) - 1;
        indexes.insert(0, position - offsets[list] as usize);
        position = list;
    }
    (position, indexes)
}

/// For each of `files`, why it gives no pixels. That is `None` for one that decodes, and for NULL.
pub fn image_errors(files: &LargeBinaryArray, threads: usize) -> Result<Vec<Option<ImageError>>> {
    let mut errors = vec![None; files.len()];
    let mut to_decode = Vec::new();
    for (position, file) in files.iter().enumerate() {
        match file {
            Some(file) if has_decoder(file) => to_decode.push(position),
            Some(file) => errors[position] = check_image(file).err(),
            None => {}
        }
    }
    for turn in to_decode.chunks(IMAGES_PER_TURN * threads.max(1)) {
        let workers = Workers::claim(threads);
        let found = parallel::map(turn, workers.0, |&position| decode(files.value(position)))?;
        for (&position, error) in turn.iter().zip(found) {
            errors[position] = error;
        }
    }
    Ok(errors)
}

/// A lack of memory says nothing about the image, so it is an error and no verdict.
fn decode(file: &[u8]) -> Result<Option<ImageError>> {
    let picture = match Picture::open(file) {
        Ok(picture) => picture,
        Err(error) => return Ok(Some(error)),
    };
    let attempt = || Reservation::new(picture.decoding_bytes()).map(|_reservation| picture.check().err());
    let shared = DECODING.read().unwrap_or_else(PoisonError::into_inner);
    if let Ok(verdict) = attempt() {
        return Ok(verdict);
    }
    drop(shared);
    let _alone = DECODING.write().unwrap_or_else(PoisonError::into_inner);
    attempt().map_err(|error| {
        let Size { height, width } = picture.size();
        Error::new(
            ErrorKind::Io(io::ErrorKind::OutOfMemory),
            format!("an image has {width} by {height} pixels: {error}"),
        )
        .with_hint("`image_width` and `image_height` find such images without decoding them")
    })
}
