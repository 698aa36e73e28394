//! Which record, and which of its items, each row of a plan is.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};

use super::Access;
use super::locate::{Located, locate, no_access, obstacle};
use crate::exec::stream::read_files;
use crate::exec::{SpillDir, batch_of, operators};
use crate::plan::random::Keys;
use crate::plan::{Demand, Hidden, Pipeline, Plan, ScanRequest};
use crate::source::{Address, BatchIter};
use crate::store::lookers;
use crate::{Error, Result, parallel};

const BATCH_ROWS: u64 = 1 << 16;

/// The records of the files are counted end to end, and each row is from one of them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Numbering {
    files: Vec<Located>,
    /// The count of the records up to the end of each file.
    ends: Vec<u64>,
    /// The record of each row, unless the rows are all the records in order.
    picks: Option<Vec<u64>>,
    /// The [`Hidden::Row`] of each row, if that is wanted and the content chooses the rows. Otherwise it is the record's.
    pub(super) table_rows: Vec<u64>,
    /// For each unnesting, the position of each row's item.
    pub(super) item_positions: Vec<Vec<u64>>,
}

impl Numbering {
    /// Runs `plan` as a stream that has nothing of its rows but their places. So no rule for choosing rows stands here.
    pub(super) fn new(plan: &Plan, wants_table_rows: bool, threads: usize) -> Result<Access<Self>> {
        let table = plan.table();
        if plan.chooses_by_chance() {
            let error = Error::usage("rows that are chosen by random values cannot be found again");
            return Ok(Access::Impossible(error.with_hint("write them to files first, or take a `sample`")));
        }
        if table.records().is_none() && !table.has_bundles() {
            let why = format!("{} input has no random access by row", table.source.format());
            return Ok(Access::Impossible(no_access(table, why)));
        }
        let mut demand =
            Demand { item_positions: true, ..Demand::of_hidden(&[Hidden::File, Hidden::Record]) };
        let mut pipeline = Pipeline::new(plan, demand.clone())?;
        let reads_records = pipeline.chooses_by_content();
        if reads_records && wants_table_rows {
            demand.hidden.push(Hidden::Row);
            pipeline = Pipeline::new(plan, demand)?;
        }

        let mut numbering = Self::default();
        // Files after the last wanted row are not opened.
        let needed = pipeline.request.limit.filter(|_| !reads_records);
        if let Some(why) = numbering.locate_files(&pipeline, needed, threads)? {
            return Ok(Access::Impossible(why));
        }
        if !reads_records
            && pipeline.stages.is_empty()
            && needed.is_none_or(|needed| needed >= numbering.len())
        {
            return Ok(Access::Possible(numbering));
        }
        let places =
            if reads_records { read_files(&pipeline, threads)? } else { numbering.all_places(&pipeline) };
        let spill_dir = SpillDir::temporary(&table.monitor);
        let places = operators::apply(pipeline.split_stages().1, places, &spill_dir, threads);
        numbering.take_picks(places, &pipeline)?;
        Ok(Access::Possible(numbering))
    }

    /// Locates at least the first `needed` records, or says why a file has no random access.
    fn locate_files(
        &mut self,
        pipeline: &Pipeline,
        needed: Option<u64>,
        threads: usize,
    ) -> Result<Option<Error>> {
        let table = &pipeline.table;
        let mut waiting = &pipeline.files[..];
        let lookers = lookers(waiting.iter().map(|&file| &*table.files[file]));
        // Locating a local file is a pass over it, and the allocator keeps megabytes for each thread that makes one.
        let locators =
            if waiting.iter().any(|&file| table.files[file].is_remote()) { lookers } else { threads };
        while !waiting.is_empty() && needed.is_none_or(|needed| self.len() < needed) {
            let round = needed.map_or(waiting.len(), |_| self.files.len().clamp(1, waiting.len()));
            let most = needed.map_or(u64::MAX, |needed| needed - self.len());
            let files;
            (files, waiting) = waiting.split_at(round);
            let obstacles = parallel::map(files, lookers, |&file| obstacle(table, file))?;
            if let Some(why) = obstacles.into_iter().flatten().next() {
                return Ok(Some(why));
            }
            for located in parallel::map(files, locators, |&file| locate(table, file, most))? {
                self.ends.push(self.len() + located.places.records);
                self.files.push(located);
            }
        }
        Ok(None)
    }

    /// What the scan of `pipeline` would give if it has no filter: the file and the number of each record.
    fn all_places(&self, pipeline: &Pipeline) -> BatchIter {
        let ScanRequest { limit, .. } = pipeline.request;
        let mut rows_left = limit.unwrap_or(u64::MAX);
        let mut runs = Vec::new();
        for Located { file, places, .. } in &self.files {
            let records = places.records.min(rows_left);
            rows_left -= records;
            let starts = (0..records).step_by(BATCH_ROWS as usize);
            runs.extend(
                starts.map(|first| (*file as i64, first as i64..records.min(first + BATCH_ROWS) as i64)),
            );
        }
        let schema = pipeline.schema_by_file();
        Box::new(runs.into_iter().map(move |(file, records)| {
            let records = Int64Array::from_iter_values(records);
            let count = records.len();
            let columns: Vec<ArrayRef> =
                vec![Arc::new(Int64Array::from_value(file, count)), Arc::new(records)];
            batch_of(&schema, columns, count)
        }))
    }

    fn take_picks(&mut self, places: BatchIter, pipeline: &Pipeline) -> Result<()> {
        let located: HashMap<_, _> = self.files.iter().map(|located| located.file as i64).zip(0..).collect();
        let mut picks = Vec::new();
        // The columns after the file and the record.
        let mut others = vec![Vec::new(); pipeline.schema.fields().len() - 2];
        for batch in places {
            let batch = batch?;
            let numbers = |column: usize| batch.column(column).as_primitive::<Int64Type>().values();
            for (file, &record) in numbers(0).iter().zip(numbers(1)) {
                let nth: usize = located[file];
                let Located { file, places, .. } = &self.files[nth];
                if record as u64 >= places.records {
                    let error = Error::damaged("it has more records than its index");
                    return Err(error.in_file(pipeline.table.files[*file].name()));
                }
                picks.push(self.ends[nth] - places.records + record as u64);
            }
            for (column, all) in (2..).zip(&mut others) {
                all.extend(numbers(column).iter().map(|&number| number as u64));
            }
        }
        if pipeline.demand.hidden.contains(&Hidden::Row) {
            self.table_rows = others.remove(0);
        }
        self.item_positions = others;
        picks.shrink_to_fit();
        self.picks = Some(picks);
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        self.picks.as_ref().map_or(self.ends.last().copied().unwrap_or(0), |picks| picks.len() as u64)
    }

    pub(super) fn address_of(&self, row: u64) -> Address {
        let overall = self.record_of(row);
        let nth = self.ends.partition_point(|end| *end <= overall);
        let Located { file, has_chunks, places } = &self.files[nth];
        let record = overall - (self.ends[nth] - places.records);
        let table_row = self.table_rows.get(row as usize).copied().unwrap_or(overall);
        Address { file: *file, has_chunks: *has_chunks, span: places.span_of(record), record, table_row }
    }

    pub(super) fn picks_digest(&self) -> u64 {
        let numbers = self.picks.iter().chain(&self.item_positions).flatten();
        numbers.fold(0, |digest, number| Keys::for_sample(digest).of(*number))
    }

    pub(super) fn record_of(&self, row: u64) -> u64 {
        self.picks.as_ref().map_or(row, |picks| picks[row as usize])
    }
}
