//! Reads and converts inputs, with their rows in order.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use tfarrow_bridge::{Codec, Format, RecordKind, WriteOptions, Written};

use crate::files::{partition_pairs, total_size};
use crate::output::{Inputs, Shape, Staging, Target, commit, sum_up};
use crate::selection::{ByDefault, Plan};
use crate::table::{Content, Origin, Table};
use crate::tfds::Subset;
use crate::{Batches, Error, Output, Result, Selection, Session, TfRecordTable, distributed, parallel};

impl Session {
    /// Hands the selected rows of `inputs` to `consume`, in file and record order. See [`Batches`]
    /// for when that happens twice.
    pub fn read<T>(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read_table(&self.table(inputs)?, selection, consume)
    }

    /// Like [`read`](Self::read), for a table that is open already. It keeps its own reading options.
    pub fn read_table<T>(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.opener.check_types(&table.0)?;
        self.with_table(table, selection, |table, can_restart| {
            let plan = Plan::new(self, table, selection, ByDefault::Columns(&|_| true))?;
            consume(plan.all_batches(selection.limit, can_restart))
        })
    }

    /// Writes the selected rows of `inputs` to `output`, in order, and returns their number.
    ///
    /// From TFRecord to TFRecord, the records are copied byte for byte, unless columns are chosen,
    /// pinned or added, feature lists are named, another kind of record is asked for, or a type is given that the filter does not use.
    pub fn convert(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        output: &Output,
    ) -> Result<u64> {
        // A mistake in the output should not wait for inference.
        output.resolve(&self.options.read)?;
        self.convert_table(&self.table(inputs)?, selection, output)
    }

    /// Like [`convert`](Self::convert), for a table that is open already.
    pub fn convert_table(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        output: &Output,
    ) -> Result<u64> {
        let (target, mut selection) = (output.resolve(&self.options.read)?, selection.clone());
        if let Some(column) = &target.extract {
            selection.columns.get_or_insert_with(|| vec![column.clone()]);
        }
        self.with_table(table, &selection, |table, can_restart| {
            let mut target = target.clone();
            target.options.payloads =
                target.format == Format::TfRecord && self.can_copy(table, &selection, &output.options)?;
            if !target.encodes_records() {
                self.opener.check_types(table)?;
            }
            if target.format != Format::TfRecord
                && !table.content.is_tfrecord()
                && table.options.record != RecordKind::Auto
            {
                self.monitor().note(
                    "`--record` does not apply: neither the input nor the output is TFRecord".to_owned(),
                );
            }
            match target.shape {
                Shape::Folder if target.extract.is_none() => {
                    self.convert_each_file(table, &selection, &target)
                }
                _ => self.convert_together(table, &selection, &target, can_restart),
            }
        })
    }

    /// Writes the rows of `reader` to `output`, in order, and returns their number.
    pub fn write(&self, reader: impl RecordBatchReader, output: &Output) -> Result<u64> {
        let (target, schema) = (output.resolve(&self.options.read)?, reader.schema());
        let batches = Box::new(reader.map(|batch| self.monitor().check_cancelled().and(Ok(batch?))));
        let batches = Batches { schema, batches, can_restart: &Cell::new(false) };
        target.write_all(batches, None, &Inputs::default(), &self.opener)
    }

    /// Whether TFRecord output can have the bytes of the table's records.
    fn can_copy(&self, table: &Arc<Table>, selection: &Selection, wanted: &WriteOptions) -> Result<bool> {
        let read = &table.options;
        let keeps_records =
            table.content.record_kind().is_some_and(|kind| [RecordKind::Auto, kind].contains(&wanted.record))
                && (selection.columns.is_none() && read.schema.is_none() && !read.provenance)
                && (wanted.feature_lists.is_empty() && wanted.types.is_empty());
        if !keeps_records || read.types.is_empty() {
            return Ok(keeps_records);
        }
        // A type that the filter has no use for can only be meant for the output.
        let filtered = Plan::features_in_filter(self, table, selection)?;
        Ok(read.types.keys().all(|feature| filtered.contains(feature)))
    }

    fn with_table<T>(
        &self,
        table: &TfRecordTable,
        selection: &Selection,
        mut attempt: impl FnMut(&Arc<Table>, &Cell<bool>) -> Result<T>,
    ) -> Result<T> {
        *crate::lock(&self.latest_inputs) = Inputs::of(&table.0.files, &table.0.options);
        let table = std::cell::RefCell::new(self.adopt(table));
        self.with_fresh_starts(
            selection.filter.as_deref().unwrap_or_default(),
            |can_restart| attempt(&table.borrow(), can_restart),
            |pick| self.widen_if(&mut table.borrow_mut(), pick),
        )
    }

