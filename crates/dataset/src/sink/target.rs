//! Writes rows to an output whose parts fit together.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tfarrow_bridge::{Format, RecordKind, RecordPlan, SCHEMA_VERSION, TableWriter, WriteOptions, Written};

use super::index::{self, Indexer};
use super::{Inputs, Permission, Staging, Supersedes, check_distinct, commit, names};
use crate::find::ShardSpec;
use crate::store::{InputFile, Place};
use crate::table::{Opener, Table};
use crate::{Batches, Error, Monitor, Result, counted, suggest};

/// About what a thread holds of its row group while it encodes Parquet.
const PARQUET_THREAD_BYTES: u64 = 96 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Shape {
    Stdout,
    /// A device or a named pipe, which cannot be staged.
    Special,
    File,
    Shards(ShardSpec),
    Folder,
}

/// An [`Output`](super::Output) whose parts fit together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub(crate) shape: Shape,
    pub(super) place: Place,
    pub(crate) format: Format,
    pub(super) overwrite: bool,
    pub(crate) options: WriteOptions,
    pub(super) index: bool,
    /// Where the schema of the records goes.
    pub(super) schema: Option<Place>,
    pub(crate) extract: Option<String>,
    /// Whether the kind of record is the session's, which may be meant for reading alone.
    pub(super) shares_record_option: bool,
}

/// How one file of an output is written.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<'a> {
    pub(crate) schema: &'a SchemaRef,
    pub(crate) threads: usize,
    /// The number that errors give its first row.
    pub(crate) first_row: u64,
}

/// Gives notice of what the writers did, and returns the number of rows.
pub(crate) fn sum_up(files: &[Written], monitor: &Monitor) -> u64 {
    let guarded: u64 = files.iter().map(|file| file.guarded_cells).sum();
    if guarded > 0 {
        let cells = counted(guarded, "text cell");
        monitor.note(format!(
            "put a ' before {cells} that a spreadsheet would run as a formula; `--verbatim-csv` does not"
        ));
    }
    files.iter().flat_map(|file| &file.warnings).for_each(|warning| monitor.warn(warning.clone()));
    files.iter().map(|file| file.rows).sum()
}

impl Target {
    /// Whether rows become records, so that types can be for them as well as for the inputs.
    pub fn encodes_records(&self) -> bool {
        self.format == Format::TfRecord && !self.options.payloads
    }

