//! Finds earlier files that have the rows of a run, where neither a name nor a ledger tells.
//!
//! The first rows of each such file are a probe, and the run's rows are counted against those. A row counts only if each
//! side has it once, since rows of few possible values are equal by chance.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;

use arrow::array::RecordBatch;

use super::Writer;
use super::digests::{Compared, EarlierRows, Keys};
use crate::store::InputFile;
use crate::{Infer, Monitor, Result, lock, parallel};

/// How much is read of all earlier files together, and of each input that is looked at ahead of its conversion.
const MOST_ROWS: usize = 1 << 18;
const MOST_BYTES: usize = 64 << 20;
/// Each probe has this many rows, however many probes there are.
const FEWEST_ROWS: usize = 32;
/// One of several files that belong together has to share this many rows to count by itself.
const TELLING_ROWS: usize = 8;
/// So many shared rows in a row are no chance, even where nearly half of all rows are shared by chance.
const STREAK_ROWS: usize = 32;
/// The limits of [`newest`]. Opening a file may fetch a whole row group.
pub(super) const MOST_FILES: usize = 256;
const MOST_FETCHED_BYTES: u64 = 1 << 30;
const ROW_GROUP_BYTES: u64 = 64 << 20;

/// A file that stays in the folder, and may have rows of the run.
#[derive(Clone)]
pub(crate) struct Suspect {
    pub(crate) file: InputFile,
    /// Equal for the files that one earlier run has dealt its rows to.
    pub(crate) group: String,
    /// The `key=value` folders that its rows belong to. Equal rows under other keys are other rows.
    pub(crate) keys: Vec<String>,
    /// Whether it counts only together with all the others of its group.
    pub(crate) needs_whole_group: bool,
}

/// As many of the latest `suspects` as a run can afford to open, so that adding to a folder does not slow as that grows.
pub(super) fn newest(mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    suspects.sort_by_key(|suspect| Reverse(suspect.file.modified_at()));
    let mut bytes = 0;
    let is_affordable = |suspect: &Suspect| {
        bytes += suspect.file.size.min(ROW_GROUP_BYTES);
        bytes <= MOST_FETCHED_BYTES
    };
    suspects.into_iter().take(MOST_FILES).take_while(is_affordable).collect()
}

struct Probe {
    suspect: Suspect,
    /// Its position in [`Probes::comparisons`].
    comparison: usize,
    rows: usize,
    /// The digests that only one of its rows has.
    unique: Vec<u64>,
}

/// The digests of all probes that go by the same columns.
struct Comparison {
    compared: Compared,
    digests: HashSet<u64>,
}

/// The first rows of some suspects.
#[derive(Default)]
pub(crate) struct Probes {
    groups: BTreeMap<String, Vec<Probe>>,
    comparisons: Vec<Comparison>,
}

/// How often some rows of a run have been those of the probes.
#[derive(Default)]
pub(crate) struct Tally {
    rows: usize,
    /// By comparison and digest.
    hits: HashMap<(usize, u64), u32>,
    /// The hits that came in a streak.
    in_streaks: HashSet<(usize, u64)>,
}

/// A row of a run that a probe has.
struct Hit {
    comparison: usize,
    digest: u64,
    /// Whether it is one of at least [`STREAK_ROWS`] such rows that follow each other.
    is_in_streak: bool,
}

impl Probes {
    /// A file that cannot be read, or that has other columns, is no earlier version of the writer's rows.
    pub(crate) fn of(suspects: &[Suspect], writer: &Writer, keys: Keys, monitor: &Monitor) -> Result<Self> {
        let read = |suspect: &Suspect| {
            let file = std::slice::from_ref(&suspect.file);
            let EarlierRows { compared, lacking, has_other_columns, batches } =
                writer.read_earlier(file, keys, Infer::Sample).ok()?;
            if compared == Compared::Named(Vec::new()) || (has_other_columns && !lacking.is_empty()) {
                return None;
            }
            let mut digests = Vec::new();
            for batch in start_of(batches, suspects.len()).map_while(Result::ok) {
                digests.extend(compared.digests(&batch).ok()?);
            }
            Some((compared, digests))
        };
        let threads = writer.target.place.threads().min(4);
        let starts = parallel::map(suspects, threads, |suspect| {
            monitor.check_cancelled()?;
            Ok(read(suspect))
        })?;

        let mut probes = Self::default();
        for (suspect, start) in suspects.iter().zip(starts) {
            let Some((compared, mut digests)) = start else { continue };
            let known = probes.comparisons.iter().position(|known| known.compared == compared);
            let comparison = known.unwrap_or(probes.comparisons.len());
            if known.is_none() {
                probes.comparisons.push(Comparison { compared, digests: HashSet::new() });
            }
            digests.sort_unstable();
            let runs = digests.chunk_by(|a, b| a == b);
            let unique: Vec<_> = runs.filter(|run| run.len() == 1).map(|run| run[0]).collect();
            probes.comparisons[comparison].digests.extend(&unique);
            let probe = Probe { suspect: suspect.clone(), comparison, rows: digests.len(), unique };
            probes.groups.entry(suspect.group.clone()).or_default().push(probe);
        }
        Ok(probes)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    fn hits(&self, batch: &RecordBatch) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        for (comparison, Comparison { compared, digests }) in self.comparisons.iter().enumerate() {
            for streak in compared.digests(batch)?.split(|digest| !digests.contains(digest)) {
                let is_in_streak = streak.len() >= STREAK_ROWS;
                hits.extend(streak.iter().map(|&digest| Hit { comparison, digest, is_in_streak }));
            }
        }
        Ok(hits)
    }

