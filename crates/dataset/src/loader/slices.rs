//! Cuts the rows of a pooled loader into *slices*: runs of rows that are always loaded together.
//!
//! They depend on the data alone, and on no estimate, since a stored state counts on them.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;
use tfarrow_bridge::dense::Unfit;

use super::packing::{Packer, Packing};
use super::sampling::Sampling;
use super::windows::Windows;
use crate::Result;

/// What a pool holds for each sample besides its row.
const SAMPLE_BYTES: u64 = 32;

#[derive(Debug, Clone, Default)]
pub(super) struct Slice {
    pub(super) rows: Range<u64>,
    pub(super) samples: u64,
    pub(super) bytes: u64,
}

/// Takes rows one by one.
pub(super) struct Cutter {
    slice_bytes: u64,
    pub(super) slices: Vec<Slice>,
    pub(super) rows: u64,
    /// How many rows give no sample.
    pub(super) barren: u64,
    /// Why the last row cannot be packed, which has ended the survey.
    pub(super) unfit: Option<Unfit>,
}

impl Cutter {
    pub(super) fn new(slice_bytes: u64) -> Self {
        Self { slice_bytes, slices: Vec::new(), rows: 0, barren: 0, unfit: None }
    }

    pub(super) fn push(&mut self, bytes: u64, samples: u64) {
        let row = self.rows;
        let bytes = bytes + SAMPLE_BYTES * samples;
        self.rows = row + 1;
        self.barren += u64::from(samples == 0);
        match self.slices.last_mut().filter(|last| last.bytes + bytes <= self.slice_bytes) {
            Some(last) => {
                (last.rows.end, last.samples, last.bytes) =
                    (row + 1, last.samples + samples, last.bytes + bytes)
            }
            None => self.slices.push(Slice { rows: row..row + 1, samples, bytes }),
        }
    }

    /// Weighs the rows of `batches` as they are decoded.
    pub(super) fn survey(
        self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        sampling: &Sampling,
    ) -> Result<Self> {
        match sampling {
            Sampling::Rows => self.survey_rows(batches, None),
            Sampling::Windows(windows) => self.survey_rows(batches, Some(windows)),
            Sampling::Packed(packer) => self.survey_documents(batches, packer),
        }
    }

    fn survey_rows(
        mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        windows: Option<&Windows>,
    ) -> Result<Self> {
        for batch in batches {
            let batch = batch?;
            let samples = windows.map(|windows| windows.counts(&batch)).transpose()?;
            for (row, bytes) in bytes_of_rows(&batch).enumerate() {
                self.push(bytes, samples.as_ref().map_or(1, |samples| samples[row]));
            }
        }
        Ok(self)
    }

    /// Each slice's documents are packed among themselves.
    fn survey_documents(
        mut self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        packer: &Packer,
    ) -> Result<Self> {
        let mut pieces = packer.no_pieces();
        let mut open = Slice::default();
        for batch in batches {
            let batch = batch?;
            for (row, bytes) in bytes_of_rows(&batch).enumerate() {
                let measured = packer.measure(&batch, row, self.rows, &mut pieces);
                self.rows += 1;
                match measured {
                    Ok(has_pieces) => self.barren += u64::from(!has_pieces),
                    Err(unfit) => return Ok(Self { unfit: Some(unfit), ..self }),
                }
                open.rows.end = self.rows;
                open.bytes += bytes + SAMPLE_BYTES;
                if open.bytes >= self.slice_bytes {
                    self.slices.push(Slice { samples: Packing::new(&pieces, None).len(), ..open });
                    pieces = packer.no_pieces();
                    open = Slice { rows: self.rows..self.rows, ..Slice::default() };
                }
            }
        }
        if !open.rows.is_empty() {
            self.slices.push(Slice { samples: Packing::new(&pieces, None).len(), ..open });
        }
        Ok(self)
    }
}

fn bytes_of_rows(batch: &RecordBatch) -> impl Iterator<Item = u64> {
    let size_before = of_members(batch.columns());
    let mut start = None;
    (0..batch.num_rows()).map(move |row| {
        let before = start.unwrap_or_else(|| size_before(0));
        let after = size_before(row + 1);
        start = Some(after);
        after - before
    })
}

/// The bytes of an array's values before a position, plus a constant.
pub(super) type SizeBefore<'a> = Box<dyn Fn(usize) -> u64 + 'a>;

/// The bytes of a batch's own values, whatever buffers it shares.
pub(super) fn bytes_of(batch: &RecordBatch) -> u64 {
    let size_before = of_members(batch.columns());
    size_before(batch.num_rows()) - size_before(0)
}

fn of_members(arrays: &[ArrayRef]) -> SizeBefore<'_> {
    let members: Vec<_> = arrays.iter().map(of_array).collect();
    Box::new(move |at| members.iter().map(|member| member(at)).sum())
}

pub(super) fn of_array(array: &ArrayRef) -> SizeBefore<'_> {
    fn of_bytes<O: OffsetSizeTrait>(offsets: &[O]) -> SizeBefore<'_> {
        Box::new(|at| (offsets[at].as_usize() + 8 * at) as u64)
    }
    fn of_lists<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> SizeBefore<'_> {
        let items = of_array(lists.values());
        Box::new(move |at| items(lists.offsets()[at].as_usize()) + 8 * at as u64)
    }
    fn of_views<'a>(views: &[u128]) -> SizeBefore<'a> {
        let ends = views.iter().scan(0, |end, view| {
            *end += u64::from(*view as u32) + 8;
            Some(*end)
        });
        let ends: Vec<_> = [0].into_iter().chain(ends).collect();
        Box::new(move |at| ends[at])
    }
    match array.data_type() {
        DataType::Utf8 => of_bytes(array.as_string::<i32>().offsets()),
        DataType::LargeUtf8 => of_bytes(array.as_string::<i64>().offsets()),
        DataType::Binary => of_bytes(array.as_binary::<i32>().offsets()),
        DataType::LargeBinary => of_bytes(array.as_binary::<i64>().offsets()),
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::List(_) => of_lists(array.as_list::<i32>()),
        DataType::LargeList(_) => of_lists(array.as_list::<i64>()),
        &DataType::FixedSizeList(_, size) => {
            let items = of_array(array.as_fixed_size_list().values());
            Box::new(move |at| items(at * size as usize))
        }
        &DataType::FixedSizeBinary(size) => Box::new(move |at| at as u64 * size as u64),
        DataType::Struct(_) => of_members(array.as_struct().columns()),
        other => {
            let width = other.primitive_width().unwrap_or(8);
            Box::new(move |at| (at * width) as u64)
        }
    }
}
