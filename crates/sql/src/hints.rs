//! Messages name options as `tfarrow convert` does, between backticks. This says them in SQL's words.

use crate::{ReadOption, WriteOption, quote_name};

/// An option that a message names, such as `--split train`.
#[derive(Debug)]
pub struct Flag {
    /// Its name, without the leading dashes.
    pub name: String,
    value: Option<String>,
}

/// The options that take no value on the command line.
const SWITCHES: [&str; 8] =
    ["anonymous", "index", "lists", "no_cache", "no_split", "overwrite", "provenance", "verbatim_csv"];

impl Flag {
    fn name_in_sql(&self) -> String {
        self.name.replace('-', "_")
    }

    /// Its value as a literal, or an ellipsis where the message leaves the value to the user.
    fn literal(&self) -> String {
        match &self.value {
            Some(value) => format!("'{}'", value.replace('\'', "''")),
            None if SWITCHES.contains(&self.name_in_sql().as_str()) => "true".to_owned(),
            None => "…".to_owned(),
        }
    }

    fn as_typed(&self) -> String {
        let Some(value) = &self.value else { return format!("--{}", self.name) };
        format!("--{} {}", self.name, shlex::try_quote(value).unwrap_or_default())
    }

    /// The clause that does what this step does. None changes a struct's member.
    fn as_clause(&self) -> Option<String> {
        match (self.name.as_str(), self.value.as_deref()) {
            ("where", None) => Some("WHERE".to_owned()),
            ("where", Some(condition)) => Some(format!("WHERE {condition}")),
            ("columns", None) => Some("SELECT".to_owned()),
            ("exclude", None) => Some("SELECT * EXCLUDE (…)".to_owned()),
            ("exclude", Some(column)) if !column.contains('.') => {
                Some(format!("SELECT * EXCLUDE ({})", quote_name(column)))
            }
            ("set", None) => Some("SELECT * REPLACE (…)".to_owned()),
            ("set", Some(assignment)) => {
                let (column, value) =
                    assignment.split_once(" = ").filter(|(column, _)| !column.contains('.'))?;
                // A message that changes a column computes the new value from the old.
                if value.contains(column) {
                    Some(format!("SELECT * REPLACE ({value} AS {column})"))
                } else {
                    Some(format!("SELECT *, {value} AS {column}"))
                }
            }
            _ => None,
        }
    }

    fn as_copy_option(&self) -> Option<String> {
        let name = self.name_in_sql();
        let is_taken = WriteOption::named(&name).is_ok_and(|option| option != WriteOption::SkipExisting);
        is_taken.then(|| format!("OPTIONS ({name} {})", self.literal()))
    }

    fn as_reading_argument(&self) -> Option<String> {
        let name = self.name_in_sql();
        let is_taken = ReadOption::ALL.iter().any(|(known, _)| *known == name);
        is_taken.then(|| format!("read_tfrecord(…, {name} => {})", self.literal()))
    }
}

/// The options in `code`, if it has nothing else.
fn flags_of(code: &str) -> Option<Vec<Flag>> {
    let mut flags = Vec::<Flag>::new();
    for word in shlex::split(code)? {
        match word.strip_prefix("--") {
            Some(name) => flags.push(Flag { name: name.to_owned(), value: None }),
            None => flags.last_mut().filter(|flag| flag.value.is_none())?.value = Some(word),
        }
    }
    Some(flags)
}

/// Replaces each piece of `text` that is options between backticks, if `reword` has other words for it.
pub fn reword_flags(text: &str, reword: impl Fn(&str, &[Flag]) -> Option<String>) -> String {
    let pieces: Vec<_> = text
        .split('`')
        .enumerate()
        .map(|(place, piece)| {
            let is_code = place % 2 == 1 && piece.starts_with("--");
            let flags = if is_code { flags_of(piece) } else { None };
            flags.and_then(|flags| reword(piece, &flags)).unwrap_or_else(|| piece.to_owned())
        })
        .collect();
    pieces.join("`")
}

fn spell_each(text: &str, spell: impl Fn(&Flag) -> Option<String>) -> String {
    reword_flags(text, |_, flags| {
        flags.iter().find_map(&spell)?;
        let words: Vec<_> = flags.iter().map(|flag| spell(flag).unwrap_or_else(|| flag.as_typed())).collect();
        Some(words.join("` with `"))
    })
}

/// A query has clauses in the place of steps.
pub(crate) fn in_query(text: &str) -> String {
    spell_each(text, Flag::as_clause)
}

/// `COPY` also has writing options of its own, and ignores the command's.
pub(crate) fn in_copy(text: &str) -> String {
    spell_each(text, |flag| flag.as_clause().or_else(|| flag.as_copy_option()))
}

/// The shell is running already, so a reading option goes into the statement.
pub fn in_shell(text: &str) -> String {
    spell_each(text, Flag::as_reading_argument)
}
