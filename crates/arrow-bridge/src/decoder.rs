//! Records in, batches out, with no I/O.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_core::{Position, Record};

use crate::kinds::raw::Raw;
use crate::kinds::{Checks, Columns, Fault, RowBuffers};
use crate::{Error, Layout};

const BATCH_ROWS: usize = 8192;
/// A batch of this size is still in the processor's cache when its consumer reads it.
const BATCH_BYTES: usize = 2 << 20;
/// Every column costs each batch some upkeep, so a wide table has larger ones.
const BATCH_BYTES_PER_COLUMN: usize = 8 << 10;
/// Every column costs each row an offset or a value, present or not. This caps that cost.
const BATCH_SLOT_BYTES: usize = 32 << 20;

/// Chooses what a [`Decoder`] decodes.
#[derive(Debug, Clone)]
pub struct DecoderBuilder {
    layout: Layout,
    columns: Vec<usize>,
    batch_size: usize,
    refuse_new_features: bool,
    parse_everything: bool,
    with_payloads: bool,
}

impl DecoderBuilder {
    /// Decodes only these columns, in this order. The default is all.
    pub fn columns(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let schema = self.layout.schema();
        let index = |name: &str| schema.index_of(name).map_err(|_| Error::UnknownColumn(name.to_owned()));
        let indices: Result<Vec<_>, _> = names.into_iter().map(|name| index(name.as_ref())).collect();
        self.projection(indices?)
    }

    /// Like [`columns`](Self::columns), by position in the layout's schema.
    pub fn projection(mut self, indices: Vec<usize>) -> Result<Self, Error> {
        let mut taken = vec![false; self.layout.schema().fields().len()];
        for &index in &indices {
            let slot = taken.get_mut(index).ok_or_else(|| Error::UnknownColumn(format!("#{index}")))?;
            if std::mem::replace(slot, true) {
                let name = self.layout.schema().field(index).name();
                return Err(Error::Unsupported(format!("column {name:?} is asked for twice")));
            }
        }
        self.columns = indices;
        Ok(self)
    }

    /// The most rows in a batch. Batches of large records have fewer.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = rows;
        self
    }

    /// Makes a feature that the layout lacks an error even though only some columns are decoded.
    /// When all are, it always is one.
    pub fn refuse_new_features(mut self, refuse: bool) -> Self {
        self.refuse_new_features = refuse;
        self
    }

    /// Parses the features that are not decoded too, so that which records are malformed does not
    /// depend on the columns.
    pub fn parse_everything(mut self, parse: bool) -> Self {
        self.parse_everything = parse;
        self
    }

    /// Puts a binary column with each record's bytes before the others.
    pub fn with_payloads(mut self, keep: bool) -> Self {
        self.with_payloads = keep;
        self
    }

    /// A new, empty decoder.
    pub fn build(&self) -> Decoder {
        let fields = self.layout.schema().fields();
        // Beside the payloads, columns are only looked at, so nothing of a new feature is lost.
        let wants_all = self.columns.len() == fields.len() && !self.with_payloads;
        let checks = Checks {
            new_features: self.refuse_new_features || wants_all,
            unwanted_features: self.parse_everything && !wants_all,
        };
        let payloads = self.with_payloads.then(Raw::default);
        let columns = self.columns.iter().map(|&column| Arc::clone(&fields[column]));
        let fields: Vec<_> = payloads.iter().flat_map(Raw::fields).map(Arc::new).chain(columns).collect();
        let max_rows = self.batch_size.min(BATCH_SLOT_BYTES / (8 * fields.len()).max(1)).max(1);
        Decoder {
            rows: self.layout.columns.rows(&self.columns, checks),
            payloads: payloads.map(|raw| raw.rows(&[0], checks)),
            expected: self.layout.record_name().to_owned(),
            max_bytes: BATCH_BYTES.max(BATCH_BYTES_PER_COLUMN * fields.len()),
            schema: Arc::new(Schema::new(fields)),
            pushed: Vec::new(),
            flushed: Vec::new(),
            foreign: Vec::new(),
            bytes: 0,
            max_rows,
        }
    }
}

