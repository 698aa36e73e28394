//! Ballista's executor, with our codec and functions.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use ballista_executor::terminate::sig_term;
use datafusion::prelude::SessionConfig;
use tfarrow_sql::{Error, ErrorKind};
use tokio::signal;

use crate::codec::codec;
use crate::connection::{Address, Connection, FIRST_ANSWER};
use crate::process::{listen, runtime, session, stopped};
use crate::protocol::SILENCE;
use crate::stage::Engine;
use crate::{MAX_MESSAGE_BYTES, Result, for_ballista, journal};

const RETRY: Duration = Duration::from_millis(100);
/// How long an executor may take to stop.
const LEAVE: Duration = Duration::from_secs(2);

/// The arguments of `tfarrow executor`.
#[derive(Debug)]
pub struct ExecutorOptions {
    /// `HOST:PORT`.
    pub scheduler: String,
    /// The next port is taken too.
    pub address: SocketAddr,
    /// The name under which other machines reach this one.
    pub advertise: Option<String>,
    /// How many tasks run at once.
    pub threads: Option<usize>,
    /// For all tasks together.
    pub memory_limit: Option<u64>,
    /// Where rows wait between stages.
    pub work_dir: Option<PathBuf>,
}

/// As it is written before a port.
fn host_of(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

/// Runs an executor until a signal stops it, or it loses its scheduler.
pub fn serve_executor(options: ExecutorOptions) -> Result<()> {
    journal::open();
    let ExecutorOptions { scheduler, address, advertise, threads, memory_limit, work_dir } = options;
    let (scheduler, ip, port) = (Address::parse(&scheduler)?, address.ip(), address.port());
    let next_port = port.checked_add(1).filter(|_| port > 0).ok_or_else(|| {
        Error::usage(format!("an executor cannot have port {port}")).with_hint("it takes the next too")
    })?;
    // Ballista would take a port that is in use for a reason to stop, and not for an error.
    [port, next_port].into_iter().try_for_each(|port| listen((ip, port).into()).map(drop))?;
    let parent = work_dir.unwrap_or_else(std::env::temp_dir);
    let work_dir = tempfile::Builder::new().prefix("tfarrow-executor-").tempdir_in(parent)?;
    let endpoint = scheduler.endpoint()?;
    let runtime = runtime()?;
    let connection = runtime.block_on(await_scheduler(&scheduler))?;
    let config = Arc::new(ExecutorProcessConfig {
        bind_host: host_of(ip),
        // With none, the scheduler takes the address that this one calls from.
        external_host: advertise.or_else(|| (!ip.is_unspecified()).then(|| host_of(ip))),
        port,
        grpc_port: next_port,
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        vcores: threads.unwrap_or(0),
        work_dir: Some(work_dir.path().to_string_lossy().into_owned()),
        memory_pool_size: memory_limit,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
        executor_heartbeat_interval_seconds: SILENCE.as_secs() / 5,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        override_execution_engine: Some(Arc::new(Engine::new(connection, runtime.handle()))),
        override_function_registry: Some(
            BallistaFunctionRegistry::from(&session(SessionConfig::new())?).into(),
        ),
        override_config_producer: Some(Arc::new(|| for_ballista(SessionConfig::new()))),
        override_physical_codec: Some(codec()),
        // Tasks say where to report under the scheduler's own name for itself, which may mean nothing here.
        override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(endpoint.clone()))),
        ..ExecutorProcessConfig::default()
    });
    let outcome = runtime.block_on(async {
        let membership = follow_membership(config.health.clone(), address, &scheduler);
        let mut serving = tokio::spawn(start_executor_process(config));
        tokio::select! {
            // First, so that an end that a signal has caused is not taken for a fault.
            biased;
            _ = signal::ctrl_c() => {}
            _ = sig_term() => {}
            ended = &mut serving => {
                ended.map_err(io::Error::from)?.map_err(stopped)?;
                return Err(io::Error::other("the executor has lost its scheduler, or was taken for dead").into());
            }
            () = membership => return Err(scheduler.unreachable(&io::Error::other("it has stopped answering"))),
        }
        // Ballista takes its leave of the scheduler, which gives its tasks to others. Then it may wait for ever.
        tokio::time::timeout(LEAVE, serving).await.ok();
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

/// Says when the executor has joined, and ends when it has been out of touch for too long.
async fn follow_membership(health: ExecutorHealth, address: SocketAddr, scheduler: &Address) {
    let (mut has_joined, mut in_touch) = (false, Instant::now());
    while in_touch.elapsed() < SILENCE {
        if health.is_ready() {
            in_touch = Instant::now();
            if !std::mem::replace(&mut has_joined, true) {
                log::info!(
                    "the executor is listening on {address}, and has joined the scheduler at {scheduler}"
                );
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// The two are often started together.
async fn await_scheduler(scheduler: &Address) -> Result<Connection> {
    let start = Instant::now();
    loop {
        match scheduler.connect().await {
            Err(error) if error.kind() != ErrorKind::Usage && start.elapsed() < FIRST_ANSWER => {
                tokio::time::sleep(RETRY).await
            }
            outcome => return outcome,
        }
    }
}
