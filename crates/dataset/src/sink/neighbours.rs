//! Refuses a run without a ledger whose rows are in files that stay in the folder, whatever those are called.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;

use super::digests::Keys;
use super::layouts::{is_split, levels_of, prefix_of, twice};
use super::ledger::keys_of;
use super::overlap::{Probes, Suspect, Watch, newest};
use super::renamed_folders::Renamed;
use super::{Layout, Staging, Writer};
use crate::Result;
use crate::exec::PerFile;
use crate::plan::Pipeline;
use crate::store::{InputFile, spell};

impl Writer {
    /// The keys that the rows of a file belong to, but for those that this run deals them to.
    pub(super) fn fixed_keys(&self, file: &Path) -> Vec<String> {
        let mut keys = if self.target.is_grouped() { Vec::new() } else { keys_of(file) };
        keys.retain(|key| !(self.target.router.splits.is_some() && is_split(key.as_ref())));
        keys
    }

    /// Has the rows that are staged as `names` compared with the files that are `staying`.
    pub(super) fn watch(
        &self,
        staging: &Staging,
        names: &[PathBuf],
        staying: Vec<InputFile>,
        renamed: &[Renamed],
    ) -> Result<()> {
        let is_grouped = self.target.is_grouped();
        // A file or a series may be written beside anything.
        if !is_grouped && !matches!(self.target.layout, Layout::Folder) {
            return Ok(());
        }
        let folders: HashSet<_> = names.iter().flat_map(|name| name.ancestors().skip(1)).collect();
        let levels: HashSet<_> = names.iter().map(|name| levels_of(name)).collect();
        // A run that has one partition may add a day's snapshot, whose rows are meant to be like those of the last.
        let partitions: HashSet<_> = names.iter().filter_map(|name| name.parent()?.file_name()).collect();
        let deals_rows = is_grouped && partitions.len() > 1;
        // Shards of another name are another data set, unless the run has the rows of all of them.
        let writes_shards = names.iter().all(|name| prefix_of(name).is_some());

        let mut suspects = self.former_outputs(renamed, &staying);
        for file in staying {
            let path = &file.relative;
            let is_beside = path.parent().is_some_and(|folder| folders.contains(folder));
            let is_in_other_partition = !is_beside && deals_rows && levels.contains(&levels_of(path));
            if !(is_beside || is_in_other_partition)
                || !self.target.may_have_rows(path)
                || staging.permission.inputs.contains(&staging.place_of(path))
            {
                continue;
            }
            let keys = self.fixed_keys(path);
            let prefix = prefix_of(path);
            let needs_whole_group = writes_shards && !is_grouped && prefix.is_some();
            let name = prefix.unwrap_or_else(|| spell(path.file_name().unwrap_or_default().as_ref()));
            let group = format!("{}/{name}", keys.join("/"));
            suspects.push(Suspect { file, group, keys, needs_whole_group });
        }
        let probes = Probes::of(&newest(suspects), self, Keys::Ignored, &staging.monitor)?;
        if !probes.is_empty() {
            staging.watch.get_or_init(|| Watch::new(probes));
        }
        Ok(())
    }

    /// `batches`, which are counted on their way to the staged file `name`.
    pub(super) fn watched(
        &self,
        staging: &Staging,
        name: &Path,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let keys = self.fixed_keys(name);
        batches.map(move |batch| {
            let batch = batch?;
            if let Some(watch) = staging.watch.get() {
                watch.observe(&keys, &batch)?;
            }
            Ok(batch)
        })
    }

    /// Counts the first rows of each file of `pipeline`, which a cluster will write under `names`.
    pub(crate) fn look_ahead(&self, staging: &Staging, pipeline: &Pipeline, names: &[PathBuf]) -> Result<()> {
        let Some(watch) = staging.watch.get() else { return Ok(()) };
        for (&file, name) in pipeline.files.iter().zip(names) {
            let rows = PerFile::new(pipeline.of_files(vec![file]), 1)?;
            watch.observe_start(&self.fixed_keys(name), rows.batches(file, 1))?;
        }
        Ok(())
    }
}

impl Staging {
    /// For a staging whose files are all written.
    pub(super) fn refuse_repeated_rows(&self) -> Result<()> {
        match self.watch.get().and_then(Watch::repeated) {
            Some(suspect) => {
                Err(twice(&self.place_of(&suspect.file.relative), "this file has rows of this run"))
            }
            None => Ok(()),
        }
    }
}
