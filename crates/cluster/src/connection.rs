//! Reaching a scheduler.

use std::time::Duration;
use std::{fmt, io, thread};

use axum::body::{Body, to_bytes};
use axum::http::uri::Authority;
use axum::http::{Method, Request};
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use tfarrow_sql::{Error, ErrorKind, distributed};
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::scheduler::{IDLE, READINESS, READY};
use crate::{MAX_MESSAGE_BYTES, Result, mailbox};

/// How long a scheduler may take to answer at first, and later, when it may be planning a large job.
pub(crate) const FIRST_ANSWER: Duration = Duration::from_secs(4);
const ANY_ANSWER: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

#[derive(Debug, Clone)]
pub(crate) struct Connection {
    pub(crate) address: Address,
    channel: Channel,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let bare = text.trim().trim_end_matches('/');
        let bare = ["df://", "http://"].iter().find_map(|scheme| bare.strip_prefix(scheme)).unwrap_or(bare);
        let authority = bare.parse::<Authority>().ok().filter(|_| !bare.contains('@'));
        let address =
            authority.and_then(|found| Some(Self { host: found.host().to_owned(), port: found.port_u16()? }));
        address.filter(|address| !address.host.is_empty()).ok_or_else(|| {
            let message = "the address of a scheduler is HOST:PORT".to_owned();
            distributed::error(ErrorKind::Usage, message, "as in 127.0.0.1:50050")
        })
    }

    pub(crate) fn endpoint(&self) -> Result<Endpoint> {
        let endpoint =
            Endpoint::from_shared(format!("http://{self}")).map_err(|error| self.unreachable(&error))?;
        Ok(endpoint.connect_timeout(FIRST_ANSWER).timeout(ANY_ANSWER))
    }

    /// Fails unless what answers there is a scheduler.
    pub(crate) async fn connect(&self) -> Result<Connection> {
        let greet = async {
            let channel = self.endpoint()?.connect().await.map_err(|error| self.unreachable(&error))?;
            let connection = Connection { address: self.clone(), channel };
            connection.has_executors().await.map(|_| connection)
        };
        let silent = |_| self.unreachable(&io::Error::other("there is no answer"));
        tokio::time::timeout(FIRST_ANSWER, greet).await.map_err(silent)?
    }

    pub(crate) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |cause| cause.source()).last().unwrap_or(error);
        distributed::error(
            ErrorKind::Io(io::ErrorKind::NotConnected),
            format!("cannot reach the scheduler at {self}: {cause}"),
            "`tfarrow scheduler` starts one; it takes other machines' calls only with `--bind`",
        )
    }
}

impl Connection {
    pub(crate) fn scheduler(&self) -> SchedulerGrpcClient<Channel> {
        SchedulerGrpcClient::new(self.channel.clone())
            .max_encoding_message_size(MAX_MESSAGE_BYTES as usize)
            .max_decoding_message_size(MAX_MESSAGE_BYTES as usize)
    }

    pub(crate) async fn has_executors(&self) -> Result<bool> {
        match self.ask(Method::GET, READINESS, String::new()).await?.as_str() {
            READY => Ok(true),
            IDLE => Ok(false),
            _ => Err(self.stranger()),
        }
    }

    pub(crate) async fn post_reports(&self, job: &str, lines: String) -> Result<()> {
        self.ask(Method::POST, &mailbox::path_for(job), lines).await.map(drop)
    }

    pub(crate) async fn take_reports(&self, job: &str) -> Result<String> {
        self.ask(Method::DELETE, &mailbox::path_for(job), String::new()).await
    }

    /// A plain HTTP request, on the connection that gRPC uses.
    async fn ask(&self, method: Method, path: &str, body: String) -> Result<String> {
        let request = Request::builder().method(method).uri(path).body(tonic::body::Body::new(body));
        let response = self.channel.clone().oneshot(request.map_err(|_| self.stranger())?).await;
        let response = response.map_err(|error| self.address.unreachable(&error))?;
        if !response.status().is_success() {
            return Err(self.stranger());
        }
        let body = to_bytes(Body::new(response.into_body()), MAX_MESSAGE_BYTES as usize).await;
        let body = body.map_err(|error| self.address.unreachable(&error))?;
        String::from_utf8(body.into()).map_err(|_| self.stranger())
    }

    fn stranger(&self) -> Error {
        self.address.unreachable(&io::Error::other("what listens there is not `tfarrow scheduler`"))
    }
}

/// Awaits `work` from any thread, a runtime's included.
pub(crate) fn wait_for<T: Send>(work: impl Future<Output = T> + Send) -> io::Result<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(work);
        // The look-up of a name cannot be stopped.
        runtime.shutdown_background();
        Ok(outcome)
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
