//! How many rows come before each file, which is where its `_row` starts.

use std::sync::{Arc, Mutex};

use crate::store::InputFile;
use crate::{Error, ReadOptions, Result, lock};

#[derive(Debug)]
pub(crate) enum FirstRows {
    /// For the table's first files, as far as that has been needed.
    Counted(Mutex<Vec<u64>>),
    /// In a task, whose files are only some of the table's. Empty if the task gives no `_row`.
    Sent(Vec<u64>),
}

impl Default for FirstRows {
    fn default() -> Self {
        Self::Counted(Mutex::new(vec![0]))
    }
}

impl FirstRows {
    /// That of `file`. `count` gives the rows of each of some earlier files, which no metadata lists.
    pub(crate) fn of(
        &self,
        file: usize,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        count: impl FnOnce(&[usize]) -> Result<Vec<u64>>,
    ) -> Result<u64> {
        let not_counted = || Error::query("the rows before a file have not been counted");
        let mut first_rows = match self {
            Self::Counted(first_rows) => lock(first_rows),
            Self::Sent(first_rows) => return first_rows.get(file).copied().ok_or_else(not_counted),
        };
        let listed = |file: usize| files[file].listed_records().filter(|_| !options.skips_records());
        let unknown = first_rows.len() - 1..file;
        let unlisted: Vec<_> = unknown.clone().filter(|&before| listed(before).is_none()).collect();
        if unlisted.iter().any(|&before| files[before].is_pipe()) {
            return Err(Error::usage("the rows after a pipe cannot be numbered; give the pipe last"));
        }
        let mut counts = if unlisted.is_empty() { Vec::new() } else { count(&unlisted)? }.into_iter();
        for before in unknown {
            let rows = listed(before).or_else(|| counts.next()).ok_or_else(not_counted)?;
            let next = first_rows[before] + rows;
            first_rows.push(next);
        }
        Ok(first_rows[file])
    }
}
