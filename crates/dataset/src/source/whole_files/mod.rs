//! Tables with a row for each file: folders of pictures or sounds, and `read_blob`.
//!
//! One column has the files' contents. The others are known once the files are listed, and are held in memory.
//! The table's own files are [bundles](InputFile::bundle).

mod blobs;
mod folder;
mod metadata;
mod reader;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

pub(super) use blobs::open as open_blobs;
pub(super) use folder::open as open_folder;

use self::reader::WholeFileReader;
use super::{FileRecipe, Reader, Source, SourceRecipe, Wanted, folder_keys};
use crate::store::{InputFile, total_size};
use crate::{Result, portable};

/// A bundle ends with the file that brings it to this size. It becomes one file of an output folder.
const BUNDLE_BYTES: u64 = 128 << 20;
const BUNDLE_FILES: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct WholeFiles {
    columns: Columns,
    /// All the columns but the contents, for the members of all bundles.
    listing: RecordBatch,
    /// For each bundle, the row of its first member in `listing`, and after those the number of rows.
    first_rows: Vec<usize>,
    mean_size: u64,
    metadata_files: Vec<Arc<InputFile>>,
}

/// What is the same for all bundles.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Columns {
    #[serde(with = "portable::schema")]
    schema: SchemaRef,
    /// The position of the files' contents.
    content: usize,
    /// Whether the files are a folder's pictures or sounds, and not those of `read_blob`.
    is_media: bool,
    /// The columns of the metadata that were given a declared type.
    typed: Vec<String>,
}

/// One bundle's rows of the listing.
#[derive(Serialize, Deserialize)]
pub(crate) struct BundleRows(#[serde(with = "portable::batch")] RecordBatch);

impl WholeFiles {
    fn new(columns: Columns, listing: RecordBatch, bundles: &[Arc<InputFile>]) -> Self {
        let mut first_rows = vec![0];
        for (nth, bundle) in bundles.iter().enumerate() {
            first_rows.push(first_rows[nth] + bundle.stored().len());
        }
        let mean_size = total_size(bundles).div_ceil(listing.num_rows().max(1) as u64);
        Self { columns, listing, first_rows, mean_size, metadata_files: Vec::new() }
    }

    pub(super) fn from_recipe(
        columns: Columns,
        rows: &[BundleRows],
        bundles: &[Arc<InputFile>],
    ) -> Result<Self> {
        let schema = rows.first().map_or(Arc::clone(&columns.schema), |rows| rows.0.schema());
        let listing = concat_batches(&schema, rows.iter().map(|rows| &rows.0))?;
        Ok(Self::new(columns, listing, bundles))
    }

    /// A column of the schema as the listing has it. `None` for the contents.
    fn listed(&self, column: usize) -> Option<&ArrayRef> {
        let content = self.columns.content;
        (column != content).then(|| self.listing.column(column - usize::from(column > content)))
    }
}

/// Bundles `files` in their order. Those of a bundle have the same `folder_of`, in which it seems to lie below `root`.
fn bundle(
    files: Vec<InputFile>,
    root: &Path,
    folder_of: impl Fn(&InputFile) -> PathBuf,
) -> Vec<Arc<InputFile>> {
    let mut bundles = Vec::new();
    let mut counts = HashMap::<PathBuf, usize>::new();
    let mut files = files.into_iter().peekable();
    while let Some(first) = files.next() {
        let folder = folder_of(&first);
        let is_remote = first.is_remote();
        let split = first.split.clone();
        let mut bytes = first.size;
        let mut members = vec![first];
        while bytes < BUNDLE_BYTES
            && members.len() < BUNDLE_FILES
            && let Some(file) = files.next_if(|file| {
                let is_beside_last =
                    members.last().is_some_and(|last| last.path.parent() == file.path.parent());
                file.is_remote() == is_remote
                    && file.split == split
                    && (is_beside_last || folder_of(file) == folder)
            })
        {
            bytes += file.size;
            members.push(file);
        }
        members.shrink_to_fit();
        let count = counts.entry(folder.clone()).or_default();
        let relative = folder.join(format!("part-{count:05}"));
        *count += 1;
        bundles.push(Arc::new(InputFile::bundle(root.join(&relative), relative, members)));
    }
    bundles
}

impl Source for WholeFiles {
    fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    fn format(&self) -> &'static str {
        if self.columns.is_media { "media" } else { "blob" }
    }

    fn reader(self: Arc<Self>, wanted: Wanted) -> Result<Box<dyn Reader>> {
        Ok(Box::new(WholeFileReader::new(self, wanted)?))
    }

    fn recipe(&self) -> Option<SourceRecipe> {
        Some(SourceRecipe::WholeFiles(self.columns.clone()))
    }

    fn recipe_of_file(&self, file: usize) -> Option<FileRecipe> {
        let first = self.first_rows[file];
        Some(FileRecipe::Bundle(BundleRows(self.listing.slice(first, self.first_rows[file + 1] - first))))
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        let rows = self.listing.num_rows().max(1);
        self.listed(column).map_or(self.mean_size, |values| (values.get_buffer_memory_size() / rows) as u64)
    }

    fn record_size(&self) -> Option<u64> {
        Some(self.mean_size)
    }

    fn reads_all_of(&self, _file: &InputFile) -> bool {
        false
    }

    fn metadata_files(&self) -> &[Arc<InputFile>] {
        &self.metadata_files
    }

    fn has_typed(&self, name: &str) -> bool {
        self.columns.typed.iter().any(|typed| typed == name)
    }

    fn why_no_types(&self) -> Option<&'static str> {
        Some("only the columns of a `metadata.csv` or `metadata.jsonl` take a type; SQL can cast the others")
    }

    fn partitions(&self, files: &[Arc<InputFile>], root: &Path) -> Vec<(String, ArrayRef)> {
        if self.columns.is_media { folder_keys(files, root) } else { Vec::new() }
    }

    fn takes_hint(&self, columns: &[String]) -> bool {
        columns.iter().all(|name| self.listing.column_by_name(name).is_some())
    }
}
