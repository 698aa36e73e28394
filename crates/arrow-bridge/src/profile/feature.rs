//! The statistics of one feature.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, Field};
use tfarrow_core::Kind;

use super::FeatureProfile;
use super::classes::ClassStats;
use super::content::Kinds;
use super::detail::Capacity;
use super::dimensions::DimensionStats;
use super::expected::Expected;
use super::frequent::Frequencies;
use super::histogram::{Histogram, Measured, Spread};
use super::report::ExactRange;
use super::sketch::{Moments, Sketch};
use crate::kinds::example::compact::{self, Values};
use crate::kinds::example::{Entry, Section};
use crate::nested::{Column, item_of};
use crate::scalars::Scalars;
use crate::type_name::field_type_name;
use crate::{Error, type_name, varint};

/// Some finite numbers.
#[derive(Debug)]
pub(super) struct Numbers {
    pub(super) spread: Spread,
    pub(super) histogram: Histogram,
    /// Left out where it would not be used.
    pub(super) sketch: Option<Sketch>,
}

impl Numbers {
    #[inline(always)]
    fn add<T: Measured>(&mut self, value: T) {
        let wide = value.exact().to_f64();
        self.spread.add(value);
        self.histogram.add(wide, T::FINEST);
        if let Some(sketch) = &mut self.sketch {
            sketch.add(value.exact());
        }
    }

    fn merge(&mut self, other: Self) {
        self.spread.merge(&other.spread);
        self.histogram.merge(&other.histogram);
        if let Some((own, theirs)) = self.sketch.as_mut().zip(other.sketch) {
            own.merge(theirs);
        }
    }
}

#[derive(Debug)]
pub(super) struct FeatureStats {
    present: u64,
    /// For a column: the rows that have an item in their innermost lists, and those items, NULLs among them.
    filled_rows: u64,
    slots: u64,
    pub(super) bytes: u64,
    steps: Spread,
    lengths: Spread,
    pub(super) numbers: Numbers,
    moments: Moments,
    zeros: u64,
    /// Those of the byte strings.
    pub(super) sizes: Numbers,
    pub(super) nans: u64,
    /// The negative ones, and the positive.
    pub(super) infinities: [u64; 2],
    pub(super) frequencies: Frequencies,
    kinds: Kinds,
    /// The type that is declared for its numbers.
    number_type: Option<Arc<str>>,
    classes: Option<ClassStats>,
    dimensions: DimensionStats,
}

impl FeatureStats {
    pub(super) fn new(capacity: Capacity, expected: Expected) -> Self {
        let numbers = |sketch| Numbers { spread: Spread::default(), histogram: Histogram::default(), sketch };
        Self {
            present: 0,
            filled_rows: 0,
            slots: 0,
            bytes: 0,
            steps: Spread::default(),
            lengths: Spread::default(),
            numbers: numbers(Some(Sketch::new(capacity.buckets))),
            moments: Moments::default(),
            zeros: 0,
            sizes: numbers(None),
            nans: 0,
            infinities: [0; 2],
            frequencies: Frequencies::new(capacity.frequencies),
            kinds: Kinds::default(),
            number_type: expected.number_type,
            classes: expected.classes.map(ClassStats::new),
            dimensions: DimensionStats::new(expected.length, capacity.dimensions),
        }
    }

    /// The entry is compact, and is known to parse. `integers` is scratch space.
    #[inline]
    pub(super) fn observe(&mut self, entry: &Entry<'_>, integers: &mut Vec<i64>) {
        self.bytes += entry.size as u64;
        if entry.section == Section::Context {
            self.present += u64::from(!entry.value.is_empty());
            return self.observe_values(entry.value, integers);
        }
        let mut list = entry.value;
        let steps = std::iter::from_fn(|| compact::item(&mut list))
            .inspect(|step| self.observe_values(step, integers))
            .count();
        self.present += 1;
        self.steps.add(steps as i64);
    }

    #[inline]
    fn observe_values(&mut self, feature: &[u8], integers: &mut Vec<i64>) {
        let Some(Values { kind, mut bytes }) = compact::values(feature) else { return };
        let length = match kind {
            Kind::Bytes => std::iter::from_fn(|| compact::item(&mut bytes))
                .inspect(|value| self.add_bytes(value))
                .count(),
            Kind::Float => {
                let (floats, _) = bytes.as_chunks();
                self.dimensions.add_stored(floats.len(), |nth| f32::from_le_bytes(floats[nth]));
                floats.iter().inspect(|&&bits| self.add_number(f32::from_le_bytes(bits))).count()
            }
            Kind::Int64 => {
                integers.clear();
                varint::decode(bytes, integers).ok();
                self.dimensions.add_stored(integers.len(), |nth| integers[nth]);
                self.add_labels(integers.iter().copied());
                integers.iter().inspect(|&&value| self.add_number(value)).count()
            }
        };
        self.lengths.add(length as i64);
    }

