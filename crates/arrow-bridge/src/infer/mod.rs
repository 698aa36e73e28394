//! Finds the kind of the records, and the columns that hold them.

mod choose;

use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_core::{Malformed, RecordReader};

use crate::kinds::example::{Entry, Quirk};
use crate::kinds::picked::Picked;
use crate::kinds::{Evidence, Observed, Observers, Remarks};
use crate::{Declarations, Error, Layout, Likeness, RecordKind};
use choose::Votes;

/// Observes records to find their [`Layout`]. Observations made in parallel can be merged.
#[derive(Debug, Default)]
pub struct Inference {
    kind: RecordKind,
    lists: bool,
    declared: Declarations,
    pub(crate) observers: Observers,
    records: u64,
    bytes: u64,
    votes: Votes,
}

/// What an [`Inference`] has observed, for another process. Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Observations {
    observed: Observed,
    records: u64,
    bytes: u64,
    votes: Votes,
}

impl Inference {
    /// Takes the records to be of `kind`.
    pub fn with_kind(mut self, kind: RecordKind) -> Self {
        self.kind = kind;
        self
    }

    /// Makes every feature a list, even one that never has more than one value.
    pub fn with_lists(mut self, lists: bool) -> Self {
        self.lists = lists;
        self
    }

    /// Goes by what has been declared, and infers only the rest.
    pub fn with_declarations(mut self, declared: Declarations) -> Self {
        self.declared = declared;
        self
    }

    /// Takes one record into account.
    pub fn observe(&mut self, payload: &[u8]) -> Likeness {
        self.observe_entries(payload, None::<fn(Entry<'_>)>)
    }

    /// Also shows `visit` each feature of a record that is read as an `Example`.
    pub(crate) fn observe_entries(
        &mut self,
        payload: &[u8],
        visit: Option<impl FnMut(Entry<'_>)>,
    ) -> Likeness {
        self.records += 1;
        self.bytes += payload.len() as u64;
        if payload.is_empty() {
            return Likeness::Like;
        }
        let kind = self.given_kind();
        let voted = self.put_to_vote(payload, kind, visit);
        voted.unwrap_or_else(|| self.observers.of_mut(kind).observe(payload, kind, &self.declared))
    }

    /// The quirks that the last record was the first to have, with their features.
    #[doc(hidden)]
    pub fn new_quirks(&self) -> impl Iterator<Item = (&str, Quirk)> {
        self.observers.example.new_quirks()
    }

    /// Takes all the remaining records of `reader` into account.
    pub fn observe_all<R: Read>(&mut self, reader: &mut RecordReader<R>) -> Result<(), Error> {
        while let Some(record) = reader.next_record()? {
            self.observe(record.payload);
        }
        Ok(())
    }

    /// Adds what `other` has observed.
    pub fn merge(&mut self, other: &Self) {
        self.add(&other.observations());
    }

    #[doc(hidden)]
    pub fn observations(&self) -> Observations {
        let Self { records, bytes, votes, .. } = *self;
        Observations { observed: self.observers.observed(), records, bytes, votes }
    }

    #[doc(hidden)]
    pub fn add(&mut self, other: &Observations) {
        self.observers.add(&other.observed);
        self.records += other.records;
        self.bytes += other.bytes;
        self.votes.add(&other.votes);
    }

    /// How many records have been observed.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// How many features and feature lists have been observed.
    pub fn feature_count(&self) -> usize {
        self.observers.example.feature_count()
    }

    /// The name of the records' [kind](Self::kind) in prose, or the full name of the message.
    pub fn record_name(&self) -> &str {
        self.observers.of(self.kind()).record_name(self.kind(), &self.declared)
    }

    /// Whether a record parses as that [kind](Self::kind).
    pub fn check(&self, payload: &[u8]) -> Result<(), Malformed> {
        if let Likeness::Malformed(cause) = self.judge(payload) { Err(cause) } else { Ok(()) }
    }

    /// How a record compares with the [kind](Self::kind). Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn judge(&self, payload: &[u8]) -> Likeness {
        let kind = self.kind();
        self.observers.of(kind).judge(payload, kind, &self.declared)
    }

    /// The layout that holds every record observed.
    pub fn finish(&self) -> Result<Layout, Error> {
        let Self { ref declared, lists, records, bytes, .. } = *self;
        let sample = Evidence {
            given: self.given_kind(),
            resembles: self.resembles(),
            declared,
            lists,
            records,
            bytes,
        };
        let mut remarks = Remarks::default();
        let mut columns = self.observers.of(self.kind()).plan(sample, &mut remarks)?;
        if let Some(schema) = declared.schema().filter(|_| !columns.is_pinned()) {
            columns = Arc::new(Picked::new(columns, &schema.columns, &mut remarks)?);
        }
        let marks = Arc::new(declared.marks(self.kind()));
        Ok(Layout::new(self.kind(), self.record_name(), columns, marks, remarks, records))
    }
}
