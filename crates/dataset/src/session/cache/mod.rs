//! Fills the column cache, lists it and clears it.
//!
//! Columns are stored with the types that they have in the whole data set, which are known only once every record
//! has been observed. So the first round goes by the sample, and a second reads again the files that it got wrong.

mod inputs;
mod pass;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use tfarrow_bridge::{Declarations, Layout};

use self::pass::{FilePass, Outcome, bytes_per_thread};
use super::to_paths;
use crate::cache::{Cache, CachedFile, Column, Decoding, Entry, EntryFilter, Key, is_small};
use crate::parallel::thread_share;
use crate::plan::find_columns;
use crate::source::{Coverage, Observed, SampledRecords, Table};
use crate::store::{InputFile, Place, Prefetch, total_size};
use crate::{
    Error, ErrorKind, Input, Monitor, OnCorrupt, Plan, ReadOptions, Result, Session, counted, parallel,
};

/// What [`Session::cache`] has done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CacheReport {
    /// How many of the files have an entry now.
    pub files: u64,
    /// How many of them had to be read.
    pub files_read: u64,
    /// How many records they have.
    pub records: u64,
    /// The columns that are cached for all of them.
    pub columns: Vec<String>,
    /// The size of their entries.
    pub bytes: u64,
    /// Where those are.
    pub folder: PathBuf,
}

impl Session {
    /// Reads the files of `input` that the column cache lacks, and keeps for each its exact schema, its records'
    /// places, and the values of `columns`, or else of its small columns. The steps of `input` do not count.
    ///
    /// Where one of several inputs is decoded in another way when it is read alone, its files get entries for both.
    ///
    /// A damaged file gets no entry. Unless damage is skipped, it is an error once the other files are done.
    pub fn cache(&self, input: impl Into<Input>, columns: Option<&[String]>) -> Result<CacheReport> {
        let cache = Cache::for_writing(&self.options)?;
        cache.share();
        self.cache_inputs(&cache, input.into(), columns)
    }

    /// [Caches](Self::cache) the files of `plan`, and gives the same plan on a table that knows their entries.
    pub fn cached(&self, plan: &Plan, columns: Option<&[String]>) -> Result<Arc<Plan>> {
        self.cache(plan, columns)?;
        let table = self.opener.widen(&self.opener.adopt(plan.table()))?;
        Ok(Arc::new(plan.on(table)?))
    }

    /// What the column cache has.
    pub fn list_cache(&self) -> Result<Vec<CachedFile>> {
        Cache::locate(&self.options)?.list(None, self.monitor())
    }

    /// What the column cache has of `inputs`, which need not exist any more.
    pub fn list_cache_of(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Vec<CachedFile>> {
        Cache::locate(&self.options)?.list(Some(&self.entry_filter(to_paths(inputs))?), self.monitor())
    }

    /// Empties the column cache, and returns the number of its entries.
    pub fn clear_cache(&self) -> Result<u64> {
        Cache::for_writing(&self.options)?.clear(None, self.monitor())
    }

    /// Removes what the column cache has of `inputs`, which need not exist any more. Returns the number of entries.
    pub fn clear_cache_of(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<u64> {
        Cache::for_writing(&self.options)?.clear(Some(&self.entry_filter(to_paths(inputs))?), self.monitor())
    }

    fn entry_filter(&self, inputs: Vec<PathBuf>) -> Result<EntryFilter> {
        let mut files = Vec::new();
        let mut places = Vec::new();
        for input in inputs {
            places.push(Place::parse(&input, &self.options)?);
            match self.opener.finder.find(&[input], &self.options, self.monitor()) {
                Err(error) if error.kind() == ErrorKind::Io(io::ErrorKind::NotFound) => {}
                found => files.extend(found?.files),
            }
        }
        Ok(EntryFilter::new(&files, &places))
    }
}

/// One run of [`Session::cache`].
struct Filling<'a> {
    cache: &'a Cache,
    table: &'a Table,
    sampled_layout: &'a Layout,
    declared: &'a Declarations,
    /// The table's, except that damage is never skipped.
    options: ReadOptions,
    /// The names and patterns that the user has given.
    asked: Option<&'a [String]>,
    threads: usize,
    monitor: &'a Monitor,
    files: Vec<FileState>,
}

struct FileState {
    key: Key,
    entry: Option<Arc<Entry>>,
    /// The names of the columns that it had before this run, which it keeps.
    kept: Vec<String>,
    /// Of its latest pass in this run.
    outcome: Option<Outcome>,
}

/// The columns of a layout that entries get.
struct Choice {
    /// By their positions.
    stored: Vec<usize>,
    /// Those of them for whose sake a file that has an entry is read again.
    needed: Vec<usize>,
}

impl<'a> Filling<'a> {
    fn new(
        session: &'a Session,
        cache: &'a Cache,
        table: &'a Table,
        asked: Option<&'a [String]>,
    ) -> Result<Self> {
        let Some(records) = table.records() else {
            // Logs are TFRecord files too.
            let error = match table.format() {
                "tfrecord" => Error::usage("TensorBoard's logs are not cached")
                    .with_hint("`tfarrow convert` saves their rows as Parquet, which is as quick to query"),
                format => {
                    Error::usage(format!("only files of records are cached, and this input is {format}"))
                        .with_hint("the cache is for TFRecord and ArrayRecord files")
                }
            };
            return Err(error);
        };
        if table.options.skips_mismatches() {
            return Err(Error::usage(
                "a read that skips mismatches does not use the cache, so it cannot fill it",
            ));
        }
        let options = ReadOptions { on_corrupt: OnCorrupt::Fail, ..table.options.clone() };
        if table.options.no_cache {
            return Err(Error::usage("the cache cannot be filled while `--no-cache` turns it off"));
        }
        let keys = Key::of_all(&table.files, Decoding::new(&options, records.declared()));
        let state = |(file, key): (&Arc<InputFile>, Option<Key>)| {
            let key = key.ok_or_else(|| without_version(file))?;
            Ok(FileState { key, entry: None, kept: Vec::new(), outcome: None })
        };
        Ok(Self {
            cache,
            table,
            sampled_layout: &records.layout,
            declared: records.declared(),
            options,
            asked,
            threads: session.opener.threads,
            monitor: session.monitor(),
            files: table.files.iter().zip(keys).map(state).collect::<Result<_>>()?,
        })
    }

