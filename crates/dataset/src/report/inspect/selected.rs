//! Profiles only the records that a selection has.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use tfarrow_bridge::{Detail, Expectations, RecordKind};
use tfarrow_core::{Position, Record};

use super::Worker;
use super::gallery::RecordSample;
use crate::exec::SpillDir;
use crate::plan::{Demand, Hidden, Pipeline};
use crate::source::{Records, Table};
use crate::store::{InputFile, lookers};
use crate::{Input, Result, Session, parallel};

impl Session {
    pub(super) fn profile_selected(
        &self,
        input: Input,
        kind: RecordKind,
        detail: Detail,
        expected: &Expectations,
        shown: &RecordSample,
    ) -> Result<Worker> {
        let mut input = self.open(input)?;
        let mut worker = self.with_plan(&mut input, |plan, can_restart| {
            let demand = Demand::of_hidden(&[Hidden::Payload, Hidden::File, Hidden::Record, Hidden::Offset]);
            let mut worker = Worker::new(kind, self.options.lists, detail, expected);
            for batch in
                self.batches(Pipeline::new(plan, demand)?, SpillDir::temporary(self.monitor()), can_restart)
            {
                self.observe_batch(&batch?, plan.table(), shown, &mut worker, kind)?;
            }
            Ok(worker)
        })?;
        let table = input.plan.table();
        let codec_of = |file: &Arc<InputFile>| {
            if file.is_pipe() {
                return Ok(file
                    .storage(self.monitor())
                    .map_or("unknown".to_owned(), |storage| storage.compression.to_string()));
            }
            // The first record says how those of an ArrayRecord file are compressed. Damage is not looked for here.
            let mut records =
                Records::open_start(file, 1 << 10, &self.options, self.monitor())?.collecting_damage(0);
            records.next(|_| Ok(())).map(|_| records.codec_name())
        };
        for codec in parallel::map(&table.files, lookers(table.files.iter().map(|file| &**file)), codec_of)? {
            *worker.compression.entry(codec).or_default() += 1;
        }
        Ok(worker)
    }

    /// The columns of `batch` are the payloads and their places.
    fn observe_batch(
        &self,
        batch: &RecordBatch,
        table: &Table,
        shown: &RecordSample,
        Worker { profiler, .. }: &mut Worker,
        kind: RecordKind,
    ) -> Result<()> {
        let number = |column: usize, row| batch.column(column).as_primitive::<Int64Type>().value(row) as u64;
        for row in 0..batch.num_rows() {
            let payload = batch.column(0).as_binary::<i64>().value(row);
            let record = Record::new(payload, Position { record: number(2, row), offset: number(3, row) });
            let file = number(1, row) as usize;
            if self.observe_record(record, &table.files[file], kind, profiler)? {
                shown.observe(record, file);
            }
        }
        Ok(())
    }
}
