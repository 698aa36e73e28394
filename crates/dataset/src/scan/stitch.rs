//! Puts the pieces of a scan together again, in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tfarrow_bridge::RecordKind;
use tfarrow_bridge::events::Excerpt;
use tfarrow_core::{Damage, Position};

use super::{Piece, Scan};
use crate::source::{Decoded, Step, Steps};
use crate::store::InputFile;
use crate::{Error, Result};

/// Joins the pieces, and checks that each starts where the last one ended.
pub(super) struct Stitcher {
    scan: Arc<Scan>,
    pieces: Box<dyn Iterator<Item = (Piece, Steps)> + Send>,
    current: Option<(Piece, Steps)>,
    /// The first record of the current piece, or between pieces that of the next.
    next: Position,
    /// Only where events are copied. An event can hold several rows, of which some are left out.
    excerpt: Option<Excerpt>,
    has_failed: bool,
}

impl Stitcher {
    pub(super) fn new(scan: Arc<Scan>, pieces: Box<dyn Iterator<Item = (Piece, Steps)> + Send>) -> Self {
        let request = &scan.request;
        let copies_events = request.payloads && scan.table.source.record_kind() == Some(RecordKind::Event);
        let excerpt =
            copies_events.then(|| Excerpt::new(request.filter.is_some() || request.shares.is_some()));
        Self { scan, pieces, current: None, next: Position::default(), excerpt, has_failed: false }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while !self.has_failed && !self.scan.is_done() {
            let Some((piece, steps)) = &mut self.current else {
                let Some((piece, steps)) = self.pieces.next() else { break };
                if piece.extent.range.start == 0 {
                    self.next = Position::default();
                }
                // A record may be longer than a whole range.
                self.current = (self.next.offset < piece.extent.range.end).then_some((piece, steps));
                continue;
            };
            match steps.next().transpose().map_err(|error| error.after_records(self.next.record))? {
                Some(Step::Start(offset)) if offset == self.next.offset => {}
                Some(Step::Start(_)) => {
                    piece.extent.known_start = Some(self.next.offset);
                    *steps = self.scan.read(piece.clone(), 1);
                }
                Some(Step::Rows(decoded)) => {
                    let file = piece.file;
                    return self.deliver(decoded, file).map(Some);
                }
                Some(Step::End(end)) => {
                    self.next = Position { record: self.next.record + end.record, ..end };
                    if piece.extent.range.start > 0 && piece.extent.range.end == u64::MAX {
                        check_length(&self.scan.table.files[piece.file], self.next)?;
                    }
                    self.current = None;
                }
                None => self.current = None,
            }
        }
        Ok(None)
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
        self.scan.deliver(&decoded, file, self.excerpt.as_mut())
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
