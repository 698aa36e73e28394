//! `tb_hparams`. Its columns depend on all the logs, so those are read while the query is planned.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tfarrow_bridge::events::{HParams, hparams_table};

use super::log::Log;
use crate::files::{Pass, total_size};
use crate::open::Opener;
use crate::{Inputs, ReadOptions, Result, parallel};

#[derive(Debug)]
pub(crate) struct HParamsTable {
    rows: MemTable,
    /// The logs that the rows are from, which no output may replace.
    pub(crate) inputs: Inputs,
}

pub(crate) fn hparams(opener: &Opener, inputs: &[PathBuf], options: &ReadOptions) -> Result<HParamsTable> {
    let monitor = &opener.monitor;
    let found = opener.finder.find(inputs, options, monitor)?;
    found.refuse_other_format()?;
    monitor.expect_more(total_size(&found.files));
    let runs = parallel::map(&super::runs(&found), opener.threads, |run| {
        let mut hparams = HParams::default();
        for &file in &run.files {
            Log::open(&found.files[file], Pass::Preview, options, monitor)?
                .walk(|record| hparams.observe(record.payload).map(|()| true))?;
        }
        Ok((run.name.clone(), hparams))
    })?;
    let (table, warnings) = hparams_table(&runs.into_iter().collect())?;
    warnings.into_iter().for_each(|warning| monitor.warn(warning));
    let rows = MemTable::try_new(table.schema(), vec![vec![table]])?;
    Ok(HParamsTable { rows, inputs: Inputs::of(&found.files, options) })
}

#[async_trait]
impl TableProvider for HParamsTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        self.rows.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(state, projection, filters, limit).await
    }
}
