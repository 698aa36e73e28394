//! Reads records, some or all, for schema inference.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Declarations, Inference, Likeness, Observations, RecordKind};
use tfarrow_core::{Damage, Position};

use crate::distributed::{self, Cluster};
use crate::error::SentError;
use crate::files::{Found, InputFile, Pass, total_size};
use crate::foreign::ForeignRecords;
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, parallel};

const SAMPLE_BYTES: u64 = 16 << 20;
const SAMPLE_FILES: usize = 32;
/// Even a file that is small beside the others gets this much of a look.
const LEAST_PER_FILE: u64 = 64 << 10;

/// What reading for inference has found.
pub(crate) struct Sample {
    pub(crate) inference: Inference,
    /// Whether every record was read.
    pub(crate) is_complete: bool,
    /// The uncompressed bytes that were read.
    pub(crate) bytes: u64,
    /// The first damage. It is an error only for work that reaches it.
    damage: Option<Error>,
    /// The first record that does not parse, which is damage unless no record need parse.
    malformed: Option<(Place, String)>,
    /// The records that parse but have no real feature.
    unlike: ForeignRecords,
    rankings: ForeignRecords,
}

/// A [`Sample`] on its way from another thread or process.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentSample {
    observations: Observations,
    is_complete: bool,
    bytes: u64,
    damage: Option<SentError>,
    malformed: Option<(Place, String)>,
    unlike: ForeignRecords,
    rankings: ForeignRecords,
}

/// A record.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    file: String,
    record: u64,
    offset: u64,
}

impl Place {
    fn position(&self) -> Position {
        Position { record: self.record, offset: self.offset }
    }
}

pub(crate) struct Sampler<'a> {
    pub(crate) files: &'a [Arc<InputFile>],
    pub(crate) options: &'a ReadOptions,
    pub(crate) declared: &'a Declarations,
    pub(crate) threads: usize,
    pub(crate) monitor: &'a Monitor,
    pub(crate) cluster: Option<&'a Arc<dyn Cluster>>,
}

/// An inference that has observed nothing yet.
pub(crate) fn new_inference(options: &ReadOptions, declared: &Declarations) -> Inference {
    Inference::default()
        .with_kind(options.record)
        .with_lists(options.lists)
        .with_declarations(declared.clone())
}

fn may_have_records(file: &InputFile) -> bool {
    file.size > 0 || file.is_pipe() || file.listed_records().is_some_and(|records| records > 0)
}

