//! Opens a table outside a session, for a caller's own DataFusion context.

use std::path::Path;
use std::sync::Arc;

use tfarrow_dataset::internal::{Opener, available_threads, to_paths};

use crate::{Plan, ReadOptions, Result, Sql, TfRecordTable};

impl TfRecordTable {
    /// Finds the files and infers their schema. This blocks while it reads.
    pub fn open(inputs: impl IntoIterator<Item = impl AsRef<Path>>, options: &ReadOptions) -> Result<Self> {
        let opener = Opener::new(available_threads(), None, false);
        let table = opener.open(&to_paths(inputs), options)?;
        opener.check_types(&table)?;
        Ok(Plan::new(table, Some(Arc::new(Sql::default()))).of_chosen_splits(opener.threads)?.into())
    }
}
