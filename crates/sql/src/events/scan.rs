//! Reads one event file into batches, knowing what it needs of its run's other files.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use tfarrow_bridge::events::{EventDecoder, History, Source, TagFilter, View};
use tfarrow_core::Position;

use super::EventTable;
use super::log::Log;
use crate::files::Pass;
use crate::scan::Request;
use crate::shard::Share;
use crate::table::Table;
use crate::{Result, lock};

/// A run of one file is read only once for `superseded`, if its rows are few enough to wait for its end.
const WAITING_ROWS: usize = 1 << 18;

/// Rows, and where each came from.
type Decoded = (RecordBatch, Vec<Position>);

#[derive(Debug)]
pub(crate) struct EventScan {
    events: Arc<EventTable>,
    columns: Vec<usize>,
    payloads: bool,
    tags: Option<TagFilter>,
    batch_size: usize,
    is_limited: bool,
    /// For each run, what its first files have told, and how many those are.
    histories: Vec<Mutex<(Arc<History>, usize)>>,
}

impl EventScan {
    pub(crate) fn new(
        events: &Arc<EventTable>,
        columns: Vec<usize>,
        request: &Request,
        batch_size: usize,
    ) -> Self {
        let histories = events.runs.iter().map(|_| Mutex::default()).collect();
        let (payloads, tags, is_limited) = (request.payloads, request.tags.clone(), request.limit.is_some());
        Self { events: Arc::clone(events), columns, payloads, tags, batch_size, is_limited, histories }
    }

    pub(crate) fn read(
        &self,
        table: &Table,
        file: usize,
        share: Option<Share>,
    ) -> Result<impl Iterator<Item = Result<Decoded>> + Send + use<>> {
        let (run, nth) = self.events.places[file];
        let needs_run = self.columns.contains(&View::SUPERSEDED);
        let input = &table.files[file];
        // A pipe can be read twice only if the first pass is a preview, and a limit wants few rows decoded.
        let is_alone = self.events.runs[run].files.len() == 1;
        let tries_one_pass = needs_run && is_alone && !input.is_pipe() && !self.is_limited;
        let history =
            self.history(table, run, if needs_run && !tries_one_pass { usize::MAX } else { nth })?;
        let source = Source { run: self.events.runs[run].name.clone(), file: nth, history };
        let mut decoder =
            EventDecoder::new(self.events.view, &self.columns, self.payloads, self.tags.clone(), source);
        let mut log = Log::open(input, Pass::Final, &table.options, &table.monitor)?;
        let mut fill = move |decoder: &mut EventDecoder, rows: usize| {
            log.walk(|record| {
                decoder.push(record, share.as_ref().is_none_or(|share| share.has(record.position.record)))?;
                Ok(!decoder.is_full(rows))
            })
        };
        if tries_one_pass {
            decoder.keep_own_history();
            fill(&mut decoder, WAITING_ROWS)?;
            if decoder.is_full(WAITING_ROWS) {
                decoder.set_history(self.history(table, run, usize::MAX)?);
            }
        }
        let (monitor, batch_size) = (table.monitor.clone(), self.batch_size);
        let mut next_batch = move || {
            if !decoder.is_full(batch_size) {
                fill(&mut decoder, batch_size)?;
            }
            let batch = decoder.flush()?;
            decoder.take_warnings().into_iter().for_each(|warning| monitor.warn(warning));
            Ok(batch)
        };
        let cut = move |decoded: Result<Decoded>| match decoded {
            Ok(decoded) => pieces(&decoded, batch_size).map(Ok).collect(),
            Err(error) => vec![Err(error)],
        };
        Ok(std::iter::from_fn(move || next_batch().transpose()).flat_map(cut))
    }

    /// The history of at least the first `needed` files of a run.
    fn history(&self, table: &Table, run: usize, needed: usize) -> Result<Arc<History>> {
        if needed == 0 {
            return Ok(Arc::default());
        }
        let (history, known) = &mut *lock(&self.histories[run]);
        for (nth, &file) in self.events.runs[run].files.iter().enumerate().take(needed).skip(*known) {
            // A pass that fails must leave nothing behind for the next reader to count twice.
            let (mut longer, file) = (History::clone(history), &table.files[file]);
            table.monitor.expect_more(file.size);
            Log::open(file, Pass::Preview, &table.options, &table.monitor)?
                .walk(|record| longer.observe(nth, record).map(|()| true))?;
            (*history, *known) = (Arc::new(longer), nth + 1);
        }
        Ok(Arc::clone(history))
    }
}

/// Of `size` rows, or a few more: whoever copies records needs all rows of one in the same batch.
fn pieces((rows, positions): &Decoded, size: usize) -> impl Iterator<Item = Decoded> {
    let mut rest = &positions[..];
    std::iter::from_fn(move || {
        let last = rest[..size.max(1).min(rest.len())].last()?;
        let start = positions.len() - rest.len();
        let own = rest.split_off(..rest.partition_point(|position| position.record <= last.record))?;
        Some((rows.slice(start, own.len()), own.to_vec()))
    })
}
