//! The bytes of a column chunk, left in the buffers of its pages until they go into the file.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use parquet::column::page::{CompressedPage, PageWriteSpec, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

/// A page's header has a few numbers, and no statistics.
const MOST_HEADER_BYTES: usize = 128;

/// Headers and pages in turns.
#[derive(Default, Clone)]
pub(in crate::write) struct ChunkBytes {
    parts: VecDeque<Bytes>,
    length: u64,
}

/// Keeps the start of what is written. The parquet crate makes a header only by writing its page too.
struct HeaderSink(Vec<u8>);

impl Write for HeaderSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = MOST_HEADER_BYTES - self.0.len();
        self.0.extend_from_slice(&bytes[..bytes.len().min(room)]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ChunkBytes {
    /// Appends `page`, and says where in the chunk it is.
    pub(super) fn push(&mut self, page: CompressedPage) -> Result<PageWriteSpec> {
        let body = page.compressed_page().buffer().clone();
        let mut sink = TrackedWrite::new(HeaderSink(Vec::new()));
        let mut written = SerializedPageWriter::new(&mut sink).write_page(page)?;
        let HeaderSink(start) = sink.into_inner()?;
        let too_long = || ParquetError::General("a page's header is too long".to_owned());
        let header = start.get(..written.compressed_size - body.len()).ok_or_else(too_long)?;
        written.offset = self.length;
        self.length += written.bytes_written;
        self.parts.extend([Bytes::copy_from_slice(header), body]);
        Ok(written)
    }
}

impl Read for ChunkBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_front_if(|part| part.is_empty()).is_some() {}
        let Some(part) = self.parts.front_mut() else { return Ok(0) };
        let count = part.reader().read(buffer)?;
        self.length -= count as u64;
        Ok(count)
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for ChunkBytes {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self> {
        let mut rest = self.clone();
        io::copy(&mut rest.by_ref().take(start), &mut io::sink())?;
        Ok(rest)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
