//! The groups of options that several commands share.

use std::fmt;
use std::io::{self, IsTerminal};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, ValueEnum, ValueHint};
use tfarrow_sql::{
    Codec, Format, Output, ReadOption, RowNumbers, Sample, Selection, SessionOptions, Splits, WriteOption,
    parse_size,
};

#[derive(Debug, Args)]
pub(crate) struct Inputs {
    /// Files, folders, globs, name@N, URLs, or - for standard input
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub(crate) paths: Vec<PathBuf>,
}

// The options that choose rows and columns. Every command that gives rows, or reports on them, has the same.
#[derive(Debug, Args)]
#[command(next_help_heading = "Rows and columns")]
pub(crate) struct Choosing {
    /// Only these columns, in this order
    ///
    /// They are names, paths such as steps.reward, or patterns such as 'image/*'.
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Leave out these columns, paths or patterns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Change or add a column with an expression in SQL
    ///
    /// NAME can be a member, such as steps.reward. The option can be repeated.
    #[arg(long, value_name = "NAME = EXPR")]
    set: Vec<String>,
    /// Only rows for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Only the rows with these numbers, such as 7,0-3
    ///
    /// They count from 0, after the filter, and come in the order given.
    #[arg(long, value_name = "NUMBERS", conflicts_with = "sample")]
    rows: Option<RowNumbers>,
    /// Only a uniform sample, taken after the filter
    #[arg(long, value_name = "N|P%")]
    sample: Option<Sample>,
    /// Put the rows in a uniformly random order, however many there are
    #[arg(long)]
    shuffle: bool,
    /// Stop after this many rows
    ///
    /// Without it, head shows 10, or all that --rows or --sample N ask for.
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
}

impl Choosing {
    pub(crate) fn selection(self, reading: &Reading, seed: u64) -> Selection {
        let Self { columns, exclude, set, filter, rows, sample, shuffle, limit } = self;
        let mut selection = reading.selection();
        selection.filter = filter;
        selection.rows = rows;
        selection.sample = sample;
        selection.shuffle = shuffle;
        selection.seed = seed;
        selection.limit = limit;
        selection.set = set;
        selection.columns = columns;
        selection.exclude = exclude;
        selection
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// The kind of the records that are read, and of those that are written
    #[arg(long, value_name = "KIND", value_parser = ["auto", "example", "sequence", "ranking", "event", "raw"])]
    record: Option<String>,
    /// Make every feature a list, even one that never has more than one value
    #[arg(long)]
    lists: bool,
    /// Which records the schema comes from
    ///
    /// By default a sample, and then all if the sample was wrong.
    #[arg(long, value_name = "FROM", value_parser = ["sample", "all"])]
    infer: Option<String>,
    /// Give a feature a type, or choose how it is written
    ///
    /// Such as `uint32`, `uint8[28,28]`, `raw(int16[*])`, `tensor(float64[2,2])` or `proto(MESSAGE)`. The option
    /// can be repeated.
    #[arg(long = "type", value_name = "NAME=TYPE")]
    types: Vec<String>,
    /// Take the columns and their rules from this file
    ///
    /// It is what `tfarrow schema --json` prints, or a TFX schema.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    schema: Option<PathBuf>,
    /// The environment of that TFX schema whose rules apply, such as SERVING
    #[arg(long, value_name = "NAME", requires = "schema")]
    environment: Option<String>,
    /// A .proto file or a descriptor set, for --message or proto(MESSAGE)
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    proto: Vec<PathBuf>,
    /// A folder in which to look for the imports of .proto files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    proto_path: Vec<PathBuf>,
    /// The message that each record is
    #[arg(long, value_name = "NAME", conflicts_with = "record")]
    message: Option<String>,
    /// Read only these splits, such as train
    ///
    /// `all` takes them together.
    #[arg(long, value_name = "A,B")]
    split: Vec<String>,
    /// What to do at a damaged record [default: fail]
    #[arg(long, value_name = "ACTION", value_parser = ["fail", "skip"])]
    on_corrupt: Option<String>,
    /// What to do at a record that breaks --schema or --type [default: fail]
    #[arg(long, value_name = "ACTION", value_parser = ["fail", "skip"])]
    on_mismatch: Option<String>,
    /// Make a row of each item of these lists, side by side, with _row and _index
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    unnest: Vec<String>,
    /// Add the columns _file, _record and _offset to records
    #[arg(long)]
    provenance: bool,
    /// Refuse larger records [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_record_size: Option<u64>,
    /// Read each file from start to end, not in byte ranges on several threads
    #[arg(long)]
    no_split: bool,
    /// Read the files themselves, whatever `tfarrow cache` has kept of them
    #[arg(long)]
    no_cache: bool,
    /// Read inputs with no credentials, and look for none
    #[arg(long)]
    anonymous: bool,
    /// How many cores to use [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The memory to work in, such as 4GiB. Sorts, joins and aggregations spill to disk past it
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
}

impl Reading {
    pub(crate) fn options(&self) -> Result<SessionOptions, tfarrow_sql::Error> {
        let mut options = SessionOptions::default();
        let read = &mut options.read;
        for (name, option) in ReadOption::ALL {
            match option {
                ReadOption::Record => self.record.iter().try_for_each(|word| read.set(name, word))?,
                ReadOption::Lists => read.lists = self.lists,
                ReadOption::Infer => self.infer.iter().try_for_each(|word| read.set(name, word))?,
                ReadOption::Type => self.types.iter().try_for_each(|declared| read.set(name, declared))?,
                ReadOption::Schema => read.schema = self.schema.clone(),
                ReadOption::Environment => read.environment = self.environment.clone(),
                ReadOption::Proto => read.proto = self.proto.clone(),
                ReadOption::ProtoPath => read.proto_path = self.proto_path.clone(),
                ReadOption::Message => read.message = self.message.clone(),
                ReadOption::Split if self.split.is_empty() => {}
                ReadOption::Split => read.set(name, &self.split.join(","))?,
                ReadOption::OnCorrupt => self.on_corrupt.iter().try_for_each(|word| read.set(name, word))?,
                ReadOption::OnMismatch => {
                    self.on_mismatch.iter().try_for_each(|word| read.set(name, word))?
                }
                ReadOption::Provenance => read.provenance = self.provenance,
                ReadOption::MaxRecordSize => {
                    read.max_record_size = self.max_record_size.unwrap_or(read.max_record_size)
                }
                ReadOption::NoSplit => read.no_split = self.no_split,
                ReadOption::NoCache => read.no_cache = self.no_cache,
                ReadOption::Anonymous => read.anonymous = self.anonymous,
            }
        }
        options.threads = self.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
        options.memory_limit = self.memory_limit;
        options.unnest.clone_from(&self.unnest);
        Ok(options)
    }