    /// `column` holds no structs. Of lists in lists, the outer ones count as steps.
    pub(super) fn observe_column(&mut self, column: &Column) -> Result<(), Error> {
        let present = (column.values.len() - column.values.logical_null_count()) as u64;
        self.present += present;
        self.bytes += column.values.to_data().get_slice_memory_size().unwrap_or(0) as u64;
        let mut values = column.clone();
        let mut outermost = true;
        // Where each row's items start, at the level that has been reached.
        let mut starts = Vec::new();
        let mut offsets = Vec::new();
        while let Some(items) = values.items()? {
            let is_innermost = item_of(items.column.field.data_type()).is_none();
            if is_innermost || outermost {
                let counted = if is_innermost { &mut self.lengths } else { &mut self.steps };
                let lists =
                    items.offsets.lengths().enumerate().filter(|(slot, _)| values.values.is_valid(*slot));
                lists.for_each(|(_, length)| counted.add(length as i64));
            }
            if outermost {
                starts = items.offsets.to_vec();
            } else {
                for start in &mut starts {
                    *start = items.offsets[*start as usize];
                }
            }
            offsets.push(items.offsets);
            values = items.column;
            outermost = false;
        }
        if outermost {
            self.lengths.add_ones(present);
            self.filled_rows += column.values.len() as u64;
        }
        self.filled_rows += starts.windows(2).filter(|ends| ends[0] < ends[1]).count() as u64;
        self.slots += values.values.len() as u64;
        let scalars = Scalars::of(&values.values)?;
        self.dimensions.add_column(&offsets, &scalars);
        match &scalars {
            Scalars::Integers(labels) => self.add_labels(labels.iter().flatten()),
            Scalars::Unsigned(labels) => self.add_labels(labels.iter().flatten()),
            _ => {}
        }
        match scalars {
            Scalars::Integers(numbers) => numbers.iter().flatten().for_each(|number| self.add_number(number)),
            Scalars::Unsigned(numbers) => numbers.iter().flatten().for_each(|number| self.add_number(number)),
            Scalars::Singles(numbers) => numbers.iter().flatten().for_each(|number| self.add_number(number)),
            Scalars::Doubles(numbers) => numbers.iter().flatten().for_each(|number| self.add_number(number)),
            Scalars::Bytes(strings) => strings.iter().flatten().for_each(|string| self.add_bytes(string)),
        }
        Ok(())
    }

    #[inline]
    fn add_labels<T: Into<i128>>(&mut self, labels: impl Iterator<Item = T>) {
        if let Some(classes) = &mut self.classes {
            labels.for_each(|label| classes.add(label.into()));
        }
    }

    #[inline(always)]
    fn add_number<T: Measured>(&mut self, value: T) {
        let wide = value.exact().to_f64();
        if wide.is_finite() {
            self.numbers.add(value);
            self.moments.add(value.exact());
            self.zeros += u64::from(wide == 0.0);
        } else {
            *(if wide.is_nan() { &mut self.nans } else { &mut self.infinities[usize::from(wide > 0.0)] }) +=
                1;
        }
        self.frequencies.add_number(value.exact());
    }

    #[inline(always)]
    fn add_bytes(&mut self, value: &[u8]) {
        self.sizes.add(value.len() as i64);
        self.frequencies.add_bytes(value);
        self.kinds.add(value);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.present += other.present;
        self.filled_rows += other.filled_rows;
        self.slots += other.slots;
        self.bytes += other.bytes;
        self.zeros += other.zeros;
        self.nans += other.nans;
        self.infinities = [0, 1].map(|sign| self.infinities[sign] + other.infinities[sign]);
        self.steps.merge(&other.steps);
        self.lengths.merge(&other.lengths);
        self.numbers.merge(other.numbers);
        self.moments.merge(other.moments);
        self.sizes.merge(other.sizes);
        self.frequencies.merge(other.frequencies);
        self.kinds.merge(&other.kinds);
        self.dimensions.merge(other.dimensions);
        if let Some((own, theirs)) = self.classes.as_mut().zip(other.classes) {
            own.merge(theirs);
        }
    }

    /// For a column of `rows` rows: the share of them that has values. An empty list has none, as a NULL has none.
    pub(super) fn filled_share(&self, rows: u64) -> f64 {
        if self.total() == self.slots {
            return self.filled_rows as f64 / rows.max(1) as f64;
        }
        self.filled_rows as f64 / rows.max(1) as f64 * (self.total() as f64 / self.slots as f64)
    }

    /// How many values it has seen.
    pub(super) fn total(&self) -> u64 {
        self.numbers.spread.count()
            + self.sizes.spread.count()
            + self.nans
            + self.infinities.iter().sum::<u64>()
    }

    pub(super) fn finish(&self, column: &Field, all_bytes: f64) -> FeatureProfile {
        let is_text = holds_text(column.data_type());
        let total = self.total();
        let values = self.numbers.spread.exact_range();
        let drawn = if values.is_some() { &self.numbers } else { &self.sizes };
        let binary_sizes = self.sizes.spread.range().filter(|_| !is_text);
        FeatureProfile {
            name: column.name().clone(),
            type_name: field_type_name(column),
            present: self.present,
            byte_share: (self.bytes as f64 / all_bytes.max(1.0)).min(1.0),
            steps: self.steps.range(),
            lengths: self.lengths.range(),
            values: values.map(ExactRange::rounded),
            exact_values: values,
            std: self.moments.deviation(),
            quantiles: self.numbers.sketch.as_ref().and_then(Sketch::quantiles),
            zeros: self.zeros,
            value_bytes: self.sizes.spread.range(),
            nans: self.nans,
            infinities: self.infinities.iter().sum(),
            distinct: self.frequencies.distinct().min(total),
            exact: self.frequencies.is_exact(),
            frequent: self.frequencies.finish(is_text, total),
            histogram: drawn.histogram.finish(),
            content: self.kinds.content(binary_sizes, self.number_type.as_deref()),
            kinds: self.kinds.counts(binary_sizes),
            classes: self.classes.as_ref().map(ClassStats::finish),
            dimensions: self.dimensions.finish(),
        }
    }
}

pub(super) fn holds_text(data_type: &DataType) -> bool {
    match (data_type, item_of(data_type)) {
        (_, Some(item)) => holds_text(item.data_type()),
        (DataType::Struct(kinds), _) => kinds.iter().any(|kind| holds_text(kind.data_type())),
        (other, _) => type_name(other) == "string",
    }
}
