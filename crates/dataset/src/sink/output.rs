//! An output as a user asks for it. One value serves the command line, SQL, Python and Rust, under the same names.

use std::path::PathBuf;

use tfarrow_bridge::{Format, WriteOptions};

use super::Splits;
use crate::options::{parse_flag, parse_record_kind, split_type};
use crate::{Error, Result};

/// A place and a format to write to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// A file, a `folder/` with a file for each input file, `name@N` for N shards, or `-` for
    /// standard output. All but the last may be in a bucket.
    pub path: PathBuf,
    /// By default the format follows the extension, and is Parquet for a folder.
    pub format: Option<Format>,
    /// The format of a folder, and of a file whose name stands for none. Without it such a file is refused.
    pub fallback_format: Option<Format>,
    /// Replaces files of the names that are written, and removes the other shards of their series.
    pub overwrite: bool,
    /// Compression and the like. For records, the session's types and kind of record apply too.
    pub options: WriteOptions,
    /// For uncompressed TFRecord: also writes `NAME.idx` for each file.
    pub index: bool,
    /// For records: also writes the schema that reads the records back as the types they came from.
    pub write_schema: Option<PathBuf>,
    /// In place of a table, writes each value of this column as a file in the folder `path`.
    pub extract: Option<String>,
    /// For TFDS: the one container of the shards. By default they are there both as TFRecord and as ArrayRecord.
    pub container: Option<Format>,
    /// Deals the rows to a folder `split=NAME` for each split, which has the files that `path` names.
    pub splits: Option<Splits>,
    /// The columns whose hash decides a row's split. The default is all that the input holds.
    pub by: Vec<String>,
    /// Another seed gives other splits.
    pub seed: u64,
    /// Deals the rows to a folder `KEY=VALUE` for each value of these columns, which has the files that `path` names.
    pub partition_by: Vec<String>,
    /// For a folder: converts only the inputs that are new or have changed, as a ledger beside it tells.
    pub skip_existing: bool,
}

impl Output {
    /// Output to `path`, with the defaults.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let options = WriteOptions::default();
        Self {
            path,
            format: None,
            fallback_format: None,
            overwrite: false,
            options,
            index: false,
            write_schema: None,
            extract: None,
            container: None,
            splits: None,
            by: Vec::new(),
            seed: 0,
            partition_by: Vec::new(),
            skip_existing: false,
        }
    }

    /// Sets an option from a value written as on the command line. One that [is a list](WriteOption::is_list) gets
    /// one more item. Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn set(&mut self, option: WriteOption, value: &str) -> Result<()> {
        // Every field is named, so that a new one does not compile until it can be set.
        let Self {
            path: _,
            format,
            fallback_format: _,
            overwrite,
            options,
            index,
            write_schema,
            extract,
            container,
            splits,
            by,
            seed,
            partition_by,
            skip_existing,
        } = self;
        let name = option.name();
        match option {
            WriteOption::Format => *format = Some(parse_format(value)?),
            WriteOption::Compression => options.compression = Some(value.parse()?),
            WriteOption::Overwrite => *overwrite = parse_flag(name, value)?,
            WriteOption::VerbatimCsv => options.verbatim_csv = parse_flag(name, value)?,
            WriteOption::Record => options.record = parse_record_kind(name, value)?,
            WriteOption::Type => options.types.extend([split_type(value)?]),
            WriteOption::FeatureLists => options.feature_lists.push(value.to_owned()),
            WriteOption::WriteSchema => *write_schema = Some(value.into()),
            WriteOption::Index => *index = parse_flag(name, value)?,
            WriteOption::Extract => *extract = Some(value.to_owned()),
            WriteOption::GroupSize => options.group_size = Some(parse_number(name, value)?),
            WriteOption::Container => *container = Some(parse_container(value)?),
            WriteOption::Splits => *splits = Some(value.parse()?),
            WriteOption::By => by.push(value.to_owned()),
            WriteOption::Seed => *seed = parse_number(name, value)?,
            WriteOption::PartitionBy => partition_by.push(value.to_owned()),
            WriteOption::SkipExisting => *skip_existing = parse_flag(name, value)?,
        }
        Ok(())
    }
}

/// Declares each option once, with its name.
macro_rules! write_options {
    ($($option:ident = $name:literal,)*) => {
        /// Each option of an [`Output`]. Front ends match on this, so that one which forgets an option does not compile.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum WriteOption {
            $(#[doc = $name] $option,)*
        }

        impl WriteOption {
            /// In the order in which hints list them.
            pub const ALL: &[Self] = &[$(Self::$option,)*];

            /// As SQL and Python spell it. The command has `-` for `_`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$option => $name,)*
                }
            }
        }
    };
}

write_options! {
    Format = "format",
    Compression = "compression",
    Overwrite = "overwrite",
    VerbatimCsv = "verbatim_csv",
    Record = "record",
    Type = "type",
    FeatureLists = "feature_lists",
    WriteSchema = "write_schema",
    Index = "index",
    Extract = "extract",
    GroupSize = "group_size",
    Container = "container",
    Splits = "splits",
    By = "by",
    Seed = "seed",
    PartitionBy = "partition_by",
    SkipExisting = "skip_existing",
}

impl WriteOption {
    /// The option of this [name](Self::name).
    pub fn named(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|option| option.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|option| option.name()).collect();
            Error::query(format!("there is no writing option {name:?}"))
                .with_hint(format!("the options are {}", names.join(", ")))
        })
    }

    /// Whether it has several values.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Type | Self::FeatureLists | Self::By | Self::PartitionBy)
    }
}

fn parse_format(name: &str) -> Result<Format> {
    Format::from_name(name).ok_or_else(|| {
        Error::query(format!(
            "format is parquet, arrow, csv, jsonl, tfrecord, array_record, huggingface or tfds, not {name:?}"
        ))
    })
}

fn parse_container(name: &str) -> Result<Format> {
    Format::from_name(name)
        .ok_or_else(|| Error::query(format!("container is tfrecord or array_record, not {name:?}")))
}

fn parse_number<T: std::str::FromStr>(name: &str, value: &str) -> Result<T> {
    value.trim().parse().map_err(|_| Error::query(format!("{value:?} is not a number that {name} can be")))
}
