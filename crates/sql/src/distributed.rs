//! What a cluster's processes need of SQL: its functions, and its conditions as filters.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::Expr;
use tfarrow_dataset::internal::{FilterLanguage, Opener, RowFilter};

pub use crate::mend::keep_batches;
pub use crate::scan::Cluster;

use crate::engine::LazyEngine;
use crate::{SessionOptions, condition, functions, mend};

/// Registers the functions that a plan can have besides DataFusion's.
pub fn register_functions(state: &mut SessionState) -> datafusion::common::Result<()> {
    functions::all().try_for_each(|function| state.register_udf(function.into()).map(drop))?;
    mend::register_functions(state)
}

/// Makes the filters of one task as a session would.
pub struct Conditions(LazyEngine);

impl Default for Conditions {
    fn default() -> Self {
        Self(LazyEngine::new(SessionOptions::default(), Arc::new(Opener::new(1, None, false))))
    }
}

impl Conditions {
    /// A hint of the condition that `decode` gives.
    pub fn hint(
        &self,
        decode: impl FnOnce(&SessionState) -> Option<Expr>,
        schema: &SchemaRef,
    ) -> Option<Arc<dyn RowFilter>> {
        let mut state = self.0.get().ok()?.context.state();
        register_functions(&mut state).ok()?;
        condition::hints(&state, &[decode(&state)?], schema).pop()
    }

    /// What makes filters and formulas of text.
    pub fn language(&self) -> &dyn FilterLanguage {
        &self.0
    }
}
