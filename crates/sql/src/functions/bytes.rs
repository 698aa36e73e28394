//! SQL functions for what people keep in bytes, and the hash that splits go by.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray, new_empty_array};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tfarrow_bridge::{BytesDecoder, hash_rows, image_header, type_name};

use super::kernel::file_member;
use crate::Error;

pub(super) fn all() -> impl Iterator<Item = ScalarUDF> {
    let of_bytes = |operation: Operation| {
        let arguments = if operation.encoding().is_some() { 2 } else { 1 };
        ScalarUDF::from(Function { operation, signature: Signature::any(arguments, Volatility::Immutable) })
    };
    let jobs = [
        Operation::DecodeRaw,
        Operation::ParseTensor,
        Operation::ImageWidth,
        Operation::ImageHeight,
        Operation::ImageFormat,
    ];
    let others = [
        Hash(Signature::variadic_any(Volatility::Immutable)).into(),
        OctetLength(Signature::user_defined(Volatility::Immutable)).into(),
    ];
    jobs.into_iter().map(of_bytes).chain(others)
}

/// DataFusion's takes only text, and a feature is text or binary as its bytes happen to be.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OctetLength(Signature);

impl ScalarUDFImpl for OctetLength {
    fn name(&self) -> &str {
        "octet_length"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [DataType::Null] => Ok(vec![DataType::Utf8]),
            [DataType::Dictionary(_, values)] => self.coerce_types(&[*values.clone()]),
            [only] if matches!(&*type_name(only), "string" | "binary") || only.is_binary() => {
                Ok(vec![only.clone()])
            }
            _ => plan_err!("octet_length takes one value of text or bytes"),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let is_large = matches!(arguments, [DataType::LargeUtf8 | DataType::LargeBinary]);
        Ok(if is_large { DataType::Int64 } else { DataType::Int32 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(length(&call.args[0].to_array(call.number_rows)?)?))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Hash(Signature);

impl ScalarUDFImpl for Hash {
    fn name(&self) -> &str {
        "hash"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let hashes = hash_rows(&arguments.collect::<Result<Vec<_>>>()?, call.number_rows);
        Ok(ColumnarValue::Array(Arc::new(hashes.map_err(Error::from)?)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    DecodeRaw,
    ParseTensor,
    ImageWidth,
    ImageHeight,
    ImageFormat,
}

impl Operation {
    /// The word that `--type` has for the same decoding.
    fn encoding(self) -> Option<&'static str> {
        match self {
            Self::DecodeRaw => Some("raw"),
            Self::ParseTensor => Some("tensor"),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    operation: Operation,
    signature: Signature,
}

impl Function {
    fn fault(&self, problem: impl std::fmt::Display) -> Error {
        Error::query(format!("{}: {problem}", self.name()))
    }

    fn decoder(&self, encoding: &str, spelling: Option<&ScalarValue>) -> Result<BytesDecoder, Error> {
        let spelling = spelling.and_then(ScalarValue::try_as_str).flatten();
        let spelling =
            spelling.ok_or_else(|| self.fault("the type must be a literal, such as 'float32[*]'"))?;
        BytesDecoder::new(&format!("{encoding}({spelling})")).map_err(|error| self.fault(error))
    }

    /// The bytes in `values`. Images may be in Hugging Face's `struct<bytes, path>`.
    fn bytes_in(&self, values: ArrayRef) -> Result<ArrayRef, Error> {
        if self.operation.encoding().is_some() {
            return Ok(values);
        }
        Ok(file_member(&values)?.unwrap_or(values))
    }

    fn read_headers(&self, images: &ArrayRef) -> Result<ArrayRef> {
        let images = cast(images, &DataType::LargeBinary)?;
        let headers = images.as_binary::<i64>().iter().map(|image| image_header(image?));
        Ok(match self.operation {
            Operation::ImageFormat => {
                Arc::new(headers.map(|header| Some(header?.0)).collect::<StringArray>())
            }
            operation => {
                let side = |(width, height)| {
                    i64::try_from(if operation == Operation::ImageWidth { width } else { height }).ok()
                };
                Arc::new(headers.map(|header| side(header?.1?)).collect::<Int64Array>())
            }
        })
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.operation {
            Operation::DecodeRaw => "decode_raw",
            Operation::ParseTensor => "parse_tensor",
            Operation::ImageWidth => "image_width",
            Operation::ImageHeight => "image_height",
            Operation::ImageFormat => "image_format",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(if self.operation == Operation::ImageFormat { DataType::Utf8 } else { DataType::Int64 })
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        // Bytes that happen to be UTF-8 are a text column.
        let given = match arguments.arg_fields.first() {
            Some(field) => type_name(self.bytes_in(new_empty_array(field.data_type()))?.data_type()),
            None => "nothing".to_owned(),
        };
        if !["binary", "string", "null"].contains(&given.as_str()) {
            let error = self.fault(format_args!("it takes bytes, not {given}"));
            return Err(error.with_hint("for a list, use `unnest`, an index, or `array_transform`").into());
        }
        Ok(Arc::new(match self.operation.encoding() {
            Some(encoding) => self
                .decoder(encoding, arguments.scalar_arguments.get(1).copied().flatten())?
                .field(self.name()),
            None => arrow::datatypes::Field::new(self.name(), self.return_type(&[])?, true),
        }))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = self.bytes_in(call.args[0].to_array(call.number_rows)?)?;
        let Some(encoding) = self.operation.encoding() else {
            return self.read_headers(&values).map(ColumnarValue::Array);
        };
        let spelling =
            if let ColumnarValue::Scalar(spelling) = &call.args[1] { Some(spelling) } else { None };
        let decoded = self.decoder(encoding, spelling)?.decode(&values);
        Ok(ColumnarValue::Array(decoded.map_err(|error| self.fault(error))?))
    }
}
