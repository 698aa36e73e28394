//! Conversions to and from DataFusion's errors. Rust allows them only in the crate that defines ours.

use datafusion_common::{DataFusionError, SchemaError};

use super::{Error, plain_words, redact};

const NO_PHYSICAL_FORM: &str = "Physical plan does not support logical expression ";
const NO_SUCH_QUALIFIER: &str = "Invalid qualifier ";
const NO_SUCH_TABLE: &str = "' not found";
const REPEATED_NAME: &str = "Projections require unique expression names but the expression \"";
const MEMBER_OF_BYTES: &str = "type LargeBinary is not Struct";

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Arrow says this when it casts bytes to text, as for `length`.
const BYTES_AS_TEXT: &str = "Encountered non UTF-8 data";

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let ours = Self::of_engine(&error);
        if Self::within(&error).is_some() { ours } else { ours.caused_unless_secret(error) }
    }
}

impl Error {
    /// Shared with `tfarrow-cluster`; not a stable interface.
    #[doc(hidden)]
    pub fn of_engine(error: &DataFusionError) -> Self {
        if let Some(ours) = Self::within(error) {
            return ours.clone();
        }
        match error.find_root() {
            DataFusionError::SchemaError(cause, _) => match &**cause {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let known = valid_fields.iter().map(|column| column.name.clone()).collect();
                    Self::unknown_column(field.flat_name(), known)
                }
                other => Self::query(other.to_string()),
            },
            exhausted @ DataFusionError::ResourcesExhausted(_) => Self::query(exhausted.strip_backtrace())
                .with_hint("raise `--memory-limit`, or lower `--threads`"),
            DataFusionError::Plan(text) if text.starts_with(NO_SUCH_QUALIFIER) => {
                let name = redact(&text[NO_SUCH_QUALIFIER.len()..]);
                Self::query(format!("`{name}.*` needs a table of that name in FROM"))
                    .with_hint(format!("if it is a struct, `unnest({name})` gives its members as columns"))
            }
            DataFusionError::Plan(text) if text.starts_with(REPEATED_NAME) => {
                let expression = text[REPEATED_NAME.len()..].split("\" at position").next().unwrap_or_default();
                let name = redact(expression.rsplit_once(" AS ").map_or(expression, |(_, alias)| alias));
                Self::query(format!("two columns of a SELECT are named {name:?}"))
                    .with_hint("give one of them another name with AS, or leave it out of a `*` with `* EXCLUDE (name)`")
            }
            other @ DataFusionError::Plan(text) if text.starts_with("table '") && text.ends_with(NO_SUCH_TABLE) => {
                let name = text.trim_start_matches("table '").trim_end_matches(NO_SUCH_TABLE);
                let name = name.trim_start_matches("datafusion.").trim_start_matches("public.");
                Self::query(redact(&message_of(other)))
                    .with_hint(format!("if it is a path, it needs single quotes: FROM '{}'", redact(name)))
            }
            other if other.to_string().contains(MEMBER_OF_BYTES) => {
                Self::query("a binary value has no members")
                    .with_hint("Hugging Face's `image` reads as its bytes, and `image_path` has its path")
            }
            other if other.to_string().contains(BYTES_AS_TEXT) => Self::query(redact(&message_of(other)))
                .with_hint("bytes were taken for text; `octet_length` gives their size, and `encode(x, 'hex')` spells them"),
            other => Self::query(redact(&message_of(other))),
        }
    }
}

fn message_of(error: &DataFusionError) -> String {
    match error {
        DataFusionError::SQL(cause, _) => match cause.to_string().trim_start_matches("sql parser error: ") {
            "recursion limit exceeded" => {
                "the statement nests brackets, calls and subqueries more than 50 deep, which is the limit"
                    .to_owned()
            }
            text => format!("the SQL is not valid: {}", plain_words::without_debug_text(text)),
        },
        DataFusionError::NotImplemented(text) => match text.strip_prefix(NO_PHYSICAL_FORM) {
            Some(expression) => misplaced(expression).to_owned(),
            None if text.contains("upported") || text.contains("not implemented") => {
                plain_words::of(text.clone())
            }
            None => format!("this is not supported: {}", plain_words::of(text.clone())),
        },
        other => plain_words::of(other.strip_backtrace()),
    }
}

/// For an expression that the optimizer has found no place for, by the start of its debug text.
fn misplaced(expression: &str) -> &'static str {
    let is = |name: &str| expression.starts_with(name);
    if is("WindowFunction") {
        "a window function is not supported here; it belongs in SELECT, QUALIFY or ORDER BY"
    } else if is("AggregateFunction") {
        "an aggregate is not supported here; it belongs in SELECT, HAVING or ORDER BY"
    } else if is("InSubquery") || is("Exists") || is("SetComparison") {
        "IN, EXISTS, ANY and ALL with this subquery are not supported here; write a join"
    } else if is("ScalarSubquery") || is("OuterReferenceColumn") {
        "this use of the outer query's columns is not supported; match them with `=` in WHERE, or write a join"
    } else {
        "this expression is not supported here"
    }
}
