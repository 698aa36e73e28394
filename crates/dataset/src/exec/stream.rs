//! The executor that gives all of a pipeline's rows in order.

use std::sync::Arc;

use super::{Access, Rows, SMALL_LIMIT, Scan, SpillDir, apply_by_file, lazily, operators};
use crate::Result;
use crate::plan::Pipeline;
use crate::source::BatchIter;

/// What it takes to know where one record is.
const OFFSET_BYTES: u64 = 8;

/// The rows of `pipeline`. No work is done until the first is asked for.
///
/// `by_file` are the rows after the stages that work on each file apart, if other processes make them.
pub(crate) fn stream(
    pipeline: Pipeline,
    by_file: Option<BatchIter>,
    spill_dir: SpillDir,
    threads: usize,
) -> BatchIter {
    lazily(move || {
        if is_cheaper_by_number(&pipeline)
            && let Access::Possible(rows) = Rows::new(&pipeline.plan, &pipeline.demand, threads)?
        {
            return Ok(Box::new(Arc::new(rows).stream()));
        }
        let rows = by_file.map_or_else(|| read_files(&pipeline, threads), Ok)?;
        Ok(operators::apply(pipeline.split_stages().1, rows, &spill_dir, threads))
    })
}

/// The rows of `pipeline`, made by this process.
pub fn stream_locally(pipeline: Pipeline, threads: usize) -> BatchIter {
    let spill_dir = SpillDir::temporary(&pipeline.table.monitor);
    stream(pipeline, None, spill_dir, threads)
}

/// The rows of all the files, after the stages that work on each apart.
pub(super) fn read_files(pipeline: &Pipeline, threads: usize) -> Result<BatchIter> {
    let monitor = &pipeline.table.monitor;
    monitor.expect_more(pipeline.stored_bytes());
    let scan = Scan::new(&pipeline.table, pipeline.request.clone())?;
    Ok(apply_by_file(pipeline.split_stages().0, scan.batches(pipeline.files.clone(), threads), monitor))
}

/// Whether so few rows are picked that fetching just those is better than reading through all.
fn is_cheaper_by_number(pipeline: &Pipeline) -> bool {
    let record_size = pipeline.table.source.record_size().unwrap_or(0).max(1);
    let records = (pipeline.stored_bytes() / record_size).min(pipeline.request.limit.unwrap_or(u64::MAX));
    pipeline.most_picked_rows().is_some_and(|rows| rows <= SMALL_LIMIT)
        && !pipeline.chooses_by_content()
        && records * OFFSET_BYTES <= pipeline.table.monitor.budget.for_sorting() / 2
        && !pipeline.is_all_cached()
}
