//! Profiles only the records that a selection has.

use std::collections::HashMap;
use std::ops::RangeFrom;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use tfarrow_bridge::RecordKind;
use tfarrow_core::{Position, Record};

use super::gallery::Candidate;
use super::{Worker, place_in_words};
use crate::records::Records;
use crate::scan::ByDefault;
use crate::spool::Room;
use crate::store::{InputFile, lookers};
use crate::table::{Origin, Table};
use crate::{ReadOptions, Result, Selection, Session, parallel};

impl Session {
    pub(super) fn profile_selected(
        &self,
        inputs: &[PathBuf],
        selection: &Selection,
        kind: RecordKind,
    ) -> Result<Worker> {
        let table = self.opener.open(inputs, &ReadOptions { provenance: true, ..self.options.clone() })?;
        let mut worker = self.with_table(&table, selection, |table, can_restart| {
            let is_provenance = |&column: &usize| {
                matches!(table.origin(column), Origin::File | Origin::Record | Origin::Offset)
            };
            let provenance = (0..table.schema.fields().len()).filter(is_provenance);
            let columns = Some(provenance.map(|column| table.schema.field(column).name().clone()).collect());
            let selection = Selection { columns, ..selection.clone() };
            let plan = self.plan(table, &selection, ByDefault::Payloads)?;
            let positions = table.files.iter().map(|file| file.name().to_string()).zip(0..).collect();
            let (mut worker, mut numbers) = (Worker::new(kind, self.options.lists), 0..);
            for batch in self.batches_of(&plan, Room::temporary(self.monitor()), can_restart) {
                self.observe_batch(&batch?, table, &positions, &mut numbers, &mut worker, kind)?;
            }
            Ok(worker)
        })?;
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

    /// The columns of `batch` are the payloads and their provenance. `positions` are those of the files, by name.
    /// `numbers` counts the chosen records.
    fn observe_batch(
        &self,
        batch: &RecordBatch,
        table: &Table,
        positions: &HashMap<String, usize>,
        numbers: &mut RangeFrom<u64>,
        Worker { profiler, gallery, .. }: &mut Worker,
        kind: RecordKind,
    ) -> Result<()> {
        let number = |column: usize, row| batch.column(column).as_primitive::<Int64Type>().value(row) as u64;
        for (row, nth) in (0..batch.num_rows()).zip(numbers) {
            let (payload, name) = (
                batch.column(0).as_binary::<i64>().value(row),
                batch.column(1).as_string::<i64>().value(row),
            );
            let record = Record::new(payload, Position { record: number(2, row), offset: number(3, row) });
            let file = &table.files[positions[name]];
            let place = || place_in_words(record, file);
            self.observe_record(record, file, kind, profiler, (gallery, Candidate::in_order(nth, &place)))?;
        }
        Ok(())
    }
}
