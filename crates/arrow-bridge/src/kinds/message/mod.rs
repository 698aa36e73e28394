//! Users' own protobuf messages, as whole records or as the values of a feature.
//!
//! ptars-core does this conversion too, but it decodes every field, and has no end for a type that
//! contains itself.

mod arrays;
mod buffers;
mod observe;
mod plan;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, LargeBinaryArray};
use arrow::datatypes::Field;

pub(crate) use observe::Observer;
pub(crate) use plan::Message;

use super::{Checks, Fault, Kind, Rows};
use crate::types::{Misfit, RECORD_GROWTH};
use crate::{ColumnInfo, Likeness};
use buffers::{Buffers, Tally};
use observe::Coverage;

const TOO_LARGE: &str = "would take more than 2 GiB for its nested messages, which is the limit";

/// Records that are one message: a column for each of its fields.
#[derive(Debug)]
pub(crate) struct Messages {
    message: Arc<Message>,
    observed_bytes: Vec<u64>,
    coverage: Coverage,
}

impl Messages {
    pub(crate) fn new(message: &Arc<Message>, observer: &Observer) -> Self {
        Self {
            message: Arc::clone(message),
            observed_bytes: observer.bytes.clone(),
            coverage: observer.coverage(),
        }
    }
}

impl Kind for Messages {
    fn fields(&self) -> Vec<Field> {
        self.message.arrow_fields.iter().map(|field| field.as_ref().clone()).collect()
    }

    fn describe(&self, column: usize) -> ColumnInfo {
        ColumnInfo::new(&self.message.arrow_fields[column], "field")
    }

    fn observed_bytes(&self, column: usize) -> u64 {
        self.observed_bytes.get(column).copied().unwrap_or(0)
    }

    fn rows(&self, columns: &[usize], checks: Checks) -> Box<dyn Rows> {
        let mut is_wanted = vec![false; self.message.fields.len()];
        columns.iter().for_each(|&column| is_wanted[column] = true);
        Box::new(MessageRows {
            buffers: Buffers::new(&self.message, &|position| is_wanted[position]),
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
        (tally.slots, tally.contents, tally.has_wrong_wire_type) = (message.width(), 0, false);
        let fault = match buffers.decode(message, row, payload, tally) {
            Ok(()) if tally.slots <= RECORD_GROWTH => return Ok(tally.slots + tally.contents),
            Ok(()) => Fault::Misfit { feature: message.name().to_owned(), problem: TOO_LARGE.to_owned() },
            Err(cause) => cause.into(),
        };
        buffers.clear(message, row, row + 1);
        Err(fault)
    }
}

impl Rows for MessageRows {
    fn push(&mut self, row: usize, payload: &[u8]) -> Result<usize, Fault> {
        let likeness = self.checks.unwanted_features.then(|| self.message.judge(payload, self.coverage));
        if let Some(Likeness::Malformed(cause)) = likeness {
            return Err(cause.into());
        }
        let bytes = self.decode(row, payload)?;
        let Self { message, coverage, tally, .. } = self;
        // Only a record that gives a reason is parsed again.
        let is_suspect = tally.has_wrong_wire_type || message.starts_oddly(payload, *coverage);
        let likeness = likeness.or_else(|| is_suspect.then(|| message.judge(payload, *coverage)));
        if likeness.is_some_and(|likeness| likeness != Likeness::Like) {
            self.foreign.push(row);
        }
        Ok(bytes)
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

impl Message {
    /// Decodes byte strings that each hold one of these.
    pub(crate) fn decode_array(&self, values: &LargeBinaryArray) -> Result<ArrayRef, Misfit> {
        let (mut buffers, mut tally) = (Buffers::new(self, &|_| true), Tally::default());
        for (slot, value) in values.iter().enumerate() {
            tally.slots += self.width();
            let problem = match buffers.decode(self, slot, value.unwrap_or_default(), &mut tally) {
                Ok(()) if tally.slots <= RECORD_GROWTH => continue,
                Ok(()) => TOO_LARGE.to_owned(),
                Err(cause) => format!("has a value that is not a valid {}: {cause}", self.name()),
            };
            return Err(Misfit { slot, problem });
        }
        buffers.finish(self, values.len(), values.nulls().cloned()).map_err(|error| Misfit {
            slot: values.len() - 1,
            problem: format!("is too large for Arrow: {error}"),
        })
    }
}
