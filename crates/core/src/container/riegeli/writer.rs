//! Writes ArrayRecord files. [`Packer`]s compress chunks, on any threads, and one [`Writer`] lays them out.

use std::io::{self, Write};
use std::ops::Range;

use super::codec::{Codec, Compressor};
use super::footer::{self, Entry, POSTSCRIPT_RECORDS};
use super::footer_data::FooterData;
use super::layout::{self, BLOCK, BLOCK_HEADER, CHUNK_HEADER, ChunkHeader, PADDING, SIGNATURE, SIMPLE};
use super::listing::Listing;
use crate::wire::put_varint;

/// Chunks that are ready to be written anywhere in a file.
#[derive(Default)]
pub struct Packed {
    /// The header and the data of each, end to end.
    content: Vec<u8>,
    headers: Vec<ChunkHeader>,
}

impl Packed {
    /// Makes a chunk of the data that `fill` appends.
    fn add(
        &mut self,
        kind: u8,
        records: u64,
        unpacked_size: u64,
        fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let start = self.content.len();
        self.content.resize(start + CHUNK_HEADER, 0);
        fill(&mut self.content)?;
        let (place, data) = self.content[start..].split_at_mut(CHUNK_HEADER);
        let header = ChunkHeader::of(kind, data, records, unpacked_size);
        place.copy_from_slice(&header.to_bytes());
        self.headers.push(header);
        Ok(())
    }
}

/// The records of one chunk.
#[derive(Default)]
struct Group {
    records: u64,
    sizes: Vec<u8>,
    values: Vec<u8>,
}

impl Group {
    fn count_in(&mut self, record: &[u8]) {
        self.records += 1;
        put_varint(&mut self.sizes, record.len() as u64);
    }

    fn clear(&mut self) {
        self.records = 0;
        self.sizes.clear();
        self.values.clear();
    }
}

/// Makes simple chunks of records.
pub struct Packer {
    codec: Codec,
    compressor: Compressor,
    group: Group,
    sizes_piece: Vec<u8>,
    packed: Packed,
}

impl Packer {
    /// A packer with no records.
    pub fn new(codec: Codec) -> io::Result<Self> {
        Ok(Self {
            codec,
            compressor: Compressor::new(codec)?,
            group: Default::default(),
            sizes_piece: Default::default(),
            packed: Default::default(),
        })
    }

    /// Makes room for chunks of so many bytes.
    pub fn reserve(&mut self, bytes: usize) {
        self.packed.content.reserve(bytes);
    }

    /// Adds a record, and ends the chunk if it then has `group_size`.
    pub fn push(&mut self, record: &[u8], group_size: u64) -> io::Result<()> {
        self.group.count_in(record);
        if group_size == 1 && self.group.records == 1 {
            return self.end_chunk(Some(record));
        }
        self.group.values.extend_from_slice(record);
        if self.group.records >= group_size { self.end_chunk(None) } else { Ok(()) }
    }

    /// The chunks since the last call. The last may be short, which only the last of a file can afford:
    /// Google's reader finds a record's chunk by division.
    pub fn take(&mut self) -> io::Result<Packed> {
        if self.group.records > 0 {
            self.end_chunk(None)?;
        }
        Ok(std::mem::take(&mut self.packed))
    }

    /// A chunk's `only_record` is packed from where it is, and not copied to the group.
    fn end_chunk(&mut self, only_record: Option<&[u8]>) -> io::Result<()> {
        let Self { codec, compressor, group, sizes_piece, packed } = self;
        sizes_piece.clear();
        compressor.pack(&group.sizes, sizes_piece)?;
        let values = only_record.unwrap_or(&group.values);
        packed.add(SIMPLE, group.records, values.len() as u64, |data| {
            data.push(codec.byte());
            put_varint(data, sizes_piece.len() as u64);
            data.extend_from_slice(sizes_piece);
            compressor.pack(values, data)
        })?;
        group.clear();
        Ok(())
    }
}

/// Writes chunks to a stream, with one write for each [`Packed`].
pub struct Writer<W> {
    sink: W,
    offset: u64,
    laid_out: Vec<u8>,
    listing: Listing,
}

