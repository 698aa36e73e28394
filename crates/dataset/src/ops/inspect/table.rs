//! Profiles the decoded columns of any table.

use std::path::Path;

use tfarrow_bridge::TableProfiler;

use super::{Gallery, Inspection};
use crate::ops::subject::Subject;
use crate::sink::Inputs;
use crate::store::total_size;
use crate::{Result, Session};

/// What a report says that it is of, in place of a kind of record.
pub(super) const KIND: &str = "table";

impl Session {
    /// Like [`inspect`](Self::inspect), for decoded columns. Shared with the Python package; not a stable interface.
    #[doc(hidden)]
    pub fn inspect_subject(&self, subject: Subject, html: Option<(&Path, bool)>) -> Result<Inspection> {
        let mut subject = self.open_subject(subject)?;
        let (table, selection) = subject.table().map(|(table, own)| (table.clone(), own.clone())).unzip();
        table.iter().try_for_each(|table| self.opener.check_types(table))?;
        let page = self.stage_page(html, table.as_deref().map(Inputs::of_table).unwrap_or_default())?;
        let (profiler, gallery) = self.read_subject(&mut subject, |outline, batches| {
            let own = (0..outline.schema.fields().len())
                .filter(|&column| !outline.added.contains(outline.schema.field(column).name()));
            let own: Vec<_> = own.collect();
            let schema = outline.schema.project(&own)?;
            let start = || Ok((TableProfiler::new(&schema, false)?, Gallery::default()));
            let mut parts = self.fold_batches(batches, start, |(profiler, gallery), batch, first_row| {
                let (rows, place) = (batch.project(&own)?, |row| {
                    outline.place(outline.places(&batch, first_row)[row]).to_string()
                });
                gallery.consider_rows(&rows, first_row, place)?;
                Ok(profiler.observe(&rows)?)
            })?;
            let (mut profiler, mut gallery) = parts.pop().map_or_else(start, Ok)?;
            for (other_profiler, other_gallery) in parts {
                profiler.merge(other_profiler);
                gallery.merge(other_gallery);
            }
            Ok((profiler, gallery))
        })?;
        let files =
            table.as_ref().filter(|table| table.source.has_files()).map_or(&[][..], |table| &table.files);
        let inspection = Inspection {
            version: 1,
            files: files.len() as u64,
            bytes: total_size(files),
            compression: Default::default(),
            record: KIND,
            is_selection: selection.is_some_and(|selection| selection.leaves_out_rows()),
            profile: profiler.finish(),
            gallery,
            title: subject.title,
            runs: None,
        };
        if let Some(page) = page {
            page.write(&inspection.to_html())?;
        }
        Ok(inspection)
    }
}
