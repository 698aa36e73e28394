//! Types that an `Example` cannot express, and the ways in which people store them.
//!
//! Features are first decoded as they are stored. A [`ValueType`] then turns whole arrays of them
//! into what they stand for.

mod bytes;
mod convert;
mod decimal;
mod dims;
mod element;
mod flat;
mod spelling;
mod tensor;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray, make_array, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Field};

pub(crate) use dims::Dims;
pub(crate) use dims::EXTENSION_PREFIX;
pub use dims::tensor_shape;
pub(crate) use element::{CALENDAR, Element};
pub(crate) use flat::Flat;
pub(crate) use spelling::{Spelled, unwrap_list};
pub(crate) use tensor::TensorHeader;

use crate::Error;
use crate::buffers::Misfit;
use crate::limits::{RECORD_GROWTH, VALUE_GROWTH};
use crate::protobuf::Message;
use dims::Shaper;

/// A guess at how much zlib has shrunk a value. It can be 32 times too low, and no more.
const ZLIB_RATIO: usize = 32;

#[derive(Debug, Clone)]
pub(crate) enum Encoding {
    /// The feature's own values are the elements.
    Values,
    Raw {
        big_endian: bool,
    },
    /// Little-endian elements in a zlib stream.
    Zlib,
    Tensor,
    Proto(Arc<Message>),
}

#[derive(Debug, Clone)]
pub(crate) struct ValueType {
    pub(crate) encoding: Encoding,
    pub(crate) element: Element,
    pub(crate) dims: Dims,
    /// `as TYPE`: what the elements become once they are decoded.
    pub(crate) then: Option<Element>,
    /// The time zone of the timestamps that they end as.
    pub(crate) zone: Option<Arc<str>>,
}

/// What one column of one batch may still grow by. A batch ends with the first record that is large,
/// so this limits a record.
pub(crate) struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(RECORD_GROWTH + VALUE_GROWTH)
    }
}

impl Budget {
    /// Asks for `bytes` more than a value takes as it is stored, before they are allocated.
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), String> {
        if bytes > VALUE_GROWTH {
            return Err("has a value that would grow by more than 256 MiB, which is the limit".to_owned());
        }
        let too_much = "has values that would grow by more than 2 GiB together, which is the limit";
        self.0 = self.0.checked_sub(bytes).ok_or(too_much)?;
        Ok(())
    }
}

impl ValueType {
    pub(crate) fn new(encoding: Encoding, element: Element, dims: Dims) -> Self {
        Self { encoding, element, dims, then: None, zone: None }
    }

    fn element_type(&self) -> DataType {
        match self.then.unwrap_or(self.element).data_type() {
            DataType::Timestamp(unit, _) => DataType::Timestamp(unit, self.zone.clone()),
            other => other,
        }
    }

    /// Gives decoded elements their last type.
    fn present(&self, elements: ArrayRef) -> Result<ArrayRef, Misfit> {
        let elements = self.then.map_or(Ok(Arc::clone(&elements)), |then| then.convert(&elements, false))?;
        if self.zone.is_none() {
            return Ok(elements);
        }
        // A cast would take them for local times.
        let zoned = elements.to_data().into_builder().data_type(self.element_type()).build();
        Ok(make_array(zoned.expect("a zone changes no buffer")))
    }

    fn cast(&self, stored: &ArrayRef) -> Result<ArrayRef, Misfit> {
        self.present(self.element.cast(stored)?)
    }

    /// Whether a value is one byte string.
    pub(crate) fn is_encoded(&self) -> bool {
        !matches!(self.encoding, Encoding::Values)
    }

    /// Whether a value is made of all the elements of a feature.
    pub(crate) fn takes_list(&self) -> bool {
        !self.is_encoded() && !self.dims.is_scalar()
    }

    /// The field for values that lie `depth` lists deep.
    pub(crate) fn field(&self, name: &str, depth: usize) -> Field {
        let value = match &self.encoding {
            Encoding::Proto(message) => Field::new_list_field(message.data_type(), true),
            _ => self.dims.field(self.element_type()),
        };
        let wrap = |item: Field, _| Field::new_list_field(DataType::LargeList(Arc::new(item)), true);
        (0..depth).fold(value, wrap).with_name(name)
    }

    /// The memory that even a NULL takes.
    pub(crate) fn fixed_size(&self) -> usize {
        match &self.encoding {
            Encoding::Proto(message) => message.width(),
            _ => self.dims.fixed_count().unwrap_or(1) * self.element.width().unwrap_or(8),
        }
    }

    /// About how much memory the byte string `value` takes once it is decoded.
    pub(crate) fn weigh(&self, value: &[u8]) -> usize {
        let grown = match self.encoding {
            Encoding::Tensor => TensorHeader::parse(value).map_or(0, |tensor| tensor.weight()),
            Encoding::Zlib if self.dims.fixed_count().is_none() => value.len() * ZLIB_RATIO,
            Encoding::Proto(_) => value.len() * 8,
            _ => 0,
        };
        grown.min(RECORD_GROWTH).max(value.len()).max(self.fixed_size())
    }

    /// The user's message that each value is, if it is one.
    pub(crate) fn message(&self) -> Option<&Arc<Message>> {
        if let Encoding::Proto(message) = &self.encoding { Some(message) } else { None }
    }

