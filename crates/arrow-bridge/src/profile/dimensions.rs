//! Figures for each dimension of a list of fixed length, such as a robot's action.

use arrow::array::{Array, ArrowPrimitiveType, PrimitiveArray};
use arrow::buffer::OffsetBuffer;
use serde::Serialize;

use super::content::brackets;
use super::histogram::Measured;
use super::report::{Exact, short_number};
use super::sketch::Moments;
use crate::scalars::Scalars;

/// Up to this many dimensions are all shown. Of more, only the first few are.
const ALL_SHOWN: usize = 32;
const FIRST_SHOWN: usize = 8;

/// What is known of the length of a feature's lists before any is read.
#[derive(Debug, Clone, Default)]
pub(super) enum Length {
    /// The lists count as fixed for as long as they have one length.
    #[default]
    Open,
    /// Each value has this shape. In a column it is so many `levels` of lists, and a record has its values end to end.
    Declared { shape: Vec<usize>, levels: usize },
    /// The lists have no dimensions: their items are steps, say, or they have turned out to differ in length.
    Irregular,
}

#[derive(Debug, Default)]
struct Figures {
    /// The least and the greatest finite number.
    extremes: Option<(Exact, Exact)>,
    moments: Moments,
    nans: u64,
    infinities: u64,
    nulls: u64,
}

#[inline(always)]
fn is_below(a: Exact, b: Exact) -> bool {
    match (a, b) {
        (Exact::Integer(a), Exact::Integer(b)) => a < b,
        (Exact::Unsigned(a), Exact::Unsigned(b)) => a < b,
        _ => a.to_f64() < b.to_f64(),
    }
}

impl Figures {
    #[inline(always)]
    fn add(&mut self, number: Exact) {
        let wide = number.to_f64();
        if wide.is_finite() {
            self.widen(number);
            self.moments.add(number);
        } else if wide.is_nan() {
            self.nans += 1;
        } else {
            self.infinities += 1;
        }
    }

    #[inline(always)]
    fn widen(&mut self, number: Exact) {
        let (min, max) = self.extremes.get_or_insert((number, number));
        if is_below(number, *min) {
            *min = number;
        }
        if is_below(*max, number) {
            *max = number;
        }
    }

    fn merge(&mut self, other: Self) {
        if let Some((min, max)) = other.extremes {
            self.widen(min);
            self.widen(max);
        }
        self.moments.merge(other.moments);
        self.nans += other.nans;
        self.infinities += other.infinities;
        self.nulls += other.nulls;
    }
}

#[derive(Debug)]
pub(super) struct DimensionStats {
    length: Length,
    /// The numbers in a list, or 0 until that is known.
    width: usize,
    /// How many of the first dimensions get figures.
    capacity: usize,
    lists: u64,
    figures: Vec<Figures>,
}

impl DimensionStats {
    pub(super) fn new(length: Length, capacity: usize) -> Self {
        let width = match &length {
            Length::Declared { shape, .. } => {
                shape.iter().fold(1, |all: usize, &size| all.saturating_mul(size))
            }
            _ => 0,
        };
        let is_empty = width == 0 && matches!(length, Length::Declared { .. });
        let length = if is_empty { Length::Irregular } else { length };
        Self { length, width, capacity, lists: 0, figures: Vec::new() }
    }

    #[inline(always)]
    fn is_irregular(&self) -> bool {
        matches!(self.length, Length::Irregular)
    }

    fn give_up(&mut self) {
        self.length = Length::Irregular;
        self.figures = Vec::new();
    }

    /// Adds a feature of one record or step, which has `count` numbers.
    #[inline(always)]
    pub(super) fn add_stored<T: Measured>(&mut self, count: usize, number_at: impl Fn(usize) -> T) {
        if self.is_irregular() || count == 0 {
            return;
        }
        let is_flat = matches!(self.length, Length::Declared { .. }) && count.is_multiple_of(self.width);
        let width = if is_flat { self.width } else { count };
        for start in (0..count).step_by(width) {
            self.add_list(width, |nth| Some(number_at(start + nth)));
        }
    }

    /// Adds a column's `values`, which lie inside lists with these offsets, outermost first.
    pub(super) fn add_column(&mut self, offsets: &[OffsetBuffer<i64>], values: &Scalars) {
        fn add<T>(stats: &mut DimensionStats, levels: &[OffsetBuffer<i64>], numbers: &PrimitiveArray<T>)
        where
            T: ArrowPrimitiveType<Native: Measured>,
        {
            let start_of = |list: usize| levels.iter().fold(list, |slot, offsets| offsets[slot] as usize);
            for list in 0..levels[0].len() - 1 {
                let start = start_of(list);
                let number_at = |nth| numbers.is_valid(start + nth).then(|| numbers.value(start + nth));
                stats.add_list(start_of(list + 1) - start, number_at);
            }
        }

        let levels = match self.length {
            Length::Open => 1,
            Length::Declared { levels, .. } => levels,
            Length::Irregular => return,
        };
        let Some(outer) = offsets.len().checked_sub(levels) else { return self.give_up() };
        let levels = &offsets[outer..];
        match values {
            Scalars::Integers(numbers) => add(self, levels, numbers),
            Scalars::Unsigned(numbers) => add(self, levels, numbers),
            Scalars::Singles(numbers) => add(self, levels, numbers),
            Scalars::Doubles(numbers) => add(self, levels, numbers),
            Scalars::Bytes(_) => self.give_up(),
        }
    }

