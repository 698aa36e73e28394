//! ArrayRecord on several threads, with the same bytes for any number of them.

use std::io::{self, Write};

use arrow::buffer::Buffer;
use tfarrow_core::DEFAULT_MAX_RECORD_SIZE;
use tfarrow_core::riegeli::{self, Packed, Packer};
use tfarrow_core::wire::FRAMING;

use crate::write::in_order::InOrder;
use crate::{Codec, Error, WriteOptions};

/// A thread is started for at least this many bytes of records.
const JOB_BYTES: usize = 512 << 10;

/// Takes framed records, and writes them in groups.
pub(super) struct Chunker<W> {
    writer: riegeli::Writer<W>,
    codec: riegeli::Codec,
    group_size: u64,
    /// The framed records that no job has yet.
    waiting: Vec<Buffer>,
    waiting_bytes: usize,
    /// Where the last full group among them ends, and how many records follow it.
    groups_end: usize,
    ungrouped: u64,
    jobs: InOrder<io::Result<Packed>>,
}

/// The payloads of frames that this process has just made.
fn payloads(mut framed: &[u8]) -> impl Iterator<Item = &[u8]> {
    const HEADER: usize = 12;
    std::iter::from_fn(move || {
        let length = u64::from_le_bytes(*framed.first_chunk()?) as usize;
        framed.split_off(..length + FRAMING).map(|frame| &frame[HEADER..HEADER + length])
    })
}

impl<W: Write> Chunker<W> {
    pub(super) fn new(sink: W, options: &WriteOptions) -> io::Result<Self> {
        let codec = match options.compression {
            Some(Codec::None) => riegeli::Codec::None,
            Some(Codec::Zstd(level)) => riegeli::Codec::Zstd(level),
            Some(Codec::Brotli) => riegeli::Codec::Brotli,
            Some(Codec::Snappy) => riegeli::Codec::Snappy,
            _ => riegeli::Codec::default(),
        };
        Ok(Self {
            writer: riegeli::Writer::new(sink)?,
            codec,
            group_size: options.group_size.map_or(1, |size| size.get().into()),
            waiting: Vec::new(),
            waiting_bytes: 0,
            groups_end: 0,
            ungrouped: 0,
            jobs: InOrder::new(options.threads),
        })
    }

    pub(super) fn write(&mut self, framed: Buffer) -> Result<(), Error> {
        let mut end = self.waiting_bytes;
        for payload in payloads(&framed) {
            end = end + payload.len() + FRAMING;
            self.ungrouped += 1;
            if self.ungrouped > 1 && (end - self.groups_end) as u64 > DEFAULT_MAX_RECORD_SIZE {
                let message = "a group of records would take more than 2 GiB; choose a smaller group size";
                return Err(Error::Unsupported(message.to_owned()));
            }
            if self.ungrouped == self.group_size {
                self.groups_end = end;
                self.ungrouped = 0;
            }
        }
        if self.groups_end < JOB_BYTES {
            self.waiting.push(framed);
            self.waiting_bytes = end;
            return Ok(());
        }
        // Earlier groups did not fill a job, so the last one ends in `framed`.
        let grouped = std::mem::take(&mut self.groups_end) - self.waiting_bytes;
        self.waiting.push(framed.slice_with_length(0, grouped));
        self.pack_waiting()?;
        self.waiting_bytes = framed.len() - grouped;
        if self.waiting_bytes > 0 {
            self.waiting.push(framed.slice(grouped));
        }
        Ok(())
    }

    fn pack_waiting(&mut self) -> io::Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let codec = self.codec;
        let group_size = self.group_size;
        let job = move || {
            let mut packer = Packer::new(codec)?;
            // A chunk's header is longer than a frame, which matters only for short records.
            let bytes: usize = waiting.iter().map(Buffer::len).sum();
            packer.reserve(bytes + bytes / 8);
            for payload in waiting.iter().flat_map(|framed| payloads(framed)) {
                packer.push(payload, group_size)?;
            }
            packer.take()
        };
        self.jobs.push(job)?.map_or(Ok(()), |packed| self.writer.write(&packed?))
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        self.pack_waiting()?;
        while let Some(packed) = self.jobs.pop() {
            self.writer.write(&packed?)?;
        }
        self.writer.write_footer(self.codec, self.group_size)?;
        Ok(self.writer.into_inner())
    }
}
