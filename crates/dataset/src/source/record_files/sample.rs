//! Reads records, some or all, for schema inference.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Declarations, Inference, Layout, Likeness, Observations, Oddity, Quirk, RecordKind};
use tfarrow_core::{Damage, Position, Record};

use crate::cache::Entry;
use crate::find::Found;
use crate::notice::ForeignRecords;
use crate::source::Opening;
use crate::source::{Records, is_damage};
use crate::store::{InputFile, Prefetch, total_size};
use crate::{Error, Monitor, ReadOptions, Result, counted, parallel};

const SAMPLE_BYTES: u64 = 16 << 20;
const SAMPLE_FILES: usize = 32;
/// Each file of a small data set is sampled, unless that takes more requests than this.
const MOST_REQUESTS: usize = 256;
/// The sample of a larger data set in a store, when only its first rows are shown.
const GLANCE_BYTES: u64 = 512 << 10;
const GLANCE_FILES: usize = 4;
/// Even a file that is small beside the others gets this much of a look.
const LEAST_PER_FILE: u64 = 64 << 10;
/// How many features get a note if a few records have changed their types.
const MOST_ODDITIES: usize = 5;

/// What reading for inference has found.
pub(crate) struct SampledRecords {
    pub(crate) inference: Inference,
    findings: Findings,
}

/// What a sample shows besides the features.
#[derive(Default, Serialize, Deserialize)]
struct Findings {
    /// Whether some record was not read.
    is_partial: bool,
    /// The uncompressed bytes that were read.
    bytes: u64,
    /// The first damage. It is an error only for work that reaches it.
    damage: Option<Error>,
    /// The first record that does not parse, which is damage unless no record need parse.
    malformed: Option<(RecordPlace, String)>,
    /// The records that parse but have no real feature.
    unlike: ForeignRecords,
    rankings: ForeignRecords,
    /// For each feature, the first record that has each quirk.
    quirks: BTreeMap<(String, Quirk), RecordPlace>,
}

/// What one thread or process adds to a [`SampledRecords`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Observed {
    observations: Observations,
    findings: Findings,
}

/// Has other processes read all records for inference.
pub(crate) trait Observer: Debug + Send + Sync {
    fn observe_all(&self, sampler: &Sampler<'_>) -> Result<Box<dyn Iterator<Item = Result<Observed>>>>;
}

/// A record.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct RecordPlace {
    file: String,
    record: u64,
    offset: u64,
}

impl RecordPlace {
    fn position(&self) -> Position {
        Position { record: self.record, offset: self.offset }
    }
}

/// How much of one file is read: this many uncompressed bytes, and at least this many records.
struct Share<'a> {
    file: &'a Arc<InputFile>,
    bytes: u64,
    records: u64,
}

impl Share<'_> {
    /// One byte past its bytes, so that a file which just fits is seen to end.
    fn end(&self) -> u64 {
        self.bytes.saturating_add(1)
    }
}

