//! The column that says which split each file of a table belongs to.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use tfarrow_bridge::{Details, RecordKind};

use super::{Origin, Table};
use crate::ReadOptions;
use crate::find::{SPLIT, SplitHints, partition_pairs, split_names, usual_split};
use crate::source::Opened;

/// The splits that a table's files belong to.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileSplits {
    /// Sorted. There are none if no file belongs to a split.
    pub(crate) names: Vec<String>,
    /// The position among the table's partitions of the column that has them. A feature `split` leaves no room for one.
    pub(super) partition: Option<usize>,
    /// Whether that column is the one of `split=` folders.
    pub(crate) is_folder_key: bool,
    pub(crate) hints: SplitHints,
}

impl FileSplits {
    /// Adds the column to `partitions`, unless they or the source have it.
    pub(super) fn add_to(
        partitions: &mut Vec<(String, ArrayRef)>,
        Opened { source, files }: &Opened,
        root: &Path,
        options: &ReadOptions,
    ) -> Self {
        if source.record_kind() == Some(RecordKind::Event) {
            return Self::default();
        }
        let names = split_names(files);
        let hints = SplitHints::of(files, root);
        if names.is_empty() {
            return Self { hints, ..Self::default() };
        }
        let folder_key = partitions.iter().position(|(key, _)| key == SPLIT);
        let is_said_by_folders = files.iter().all(|file| {
            let value = partition_pairs(&file.path).filter(|(key, _)| key == SPLIT).last();
            value.and_then(|(_, value)| value) == file.split
        });
        if folder_key.is_some() && is_said_by_folders {
            return Self { names, partition: folder_key, is_folder_key: true, hints };
        }
        // The splits of a TFDS folder are always a column, which gives way to such a feature as `split_`.
        let has_feature = source.schema().fields().find(SPLIT).is_some();
        // One split of TFDS's shards that are read as plain records has only the features that are stored.
        let is_of_tfds = files.iter().all(|file| file.listing.is_some() || usual_split(&file.path).is_some());
        let is_as_stored = is_of_tfds && names.len() == 1 && options.split.is_empty();
        if (has_feature || is_as_stored) && source.record_kind() != Some(RecordKind::Tfds) {
            return Self { names, partition: None, is_folder_key: false, hints };
        }
        let values: LargeStringArray = files.iter().map(|file| file.split.as_deref()).collect();
        partitions.insert(0, (SPLIT.to_owned(), Arc::new(values)));
        Self { names, partition: Some(0), is_folder_key: false, hints }
    }
}

impl Table {
    /// The splits that its column `split` was marked with when it was written.
    pub(crate) fn marked_splits(&self) -> Vec<String> {
        let column = self.source.schema().fields().find(SPLIT);
        column.map(|(_, field)| Details::of(field).splits).unwrap_or_default()
    }

    /// The splits that are asked for, if only the values of its column `split` can tell their rows.
    pub(crate) fn splits_chosen_by_column(&self) -> Option<&[String]> {
        let has_column = self.source.schema().fields().find(SPLIT).is_some();
        let decides = self.splits.names.is_empty() || !self.marked_splits().is_empty();
        self.options.chosen_splits().filter(|_| has_column && decides)
    }

    /// The position in its schema of the column that has the split of each row's file.
    pub(crate) fn split_column(&self) -> Option<usize> {
        let origin = Origin::Partition(self.splits.partition?);
        (0..self.schema.fields().len()).rev().find(|&column| self.origin(column) == origin)
    }
}
