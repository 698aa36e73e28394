//! Parquet files, a row group at a time. What a file says of its sizes is checked before it is believed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, EncodingMask};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use tfarrow_bridge::dictionaries;
use tfarrow_bridge::nested::map_leaf_fields;

use super::pages::Chunks;
use super::sizes::FooterTotals;
use super::{FileRequest, FileSummary, huggingface, int96, statistics, thrift};
use crate::parallel::{Ahead, Ordered};
use crate::source::BatchIter;
use crate::source::reader::held_bytes;
use crate::source::untrusted::{contain, guarded, of_arrow, of_parquet, undecodable};
use crate::store::InputFile;
use crate::{Error, ErrorKind, Monitor, Result, counted};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length, and the magic.
const TRAILER: u64 = 8;
/// Most footers are shorter, and so take one request.
const LIKELY_FOOTER: u64 = 64 << 10;
/// How much of a row group may wait for its turn.
const WAITING_BYTES: u64 = 32 << 20;
/// About the size of a decoded batch, and its most rows.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_ROWS: usize = 8192;

pub(super) const VALUES_WITHOUT_ROWS: &str = "a row group has values and no rows";
pub(super) const WRONG_ROW_COUNT: &str = "a row group does not have the number of rows that the footer says";

/// Where a schema element's number of children is in the footer's Thrift struct.
const SCHEMA_CHILDREN: &[i64] = &[2, 5];

pub(super) fn describe(file: &Arc<InputFile>, monitor: &Monitor) -> Result<FileSummary> {
    let metadata = metadata(file, monitor)?;
    let mut times = int96::Survey::new(metadata.metadata().file_metadata(), |_| true);
    if !times.is_settled() {
        for group in metadata.metadata().row_groups().iter().filter(|group| group.num_rows() > 0) {
            let (chunks, _) = Chunks::open(file, &times.chunks_in(group), monitor)?;
            times.observe(group, &chunks)?;
        }
    }
    let schema = with_stored_orders(&times.with_units(metadata.schema()), metadata.metadata());
    let pathless = huggingface::pathless(metadata.metadata());
    Ok(FileSummary { schema, sizes: FooterTotals::of(metadata.metadata()), pathless })
}

/// The order of categories is that of the dictionary page. A column that has values outside it has lost its order.
fn with_stored_orders(schema: &Schema, file: &ParquetMetaData) -> SchemaRef {
    let is_keyed = |chunk: &ColumnChunkMetaData| {
        let is_only = |encodings: &EncodingMask| {
            encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY)
        };
        let has_keys = || {
            chunk.encodings().any(|own| matches!(own, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY))
        };
        chunk.num_values() == 0 || chunk.page_encoding_stats_mask().map_or_else(has_keys, is_only)
    };
    let mut leaves = 0..;
    map_leaf_fields(schema, &mut |field| {
        let leaf = leaves.next().unwrap_or_default();
        let is_ordered = field.dict_is_ordered() == Some(true)
            && file.row_groups().iter().all(|group| group.columns().get(leaf).is_some_and(is_keyed));
        field.clone().with_dict_is_ordered(is_ordered)
    })
}

fn footer(file: &InputFile, monitor: &Monitor) -> Result<Bytes> {
    let tail = file.read_range(file.size.saturating_sub(LIKELY_FOOTER)..file.size, monitor)?;
    if tail.ends_with(ENCRYPTED_MAGIC) {
        return Err(Error::new(ErrorKind::Data, "the file is encrypted, which cannot be read"));
    }
    let Some((before, length)) = tail.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk) else {
        return Err(Error::damaged("it does not end as a Parquet file does, so it is cut short or is none"));
    };
    let length = u32::from_le_bytes(*length);
    let end = file.size - TRAILER;
    match (before.len().checked_sub(length as usize), end.checked_sub(length.into())) {
        (Some(start), _) => Ok(tail.slice(start..before.len())),
        (None, Some(start)) => file.read_range(start..end, monitor),
        (None, None) => Err(Error::damaged("its footer is longer than itself")),
    }
}

