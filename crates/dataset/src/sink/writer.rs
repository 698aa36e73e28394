//! Writes rows of known columns to a target.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tfarrow_bridge::{Codec, Format, Meaning, RecordKind, RecordPlan, SCHEMA_VERSION, WriteOptions, Written};
use tfarrow_core::Compression;

use super::encode::{Encoding, standard_output};
use super::growth::KeptSchema;
use super::partitions::check_keys;
use super::{
    Description, Inputs, Layout, Permission, RowSplits, Staging, Supersedes, Target, TfdsMetadata,
    check_distinct, commit, names, splits,
};
use crate::exec::{PerFile, SpillDir};
use crate::plan::names_in;
use crate::source::Opener;
use crate::store::{InputFile, Place};
use crate::{Batches, Error, Monitor, Result, counted, portable, suggest};

/// About what a thread holds of its row group while it encodes Parquet.
const PARQUET_THREAD_BYTES: u64 = 96 << 20;
/// The most that an open Parquet file holds of its row group, once that is encoded.
const OPEN_PARQUET_BYTES: u64 = 32 << 20;
/// An encoder of an Arrow stream holds one batch, which for a wide table is this large.
const ARROW_STREAM_THREAD_BYTES: u64 = 32 << 20;

/// What a writer is told of its rows.
pub(crate) struct RowFormat {
    /// The columns for the output, and after them the target's [routing columns](Target::routing_columns).
    pub(crate) schema: SchemaRef,
    pub(crate) output_columns: usize,
    /// Whether the one column for the output has the bytes of records, which are copied.
    pub(crate) is_copied: bool,
    /// The kinds of the records that the rows were decoded from.
    pub(crate) record_kinds: Vec<RecordKind>,
    /// The columns of those records.
    pub(crate) read_features: Vec<String>,
    /// For a TFDS folder: what is said of the data set, and of the features if records are copied.
    pub(crate) tfds: TfdsMetadata,
    pub(crate) splits: RowSplits,
}

/// A target, and what it does with each column of its batches.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Writer {
    pub(crate) target: Target,
    /// The target's, as they apply to these rows.
    pub(super) options: WriteOptions,
    #[serde(with = "portable::schema")]
    pub(super) batch_schema: SchemaRef,
    /// Positions in the batches: what the files get, the hash for the splits, and the keys of partitions or the values to extract.
    pub(super) written: Vec<usize>,
    pub(super) split_hash: Option<usize>,
    pub(super) keys: Vec<usize>,
    /// That of the `written` columns.
    #[serde(with = "portable::schema")]
    pub(super) schema: SchemaRef,
    pub(super) kept: Option<KeptSchema>,
    /// Only the process that commits needs this.
    #[serde(skip)]
    pub(super) tfds: TfdsMetadata,
    /// For a Hugging Face or TFDS folder whose rows do not say their splits: the one that they all get.
    #[serde(skip)]
    pub(super) only_split: String,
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
    for warning in files.iter().flat_map(|file| &file.warnings) {
        monitor.warn(warning.clone());
    }
    files.iter().map(|file| file.rows).sum()
}

impl Writer {
    pub(crate) fn new(target: &Target, content: RowFormat, monitor: &Monitor) -> Result<Self> {
        let RowFormat {
            schema: batch_schema,
            output_columns,
            is_copied,
            record_kinds,
            tfds,
            read_features,
            splits: row_splits,
        } = content;
        let split_hash = target.router.splits.is_some().then_some(output_columns);
        let keys: Vec<_> =
            (output_columns + usize::from(split_hash.is_some())..batch_schema.fields().len()).collect();
        let name_of = |column: usize| batch_schema.field(column).name();
        if split_hash.is_some() && (0..output_columns).any(|column| name_of(column) == splits::KEY) {
            let error = Error::usage(format!(
                "the rows have a column {:?} already, which the folders would hide",
                splits::KEY
            ));
            return Err(error.with_hint("leave it out with `--exclude`, or rename it in a query"));
        }
        if target.is_grouped() {
            check_keys(&batch_schema.project(&keys)?, split_hash.is_some())?;
        }
        // TensorFlow reads no values from the names of folders, so records keep theirs.
        let keeps_keys = target.holds_records() && !target.is_for_tfds();
        let is_written =
            |&column: &usize| keeps_keys || keys.iter().all(|&key| name_of(key) != name_of(column));
        let written: Vec<_> = (0..output_columns).filter(is_written).collect();
        let schema = row_splits.mark(Arc::new(batch_schema.project(&written)?), target);
        let needs_split = target.description != Description::None && split_hash.is_none() && keys.is_empty();
        let only_split = if needs_split { row_splits.for_all_rows(monitor) } else { String::new() };

        let mut options = target.files.options.clone();
        options.payloads = is_copied;
        if target.holds_records() && !target.is_for_tfds() && !is_copied {
            options.read_features = read_features.into_iter().collect();
            settle_record_kind(&mut options, target, &schema, &record_kinds, monitor);
        }
        Ok(Self {
            target: target.clone(),
            options,
            batch_schema,
            written,
            split_hash,
            keys,
            schema,
            kept: None,
            tfds,
            only_split,
        })
    }

