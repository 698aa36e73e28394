//! `COPY`, as a query and an [`Output`]. DataFusion's own would replace files, leave partial ones,
//! and write NaN as null.

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Parsed};
use datafusion::sql::sqlparser::ast::Statement as Ast;

use crate::syntax::{literal_text, parse_one};
use crate::{Error, Format, Output, Result};

/// The query of a `COPY`, and where it goes.
pub(super) fn read_copy(copy: &CopyToStatement) -> Result<(Parsed, Output)> {
    let mut output = Output::new(&copy.target);
    output.partition_by = copy.partitioned_by.clone();
    if let Some(name) = &copy.stored_as {
        let unknown = || {
            Error::query(format!(
                "COPY writes PARQUET, ARROW, CSV, JSON, TFRECORD, ARRAY_RECORD or HUGGINGFACE, not {name}"
            ))
        };
        output.format = Some(Format::from_name(name).ok_or_else(unknown)?);
    }
    for (name, value) in &copy.options {
        output.set(&name.to_ascii_lowercase(), &literal_text(value).unwrap_or_default())?;
    }
    let query = match &copy.source {
        CopyToSource::Query(query) => Parsed::Statement(Box::new(Ast::Query(query.clone()))),
        CopyToSource::Relation(name) => parse_one(&format!("SELECT * FROM {name}"))?,
    };
    Ok((query, output))
}
