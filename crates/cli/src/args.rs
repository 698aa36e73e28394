//! The arguments as they are typed.

use std::fmt;
use std::io::{self, IsTerminal};
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use tfarrow_sql::{Codec, Format, Output, ReadOption, Selection, SessionOptions, parse_size};

/// SQL over TFRecord files, and export to Parquet and Arrow, without TensorFlow.
///
/// An input is a file, a folder, a quoted glob, name@N, a URL (s3://, gs://, az://, https://) or -
/// for standard input. Compression, record kind and schema are found from the content.
#[derive(Debug, Parser)]
#[command(name = "tfarrow", version, max_term_width = 100, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

const EXAMPLES: &str = "\
Examples:
  tfarrow schema data/
  tfarrow head data/
  tfarrow sql \"SELECT label, count(*) FROM 'data/train-*' GROUP BY 1\"
  tfarrow convert data/ -o data.parquet";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run SQL, or open a shell if there is none
    Sql(Sql),
    /// Write the inputs as Parquet, Arrow, CSV, JSON Lines or TFRecord, in order
    Convert(Convert),
    /// Show the first rows
    Head(Head),
    /// Show the columns and their types
    Schema(Schema),
    /// Read everything, and say what is in each feature
    Inspect(Inspect),
    /// List all the damage in the inputs, and optionally save the rest
    Check(Check),
    /// Write an index of each file's records, for NVIDIA DALI and the tfrecord package
    Index(Index),
    /// Run the scheduler of a cluster
    Scheduler(Scheduler),
    /// Do a cluster's work on this machine
    Executor(Executor),
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Sql {
    /// One or more statements. Files are named in FROM, in single quotes
    pub(crate) query: Option<String>,
    /// Read the statements from a file, or from standard input with -
    #[arg(short, long, conflicts_with = "query", value_hint = ValueHint::FilePath)]
    pub(crate) file: Option<PathBuf>,
    /// Make PATH a table called NAME. Repeating a name adds to its table
    #[arg(short, long = "table", value_name = "NAME=PATH", value_parser = name_and_path)]
    pub(crate) tables: Vec<(String, String)>,
    /// Write the last result here, not to standard output
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath)]
    pub(crate) output: Option<PathBuf>,
    /// Run on the cluster of this scheduler
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) cluster: Option<String>,
    #[command(flatten)]
    pub(crate) writing: Writing,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Convert {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// A file, DIR/ for one file per input file, name@N for N shards, or - for standard output
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath)]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<u64>,
    /// Run on the cluster of this scheduler, whose executors write the files of a DIR/
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) cluster: Option<String>,
    #[command(flatten)]
    pub(crate) writing: Writing,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Head {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// How many rows to show
    #[arg(short = 'n', long = "limit", value_name = "N", default_value_t = 10)]
    pub(crate) rows: u64,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    #[command(flatten)]
    pub(crate) writing: Writing,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Schema {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Also write a self-contained page, with histograms and sample images
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "html")]
    pub(crate) overwrite: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Check {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Copy every intact record, unchanged, to files in this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) salvage: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
pub(crate) struct Index {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// The folder for the indexes [default: NAME.idx beside each file]
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) output: Option<PathBuf>,
    /// Replace existing indexes
    #[arg(long)]
    pub(crate) overwrite: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, Args)]
pub(crate) struct Scheduler {
    /// The port to listen on
    #[arg(long, default_value_t = 50050)]
    pub(crate) port: u16,
    /// The address to listen on. Whoever can reach it can read and write what the executors can
    #[arg(long, value_name = "IP", default_value_t = LOOPBACK)]
    pub(crate) bind: IpAddr,
}

