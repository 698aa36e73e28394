//! Chooses each Parquet column's encoding, compression and statistics from its first values.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Schema};
use foldhash::{HashSet, HashSetExt};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::Codec;
use crate::Error;

/// How many values of a column are looked at.
const SAMPLE_VALUES: usize = 4096;
/// Fewer values than this say too little, and cost too little, to depart from the defaults.
const ENOUGH_VALUES: usize = 64;
/// The same in bytes, and how many are compressed as a trial.
const TRIAL_BYTES: usize = 64 << 10;
/// Values longer than this, on average, are content rather than something to filter on.
const LONG_VALUE: usize = 256;
/// With more columns than this, pages are cut by their size alone.
const WIDE_TABLE: usize = 256;
/// Compression is worth its time where it leaves less than this share of the bytes.
const WORTHWHILE_RATIO: f64 = 0.9;

pub(super) fn choose(
    schema: &Schema,
    sample: &[RecordBatch],
    codec: Option<Codec>,
) -> Result<WriterProperties, Error> {
    let compression = match codec.unwrap_or(Codec::Zstd(1)) {
        Codec::None => Compression::UNCOMPRESSED,
        Codec::Zstd(level) => Compression::ZSTD(ZstdLevel::try_new(level)?),
        Codec::Lz4 => Compression::LZ4_RAW,
        Codec::Snappy => Compression::SNAPPY,
        Codec::Gzip | Codec::Zlib => Compression::GZIP(Default::default()),
        Codec::Brotli => Compression::BROTLI(Default::default()),
    };
    let mut properties = WriterProperties::builder().set_compression(compression).set_write_batch_size(8192);
    let columns = ArrowSchemaConverter::new().convert(schema)?;
    if columns.num_columns() > WIDE_TABLE {
        // A column that has written a page keeps a compressor until its row group ends.
        properties = properties.set_data_page_row_count_limit(usize::MAX);
    }
    let leaves: Vec<Vec<ArrayRef>> = sample.iter().map(|batch| leaves(batch.columns())).collect();
    for (index, column) in columns.columns().iter().enumerate() {
        let path = || column.path().clone();
        let may_be_mask = column.max_rep_level() > 0 && column.physical_type() == Type::INT64;
        let profile = Profile::of(leaves.iter().filter_map(|batch| batch.get(index)), may_be_mask);
        // No engine prunes by the values inside a list. But their count of NULLs tells whether images have paths.
        let is_path = column.path().parts().len() > 1 && column.name() == "path";
        if (column.max_rep_level() > 0 && !is_path) || profile.is_long() {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
        }
        // Masks and the like: looking each value up in a dictionary would be most of the work.
        if may_be_mask && profile.is_mostly_runs() {
            properties = properties.set_column_dictionary_enabled(path(), false);
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        } else if profile.is_mostly_distinct() {
            properties = properties.set_column_dictionary_enabled(path(), false);
            if codec.is_none() && profile.is_incompressible() {
                properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
            }
        }
    }
    Ok(properties.build())
}

/// The arrays that become Parquet columns, in the file's order.
fn leaves(arrays: &[ArrayRef]) -> Vec<ArrayRef> {
    let of = |array: &ArrayRef| match array.data_type() {
        nested if nested.is_nested() => {
            leaves(&array.to_data().child_data().iter().cloned().map(make_array).collect::<Vec<_>>())
        }
        _ => vec![array.clone()],
    };
    arrays.iter().flat_map(of).collect()
}

#[derive(Default)]
struct Profile {
    values: usize,
    bytes: usize,
    distinct: usize,
    /// How many values equal the one before.
    repeats: usize,
    /// The start of each value, end to end.
    trial: Vec<u8>,
}

impl Profile {
    /// Unless it `counts_runs`, it stops once the values cannot be mostly distinct. That matters for many small files.
    fn of<'a>(arrays: impl Iterator<Item = &'a ArrayRef> + Clone, counts_runs: bool) -> Self {
        let most = arrays.clone().map(|array| array.len()).sum::<usize>().min(SAMPLE_VALUES);
        let mut profile = Self::default();
        let mut seen = HashSet::with_capacity(most.min(ENOUGH_VALUES));
        for array in arrays.filter(|array| !array.is_empty()) {
            let data = array.to_data();
            let value = |row: usize| match array.data_type() {
                DataType::Utf8 => Some(array.as_string::<i32>().value(row).as_bytes()),
                DataType::LargeUtf8 => Some(array.as_string::<i64>().value(row).as_bytes()),
                DataType::Utf8View => Some(array.as_string_view().value(row).as_bytes()),
                DataType::Binary => Some(array.as_binary::<i32>().value(row)),
                DataType::LargeBinary => Some(array.as_binary::<i64>().value(row)),
                DataType::BinaryView => Some(array.as_binary_view().value(row)),
                other => data.buffers().first()?.chunks(other.primitive_width()?).nth(data.offset() + row),
            };
            let rows = (0..array.len()).filter(|&row| array.is_valid(row));
            let mut last = None;
            for value in rows.map_while(value).take(SAMPLE_VALUES - profile.values) {
                profile.values += 1;
                profile.repeats += usize::from(last.replace(value) == Some(value));
                profile.bytes += value.len();
                seen.insert(std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), value));
                let room = (TRIAL_BYTES - profile.trial.len()).min(TRIAL_BYTES / 4);
                profile.trial.extend_from_slice(&value[..value.len().min(room)]);
                if !counts_runs
                    && profile.values >= ENOUGH_VALUES
                    && (profile.values - seen.len()) * 20 > most
                {
                    return Self { distinct: seen.len(), ..profile };
                }
            }
        }
        Self { distinct: seen.len(), ..profile }
    }

    fn is_long(&self) -> bool {
        self.bytes > self.values * LONG_VALUE
    }

    fn is_mostly_distinct(&self) -> bool {
        (self.values >= ENOUGH_VALUES || self.bytes >= TRIAL_BYTES) && self.distinct * 20 >= self.values * 19
    }

    fn is_mostly_runs(&self) -> bool {
        self.values >= ENOUGH_VALUES && self.repeats * 100 >= self.values * 98
    }

    fn is_incompressible(&self) -> bool {
        let compressed = zstd::bulk::compress(&self.trial, 1).map_or(0, |bytes| bytes.len());
        self.trial.len() >= TRIAL_BYTES / 4 && compressed as f64 >= self.trial.len() as f64 * WORTHWHILE_RATIO
    }
}