impl<W: Write> Writer<W> {
    /// Starts a file. It is plain Riegeli until it gets a [footer](Self::write_footer).
    pub fn new(sink: W) -> io::Result<Self> {
        let mut writer = Self { sink, offset: 0, laid_out: Vec::new(), listing: Listing::default() };
        writer.put_zeros(SIGNATURE, 0).map(|()| writer)
    }

    /// Appends chunks of records.
    pub fn write(&mut self, packed: &Packed) -> io::Result<()> {
        let mut start = self.offset;
        for header in &packed.headers {
            self.listing.push(Entry {
                start,
                unpacked_size: header.unpacked_size,
                records: header.records,
            })?;
            start = header.end(start);
        }
        self.put(packed)
    }

    /// Ends an ArrayRecord file, whose chunks were packed with these settings.
    pub fn write_footer(&mut self, codec: Codec, group_size: u64) -> io::Result<()> {
        // Python's data source looks for the group size with the comma after it.
        let options =
            format!("group_size:{group_size},transpose:false,pad_to_block_boundary:false,{}", codec.option());
        let footer_start = self.offset;
        let listing = std::mem::take(&mut self.listing);
        let data = FooterData::new(&listing, codec, &options)?;
        let header = data.header()?;
        let chunk = footer_start..header.end(footer_start);
        self.lay_out(&chunk, &header.to_bytes());
        data.for_each_part(&mut |part| {
            self.lay_out(&chunk, part);
            self.write_laid_out()
        })?;
        self.fill(&chunk);
        self.pad()?;

        let record = footer::postscript(footer_start);
        let mut postscript = Packer::new(Codec::None)?;
        for _ in 0..POSTSCRIPT_RECORDS {
            postscript.push(&record, POSTSCRIPT_RECORDS as u64)?;
        }
        self.put(&postscript.take()?)?;
        self.pad()
    }

    /// The stream, which is not flushed.
    pub fn into_inner(self) -> W {
        self.sink
    }

    /// Fills the block, or the next one too if there is no room for a header.
    fn pad(&mut self) -> io::Result<()> {
        if self.offset.is_multiple_of(BLOCK) {
            return Ok(());
        }
        let end = (self.offset + CHUNK_HEADER as u64).next_multiple_of(BLOCK);
        self.put_zeros(PADDING, layout::content_between(self.offset, end) as usize - CHUNK_HEADER)
    }

    fn put_zeros(&mut self, kind: u8, count: usize) -> io::Result<()> {
        let mut packed = Packed::default();
        packed.add(kind, 0, 0, |data| data.write_all(&vec![0; count]))?;
        self.put(&packed)
    }

    /// Writes chunks with the block headers that fall into them, and their filler.
    fn put(&mut self, packed: &Packed) -> io::Result<()> {
        let mut rest = &packed.content[..];
        for header in &packed.headers {
            let chunk = self.offset..header.end(self.offset);
            let content;
            (content, rest) = rest.split_at(CHUNK_HEADER + header.data_size as usize);
            self.lay_out(&chunk, content);
            self.fill(&chunk);
        }
        self.write_laid_out()
    }

    /// Adds the next bytes of `chunk`.
    fn lay_out(&mut self, chunk: &Range<u64>, mut content: &[u8]) {
        while !content.is_empty() {
            let part;
            (part, content) = content.split_at(self.room_in_block(chunk).min(content.len()));
            self.laid_out.extend_from_slice(part);
            self.offset += part.len() as u64;
        }
    }

    /// Adds zeros up to the end of `chunk`.
    fn fill(&mut self, chunk: &Range<u64>) {
        while self.offset < chunk.end {
            let room = self.room_in_block(chunk);
            self.laid_out.resize(self.laid_out.len() + room, 0);
            self.offset += room as u64;
        }
    }

    /// How many bytes of `chunk` fit before the next block. A block that starts here gets its header first.
    fn room_in_block(&mut self, chunk: &Range<u64>) -> usize {
        if self.offset.is_multiple_of(BLOCK) {
            self.laid_out.extend(layout::block_header(self.offset, chunk));
            self.offset += BLOCK_HEADER as u64;
        }
        (chunk.end.min(self.offset.next_multiple_of(BLOCK)) - self.offset) as usize
    }

    fn write_laid_out(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.laid_out)?;
        self.laid_out.clear();
        Ok(())
    }
}