    fn run(mut self) -> Result<CacheReport> {
        self.load_entries();
        self.forget_damaged_entries()?;
        if self.files.iter().any(|file| file.entry.is_none()) {
            self.round(self.sampled_layout, |file, _| file.entry.is_none())?;
        }
        let exact = self.exact_layout()?;
        let layout = exact.as_ref().unwrap_or(self.sampled_layout);
        let lacks_column = |file: &FileState, needed: &Coverage<'_>| {
            let lacks = |entry: &Arc<Entry>| needed.of(entry).contains(&false);
            matches!(file.outcome, Some(Outcome::Misfit(_))) || file.entry.as_ref().is_some_and(lacks)
        };
        if exact.is_some() {
            self.round(layout, lacks_column)?;
        }
        let unchanged = self.files.iter().filter(|file| !matches!(file.outcome, Some(Outcome::Changed)));
        self.cache.drop_outdated(unchanged.map(|file| file.key), self.monitor)?;
        self.report_failures()?;
        Ok(self.report(layout))
    }

    fn load_entries(&mut self) {
        let entries = self.cache.entries(&self.table.files, &self.options, self.declared, self.monitor);
        for (file, entry) in self.files.iter_mut().zip(entries) {
            file.entry = entry;
        }
    }

    /// Readers would pass over the damaged parts for ever, so their files count as new.
    fn forget_damaged_entries(&mut self) -> Result<()> {
        let are_whole = parallel::map(&self.files, self.threads, |file| {
            self.monitor.check_cancelled()?;
            let is_whole =
                |entry: &Arc<Entry>| entry.observed::<Observed>().is_some() && entry.is_whole(self.monitor);
            Ok(file.entry.as_ref().is_some_and(is_whole))
        })?;
        for (file, is_whole) in self.files.iter_mut().zip(are_whole) {
            file.kept = file.entry.iter().flat_map(|entry| entry.column_names()).map(str::to_owned).collect();
            file.entry.take_if(|_| !is_whole);
        }
        Ok(())
    }

    /// The layout of all the files that have an entry, if they have any records.
    fn exact_layout(&self) -> Result<Option<Layout>> {
        let observed = self.files.iter().filter_map(|file| file.entry.as_ref()?.observed());
        let all = observed.fold(SampledRecords::new(&self.options, self.declared), SampledRecords::add);
        Ok(if all.inference.records() > 0 { Some(all.inference.finish()?) } else { None })
    }

    fn choose(&self, layout: &Layout) -> Result<Choice> {
        let can_be_stored = |position: &usize| Column::of(layout, *position).can_be_stored();
        let Some(asked) = self.asked else {
            let all = 0..layout.schema().fields().len();
            let stored: Vec<_> =
                all.filter(|&own| is_small(layout.bytes_per_row(own))).filter(can_be_stored).collect();
            // A mean near the limit crosses it as files are added, which is no reason to read the others again.
            let needed = stored.iter().filter(|&&own| is_small(2 * layout.bytes_per_row(own)));
            return Ok(Choice { needed: needed.copied().collect(), stored });
        };
        let mut positions = BTreeSet::new();
        for name in asked {
            positions.extend(find_columns(layout.schema(), name)?.found.iter().map(|named| named.column));
        }
        let mut stored = Vec::new();
        for position in positions {
            if can_be_stored(&position) {
                stored.push(position);
            } else {
                let name = layout.schema().field(position).name();
                self.monitor
                    .note(format!("column {name:?} is not cached, since Parquet would not keep its type"));
            }
        }
        Ok(Choice { needed: stored.clone(), stored })
    }

