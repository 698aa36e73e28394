//! Work for other processes: cutting it into tasks, doing one, and putting together what comes back.
//!
//! This knows nothing of how tasks get to them. A [`Cluster`] does that.

mod deal;
mod jobs;
mod perform;
mod reports;
mod sent_table;
mod wording;

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::ExecutionPlan;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use jobs::{observe_all, plan_scan, select, write_files};
pub use perform::{Call, Product, perform};
pub use reports::{Receipts, find_error, pack_error, settle};
pub use wording::{cause_in, plain};

use crate::files::InputFile;
use crate::{Error, ErrorKind, Monitor, Result};

/// Tasks whose rows, one task after another, are those of a table.
#[derive(Debug)]
pub struct Work {
    /// That of the rows.
    pub schema: SchemaRef,
    /// What all tasks need to know.
    pub job: Vec<u8>,
    /// What each needs besides. There is at least one.
    pub tasks: Vec<Vec<u8>>,
}

/// Has tasks [performed](perform) elsewhere.
#[async_trait]
pub trait Cluster: Debug + Send + Sync + RefUnwindSafe {
    /// Makes `state` run its queries there.
    fn adapt(&self, state: SessionState, monitor: &Monitor) -> SessionState;

    /// The leaf of such a query.
    fn scan(
        &self,
        work: Work,
        columns: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>>;

    /// Ends when all tasks have.
    async fn run(&self, work: Work, monitor: &Monitor) -> Result<(Receipts, SendableRecordBatchStream)>;
}

/// In a session's configuration: its scans are for this cluster.
struct OnCluster(Arc<dyn Cluster>);

pub(crate) fn adapt(cluster: &Arc<dyn Cluster>, state: SessionState, monitor: &Monitor) -> SessionState {
    let mut state = cluster.adapt(state, monitor);
    state.config_mut().set_extension(Arc::new(OnCluster(Arc::clone(cluster))));
    state
}

pub(crate) fn can_travel(files: &[Arc<InputFile>]) -> bool {
    files.iter().all(|file| file.can_travel())
}

/// Registers the functions that a plan can have besides DataFusion's.
pub fn register_functions(state: &mut SessionState) -> datafusion::common::Result<()> {
    crate::functions::all().try_for_each(|function| state.register_udf(function.into()).map(drop))?;
    crate::mend::register_functions(state)
}

/// An error of a cluster's own.
pub fn error(kind: ErrorKind, message: String, hint: &str) -> Error {
    Error::new(kind, message).with_hint(hint)
}

/// A note of a cluster's own.
pub fn note(monitor: &Monitor, message: &str) {
    monitor.note(message.to_owned());
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    // Nothing else that is sent can fail to serialize.
    postcard::to_allocvec(value).map_err(|_| Error::usage("on a cluster, every path must be UTF-8"))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| other_version())
}

fn other_version() -> Error {
    Error::usage("the client and an executor are different versions of tfarrow")
        .with_hint("run the same version on every machine")
}
