//! Work for other processes: cutting it into tasks, doing one, and putting together what comes back.
//!
//! This knows nothing of how tasks get to them. A [`Cluster`] does that.

mod client;
mod deal;
mod job;
mod perform;
mod pickle;
mod reports;

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use client::Client;
pub use client::scan;
pub use perform::{Call, Product, TaskLanguage, perform};
pub use reports::{Receipts, find_error, pack_error, settle};

use crate::{Error, Monitor, Result};

/// What two processes must have in common to work together: the version, and a digest of the definitions
/// of all the types that they send. `tests/python/test_wire_format.py` keeps the digest true.
pub const WIRE_FORMAT: &str = concat!(env!("CARGO_PKG_VERSION"), "+", "259f6867e4b2");

/// Tasks whose rows, one task after another, are those of a table.
#[derive(Debug)]
pub struct Work {
    /// The schema of the rows.
    pub schema: SchemaRef,
    /// What all tasks need to know.
    pub job: Vec<u8>,
    /// What each needs besides. There is at least one.
    pub tasks: Vec<Vec<u8>>,
}

/// Work whose tasks have all ended.
pub struct Done {
    /// What they have written.
    pub receipts: Receipts,
    /// Their rows, in order.
    pub rows: BoxStream<'static, Result<RecordBatch>>,
}

/// Has tasks [performed](perform) elsewhere.
pub trait Cluster: Debug + Send + Sync + RefUnwindSafe {
    /// Gives `monitor` the notices of the tasks.
    fn run(&self, work: Work, monitor: &Monitor) -> BoxFuture<'static, Result<Done>>;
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
