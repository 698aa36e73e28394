//! Plans the columns of examples, from what was seen of their features and what was declared.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use tfarrow_core::Kind;

use super::shape::{Item, KINDS, Oddity, Seen, Shape};
use super::zip::Zip;
use super::{Column, ColumnRecipe, Examples, FeatureLists, Observer, Section, Stored};
use crate::column::{FEATURE_LIST, STRUCT};
use crate::kinds::{Evidence, Fault, Remarks};
use crate::types::{Element, Spelled, ValueType, unwrap_list};
use crate::{ColumnInfo, Error, MAX_FEATURES, RecordKind};

pub(crate) struct Planner<'a> {
    /// What has been seen of the features that are not planned yet, in each section.
    unplanned: [BTreeMap<&'a str, Seen>; 2],
    planned: HashSet<(Section, String)>,
    pub(super) sample: Evidence<'a>,
    pub(super) remarks: &'a mut Remarks,
    examples: Examples,
}

/// A feature with a type of the user's.
#[derive(Debug)]
struct Typed {
    feature: String,
    input: usize,
    value: ValueType,
    /// How many lists lie around each value.
    depth: usize,
}

impl ColumnRecipe for Typed {
    fn build(&self, stored: &dyn Fn(usize) -> ArrayRef) -> Result<ArrayRef, (usize, Fault)> {
        self.value
            .convert(&stored(self.input), self.depth)
            .map_err(|misfit| Fault::misfit(&self.feature, misfit))
    }
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        observer: &'a Observer,
        sample: Evidence<'a>,
        remarks: &'a mut Remarks,
    ) -> Result<Self, Error> {
        let feature_lists = match sample.given {
            RecordKind::Example => FeatureLists::Ignored,
            RecordKind::Auto if !observer.has_feature_lists() => FeatureLists::Possible,
            _ => FeatureLists::Expected,
        };
        if feature_lists == FeatureLists::Ignored && observer.has_feature_lists() {
            let warning = "the records have feature lists, which reading them as Example leaves out";
            remarks.warnings.push(warning.to_owned());
        }
        let is_read = |section| section == Section::Context || feature_lists != FeatureLists::Ignored;
        let unplanned: [BTreeMap<_, _>; 2] = [Section::Context, Section::Lists]
            .map(|section| observer.seen(section).filter(|_| is_read(section)).collect());
        let count = unplanned.iter().map(BTreeMap::len).sum::<usize>();
        if sample.declared.schema().is_none() && (observer.has_overflowed() || count > MAX_FEATURES) {
            return Err(Error::TooManyFeatures);
        }
        let examples = Examples { columns: Vec::new(), stored: Vec::new(), feature_lists, left_out: None };
        Ok(Self { unplanned, planned: HashSet::new(), sample, remarks, examples })
    }

    /// Adds a column for each feature that has none yet, and sorts them all.
    pub(crate) fn infer_the_rest(mut self) -> Result<Examples, Error> {
        let planned = self.examples.columns.iter().map(|column| column.field.name().clone());
        let mut taken: HashSet<_> = planned.collect();
        let rest: Vec<_> = self.rest().collect();
        // The context sorts first, so it is a feature list that meets a name already taken.
        let is_free: Vec<_> = rest.iter().map(|(_, feature)| taken.insert((*feature).to_owned())).collect();
        for ((section, feature), is_free) in rest.into_iter().zip(is_free) {
            let mut name = feature.to_owned();
            if !is_free {
                name.push_str(if section == Section::Lists { "_list" } else { "_" });
                while !taken.insert(name.clone()) {
                    name.push('_');
                }
                self.remarks.warnings.push(match section {
                    Section::Lists => {
                        format!(
                            "the context has {feature:?} too, so that feature list is the column {name:?}"
                        )
                    }
                    Section::Context => format!("another column is {feature:?}, so that feature is {name:?}"),
                });
            }
            let seen = self.claim(section, feature)?;
            match self.sample.declared.type_of(feature) {
                Some(spelled) => {
                    self.add_typed(&name, guess(section, feature, &seen), spelled.clone(), &seen, true)
                }
                None => {
                    let shape = seen.shape(self.sample.lists);
                    self.remarks.warnings.extend(shape.warning(feature));
                    let oddity = |(quirk, count)| Oddity { feature: feature.to_owned(), quirk, count };
                    self.remarks.oddities.extend(seen.rare_quirks(self.sample.lists).map(oddity));
                    self.add_plain(&name, Stored { shape, ..guess(section, feature, &seen) });
                }
            }
        }
        self.examples.columns.sort_unstable_by(|a, b| a.field.name().cmp(b.field.name()));
        Ok(self.examples)
    }

    /// Adds the columns that a schema file lists, and leaves all other features out. With no such file, infers them.
    pub(crate) fn finish<'c>(
        mut self,
        pinned: Option<impl IntoIterator<Item = &'c ColumnInfo>>,
    ) -> Result<Examples, Error> {
        let Some(columns) = pinned else { return self.infer_the_rest() };
        columns.into_iter().try_for_each(|column| self.pin_column(column))?;
        let others = self.rest().map(|(section, feature)| (section, feature.to_owned())).collect();
        let left_out = self.examples.left_out.insert(others);
        self.remarks.left_out.extend(left_out.iter().map(|(_, feature)| feature.clone()));
        Ok(self.examples)
    }

    fn pin_column(&mut self, column: &ColumnInfo) -> Result<(), Error> {
        let refuse =
            |problem| Error::Declaration(format!("the schema's column {:?}: {problem}", column.name));
        if column.source == STRUCT {
            return self.pin_struct(column);
        }
        let feature = column.stored_name();
        let mut spelling = column.type_name.as_str();
        let section = if column.source == FEATURE_LIST { Section::Lists } else { Section::Context };
        if section == Section::Lists {
            self.examples.feature_lists = FeatureLists::Expected;
            spelling =
                unwrap_list(spelling).ok_or_else(|| refuse("a feature list is a list<...>".to_owned()))?;
        }
        let seen = self.claim(section, feature)?;
        let stored = guess(section, feature, &seen);
        match (self.sample.declared.type_of(feature), Shape::parse(spelling, seen.bytes_item())) {
            (Some(spelled), _) => self.add_typed(&column.name, stored, spelled.clone(), &seen, true),
            (None, Some(shape)) => {
                if shape == Shape::Null {
                    self.remarks.warnings.push(format!(
                        "the schema pins {:?} as null, so any value of it is an error; give it a type, or leave it out",
                        column.name
                    ));
                }
                // `bytes` leaves it to the records whether they are text.
                let text_is_guessed = unwrap_list(spelling).unwrap_or(spelling).trim() == "bytes";
                self.add_plain(
                    &column.name,
                    Stored { shape, shape_is_guessed: false, text_is_guessed, ..stored },
                );
            }
            (None, None) => {
                let spelled = self.sample.declared.parse_type(spelling).map_err(refuse)?;
                let own_kind = KINDS.into_iter().find(|&kind| is_own_kind(spelled.value.element, kind));
                self.add_typed(&column.name, stored, spelled, &seen, false);
                // A TFX schema says how a feature with a shape is stored, so no other kind is cast to it.
                if let Some(kind) = own_kind.filter(|_| column.rules.tfx.is_all_or_none)
                    && let Some(stored) = self.examples.stored.last_mut()
                {
                    stored.shape = Shape::sized(Item::of(kind), true);
                }
            }
        }
        Ok(())
    }

    fn pin_struct(&mut self, column: &ColumnInfo) -> Result<(), Error> {
        let first = self.examples.columns.len();
        for member in &column.columns {
            self.pin_column(member)?;
        }
        let members = self.examples.columns.split_off(first);
        let (inputs, described): (Vec<_>, _) =
            members.iter().map(|member| (member.inputs.clone(), member.info.clone())).unzip();
        let depth = std::iter::successors(unwrap_list(&column.type_name), |item| unwrap_list(item)).count();
        let problem =
            || format!("the schema's struct {:?} needs `columns`, each with its {depth} lists", column.name);
        let zip = Zip::new(&column.name, members, depth).ok_or_else(|| Error::Declaration(problem()))?;
        let field = Field::new(&column.name, zip.data_type(depth), true);
        let info = ColumnInfo {
            columns: described,
            ..ColumnInfo::new(&field, STRUCT).declared_as(column.type_name.clone())
        };
        self.add(Column { field, info, inputs: inputs.concat(), recipe: Some(Arc::new(zip)) });
        Ok(())
    }

    /// What was seen of a feature, which can be planned only once.
    fn claim(&mut self, section: Section, feature: &str) -> Result<Seen, Error> {
        if !self.planned.insert((section, feature.to_owned())) {
            return Err(Error::Declaration(format!("feature {feature:?} is declared twice")));
        }
        let seen = self.unplanned[section as usize].remove(feature).unwrap_or_default();
        if seen.empty_lists > 0 {
            self.remarks.sometimes_empty.insert(feature.to_owned());
        }
        Ok(seen)
    }

    fn rest(&self) -> impl Iterator<Item = (Section, &'a str)> {
        let sections = [Section::Context, Section::Lists].into_iter().zip(&self.unplanned);
        sections.flat_map(|(section, features)| features.keys().map(move |feature| (section, *feature)))
    }

    fn store(&mut self, stored: Stored) -> usize {
        self.examples.stored.push(stored);
        self.examples.stored.len() - 1
    }

    fn add_plain(&mut self, name: &str, stored: Stored) {
        let field = Field::new(name, stored.data_type(), true);
        let info = describe(&field, &stored);
        let inputs = vec![self.store(stored)];
        self.add(Column { field, info, inputs, recipe: None });
    }

    /// With `infers`, the records decide whether the feature is a list of such values.
    fn add_typed(&mut self, name: &str, stored: Stored, mut spelled: Spelled, seen: &Seen, infers: bool) {
        let section = stored.section;
        let feature = stored.feature.clone();
        self.remarks.typed.insert(feature.clone());
        let value = spelled.value.clone();
        spelled.is_list |= infers && !value.takes_list() && (self.sample.lists || seen.has_many());
        let sole_kind = seen.sole_kind().filter(|_| infers);
        let is_stored_list = spelled.is_list || value.takes_list();
        let mut stored = self.holding(&value, stored, seen);
        (stored.shape, stored.shape_is_guessed) = match sole_kind {
            // Once all records have been seen, one of another kind is the type's fault.
            _ if value.is_encoded() => {
                (Shape::sized(Item::Binary, is_stored_list), infers && !seen.has_numbers())
            }
            Some(kind) => (Shape::sized(Item::of(kind), is_stored_list), true),
            None => (Shape::any(is_stored_list), infers),
        };
        stored.text_is_guessed = false;
        let is_native = !value.is_encoded()
            && value.then.is_none()
            && value.dims.is_scalar()
            && Shape::parse(value.element.name(), Item::Binary).is_some();
        spelled.is_cast = is_native && sole_kind.is_none_or(|kind| !is_own_kind(value.element, kind));

        let depth = usize::from(section == Section::Lists) + usize::from(spelled.is_list);
        let field = value.field(name, depth);
        let spelling =
            if section == Section::Lists { format!("list<{spelled}>") } else { spelled.to_string() };
        let info = describe(&field, &stored).declared_as(spelling);
        let input = self.store(stored);
        let recipe = Typed { feature, input, value, depth };
        self.add(Column { field, info, inputs: vec![input], recipe: Some(Arc::new(recipe)) });
    }

    /// `stored`, weighed as what its values stand for.
    fn holding(&self, value: &ValueType, stored: Stored, seen: &Seen) -> Stored {
        if !value.is_encoded() && value.dims.is_scalar() {
            return stored;
        }
        let observed_bytes =
            stored.observed_bytes.max(value.fixed_size() as u64 * seen.strings.max(self.sample.records));
        Stored { observed_bytes, grows_into: Some(value.clone()), ..stored }
    }

    /// Plans a feature whose storage is known, and returns its position. Only the records can tell
    /// whether text is really that, so `value` may become binary.
    pub(crate) fn store_known(
        &mut self,
        feature: &str,
        value: &mut ValueType,
        is_list: bool,
    ) -> Result<usize, Error> {
        let seen = self.claim(Section::Context, feature)?;
        let is_always_there = seen.filled_lists() + seen.empty_lists == self.sample.records;
        self.remarks.lacks_described_list |= is_list && !is_always_there;
        let item = match value.element {
            _ if value.is_encoded() => Item::Binary,
            Element::Text => seen.bytes_item(),
            Element::Binary => Item::Binary,
            Element::Float16 | Element::BFloat16 | Element::Float32 | Element::Float64 => Item::Float32,
            _ => Item::Int64,
        };
        if (value.element, item) == (Element::Text, Item::Binary) {
            value.element = Element::Binary;
        }
        let stored = self.holding(value, guess(Section::Context, feature, &seen), &seen);
        Ok(self.store(Stored { shape: Shape::sized(item, is_list), shape_is_guessed: false, ..stored }))
    }

    pub(crate) fn add(&mut self, column: Column) {
        self.examples.columns.push(column);
    }
}

fn guess(section: Section, feature: &str, seen: &Seen) -> Stored {
    Stored {
        feature: feature.to_owned(),
        section,
        shape: Shape::Null,
        observed_bytes: seen.bytes,
        grows_into: None,
        shape_is_guessed: true,
        text_is_guessed: true,
    }
}

fn describe(field: &Field, stored: &Stored) -> ColumnInfo {
    let source = if stored.section == Section::Lists { FEATURE_LIST } else { "feature" };
    ColumnInfo::new(field, source).stored_as(&stored.feature)
}

fn is_own_kind(element: Element, kind: Kind) -> bool {
    matches!(
        (element, kind),
        (Element::Int64, Kind::Int64)
            | (Element::Float32 | Element::Float64, Kind::Float)
            | (Element::Text | Element::Binary, Kind::Bytes)
    )
}