#[derive(Debug, Args)]
pub(crate) struct Executor {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    pub(crate) scheduler: String,
    /// The port to listen on. The next one is taken too
    #[arg(long, default_value_t = 50051)]
    pub(crate) port: u16,
    /// The address to listen on. Whoever can reach it can read and write what this process can
    #[arg(long, value_name = "IP", default_value_t = LOOPBACK)]
    pub(crate) bind: IpAddr,
    /// The name under which other machines reach this one [default: its address]
    #[arg(long, value_name = "HOST")]
    pub(crate) advertise: Option<String>,
    /// How many tasks to run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) threads: Option<u16>,
    /// Spill sorts, joins and aggregations to disk past this size [default: 70% of the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) memory_limit: Option<u64>,
    /// Where rows wait between the stages of a query [default: the temporary folder]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) work_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Inputs {
    /// Files, folders, globs, name@N, URLs, or - for standard input
    #[arg(required = true, value_name = "INPUT", value_hint = ValueHint::AnyPath)]
    pub(crate) paths: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Choosing {
    /// Only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Only rows for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
}

impl Choosing {
    pub(crate) fn selection(self, limit: Option<u64>) -> Selection {
        let mut selection = Selection::default();
        (selection.columns, selection.filter, selection.limit) = (self.columns, self.filter, limit);
        selection
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// What the records are that are read, and that are written
    #[arg(long, value_name = "KIND", value_parser = ["auto", "example", "sequence", "ranking", "event", "raw"])]
    record: Option<String>,
    /// Make every feature a list, even one that never has more than one value
    #[arg(long)]
    lists: bool,
    /// Which records the schema comes from [default: sample, then all if the sample was wrong]
    #[arg(long, value_name = "FROM", value_parser = ["sample", "all"])]
    infer: Option<String>,
    /// Give a feature a type, or choose how it is written: uint32, uint8[28,28], raw(int16[*]), tensor(float64[2,2]), proto(MESSAGE)
    #[arg(long = "type", value_name = "NAME=TYPE")]
    types: Vec<String>,
    /// Take the columns from what `tfarrow schema --json` prints, or from a TFX schema
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    schema: Option<PathBuf>,
    /// A .proto file or a descriptor set, for --message or proto(MESSAGE)
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    proto: Vec<PathBuf>,
    /// A folder in which to look for the imports of .proto files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    proto_path: Vec<PathBuf>,
    /// The message that each record is
    #[arg(long, value_name = "NAME", conflicts_with = "record")]
    message: Option<String>,
    /// What to do at a damaged record [default: fail]
    #[arg(long, value_name = "ACTION", value_parser = ["fail", "skip"])]
    on_corrupt: Option<String>,
    /// Add the columns _file, _record and _offset
    #[arg(long)]
    provenance: bool,
    /// Refuse larger records [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_record_size: Option<u64>,
    /// Read each file from start to end, not in byte ranges on several threads
    #[arg(long)]
    no_split: bool,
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
                ReadOption::Proto => read.proto = self.proto.clone(),
                ReadOption::ProtoPath => read.proto_path = self.proto_path.clone(),
                ReadOption::Message => read.message = self.message.clone(),
                ReadOption::OnCorrupt => self.on_corrupt.iter().try_for_each(|word| read.set(name, word))?,
                ReadOption::Provenance => read.provenance = self.provenance,
                ReadOption::MaxRecordSize => {
                    read.max_record_size = self.max_record_size.unwrap_or(read.max_record_size)
                }
                ReadOption::NoSplit => read.no_split = self.no_split,
                ReadOption::Anonymous => read.anonymous = self.anonymous,
            }
        }
        options.threads = self.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
        options.memory_limit = self.memory_limit;
        Ok(options)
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
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Writing")]
pub(crate) struct Writing {
    /// The output's format [default: from its extension; a table on standard output]
    #[arg(long, value_enum)]
    pub(crate) format: Option<FormatName>,
    /// none, zstd, zstd:LEVEL, lz4, snappy, gzip, zlib or brotli [default: zstd for Parquet, else none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Codec>,
    /// Replace existing output, and remove the stale shards of an earlier run
    #[arg(long)]
    overwrite: bool,
    /// In CSV, do not put a ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    verbatim_csv: bool,
    /// In TFRecord, write these list columns as feature lists. Lists of lists are anyway
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    feature_lists: Vec<String>,
    /// Also save the schema that reads TFRecord output back as the original types
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    write_schema: Option<PathBuf>,
    /// Also write NAME.idx for each TFRecord file
    #[arg(long)]
    index: bool,
    /// Write each value of this binary column as a file in the output folder
    #[arg(long, value_name = "COLUMN")]
    extract: Option<String>,
}

/// Where rows go.
pub(crate) enum Destination {
    Terminal,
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
        let wants_files = self.index || self.extract.is_some() || self.write_schema.is_some();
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
        };
        let is_binary = matches!(output.format, Some(Format::Arrow | Format::Parquet | Format::TfRecord));
        if is_stdout && is_binary && io::stdout().is_terminal() {
            return Err(UsageError("this format is binary; give -o FILE, or pipe it to a program"));
        }
        (output.overwrite, output.index) = (self.overwrite, self.index);
        (output.write_schema, output.extract) = (self.write_schema.clone(), self.extract.clone());
        output.options.feature_lists = self.feature_lists.clone();
        (output.options.compression, output.options.verbatim_csv) = (self.compression, self.verbatim_csv);
        Ok(Destination::Output(output.into()))
    }
}

fn name_and_path(text: &str) -> Result<(String, String), &'static str> {
    let (name, path) = text
        .split_once('=')
        .filter(|(name, path)| !name.is_empty() && !path.is_empty())
        .ok_or("it must be NAME=PATH")?;
    Ok((name.to_owned(), path.to_owned()))
}
