//! The runtime that requests run on.
//!
//! It is our own, so that they can be awaited from any thread: a decoding thread, or a query planner
//! inside somebody else's runtime.

use std::io;
use std::sync::Mutex;

use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt, stream};
use tokio::runtime::{Handle, Runtime};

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
