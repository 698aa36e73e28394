//! Which record each row of a selection is.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use tfarrow_core::places::Span;

use super::locate::{Located, locate, no_access, obstacle};
use crate::chance::Keys;
use crate::scan::{Plan, Request, Scan};
use crate::store::lookers;
use crate::{Error, Result, Selection, parallel};

/// The records of the files are counted end to end, and each row is one of them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Numbering {
    files: Vec<Located>,
    /// The count of the records up to the end of each file.
    ends: Vec<u64>,
    /// The record of each row, unless the rows are all the records in order.
    picks: Option<Vec<u64>>,
}

/// Why rows can only be had by reading through the input.
pub(crate) struct NoAccess(pub(crate) Error);

/// Where a row's record is.
pub(super) struct Address {
    /// A position in the table.
    pub(super) file: usize,
    pub(super) has_chunks: bool,
    pub(super) span: Span,
    pub(super) record: u64,
}

impl Numbering {
    pub(super) fn new(plan: &Plan<'_>, threads: usize) -> Result<Result<Self, NoAccess>> {
        let Plan { table, selection, .. } = *plan;
        if !table.options.unnest.is_empty() {
            let error = Error::usage("the items of unnested lists have no random access");
            let hint = "`tfarrow convert --unnest COLUMN` writes them as records of their own";
            return Ok(Err(NoAccess(error.with_hint(hint))));
        }
        if table.records().is_none() {
            let why = format!("{} input has no random access by row", table.source.format());
            return Ok(Err(NoAccess(no_access(why))));
        }
        let is_screened = selection.screens() || table.options.skips_records();
        // Files after the last wanted row are not opened.
        let needed = selection.rows_to_scan().filter(|_| !is_screened);
        let (mut numbering, mut waiting) = (Self::default(), &plan.files[..]);
        let lookers = lookers(waiting.iter().map(|&file| &*table.files[file]));
        // Locating a local file is a pass over it, and the allocator keeps megabytes for each thread that makes one.
        let locators =
            if waiting.iter().any(|&file| table.files[file].is_remote()) { lookers } else { threads };
        while !waiting.is_empty() && needed.is_none_or(|needed| numbering.len() < needed) {
            let round = needed.map_or(waiting.len(), |_| numbering.files.len().clamp(1, waiting.len()));
            let (files, most) =
                (&waiting[..round], needed.map_or(u64::MAX, |needed| needed - numbering.len()));
            waiting = &waiting[round..];
            if let Some(why) =
                parallel::map(files, lookers, |&file| obstacle(table, file))?.into_iter().flatten().next()
            {
                return Ok(Err(NoAccess(why)));
            }
            for located in parallel::map(files, locators, |&file| locate(table, file, most))? {
                numbering.ends.push(numbering.len() + located.places.records);
                numbering.files.push(located);
            }
        }
        if is_screened {
            numbering.picks = Some(numbering.passing(plan, threads)?);
        }
        if let Some(chosen) = choose(selection, numbering.len())? {
            numbering.picks = Some(chosen.into_iter().map(|row| numbering.record_of(row)).collect());
        }
        Ok(Ok(numbering))
    }

    pub(super) fn len(&self) -> u64 {
        self.picks.as_ref().map_or(self.ends.last().copied().unwrap_or(0), |picks| picks.len() as u64)
    }

    pub(super) fn address_of(&self, row: u64) -> Address {
        let overall = self.record_of(row);
        let nth = self.ends.partition_point(|end| *end <= overall);
        let Located { file, has_chunks, places } = &self.files[nth];
        let record = overall - (self.ends[nth] - places.records);
        Address { file: *file, has_chunks: *has_chunks, span: places.span_of(record), record }
    }

    pub(super) fn picks_digest(&self) -> u64 {
        self.picks.iter().flatten().fold(0, |digest, record| Keys::for_sample(digest).of(*record))
    }

    fn record_of(&self, row: u64) -> u64 {
        self.picks.as_ref().map_or(row, |picks| picks[row as usize])
    }

    /// The records that a scan makes rows of.
    fn passing(&self, plan: &Plan<'_>, threads: usize) -> Result<Vec<u64>> {
        let request = Request { record_numbers: true, limit: None, ..plan.scan.request().without_columns() };
        let scan = Scan::new(plan.table, request)?;
        let of_file = |(located, end): &(&Located, &u64)| {
            let (first, mut picks) = (*end - located.places.records, Vec::new());
            for batch in Arc::clone(&scan).batches(vec![located.file], threads.div_ceil(self.files.len())) {
                picks.extend(
                    batch?
                        .column(0)
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .map(|record| first + *record as u64),
                );
            }
            match picks.last().is_some_and(|last| last >= *end) {
                true => Err(Error::damaged("it has more records than its index")
                    .in_file(plan.table.files[located.file].name())),
                false => Ok(picks),
            }
        };
        Ok(parallel::map(&self.files.iter().zip(&self.ends).collect::<Vec<_>>(), threads, of_file)?.concat())
    }
}

/// The rows that `selection` wants of `count` that pass its filter, unless that is all of them in order.
/// They are those that [`arrange`](crate::arrange::arrange) gives.
fn choose(selection: &Selection, count: u64) -> Result<Option<Vec<u64>>> {
    let limit = selection.limit.unwrap_or(u64::MAX);
    let mut rows: Vec<_> = match (&selection.rows, selection.sample) {
        (Some(numbers), _) => numbers.check(count).map(|()| numbers.iter().collect())?,
        (None, Some(sample)) => {
            let keys = Keys::for_sample(selection.seed);
            let bound = sample.bound(keys, count);
            (0..count).filter(|row| bound.admits(keys.of(*row))).collect()
        }
        (None, None) if selection.shuffle => (0..count).collect(),
        (None, None) => return Ok((limit < count).then(|| (0..limit).collect())),
    };
    if selection.shuffle {
        let keys = Keys::for_shuffle(selection.seed);
        let mut keyed: Vec<_> = rows.into_iter().zip(0..).map(|(row, place)| (keys.of(place), row)).collect();
        keyed.sort_unstable();
        rows = keyed.into_iter().map(|(_, row)| row).collect();
    }
    rows.truncate(limit.try_into().unwrap_or(usize::MAX));
    Ok(Some(rows))
}
