//! A Parquet file for a query engine's own reader, which chooses what to fetch and decodes it.
//!
//! The engine gets the footer and the pages only once they have passed the checks of our own reader,
//! and hands its batches back to be fitted to the table's schema.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{Field, SchemaRef};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use tfarrow_bridge::periods;

use super::parquet::{VALUES_WITHOUT_ROWS, WRONG_ROW_COUNT, batch_rows, metadata};
use super::{by_name, int96, pages, positions_among, sizes, slices, statistics, thrift};
use crate::source::untrusted::{INCONSISTENT, contain, of_arrow, of_parquet, undecodable};
use crate::source::{Origin, Table};
use crate::store::InputFile;
use crate::{Error, Result};

/// An engine holds the wanted columns of a whole row group. Our own reader holds a page of each.
const MOST_HELD_BYTES: u64 = 160 << 20;

/// One file of a table, with its footer read.
#[derive(Debug)]
pub struct ParquetFile {
    table: Arc<Table>,
    /// Its position among the table's files.
    position: usize,
    /// The table's file, or its inflated copy if a server has compressed it.
    content: Arc<InputFile>,
    metadata: ArrowReaderMetadata,
    /// The wanted columns of the table, and their schema.
    columns: Vec<usize>,
    schema: SchemaRef,
    /// Those of them that are not from the file's path.
    stored_schema: SchemaRef,
    /// The wanted column chunks, in the order of the file.
    chunks: Vec<ChunkPlace>,
}

#[derive(Debug)]
struct ChunkPlace {
    range: Range<u64>,
    group: usize,
    leaf: usize,
}

/// Checked pages of one row group.
#[derive(Debug)]
pub struct FetchedPages {
    /// The bytes of each range that was asked for.
    pub parts: Vec<Bytes>,
    /// The number of their row group.
    pub group: usize,
    /// How many rows make a batch of a good size, by the pages with the largest values.
    pub batch_rows: usize,
}

impl ParquetFile {
    /// `None` for a file whose `columns` only our own reader can read rightly, or in little memory.
    pub fn open(table: &Arc<Table>, position: usize, columns: &[usize]) -> Result<Option<Self>> {
        let file = &table.files[position];
        // A small object is fetched whole and ahead, which no index improves on.
        if file.is_fetched_whole() {
            return Ok(None);
        }
        let open = |content: &Arc<InputFile>| contain(|| Self::of_content(table, position, content, columns));
        file.with_content_decoded(&table.monitor, open).map_err(|error| error.in_file(file.name()))
    }

    fn of_content(
        table: &Arc<Table>,
        position: usize,
        content: &Arc<InputFile>,
        columns: &[usize],
    ) -> Result<Option<Self>> {
        let metadata = metadata(content, &table.monitor)?;
        let stored: Vec<_> =
            columns.iter().copied().filter(|&column| table.origin(column) == Origin::Source).collect();
        let stored_schema = Arc::new(table.schema.project(&stored)?);
        let roots = positions_among(&stored_schema, metadata.schema().fields());
        // The engine drops the metadata that tells a period from a number.
        if roots.iter().any(|&root| periods::are_in(metadata.schema().field(root))) {
            return Ok(None);
        }
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        // The unit of INT96 depends on the values of each row group.
        if !int96::Survey::new(metadata.metadata().file_metadata(), |leaf| mask.leaf_included(leaf))
            .is_empty()
        {
            return Ok(None);
        }
        let mut chunks = Vec::new();
        for (group, row_group) in metadata.metadata().row_groups().iter().enumerate() {
            if row_group.num_rows() == 0 {
                if row_group.columns().iter().any(|column| column.num_values() != 0) {
                    return Err(undecodable(VALUES_WITHOUT_ROWS));
                }
                continue;
            }
            let mut held_bytes = 0_u64;
            for leaf in (0..row_group.num_columns()).filter(|&leaf| mask.leaf_included(leaf)) {
                let range = pages::byte_range(row_group.column(leaf))?;
                held_bytes = held_bytes.saturating_add(range.end - range.start);
                chunks.push(ChunkPlace { range, group, leaf });
            }
            if held_bytes > MOST_HELD_BYTES && content.is_local() {
                return Ok(None);
            }
        }
        chunks.sort_by_key(|chunk| chunk.range.start);
        // A page is known by its place alone.
        if chunks.windows(2).any(|pair| pair[0].range.end > pair[1].range.start) {
            return Ok(None);
        }
        Ok(Some(Self {
            table: Arc::clone(table),
            position,
            content: Arc::clone(content),
            metadata,
            columns: columns.to_vec(),
            schema: Arc::new(table.schema.project(columns)?),
            stored_schema,
            chunks,
        }))
    }

