//! Flattens rows into the keys of an `Example`, as TFDS does.
//!
//! The values of a sequence lie end to end in one feature. Sequences inside it add a feature with their lengths.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use tfarrow_core::wire::FRAMING;

use super::super::encode;
use super::super::flatten::{Level, Nested};
use super::super::store::Stored;
use super::media::{ImageFormat, Images};
use super::nulls;
use super::plan::{Content, Dict, Feature, Leaf, Role, first_rounded, unpacked};
use crate::buffers::Misfit;
use crate::nested::{Column, Items, members_of};
use crate::types::Element;
use crate::{Error, Meaning};

/// What TFDS has for a label that is withheld.
const NO_LABEL: i64 = -1;

/// One key of the records.
struct Flat {
    key: String,
    /// Without it, each row has one value.
    lists: Option<Level>,
    values: ArrayRef,
}

#[derive(Default)]
struct Flattener {
    first_row: u64,
    /// The names from the column to the current feature.
    path: Vec<String>,
    /// The offsets of the sequences around the current values, outermost first.
    sequences: Vec<OffsetBuffer<i64>>,
    flats: Vec<Flat>,
}

/// The framed record of each of `rows`. Errors count them from `first_row`.
pub(super) fn records(
    features: &Dict,
    rows: &RecordBatch,
    first_row: u64,
) -> Result<LargeBinaryArray, Error> {
    let mut flattener = Flattener { first_row, ..Flattener::default() };
    let columns = Vec::from_iter(Column::all_of(rows));
    flattener.add_dict(features, &columns).map_err(|error| with_other_nulls(error, features, &columns))?;
    let mut stored = Vec::new();
    for Flat { key, lists, values } in &flattener.flats {
        stored.push(Stored { key, steps: None, lists: lists.clone(), values: Arc::clone(values) });
    }
    let framed = encode::records(&stored, rows.num_rows(), false).map_err(|row| Error::Unwritable {
        row: first_row + row as u64,
        problem: encode::TOO_LARGE.to_owned(),
    })?;

    let mut ends = vec![0];
    let mut end = 0;
    while let Some(length) = framed[end..].first_chunk() {
        end += u64::from_le_bytes(*length) as usize + FRAMING;
        ends.push(end as i64);
    }
    Ok(LargeBinaryArray::new(OffsetBuffer::new(ends.into()), framed.into(), None))
}

/// If `error` is of a NULL, adds the other columns that have one in this batch, and a way out for all columns.
fn with_other_nulls(mut error: Error, features: &Dict, columns: &[Column]) -> Error {
    let has_null = |(feature, column): &(&Feature, &Column)| {
        let outcome = Flattener::default().add_feature(feature, column);
        matches!(outcome, Err(Error::Unwritable { problem, .. }) if problem.contains(nulls::HAS_NULL))
    };
    if let Error::Unwritable { problem, .. } = &mut error
        && problem.contains(nulls::HAS_NULL)
    {
        let others = features.members.iter().zip(features.stored(columns)).filter(has_null).skip(1);
        let others = Vec::from_iter(others.map(|(feature, _)| format!("{:?}", feature.name)));
        if !others.is_empty() {
            problem.push_str(&format!("; there are NULLs in {} too", others.join(", ")));
        }
        if features.members.len() > 1 {
            problem.push_str(
                ". Later rows may have NULLs in more columns, which `tfarrow inspect` shows. Plain records, \
                 `--format tfrecord`, take missing values in all of them",
            );
        }
    }
    error
}

/// Where the items of each of the `outer` lists are, once the `inner` lists in them are joined.
fn joined(outer: &OffsetBuffer<i64>, inner: &OffsetBuffer<i64>) -> OffsetBuffer<i64> {
    OffsetBuffer::new(outer.iter().map(|&offset| inner[offset as usize]).collect())
}

fn items_of(lists: &Column) -> Result<Items, Error> {
    let changed = || Error::Unsupported(format!("column {:?} has changed its type", lists.field.name()));
    let Items { offsets, column } = lists.items()?.ok_or_else(changed)?;
    Ok(Items { offsets, column: unpacked(&column)? })
}

impl Flattener {
    /// For the fault of a value inside the current sequences.
    fn refusal(&self, feature: &Feature, misfit: Misfit) -> Error {
        let Misfit { slot, problem } =
            self.sequences.iter().rev().fold(misfit, |misfit, offsets| misfit.within(offsets));
        let problem = format!("column {:?} {problem}", feature.key);
        Error::Unwritable { row: self.first_row + slot as u64, problem }
    }

