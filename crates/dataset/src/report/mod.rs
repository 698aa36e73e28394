//! The operations that say something about a data set, each a module that adds its method to [`Session`](crate::Session).

mod check;
mod compare;
mod inspect;
mod names;
mod page;
mod places;
mod tensorflow;

pub use check::{BrokenRule, CheckOptions, CheckReport, Finding, ImageColumn};
pub use compare::{CompareOptions, ComparedTable, Comparison, Duplicates, EqualRows};
pub use inspect::{Inspection, media_cells};
pub use places::RowPlace;
pub use tfarrow_bridge::validate::Exceeded;

use std::collections::HashSet;

use arrow::array::RecordBatch;
use tfarrow_bridge::Declarations;

use crate::session::InputRows;
use crate::source::Origin;
use crate::source::load_declarations;
use crate::{Batches, Input, Plan, Result, Session, parallel};

/// About what a thread holds of statistics, unless they are of very many features.
const THREAD_BYTES: u64 = 64 << 20;

/// Whether its rows are from CSV or JSON, which have hardly any types.
fn is_text(plan: &Plan) -> bool {
    plan.table().source.text_format().is_some()
}

/// The columns whose values were read from text, which has hardly any types: in CSV, JSON, or the names of folders.
fn columns_from_text(plan: &Plan) -> HashSet<String> {
    let is_in_path = |column: usize| matches!(plan.origin(column), Some(Origin::Partition(_)));
    let columns = plan.schema().fields().iter().enumerate();
    columns
        .filter(|(column, _)| is_text(plan) || is_in_path(*column))
        .map(|(_, field)| field.name().clone())
        .collect()
}

impl Session {
    /// What `inputs` are held to: the session's schema, or else the first that one of them was opened with.
    fn declared_for<'a>(&self, inputs: impl IntoIterator<Item = &'a Input>) -> Result<Declarations> {
        let own_options = inputs.into_iter().filter_map(|input| match &input.rows {
            InputRows::Plan(plan) => Some(plan.table().options()),
            _ => None,
        });
        let mut options = self.options.clone();
        if options.schema.is_none()
            && let Some(own) = own_options.into_iter().find(|own| own.schema.is_some())
        {
            options = own.clone();
            options.environment = self.options.environment.clone().or(options.environment);
        }
        if options.schema.is_none() && options.environment.is_none() {
            return Ok(Declarations::default());
        }
        load_declarations(&options, self.monitor())
    }

    /// Folds each batch, with the number of its first row, into one of several states, each of about `state_bytes`.
    fn fold_batches<S: Send>(
        &self,
        batches: Batches<'_>,
        state_bytes: u64,
        start: impl Fn() -> Result<S> + Sync,
        step: impl Fn(&mut S, RecordBatch, u64) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let mut next_row = 0;
        let numbered = batches.map(|batch| {
            let batch = batch?;
            let first_row = next_row;
            next_row += batch.num_rows() as u64;
            Ok((batch, first_row))
        });
        let threads = self.monitor().budget.threads(self.opener.threads, state_bytes.max(THREAD_BYTES));
        parallel::fold_stream(numbered, threads, start, |state, (batch, first_row)| {
            step(state, batch, first_row)
        })
    }
}
