//! What the user probably meant by a column that does not exist.

use std::collections::BTreeSet;

/// Below this likeness, a name is no help.
const NEAR: f64 = 0.7;
const MOST_LISTED: usize = 12;

fn needs_quotes(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_digit()) || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// A column's name as SQL needs it written: in double quotes, unless it is a plain word.
pub fn quote_name(name: &str) -> String {
    if needs_quotes(name) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.to_owned() }
}

/// Whether `missing` is one slip of the hand from one of the `known` names. Names that differ in a digit are siblings.
pub(crate) fn is_typo(missing: &str, known: &[String]) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| c.is_ascii_digit(), "");
    let digits = |name: &str| name.replace(|c: char| !c.is_ascii_digit(), "");
    let is_close = |name: &String| {
        digits(name) == digits(missing) && strsim::damerau_levenshtein(&letters(name), &letters(missing)) <= 1
    };
    known.iter().any(is_close)
}

/// Whether `sql`, which has no spaces, has `missing` in double quotes where a comparison usually has a value.
fn is_compared_in_quotes(missing: &str, sql: &str) -> bool {
    let missing: String = missing.split_whitespace().collect();
    let sql = sql.to_lowercase();
    let quoted = format!("\"{}\"", missing.to_lowercase());
    ["=", "<>", "like", "in("].iter().any(|operator| sql.contains(&format!("{operator}{quoted}")))
}

/// The `known` names that start with `start`, which is in lower case, if there are several and none is all of it.
fn list_longer_names(start: &str, known: &[String], is_for_sql: bool) -> Option<String> {
    let longer: BTreeSet<_> = known.iter().filter(|name| name.to_lowercase().starts_with(start)).collect();
    if start.is_empty() || longer.len() < 2 || longer.iter().any(|name| name.to_lowercase() == start) {
        return None;
    }
    let spell = |name: &String| if is_for_sql { quote_name(name) } else { name.clone() };
    let mut names: Vec<_> = longer.iter().copied().take(MOST_LISTED).map(spell).collect();
    if longer.len() > MOST_LISTED {
        names.push(format!("and {} more", longer.len() - MOST_LISTED));
    }
    Some(names.join(", "))
}

/// A hint for the unknown column `missing`. `sql` is the text that named it, if it was SQL.
pub(crate) fn column(missing: &str, known: &[String], sql: &str) -> String {
    // Unquoted, `image/class/label` is a division of three columns.
    let squeezed: String = sql.split_whitespace().collect();
    let was_unquoted = |name: &&String| {
        let name: String = name.split_whitespace().collect();
        // Every second piece is between double quotes.
        name.contains(missing) && squeezed.split('"').step_by(2).any(|piece| piece.contains(&name))
    };
    if let Some(name) =
        known.iter().filter(|name| needs_quotes(name)).filter(was_unquoted).max_by_key(|name| name.len())
    {
        return format!("a name like {name} needs double quotes in SQL: {}", quote_name(name));
    }
    if is_compared_in_quotes(missing, &squeezed) && !is_typo(missing, known) {
        return format!(
            "double quotes name a column; text takes single quotes: '{}'",
            missing.replace('\'', "''")
        );
    }
    let wanted = missing.to_lowercase();
    if let Some(names) = list_longer_names(&wanted, known, !sql.is_empty()) {
        return format!("several columns start so: {names}");
    }
    let likeness = |name: &String| {
        let name = name.to_lowercase();
        let best_part =
            name.split(['/', '.']).map(|part| strsim::jaro_winkler(part, &wanted)).fold(0.0, f64::max);
        strsim::jaro_winkler(&name, &wanted).max(0.95 * best_part)
    };
    let nearest = known.iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((NEAR.., name)) if needs_quotes(name) && !sql.is_empty() => {
            format!("did you mean {}? That name needs its double quotes", quote_name(name))
        }
        Some((NEAR.., name)) => format!("did you mean {name}?"),
        _ if (1..=MOST_LISTED).contains(&known.len()) => format!("the columns are {}", known.join(", ")),
        _ => "`tfarrow schema` lists the columns".to_owned(),
    }
}
