//! Profiles the decoded columns of any plan.

use std::path::Path;

use tfarrow_bridge::TableProfiler;

use super::{Gallery, Inspection};
use crate::exec::SpillDir;
use crate::plan::Pipeline;
use crate::report::places::Places;
use crate::store::total_size;
use crate::{Input, Result, Session};

/// What a report says that it is of, in place of a kind of record.
pub(super) const KIND: &str = "table";

impl Session {
    pub(super) fn inspect_table(&self, input: Input, html: Option<(&Path, bool)>) -> Result<Inspection> {
        let title = input.title();
        let mut input = self.open_checked(input)?;
        let page = self.stage_page(html, input.plan.inputs())?;
        let (profiler, gallery) = self.with_plan(&mut input, |plan, can_restart| {
            let mut demand = plan.demand_all();
            let own = demand.columns.clone();
            let places = Places::demand(plan, &mut demand);
            let batches =
                self.batches(Pipeline::new(plan, demand)?, SpillDir::temporary(self.monitor()), can_restart);
            let room = self.monitor().budget.for_statistics();
            let detail = TableProfiler::detail_within(room, plan.schema(), false)?;
            let start = || Ok((TableProfiler::new(plan.schema(), false, detail)?, Gallery::default()));
            let mut parts = self.fold_batches(
                batches,
                detail.bytes(),
                start,
                |(profiler, gallery), batch, first_row| {
                    let rows = batch.project(&own)?;
                    let place = |row: usize| places.unpack(places.packed(&batch, first_row)[row]).to_string();
                    gallery.consider_rows(&rows, first_row, place)?;
                    Ok(profiler.observe(&rows)?)
                },
            )?;
            let (mut profiler, mut gallery) = parts.pop().map_or_else(start, Ok)?;
            for (other_profiler, other_gallery) in parts {
                profiler.merge(other_profiler);
                gallery.merge(other_gallery);
            }
            Ok((profiler, gallery))
        })?;
        let table = input.plan.table();
        let files = if table.source.has_files() { &table.files[..] } else { &[] };
        let inspection = Inspection {
            version: 1,
            files: files.iter().map(|file| file.stored().len() as u64).sum(),
            bytes: total_size(files),
            compression: Default::default(),
            record: KIND,
            is_selection: input.properties().chooses_rows,
            profile: profiler.finish(),
            gallery,
            title,
            runs: None,
        };
        if let Some(page) = page {
            page.write(&inspection.to_html())?;
        }
        Ok(inspection)
    }
}
