//! How files are read. One value serves the command line, SQL and callers, under the same names.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use serde::{Deserialize, Serialize};
use tfarrow_bridge::RecordKind;
use tfarrow_bridge::events::View;
use tfarrow_core::DEFAULT_MAX_RECORD_SIZE;
use url::Url;

use crate::{Error, Result};

/// How many records the schema is inferred from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OnCorrupt {
    /// Stop with an error.
    #[default]
    Fail,
    /// Go on at the next intact record, and give notice of what was skipped.
    Skip,
}

/// What to do at a record that breaks the schema or a type that was declared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OnMismatch {
    /// Stop with an error at a value that does not fit its type. A schema's rules are not applied.
    #[default]
    Fail,
    /// Leave out every record that [`check`](crate::Session::check) finds to break it, and give notice of their number.
    Skip,
}

/// How records become a table.
// Another process gets what the files that are named here declare, and not their paths, which may be signed URLs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    #[serde(skip)]
    pub schema: Option<PathBuf>,
    /// The environment of that TFX schema whose rules apply, such as `SERVING`.
    #[serde(skip)]
    pub environment: Option<String>,
    /// `.proto` files or descriptor sets, for `message` and for types such as `proto(NAME)`.
    #[serde(skip)]
    pub proto: Vec<PathBuf>,
    /// Folders in which the imports of `.proto` files are looked for.
    #[serde(skip)]
    pub proto_path: Vec<PathBuf>,
    /// The message that each record is, unless `record` says otherwise.
    pub message: Option<String>,
    /// The splits of the data set that are read, or `all`. A loader, and an output that would mix them, need a choice.
    pub split: Vec<String>,
    /// What to do at a damaged record.
    pub on_corrupt: OnCorrupt,
    /// What to do at a record that breaks `schema` or `types`.
    pub on_mismatch: OnMismatch,
    /// Adds the columns `_file`, `_record` and `_offset`.
    pub provenance: bool,
    /// The longest payload that is accepted, in bytes.
    pub max_record_size: u64,
    /// Reads each file from start to end on one thread, not in byte ranges.
    pub no_split: bool,
    /// Reads the files themselves, whatever the column cache has of them.
    pub no_cache: bool,
    /// Reads buckets and the Hub with no credentials, and looks for none. Output still takes them.
    pub anonymous: bool,
    /// Set by the table functions for TensorBoard's logs.
    pub(crate) events: Option<View>,
    /// Set by `read_blob`.
    pub(crate) blobs: bool,
    #[serde(skip)]
    pub(crate) stores: Stores,
}

/// Each option of [`ReadOptions`]. Front ends match on this, so that one which forgets an option does not compile.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub enum ReadOption {
    Record,
    Lists,
    Infer,
    Type,
    Schema,
    Environment,
    Proto,
    ProtoPath,
    Message,
    Split,
    OnCorrupt,
    OnMismatch,
    Provenance,
    MaxRecordSize,
    NoSplit,
    NoCache,
    Anonymous,
}

impl ReadOption {
    /// Each option with its name.
    pub const ALL: [(&str, Self); 17] = [
        ("record", Self::Record),
        ("lists", Self::Lists),
        ("infer", Self::Infer),
        ("type", Self::Type),
        ("schema", Self::Schema),
        ("environment", Self::Environment),
        ("proto", Self::Proto),
        ("proto_path", Self::ProtoPath),
        ("message", Self::Message),
        ("split", Self::Split),
        ("on_corrupt", Self::OnCorrupt),
        ("on_mismatch", Self::OnMismatch),
        ("provenance", Self::Provenance),
        ("max_record_size", Self::MaxRecordSize),
        ("no_split", Self::NoSplit),
        ("no_cache", Self::NoCache),
        ("anonymous", Self::Anonymous),
    ];

    fn named(name: &str) -> Result<Self> {
        let spelled = name.to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.into_iter().find(|(known, _)| *known == spelled);
        found.map(|(_, option)| option).ok_or_else(|| {
            let [others @ .., last] = Self::ALL.map(|(known, _)| known);
            Error::query(format!("there is no option {name:?}"))
                .with_hint(format!("the options are {} and {last}", others.join(", ")))
        })
    }
}

type FindStore = dyn Fn(&Url) -> Option<Arc<dyn ObjectStore>> + Send + Sync;

/// The caller's own object stores, which come before those that the environment describes.
#[derive(Clone, Default)]
pub(crate) struct Stores(Option<Arc<AssertUnwindSafe<Box<FindStore>>>>);

