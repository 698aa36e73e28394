//! Our own encoder of Parquet pages, for flat columns and lists of numbers or repeating strings.
//!
//! The parquet crate takes each value through one general path. This works on whole runs, and writes the
//! same ordinary pages: version 1, a dictionary while it is small, and plain values after that.
//!
//! It also takes dictionary columns. Readers get their categories from the dictionary page, where the crate
//! would list them in the order in which they occur.

mod categories;
mod chunk_bytes;
mod compressor;
mod hybrid;
mod levels;
mod values;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type};
use parquet::column::page::{CompressedPage, Page};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::Length;
use parquet::schema::types::ColumnDescPtr;

use self::categories::HeldRows;
pub(super) use self::chunk_bytes::ChunkBytes;
pub(super) use self::compressor::Compressor;
use self::levels::{ItemRows, Levels};
use self::values::{PageValues, Values};
use crate::dictionaries;

/// A page ends once its values would take this much in the plain encoding. A dictionary ends there too.
const PAGE_BYTES: usize = 1 << 20;
/// The dictionary of a dictionary column ends only here. Each row group repeats it, so it must be a small part of one.
const CATEGORY_BYTES: usize = 8 << 20;

/// The pages of one column in one row group.
pub(super) struct ChunkEncoder {
    column: ColumnDescPtr,
    field: FieldRef,
    compression: Compression,
    most_page_rows: usize,
    most_dictionary_bytes: usize,
    values: Box<dyn Values>,
    /// Of a dictionary column: the latest rows, which are not yet encoded.
    held: Option<HeldRows>,
    levels: Levels,
    page: PageValues,
    filled: Filled,
    /// The positions of the values among the rows that are being added. Kept for its capacity.
    valid: Vec<Range<usize>>,
    /// The pages that have ended, each with its number of rows. They wait for the dictionary, which comes first.
    ended: Vec<(CompressedPage, usize)>,
    ended_bytes: usize,
    nulls: u64,
    /// `None` for a column that has no statistics.
    page_index: Option<ColumnIndexBuilder>,
}

/// What the open page holds.
#[derive(Default)]
struct Filled {
    rows: usize,
    values: usize,
    plain_bytes: usize,
}

