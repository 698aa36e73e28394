//! Reads and converts inputs, with their rows in order.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use tfarrow_bridge::{Codec, Format, RecordKind, WriteOptions};

use super::tfds_subset::Subset;
use crate::find::partition_pairs;
use crate::scan::{ByDefault, Plan};
use crate::session::to_paths;
use crate::sink::{Encoding, Inputs, Shape, Staging, Target, commit, sum_up};
use crate::store::total_size;
use crate::table::{Origin, Table};
use crate::tasks::Client;
use crate::{Batches, Error, Output, Result, Selection, Session, Shard, lock, parallel};

impl Session {
    /// Hands the selected rows of `inputs` to `consume`, in file and record order. See [`Batches`]
    /// for when that happens twice.
    pub fn read<T>(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = self.opener.open_for(selection.glance(), &to_paths(inputs), &self.options)?;
        self.read_table(&table, selection, consume)
    }

    /// Like [`read`](Self::read), for a table that is open already. It keeps its own reading options.
    pub fn read_table<T>(
        &self,
        table: &Table,
        selection: &Selection,
        mut consume: impl FnMut(Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        self.opener.check_types(table)?;
        self.with_table(table, selection, |table, can_restart| {
            let plan = self.plan(table, selection, ByDefault::Columns(&|_| true))?;
            consume(self.batches_of(&plan, can_restart))
        })
    }

    /// Writes the selected rows of `inputs` to `output`, in order, and returns their number.
    ///
    /// From TFRecord to TFRecord, the records are copied byte for byte, unless columns are chosen,
    /// pinned or added, feature lists are named, another kind of record is asked for, or a type is given
    /// that the filter does not use.
    pub fn convert(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        selection: &Selection,
        output: &Output,
    ) -> Result<u64> {
        // A mistake in the output should not wait for inference.
        let is_shown = matches!(output.resolve(&self.options)?.shape, Shape::Stdout);
        let glance = selection.glance().filter(|_| is_shown);
        self.convert_table(
            &*self.opener.open_for(glance, &to_paths(inputs), &self.options)?,
            selection,
            output,
        )
    }

    /// Like [`convert`](Self::convert), for a table that is open already.
    pub fn convert_table(&self, table: &Table, selection: &Selection, output: &Output) -> Result<u64> {
        let (target, mut selection) = (output.resolve(&self.options)?, selection.clone());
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
                && table.source.record_kind().is_none()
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
        let (target, schema) = (output.resolve(&self.options)?, reader.schema());
        let batches = reader.map(|batch| self.monitor().check_cancelled().and(Ok(batch?)));
        target.write_all(Batches::new(schema, batches, &Cell::new(false)), &Inputs::default(), &self.opener)
    }

    fn plan<'a>(
        &self,
        table: &'a Arc<Table>,
        selection: &'a Selection,
        by_default: ByDefault<'_>,
    ) -> Result<Plan<'a>> {
        Plan::new(table, selection, self.filter_of(selection, table)?, by_default)
    }

    /// The session's cluster, unless `plan` is work for one process.
    fn cluster_for(&self, plan: &Plan<'_>) -> Option<&Client> {
        let cluster = self.cluster.as_ref()?;
        if !plan.table.can_travel() {
            self.monitor().note("the cluster is not used: only this process can read the input".to_owned());
            return None;
        }
        Some(cluster).filter(|_| plan.selection.limit.is_none() && plan.selection.shard == Shard::default())
    }

    fn batches_of<'a>(&'a self, plan: &'a Plan<'_>, can_restart: &'a Cell<bool>) -> Batches<'a> {
        let schema = Arc::clone(plan.scan.schema());
        match self.cluster_for(plan) {
            Some(cluster) => Batches::new(schema, cluster.select(plan), can_restart),
            None => {
                Batches::new(schema, plan.scan.batches(plan.files.clone(), self.opener.threads), can_restart)
            }
        }
    }

    /// Whether TFRecord output can have the bytes of the table's records.
    fn can_copy(&self, table: &Arc<Table>, selection: &Selection, wanted: &WriteOptions) -> Result<bool> {
        let read = &table.options;
        let keeps_records =
            table.source.record_kind().is_some_and(|kind| [RecordKind::Auto, kind].contains(&wanted.record))
                && (selection.columns.is_none() && read.schema.is_none() && !read.provenance)
                && (wanted.feature_lists.is_empty() && wanted.types.is_empty());
        if !keeps_records || read.types.is_empty() {
            return Ok(keeps_records);
        }
        // A type that the filter has no use for can only be meant for the output.
        let Some(filter) = self.filter_of(selection, table)? else { return Ok(false) };
        let mut filtered = HashSet::new();
        for column in filter.columns().iter().filter_map(|name| table.source.schema().index_of(name).ok()) {
            let mut column = table.source.describe(column);
            let members = std::mem::take(&mut column.columns).into_iter();
            let reached = members.filter(|member| filter.members().contains(&member.name));
            filtered.extend(reached.chain([column]).map(|read| read.feature.unwrap_or(read.name)));
        }
        Ok(read.types.keys().all(|feature| filtered.contains(feature)))
    }

    fn with_table<T>(
        &self,
        table: &Table,
        selection: &Selection,
        mut attempt: impl FnMut(&Arc<Table>, &Cell<bool>) -> Result<T>,
    ) -> Result<T> {
        *lock(&self.latest_inputs) = Inputs::of_table(table);
        let table = RefCell::new(self.opener.adopt(table));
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
        let plan = self.plan(table, selection, by_default)?;
        let keys: Vec<_> =
            table.partitions.schema_ref().fields().iter().map(|key| key.name().as_str()).collect();
        if target.options.payloads && !keys.is_empty() {
            self.monitor().note(format!(
                "the records are copied as they are, without what their paths say ({}); a folder as the output \
                 keeps that, and a TFDS folder's metadata too",
                keys.join(", ")
            ));
        }
        let run_of = |file: usize| table.source.run_of(file).map(|run| run[0]);
        if target.options.payloads && plan.files.windows(2).any(|pair| run_of(pair[0]) != run_of(pair[1])) {
            let warning = "the events of several runs are copied into what reads as one run; a folder as the output keeps them apart";
            self.monitor().warn(warning.to_owned());
        }
        let target = &target.for_rows(plan.scan.schema(), [table], self.monitor());
        let inputs = Inputs::of_table(table);
        let schema_file = self.stage_copied_schema(table, target, &inputs)?;
        target.write_with_schema(self.batches_of(&plan, can_restart), schema_file, &inputs, &self.opener)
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
        let (plan, monitor) = (self.plan(table, selection, by_default)?, self.monitor());
        let target = &target.for_rows(plan.scan.schema(), [table], monitor);
        let inputs = Inputs::of_table(table);
        let schema_file = self.stage_copied_schema(table, target, &inputs)?;
        let schema_file = schema_file.or(target.prepare(plan.scan.schema(), &inputs, &self.opener)?);

        let tfds =
            table.records().and_then(|records| records.tfds.as_ref()).filter(|_| target.options.payloads);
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
        staging.marks_success = self.cluster.is_some();

        let (threads, total) =
            (target.threads(&self.opener), total_size(plan.files.iter().map(|&file| &table.files[file])));
        let write = |nth: usize| {
            let source = &table.files[plan.files[nth]];
            let threads = if selection.limit.is_some() {
                threads
            } else {
                parallel::thread_share(threads, source.size, total)
            };
            let batches = plan.scan.batches(vec![plan.files[nth]], threads);
            let encoding = Encoding { schema: plan.scan.schema(), threads, first_row: 0 };
            target
                .write_file(&staging, &names[nth], batches, encoding)
                .map_err(|error| error.in_file(source.name()))
        };
        let written = match (self.cluster_for(&plan), selection.limit) {
            (Some(cluster), _) => cluster.write_files(&plan, target, &staging, &names)?,
            (None, Some(_)) => {
                // A TFDS split needs all the shards that its names count.
                let is_needed = |nth: &usize| *nth == 0 || !plan.scan.is_done() || subset.is_some();
                (0..names.len()).take_while(is_needed).map(write).collect::<Result<_>>()?
            }
            (None, None) => parallel::map(&(0..names.len()).collect::<Vec<_>>(), threads, |&nth| write(nth))?,
        };
        if let Some(subset) = subset {
            subset.finish(&staging, &written, monitor)?;
        }
        commit([staging].into_iter().chain(schema_file).collect())?;
        Ok(sum_up(&written, monitor))
    }
}
