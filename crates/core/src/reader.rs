//! Cuts an uncompressed stream into verified records.

use std::io::{self, Read};

use crate::compression::CodecFailure;
use crate::frame::{self, FOOTER, HEADER};
use crate::resync::Resync;
use crate::window::Window;
use crate::{Damage, Error, Payload, Position, foreign};

/// The longest payload that a reader accepts unless told otherwise: 2 GiB, as for protobuf itself.
pub const DEFAULT_MAX_RECORD_SIZE: u64 = 2 << 30;

/// A record whose two checksums hold, borrowed from its reader.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The record's content.
    pub payload: &'a [u8],
    /// Where the record starts.
    pub position: Position,
}

impl<'a> Record<'a> {
    /// Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn new(payload: &'a [u8], position: Position) -> Self {
        Self { payload, position }
    }
}

/// Reads records from an uncompressed stream, which it buffers itself.
///
/// Wrap the stream in a [`Decompressor`](crate::Decompressor) if it may be compressed.
#[derive(Debug)]
pub struct RecordReader<R> {
    window: Window<R>,
    record: u64,
    max_record_size: u64,
    /// How many records the stream should have. Damage makes their number unknown.
    listed: Option<u64>,
    /// What stopped the reader. It is reported again until it is skipped.
    stop: Option<Stop>,
    resync: Resync,
}

#[derive(Debug)]
enum Stop {
    Damage(Damage),
    Io(io::ErrorKind),
}

impl<R: Read> RecordReader<R> {
    /// A reader at the start of `source`.
    pub fn new(source: R) -> Self {
        Self::from_window(Window::new(source))
    }

    pub(crate) fn from_window(window: Window<R>) -> Self {
        Self {
            window,
            record: 0,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            listed: None,
            stop: None,
            resync: Resync::default(),
        }
    }

    /// Refuses payloads longer than `bytes`.
    pub fn with_max_record_size(mut self, bytes: u64) -> Self {
        self.max_record_size = bytes;
        self
    }

    /// Declares that the source's first byte is at `position` in its file.
    pub fn starting_at(mut self, position: Position) -> Self {
        self.record = position.record;
        self.window.set_offset(position.offset);
        self
    }

    /// Where the next record starts.
    #[inline]
    pub fn position(&self) -> Position {
        Position { record: self.record, offset: self.window.offset() }
    }

    /// The next record, or `None` where the stream ends between two records.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        let position = self.position();
        let size = match self.verify() {
            Ok(size) => size,
            Err(damage) => return self.stopped(damage).map_or(Ok(None), Err),
        };
        self.record += 1;
        Ok(Some(Record { payload: &self.window.consume(size)[HEADER..size - FOOTER], position }))
    }

    /// The next record as a `T`. After an [`Error::Decode`], reading goes on at the record after it.
    pub fn read<T: Payload>(&mut self) -> Result<Option<T>, Error> {
        let Some(Record { payload, position }) = self.next_record()? else { return Ok(None) };
        T::from_payload(payload).map(Some).map_err(|cause| Error::Decode { position, cause })
    }

    /// The remaining records as `T`s, up to and including the first error.
    pub fn records<T: Payload>(self) -> impl Iterator<Item = Result<T, Error>> {
        let mut reader = Some(self);
        std::iter::from_fn(move || reader.as_mut()?.read().inspect_err(|_| reader = None).transpose())
    }

    /// After an [`Error::Damaged`], moves to the next record and returns the bytes passed over.
    ///
    /// The search takes linear time, and passes over TFRecord files that are stored inside a
    /// record. Where the reader has not met damage, this does nothing.
    pub fn skip_damage(&mut self) -> u64 {
        let Some(Stop::Damage(damage)) = self.stop.take_if(|stop| matches!(stop, Stop::Damage(_))) else {
            return 0;
        };
        self.listed = None;
        if matches!(damage, Damage::NotAsListed { .. }) {
            return 0;
        }
        let from = self.window.offset();
        self.resync.pass(&damage, &mut self.window, self.max_record_size);
        self.record += 1;
        self.window.offset() - from
    }

    /// Moves to the likeliest first record that starts before `end`, in a stream entered at any byte.
    ///
    /// This is a guess, which the reader of the bytes before must confirm.
    #[doc(hidden)]
    pub fn guess_boundary(&mut self, end: u64) {
        self.resync.guess(&mut self.window, self.max_record_size, end);
    }

    /// Declares that no record will be wanted that starts at or after `end`, so that little is read past it.
    #[doc(hidden)]
    pub fn expect_end(&mut self, end: u64) {
        self.window.set_horizon(end);
    }

    /// Makes it damage if the stream ends after another number of records than `listed`.
    #[doc(hidden)]
    pub fn expect_records(&mut self, listed: Option<u64>) {
        self.listed = listed;
    }

    /// The size of the record at the front of the window. The end of the stream is `Err(None)`.
    #[inline]
    fn verify(&mut self) -> Result<usize, Option<Damage>> {
        let truncated = |missing: usize| Some(Damage::Truncated { missing: missing as u64 });
        let bytes = self.window.peek(HEADER);
        let Some(length) = frame::checked_length(bytes) else {
            return Err(match bytes.len() {
                0 => None,
                short @ ..HEADER => truncated(HEADER + FOOTER - short),
                _ => Some(Damage::LengthChecksum),
            });
        };
        if length > self.max_record_size {
            return Err(Some(Damage::TooLarge { length, limit: self.max_record_size }));
        }
        let size = frame::record_size(length);
        let bytes = self.window.peek(size);
        match bytes.get(HEADER..size) {
            Some(body) if frame::body_is_intact(body) => Ok(size),
            Some(_) => Err(Some(Damage::PayloadChecksum)),
            None => Err(truncated(size - bytes.len())),
        }
    }

    /// Finds the real cause of a stop: a stream that ran dry may have failed instead.
    #[cold]
    fn stopped(&mut self, seen: Option<Damage>) -> Option<Error> {
        let position = self.position();
        let damage = match &self.stop {
            Some(Stop::Damage(damage)) => damage.clone(),
            Some(Stop::Io(kind)) => return Some(Error::Io { position, error: (*kind).into() }),
            None => {
                let ran_dry = matches!(seen, None | Some(Damage::Truncated { .. }));
                match ran_dry.then(|| self.window.take_failure()).flatten().map(io::Error::downcast) {
                    Some(Ok(CodecFailure(cause))) => Damage::Compression(cause),
                    Some(Err(error)) => {
                        self.stop = Some(Stop::Io(error.kind()));
                        return Some(Error::Io { position, error });
                    }
                    None if seen.is_none() => {
                        Damage::NotAsListed { listed: self.listed.filter(|listed| *listed != self.record)? }
                    }
                    None if position.offset == 0 => self.name_foreign(seen?),
                    None => seen?,
                }
            }
        };
        self.stop = Some(Stop::Damage(damage.clone()));
        Some(Error::Damaged { position, damage })
    }

    fn name_foreign(&mut self, damage: Damage) -> Damage {
        match damage {
            Damage::LengthChecksum => Damage::NotTfRecord(foreign::identify(self.window.peek(foreign::HEAD))),
            other => other,
        }
    }
}
