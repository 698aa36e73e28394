//! The levels by which Parquet tells nulls and the ends of lists, made from Arrow's offsets a run at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::hybrid;

/// A flat array or a list of one, as rows of items.
pub(super) struct Rows<'a> {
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

impl<'a> Rows<'a> {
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
    definitions: Vec<u8>,
    repetitions: Vec<u8>,
    /// The definition level of a value. A null row has 0, and a null item one less than a value.
    present: u8,
    /// For a column of lists: the definition level of an empty one.
    empty: Option<u8>,
}

impl Levels {
    pub(super) fn new(present: u8, empty: Option<u8>) -> Self {
        Self { definitions: Vec::new(), repetitions: Vec::new(), present, empty }
    }

    pub(super) fn len(&self) -> usize {
        self.definitions.len()
    }

    /// Adds the levels of `range`, and to `valid` the positions of its items that are values.
    pub(super) fn push(&mut self, rows: &Rows<'_>, range: Range<usize>, valid: &mut Vec<Range<usize>>) {
        for_each_run(rows.nulls, range, |run, is_valid| match (is_valid, self.empty) {
            (false, _) => self.add(run.len(), 0),
            (true, None) => self.add_values(run, valid),
            (true, Some(empty)) => run.for_each(|row| self.add_list(rows, row, empty, valid)),
        });
        self.repetitions.resize(if self.empty.is_some() { self.len() } else { 0 }, 0);
    }

    #[inline]
    fn add_list(&mut self, rows: &Rows<'_>, row: usize, empty: u8, valid: &mut Vec<Range<usize>>) {
        let items = rows.items_of(row..row + 1);
        if items.is_empty() {
            return self.add(1, empty);
        }
        // A row's first level repeats nothing, and so it is with the nulls and empty lists before it.
        self.repetitions.resize(self.len() + 1, 0);
        self.repetitions.resize(self.len() + items.len(), 1);
        let nulls = if self.present > empty + 1 { rows.items.nulls() } else { None };
        for_each_run(nulls, items, |run, is_valid| match is_valid {
            true => self.add_values(run, valid),
            false => self.add(run.len(), empty + 1),
        });
    }

    #[inline]
    fn add_values(&mut self, items: Range<usize>, valid: &mut Vec<Range<usize>>) {
        self.add(items.len(), self.present);
        match valid.last_mut() {
            Some(last) if last.end == items.start => last.end = items.end,
            _ => valid.push(items),
        }
    }

    #[inline]
    fn add(&mut self, count: usize, definition: u8) {
        self.definitions.resize(self.len() + count, definition);
    }

    /// Moves the levels to the start of a page.
    pub(super) fn drain_into(&mut self, page: &mut Vec<u8>) {
        for (levels, greatest) in
            [(&mut self.repetitions, self.empty.is_some().into()), (&mut self.definitions, self.present)]
        {
            if greatest > 0 {
                let start = page.len() + size_of::<u32>();
                page.resize(start, 0);
                hybrid::encode(levels, hybrid::width_for(greatest.into()), page);
                let length = (page.len() - start) as u32;
                page[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
            }
            levels.clear();
        }
    }
}

/// Cuts `range` into runs that are all valid or all null.
#[inline]
fn for_each_run(nulls: Option<&NullBuffer>, range: Range<usize>, mut visit: impl FnMut(Range<usize>, bool)) {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return visit(range, true) };
    let mut done = range.start;
    for (start, end) in nulls.inner().slice(range.start, range.len()).set_slices() {
        visit(done..range.start + start, false);
        visit(range.start + start..range.start + end, true);
        done = range.start + end;
    }
    visit(done..range.end, false);
}
