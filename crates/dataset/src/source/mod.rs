//! What a table's rows come from. Each kind of input is one module behind the trait [`Source`].

mod columnar;
mod fetch;
mod filter;
mod first_rows;
mod ignite;
mod inputs;
mod logs;
mod reader;
mod record_files;
mod records;
mod shard;
mod stream;
mod table;
mod text;
mod untrusted;
mod whole_files;

use std::any::Any;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::events::View;
use tfarrow_bridge::{ColumnInfo, Declarations, Format, Members, RecordKind};

pub(crate) use columnar::by_name::{arrange, joint_field, type_name as field_type_name};
pub use columnar::{FetchedPages, FooterTotals, ParquetFile};
pub(crate) use fetch::{Address, Fetcher};
pub(crate) use filter::not_ruled_out;
pub use filter::{Bounds, Hints, RowFilter};
pub(crate) use first_rows::FirstRows;
pub use inputs::Inputs;
pub(crate) use logs::{hparams, logs_after_changed};
pub use reader::BatchIter;
pub(crate) use reader::{Decoded, Member, Part, ReadEvent, ReadEvents, Reader, Wanted, held_bytes};
pub(crate) use record_files::{CachedScan, Needs, Route};
pub(crate) use record_files::{
    Coverage, Observed, Observer, RecordFiles, SampledRecords, Sampler, load_declarations, tfds,
};
pub(crate) use records::{Extent, OnDamage, Records, Skipped, is_damage};
pub use shard::Shard;
pub(crate) use shard::Share;
pub use stream::StreamColumns;
pub(crate) use table::Origin;
pub use table::{Opener, Table};
pub(crate) use text::as_inferred;
pub use untrusted::quiet_contained_panics;

use crate::find::{Finder, Found, is_ignite_cache, partition_columns};
use crate::store::InputFile;
use crate::{Error, Monitor, ReadOptions, Result};

/// A schema, and the rows of some files. A source that has no files has parts that stand where they would.
/// Files are named by their positions in the table's list.
pub(crate) trait Source: Any + Debug + Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// A word for what the files are, as plans show it.
    fn format(&self) -> &'static str;

    /// What reads `wanted` from any of the files.
    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>>;

    /// What another process makes this source from. `None` if only this one can read it.
    fn recipe(&self) -> Option<SourceRecipe>;

    /// Whether it has a recipe, given that other processes can read its files.
    fn can_travel(&self) -> bool {
        true
    }

    /// What a process that reads `file` needs besides the recipe.
    fn recipe_of_file(&self, _file: usize) -> Option<FileRecipe> {
        None
    }

    /// How many rows the schema is from.
    fn sampled(&self) -> Sampled {
        Sampled { rows: 0, is_complete: true, can_change: false }
    }

    /// The same rows, with a schema from all of them. `None` if that cannot differ.
    fn widen(&self, _files: &[Arc<InputFile>], _opening: &Opening<'_>) -> Result<Option<Opened>> {
        Ok(None)
    }

    /// The same rows, with only `members` in their structs. `None` if that saves nothing.
    fn narrowed(&self, _members: &Members) -> Option<Arc<dyn Source>> {
        None
    }

    /// About how much memory one value of a column takes.
    fn bytes_per_row(&self, _column: usize) -> u64 {
        16
    }

    /// If its files are Parquet, what their footers say of them all.
    fn parquet_totals(&self) -> Option<&FooterTotals> {
        None
    }

    /// The mean size of a stored record, if a file can be read in byte ranges.
    fn record_size(&self) -> Option<u64> {
        None
    }

    /// Whether its reader needs every byte of `file`, whatever columns are wanted.
    fn reads_all_of(&self, _file: &InputFile) -> bool {
        true
    }

    /// The files besides the table's own that its rows have values from.
    fn metadata_files(&self) -> &[Arc<InputFile>] {
        &[]
    }

    /// CSV or JSON Lines, if the rows are from text.
    fn text_format(&self) -> Option<Format> {
        None
    }

    /// `None` if the rows are not records.
    fn record_kind(&self) -> Option<RecordKind> {
        None
    }

    /// Whether each row is from a record, whose position its reader can give.
    fn is_of_records(&self) -> bool {
        self.record_kind().is_some()
    }

    fn describe(&self, column: usize) -> ColumnInfo {
        ColumnInfo::new(self.schema().field(column), "column")
    }

    /// Whether a type that was declared for `name` has found that feature or column.
    fn has_typed(&self, _name: &str) -> bool {
        false
    }

    /// If no type can be declared for this source, what to tell a user who has tried.
    fn why_no_types(&self) -> Option<&'static str> {
        None
    }

    /// Columns that are added to the source's own, each with a value for each file.
    fn partitions(&self, files: &[Arc<InputFile>], root: &Path) -> Vec<(String, ArrayRef)> {
        folder_keys(files, root)
    }

    /// Those of its own columns that have one value for each file, with a row for each file.
    fn per_file(&self) -> Option<&RecordBatch> {
        None
    }

    /// Whether its reader has a use for a [hint](crate::source::Hints) about these columns.
    fn takes_hint(&self, _columns: &[String]) -> bool {
        false
    }

    /// The files whose content the rows of `file` depend on, itself too, in the order in which they are read.
    fn run_of(&self, _file: usize) -> Option<&[usize]> {
        None
    }

    /// Whether a file that is added can change what `column` has for the rows of another.
    fn depends_on_later_files(&self, _column: usize) -> bool {
        false
    }

    /// Whether two reads give the rows in the same order. Only a source of files promises that.
    fn has_files(&self) -> bool {
        true
    }
}

