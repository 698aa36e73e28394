//! Reads the records of a Riegeli or ArrayRecord stream in order.
//!
//! A record's offset is the start of its chunk plus its number in the chunk, which Riegeli keeps unique.
//! The reader's own position stays at the start of a chunk until its last record has been read, so
//! that a byte range has whole chunks.

use std::io::{self, Read};
use std::ops::Range;

use super::chunk::Chunk;
use super::codec::Codec;
use super::footer::{Footer, stated_footer_start};
use super::layout::{BLOCK, BLOCK_HEADER, CHUNK_HEADER, ChunkHeader, SIGNATURE, SIGNATURE_BYTES};
use super::{bad_header, search};
use crate::compression::CodecFailure;
use crate::container::{Container, Format};
use crate::window::Window;
use crate::{Damage, Error, Position, Record};

pub(crate) struct Reader<R> {
    window: Window<R>,
    max_record_size: u64,
    chunk: Chunk,
    /// Where that chunk is. The next one starts at its end.
    span: Range<u64>,
    /// How many of its records have been given or passed over.
    given: usize,
    record: u64,
    /// No chunk is read that starts at or after this offset.
    end: u64,
    listed: Option<u64>,
    /// The number of the first record after the last signature, unless damage has made numbers unknown.
    first_of_file: Option<u64>,
    /// Whether damage has been passed over, after which chunks need not be where they were written.
    has_skipped_bytes: bool,
    ending: Ending,
    is_array_record: bool,
    /// That of the last chunk of data. The footer and the postscript have their own.
    codec: Option<Codec>,
    /// What stopped the reader. It is reported again until it is skipped.
    stop: Option<Stop>,
}

/// What the stream must still have before it ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Nothing,
    Footer,
    Postscript,
    FullBlock,
}

enum Stop {
    Damage(Damage, WayOn),
    Io(io::ErrorKind),
}

#[derive(Clone, Copy)]
enum WayOn {
    /// Nothing is lost but this many bytes that hold no record.
    Here {
        bytes: u64,
    },
    PastRecord,
    PastChunk(ChunkHeader),
    Search,
    ToTheEnd,
}

impl<R: Read> Reader<R> {
    /// `window` is at the start of a chunk, or will be asked to guess one.
    pub(crate) fn new(window: Window<R>, max_record_size: u64, is_array_record: bool) -> Self {
        Self {
            span: window.offset()..window.offset(),
            window,
            max_record_size,
            chunk: Chunk::default(),
            given: 0,
            record: 0,
            end: u64::MAX,
            listed: None,
            first_of_file: None,
            has_skipped_bytes: false,
            ending: if is_array_record { Ending::Footer } else { Ending::Nothing },
            is_array_record,
            codec: None,
            stop: None,
        }
    }

    /// Reads chunks until one has records, and says whether there was one.
    fn fill(&mut self) -> Result<bool, (Damage, WayOn)> {
        while self.given == self.chunk.len() {
            if self.span.end >= self.end || !self.read_chunk()? {
                return Ok(false);
            }
        }
        match self.chunk.record(self.given).len() as u64 {
            length if length <= self.max_record_size => Ok(true),
            length => Err((Damage::TooLarge { length, limit: self.max_record_size }, WayOn::PastRecord)),
        }
    }

    fn read_chunk(&mut self) -> Result<bool, (Damage, WayOn)> {
        let truncated = |missing: u64| (Damage::Truncated { missing }, WayOn::ToTheEnd);
        let start = self.window.offset();
        if start < self.span.end {
            return Err(truncated(self.span.end - start));
        }
        let header_size = ChunkHeader::stored_size(start);
        let stored = self.window.peek(header_size);
        let Some(header) = ChunkHeader::parse(stored, start) else {
            return match stored.len() {
                0 => self.check_ending().map(|()| false).map_err(|damage| (damage, WayOn::ToTheEnd)),
                short if short < header_size => Err(truncated((header_size - short) as u64)),
                _ => Err((bad_header(), WayOn::Search)),
            };
        };
        header.check_size(self.max_record_size).map_err(|damage| (damage, WayOn::PastChunk(header)))?;
        let stored = self.window.peek((header.data_end(start) - start) as usize);
        self.given = 0;
        self.chunk.read(&header, stored, start, self.max_record_size).map_err(|damage| match damage {
            Damage::Truncated { missing } => truncated(missing),
            damage => (damage, WayOn::PastChunk(header)),
        })?;
        let block_headers = header.check_block_headers(stored, start);
        self.span = start..header.end(start);
        self.window.skip(self.span.end - start);
        self.place_chunk(&header).map_err(|damage| (damage, WayOn::Here { bytes: 0 }))?;
        block_headers.map(|()| true).map_err(|damage| (damage, WayOn::Here { bytes: BLOCK_HEADER as u64 }))
    }