    fn convert_together(
        &self,
        table: &Arc<Table>,
        selection: &Selection,
        target: &Target,
        can_restart: &Cell<bool>,
    ) -> Result<u64> {
        let by_default =
            if target.options.payloads { ByDefault::Payloads } else { ByDefault::Columns(&|_| true) };
        let plan = Plan::new(self, table, selection, by_default)?;
        let keys: Vec<_> =
            table.partitions.schema_ref().fields().iter().map(|key| key.name().as_str()).collect();
        if target.options.payloads && !keys.is_empty() {
            self.monitor().note(format!(
                "the records are copied as they are, without what their paths say ({}); a folder as the output \
                 keeps that, and a TFDS folder's metadata too",
                keys.join(", ")
            ));
        }
        if target.options.payloads
            && let Content::Events(events) = &table.content
            && events.span_several_runs(&plan.files)
        {
            let warning = "the events of several runs are copied into what reads as one run; a folder as the output keeps them apart";
            self.monitor().warn(warning.to_owned());
        }
        let target = &target.for_rows(&plan.schema, [table], self.monitor());
        let inputs = Inputs::of(&table.files, &table.options);
        let schema_file = self.stage_copied_schema(table, target, &inputs)?;
        target.write_all(plan.all_batches(selection.limit, can_restart), schema_file, &inputs, &self.opener)
    }

    /// Records that are copied keep the schema that they were read with.
    fn stage_copied_schema(
        &self,
        table: &Table,
        target: &Target,
        inputs: &Inputs,
    ) -> Result<Option<Staging>> {
        match target.options.payloads {
            true => target.stage_schema(&table.describe(), inputs, self.monitor()),
            false => Ok(None),
        }
    }

    fn convert_each_file(&self, table: &Arc<Table>, selection: &Selection, target: &Target) -> Result<u64> {
        // The new folders say what the old ones said. Readers refuse a key that is in the files too.
        let in_every_path = |key: usize| {
            let (name, values) =
                (table.partitions.schema_ref().field(key).name(), table.partitions.column(key));
            let has_key =
                |file: usize| partition_pairs(&table.files[file].relative).any(|(key, _)| key == *name);
            (0..table.files.len()).all(|file| values.is_null(file) || has_key(file))
        };
        let is_written =
            |column| !matches!(table.origin(column), Origin::Partition(key) if in_every_path(key));
        let by_default =
            if target.options.payloads { ByDefault::Payloads } else { ByDefault::Columns(&is_written) };
        let (plan, monitor) = (Plan::new(self, table, selection, by_default)?, self.monitor());
        let target = &target.for_rows(&plan.schema, [table], monitor);
        let inputs = Inputs::of(&table.files, &table.options);
        let schema_file = self.stage_copied_schema(table, target, &inputs)?;
        let schema_file = schema_file.or(target.prepare(&plan.schema, &inputs, &self.opener)?);

        let tfds = table
            .content
            .records()
            .and_then(|records| records.tfds.as_ref())
            .filter(|_| target.options.payloads);
        if tfds.is_some() && target.options.compression.is_some_and(|codec| codec != Codec::None) {
            let error = Error::usage("TensorFlow Datasets reads no compressed shards");
            return Err(error.with_hint("`--record example` copies the records without making a TFDS folder"));
        }
        let subset = tfds.map(|folder| Subset::new(folder, &plan.files, monitor)).transpose()?;
        let names = match &subset {
            Some(subset) => subset.shards.clone(),
            None => target
                .names_beside(&plan.files.iter().map(|&file| &*table.files[file]).collect::<Vec<_>>())?,
        };
        let expected = match (&subset, selection.limit) {
            (Some(subset), _) => subset.all_names(),
            // The limit may be reached in the first file.
            (None, Some(_)) => names.iter().take(1).cloned().collect(),
            (None, None) => names.clone(),
        };
        let mut staging = target.stage_folder(&expected, &inputs, monitor)?;
        staging.marks_success = self.opener.cluster.is_some();

        let (threads, total) =
            (self.opener.threads, total_size(plan.files.iter().map(|&file| &table.files[file])));
        let write = |nth: usize, limit: Option<u64>| {
            let source = &table.files[plan.files[nth]];
            let share = if total == 0 || limit.is_some() { 1.0 } else { source.size as f64 / total as f64 };
            let threads = ((threads as f64 * share).round() as usize).max(1);
            let batches = plan.batches(vec![plan.files[nth]], threads, limit);
            let written = target.write_file((&staging, &names[nth]), &plan.schema, batches, (threads, 0));
            written.map_err(|error| error.in_file(source.name()))
        };
        let written = match (plan.cluster(), selection.limit) {
            (Some(cluster), _) => distributed::write_files(cluster, &plan, target, (&staging, &names))?,
            // A TFDS split needs all the shards that its names count.
            (None, Some(limit)) => write_up_to(limit, &plan, subset.is_some(), write)?,
            (None, None) => {
                parallel::map(&(0..names.len()).collect::<Vec<_>>(), threads, |&nth| write(nth, None))?
            }
        };
        subset.map(|subset| subset.finish(&staging, &written, monitor)).transpose()?;
        commit([staging].into_iter().chain(schema_file).collect())?;
        Ok(sum_up(&written, monitor))
    }
}

fn write_up_to(
    limit: u64,
    plan: &Plan<'_>,
    writes_empty_files: bool,
    write: impl Fn(usize, Option<u64>) -> Result<Written>,
) -> Result<Vec<Written>> {
    let (mut written, rows_left) = (Vec::new(), || limit - plan.selected_rows());
    while written.len() < plan.files.len() && (rows_left() > 0 || written.is_empty() || writes_empty_files) {
        written.push(write(written.len(), Some(rows_left()))?);
    }
    Ok(written)
}
