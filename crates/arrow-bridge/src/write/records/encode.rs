//! Lays records out a column at a time: one pass for the sizes, and one for the bytes.
//!
//! So the work is for each value that is present, and no length is ever patched or moved.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Int64Type};
use tfarrow_core::{Kind, wire};

use super::flatten::Level;
use super::store::Stored;
use super::values::{Cursor, Values, field_size};
use crate::short;

pub(super) const MAX_PAYLOAD: usize = i32::MAX as usize;
pub(super) const TOO_LARGE: &str = "the record would be larger than 2 GiB, which is protobuf's limit";

/// Evaluates `$body` with `$features` as those of the stored `$column`, whatever their kind.
macro_rules! with_features {
    ($column:ident, |$features:ident| $body:expr) => {
        match $column.values.data_type() {
            DataType::Int64 => {
                let $features =
                    Features::new($column, &$column.values.as_primitive::<Int64Type>().values()[..]);
                $body
            }
            DataType::Float32 => {
                let $features =
                    Features::new($column, &$column.values.as_primitive::<Float32Type>().values()[..]);
                $body
            }
            _ => {
                let $features = Features::new($column, $column.values.as_binary::<i64>());
                $body
            }
        }
    };
}

/// The records of all the rows, framed. Fails with a row that is too large.
pub(super) fn records(columns: &[Stored<'_>], rows: usize, is_sequence: bool) -> Result<Vec<u8>, usize> {
    let mut layout = EncodingLayout { maps: vec![[0; 2]; rows], sizes: Vec::new(), present: Vec::new() };
    for column in columns {
        with_features!(column, |features| features.measure(&mut layout));
    }
    let payload_size =
        |[context, lists]: [usize; 2]| field_size(context) + if is_sequence { field_size(lists) } else { 0 };
    let payloads: Vec<_> = layout.maps.iter().copied().map(payload_size).collect();
    if let Some(row) = payloads.iter().position(|&size| size > MAX_PAYLOAD) {
        return Err(row);
    }

    let total = payloads.iter().map(|size| size + wire::FRAMING).sum();
    let mut out = vec![0; total];
    let mut cursor = Cursor(&mut out);
    for maps in &mut layout.maps {
        cursor.take(wire::PAYLOAD_START);
        for (number, map) in (1..).zip(&mut maps[..1 + usize::from(is_sequence)]) {
            cursor.open_field(number, *map);
            cursor.take(std::mem::replace(map, total - cursor.0.len()));
        }
        cursor.take(wire::FRAMING - wire::PAYLOAD_START);
    }
    let sizes = std::mem::take(&mut layout.sizes);
    let mut sizes = &sizes[..];
    for column in columns {
        sizes = with_features!(column, |features| features.fill(&mut layout, sizes, &mut out));
    }
    let mut rest = &mut out[..];
    payloads.iter().filter_map(|size| rest.split_off_mut(..size + wire::FRAMING)).for_each(wire::seal_record);
    Ok(out)
}

/// What the two passes share.
struct EncodingLayout {
    /// For each row, the sizes of its two maps, and later where their next entries go.
    maps: Vec<[usize; 2]>,
    /// What the second pass would have to work out again.
    sizes: Vec<usize>,
    /// The rows that have the current column, each with its values or steps.
    present: Vec<(usize, Range<usize>)>,
}

impl EncodingLayout {
    /// In a loop of its own, the offsets of a sparse column come from memory many at a time.
    fn find_present(&mut self, offsets: Option<&[i64]>, nulls: Option<&NullBuffer>) {
        let with_range = |row| (row, range_of(offsets, row));
        self.present.clear();
        match nulls {
            Some(nulls) if offsets.is_some() && 2 * nulls.null_count() > nulls.len() => {
                self.present.extend(nulls.valid_indices().map(|row| (row, 0..0)));
                for (row, range) in &mut self.present {
                    *range = range_of(offsets, *row);
                }
            }
            Some(nulls) => nulls.valid_indices().for_each(|row| self.present.push(with_range(row))),
            None => self.present.extend((0..self.maps.len()).map(with_range)),
        }
    }
}

#[inline(always)]
fn range_of(offsets: Option<&[i64]>, slot: usize) -> Range<usize> {
    offsets.map_or(slot..slot + 1, |offsets| offsets[slot] as usize..offsets[slot + 1] as usize)
}

/// The features of one column, one for each row or step.
struct Features<'a, V> {
    key: &'a [u8],
    values: V,
    offsets: Option<&'a [i64]>,
    nulls: Option<&'a NullBuffer>,
    steps: Option<&'a Level>,
}

