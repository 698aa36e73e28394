//! Which outputs can take the rows of several splits without mixing them up.

use arrow::datatypes::Schema;

use super::{Description, Layout, Target};
use crate::find::SPLIT;
use crate::plan::Demand;
use crate::{Plan, Result};

impl Target {
    /// Whether what it makes of the `demand` on `plan` says which split each row is of, or gives each a new one.
    pub(crate) fn tells_splits_apart(&self, plan: &Plan, demand: &Demand) -> bool {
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
    /// Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn check_splits_of_query(&self, plans: &[Plan], result: &Schema) -> Result<()> {
        let is_described = self.description != Description::None;
        let is_routed = self.router.splits.is_some()
            || self.router.partition_by.iter().any(|key| key == SPLIT)
            || (is_described && result.fields().find(SPLIT).is_some());
        // Any other result may be a summary, which is of no split.
        if is_routed || !(is_described || self.holds_records()) {
            return Ok(());
        }
        plans.iter().try_for_each(|plan| plan.properties().refuse_mixed_splits("this output"))
    }
}
