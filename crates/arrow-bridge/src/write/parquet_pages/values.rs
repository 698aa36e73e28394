//! A column's values: their dictionary, their plain encoding, and their least and greatest.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait};
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int32Type, Int64Type,
    ToByteSlice,
};
use foldhash::HashMap;
use hashbrown::HashTable;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use crate::short::{Hasher, Key, SHORT};

/// Integers below this are looked up by position, not by hash.
const SMALL: u64 = 1 << 17;

/// A dictionary starts with room for its first values, up to so many. In a small file, growing it would cost more than filling it.
const FIRST_ENTRIES: usize = 256;

/// Numbers are tested for being all the same in groups of this many.
const GROUP: usize = 16;

fn first_room(valid: &[Range<usize>], page: &PageValues) -> usize {
    let count = valid.iter().take(FIRST_ENTRIES).map(Range::len).sum::<usize>();
    if matches!(page, PageValues::Indices(_)) { count.min(FIRST_ENTRIES) } else { 0 }
}

/// The values of the page that is being filled.
pub(super) enum PageValues {
    Indices(Vec<u32>),
    Plain(Vec<u8>),
}

/// The least and the greatest of some values, as a page index has them.
pub(super) struct Bounds {
    pub(super) least: Vec<u8>,
    pub(super) greatest: Vec<u8>,
}

pub(super) trait Values: Send {
    /// Adds the values of `array` that are in `valid`.
    fn push(&mut self, array: &dyn Array, valid: &[Range<usize>], page: &mut PageValues);

    /// Adds `categories` to the dictionary in their order, until that takes `most_bytes`. Only text and bytes have any.
    fn declare(&mut self, _categories: &dyn Array, _most_bytes: usize) {}

    /// About how many bytes these values take in the plain encoding.
    fn plain_size(&self, array: &dyn Array, items: Range<usize>) -> usize;

    /// The entries in the plain encoding, and their number.
    fn dictionary(&self) -> (&[u8], usize);

    /// The bounds of the values since the last call. `None` if there were none, or only NaN.
    fn end_page(&mut self) -> Option<Bounds>;

    /// The statistics of all the pages that have ended.
    fn statistics(&self, nulls: u64) -> Statistics;

    /// For text and bytes, the length of all values together.
    fn total_length(&self) -> Option<i64> {
        None
    }
}

pub(super) fn is_string(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => true,
        DataType::Dictionary(_, values) => is_string(values),
        _ => false,
    }
}

/// `None` for a type that is left to the parquet crate.
pub(super) fn for_type(data_type: &DataType, has_statistics: bool) -> Option<Box<dyn Values>> {
    Some(match data_type {
        DataType::Int32 => Box::new(Numbers::<Int32Type>::new(has_statistics)),
        DataType::Int64 => Box::new(Numbers::<Int64Type>::new(has_statistics)),
        DataType::Float32 => Box::new(Numbers::<Float32Type>::new(has_statistics)),
        DataType::Float64 => Box::new(Numbers::<Float64Type>::new(has_statistics)),
        other if is_string(other) => {
            Box::new(Strings { has_statistics, starts: vec![0], ..Strings::default() })
        }
        _ => return None,
    })
}

trait Number: ArrowNativeTypeOp {
    /// Bounds that any value other than NaN narrows.
    const NO_BOUNDS: (Self, Self);

    /// Tells apart all values, every NaN and both zeros too.
    fn key(self) -> u64;

    fn statistics(statistics: ValueStatistics<Self>) -> Statistics;
}

macro_rules! number {
    ($type:ty, $variant:ident, $no_bounds:expr, $key:expr) => {
        impl Number for $type {
            const NO_BOUNDS: (Self, Self) = $no_bounds;

            #[inline]
            fn key(self) -> u64 {
                $key(self)
            }

            fn statistics(statistics: ValueStatistics<Self>) -> Statistics {
                Statistics::$variant(statistics)
            }
        }
    };
}

number!(i32, Int32, (i32::MAX, i32::MIN), |value| value as u64);
number!(i64, Int64, (i64::MAX, i64::MIN), |value| value as u64);
number!(f32, Float, (f32::INFINITY, f32::NEG_INFINITY), |value| f32::to_bits(value).into());
number!(f64, Double, (f64::INFINITY, f64::NEG_INFINITY), f64::to_bits);

struct Numbers<T: ArrowPrimitiveType> {
    entries: Vec<T::Native>,
    by_key: HashMap<u64, u32>,
    /// For a small key, one more than its index, or 0 if it has not been copied from `by_key` yet.
    by_small_key: Vec<u32>,
    count: usize,
    has_statistics: bool,
    page: (T::Native, T::Native),
    chunk: (T::Native, T::Native),
}

