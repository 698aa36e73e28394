//! Splits that only the values of a column `split` tell, as in CSV, which has no place for a mark.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::exec::stream_locally;
use crate::find::{SPLIT, is_held_out, no_such_split};
use crate::plan::{Demand, Pipeline, Step, mixed_splits};
use crate::source::Table;
use crate::store::is_small;
use crate::{Plan, Result};

/// A column with more distinct values than this is about something else than splits.
const MOST_SPLITS: usize = 1000;

/// The distinct values of a table's column `split`, up to the row at which they `are_enough`.
///
/// `None` if there are no rows, or they cannot be read ahead. What is wrong with them is left to the read that follows.
fn split_values(
    table: &Arc<Table>,
    threads: usize,
    are_enough: impl Fn(&BTreeSet<String>) -> bool,
) -> Result<Option<BTreeSet<String>>> {
    let column = table.source.schema().fields().find(SPLIT);
    let Some((column, _)) = column.filter(|_| table.can_be_read_twice()) else { return Ok(None) };
    let pipeline = Pipeline::new(&Plan::new(Arc::clone(table), None), Demand::of_columns(vec![column]))?;
    let mut values = BTreeSet::new();
    let mut has_rows = false;
    for batch in stream_locally(pipeline, threads) {
        table.monitor.check_cancelled()?;
        let texts = batch.ok().and_then(|batch| cast(batch.column(0), &DataType::LargeUtf8).ok());
        let Some(texts) = texts else { return Ok(None) };
        has_rows |= !texts.is_empty();
        for text in texts.as_string::<i64>().iter().flatten() {
            if !values.contains(text) {
                values.insert(text.to_owned());
            }
        }
        if values.len() > MOST_SPLITS {
            return Ok(None);
        }
        if are_enough(&values) {
            break;
        }
    }
    Ok(has_rows.then_some(values))
}

impl Plan {
    /// For a table that has just been opened: the rows of the splits that are asked for, if a column tells those.
    /// Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn of_chosen_splits(self, threads: usize) -> Result<Self> {
        let Some(chosen) = self.table().splits_chosen_by_column() else { return Ok(self) };
        let names: Vec<_> = chosen.iter().map(|name| format!("'{}'", name.replace('\'', "''"))).collect();
        let marked = self.table().marked_splits();
        if chosen.iter().any(|name| !marked.contains(name)) {
            let first_unknown =
                |values: &BTreeSet<String>| chosen.iter().find(|name| !values.contains(*name));
            if let Some(values) =
                split_values(self.table(), threads, |values| first_unknown(values).is_none())?
            {
                if let Some(name) = first_unknown(&values) {
                    return Err(no_such_split(name, &Vec::from_iter(values)));
                }
            } else {
                let names = names.join(" or ");
                self.monitor()
                    .note(format!("the rows are chosen by their column {SPLIT}, which has to be {names}"));
            }
        }
        self.then(&[Step::Filter(format!("CAST({SPLIT} AS VARCHAR) IN ({})", names.join(", ")))])
    }

    /// Refuses a table whose column `split` has held-out rows among others, unless the user has chosen.
    pub(super) fn refuse_mixed_split_values(&self, consumer: &str, threads: usize) -> Result<()> {
        let table = self.table();
        // One feature of a record cannot be read without all the others.
        let is_too_costly = table.source.is_of_records() && !is_small(&table.files);
        if !self.has_unknown_splits() || is_too_costly {
            return Ok(());
        }
        let are_mixed =
            |values: &BTreeSet<String>| values.len() > 1 && values.iter().any(|name| is_held_out(name));
        match split_values(table, threads, are_mixed)?.filter(are_mixed) {
            Some(values) => Err(mixed_splits(consumer, &Vec::from_iter(values))),
            None => Ok(()),
        }
    }
}
