//! The schema that `tfarrow schema --json` prints, and `--schema` reads.

use std::collections::HashSet;

use serde::Deserialize;

use super::{tfx, to_text};
use crate::RecordKind;
use crate::column::{ColumnInfo, EXAMPLES, FEATURE_LIST, RECORD, RowRules, STRUCT};

/// The `version` of the schema files that are written with no rules and no meanings.
pub const SCHEMA_VERSION: u32 = 1;
/// That of those with rules. Shared with `tfarrow-dataset`; not a stable interface.
pub const RULES_VERSION: u32 = 2;
/// That of those in which a column says what it means, and the latest that is read.
const MEANINGS_VERSION: u32 = 3;

/// The earliest version, from `least` on, that can hold `columns`. Shared with `tfarrow-dataset`; not a stable interface.
pub fn schema_version(columns: &[ColumnInfo], least: u32) -> u32 {
    if columns.iter().all(|column| column.marks().is_empty()) { least } else { MEANINGS_VERSION }
}

/// Columns that do not come from the records. They are added again when the files are read.
const ADDED_SOURCES: &[&str] = &["provenance", "folder", "split"];
const RECORD_SOURCES: &[&str] =
    &["feature", FEATURE_LIST, STRUCT, EXAMPLES, "field", "tfds", RECORD, "column"];

#[derive(Debug)]
pub(crate) struct SchemaFile {
    /// `Auto` where the file does not say.
    pub(crate) kind: RecordKind,
    pub(crate) message: Option<String>,
    pub(crate) columns: Vec<ColumnInfo>,
    pub(crate) rows: RowRules,
    pub(crate) unapplied: Unapplied,
}

/// The parts of a TFX schema that are left out of its rules, each in a few words.
#[derive(Debug, Default)]
pub(crate) struct Unapplied {
    /// What is unknown or makes no sense, and so could have been meant as any rule.
    pub(crate) mistakes: Vec<String>,
    /// What is known to be a rule for `check`.
    pub(crate) unchecked: Vec<String>,
}

/// What else is printed, such as the number of files, says nothing about the columns.
#[derive(Deserialize)]
struct Json {
    record: Option<String>,
    message: Option<String>,
    columns: Vec<ColumnInfo>,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

impl SchemaFile {
    pub(super) fn parse(content: &[u8], environment: Option<&str>) -> Result<Self, String> {
        let schema = match (tfx::from_binary(content), to_text(content)) {
            (Some(schema), _) => schema,
            (None, Ok(text)) if text.trim_start().starts_with(['{', '[']) => {
                if environment.is_some() {
                    return Err("only a TFX schema has environments".to_owned());
                }
                return Self::from_json(&text);
            }
            (None, text) => tfx::from_text(&text?)?,
        };
        tfx::read(&schema, environment)?.checked()
    }

    fn from_json(text: &str) -> Result<Self, String> {
        let invalid = |error| format!("this is not a schema as `tfarrow schema --json` prints it: {error}");
        let Version { version } = serde_json::from_str(text).map_err(invalid)?;
        if !(1..=MEANINGS_VERSION).contains(&version) {
            return Err(format!(
                "the schema has version {version}, and this tfarrow reads up to {MEANINGS_VERSION}"
            ));
        }
        let Json { record, message, mut columns } = serde_json::from_str(text).map_err(invalid)?;
        let word = record.as_deref().unwrap_or("auto");
        let kind = match RecordKind::from_word(word)
            .ok_or_else(|| format!("there is no kind of record {word:?}"))?
        {
            // Feature lists that it does not list are left out with a note, as features are.
            RecordKind::Example => RecordKind::Auto,
            kind => kind,
        };
        columns.retain(|column| !ADDED_SOURCES.contains(&column.source.as_str()));
        let schema =
            Self { kind, message, columns, rows: RowRules::default(), unapplied: Unapplied::default() };
        for ColumnInfo { name, rules, .. } in schema.levels().into_iter().flatten() {
            rules.check().map_err(|problem| format!("the rules of {name:?} are wrong: {problem}"))?;
        }
        schema.checked()
    }

    /// The columns, and the members of each one that has some.
    pub(crate) fn levels(&self) -> Vec<&[ColumnInfo]> {
        let mut levels = vec![&self.columns[..]];
        let mut next = 0;
        while let Some(&columns) = levels.get(next) {
            levels.extend(columns.iter().map(|column| &column.columns[..]));
            next += 1;
        }
        levels
    }

    fn checked(mut self) -> Result<Self, String> {
        if self.kind == RecordKind::Auto && self.columns.iter().any(|column| column.source == EXAMPLES) {
            self.kind = RecordKind::Ranking;
        }
        for columns in self.levels() {
            let mut names = HashSet::new();
            for ColumnInfo { name, source, .. } in columns {
                if !RECORD_SOURCES.contains(&source.as_str()) {
                    return Err(format!(
                        "the source of {name:?} is {source:?}, not one of {}",
                        RECORD_SOURCES.join(", ")
                    ));
                }
                if !names.insert(name) {
                    return Err(format!("the column {name:?} is listed twice"));
                }
            }
        }
        Ok(self)
    }
}
