//! Makes tables, with what all the tables of one session share.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatchReader;

use super::{FileSplits, Table};
use crate::budget::Budget;
use crate::find::{Finder, Found};
use crate::source::{self, Observer, Opened, Opening};
use crate::{Error, Monitor, ReadOptions, Result, lock, suggest};

/// About what a thread holds while it reads: the stored bytes, a batch in the making, and one that is handed on.
const THREAD_BYTES: u64 = 8 << 20;

/// Opens the tables of one session.
#[derive(Debug)]
pub struct Opener {
    pub(crate) finder: Finder,
    /// Where its tables report to.
    pub monitor: Monitor,
    /// How many threads work may use.
    pub threads: usize,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    can_restart: bool,
    /// The features that some table has given their declared type.
    typed: Mutex<HashSet<String>>,
}

impl Opener {
    /// `can_restart` says whether whoever runs the scans starts again when a sample was wrong.
    pub fn new(threads: usize, memory_limit: Option<u64>, can_restart: bool) -> Self {
        let budget = Budget(memory_limit);
        let monitor = Monitor::within(budget);
        let threads = budget.threads(threads, THREAD_BYTES);
        Self {
            finder: Default::default(),
            monitor,
            threads,
            observer: None,
            can_restart,
            typed: Default::default(),
        }
    }

    pub(crate) fn opening<'a>(&'a self, options: &'a ReadOptions) -> Opening<'a> {
        let Self { monitor, threads, can_restart, observer, .. } = self;
        Opening {
            options,
            monitor,
            threads: *threads,
            can_restart: *can_restart,
            observer: observer.as_deref(),
            glance: None,
        }
    }

    /// Finds the files of `inputs`, and infers their schema.
    pub fn open(&self, inputs: &[PathBuf], options: &ReadOptions) -> Result<Arc<Table>> {
        self.open_for(None, inputs, options)
    }

    /// Like [`open`](Self::open). With a `glance`, only that many rows will be shown.
    pub(crate) fn open_for(
        &self,
        glance: Option<u64>,
        inputs: &[PathBuf],
        options: &ReadOptions,
    ) -> Result<Arc<Table>> {
        let (opened, root) =
            source::open(inputs, &self.finder, &Opening { glance, ..self.opening(options) })?;
        self.table(opened, root, inputs, options).inspect(|table| self.note_types(table))
    }

    /// Like [`open`](Self::open), for files that have been found already.
    pub(crate) fn open_found(&self, found: Found, options: &ReadOptions) -> Result<Arc<Table>> {
        let declared = source::load_declarations(options, &self.monitor)?;
        let (opened, root) = source::open_found(found, declared, &self.opening(options))?;
        self.table(opened, root, &[], options).inspect(|table| self.note_types(table))
    }

    /// The same files, with a schema from all their records.
    pub fn widen(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        match table.source.widen(&table.files, &self.opening(&table.options))? {
            Some(wider) => self.table(wider, table.root.clone(), &table.inputs, &table.options),
            None => Ok(Arc::clone(table)),
        }
    }

    /// A table of the rows of `reader`, which can be read once.
    pub(crate) fn open_stream(&self, reader: Box<dyn RecordBatchReader + Send>) -> Result<Arc<Table>> {
        self.table(source::stream::open(reader), PathBuf::new(), &[], &ReadOptions::default())
    }

    /// `table`, reporting to this opener's monitor. It uses what has been cached since it was opened.
    pub fn adopt(&self, table: &Table) -> Arc<Table> {
        self.note_types(table);
        Arc::new(Table { monitor: self.monitor.clone(), ..table.with_new_entries() })
    }

    fn table(
        &self,
        opened: Opened,
        root: PathBuf,
        inputs: &[PathBuf],
        options: &ReadOptions,
    ) -> Result<Arc<Table>> {
        // An Ignite cache has a note of its own.
        if options.provenance && !opened.source.is_of_records() && opened.source.has_files() {
            let note = "`--provenance` adds no columns here: it applies only to files of records";
            self.monitor.note(note.to_owned());
        }
        let mut partitions = opened.source.partitions(&opened.files, &root);
        let splits = FileSplits::add_to(&mut partitions, &opened, &root, options);
        let table = Table {
            splits,
            inputs: inputs.into(),
            ..Table::new(opened, root, partitions, options, &self.monitor)?
        };
        // Finding the files has made the choice, or else the table's plan will.
        let can_choose = !table.splits.names.is_empty() || table.splits_chosen_by_column().is_some();
        if !can_choose {
            table.splits.hints.check_choice(options)?;
        }
        Ok(Arc::new(table))
    }

    fn note_types(&self, table: &Table) {
        lock(&self.typed)
            .extend(table.options.types.keys().filter(|name| table.source.has_typed(name)).cloned());
    }

    pub(crate) fn has_typed(&self, name: &str) -> bool {
        lock(&self.typed).contains(name)
    }

    /// The error for a type that is given for a column which is no feature, or whose source has a `reason`.
    pub(crate) fn refuse_type(column: &str, reason: Option<&str>) -> Error {
        let otherwise =
            "a type is for what the files hold, under its name there; `--set` or SQL can cast this";
        Error::query(format!("a type is given for {column:?}, and that column takes none"))
            .with_hint(reason.unwrap_or(otherwise))
    }

    /// Refuses a type for a feature that no table has had. One set of options serves all the tables
    /// of a query, so this waits until they are all open.
    pub fn check_types(&self, table: &Table) -> Result<()> {
        let is_unused = |name: &&String| !self.has_typed(name) && !table.source.has_typed(name);
        let Some(feature) = table.options.types.keys().find(is_unused) else { return Ok(()) };
        // With no record there is no value to get wrong.
        if table.records().is_some() && table.source.sampled().rows == 0 {
            return Ok(());
        }
        if table.schema.index_of(feature).is_ok() {
            return Err(Self::refuse_type(feature, table.source.why_no_types()));
        }
        let hint = match table.source.why_no_types() {
            Some(reason) => reason.to_owned(),
            None if table.is_sampled() => {
                "the schema came from a sample; `--infer all` looks in every record".to_owned()
            }
            None => suggest::column(feature, &table.column_names(), ""),
        };
        Err(Error::query(format!("a type is given for {feature:?}, and there is no such feature or column"))
            .with_hint(hint))
    }
}
