//! SQL as the language of a plan's filters and formulas.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tfarrow_dataset::internal::{Assigned, Formula, Inlined, Language, RowFilter};

use crate::filter::parse_filter;
use crate::formula::Computed;
use crate::{Monitor, Result, Sql, SqlSession};

impl Language for Sql {
    fn inline(&self, text: &str, monitor: &Monitor) -> Result<Inlined> {
        SqlSession::reporting_to(self.subqueries.clone(), monitor).inline(text, &[])
    }

    fn filter(&self, text: &str, schema: &SchemaRef) -> Result<Arc<dyn RowFilter>> {
        Ok(Arc::new(parse_filter(&self.state()?, text, schema)?))
    }

    fn formula(&self, assigned: &Assigned, text: &str, schema: &SchemaRef) -> Result<Arc<dyn Formula>> {
        Ok(Arc::new(Computed::parse(&self.state()?, assigned, text, schema)?))
    }
}
