//! `COPY`, as a query and an [`Output`]. DataFusion's own would replace files, leave partial ones,
//! and write NaN as null.

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Parsed};
use datafusion::sql::sqlparser::ast::Statement as Ast;

use crate::syntax::{literal_text, parse_one};
use crate::{Error, Format, Output, Result, WriteOption};

/// The query of a `COPY`, and where it goes.
pub(super) fn read_copy(copy: &CopyToStatement) -> Result<(Parsed, Output)> {
    let mut output = Output::new(&copy.target);
    output.partition_by = copy.partitioned_by.clone();
    if let Some(name) = &copy.stored_as {
        let unknown = || {
            Error::query(format!(
                "COPY writes PARQUET, ARROW, CSV, JSON, TFRECORD, ARRAY_RECORD, HUGGINGFACE or TFDS, not {name}"
            ))
        };
        output.format = Some(Format::from_name(name).ok_or_else(unknown)?);
    }
    for (name, value) in &copy.options {
        let name = name.to_ascii_lowercase();
        let option = WriteOption::named(name.strip_prefix("format.").unwrap_or(&name))?;
        let value = literal_text(value).unwrap_or_default();
        if !option.is_list() {
            output.set(option, &value)?;
            continue;
        }
        // DataFusion takes each option once, and a type may hold commas.
        for item in value.split_terminator(if option == WriteOption::Type { ';' } else { ',' }) {
            output.set(option, item.trim())?;
        }
    }
    let query = match &copy.source {
        CopyToSource::Query(query) => Parsed::Statement(Box::new(Ast::Query(query.clone()))),
        CopyToSource::Relation(name) => parse_one(&format!("SELECT * FROM {name}"))?,
    };
    Ok((query, output))
}
