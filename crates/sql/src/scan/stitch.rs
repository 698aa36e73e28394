//! Puts the pieces of a scan together again, in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use tfarrow_core::{Damage, Position};

use super::{Event, Events, Piece, Scan, Step, Threads};
use crate::files::InputFile;
use crate::table::Table;
use crate::{Error, Result};

/// Joins the pieces, and checks that each starts where the last one ended.
pub(super) struct Stitcher {
    scan: Arc<Scan>,
    pieces: Box<dyn Iterator<Item = (Piece, Events)> + Send>,
    current: Option<(Piece, Events)>,
    /// The first record of the current piece, or between pieces that of the next.
    next: Position,
    has_failed: bool,
}

impl Stitcher {
    pub(super) fn new(scan: Arc<Scan>, pieces: Box<dyn Iterator<Item = (Piece, Events)> + Send>) -> Self {
        Self { scan, pieces, current: None, next: Position::default(), has_failed: false }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while !self.has_failed && self.scan.rows_left.load(Relaxed) > 0 {
            let Some((piece, events)) = &mut self.current else {
                let Some((piece, events)) = self.pieces.next() else { break };
                if piece.range.start == 0 {
                    self.next = Position::default();
                }
                // A record may be longer than a whole range.
                self.current = (self.next.offset < piece.range.end).then_some((piece, events));
                continue;
            };
            let event =
                match events.next().transpose().map_err(|error| error.after_records(self.next.record))? {
                    Some(Step::Foreign(places)) => {
                        let Table { files, monitor, .. } = &*self.scan.table;
                        let name = files[piece.file].name().to_string();
                        let in_file =
                            |place: Position| Position { record: self.next.record + place.record, ..place };
                        monitor.foreign_records(|found| {
                            places.into_iter().for_each(|place| found.add(&name, in_file(place), 0))
                        });
                        continue;
                    }
                    Some(Step::Event(event)) => Some(event),
                    None => None,
                };
            match event {
                Some(Event::Start(offset)) if offset == self.next.offset => {}
                Some(Event::Start(_)) => {
                    *events = self.scan.read(piece, Some(self.next.offset), Threads::ONE)
                }
                Some(Event::Batch(batch, positions)) => {
                    let batch = self.scan.complete(batch, &positions, piece.file, self.next.record)?;
                    let rows = batch.num_rows() as u64;
                    let left = self
                        .scan
                        .rows_left
                        .fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(rows)));
                    return Ok(Some(match left {
                        Ok(left) if left < rows => batch.slice(0, left as usize),
                        _ => batch,
                    }));
                }
                Some(Event::End(end)) => {
                    self.next = Position { record: self.next.record + end.record, ..end };
                    if piece.range.start > 0 && piece.range.end == u64::MAX {
                        check_length(&self.scan.table.files[piece.file], self.next)?;
                    }
                    self.current = None;
                }
                None => self.current = None,
            }
        }
        Ok(None)
    }
}

/// Holds a file that was read in ranges to its listed length. The reader of a whole file does that itself.
fn check_length(file: &InputFile, end: Position) -> Result<()> {
    let Some(listed) = file.listed_records().filter(|listed| *listed != end.record) else { return Ok(()) };
    let damage = tfarrow_core::Error::Damaged { position: end, damage: Damage::NotAsListed { listed } };
    Err(Error::from(damage).in_file(file.name()))
}

impl Iterator for Stitcher {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().inspect_err(|_| self.has_failed = true).transpose()
    }
}
