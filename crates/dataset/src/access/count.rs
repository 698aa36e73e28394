//! Counts rows without decoding them.

use super::locate;
use crate::scan::{Plan, Request, Scan};
use crate::store::lookers;
use crate::{Result, parallel};

/// How many rows of each of the plan's files pass its filter. Footers and indexes are used where they can say.
pub(crate) fn count_each_file(plan: &Plan<'_>, threads: usize) -> Result<Vec<u64>> {
    let Plan { table, files, selection, .. } = plan;
    let from_index = |&file: &usize| {
        let is_screened = selection.screens() || table.options.skips_mismatches();
        if is_screened || table.records().is_none() || locate::obstacle(table, file)?.is_some() {
            return Ok(None);
        }
        Ok(locate::stored(table, &table.files[file])?.map(|places| places.records))
    };
    let indexed = parallel::map(files, lookers(files.iter().map(|&file| &*table.files[file])), from_index)?;
    let unknown: Vec<_> =
        files.iter().zip(&indexed).filter(|(_, count)| count.is_none()).map(|(file, _)| *file).collect();
    let request =
        Request { limit: None, prefetch: table.prefetch(&unknown), ..plan.scan.request().without_columns() };
    let scan = Scan::new(table, request)?;
    let count = |&file: &usize| scan.count(file, threads.div_ceil(unknown.len()));
    let mut scanned = parallel::map(&unknown, threads, count)?.into_iter();
    Ok(indexed.into_iter().filter_map(|count| count.or_else(|| scanned.next())).collect())
}