pub(crate) struct Sampler<'a> {
    pub(crate) files: &'a [Arc<InputFile>],
    pub(crate) declared: &'a Declarations,
    pub(crate) opening: &'a Opening<'a>,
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
    pub(crate) fn some(&self) -> Result<SampledRecords> {
        let filled: Vec<_> = self.files.iter().filter(|file| may_have_records(file)).collect();
        let requests = filled.iter().filter(|file| file.is_remote()).count();
        let is_small = total_size(self.files) <= SAMPLE_BYTES
            && requests <= MOST_REQUESTS
            && !filled.iter().any(|file| file.is_pipe());
        let glance = self.opening.glance.filter(|_| requests > 0 && !is_small);
        let (bytes, count) = match glance {
            Some(_) => (GLANCE_BYTES, filled.len().min(GLANCE_FILES)),
            None if is_small => (SAMPLE_BYTES, filled.len()),
            None => (SAMPLE_BYTES, filled.len().min(SAMPLE_FILES)),
        };
        let chosen: Vec<_> =
            (0..count).map(|nth| filled[nth * (filled.len() - 1) / (count - 1).max(1)]).collect();
        let chosen_size = total_size(chosen.iter().copied()).max(1) as f64;
        let share = |file: &InputFile| {
            if file.is_pipe() {
                bytes
            } else {
                ((bytes as f64 * file.size as f64 / chosen_size) as u64).max(LEAST_PER_FILE)
            }
        };
        let mut shares: Vec<_> =
            chosen.iter().map(|&file| Share { file, bytes: share(file), records: 0 }).collect();
        // A row that is shown and was not sampled might contradict the schema, and then all would be read.
        if let Some((first, rows)) = shares.first_mut().zip(glance) {
            first.records = rows;
        }
        let mut sample = self.read(&shares)?;
        sample.findings.is_partial |= count < filled.len();
        // The chosen files may all have been compressed nothing.
        if sample.inference.records() == 0 && count < filled.len() { self.all() } else { Ok(sample) }
    }

    pub(crate) fn all(&self) -> Result<SampledRecords> {
        if let Some(observer) =
            self.opening.observer.filter(|_| self.files.iter().all(|file| file.can_travel()))
        {
            return observer.observe_all(self)?.try_fold(self.start(), |all, part| Ok(all.add(part?)));
        }
        self.opening.monitor.start_step(total_size(self.files));
        self.read(
            &self.files.iter().map(|file| Share { file, bytes: u64::MAX, records: 0 }).collect::<Vec<_>>(),
        )
    }

    fn start(&self) -> SampledRecords {
        SampledRecords::new(self.opening.options, self.declared)
    }

    fn read(&self, shares: &[Share<'_>]) -> Result<SampledRecords> {
        let jobs: Vec<_> = shares.iter().enumerate().collect();
        let reads = jobs.iter().map(|(job, share)| (*job, share.file, 0..share.end()));
        let prefetch = Prefetch::new(reads, self.opening.monitor);
        let observe = |sample: &mut SampledRecords, &(job, share): &(usize, &Share<'_>)| {
            let _fetched = prefetch.begin(job);
            self.observe(sample, share)
        };
        let parts = parallel::fold(&jobs, self.opening.threads, || self.start(), observe)?;
        self.opening.monitor.start_step(0);
        Ok(parts.into_iter().reduce(|all, part| all.add(part.into())).unwrap_or_else(|| self.start()))
    }

    fn observe(&self, sample: &mut SampledRecords, share: &Share<'_>) -> Result<()> {
        let Opening { options, monitor, .. } = self.opening;
        let name = share.file.name().to_string();
        let mut records = Records::open_start(share.file, share.end(), options, monitor)?;
        if options.skips_damage() {
            records = records.collecting_damage(1);
        }
        let mut observe = |record: Record<'_>| {
            sample.observe(&name, record);
            Ok(())
        };
        let mut outcome = records.for_each(&mut observe).map(drop);
        records = records.until(u64::MAX);
        while outcome.is_ok() && records.position().record < share.records && !records.has_ended() {
            outcome = records.next(&mut observe).map(drop);
        }
        let findings = &mut sample.findings;
        findings.bytes += records.position().offset;
        findings.is_partial |= outcome.is_ok() && !records.has_ended();
        let damage = match outcome {
            Ok(()) => records.into_skipped().pop().map(|skipped| skipped.error),
            Err(error) if is_damage(&error) && !matches!(error.damage(), Some(Damage::NotTfRecord(_))) => {
                Some(error)
            }
            Err(error) => return Err(error),
        };
        findings.damage = findings.damage.take().or(damage);
        Ok(())
    }
}

impl From<SampledRecords> for Observed {
    fn from(SampledRecords { inference, findings }: SampledRecords) -> Self {
        Self { observations: inference.observations(), findings }
    }
}

impl Findings {
    /// Whether every record is a sound one of `kind`.
    fn is_regular(&self, kind: RecordKind) -> bool {
        let has_strangers = self.malformed.is_some()
            || !self.unlike.is_empty()
            || (kind != RecordKind::Ranking && !self.rankings.is_empty());
        kind == RecordKind::Raw || !has_strangers
    }
}

impl Observed {
    pub(super) fn is_regular(&self, kind: RecordKind) -> bool {
        self.findings.is_regular(kind)
    }

    /// What [`Sampler::all`] would find in `file`, from its `entry`. `None` if that cannot be understood.
    pub(crate) fn of_entry(entry: &Entry, file: &InputFile) -> Option<Self> {
        let mut observed: Self = entry.observed()?;
        // An entry leaves the file's name blank, since users may reach the file by other paths.
        let name = file.name().to_string();
        let Findings { malformed, unlike, rankings, quirks, .. } = &mut observed.findings;
        for place in malformed.iter_mut().map(|(place, _)| place).chain(quirks.values_mut()) {
            place.file.clone_from(&name);
        }
        unlike.move_to(&name);
        rankings.move_to(&name);
        Some(observed)
    }
}

