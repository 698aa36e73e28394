//! Plans queries here, as Ballista's scheduler would, and has the cluster run those that read files.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use datafusion_datasource::sink::DataSinkExec;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tfarrow_dataset::Monitor;
use tfarrow_dataset::internal::Pipeline;
use tfarrow_dataset::tasks::{self, Done, Work};
use tfarrow_sql::distributed::{Cluster, keep_batches};

use crate::analysis::analysis;
use crate::connection::Address;
use crate::portable::{check_windows, make_portable};
use crate::source::{self, TaskSource};
use crate::{Result, filters, for_ballista, job};

/// How many partitions a join or an aggregation has, unless the user sets `datafusion.execution.target_partitions`.
const PARTITIONS: usize = 16;

#[derive(Debug)]
pub(crate) struct Ballista(pub(crate) Address);

impl Cluster for Ballista {
    fn adapt(&self, state: SessionState, monitor: &Monitor) -> SessionState {
        let config = for_ballista(state.config().clone().with_target_partitions(PARTITIONS));
        // Rows that are dealt out in turn stay within one process, where each task would deal them anew.
        let config = config.with_round_robin_repartition(false);
        let rules = with_ballista_optimizer_rules(state.optimizers());
        SessionStateBuilder::new_from_existing(state)
            .with_config(config)
            .with_optimizer_rules(rules)
            .with_query_planner(Arc::new(Planner { address: self.0.clone(), monitor: monitor.clone() }))
            .build()
    }

    fn scan(
        &self,
        pipeline: &Pipeline,
        filters: &[Expr],
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let columns = pipeline.demand().columns.clone();
        let limit = pipeline.demand().limit.map(|rows| rows as usize);
        let mut work = tasks::scan(self, pipeline, filters::to_send(filters, state))?;
        work.schema = tfarrow_sql::schema_without_marks(&work.schema);
        source::scan(work, Some(columns), limit)
    }
}

impl tasks::Cluster for Ballista {
    fn run(&self, work: Work, monitor: &Monitor) -> BoxFuture<'static, Result<Done>> {
        let address = self.0.clone();
        let monitor = monitor.clone();
        Box::pin(async move {
            let plan = source::scan(work, None, None)?;
            let config = for_ballista(SessionConfig::new());
            let (receipts, finished) = job::run(&address, plan, &config, &monitor).await?;
            Ok(Done { receipts, rows: finished.rows().err_into().boxed() })
        })
    }
}

#[derive(Debug, Clone)]
struct Planner {
    address: Address,
    monitor: Monitor,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(logical, session).await?;
        if !plan.exists(|node| Ok(TaskSource::of(&**node).is_some()))? {
            return Ok(plan);
        }
        check_windows(logical)?;
        let plan = keep_batches(plan, session.config().batch_size())?;
        let remote = |plan: &Arc<dyn ExecutionPlan>, schema: SchemaRef, is_analysis| {
            let query =
                Query { planner: self.clone(), plan: Arc::clone(plan), schema: schema.clone(), is_analysis };
            let node = StreamingTableExec::try_new(schema, vec![Arc::new(query)], None, [], false, None)?;
            Ok::<Arc<dyn ExecutionPlan>, DataFusionError>(Arc::new(node))
        };
        match (logical, &plan.children()[..]) {
            (LogicalPlan::Analyze(_), [input]) => remote(input, plan.schema(), true),
            // The table that gets the rows is in this process.
            (_, [input]) if plan.is::<DataSinkExec>() => {
                replace_children_if_necessary(Arc::clone(&plan), vec![remote(input, input.schema(), false)?])
            }
            _ => remote(&plan, plan.schema(), false),
        }
    }
}

#[derive(Debug, Clone)]
struct Query {
    planner: Planner,
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    /// Whether what the stages did is wanted, in place of the rows.
    is_analysis: bool,
}

impl PartitionStream for Query {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { planner: Planner { address, monitor }, plan, schema, is_analysis } = self.clone();
        let rows = async move {
            let plan = make_portable(plan, &context).await?;
            let (_, finished) = job::run(&address, plan, context.session_config(), &monitor).await?;
            Ok::<_, DataFusionError>(if is_analysis {
                stream::iter([Ok(analysis(schema, &finished).await?)]).boxed()
            } else {
                finished.rows().boxed()
            })
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), stream::once(rows).try_flatten()))
    }
}
