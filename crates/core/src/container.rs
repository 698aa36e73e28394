//! What a reader of records needs of a file format, whatever that is.

use std::io::Read;

use crate::{Error, Position, Record, RecordReader};

/// A file format that holds records, open at one of them.
pub trait Container: Send {
    /// The next record, or `None` where the file ends between two.
    fn next_record(&mut self) -> Result<Option<Record<'_>>, Error>;

    /// Where the next record starts.
    fn position(&self) -> Position;

    /// After an [`Error::Damaged`], moves to the next intact record. Otherwise this does nothing.
    fn skip_damage(&mut self);

    /// In a file that was entered at any byte, moves to the likeliest first record that starts before `end`.
    fn guess_boundary(&mut self, end: u64);

    /// Declares that no record will be wanted that starts at or after `end`.
    fn expect_end(&mut self, end: u64);

    /// Makes it damage if the file ends after another number of records than `listed`.
    fn expect_records(&mut self, listed: Option<u64>);
}

/// The records of an uncompressed file, of which `bytes` are the rest from `offset`.
pub fn open(bytes: impl Read + Send + 'static, offset: u64, max_record_size: u64) -> Box<dyn Container> {
    let start = Position { record: 0, offset };
    Box::new(RecordReader::new(bytes).with_max_record_size(max_record_size).starting_at(start))
}

impl<R: Read + Send> Container for RecordReader<R> {
    fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        self.next_record()
    }

    fn position(&self) -> Position {
        self.position()
    }

    fn skip_damage(&mut self) {
        self.skip_damage();
    }

    fn guess_boundary(&mut self, end: u64) {
        self.guess_boundary(end);
    }

    fn expect_end(&mut self, end: u64) {
        self.expect_end(end);
    }

    fn expect_records(&mut self, listed: Option<u64>) {
        self.expect_records(listed);
    }
}
