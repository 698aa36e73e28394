//! The arguments as they are typed.

mod groups;
mod help;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use tfarrow_sql::datafusion::common::ScalarValue;
use tfarrow_sql::parse_size;

use self::groups::{Choosing, Writing};
pub(crate) use self::groups::{Destination, FormatName, Inputs, Reading, UsageError};
use self::help::{OVERVIEW, everyday, examples};

/// Query, convert and check TFRecord and other data sets, without TensorFlow
///
/// An input is a file, a folder, a quoted glob, name@N, a URL (s3://, gs://, az://, hf://, https://) or -
/// for standard input. Format, compression, record kind and schema are found from the content.
#[derive(Debug, Parser)]
#[command(
    name = "tfarrow",
    version,
    max_term_width = 100,
    help_template = OVERVIEW,
    override_usage = "tfarrow <COMMAND> [-h | --help]\n       tfarrow -V | --version",
    after_help = examples(&[
        "head data/",
        "sql \"SELECT label, count(*) FROM 'data/train-*' GROUP BY 1\"",
        "convert data/ -o data.parquet",
    ]),
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

// Only the arguments of the command that runs are built. A doc comment on a struct of arguments would replace
// the command's description.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run SQL, or open a shell if there is none
    Sql(Sql),
    /// Write the inputs in another format, or some of their rows
    ///
    /// It writes Parquet, Arrow, CSV, JSON Lines, TFRecord, ArrayRecord, and folders for Hugging Face or TFDS.
    Convert(Convert),
    /// Show the first rows, or any by their numbers
    Head(Head),
    /// Show the columns and their types
    Schema(Schema),
    /// Read everything, and say what is in each feature
    Inspect(Inspect),
    /// Say how two tables differ, and which rows they share
    Compare(Compare),
    /// List all the damage, and what breaks a schema
    Check(Check),
    /// Write an index of each TFRecord file, for random access
    ///
    /// Reads by row number use it, and so do NVIDIA DALI and the tfrecord package.
    Index(Index),
    /// Keep the inputs' small columns, to make later reads fast
    ///
    /// The cache is in your cache folder, or in the folder or bucket that TFARROW_CACHE names.
    Cache(Cache),
    /// Run the scheduler of a cluster
    Scheduler(Scheduler),
    /// Do a cluster's work on this machine
    Executor(Executor),
    /// Print a completion script for a shell
    #[command(after_help = examples(&["completions zsh > ~/.zfunc/_tfarrow"]))]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["file", "tables", "params", "output", "format", "overwrite"]),
    after_help = examples(&[
        "sql \"SELECT label, count(*) FROM 'data/' GROUP BY 1\"",
        "sql -t train=data/ -f report.sql -o report.csv",
    ]),
)]
pub(crate) struct Sql {
    /// One or more statements. Files are named in FROM, in single quotes
    pub(crate) query: Option<String>,
    /// Read the statements from a file, or - for stdin
    #[arg(short, long, conflicts_with = "query", value_hint = ValueHint::FilePath)]
    pub(crate) file: Option<PathBuf>,
    /// Make PATH a table called NAME
    ///
    /// Repeating a name adds to its table.
    #[arg(short, long = "table", value_name = "NAME=PATH", value_parser = name_and_path)]
    pub(crate) tables: Vec<(String, String)>,
    /// Give $NAME a value
    ///
    /// It is a number if it is written as one, and else text.
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub(crate) params: Vec<(String, ScalarValue)>,
    /// Write the last result to a file or a folder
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

const CONVERT_EXAMPLES: &[&str] =
    &["convert data/ -o data.parquet", "convert data/ --where 'label = 1' --format tfrecord -o ones/"];

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["output", "format", "overwrite", "columns", "filter", "set", "split"]),
    after_help = format!(
        "In --help: --splits, --by, --shuffle, --exclude, --skip-existing and more\n\n{}",
        examples(CONVERT_EXAMPLES)
    ),
    after_long_help = examples(CONVERT_EXAMPLES),
)]
pub(crate) struct Convert {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// A file, DIR/, name@N, or - for standard output
    ///
    /// DIR/ gets a file for each input file, and name@N is N shards.
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::AnyPath)]
    pub(crate) output: PathBuf,
    /// Run on the cluster of this scheduler, whose executors write the files of a DIR/
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) cluster: Option<String>,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    #[command(flatten)]
    pub(crate) writing: Writing,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["limit", "columns", "filter", "rows", "vertical", "format", "split"]),
    after_help = examples(&[
        "head data/ -n 3 --vertical",
        "head data/ --where 'label = 1' --columns id,text",
    ]),
)]
pub(crate) struct Head {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Show a line for each column and member
    #[arg(long, conflicts_with = "format")]
    pub(crate) vertical: bool,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    #[command(flatten)]
    pub(crate) writing: Writing,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["json", "rules", "tensorflow", "infer", "types"]),
    after_help = examples(&[
        "schema data/",
        "schema data/ --json --rules > schema.json",
    ]),
)]
pub(crate) struct Schema {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// With --json, propose rules for `check --schema`
    ///
    /// It reads everything. The rules are about presence, lengths, values and ranges.
    #[arg(long, requires = "json")]
    pub(crate) rules: bool,
    /// Print Python code that parses the records with tf.io
    ///
    /// It reads everything. The code is a module, whose `features` are the spec.
    #[arg(long, conflicts_with = "json")]
    pub(crate) tensorflow: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["html", "overwrite", "json", "columns", "filter", "sample", "split"]),
    after_help = examples(&[
        "inspect data/",
        "inspect data/ --sample 10000 --html report.html",
    ]),
)]
pub(crate) struct Inspect {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Also write a page with histograms and pictures
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "html")]
    pub(crate) overwrite: bool,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    /// Decides the sample and the shuffle
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["key", "max_drift", "html", "overwrite", "json", "columns", "exclude"]),
    after_help = examples(&[
        "compare monday/ tuesday/ --max-drift 0.1",
        "compare train/ test/ --key text",
    ]),
)]
pub(crate) struct Compare {
    /// The table to compare with, such as yesterday's or the training split
    #[arg(value_name = "A", value_hint = ValueHint::AnyPath)]
    pub(crate) a: PathBuf,
    /// The table in question. Without it, A's duplicates are reported
    #[arg(value_name = "B", value_hint = ValueHint::AnyPath)]
    pub(crate) b: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Also write a page with each feature's histograms
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(crate) html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "html")]
    pub(crate) overwrite: bool,
    /// Take rows for equal if these columns are
    ///
    /// By default, all the columns that are compared must be.
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(crate) key: Vec<String>,
    /// Exit with 1 if a feature differs by more than X
    ///
    /// X is from 0 to 1, and holds for either measure.
    #[arg(long, value_name = "X")]
    pub(crate) max_drift: Option<f64>,
    #[command(flatten)]
    pub(crate) choosing: Choosing,
    /// Decides the sample and the shuffle
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["images", "schema", "images", "salvage", "json", "split"]),
    after_help = examples(&[
        "check data/ --salvage intact/",
        "check data/ --schema schema.json",
    ]),
)]
pub(crate) struct Check {
    #[command(flatten)]
    pub(crate) inputs: Inputs,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Decode every image, and name the broken ones
    #[arg(long)]
    pub(crate) images: bool,
    /// Copy the records that pass, unchanged, to this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) salvage: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["output", "overwrite"]),
    after_help = examples(&[
        "index data/",
    ]),
)]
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

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["columns", "list", "clear", "json"]),
    after_help = examples(&[
        "cache data/",
        "cache --list",
    ]),
)]
pub(crate) struct Cache {
    /// Files, folders, globs, name@N or URLs
    #[arg(value_name = "INPUT", value_hint = ValueHint::AnyPath, required_unless_present_any = ["list", "clear"])]
    pub(crate) paths: Vec<PathBuf>,
    /// Keep these columns [default: the small ones]
    ///
    /// They are names, or patterns such as 'image/*', and are kept whatever their size.
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with_all = ["list", "clear"])]
    pub(crate) columns: Option<Vec<String>>,
    /// Show what is cached of the inputs, or with none, everything
    #[arg(long, conflicts_with = "clear")]
    pub(crate) list: bool,
    /// Remove what is cached of the inputs, or with none, everything
    #[arg(long)]
    pub(crate) clear: bool,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["port", "bind"]),
    after_help = examples(&[
        "scheduler --bind 0.0.0.0",
    ]),
)]
pub(crate) struct Scheduler {
    /// The port to listen on
    #[arg(long, default_value_t = 50050)]
    pub(crate) port: u16,
    /// The address to listen on. Only callers with the cluster's key are served
    #[arg(long, value_name = "IP", default_value_t = LOOPBACK)]
    pub(crate) bind: IpAddr,
}

