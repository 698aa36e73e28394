//! Records that are a protobuf message of the user's.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

use super::{Checks, Columns, Evidence, Fault, Kind, Remarks, RowBuffers};
use crate::limits::RECORD_GROWTH;
use crate::protobuf::{Buffers, Coverage, Fit, Message, TOO_LARGE, Tally};
use crate::{ColumnInfo, Declarations, Error, Likeness, Members, RecordKind};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Observer {
    /// Non-empty records that look like the message, less those that do not.
    votes: i64,
    /// Of the records that look like it, those with a field that the descriptor lacks, less the others.
    partial_votes: i64,
    /// About how much memory each field has taken.
    bytes: Vec<u64>,
}

impl Kind for Observer {
    type Observed = Self;

    fn observe(&mut self, payload: &[u8], _: RecordKind, declared: &Declarations) -> Likeness {
        let Some(message) = declared.message() else { return Likeness::Like };
        self.bytes.resize(message.fields.len(), 0);
        let mut fit = Fit::default();
        let parsed =
            message.examine(payload, &mut fit, &mut |position, size| self.bytes[position] += size as u64);
        // A descriptor may list few of the fields, so unknown ones say nothing.
        let is_like = parsed.is_ok() && fit.known > 0 && fit.wrong_wire_types == 0;
        self.votes += if is_like { 1 } else { -1 };
        if is_like {
            self.partial_votes += if fit.unknown > 0 { 1 } else { -1 };
        }
        parsed.map_or_else(Likeness::Malformed, |()| fit.likeness(Coverage::Partial))
    }

    fn judge(&self, payload: &[u8], _: RecordKind, declared: &Declarations) -> Likeness {
        declared.message().map_or(Likeness::Like, |message| message.judge(payload, self.coverage()))
    }

    fn observed(&self) -> Self {
        self.clone()
    }

    fn add(&mut self, other: &Self) {
        self.votes += other.votes;
        self.partial_votes += other.partial_votes;
        self.bytes.resize(self.bytes.len().max(other.bytes.len()), 0);
        self.bytes.iter_mut().zip(&other.bytes).for_each(|(own, theirs)| *own += theirs);
    }

    fn record_name<'a>(&self, kind: RecordKind, declared: &'a Declarations) -> &'a str {
        declared.message().map_or(kind.name(), |message| message.name())
    }

    fn plan(&self, sample: Evidence<'_>, remarks: &mut Remarks) -> Result<Arc<dyn Columns>, Error> {
        let message = sample.declared.message().ok_or_else(|| sample.needs("`--proto` and `--message`"))?;
        // A string or bytes field takes in anything, the features of an Example included.
        let depth = if sample.resembles == Some(RecordKind::Ranking) { 3 } else { 2 };
        let is_other_kind = sample.resembles.is_some() && !message.nests_at_one(depth);
        if self.votes < 0 || is_other_kind {
            let instead = match sample.resembles {
                Some(kind) => {
                    format!("they look like {}, which needs no `--proto` or `--message`", kind.name())
                }
                None => "`tfarrow inspect` shows their fields".to_owned(),
            };
            remarks.warnings.push(format!("the records do not look like {}; {instead}", message.name()));
        }
        let message = Arc::clone(message);
        let observed_bytes = self.bytes.clone();
        let fields = message.arrow_fields.iter().map(|field| field.as_ref().clone()).collect();
        Ok(Arc::new(Messages { message, fields, members: None, observed_bytes, coverage: self.coverage() }))
    }
}

impl Observer {
    fn coverage(&self) -> Coverage {
        if self.partial_votes > 0 { Coverage::Partial } else { Coverage::Whole }
    }
}

/// Records that are one message: a column for each of its fields.
#[derive(Debug, Clone)]
struct Messages {
    message: Arc<Message>,
    fields: Vec<Field>,
    /// If not all the fields of nested messages are wanted.
    members: Option<Members>,
    observed_bytes: Vec<u64>,
    coverage: Coverage,
}

impl Columns for Messages {
    fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn describe(&self, column: usize) -> ColumnInfo {
        ColumnInfo::new(&self.fields[column], "field")
    }

