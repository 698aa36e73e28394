//! A blocking session, and its rule for starting again when a sample was wrong.

use std::cell::Cell;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::budget::available_threads;
use crate::error::Cure;
use crate::filter::{FilterLanguage, NoLanguage};
use crate::find::Found;
use crate::sink::Inputs;
use crate::table::{Opener, Table};
use crate::tasks::{Client, Cluster};
use crate::{Error, Monitor, ReadOptions, Result, suggest};

/// Reads, converts, checks and inspects data sets, one operation at a time. Every method blocks.
///
/// The schema comes from a sample. If a record contradicts it, the operation starts again with a schema from all.
pub struct Session {
    pub(crate) options: ReadOptions,
    pub(crate) opener: Arc<Opener>,
    pub(crate) cluster: Option<Client>,
    pub(crate) language: Arc<dyn FilterLanguage>,
    pub(crate) latest_inputs: Mutex<Inputs>,
}

impl Session {
    /// A session that works on all cores.
    pub fn new(options: ReadOptions) -> Self {
        Self::with_opener(options, Opener::new(available_threads(), None, true), None)
    }

    /// A session that works on this many cores.
    pub fn with_threads(options: ReadOptions, threads: NonZeroUsize) -> Self {
        Self::with_opener(options, Opener::new(threads.into(), None, true), None)
    }

    /// A session that works on as many of `threads` as fit in `memory_limit` bytes, and reads ahead within those.
    pub fn with_memory_limit(options: ReadOptions, threads: NonZeroUsize, memory_limit: u64) -> Self {
        Self::with_opener(options, Opener::new(threads.into(), Some(memory_limit), true), None)
    }

    /// The progress and notices of this session's work, and the way to cancel it.
    pub fn monitor(&self) -> &Monitor {
        &self.opener.monitor
    }

    /// Finds the files of `inputs` and infers their schema once, for use in any number of sessions.
    pub fn table(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Arc<Table>> {
        self.opener.open(&to_paths(inputs), &self.options)
    }

    /// The files of `inputs`, which must not be tables of another format.
    pub(crate) fn find_records(&self, inputs: &[PathBuf]) -> Result<Found> {
        let found = self.opener.finder.find(inputs, &self.options, self.monitor())?;
        found.refuse_other_format().map(|()| found)
    }
}

/// Shared with `tfarrow-sql`; not a stable interface.
#[doc(hidden)]
impl Session {
    pub fn with_opener(options: ReadOptions, mut opener: Opener, cluster: Option<Arc<dyn Cluster>>) -> Self {
        let cluster = cluster.map(Client);
        opener.observer = cluster.clone().map(|cluster| Arc::new(cluster) as _);
        Self {
            options,
            opener: Arc::new(opener),
            cluster,
            language: Arc::new(NoLanguage),
            latest_inputs: Mutex::default(),
        }
    }

    pub fn with_language(self, language: Arc<dyn FilterLanguage>) -> Self {
        Self { language, ..self }
    }

    pub fn opener(&self) -> &Arc<Opener> {
        &self.opener
    }

    /// The files that its latest operation reads.
    pub fn latest_inputs(&self) -> &Mutex<Inputs> {
        &self.latest_inputs
    }

    /// Runs `attempt` until it succeeds, or fails in a way that a wider schema cannot cure.
    ///
    /// `widen` gives each of the operation's tables that its argument picks a schema from all
    /// records, and says whether there was one. `sql` is for hints.
    pub fn with_fresh_starts<T>(
        &self,
        sql: &str,
        mut attempt: impl FnMut(&Cell<bool>) -> Result<T>,
        mut widen: impl FnMut(&dyn Fn(&Table) -> bool) -> Result<bool>,
    ) -> Result<T> {
        let outcome = loop {
            let can_restart = Cell::new(true);
            self.monitor().start_step(0);
            let error = match attempt(&can_restart) {
                Err(error) if can_restart.get() => error,
                outcome => break outcome,
            };
            let saw_sample = Cell::new(false);
            let widened = widen(&|table| match error.cure() {
                Some(Cure::Table(id)) => table.id == *id && table.can_widen(),
                Some(Cure::Column { .. }) => {
                    saw_sample.set(saw_sample.get() || table.is_sampled());
                    table.is_cheap_to_widen()
                }
                None => false,
            });
            match widened {
                Ok(true) => self
                    .monitor()
                    .note(format!("inferred the schema from all records, and started again: {error}")),
                Ok(false) => break Err(hint_at_column(error, sql, saw_sample.get())),
                Err(error) => break Err(error),
            }
        };
        // An error about the data says more than the warning about it would.
        outcome.inspect_err(|error| {
            if error.position().is_some() {
                self.monitor().suspect(None);
            }
        })
    }

    /// Replaces `table` with its wider self if `pick` says so.
    pub fn widen_if(&self, table: &mut Arc<Table>, pick: &dyn Fn(&Table) -> bool) -> Result<bool> {
        let is_picked = pick(table);
        if is_picked {
            *table = self.opener.widen(table)?;
        }
        Ok(is_picked)
    }
}

/// Owns the paths that a caller has lent.
pub fn to_paths(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    inputs.into_iter().map(|input| input.as_ref().to_owned()).collect()
}

pub(crate) fn hint_at_column(error: Error, sql: &str, saw_sample: bool) -> Error {
    let Some(Cure::Column { missing, known }) = error.cure() else { return error };
    let hint = suggest::column(missing, known, sql);
    let sample = "\nthe schema came from a sample; `--infer all` looks for the column in every record";
    error.with_hint(if saw_sample { hint + sample } else { hint })
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("options", &self.options).finish_non_exhaustive()
    }
}
