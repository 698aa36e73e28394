//! Reads files of records with the help of the [column cache](crate::cache).
//!
//! Inference takes what an entry has observed in place of its file. A [`CachedScan`] chooses a [`Route`] for each
//! file, and the [`CachedReader`] follows it. Whatever goes wrong on the way, the file itself is read from there on.

mod columns;
mod coverage;
mod reader;
mod route;

use std::collections::HashSet;
use std::sync::Arc;

use tfarrow_bridge::Layout;

pub(crate) use coverage::Coverage;
pub(super) use reader::CachedReader;
pub(crate) use route::{CachedScan, Needs, Route};

use super::RecordFiles;
use super::sample::{Observed, SampledRecords, Sampler};
use crate::cache::{Cache, Entry};
use crate::source::Opening;
use crate::store::InputFile;
use crate::{Monitor, ReadOptions, Result};

/// The entries of a table's files.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    /// One for each file. Empty if no file has an entry.
    of_files: Vec<Option<Arc<Entry>>>,
    /// The columns that would have another type, had inference seen all the records of those files.
    changed_columns: Vec<usize>,
    /// Whether those records have features that inference has not seen.
    has_new_features: bool,
}

/// A sample that has all the records of the files that have entries.
pub(crate) struct CachedSample {
    pub(crate) sample: SampledRecords,
    pub(super) entries: Entries,
}

impl Sampler<'_> {
    /// Takes what the cache has observed of some files, and has `read` observe the others.
    pub(crate) fn with_cache(
        &self,
        read: impl FnOnce(&Sampler<'_>) -> Result<SampledRecords>,
    ) -> Result<CachedSample> {
        let Opening { options, monitor, .. } = *self.opening;
        let mut entries = Entries::default();
        if let Some(cache) = Cache::for_reading(options) {
            entries.of_files = cache.entries(self.files, options, self.declared, monitor);
        }
        let mut sample = entries.add_to(SampledRecords::new(options, self.declared), self.files);
        let is_unknown = |(position, _): &(usize, &Arc<InputFile>)| entries.at(*position).is_none();
        let others: Vec<_> =
            self.files.iter().enumerate().filter(is_unknown).map(|(_, file)| Arc::clone(file)).collect();
        if others.len() == self.files.len() {
            return Ok(CachedSample { sample: read(self)?, entries: Entries::default() });
        }
        if !others.is_empty() {
            sample = sample.add(read(&Sampler { files: &others, ..*self })?.into());
        }
        entries.drop_irregular(&sample);
        Ok(CachedSample { sample, entries })
    }
}

impl Entries {
    /// The entries of a table whose schema was inferred without them.
    fn find(
        records: &RecordFiles,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Self {
        let Some(cache) = Cache::for_reading(options) else { return Self::default() };
        let of_files = cache.entries(files, options, &records.declared, monitor);
        if of_files.iter().all(Option::is_none) {
            return Self::default();
        }
        let mut entries = Self { of_files, ..Self::default() };
        let mut sample = entries.add_to(SampledRecords::new(options, &records.declared), files);
        sample.inference.add(&records.basis.observations);
        entries.drop_irregular(&sample);
        let wider = sample.inference.finish().ok();
        match wider.filter(|wider| wider.record_kind() == records.whole_layout.record_kind()) {
            Some(wider) => entries.note_changes(&records.whole_layout, &wider),
            None => entries.of_files.clear(),
        }
        entries
    }

    /// `sample`, with what the entries have observed. One that cannot say is dropped.
    fn add_to(&mut self, mut sample: SampledRecords, files: &[Arc<InputFile>]) -> SampledRecords {
        for (entry, file) in self.of_files.iter_mut().zip(files) {
            match entry.as_ref().and_then(|entry| Observed::of_entry(entry, file)) {
                Some(observed) => sample = sample.add(observed),
                None => *entry = None,
            }
        }
        sample
    }

    /// Only reading a file reports its records of another message, so the entry of such a file serves no scan.
    fn drop_irregular(&mut self, sample: &SampledRecords) {
        if sample.is_regular() {
            return;
        }
        let kind = sample.inference.kind();
        for entry in &mut self.of_files {
            entry.take_if(|entry| !entry.observed::<Observed>().is_some_and(|own| own.is_regular(kind)));
        }
    }

    fn note_changes(&mut self, layout: &Layout, wider: &Layout) {
        let fields = layout.schema().fields();
        let wider_fields = wider.schema().fields();
        if fields != wider_fields {
            let unchanged: HashSet<_> = wider_fields.iter().collect();
            let is_changed = |&column: &usize| !unchanged.contains(&fields[column]);
            self.changed_columns = (0..fields.len()).filter(is_changed).collect();
        }
        self.has_new_features = fields.len() != wider_fields.len() || layout.left_out() != wider.left_out();
    }

    fn at(&self, position: usize) -> Option<&Arc<Entry>> {
        self.of_files.get(position)?.as_ref()
    }

    /// The entry of `file`, which is at `position` in the table, unless that has changed since the table was opened.
    pub(crate) fn current(&self, position: usize, file: &InputFile) -> Option<&Arc<Entry>> {
        self.at(position).filter(|_| file.check_unchanged().is_ok())
    }

    fn lacks_some(&self) -> bool {
        self.of_files.is_empty() || self.of_files.iter().any(Option::is_none)
    }
}

impl RecordFiles {
    /// The entries of `files`, which must be all those of its table. They are looked for once.
    pub(crate) fn entries(
        &self,
        files: &[Arc<InputFile>],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> &Arc<Entries> {
        self.entries.get_or_init(|| Arc::new(Entries::find(self, files, options, monitor)))
    }

    /// This source, ready to find entries that have been made since it looked. `None` if it has them all.
    pub(crate) fn looking_again(&self) -> Option<Self> {
        let has_all = self.entries.get().is_some_and(|entries| !entries.lacks_some());
        (!has_all).then(|| Self { entries: Arc::default(), ..self.clone() })
    }
}
