//! Which column has a row's split, and whether the user has said which splits are meant.

use super::graph::ColumnId;
use super::{DataSplits, Hidden, Operator, Plan, Properties};
use crate::find::SPLIT;
use crate::{Error, Result};

impl Plan {
    pub(super) fn splits(&self) -> Option<DataSplits> {
        let names = self.table.splits.names.clone();
        let of_files = self.table.split_column().map(ColumnId::Table);
        let named = self.graph.unprojected().columns.iter().find(|column| column.field.name() == SPLIT);
        let column = match named {
            // What a step has made of the column comes first. A feature says the split only where the files do not.
            Some(column) if names.is_empty() || matches!(column.id, ColumnId::Made(_)) => {
                column.field.name().clone()
            }
            _ if names.is_empty() => return None,
            _ => {
                let visible =
                    self.graph.unprojected().columns.iter().find(|column| Some(column.id) == of_files);
                visible.map_or(Hidden::Split.field(), |column| column.field.clone()).name().clone()
            }
        };
        let says_split = |&id: &ColumnId| Some(id) == of_files || self.graph.field(id).name() == SPLIT;
        let mut filters = self.graph.nodes.iter().filter(|node| matches!(node.operator, Operator::Filter(_)));
        let is_filtered = filters.any(|filter| filter.inputs.iter().any(says_split));
        Some(DataSplits { column, names, is_chosen: is_filtered || !self.table.options.split.is_empty() })
    }
}

impl Properties {
    /// Refuses rows of several splits that the user has not chosen, for a `consumer` that cannot keep them apart.
    pub fn refuse_mixed_splits(&self, consumer: &str) -> Result<()> {
        let Some(DataSplits { names, .. }) = self.splits().filter(|splits| splits.are_mixed()) else {
            return Ok(());
        };
        let example = names.iter().find(|name| *name == "train").unwrap_or(&names[0]);
        let error = Error::usage(format!("{consumer} would mix the splits {}", names.join(", ")));
        Err(error
            .with_hint(format!("`--split {example}` chooses one, and `--split all` takes them together")))
    }
}

impl DataSplits {
    /// Whether there are several, and neither the option `split` nor a filter says which are meant.
    pub fn are_mixed(&self) -> bool {
        self.names.len() > 1 && !self.is_chosen
    }
}
