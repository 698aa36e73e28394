//! Which column has a row's split, and whether the user has said which splits are meant.

use std::collections::BTreeSet;

use super::graph::ColumnId;
use super::{DataSplits, Hidden, Operator, Plan, Properties, Step};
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
            _ if names.is_empty() && self.table.marked_splits().is_empty() => return None,
            _ if names.is_empty() => SPLIT.to_owned(),
            _ => {
                let visible =
                    self.graph.unprojected().columns.iter().find(|column| Some(column.id) == of_files);
                visible.map_or(Hidden::Split.field(), |column| column.field.clone()).name().clone()
            }
        };
        let says_split = |&id: &ColumnId| Some(id) == of_files || self.graph.field(id).name() == SPLIT;
        let mut filters = self.graph.nodes.iter().filter(|node| matches!(node.operator, Operator::Filter(_)));
        let is_filtered =
            self.has_outer_split_filter || filters.any(|filter| filter.inputs.iter().any(says_split));
        let names = if names.is_empty() { self.table.marked_splits() } else { names };
        let is_chosen = is_filtered || !self.table.options.split.is_empty();
        Some(DataSplits { column, names, is_chosen, is_filtered })
    }

    /// Whether a step gives other values to the column that has the splits of the files.
    pub(crate) fn sets_split(&self) -> bool {
        let table = &self.table;
        let has_column =
            table.split_column().is_some_and(|column| table.schema.field(column).name() == SPLIT)
                || (!table.splits.names.is_empty() && !table.marked_splits().is_empty());
        has_column && self.has_step_for_split()
    }

    /// Whether only the values of the table's column `split` can tell its splits, and the user has not chosen any.
    pub(crate) fn has_unknown_splits(&self) -> bool {
        self.splits().is_some_and(|own| own.names.is_empty() && !own.is_chosen) && !self.has_step_for_split()
    }

    fn has_step_for_split(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Set(set) if set.name == SPLIT))
    }

    /// Refuses files that seem to be of several splits, but are not all named for one, unless the user has chosen.
    pub(crate) fn refuse_likely_splits(&self, consumer: &str) -> Result<()> {
        let names = &self.table.splits.hints.several;
        let is_chosen =
            !self.table.options.split.is_empty() || self.splits().is_some_and(|own| own.is_chosen);
        let Some(first) = names.first().filter(|_| !is_chosen) else { return Ok(()) };
        let example = names.iter().find(|name| *name == "train").unwrap_or(first);
        let message = format!(
            "{consumer} would mix files that are named for splits ({}) with others",
            names.join(", ")
        );
        Err(Error::usage(message).with_hint(format!(
            "`--split {example}` takes the files of that name, and `--split all` takes them all"
        )))
    }

    /// The splits that its rows may be of, by any sign.
    pub(crate) fn likely_splits(&self) -> BTreeSet<String> {
        if let Some(chosen) = self.table.splits_chosen_by_column() {
            return chosen.iter().cloned().collect();
        }
        let hints = &self.table.splits.hints;
        let known = self.splits().into_iter().flat_map(|splits| splits.names);
        known.chain(hints.only.clone()).chain(hints.several.clone()).collect()
    }

    /// The splits that its column `split` has, unless a filter has left out some that only reading would tell.
    pub(crate) fn known_splits(&self) -> Vec<String> {
        // A feature of that name says something else than the splits of the files.
        let is_in_column = |own: &DataSplits| own.column == SPLIT || !self.table.marked_splits().is_empty();
        let splits = self.splits().filter(|own| !own.is_filtered && is_in_column(own));
        match self.table.splits_chosen_by_column() {
            Some(chosen) => chosen.to_vec(),
            None => splits.map(|own| own.names).unwrap_or_default(),
        }
    }
}

/// Shared with the other tfarrow crates; not a stable interface.
#[doc(hidden)]
impl Plan {
    /// This plan, for a query that chooses among its splits by a filter.
    pub fn with_outer_split_filter(self) -> Self {
        Self { has_outer_split_filter: true, ..self }
    }
}

impl Properties {
    /// Refuses rows of several splits that the user has not chosen, for a `consumer` that cannot keep them apart.
    pub fn refuse_mixed_splits(&self, consumer: &str) -> Result<()> {
        let Some(DataSplits { names, .. }) = self.splits().filter(|splits| splits.are_mixed()) else {
            return Ok(());
        };
        Err(mixed_splits(consumer, names))
    }
}

/// The error for a `consumer` that would take the rows of several splits together.
pub(crate) fn mixed_splits(consumer: &str, names: &[String]) -> Error {
    let example = names.iter().find(|name| *name == "train").unwrap_or(&names[0]);
    Error::usage(format!("{consumer} would mix the splits {}", names.join(", ")))
        .with_hint(format!("`--split {example}` chooses one, and `--split all` takes them together"))
}

impl DataSplits {
    /// Whether there are several, and neither the option `split` nor a filter says which are meant.
    pub fn are_mixed(&self) -> bool {
        self.names.len() > 1 && !self.is_chosen
    }
}
