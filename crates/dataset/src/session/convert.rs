//! The one driver of output: from a plan and a target to files in place.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatchReader};
use tfarrow_bridge::{Codec, RecordKind, Written};

use super::{Input, InputRows, OpenInput};
use crate::exec::{PerFile, derive_columns};
use crate::find::{Found, OwnOutput, is_ignite_cache, partition_pairs, path_says_split};
use crate::plan::{ByFile, Demand, Hidden, Pipeline, routing_stages};
use crate::sink::{Layout, RowFormat, RowSplits, Staging, Target, TfdsMetadata, Writer, splits, sum_up};
use crate::source::{Inputs, Origin, StreamColumns, Table};
use crate::store::{InputFile, Place};
use crate::{Batches, Error, Output, Plan, Result, Selection, Session, parallel};

/// One attempt at an output.
pub(super) struct Export {
    pub(super) pipeline: Pipeline,
    pub(super) writer: Writer,
    pub(super) inputs: Inputs,
}

/// A TFDS folder whose shards are copied one for one.
struct TfdsCopy<'a> {
    metadata: TfdsMetadata,
    /// The split of each file that is read.
    splits: Vec<&'a str>,
}

impl Session {
    /// Writes the selected rows of `input` to `output`, in order, and returns their number.
    ///
    /// From records to records, they are copied byte for byte, unless columns are chosen, set,
    /// pinned or added, feature lists are named, another kind of record is asked for, or a type is given
    /// that no filter uses.
    pub fn convert(&self, input: impl Into<Input>, selection: &Selection, output: &Output) -> Result<u64> {
        // A mistake in the options should not wait for inference.
        let input = input.into().select(selection)?;
        let target = output.resolve(&self.options)?;
        target.check_plan(&input.properties())?;
        let target = target.for_shard_of(&input.properties())?.for_records_of(&input.properties());
        let input = if matches!(target.layout, Layout::Stdout) { input.for_showing() } else { input };

        if matches!(target.layout, Layout::MissingFiles) {
            return self.convert_missing(input, &target, output);
        }

        let found = self.find_outside(&input, &target)?;
        let rows = self.with_plan(&mut self.open_found(input, found)?, |plan, can_restart| {
            let export = self.export(plan, &target, output)?;
            if has_file_for_each_input(plan, &target) {
                self.convert_each_file(export)
            } else {
                self.convert_together(export, can_restart)
            }
        })?;
        if rows == 0 && !matches!(target.layout, Layout::Stdout) {
            self.monitor().note("wrote no rows: the input has none, or none was selected".to_owned());
        }
        Ok(rows)
    }

    /// For output to a folder: the files of `input` without what earlier runs have written there.
    /// `None` if the input is not paths of files.
    pub(super) fn find_outside(&self, input: &Input, target: &Target) -> Result<Option<Found>> {
        if !matches!(target.layout, Layout::Folder | Layout::MissingFiles) {
            return Ok(None);
        }
        let output = OwnOutput { folder: &target.place, is_alike: &|path| target.may_have_written(path) };
        match &input.rows {
            InputRows::Paths(paths) if !paths.iter().any(|path| is_ignite_cache(path)) => {
                let found =
                    self.opener.finder.find_outside(Some(&output), paths, &self.options, self.monitor())?;
                found.report_missing(self.monitor())?;
                Ok(Some(found))
            }
            InputRows::Plan(plan) => refuse_own_output(plan.table(), &output).map(|()| None),
            InputRows::Paths(_) | InputRows::Stream(_) => Ok(None),
        }
    }

    /// Opens `input`, whose files may have been `found` already.
    pub(super) fn open_found(&self, mut input: Input, found: Option<Found>) -> Result<OpenInput> {
        if let Some(found) = found {
            let table = self.opener.open_found(found, &self.options)?;
            let plan = self.plan_of(table).of_chosen_splits(self.opener.threads)?;
            input.rows = InputRows::Plan(Box::new(plan));
        }
        self.open(input)
    }