pub(super) fn metadata(file: &InputFile, monitor: &Monitor) -> Result<ArrowReaderMetadata> {
    let footer = footer(file, monitor)?;
    let mut most_children = 0;
    let walked = thrift::walk(&mut &footer[..], &mut |path, value| {
        most_children = if path == SCHEMA_CHILDREN { most_children.max(value) } else { most_children };
    });
    if walked.is_none() || most_children > footer.len() as i64 {
        return Err(undecodable("its footer cannot be read"));
    }
    let mut metadata = ParquetMetaDataReader::decode_metadata(&footer).map_err(of_parquet)?;
    let mut groups = metadata.row_groups().iter().map(|group| u64::try_from(group.num_rows()).ok());
    let rows = groups.try_fold(0, |sum: u64, rows| sum.checked_add(rows?));
    let stated = metadata.file_metadata().num_rows();
    // Early writers left the total at zero.
    let Some(rows) = rows.filter(|rows| i64::try_from(*rows).is_ok_and(|rows| stated == rows || stated == 0))
    else {
        return Err(undecodable("its row groups do not add up to its number of rows"));
    };
    if stated == 0 {
        metadata = with_total(&metadata, rows.cast_signed());
    }
    if let Some(listed) = file.listed_records().filter(|listed| *listed != rows) {
        let message =
            format!("the shard has {}, and its data set's metadata lists {listed}", counted(rows, "row"));
        return Err(Error::new(ErrorKind::Data, message));
    }
    let metadata =
        ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).map_err(of_parquet)?;
    decoding_as(&metadata, dictionaries::for_parquet(metadata.schema()))
}

/// The crate makes no batch longer than the total, and so would give no rows for a total of zero.
fn with_total(metadata: &ParquetMetaData, rows: i64) -> ParquetMetaData {
    let file = metadata.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, metadata.row_groups().to_vec())
}

/// The same file, with its columns decoded as the types of `schema`.
fn decoding_as(file: &ArrowReaderMetadata, schema: SchemaRef) -> Result<ArrowReaderMetadata> {
    if schema == *file.schema() {
        return Ok(file.clone());
    }
    let options = ArrowReaderOptions::new().with_schema(schema);
    ArrowReaderMetadata::try_new(Arc::clone(file.metadata()), options).map_err(of_parquet)
}

pub(super) fn read(reading: FileRequest) -> Result<BatchIter> {
    let metadata = metadata(&reading.file, &reading.monitor)?;
    let groups = statistics::wanted_groups(&metadata, &reading.hints, &reading.columns).into_iter();
    let threads = reading.threads.min(groups.len());
    let monitor = reading.monitor.clone();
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
        _ => {
            let ahead =
                Ahead { threads, job_bytes: WAITING_BYTES, item_bytes: BATCH_BYTES, weigh: held_bytes };
            Box::new(Ordered::new(groups, ahead, &monitor, read).flatten())
        }
    })
}

pub(super) fn batch_rows(row_bytes: f64) -> usize {
    ((BATCH_BYTES as f64 / row_bytes.max(1.0)) as usize).clamp(1, BATCH_ROWS)
}

fn read_group(
    reading: &FileRequest,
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
        return Err(undecodable(VALUES_WITHOUT_ROWS));
    }
    let (chunks, value_bytes) = Chunks::open(&reading.file, &columns, &reading.monitor)?;
    let sizes = columns.iter().zip(value_bytes).map(|(column, bytes)| bytes * column.num_values() as f64);
    let row_bytes = sizes.sum::<f64>() / rows_left as f64;
    let mut times = int96::Survey::new(metadata.metadata().file_metadata(), |leaf| {
        rows_left > 0 && mask.leaf_included(leaf)
    });
    times.observe(row_group, &chunks)?;
    times.check(row_group)?;
    let metadata = if times.is_empty() {
        metadata.clone()
    } else {
        decoding_as(metadata, times.with_units(metadata.schema()))?
    };
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), metadata)
        .with_row_groups(if rows_left == 0 { Vec::new() } else { vec![group] })
        .with_projection(mask.clone())
        .with_batch_size(batch_rows(row_bytes));
    let mut batches = builder.build().map_err(of_parquet)?;
    let monitor = reading.monitor.clone();
    let mut next = move || {
        monitor.check_cancelled()?;
        let batch = batches
            .next()
            .transpose()
            .map_err(|error| chunks.failure().unwrap_or_else(|| of_arrow(error)))?;
        rows_left -= batch.as_ref().map_or(0, RecordBatch::num_rows) as i64;
        if rows_left < 0 || (batch.is_none() && rows_left > 0) {
            return Err(undecodable(WRONG_ROW_COUNT));
        }
        Ok(batch)
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