impl<T: ArrowPrimitiveType<Native: Number>> Numbers<T> {
    fn new(has_statistics: bool) -> Self {
        Self {
            entries: Default::default(),
            by_key: Default::default(),
            by_small_key: Default::default(),
            count: Default::default(),
            has_statistics,
            page: Number::NO_BOUNDS,
            chunk: Number::NO_BOUNDS,
        }
    }

    #[inline]
    fn index_of(&mut self, value: T::Native) -> u32 {
        match usize::try_from(value.key()).ok().and_then(|key| self.by_small_key.get(key)) {
            Some(&known) if known > 0 => known - 1,
            _ => self.hashed_index_of(value),
        }
    }

    /// Masks and padding are long runs, which need no lookup for each value.
    #[inline]
    fn push_indices(&mut self, values: &[T::Native], indices: &mut Vec<u32>) {
        let (groups, rest) = values.as_chunks::<GROUP>();
        for group in groups {
            let key = group[0].key();
            if group.iter().fold(0, |differences, value| differences | (value.key() ^ key)) == 0 {
                indices.extend_from_slice(&[self.index_of(group[0]); GROUP]);
            } else {
                indices.extend(group.iter().map(|&value| self.index_of(value)));
            }
        }
        indices.extend(rest.iter().map(|&value| self.index_of(value)));
    }

    fn hashed_index_of(&mut self, value: T::Native) -> u32 {
        let key = value.key();
        let index = *self.by_key.entry(key).or_insert_with(|| {
            self.entries.push(value);
            self.entries.len() as u32 - 1
        });
        // The table grows only with the column, since a wide table has thousands that are nearly empty.
        if key < SMALL.min(self.count as u64) {
            self.by_small_key.resize(self.by_small_key.len().max(key as usize + 1), 0);
            self.by_small_key[key as usize] = index + 1;
        }
        index
    }
}

/// NaN is neither less nor greater than anything, so it is left out.
fn narrow<N: Number>((least, greatest): (N, N), value: N) -> (N, N) {
    (if value < least { value } else { least }, if value > greatest { value } else { greatest })
}

/// A float zero is stored with the sign that makes both zeros fall within the bounds.
fn stored<N: Number>((least, greatest): (N, N)) -> Option<(N, N)> {
    let or_zero = |bound: N, zero| if bound == N::ZERO { zero } else { bound };
    (least <= greatest).then(|| (or_zero(least, N::ZERO.neg_wrapping()), or_zero(greatest, N::ZERO)))
}

impl<T: ArrowPrimitiveType<Native: Number>> Values for Numbers<T> {
    fn push(&mut self, array: &dyn Array, valid: &[Range<usize>], page: &mut PageValues) {
        let all = array.as_primitive::<T>().values();
        if self.by_key.is_empty() {
            self.by_key.reserve(first_room(valid, page));
        }
        for values in valid.iter().map(|range| &all[range.clone()]) {
            self.count += values.len();
            match page {
                PageValues::Indices(indices) => self.push_indices(values, indices),
                PageValues::Plain(bytes) => bytes.extend_from_slice(values.to_byte_slice()),
            }
            if self.has_statistics {
                self.page = values.iter().copied().fold(self.page, narrow);
            }
        }
    }

    fn plain_size(&self, _: &dyn Array, items: Range<usize>) -> usize {
        items.len() * size_of::<T::Native>()
    }

    fn dictionary(&self) -> (&[u8], usize) {
        (self.entries.to_byte_slice(), self.entries.len())
    }

    fn end_page(&mut self) -> Option<Bounds> {
        let (least, greatest) = stored(std::mem::replace(&mut self.page, Number::NO_BOUNDS))?;
        self.chunk = narrow(narrow(self.chunk, least), greatest);
        Some(Bounds { least: least.to_byte_slice().to_vec(), greatest: greatest.to_byte_slice().to_vec() })
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let (least, greatest) = stored(self.chunk).unzip();
        let statistics = ValueStatistics::new(least, greatest, None, Some(nulls), false);
        Number::statistics(statistics.with_backwards_compatible_min_max(true))
    }
}

#[derive(Default)]
struct Strings {
    /// The dictionary in the plain encoding, and where each entry starts in it, with its end last.
    entries: Vec<u8>,
    starts: Vec<usize>,
    indices: HashTable<DictionaryKey>,
    hasher: Hasher,
    /// For each entry, whether the bounds of this page have taken it into account.
    is_in_page: Vec<bool>,
    total_length: usize,
    has_statistics: bool,
    page: Option<Bounds>,
    chunk: Option<Bounds>,
}

/// A short value is found by this alone, with no look at the dictionary.
struct DictionaryKey {
    key: Key,
    length: u32,
    index: u32,
}

/// Bounds that are longer than this are not stored.
const LONGEST_BOUND: usize = 1024;