    fn observed_bytes(&self, column: usize) -> u64 {
        self.observed_bytes.get(column).copied().unwrap_or(0)
    }

    fn narrowed(&self, members: &Members) -> Option<Arc<dyn Columns>> {
        let mut narrowed = Self { members: Some(members.clone()), ..self.clone() };
        // The buffers decide what is left out, so an empty batch has the types.
        let mut buffers = Buffers::new(&self.message, &|_| true, Some(members));
        for ((field, column), plan) in
            narrowed.fields.iter_mut().zip(&mut buffers.columns).zip(&self.message.fields)
        {
            field.set_data_type(column.finish(plan, 0, None).ok()?.data_type().clone());
        }
        Some(Arc::new(narrowed))
    }

    fn rows(&self, columns: &[usize], checks: Checks) -> Box<dyn RowBuffers> {
        let mut is_wanted = vec![false; self.message.fields.len()];
        for &column in columns {
            is_wanted[column] = true;
        }
        Box::new(MessageRows {
            buffers: Buffers::new(&self.message, &|position| is_wanted[position], self.members.as_ref()),
            message: Arc::clone(&self.message),
            columns: columns.to_vec(),
            tally: Tally::default(),
            checks,
            coverage: self.coverage,
            foreign: Vec::new(),
        })
    }
}

struct MessageRows {
    message: Arc<Message>,
    buffers: Buffers,
    columns: Vec<usize>,
    tally: Tally,
    checks: Checks,
    coverage: Coverage,
    foreign: Vec<usize>,
}

impl MessageRows {
    #[inline(always)]
    fn decode(&mut self, row: usize, payload: &[u8]) -> Result<usize, Fault> {
        let Self { message, buffers, tally, .. } = self;
        if self.columns.is_empty() {
            return Ok(0);
        }
        tally.slots = message.width();
        tally.contents = 0;
        tally.has_wrong_wire_type = false;
        tally.has_new_unlisted = false;
        let fault = match buffers.decode(message, row, payload, tally) {
            Ok(()) if tally.slots <= RECORD_GROWTH => return Ok(tally.slots + tally.contents),
            Ok(()) => Fault::Misfit { feature: message.name().to_owned(), problem: TOO_LARGE.to_owned() },
            Err(cause) => cause.into(),
        };
        buffers.clear(message, row, row + 1);
        Err(fault)
    }
}

impl RowBuffers for MessageRows {
    fn push(&mut self, row: usize, payload: &[u8]) -> Result<usize, Fault> {
        let likeness = self.checks.unwanted_features.then(|| self.message.judge(payload, self.coverage));
        if let Some(Likeness::Malformed(cause)) = likeness {
            return Err(cause.into());
        }
        let bytes = self.decode(row, payload)?;
        let Self { message, coverage, tally, .. } = self;
        // Only a record that gives a reason is parsed again.
        if tally.has_new_unlisted || tally.has_wrong_wire_type {
            tally.unlisted.search(message, payload);
        }
        let is_suspect = tally.has_wrong_wire_type || message.starts_oddly(payload, *coverage);
        let likeness = likeness.or_else(|| is_suspect.then(|| message.judge(payload, *coverage)));
        if likeness.is_some_and(|likeness| likeness != Likeness::Like) {
            self.foreign.push(row);
        }
        Ok(bytes)
    }

    fn take_unlisted_fields(&mut self) -> Vec<String> {
        self.tally.unlisted.take()
    }

    fn take_foreign(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.foreign)
    }

    fn finish(&mut self, rows: usize) -> Result<Vec<ArrayRef>, (usize, Fault)> {
        let finish = |&column: &usize| {
            self.buffers.columns[column].finish(&self.message.fields[column], rows, None).map_err(|error| {
                let feature = self.message.arrow_fields[column].name().clone();
                (rows - 1, Fault::Misfit { feature, problem: format!("is too large for Arrow: {error}") })
            })
        };
        self.columns.iter().map(finish).collect::<Vec<_>>().into_iter().collect()
    }
}
