//! The levels by which Parquet tells nulls and the ends of lists, made from Arrow's offsets a run at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::hybrid;

/// The levels of a short list are written in one store of this many.
const SLACK: usize = 8;
/// Levels are encoded once this many wait. As bytes, those of a wide table's empty columns would fill the memory.
const MOST_WAITING: usize = 512;
/// With this many levels for each list, the lists are long or rare, and runs take no more room than bits.
const LEVELS_FOR_RUNS: usize = 20;
const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// A flat array or a list of one, as rows of items.
pub(super) struct ItemRows<'a> {
    pub(super) items: &'a ArrayRef,
    nulls: Option<&'a NullBuffer>,
    starts: Starts<'a>,
}

/// Where each row's items start.
enum Starts<'a> {
    Flat,
    Fixed(usize),
    Small(&'a [i32]),
    Large(&'a [i64]),
}

impl<'a> ItemRows<'a> {
    pub(super) fn of(array: &'a ArrayRef) -> Self {
        let (items, starts) = match array.data_type() {
            DataType::List(_) => {
                (array.as_list::<i32>().values(), Starts::Small(array.as_list::<i32>().value_offsets()))
            }
            DataType::LargeList(_) => {
                (array.as_list::<i64>().values(), Starts::Large(array.as_list::<i64>().value_offsets()))
            }
            DataType::FixedSizeList(_, size) => {
                (array.as_fixed_size_list().values(), Starts::Fixed(*size as usize))
            }
            _ => (array, Starts::Flat),
        };
        Self { items, nulls: array.nulls(), starts }
    }

    /// The positions in `items` of those that belong to `rows`.
    #[inline]
    pub(super) fn items_of(&self, rows: Range<usize>) -> Range<usize> {
        match self.starts {
            Starts::Flat => rows,
            Starts::Fixed(size) => rows.start * size..rows.end * size,
            Starts::Small(starts) => starts[rows.start] as usize..starts[rows.end] as usize,
            Starts::Large(starts) => starts[rows.start] as usize..starts[rows.end] as usize,
        }
    }
}

/// The levels of one page. Each value, null and empty list has one of each kind that its column has.
pub(super) struct Levels {
    /// A value has the greatest. A null row has 0, and a null item one less than a value.
    definitions: Series,
    repetitions: Series,
    /// For a column of lists: the definition level of an empty one.
    empty: Option<u8>,
}

impl Levels {
    pub(super) fn new(present: u8, empty: Option<u8>) -> Self {
        Self { definitions: Series::new(present), repetitions: Series::new(empty.is_some().into()), empty }
    }

    pub(super) fn len(&self) -> usize {
        self.definitions.encoded_count + self.definitions.run_length + self.definitions.waiting.len()
    }

    /// The bytes that the levels take now.
    pub(super) fn size(&self) -> usize {
        self.definitions.size() + self.repetitions.size()
    }

    /// Adds the levels of `range`, and to `valid` the positions of its items that are values.
    pub(super) fn push(&mut self, rows: &ItemRows<'_>, range: Range<usize>, valid: &mut Vec<Range<usize>>) {
        let nulls = rows
            .nulls
            .filter(|nulls| nulls.null_count() > 0)
            .map(|nulls| nulls.slice(range.start, range.len()));
        let present = self.definitions.greatest;
        let definitions = &mut self.definitions.waiting;
        match (self.empty, nulls) {
            (None, None) => {
                definitions.resize(definitions.len() + range.len(), present);
                valid.push(range);
            }
            (None, Some(nulls)) => {
                let end = definitions.len() + range.len();
                for word in nulls.inner().bit_chunks().iter_padded() {
                    definitions.extend(word.to_le_bytes().map(bits_as_bytes).as_flattened());
                }
                definitions.truncate(end);
                valid.extend(nulls.valid_slices().map(|(start, end)| range.start + start..range.start + end));
            }
            (Some(empty), nulls) => {
                let list_rows: Vec<_> = match nulls {
                    Some(nulls) => nulls.valid_indices().collect(),
                    None => (0..range.len()).collect(),
                };
                // In a loop of its own, the offsets of a sparse column come from memory many at a time.
                let list = |&row: &usize| (row, rows.items_of(range.start + row..range.start + row + 1));
                let lists: Vec<_> = list_rows.iter().map(list).collect();
                let item_nulls =
                    rows.items.nulls().filter(|nulls| present > empty + 1 && nulls.null_count() > 0);
                self.push_lists(range.len(), &lists, empty, item_nulls, valid);
            }
        }
        self.definitions.encode_if_many();
        self.repetitions.encode_if_many();
    }

    /// `lists` are those of `rows` rows that are not null, each with its row.
    fn push_lists(
        &mut self,
        rows: usize,
        lists: &[(usize, Range<usize>)],
        empty: u8,
        item_nulls: Option<&NullBuffer>,
        valid: &mut Vec<Range<usize>>,
    ) {
        let present = self.definitions.greatest;
        let count = rows + lists.iter().map(|(_, items)| items.len().saturating_sub(1)).sum::<usize>();
        if item_nulls.is_none() && count >= LEVELS_FOR_RUNS * lists.len().max(1) {
            return self.push_lists_as_runs(rows, lists, empty, valid);
        }
        // A null row has zeros, and so has the repetition of every row's first level.
        let definitions = self.definitions.add_zeros(count + SLACK);
        let repetitions = self.repetitions.add_zeros(count + SLACK);
        let mut later_items = 0;
        for (row, items) in lists {
            let at = row + later_items;
            if items.is_empty() {
                definitions[at] = empty;
                continue;
            }
            later_items += items.len() - 1;
            fill(&mut definitions[at..], items.len(), present);
            fill(&mut repetitions[at + 1..], items.len() - 1, 1);
            for_each_run(item_nulls, items.clone(), |run, is_valid| match (is_valid, valid.last_mut()) {
                (false, _) => definitions[at + run.start - items.start..][..run.len()].fill(empty + 1),
                (true, Some(last)) if last.end == run.start => last.end = run.end,
                (true, _) => valid.push(run),
            });
        }
        for Series { waiting, .. } in [&mut self.definitions, &mut self.repetitions] {
            waiting.truncate(waiting.len() - SLACK);
        }
    }

    /// Like [`push_lists`](Self::push_lists), with work for each list and none for each level. No item is null.
    fn push_lists_as_runs(
        &mut self,
        rows: usize,
        lists: &[(usize, Range<usize>)],
        empty: u8,
        valid: &mut Vec<Range<usize>>,
    ) {
        let Self { definitions, repetitions, .. } = self;
        let present = definitions.greatest;
        definitions.encode_waiting();
        repetitions.encode_waiting();
        let mut next_row = 0;
        for (row, items) in lists {
            let null_rows = row - next_row;
            next_row = row + 1;
            definitions.add_run(0, null_rows);
            repetitions.add_run(0, null_rows + 1);
            if items.is_empty() {
                definitions.add_run(empty, 1);
                continue;
            }
            definitions.add_run(present, items.len());
            repetitions.add_run(1, items.len() - 1);
            match valid.last_mut() {
                Some(last) if last.end == items.start => last.end = items.end,
                _ => valid.push(items.clone()),
            }
        }
        definitions.add_run(0, rows - next_row);
        repetitions.add_run(0, rows - next_row);
    }

    /// Moves the levels to the start of a page.
    pub(super) fn drain_into(&mut self, page: &mut Vec<u8>) {
        self.repetitions.drain_into(page);
        self.definitions.drain_into(page);
    }
}

/// A page's levels of one kind: the earlier ones encoded, and the latest as one run or as a byte each.
struct Series {
    /// Where this is 0, the page stores no levels of the kind.
    greatest: u8,
    encoded: Vec<u8>,
    encoded_count: usize,
    run_level: u8,
    run_length: usize,
    waiting: Vec<u8>,
}

impl Series {
    fn new(greatest: u8) -> Self {
        Self {
            greatest,
            encoded: Vec::new(),
            encoded_count: 0,
            run_level: 0,
            run_length: 0,
            waiting: Vec::new(),
        }
    }

    fn size(&self) -> usize {
        self.encoded.len() + self.waiting.len()
    }

    fn width(&self) -> usize {
        hybrid::width_for(self.greatest.into())
    }

    fn add_zeros(&mut self, count: usize) -> &mut [u8] {
        self.end_run();
        let start = self.waiting.len();
        self.waiting.resize(start + count, 0);
        &mut self.waiting[start..]
    }

    /// No bytes may be waiting.
    #[inline(always)]
    fn add_run(&mut self, level: u8, count: usize) {
        if count > 0 && level != self.run_level {
            self.end_run();
            self.run_level = level;
        }
        self.run_length += count;
    }

    #[inline(always)]
    fn end_run(&mut self) {
        if self.run_length > 0 {
            hybrid::put_run(self.run_level, self.run_length, u8::BITS as usize, &mut self.encoded);
            self.encoded_count += std::mem::take(&mut self.run_length);
        }
    }

    /// Makes way for runs. Only a page's last group may be short, so the last few levels become runs too.
    fn encode_waiting(&mut self) {
        let waiting = std::mem::take(&mut self.waiting);
        let done = hybrid::encode_whole_groups(&waiting, self.width(), &mut self.encoded);
        self.encoded_count += done;
        for &level in &waiting[done..] {
            self.add_run(level, 1);
        }
    }

    fn encode_if_many(&mut self) {
        if self.waiting.len() < MOST_WAITING {
            return;
        }
        let done = match self.greatest {
            0 => self.waiting.len(),
            _ => hybrid::encode_whole_groups(&self.waiting, self.width(), &mut self.encoded),
        };
        self.waiting.drain(..done);
        self.encoded_count += done;
    }

    fn drain_into(&mut self, page: &mut Vec<u8>) {
        self.end_run();
        if self.greatest > 0 {
            hybrid::encode(&self.waiting, self.width(), &mut self.encoded);
            page.extend_from_slice(&(self.encoded.len() as u32).to_le_bytes());
            page.append(&mut self.encoded);
        }
        self.waiting.clear();
        self.encoded_count = 0;
    }
}

/// Each bit as a byte of 0 or 1, the lowest first.
#[inline]
fn bits_as_bytes(bits: u8) -> [u8; 8] {
    let own_bit = (u64::from(bits) * ONES) & 0x8040_2010_0804_0201;
    ((own_bit + 0x7f * ONES) >> 7 & ONES).to_le_bytes()
}

/// Sets the first `count` of `levels`. The others are zeros, and at least [`SLACK`] of them.
#[inline]
fn fill(levels: &mut [u8], count: usize, level: u8) {
    if count >= SLACK {
        return levels[..count].fill(level);
    }
    let bytes = (u64::from(level) * ONES) & ((1 << (8 * count)) - 1);
    levels[..SLACK].copy_from_slice(&bytes.to_le_bytes());
}

/// Cuts `range` into runs that are all valid or all null.
#[inline]
fn for_each_run(nulls: Option<&NullBuffer>, range: Range<usize>, mut visit: impl FnMut(Range<usize>, bool)) {
    let Some(nulls) = nulls else { return visit(range, true) };
    let mut done = range.start;
    for (start, end) in nulls.inner().slice(range.start, range.len()).set_slices() {
        visit(done..range.start + start, false);
        visit(range.start + start..range.start + end, true);
        done = range.start + end;
    }
    visit(done..range.end, false);
}
