//! What running work has to tell its user, and the user's way to stop it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::SentError;
use crate::foreign::ForeignRecords;
use crate::{Error, Result, counted, lock};

/// How often waiting work looks at the cancel flag.
pub(crate) const CANCEL_POLL: Duration = Duration::from_millis(50);

const LISTED_NAMES: usize = 20;

/// Something that the user should know, though the work went on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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
pub struct Monitor(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: Arc<AtomicBool>,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    notices: Vec<Notice>,
    /// Damage that inference saw, and that the work itself may never reach.
    suspected: Option<Error>,
    skipped: BTreeMap<String, Skipped>,
    left_out: BTreeSet<String>,
    foreign: ForeignRecords,
}

#[derive(Debug)]
struct Skipped {
    first: Error,
    /// The length of each stretch by its offset, since a file can be read several times in one operation.
    stretches: HashMap<u64, u64>,
}

/// Notices on their way from another process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SentLog {
    notices: Vec<(bool, String)>,
    skipped: Vec<(SentError, HashMap<u64, u64>)>,
    left_out: BTreeSet<String>,
    foreign: ForeignRecords,
}

impl Monitor {
    /// The input bytes that have been read, and the number that the current step will read, if known.
    pub fn progress(&self) -> (u64, u64) {
        (self.0.done.load(Relaxed), self.0.total.load(Relaxed))
    }

    /// Setting this ends the running work with an error, and discards its unfinished output.
    /// Clear it before starting more work. A signal handler may set it.
    pub fn cancel_flag(&self) -> &Arc<AtomicBool> {
        &self.0.cancelled
    }

    /// The notices since the last call, each once, with a summary of skipped damage at the end.
    pub fn take_notices(&self) -> Vec<Notice> {
        let Log { mut notices, suspected, skipped, left_out, foreign } =
            std::mem::take(&mut *lock(&self.0.log));
        if !left_out.is_empty() {
            let names: Vec<_> = left_out.iter().take(LISTED_NAMES).map(|name| format!("{name:?}")).collect();
            let (count, more) = (counted(left_out.len() as u64, "feature"), left_out.len() > names.len());
            let message = format!(
                "left out {count} that the schema does not list: {}{}",
                names.join(", "),
                if more { ", …" } else { "" }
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
        notices.extend(
            foreign
                .warning()
                .into_iter()
                .chain(suspected)
                .chain(skipped)
                .map(|message| Notice { is_warning: true, message }),
        );
        notices
    }

    pub(crate) fn note(&self, message: String) {
        lock(&self.0.log).notices.push(Notice { is_warning: false, message });
    }

    pub(crate) fn warn(&self, message: String) {
        lock(&self.0.log).notices.push(Notice { is_warning: true, message });
    }

    pub(crate) fn leave_out(&self, features: Vec<String>) {
        if !features.is_empty() {
            lock(&self.0.log).left_out.extend(features);
        }
    }

    /// Lets `update` add to the foreign records, which get one warning for all.
    pub(crate) fn foreign_records(&self, update: impl FnOnce(&mut ForeignRecords)) {
        update(&mut lock(&self.0.log).foreign);
    }

    /// Sets or clears the damage that is to be mentioned if the work does not fail on it.
    pub(crate) fn suspect(&self, damage: Option<Error>) {
        lock(&self.0.log).suspected = damage;
    }

    /// `damage` has a file and a position.
    pub(crate) fn skipped(&self, damage: Error, bytes: u64) {
        let offset = damage.position().unwrap_or_default().offset;
        self.skipped_all(damage, [(offset, bytes)]);
    }

    fn skipped_all(&self, damage: Error, stretches: impl IntoIterator<Item = (u64, u64)>) {
        let mut log = lock(&self.0.log);
        let nothing_yet = || Skipped { first: damage.clone(), stretches: HashMap::new() };
        let known =
            log.skipped.entry(damage.file().unwrap_or_default().to_owned()).or_insert_with(nothing_yet);
        known.stretches.extend(stretches);
        if damage.position() < known.first.position() {
            known.first = damage;
        }
    }

    /// What has been logged since the last call, if anything has.
    pub(crate) fn take_log(&self) -> Option<SentLog> {
        let Log { notices, skipped, left_out, foreign, .. } = std::mem::take(&mut *lock(&self.0.log));
        (!(notices.is_empty() && skipped.is_empty() && left_out.is_empty() && foreign.is_empty())).then(
            || SentLog {
                notices: notices.into_iter().map(|notice| (notice.is_warning, notice.message)).collect(),
                skipped: skipped.into_values().map(|file| (file.first.into(), file.stretches)).collect(),
                left_out,
                foreign,
            },
        )
    }

    pub(crate) fn add_log(&self, SentLog { notices, skipped, left_out, foreign }: SentLog) {
        skipped.into_iter().for_each(|(first, stretches)| self.skipped_all(first.into(), stretches));
        let mut log = lock(&self.0.log);
        log.notices.extend(notices.into_iter().map(|(is_warning, message)| Notice { is_warning, message }));
        log.left_out.extend(left_out);
        log.foreign.merge(foreign);
    }

    pub(crate) fn start_step(&self, total: u64) {
        self.0.done.store(0, Relaxed);
        self.0.total.store(total, Relaxed);
    }

    pub(crate) fn expect_more(&self, bytes: u64) {
        self.0.total.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn advance(&self, bytes: usize) {
        self.0.done.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.0.cancelled.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Runs `work` until it ends or is cancelled.
    pub(crate) async fn cancellable<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.check_cancelled()?;
            if let Ok(outcome) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                return Ok(outcome);
            }
        }
    }
}
