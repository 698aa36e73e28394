//! The one allowance for requests and bytes on their way, which all the work of a process shares.

use std::num::NonZeroU16;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::budget::Budget;
use crate::{Error, Result, lock, parse_size};

/// One connection to a cloud store gives some 90 MB/s at best, and far less for small objects.
const REQUESTS: u16 = 64;
const BYTES: u64 = 256 << 20;
const TIMEOUT_SECONDS: u16 = 60;

#[derive(Debug)]
pub(super) struct Traffic {
    process: u32,
    requests: usize,
    turns: Arc<Semaphore>,
    bytes: u64,
    held: AtomicU64,
    /// How long a connection may be silent, and how long a request may go on failing.
    pub(super) timeout: Duration,
}

/// A variable of the environment. An empty one is not set.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn count(name: &str, default: u16) -> Result<u16> {
    let Some(text) = variable(name) else { return Ok(default) };
    let count = text.trim().parse::<NonZeroU16>();
    count
        .map(u16::from)
        .map_err(|_| Error::usage(format!("{name} is a number from 1 to 65535, not {text:?}")))
}

/// How many requests may be under way at once. A wrong setting is reported by the first of them.
pub(crate) fn requests() -> usize {
    Traffic::of_process().map_or(1, |traffic| traffic.requests)
}

impl Traffic {
    pub(super) fn of_process() -> Result<Arc<Self>> {
        // What its parent had under way never ends in a forked child, so that starts afresh.
        static CURRENT: Mutex<Option<Arc<Traffic>>> = Mutex::new(None);
        let mut current = lock(&CURRENT);
        match &*current {
            Some(traffic) if traffic.process == std::process::id() => Ok(Arc::clone(traffic)),
            _ => Ok(Arc::clone(current.insert(Arc::new(Self::from_environment()?)))),
        }
    }

    fn from_environment() -> Result<Self> {
        let requests = count("TFARROW_REQUESTS", REQUESTS)?.into();
        let bytes = variable("TFARROW_REQUEST_BYTES").map_or(Ok(BYTES), |text| parse_size(&text));
        Ok(Self {
            process: std::process::id(),
            requests,
            turns: Arc::new(Semaphore::new(requests)),
            bytes: bytes.map_err(|error| Error::usage(format!("TFARROW_REQUEST_BYTES: {error}")))?,
            held: AtomicU64::new(0),
            timeout: Duration::from_secs(count("TFARROW_TIMEOUT", TIMEOUT_SECONDS)?.into()),
        })
    }

    /// Waits until a request may be sent. Turns are given in the order in which they are asked for.
    pub(super) async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.turns).acquire_owned().await.ok()
    }

    /// Whether a transfer that holds `own` bytes may hold `more` before they are needed.
    pub(super) fn has_room(&self, own: u64, more: u64, budget: Budget) -> bool {
        // Its own bytes count twice, so that one transfer always leaves room for others.
        own + self.held.load(Relaxed) + 2 * more <= self.bytes.min(budget.for_transfers())
    }

    /// Counts `bytes` as held, whether or not there is room.
    pub(super) fn hold(self: &Arc<Self>, bytes: u64) -> Held {
        self.held.fetch_add(bytes, Relaxed);
        Held { traffic: Arc::clone(self), bytes }
    }
}

/// Bytes that count against the allowance until this is dropped.
#[derive(Debug)]
pub(super) struct Held {
    traffic: Arc<Traffic>,
    bytes: u64,
}

impl Held {
    /// False for what a forked child has inherited.
    pub(super) fn is_of(&self, traffic: &Arc<Traffic>) -> bool {
        Arc::ptr_eq(&self.traffic, traffic)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.traffic.held.fetch_sub(self.bytes, Relaxed);
    }
}
