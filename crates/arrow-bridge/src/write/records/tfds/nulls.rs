//! Spells out the ways out of a NULL, as options that can be copied.

use arrow::datatypes::DataType;

/// How the problem of a NULL starts.
pub(super) const HAS_NULL: &str = "has a NULL, which TFDS cannot hold";

fn as_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn for_shell(text: &str) -> String {
    if text.contains('\'') && !text.contains(['"', '$', '`', '\\']) {
        format!("\"{text}\"")
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A value of this type in SQL, if there is an obvious one.
fn stand_in(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Boolean => Some("false"),
        DataType::List(_) | DataType::LargeList(_) => Some("[]"),
        _ if data_type.is_numeric() => Some("0"),
        _ if data_type.is_string() => Some("''"),
        _ => None,
    }
}

/// SQL for `values` with `stand_in` for each NULL that lies so many `lists` deep.
fn filled(values: &str, lists: usize, stand_in: &str) -> String {
    if lists == 0 {
        return format!("coalesce({values}, {stand_in})");
    }
    let item = format!("v{lists}");
    format!("array_transform({values}, {item} -> {})", filled(&item, lists - 1, stand_in))
}

/// For a NULL of this type, which lies so many `lists` deep in the column or the member at `path`.
pub(super) fn problem(path: &[String], lists: usize, data_type: &DataType) -> String {
    let values = Vec::from_iter(path.iter().map(|name| as_identifier(name))).join(".");
    let set = stand_in(data_type).map_or(String::new(), |stand_in| {
        let assignment = format!("{values} = {}", filled(&values, lists, stand_in));
        format!("`--set {}` gives it a value, ", for_shell(&assignment))
    });
    let condition = if lists == 0 {
        format!("{values} IS NOT NULL")
    } else {
        let items = (1..lists).fold(values, |nested, _| format!("flatten({nested})"));
        format!("empty(array_filter({items}, v -> v IS NULL))")
    };
    format!(
        "{HAS_NULL}; {set}`--where {}` leaves out such rows, and `--exclude {}` the column",
        for_shell(&condition),
        for_shell(&path.join("."))
    )
}
