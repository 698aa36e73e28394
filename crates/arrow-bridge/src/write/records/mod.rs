//! Rows as records, encoded straight from Arrow's buffers.
//!
//! [`form`] chooses the kind of record.
//! [`plan`] makes a feature of each leaf of the schema. For each batch, [`flatten`] takes the leaves
//! out, [`store`] gives them one of the three kinds, and [`encode`] lays the records out.

mod chunks;
mod deflate;
mod encode;
mod flatten;
mod form;
mod narrow;
mod plan;
mod ranking;
mod store;
mod tfds;
mod values;

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::Schema;

pub use form::RecordPlan;
pub use narrow::rounding_loses;
pub use tfds::TfdsEncoder;

use super::in_order::InOrder;
use super::{Codec, Format, WriteOptions, Written, memory_size};
use crate::Error;
use chunks::Chunker;
use deflate::{Checksum, Deflater};

/// The records of this much Arrow stay in the processor's cache while their columns are filled in.
const PIECE_BYTES: usize = 1 << 20;
/// Each column costs each piece some upkeep, so a wide table has larger ones.
const PIECE_BYTES_PER_COLUMN: usize = 16 << 10;

/// `batch` in the pieces that are encoded one at a time.
fn pieces_of(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let pieces = memory_size(batch) / PIECE_BYTES.max(PIECE_BYTES_PER_COLUMN * batch.num_columns());
    let rows = batch.num_rows().div_ceil(pieces.max(1)).max(1);
    (0..batch.num_rows())
        .step_by(rows)
        .map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

pub(super) struct RecordsWriter<W> {
    file: File<W>,
    plan: Arc<RecordPlan>,
    pieces: InOrder<Result<Buffer, Error>>,
    next_row: u64,
    bytes: u64,
}

/// What becomes of the framed records.
enum File<W> {
    Plain(W),
    Deflated(W, Deflater),
    Chunked(Box<Chunker<W>>),
}

impl<W: Write> RecordsWriter<W> {
    pub(super) fn new(
        mut sink: W,
        schema: &Schema,
        format: Format,
        options: &WriteOptions,
    ) -> Result<Self, Error> {
        let plan = Arc::new(RecordPlan::new(schema, options)?);
        let checksum = match options.compression {
            Some(Codec::Gzip) => Some(Checksum::Gzip(Default::default())),
            Some(Codec::Zlib) => Some(Checksum::Zlib(Default::default())),
            _ => None,
        };
        let file = match checksum {
            Some(checksum) => {
                let deflater = Deflater::new(&mut sink, checksum, options.threads)?;
                File::Deflated(sink, deflater)
            }
            None if format == Format::ArrayRecord => File::Chunked(Box::new(Chunker::new(sink, options)?)),
            None => File::Plain(sink),
        };
        Ok(Self { file, plan, pieces: InOrder::new(options.threads), next_row: options.first_row, bytes: 0 })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        for piece in pieces_of(batch) {
            let plan = self.plan.clone();
            let first_row = self.next_row;
            self.next_row += piece.num_rows() as u64;
            let job = move || plan.encode(&piece, first_row);
            // Finished records leave a thread nothing to do.
            let done = if self.plan.takes_frames() { Some(job()) } else { self.pieces.push(job)? };
            if let Some(records) = done {
                self.put(records?)?;
            }
        }
        Ok(())
    }

    fn put(&mut self, records: Buffer) -> Result<(), Error> {
        self.bytes += records.len() as u64;
        match &mut self.file {
            File::Plain(sink) => Ok(sink.write_all(&records)?),
            File::Deflated(sink, deflater) => Ok(deflater.write(sink, &records)?),
            File::Chunked(chunker) => chunker.write(records),
        }
    }

    pub(super) fn finish(mut self) -> Result<(W, Written), Error> {
        while let Some(records) = self.pieces.pop() {
            self.put(records?)?;
        }
        let sink = match self.file {
            File::Plain(sink) => sink,
            File::Deflated(mut sink, deflater) => deflater.finish(&mut sink).map(|()| sink)?,
            File::Chunked(chunker) => chunker.finish()?,
        };
        let warnings = self.plan.warnings();
        Ok((sink, Written { bytes: self.bytes, warnings, ..Written::default() }))
    }
}