impl<'a, V: Values> Features<'a, V> {
    fn new(stored: &'a Stored<'_>, values: V) -> Self {
        let (offsets, nulls) = match &stored.lists {
            Some(lists) => (Some(&lists.offsets[..]), lists.nulls.as_ref()),
            None => (None, stored.values.nulls()),
        };
        Self { key: stored.key.as_bytes(), values, offsets, nulls, steps: stored.steps.as_ref() }
    }

    /// `content` is the [size](Values::size) of the values.
    #[inline(always)]
    fn list_size(content: usize) -> usize {
        if content == 0 || V::KIND == Kind::Bytes { content } else { field_size(content) }
    }

    #[inline(always)]
    fn feature_size(content: usize) -> usize {
        field_size(Self::list_size(content))
    }

    #[inline(always)]
    fn entry_size(&self, value: usize) -> usize {
        field_size(field_size(self.key.len()) + field_size(value))
    }

    #[inline(always)]
    fn open_entry(&self, value: usize, cursor: &mut Cursor<'_>) {
        cursor.open_field(1, field_size(self.key.len()) + field_size(value));
        cursor.open_field(1, self.key.len());
        cursor.put(self.key);
        cursor.open_field(2, value);
    }

    #[inline(always)]
    fn open_feature(content: usize, cursor: &mut Cursor<'_>) {
        cursor.open_field(V::KIND as u8, Self::list_size(content));
        if V::KIND != Kind::Bytes && content > 0 {
            cursor.open_field(1, content);
        }
    }

    #[inline(always)]
    fn has(&self, step: usize) -> bool {
        self.nulls.is_none_or(|nulls| nulls.is_valid(step))
    }

    /// Adds the column's entries to the sizes of the maps.
    fn measure(&self, layout: &mut EncodingLayout) {
        let Some(steps) = self.steps else {
            layout.find_present(self.offsets, self.nulls);
            let maps = &mut layout.maps[..];
            return layout.sizes.extend(layout.present.iter().map(|(row, range)| {
                let content = self.values.size(range.clone());
                maps[*row][0] += self.entry_size(Self::feature_size(content));
                content
            }));
        };
        layout.find_present(Some(&steps.offsets), steps.nulls.as_ref());
        let EncodingLayout { maps, sizes, present } = layout;
        for (row, steps) in present {
            let list = sizes.len();
            sizes.push(0);
            for step in steps.clone() {
                let content = self.has(step).then(|| self.values.size(range_of(self.offsets, step)));
                sizes.extend(content);
                sizes[list] += field_size(content.map_or(0, Self::feature_size));
            }
            maps[*row][1] += self.entry_size(sizes[list]);
        }
    }

    /// Writes the column's entries, and returns the `sizes` of the later columns.
    fn fill<'s>(&self, layout: &mut EncodingLayout, sizes: &'s [usize], out: &mut [u8]) -> &'s [usize] {
        let Some(steps) = self.steps else {
            layout.find_present(self.offsets, self.nulls);
            let (own, later) = sizes.split_at(layout.present.len());
            self.fill_context(layout, own, out);
            return later;
        };
        layout.find_present(Some(&steps.offsets), steps.nulls.as_ref());
        let total = out.len();
        let mut sizes = sizes.iter();
        let mut next_size = || sizes.next().copied().unwrap_or(0);
        for (row, steps) in &layout.present {
            let mut cursor = Cursor(&mut out[layout.maps[*row][1]..]);
            self.open_entry(next_size(), &mut cursor);
            for step in steps.clone() {
                // A NULL step is a feature with no kind.
                let content = self.has(step).then(&mut next_size);
                cursor.open_field(1, content.map_or(0, Self::feature_size));
                if let Some(content) = content {
                    Self::open_feature(content, &mut cursor);
                    self.values.put(range_of(self.offsets, step), Cursor(cursor.take(content)));
                }
            }
            layout.maps[*row][1] = total - cursor.0.len();
        }
        sizes.as_slice()
    }

    fn fill_context(
        &self,
        EncodingLayout { maps, present, .. }: &mut EncodingLayout,
        sizes: &[usize],
        out: &mut [u8],
    ) {
        // All that comes before the values depends only on their size, which is often that of the last row's.
        let mut head = Vec::new();
        let mut head_is_for = None;
        for ((row, range), &content) in present.iter().zip(sizes) {
            if head_is_for != Some(content) {
                head_is_for = Some(content);
                let feature = Self::feature_size(content);
                head.resize(self.entry_size(feature) - content, 0);
                let mut cursor = Cursor(&mut head);
                self.open_entry(feature, &mut cursor);
                Self::open_feature(content, &mut cursor);
            }
            let at = &mut maps[*row][0];
            let (front, values) = out[*at..][..head.len() + content].split_at_mut(head.len());
            *at += head.len() + content;
            short::copy(front, &head);
            self.values.put(range.clone(), Cursor(values));
        }
    }
}
