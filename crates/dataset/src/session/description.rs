//! A table's schema, in the words that users read and store.

use std::path::Path;

use arrow::datatypes::SchemaRef;
use serde::Serialize;
use tfarrow_bridge::validate::Proposal;
use tfarrow_bridge::{ColumnInfo, RULES_VERSION, RecordKind, SCHEMA_VERSION, schema_version};

use super::Input;
use crate::exec::SpillDir;
use crate::find::{INFO, is_description};
use crate::plan::Pipeline;
use crate::sink::TfdsMetadata;
use crate::source::tfds::Folder;
use crate::source::{Origin, Sampled};
use crate::store::total_size;
use crate::{Error, Monitor, Plan, Result, Session};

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
    /// The same columns as Arrow has them.
    #[serde(skip)]
    pub schema: SchemaRef,
}

/// Shared with the command and the Python package; not a stable interface.
#[doc(hidden)]
impl Description {
    /// For one that is handed out as a schema file.
    pub fn warn_of_null_columns(&self, monitor: &Monitor) {
        for ColumnInfo { name, .. } in self.columns.iter().filter(|column| column.type_name == "null") {
            monitor.warn(format!(
                "{name:?} has had no value, so this schema pins it as null, and any value will be an error"
            ));
        }
    }
}

impl Session {
    /// Infers the schema of `input`. Damage that this meets is an error, or with
    /// [`OnCorrupt::Skip`](crate::OnCorrupt::Skip) a warning.
    pub fn describe(&self, input: impl Into<Input>) -> Result<Description> {
        let plan = self.table(input)?;
        let table = plan.table();
        self.opener.check_types(table)?;
        let records = table.records();
        if let Some(damage) = records.and_then(|records| records.damage.clone()) {
            self.monitor().suspect(None);
            if !table.options.skips_damage() {
                return Err(damage);
            }
            self.monitor().warn(format!("skipped damage, first in {damage}"));
        }
        Ok(plan.describe())
    }

    /// Like [`describe`](Self::describe), from all records, with rules that they meet and that more such records
    /// are likely to. Serialized, it is a schema file for [`check`](Self::check).
    pub fn describe_with_rules(&self, input: impl Into<Input>) -> Result<Description> {
        let mut input = self.open_checked(input.into())?;
        if input.plan.table().records().is_some() && !input.properties().keeps_records {
            return Err(Error::usage("the rules of records are for their features as they are stored")
                .with_hint("convert these rows to Parquet, and propose rules for that"));
        }
        self.with_plan(&mut input, |plan, can_restart| {
            let mut description = plan.describe();
            // The columns that come from paths are the last.
            let count = (0..plan.schema().fields().len()).take_while(|&column| {
                plan.table_column(column).is_none_or(|own| plan.table().origin(own) == Origin::Source)
            });
            let own = &mut description.columns[..count.count()];
            for (info, field) in own.iter_mut().zip(plan.schema().fields()) {
                Proposal::list_members(info, field);
            }
            let mut proposal = Proposal::new(own);
            let mut records_seen = 0;
            let pipeline = Pipeline::new(plan, plan.demand_all())?;
            for batch in self.batches(pipeline, SpillDir::temporary(self.monitor()), can_restart) {
                let batch = batch?;
                proposal.observe(own, &batch)?;
                records_seen += batch.num_rows() as u64;
            }
            proposal.finish(own);
            Ok(Description {
                version: schema_version(&description.columns, RULES_VERSION),
                records_seen,
                sampled: false,
                is_complete: true,
                ..description
            })
        })
    }
}

impl Session {
    /// All that describes the data set in a TFDS `folder`.
    pub(super) fn tfds_metadata(&self, folder: &Folder) -> Result<TfdsMetadata> {
        let info = serde_json::from_str(&folder.info).map_err(std::io::Error::from)?;
        let mut metadata = TfdsMetadata { info, ..TfdsMetadata::default() };
        let is_other_description = |name: &Path| is_description(name) && name != Path::new(INFO);
        for file in folder.place.files_below(&is_other_description, self.monitor())? {
            let content = folder.place.join(&file.relative).read_small(self.monitor())?;
            metadata.files.insert(file.relative, content.unwrap_or_default());
        }
        Ok(metadata)
    }
}

impl Plan {
    /// The TFDS folder that describes the records of its table.
    pub(super) fn tfds_folder(&self) -> Option<&Folder> {
        self.table().records()?.tfds.as_ref()
    }

    pub(crate) fn describe(&self) -> Description {
        let table = self.table();
        let Sampled { rows: records_seen, is_complete, .. } = table.source.sampled();
        let kind = table.source.record_kind().filter(|_| self.properties().keeps_records);
        let message = table.records().filter(|_| kind == Some(RecordKind::Message));
        let describe = |(column, field)| self.describe_column(column).meaning_as(field);
        let columns: Vec<_> =
            self.schema().fields().iter().map(AsRef::as_ref).enumerate().map(describe).collect();
        Description {
            version: schema_version(&columns, SCHEMA_VERSION),
            record: kind.map(RecordKind::word),
            message: message.map(|records| records.layout.record_name().to_owned()),
            files: if table.source.has_files() { table.file_count() as u64 } else { 0 },
            bytes: total_size(&*table.files),
            records_seen,
            sampled: table.is_sampled(),
            is_complete,
            schema: self.schema().clone(),
            columns,
        }
    }

    fn describe_column(&self, column: usize) -> ColumnInfo {
        let table = self.table();
        let field = self.schema().field(column);
        let Some(column) = self.table_column(column) else { return ColumnInfo::new(field, "column") };
        let source = match table.origin(column) {
            Origin::Source => return table.source.describe(column),
            _ if table.split_column() == Some(column) && !table.splits.is_folder_key => "split",
            Origin::Partition(_) => "folder",
            _ => "provenance",
        };
        ColumnInfo::new(field, source)
    }
}
