//! What a step becomes once its names are resolved.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tfarrow_bridge::nested::Column;
use tfarrow_bridge::{Marks, hash_rows};

use super::set_member::MemberSetter;
use super::{Formula, Pick};
use crate::Result;
use crate::source::{RowFilter, Shard, as_inferred};

/// One operation on a stream of rows. It reads some columns, and may make new ones.
#[derive(Debug, Clone)]
pub(crate) enum Operator {
    Filter(Arc<dyn RowFilter>),
    /// Makes one column, with a value for each row.
    Derive(Derivation),
    /// Makes a row of each item of its inputs, which are lists, and these columns of the items.
    Unnest(Vec<Unnested>),
    /// Only passes columns on.
    Project,
    /// Takes the rows in turns with the other shards. A shard that the scan can do is no operator.
    Shard(Shard),
    Pick(Pick),
    /// With a limit, only the rows that can still be among the first are held.
    Shuffle {
        seed: u64,
        limit: Option<u64>,
    },
    Limit(u64),
}

/// An operator in a pipeline. Its batches have the `kept` columns, and then those that it makes.
#[derive(Debug, Clone)]
pub(crate) struct Stage {
    pub(crate) operator: Operator,
    /// Positions in the batches that it gets.
    pub(crate) inputs: Vec<usize>,
    pub(crate) kept: Vec<usize>,
    pub(crate) schema: SchemaRef,
}

#[derive(Debug, Clone)]
pub(crate) enum Derivation {
    Formula(Arc<dyn Formula>),
    /// What lies at `path` in its one input, less the members at the `dropped` paths below that.
    Member {
        name: String,
        path: Vec<String>,
        dropped: Vec<Vec<String>>,
    },
    /// Its first input with its second as a member. A third has the rows' numbers, if an error could need them.
    WithMember(MemberSetter),
    /// SQL's `hash` of its inputs, or of one struct of them, and of the seed unless that is 0.
    SplitHash {
        as_struct: bool,
        seed: u64,
        /// See [`SplitKey::inferred_text`](super::SplitKey::inferred_text).
        inferred_text: Vec<String>,
    },
}

/// A column that unnesting makes.
#[derive(Debug, Clone)]
pub(crate) enum Unnested {
    /// The items of one of the lists, or a member of them.
    Item { name: String, list: usize, member: Option<String> },
    /// The position of each item in its list.
    Position { name: String },
}

impl Operator {
    /// Whether it goes by the numbers of the rows, and so has to see those of all files in order.
    pub(crate) fn numbers_rows(&self) -> bool {
        match self {
            Self::Filter(_) | Self::Derive(_) | Self::Unnest(_) | Self::Project => false,
            Self::Shard(_) | Self::Pick(_) | Self::Shuffle { .. } | Self::Limit(_) => true,
        }
    }

    /// Whether it gives each row that it gets once, and in its place.
    pub(crate) fn keeps_rows(&self) -> bool {
        match self {
            Self::Derive(_) | Self::Project => true,
            Self::Filter(_) | Self::Unnest(_) => false,
            Self::Shard(_) | Self::Pick(_) | Self::Shuffle { .. } | Self::Limit(_) => false,
        }
    }

    /// The columns that it makes of `inputs`.
    pub(super) fn fields(&self, inputs: &[FieldRef]) -> Result<Vec<FieldRef>> {
        match self {
            Self::Derive(derivation) => Ok(vec![derivation.field(inputs)?]),
            Self::Unnest(columns) => columns.iter().map(|column| column.field(inputs)).collect(),
            Self::Filter(_) | Self::Project => Ok(Vec::new()),
            Self::Shard(_) | Self::Pick(_) | Self::Shuffle { .. } | Self::Limit(_) => Ok(Vec::new()),
        }
    }
}

impl Derivation {
    pub(super) fn field(&self, inputs: &[FieldRef]) -> Result<FieldRef> {
        Ok(match self {
            Self::Formula(formula) => Arc::clone(formula.field()),
            Self::Member { name, path, dropped } => {
                member(Column::empty(&inputs[0]), path, dropped)?.named(name).field
            }
            Self::WithMember(setter) => {
                setter.apply(&Column::empty(&inputs[0]), Column::empty(&inputs[1]), None)?.field
            }
            Self::SplitHash { .. } => Arc::new(Field::new("hash for splits", DataType::Int64, true)),
        })
    }

    pub(crate) fn compute(&self, inputs: RecordBatch) -> Result<ArrayRef> {
        match self {
            Self::Formula(formula) => formula.compute(&inputs),
            Self::Member { path, dropped, .. } => {
                let whole = Column::new(&inputs.schema_ref().fields()[0], inputs.column(0));
                Ok(member(whole, path, dropped)?.values)
            }
            Self::WithMember(setter) => {
                let input = |nth: usize| Column::new(&inputs.schema_ref().fields()[nth], inputs.column(nth));
                let row_numbers = inputs.columns().get(2).map(|numbers| numbers.as_primitive());
                Ok(setter.apply(&input(0), input(1), row_numbers)?.values)
            }
            &Self::SplitHash { as_struct, seed, ref inferred_text } => {
                let inputs = with_inferred_types(inputs, inferred_text)?;
                let rows = inputs.num_rows();
                let mut arguments: Vec<ArrayRef> = if as_struct {
                    vec![Arc::new(StructArray::from(inputs))]
                } else {
                    inputs.columns().to_vec()
                };
                if seed != 0 {
                    arguments.push(Arc::new(UInt64Array::from_value(seed, rows)));
                }
                Ok(Arc::new(hash_rows(&arguments, rows)?))
            }
        }
    }
}

/// `rows` with each value of the text columns `names` in the type that it looks like.
fn with_inferred_types(rows: RecordBatch, names: &[String]) -> Result<RecordBatch> {
    let (schema, mut columns, count) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if field.data_type().is_string() && names.contains(field.name()) {
            *column = as_inferred(cast(column, &DataType::LargeUtf8)?.as_string())?;
            *field = Arc::new(Field::new(field.name(), column.data_type().clone(), true));
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

fn member(whole: Column, path: &[String], dropped: &[Vec<String>]) -> Result<Column> {
    Ok(dropped.iter().try_fold(whole.at(path)?, |column, path| column.without(path))?)
}

impl Unnested {
    fn field(&self, lists: &[FieldRef]) -> Result<FieldRef> {
        let field = match self {
            Self::Item { name, list, member } => {
                let items = Column::empty(&lists[*list]).as_items()?.column.at(member.as_slice())?;
                let field = Field::clone(&items.field).with_name(name).with_nullable(true);
                match member {
                    Some(_) => field,
                    None => Marks::of(&lists[*list]).of_items(lists[*list].data_type()).put(&field),
                }
            }
            Self::Position { name } => Field::new(name, DataType::Int64, true),
        };
        Ok(Arc::new(field))
    }
}
