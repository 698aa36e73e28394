//! The four codecs of a chunk's *pieces*, which are compressed apart from each other.

use std::io::{self, Read};

use brotli::enc::BrotliEncoderParams;

use super::{malformed, take_size};
use crate::Damage;
use crate::wire::put_varint;

const BROTLI_LEVEL: i32 = 6;
/// No element of Snappy gives more than 64 bytes for its three.
const MOST_SNAPPY_RATIO: usize = 22;

/// How chunks are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None,
    /// With Brotli.
    Brotli,
    /// With Zstandard, at this level when it is written.
    Zstd(i32),
    /// With raw Snappy.
    Snappy,
}

impl Default for Codec {
    /// That of ArrayRecord's own writer.
    fn default() -> Self {
        Self::Zstd(3)
    }
}

impl Codec {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::None, Self::Brotli, Self::default(), Self::Snappy]
            .into_iter()
            .find(|codec| codec.byte() == byte)
    }

    pub(super) fn byte(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Brotli => b'b',
            Self::Zstd(_) => b'z',
            Self::Snappy => b's',
        }
    }

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Brotli => "brotli",
            Self::Zstd(_) => "zstd",
            Self::Snappy => "snappy",
        }
    }

    /// As ArrayRecord's writer options spell it.
    pub(super) fn option(self) -> String {
        match self {
            Self::None => "uncompressed".to_owned(),
            Self::Brotli => format!("brotli:{BROTLI_LEVEL}"),
            Self::Zstd(level) => format!("zstd:{level}"),
            Self::Snappy => "snappy".to_owned(),
        }
    }
}

/// Unpacks pieces. It keeps Zstandard's context, which takes longer to make than a small piece does to unpack.
#[derive(Default)]
pub(super) struct Unpacker {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Unpacker {
    /// Puts the content of `piece` in `out`, unless it claims more than `most` bytes.
    pub(super) fn unpack(
        &mut self,
        codec: Codec,
        mut piece: &[u8],
        most: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), Damage> {
        let size = if codec == Codec::None { piece.len() } else { take_size(&mut piece)? };
        if size as u64 > most {
            return Err(malformed("a piece claims more bytes than its chunk can have"));
        }
        out.clear();
        match self.decompress(codec, piece, size, out) {
            Ok(()) if out.len() == size => Ok(()),
            Ok(()) => Err(malformed("a piece does not have the size that it claims")),
            Err(error) => Err(malformed(&format!("its {} data is corrupt ({error})", codec.name()))),
        }
    }

    /// No memory is touched for bytes that `piece` only claims.
    fn decompress(&mut self, codec: Codec, piece: &[u8], size: usize, out: &mut Vec<u8>) -> io::Result<()> {
        match codec {
            Codec::None => out.extend_from_slice(piece),
            Codec::Brotli => {
                brotli::Decompressor::new(piece, 4096).take(size as u64 + 1).read_to_end(out)?;
            }
            Codec::Zstd(_) => {
                out.try_reserve(size)?;
                self.zstd.get_or_insert_default().decompress_to_buffer(piece, out)?;
            }
            Codec::Snappy => {
                out.resize(size.min(MOST_SNAPPY_RATIO * piece.len()), 0);
                let length = snap::raw::Decoder::new().decompress(piece, out)?;
                out.truncate(length);
            }
        }
        Ok(())
    }
}

/// Packs pieces in one codec.
pub(super) enum Compressor {
    None,
    Brotli,
    Zstd(zstd::bulk::Compressor<'static>),
    Snappy(Box<snap::raw::Encoder>),
}

impl Compressor {
    pub(super) fn new(codec: Codec) -> io::Result<Self> {
        Ok(match codec {
            Codec::None => Self::None,
            Codec::Brotli => Self::Brotli,
            Codec::Zstd(level) => Self::Zstd(zstd::bulk::Compressor::new(level)?),
            Codec::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new())),
        })
    }

    /// Appends `content` to `out` as a piece.
    pub(super) fn pack(&mut self, content: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        if !matches!(self, Self::None) {
            put_varint(out, content.len() as u64);
        }
        let start = out.len();
        match self {
            Self::None => out.extend_from_slice(content),
            Self::Brotli => {
                // The encoder clears tables as large as its window, for each piece.
                let lgwin = (content.len().max(1).ilog2() as i32 + 1).clamp(10, 22);
                let settings = BrotliEncoderParams {
                    quality: BROTLI_LEVEL,
                    lgwin,
                    size_hint: content.len(),
                    ..Default::default()
                };
                brotli::BrotliCompress(&mut &*content, out, &settings)?;
            }
            Self::Zstd(zstd) => {
                out.reserve(zstd::zstd_safe::compress_bound(content.len()));
                let mut end = io::Cursor::new(out);
                end.set_position(start as u64);
                zstd.compress_to_buffer(content, &mut end)?;
            }
            Self::Snappy(snappy) => {
                out.resize(start + snap::raw::max_compress_len(content.len()), 0);
                let length = snappy.compress(content, &mut out[start..])?;
                out.truncate(start + length);
            }
        }
        Ok(())
    }
}