    /// All the rows, or with `--unnest` all the items.
    pub(crate) fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.unnest.clone_from(&self.unnest);
        selection
    }
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum FormatName {
    /// For reading on a terminal; shortens values
    Table,
    Csv,
    Jsonl,
    /// Arrow IPC: a file, or a stream on standard output
    Arrow,
    Parquet,
    Tfrecord,
    /// Compressed records with random access, for Grain and TFDS
    #[value(name = "array_record", alias = "arrayrecord", alias = "array-record")]
    ArrayRecord,
    /// A folder of Parquet files with a card, for the datasets library and the Hub
    Huggingface,
    /// A folder of records with their description, for TensorFlow Datasets
    Tfds,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum ContainerName {
    /// For as_dataset
    Tfrecord,
    /// For as_data_source
    #[value(name = "array_record", alias = "arrayrecord", alias = "array-record")]
    ArrayRecord,
}

impl From<ContainerName> for Format {
    fn from(name: ContainerName) -> Self {
        match name {
            ContainerName::Tfrecord => Self::TfRecord,
            ContainerName::ArrayRecord => Self::ArrayRecord,
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Writing")]
pub(crate) struct Writing {
    /// The output's format
    ///
    /// By default it follows the extension, and is Parquet for DIR/. sql and head print a table.
    #[arg(long, value_enum)]
    pub(crate) format: Option<FormatName>,
    /// none, zstd, zstd:LEVEL, lz4, snappy, gzip, zlib or brotli [default: zstd for Parquet and ArrayRecord, else none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Codec>,
    /// Replace existing output
    ///
    /// The stale shards of an earlier run are removed too.
    #[arg(long)]
    overwrite: bool,
    /// In CSV, do not put a ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    verbatim_csv: bool,
    /// In records, write these list columns as feature lists. Lists of lists are anyway
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    feature_lists: Vec<String>,
    /// Also save the schema that reads written records back as the original types
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    write_schema: Option<PathBuf>,
    /// Also write NAME.idx for each TFRecord file
    #[arg(long)]
    index: bool,
    /// Write each value of this binary column as a file in the output folder
    #[arg(long, value_name = "COLUMN")]
    extract: Option<String>,
    /// In ArrayRecord, how many records are compressed together [default: 1, for random access]
    #[arg(long, value_name = "N")]
    group_size: Option<NonZeroU32>,
    /// With --format tfds, write the shards in this container alone [default: in both]
    #[arg(long, value_enum)]
    container: Option<ContainerName>,
    /// Deal the rows to folders split=NAME by a hash of their values, such as train=80,test=20
    #[arg(long, value_name = "NAME=PERCENT,...")]
    splits: Option<Splits>,
    /// Split by these columns alone, so that rows which agree in them stay together
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "splits")]
    by: Vec<String>,
    /// Deal the rows to a folder KEY=VALUE for each value of these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// Convert only the inputs that are new or have changed since the last run into DIR/
    #[arg(long)]
    skip_existing: bool,
    /// Decides the sample, the shuffle and the splits
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,
}

/// Where rows go.
pub(crate) enum Destination {
    Terminal,
    /// The terminal, with each row as a list.
    Vertical,
    Output(Box<Output>),
}

/// A mistake in the arguments that clap cannot see.
#[derive(Debug)]
pub(crate) struct UsageError(pub(crate) &'static str);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for UsageError {}

impl Writing {
    /// With no `path`, standard output.
    pub(crate) fn destination(&self, path: Option<PathBuf>) -> Result<Destination, UsageError> {
        let mut output = Output::new(path.unwrap_or_else(|| "-".into()));
        let is_stdout = output.path.as_os_str() == "-";
        let wants_files = self.index
            || self.extract.is_some()
            || self.write_schema.is_some()
            || self.splits.is_some()
            || self.skip_existing
            || !self.partition_by.is_empty();
        output.format = match self.format {
            None | Some(FormatName::Table) if is_stdout && !wants_files => return Ok(Destination::Terminal),
            None => None,
            Some(FormatName::Table) => {
                return Err(UsageError("a table shortens values, so it is not written to files"));
            }
            Some(FormatName::Csv) => Some(Format::Csv),
            Some(FormatName::Jsonl) => Some(Format::JsonLines),
            Some(FormatName::Arrow) => Some(Format::Arrow),
            Some(FormatName::Parquet) => Some(Format::Parquet),
            Some(FormatName::Tfrecord) => Some(Format::TfRecord),
            Some(FormatName::ArrayRecord) => Some(Format::ArrayRecord),
            Some(FormatName::Huggingface) => Some(Format::HuggingFace),
            Some(FormatName::Tfds) => Some(Format::Tfds),
        };
        let is_binary = !matches!(output.format, None | Some(Format::Csv | Format::JsonLines));
        if is_stdout && is_binary && io::stdout().is_terminal() {
            return Err(UsageError("this format is binary; give -o FILE, or pipe it to a program"));
        }
        for option in WriteOption::ALL {
            match option {
                // The format is set above, and the other two are reading options as well.
                WriteOption::Format | WriteOption::Record | WriteOption::Type => {}
                WriteOption::Compression => output.options.compression = self.compression,
                WriteOption::Overwrite => output.overwrite = self.overwrite,
                WriteOption::VerbatimCsv => output.options.verbatim_csv = self.verbatim_csv,
                WriteOption::FeatureLists => output.options.feature_lists.clone_from(&self.feature_lists),
                WriteOption::WriteSchema => output.write_schema.clone_from(&self.write_schema),
                WriteOption::Index => output.index = self.index,
                WriteOption::Extract => output.extract.clone_from(&self.extract),
                WriteOption::GroupSize => output.options.group_size = self.group_size,
                WriteOption::Container => output.container = self.container.map(Format::from),
                WriteOption::Splits => output.splits.clone_from(&self.splits),
                WriteOption::By => output.by.clone_from(&self.by),
                WriteOption::Seed => output.seed = self.seed,
                WriteOption::PartitionBy => output.partition_by.clone_from(&self.partition_by),
                WriteOption::SkipExisting => output.skip_existing = self.skip_existing,
            }
        }
        Ok(Destination::Output(output.into()))
    }
}