impl Sampler<'_> {
    /// Reads the start of some files, spread over all of them.
    pub(crate) fn some(&self) -> Result<Sample> {
        let filled: Vec<_> = self.files.iter().filter(|file| may_have_records(file)).collect();
        let is_small = total_size(self.files) <= SAMPLE_BYTES && filled.iter().all(|file| file.is_local());
        let count = if is_small { filled.len() } else { filled.len().min(SAMPLE_FILES) };
        let chosen: Vec<_> =
            (0..count).map(|nth| filled[nth * (filled.len() - 1) / (count - 1).max(1)]).collect();
        let chosen_size = total_size(chosen.iter().copied()).max(1) as f64;
        let share = |file: &InputFile| match file.is_pipe() {
            true => SAMPLE_BYTES,
            false => ((SAMPLE_BYTES as f64 * file.size as f64 / chosen_size) as u64).max(LEAST_PER_FILE),
        };
        let mut sample = self.read(&chosen.iter().map(|&file| (&**file, share(file))).collect::<Vec<_>>())?;
        sample.is_complete &= count == filled.len();
        // The chosen files may all have been compressed nothing.
        if sample.inference.records() == 0 && count < filled.len() { self.all() } else { Ok(sample) }
    }

    pub(crate) fn all(&self) -> Result<Sample> {
        if let Some(cluster) = self.cluster.filter(|_| distributed::can_travel(self.files)) {
            return distributed::observe_all(cluster, self)?
                .try_fold(self.start(), |all, part| Ok(all.add(part?)));
        }
        self.monitor.start_step(total_size(self.files));
        self.read(&self.files.iter().map(|file| (&**file, u64::MAX)).collect::<Vec<_>>())
    }

    fn start(&self) -> Sample {
        Sample {
            inference: new_inference(self.options, self.declared),
            is_complete: true,
            bytes: 0,
            damage: None,
            malformed: None,
            unlike: ForeignRecords::default(),
            rankings: ForeignRecords::default(),
        }
    }

    fn read(&self, shares: &[(&InputFile, u64)]) -> Result<Sample> {
        let observe =
            |sample: &mut Sample, &(file, share): &(&InputFile, u64)| self.observe(sample, file, share);
        let parts = parallel::fold(shares, self.threads, || self.start(), observe)?;
        self.monitor.start_step(0);
        Ok(parts.into_iter().reduce(|all, part| all.add(part.into())).unwrap_or_else(|| self.start()))
    }

    fn observe(&self, sample: &mut Sample, file: &InputFile, share: u64) -> Result<()> {
        let (mut records, _) = file.records(Pass::Preview, self.options, self.monitor)?;
        let name = file.name().to_string();
        // A thread reads its files in order, so it has its first foreign record long before it has too many.
        let add = |found: &mut ForeignRecords, position| {
            if !found.is_full() {
                found.add(&name, position, 0);
            }
        };
        loop {
            // One byte past its share, so that a file which just fits is seen to end.
            if records.position().offset > share {
                sample.is_complete = false;
                break;
            }
            match records.next_record() {
                Ok(None) => break,
                Ok(Some(record)) => {
                    let Position { record: number, offset } = record.position;
                    let place = || Place { file: name.clone(), record: number, offset };
                    match sample.inference.observe(record.payload) {
                        Likeness::Like => {}
                        Likeness::Malformed(cause) => {
                            _ = sample.malformed.get_or_insert_with(|| (place(), cause.to_string()))
                        }
                        Likeness::Ranking => add(&mut sample.rankings, record.position),
                        _ => add(&mut sample.unlike, record.position),
                    }
                }
                Err(error) => {
                    let is_foreign =
                        matches!(error, tfarrow_core::Error::Damaged { damage: Damage::NotTfRecord(_), .. });
                    let error = Error::from(error).in_file(file.name());
                    if error.kind() != ErrorKind::Data || (is_foreign && !self.options.skips_damage()) {
                        return Err(error);
                    }
                    sample.damage.get_or_insert(error);
                    if !self.options.skips_damage() {
                        break;
                    }
                    records.skip_damage();
                }
            }
        }
        sample.bytes += records.position().offset;
        Ok(())
    }
}

impl From<Sample> for SentSample {
    fn from(Sample { inference, is_complete, bytes, damage, malformed, unlike, rankings }: Sample) -> Self {
        let (observations, damage) = (inference.observations(), damage.map(Into::into));
        Self { observations, is_complete, bytes, damage, malformed, unlike, rankings }
    }
}

impl Sample {
    fn add(mut self, other: SentSample) -> Self {
        self.inference.add(&other.observations);
        self.unlike.merge(other.unlike);
        self.rankings.merge(other.rankings);
        Self {
            inference: self.inference,
            is_complete: self.is_complete && other.is_complete,
            bytes: self.bytes + other.bytes,
            damage: self
                .damage
                .into_iter()
                .chain(other.damage.map(Into::into))
                .min_by(|a, b| a.file().cmp(&b.file())),
            malformed: self.malformed.into_iter().chain(other.malformed).min_by(|a, b| a.0.cmp(&b.0)),
            unlike: self.unlike,
            rankings: self.rankings,
        }
    }

    /// A log that has only just been started is known by its name.
    pub(crate) fn kind(&self, found: &Found, options: &ReadOptions, monitor: &Monitor) -> RecordKind {
        let is_open = options.record == RecordKind::Auto && self.inference.records() == 0;
        if is_open && found.are_logs(monitor) { RecordKind::Event } else { self.inference.kind() }
    }

    fn must_parse(&self) -> bool {
        self.inference.kind() != RecordKind::Raw
    }

    pub(crate) fn damage(&self) -> Option<Error> {
        let malformed = self.malformed.as_ref().filter(|_| self.must_parse()).map(|(place, cause)| {
            Error::malformed(place.position(), self.inference.record_name(), cause).in_file(&place.file)
        });
        self.damage.clone().or(malformed)
    }

    /// Protobuf lets a foreign message pass as an Example. It should not pass unmentioned.
    pub(crate) fn report_foreign(&self, monitor: &Monitor) {
        let kind = self.inference.kind();
        if matches!(kind, RecordKind::Event | RecordKind::Raw) {
            return;
        }
        monitor.foreign_records(|found| {
            found.merge(self.unlike.clone());
            if kind != RecordKind::Ranking {
                found.merge(self.rankings.clone());
            }
        });
    }
}
