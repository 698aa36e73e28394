//! The runtime that requests run on.
//!
//! It is our own, so that they can be awaited from any thread: a decoding thread, or a query planner
//! inside somebody else's runtime.

use std::io;
use std::sync::Mutex;

use futures::channel::mpsc;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, SinkExt, Stream, StreamExt, stream};
use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use crate::{Error, Monitor, Result, lock};

pub(crate) fn runtime() -> Result<Handle> {
    // A forked child has none of its parent's threads, so it gets a runtime of its own.
    static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut current = lock(&RUNTIME);
    match *current {
        Some((process, runtime)) if process == std::process::id() => Ok(runtime.handle().clone()),
        _ => {
            Ok(current.insert((std::process::id(), Box::leak(Box::new(Runtime::new()?)))).1.handle().clone())
        }
    }
}

/// The items of `source`, which runs until they are no longer wanted.
pub(crate) fn iterate<T: Send + 'static, S: Stream<Item = Result<T>> + Send + 'static>(
    source: S,
    monitor: &Monitor,
) -> impl Iterator<Item = Result<T>> + Send + use<T, S> {
    let (mut sender, receiver) = mpsc::channel(1);
    let monitor = monitor.clone();
    let started = runtime().map(|runtime| {
        runtime.spawn(async move {
            let forward = source.map(|item| Ok(Some(item))).forward(sender.clone());
            let last = monitor.cancellable(forward).await.err().map(Err);
            sender.send(last).await.ok();
        })
    });
    // Only a `None` that was sent ends the items, so a task that dies is never taken for one that finished.
    let died =
        started.err().unwrap_or_else(|| Error::io(io::ErrorKind::Other, "a transfer ended unexpectedly"));
    futures::executor::block_on_stream(receiver).chain([Some(Err(died))]).map_while(|item| item)
}

/// Awaits `work` from synchronous code.
pub(crate) fn block_on<T: Send + 'static, E: Into<Error>>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
    monitor: &Monitor,
) -> Result<T> {
    iterate(stream::once(async { work.await.map_err(Into::into) }), monitor)
        .next()
        .unwrap_or(Err(Error::cancelled()))
}

/// Work that goes on by itself until this is dropped. Its outcome can be asked for any number of times.
pub(super) struct Task<T> {
    outcome: Shared<BoxFuture<'static, Result<T>>>,
    handle: AbortHandle,
    process: u32,
}

impl<T: Clone + Send + Sync + 'static> Task<T> {
    pub(super) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let task = runtime()?.spawn(work);
        let handle = task.abort_handle();
        let outcome = async { task.await.map_err(io::Error::from)? }.boxed().shared();
        Ok(Self { outcome, handle, process: std::process::id() })
    }

    pub(super) fn outcome(&self) -> impl Future<Output = Result<T>> + Send + use<T> {
        self.outcome.clone()
    }

    pub(super) fn wait(&self, monitor: &Monitor) -> Result<T> {
        self.outcome().now_or_never().unwrap_or_else(|| block_on(self.outcome(), monitor))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        // A forked child must not touch its parent's runtime.
        if self.process == std::process::id() {
            self.handle.abort();
        }
    }
}
