//! Decides how each column is stored, and what schema reads it back.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};

use super::{encode, flatten};
use crate::column::{FEATURE_LIST, STRUCT, marks};
use crate::type_name::field_type_name;
use crate::types::{Dims, Element, Encoding, Spelled, ValueType, tensor_shape};
use crate::{ColumnInfo, Error, RecordKind, WriteOptions};

/// How the columns of a schema become features.
#[derive(Debug)]
pub(super) struct FeaturePlan {
    /// In the order in which [`flatten`] gives their arrays.
    leaves: Vec<Leaf>,
    /// The name of each column, and whether it has had a struct that the records cannot tell from NULL.
    hollow: Vec<(String, AtomicBool)>,
    columns: Vec<ColumnInfo>,
}

#[derive(Debug)]
pub(super) struct Leaf {
    /// The column's name, with those of the struct members that lead here.
    pub(super) key: String,
    /// The name in the records.
    pub(super) feature: String,
    pub(super) value: ValueType,
    /// Whether the outermost list is a feature list.
    pub(super) has_steps: bool,
    /// Whether a feature has a list of values.
    pub(super) is_list: bool,
    pub(super) is_declared: bool,
    /// Whether the input has such a feature too, so that `--type` would change how that is read.
    pub(super) is_read: bool,
    pub(super) was_narrowed: AtomicBool,
}

/// The way from a column to one of the fields inside it.
#[derive(Clone, Default)]
struct Way {
    key: String,
    /// For each list on the way, its shape if that is fixed.
    lists: Vec<Option<Dims>>,
    is_feature_list: bool,
    /// The name that the column had as a feature list, if reading had to change that.
    displaced_name: Option<String>,
}

struct Planner<'a> {
    options: &'a WriteOptions,
    leaves: Vec<Leaf>,
    named_lists: HashSet<String>,
    /// The keys that were read from feature lists.
    marked_lists: HashSet<String>,
}

impl FeaturePlan {
    /// Refuses a schema that has a type with no encoding. Types for names that it does not have are ignored.
    pub(super) fn new(schema: &Schema, options: &WriteOptions) -> Result<Self, Error> {
        let marked = schema.fields().iter().filter(|_| options.record != RecordKind::Example);
        let marked_lists = marked.flat_map(|field| marks::feature_lists(field)).collect();
        let mut planner = Planner { options, leaves: Vec::new(), named_lists: HashSet::new(), marked_lists };
        let column = |field: &Field| {
            let displaced_name = marks::displaced_name(field).map(str::to_owned);
            planner.member(field, Way { key: field.name().clone(), displaced_name, ..Way::default() })
        };
        let columns = schema.fields().iter().map(AsRef::as_ref).map(column).collect::<Result<_, _>>()?;
        if let Some(name) = options.feature_lists.iter().find(|name| !planner.named_lists.contains(*name)) {
            return Err(Error::UnknownColumn(name.clone()));
        }
        let mut features = HashSet::new();
        if let Some(Leaf { feature, .. }) =
            planner.leaves.iter().find(|leaf| !features.insert((leaf.has_steps, &leaf.feature)))
        {
            return Err(Error::Unsupported(format!("two columns would both be the feature {feature:?}")));
        }
        match (options.record, planner.leaves.iter().find(|leaf| leaf.has_steps)) {
            (RecordKind::Example, Some(Leaf { key, .. })) => {
                return Err(Error::Unsupported(format!(
                    "column {key:?} needs a feature list, which an Example does not have"
                )));
            }
            (RecordKind::Sequence, None) => {
                let problem = "no column is a feature list, so the records would be Examples";
                return Err(Error::Unsupported(format!("{problem}; `--feature-lists` names some")));
            }
            _ => {}
        }
        let hollow =
            schema.fields().iter().map(|field| (field.name().clone(), AtomicBool::new(false))).collect();
        Ok(Self { leaves: planner.leaves, hollow, columns })
    }