    /// Its footer.
    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.metadata.metadata()
    }

    /// All its columns, with the types that they are to be decoded as.
    pub fn own_schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// The positions of the wanted columns in [`Self::own_schema`].
    pub fn wanted_columns(&self) -> Vec<usize> {
        positions_among(&self.stored_schema, self.own_schema().fields())
    }

    /// Whether fetching is computing, and not waiting.
    pub fn is_local(&self) -> bool {
        self.content.is_local()
    }

    /// Whether a filter on the table's `field` means the same on this file's column, and on its statistics.
    pub fn can_filter_by(&self, field: &Field) -> bool {
        self.stored_schema.index_of(field.name()).is_ok() && statistics::are_complete(&self.metadata, field)
    }

    /// About how many bytes of a row are in the wanted columns whose names `counts`, in the row group where they are most.
    pub fn row_bytes(&self, counts: impl Fn(&str) -> bool) -> f64 {
        let mut by_group = vec![0.0; self.metadata().num_row_groups()];
        for place in &self.chunks {
            let column = self.column(place);
            if column.column_path().parts().first().is_some_and(|name| counts(name)) {
                let least = pages::LEAST_VALUE_BYTES * column.num_values() as f64;
                by_group[place.group] +=
                    least.max(sizes::decoded_bytes(column) as f64) / self.rows_of(place) as f64;
            }
        }
        by_group.into_iter().fold(0.0, f64::max)
    }

    /// How many rows make a batch of a good size, by the footer.
    pub fn batch_rows(&self) -> usize {
        batch_rows(self.row_bytes(|_| true))
    }

    fn column(&self, place: &ChunkPlace) -> &ColumnChunkMetaData {
        self.metadata().row_group(place.group).column(place.leaf)
    }

    fn rows_of(&self, place: &ChunkPlace) -> i64 {
        self.metadata().row_group(place.group).num_rows()
    }

    /// Bytes that are no pages: the page index, or a Bloom filter.
    pub fn fetch_index(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.content.read_range(range.clone(), &self.table.monitor)?;
        let columns = self.metadata().row_groups().iter().flat_map(|group| group.columns());
        let offsets = columns.flat_map(|column| [column.column_index_offset(), column.offset_index_offset()]);
        for offset in offsets.flatten().map(i64::cast_unsigned).filter(|offset| range.contains(offset)) {
            let part = bytes.get((offset - range.start) as usize..);
            if part.and_then(|mut part| thrift::walk(&mut part, &mut |_, _| {})).is_none() {
                return Err(self.blame(undecodable("its page index cannot be read")));
            }
        }
        Ok(bytes)
    }

    /// Each of `ranges` has whole pages of a wanted column, and all are of one row group.
    pub fn fetch_pages(&self, ranges: &[Range<u64>]) -> Result<FetchedPages> {
        let parts = self.content.read_ranges(ranges, &self.table.monitor)?;
        let mut group = 0;
        let mut row_bytes_by_leaf = BTreeMap::new();
        for (range, bytes) in ranges.iter().zip(&parts) {
            let place = self.chunks[..self.chunks.partition_point(|chunk| chunk.range.start <= range.start)]
                .last()
                .filter(|chunk| range.end <= chunk.range.end)
                .ok_or_else(|| self.blame(undecodable(pages::OUTSIDE_ITS_COLUMN)))?;
            let column = self.column(place);
            let rows = self.rows_of(place);
            let checked = pages::check_held(column, range, bytes, &self.content, &self.table.monitor)
                .map_err(|error| self.blame(error))?;
            let has_a_value_for_each_row =
                *range == place.range && column.column_descr().max_rep_level() == 0;
            if has_a_value_for_each_row && checked.values != rows {
                return Err(self.wrong_row_count());
            }
            let row_bytes = row_bytes_by_leaf.entry(place.leaf).or_insert(0.0);
            *row_bytes = f64::max(*row_bytes, checked.value_bytes * column.num_values() as f64 / rows as f64);
            group = place.group;
        }
        Ok(FetchedPages { parts, group, batch_rows: batch_rows(row_bytes_by_leaf.values().sum()) })
    }

    /// A decoded batch as batches of the table's wanted columns.
    pub fn conform(&self, decoded: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.table.monitor.check_cancelled()?;
        self.contain(|| slices(Ok(decoded)).map(|slice| self.with_table_columns(&slice?)).collect())
    }

    fn with_table_columns(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let rows = decoded.num_rows();
        let (_, mut columns, _) =
            by_name::arrange(decoded, &self.stored_schema, &self.table.monitor)?.into_parts();
        for (position, &column) in self.columns.iter().enumerate() {
            if let Origin::Partition(key) = self.table.origin(column) {
                let file = UInt64Array::from_value(self.position as u64, rows);
                columns.insert(position, take(self.table.partitions.column(key), &file, None)?);
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    /// Runs `work`, which decodes this file. A panic in it becomes an error.
    pub fn contain<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        contain(work).map_err(|error| self.blame(error))
    }

    /// A decoder's complaint about this file, in our words.
    pub fn complaint(&self, error: Box<dyn StdError + Send + Sync>) -> Error {
        let error = match error.downcast::<ArrowError>() {
            Ok(error) => of_arrow(*error),
            Err(other) => other
                .downcast::<ParquetError>()
                .map_or_else(|_| undecodable(INCONSISTENT), |error| of_parquet(*error)),
        };
        self.blame(error)
    }

    /// The error for a decoder that has given more or fewer rows than the footer says.
    pub fn wrong_row_count(&self) -> Error {
        self.blame(undecodable(WRONG_ROW_COUNT))
    }

    fn blame(&self, error: Error) -> Error {
        error.in_file(self.content.name())
    }
}
