//! `COPY`, as a query and an [`Output`]. DataFusion's own would replace files, leave partial ones,
//! and write NaN as null.

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Parsed};
use datafusion::sql::sqlparser::ast::Statement as Ast;
use tfarrow_bridge::Format;

use super::parse_one;
use crate::catalog::literal_text;
use crate::options::{parse_flag, parse_record_kind, split_type};
use crate::{Error, Output, Result};

/// The query of a `COPY`, and where it goes.
pub(super) fn read_copy(copy: &CopyToStatement) -> Result<(Parsed, Output)> {
    if !copy.partitioned_by.is_empty() {
        return Err(Error::query("COPY does not support PARTITIONED BY"));
    }
    let mut output = Output::new(&copy.target);
    if let Some(name) = &copy.stored_as {
        let unknown =
            || Error::query(format!("COPY writes PARQUET, ARROW, CSV, JSON or TFRECORD, not {name}"));
        output.format = Some(Format::from_extension(name).ok_or_else(unknown)?);
    }
    for (name, value) in &copy.options {
        let (name, value) = (name.to_ascii_lowercase(), literal_text(value).unwrap_or_default());
        match name.strip_prefix("format.").unwrap_or(&name) {
            "compression" => output.options.compression = Some(value.parse()?),
            "overwrite" => output.overwrite = parse_flag(&name, &value)?,
            "verbatim_csv" => output.options.verbatim_csv = parse_flag(&name, &value)?,
            "index" => output.index = parse_flag(&name, &value)?,
            "write_schema" => output.write_schema = Some(value.into()),
            "feature_lists" => {
                output.options.feature_lists.extend(value.split(',').map(|name| name.trim().to_owned()))
            }
            "record" => output.options.record = parse_record_kind(&name, &value)?,
            "type" => {
                let types = value.split_terminator(';').map(|declared| split_type(declared.trim()));
                output.options.types = types.collect::<Result<_>>()?;
            }
            _ => {
                let error = Error::query(format!("COPY has no option {name:?}"));
                return Err(error.with_hint("its options are compression, overwrite, verbatim_csv, record, type, feature_lists, write_schema and index"));
            }
        }
    }
    let query = match &copy.source {
        CopyToSource::Query(query) => Parsed::Statement(Box::new(Ast::Query(query.clone()))),
        CopyToSource::Relation(name) => parse_one(&format!("SELECT * FROM {name}"))?,
    };
    Ok((query, output))
}
