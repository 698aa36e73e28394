//! Rows as TFRecord records, encoded straight from Arrow's buffers.
//!
//! [`form`] chooses the kind of record.
//! [`plan`] makes a feature of each leaf of the schema. For each batch, [`flatten`] takes the leaves
//! out, [`store`] gives them one of the three kinds, and [`encode`] lays the records out.

mod deflate;
mod encode;
mod flatten;
mod form;
mod plan;
mod ranking;
mod store;
mod values;

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

pub use form::RecordPlan;

use super::in_order::InOrder;
use super::{Codec, WriteOptions, Written, memory_size};
use crate::Error;
use deflate::{Checksum, Deflater};

/// The records of this much Arrow stay in the processor's cache while their columns are filled in.
const PIECE_BYTES: usize = 1 << 20;
/// Each column costs each piece some upkeep, so a wide table has larger ones.
const PIECE_BYTES_PER_COLUMN: usize = 16 << 10;

pub(super) struct RecordsWriter<W> {
    sink: W,
    plan: Arc<RecordPlan>,
    pieces: InOrder<Result<Vec<u8>, Error>>,
    deflater: Option<Deflater>,
    next_row: u64,
    bytes: u64,
}

impl<W: Write> RecordsWriter<W> {
    pub(super) fn new(mut sink: W, schema: &Schema, options: &WriteOptions) -> Result<Self, Error> {
        let plan = Arc::new(RecordPlan::new(schema, options)?);
        let checksum = match options.compression {
            Some(Codec::Gzip) => Some(Checksum::Gzip(Default::default())),
            Some(Codec::Zlib) => Some(Checksum::Zlib(Default::default())),
            _ => None,
        };
        let deflater =
            checksum.map(|checksum| Deflater::new(&mut sink, checksum, options.threads)).transpose()?;
        Ok(Self {
            sink,
            plan,
            pieces: InOrder::new(options.threads),
            deflater,
            next_row: options.first_row,
            bytes: 0,
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        let pieces = memory_size(batch) / PIECE_BYTES.max(PIECE_BYTES_PER_COLUMN * batch.num_columns());
        let rows = batch.num_rows().div_ceil(pieces.max(1));
        for start in (0..batch.num_rows()).step_by(rows) {
            let (piece, plan) = (batch.slice(start, rows.min(batch.num_rows() - start)), self.plan.clone());
            let first_row = self.next_row;
            self.next_row += piece.num_rows() as u64;
            let job = move || plan.encode(&piece, first_row);
            if let Some(records) = self.pieces.push(job)? {
                self.put(&records?)?;
            }
        }
        Ok(())
    }

    fn put(&mut self, records: &[u8]) -> Result<(), Error> {
        self.bytes += records.len() as u64;
        Ok(match &mut self.deflater {
            Some(deflater) => deflater.write(&mut self.sink, records),
            None => self.sink.write_all(records),
        }?)
    }

    pub(super) fn finish(mut self) -> Result<(W, Written), Error> {
        while let Some(records) = self.pieces.pop() {
            self.put(&records?)?;
        }
        self.deflater.map(|deflater| deflater.finish(&mut self.sink)).transpose()?;
        let warnings = self.plan.warnings();
        Ok((self.sink, Written { bytes: self.bytes, warnings, ..Written::default() }))
    }
}
