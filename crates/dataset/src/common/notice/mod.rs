//! What running work has to tell its user, and the user's way to stop it.

mod foreign;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use foreign::ForeignRecords;

use crate::budget::Budget;
use crate::{Error, Result, counted, lock};

/// How often waiting work looks at the cancel flag.
pub const CANCEL_POLL: Duration = Duration::from_millis(50);

const LISTED_NAMES: usize = 20;

/// Something that the user should know, though the work went on.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// Whether the result may not be what the user expects. Otherwise this is only a note.
    pub is_warning: bool,
    /// What happened.
    pub message: String,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.is_warning { "warning" } else { "note" }, self.message)
    }
}

/// A handle on running work: its progress, its notices, and a flag that cancels it.
#[derive(Debug, Clone, Default)]
pub struct Monitor {
    shared: Arc<MonitorState>,
    /// Counts the bytes that are read through this handle and its clones alone.
    meter: Option<Arc<AtomicU64>>,
    /// That of the session whose work this is.
    pub(crate) budget: Budget,
}

#[derive(Debug, Default)]
struct MonitorState {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: Arc<AtomicBool>,
    has_missed_cache: AtomicBool,
    log: Mutex<Log>,
}

/// The notices that have not been taken yet.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Log {
    notices: Vec<Notice>,
    /// Damage that inference saw, and that the work itself may never reach.
    #[serde(skip)]
    suspected: Option<Error>,
    skipped: BTreeMap<String, Skipped>,
    /// By file: how many records broke the schema, and the first.
    mismatched: BTreeMap<String, (u64, String)>,
    left_out: BTreeSet<String>,
    /// The fields of users' messages that their `.proto` file lacks.
    unlisted_fields: BTreeSet<String>,
    foreign: ForeignRecords,
}

#[derive(Debug, Serialize, Deserialize)]
struct Skipped {
    first: Error,
    /// The length of each stretch by its offset, since a file can be read several times in one operation.
    stretches: HashMap<u64, u64>,
}

impl Monitor {
    /// The input bytes that have been read, and the number that the current step will read, if known.
    pub fn progress(&self) -> (u64, u64) {
        (self.shared.done.load(Relaxed), self.shared.total.load(Relaxed))
    }

    /// Setting this ends the running work with an error, and discards its unfinished output.
    /// Clear it before starting more work. A signal handler may set it.
    pub fn cancel_flag(&self) -> &Arc<AtomicBool> {
        &self.shared.cancelled
    }

    /// The notices since the last call, each once, with a summary of skipped damage at the end.
    pub fn take_notices(&self) -> Vec<Notice> {
        let Log { mut notices, suspected, skipped, mismatched, left_out, unlisted_fields, foreign } =
            std::mem::take(&mut *lock(&self.shared.log));
        if !left_out.is_empty() {
            let names: Vec<_> = left_out.iter().take(LISTED_NAMES).map(|name| format!("{name:?}")).collect();
            let count = counted(left_out.len() as u64, "feature");
            let more = left_out.len() > names.len();
            let message = format!(
                "left out {count} that the schema does not list: {}{}",
                names.join(", "),
                if more { ", …" } else { "" }
            );
            notices.push(Notice { is_warning: false, message });
        }
        if !unlisted_fields.is_empty() {
            let names: Vec<_> = unlisted_fields.iter().take(LISTED_NAMES).map(String::as_str).collect();
            let message = format!(
                "left out {} that the .proto file does not list: {}{}",
                counted(unlisted_fields.len() as u64, "field"),
                names.join(", "),
                if unlisted_fields.len() > names.len() { ", …" } else { "" }
            );
            notices.push(Notice { is_warning: false, message });
        }
        let mut seen = HashSet::new();
        notices.retain(|notice| seen.insert(notice.clone()));
        let suspected =
            suspected.map(|error| format!("the input is damaged; `tfarrow check` tells more: {error}"));
        let skipped = skipped.into_iter().map(|(file, Skipped { first, stretches })| {
            let bytes = counted(stretches.values().sum(), "byte");
            let stretches = counted(stretches.len() as u64, "damaged stretch");
            let position = first.position().unwrap_or_default();
            format!("{file}: skipped {stretches} of {bytes}, first {position}: {}", first.message())
        });
        let mismatched = mismatched.first_key_value().map(|(file, (_, first))| {
            let records = counted(mismatched.values().map(|(count, _)| count).sum(), "record");
            format!("skipped {records} for breaking the schema; the first is {file}: {first}")
        });
        notices.extend(
            foreign
                .warning()
                .into_iter()
                .chain(suspected)
                .chain(skipped)
                .chain(mismatched)
                .map(|message| Notice { is_warning: true, message }),
        );
        notices
    }

    pub(crate) fn leave_out(&self, features: Vec<String>) {
        if !features.is_empty() {
            lock(&self.shared.log).left_out.extend(features);
        }
    }

