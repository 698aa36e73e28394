//! The short form of a plan's steps, which the command's flags and Python's keywords have.

use super::{Columns, Pick, RowNumbers, Sample, Step};
use crate::source::Shard;
use crate::{Error, Result};

/// Which rows and columns are wanted. The parts apply in the order in which they stand here.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Makes a row of each item of these lists, which go side by side. They are named as `columns` are.
    pub unnest: Vec<String>,
    /// A SQL condition that rows must meet.
    #[cfg(feature = "sql")]
    pub filter: Option<String>,
    /// One part of the rows. The default is all.
    pub shard: Shard,
    /// Only the rows of these numbers, in this order.
    pub rows: Option<RowNumbers>,
    /// Only a uniform sample of the rows, in their order.
    pub sample: Option<Sample>,
    /// Puts the rows in a uniformly random order. What does not fit in memory waits in temporary files.
    pub shuffle: bool,
    /// Decides the sample and the shuffle, which depend on nothing else but the data.
    pub seed: u64,
    /// The most rows, counted from the first.
    pub limit: Option<u64>,
    /// Columns and members that are changed or added, in order, each as `NAME = EXPR` with an expression in SQL.
    #[cfg(feature = "sql")]
    pub set: Vec<String>,
    /// The columns, in this order. The default is all. Each is a name, or else a dotted path to a member
    /// of a struct or of a list of structs, or else a pattern in which `*` stands for any text.
    pub columns: Option<Vec<String>>,
    /// Columns and members that are left out, named in the same ways.
    pub exclude: Vec<String>,
}

impl Selection {
    /// The steps that it stands for. Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn steps(&self) -> Result<Vec<Step>> {
        // Every field is named, so that a new one does not compile until it gives a step.
        let Self {
            unnest,
            #[cfg(feature = "sql")]
            filter,
            shard,
            rows,
            sample,
            shuffle,
            seed,
            limit,
            #[cfg(feature = "sql")]
            set,
            columns,
            exclude,
        } = self.clone();
        if rows.is_some() && sample.is_some() {
            return Err(Error::usage("rows are chosen by number or by a sample, not both"));
        }
        let mut steps = Vec::new();
        if !unnest.is_empty() {
            steps.push(Step::Unnest(unnest));
        }
        #[cfg(feature = "sql")]
        steps.extend(filter.map(Step::Filter));
        if shard != Shard::default() {
            steps.push(Step::Shard(shard));
        }
        steps.extend(rows.map(|numbers| Step::Pick(Pick::Numbers(numbers))));
        steps.extend(sample.map(|sample| Step::Pick(Pick::Sample { sample, seed })));
        if shuffle {
            steps.push(Step::Shuffle { seed });
        }
        steps.extend(limit.map(Step::Limit));
        #[cfg(feature = "sql")]
        for assignment in set {
            steps.push(Step::Set(assignment.parse()?));
        }
        steps.extend(columns.map(|names| Step::Project(Columns::listed(names))));
        if !exclude.is_empty() {
            steps.push(Step::Project(Columns::AllBut(exclude)));
        }
        Ok(steps)
    }
}
