//! DataFusion's messages, without Rust's debug text and the plea to report a bug.
//!
//! DataFusion calls many a mistake in a query an internal error, and quotes syntax trees as Rust prints them.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// What DataFusion puts before a message, also when it quotes one in another.
const LABELS: &[&str] = &[
    "Error during planning: ",
    "Execution error: ",
    "External error: ",
    "Internal error: ",
    "This feature is not implemented: ",
    "Arrow error: ",
    "Compute error: ",
    "Cast error: ",
    "Invalid argument error: ",
];
pub(crate) const ENGINE_FAILED: &str = "the query engine has failed at this query, through no fault of yours";
const PLEA_START: &str = "\nThis issue was likely caused by a bug";
const PLEA_END: &str = "datafusion/issues";
const NO_PHYSICAL_FORM: &str = "Physical plan does not support logical expression ";
/// Parts of debug text that no SQL and no type's name has.
const DEBUG_MARKS: &[&str] =
    &["Span(", "Some(", ": None", "ObjectName(", "Field {", "Column {", "Expr {", "inner: "];

pub(super) fn of(error: &DataFusionError) -> String {
    let (text, prefix) = match error {
        DataFusionError::SQL(cause, _) => {
            return match &**cause {
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                    format!("the SQL is not valid: {}", without_debug_text(text))
                }
                ParserError::RecursionLimitExceeded => {
                    "the statement nests brackets, calls and subqueries more than 50 deep, which is the limit"
                        .to_owned()
                }
            };
        }
        DataFusionError::NotImplemented(text) => match text.strip_prefix(NO_PHYSICAL_FORM) {
            Some(expression) => return misplaced(expression).to_owned(),
            None if text.contains("upported") || text.contains("not implemented") => (text.clone(), ""),
            None => (text.clone(), "this is not supported: "),
        },
        other => (other.strip_backtrace(), ""),
    };
    if text.contains("panicked with message") {
        return ENGINE_FAILED.to_owned();
    }
    let mut text = LABELS.iter().fold(text, |text, label| text.replace(label, ""));
    while let Some(start) = text.find(PLEA_START) {
        let end = text[start..].find(PLEA_END).map_or(text.len(), |length| start + length + PLEA_END.len());
        text.replace_range(start..end, "");
    }
    // The reason why each signature does not fit comes first, and then a list of them that says the same.
    if let Some(start) =
        text.find("No function matches").filter(|_| text.contains("failed to match any signature"))
    {
        text.drain(..start);
    }
    let text = without_debug_text(&text).replace('\t', "  ");
    format!("{prefix}{text}")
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

/// Debug text starts with the name of a type and a bracket. The name stays, and the rest goes.
fn without_debug_text(text: &str) -> &str {
    let Some(mark) = DEBUG_MARKS.iter().filter_map(|mark| text.find(mark).map(|at| at + mark.len())).min()
    else {
        return text;
    };
    let opens_value = |(at, _): &(usize, &str)| {
        let name =
            text[..*at].trim_end().rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        name.starts_with(|c: char| c.is_ascii_uppercase()) && name.contains(|c: char| c.is_ascii_lowercase())
    };
    let end = text[..mark].match_indices(['(', '{']).find(opens_value).map_or(mark, |(at, _)| at);
    text[..end].trim_end()
}