    /// Tells the footer and the postscript from data, and holds the chunks to them.
    fn place_chunk(&mut self, header: &ChunkHeader) -> Result<(), Damage> {
        let start = self.span.start;
        if header.kind == SIGNATURE {
            let has_records =
                self.first_of_file.replace(self.record).is_some_and(|first| first < self.record);
            if has_records && self.ending == Ending::Footer {
                return Err(Damage::Footer("the file starts again before its footer".into()));
            }
        } else if self.is_postscript() {
            self.chunk.clear();
            self.ending = Ending::FullBlock;
        } else if let Some(footer) = self.footer() {
            self.chunk.clear();
            self.ending = Ending::Postscript;
            self.is_array_record = true;
            let listed = footer.records;
            if let Some(found) =
                self.first_of_file.map(|first| self.record - first).filter(|found| *found != listed)
            {
                return Err(Damage::Footer(format!(
                    "the footer lists {listed} records, and there are {found}"
                )));
            }
            if !footer.is_in_place(start) && !self.has_skipped_bytes {
                return Err(Damage::Footer(
                    "the footer lists chunks past itself, so bytes are missing".into(),
                ));
            }
            if let Some(missing) = self.bytes_lost_before_footer() {
                return Err(Damage::Footer(format!("{missing} bytes are missing before the footer")));
            }
        } else if self.chunk.len() > 0 {
            self.codec = self.chunk.codec();
            let next = if self.is_array_record { Ending::Footer } else { Ending::Nothing };
            if std::mem::replace(&mut self.ending, next) == Ending::Postscript {
                return Err(Damage::Footer("records follow the footer".into()));
            }
        }
        Ok(())
    }

    /// How much earlier the footer stands than its postscript says, unless that damage has been reported.
    ///
    /// Where chunks are padded to whole blocks, a lost one leaves all others intact, and a byte range cannot count
    /// the records. A footer that stands later is no damage: files can be joined.
    fn bytes_lost_before_footer(&mut self) -> Option<u64> {
        if self.has_skipped_bytes {
            return None;
        }
        // The padding and the postscript's own bytes take less than two blocks.
        let stated = stated_footer_start(self.window.peek(2 * BLOCK as usize), self.span.end)?;
        stated.checked_sub(self.span.start).filter(|missing| *missing > 0)
    }

    /// The last chunk as a footer, if it is one. Bytes that were lost or added may have moved it anywhere.
    fn footer(&mut self) -> Option<Footer> {
        let footer = self.chunk.as_footer()?;
        let is_likely =
            footer.lists_chunks() || footer.is_in_place(self.span.start) || self.has_skipped_bytes;
        (footer.is_unmistakable() || (is_likely && self.no_records_follow())).then_some(footer)
    }

    /// Whether the last chunk is a postscript. It starts a block, unless damage has moved it.
    fn is_postscript(&mut self) -> bool {
        self.chunk.as_postscript().is_some()
            && (self.span.start.is_multiple_of(BLOCK) || self.no_records_follow())
    }

    /// A user's messages can read as a footer or a postscript. Then more records follow, or the real footer.
    fn no_records_follow(&mut self) -> bool {
        let next = ChunkHeader::parse(self.window.peek(CHUNK_HEADER + BLOCK_HEADER), self.span.end);
        next.is_none_or(|header| header.can_follow_footer(self.span.end))
    }