    /// Writes the rows of `reader` to `output`, in order, and returns their number.
    pub fn write(&self, reader: impl RecordBatchReader, output: &Output) -> Result<u64> {
        let target = output.resolve(&self.options)?;
        let columns = StreamColumns::new(&reader.schema());
        let batches = reader.map(|batch| columns.read(batch?, self.monitor()));
        let can_restart = Cell::new(false);
        self.write_batches(
            Batches::new(Arc::clone(columns.schema()), batches, &can_restart),
            &target,
            &[],
            &Inputs::default(),
        )
    }

    /// Writes rows that were computed from `plans`. Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn write_batches(
        &self,
        batches: Batches<'_>,
        target: &Target,
        plans: &[Plan],
        inputs: &Inputs,
    ) -> Result<u64> {
        target.check_for_stream()?;
        let target =
            &plans.iter().try_fold(target.clone(), |own, plan| own.for_shard_of(&plan.properties()))?;
        let own = Arc::clone(batches.schema());
        let split_column = own.fields().find(splits::KEY).map(|_| splits::KEY);
        let routing = target.routing_columns(split_column, plans);
        let stages = routing_stages(&own, routing)?;
        let schema = stages.last().map_or(Arc::clone(&own), |stage| Arc::clone(&stage.schema));
        let content = RowFormat {
            schema: Arc::clone(&schema),
            output_columns: own.fields().len(),
            is_copied: false,
            record_kinds: plans.iter().filter_map(record_kind).collect(),
            read_features: plans.iter().flat_map(read_features).collect(),
            tfds: self.metadata_for(target, plans, false)?,
            splits: RowSplits::of(plans),
        };
        let writer = Writer::new(target, content, self.monitor())?;
        let schema_file = writer.prepare(inputs, &self.opener)?;
        let routed = batches.changed(schema, move |batch| derive_columns(&stages, batch));
        writer.write_all(routed, schema_file, inputs, &self.opener)
    }

    /// Decides what is read of each row, and what is done with it.
    pub(super) fn export(&self, plan: &Plan, target: &Target, output: &Output) -> Result<Export> {
        let table = plan.table();
        // TFDS takes only records that it has a description of.
        let takes_copies = target.holds_records() && (!target.is_for_tfds() || plan.tfds_folder().is_some());
        let is_copied = takes_copies && can_copy(plan, output);
        if is_copied || !target.holds_records() {
            self.opener.check_types(table)?;
        }
        if !target.holds_records()
            && !table.source.is_of_records()
            && table.options.record != RecordKind::Auto
        {
            self.monitor()
                .note("`--record` does not apply: neither the input nor the output is TFRecord".to_owned());
        }
        let is_split = target.router.splits.is_some();
        if is_copied
            && (is_split || target.is_grouped())
            && table.source.record_kind() == Some(RecordKind::Event)
        {
            return Err(Error::of_parted_events());
        }
        if is_split && table.splits.names.len() > 1 {
            self.monitor()
                .note("the rows of the input's splits are taken together, and split anew".to_owned());
        }

        let mut demand = match target.layout {
            _ if is_copied => Demand::of_hidden(&[Hidden::Payload]),
            Layout::Values { .. } => Demand::default(),
            _ => plan.demand_all(),
        };
        let repeats_folders = has_file_for_each_input(plan, target);
        // Readers refuse a key of the folders that is in the files too.
        let is_said_by_folders = |column: usize| match plan.origin(column) {
            Some(Origin::Partition(_)) if is_split && plan.schema().field(column).name() == splits::KEY => {
                true
            }
            Some(Origin::Source) if is_split && plan.schema().field(column).name() == splits::KEY => {
                !table.marked_splits().is_empty()
            }
            Some(Origin::Partition(_)) if plan.table_column(column) == table.split_column() => {
                repeats_folders && is_split_in_every_path(table)
            }
            Some(Origin::Partition(key)) => repeats_folders && is_in_every_path(table, key),
            _ => false,
        };
        demand.columns.retain(|&column| plan.is_selected(column) || !is_said_by_folders(column));
        let properties = plan.properties();
        let split_column = properties.splits().map(|splits| splits.column.as_str());
        demand.routing = target.routing_columns(split_column, std::slice::from_ref(plan));
        target.check_splits(plan, &demand, repeats_folders)?;
        let output_columns = demand.columns.len() + demand.hidden.len();

        let pipeline = Pipeline::new(plan, demand)?;
        let content = RowFormat {
            schema: Arc::clone(&pipeline.schema),
            output_columns,
            is_copied,
            record_kinds: Vec::from_iter(record_kind(plan)),
            read_features: read_features(plan),
            tfds: self.metadata_for(target, std::slice::from_ref(plan), is_copied)?,
            splits: RowSplits::of(std::slice::from_ref(plan)),
        };
        let writer = Writer::new(target, content, self.monitor())?;
        Ok(Export { pipeline, writer, inputs: plan.inputs() })
    }

    /// Checks that the rows can be written, and stages the schema file if one is wanted.
    pub(super) fn stage_schema(
        &self,
        Export { pipeline, writer, inputs }: &Export,
    ) -> Result<Option<Staging>> {
        // Records that are copied keep the schema that they were read with.
        if writer.copies_records() {
            return writer.stage_schema(&pipeline.plan.describe(), inputs, self.monitor());
        }
        writer.prepare(inputs, &self.opener)
    }

    fn convert_together(&self, export: Export, can_restart: &Cell<bool>) -> Result<u64> {
        export.writer.target.check_for_stream()?;
        if export.writer.copies_records() && !export.writer.target.is_for_tfds() {
            self.tell_what_a_copy_loses(&export);
        }
        let schema_file = self.stage_schema(&export)?;
        let Export { pipeline, writer, inputs } = export;
        let batches = self.batches(pipeline, writer.spill_dir(self.monitor()), can_restart);
        writer.write_all(batches, schema_file, &inputs, &self.opener)
    }

    fn tell_what_a_copy_loses(&self, Export { pipeline, writer, .. }: &Export) {
        let table = &pipeline.table;
        let keys = table.partitions.schema_ref().fields().iter().map(|key| key.name().as_str());
        // Records lose nothing by not saying their split if there is only one, or if they get new ones.
        let loses_split = table.splits.names.len() != 1 && writer.target.router.splits.is_none();
        let keys: Vec<_> = keys.filter(|&key| key != splits::KEY || loses_split).collect();
        if !keys.is_empty() {
            let keys = keys.join(", ");
            let way_out = if writer.target.layout.is_folder() {
                ""
            } else {
                "; a folder as the output keeps that, and a TFDS folder's metadata too"
            };
            self.monitor().note(format!(
                "the records are copied as they are, without what their paths say ({keys}){way_out}"
            ));
        }
        let run_of = |file: usize| table.source.run_of(file).map(|run| run[0]);
        if pipeline.files.windows(2).any(|pair| run_of(pair[0]) != run_of(pair[1])) {
            let warning = "the events of several runs are copied into what reads as one run; a folder as the output keeps them apart";
            self.monitor().warn(warning.to_owned());
        }
    }

    fn convert_each_file(&self, export: Export) -> Result<u64> {
        let monitor = self.monitor();
        let schema_file = self.stage_schema(&export)?;
        let tfds = self.tfds_copy(&export)?;
        let Export { pipeline, writer, inputs } = &export;
        let names = match &tfds {
            Some(tfds) => tfds.metadata.names_of_copies(&tfds.splits, writer.format())?,
            None => writer.names_for_inputs(&export.sources())?,
        };
        let by_file = pipeline.plan.properties().by_file;
        let expected = match &tfds {
            Some(tfds) => names.iter().cloned().chain(tfds.metadata.names()).collect(),
            // The limit may be reached in the first file.
            None if by_file == ByFile::InTurn => names.iter().take(1).cloned().collect(),
            None => names.clone(),
        };
        let mut staging = writer.stage_folder(&expected, inputs, monitor)?;
        writer.check_layout(&staging, &names, &export.sources())?;
        staging.marks_success = self.cluster.is_some();

        let written = match self.cluster_for(pipeline).filter(|_| by_file == ByFile::Independently) {
            Some(cluster) => {
                writer.look_ahead(&staging, pipeline, &names)?;
                cluster.write_files(pipeline, writer, &staging, &names)?
            }
            // A TFDS split needs all the shards that its names count.
            None => self.write_each_file(&export, &staging, &names, tfds.is_some())?,
        };
        if let Some(tfds) = tfds {
            tfds.metadata.describe_copies(&staging, &tfds.splits, &written, writer.format())?;
        }
        writer.commit(staging, schema_file, true)?;
        writer.check_shares_of_files(&written, monitor);
        Ok(sum_up(&written, monitor))
    }

    /// Without `needs_all_files`, the files after a limit has been reached are not written.
    fn write_each_file(
        &self,
        export: &Export,
        staging: &Staging,
        names: &[PathBuf],
        needs_all_files: bool,
    ) -> Result<Vec<Written>> {
        let Export { pipeline, writer, .. } = export;
        let threads = writer.threads(&self.opener);
        let rows = PerFile::new(pipeline.clone(), self.opener.threads)?;
        let total = pipeline.stored_bytes();
        self.monitor().start_step(total);
        let write = |nth: usize, threads: usize| {
            writer.write_input(&rows, pipeline.files[nth], staging, &names[nth], threads)
        };

        let written = if pipeline.plan.properties().by_file == ByFile::InTurn {
            let is_needed = |&nth: &usize| nth == 0 || !rows.is_done() || needs_all_files;
            (0..names.len())
                .take_while(is_needed)
                .map(|nth| write(nth, threads))
                .collect::<Result<Vec<_>>>()?
        } else {
            let jobs: Vec<_> = export.sources().into_iter().enumerate().collect();
            parallel::map(&jobs, threads, |(nth, source)| {
                write(*nth, parallel::thread_share(threads, source.size, total))
            })?
        };
        Ok(written.concat())
    }

    /// What makes the copied records of a TFDS folder one again.
    fn tfds_copy<'a>(&self, Export { pipeline, writer, .. }: &'a Export) -> Result<Option<TfdsCopy<'a>>> {
        let Some(folder) = pipeline.plan.tfds_folder().filter(|_| writer.copies_records()) else {
            return Ok(None);
        };
        if writer.target.router.splits.is_some() {
            let note = "the records are copied as they are, without the TFDS folder's metadata; `--format tfds` keeps that";
            self.monitor().note(note.to_owned());
            return Ok(None);
        }
        if matches!(writer.target.files.options.compression, Some(Codec::Gzip | Codec::Zlib)) {
            let error = Error::usage("TensorFlow Datasets reads no compressed shards");
            return Err(error.with_hint("`--record example` copies the records without making a TFDS folder"));
        }
        writer.target.refuse_to_replace_shards()?;
        let splits =
            pipeline.files.iter().map(|&file| folder.splits.as_string::<i64>().value(file)).collect();
        Ok(Some(TfdsCopy { metadata: self.tfds_metadata(folder)?, splits }))
    }

    /// What a `target` for TFDS keeps of the first TFDS folder that `plans` read.
    fn metadata_for(&self, target: &Target, plans: &[Plan], is_copied: bool) -> Result<TfdsMetadata> {
        let Some(folder) = plans.iter().find_map(Plan::tfds_folder).filter(|_| target.is_for_tfds()) else {
            return Ok(TfdsMetadata::default());
        };
        let mut metadata = self.tfds_metadata(folder)?;
        if !is_copied {
            metadata.forget_features();
        }
        Ok(metadata)
    }
}

