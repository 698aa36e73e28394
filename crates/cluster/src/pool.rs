//! Connections to other executors, kept for the next shuffle. Ballista offers its own pool only with its own engine.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;

use crate::lock;

type Idle = HashMap<(String, u16), Vec<BallistaClient>>;

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

pub(crate) async fn connect(host: &str, port: u16, config: &GrpcClientConfig) -> Result<BallistaClient> {
    let (size, tries, pause) =
        (config.max_message_size, config.io_retries_times, config.io_retry_wait_time_ms);
    let windows = (config.initial_connection_window_size, config.initial_stream_window_size);
    BallistaClient::try_new(host, port, size, false, None, tries, pause, windows.0, windows.1).await
}

#[async_trait]
impl BallistaClientPool for Pool {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        _customize: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        let (pool, peer) = (self.clone(), (host.to_owned(), port));
        let idle = lock(&self.0).get_mut(&peer).and_then(Vec::pop);
        let client = match idle {
            Some(client) => client,
            None => connect(host, port, config).await?,
        };
        Ok(PooledClient::new(
            client,
            Box::new(move |client| lock(&pool.0).entry(peer).or_default().push(client)),
        ))
    }

    async fn evict_idle(&self) {
        lock(&self.0).clear();
    }
}