impl Stores {
    pub(crate) fn find(&self, url: &str) -> Option<Arc<dyn ObjectStore>> {
        self.0.as_ref()?.0(&Url::parse(url).ok()?)
    }
}

impl PartialEq for Stores {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Stores {}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            record: RecordKind::Auto,
            lists: false,
            infer: Infer::Auto,
            types: BTreeMap::new(),
            schema: None,
            environment: None,
            proto: Vec::new(),
            proto_path: Vec::new(),
            message: None,
            split: Vec::new(),
            on_corrupt: OnCorrupt::Fail,
            on_mismatch: OnMismatch::Fail,
            provenance: false,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            no_split: false,
            no_cache: false,
            anonymous: false,
            events: None,
            blobs: false,
            stores: Stores::default(),
        }
    }
}

impl ReadOptions {
    /// Sets an option by its field's name, from a value written as on the command line.
    /// `type` (as `NAME=TYPE`), `proto` and `proto_path` add to what is there.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        // Every field is named, so that a new one does not compile until it can be set.
        let Self {
            record,
            lists,
            infer,
            types,
            schema,
            environment,
            proto,
            proto_path,
            message,
            split,
            on_corrupt,
            on_mismatch,
            provenance,
            max_record_size,
            no_split,
            no_cache,
            anonymous,
            events: _,
            blobs: _,
            stores: _,
        } = self;
        match ReadOption::named(name)? {
            ReadOption::Record => *record = parse_record_kind(name, value)?,
            ReadOption::Lists => *lists = parse_flag(name, value)?,
            ReadOption::Infer => {
                *infer = choose(name, value, &[("sample", Infer::Sample), ("all", Infer::All)])?
            }
            ReadOption::Type => types.extend([split_type(value)?]),
            ReadOption::Schema => *schema = Some(value.into()),
            ReadOption::Environment => *environment = Some(value.to_owned()),
            ReadOption::Proto => proto.push(value.into()),
            ReadOption::ProtoPath => proto_path.push(value.into()),
            ReadOption::Message => *message = Some(value.to_owned()),
            ReadOption::Split => *split = parse_splits(value)?,
            ReadOption::OnCorrupt => {
                *on_corrupt = choose(name, value, &[("fail", OnCorrupt::Fail), ("skip", OnCorrupt::Skip)])?;
            }
            ReadOption::OnMismatch => {
                *on_mismatch =
                    choose(name, value, &[("fail", OnMismatch::Fail), ("skip", OnMismatch::Skip)])?;
            }
            ReadOption::Provenance => *provenance = parse_flag(name, value)?,
            ReadOption::MaxRecordSize => *max_record_size = parse_size(value)?,
            ReadOption::NoSplit => *no_split = parse_flag(name, value)?,
            ReadOption::NoCache => *no_cache = parse_flag(name, value)?,
            ReadOption::Anonymous => *anonymous = parse_flag(name, value)?,
        }
        Ok(())
    }

    /// Reads TensorBoard's logs, as the rows of `view`. Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn read_logs(&mut self, view: Option<View>) {
        self.record = RecordKind::Event;
        self.events = view;
    }

    /// Reads each file as a row, whatever it holds. Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn read_blobs(&mut self) {
        self.blobs = true;
    }

    /// Has `find` asked first for the store of each URL. Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn use_stores(
        &mut self,
        find: impl Fn(&Url) -> Option<Arc<dyn ObjectStore>> + Send + Sync + 'static,
    ) {
        self.stores = Stores(Some(Arc::new(AssertUnwindSafe(Box::new(find)))));
    }

    /// The splits that are asked for by name. `None` stands for all.
    pub(crate) fn chosen_splits(&self) -> Option<&[String]> {
        let is_all = self.split.is_empty() || self.split.iter().any(|name| name == "all");
        (!is_all).then_some(&self.split)
    }

    pub(crate) fn skips_damage(&self) -> bool {
        self.on_corrupt == OnCorrupt::Skip
    }

    pub(crate) fn skips_mismatches(&self) -> bool {
        self.on_mismatch == OnMismatch::Skip
    }

    /// Whether only reading a record shows if it becomes a row.
    pub(crate) fn skips_records(&self) -> bool {
        self.skips_damage() || self.skips_mismatches()
    }
}

fn parse_splits(text: &str) -> Result<Vec<String>> {
    let names: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    if names.iter().any(|name| name.is_empty() || name.contains('=')) {
        let error = Error::usage(format!("splits are chosen by their names, as train,test, not as {text:?}"));
        return Err(error.with_hint("`tfarrow convert --splits train=80,test=20` makes new splits"));
    }
    Ok(names)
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
