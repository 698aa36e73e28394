//! What a consumer wants of a plan, and what a plan wants of its scan.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

use crate::source::{FirstRows, Hints, RowFilter, Share, Table};
use crate::store::Prefetch;

/// What a consumer wants of each row. Its batches have the columns in the order of these fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Demand {
    /// Positions in the plan's schema.
    pub columns: Vec<usize>,
    pub(crate) hidden: Vec<Hidden>,
    /// For each unnesting, the position of the row's item in its list.
    pub(crate) item_positions: bool,
    pub(crate) routing: RoutingColumns,
    /// Whether a feature that the sample missed has to be an error, which starts the run again.
    pub wants_new_features: bool,
    /// Conditions on the plan's columns that the consumer applies itself.
    #[serde(skip)]
    pub hints: Hints,
    /// Hints that rule out more as the consumer learns more, such as the last of the best ten rows so far.
    #[serde(skip)]
    pub changing_hints: Hints,
    /// No more rows are needed. More may be given.
    pub limit: Option<u64>,
    /// The most rows in a batch.
    pub batch_size: Option<usize>,
}

impl Demand {
    /// Only these of the plan's columns.
    pub fn of_columns(columns: Vec<usize>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub(crate) fn of_hidden(hidden: &[Hidden]) -> Self {
        Self { hidden: hidden.to_vec(), ..Self::default() }
    }
}

/// What a scan can say of a row, though no table has it as a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Hidden {
    /// The bytes of its record.
    Payload,
    /// The position of its file among the table's.
    File,
    /// The number of its record in that file.
    Record,
    /// Where that record starts.
    Offset,
    /// Its number among all the table's rows.
    Row,
    /// The split that its file belongs to.
    Split,
}

impl Hidden {
    pub(crate) fn field(self) -> FieldRef {
        let (name, data_type) = match self {
            Self::Payload => ("payload", DataType::LargeBinary),
            Self::File => ("file number", DataType::Int64),
            Self::Record => ("record number", DataType::Int64),
            Self::Offset => ("offset", DataType::Int64),
            Self::Row => ("row number", DataType::Int64),
            Self::Split => ("split of the file", DataType::LargeUtf8),
        };
        Arc::new(Field::new(name, data_type, true))
    }
}

/// The columns by which a consumer routes or matches rows. They are read even if a last projection leaves them out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct RoutingColumns {
    /// Gives one column: the hash that decides a row's split.
    pub(crate) split: Option<SplitKey>,
    /// Gives the columns that these names and patterns stand for.
    pub(crate) keys: Vec<String>,
}

/// What the hash of a split is of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SplitKey {
    /// No names stand for all that the files hold of a row, before any step.
    pub(crate) by: Vec<String>,
    pub(crate) seed: u64,
    /// Columns of text in which `7` hashes as the number, since with other rows they would have been numbers.
    pub(crate) inferred_text: Vec<String>,
}

/// The part of a plan that its scan does. The scan's batches have `columns`, and then `hidden`.
#[derive(Debug, Clone, Default)]
pub(crate) struct ScanRequest {
    /// Distinct positions in the table's schema.
    pub(crate) columns: Vec<usize>,
    pub(crate) hidden: Vec<Hidden>,
    pub(crate) wants_new_features: bool,
    /// Each sees only the rows that pass those before it, which may guard it.
    pub(crate) filters: Vec<Arc<dyn RowFilter>>,
    pub(crate) hints: Hints,
    pub(crate) changing_hints: Hints,
    /// For a shard: the files of which only some records are wanted.
    pub(crate) shares: Option<HashMap<usize, Share>>,
    /// The most rows, for all files together. No record is read past them.
    pub(crate) limit: Option<u64>,
    pub(crate) batch_size: Option<usize>,
    /// The scans that share out some files share these two as well.
    pub(crate) prefetch: Prefetch,
    pub(crate) first_rows: Arc<FirstRows>,
}

impl ScanRequest {
    /// The columns of the scan's batches.
    pub(crate) fn fields(&self, table: &Table) -> Vec<FieldRef> {
        let own = self.columns.iter().map(|&column| Arc::clone(&table.schema.fields()[column]));
        own.chain(self.hidden.iter().map(|hidden| hidden.field())).collect()
    }

    pub(crate) fn reads(&self, hidden: Hidden) -> bool {
        self.hidden.contains(&hidden)
    }

    /// Whether its filters or its shard leave out rows.
    pub(crate) fn screens(&self) -> bool {
        !self.filters.is_empty() || self.shares.is_some()
    }
}
