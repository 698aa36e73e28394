//! Apache Ignite caches as tables.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tfarrow_ignite::{Cache, Options, Part};

use crate::feed::Feed;
use crate::open::Opener;
use crate::scan::BatchIter;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
struct CacheFeed {
    url: String,
    cache: Cache,
    parts: Vec<Part>,
}

pub(crate) fn open(url: &str, infers_all: bool, opener: &Opener) -> Result<Arc<dyn Feed>> {
    let mut options = Options::default();
    (options.infer_all, options.threads) = (infers_all, opener.threads);
    options.cancel = Arc::clone(opener.monitor.cancel_flag());
    let cache = Cache::open(url, &options).map_err(translate)?;
    cache.warnings().iter().for_each(|warning| opener.monitor.warn(warning.clone()));
    Ok(Arc::new(CacheFeed { url: url.to_owned(), parts: cache.parts(opener.threads), cache }))
}

fn translate(error: tfarrow_ignite::Error) -> Error {
    use tfarrow_ignite::ErrorKind as Theirs;
    let kind = match error.kind() {
        Theirs::Cancelled => return Error::cancelled(),
        Theirs::Usage => ErrorKind::Usage,
        Theirs::Io(kind) => ErrorKind::Io(kind),
        Theirs::Contradiction => ErrorKind::Contradiction,
        _ => ErrorKind::Data,
    };
    error.hint().into_iter().fold(Error::new(kind, error.to_string()), Error::with_hint)
}

impl Feed for CacheFeed {
    fn name(&self) -> &str {
        self.cache.name()
    }

    fn schema(&self) -> &SchemaRef {
        self.cache.schema()
    }

    fn sampled(&self) -> (u64, bool) {
        (self.cache.sampled(), self.cache.is_complete())
    }

    fn bytes_per_row(&self, column: usize) -> u64 {
        self.cache.bytes_per_row(column)
    }

    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn read(&self, part: usize, columns: &[usize]) -> BatchIter {
        Box::new(self.cache.scan(&self.parts[part], columns).map(|batch| batch.map_err(translate)))
    }

    fn widen(&self, opener: &Opener) -> Result<Arc<dyn Feed>> {
        open(&self.url, true, opener)
    }
}
