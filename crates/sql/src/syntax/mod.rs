//! From SQL text to statements, with no table at hand.

mod clauses;
mod shared_columns;
mod size;
mod statement;
pub(crate) mod wildcard;

use datafusion::sql::sqlparser::ast::{Ident, Value};

pub(crate) use clauses::check_table;
pub(crate) use shared_columns::SharedColumns;
pub use statement::Statement;
pub(crate) use statement::{parse_condition, parse_one, parse_statements, visit};

/// DataFusion recurses into expressions and plans. This is enough for the deepest that a statement may
/// have, and takes memory only as far as it is used.
pub(crate) const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on this thread, with a stack that does not depend on the caller's.
pub(crate) fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}

pub(crate) fn literal_text(value: &Value) -> Option<String> {
    match value {
        Value::Boolean(_) | Value::Number(..) => Some(value.to_string()),
        other => other.clone().into_string(),
    }
}

/// Whether the name was written as a path. One in double quotes could also be a table's.
pub(crate) fn is_path(name: &Ident) -> bool {
    name.quote_style == Some('\'')
        || (name.quote_style.is_some() && name.value.contains(['/', '\\', '*', '.', '@']))
}
