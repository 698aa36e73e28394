//! What `--skip-existing` remembers of a folder: which input made which files, under which plan.
//!
//! A run [surveys](survey) its inputs against the ledger, and saves the names that it is about to write before it
//! writes any. So whenever it is killed, the next run knows whose each file is.

mod absence;
mod format;
mod listing;
mod pairing;
mod storage;
mod survey;
mod suspects;
mod terms;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

pub(crate) use pairing::keys_of;
pub(super) use storage::is_out_of_reach;
pub(crate) use survey::{Adopted, Job, Survey};
pub(crate) use terms::Terms;

use self::format::{Content, State};
use self::listing::Listing;
use self::storage::Storage;
use super::layouts::Addition;
use super::{Inputs, Permission, Staging, Supersedes, Target, Writer};
use crate::store::spell;
use crate::{Error, Monitor, Result};

/// A save writes the whole ledger. After a kill, only the changed inputs since the last are converted once more.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// The ledger of one folder. Other runs wait until it is dropped.
pub(crate) struct Ledger {
    storage: Storage,
    content: Content,
    has_unsaved_changes: bool,
    saved_at: Instant,
    /// Whether this run has taken `_SUCCESS` away, and has to put it back.
    owes_success: bool,
    target: Target,
    monitor: Monitor,
}

impl Ledger {
    /// Waits for this run's turn at the target's folder. Then it reads the ledger and lists the folder while
    /// `find_inputs` runs, which together are all the work of a run that has nothing to do.
    pub(crate) fn open<T>(
        target: &Target,
        monitor: &Monitor,
        find_inputs: impl FnOnce() -> Result<T>,
    ) -> Result<(Self, Listing, Result<T>)> {
        let storage = Storage::lock(&target.place, monitor)?;
        let (content, listing, inputs) = thread::scope(|scope| {
            let content = scope.spawn(|| storage.load(monitor));
            let listing = scope.spawn(|| Listing::of(target, monitor));
            let inputs = find_inputs();
            (
                content.join().unwrap_or_else(|panic| resume_unwind(panic)),
                listing.join().unwrap_or_else(|panic| resume_unwind(panic)),
                inputs,
            )
        });
        Ok((Self::new(storage, content?, target, monitor), listing?, inputs))
    }

    fn new(storage: Storage, content: Content, target: &Target, monitor: &Monitor) -> Self {
        Self {
            storage,
            content,
            has_unsaved_changes: false,
            saved_at: Instant::now(),
            owes_success: false,
            target: target.clone(),
            monitor: monitor.clone(),
        }
    }

    /// For a run without `--skip-existing` that is about to commit an `addition`. It cannot tell which files have
    /// its rows, so it has to replace all that the ledger lists in its format. The caller saves the result.
    pub(super) fn give_way(
        Addition { target, folder, .. }: &Addition<'_>,
        is_superseded: &dyn Fn(&Path) -> bool,
        monitor: &Monitor,
    ) -> Result<Option<Self>> {
        if !Storage::exists(folder, monitor)? {
            return Ok(None);
        }
        let storage = Storage::lock(folder, monitor)?;
        let content = storage.load(monitor)?;
        let mut ledger = Self::new(storage, content, target, monitor);
        for entry in &mut ledger.content.inputs {
            // A killed run has not listed its files, so any of them may be about to be replaced.
            if entry.state == State::Begun {
                entry.state = State::Outdated;
                ledger.has_unsaved_changes = true;
            }
            let files = entry.files.iter().map(Path::new);
            for file in files.filter(|file| target.may_have_rows(file)) {
                if is_superseded(file) {
                    entry.state = State::Outdated;
                    ledger.has_unsaved_changes = true;
                } else if folder.join(file).file(monitor)?.is_some() {
                    let error =
                        Error::occupied("`--skip-existing` has written this, and it may have the same rows");
                    return Err(folder
                        .join(file)
                        .fault(error)
                        .with_hint("add to this folder with `tfarrow convert --skip-existing`, or write to another folder"));
                }
            }
        }
        Ok(Some(ledger))
    }

    /// The columns that the files in the folder have between them.
    pub(crate) fn schema(&self) -> Result<Option<SchemaRef>> {
        self.content.schema().map_err(|error| self.storage.damaged(error))
    }

    /// For records that are copied, whose columns no writer knows. The run saves them when it begins.
    pub(crate) fn set_schema(&mut self, schema: &SchemaRef) -> Result<()> {
        self.content.set_schema(schema)
    }

