//! Decodes the records of a part into batches.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use tfarrow_bridge::validate::{Breach, Validation, Validator};
use tfarrow_bridge::{Decoder, DecoderBuilder, Layout};

use super::screen::{Screen, Screening, Tally};
use crate::cache::is_small;
use crate::source::Records;
use crate::source::{Decoded, Part, ReadEvent, ReadEvents, Reader, Wanted};
use crate::store::Pass;
use crate::{Error, Result, lock};

#[derive(Debug)]
pub(in crate::source) struct RecordsReader(Arc<ReaderState>);

#[derive(Debug)]
struct ReaderState {
    wanted: Wanted,
    builder: DecoderBuilder,
    screening: Option<Screening>,
    /// Whether the column cache would keep all that is wanted.
    suits_cache: bool,
    /// Only where the records that break it are left out.
    validation: Option<Arc<Validation>>,
    /// Decoders left by finished parts, kept because their buffers already have the right size.
    spare_decoders: Mutex<Vec<Decoders>>,
}

#[derive(Debug)]
struct Decoders {
    full: Decoder,
    screen: Option<Screen>,
    validator: Option<Validator>,
}

impl RecordsReader {
    pub(super) fn new(layout: &Layout, validation: Option<Arc<Validation>>, wanted: Wanted) -> Result<Self> {
        let builder = Decoder::builder(layout)
            .projection(wanted.columns.clone())?
            .batch_size(wanted.batch_size)
            .refuse_new_features(wanted.new_features)
            .parse_everything(wanted.options.skips_damage())
            .with_payloads(wanted.payloads);
        let screening = Screening::new(layout, &wanted)?;
        let is_kept = |&column: &usize| is_small(layout.bytes_per_row(column));
        let suits_cache = !wanted.payloads
            && !wanted.options.no_cache
            && validation.is_none()
            && wanted.columns.iter().all(is_kept);
        Ok(Self(Arc::new(ReaderState {
            suits_cache,
            wanted,
            builder,
            screening,
            validation,
            spare_decoders: Mutex::default(),
        })))
    }

    pub(super) fn wanted(&self) -> &Wanted {
        &self.0.wanted
    }

    /// Reads `part`, and gives no rows of its records before the one of the number `first`.
    pub(super) fn read_from(&self, part: Part, first: u64) -> Result<ReadEvents> {
        let shared = Arc::clone(&self.0);
        let Wanted { files, options, monitor, .. } = &shared.wanted;
        let mut records =
            Records::open_extent(&files[part.file], &part.extent, Pass::Final, options, monitor)?;
        if shared.suits_cache && !options.no_cache && !files[part.file].is_pipe() {
            monitor.miss_cache();
        }
        let start = ReadEvent::Start(records.position().offset);
        while records.position().record < first && records.next(|_| Ok(()))? {}
        let spare = lock(&shared.spare_decoders).pop();
        let decoders = match spare {
            Some(decoders) => decoders,
            None => Decoders {
                full: shared.builder.build(),
                screen: shared.screening.as_ref().map(Screening::screen),
                validator: shared.validation.as_ref().map(Validation::validator).transpose()?,
            },
        };
        let rows_left = part.limit.unwrap_or(u64::MAX);
        let mut unfinished = Some(Decoding { records, decoders, part, rows_left, mismatches: 0 });
        let rest = std::iter::from_fn(move || {
            let mut decoding = unfinished.take()?;
            Some(decoding.next_batch(&shared).map(|batch| match batch {
                Some(decoded) => {
                    unfinished = Some(decoding);
                    ReadEvent::Rows(decoded)
                }
                None => {
                    lock(&shared.spare_decoders).push(decoding.decoders);
                    ReadEvent::End(decoding.records.position())
                }
            }))
        });
        Ok(Box::new([Ok(start)].into_iter().chain(rest)))
    }
}

impl Reader for RecordsReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        self.read_from(part, 0)
    }

    fn decoder(&self) -> Option<Decoder> {
        Some(self.0.builder.build())
    }

    fn records_per_row(&self) -> u64 {
        self.0.screening.as_ref().map_or(1, Screening::records_per_row)
    }
}

