//! Which column has a row's split.

use super::{DataSplits, Plan};

impl Plan {
    pub(super) fn splits(&self) -> Option<DataSplits> {
        self.can_route_by("split").then(|| DataSplits { column: "split".to_owned(), names: Vec::new() })
    }
}
