//! TensorBoard's logs as tables.

mod hparams;
mod reader;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use tfarrow_bridge::RecordKind;
use tfarrow_bridge::events::{Invalid, View};
use tfarrow_core::Record;

pub(crate) use hparams::hparams;

use super::{Reader, Sampled, Source, SourceRecipe, Wanted};
use crate::source::Records;
use crate::store::names::is_named_like_log;
use crate::store::{InputFile, Pass};
use crate::{Error, Monitor, ReadOptions, Result};

#[derive(Debug)]
pub(super) struct Logs {
    view: View,
    schema: SchemaRef,
    column_bytes: Vec<u64>,
    runs: Vec<Run>,
    /// For each file, its run and its number in that.
    places: Vec<(usize, usize)>,
    /// For each file, the column `run`.
    run_names: RecordBatch,
    /// The records that were read to find their kind.
    pub(super) sampled: Sampled,
}

/// The event files of one folder, in the order in which they were begun.
#[derive(Debug)]
struct Run {
    name: String,
    files: Vec<usize>,
}

fn runs(files: &[Arc<InputFile>], root: &Path) -> Vec<Run> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    files.iter().enumerate().for_each(|(nth, file)| runs.entry(run_name(file, root)).or_default().push(nth));
    for run in runs.values_mut() {
        run.sort_by_cached_key(|&file| writing_order(&files[file].path));
    }
    runs.into_iter().map(|(name, files)| Run { name, files }).collect()
}

/// The positions of the event files that come after a changed one in their run. Their tags may have their plugins
/// from it. No file is opened, so a log is known by its name or by the options.
pub(crate) fn logs_after_changed(
    files: &[Arc<InputFile>],
    root: &Path,
    options: &ReadOptions,
    is_changed: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let are_logs = options.record == RecordKind::Event
        || options.events.is_some()
        || files.iter().any(|file| is_named_like_log(&file.path));
    if !are_logs {
        return Vec::new();
    }
    let after_changed = |run: Run| run.files.into_iter().skip_while(|&file| !is_changed(file)).skip(1);
    runs(files, root).into_iter().flat_map(after_changed).collect()
}

/// A key that orders names as text, and the numbers in them by value. A writer puts the time in its
/// file's name, and then a counter with no padding.
fn writing_order(path: &Path) -> Vec<(u8, usize, Vec<u8>)> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    // The extension that a copy has gained must not move it.
    let extension = b".tfrecord";
    let end = name.windows(extension.len()).rposition(|part| part == extension).unwrap_or(name.len());
    let key = |part: &[u8]| match part {
        [b'0'..=b'9', ..] => {
            let digits: Vec<_> = part.iter().copied().skip_while(|&digit| digit == b'0').collect();
            (b'0', digits.len(), digits)
        }
        _ => (part[0], 0, Vec::new()),
    };
    name[..end].chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(key).collect()
}

fn run_name(file: &InputFile, root: &Path) -> String {
    let below =
        if file.is_pipe() { &file.relative } else { file.path.strip_prefix(root).unwrap_or(&file.path) };
    match below.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        Some(folder) => folder.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"),
        None => ".".to_owned(),
    }
}

/// A log, which its run may still be writing.
fn open_log(file: &InputFile, pass: Pass, options: &ReadOptions, monitor: &Monitor) -> Result<Records> {
    Ok(Records::open(file, pass, options, monitor)?.growing(true))
}

fn invalid(record: Record<'_>, Invalid(cause): Invalid) -> Error {
    Error::malformed(record.position, "Event", cause)
}

impl Logs {
    pub(super) fn new(view: View, files: &[Arc<InputFile>], root: &Path) -> Result<Self> {
        let (fields, column_bytes): (Vec<_>, _) = view.columns().into_iter().unzip();
        let runs = runs(files, root);
        let mut places = vec![(0, 0); files.len()];
        for (run, Run { files, .. }) in runs.iter().enumerate() {
            files.iter().enumerate().for_each(|(nth, &file)| places[file] = (run, nth));
        }
        let names = LargeStringArray::from_iter_values(places.iter().map(|(run, _)| &runs[*run].name));
        let run_names =
            RecordBatch::try_from_iter_with_nullable([("run", Arc::new(names) as ArrayRef, true)])?;
        Ok(Self {
            view,
            schema: Arc::new(Schema::new(fields)),
            column_bytes,
            runs,
            places,
            run_names,
            sampled: Sampled { rows: 0, is_complete: false, can_change: false },
        })
    }
}

impl Source for Logs {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn format(&self) -> &'static str {
        "tfrecord"
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::LogReader::new(self, wanted)))
    }

    fn recipe(&self) -> Option<SourceRecipe> {
        Some(SourceRecipe::Logs(self.view))
    }

    fn sampled(&self) -> Sampled {
        self.sampled
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        self.column_bytes[column]
    }

    fn record_kind(&self) -> Option<RecordKind> {
        Some(RecordKind::Event)
    }

    fn why_no_types(&self) -> Option<&'static str> {
        Some("the columns of event files have their types; SQL can cast them")
    }

    /// A run's folder is often named for its settings, as in `lr=0.1,bs=32`. The column `run` has that whole.
    fn partitions(&self, _files: &[Arc<InputFile>], _root: &Path) -> Vec<(String, ArrayRef)> {
        Vec::new()
    }

    fn per_file(&self) -> Option<&RecordBatch> {
        Some(&self.run_names)
    }

    fn takes_hint(&self, columns: &[String]) -> bool {
        columns == [reader::TAG]
    }

    fn depends_on_later_files(&self, column: usize) -> bool {
        column == View::SUPERSEDED
    }

    fn run_of(&self, file: usize) -> Option<&[usize]> {
        Some(&self.runs[self.places[file].0].files)
    }
}