#[derive(Debug, Args)]
#[command(
    mut_args = everyday(&["scheduler", "port", "bind", "advertise", "threads"]),
    after_help = examples(&[
        "executor --scheduler head-node:50050 --bind 0.0.0.0",
    ]),
)]
pub(crate) struct Executor {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    pub(crate) scheduler: String,
    /// The port to listen on. The next one is taken too
    #[arg(long, default_value_t = 50051)]
    pub(crate) port: u16,
    /// The address to listen on. Only callers with the cluster's key are served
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

fn name_and_path(text: &str) -> Result<(String, String), &'static str> {
    let (name, path) = text
        .split_once('=')
        .filter(|(name, path)| !name.is_empty() && !path.is_empty())
        .ok_or("it must be NAME=PATH")?;
    Ok((name.to_owned(), path.to_owned()))
}

/// `007` stays text.
fn name_and_value(text: &str) -> Result<(String, ScalarValue), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it must be NAME=VALUE")?;
    let number = value.parse::<serde_json::Number>().ok();
    let number = number.and_then(|number| {
        let fraction = number.as_f64().filter(|_| value.contains('.')).map(ScalarValue::from);
        number.as_i64().map(ScalarValue::from).or(number.as_u64().map(ScalarValue::from)).or(fraction)
    });
    Ok((name.trim_start_matches('$').to_owned(), number.unwrap_or_else(|| value.into())))
}