impl Export {
    /// The files that are read, in order.
    pub(super) fn sources(&self) -> Vec<&InputFile> {
        self.pipeline.files.iter().map(|&file| &*self.pipeline.table.files[file]).collect()
    }
}

/// A table that is open already may have been listed with the output's folder inside its own.
fn refuse_own_output(table: &Table, output: &OwnOutput<'_>) -> Result<()> {
    let Some(first) = table.stored_files().next() else { return Ok(()) };
    let mut root: Place = first.absolute_place();
    for _ in first.path.strip_prefix(&table.root).unwrap_or(&first.relative) {
        root = root.parent();
    }
    let Some(below) = output.below(&root).filter(|below| !below.as_os_str().is_empty()) else {
        return Ok(());
    };
    let folder = table.root.join(below);
    match table.stored_files().find(|file| file.path.starts_with(&folder) && (output.is_alike)(&file.path)) {
        Some(file) => {
            Err(Error::occupied("this input is in the output's folder").in_file(file.name()).with_hint(
                "write somewhere else, or give `convert` the input's path, and it passes over its own output",
            ))
        }
        None => Ok(()),
    }
}

/// The kind of record that each row of `plan` is one of.
fn record_kind(plan: &Plan) -> Option<RecordKind> {
    plan.table().source.record_kind().filter(|_| !plan.properties().multiplies_rows)
}

