//! The Arrow stream format, whose batches can be encoded in parallel.

use std::io::{self, BufWriter, IoSlice, Write};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{self, Builder, ScopedJoinHandle};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder, StreamWriter};

use super::STACK_BYTES;
use super::unused::without_unused;
use crate::{Error, dictionaries};

/// With fewer fields and no compression, a batch is encoded in less time than it takes to wake a thread.
/// Most of that time goes into looking under the NULLs of each field, which takes a few microseconds.
const LEAST_PARALLEL_FIELDS: usize = 8;
/// Each encoder holds a batch, and they all wait for one sink.
const MOST_PLAIN_ENCODERS: usize = 4;
const MOST_COMPRESSING_ENCODERS: usize = 16;

pub(super) struct IpcStreamWriter<W: Write> {
    writer: StreamWriter<BufWriter<W>>,
    settings: Settings,
    encoders: usize,
}

struct Settings {
    /// With the marks of ordered categories, which the stream does not get.
    schema: SchemaRef,
    options: IpcWriteOptions,
}

/// A batch and its turn to be written: the sink comes from the batch before it, and goes on to the next.
struct Job<'a, W> {
    batch: RecordBatch,
    turn: Receiver<&'a mut W>,
    next_turn: Sender<&'a mut W>,
}

impl<W: Write + Send> IpcStreamWriter<W> {
    pub(super) fn new(
        sink: W,
        schema: &SchemaRef,
        compression: Option<CompressionType>,
        threads: usize,
    ) -> Result<Self, Error> {
        let options = IpcWriteOptions::default().try_with_compression(compression)?;
        let written_schema = dictionaries::unordered(schema);
        let writer =
            StreamWriter::try_new_with_options(BufWriter::new(sink), &written_schema, options.clone())?;
        let fields = schema.flattened_fields();
        // Whether a batch's dictionary is written depends on the batch before it.
        let encoders = if fields.iter().any(|field| matches!(field.data_type(), DataType::Dictionary(..))) {
            1
        } else if compression.is_some() {
            threads.min(MOST_COMPRESSING_ENCODERS)
        } else if fields.len() >= LEAST_PARALLEL_FIELDS {
            threads.min(MOST_PLAIN_ENCODERS)
        } else {
            1
        };
        Ok(Self { writer, settings: Settings { schema: SchemaRef::clone(schema), options }, encoders })
    }

    /// Whether [`write_in_parallel`](Self::write_in_parallel) may be used.
    pub(super) fn is_parallel(&self) -> bool {
        self.encoders > 1
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<(), Error> {
        self.writer.write(&without_unused(batch, &self.settings.schema)?)?;
        Ok(self.writer.flush()?)
    }

    /// The encoders write too, so no batch is held back while this thread waits for the next.
    pub(super) fn write_in_parallel(
        &mut self,
        batches: impl Iterator<Item = RecordBatch>,
    ) -> Result<(), Error> {
        self.writer.flush()?;
        let settings = &self.settings;
        let (first_turn, mut turn) = channel();
        first_turn.send(self.writer.get_mut().get_mut()).ok();
        thread::scope(|scope| {
            let mut queues = Vec::new();
            let mut encoders = Vec::new();
            for (number, batch) in batches.enumerate() {
                if number < self.encoders {
                    let (queue, jobs) = sync_channel(0);
                    let encode = move || settings.encode_and_write(&jobs);
                    encoders.push(Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, encode)?);
                    queues.push(queue);
                }
                let (next_turn, later) = channel();
                let job = Job { batch, turn: std::mem::replace(&mut turn, later), next_turn };
                // An encoder ends early only after a failure, which joining it brings out.
                if queues[number % self.encoders].send(job).is_err()
                    || encoders.iter().any(ScopedJoinHandle::is_finished)
                {
                    break;
                }
            }
            drop(queues);
            encoders.into_iter().try_for_each(|encoder| {
                encoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    /// Writes the end mark.
    pub(super) fn finish(self) -> Result<BufWriter<W>, Error> {
        Ok(self.writer.into_inner()?)
    }
}

impl Settings {
    fn encode_and_write<W: Write>(&self, jobs: &Receiver<Job<'_, W>>) -> Result<(), Error> {
        let mut encoder = StreamEncoder::try_new_with_options(&self.schema, self.options.clone())?;
        // An encoder gives the schema with its first batch, and the stream has that already.
        encoder.encode(&RecordBatch::new_empty(SchemaRef::clone(&self.schema)))?;
        for Job { batch, turn, next_turn } in jobs {
            let buffers = encoder.encode(&without_unused(&batch, &self.schema)?)?;
            // The sink does not come if an earlier batch has failed. That batch's encoder has the error.
            let Ok(sink) = turn.recv() else { break };
            write_buffers(sink, &buffers)?;
            next_turn.send(sink).ok();
        }
        Ok(())
    }
}

/// One system call takes many buffers, of which a wide table has thousands in each batch.
fn write_buffers(sink: &mut impl Write, buffers: &[Buffer]) -> io::Result<()> {
    let filled = buffers.iter().filter(|buffer| !buffer.is_empty());
    let mut slices: Vec<_> = filled.map(|buffer| IoSlice::new(buffer.as_slice())).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match sink.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(bytes) => IoSlice::advance_slices(&mut rest, bytes),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    sink.flush()
}
