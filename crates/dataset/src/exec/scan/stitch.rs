//! Puts the pieces of a scan together again, in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tfarrow_bridge::RecordKind;
use tfarrow_bridge::events::Excerpt;
use tfarrow_core::{Damage, Position};

use super::{Piece, RowPlaces, Scan};
use crate::plan::Hidden;
use crate::source::{Decoded, ReadEvent, ReadEvents};
use crate::store::InputFile;
use crate::{Error, Result};

/// Joins the pieces, and checks that each starts where the last one ended.
pub(super) struct Stitcher {
    scan: Arc<Scan>,
    pieces: Box<dyn Iterator<Item = (Piece, ReadEvents)> + Send>,
    current: Option<(Piece, ReadEvents)>,
    /// The first record of the current piece, or between pieces that of the next.
    next: Position,
    /// How many rows of the current file have come from its source.
    rows_in_file: u64,
    /// Only where events are copied. An event can hold several rows, of which some are left out.
    excerpt: Option<Excerpt>,
    has_failed: bool,
}

impl Stitcher {
    pub(super) fn new(scan: Arc<Scan>, pieces: Box<dyn Iterator<Item = (Piece, ReadEvents)> + Send>) -> Self {
        let request = &scan.request;
        let copies_events =
            request.reads(Hidden::Payload) && scan.table.source.record_kind() == Some(RecordKind::Event);
        let excerpt = copies_events.then(|| Excerpt::new(request.screens()));
        Self {
            scan,
            pieces,
            current: None,
            next: Position::default(),
            rows_in_file: 0,
            excerpt,
            has_failed: false,
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while !self.has_failed && !self.scan.is_done() {
            let Some((piece, events)) = &mut self.current else {
                let Some((piece, events)) = self.pieces.next() else { break };
                if piece.extent.range.start == 0 {
                    self.next = Position::default();
                    self.rows_in_file = 0;
                }
                // A record may be longer than a whole range.
                self.current = (self.next.offset < piece.extent.range.end).then_some((piece, events));
                continue;
            };
            match events.next().transpose().map_err(|error| error.after_records(self.next.record))? {
                Some(ReadEvent::Start(offset)) if offset == self.next.offset => {}
                Some(ReadEvent::Start(_)) => {
                    piece.extent.known_start = Some(self.next.offset);
                    *events = self.scan.read(piece.clone(), 1);
                }
                Some(ReadEvent::Rows(decoded)) => {
                    let file = piece.file;
                    return self.deliver(decoded, file).map(Some);
                }
                Some(ReadEvent::End(end)) => {
                    self.next = Position { record: self.next.record + end.record, ..end };
                    if piece.extent.range.start > 0 && piece.extent.range.end == u64::MAX {
                        check_length(&self.scan.table.files[piece.file], self.next)?;
                    }
                    self.end_piece()?;
                }
                None => self.end_piece()?,
            }
        }
        Ok(None)
    }

    fn end_piece(&mut self) -> Result<()> {
        let Some((Piece { file, extent, .. }, _)) = self.current.take() else { return Ok(()) };
        let Scan { request, table, .. } = &*self.scan;
        // A reader that has given all the rows of a limit ends early.
        if extent.range.end == u64::MAX && request.reads(Hidden::Row) && !self.scan.is_done() {
            request.first_rows.note_end(file, table, self.scan.first_row_of(file)? + self.rows_in_file)?;
        }
        Ok(())
    }

    fn deliver(&mut self, mut decoded: Decoded, file: usize) -> Result<RecordBatch> {
        for position in decoded.positions.iter_mut().chain(&mut decoded.foreign) {
            position.record += self.next.record;
        }
        let table = &self.scan.table;
        for &position in &decoded.foreign {
            table
                .monitor
                .foreign_records(|found| found.add(&table.files[file].name().to_string(), position, 0));
        }
        let rows = self.rows_in_file..self.rows_in_file + decoded.rows.num_rows() as u64;
        self.rows_in_file = rows.end;
        let places = RowPlaces::Run { file, first_row: self.scan.first_row_of(file)? + rows.start };
        // A source goes by the numbers of the records, where it has records.
        let number =
            |(nth, row): (usize, u64)| decoded.positions.get(nth).map_or(row, |position| position.record);
        let share = self.scan.share_of(file).filter(|_| self.scan.shares_after_reading());
        let in_share = share.map(|share| rows.enumerate().map(|row| Some(share.has(number(row)))).collect());
        self.scan.deliver(&decoded, places, in_share, self.excerpt.as_mut())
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
