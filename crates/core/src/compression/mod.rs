//! Finds a stream's compression from its content, and undoes it.

mod blocks;
mod deflate;

use std::fmt;
use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use crate::foreign;
use crate::frame::{self, HEADER};
use blocks::Blocks;
use deflate::Inflater;

const INPUT_BUFFER: usize = 64 << 10;
/// Zeros are empty blocks to Hadoop's codecs. A stream that starts with this many is taken for none of theirs.
const MOST_LEADING_ZEROS: usize = 256 << 10;

/// How a record stream is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// One or more gzip members.
    Gzip,
    /// One or more zlib streams, which Hadoop calls `.deflate`.
    Zlib,
    /// Zstandard frames.
    Zstd,
    /// One or more bzip2 streams.
    Bzip2,
    /// TensorFlow's blocks of raw Snappy.
    Snappy,
    /// Hadoop's blocks of raw Snappy.
    HadoopSnappy,
    /// Hadoop's blocks of raw LZ4.
    HadoopLz4,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Snappy => "snappy",
            Self::HadoopSnappy => "hadoop-snappy",
            Self::HadoopLz4 => "hadoop-lz4",
        })
    }
}

/// A fault of the compressed bytes, as opposed to one of the source that delivers them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct CodecFailure(pub(crate) String);

/// Marks the source's own errors on their way through a codec.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct SourceFailure(io::Error);

struct Marked<R>(R);

impl<R: Read> Read for Marked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::new(error.kind(), SourceFailure(error)))
    }
}

type Replayed<R> = Chain<Cursor<Vec<u8>>, R>;

/// The uncompressed bytes of a TFRecord file, whatever its compression.
///
/// A stream that is neither records nor compressed passes through unchanged.
pub struct Decompressor<R> {
    compression: Compression,
    stream: Stream<R>,
}

enum Stream<R> {
    Plain(Replayed<R>),
    Compressed(Box<Codec<BufReader<Marked<Replayed<R>>>>>),
}

impl<R: Read> Decompressor<R> {
    /// Reads the start of `source` to find its compression.
    pub fn new(source: R) -> io::Result<Self> {
        let mut probe = Probe { source, seen: Vec::new(), at: 0 };
        let compression = detect(&mut probe)?;
        let replayed = Cursor::new(probe.seen).chain(probe.source);
        let stream = match compression {
            Compression::None => Stream::Plain(replayed),
            _ => {
                let input = BufReader::with_capacity(INPUT_BUFFER, Marked(replayed));
                Stream::Compressed(Box::new(Codec::new(compression, input)?))
            }
        };
        Ok(Self { compression, stream })
    }

    /// The compression that was found.
    pub fn compression(&self) -> Compression {
        self.compression
    }
}

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let codec = match &mut self.stream {
            Stream::Plain(source) => return source.read(buffer),
            Stream::Compressed(codec) => codec,
        };
        codec.read(buffer).map_err(|error| match error.downcast() {
            Ok(SourceFailure(error)) => error,
            Err(error) => {
                let cause = match error.kind() {
                    io::ErrorKind::UnexpectedEof => format!("the {} stream is truncated", self.compression),
                    _ => format!("the {} stream is corrupt ({error})", self.compression),
                };
                io::Error::new(io::ErrorKind::InvalidData, CodecFailure(cause))
            }
        })
    }
}

impl<R> fmt::Debug for Decompressor<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").field("compression", &self.compression).finish_non_exhaustive()
    }
}

enum Codec<B> {
    Plain(B),
    Deflate(Inflater<B>),
    Zstd(zstd::Decoder<'static, B>),
    Bzip2(bzip2::bufread::MultiBzDecoder<B>),
    Blocks(Blocks<B>),
}

impl<B: BufRead> Codec<B> {
    fn new(compression: Compression, input: B) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::Plain(input),
            Compression::Gzip => Self::Deflate(Inflater::gzip(input)),
            Compression::Zlib => Self::Deflate(Inflater::zlib(input)),
            Compression::Zstd => Self::Zstd(zstd::Decoder::with_buffer(input)?),
            Compression::Bzip2 => Self::Bzip2(bzip2::bufread::MultiBzDecoder::new(input)),
            Compression::Snappy => Self::Blocks(Blocks::new(blocks::Layout::Snappy, input)),
            Compression::HadoopSnappy => Self::Blocks(Blocks::new(blocks::Layout::HadoopSnappy, input)),
            Compression::HadoopLz4 => Self::Blocks(Blocks::new(blocks::Layout::HadoopLz4, input)),
        })
    }
}

impl<B: BufRead> Read for Codec<B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(codec) => codec.read(buffer),
            Self::Deflate(codec) => codec.read(buffer),
            Self::Zstd(codec) => codec.read(buffer),
            Self::Bzip2(codec) => codec.read(buffer),
            Self::Blocks(codec) => codec.read(buffer),
        }
    }
}

/// Keeps what it reads, so that the start of a stream can be tried several ways.
struct Probe<R> {
    source: R,
    seen: Vec<u8>,
    at: usize,
}

impl<R: Read> Read for Probe<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = (&self.seen[self.at..]).read(buffer)?;
        if count == 0 {
            count = self.source.read(buffer)?;
            self.seen.extend_from_slice(&buffer[..count]);
        }
        self.at += count;
        Ok(count)
    }
}

fn detect<R: Read>(probe: &mut Probe<R>) -> io::Result<Compression> {
    let mut head = Vec::with_capacity(HEADER);
    probe.take(HEADER as u64).read_to_end(&mut head)?;
    // A plain file whose first record has 376 bytes starts with a valid zlib header,
    // so the record checksum is tested before any magic number.
    if head.is_empty() || frame::checked_length(&head).is_some() || head.starts_with(foreign::RIEGELI) {
        return Ok(Compression::None);
    }
    match head.as_slice() {
        [0x1f, 0x8b, 0x08, ..] => return Ok(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => return Ok(Compression::Zstd),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => return Ok(Compression::Bzip2),
        // What Hadoop's block codecs write for no records.
        [0, 0, 0, 0] => return Ok(Compression::HadoopSnappy),
        zeros if zeros == [0; HEADER] => {
            probe.take((MOST_LEADING_ZEROS - HEADER) as u64).read_to_end(&mut head)?;
            if head.len() == MOST_LEADING_ZEROS && head.iter().all(|byte| *byte == 0) {
                return Ok(Compression::None);
            }
        }
        _ => {}
    }
    // These have weak magic numbers or none, so each has to produce a record header.
    for codec in [Compression::Zlib, Compression::Snappy, Compression::HadoopSnappy, Compression::HadoopLz4] {
        probe.at = 0;
        let mut plain = Vec::with_capacity(HEADER);
        let outcome = Codec::new(codec, BufReader::new(Marked(&mut *probe)))?
            .take(HEADER as u64)
            .read_to_end(&mut plain);
        // zlib ends with a checksum, so a stream that is whole is zlib even with no record in it.
        let is_whole_zlib = codec == Compression::Zlib && outcome.is_ok() && plain.len() < HEADER;
        if is_whole_zlib || frame::checked_length(&plain).is_some() {
            return Ok(codec);
        }
        if let Err(Ok(SourceFailure(error))) = outcome.map_err(io::Error::downcast) {
            return Err(error);
        }
    }
    Ok(Compression::None)
}
