//! A table's schema, in the words that users read and store.

use std::path::Path;

use serde::Serialize;
use tfarrow_bridge::{ColumnInfo, RecordKind, SCHEMA_VERSION};

use crate::source::Sampled;
use crate::store::total_size;
use crate::table::{Origin, Table};
use crate::{Result, Session};

/// What [`Session::describe`] has found. It serializes as `tfarrow schema --json` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Description {
    version: u32,
    /// What the records are, as [`RecordKind::word`] spells it. `None` for a format other than TFRecord.
    pub record: Option<&'static str>,
    /// The full name of the message that they are, if one was declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How many files there are. A cache has none.
    pub files: u64,
    /// Their size as they are stored.
    pub bytes: u64,
    /// How many records the schema was inferred from.
    pub records_seen: u64,
    /// Whether there are more records, which could change the schema.
    pub sampled: bool,
    /// Whether the records that were seen are all there are.
    #[serde(skip)]
    pub is_complete: bool,
    /// The table's columns, in order.
    pub columns: Vec<ColumnInfo>,
}

impl Session {
    /// Infers the schema of `inputs`. Damage that this meets is an error, or with
    /// [`OnCorrupt::Skip`](crate::OnCorrupt::Skip) a warning.
    pub fn describe(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Description> {
        let table = self.table(inputs)?;
        self.opener.check_types(&table)?;
        let records = table.records();
        if let Some(damage) = records.and_then(|records| records.damage.clone()) {
            self.monitor().suspect(None);
            if !table.options.skips_damage() {
                return Err(damage);
            }
            self.monitor().warn(format!("skipped damage, first in {damage}"));
        }
        Ok(table.describe())
    }
}

impl Table {
    pub(crate) fn describe(&self) -> Description {
        let (records, Sampled { rows: records_seen, is_complete, .. }) =
            (self.records(), self.source.sampled());
        Description {
            version: SCHEMA_VERSION,
            record: self.source.record_kind().map(RecordKind::word),
            message: (records.map(|records| &records.layout))
                .filter(|layout| layout.record_kind() == RecordKind::Message)
                .map(|layout| layout.record_name().to_owned()),
            files: if self.source.has_files() { self.files.len() as u64 } else { 0 },
            bytes: total_size(&*self.files),
            records_seen,
            sampled: self.is_sampled(),
            is_complete,
            columns: (0..self.schema.fields().len()).map(|column| describe_column(self, column)).collect(),
        }
    }
}

fn describe_column(table: &Table, column: usize) -> ColumnInfo {
    let source = match (table.origin(column), table.records()) {
        (Origin::Source, _) => return table.source.describe(column),
        (Origin::Partition(0), Some(records)) if records.tfds.is_some() => "split",
        (Origin::Partition(_), _) => "folder",
        _ => "provenance",
    };
    ColumnInfo::new(table.schema.field(column), source)
}
