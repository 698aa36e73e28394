//! The kinds of record. Each is one module that plays three roles: a [`Kind`] observes records and plans
//! their [`Columns`], which give [`RowBuffers`], which take records and give arrays.

mod event;
pub(crate) mod example;
mod message;
pub(crate) mod picked;
mod ranking;
pub(crate) mod raw;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};
use tfarrow_core::Malformed;

use crate::buffers::Misfit;
use crate::{ColumnInfo, Declarations, Error, Likeness, Members, RecordKind};

/// Makes [`Observers`] from lines of the form `module: its RecordKinds`. Each module's `Observer` is a [`Kind`].
macro_rules! register {
    ($($module:ident: $($kind:ident)|+,)+) => {
        /// The observer of every kind, since the kind may be known only once the records have been seen.
        #[derive(Debug, Default)]
        pub(crate) struct Observers { $(pub(crate) $module: $module::Observer,)+ }

        /// What the [`Observers`] have gathered.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        pub(crate) struct Observed { $($module: <$module::Observer as Kind>::Observed,)+ }

        impl Observers {
            pub(crate) fn of(&self, kind: RecordKind) -> &dyn Kind {
                match kind { $($(RecordKind::$kind)|+ => &self.$module,)+ }
            }

            pub(crate) fn of_mut(&mut self, kind: RecordKind) -> &mut dyn Kind {
                match kind { $($(RecordKind::$kind)|+ => &mut self.$module,)+ }
            }

            pub(crate) fn observed(&self) -> Observed {
                Observed { $($module: self.$module.observed(),)+ }
            }

            pub(crate) fn add(&mut self, other: &Observed) {
                $(self.$module.add(&other.$module);)+
            }
        }
    };
}

register! {
    example: Auto | Example | Sequence | Tfds,
    ranking: Ranking,
    message: Message,
    event: Event,
    raw: Raw,
}

/// Observes records of one kind, and plans their columns. `kind` is the one that they are read as.
pub(crate) trait Kind {
    /// What has been gathered, in a form that postcard can send to another process.
    type Observed
    where
        Self: Sized;

    /// Takes a non-empty record into account. By default nothing is gathered.
    fn observe(&mut self, payload: &[u8], kind: RecordKind, declared: &Declarations) -> Likeness {
        self.judge(payload, kind, declared)
    }

    /// How a record compares with this kind.
    fn judge(&self, payload: &[u8], kind: RecordKind, declared: &Declarations) -> Likeness;

    fn observed(&self) -> Self::Observed
    where
        Self: Sized;

    /// Adds what another observer has gathered.
    fn add(&mut self, other: &Self::Observed)
    where
        Self: Sized;

    /// The name of one record in errors and notes.
    fn record_name<'a>(&self, kind: RecordKind, _declared: &'a Declarations) -> &'a str {
        kind.name()
    }

    /// The columns that hold every record observed.
    fn plan(&self, sample: Evidence<'_>, remarks: &mut Remarks) -> Result<Arc<dyn Columns>, Error>;
}

/// What the records that were observed come to, whatever their kind, and what the user has said of them.
#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    /// The kind that was asked for or declared. `Auto` if the records have decided.
    pub(crate) given: RecordKind,
    /// The kind, other than `Raw`, that the records clearly point to by themselves.
    pub(crate) resembles: Option<RecordKind>,
    pub(crate) declared: &'a Declarations,
    /// Whether every feature is to be a list.
    pub(crate) lists: bool,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl Evidence<'_> {
    /// The error for a kind that cannot be read unless `what` is declared.
    fn needs(&self, what: &str) -> Error {
        Error::Declaration(format!("records of the kind {:?} need {what}", self.given.word()))
    }
}

/// The columns of a data set, and how to fill them.
pub(crate) trait Columns: Debug + Send + Sync {
    fn fields(&self) -> Vec<Field>;

    /// About how much memory the observed records' values in a column take.
    fn observed_bytes(&self, column: usize) -> u64;

    /// A column as a schema file has it.
    fn describe(&self, column: usize) -> ColumnInfo;

    /// Whether observing more records could change the columns.
    fn depends_on_sample(&self) -> bool {
        false
    }

    /// Whether these are already the columns of the schema file. If not, those are [`picked`] from them.
    fn is_pinned(&self) -> bool {
        false
    }

    /// The same columns, whose structs have only `members`. `None` if they have to stay as they are.
    fn narrowed(&self, _members: &Members) -> Option<Arc<dyn Columns>> {
        None
    }

    /// Empty buffers for `columns`, which are distinct positions in [`fields`](Self::fields).
    fn rows(&self, columns: &[usize], checks: Checks) -> Box<dyn RowBuffers>;
}

/// The column buffers of a batch in the making.
pub(crate) trait RowBuffers: Send {
    /// Decodes a record as `row`, and returns about how many bytes that added. A fault adds nothing.
    fn push(&mut self, row: usize, payload: &[u8]) -> Result<usize, Fault>;

    /// Empties the buffers into arrays of `rows` rows. A fault comes with its row.
    fn finish(&mut self, rows: usize) -> Result<Vec<ArrayRef>, (usize, Fault)>;

    /// The features met since the last call that a schema which was given does not list.
    fn take_left_out(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The fields of users' messages, met since the last call, that their descriptors lack.
    fn take_unlisted_fields(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// The rows pushed since the last call whose records are foreign: they parse, but are of another message.
    fn take_foreign(&mut self) -> Vec<usize> {
        Vec::new()
    }
}

/// What planning the columns has to tell the user.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remarks {
    pub(crate) warnings: Vec<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) left_out: Vec<String>,
    pub(crate) oddities: Vec<example::Oddity>,
    /// The features that have been given a type.
    pub(crate) typed: BTreeSet<String>,
    /// The features that have been seen with an empty list.
    pub(crate) sometimes_empty: BTreeSet<String>,
    /// Whether some record lacks a list that TFDS describes.
    pub(crate) lacks_described_list: bool,
}

/// What is checked besides the values that are decoded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checks {
    /// That a record has no feature that the layout lacks.
    pub(crate) new_features: bool,
    /// That the features which are skipped would parse.
    pub(crate) unwanted_features: bool,
}

/// An [`Error`] that does not know its position yet.
#[derive(Debug)]
pub(crate) enum Fault {
    Malformed(Malformed),
    Contradiction { feature: String, problem: String },
    Misfit { feature: String, problem: String },
}

impl Fault {
    /// `misfit` is in a slot that is a row.
    fn misfit(feature: &str, Misfit { slot, problem }: Misfit) -> (usize, Self) {
        (slot, Self::Misfit { feature: feature.to_owned(), problem })
    }
}

impl From<Malformed> for Fault {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}
