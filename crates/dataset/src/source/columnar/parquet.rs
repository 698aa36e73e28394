//! Parquet files, a row group at a time. What a file says of its sizes is checked before it is believed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::sizes::Sizes;
use super::{Reading, statistics, thrift};
use crate::parallel::{Ahead, Ordered};
use crate::source::BatchIter;
use crate::source::untrusted::{contain, guarded, of_arrow, of_parquet};
use crate::store::InputFile;
use crate::{Error, ErrorKind, Monitor, Result, counted};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length, and the magic.
const TRAILER: u64 = 8;
/// Most footers are shorter, and so take one request.
const LIKELY_FOOTER: u64 = 64 << 10;
/// How many batches of a row group may wait for their turn.
const BUFFERED_BATCHES: usize = 4;
/// About the size of a decoded batch, and its most rows.
const BATCH_BYTES: f64 = (8 << 20) as f64;
const BATCH_ROWS: usize = 8192;
/// What a value or its offset takes in Arrow, however well it is packed here.
const LEAST_VALUE_BYTES: f64 = 8.0;

// Where values are in the Thrift structs of the format: the footer, and then a page's header.
const SCHEMA_CHILDREN: &[i64] = &[2, 5];
const PAGE_UNCOMPRESSED_SIZE: &[i64] = &[2];
const PAGE_STORED_SIZE: &[i64] = &[3];
const PAGE_CHECKSUM: &[i64] = &[4];
const PAGE_VALUES: &[i64] = &[5, 1];
const PAGE_V2_VALUES: &[i64] = &[8, 1];
const DICTIONARY_VALUES: &[i64] = &[7, 1];

pub(super) fn describe(file: &InputFile, monitor: &Monitor) -> Result<(SchemaRef, Sizes)> {
    let file = metadata(file, monitor)?;
    Ok((Arc::clone(file.schema()), Sizes::of(file.metadata())))
}

fn footer(file: &InputFile, monitor: &Monitor) -> Result<Bytes> {
    let tail = file.read_range(file.size.saturating_sub(LIKELY_FOOTER)..file.size, monitor)?;
    if tail.ends_with(ENCRYPTED_MAGIC) {
        return Err(Error::new(ErrorKind::Data, "the file is encrypted, which cannot be read"));
    }
    let Some((before, length)) = tail.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk) else {
        return Err(Error::damaged("it does not end as a Parquet file does, so it is cut short or is none"));
    };
    let (length, end) = (u32::from_le_bytes(*length), file.size - TRAILER);
    match (before.len().checked_sub(length as usize), end.checked_sub(length.into())) {
        (Some(start), _) => Ok(tail.slice(start..before.len())),
        (None, Some(start)) => file.read_range(start..end, monitor),
        (None, None) => Err(Error::damaged("its footer is longer than itself")),
    }
}

fn metadata(file: &InputFile, monitor: &Monitor) -> Result<ArrowReaderMetadata> {
    let footer = footer(file, monitor)?;
    let mut most_children = 0;
    let walked = thrift::walk(&mut &footer[..], &mut |path, value| {
        most_children = if path == SCHEMA_CHILDREN { most_children.max(value) } else { most_children };
    });
    if walked.is_none() || most_children > footer.len() as i64 {
        return Err(Error::damaged("its footer cannot be read"));
    }
    let metadata = ParquetMetaDataReader::decode_metadata(&footer).map_err(of_parquet)?;
    let mut groups = metadata.row_groups().iter().map(|group| u64::try_from(group.num_rows()).ok());
    let rows = groups.try_fold(0, |sum: u64, rows| sum.checked_add(rows?));
    let Some(rows) = rows.filter(|rows| i64::try_from(*rows) == Ok(metadata.file_metadata().num_rows()))
    else {
        return Err(Error::damaged("its row groups do not add up to its number of rows"));
    };
    if let Some(listed) = file.listed_records().filter(|listed| *listed != rows) {
        let message =
            format!("the shard has {}, and its data set's metadata lists {listed}", counted(rows, "row"));
        return Err(Error::new(ErrorKind::Data, message));
    }
    ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).map_err(of_parquet)
}

pub(super) fn read(reading: Reading) -> Result<BatchIter> {
    let metadata = metadata(&reading.file, &reading.monitor)?;
    let groups = statistics::wanted_groups(&metadata, &reading.hints, &reading.columns).into_iter();
    let (threads, monitor) = (reading.threads.min(groups.len()), reading.monitor.clone());
    let mask =
        ProjectionMask::roots(metadata.parquet_schema(), reading.positions(metadata.schema().fields()));
    let read = move |group| -> BatchIter {
        match contain(|| read_group(&reading, &metadata, &mask, group)) {
            Ok(batches) => Box::new(guarded(batches)),
            Err(error) => Box::new([Err(error)].into_iter()),
        }
    };
    Ok(match threads {
        0 | 1 => Box::new(groups.flat_map(read)),
        _ => Box::new(
            Ordered::new(groups, Ahead { threads, buffered: BUFFERED_BATCHES }, &monitor, read).flatten(),
        ),
    })
}