    pub(crate) fn copies_records(&self) -> bool {
        self.options.payloads
    }

    pub(crate) fn format(&self) -> Format {
        self.target.files.format
    }

    /// How many threads may write at once.
    pub(crate) fn threads(&self, Opener { monitor, threads, .. }: &Opener) -> usize {
        if self.format() == Format::ArrowStream {
            return monitor.budget.threads(*threads, ARROW_STREAM_THREAD_BYTES);
        }
        if self.format() != Format::Parquet || matches!(self.target.layout, Layout::Values { .. }) {
            return *threads;
        }
        let has_one_open = self.target.is_grouped() || self.writes_splits_in_turns(monitor);
        let open_files = if has_one_open { 1 } else { self.target.split_folders().len() as u64 };
        monitor.budget.threads(*threads, PARQUET_THREAD_BYTES * open_files)
    }

    /// Whether the memory is too small for an open file in each split.
    fn writes_splits_in_turns(&self, monitor: &Monitor) -> bool {
        let splits = self.target.split_folders().len();
        self.format() == Format::Parquet && monitor.budget.threads(splits, OPEN_PARQUET_BYTES) < splits
    }

    /// Where rows spill. That is beside local output, where there has to be room for them anyway.
    pub(crate) fn spill_dir(&self, monitor: &Monitor) -> SpillDir {
        let Target { place, layout, .. } = &self.target;
        if place.store.is_some() || layout.is_stream() {
            return SpillDir::temporary(monitor);
        }
        let nearest = place.path.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("."));
        SpillDir { folder: nearest.to_owned(), monitor: monitor.clone() }
    }

    /// The file of this name in each split.
    pub(super) fn in_splits(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        self.target.split_folders().into_iter().map(move |folder| folder.join(name))
    }

    pub(super) fn encoding(&self, threads: usize) -> Encoding<'_> {
        Encoding { schema: &self.schema, threads, first_row: 0 }
    }

    /// Has `write` take the written columns of the rows of each split, with its folder.
    pub(super) fn for_each_split<T: Send>(
        &self,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        monitor: &Monitor,
        write: impl Fn(&Path, &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        match self.target.router.splits.as_ref().zip(self.split_hash) {
            Some(((splits, _), hash)) if self.writes_splits_in_turns(monitor) => {
                let spill_dir = self.spill_dir(monitor);
                splits.route_in_turns(&mut batches, hash, &self.written, &self.schema, &spill_dir, &write)
            }
            Some(((splits, _), hash)) => splits.route(&mut batches, hash, &self.written, &write),
            None => Ok(vec![write(Path::new(""), &mut batches)?]),
        }
    }

    pub(super) fn permission(&self, inputs: &Inputs) -> Permission {
        Permission { overwrite: self.target.overwrite, inputs: inputs.clone() }
    }

    /// This writer, which may replace files if its target or `is_allowed` says so.
    pub(crate) fn overwriting_if(&self, is_allowed: bool) -> Self {
        let mut writer = self.clone();
        writer.target.overwrite |= is_allowed;
        writer
    }

    /// Checks that the rows can be written, and stages the schema of the records that they become if that is wanted.
    pub(crate) fn prepare(&self, inputs: &Inputs, opener: &Opener) -> Result<Option<Staging>> {
        self.note_lost_class_names(&opener.monitor);
        if !self.target.holds_records() || self.target.is_for_tfds() || self.copies_records() {
            return Ok(None);
        }
        let names = names_in(&self.schema);
        let plan = RecordPlan::new(&self.schema, &self.options).map_err(|error| match error {
            tfarrow_bridge::Error::UnknownColumn(name) => Error::unknown_column(name, names.clone()),
            other => other.into(),
        })?;
        self.refuse_idle_types(&|name| plan.has_feature(name), opener)?;
        let version = tfarrow_bridge::schema_version(plan.columns(), SCHEMA_VERSION);
        let description =
            json!({"version": version, "record": plan.record_kind().word(), "columns": plan.columns()});
        self.stage_schema(&description, inputs, &opener.monitor)
    }

    /// The name of a partition's folder has only the number of a label.
    fn note_lost_class_names(&self, monitor: &Monitor) {
        for &key in &self.keys {
            let field = self.batch_schema.field(key);
            let name = field.name();
            let meaning = Meaning::of(field);
            let is_kept = self.schema.fields().iter().any(|written| Meaning::of(written) == meaning);
            let is_partition = self.target.router.partition_by.contains(name);
            if is_partition && !is_kept && matches!(meaning, Some(Meaning::Labels(_))) {
                monitor.note(format!(
                    "the folders have the numbers of {name:?} without its class names; to keep those, partition by \
                     a copy: `--set 'part = {}' --partition-by part`",
                    suggest::quote_name(name)
                ));
            }
        }
    }

    /// Refuses a type that neither the output has a feature for, nor an input.
    pub(super) fn refuse_idle_types(
        &self,
        has_feature: &dyn Fn(&str) -> bool,
        opener: &Opener,
    ) -> Result<()> {
        let Some(name) = self.options.types.keys().find(|name| !has_feature(name) && !opener.has_typed(name))
        else {
            return Ok(());
        };
        let error = Error::query(format!("a type is given for {name:?}, and there is no such column"));
        Err(error.with_hint(suggest::column(name, &names_in(&self.schema), "")))
    }

    pub(crate) fn stage_schema(
        &self,
        description: &impl Serialize,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Option<Staging>> {
        let Some(place) = &self.target.schema_file else { return Ok(None) };
        if place.shown() == self.target.place.shown() {
            return Err(place.fault(Error::usage("the records and their schema would be one file")));
        }
        let (staging, name) = Staging::file(place, Supersedes::Nothing, self.permission(inputs), monitor)?;
        let text = serde_json::to_string_pretty(description).map_err(io::Error::from)?;
        staging.write(&name, |sink| writeln!(sink, "{text}").map_err(|error| place.fault(error)))?;
        Ok(Some(staging))
    }

    /// Writes one sequence of batches, commits them with the staged `schema_file`, and returns the number of rows.
    pub(crate) fn write_all(
        &self,
        batches: Batches<'_>,
        schema_file: Option<Staging>,
        inputs: &Inputs,
        opener: &Opener,
    ) -> Result<u64> {
        let monitor = &opener.monitor;
        let threads = self.threads(opener);
        let counts = RefCell::new(vec![0; self.target.split_folders().len()]);
        let schema = Arc::clone(batches.schema());
        let batches = batches.changed(schema, |batch| {
            self.count_splits(&batch, &mut counts.borrow_mut());
            Ok(batch)
        });
        let (staging, written) = match &self.target.layout {
            Layout::Values { column } => return self.extract(column, batches, inputs, monitor),
            Layout::MissingFiles => return Err(Target::refuse_to_skip()),
            Layout::Stdout | Layout::Device => {
                let written = self.write_stream(batches, inputs, threads, monitor)?;
                commit(Vec::from_iter(schema_file))?;
                return Ok(sum_up(&[written], monitor));
            }
            _ if self.target.description == Description::HuggingFace => {
                self.write_for_hub(batches, threads, inputs, monitor)?
            }
            _ if self.target.is_for_tfds() => self.write_for_tfds(batches, inputs, opener)?,
            _ if self.target.is_grouped() => self.write_partitions(batches, threads, inputs, monitor)?,
            Layout::Shards(series) => self.write_shards(series, batches, threads, inputs, monitor)?,
            Layout::File => {
                let (staging, name) = self.stage_file(inputs, monitor)?;
                let written = self.write_file(&staging, &name, batches, threads)?;
                (staging, written)
            }
            Layout::Folder => {
                let name = self.target.name_of_whole();
                let staging = self.stage_folder(std::slice::from_ref(&name), inputs, monitor)?;
                self.check_layout(&staging, std::slice::from_ref(&name), &[])?;
                let written = self.write_file(&staging, &name, batches, threads)?;
                (staging, written)
            }
        };
        self.commit(staging, schema_file, false)?;
        self.check_shares(&counts.borrow(), monitor);
        Ok(sum_up(&written, monitor))
    }

    fn write_stream(
        &self,
        mut batches: Batches<'_>,
        inputs: &Inputs,
        threads: usize,
        monitor: &Monitor,
    ) -> Result<Written> {
        let place = &self.target.place;
        let is_stdout = matches!(self.target.layout, Layout::Stdout);
        let stdout = Place { store: None, path: "/dev/stdout".into() };
        if is_stdout && stdout.path.is_file() && inputs.contains(&stdout) {
            let error = Error::io(io::ErrorKind::AlreadyExists, "standard output is one of the inputs");
            return Err(error.with_hint("write somewhere else"));
        }
        // Until something is printed, a fresh start is still possible.
        let first = batches.next().transpose()?;
        batches.no_fresh_start();
        let mut sink: Box<dyn Write + Send> = if is_stdout {
            standard_output()
        } else {
            Box::new(File::options().write(true).open(&place.path).map_err(|error| place.fault(error))?)
        };
        self.encode(&mut sink, first.map(Ok).into_iter().chain(batches), self.encoding(threads), monitor)
    }

    /// Writes the staged file of this name in each split.
    pub(crate) fn write_file(
        &self,
        staging: &Staging,
        name: &Path,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        threads: usize,
    ) -> Result<Vec<Written>> {
        self.for_each_split(batches, &staging.monitor, |folder, rows| {
            self.write_one(staging, &folder.join(name), rows, self.encoding(threads))
        })
    }

    /// Writes the rows of the table's `file` as the staged file of this name in each split.
    pub(crate) fn write_input(
        &self,
        rows: &PerFile,
        file: usize,
        staging: &Staging,
        name: &Path,
        threads: usize,
    ) -> Result<Vec<Written>> {
        let source = &rows.pipeline().table.files[file];
        let mut writer = Cow::Borrowed(self);
        if let Some(codec) = self.kept_codec(source, name, &staging.monitor)? {
            writer.to_mut().options.compression = Some(codec);
        }
        let written = writer.write_file(staging, name, rows.batches(file, threads), threads);
        written.map_err(|error| error.in_file(source.name()))
    }

    /// The compression of the file `name` for `source`, where the target keeps that of its inputs.
    fn kept_codec(&self, source: &InputFile, name: &Path, monitor: &Monitor) -> Result<Option<Codec>> {
        if !self.target.files.keeps_names {
            return Ok(None);
        }
        let named = names::format_of(name).1;
        let is_copy = self.copies_records() && name.file_name() == source.relative.file_name();
        if named.is_some() || !is_copy || source.is_pipe() {
            return Ok(named);
        }
        // TensorFlow is told the compression, so many files have one that their names do not show.
        Ok(match source.storage(monitor)?.compression {
            Compression::Gzip => Some(Codec::Gzip),
            Compression::Zlib => Some(Codec::Zlib),
            _ => None,
        })
    }

    pub(super) fn superseded_by_one_file(&self) -> Supersedes {
        if self.format() == Format::TfRecord { Supersedes::Index } else { Supersedes::Nothing }
    }

    fn stage_file(&self, inputs: &Inputs, monitor: &Monitor) -> Result<(Staging, PathBuf)> {
        let place = &self.target.place;
        let supersedes = self.superseded_by_one_file();
        match place.path.file_name().filter(|_| self.split_hash.is_some()) {
            Some(name) => {
                Ok((self.stage(&place.parent(), &[name.into()], supersedes, inputs, monitor)?, name.into()))
            }
            None => Staging::file(place, supersedes, self.permission(inputs), monitor),
        }
    }

    /// Stages files of these names in each split of `folder`.
    pub(super) fn stage(
        &self,
        folder: &Place,
        names: &[PathBuf],
        supersedes: Supersedes,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Staging> {
        let names: Vec<_> = names.iter().flat_map(|name| self.in_splits(name)).collect();
        Staging::new(folder, &names, supersedes, self.permission(inputs), monitor)
    }

    /// The name of the file for each of `sources`: its relative path, with the output's extension.
    pub(crate) fn names_for_inputs(&self, sources: &[&InputFile]) -> Result<Vec<PathBuf>> {
        let names: Vec<_> = sources.iter().map(|source| self.name_for_input(source)).collect();
        check_distinct(&names, sources)?;
        Ok(names.into_iter().map(|name| self.target.marked(name)).collect())
    }

    fn name_for_input(&self, source: &InputFile) -> PathBuf {
        self.target
            .name_for_input(&self.target.path_to_repeat(source), self.copies_records() && !source.is_pipe())
    }

    pub(crate) fn stage_folder(
        &self,
        names: &[PathBuf],
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Staging> {
        self.stage(&self.target.place, names, Supersedes::Series(self.format()), inputs, monitor)
    }
}

/// For rows that were decoded from records of the `read` kinds. A note says if they become another kind.
fn settle_record_kind(
    options: &mut WriteOptions,
    target: &Target,
    schema: &Schema,
    read: &[RecordKind],
    monitor: &Monitor,
) {
    if read.is_empty() {
        return;
    }
    let written =
        |options: &WriteOptions| RecordPlan::new(schema, options).ok().map(|plan| plan.record_kind());
    let is_unfit = target.files.shares_record_option && written(options).is_none();
    if is_unfit {
        options.record = RecordKind::Auto;
    }
    let only_copied = [RecordKind::Tfds, RecordKind::Event, RecordKind::Message];
    let lost = read.iter().find(|kind| is_unfit || only_copied.contains(kind));
    if let Some(lost) = lost.filter(|_| options.record == RecordKind::Auto)
        && let Some(written) = written(options).filter(|written| written != lost)
    {
        monitor.note(format!(
            "the rows of {} records are written as plain {} records; only a conversion that leaves all \
             their columns alone keeps their kind",
            lost.name(),
            written.name()
        ));
    }
}
