//! Parquet, in row groups that are capped by bytes and can be encoded in parallel.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, JoinHandle};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use super::parquet_columns::{Chunk, ColumnEncoders, FieldGroup};
use super::{Codec, WriteOptions, Written, memory_size, nesting, parquet_settings, parquet_types};
use crate::{Error, dictionaries};

const GROUP_ROWS: usize = 1 << 20;
/// The cap on a row group's encoded size, which is all that a single thread holds of it.
const GROUP_ENCODED_BYTES: usize = 32 << 20;
/// The cap on its size in Arrow when it is encoded in parallel, and all of it may wait in a queue.
const GROUP_ARROW_BYTES: usize = 96 << 20;
/// Each column's writer holds a compressor of about 100 kB. So the columns of a wider table than this are
/// encoded a part at a time, from batches that wait until their row group is full.
const FIELDS_AT_ONCE: usize = 1024;
/// Such a table has larger row groups, since each of their columns takes metadata until the file ends.
const GROUP_ARROW_BYTES_PER_FIELD: usize = 12 << 10;
/// More encoders than this would only add memory: one thread writes all that they make.
const MAX_ENCODERS: usize = 8;
/// The settings are chosen from the first batches, up to this many rows or bytes.
const SAMPLE: (usize, usize) = (4096, 2 << 20);
/// The parquet crate copies a chunk 8 KiB at a time, and a file takes such writes at 2.5 times the cost of these.
const WRITE_BYTES: usize = 256 << 10;

type Encoded = Result<Vec<Chunk>, ParquetError>;

pub(super) struct ParquetWriter<W: Write + Send> {
    /// With the types that are stored, and whether those differ from the batches'.
    schema: SchemaRef,
    converts: bool,
    warnings: Vec<String>,
    compression: Option<Codec>,
    encoders: usize,
    /// Until the settings are chosen: the sink, and the batches to choose them from.
    sample: Option<(W, Vec<RecordBatch>, Size)>,
    file: Option<File<W>>,
}

#[derive(Default, Clone, Copy)]
struct Size {
    rows: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += memory_size(batch);
    }
}

