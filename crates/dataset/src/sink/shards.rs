//! Writes `name@N`: runs of rows of equal length.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use tfarrow_bridge::Written;

use super::{Encoding, Inputs, Staging, Supersedes, Writer};
use crate::exec::RowCutter;
use crate::exec::Spill;
use crate::find::ShardSpec;
use crate::{Batches, Monitor, Result};

impl Writer {
    pub(super) fn write_shards(
        &self,
        series: &ShardSpec,
        batches: Batches<'_>,
        threads: usize,
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<(Staging, Vec<Written>)> {
        let names = self.shard_names(series);
        let staging = self.stage(
            &self.target.place.parent(),
            &names,
            Supersedes::Series(self.format()),
            inputs,
            monitor,
        )?;
        let written = self.for_each_split(batches, monitor, |folder, rows| {
            // The number of rows is known only at the end.
            let mut spill = Spill::new(&self.schema, &self.spill_dir(monitor))?;
            for batch in rows {
                spill.push(&batch?)?;
            }
            let rows = spill.rows();
            let names: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
            self.write_runs(spill.replay()?, rows, &staging, &names, self.encoding(threads))
        })?;
        Ok((staging, written.concat()))
    }

    pub(super) fn shard_names(&self, series: &ShardSpec) -> Vec<PathBuf> {
        // Readers of tables go by the extension, so it comes last whichever way it was written.
        let series = if self.format().holds_records() {
            series.clone()
        } else {
            series.clone().with_extension_last(self.format().extension())
        };
        (0..series.count).map(|number| series.name(number).into()).collect()
    }

    /// Writes an equal run of `batches`, which have so many `rows`, under each of `names`.
    pub(super) fn write_runs(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        rows: u64,
        staging: &Staging,
        names: &[PathBuf],
        encoding: Encoding<'_>,
    ) -> Result<Vec<Written>> {
        let mut cutter = RowCutter::new(batches);
        let count = names.len() as u64;
        let mut first_row = 0;
        let write_shard = |(name, number): (&PathBuf, u64)| {
            let own_rows = rows / count + u64::from(number < rows % count);
            let encoding = Encoding { first_row, ..encoding };
            first_row += own_rows;
            self.write_one(staging, name, cutter.next_rows(own_rows), encoding)
        };
        names.iter().zip(0..).map(write_shard).collect()
    }
}
