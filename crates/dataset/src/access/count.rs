//! Counts rows without decoding them.

use super::locate;
use crate::scan::{Request, Scan};
use crate::store::lookers;
use crate::{Result, parallel};

/// How many rows of each of `files` pass the scan's filter. Footers and indexes are used where they can say.
pub(crate) fn count_each_file(scan: &Scan, files: &[usize], threads: usize) -> Result<Vec<u64>> {
    let (table, request) = (scan.table(), scan.request());
    let from_index = |&file: &usize| {
        let is_screened =
            request.filter.is_some() || request.shares.is_some() || table.options.skips_mismatches();
        if is_screened || table.records().is_none() || locate::obstacle(table, file)?.is_some() {
            return Ok(None);
        }
        Ok(locate::stored(table, &table.files[file])?.map(|places| places.records))
    };
    let indexed = parallel::map(files, lookers(files.iter().map(|&file| &*table.files[file])), from_index)?;
    let unknown: Vec<_> =
        files.iter().zip(&indexed).filter(|(_, count)| count.is_none()).map(|(file, _)| *file).collect();
    let request = Request { limit: None, prefetch: table.prefetch(&unknown), ..request.without_columns() };
    let scan = Scan::new(table, request)?;
    let count = |&file: &usize| {
        let batches = scan.batches(vec![file], threads.div_ceil(unknown.len()));
        batches.map(|batch| Ok(batch?.num_rows() as u64)).sum::<Result<u64>>()
    };
    let mut scanned = parallel::map(&unknown, threads, count)?.into_iter();
    Ok(indexed.into_iter().filter_map(|count| count.or_else(|| scanned.next())).collect())
}
