//! A source with the columns that its paths add.

mod open;
mod splits;

use std::any::Any;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use tfarrow_bridge::{Format, Members};

pub use open::Opener;

use self::splits::FileSplits;
use crate::cache::Entry;
use crate::error::Cure;
use crate::source::{FooterTotals, Hints, not_ruled_out};
use crate::source::{Opened, RecordFiles, Source};
use crate::store::{FileIdentity, InputFile, Prefetch, is_small};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result};

/// Files whose schema is known.
#[derive(Debug, Clone)]
pub struct Table {
    pub(crate) id: u64,
    pub(crate) files: Arc<[Arc<InputFile>]>,
    pub(crate) source: Arc<dyn Source>,
    /// The source's columns, then provenance, then partitions.
    pub(crate) schema: SchemaRef,
    /// A row for each file, and a column for each key of the `key=value` folders and for the splits.
    pub(crate) partitions: RecordBatch,
    pub(crate) splits: FileSplits,
    pub(crate) options: ReadOptions,
    pub(crate) monitor: Monitor,
    /// The folder that all the inputs are in.
    pub(crate) root: PathBuf,
    /// The paths as they were given, for titles. It is empty if they are not known.
    pub(crate) inputs: Arc<[PathBuf]>,
}

/// Where a column's values come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Source,
    File,
    Record,
    Offset,
    Partition(usize),
}

impl Table {
    /// Each of `partitions` has a value for each file.
    pub(crate) fn new(
        Opened { source, files }: Opened,
        root: PathBuf,
        partitions: Vec<(String, ArrayRef)>,
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut fields = source.schema().fields().to_vec();
        let mut taken: HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
        let mut add = |mut name: String, data_type: &DataType| {
            // The data's own names are never changed.
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            fields.push(Arc::new(Field::new(name, data_type.clone(), true)));
        };
        if options.provenance && source.is_of_records() {
            add("_file".into(), &DataType::LargeUtf8);
            add("_record".into(), &DataType::Int64);
            add("_offset".into(), &DataType::Int64);
        }
        let (keys, values): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
        keys.into_iter().zip(&values).for_each(|(key, values)| add(key, values.data_type()));
        let partition_schema = Schema::new(Fields::from(&fields[fields.len() - values.len()..]));
        let rows = RecordBatchOptions::new().with_row_count(Some(files.len()));
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            partitions: RecordBatch::try_new_with_options(Arc::new(partition_schema), values, &rows)?,
            schema: Arc::new(Schema::new(fields)),
            splits: FileSplits::default(),
            files: files.into(),
            source,
            options: options.clone(),
            monitor: monitor.clone(),
            root,
            inputs: Arc::default(),
        })
    }

    pub(crate) fn origin(&self, column: usize) -> Origin {
        let first_partition = self.schema.fields().len() - self.partitions.num_columns();
        match column.checked_sub(self.source.schema().fields().len()) {
            None => Origin::Source,
            Some(_) if column >= first_partition => Origin::Partition(column - first_partition),
            Some(0) => Origin::File,
            Some(1) => Origin::Record,
            Some(_) => Origin::Offset,
        }
    }

    pub(crate) fn column_names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Its files, with their members in the place of bundles.
    pub(crate) fn stored_files(&self) -> impl Iterator<Item = &InputFile> {
        self.files.iter().flat_map(|file| file.stored())
    }

    /// Whether each row is from a file of its own, so that its files are bundles.
    pub(crate) fn has_bundles(&self) -> bool {
        self.files.first().is_some_and(|file| file.is_bundle())
    }

    /// The columns that are text only because not all their values look like numbers: CSV's, and those of folders.
    pub(crate) fn inferred_text(&self) -> Vec<String> {
        let is_csv = self.source.text_format() == Some(Format::Csv);
        let is_inferred = |&(column, field): &(usize, &FieldRef)| match self.origin(column) {
            Origin::Source => is_csv && !self.source.has_typed(field.name()),
            Origin::Partition(_) => true,
            Origin::File | Origin::Record | Origin::Offset => false,
        };
        let text = self.schema.fields().iter().enumerate().filter(|(_, field)| field.data_type().is_string());
        text.filter(is_inferred).map(|(_, field)| field.name().clone()).collect()
    }

    /// For what only files of records can do.
    pub(crate) fn records(&self) -> Option<&RecordFiles> {
        (&*self.source as &dyn Any).downcast_ref()
    }

    /// What the column cache has of one of its files.
    pub(crate) fn entry(&self, file: usize) -> Option<&Arc<Entry>> {
        self.records()?.entries(&self.files, &self.options, &self.monitor).current(file, &self.files[file])
    }

    /// This table, ready to find the entries that the column cache has gained since it last looked.
    pub(crate) fn with_new_entries(&self) -> Self {
        match self.records().and_then(RecordFiles::looking_again) {
            Some(source) => Self { source: Arc::new(source), ..self.clone() },
            None => self.clone(),
        }
    }

    /// Whether a second read would give the same rows in the same order.
    pub(crate) fn can_be_read_twice(&self) -> bool {
        self.source.has_files() && !self.files.iter().any(|file| file.is_pipe())
    }

    pub(crate) fn can_widen(&self) -> bool {
        self.is_sampled() && self.files.iter().all(|file| file.can_be_read_again())
    }

    /// If `error` is that a row contradicts the schema, says that this table's must be inferred again.
    pub(crate) fn blame_sample(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Contradiction {
            return error;
        }
        let error = error.with_cure(Cure::Table(self.id));
        if self.is_sampled() || !self.source.has_files() {
            error
        } else {
            error.with_hint("the file has changed since its schema was inferred")
        }
    }

    /// The columns that have one value for each file.
    fn per_file(&self) -> &RecordBatch {
        self.source.per_file().unwrap_or(&self.partitions)
    }
}

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
impl Table {
    /// What fetches `files` ahead of a scan that reads them in about this order.
    pub fn prefetch(&self, files: &[usize]) -> Prefetch {
        let jobs = files.iter().map(|&file| (file, &self.files[file], 0..u64::MAX));
        Prefetch::new(jobs.filter(|(_, file, _)| self.source.reads_all_of(file)), &self.monitor)
    }

