//! Tables that are not made of files. Each part of one stands where a file would.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use crate::files::{InputFile, Source};
use crate::open::Opener;
use crate::scan::BatchIter;
use crate::table::{Content, Table};
use crate::{Error, Infer, ReadOptions, Result, ignite};

/// Rows in no particular order, in parts that can be read at once.
pub(crate) trait Feed: Debug + Send + Sync {
    /// With no secret in it.
    fn name(&self) -> &str;
    fn schema(&self) -> &SchemaRef;
    /// How many rows the schema is from, and whether those are all.
    fn sampled(&self) -> (u64, bool);
    fn bytes_per_row(&self, column: usize) -> u64;
    fn parts(&self) -> usize;
    fn read(&self, part: usize, columns: &[usize]) -> BatchIter;
    /// The same, with a schema from all rows.
    fn widen(&self, opener: &Opener) -> Result<Arc<dyn Feed>>;
}

pub(crate) fn is_feed(input: &Path) -> bool {
    input.to_str().is_some_and(tfarrow_ignite::is_url)
}

/// `None` if `inputs` are files.
pub(crate) fn open(inputs: &[PathBuf], options: &ReadOptions, opener: &Opener) -> Result<Option<Arc<Table>>> {
    let url = match inputs {
        _ if !inputs.iter().any(|input| is_feed(input)) => return Ok(None),
        [url] => url.to_string_lossy(),
        _ => {
            let error = Error::usage("a cache is a table by itself, with no other input");
            return Err(error.with_hint("`tfarrow sql` can combine them, with UNION ALL BY NAME"));
        }
    };
    if options.schema.is_some() || options.message.is_some() || options.provenance || options.skips_damage() {
        let note = "a schema, a message, provenance and the skipping of damage do not apply to a cache";
        opener.monitor.note(note.to_owned());
    }
    let infers_all = options.infer == Infer::All || (options.infer == Infer::Auto && !opener.can_restart);
    table(ignite::open(&url, infers_all, opener)?, options, opener).map(Some)
}

pub(crate) fn table(feed: Arc<dyn Feed>, options: &ReadOptions, opener: &Opener) -> Result<Arc<Table>> {
    let part = |number| {
        let relative = format!("part-{number:05}").into();
        Arc::new(InputFile::new(feed.name().into(), relative, 0, Source::Feed))
    };
    let files = (0..feed.parts()).map(part).collect();
    Table::with_partitions((files, PathBuf::new(), Vec::new()), Content::Feed(feed), options, &opener.monitor)
        .map(Arc::new)
}
