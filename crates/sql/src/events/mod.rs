//! TensorBoard's logs as tables.

mod hparams;
mod log;
mod scan;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeStringArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use tfarrow_bridge::events::{TagFilter, View};

pub(crate) use hparams::{HParamsTable, hparams};
pub(crate) use log::is_unfinished;
pub(crate) use scan::EventScan;

use crate::Result;
use crate::files::{Found, InputFile};

/// The table functions, but for `tb_hparams`.
pub(crate) const FUNCTIONS: [(&str, View); 6] = [
    ("tb_scalars", View::Scalars),
    ("tb_histograms", View::Histograms),
    ("tb_images", View::Images),
    ("tb_audio", View::Audio),
    ("tb_text", View::Text),
    ("tb_tensors", View::Tensors),
];

#[derive(Debug)]
pub(crate) struct EventTable {
    pub(crate) view: View,
    pub(crate) schema: SchemaRef,
    pub(crate) column_bytes: Vec<u64>,
    runs: Vec<Run>,
    /// For each file, its run and its number in that.
    places: Vec<(usize, usize)>,
    /// For each file, the column `run`.
    pub(crate) run_names: RecordBatch,
    /// How many records were read to find their kind, and whether those are all.
    pub(crate) sampled: (u64, bool),
}

/// The event files of one folder, in the order in which they were begun.
#[derive(Debug)]
struct Run {
    name: String,
    files: Vec<usize>,
}

fn runs(Found { files, root, .. }: &Found) -> Vec<Run> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    files.iter().enumerate().for_each(|(nth, file)| runs.entry(run_name(file, root)).or_default().push(nth));
    for run in runs.values_mut() {
        run.sort_by_cached_key(|&file| writing_order(&files[file].path));
    }
    runs.into_iter().map(|(name, files)| Run { name, files }).collect()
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

impl EventTable {
    pub(crate) fn new(view: View, found: &Found, sampled: (u64, bool)) -> Result<Self> {
        let (fields, column_bytes): (Vec<_>, _) = view.columns().into_iter().unzip();
        let (runs, mut places) = (runs(found), vec![(0, 0); found.files.len()]);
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
            sampled,
        })
    }

    /// Puts the files of each run in their order, at the positions that the run has in `files`.
    pub(crate) fn put_in_order(&self, files: &mut [usize]) {
        let mut positions: Vec<_> = (0..files.len()).collect();
        positions.sort_by_key(|&position| self.places[files[position]].0);
        let mut ordered = files.to_vec();
        ordered.sort_by_key(|&file| self.places[file]);
        positions.into_iter().zip(ordered).for_each(|(position, file)| files[position] = file);
    }

    pub(crate) fn span_several_runs(&self, files: &[usize]) -> bool {
        files.windows(2).any(|pair| self.places[pair[0]].0 != self.places[pair[1]].0)
    }

    /// The files of the run that `file` is in.
    pub(crate) fn run_of(&self, file: usize) -> &[usize] {
        &self.runs[self.places[file].0].files
    }
}

pub(crate) fn is_about_tags(filter: &Expr) -> bool {
    !filter.is_volatile() && filter.column_refs().iter().all(|column| column.name == "tag")
}

/// Picks the tags that can have rows for which all `filters` hold. They still have to be applied.
pub(crate) fn tag_filter(state: &dyn Session, filters: &[Expr]) -> Option<TagFilter> {
    let row = |tag: &str| {
        let tags: ArrayRef = Arc::new(LargeStringArray::from(vec![tag]));
        RecordBatch::try_from_iter_with_nullable([("tag", tags, true)]).ok()
    };
    let schema = DFSchema::try_from(row("")?.schema()).ok()?;
    let plan = |filter: &Expr| state.create_physical_expr(unnormalize_col(filter.clone()), &schema).ok();
    let filters: Vec<_> = filters.iter().filter(|filter| is_about_tags(filter)).filter_map(plan).collect();
    (!filters.is_empty()).then(|| {
        TagFilter(Arc::new(move |tag| {
            filters.iter().all(|filter| {
                let verdict = row(tag).and_then(|row| filter.evaluate(&row).ok()?.into_array(1).ok());
                let passes = verdict.as_ref().and_then(|verdict| verdict.as_boolean_opt());
                passes.is_none_or(|passes| passes.true_count() == 1)
            })
        }))
    })
}