    /// `Example`, or `Sequence` if there is a feature list.
    pub(super) fn record_kind(&self) -> RecordKind {
        if self.leaves.iter().any(|leaf| leaf.has_steps) { RecordKind::Sequence } else { RecordKind::Example }
    }

    /// The columns of a schema file that reads the records back as the types they were written from.
    pub(super) fn columns(&self) -> &[ColumnInfo] {
        &self.columns
    }

    /// Whether the records have a feature or a feature list of this name.
    pub(super) fn has_feature(&self, name: &str) -> bool {
        self.leaves.iter().any(|leaf| leaf.key == name || leaf.feature == name)
    }

    /// The rows of `batch` as framed records. Errors count rows from `first_row`.
    pub(super) fn encode(&self, batch: &RecordBatch, first_row: u64) -> Result<Vec<u8>, Error> {
        let mut nested = Vec::with_capacity(self.leaves.len());
        for (array, (_, is_hollow)) in batch.columns().iter().zip(&self.hollow) {
            is_hollow.fetch_or(flatten::leaves(array, &mut Vec::new(), &mut nested)?, Relaxed);
        }
        let refuse = |slot: usize, problem| Error::Unwritable { row: first_row + slot as u64, problem };
        let mut stored = Vec::with_capacity(nested.len());
        for (leaf, nested) in self.leaves.iter().zip(nested) {
            let in_column = |problem| format!("column {:?} {problem}", leaf.key);
            stored.push(leaf.store(nested).map_err(|misfit| refuse(misfit.slot, in_column(misfit.problem)))?);
        }
        encode::records(&stored, batch.num_rows(), self.record_kind() == RecordKind::Sequence)
            .map_err(|row| refuse(row, encode::TOO_LARGE.to_owned()))
    }

    /// What has been lost so far.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let narrowed = self.leaves.iter().filter_map(Leaf::rounding_warning);
        let hollow = self.hollow.iter().filter(|(_, is_hollow)| is_hollow.load(Relaxed)).map(|(name, _)| {
            format!(
                "column {name:?} has a struct whose fields are all NULL, which is written as a NULL struct is"
            )
        });
        narrowed.chain(hollow)
    }
}