/// The columns of the records that `plan` reads, if `--type` applies to them.
fn read_features(plan: &Plan) -> Vec<String> {
    let table = plan.table();
    let takes_types = table.source.is_of_records() && table.source.why_no_types().is_none();
    if takes_types { table.column_names() } else { Vec::new() }
}

/// Whether output of records can have the bytes of the records that `plan` reads.
fn can_copy(plan: &Plan, output: &Output) -> bool {
    let table = plan.table();
    let wanted = &output.options;
    let keeps_records = table
        .source
        .record_kind()
        .is_some_and(|kind| [RecordKind::Auto, kind].contains(&wanted.record))
        && (plan.properties().keeps_records && table.options.schema.is_none() && !table.options.provenance)
        && (wanted.feature_lists.is_empty() && wanted.types.is_empty());
    // A type that no filter has a use for can only be meant for the output.
    let mut filtered = HashSet::new();
    for filter in plan.filters().filter(|_| keeps_records && !table.options.types.is_empty()) {
        for column in filter.columns().iter().filter_map(|name| table.source.schema().index_of(name).ok()) {
            let mut column = table.source.describe(column);
            let members = std::mem::take(&mut column.columns).into_iter();
            let reached = members.filter(|member| filter.members().contains(&member.name));
            filtered.extend(reached.chain([column]).map(|read| read.feature.unwrap_or(read.name)));
        }
    }
    keeps_records && table.options.types.keys().all(|feature| filtered.contains(feature))
}

