//! The data of the chunk that is a footer, made in parts, since it can be larger than all else in memory.

use std::io;

use super::codec::{Codec, Compressor};
use super::footer;
use super::layout::{self, ChunkHeader, SIMPLE};
use super::listing::Listing;
use crate::wire::put_varint;

/// What is given each part in turn.
type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// The two pieces of a simple chunk.
#[derive(Clone, Copy)]
enum Piece {
    Sizes,
    Values,
}

pub(super) struct FooterData<'a> {
    listing: &'a Listing,
    summary: Vec<u8>,
    /// What comes before the pieces.
    prefix: Vec<u8>,
    /// The pieces, unless they are stored as they are.
    compressed: Option<[Vec<u8>; 2]>,
    unpacked_size: usize,
}

impl<'a> FooterData<'a> {
    pub(super) fn new(listing: &'a Listing, codec: Codec, options: &str) -> io::Result<Self> {
        let summary = footer::summary(listing.chunks(), listing.records(), options);
        let mut data =
            Self { listing, summary, prefix: vec![codec.byte()], compressed: None, unpacked_size: 0 };
        data.unpacked_size = data.length_of(Piece::Values)?;
        let mut sizes_length = data.length_of(Piece::Sizes)?;
        if codec != Codec::None {
            let mut compressor = Compressor::new(codec)?;
            let sizes = data.compress(Piece::Sizes, sizes_length, &mut compressor)?;
            let values = data.compress(Piece::Values, data.unpacked_size, &mut compressor)?;
            sizes_length = sizes.len();
            data.compressed = Some([sizes, values]);
        }
        put_varint(&mut data.prefix, sizes_length as u64);
        Ok(data)
    }

    pub(super) fn header(&self) -> io::Result<ChunkHeader> {
        let mut hasher = layout::Hasher::default();
        let mut data_size = 0;
        self.for_each_part(&mut |part| {
            hasher.append(part);
            data_size += part.len() as u64;
            Ok(())
        })?;
        Ok(ChunkHeader {
            data_size,
            data_hash: hasher.finish(),
            kind: SIMPLE,
            records: 1 + self.listing.chunks(),
            unpacked_size: self.unpacked_size as u64,
        })
    }

    pub(super) fn for_each_part(&self, visit: Visit<'_>) -> io::Result<()> {
        visit(&self.prefix)?;
        if let Some(pieces) = &self.compressed {
            let mut parts = pieces.iter().flat_map(|piece| piece.chunks(layout::BLOCK as usize));
            return parts.try_for_each(visit);
        }
        self.spell(Piece::Sizes, visit)?;
        self.spell(Piece::Values, visit)
    }

    fn length_of(&self, piece: Piece) -> io::Result<usize> {
        let mut length = 0;
        self.spell(piece, &mut |part| {
            length += part.len();
            Ok(())
        })?;
        Ok(length)
    }

    /// A piece is compressed in one call, as those of all other chunks are.
    fn compress(&self, piece: Piece, length: usize, compressor: &mut Compressor) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(length);
        self.spell(piece, &mut |part| {
            content.extend_from_slice(part);
            Ok(())
        })?;
        let mut compressed = Vec::new();
        compressor.pack(&content, &mut compressed)?;
        Ok(compressed)
    }

    /// Gives `visit` the content of a piece, uncompressed.
    fn spell(&self, piece: Piece, visit: Visit<'_>) -> io::Result<()> {
        let mut part = Vec::new();
        match piece {
            Piece::Sizes => put_varint(&mut part, self.summary.len() as u64),
            Piece::Values => part.extend_from_slice(&self.summary),
        }
        visit(&part)?;
        self.listing.for_each_page(|entries| {
            part.clear();
            for entry in entries {
                match piece {
                    Piece::Sizes => put_varint(&mut part, entry.size() as u64),
                    Piece::Values => entry.put(&mut part),
                }
            }
            visit(&part)
        })
    }
}
