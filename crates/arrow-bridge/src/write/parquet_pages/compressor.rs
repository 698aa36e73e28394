//! Compresses pages. The parquet crate keeps its own codecs private.

use std::io::{self, Write};

use brotli::enc::BrotliEncoderParams;
use bytes::Bytes;
use flate2::write::GzEncoder;
use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};

/// Compresses the pages of any number of columns, one at a time.
#[derive(Default)]
pub(in crate::write) struct Compressor {
    /// Made when it is first needed, since that asks the processor what it can do, which is slow in a virtual machine.
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Compressor {
    pub(super) fn compress(&mut self, page: Vec<u8>, compression: Compression) -> Result<Bytes> {
        let compressed = match compression {
            Compression::UNCOMPRESSED => return Ok(page.into()),
            Compression::ZSTD(level) => {
                let zstd = self.zstd.get_or_insert_default();
                zstd.set_compression_level(level.compression_level())?;
                zstd.compress(&page)?
            }
            Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(&page).map_err(io::Error::from)?,
            Compression::LZ4_RAW => lz4_flex::block::compress(&page),
            Compression::GZIP(level) => {
                let mut encoder =
                    GzEncoder::new(Vec::new(), flate2::Compression::new(level.compression_level()));
                encoder.write_all(&page)?;
                encoder.finish()?
            }
            Compression::BROTLI(level) => {
                let settings =
                    BrotliEncoderParams { quality: level.compression_level() as i32, ..Default::default() };
                let mut compressed = Vec::new();
                brotli::BrotliCompress(&mut &*page, &mut compressed, &settings)?;
                compressed
            }
            other => return Err(ParquetError::NYI(format!("pages in {other:?}"))),
        };
        // Pages wait for their row group, so they keep no spare capacity.
        Ok(compressed.into_boxed_slice().into())
    }
}
