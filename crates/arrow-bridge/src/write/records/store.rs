//! Gives a leaf's values the kind in which they are stored.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Int64Type, UInt16Type, UInt64Type};
use flate2::write::ZlibEncoder;
use tfarrow_core::wire::{put_varint, tag};

use super::flatten::{Level, Nested};
use super::plan::Leaf;
use crate::buffers::Misfit;
use crate::types::{Element, Encoding};

/// A feature or a feature list in each row.
pub(super) struct Stored<'a> {
    pub(super) key: &'a str,
    pub(super) steps: Option<Level>,
    /// Without it, each feature has one value.
    pub(super) lists: Option<Level>,
    /// `Int64`, `Float32` or `LargeBinary`.
    pub(super) values: ArrayRef,
}

/// Makes a fault of an item below `levels` one of its row.
fn in_row(misfit: Misfit, levels: &[Level]) -> Misfit {
    levels.iter().rev().fold(misfit, |misfit, level| misfit.within(&level.offsets))
}

fn retype(array: &ArrayRef, data_type: &DataType) -> ArrayRef {
    cast(array, data_type).expect("the type holds every value of the array")
}

impl Leaf {
    pub(super) fn store(&self, Nested { mut levels, values }: Nested) -> Result<Stored<'_>, Misfit> {
        self.refuse_inner_nulls(&levels, &values)?;
        let elements = self.value.element.convert(&values, true).map_err(|misfit| in_row(misfit, &levels))?;
        let elements = match self.value.encoding {
            Encoding::Values => {
                self.to_kind(&elements, values.data_type()).map_err(|misfit| in_row(misfit, &levels))?
            }
            _ => elements,
        };
        let own = levels.split_off(levels.len() - self.value.dims.lists());
        let shaped = match self.value.encoding {
            Encoding::Values => self.merge_lists(&own).map(|lists| (lists, elements)),
            _ => self.encode_values(&own, &elements).map(|values| (None, values)),
        };
        let (merged, values) = shaped.map_err(|misfit| in_row(misfit, &levels))?;
        let lists = if self.is_list { levels.pop() } else { merged };
        Ok(Stored { key: &self.feature, steps: levels.pop(), lists, values })
    }

    /// A row can be NULL, and a step. Nothing inside a feature can.
    fn refuse_inner_nulls(&self, levels: &[Level], values: &ArrayRef) -> Result<(), Misfit> {
        let nulls = levels.iter().map(|level| level.nulls.clone()).chain([values.logical_nulls()]);
        for (depth, nulls) in nulls.enumerate().skip(1 + usize::from(self.has_steps)) {
            if let Some(slot) = nulls
                .filter(|nulls| nulls.null_count() > 0)
                .and_then(|nulls| nulls.iter().position(|valid| !valid))
            {
                let way_out = if depth == 1 && self.is_list {
                    format!(
                        "; `--feature-lists '{}'` makes each item a step, and a step can be NULL",
                        self.key
                    )
                } else {
                    String::new()
                };
                let problem = format!("has a NULL inside a list, which a feature cannot hold{way_out}");
                return Err(in_row(Misfit { slot, problem }, &levels[..depth]));
            }
        }
        Ok(())
    }

    /// `source` is the type that the elements had in the table.
    fn to_kind(&self, elements: &ArrayRef, source: &DataType) -> Result<ArrayRef, Misfit> {
        Ok(match self.value.element {
            Element::UInt64 => {
                Arc::new(elements.as_primitive::<UInt64Type>().unary::<_, Int64Type>(u64::cast_signed))
            }
            Element::Float64 => Arc::new(self.narrow(elements.as_primitive(), source)?),
            Element::Float16 | Element::BFloat16 | Element::Float32 => retype(elements, &DataType::Float32),
            Element::Text | Element::Binary => retype(elements, &DataType::LargeBinary),
            Element::Decimal { .. } => {
                retype(&retype(elements, &DataType::LargeUtf8), &DataType::LargeBinary)
            }
            _ => retype(elements, &DataType::Int64),
        })
    }

    /// The sizes of the value in `slot`, and where its elements are. `own` are the lists that make a value.
    pub(super) fn measure(
        &self,
        own: &[Level],
        slot: usize,
        sizes: &mut Vec<usize>,
    ) -> Result<Range<usize>, Misfit> {
        let mut range = slot..slot + 1;
        sizes.clear();
        for (level, wanted) in own.iter().zip(self.value.dims.list_lengths()) {
            let offsets = &level.offsets[range.start..=range.end];
            let mut lengths = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize).peekable();
            let size = wanted.or(lengths.peek().copied()).unwrap_or(0);
            if let Some(length) = lengths.find(|&length| length != size) {
                let problem = format!("has a list of {length} values, where {} needs {size}", self.value);
                return Err(Misfit { slot, problem });
            }
            sizes.push(size);
            range = offsets[0] as usize..offsets[offsets.len() - 1] as usize;
        }
        self.value.dims.unfold_last(sizes);
        Ok(range)
    }

    /// One list of all the elements of each value.
    fn merge_lists(&self, own: &[Level]) -> Result<Option<Level>, Misfit> {
        let Some(Level { offsets, nulls }) = own.first() else { return Ok(None) };
        let mut sizes = Vec::new();
        let present = (0..offsets.len() - 1).filter(|&slot| is_present(nulls, slot));
        present
            .filter(|_| self.is_declared)
            .try_for_each(|slot| self.measure(own, slot, &mut sizes).map(drop))?;
        let innermost =
            |&offset: &i64| own[1..].iter().fold(offset, |offset, level| level.offsets[offset as usize]);
        Ok(Some(Level {
            offsets: OffsetBuffer::new(offsets.iter().map(innermost).collect()),
            nulls: nulls.clone(),
        }))
    }

    /// One byte string for each value.
    fn encode_values(&self, own: &[Level], elements: &ArrayRef) -> Result<ArrayRef, Misfit> {
        let (count, nulls) = match own.first() {
            Some(level) => (level.offsets.len() - 1, level.nulls.clone()),
            None => (elements.len(), elements.nulls().cloned()),
        };
        let element = self.value.element;
        let width = self.value.element.width().unwrap_or(0);
        let raw = (width > 0).then(|| self.raw_bytes(elements, width));
        let strings = (width == 0).then(|| retype(elements, &DataType::LargeBinary));
        let mut bytes = Vec::new();
        let mut ends = vec![0];
        let mut sizes = Vec::new();
        for slot in 0..count {
            if is_present(&nulls, slot) {
                let range = self.measure(own, slot, &mut sizes)?;
                let content =
                    raw.as_ref().map_or(&[][..], |raw| &raw[range.start * width..range.end * width]);
                match self.value.encoding {
                    Encoding::Tensor => {
                        put_tensor_header(&mut bytes, element, &sizes);
                        let strings = strings
                            .iter()
                            .flat_map(|all| range.clone().map(|at| all.as_binary::<i64>().value(at)));
                        strings.for_each(|string| put_field(&mut bytes, 8, string));
                        Some(content)
                            .filter(|content| !content.is_empty())
                            .into_iter()
                            .for_each(|content| put_field(&mut bytes, 4, content));
                    }
                    Encoding::Zlib => {
                        let mut encoder = ZlibEncoder::new(&mut bytes, Default::default());
                        encoder
                            .write_all(content)
                            .and_then(|()| encoder.try_finish())
                            .expect("a vector grows");
                    }
                    _ => bytes.extend_from_slice(content),
                }
            }
            ends.push(bytes.len() as i64);
        }
        Ok(Arc::new(LargeBinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls)))
    }

    fn raw_bytes(&self, elements: &ArrayRef, width: usize) -> Buffer {
        let numbers = match self.value.element {
            Element::Bool => retype(elements, &DataType::UInt8),
            Element::BFloat16 => {
                let upper_half = |value: f32| (value.to_bits() >> 16) as u16;
                Arc::new(elements.as_primitive::<Float32Type>().unary::<_, UInt16Type>(upper_half))
            }
            _ => Arc::clone(elements),
        };
        let data = numbers.to_data();
        let bytes = data.buffers()[0].slice(data.offset() * width);
        if matches!(self.value.encoding, Encoding::Raw { big_endian: true }) == cfg!(target_endian = "big") {
            return bytes;
        }
        bytes.chunks_exact(width).flat_map(|number| number.iter().rev().copied()).collect::<Vec<u8>>().into()
    }
}

fn is_present(nulls: &Option<NullBuffer>, slot: usize) -> bool {
    nulls.as_ref().is_none_or(|nulls| nulls.is_valid(slot))
}

fn put_field(out: &mut Vec<u8>, number: u8, content: &[u8]) {
    out.push(tag(number));
    put_varint(out, content.len() as u64);
    out.extend_from_slice(content);
}

fn put_tensor_header(out: &mut Vec<u8>, element: Element, sizes: &[usize]) {
    const VARINT_ONE: u8 = 1 << 3;
    let mut shape = Vec::new();
    let mut dimension = Vec::new();
    for &size in sizes {
        dimension.clear();
        dimension.push(VARINT_ONE);
        put_varint(&mut dimension, size as u64);
        put_field(&mut shape, 2, &dimension);
    }
    out.extend([VARINT_ONE, element.dtype() as u8]);
    put_field(out, 2, &shape);
}