    /// `lists` are those of a tensor, between the current sequences and `values`. The column has `depth` for them.
    fn refuse_nulls(
        &self,
        feature: &Feature,
        values: &Column,
        lists: &[Level],
        depth: usize,
    ) -> Result<(), Error> {
        let nulls = values.values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let Some(slot) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) else {
            return Ok(());
        };
        let problem = nulls::problem(&self.path, self.sequences.len() + depth, values.values.data_type());
        let misfit = Misfit { slot, problem };
        Err(self
            .refusal(feature, lists.iter().rev().fold(misfit, |misfit, level| misfit.within(&level.offsets))))
    }

    fn add_dict(&mut self, dict: &Dict, columns: &[Column]) -> Result<(), Error> {
        for names in &dict.label_names {
            let named = |name: &str| columns.iter().find(|column| column.field.name() == name);
            if let Some((label, column)) = named(&names.label).zip(named(&names.column))
                && !names.spells(label, column)?
            {
                return Err(Error::Unsupported(format!(
                    "column {0:?} has the class names of {1:?} only in its first rows; `--exclude '{0}'` leaves it out, \
                     and under another name it is stored",
                    names.column, names.label
                )));
            }
        }
        dict.members
            .iter()
            .zip(dict.stored(columns))
            .try_for_each(|(member, column)| self.add_feature(member, column))
    }

    fn add_feature(&mut self, feature: &Feature, column: &Column) -> Result<(), Error> {
        let depth = self.sequences.len();
        self.path.push(feature.name.clone());
        let mut inner = unpacked(column)?;
        for _ in 0..feature.sequences {
            self.refuse_nulls(feature, &inner, &[], 0)?;
            let Items { offsets, column } = items_of(&inner)?;
            if let Some(length) = feature.details.sequences.first().and_then(|sequence| sequence.length) {
                feature.has_other_length.fetch_or(offsets.lengths().any(|own| own as u64 != length), Relaxed);
            }
            self.sequences.push(offsets);
            inner = column;
        }
        match &feature.content {
            Content::Leaf(leaf) => self.add_leaf(feature, leaf, &inner)?,
            Content::Dict(dict) => {
                self.refuse_nulls(feature, &inner, &[], 0)?;
                let members =
                    members_of(inner.values.data_type()).iter().zip(inner.values.as_struct().columns());
                self.add_dict(
                    dict,
                    &Vec::from_iter(members.map(|(field, values)| Column::new(field, values))),
                )?;
            }
        }
        self.sequences.truncate(depth);
        self.path.pop();
        Ok(())
    }

    fn add_leaf(&mut self, feature: &Feature, leaf: &Leaf, column: &Column) -> Result<(), Error> {
        let is_optional = feature.details.is_optional && self.sequences.is_empty();
        let takes_nulls = match leaf.role {
            Role::Label(_) => true,
            Role::Tensor => is_optional,
            _ => false,
        };
        if !takes_nulls {
            self.refuse_nulls(feature, column, &[], 0)?;
        }
        let plain = |values| Nested { levels: Vec::new(), values };
        let nested = match &leaf.role {
            Role::Tensor => self.tensors(feature, leaf, column)?,
            Role::Label(_) => plain(self.labels(feature, &column.values)?),
            Role::SoundFile => plain(Arc::clone(&column.values)),
            Role::Bytes(images) => {
                let files = cast(&column.values, &DataType::LargeBinary)?;
                self.survey(feature, files.as_binary(), images)?;
                plain(files)
            }
            Role::Wav(format) => {
                let files = cast(&column.values, &DataType::LargeBinary)?;
                format.decode(files.as_binary()).map_err(|misfit| self.refuse_file(feature, misfit))?
            }
        };

        let mut key = feature.key.clone();
        if leaf.stored.value.dims.unknown() > 1 {
            self.add_shapes(feature, leaf, &nested.levels)?;
            key.push_str("/value");
        }
        let Stored { lists, values, .. } =
            leaf.stored.store(nested).map_err(|misfit| self.refusal(feature, misfit))?;
        self.add_flat(Flat { key, lists, values });
        Ok(())
    }

    /// The elements of tensors, with one level of lists for all the fixed sizes at the end of their shape.
    fn tensors(&self, feature: &Feature, leaf: &Leaf, column: &Column) -> Result<Nested, Error> {
        let mut levels: Vec<Level> = Vec::new();
        let mut inner = column.clone();
        for depth in 1..=leaf.lists {
            let Items { offsets, column } = items_of(&inner)?;
            let is_complete = levels.len() == leaf.stored.value.dims.lists();
            match levels.last_mut().filter(|_| is_complete) {
                Some(last) => last.offsets = joined(&last.offsets, &offsets),
                None => levels.push(Level { offsets, nulls: inner.values.nulls().cloned() }),
            }
            inner = column;
            self.refuse_nulls(feature, &inner, &levels, depth)?;
        }
        let value = &leaf.stored.value;
        let may_round =
            value.element == Element::Float64 && !value.is_encoded() && !feature.details.is_optional;
        if let Some(slot) = may_round.then(|| first_rounded(&inner.values)).flatten() {
            let problem = format!(
                "has a value that TFDS's plain list of floats would round; `--type '{}=float64'` stores it whole",
                feature.key
            );
            let misfit = Misfit { slot, problem };
            let misfit = levels.iter().rev().fold(misfit, |misfit, level| misfit.within(&level.offsets));
            return Err(self.refusal(feature, misfit));
        }
        Ok(Nested { levels, values: inner.values })
    }

    fn labels(&self, feature: &Feature, values: &ArrayRef) -> Result<ArrayRef, Error> {
        let classes = match &feature.meaning {
            Some(Meaning::Labels(names)) => names.len() as u64,
            Some(Meaning::Classes(Some(count @ 1..))) => *count,
            _ => u64::MAX,
        };
        let indices = cast(values, &DataType::Int64)?;
        let indices: Int64Array =
            indices.as_primitive::<Int64Type>().iter().map(|index| index.unwrap_or(NO_LABEL)).collect();
        let is_class = |index: i64| u64::try_from(index).is_ok_and(|index| index < classes);
        if let Some(slot) = indices.values().iter().position(|&index| index != NO_LABEL && !is_class(index)) {
            let problem = format!(
                "has the label {}, which is none of its classes; `--type '{}=int64'` stores the numbers alone",
                indices.value(slot),
                feature.key
            );
            return Err(self.refusal(feature, Misfit { slot, problem }));
        }
        Ok(Arc::new(indices))
    }

    fn refuse_file(&self, feature: &Feature, Misfit { slot, problem }: Misfit) -> Error {
        let problem = format!(
            "{problem}; `--where` leaves out such rows, and `--type '{}=binary'` stores the files as bytes",
            feature.key
        );
        self.refusal(feature, Misfit { slot, problem })
    }

    /// Adds `files` to what is known of `images`.
    fn survey(
        &self,
        feature: &Feature,
        files: &LargeBinaryArray,
        images: &Mutex<Images>,
    ) -> Result<(), Error> {
        let formats: Vec<_> = files.iter().flatten().map(ImageFormat::of).collect();
        let other = formats.iter().position(Option::is_none);
        // The images that a TFDS folder has declared stay what they were.
        if let Some(slot) = other.filter(|_| feature.meaning.is_some() && feature.details.dtype.is_none()) {
            let problem =
                "has an image that is not a JPEG, PNG or BMP file, and TFDS would fail on it".to_owned();
            return Err(self.refuse_file(feature, Misfit { slot, problem }));
        }
        let mut images = images.lock().unwrap_or_else(PoisonError::into_inner);
        images.has_others |= other.is_some();
        images.format = formats.into_iter().flatten().chain(images.format).reduce(ImageFormat::common);
        Ok(())
    }

    /// Where several sizes are unknown, each tensor has its shape beside it.
    fn add_shapes(&mut self, feature: &Feature, leaf: &Leaf, levels: &[Level]) -> Result<(), Error> {
        let count = levels[0].offsets.len() - 1;
        let mut shapes = Vec::new();
        let mut sizes = Vec::new();
        for slot in 0..count {
            leaf.stored.measure(levels, slot, &mut sizes).map_err(|misfit| self.refusal(feature, misfit))?;
            shapes.extend(sizes.iter().map(|&size| size as i64));
        }
        let offsets = OffsetBuffer::from_repeated_length(leaf.stored.value.dims.rank(), count);
        self.add_flat(Flat {
            key: format!("{}/shape", feature.key),
            lists: Some(Level { offsets, nulls: levels[0].nulls.clone() }),
            values: Arc::new(Int64Array::from(shapes)),
        });
        Ok(())
    }

    /// `flat` has a value for each item of the current sequences, which are now gathered by row.
    fn add_flat(&mut self, mut flat: Flat) {
        let Some((outermost, inner)) = self.sequences.split_first() else { return self.flats.push(flat) };
        let mut rows = outermost.clone();
        for (level, offsets) in inner.iter().enumerate() {
            self.flats.push(Flat {
                key: format!("{}/ragged_row_lengths_{level}", flat.key),
                lists: Some(Level { offsets: rows.clone(), nulls: None }),
                values: Arc::new(Int64Array::from_iter_values(offsets.lengths().map(|length| length as i64))),
            });
            rows = joined(&rows, offsets);
        }
        if !inner.is_empty() {
            flat.key.push_str("/ragged_flat_values");
        }
        if let Some(tensors) = &flat.lists {
            rows = joined(&rows, &tensors.offsets);
        }
        self.flats.push(Flat { lists: Some(Level { offsets: rows, nulls: None }), ..flat });
    }
}
