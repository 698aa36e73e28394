//! Ballista's scheduler, with our codec and functions.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::{BallistaCluster, JobState};
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::prelude::SessionConfig;
use tfarrow_dataset::tasks::WIRE_FORMAT;
use tonic::service::Routes;

use crate::codec::codec;
use crate::desk::{self, Scheduler};
use crate::process::{listen, runtime, session, stopped};
use crate::protocol::{IDLE, READINESS, READY, SILENCE};
use crate::slots::RecountedSlots;
use crate::{MAX_MESSAGE_BYTES, Result, for_ballista, journal};

/// A result is removed when its client leaves. This is for a client that never does.
const RESULTS_LAST: Duration = Duration::from_hours(24);

/// Runs a scheduler until the process ends.
pub fn serve_scheduler(address: SocketAddr) -> Result<()> {
    journal::open();
    let listener = listen(address)?;
    let address = listener.local_addr()?;
    let config = SchedulerConfig {
        bind_host: address.ip().to_string(),
        bind_port: address.port(),
        grpc_client_max_message_size: MAX_MESSAGE_BYTES,
        executor_timeout_seconds: SILENCE.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULTS_LAST.as_secs(),
        override_config_producer: Some(Arc::new(|| for_ballista(SessionConfig::new()))),
        override_session_builder: Some(Arc::new(session)),
        override_physical_codec: Some(codec()),
        ..SchedulerConfig::default()
    };
    listener.set_nonblocking(true)?;
    runtime()?.block_on(async {
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(stopped)?;
        let slots = Arc::new(RecountedSlots::new(cluster.cluster_state()));
        let cluster = BallistaCluster::new(slots, cluster.job_state());
        let ended_jobs = cluster.job_state();
        let scheduler = create_scheduler(cluster, config.into()).await.map_err(stopped)?;
        // An executor that does not name itself is known by the address that it calls from.
        let service = routes(scheduler, ended_jobs).into_make_service_with_connect_info::<SocketAddr>();
        log::info!("the scheduler is listening on {address}");
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), service).await?)
    })
}

fn routes(scheduler: Scheduler, ended_jobs: Arc<dyn JobState>) -> Router {
    let calls = SchedulerGrpcServer::new(scheduler.clone())
        .max_encoding_message_size(MAX_MESSAGE_BYTES as usize)
        .max_decoding_message_size(MAX_MESSAGE_BYTES as usize);
    let desk = desk::routes(scheduler.clone(), ended_jobs);
    let readiness = move || {
        let state = if scheduler.is_ready() { READY } else { IDLE };
        std::future::ready(format!("{state}\n{WIRE_FORMAT}"))
    };
    Routes::new(calls).into_axum_router().route(READINESS, get(readiness)).merge(desk)
}
