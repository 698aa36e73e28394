//! How files are read. One value serves the command line, SQL and callers, under the same names.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use tfarrow_bridge::RecordKind;
use tfarrow_bridge::events::View;
use tfarrow_core::DEFAULT_MAX_RECORD_SIZE;

use crate::distributed::Cluster;
use crate::{Error, Result};

/// How many records the schema is inferred from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Infer {
    /// A sample in a [`Session`](crate::Session), which can start again if the sample was wrong.
    /// Elsewhere all records, for inputs of up to 1 GiB.
    #[default]
    Auto,
    /// About 16 MiB of records.
    Sample,
    /// All records.
    All,
}

/// What to do at a damaged record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnCorrupt {
    /// Stop with an error.
    #[default]
    Fail,
    /// Go on at the next intact record, and give notice of what was skipped.
    Skip,
}

/// How records become a table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// What the records are.
    pub record: RecordKind,
    /// Makes every feature a list.
    pub lists: bool,
    /// How many records the schema is inferred from.
    pub infer: Infer,
    /// A type for some features, such as `uint32` or `raw(float32[*])`. Its option is `type`.
    pub types: BTreeMap<String, String>,
    /// A file that pins the columns: what `tfarrow schema --json` prints, or a TFX schema.
    pub schema: Option<PathBuf>,
    /// `.proto` files or descriptor sets, for `message` and for types such as `proto(NAME)`.
    pub proto: Vec<PathBuf>,
    /// Folders in which the imports of `.proto` files are looked for.
    pub proto_path: Vec<PathBuf>,
    /// The message that each record is, unless `record` says otherwise.
    pub message: Option<String>,
    /// What to do at a damaged record.
    pub on_corrupt: OnCorrupt,
    /// Adds the columns `_file`, `_record` and `_offset`.
    pub provenance: bool,
    /// The longest payload that is accepted, in bytes.
    pub max_record_size: u64,
    /// Reads each file from start to end on one thread, not in byte ranges.
    pub no_split: bool,
    /// Sends no credentials to a bucket, and looks for none.
    pub anonymous: bool,
    /// Set by the table functions for TensorBoard's logs.
    pub(crate) events: Option<View>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            record: RecordKind::Auto,
            lists: false,
            infer: Infer::Auto,
            types: BTreeMap::new(),
            schema: None,
            proto: Vec::new(),
            proto_path: Vec::new(),
            message: None,
            on_corrupt: OnCorrupt::Fail,
            provenance: false,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            no_split: false,
            anonymous: false,
            events: None,
        }
    }
}

impl ReadOptions {
    /// Sets an option by its field's name, from a value written as on the command line.
    /// `type` (as `NAME=TYPE`), `proto` and `proto_path` add to what is there.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let flag = || parse_flag(name, value);
        match name.to_ascii_lowercase().replace('-', "_").as_str() {
            "record" => self.record = parse_record_kind(name, value)?,
            "type" => self.types.extend([split_type(value)?]),
            "schema" => self.schema = Some(value.into()),
            "proto" => self.proto.push(value.into()),
            "proto_path" => self.proto_path.push(value.into()),
            "message" => self.message = Some(value.to_owned()),
            "infer" => self.infer = choose(name, value, &[("sample", Infer::Sample), ("all", Infer::All)])?,
            "on_corrupt" => {
                self.on_corrupt =
                    choose(name, value, &[("fail", OnCorrupt::Fail), ("skip", OnCorrupt::Skip)])?;
            }
            "max_record_size" => self.max_record_size = parse_size(value)?,
            "lists" => self.lists = flag()?,
            "provenance" => self.provenance = flag()?,
            "no_split" => self.no_split = flag()?,
            "anonymous" => self.anonymous = flag()?,
            _ => {
                return Err(Error::query(format!("there is no option {name:?}")).with_hint(
                    "the options are record, lists, infer, type, schema, proto, proto_path, message, on_corrupt, \
                     provenance, max_record_size, no_split and anonymous",
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn skips_damage(&self) -> bool {
        self.on_corrupt == OnCorrupt::Skip
    }
}

/// A name can hold a `=`, and a type cannot.
pub(crate) fn split_type(declared: &str) -> Result<(String, String)> {
    let wrong = || Error::usage(format!("a type is given as NAME=TYPE, not as {declared:?}"));
    declared.rsplit_once('=').map(|(name, spelling)| (name.to_owned(), spelling.to_owned())).ok_or_else(wrong)
}

pub(crate) fn parse_record_kind(name: &str, value: &str) -> Result<RecordKind> {
    use RecordKind::{Auto, Event, Example, Ranking, Raw, Sequence};
    choose(name, value, &[Auto, Example, Sequence, Ranking, Event, Raw].map(|kind| (kind.word(), kind)))
}

pub(crate) fn parse_flag(name: &str, value: &str) -> Result<bool> {
    choose(name, value, &[("true", true), ("false", false)])
}

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        Error::query(format!("{name} is one of {}, not {value:?}", words.join(", ")))
    })
}

/// Reads a number of bytes, such as `4096`, `500MB` or `2GiB`.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| Error::query(format!("{text:?} is not a size such as 500MB or 2GiB")))
}

/// How a [`Session`](crate::Session) works.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// For every input. In SQL, `read_tfrecord` can change them for one table.
    pub read: ReadOptions,
    /// How many cores to use. The default is all.
    pub threads: Option<NonZeroUsize>,
    /// The bytes that sorts, joins and aggregations may hold before they spill to disk.
    pub memory_limit: Option<u64>,
    /// Set by `tfarrow_cluster::connect`.
    #[doc(hidden)]
    pub cluster: Option<Arc<dyn Cluster>>,
}