fn read_group(
    reading: &Reading,
    metadata: &ArrowReaderMetadata,
    mask: &ProjectionMask,
    group: usize,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let row_group = metadata.metadata().row_group(group);
    let mut rows_left = row_group.num_rows();
    // Writers leave the offsets of a group with no rows at zero.
    let leaves =
        row_group.columns().iter().enumerate().filter(|(leaf, _)| rows_left > 0 && mask.leaf_included(*leaf));
    let columns: Vec<_> = leaves.map(|(_, column)| column).collect();
    if rows_left == 0 && row_group.columns().iter().any(|column| column.num_values() != 0) {
        return Err(Error::damaged("a row group has values and no rows"));
    }
    let ranges = columns.iter().map(|column| byte_range(column)).collect::<Result<Vec<_>>>()?;
    let contents = reading.file.read_ranges(&ranges, &reading.monitor)?;
    let mut row_bytes = 0.0;
    for (column, content) in columns.iter().zip(&contents) {
        row_bytes += check_pages(column, content)? * column.num_values() as f64 / rows_left as f64;
    }

    let mut chunks: Vec<_> = ranges.iter().map(|range| range.start).zip(contents).collect();
    chunks.sort_by_key(|(start, _)| *start);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Chunks(chunks), metadata.clone())
        .with_row_groups(if rows_left == 0 { Vec::new() } else { vec![group] })
        .with_projection(mask.clone())
        .with_batch_size(((BATCH_BYTES / row_bytes) as usize).clamp(1, BATCH_ROWS));
    let (mut batches, monitor) = (builder.build().map_err(of_parquet)?, reading.monitor.clone());
    let mut next = move || {
        monitor.check_cancelled()?;
        let batch = batches.next().transpose().map_err(of_arrow)?;
        rows_left -= batch.as_ref().map_or(0, RecordBatch::num_rows) as i64;
        if rows_left < 0 || (batch.is_none() && rows_left > 0) {
            return Err(Error::damaged("a row group does not have the number of rows that the footer says"));
        }
        Ok(batch)
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

fn byte_range(column: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset()));
    match (start, u64::try_from(column.compressed_size())) {
        (Ok(start), Ok(length)) => Ok(start..start + length),
        _ => Err(Error::damaged("a column has a negative place or size")),
    }
}

/// What is checked of a page's header.
#[derive(Default)]
struct Page {
    uncompressed_size: i64,
    stored_size: i64,
    checksum: Option<i64>,
    values: i64,
    dictionary_values: i64,
}

impl Page {
    fn set(&mut self, path: &[i64], value: i64) {
        match path {
            PAGE_UNCOMPRESSED_SIZE => self.uncompressed_size = value,
            PAGE_STORED_SIZE => self.stored_size = value,
            PAGE_CHECKSUM => self.checksum = Some(value),
            PAGE_VALUES | PAGE_V2_VALUES => self.values = value,
            DICTIONARY_VALUES => self.dictionary_values = value,
            _ => {}
        }
    }

    /// The mean size of its values. The indices in a page of a dictionary's column count for little.
    fn value_bytes(&self) -> f64 {
        self.uncompressed_size as f64 / self.values.max(self.dictionary_values).max(1) as f64
    }
}

/// Holds each page to the sizes that the footer gives for the whole column, and to its checksum if it has one.
/// Returns the size of a value in the page where they are largest.
fn check_pages(column: &ColumnChunkMetaData, mut content: &[u8]) -> Result<f64> {
    let fault = |problem: &str| {
        Error::damaged(format!("a page of column {:?} {problem}", column.column_path().string()))
    };
    // Some writers give the stored size for both, so a page is also allowed what any codec could make of it.
    let is_plausible = |page: &Page| {
        let most_bytes = column.uncompressed_size().max(page.stored_size.saturating_mul(256));
        (0..=most_bytes).contains(&page.uncompressed_size)
            && (0..=column.num_values()).contains(&page.values)
            && (0..=page.uncompressed_size.saturating_mul(8)).contains(&page.dictionary_values)
    };
    let mut value_bytes = LEAST_VALUE_BYTES;
    while !content.is_empty() {
        let mut page = Page::default();
        let header = thrift::walk(&mut content, &mut |path, value| page.set(path, value));
        let body = header.and_then(|()| content.split_off(..usize::try_from(page.stored_size).ok()?));
        let body = body.filter(|_| is_plausible(&page)).ok_or_else(|| fault("has a broken header"))?;
        if let Some(checksum) = page.checksum {
            let mut crc = flate2::Crc::new();
            crc.update(body);
            if crc.sum() != checksum as u32 {
                return Err(fault("does not match its checksum"));
            }
        }
        value_bytes = value_bytes.max(page.value_bytes());
    }
    Ok(value_bytes)
}

/// The wanted columns of one row group, each with its offset in the file, in order.
struct Chunks(Vec<(u64, Bytes)>);

impl Chunks {
    /// The rest of the column that `offset` is in.
    fn rest(&self, offset: u64) -> Option<Bytes> {
        let (start, content) = self.0[..self.0.partition_point(|(start, _)| *start <= offset)].last()?;
        let skipped = usize::try_from(offset - start).ok().filter(|skipped| *skipped <= content.len())?;
        Some(content.slice(skipped..))
    }
}

fn outside_its_column() -> ParquetError {
    ParquetError::General("a page lies outside its column".to_owned())
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, content)| start + content.len() as u64)
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start).map(Buf::reader).ok_or_else(outside_its_column)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = self.rest(start).filter(|rest| length <= rest.len());
        rest.map(|rest| rest.slice(..length)).ok_or_else(outside_its_column)
    }
}
