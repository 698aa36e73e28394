//! A batch as dense arrays, as training takes it: lists are padded to one length, and numbers have no NULL.

mod cells;
mod leaves;
mod memory;

use std::collections::{BTreeMap, HashSet};

use arrow::array::{ArrayData, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema};

pub use leaves::Fill;
pub use memory::{OutOfMemory, Reservation};

use self::cells::{CellRun, Cells};
use self::leaves::Leaf;
pub use crate::types::tensor_shape;
use crate::{Error, type_name};

/// A larger array is a mistake in `pad`.
const MOST_CELLS: usize = 1 << 32;

const SMALLER_BATCHES: &str = "take smaller batches, or a shorter `pad` with `truncate=True`";

/// How lists are padded and NULLs are filled. A struct's member is named `a.b`.
#[derive(Debug, Default, Clone)]
pub struct Padding {
    /// For all numbers.
    pub fill: Option<Fill>,
    /// For some columns, and for all the members of those.
    pub fills: BTreeMap<String, Fill>,
    /// The length of some columns' lists, from the outermost. Others get that of the batch's longest.
    pub lengths: BTreeMap<String, Vec<usize>>,
    /// Whether a list that is longer than that is cut. Otherwise it is an error.
    pub truncate: bool,
}

/// The values of a batch under one name.
#[derive(Debug)]
pub enum Dense {
    /// The first dimension is the rows.
    Array {
        /// Its dimensions.
        shape: Vec<usize>,
        /// Its cells, flat. Only text and bytes can be NULL.
        values: ArrayRef,
    },
    /// A struct.
    Members(Vec<(String, Dense)>),
}

/// Why a row cannot be part of dense arrays.
#[derive(Debug)]
pub struct Unfit {
    /// Its position in the batch.
    pub row: usize,
    /// What is wrong.
    pub problem: String,
    /// What helps.
    pub hint: String,
}

/// Makes batches of one schema dense.
#[derive(Debug)]
pub struct Collator {
    columns: Vec<Member>,
    truncate: bool,
}

/// A column, or a member of a struct.
#[derive(Debug)]
struct Member {
    name: String,
    path: String,
    /// The type that its values are cast to, which has no small offsets, views or dictionaries.
    plain: DataType,
    levels: Vec<Level>,
    content: MemberContent,
}

#[derive(Debug)]
enum Level {
    Fixed(Vec<usize>),
    List { length: Option<usize>, lengths_name: String },
}

#[derive(Debug)]
enum MemberContent {
    Leaf(Leaf),
    Members(Vec<Member>),
}

fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let item = |field: &Field| field.clone().with_data_type(plain_type(field.data_type())).into();
    match data_type {
        List(field) | LargeList(field) | ListView(field) | LargeListView(field) => LargeList(item(field)),
        FixedSizeList(field, size) => FixedSizeList(item(field), *size),
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        Null | Utf8 | Utf8View => LargeUtf8,
        Binary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        Date32 => Date64,
        other => other.clone(),
    }
}

/// About the bytes that the dictionaries and runs in `data` take once they are unpacked.
fn unpacked_bytes(data: &ArrayData) -> usize {
    match (data.data_type(), data.child_data()) {
        (DataType::Dictionary(..) | DataType::RunEndEncoded(..), [.., values]) => {
            let mean = values.get_slice_memory_size().unwrap_or(0) / values.len().max(1);
            data.len().saturating_mul(mean)
        }
        (_, children) => children.iter().map(unpacked_bytes).fold(0, usize::saturating_add),
    }
}

struct Planner<'a> {
    padding: &'a Padding,
    paths: HashSet<String>,
}

impl Planner<'_> {
    /// `inherited` is the fill that was given for the struct around `fields`.
    fn members(
        &mut self,
        fields: &Fields,
        prefix: &str,
        inherited: Option<&Fill>,
    ) -> Result<Vec<Member>, Error> {
        let members = fields
            .iter()
            .map(|field| self.member(field, prefix, inherited))
            .collect::<Result<Vec<_>, _>>()?;
        for member in &members {
            for level in &member.levels {
                if let Level::List { lengths_name, .. } = level
                    && fields.find(lengths_name).is_some()
                {
                    return Err(Error::Unsupported(format!(
                        "the lengths of {:?} would take the name of the column {lengths_name:?}; leave one of the two out",
                        member.path
                    )));
                }
            }
        }
        Ok(members)
    }

    fn member(&mut self, field: &Field, prefix: &str, inherited: Option<&Fill>) -> Result<Member, Error> {
        let name = field.name().clone();
        let plain = plain_type(field.data_type());
        let padding = self.padding;
        let path = format!("{prefix}{name}");
        let mut lengths = padding.lengths.get(&path).into_iter().flatten().copied();
        let mut levels = Vec::new();
        let mut lists = 0;
        let mut inner = field.clone().with_data_type(plain.clone());
        while let DataType::LargeList(item) | DataType::FixedSizeList(item, _) = inner.data_type() {
            levels.push(if let &DataType::FixedSizeList(_, size) = inner.data_type() {
                let shape = tensor_shape(&inner)
                    .map(|shape| shape.into_iter().map(|size| size as usize).collect::<Vec<_>>());
                let cells =
                    |shape: &[usize]| shape.iter().try_fold(1usize, |cells, size| cells.checked_mul(*size));
                Level::Fixed(
                    shape.filter(|shape| cells(shape) == Some(size as usize)).unwrap_or(vec![size as usize]),
                )
            } else {
                lists += 1;
                let depth = if lists > 1 { format!("_{lists}") } else { String::new() };
                Level::List { length: lengths.next(), lengths_name: format!("{name}_length{depth}") }
            });
            inner = item.as_ref().clone();
        }
        if lengths.next().is_some() {
            let found = type_name(field.data_type());
            return Err(Error::Unsupported(format!(
                "{path:?} is {found}, which has too few lists to be padded so"
            )));
        }
        let own_fill = padding.fills.get(&path).or(inherited);
        let content = match inner.data_type() {
            DataType::Struct(fields) => {
                MemberContent::Members(self.members(fields, &format!("{path}."), own_fill)?)
            }
            other => {
                MemberContent::Leaf(Leaf::new(other, own_fill, padding.fill.as_ref()).ok_or_else(|| {
                    Error::Unsupported(format!(
                        "{path:?} is {}, which NumPy has no type for; leave it out",
                        type_name(other)
                    ))
                })?)
            }
        };
        self.paths.insert(path.clone());
        Ok(Member { name, path, plain, levels, content })
    }
}