/// One part, while it is read.
struct Decoding {
    records: Records,
    decoders: Decoders,
    part: Part,
    rows_left: u64,
    mismatches: u64,
}

impl Decoding {
    fn next_batch(&mut self, ReaderState { wanted, screening, .. }: &ReaderState) -> Result<Option<Decoded>> {
        // A limit counts the rows as they are decoded, and a screen decodes them later.
        let screening =
            screening.as_ref().filter(|screening| self.part.limit.is_none() && screening.is_due());
        let filled = match self.decoders.validator {
            Some(_) => self.fill_with_valid(wanted).map(|()| None),
            None => self.fill(screening.is_some(), wanted.batch_size),
        };
        let Decoders { full, screen, .. } = &mut self.decoders;
        wanted.monitor.leave_out(
            screen.iter_mut().flat_map(Screen::take_left_out).chain(full.take_left_out()).collect(),
        );
        let in_file = |error: Error| error.in_file(wanted.files[self.part.file].name());
        let tally = filled.map_err(in_file)?;
        let rows = full.flush().map_err(|error| in_file(error.into()))?;
        wanted.monitor.leave_out_fields(full.take_unlisted_fields());
        let positions = if wanted.positions { full.positions().to_vec() } else { Vec::new() };
        let Some((screening, tally)) = screening.zip(tally) else {
            return Ok(rows.map(|rows| Decoded { rows, positions, foreign: full.foreign().to_vec() }));
        };
        screening.learn_from(&tally);
        let rows = rows.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(full.schema())));
        Ok((tally.records > 0).then_some(Decoded { rows, positions, foreign: tally.foreign }))
    }

    /// Gives the full decoder the records of one batch, less those that break the schema.
    fn fill_with_valid(&mut self, wanted: &Wanted) -> Result<()> {
        let Self { records, decoders: Decoders { full, validator, .. }, part, rows_left, mismatches } = self;
        let Some(validator) = validator else { return Ok(()) };
        let mut room = (wanted.batch_size as u64).min(*rows_left);
        while room > 0 && !full.is_full() && !records.has_ended() {
            while (validator.waiting() as u64) < room && !validator.is_full() && !records.has_ended() {
                records.next(|record| {
                    if part.share.as_ref().is_none_or(|share| share.has(record.position.record)) {
                        Ok(validator.push(record)?)
                    } else {
                        Ok(())
                    }
                })?;
            }
            let verdict = validator.judge(|record, verdict| {
                if !verdict.passes(record.position) {
                    *mismatches += 1;
                    return Ok(());
                }
                match full.push(record) {
                    Ok(()) => (room, *rows_left) = (room - 1, *rows_left - 1),
                    Err(error) => records.meet(error.into(), Some(record.payload.len()))?,
                }
                Ok::<_, Error>(())
            })?;
            if let Some(Breach { position, feature, problem, .. }) = verdict.breaches.first() {
                let file = wanted.files[part.file].name();
                let first = format!("{position}: feature {feature:?} {problem}");
                wanted.monitor.mismatched(file.to_string(), *mismatches, &first);
            }
        }
        Ok(())
    }

    /// Gives the full decoder the records of one batch, and says what was screened for it, if anything.
    fn fill(&mut self, is_screened: bool, most_rows: usize) -> Result<Option<Tally>> {
        let Self { records, decoders: Decoders { full, screen, .. }, part, rows_left, .. } = self;
        let first = records.position().offset;
        let mut screen = screen.as_mut().filter(|_| is_screened);
        // A short rest is not worth a batch of its own.
        let is_near_end = |next: u64| part.extent.range.end.saturating_sub(next) < next - first;
        while *rows_left > 0
            && (!full.is_full() || is_near_end(records.position().offset) && full.can_stretch())
            && !screen.as_ref().is_some_and(|screen| screen.has_enough(most_rows))
        {
            let was_there = records.next(|record| {
                if part.share.as_ref().is_none_or(|share| share.has(record.position.record)) {
                    match &mut screen {
                        Some(screen) => screen.push(record, full)?,
                        None => full.push(record)?,
                    }
                    *rows_left -= 1;
                }
                Ok(())
            })?;
            if !was_there {
                break;
            }
        }
        screen.map(|screen| screen.end_batch(full)).transpose()
    }
}