    pub fn file_count(&self) -> usize {
        self.stored_files().count()
    }

    pub fn identities(&self) -> Vec<FileIdentity> {
        let metadata = self.source.metadata_files().iter().map(|file| &**file);
        self.stored_files().chain(metadata).map(InputFile::identity).collect()
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn options(&self) -> &ReadOptions {
        &self.options
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn format(&self) -> &'static str {
        self.source.format()
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// If its files are Parquet, what their footers say of them all.
    pub fn parquet_totals(&self) -> Option<&FooterTotals> {
        self.source.parquet_totals()
    }

    /// Whether other processes can read it.
    pub fn can_travel(&self) -> bool {
        self.source.can_travel() && self.files.iter().all(|file| file.can_travel())
    }

    /// About how much memory a row of these columns takes.
    pub fn bytes_per_row(&self, columns: &[usize]) -> u64 {
        let bytes = |&column: &usize| match self.origin(column) {
            Origin::Source => self.source.bytes_per_row(column),
            _ => 16,
        };
        columns.iter().map(bytes).sum()
    }

    /// Whether the schema is from a sample, so that more records could change it.
    pub fn is_sampled(&self) -> bool {
        self.source.sampled().can_change
    }

    /// Whether all records can be read on the mere suspicion that the sample missed something.
    pub fn is_cheap_to_widen(&self) -> bool {
        self.is_sampled() && self.source.has_files() && is_small(&self.files)
    }

    /// Whether it has structs that could be [narrowed](Self::narrowed).
    pub fn can_narrow(&self) -> bool {
        let is_struct = |field: &&Field| matches!(field.data_type(), DataType::Struct(_));
        // Which records are skipped must not depend on the members that are decoded.
        self.records().is_some()
            && !self.options.skips_records()
            && self.schema.flattened_fields().iter().any(is_struct)
    }

    /// This table with only `members` in its structs, if that leaves any out.
    pub fn narrowed(&self, members: &Members) -> Option<Arc<Self>> {
        let source = self.can_narrow().then(|| self.source.narrowed(members))??;
        let own = source.schema().fields();
        let fields: Fields = own.iter().chain(&self.schema.fields()[own.len()..]).cloned().collect();
        Some(Arc::new(Self { schema: Arc::new(Schema::new(fields)), source, ..self.clone() }))
    }

    /// Whether a [hint](Hints) about these columns can save work.
    pub fn takes_hint(&self, columns: &[String]) -> bool {
        let is_per_file = |name: &String| self.per_file().schema_ref().index_of(name).is_ok();
        columns.iter().all(is_per_file) || self.source.takes_hint(columns)
    }

    /// The files that `hints` do not rule out.
    pub fn prune(&self, hints: &Hints) -> Vec<usize> {
        let may_pass = not_ruled_out(hints, self.per_file());
        may_pass.set_indices().collect()
    }
}
