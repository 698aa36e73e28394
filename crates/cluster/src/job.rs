//! One plan's way through the cluster: submitting it, waiting for it, and fetching its rows.
//!
//! Ballista's own client does not cancel a job that is abandoned, and gives no chance to read its reports first.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use ballista_core::config::BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::ids::new_instance_id;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobMetricsParams, GetJobStatusParams,
    JobStageMetrics, PartitionLocation, execute_query_result,
};
use ballista_core::utils::GrpcClientConfig;
use ballista_core::version::insert_version_header;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tfarrow_sql::distributed::{self, Receipts};
use tfarrow_sql::{Error, ErrorKind, Monitor};

use crate::codec::codec;
use crate::connection::{Address, Connection, FIRST_ANSWER, wait_for};
use crate::portable::{refusal, with_whole_files};
use crate::{MAX_MESSAGE_BYTES, Result, pool};

const POLL: Duration = Duration::from_millis(25);
/// How long a job waits while the scheduler has no executor at all.
const PATIENCE: Duration = Duration::from_secs(10);
/// Of a message that is not ours, which can hold a whole plan.
const QUOTED_CHARACTERS: usize = 600;

/// Dropping it stops the job, and removes what it has left on the executors.
struct Submitted {
    address: Address,
    id: String,
    plan_bytes: usize,
    is_running: bool,
}

pub(crate) struct Finished {
    job: Submitted,
    results: Vec<PartitionLocation>,
    reports: String,
}

/// Runs `plan` to its end, and gives `monitor` the notices of its tasks.
pub(crate) async fn run(
    address: &Address,
    plan: Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
    monitor: &Monitor,
) -> Result<(Receipts, Finished)> {
    let connection = address.connect().await?;
    let finished = attempt(&connection, Arc::clone(&plan), config).await?;
    if let Some(receipts) = distributed::settle(finished.reports.lines(), monitor)? {
        return Ok((receipts, finished));
    }
    drop(finished);
    let finished = attempt(&connection, with_whole_files(plan)?, config).await?;
    let receipts = distributed::settle(finished.reports.lines(), monitor)?;
    Ok((receipts.ok_or_else(|| failure("a file was cut although it was to be read whole"))?, finished))
}

async fn attempt(
    connection: &Connection,
    plan: Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
) -> Result<Finished> {
    let mut job = submit(connection, plan, config).await?;
    let ending = await_end(connection, &job.id).await?;
    job.is_running = false;
    let mut results =
        ending.map_err(|text| distributed::find_error(&text).unwrap_or_else(|| failure(&text)))?;
    results.retain(|result| result.partition_stats.as_ref().is_none_or(|stats| stats.num_rows != 0));
    results.sort_by_key(|result| result.partition_id.as_ref().map(|id| id.partition_id));
    Ok(Finished { reports: connection.take_reports(&job.id).await?, job, results })
}

async fn submit(
    connection: &Connection,
    plan: Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
) -> Result<Submitted> {
    let plan = PhysicalPlanNode::try_from_physical_plan(plan, &*codec())
        .map_err(|error| refusal(&format!("a part of this query ({})", quote(&error.strip_backtrace()))))?;
    let plan = plan.encode_to_vec();
    let plan_bytes = plan.len();
    // The session's batches are as small as the weight of its rows demands.
    let config = config.clone().set_usize(BALLISTA_SHUFFLE_SORT_BASED_BATCH_SIZE, config.batch_size());
    let mut request = tonic::Request::new(ExecuteQueryParams {
        query: Some(Query::PhysicalPlan(plan)),
        settings: config.to_key_value_pairs(),
        session_id: new_instance_id(),
        operation_id: new_instance_id(),
    });
    insert_version_header(request.metadata_mut());
    let reply =
        connection.scheduler().execute_query(request).await.map_err(|status| fault(connection, &status))?;
    match reply.into_inner().result {
        Some(execute_query_result::Result::Success(job)) => Ok(Submitted {
            address: connection.address.clone(),
            id: job.job_id,
            plan_bytes,
            is_running: true,
        }),
        other => Err(failure(&format!("{other:?}"))),
    }
}

