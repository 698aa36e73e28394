//! Reads the header of a Hugging Face data set's card.

use saphyr_parser::{Event, Parser};
use serde_json::{Map, Value};

pub(crate) const CARD: &str = "README.md";
/// YAML that is nested more deeply is no card.
const MOST_DEPTH: usize = 100;

/// Wherever a card takes a list, it takes one item alone too.
pub(crate) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// The YAML at the top of a card. Every scalar stays text, so that a class can be named `no` or `01`.
pub(crate) fn header(card: &str) -> Option<Value> {
    let (yaml, _) = card.trim_start().strip_prefix("---")?.split_once("\n---")?;
    // Each collection that is still open, with its items, or its keys and values in turn.
    let mut open: Vec<Vec<Value>> = Vec::new();
    for event in Parser::new_from_str(yaml) {
        let value = match event.ok()?.0 {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MOST_DEPTH => return None,
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                open.push(Vec::new());
                continue;
            }
            Event::SequenceEnd => Value::Array(open.pop()?),
            Event::MappingEnd => {
                let mut items = open.pop()?.into_iter();
                let mut entries = Map::new();
                while let (Some(key), Some(value)) = (items.next(), items.next()) {
                    entries.insert(key.as_str().unwrap_or_default().to_owned(), value);
                }
                Value::Object(entries)
            }
            Event::Scalar(text, ..) => Value::String(text.into_owned()),
            // Expanding aliases could take any amount of memory.
            Event::Alias(_) => Value::Null,
            _ => continue,
        };
        match open.last_mut() {
            Some(items) => items.push(value),
            None => return Some(value).filter(Value::is_object),
        }
    }
    None
}
