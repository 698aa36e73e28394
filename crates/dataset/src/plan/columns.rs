//! The columns and members that a name or a pattern stands for.

use arrow::datatypes::{FieldRef, Schema};
use glob::Pattern;
use tfarrow_bridge::nested::{find_path, members_of};

use crate::{Error, Result};

/// A column, or a member inside it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Named {
    pub(crate) column: usize,
    pub(crate) path: Vec<String>,
}

/// What one name or pattern has found.
pub(crate) struct Matches {
    pub(crate) found: Vec<Named>,
    pub(crate) is_pattern: bool,
}

impl Named {
    pub(crate) fn whole(column: usize) -> Self {
        Self { column, path: Vec::new() }
    }

    pub(crate) fn dotted(&self, schema: &Schema) -> String {
        self.path.iter().fold(schema.field(self.column).name().clone(), |name, member| name + "." + member)
    }
}

pub(crate) fn names_in(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// People type `a, b`, and may quote a name as they would in SQL.
pub(crate) fn find_one(schema: &Schema, typed: &str) -> Option<Named> {
    let exact = schema.fields().find(typed).map(|(column, _)| Named::whole(column));
    exact.or_else(|| find_path(schema, typed.trim()).map(|(column, path)| Named { column, path }))
}

/// What matches the names that `typed` stands for, if it has a `*`.
pub(crate) fn pattern_of(typed: &str) -> Option<Pattern> {
    // `**`, `?` and brackets have meanings of their own to the matcher.
    let mut characters: Vec<_> = typed.trim().trim_matches('"').chars().collect();
    characters.dedup_by(|next, before| (*before, *next) == ('*', '*'));
    let pieces: Vec<_> = String::from_iter(characters).split('*').map(Pattern::escape).collect();
    Pattern::new(&pieces.join("*")).ok().filter(|_| typed.contains('*'))
}

/// An exact name wins over a path, and that over a pattern, in which `*` stands for any text.
pub(crate) fn find(schema: &Schema, typed: &str) -> Result<Matches> {
    if let Some(only) = find_one(schema, typed) {
        return Ok(Matches { found: vec![only], is_pattern: false });
    }
    let mut found = Vec::new();
    if let Some(pattern) = pattern_of(typed) {
        let columns = || schema.fields().iter().enumerate();
        found.extend(
            columns()
                .filter(|(_, field)| pattern.matches(field.name()))
                .map(|(column, _)| Named::whole(column)),
        );
        if found.is_empty() {
            columns().for_each(|(column, field)| {
                add_members(schema, &Named::whole(column), field, &pattern, &mut found)
            });
        }
    }
    if found.is_empty() {
        Err(Error::unknown_column(typed.to_owned(), with_paths(schema, typed)))
    } else {
        Ok(Matches { found, is_pattern: true })
    }
}

/// Adds the outermost members below `own` that match.
fn add_members(schema: &Schema, own: &Named, field: &FieldRef, pattern: &Pattern, found: &mut Vec<Named>) {
    for member in members_of(field.data_type()) {
        let named = Named { column: own.column, path: [&own.path[..], &[member.name().clone()]].concat() };
        if pattern.matches(&named.dotted(schema)) {
            found.push(named)
        } else {
            add_members(schema, &named, member, pattern, found)
        }
    }
}

/// What a hint can suggest for `typed`: the columns, and if it has a dot the paths of their members.
fn with_paths(schema: &Schema, typed: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut waiting: Vec<_> =
        schema.fields().iter().rev().map(|field| (field.name().clone(), field)).collect();
    while let Some((name, field)) = waiting.pop() {
        let members = members_of(field.data_type()).iter().rev().filter(|_| typed.contains('.'));
        waiting.extend(members.map(|member| (format!("{name}.{}", member.name()), member)));
        names.push(name);
    }
    names
}