/// Decodes records straight into column buffers.
pub struct Decoder {
    rows: Box<dyn RowBuffers>,
    payloads: Option<Box<dyn RowBuffers>>,
    expected: String,
    schema: SchemaRef,
    pushed: Vec<Position>,
    flushed: Vec<Position>,
    foreign: Vec<Position>,
    bytes: usize,
    max_rows: usize,
    max_bytes: usize,
}

impl Decoder {
    /// Starts on a decoder for records of `layout`.
    pub fn builder(layout: &Layout) -> DecoderBuilder {
        DecoderBuilder {
            layout: layout.clone(),
            columns: (0..layout.schema().fields().len()).collect(),
            batch_size: BATCH_ROWS,
            refuse_new_features: false,
            parse_everything: false,
            with_payloads: false,
        }
    }

    /// The schema of the batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds a row. After an error the decoder is as it was before.
    #[inline]
    pub fn push(&mut self, record: Record<'_>) -> Result<(), Error> {
        match self.rows.push(self.pushed.len(), record.payload) {
            Ok(bytes) => self.bytes += bytes,
            Err(fault) => return Err(self.locate(fault, record.position)),
        }
        if let Some(payloads) = &mut self.payloads {
            self.bytes += payloads.push(self.pushed.len(), record.payload).unwrap_or(0);
        }
        self.pushed.push(record.position);
        Ok(())
    }

    /// Whether the batch has reached its limit in rows or bytes.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.pushed.len() >= self.max_rows || self.bytes >= self.max_bytes
    }

    /// Whether a full batch could still take the last few records. The limit in rows is a promise.
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn can_stretch(&self) -> bool {
        self.pushed.len() < self.max_rows && self.bytes < 2 * self.max_bytes
    }

    /// Takes the rows pushed so far, if there are any. Text, and the types that were declared,
    /// are checked here.
    pub fn flush(&mut self) -> Result<Option<RecordBatch>, Error> {
        std::mem::swap(&mut self.pushed, &mut self.flushed);
        self.pushed.clear();
        self.bytes = 0;
        self.foreign = self.rows.take_foreign().into_iter().map(|row| self.flushed[row]).collect();
        let count = self.flushed.len();
        if count == 0 {
            return Ok(None);
        }
        let parts: Vec<_> =
            self.payloads.iter_mut().chain([&mut self.rows]).map(|rows| rows.finish(count)).collect();
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>();
        let columns = parts.map_err(|(row, fault)| self.locate(fault, self.flushed[row]))?.concat();
        Ok(Some(crate::with_marks_of(&self.schema, &columns, count)?))
    }

    /// Where each row of the last batch came from.
    pub fn positions(&self) -> &[Position] {
        &self.flushed
    }

    /// Where those rows of the last batch came from whose records are of another message.
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn foreign(&self) -> &[Position] {
        &self.foreign
    }

    /// The features that a pinned schema does not list, as far as they have been met since the last
    /// call and the layout did not know of them. They are looked for only while all columns are wanted.
    pub fn take_left_out(&mut self) -> Vec<String> {
        self.rows.take_left_out()
    }

    /// The fields that the flushed records have and their `.proto` file does not list, as `field 3 of pkg.M`.
    /// A later call does not give them again.
    pub fn take_unlisted_fields(&mut self) -> Vec<String> {
        let fields = self.rows.take_unlisted_fields();
        // The payloads keep every field.
        if self.payloads.is_some() { Vec::new() } else { fields }
    }

    #[cold]
    fn locate(&self, fault: Fault, position: Position) -> Error {
        match fault {
            Fault::Malformed(cause) => Error::Malformed { position, expected: self.expected.clone(), cause },
            Fault::Contradiction { feature, problem } => Error::Contradiction { position, feature, problem },
            Fault::Misfit { feature, problem } => Error::Misfit { position, feature, problem },
        }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("schema", &self.schema).finish_non_exhaustive()
    }
}