impl Planner<'_> {
    fn member(&mut self, field: &Field, mut way: Way) -> Result<ColumnInfo, Error> {
        if self.options.feature_lists.contains(&way.key) {
            way.is_feature_list = true;
            self.named_lists.insert(way.key.clone());
        }
        let mut inner = field.clone();
        let members = loop {
            let sizes = |size: i32| tensor_shape(&inner).unwrap_or(vec![size as u64]);
            let (item, dims) = match flatten::plain_type(inner.data_type()) {
                DataType::Struct(members) if !members.is_empty() => break members.clone(),
                DataType::FixedSizeList(item, size) => (
                    item,
                    Dims::new(sizes(*size).into_iter().map(|size| size.try_into().ok()).collect()).ok(),
                ),
                other => match flatten::list_item(other) {
                    Some(item) => (item, None),
                    None => return self.leaf(field.name(), &inner, way),
                },
            };
            way.lists.push(dims);
            inner = item.as_ref().clone();
        };
        // Each member takes the lists around its struct with it.
        way.lists.fill(None);
        way.displaced_name = None;
        let spelling = way.lists.iter().fold(STRUCT.to_owned(), |spelling, _| format!("list<{spelling}>"));
        let mut info = ColumnInfo::named(field.name(), spelling, STRUCT);
        for member in &members {
            let key = format!("{}/{}", way.key, member.name());
            info.columns.push(self.member(member, Way { key, ..way.clone() })?);
        }
        Ok(info)
    }

    fn leaf(
        &mut self,
        name: &str,
        field: &Field,
        Way { key, lists, is_feature_list, displaced_name }: Way,
    ) -> Result<ColumnInfo, Error> {
        let refuse = |problem: String| Error::Unsupported(format!("column {key:?} {problem}"));
        let data_type = flatten::plain_type(field.data_type());
        let no_messages = |_: &str| Err("messages cannot be written".to_owned());
        let was_feature_list = self.marked_lists.contains(&key);
        let declared =
            self.options.types.get(&key).or_else(|| self.options.types.get(displaced_name.as_ref()?));
        let declared = declared.map(|spelling| Spelled::parse(spelling, &no_messages));
        let declared = declared.transpose().map_err(Error::Declaration)?.map(|spelled| spelled.value);
        let own = Element::of(data_type);
        let is_declared = declared.is_some();
        let mut value = match (declared, own) {
            (Some(value), _) if !data_type.is_nested() => value,
            (None, Some(element)) => {
                let is_one_value = lists.len() > usize::from(is_feature_list || was_feature_list);
                let dims = lists.last().cloned().flatten().filter(|_| is_one_value).unwrap_or_default();
                ValueType::new(Encoding::Values, element, dims)
            }
            _ => {
                let as_text = format!("`--type '{key}=string'` stores it as text");
                let way_out = match data_type {
                    DataType::Map(..) => "in SQL, `map_entries` makes it a list of structs".to_owned(),
                    DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => {
                        format!("`--type '{key}=int64'` stores it as a count of its unit, and {as_text}")
                    }
                    _ if data_type.is_nested() => "`--exclude` leaves it out".to_owned(),
                    _ => as_text,
                };
                return Err(refuse(format!(
                    "is {}, which a record cannot hold; {way_out}",
                    field_type_name(field)
                )));
            }
        };
        let depth = lists.len().checked_sub(value.dims.lists());
        let depth = depth.ok_or_else(|| refuse(format!("has fewer levels of lists than {value}")))?;
        let has_steps =
            is_feature_list || depth > 1 || (depth == 1 && (was_feature_list || value.takes_list()));
        let is_list = match depth.checked_sub(has_steps.into()) {
            Some(depth @ ..=1) if depth == 0 || !value.takes_list() => depth == 1,
            None => {
                return Err(refuse(
                    "has no list whose items could be the steps of a feature list".to_owned(),
                ));
            }
            Some(_) => {
                let element = value.element;
                let sizes = vec!["*"; lists.len()].join(",");
                let way_out =
                    format!("`--type '{key}=tensor({element}[{sizes}])'` stores them if they are even");
                return Err(refuse(format!(
                    "has lists {} deep, and a record holds two; {way_out}",
                    lists.len()
                )));
            }
        };

        value.then = own.filter(|own| own.data_type() != value.element.data_type() && !data_type.is_null());
        // A float may not have all the digits of the decimal that it was made of.
        value.then = value.then.filter(|own| !(own.is_decimal() && value.element.data_type().is_floating()));
        value.zone = if let DataType::Timestamp(_, zone) = data_type { zone.clone() } else { None };
        let step = if data_type.is_null() && !is_declared && !is_list && value.dims.is_scalar() {
            "null".to_owned()
        } else {
            Spelled { value: value.clone(), is_list, is_cast: false }.to_string()
        };
        let (spelling, source) =
            if has_steps { (format!("list<{step}>"), FEATURE_LIST) } else { (step, "feature") };
        let feature = displaced_name.filter(|_| has_steps).unwrap_or_else(|| key.clone());
        let info = ColumnInfo::named(name, spelling, source).stored_as(&feature);
        let holds_key = |column: &String| {
            key.strip_prefix(column).is_some_and(|member| member.is_empty() || member.starts_with('/'))
        };
        let is_read = self.options.read_features.iter().any(holds_key);
        self.leaves.push(Leaf {
            key,
            feature,
            value,
            has_steps,
            is_list,
            is_declared,
            is_read,
            was_narrowed: AtomicBool::new(false),
        });
        Ok(info)
    }
}