    fn check_ending(&self) -> Result<(), Damage> {
        let offset = self.window.offset();
        let lost = |part| {
            Err(Damage::Footer(format!("the ArrayRecord file is truncated: it ends before its {part}")))
        };
        match self.ending {
            Ending::Footer => lost("footer"),
            Ending::Postscript => lost("postscript"),
            Ending::FullBlock if !offset.is_multiple_of(BLOCK) => lost("padding"),
            _ => match self.listed.filter(|listed| *listed != self.record) {
                Some(listed) => Err(Damage::NotAsListed { listed }),
                None => Ok(()),
            },
        }
    }

    /// Finds the real cause of a stop: a stream that ran dry may have failed instead.
    #[cold]
    fn stopped(&mut self, seen: Option<(Damage, WayOn)>) -> Option<Error> {
        let position = self.next_position();
        let ran_dry =
            matches!(seen, Some((_, WayOn::ToTheEnd))) || (seen.is_none() && self.span.end < self.end);
        let (damage, way_on) =
            match ran_dry.then(|| self.window.take_failure()).flatten().map(io::Error::downcast) {
                Some(Ok(CodecFailure(cause))) => (Damage::Compression(cause), WayOn::ToTheEnd),
                Some(Err(error)) => {
                    self.stop = Some(Stop::Io(error.kind()));
                    return Some(Error::Io { position, error });
                }
                None => seen?,
            };
        self.stop = Some(Stop::Damage(damage.clone(), way_on));
        Some(Error::Damaged { position, damage })
    }

    /// That of the next record itself, not of its chunk.
    #[inline]
    fn next_position(&self) -> Position {
        let offset =
            if self.given < self.chunk.len() { self.span.start + self.given as u64 } else { self.span.end };
        Position { record: self.record, offset }
    }
}

impl<R: Read + Send> Container for Reader<R> {
    fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        match &self.stop {
            None => {}
            Some(Stop::Io(kind)) => {
                return Err(Error::Io { position: self.next_position(), error: (*kind).into() });
            }
            Some(Stop::Damage(damage, _)) => {
                return Err(Error::Damaged { position: self.next_position(), damage: damage.clone() });
            }
        }
        match self.fill() {
            Ok(true) => {}
            outcome => return self.stopped(outcome.err()).map_or(Ok(None), Err),
        }
        let position = self.next_position();
        self.given += 1;
        self.record += 1;
        Ok(Some(Record { payload: self.chunk.record(self.given - 1), position }))
    }

    fn position(&self) -> Position {
        let offset = if self.given < self.chunk.len() { self.span.start } else { self.span.end };
        Position { record: self.record, offset }
    }

    fn last_span(&self) -> Range<u64> {
        self.span.clone()
    }

    fn skip_damage(&mut self) -> u64 {
        let Some(Stop::Damage(_, way_on)) = self.stop.take_if(|stop| matches!(stop, Stop::Damage(..))) else {
            return 0;
        };
        let start = self.window.offset();
        match way_on {
            WayOn::Here { bytes } => return bytes,
            WayOn::PastRecord => {
                self.given += 1;
                self.record += 1;
                return self.chunk.record(self.given - 1).len() as u64;
            }
            WayOn::PastChunk(header) => {
                self.record = self.record.saturating_add(header.records);
                self.window.skip(header.end(start) - start);
            }
            WayOn::Search => {
                search::pass_bad_header(&mut self.window);
                self.record += u64::from(start >= SIGNATURE_BYTES as u64);
            }
            WayOn::ToTheEnd => _ = self.window.skip(u64::MAX),
        }
        // The damage may have taken the end of the file with it, which is then no second finding.
        if self.window.peek(1).is_empty() || self.ending == Ending::Postscript {
            self.ending = Ending::Nothing;
        }
        self.listed = None;
        self.first_of_file = None;
        self.has_skipped_bytes = true;
        self.span = self.window.offset()..self.window.offset();
        self.span.end - start
    }

    fn guess_boundary(&mut self, end: u64) {
        let start = search::follow_block_header(&mut self.window, end).unwrap_or(self.window.offset());
        self.span = start..start;
    }

    fn expect_end(&mut self, end: u64) {
        self.end = end;
        self.window.set_horizon(end);
    }

    fn expect_records(&mut self, listed: Option<u64>) {
        self.listed = listed;
    }

    fn format(&self) -> Format {
        if self.is_array_record { Format::ArrayRecord } else { Format::Riegeli }
    }

    fn codec(&self) -> Option<Codec> {
        self.codec
    }
}
