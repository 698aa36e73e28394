//! Which outputs can take the rows of several splits without mixing them up.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use tfarrow_bridge::{Details, Format};

use super::{Description, Layout, Target};
use crate::find::SPLIT;
use crate::plan::Demand;
use crate::{Error, Monitor, Plan, Result};

/// The split of rows of which nothing says another.
const DEFAULT_SPLIT: &str = "train";

/// What is known of the splits of some rows before they are read.
pub(crate) struct RowSplits {
    /// Those that they are of. `None` if they come from no files.
    known: Option<BTreeSet<String>>,
    /// Those that they may be of.
    likely: BTreeSet<String>,
    /// Whether each input has some of those.
    covers_all: bool,
}

impl RowSplits {
    pub(crate) fn of(plans: &[Plan]) -> Self {
        let likely: Vec<_> = plans.iter().map(Plan::likely_splits).collect();
        Self {
            known: (!plans.is_empty()).then(|| plans.iter().flat_map(Plan::known_splits).collect()),
            covers_all: likely.iter().all(|own| !own.is_empty()),
            likely: likely.into_iter().flatten().collect(),
        }
    }

    /// The split of a Hugging Face or TFDS folder that gets all the rows, if no column says theirs.
    pub(super) fn for_all_rows(&self, monitor: &Monitor) -> String {
        let way_out = "`--set \"split = 'NAME'\"` says another";
        if self.likely.iter().all(|name| name == DEFAULT_SPLIT) {
            return DEFAULT_SPLIT.to_owned();
        }
        if let Some(only) = self.likely.first().filter(|_| self.likely.len() == 1 && self.covers_all) {
            monitor.note(format!("all rows are written as the split {only}, as their input is; {way_out}"));
            return only.clone();
        }
        let names = Vec::from_iter(self.likely.iter().map(String::as_str)).join(", ");
        monitor.warn(format!(
            "all rows are written as the split {DEFAULT_SPLIT}, though the input has {names}; {way_out}"
        ));
        DEFAULT_SPLIT.to_owned()
    }

    /// `schema` with a mark on its column `split` if that has several, so that the table is read as having them.
    pub(super) fn mark(&self, schema: SchemaRef, target: &Target) -> SchemaRef {
        // A folder that grows keeps one schema, while its splits can change.
        let takes_marks = matches!(target.files.format, Format::Parquet | Format::Arrow)
            && target.description == Description::None
            && !matches!(target.layout, Layout::MissingFiles);
        let Some(known) = self.known.as_ref().filter(|_| takes_marks) else { return schema };
        let mark = |field: &FieldRef| {
            if field.name() != SPLIT {
                return Arc::clone(field);
            }
            let mut details = Details::of(field);
            details.splits = if known.len() > 1 { known.iter().cloned().collect() } else { Vec::new() };
            Arc::new(details.mark(field.as_ref().clone()))
        };
        let fields: Fields = schema.fields().iter().map(mark).collect();
        Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }
}

impl Target {
    /// Refuses to mix up the splits of `plan`. With `repeats_folders`, each input file gets a file of the same path.
    pub(crate) fn check_splits(&self, plan: &Plan, demand: &Demand, repeats_folders: bool) -> Result<()> {
        let is_split_anew = self.router.splits.is_some();
        if repeats_folders && plan.sets_split() && !is_split_anew {
            let error = Error::usage("`split` is set, but each row would stay in a file of its old split");
            return Err(error.with_hint("`--partition-by split` moves the rows to their new splits"));
        }
        let stay_apart = repeats_folders && !plan.table().splits.names.is_empty();
        if !stay_apart && !self.tells_splits_apart(plan, demand) {
            plan.properties().refuse_mixed_splits("this output")?;
        }
        let is_for_training = self.description != Description::None || self.holds_records();
        let says_split = self.description != Description::None && !demand.routing.keys.is_empty();
        if is_for_training && !repeats_folders && !is_split_anew && !says_split {
            plan.refuse_likely_splits("this output")?;
        }
        Ok(())
    }

    /// Whether the folders that it makes say each row's split, so that no name in them may say another.
    pub(super) fn has_split_folders(&self) -> bool {
        self.router.splits.is_some() || self.router.partition_by.iter().any(|key| key == SPLIT)
    }

    /// Whether what it makes of the `demand` on `plan` says which split each row is of, or gives each a new one.
    fn tells_splits_apart(&self, plan: &Plan, demand: &Demand) -> bool {
        let properties = plan.properties();
        let Some(splits) = properties.splits() else { return true };
        let is_split = |name: &String| *name == splits.column || name == SPLIT;
        // A trainer parses only the features that it knows, so in records one that nobody has asked for says nothing.
        let is_heeded = |column: usize| {
            !self.holds_records() || plan.is_selected(column) || plan.origin(column).is_none()
        };
        let says_split = |&column: &usize| is_split(plan.schema().field(column).name()) && is_heeded(column);
        let is_only_shown = matches!(self.layout, Layout::Stdout) && !self.holds_records();
        is_only_shown
            || self.router.splits.is_some()
            || demand.routing.keys.iter().any(is_split)
            || demand.columns.iter().any(says_split)
    }

    /// Refuses to make training data of a query that reads `plans` and takes no notice of their splits.
    /// Records heed the `result`'s column `split` only if the query `names_split`, which a `*` does not.
    /// Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn check_splits_of_query(&self, plans: &[Plan], result: &Schema, names_split: bool) -> Result<()> {
        let is_described = self.description != Description::None;
        let is_routed = self.has_split_folders()
            || ((is_described || names_split) && result.fields().find(SPLIT).is_some());
        // Any other result may be a summary, which is of no split.
        if is_routed || !(is_described || self.holds_records()) {
            return Ok(());
        }
        plans.iter().try_for_each(|plan| {
            plan.properties().refuse_mixed_splits("this output")?;
            plan.refuse_likely_splits("this output")
        })
    }
}