    /// Whether the inputs have to be opened even if none is new: for their columns, or for `--write-schema`.
    pub(crate) fn lacks_schema(&self) -> Result<bool> {
        match &self.target.schema_file {
            Some(place) => Ok(!self.owns_schema_file() || place.file(&self.monitor)?.is_none()),
            None => Ok(self.content.arrow_schema.is_none() && !self.target.holds_records()),
        }
    }

    /// Whether an earlier run has written the file that `--write-schema` names, so that this one may replace it.
    pub(crate) fn owns_schema_file(&self) -> bool {
        self.content.schema_file.is_some() && self.content.schema_file == self.schema_file()
    }

    fn schema_file(&self) -> Option<String> {
        self.target.schema_file.as_ref().map(|place| spell(&place.real().shown()))
    }

    /// Saves what the run is about to do with `writer`. Nothing in the folder may change before this.
    pub(crate) fn begin(&mut self, writer: &Writer, has_jobs: bool) -> Result<()> {
        if !writer.copies_records() {
            self.content.set_schema(writer.schema_of_files())?;
        }
        self.content.schema_file = self.schema_file().or(self.content.schema_file.take());
        self.has_unsaved_changes = true;
        self.save()?;
        if has_jobs {
            let staging = self.stage_nothing()?;
            self.owes_success |= staging.remove_success()?;
            // Killed runs leave hidden drafts.
            if let Some(scratch) = &staging.scratch {
                scratch.sweep();
            }
            staging.commit()?;
        }
        Ok(())
    }

    /// Stages the output of `jobs`, in place of what their inputs have made before.
    pub(crate) fn stage(
        writer: &Writer,
        jobs: &[&Job],
        inputs: &Inputs,
        monitor: &Monitor,
    ) -> Result<Staging> {
        let retired: Vec<_> = jobs.iter().flat_map(|job| job.old_files.iter().cloned()).collect();
        let permission = Permission { overwrite: !retired.is_empty(), inputs: inputs.clone() };
        let mut staging =
            Staging::new(&writer.target.place, &[], writer.superseded_by_one_file(), permission, monitor)?;
        staging.retired = retired;
        Ok(staging)
    }

    /// For `jobs` whose inputs have no rows and no columns: they get no files, and lose their old ones.
    pub(crate) fn commit_empty(&mut self, jobs: &[&Job], inputs: Inputs) -> Result<()> {
        self.save()?;
        let retired: Vec<_> = jobs.iter().flat_map(|job| job.old_files.iter().cloned()).collect();
        let permission = Permission { overwrite: !retired.is_empty(), inputs };
        let mut staging =
            Staging::new(&self.target.place, &[], Supersedes::Nothing, permission, &self.monitor)?;
        staging.retired = retired;
        self.commit(jobs, staging)
    }

    /// Puts the output of `jobs` in place, and records it.
    pub(crate) fn commit(&mut self, jobs: &[&Job], staging: Staging) -> Result<()> {
        self.storage.check_held()?;
        let written: Vec<PathBuf> = staging.finished_names();
        staging.commit()?;
        for job in jobs {
            let entry = &mut self.content.inputs[job.entry];
            let is_own = |file: &&PathBuf| self.target.name_within_route(file).as_ref() == Some(&job.name);
            entry.files = written.iter().filter(is_own).map(|file| spell(file)).collect();
            entry.state = State::Done;
        }
        self.has_unsaved_changes = true;
        if self.saved_at.elapsed() > SAVE_INTERVAL { self.save() } else { Ok(()) }
    }

    pub(crate) fn is_done(&self, job: &Job) -> bool {
        self.content.inputs[job.entry].state == State::Done
    }

    /// Ends a run that has done all its jobs.
    pub(crate) fn finish(&mut self, marks_success: bool) -> Result<()> {
        self.save()?;
        if marks_success || self.owes_success {
            let mut staging = self.stage_nothing()?;
            staging.marks_success = true;
            staging.commit()?;
        }
        Ok(())
    }

    pub(crate) fn save(&mut self) -> Result<()> {
        if self.has_unsaved_changes {
            self.storage.save(&self.content)?;
            self.has_unsaved_changes = false;
            self.saved_at = Instant::now();
        }
        Ok(())
    }

    /// Its commit makes the folder.
    fn stage_nothing(&self) -> Result<Staging> {
        Staging::new(&self.target.place, &[], Supersedes::Nothing, Permission::default(), &self.monitor)
    }
}