fn include(bounds: &mut Option<Bounds>, value: &[u8]) {
    match bounds {
        Some(Bounds { least, greatest })
            if least.first() < value.first() && value.first() < greatest.first() => {}
        Some(Bounds { least, .. }) if value < &**least => value.clone_into(least),
        Some(Bounds { greatest, .. }) if value > &**greatest => value.clone_into(greatest),
        Some(_) => {}
        None => *bounds = Some(Bounds { least: value.to_vec(), greatest: value.to_vec() }),
    }
}

fn put_plain(value: &[u8], out: &mut Vec<u8>) {
    // A page with a longer value is refused.
    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
    out.extend_from_slice(value);
}

impl Strings {
    #[inline(always)]
    fn index_of(&mut self, value: &[u8]) -> u32 {
        let Self { entries, starts, indices, hasher, .. } = self;
        let bytes_of = |&DictionaryKey { index, .. }: &DictionaryKey| {
            &entries[starts[index as usize] + size_of::<u32>()..starts[index as usize + 1]]
        };
        // A longer value than a page can hold is refused with its page.
        let key = Key::of(value);
        let length = value.len() as u32;
        let hash = hasher.hash(key, value.len(), || value);
        let is_same = |entry: &DictionaryKey| {
            entry.key == key && entry.length == length && (value.len() <= SHORT || bytes_of(entry) == value)
        };
        if let Some(entry) = indices.find(hash, is_same) {
            return entry.index;
        }
        let index = indices.len() as u32;
        let hash_of =
            |entry: &DictionaryKey| hasher.hash(entry.key, entry.length as usize, || bytes_of(entry));
        indices.insert_unique(hash, DictionaryKey { key, length, index }, hash_of);
        put_plain(value, entries);
        starts.push(entries.len());
        self.is_in_page.push(false);
        index
    }

    fn push_from<O: OffsetSizeTrait>(
        &mut self,
        starts: &[O],
        bytes: &[u8],
        valid: &[Range<usize>],
        page: &mut PageValues,
    ) {
        if self.indices.is_empty() {
            self.indices = HashTable::with_capacity(first_room(valid, page));
        }
        for range in valid {
            for ends in starts[range.start..=range.end].windows(2) {
                let value = &bytes[ends[0].as_usize()..ends[1].as_usize()];
                self.total_length += value.len();
                let is_new_in_page = match page {
                    PageValues::Indices(indices) => {
                        let index = self.index_of(value);
                        indices.push(index);
                        !std::mem::replace(&mut self.is_in_page[index as usize], true)
                    }
                    PageValues::Plain(plain) => {
                        put_plain(value, plain);
                        true
                    }
                };
                if is_new_in_page && self.has_statistics {
                    include(&mut self.page, value);
                }
            }
        }
    }
}

/// Evaluates `$body` with `$strings` as the array of text or bytes that `$array` is.
macro_rules! with_strings {
    ($array:ident, |$strings:ident| $body:expr) => {
        if let Some($strings) = $array.as_string_opt::<i64>() {
            $body
        } else if let Some($strings) = $array.as_binary_opt::<i64>() {
            $body
        } else if let Some($strings) = $array.as_string_opt::<i32>() {
            $body
        } else {
            let $strings = $array.as_binary::<i32>();
            $body
        }
    };
}

impl Values for Strings {
    fn push(&mut self, array: &dyn Array, valid: &[Range<usize>], page: &mut PageValues) {
        with_strings!(array, |strings| self.push_from(
            strings.value_offsets(),
            strings.value_data(),
            valid,
            page
        ));
    }

    fn declare(&mut self, categories: &dyn Array, most_bytes: usize) {
        with_strings!(categories, |strings| {
            for category in strings.iter().flatten() {
                if self.entries.len() >= most_bytes {
                    break;
                }
                self.index_of(category.as_ref());
            }
        });
    }

    fn plain_size(&self, array: &dyn Array, items: Range<usize>) -> usize {
        let length = with_strings!(array, |strings| {
            (strings.value_offsets()[items.end] - strings.value_offsets()[items.start]) as usize
        });
        length + items.len() * size_of::<u32>()
    }

    fn dictionary(&self) -> (&[u8], usize) {
        (&self.entries, self.indices.len())
    }

    fn end_page(&mut self) -> Option<Bounds> {
        self.is_in_page.fill(false);
        self.page.take().inspect(|page| {
            include(&mut self.chunk, &page.least);
            include(&mut self.chunk, &page.greatest);
        })
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let bounds = self.chunk.as_ref().filter(|bounds| bounds.are_short());
        let bounds =
            bounds.map(|bounds| (ByteArray::from(&*bounds.least), ByteArray::from(&*bounds.greatest)));
        let (least, greatest) = bounds.unzip();
        Statistics::byte_array(least, greatest, None, Some(nulls), false)
    }

    fn total_length(&self) -> Option<i64> {
        Some(self.total_length as i64)
    }
}

impl Bounds {
    /// Whether they are worth their room in the file's metadata.
    pub(super) fn are_short(&self) -> bool {
        self.least.len().max(self.greatest.len()) <= LONGEST_BOUND
    }
}