fn item_of(list: &DataType) -> Option<&FieldRef> {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

impl ChunkEncoder {
    /// `None` if `field` is left to the parquet crate. `column` is its first.
    pub(super) fn new(
        field: &FieldRef,
        column: &ColumnDescPtr,
        properties: &WriterProperties,
    ) -> Option<Self> {
        let item = item_of(field.data_type());
        let empty = item.map(|_| field.is_nullable().into());
        let path = column.path();
        let compression = properties.compression(column.path());
        let has_categories = matches!(item.unwrap_or(field).data_type(), DataType::Dictionary(..));
        // The settings name another encoding where the crate's dictionary would be slow. Ours is not.
        let has_dictionary =
            has_categories || properties.dictionary_enabled(path) || properties.encoding(path).is_some();
        let has_statistics = properties.statistics_enabled(path) != EnabledStatistics::None;
        // Distinct strings are only copied, which the crate does as fast.
        let is_ours = cfg!(target_endian = "little")
            && (has_categories || matches!(compression, Compression::UNCOMPRESSED | Compression::ZSTD(_)))
            && (has_dictionary || column.physical_type() != Type::BYTE_ARRAY);
        Some(Self {
            values: values::for_type(item.unwrap_or(field).data_type(), has_statistics)
                .filter(|_| is_ours)?,
            column: column.clone(),
            field: field.clone(),
            compression,
            most_page_rows: properties.data_page_row_count_limit(),
            most_dictionary_bytes: if has_categories { CATEGORY_BYTES } else { PAGE_BYTES },
            held: None,
            levels: Levels::new(column.max_def_level() as u8, empty),
            page: if has_dictionary {
                PageValues::Indices(Vec::new())
            } else {
                PageValues::Plain(Vec::new())
            },
            filled: Filled::default(),
            valid: Vec::new(),
            ended: Vec::new(),
            ended_bytes: 0,
            nulls: 0,
            page_index: has_statistics.then(|| ColumnIndexBuilder::new(column.physical_type())),
        })
    }

    /// About how large the chunk is so far.
    pub(super) fn size(&self) -> usize {
        let open_bytes = self.filled.plain_bytes + self.held.as_ref().map_or(0, |held| held.key_bytes);
        self.ended_bytes + self.levels.size() + open_bytes + self.values.dictionary().0.len()
    }

    pub(super) fn write(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<()> {
        let items = ItemRows::of(array).items;
        let Some(keyed) = items.as_any_dictionary_opt().filter(|_| values::is_string(items.data_type()))
        else {
            self.encode_held(compressor)?;
            return self.encode(array, compressor);
        };
        if self.held.as_ref().is_some_and(|held| !held.has(keyed.values())) {
            self.encode_held(compressor)?;
        }
        let leaf = item_of(self.field.data_type()).unwrap_or(&self.field);
        let is_ordered = leaf.dict_is_ordered() == Some(true);
        self.held.get_or_insert_with(|| HeldRows::new(keyed.values(), is_ordered)).push(&self.field, array)
    }

    /// Puts the categories of the held rows in the dictionary, and then encodes their plain values.
    fn encode_held(&mut self, compressor: &mut Compressor) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        self.values.declare(&held.kept_categories()?, self.most_dictionary_bytes);
        for array in held.arrays {
            let plain = dictionaries::unpack(ItemRows::of(&array).items.data_type());
            let plain = match item_of(array.data_type()) {
                Some(item) => DataType::LargeList(Arc::new(item.as_ref().clone().with_data_type(plain))),
                None => plain,
            };
            self.encode(&cast(&array, &plain)?, compressor)?;
        }
        Ok(())
    }

    fn encode(&mut self, array: &ArrayRef, compressor: &mut Compressor) -> Result<()> {
        let rows = ItemRows::of(array);
        let mut start = 0;
        if !self.can_hold(array, rows.items) {
            let column = self.field.name();
            return Err(ParquetError::ArrowError(format!(
                "a batch's column {column:?} does not fit the file's schema"
            )));
        }
        while start < array.len() {
            // A page has whole rows, and at least one.
            let mut count = (array.len() - start).min(self.most_page_rows - self.filled.rows);
            let size_of = |count| self.values.plain_size(rows.items, rows.items_of(start..start + count));
            while count > 1 && size_of(count) > PAGE_BYTES / 4 {
                count /= 2;
            }
            self.filled.plain_bytes += size_of(count);
            self.filled.rows += count;
            self.valid.clear();
            self.levels.push(&rows, start..start + count, &mut self.valid);
            self.values.push(rows.items, &self.valid, &mut self.page);
            self.filled.values += self.valid.iter().map(Range::len).sum::<usize>();
            start += count;
            if self.filled.rows == self.most_page_rows || self.filled.plain_bytes >= PAGE_BYTES {
                self.end_page(compressor)?;
            }
        }
        Ok(())
    }

    /// A batch may declare other nullability or offsets than the file does, if its values fit.
    fn can_hold(&self, array: &ArrayRef, items: &ArrayRef) -> bool {
        let ours = item_of(self.field.data_type());
        let theirs = item_of(array.data_type());
        let types = [ours.unwrap_or(&self.field).data_type(), items.data_type()];
        let has_null_items = theirs.is_some_and(|item| item.is_nullable()) && items.null_count() > 0;
        ours.is_some() == theirs.is_some()
            && (types[0] == types[1] || types.into_iter().all(values::is_string))
            && (self.field.is_nullable() || array.null_count() == 0)
            && (ours.is_some_and(|item| item.is_nullable()) || !has_null_items)
    }

    fn end_page(&mut self, compressor: &mut Compressor) -> Result<()> {
        let Filled { rows, values, .. } = std::mem::take(&mut self.filled);
        let levels = self.levels.len();
        let mut bytes = Vec::new();
        let (dictionary, entries) = self.values.dictionary();
        self.levels.drain_into(&mut bytes);
        let encoding = match &mut self.page {
            PageValues::Plain(plain) => {
                bytes.append(plain);
                Encoding::PLAIN
            }
            PageValues::Indices(indices) => {
                let width = hybrid::width_for(entries.saturating_sub(1) as u32);
                bytes.push(width as u8);
                hybrid::encode(indices, width, &mut bytes);
                indices.clear();
                if dictionary.len() >= self.most_dictionary_bytes {
                    self.page = PageValues::Plain(Vec::new());
                }
                Encoding::RLE_DICTIONARY
            }
        };
        let nulls = levels - values;
        self.nulls += nulls as u64;
        if let Some(index) = &mut self.page_index {
            match self.values.end_page() {
                Some(bounds) if bounds.are_short() => {
                    index.append(false, bounds.least, bounds.greatest, nulls as i64)
                }
                None if values == 0 => index.append(true, Vec::new(), Vec::new(), nulls as i64),
                // An index needs the bounds of every page that has values.
                _ => index.to_invalid(),
            }
        }
        let size = bytes.len();
        let num_values = self.fitting(levels)?;
        let page = Page::DataPage {
            buf: self.compress(bytes, compressor)?,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.ended_bytes += page.buffer().len();
        self.ended.push((CompressedPage::new(page, size), rows));
        Ok(())
    }

    /// A page's header has signed numbers of 32 bits.
    fn fitting(&self, count: usize) -> Result<u32> {
        let too_large = |_| {
            ParquetError::General(format!("a row of column {} is too large for a page", self.column.path()))
        };
        i32::try_from(count).map(|count| count as u32).map_err(too_large)
    }

    fn compress(&self, bytes: Vec<u8>, compressor: &mut Compressor) -> Result<Bytes> {
        self.fitting(bytes.len())?;
        let compressed = compressor.compress(bytes, self.compression)?;
        self.fitting(compressed.len())?;
        Ok(compressed)
    }

    /// The chunk's bytes, and what the file's metadata says of it.
    pub(super) fn close(mut self, compressor: &mut Compressor) -> Result<(ChunkBytes, ColumnCloseResult)> {
        self.encode_held(compressor)?;
        if self.filled.rows > 0 || self.ended.is_empty() {
            self.end_page(compressor)?;
        }
        let has_dictionary = self.ended[0].0.encoding() == Encoding::RLE_DICTIONARY;
        let (dictionary, entries) = self.values.dictionary();
        let mut pages = Vec::new();
        if has_dictionary {
            let buf = self.compress(dictionary.to_vec(), compressor)?;
            let num_values = self.fitting(entries)?;
            let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            pages.push((CompressedPage::new(page, dictionary.len()), 0));
        }
        pages.append(&mut self.ended);

        let mut bytes = ChunkBytes::default();
        let mut offsets = OffsetIndexBuilder::new();
        let mut rows = 0;
        let mut levels = 0;
        let mut uncompressed = 0;
        let mut first_data = None;
        let mut kinds: Vec<PageEncodingStats> = Vec::new();
        for (page, page_rows) in pages {
            let page_type = page.page_type();
            let encoding = page.encoding();
            match kinds.last_mut() {
                Some(last) if (last.page_type, last.encoding) == (page_type, encoding) => last.count += 1,
                _ => kinds.push(PageEncodingStats { page_type, encoding, count: 1 }),
            }
            let written = bytes.push(page)?;
            uncompressed += written.uncompressed_size;
            if page_type == PageType::DATA_PAGE {
                first_data.get_or_insert(written.offset);
                offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
                offsets.append_row_count(page_rows as i64);
                rows += page_rows;
                levels += i64::from(written.num_values);
            }
        }
        let mut metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.compression)
            .set_encodings(kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(kinds)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_num_values(levels)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(first_data.unwrap_or_default() as i64)
            .set_unencoded_byte_array_data_bytes(self.values.total_length());
        if self.page_index.is_some() {
            metadata = metadata.set_statistics(self.values.statistics(self.nulls));
        }
        let closed = ColumnCloseResult {
            bytes_written: bytes.len(),
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: self
                .page_index
                .filter(ColumnIndexBuilder::valid)
                .map(ColumnIndexBuilder::build)
                .transpose()?,
            offset_index: Some(offsets.build()),
        };
        Ok((bytes, closed))
    }
}