/// What a schema was inferred from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sampled {
    pub(crate) rows: u64,
    /// Whether those are all the rows.
    pub(crate) is_complete: bool,
    /// Whether more rows could change the schema.
    pub(crate) can_change: bool,
}

/// What opening a source can draw on.
pub(crate) struct Opening<'a> {
    pub(crate) options: &'a ReadOptions,
    pub(crate) monitor: &'a Monitor,
    pub(crate) threads: usize,
    /// Whether whoever runs the scans starts again when a sample was wrong.
    pub(crate) can_restart: bool,
    pub(crate) observer: Option<&'a dyn Observer>,
    /// How many rows will be shown, if only the first few will.
    pub(crate) glance: Option<u64>,
}

/// A source and its files.
pub(crate) struct Opened {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) files: Vec<Arc<InputFile>>,
}

/// The columns of one file of a table format.
pub(crate) fn schema_of(file: InputFile, format: Format, monitor: &Monitor) -> Result<SchemaRef> {
    open_tables(format, &[Arc::new(file)], &ReadOptions::default(), monitor)
        .map(|own| Arc::clone(own.schema()))
}

fn open_tables(
    format: Format,
    files: &[Arc<InputFile>],
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<Arc<dyn Source>> {
    Ok(match format {
        Format::Csv | Format::JsonLines => Arc::new(text::TextFiles::open(format, files, options, monitor)?),
        _ => Arc::new(columnar::ColumnarFiles::open(format, files, monitor)?),
    })
}

/// The source that `inputs` name, and the folder that they are all in.
fn open(inputs: &[PathBuf], finder: &Finder, opening: &Opening<'_>) -> Result<(Opened, PathBuf)> {
    if inputs.iter().any(|input| is_ignite_cache(input)) {
        return Ok((ignite::open(inputs, opening)?, PathBuf::new()));
    }
    let Opening { options, monitor, .. } = *opening;
    if options.blobs {
        return Ok((whole_files::open_blobs(inputs, opening)?, PathBuf::new()));
    }
    let declared = load_declarations(options, monitor)?;
    let found = finder.find_outside(None, inputs, options, monitor)?;
    found.report_missing(monitor)?;
    open_found(found, declared, opening)
}

fn open_found(found: Found, declared: Declarations, opening: &Opening<'_>) -> Result<(Opened, PathBuf)> {
    let Opening { options, monitor, .. } = *opening;
    if options.record == RecordKind::Event {
        found.refuse_other_format()?;
    }
    if let Some(folder) = &found.media {
        let opened = whole_files::open_folder(folder, found.files, &found.root, opening)?;
        refuse_skipping_by_rules(opened.source.schema(), &declared, options)?;
        return Ok((opened, found.root));
    }
    if let Some(format) = found.format.filter(|_| options.schema.is_some() || options.message.is_some()) {
        monitor
            .note(format!("a schema or a message does not change how {} files are read", format.extension()));
    }
    let source: Arc<dyn Source> = match (found.format, options.events) {
        (Some(format), _) => {
            let source = open_tables(format, &found.files, options, monitor)?;
            refuse_skipping_by_rules(source.schema(), &declared, options)?;
            source
        }
        (None, Some(view)) => Arc::new(logs::Logs::new(view, &found.files, &found.root)?),
        (None, None) => record_files::open(&found, declared, opening)?,
    };
    let Found { files, root, .. } = found;
    Ok((Opened { source, files }, root))
}

/// Only the reader of records applies rules, so the rows of another table that break them would stay.
fn refuse_skipping_by_rules(
    schema: &SchemaRef,
    declared: &Declarations,
    options: &ReadOptions,
) -> Result<()> {
    let has_rules = |name: &&String| options.skips_mismatches() && declared.has_rules_for(name);
    let Some(name) = schema.fields().iter().map(|field| field.name()).find(has_rules) else { return Ok(()) };
    let message =
        format!("only records can be skipped for a schema's rules, and a table has the column {name:?}");
    Err(Error::usage(message)
        .with_hint("`check` lists the rows that break them, and `--where` leaves rows out"))
}

/// A source on its way to another process.
#[derive(Serialize, Deserialize)]
pub(crate) enum SourceRecipe {
    Records(Box<record_files::RecordsRecipe>),
    Logs(View),
    Text(text::Inferred),
    Columnar(columnar::ColumnarFiles),
    WholeFiles(whole_files::Columns),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FileRecipe {
    Csv(text::Dialect),
    Bundle(whole_files::BundleRows),
}

impl FileRecipe {
    fn dialect(self) -> Option<text::Dialect> {
        if let Self::Csv(dialect) = self { Some(dialect) } else { None }
    }

    fn bundle_rows(self) -> Option<whole_files::BundleRows> {
        if let Self::Bundle(rows) = self { Some(rows) } else { None }
    }
}

impl SourceRecipe {
    /// The source, as if `files` were all that it has. No record is read.
    pub(crate) fn make(
        self,
        files: &[Arc<InputFile>],
        of_files: Vec<FileRecipe>,
        root: &Path,
        options: &ReadOptions,
    ) -> Result<Arc<dyn Source>> {
        Ok(match self {
            Self::Records(recipe) => Arc::new(RecordFiles::from_recipe(*recipe, options)?),
            Self::Logs(view) => Arc::new(logs::Logs::new(view, files, root)?),
            Self::Text(inferred) => {
                let dialects = of_files.into_iter().filter_map(FileRecipe::dialect).collect();
                Arc::new(text::TextFiles::new(inferred, dialects, &options.types)?)
            }
            Self::Columnar(source) => Arc::new(source),
            Self::WholeFiles(columns) => {
                let rows: Vec<_> = of_files.into_iter().filter_map(FileRecipe::bundle_rows).collect();
                Arc::new(whole_files::WholeFiles::from_recipe(columns, &rows, files)?)
            }
        })
    }
}

/// The `key=value` folders below `root`.
pub(crate) fn folder_keys(files: &[Arc<InputFile>], root: &Path) -> Vec<(String, ArrayRef)> {
    let below_root: Vec<_> =
        files.iter().map(|file| file.path.strip_prefix(root).unwrap_or(&file.path)).collect();
    partition_columns(&below_root)
}
