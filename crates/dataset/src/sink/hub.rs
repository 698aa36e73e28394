//! Writes a folder that Hugging Face's `datasets` loads, and that can be uploaded to the Hub as it is.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use tfarrow_bridge::nested::Column;
use tfarrow_bridge::{ColumnInfo, HubLayout, HubSurvey, Written};

use super::{Encoding, Inputs, Staging, Supersedes, Writer, splits};
use crate::{Batches, Error, Monitor, Result};

pub(super) const CARD: &str = "README.md";
/// The folder that has the files of all splits.
pub(super) const DATA: &str = "data";
/// About how much of a split goes into one file, before compression.
const SHARD_BYTES: u64 = 500_000_000;
/// A card lists no more columns than this.
const LISTED_COLUMNS: usize = 200;

/// `datasets` takes words that are joined by dots, and has a meaning of its own for `all`.
fn is_name_of_split(name: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    name.split('.').all(is_word) && !name.eq_ignore_ascii_case("all") && name.len() <= 100
}

/// A row that neither `folder` nor `keys` gives a split gets `only_split`.
fn spell_split(
    only_split: &str,
    folder: &Path,
    keys: &mut dyn Iterator<Item = Option<&str>>,
    name: &mut String,
) -> Result<()> {
    let dealt = folder.to_str().and_then(|folder| folder.strip_prefix(splits::KEY)?.strip_prefix('='));
    let Some(split) = keys.next().unwrap_or(dealt.or(Some(only_split))) else {
        return Err(Error::query("some rows have no split, and in Hugging Face each has one")
            .with_hint("`--set \"split = coalesce(split, 'train')\"` gives them one"));
    };
    if !is_name_of_split(split) {
        let error = Error::query(format!("Hugging Face takes no split that is named {split:?}"));
        return Err(error.with_hint(format!(
            "a name has up to 100 letters, digits and _, and is not `all`; {}",
            splits::how_to_rename(split)
        )));
    }
    name.push_str(split);
    Ok(())
}

impl Writer {
    pub(super) fn write_for_hub(
        &self,
        batches: Batches<'_>,
        threads: usize,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<(Staging, Vec<Written>)> {
        let permission = self.permission(inputs);
        let supersedes = Supersedes::Series(self.format());
        let staging = Staging::new(&self.target.place, &[CARD.into()], supersedes, permission, monitor)?;
        let schema = &self.schema;
        let mut survey = HubSurvey::new(schema);
        let observe = |rows: &RecordBatch| Ok(survey.observe(rows)?);
        let (grouper, splits) = self.group(batches, threads, monitor, observe, |folder, keys, name| {
            spell_split(&self.only_split, folder, keys, name)
        })?;
        if splits.is_empty() {
            return Err(Error::query("there are no rows, and `datasets` loads no data set without any"));
        }
        let layout = survey.finish()?;
        for warning in layout.warnings() {
            monitor.warn(warning.clone());
        }
        let encoding = Encoding { schema: layout.schema(), ..self.encoding(threads) };
        let written = grouper.for_each(|group, rows| {
            let split = &splits[group.number];
            let count = group.bytes.div_ceil(SHARD_BYTES).clamp(1, group.rows);
            let name = |shard| PathBuf::from(format!("{DATA}/{split}-{shard:05}-of-{count:05}.parquet"));
            let names: Vec<_> = (0..count).map(name).collect();
            let stored = rows.map(|rows| Ok(layout.store_rows(&rows?)?));
            Ok((
                (&**split, group.rows),
                self.write_runs(stored, group.rows, &staging, &names, encoding.for_group(group))?,
            ))
        })?;
        let (rows, written): (BTreeMap<_, _>, Vec<_>) = written.into_iter().unzip();
        let card = card(&rows, schema, &layout)?;
        staging.write(CARD.as_ref(), |sink| {
            sink.write_all(card.as_bytes()).map_err(|error| self.target.place.fault(error))
        })?;
        Ok((staging, written.concat()))
    }
}

/// Text that Markdown shows as it is, on one line. A character reference is never markup, and starts no link.
fn plain(text: &str) -> String {
    let as_text = |c: char| match c {
        _ if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
            "\u{fffd}".to_owned()
        }
        _ if c.is_ascii_punctuation() && !",-/".contains(c) => format!("&#{};", u32::from(c)),
        _ => c.to_string(),
    };
    text.chars().map(as_text).collect()
}

/// `rows` are by split.
fn card(rows: &BTreeMap<&str, u64>, schema: &Schema, layout: &HubLayout) -> Result<String> {
    let mut files = String::new();
    let mut splits = String::new();
    let mut columns = String::new();
    for (split, rows) in rows {
        // Unquoted, YAML would read a split named `no` as false.
        _ = write!(files, "  - split: \"{split}\"\n    path: \"data/{split}-*\"\n");
        _ = writeln!(splits, "| {} | {rows} |", plain(split));
    }
    let leaves = Column::leaves_of(schema.fields().iter().map(Column::empty))?;
    for Column { field, .. } in leaves.iter().take(LISTED_COLUMNS) {
        let what = layout.role_of(field.name()).unwrap_or_else(|| ColumnInfo::new(field, "").type_name);
        _ = writeln!(columns, "| {} | {} |", plain(field.name()), plain(&what));
    }
    if leaves.len() > LISTED_COLUMNS {
        _ = writeln!(columns, "| and {} more | |", leaves.len() - LISTED_COLUMNS);
    }
    Ok(format!(
        "---\nconfigs:\n- config_name: default\n  data_files:\n{files}---\n\n# Dataset card\n\n\
         | Split | Rows |\n|---|---:|\n{splits}\n| Column | Holds |\n|---|---|\n{columns}"
    ))
}
