//! What a reader of records needs of a file format, whatever that is.

pub mod riegeli;

use std::io::Read;
use std::ops::Range;

use crate::frame::{self, HEADER};
use crate::window::Window;
use crate::{Error, Position, Record, RecordReader, foreign};

/// Byte ranges of a file start at multiples of this, where every format can find its next record.
pub const RANGE_ALIGNMENT: u64 = riegeli::BLOCK;

/// The file formats that hold records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A frame around each record.
    TfRecord,
    /// Chunks of records. It may turn out to be ArrayRecord at its end.
    Riegeli,
    /// Riegeli that must end in an index.
    ArrayRecord,
}

/// A file format that holds records, open at one of them.
pub trait Container: Send {
    /// The next record, or `None` where the file ends between two.
    fn next_record(&mut self) -> Result<Option<Record<'_>>, Error>;

    /// Where the next record starts, or the chunk that holds it.
    fn position(&self) -> Position;

    /// The bytes that have to be read to get the last record again.
    fn last_span(&self) -> Range<u64>;

    /// After an [`Error::Damaged`], moves to the next intact record, and says how many bytes are lost.
    fn skip_damage(&mut self) -> u64;

    /// In a file that was entered at any byte, moves to the likeliest first record that starts before `end`.
    fn guess_boundary(&mut self, end: u64);

    /// Declares that no record will be wanted that starts at or after `end`.
    fn expect_end(&mut self, end: u64);

    /// Makes it damage if the file ends after another number of records than `listed`.
    fn expect_records(&mut self, listed: Option<u64>);

    /// What the file is, as far as it has been read.
    fn format(&self) -> Format;

    /// How the last record was compressed, where the format does that itself.
    fn codec(&self) -> Option<riegeli::Codec> {
        None
    }
}

/// How much of a file's start [`format_of`] looks at.
pub const HEAD: usize = foreign::HEAD;

/// The format of an uncompressed file that starts with `head`. `named` is what its name stands for, which
/// counts where the content cannot tell: for a damaged start, and for a lost footer.
pub fn format_of(head: &[u8], named: Format) -> Format {
    let is_riegeli = frame::checked_length(head).is_none()
        && (riegeli::has_signature(head) || (named != Format::TfRecord && !is_something_else(head)));
    match named {
        _ if !is_riegeli => Format::TfRecord,
        Format::TfRecord => Format::Riegeli,
        named => named,
    }
}

/// The records of an uncompressed file, in the [format of](format_of) its start.
pub fn open(bytes: impl Read + Send + 'static, named: Format, max_record_size: u64) -> Box<dyn Container> {
    let mut window = Window::new(bytes);
    // A pipe may have no more to give yet than a short first record.
    let format = match frame::checked_length(window.peek(HEADER)) {
        Some(_) => Format::TfRecord,
        None => format_of(window.peek(HEAD), named),
    };
    from_window(window, format, max_record_size)
}

fn is_something_else(head: &[u8]) -> bool {
    !head.is_empty() && foreign::identify(head).is_some()
}

/// The records of a file in `format`, of which `bytes` are the rest from `offset`.
pub fn open_at(
    bytes: impl Read + Send + 'static,
    offset: u64,
    format: Format,
    max_record_size: u64,
) -> Box<dyn Container> {
    let mut window = Window::new(bytes);
    window.set_offset(offset);
    from_window(window, format, max_record_size)
}

fn from_window(
    window: Window<impl Read + Send + 'static>,
    format: Format,
    max_record_size: u64,
) -> Box<dyn Container> {
    match format {
        Format::TfRecord => {
            let reader = RecordReader::from_window(window).with_max_record_size(max_record_size);
            Box::new(Frames { last_start: reader.position().offset, reader })
        }
        _ => Box::new(riegeli::Reader::new(window, max_record_size, format == Format::ArrayRecord)),
    }
}

/// TFRecord as a container.
struct Frames<R> {
    reader: RecordReader<R>,
    last_start: u64,
}

impl<R: Read + Send> Container for Frames<R> {
    fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        self.last_start = self.reader.position().offset;
        self.reader.next_record()
    }

    fn position(&self) -> Position {
        self.reader.position()
    }

    fn last_span(&self) -> Range<u64> {
        self.last_start..self.reader.position().offset
    }

    fn skip_damage(&mut self) -> u64 {
        self.reader.skip_damage()
    }

    fn guess_boundary(&mut self, end: u64) {
        self.reader.guess_boundary(end);
    }

    fn expect_end(&mut self, end: u64) {
        self.reader.expect_end(end);
    }

    fn expect_records(&mut self, listed: Option<u64>) {
        self.reader.expect_records(listed);
    }

    fn format(&self) -> Format {
        Format::TfRecord
    }
}