    pub(crate) fn leave_out_fields(&self, fields: Vec<String>) {
        if !fields.is_empty() {
            lock(&self.shared.log).unlisted_fields.extend(fields);
        }
    }

    /// Lets `update` add to the foreign records, which get one warning for all.
    pub(crate) fn foreign_records(&self, update: impl FnOnce(&mut ForeignRecords)) {
        update(&mut lock(&self.shared.log).foreign);
    }

    /// Sets or clears the damage that is to be mentioned if the work does not fail on it.
    pub(crate) fn suspect(&self, damage: Option<Error>) {
        lock(&self.shared.log).suspected = damage;
    }

    /// `damage` has a file and a position.
    pub(crate) fn skipped(&self, damage: Error, bytes: u64) {
        let offset = damage.position().unwrap_or_default().offset;
        self.skipped_all(damage, [(offset, bytes)]);
    }

    fn skipped_all(&self, damage: Error, stretches: impl IntoIterator<Item = (u64, u64)>) {
        let mut log = lock(&self.shared.log);
        let nothing_yet = || Skipped { first: damage.clone(), stretches: HashMap::new() };
        let known =
            log.skipped.entry(damage.file().unwrap_or_default().to_owned()).or_insert_with(nothing_yet);
        known.stretches.extend(stretches);
        if damage.position() < known.first.position() {
            known.first = damage;
        }
    }

    /// `count` is from the start of the file, which one operation can read several times.
    pub(crate) fn mismatched(&self, file: String, count: u64, first: &str) {
        let mut log = lock(&self.shared.log);
        let (known, _) = log.mismatched.entry(file).or_insert_with(|| (0, first.to_owned()));
        *known = count.max(*known);
    }

    /// What has been logged since the last call, if anything has.
    pub(crate) fn take_log(&self) -> Option<Log> {
        let log = std::mem::take(&mut *lock(&self.shared.log));
        let Log { notices, skipped, mismatched, left_out, unlisted_fields, foreign, .. } = &log;
        let is_empty = notices.is_empty()
            && skipped.is_empty()
            && mismatched.is_empty()
            && left_out.is_empty()
            && unlisted_fields.is_empty()
            && foreign.is_empty();
        (!is_empty).then_some(log)
    }

    /// Adds what another process has logged.
    pub(crate) fn add_log(&self, other: Log) {
        let Log { notices, skipped, mismatched, left_out, unlisted_fields, foreign, .. } = other;
        for (file, (count, first)) in mismatched.into_iter() {
            self.mismatched(file, count, &first);
        }
        for file in skipped.into_values() {
            self.skipped_all(file.first, file.stretches);
        }
        let mut log = lock(&self.shared.log);
        log.notices.extend(notices);
        log.left_out.extend(left_out);
        log.unlisted_fields.extend(unlisted_fields);
        log.foreign.merge(foreign);
    }

    /// This handle, which also adds the bytes that are read through it to `meter`.
    pub(crate) fn metered(&self, meter: &Arc<AtomicU64>) -> Self {
        Self { meter: Some(Arc::clone(meter)), ..self.clone() }
    }

    pub(crate) fn within(budget: Budget) -> Self {
        Self { budget, ..Self::default() }
    }

    pub(crate) fn start_step(&self, total: u64) {
        self.shared.done.store(0, Relaxed);
        self.shared.total.store(total, Relaxed);
    }

    pub(crate) fn advance(&self, bytes: usize) {
        self.shared.done.fetch_add(bytes as u64, Relaxed);
        if let Some(meter) = &self.meter {
            meter.fetch_add(bytes as u64, Relaxed);
        }
    }
}

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
impl Monitor {
    pub fn note(&self, message: String) {
        lock(&self.shared.log).notices.push(Notice { is_warning: false, message });
    }

    pub fn warn(&self, message: String) {
        lock(&self.shared.log).notices.push(Notice { is_warning: true, message });
    }

    /// Runs `work`, and passes its notices and its error through `reword`.
    pub fn rewording<T>(&self, reword: fn(&str) -> String, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let earlier = lock(&self.shared.log).notices.len();
        let outcome = work();
        for notice in lock(&self.shared.log).notices.iter_mut().skip(earlier) {
            notice.message = reword(&notice.message);
        }
        outcome.map_err(|error| error.reworded(reword))
    }

    /// Whether, since the last call, a file was read for nothing but what the column cache would keep.
    pub fn take_cache_miss(&self) -> bool {
        self.shared.has_missed_cache.swap(false, Relaxed)
    }

    pub(crate) fn miss_cache(&self) {
        self.shared.has_missed_cache.store(true, Relaxed);
    }

    pub fn expect_more(&self, bytes: u64) {
        self.shared.total.fetch_add(bytes, Relaxed);
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.shared.cancelled.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Runs `work` until it ends or is cancelled.
    pub async fn cancellable<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.check_cancelled()?;
            if let Ok(outcome) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                return Ok(outcome);
            }
        }
    }
}
