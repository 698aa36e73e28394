//! A scalar function that is a plain function of arrays, and the views of its arguments that such functions share.

use std::hash::{Hash, Hasher};
use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use tfarrow_bridge::nested::{Column, item_of};
use tfarrow_bridge::type_name;
use tfarrow_dataset::internal::is_bytes;

use crate::{Error, Result};

type Compute = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// It takes its arguments in the types that they have. Its own type is what it makes of empty arrays.
#[derive(Debug)]
pub(crate) struct Kernel {
    name: String,
    aliases: Vec<String>,
    arguments: RangeInclusive<usize>,
    compute: Compute,
    /// Whether `compute` takes a constant as an array of one row, which saves a copy of it for each row.
    broadcasts: bool,
    /// Whether the result is NULL only where an argument is.
    is_strict: bool,
    signature: Signature,
}

impl Kernel {
    /// `names` has spaces between the function's names.
    pub(crate) fn new(names: &str, arguments: RangeInclusive<usize>, compute: Compute) -> Self {
        let mut aliases: Vec<_> = names.split(' ').map(str::to_owned).collect();
        let name = aliases.remove(0);
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { name, aliases, arguments, compute, broadcasts: false, is_strict: false, signature }
    }

    pub(super) fn broadcasting(self) -> Self {
        Self { broadcasts: true, ..self }
    }

    pub(crate) fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    fn run(&self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        if !self.arguments.contains(&arguments.len()) {
            let least = self.arguments.start();
            let most = self.arguments.end();
            let count = if least == most { least.to_string() } else { format!("{least} or {most}") };
            let noun = if *most == 1 { "argument" } else { "arguments" };
            return Err(Error::query(format!("{} takes {count} {noun}", self.name)));
        }
        (self.compute)(arguments).map_err(|error| Error::query(format!("{}: {}", self.name, error.message())))
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::common::Result<DataType> {
        let empty: Vec<_> = arguments.iter().map(new_empty_array).collect();
        Ok(self.run(&empty)?.data_type().clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> datafusion::common::Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = !self.is_strict || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(&self.name, self.return_type(&types)?, is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let mut arguments = Vec::new();
        for argument in &call.args {
            arguments.push(match argument {
                ColumnarValue::Scalar(constant) if is_constant || self.broadcasts => constant.to_array()?,
                other => other.to_array(call.number_rows)?,
            });
        }
        let values = self.run(&arguments)?;
        if is_constant {
            Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?))
        } else {
            Ok(ColumnarValue::Array(values))
        }
    }
}

/// Lists of any Arrow layout. A single value is a list of one, as it is in a record.
pub(super) struct Lists {
    pub(super) offsets: OffsetBuffer<i64>,
    pub(super) nulls: Option<NullBuffer>,
    pub(super) items: ArrayRef,
}

impl Lists {
    pub(super) fn of(lists: &ArrayRef) -> Result<Self> {
        let field = Field::new("", lists.data_type().clone(), true);
        let items = Column::new(&field.into(), lists).as_items()?;
        Ok(Self { offsets: items.offsets, nulls: lists.logical_nulls(), items: items.column.values })
    }

    /// Each list has all the elements of its tensor, however many levels of lists that has.
    pub(super) fn flat(tensors: &ArrayRef) -> Result<Self> {
        let mut lists = Self::of(tensors)?;
        while item_of(lists.items.data_type()).is_some() {
            let inner = Self::of(&lists.items)?;
            let offsets = lists.offsets.iter().map(|&offset| inner.offsets[offset as usize]);
            lists.offsets = OffsetBuffer::new(offsets.collect());
            lists.items = inner.items;
        }
        Ok(lists)
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Where the items of `row` are, unless it is NULL.
    pub(super) fn range(&self, row: usize) -> Option<Range<usize>> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.offsets[row] as usize..self.offsets[row + 1] as usize)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Option<Range<usize>>> {
        (0..self.len()).map(|row| self.range(row))
    }
}

/// Refuses `values` unless they are NULL or their type `fits`. `wanted` is the word for such values.
pub(super) fn expect(values: &ArrayRef, wanted: &str, fits: impl Fn(&DataType) -> bool) -> Result<()> {
    let data_type = match values.data_type() {
        DataType::Dictionary(_, decoded) => decoded,
        other => other,
    };
    if data_type.is_null() || fits(data_type) {
        Ok(())
    } else {
        Err(Error::query(format!("it takes {wanted}, not {}", type_name(data_type))))
    }
}

/// Bytes that happen to be UTF-8 are a text column.
pub(super) fn expect_bytes(values: &ArrayRef) -> Result<()> {
    expect(values, "bytes", |own| is_bytes(own) || own.is_string())
}

/// The files in Hugging Face's `struct<bytes, path>`, if `values` are such structs.
pub(super) fn file_member(values: &ArrayRef) -> Result<Option<ArrayRef>> {
    const MEMBER: &str = "bytes";
    if values.as_struct_opt().is_none_or(|structs| structs.column_by_name(MEMBER).is_none()) {
        return Ok(None);
    }
    let field = Field::new("", values.data_type().clone(), true);
    Ok(Some(Column::new(&field.into(), values).member(MEMBER)?.values))
}

pub(super) fn doubles(numbers: &ArrayRef) -> Result<Float64Array> {
    expect(numbers, "numbers", |own| own.is_numeric() || *own == DataType::Boolean)?;
    Ok(cast(numbers, &DataType::Float64)?.as_primitive().clone())
}

/// A number whose total order is that of SQL: every NaN is the greatest, and −0 is 0.
pub(super) fn comparable(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number + 0.0 }
}

/// The quantile at `share`, interpolated between the two nearest of `numbers`.
pub(super) fn quantile(numbers: &mut [f64], share: f64) -> Option<f64> {
    let position = share * numbers.len().checked_sub(1)? as f64;
    numbers.sort_unstable_by(|left, right| comparable(*left).total_cmp(&comparable(*right)));
    let below = numbers[position.floor() as usize];
    let above = numbers[position.ceil() as usize];
    let weight = position.fract();
    Some(if weight == 0.0 || below == above { below } else { below * (1.0 - weight) + above * weight })
}