    /// This target for rows of `schema` that come from `tables`. A note says if they become another kind of record.
    pub fn for_rows<'a>(
        &self,
        schema: &Schema,
        tables: impl IntoIterator<Item = &'a Arc<Table>>,
        monitor: &Monitor,
    ) -> Self {
        let mut target = self.clone();
        let read: Vec<_> = tables.into_iter().filter_map(|table| table.source.record_kind()).collect();
        if !self.encodes_records() || read.is_empty() {
            return target;
        }
        let written =
            |options: &WriteOptions| RecordPlan::new(schema, options).ok().map(|plan| plan.record_kind());
        let is_unfit = self.shares_record_option && written(&target.options).is_none();
        if is_unfit {
            target.options.record = RecordKind::Auto;
        }
        let only_copied = [RecordKind::Tfds, RecordKind::Event, RecordKind::Message];
        let lost = read.into_iter().find(|kind| is_unfit || only_copied.contains(kind));
        if let Some(lost) = lost.filter(|_| target.options.record == RecordKind::Auto)
            && let Some(written) = written(&target.options).filter(|written| *written != lost)
        {
            monitor.note(format!(
                "the rows of {} records are written as plain {} records; `convert` with no `--columns` copies records \
                 as they are",
                lost.name(),
                written.name()
            ));
        }
        target
    }

    /// How many threads may write at once.
    pub(crate) fn threads(&self, Opener { monitor, threads, .. }: &Opener) -> usize {
        match self.format {
            Format::Parquet => monitor.budget.threads(*threads, PARQUET_THREAD_BYTES),
            _ => *threads,
        }
    }

    pub(super) fn permission(&self, inputs: &Inputs) -> Permission {
        Permission { overwrite: self.overwrite, inputs: inputs.clone() }
    }

    /// Checks that rows of `schema` can be written, and stages the schema file if one is wanted.
    pub(crate) fn prepare(
        &self,
        schema: &Schema,
        inputs: &Inputs,
        opener: &Opener,
    ) -> Result<Option<Staging>> {
        let is_fixed_list = |field: &&Field| matches!(field.data_type(), DataType::FixedSizeList(..));
        if self.format == Format::Parquet
            && self.extract.is_none()
            && let Some(name) = schema.flattened_fields().into_iter().find(is_fixed_list).map(Field::name)
        {
            opener.monitor.note(format!(
                "{name:?} is a fixed-size list: if it holds a NULL, reading it takes pyarrow 26"
            ));
        }
        if !self.encodes_records() {
            return Ok(None);
        }
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let plan = RecordPlan::new(schema, &self.options).map_err(|error| match error {
            tfarrow_bridge::Error::UnknownColumn(name) => Error::unknown_column(name, names.clone()),
            other => other.into(),
        })?;
        if let Some(name) =
            self.options.types.keys().find(|name| !plan.has_feature(name) && !opener.has_typed(name))
        {
            let error = Error::query(format!("a type is given for {name:?}, and there is no such column"));
            return Err(error.with_hint(suggest::column(name, &names, "")));
        }
        let description = json!({"version": SCHEMA_VERSION, "record": plan.record_kind().word(), "columns": plan.columns()});
        self.stage_schema(&description, inputs, &opener.monitor)
    }

    pub(crate) fn stage_schema(
        &self,
        description: &impl serde::Serialize,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Option<Staging>> {
        let Some(place) = &self.schema else { return Ok(None) };
        if place.shown() == self.place.shown() {
            return Err(place.fault(Error::usage("the records and their schema would be one file")));
        }
        let (staging, name) = Staging::file(place, Supersedes::Nothing, self.permission(inputs), monitor)?;
        let text = serde_json::to_string_pretty(description).map_err(io::Error::from)?;
        staging.write(&name, |sink| writeln!(sink, "{text}").map_err(|error| place.fault(error)))?;
        Ok(Some(staging))
    }

    /// Writes one sequence of batches, and returns the number of rows. `inputs` are never replaced.
    pub fn write_all(&self, batches: Batches<'_>, inputs: &Inputs, opener: &Opener) -> Result<u64> {
        self.write_with_schema(batches, None, inputs, opener)
    }

    /// Like [`write_all`](Self::write_all). Records that are copied come with their staged `schema_file`.
    pub(crate) fn write_with_schema(
        &self,
        batches: Batches<'_>,
        schema_file: Option<Staging>,
        inputs: &Inputs,
        opener: &Opener,
    ) -> Result<u64> {
        let (monitor, threads) = (&opener.monitor, self.threads(opener));
        if let Some(column) = &self.extract {
            return self.extract(column, batches, inputs, monitor);
        }
        let schema = Arc::clone(batches.schema());
        let schema_file = schema_file.or(self.prepare(&schema, inputs, opener)?);
        let one_file = |(staging, name): (Staging, PathBuf), batches| {
            let written = self.write_file(
                &staging,
                &name,
                batches,
                Encoding { schema: &schema, threads, first_row: 0 },
            )?;
            Ok::<_, Error>((Some(staging), vec![written]))
        };
        let (staging, written) = match &self.shape {
            Shape::Stdout | Shape::Special => (None, vec![self.write_stream(batches, threads)?]),
            Shape::File => one_file(self.stage_file(inputs, monitor)?, batches)?,
            Shape::Folder => {
                let name = self.named("part-00000".as_ref());
                one_file((self.stage_folder(std::slice::from_ref(&name), inputs, monitor)?, name), batches)?
            }
            Shape::Shards(series) => {
                let (staging, written) = self.write_shards(series, batches, inputs, opener)?;
                (Some(staging), written)
            }
        };
        commit(staging.into_iter().chain(schema_file).collect())?;
        Ok(sum_up(&written, monitor))
    }

    fn write_stream(&self, mut batches: Batches<'_>, threads: usize) -> Result<Written> {
        // Until something is printed, a fresh start is still possible.
        let (first, schema) = (batches.next().transpose()?, Arc::clone(batches.schema()));
        batches.no_fresh_start();
        let mut sink: Box<dyn Write + Send> = match self.shape {
            Shape::Stdout => Box::new(io::stdout()),
            _ => {
                Box::new(File::options().write(true).open(&self.place.path).map_err(|e| self.place.fault(e))?)
            }
        };
        let encoding = Encoding { schema: &schema, threads, first_row: 0 };
        self.encode(&mut sink, first.map(Ok).into_iter().chain(batches), encoding)
    }

    /// Writes one staged file, and its index.
    pub(crate) fn write_file(
        &self,
        staging: &Staging,
        name: &Path,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        encoding: Encoding<'_>,
    ) -> Result<Written> {
        staging.write(name, |sink| match self.index {
            true => staging.write(&index::name_for(name), |lines| {
                self.encode(&mut Indexer::new(sink, lines), batches, encoding)
            }),
            false => self.encode(sink, batches, encoding),
        })
    }

    /// A fault of the sink names the output.
    fn encode(
        &self,
        sink: &mut (dyn Write + Send),
        batches: impl Iterator<Item = Result<RecordBatch>>,
        encoding: Encoding<'_>,
    ) -> Result<Written> {
        let mut options = self.options.clone();
        (options.threads, options.first_row) = (encoding.threads, encoding.first_row);
        let fault = |error: tfarrow_bridge::Error| match (&self.shape, error) {
            (_, error @ tfarrow_bridge::Error::Unwritable { .. }) => error.into(),
            (Shape::Stdout, error) => Error::from(error).in_file("stdout"),
            (_, error) => self.place.fault(error),
        };
        let mut writer = TableWriter::new(sink, encoding.schema, self.format, &options).map_err(fault)?;
        for batch in batches {
            writer.write(&batch?).map_err(fault)?;
        }
        Ok(writer.finish().map_err(fault)?.1)
    }

    fn stage_file(&self, inputs: &Inputs, monitor: &Monitor) -> Result<(Staging, PathBuf)> {
        let supersedes =
            if self.format == Format::TfRecord { Supersedes::Index } else { Supersedes::Nothing };
        Staging::file(&self.place, supersedes, self.permission(inputs), monitor)
    }

    /// The name of the file for each of `sources`: its relative path, with another extension.
    pub(crate) fn names_beside(&self, sources: &[&InputFile]) -> Result<Vec<PathBuf>> {
        let names: Vec<_> = sources.iter().map(|source| self.named(&source.relative)).collect();
        check_distinct(&names, sources).map(|()| names)
    }

    fn named(&self, source: &Path) -> PathBuf {
        names::for_input(source, self.format, self.options.compression)
    }

    pub(crate) fn stage_folder(
        &self,
        names: &[PathBuf],
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Staging> {
        Staging::new(&self.place, names, Supersedes::Series(self.format), self.permission(inputs), monitor)
    }

    /// Cuts the rows into runs of equal length. Their number is known only at the end, so they wait in a temporary file.
    fn write_shards(
        &self,
        series: &ShardSpec,
        batches: Batches<'_>,
        inputs: &Inputs,
        opener: &Opener,
    ) -> Result<(Staging, Vec<Written>)> {
        let (folder, schema) = (self.place.parent(), Arc::clone(batches.schema()));
        // Readers of tables go by the extension, so it comes last whichever way it was written.
        let series = match self.format {
            Format::TfRecord => series.clone(),
            format => series.clone().with_extension_last(format.extension()),
        };
        let names: Vec<_> = (0..series.count).map(|number| series.name(number).into()).collect();
        let supersedes = Supersedes::Series(self.format);
        let staging = Staging::new(&folder, &names, supersedes, self.permission(inputs), &opener.monitor)?;

        let mut spool =
            TableWriter::new(staging.spool()?, &schema, Format::ArrowStream, &WriteOptions::default())?;
        batches
            .into_iter()
            .try_for_each(|batch| spool.write(&batch?).map_err(|error| self.place.fault(error)))?;
        let (mut spool, Written { rows, .. }) = spool.finish().map_err(|error| self.place.fault(error))?;
        spool.rewind()?;
        let (mut spool, mut held, mut first_row) = (StreamReader::try_new_buffered(spool, None)?, None, 0);
        let write_shard = |number: u64| {
            let mut rows_left = (rows / series.count + u64::from(number < rows % series.count)) as usize;
            let encoding = Encoding { schema: &schema, threads: self.threads(opener), first_row };
            first_row += rows_left as u64;
            let run = std::iter::from_fn(|| {
                let batch = (rows_left > 0).then(|| held.take().map(Ok).or_else(|| spool.next()))??;
                Some(opener.monitor.check_cancelled().and_then(|()| {
                    let batch: RecordBatch = batch?;
                    let rows = rows_left.min(batch.num_rows());
                    rows_left -= rows;
                    held = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
                    Ok(batch.slice(0, rows))
                }))
            });
            self.write_file(&staging, series.name(number).as_ref(), run, encoding)
        };
        let written = (0..series.count).map(write_shard).collect::<Result<_>>()?;
        Ok((staging, written))
    }
}