impl<W: Write + Send> ParquetWriter<W> {
    pub(super) fn new(sink: W, schema: &SchemaRef, options: &WriteOptions) -> Result<Self, Error> {
        let (stored, warnings) = parquet_types::stored_schema(schema)?;
        Ok(Self {
            converts: stored != *schema,
            schema: super::hub::with_label_features(&stored),
            warnings,
            compression: options.compression,
            encoders: options.threads.min(MAX_ENCODERS),
            sample: Some((sink, Vec::new(), Size::default())),
            file: None,
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        let converted =
            self.converts.then(|| parquet_types::stored_batch(batch, &self.schema)).transpose()?;
        let batch = converted.as_ref().unwrap_or(batch);
        if let Some(file) = &mut self.file {
            return file.write(batch);
        }
        if let Some((_, batches, size)) = &mut self.sample {
            batches.push(batch.clone());
            size.add(batch);
            if size.rows < SAMPLE.0 && size.bytes < SAMPLE.1 {
                return Ok(());
            }
        }
        self.file = Some(self.start()?);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<(W, Written), Error> {
        let sink = self.file.take().map_or_else(|| self.start(), Ok)?.finish()?;
        Ok((sink, Written { warnings: self.warnings, ..Written::default() }))
    }

    fn start(&mut self) -> Result<File<W>, Error> {
        let failed = || Error::Unsupported("the Parquet writer has already failed".to_owned());
        let (sink, batches, _) = self.sample.take().ok_or_else(failed)?;
        let properties = parquet_settings::choose(&self.schema, &batches, self.compression)?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(nesting::too_deep(&self.schema).is_some());
        // Later batches may bring other categories, which would be listed in a false order.
        let unordered = dictionaries::unordered(&self.schema);
        let sink = BufWriter::with_capacity(WRITE_BYTES, sink);
        let (writer, _) =
            ArrowWriter::try_new_with_options(sink, unordered, options)?.into_serialized_writer()?;
        let fields = self.schema.fields();
        // Even a table with no columns has a part.
        let starts = (0..fields.len().max(1)).step_by(FIELDS_AT_ONCE);
        let part = |first: usize| {
            FieldGroup::new(
                first,
                &fields[first..fields.len().min(first + FIELDS_AT_ONCE)],
                writer.properties(),
            )
        };
        let parts = starts.map(part).collect::<Result<_, _>>()?;
        let mut file = File { writer, parts, encoders: self.encoders, open: None, closing: VecDeque::new() };
        for batch in &batches {
            file.write(batch)?;
        }
        Ok(file)
    }
}

struct File<W: Write + Send> {
    writer: SerializedFileWriter<BufWriter<W>>,
    /// One for each [`FIELDS_AT_ONCE`] fields.
    parts: Arc<[FieldGroup]>,
    encoders: usize,
    open: Option<(Group, Size)>,
    /// Row groups that have all their batches, in file order.
    closing: VecDeque<JoinHandle<Encoded>>,
}

enum Group {
    Here(ColumnEncoders),
    Elsewhere(Sender<RecordBatch>, JoinHandle<Encoded>),
}

/// The first part is encoded as the batches arrive.
fn encode_group(parts: &[FieldGroup], group: usize, batches: Receiver<RecordBatch>) -> Encoded {
    let mut columns = parts[0].open(group)?;
    let mut kept = Vec::new();
    for batch in batches {
        columns.encode(&batch)?;
        kept.extend((parts.len() > 1).then_some(batch));
    }
    let mut chunks = columns.close()?;
    for part in &parts[1..] {
        let mut columns = part.open(group)?;
        for batch in &kept {
            columns.encode(batch)?;
        }
        chunks.extend(columns.close()?);
    }
    Ok(chunks)
}

impl<W: Write + Send> File<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        let (mut group, mut size) = match self.open.take() {
            Some(open) => open,
            None => (self.open_group()?, Size::default()),
        };
        let is_full = match &mut group {
            Group::Here(columns) => {
                columns.encode(batch)?;
                size.rows += batch.num_rows();
                columns.size() >= GROUP_ENCODED_BYTES
            }
            Group::Elsewhere(batches, _) => {
                size.add(batch);
                // An encoder that has hung up has an error, which closing its group brings out.
                batches.send(batch.clone()).is_err()
                    || size.bytes >= GROUP_ARROW_BYTES.max(GROUP_ARROW_BYTES_PER_FIELD * batch.num_columns())
            }
        };
        if is_full || size.rows >= GROUP_ROWS {
            return self.close_group(group);
        }
        self.open = Some((group, size));
        Ok(())
    }

    fn open_group(&mut self) -> Result<Group, Error> {
        self.append_closed(self.encoders.saturating_sub(1))?;
        let index = self.writer.flushed_row_groups().len() + self.closing.len();
        if self.encoders <= 1 && self.parts.len() <= 1 {
            return Ok(Group::Here(self.parts[0].open(index)?));
        }
        let (sender, batches) = channel();
        let parts = Arc::clone(&self.parts);
        let encoder = Builder::new()
            .stack_size(super::STACK_BYTES)
            .spawn(move || encode_group(&parts, index, batches))?;
        Ok(Group::Elsewhere(sender, encoder))
    }

    fn close_group(&mut self, group: Group) -> Result<(), Error> {
        match group {
            Group::Here(columns) => return self.append(columns.close()),
            Group::Elsewhere(_, encoder) => self.closing.push_back(encoder),
        }
        Ok(())
    }

    /// Writes the row groups that are ready, and waits until no more than `keep` are left.
    fn append_closed(&mut self, keep: usize) -> Result<(), Error> {
        loop {
            let must_wait = self.closing.len() > keep;
            let Some(encoder) = self.closing.pop_front_if(|encoder| must_wait || encoder.is_finished())
            else {
                return Ok(());
            };
            self.append(encoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))?;
        }
    }

    fn append(&mut self, chunks: Encoded) -> Result<(), Error> {
        let chunks = chunks?;
        let mut group = self.writer.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to(&mut group))?;
        group.close()?;
        Ok(())
    }

    fn finish(mut self) -> Result<W, Error> {
        if let Some((group, _)) = self.open.take() {
            self.close_group(group)?;
        }
        self.append_closed(0)?;
        // Unlike `into_inner`, a flush keeps the kind of the sink's error.
        self.writer.flush()?;
        Ok(self.writer.into_inner()?.into_inner().map_err(|error| error.into_error())?)
    }
}
