//! A table on its way to another process: once what all its files share, and with each task that task's files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::events::View;
use tfarrow_bridge::{Declarations, Format, Observations, RecordKind, Step};

use super::other_version;
use crate::events::EventTable;
use crate::files::{Found, InputFile, SentFile};
use crate::other_formats::OtherFormat;
use crate::sample::new_inference;
use crate::table::{Content, Records, Table};
use crate::text::{Dialect, TextTable};
use crate::{Error, Monitor, OnCorrupt, ReadOptions, Result};

/// The options that matter once the files are found and the declarations are loaded.
#[derive(Serialize, Deserialize)]
pub(super) struct SentOptions {
    record: String,
    lists: bool,
    types: BTreeMap<String, String>,
    skips_damage: bool,
    provenance: bool,
    max_record_size: u64,
    anonymous: bool,
}

impl SentOptions {
    pub(super) fn of(options: &ReadOptions) -> Self {
        Self {
            record: options.record.word().to_owned(),
            lists: options.lists,
            types: options.types.clone(),
            skips_damage: options.skips_damage(),
            provenance: options.provenance,
            max_record_size: options.max_record_size,
            anonymous: options.anonymous,
        }
    }

    pub(super) fn arrive(self) -> Result<ReadOptions> {
        let Self { record, lists, types, skips_damage, provenance, max_record_size, anonymous } = self;
        let record = RecordKind::from_word(&record).ok_or_else(other_version)?;
        let on_corrupt = if skips_damage { OnCorrupt::Skip } else { OnCorrupt::Fail };
        let rest = ReadOptions::default();
        Ok(ReadOptions { record, lists, types, on_corrupt, provenance, max_record_size, anonymous, ..rest })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentTable {
    id: u64,
    root: PathBuf,
    content: SentContent,
}

/// Schemas are Arrow IPC streams with no rows.
#[derive(Serialize, Deserialize)]
enum SentContent {
    /// The layout is planned again from what the client's was planned from, with no record read.
    Records {
        declared: Vec<Step>,
        observations: Box<Observations>,
        is_complete: bool,
        mean_size: u64,
    },
    Events(View),
    Text {
        inferred: Vec<u8>,
        is_csv: bool,
    },
    Other {
        schema: Vec<u8>,
        format: String,
    },
}

/// Some files of a table.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SentFiles {
    files: Vec<SentFile>,
    /// Their rows of the partition columns, if there are any.
    partitions: Option<Vec<u8>>,
    dialects: Vec<Dialect>,
}

fn to_ipc(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

fn schema_to_ipc(schema: SchemaRef) -> Result<Vec<u8>> {
    to_ipc(&RecordBatch::new_empty(schema))
}

fn from_ipc(stream: &[u8]) -> Result<RecordBatch> {
    Ok(StreamReader::try_new(stream, None)?.next().ok_or_else(other_version)??)
}

impl SentFiles {
    pub(super) fn bare<'a>(files: impl IntoIterator<Item = &'a Arc<InputFile>>) -> Self {
        Self { files: files.into_iter().map(|file| SentFile::of(file)).collect(), ..Self::default() }
    }

    pub(super) fn of(table: &Table, files: &[usize]) -> Result<Self> {
        let mut sent = Self::bare(files.iter().map(|&file| &table.files[file]));
        if table.partitions.num_columns() > 0 {
            let rows = UInt64Array::from_iter_values(files.iter().map(|&file| file as u64));
            sent.partitions = Some(to_ipc(&take_record_batch(&table.partitions, &rows)?)?);
        }
        if let Content::Text(text) = &table.content
            && let Some(dialects) = &text.dialects
        {
            sent.dialects = files.iter().map(|&file| dialects[file].clone()).collect();
        }
        Ok(sent)
    }

    pub(super) fn take_files(&mut self, options: &ReadOptions) -> Result<Vec<Arc<InputFile>>> {
        self.files.drain(..).map(|file| file.arrive(options.anonymous).map(Arc::new)).collect()
    }
}

impl SentTable {
    pub(super) fn of(table: &Table) -> Result<Self> {
        let content = match &table.content {
            Content::Records(records) => SentContent::Records {
                declared: records.declared.steps(),
                observations: records.observations.clone().into(),
                is_complete: records.is_complete,
                mean_size: records.mean_size,
            },
            Content::Events(events) => SentContent::Events(events.view),
            Content::Text(text) => SentContent::Text {
                inferred: schema_to_ipc(Schema::new(text.inferred.clone()).into())?,
                is_csv: text.dialects.is_some(),
            },
            Content::Other(other) => SentContent::Other {
                schema: schema_to_ipc(Arc::clone(&other.schema))?,
                format: other.format.extension().to_owned(),
            },
            Content::Feed(feed) => return Err(Error::usage("this is not a file").in_file(feed.name())),
        };
        Ok(Self { id: table.id, root: table.root.clone(), content })
    }

    /// The table, as if `sent` were all its files.
    pub(super) fn arrive(
        self,
        mut sent: SentFiles,
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Arc<Table>> {
        let found =
            Found { files: sent.take_files(options)?, format: None, root: self.root, missing: Vec::new() };
        let content = match self.content {
            SentContent::Records { declared, observations, is_complete, mean_size } => {
                let declared = Declarations::from_steps(&declared)?;
                let mut inference = new_inference(options, &declared);
                inference.add(&observations);
                Content::Records(Arc::new(Records {
                    layout: inference.finish()?,
                    sampled: inference.records(),
                    is_complete,
                    mean_size,
                    damage: None,
                    declared,
                    observations: *observations,
                    tfds: None,
                }))
            }
            SentContent::Events(view) => Content::Events(EventTable::new(view, &found, (0, false))?.into()),
            SentContent::Text { inferred, is_csv } => {
                let fields =
                    from_ipc(&inferred)?.schema().fields().iter().map(|field| (**field).clone()).collect();
                Content::Text(TextTable::new(fields, is_csv.then_some(sent.dialects), &options.types)?.into())
            }
            SentContent::Other { schema, format } => {
                let format = Format::from_extension(&format).ok_or_else(other_version)?;
                Content::Other(OtherFormat { schema: from_ipc(&schema)?.schema(), format })
            }
        };
        let mut partitions = Vec::new();
        if let Some(stream) = sent.partitions {
            let (keys, values, _) = from_ipc(&stream)?.into_parts();
            partitions.extend(keys.fields().iter().map(|key| key.name().clone()).zip(values));
        }
        let table = Table::with_partitions((found.files, found.root, partitions), content, options, monitor)?;
        Ok(Arc::new(Table { id: self.id, ..table }))
    }
}
