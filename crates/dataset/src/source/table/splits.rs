//! The column that says which split each file of a table belongs to.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray};
use tfarrow_bridge::RecordKind;

use super::{Origin, Table};
use crate::ReadOptions;
use crate::find::{SPLIT, partition_pairs, split_names, usual_split};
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
}

impl FileSplits {
    /// Adds the column to `partitions`, unless they or the source have it.
    pub(super) fn add_to(
        partitions: &mut Vec<(String, ArrayRef)>,
        Opened { source, files }: &Opened,
        options: &ReadOptions,
    ) -> Self {
        let names = split_names(files);
        if names.is_empty() || source.record_kind() == Some(RecordKind::Event) {
            return Self::default();
        }
        let folder_key = partitions.iter().position(|(key, _)| key == SPLIT);
        let is_said_by_folders = files.iter().all(|file| {
            let value = partition_pairs(&file.path).filter(|(key, _)| key == SPLIT).last();
            value.and_then(|(_, value)| value) == file.split
        });
        if folder_key.is_some() && is_said_by_folders {
            return Self { names, partition: folder_key, is_folder_key: true };
        }
        // The splits of a TFDS folder are always a column, which gives way to such a feature as `split_`.
        let has_feature = source.schema().fields().find(SPLIT).is_some();
        // One split of TFDS's shards that are read as plain records has only the features that are stored.
        let is_of_tfds = files.iter().all(|file| file.listing.is_some() || usual_split(&file.path).is_some());
        let is_as_stored = is_of_tfds && names.len() == 1 && options.split.is_empty();
        if (has_feature || is_as_stored) && source.record_kind() != Some(RecordKind::Tfds) {
            return Self { names, partition: None, is_folder_key: false };
        }
        let values: LargeStringArray = files.iter().map(|file| file.split.as_deref()).collect();
        partitions.insert(0, (SPLIT.to_owned(), Arc::new(values)));
        Self { names, partition: Some(0), is_folder_key: false }
    }
}

impl Table {
    /// The position in its schema of the column that has the split of each row's file.
    pub(crate) fn split_column(&self) -> Option<usize> {
        let origin = Origin::Partition(self.splits.partition?);
        (0..self.schema.fields().len()).rev().find(|&column| self.origin(column) == origin)
    }
}
