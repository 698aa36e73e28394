//! Profiles the decoded columns of any plan.

use std::path::Path;

use tfarrow_bridge::TableProfiler;

use super::Inspection;
use super::gallery::RowSample;
use crate::exec::SpillDir;
use crate::plan::Pipeline;
use crate::store::total_size;
use crate::{Input, Result, Session};

/// What a report says that it is of, in place of a kind of record.
pub(super) const KIND: &str = "table";

impl Session {
    pub(super) fn inspect_table(&self, input: Input, html: Option<(&Path, bool)>) -> Result<Inspection> {
        let title = input.title();
        let mut input = self.open_checked(input)?;
        let page = self.stage_page(html, input.plan.inputs())?;
        let (profiler, shown) = self.with_plan(&mut input, |plan, can_restart| {
            let mut demand = plan.demand_all();
            let own = demand.columns.clone();
            let shown = RowSample::new(plan, &mut demand);
            let batches =
                self.batches(Pipeline::new(plan, demand)?, SpillDir::temporary(self.monitor()), can_restart);
            let room = self.monitor().budget.for_statistics();
            let detail = TableProfiler::detail_within(room, plan.schema(), false)?;
            let start = || Ok(TableProfiler::new(plan.schema(), false, detail)?);
            let mut parts =
                self.fold_batches(batches, detail.bytes(), start, |profiler, batch, first_row| {
                    shown.observe(&batch, first_row)?;
                    Ok(profiler.observe(&batch.project(&own)?)?)
                })?;
            let mut profiler = parts.pop().map_or_else(start, Ok)?;
            for other in parts {
                profiler.merge(other);
            }
            Ok((profiler, shown))
        })?;
        let profile = profiler.finish();
        let galleries = Vec::from_iter(shown.finish(profile.records)?);
        let table = input.plan.table();
        let files = if table.source.has_files() { &table.files[..] } else { &[] };
        let inspection = Inspection {
            version: 1,
            files: files.iter().map(|file| file.stored().len() as u64).sum(),
            bytes: total_size(files),
            compression: Default::default(),
            record: KIND,
            is_selection: input.properties().chooses_rows,
            profile,
            galleries,
            title,
            runs: None,
        };
        if let Some(page) = page {
            page.write(&inspection.to_html())?;
        }
        Ok(inspection)
    }
}
