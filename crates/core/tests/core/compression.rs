use std::io::Write;

use flate2::write::{GzEncoder, ZlibEncoder};
use tfarrow_core::{Compression, Damage, Decompressor};

use crate::{file_of, hex, read_intact, read_skipping, trickle};

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn sized(size: usize, bytes: &[u8]) -> Vec<u8> {
    [&(size as u32).to_be_bytes(), bytes].concat()
}

fn snappy_chunk(bytes: &[u8]) -> Vec<u8> {
    let chunk = snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    sized(chunk.len(), &chunk)
}

fn lz4_chunk(bytes: &[u8]) -> Vec<u8> {
    let chunk = lz4_flex::compress(bytes);
    sized(chunk.len(), &chunk)
}

fn hadoop_block(bytes: &[u8], chunk: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    sized(bytes.len(), &bytes.chunks(40).flat_map(chunk).collect::<Vec<_>>())
}

type Compress = fn(&[u8]) -> Vec<u8>;

const CODECS: [(Compression, Compress); 7] = [
    (Compression::Gzip, gzip),
    (Compression::Zlib, zlib),
    (Compression::Zstd, |bytes| zstd::encode_all(bytes, 1).unwrap()),
    (Compression::Bzip2, bzip2),
    (Compression::Snappy, snappy_chunk),
    (Compression::HadoopSnappy, |bytes| hadoop_block(bytes, snappy_chunk)),
    (Compression::HadoopLz4, |bytes| hadoop_block(bytes, lz4_chunk)),
];

fn payloads() -> Vec<Vec<u8>> {
    (0..9).map(|n| vec![n; 7 * usize::from(n)]).collect()
}

#[test]
fn every_codec_is_found_and_read_in_members_that_ignore_record_borders() {
    for (codec, compress) in CODECS {
        let file: Vec<u8> = file_of(payloads()).chunks(101).flat_map(compress).collect();
        assert_eq!(Decompressor::new(file.as_slice()).unwrap().compression(), codec);
        for step in [1, 5, 4096] {
            assert_eq!(read_intact(trickle(&file, step)), payloads(), "{codec}");
        }
    }
}

#[test]
fn reads_the_snappy_that_tensorflow_writes() {
    let file = hex("0000001c 4e040a00090144aea3bf3a30313233343536373839f03abfafce1a00");
    assert_eq!(read_intact(file.as_slice()), [b"0123456789"; 3]);
}

#[test]
fn compressed_nothing_holds_no_records() {
    for file in
        [gzip(b""), zlib(b""), bzip2(b""), zstd::encode_all(&b""[..], 1).unwrap(), vec![0; 4], Vec::new()]
    {
        assert_eq!(read_intact(file.as_slice()), [[0; 0]; 0]);
    }
}

#[test]
fn a_plain_file_that_starts_like_a_compressed_one_is_plain() {
    for (length, start) in [(376, "7801"), (40_056, "789c"), (559_903, "1f8b0800")] {
        let file = file_of([vec![7; length]]);
        assert!(file.starts_with(&hex(start)));
        assert_eq!(read_intact(file.as_slice()), [vec![7; length]]);
    }
}

#[test]
fn a_cut_at_any_byte_of_a_compressed_file_is_reported() {
    for (codec, compress) in CODECS {
        let file = compress(&file_of(payloads()));
        for cut in 1..file.len() {
            let (read, damage) = read_skipping(&file[..cut]);
            assert!(!damage.is_empty(), "{codec} cut at {cut}");
            assert!(read.iter().all(|payload| payloads().contains(payload)), "{codec} cut at {cut}");
        }
    }
}

#[test]
fn junk_after_gzip_is_reported_once_all_records_are_read() {
    let (read, damage) = read_skipping([gzip(&file_of(payloads())), vec![0; 20]].concat().as_slice());
    assert_eq!(read, payloads());
    assert!(matches!(damage[..], [(_, Damage::Compression(_))]));
}

#[test]
fn endless_zeros_are_no_compression() {
    assert_eq!(Decompressor::new(std::io::repeat(0)).unwrap().compression(), Compression::None);
}