    /// Makes an entry for each file that is due, given the columns that it needs.
    fn round(&mut self, layout: &Layout, is_due: impl Fn(&FileState, &Coverage<'_>) -> bool) -> Result<()> {
        let choice = self.choose(layout)?;
        let needed = Coverage::new(layout, &choice.needed, &self.options, self.declared);
        let due: Vec<_> = (0..self.files.len()).filter(|&file| is_due(&self.files[file], &needed)).collect();
        let inputs: Vec<_> = due.iter().map(|&file| Arc::clone(&self.table.files[file])).collect();
        // A write within the same tick of the file system's clock leaves a file's times as they are. Once the tick
        // has passed, such a write is part of what is read, and any later one shows.
        let Some(tick) = inputs.iter().map(|file| file.clock_tick()).max() else { return Ok(()) };
        std::thread::sleep(tick);

        let total = total_size(&inputs);
        let prefetch = Prefetch::of_files(&inputs, self.monitor);
        self.monitor.start_step(total);
        let jobs: Vec<_> = due.iter().copied().enumerate().collect();
        let most_kept = due.iter().map(|&file| self.files[file].kept.len()).max().unwrap_or(0);
        let columns = (choice.stored.len() + most_kept).min(layout.schema().fields().len());
        let threads = self.monitor.budget.threads(self.threads, bytes_per_thread(columns));
        let outcomes = parallel::map(&jobs, threads, |&(job, position)| {
            let _fetched = prefetch.begin(job);
            let FileState { key, kept, .. } = &self.files[position];
            let kept = kept.iter().filter_map(|name| layout.schema().index_of(name).ok());
            let kept =
                kept.filter(|own| !choice.stored.contains(own) && Column::of(layout, *own).can_be_stored());
            let pass = FilePass {
                cache: self.cache,
                file: &inputs[job],
                key: *key,
                layout,
                positions: choice.stored.iter().copied().chain(kept).collect(),
                options: &self.options,
                declared: self.declared,
                threads: thread_share(threads, inputs[job].size, total),
                monitor: self.monitor,
            };
            pass.run()
        })?;
        for (file, outcome) in due.into_iter().zip(outcomes) {
            self.files[file].outcome = Some(outcome);
        }
        self.load_entries();
        self.monitor.check_cancelled()
    }

    fn report_failures(&self) -> Result<()> {
        let mut faults = Vec::new();
        for (file, state) in self.table.files.iter().zip(&self.files) {
            match &state.outcome {
                Some(Outcome::Damaged(error) | Outcome::Misfit(error)) => faults.push(error),
                Some(Outcome::Changed) => {
                    self.monitor
                        .warn(format!("{} is not cached: it has changed since it was opened", file.name()));
                }
                Some(Outcome::Stored) | None => {}
            }
        }
        // The warnings or the error below say more than the sample has shown.
        self.monitor.suspect(None);
        let Some(&first) = faults.first() else { return Ok(()) };
        if self.table.options.skips_damage() {
            for error in &faults {
                self.monitor.warn(format!("not cached: {error}"));
            }
            return Ok(());
        }
        let others = counted((self.files.len() - faults.len()) as u64, "file");
        let check = [vec!["tfarrow check".to_owned()], Decoding::arguments(&self.options)].concat().join(" ");
        let hint = format!("cached {others}, and left out {}; `{check}` lists the faults", faults.len());
        Err(first.clone().with_hint(hint))
    }

    fn report(&self, layout: &Layout) -> CacheReport {
        let entries: Vec<_> = self.files.iter().filter_map(|file| file.entry.as_deref()).collect();
        let fields = layout.schema().fields();
        let all: Vec<_> = (0..fields.len()).collect();
        let coverage = Coverage::new(layout, &all, &self.options, self.declared);
        let mut are_cached = vec![!entries.is_empty(); fields.len()];
        for entry in &entries {
            are_cached.iter_mut().zip(coverage.of(entry)).for_each(|(is_cached, has)| *is_cached &= has);
        }
        let cached = fields.iter().zip(are_cached).filter(|(_, is_cached)| *is_cached);
        let was_read = |file: &&FileState| matches!(file.outcome, Some(Outcome::Stored));
        CacheReport {
            files: entries.len() as u64,
            files_read: self.files.iter().filter(was_read).count() as u64,
            records: entries.iter().map(|entry| entry.records()).sum(),
            columns: cached.map(|(field, _)| field.name().clone()).collect(),
            bytes: entries.iter().map(|entry| entry.size()).sum(),
            folder: self.cache.shown(),
        }
    }
}

fn without_version(file: &InputFile) -> Error {
    let why = if file.is_pipe() {
        "a pipe cannot be cached, since it is read only once"
    } else {
        "this file cannot be cached, since its server gives no ETag that would show a change"
    };
    Error::usage(why).in_file(file.name()).with_hint("save it as a file first")
}