/// Where the rows are, or why the job has failed.
async fn await_end(connection: &Connection, id: &str) -> Result<Result<Vec<PartitionLocation>, String>> {
    let mut had_executors = Instant::now();
    loop {
        let reply = connection.scheduler().get_job_status(GetJobStatusParams { job_id: id.to_owned() }).await;
        match reply
            .map_err(|status| fault(connection, &status))?
            .into_inner()
            .status
            .and_then(|job| job.status)
        {
            Some(Status::Successful(job)) => return Ok(Ok(job.partition_location)),
            Some(Status::Failed(job)) => return Ok(Err(job.error)),
            _ => tokio::time::sleep(POLL).await,
        }
        if had_executors.elapsed() > PATIENCE / 10 && connection.has_executors().await? {
            had_executors = Instant::now();
        } else if had_executors.elapsed() > PATIENCE {
            let address = &connection.address;
            let (message, hint) = (
                format!("the scheduler at {address} has no executors"),
                format!("`tfarrow executor --scheduler {address}` starts one"),
            );
            return Err(distributed::error(ErrorKind::Io(io::ErrorKind::NotConnected), message, &hint));
        }
    }
}

fn quote(text: &str) -> String {
    text.chars().take(QUOTED_CHARACTERS).collect()
}

fn failure(cause: &str) -> Error {
    let message = format!("the job has failed on the cluster: {}", quote(cause));
    distributed::error(
        ErrorKind::Query,
        message,
        "the scheduler and the executors tell more on their standard error",
    )
}

fn fault(connection: &Connection, status: &tonic::Status) -> Error {
    match std::error::Error::source(status) {
        Some(cause) => connection.address.unreachable(cause),
        None => failure(status.message()),
    }
}

impl Finished {
    pub(crate) fn plan_bytes(&self) -> usize {
        self.job.plan_bytes
    }

    pub(crate) async fn stages(&self) -> Result<Vec<JobStageMetrics>> {
        let connection = self.job.address.connect().await?;
        let reply =
            connection.scheduler().get_job_metrics(GetJobMetricsParams { job_id: self.job.id.clone() }).await;
        Ok(reply.map_err(|status| fault(&connection, &status))?.into_inner().stages)
    }

    /// The partitions, one after another.
    pub(crate) fn rows(self) -> impl Stream<Item = Result<RecordBatch, DataFusionError>> + Send + 'static {
        let Self { job, results, .. } = self;
        // The job lasts as long as the stream.
        stream::iter(results).then(fetch).try_flatten().scan(job, |_, rows| std::future::ready(Some(rows)))
    }
}

async fn fetch(
    result: PartitionLocation,
) -> Result<impl Stream<Item = Result<RecordBatch, DataFusionError>>, DataFusionError> {
    let layout = result.layout();
    let (executor, partition) =
        result.executor_meta.zip(result.partition_id).ok_or_else(|| failure("a result has no place"))?;
    let (host, port) = (executor.host, executor.port as u16);
    let place = format!("{host}:{port}");
    let lost = move |cause: &dyn std::fmt::Display| {
        DataFusionError::from(distributed::error(
            ErrorKind::Io(io::ErrorKind::NotConnected),
            format!("cannot fetch the result from the executor at {place}: {}", quote(&cause.to_string())),
            "the client has to reach every executor; if that one has stopped, run the query again",
        ))
    };
    let config =
        GrpcClientConfig { max_message_size: MAX_MESSAGE_BYTES as usize, ..GrpcClientConfig::default() };
    let mut client = pool::connect(&host, port, &config).await.map_err(|error| lost(&error))?;
    // In blocks, not as Flight messages, so that a batch may have any size.
    let batches =
        client.fetch_partition(&executor.id, &partition.into(), result.file_id, layout, false).await;
    Ok(batches.map_err(|error| lost(&error))?.map_err(move |error| lost(&error)))
}

impl Drop for Submitted {
    /// Blocks, since the process may be about to end.
    fn drop(&mut self) {
        let tidy = async {
            let connection = self.address.connect().await.ok()?;
            let mut scheduler = connection.scheduler();
            if self.is_running {
                scheduler.cancel_job(CancelJobParams { job_id: self.id.clone() }).await.ok()?;
            }
            let job = CleanJobDataParams { job_id: self.id.clone(), remove_stage_ids: Vec::new() };
            scheduler.clean_job_data(job).await.ok()?;
            connection.take_reports(&self.id).await.ok()
        };
        wait_for(async { tokio::time::timeout(FIRST_ANSWER, tidy).await }).ok();
    }
}