    /// Converts the values that lie `depth` lists deep in an array from the decoder.
    pub(crate) fn convert(&self, stored: &ArrayRef, depth: usize) -> Result<ArrayRef, Misfit> {
        match stored.data_type() {
            DataType::Struct(_) => self.convert_kinds(stored.as_struct(), depth),
            _ if depth > 0 => {
                let (_, offsets, items, nulls) = stored.as_list::<i64>().clone().into_parts();
                let items = self.convert(&items, depth - 1).map_err(|misfit| misfit.within(&offsets))?;
                let field = Arc::new(self.field(Field::LIST_FIELD_DEFAULT_NAME, depth - 1));
                Ok(Arc::new(LargeListArray::new(field, offsets, items, nulls)))
            }
            _ if self.is_encoded() => self.decode(stored.as_binary(), None),
            _ if self.takes_list() => self.reshape(stored.as_list()),
            _ => self.cast(stored),
        }
    }

    /// A feature of several kinds is a struct in which each row has at most one of them.
    fn convert_kinds(&self, kinds: &StructArray, depth: usize) -> Result<ArrayRef, Misfit> {
        let mut present: Vec<_> =
            kinds.columns().iter().filter(|kind| kind.null_count() < kind.len()).collect();
        if present.len() <= 1 {
            return self.convert(present.pop().unwrap_or(kinds.column(0)), depth);
        }
        let converted =
            present.iter().map(|kind| self.convert(kind, depth)).collect::<Result<Vec<_>, _>>()?;
        let owner = |row| (present.iter().position(|kind| kind.is_valid(row)).unwrap_or(0), row);
        let arrays: Vec<_> = converted.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &(0..kinds.len()).map(owner).collect::<Vec<_>>())
            .expect("the types are equal"))
    }

    fn reshape(&self, lists: &LargeListArray) -> Result<ArrayRef, Misfit> {
        let mut shaper = Shaper::new(self);
        let mut budget = Budget::default();
        for (slot, count) in lists.offsets().lengths().enumerate() {
            // As for a scalar, an empty list stands for a missing value.
            let is_missing = lists.is_null(slot) || (count == 0 && self.dims.fixed_count().is_some());
            let pushed = if is_missing {
                shaper.push_null(&mut budget)
            } else {
                shaper.push_count(count, &mut budget)
            };
            pushed.map_err(|problem| Misfit { slot, problem })?;
        }
        let elements = self.cast(lists.values()).map_err(|misfit| misfit.within(lists.offsets()))?;
        Ok(shaper.finish(elements))
    }
}

/// Decodes byte strings as `--type` does. Shared with the SQL functions; not a stable interface.
#[doc(hidden)]
#[derive(Debug)]
pub struct BytesDecoder(ValueType);

impl BytesDecoder {
    /// From `raw(...)` or `tensor(...)`.
    pub fn new(spelling: &str) -> Result<Self, Error> {
        let spelled = Spelled::parse(spelling, &|_| Err("a message needs `--type`".to_owned()));
        Ok(Self(spelled.map_err(Error::Declaration)?.value))
    }

    pub fn field(&self, name: &str) -> Field {
        self.0.field(name, 0)
    }

    /// `values` are text or binary.
    pub fn decode(&self, values: &ArrayRef) -> Result<ArrayRef, Error> {
        if values.data_type().is_null() {
            return Ok(new_null_array(self.field("").data_type(), values.len()));
        }
        let decoded = self.0.decode(cast(values, &DataType::LargeBinary)?.as_binary(), None);
        decoded.map_err(|misfit| Error::Unsupported(format!("the argument {}", misfit.problem)))
    }
}

/// Parses the text of CSV and JSON columns as `--type` says. Not a stable interface.
#[doc(hidden)]
#[derive(Debug)]
pub struct TextDecoder {
    value: ValueType,
    is_list: bool,
}

impl TextDecoder {
    /// How the values are stored makes no difference here: that is for writing them.
    pub fn new(spelling: &str) -> Result<Self, Error> {
        let spelled = Spelled::parse(spelling, &|_| Err("text holds no messages".to_owned()));
        let Spelled { mut value, is_list, .. } = spelled.map_err(Error::Declaration)?;
        let is_list = is_list || !value.dims.is_scalar();
        value.encoding = Encoding::Values;
        value.dims = if value.dims.lists() == 1 { value.dims } else { Dims::default() };
        Ok(Self { value, is_list })
    }

    /// Whether a value is a list.
    pub fn takes_lists(&self) -> bool {
        self.is_list
    }

    /// For text that lies `depth` lists deep. `None` if that is too few.
    pub fn field(&self, name: &str, depth: usize) -> Option<Field> {
        Some(self.value.field(name, depth.checked_sub(self.value.dims.lists())?))
    }

    /// A fault is a row, and the rest of a sentence about its column.
    pub fn decode(&self, text: &ArrayRef, depth: usize) -> Result<ArrayRef, (usize, String)> {
        let converted = self.value.convert(text, depth - self.value.dims.lists());
        converted.map_err(|Misfit { slot, problem }| (slot, problem))
    }
}