/// Whether each input file gets a file of its own, under its relative path.
pub(super) fn has_file_for_each_input(plan: &Plan, target: &Target) -> bool {
    if !matches!(target.layout, Layout::Folder | Layout::MissingFiles) || target.is_grouped() {
        return false;
    }
    let table = plan.table();
    // A caller's stream has no name that its output could take.
    if !table.source.has_files() && table.files.iter().all(|file| file.relative.as_os_str().is_empty()) {
        return false;
    }
    let can_be_parted = match plan.properties().by_file {
        ByFile::Independently | ByFile::InTurn => true,
        ByFile::AfterCounting => table.can_be_read_twice(),
        ByFile::Never => false,
    };
    // The folders would go on saying what a column was before it was set, excluded or split anew.
    let keys: HashSet<_> =
        table.files.iter().flat_map(|file| partition_pairs(&file.relative)).map(|(key, _)| key).collect();
    let is_outdated =
        |key: &String| plan.disowns(key) || (key == splits::KEY && target.router.splits.is_some());
    can_be_parted && !keys.iter().any(is_outdated)
}

/// Whether the relative path of each file says which split it belongs to.
fn is_split_in_every_path(table: &Table) -> bool {
    let says = |file: &InputFile| {
        file.listing.is_none()
            && file.split.as_ref().is_none_or(|split| path_says_split(&file.relative, split))
    };
    table.files.iter().all(|file| says(file))
}

/// Whether the relative path of each file says what the partition column `key` has for it.
fn is_in_every_path(table: &Table, key: usize) -> bool {
    let name = table.partitions.schema_ref().field(key).name();
    let values = table.partitions.column(key);
    let has_key = |file: usize| partition_pairs(&table.files[file].relative).any(|(key, _)| key == *name);
    (0..table.files.len()).all(|file| values.is_null(file) || has_key(file))
}