    /// Counts the first of `batches`.
    pub(crate) fn tally_start(&self, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Tally> {
        let mut tally = Tally::default();
        for batch in start_of(batches, 1) {
            let batch = batch?;
            tally.add(batch.num_rows(), self.hits(&batch)?);
        }
        Ok(tally)
    }

    /// A suspect whose rows are those of `tally`, among those that `is_meant`.
    pub(crate) fn repeated(&self, tally: &Tally, is_meant: impl Fn(&Suspect) -> bool) -> Option<&Suspect> {
        let mut groups = self.groups.values().filter(|group| is_meant(&group[0].suspect));
        let found = groups.find_map(|group| {
            let shared_alone = |probe: &Probe| tally.shared_with(std::slice::from_ref(probe));
            if group[0].suspect.needs_whole_group {
                return group.iter().all(|probe| shared_alone(probe) > 0).then(|| &group[0]);
            }
            if tally.shared_with(group) > 0 || tally.shares_streak_with(group) {
                return group.iter().find(|probe| tally.hits_of(probe) > 0);
            }
            group.iter().find(|probe| shared_alone(probe) >= TELLING_ROWS)
        });
        found.map(|probe| &probe.suspect)
    }
}

impl Tally {
    fn add(&mut self, rows: usize, hits: Vec<Hit>) {
        self.rows += rows;
        for Hit { comparison, digest, is_in_streak } in hits {
            let count = self.hits.entry((comparison, digest)).or_default();
            *count = count.saturating_add(1);
            if is_in_streak {
                self.in_streaks.insert((comparison, digest));
            }
        }
    }

    fn hits_of(&self, probe: &Probe) -> usize {
        probe.unique.iter().filter(|&&digest| self.hits.get(&(probe.comparison, digest)) == Some(&1)).count()
    }

    /// Whether it has a stretch of the rows of `probes`, as two exports of periods that overlap do.
    fn shares_streak_with(&self, probes: &[Probe]) -> bool {
        let rows =
            probes.iter().flat_map(|probe| probe.unique.iter().map(|&digest| (probe.comparison, digest)));
        let in_streaks = rows.filter(|row| self.in_streaks.contains(row) && self.hits.get(row) == Some(&1));
        in_streaks.count() >= STREAK_ROWS
    }

    /// How many rows it shares with `probes`, if that is half of either side. Otherwise 0.
    fn shared_with(&self, probes: &[Probe]) -> usize {
        let shared: usize = probes.iter().map(|probe| self.hits_of(probe)).sum();
        let rows: usize = probes.iter().map(|probe| probe.rows).sum();
        let distinct: HashSet<_> = probes.iter().flat_map(|probe| &probe.unique).collect();
        // Where earlier rows often equal each other, a few new ones equal them by chance.
        let are_distinctive = 10 * distinct.len() >= 9 * rows;
        let is_half = 2 * shared >= rows || (are_distinctive && 2 * shared >= self.rows);
        if is_half { shared } else { 0 }
    }
}

/// The first rows of `batches`, as far as one of `sharers` may read them.
fn start_of(
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    sharers: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut rows_left = (MOST_ROWS / sharers).max(FEWEST_ROWS);
    let mut bytes_left = (MOST_BYTES / sharers).max(1);
    std::iter::from_fn(move || {
        if rows_left == 0 || bytes_left == 0 {
            return None;
        }
        Some(batches.next()?.map(|batch| {
            let rows = batch.num_rows().min(rows_left);
            rows_left -= rows;
            bytes_left = bytes_left.saturating_sub(batch.get_array_memory_size());
            batch.slice(0, rows)
        }))
    })
}

/// Counts the rows of a run against its probes while they are written.
pub(super) struct Watch {
    probes: Probes,
    /// By the keys that the rows belong to.
    tallies: Mutex<BTreeMap<Vec<String>, Tally>>,
}

impl Watch {
    pub(super) fn new(probes: Probes) -> Self {
        Self { probes, tallies: Mutex::default() }
    }

    pub(super) fn observe(&self, keys: &[String], batch: &RecordBatch) -> Result<()> {
        let hits = self.probes.hits(batch)?;
        lock(&self.tallies).entry(keys.to_vec()).or_default().add(batch.num_rows(), hits);
        Ok(())
    }

    /// For rows that another process writes.
    pub(super) fn observe_start(
        &self,
        keys: &[String],
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        start_of(batches, 1).try_for_each(|batch| self.observe(keys, &batch?))
    }

    pub(super) fn repeated(&self) -> Option<&Suspect> {
        let tallies = lock(&self.tallies);
        tallies.iter().find_map(|(keys, tally)| self.probes.repeated(tally, |suspect| suspect.keys == *keys))
    }
}
