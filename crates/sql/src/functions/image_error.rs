//! `image_error`: why the loader could not decode a value.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tfarrow_bridge::nested::Column;
use tfarrow_dataset::internal::{image_errors, item_in_words};

use super::kernel::{expect_bytes, file_member};
use crate::{Error, Result};

const NAME: &str = "image_error";

/// The loader refuses NULL, so the filter that leaves out what it refuses has to see a reason.
const MISSING: &str = "missing";

pub(super) fn function() -> ScalarUDF {
    ImageError(Signature::any(1, Volatility::Immutable)).into()
}

/// Whether `expression` decodes images, which costs more than reading anything else of their rows.
pub(crate) fn is_called_in(expression: &Expr) -> bool {
    let is_call = |node: &Expr| Ok(matches!(node, Expr::ScalarFunction(call) if call.name() == NAME));
    expression.exists(is_call).unwrap_or(false)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ImageError(Signature);

/// The first image of a value that does not decode.
struct Fault {
    /// Its position in each level of lists, from the outermost.
    indexes: Vec<usize>,
    reason: String,
}

impl Fault {
    fn new(reason: impl ToString) -> Self {
        Self { indexes: Vec::new(), reason: reason.to_string() }
    }

    fn text(self) -> String {
        if self.indexes.is_empty() {
            self.reason
        } else {
            format!("{} is {}", item_in_words(&self.indexes), self.reason)
        }
    }
}

/// It walks lists and structs as the loader's `decode` does.
fn first_faults(column: &Column, threads: usize) -> Result<Vec<Option<Fault>>> {
    let values = &column.values;
    if let Some(items) = column.items()? {
        let mut of_items = first_faults(&items.column, threads)?;
        // The loader takes a NULL list for an empty one, unless its size is fixed.
        let has_fixed_size = matches!(values.data_type(), DataType::FixedSizeList(..));
        let first = |row: usize| {
            if has_fixed_size && values.is_null(row) {
                return Some(Fault::new(MISSING));
            }
            let own = &mut of_items[items.offsets[row] as usize..items.offsets[row + 1] as usize];
            let (index, fault) =
                own.iter_mut().enumerate().find_map(|(index, fault)| Some((index, fault.take()?)))?;
            Some(Fault { indexes: [&[index], &fault.indexes[..]].concat(), ..fault })
        };
        return Ok((0..values.len()).map(first).collect());
    }
    if let Some(files) = file_member(values)? {
        return first_faults(&column.with_values(files), threads);
    }
    expect_bytes(values).map_err(|error| Error::query(format!("{NAME}: {}", error.message())))?;
    let files = cast(values, &DataType::LargeBinary)?;
    let errors = image_errors(files.as_binary(), threads)?.into_iter().enumerate();
    Ok(errors
        .map(
            |(row, error)| if files.is_null(row) { Some(Fault::new(MISSING)) } else { error.map(Fault::new) },
        )
        .collect())
}

impl ScalarUDFImpl for ImageError {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::common::Result<DataType> {
        for data_type in arguments {
            first_faults(&Column::empty(&Field::new(NAME, data_type.clone(), true).into()), 1)?;
        }
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let column = Column::new(&call.arg_fields[0], &call.args[0].to_array(call.number_rows)?);
        let faults = first_faults(&column, call.config_options.execution.target_partitions)?;
        let reasons: StringArray = faults.into_iter().map(|fault| fault.map(Fault::text)).collect();
        Ok(ColumnarValue::Array(Arc::new(reasons)))
    }
}