impl Collator {
    /// Refuses a type that has no dense form, and padding for a column that `schema` lacks.
    pub fn new(schema: &Schema, padding: &Padding) -> Result<Self, Error> {
        let mut planner = Planner { padding, paths: HashSet::new() };
        let columns = planner.members(schema.fields(), "", None)?;
        match padding.fills.keys().chain(padding.lengths.keys()).find(|path| !planner.paths.contains(*path)) {
            Some(unknown) => Err(Error::UnknownColumn(unknown.clone())),
            None => Ok(Self { columns, truncate: padding.truncate }),
        }
    }

    /// The columns of `batch` in order, each followed by the lengths of its lists.
    pub fn collate(&self, batch: &RecordBatch) -> Result<Vec<(String, Dense)>, Unfit> {
        self.collate_members(&self.columns, batch.columns(), &Cells::of_rows(batch.num_rows()))
    }

    fn collate_members(
        &self,
        members: &[Member],
        arrays: &[ArrayRef],
        cells: &Cells,
    ) -> Result<Vec<(String, Dense)>, Unfit> {
        let mut all = Vec::with_capacity(members.len());
        for (member, array) in members.iter().zip(arrays) {
            let failure = |error| Unfit {
                row: 0,
                problem: format!("{:?}: {error}", member.path),
                hint: "leave the column out".to_owned(),
            };
            let mut array = array.clone();
            if *array.data_type() != member.plain {
                let _reservation = cells.reserve(0, unpacked_bytes(&array.to_data()), &member.path)?;
                array = cast(&array, &member.plain).map_err(failure)?;
            }
            let mut lengths = Vec::new();
            let mut cells = cells.with_nulls_of(&array);
            for level in &member.levels {
                (cells, array) = match level {
                    Level::Fixed(shape) => (cells.unfold(shape), array.as_fixed_size_list().values().clone()),
                    Level::List { length, lengths_name } => {
                        let lists = array.as_list::<i64>();
                        let (items, own) = self.pad(&cells, lists.offsets(), *length, &member.path)?;
                        let values = std::sync::Arc::new(own);
                        lengths.push((lengths_name.clone(), Dense::Array { shape: cells.shape, values }));
                        (items, lists.values().clone())
                    }
                };
                if cells.count().is_none_or(|count| count > MOST_CELLS) {
                    let problem = format!(
                        "{:?} would have the shape {:?}, which is too large",
                        member.path, cells.shape
                    );
                    return Err(Unfit { row: 0, problem, hint: SMALLER_BATCHES.to_owned() });
                }
                cells = cells.with_nulls_of(&array);
            }
            let dense = match &member.content {
                MemberContent::Members(members) => {
                    Dense::Members(self.collate_members(members, array.as_struct().columns(), &cells)?)
                }
                MemberContent::Leaf(leaf) => {
                    Dense::Array { values: leaf.gather(&array, &cells, &member.path)?, shape: cells.shape }
                }
            };
            all.push((member.name.clone(), dense));
            all.append(&mut lengths);
        }
        Ok(all)
    }

    /// The cells of the items of the lists in `cells`, and how many each list has. A NULL list has none.
    fn pad(
        &self,
        cells: &Cells,
        offsets: &[i64],
        wanted: Option<usize>,
        path: &str,
    ) -> Result<(Cells, Int64Array), Unfit> {
        let items_of = |list: Option<usize>| {
            list.map_or(0..0, |list| offsets[list] as usize..offsets[list + 1] as usize)
        };
        let _reservation = cells.reserve(size_of::<i64>(), 0, path)?;
        let length =
            wanted.unwrap_or_else(|| cells.positions().map(|list| items_of(list).len()).max().unwrap_or(0));
        let mut padded = cells.deeper(&[length]);
        let mut lengths = Vec::with_capacity(cells.count().unwrap_or(0));
        for (cell, items) in cells.positions().map(items_of).enumerate() {
            if items.len() > length && !self.truncate {
                let problem = format!("{path:?} has {} values, and is padded to {length}", items.len());
                return Err(Unfit {
                    row: cells.row_of(cell),
                    problem,
                    hint: "`truncate=True` cuts longer lists".to_owned(),
                });
            }
            let kept = items.len().min(length);
            padded.push(CellRun::Own(items.start..items.start + kept));
            padded.push(CellRun::Padding(length - kept));
            lengths.push(kept as i64);
        }
        Ok((padded, lengths.into()))
    }
}