impl SampledRecords {
    /// A sample of no records.
    pub(crate) fn new(options: &ReadOptions, declared: &Declarations) -> Self {
        Self { inference: new_inference(options, declared), findings: Findings::default() }
    }

    /// Takes one record of the file `name` into account.
    #[inline]
    pub(crate) fn observe(&mut self, name: &str, Record { payload, position, .. }: Record<'_>) {
        let Self { inference, findings } = self;
        let place =
            || RecordPlace { file: name.to_owned(), record: position.record, offset: position.offset };
        // A thread reads its files in order, so it has its first foreign record long before it has too many.
        let add = |found: &mut ForeignRecords| {
            if !found.is_full() {
                found.add(name, position, 0);
            }
        };
        match inference.observe(payload) {
            Likeness::Like => {
                for (feature, quirk) in inference.new_quirks() {
                    findings.quirks.entry((feature.to_owned(), quirk)).or_insert_with(place);
                }
            }
            Likeness::Malformed(cause) => {
                findings.malformed.get_or_insert_with(|| (place(), cause.to_string()));
            }
            Likeness::Ranking => add(&mut findings.rankings),
            _ => add(&mut findings.unlike),
        }
    }

    /// Counts `bytes` more of uncompressed input as read.
    pub(crate) fn add_bytes(&mut self, bytes: u64) {
        self.findings.bytes += bytes;
    }

    pub(crate) fn add(mut self, Observed { observations, findings: other }: Observed) -> Self {
        self.inference.add(&observations);
        let own = &mut self.findings;
        own.is_partial |= other.is_partial;
        own.bytes += other.bytes;
        own.damage = own.damage.take().into_iter().chain(other.damage).min_by(|a, b| a.file().cmp(&b.file()));
        own.malformed = own.malformed.take().into_iter().chain(other.malformed).min_by(|a, b| a.0.cmp(&b.0));
        own.unlike.merge(other.unlike);
        own.rankings.merge(other.rankings);
        for (quirk, place) in other.quirks {
            if own.quirks.get(&quirk).is_none_or(|known| place < *known) {
                own.quirks.insert(quirk, place);
            }
        }
        self
    }

    pub(super) fn is_regular(&self) -> bool {
        self.findings.is_regular(self.inference.kind())
    }

    /// Whether every record was read.
    pub(crate) fn is_complete(&self) -> bool {
        !self.findings.is_partial
    }

    pub(super) fn bytes(&self) -> u64 {
        self.findings.bytes
    }

    /// A log that has only just been started is known by its name.
    pub(crate) fn kind(&self, found: &Found, options: &ReadOptions, monitor: &Monitor) -> Result<RecordKind> {
        let is_open = options.record == RecordKind::Auto && self.inference.records() == 0;
        Ok(if is_open && found.are_logs(monitor)? { RecordKind::Event } else { self.inference.kind() })
    }

    /// The first record that does not parse, and why.
    pub(crate) fn malformed(&self) -> Option<(Position, &str)> {
        self.findings.malformed.as_ref().map(|(place, cause)| (place.position(), cause.as_str()))
    }

    fn must_parse(&self) -> bool {
        self.inference.kind() != RecordKind::Raw
    }

    pub(crate) fn damage(&self) -> Option<Error> {
        let malformed =
            self.findings.malformed.as_ref().filter(|_| self.must_parse()).map(|(place, cause)| {
                Error::malformed(place.position(), self.inference.record_name(), cause).in_file(&place.file)
            });
        self.findings.damage.clone().or(malformed)
    }

    pub(super) fn report_oddities(&self, layout: &Layout, monitor: &Monitor) {
        for Oddity { feature, quirk, count } in layout.oddities().iter().take(MOST_ODDITIES) {
            let Some(first) = self.findings.quirks.get(&(feature.clone(), *quirk)) else { continue };
            let (cause, effect) = quirk.words();
            let times = counted(*count, "time");
            monitor.note(format!(
                "feature {feature:?} {effect} only because it has {cause} {times} in {}, first in {}: {}",
                counted(self.inference.records(), "record"),
                first.file,
                first.position()
            ));
        }
    }

    /// Protobuf lets a foreign message pass as an Example. It should not pass unmentioned.
    pub(crate) fn report_foreign(&self, monitor: &Monitor) {
        let kind = self.inference.kind();
        if matches!(kind, RecordKind::Event | RecordKind::Raw) {
            return;
        }
        monitor.foreign_records(|found| {
            found.merge(self.findings.unlike.clone());
            if kind != RecordKind::Ranking {
                found.merge(self.findings.rankings.clone());
            }
        });
    }
}