    /// An empty list stands for none, since a record often has one in place of a value that is missing.
    #[inline]
    fn add_list<T: Measured>(&mut self, width: usize, number_at: impl Fn(usize) -> Option<T>) {
        if width == 0 || !self.takes(width) {
            return;
        }
        self.lists += 1;
        for (nth, figures) in self.figures.iter_mut().enumerate() {
            match number_at(nth) {
                Some(number) => figures.add(number.exact()),
                None => figures.nulls += 1,
            }
        }
    }

    /// Whether lists of this width still leave the length fixed. If so, there are figures for them.
    #[inline]
    fn takes(&mut self, width: usize) -> bool {
        if self.is_irregular() || width == 1 || (self.width != 0 && self.width != width) {
            self.give_up();
            return false;
        }
        if self.figures.is_empty() {
            self.width = width;
            self.figures = (0..width.min(self.capacity)).map(|_| Figures::default()).collect();
        }
        true
    }

    pub(super) fn merge(&mut self, other: Self) {
        if other.is_irregular() {
            self.give_up();
        } else if other.lists > 0 && self.takes(other.width) {
            self.lists += other.lists;
            self.figures.truncate(other.figures.len());
            for (own, theirs) in self.figures.iter_mut().zip(other.figures) {
                own.merge(theirs);
            }
        }
    }

    pub(super) fn finish(&self) -> Option<Dimensions> {
        let shape = match &self.length {
            Length::Declared { shape, .. } if self.lists > 0 => shape.clone(),
            // One list does not show that the length is fixed.
            Length::Open if self.lists > 1 => vec![self.width],
            _ => return None,
        };
        let describe = |(nth, figures): (usize, &Figures)| Dimension {
            index: index_in(&shape, nth),
            min: figures.extremes.map(|(min, _)| min),
            mean: figures.moments.mean(),
            std: figures.moments.deviation(),
            max: figures.extremes.map(|(_, max)| max),
            nans: figures.nans,
            infinities: figures.infinities,
            nulls: figures.nulls,
        };
        let each = self.figures.iter().enumerate().map(describe).collect();
        Some(Dimensions { shape, lists: self.lists, each })
    }
}

/// The index of the `nth` number of a tensor, whose last axis varies fastest.
fn index_in(shape: &[usize], mut nth: usize) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (place, size) in index.iter_mut().zip(shape).rev() {
        *place = nth % size;
        nth /= size;
    }
    index
}

/// The figures for each dimension of lists that have one length.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Dimensions {
    /// That length, or the shape of a tensor.
    pub shape: Vec<usize>,
    /// How many such lists there are.
    pub lists: u64,
    /// The dimensions in order. Of a long list, only the first are here.
    pub each: Vec<Dimension>,
}

/// The figures of the numbers at one place of a list.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Dimension {
    /// The place, with a number for each axis of the shape.
    pub index: Vec<usize>,
    min: Option<Exact>,
    /// The mean of the finite numbers.
    pub mean: Option<f64>,
    /// Their standard deviation, as that of a whole population.
    pub std: Option<f64>,
    max: Option<Exact>,
    /// How many floats are NaN.
    pub nans: u64,
    /// How many floats are infinite.
    pub infinities: u64,
    /// How many items are NULL.
    pub nulls: u64,
}

impl Dimensions {
    /// The headings of [`cells`](Self::cells). NULLs have a column only if there are some.
    pub fn headings(&self) -> Vec<&'static str> {
        let mut headings = vec!["dimension", "min", "mean", "std", "max", "NaN"];
        headings.extend(self.has_nulls().then_some("NULL"));
        headings
    }

    /// The row of one dimension in a table of figures.
    pub fn cells(&self, dimension: &Dimension) -> Vec<String> {
        let figures = [dimension.min(), dimension.mean, dimension.std, dimension.max()];
        let [min, mean, std, max] = figures.map(|figure| figure.map_or("-".to_owned(), short_number));
        let mut cells = vec![brackets(&dimension.index), min, mean, std, max, dimension.nans.to_string()];
        cells.extend(self.has_nulls().then(|| dimension.nulls.to_string()));
        cells
    }

    fn has_nulls(&self) -> bool {
        self.each.iter().any(|dimension| dimension.nulls > 0)
    }

    /// The dimensions that are shown at first sight, and the others.
    pub fn shown(&self) -> (&[Dimension], &[Dimension]) {
        self.each.split_at(if self.each.len() <= ALL_SHOWN { self.each.len() } else { FIRST_SHOWN })
    }

    pub(super) fn summary(&self) -> String {
        let all: usize = self.shape.iter().product();
        let kept = self.each.len();
        let part = if kept < all { format!(", with figures for the first {kept}") } else { String::new() };
        format!("shape: {}{part}", brackets(&self.shape))
    }
}

impl Dimension {
    /// The least finite number. An integer past 2⁵³ is rounded here and not in the JSON.
    pub fn min(&self) -> Option<f64> {
        self.min.map(Exact::to_f64)
    }

    /// The greatest, likewise.
    pub fn max(&self) -> Option<f64> {
        self.max.map(Exact::to_f64)
    }
}
