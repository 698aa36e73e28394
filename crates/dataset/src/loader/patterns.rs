//! Spells out the patterns among the names in a loader's options.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;

use crate::plan::{Named, find_columns, pattern_of};
use crate::{Error, Result};

/// Whether `name` is `prefix`, a dot or a slash, and more. Plain records have slashes where structs were flattened.
pub(super) fn has_prefix(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(['.', '/']))
}

/// The matches of `typed` that suit an option, or `None` unless it is a pattern that has matches.
/// If none suits, they are all given, so that the option can say what is wrong with them.
pub(super) fn matches_of(schema: &Schema, typed: &str, suits: impl Fn(&Named) -> bool) -> Option<Vec<Named>> {
    let mut found = find_columns(schema, typed).ok().filter(|matches| matches.is_pattern)?.found;
    if found.iter().any(&suits) {
        found.retain(suits);
    }
    Some(found)
}

/// The dictionary `given` for `option`, with a key for each match of a pattern. A name wins over a pattern.
pub(super) fn spell_out<T: Clone + PartialEq>(
    schema: &Schema,
    option: &str,
    given: &BTreeMap<String, T>,
    suits: impl Fn(&Named) -> bool,
) -> Result<BTreeMap<String, T>> {
    let mut spelled_out = BTreeMap::new();
    let mut pattern_for = BTreeMap::new();
    for (typed, value) in given {
        let Some((found, pattern)) = matches_of(schema, typed, &suits).zip(pattern_of(typed)) else {
            spelled_out.insert(typed.clone(), value.clone());
            continue;
        };
        for name in found.iter().map(|named| named.dotted(schema)) {
            // The name `a/b` wins over `a/*` for all its columns, as the struct `a.b` does over `a.*`.
            let wins = |key: &String| *key == name || (has_prefix(&name, key) && pattern.matches(key));
            if given.keys().any(wins) {
                continue;
            }
            if let Some(other) = pattern_for.insert(name.clone(), typed)
                && given[other] != *value
            {
                return Err(Error::usage(format!(
                    "{other:?} and {typed:?} in `{option}` both match {name:?}, and differ"
                ))
                .with_hint(format!("give {name:?} a key of its own, which wins over patterns")));
            }
            spelled_out.insert(name, value.clone());
        }
    }
    Ok(spelled_out)
}
