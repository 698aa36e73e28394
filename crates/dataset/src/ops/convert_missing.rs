//! Converts only the inputs whose output is missing, and puts each file in place once it is finished.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tfarrow_bridge::Written;

use super::convert::FileJob;
use crate::scan::Plan;
use crate::sink::{Earlier, Inputs, Missing, Staging, Target, sum_up};
use crate::store::total_size;
use crate::table::Table;
use crate::{Error, Infer, Result, Selection, Session, counted, lock, parallel};

/// A cluster reports its files only when a job ends. So it gets them in rounds, which grow from the first
/// number to the second: a kill loses one round, and a large cluster is soon busy.
const ROUND_FILES: (usize, usize) = (16, 1024);

impl Session {
    /// Adds to `rows` as the files are put in place, and returns that number.
    pub(super) fn convert_missing(
        &self,
        table: &Arc<Table>,
        selection: &Selection,
        target: &Target,
        rows: &AtomicU64,
    ) -> Result<u64> {
        let has_own_files = table.source.has_files() && !table.files.iter().any(|file| file.is_pipe());
        if selection.limit.is_some() || selection.sample.is_some() || !has_own_files {
            return Err(Target::refuse_to_skip());
        }
        if target.options.payloads && table.records().is_some_and(|records| records.tfds.is_some()) {
            let error =
                Error::usage("a TFDS folder's metadata is about all its shards, so none can be skipped");
            return Err(error.with_hint("`--record example` copies the records without making a TFDS folder"));
        }
        let (monitor, (plan, mut own_target)) =
            (self.monitor(), self.plan_each_file(table, selection, target)?);
        let sources: Vec<_> = plan.files.iter().map(|&file| &*table.files[file]).collect();
        let names = target.names_beside(&sources)?;
        let earlier = target.find_earlier(&sources, &names, monitor)?;
        // Once a file is in place there is no starting again with a wider schema.
        if target.sets_the_schema(&earlier) && table.can_widen() && table.options.infer != Infer::Sample {
            return self.convert_missing(&self.opener.widen(table)?, selection, target, rows);
        }
        let skipped = (names.len() - earlier.missing.len()) as u64;
        if skipped > 0 {
            monitor.note(format!("skipped {} whose output is there already", counted(skipped, "input")));
        }
        if earlier.missing.is_empty() {
            return Ok(rows.load(Relaxed));
        }
        own_target.keep_schema(&earlier, plan.scan.schema(), monitor)?;
        let inputs = Inputs::of_table(table);
        let schema_file = self.stage_copied_schema(table, &own_target, &inputs)?;
        let schema_file = schema_file.or(own_target.prepare(&plan.schema, &inputs, &self.opener)?);
        own_target.prepare_folder(monitor)?;
        self.write_missing(&plan, &own_target, &earlier, &names, rows)?;
        if let Some(file) = schema_file {
            file.commit()?;
        }
        Ok(rows.load(Relaxed))
    }

    fn write_missing(
        &self,
        plan: &Plan<'_>,
        target: &Target,
        Earlier { missing, .. }: &Earlier,
        names: &[PathBuf],
        rows: &AtomicU64,
    ) -> Result<()> {
        let (monitor, inputs, turn) = (self.monitor(), Inputs::of_table(plan.table), Mutex::new(()));
        let finish = |staging: Staging, written: Vec<Written>| {
            // Commits to one folder would wait for each other's markers.
            let _turn = lock(&turn);
            staging.commit().map(|()| _ = rows.fetch_add(sum_up(&written, monitor), Relaxed))
        };
        if let Some(cluster) = self.cluster_for(plan) {
            for mut rest in missing.chunk_by(Missing::is_like) {
                let mut size = ROUND_FILES.0;
                while let Some(round) =
                    rest.split_off(..size.min(rest.len())).filter(|round| !round.is_empty())
                {
                    let staging = target.stage_missing(round, names, &inputs, monitor)?;
                    let (files, names): (Vec<_>, Vec<_>) =
                        round.iter().map(|own| (plan.files[own.nth], names[own.nth].clone())).unzip();
                    let written = cluster.write_files(plan, &files, target, &staging, &names)?;
                    finish(staging, written)?;
                    size = (2 * size).min(ROUND_FILES.1);
                }
            }
            return Ok(());
        }
        let source_of = |own: &Missing| &plan.table.files[plan.files[own.nth]];
        let (threads, total) = (target.threads(&self.opener), total_size(missing.iter().map(source_of)));
        let plan = &plan.of_files(missing.iter().map(|own| plan.files[own.nth]).collect())?;
        monitor.start_step(total);
        let jobs: Vec<_> = missing.iter().zip(&plan.files).collect();
        let convert = |&(own, &file): &(&Missing, &usize)| {
            let staging = target.stage_missing(std::slice::from_ref(own), names, &inputs, monitor)?;
            let threads = parallel::thread_share(threads, plan.table.files[file].size, total);
            let written =
                FileJob { plan, target, file, threads, sample: None }.write(&staging, &names[own.nth])?;
            finish(staging, written)
        };
        parallel::map(&jobs, threads, convert).map(drop)
    }
}
