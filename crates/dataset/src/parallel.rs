//! Runs jobs on several threads, and delivers what they make in the order of the jobs.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::notice::CANCEL_POLL;
use crate::{Error, Monitor, Result, lock};

/// A job, and where its items go. `None` marks their end.
type Assignment<J, T> = (J, SyncSender<Option<Result<T>>>);

/// How far work runs ahead of its consumer.
pub(crate) struct Ahead {
    pub(crate) threads: usize,
    /// A job waits once this many of its items have not been taken.
    pub(crate) buffered: usize,
}

/// For each job in turn, the items that it makes. Later jobs run ahead, within a bound.
pub(crate) struct Ordered<J, T> {
    waiting: Box<dyn Iterator<Item = J> + Send>,
    queue: Sender<Assignment<J, T>>,
    running: VecDeque<Items<T>>,
    window: usize,
    buffered: usize,
    monitor: Monitor,
}

impl<J: Send + 'static, T: Send + 'static> Ordered<J, T> {
    /// A job ends at its first error.
    pub(crate) fn new<I: Iterator<Item = Result<T>>>(
        jobs: impl Iterator<Item = J> + Send + 'static,
        Ahead { threads, buffered }: Ahead,
        monitor: &Monitor,
        run: impl Fn(J) -> I + Send + Sync + 'static,
    ) -> Self {
        let (queue, assignments) = channel::<Assignment<J, T>>();
        let shared = Arc::new((Mutex::new(assignments), run));
        for _ in 0..threads {
            let shared = Arc::clone(&shared);
            // Workers are not joined: one may be stuck in a read, and all end once nobody listens.
            thread::spawn(move || {
                let next = || lock(&shared.0).recv();
                while let Ok((job, results)) = next() {
                    deliver(shared.1(job), &results);
                }
            });
        }
        let (waiting, window) = (Box::new(jobs), 2 * threads);
        Self { waiting, queue, running: VecDeque::new(), window, buffered, monitor: monitor.clone() }
    }
}

fn deliver<T>(items: impl Iterator<Item = Result<T>>, results: &SyncSender<Option<Result<T>>>) {
    for item in items {
        let failed = item.is_err();
        if results.send(Some(item)).is_err() || failed {
            break;
        }
    }
    results.send(None).ok();
}

impl<J, T> Iterator for Ordered<J, T> {
    type Item = Items<T>;

    fn next(&mut self) -> Option<Items<T>> {
        for job in self.waiting.by_ref().take(self.window - self.running.len()) {
            let (sender, receiver) = sync_channel(self.buffered);
            self.queue.send((job, sender)).ok();
            self.running.push_back(Items { receiver: Some(receiver), monitor: self.monitor.clone() });
        }
        self.running.pop_front()
    }
}

/// The items of all `jobs`, each on a thread of its own, as they come. A job ends at its first error.
pub(crate) fn interleave<J: Send + 'static, T: Send + 'static, I: Iterator<Item = Result<T>>>(
    jobs: Vec<J>,
    monitor: &Monitor,
    run: impl Fn(J) -> I + Send + Sync + 'static,
) -> impl Iterator<Item = Result<T>> + Send + 'static {
    let ((sender, receiver), run, mut running) = (sync_channel(jobs.len()), Arc::new(run), jobs.len());
    for job in jobs {
        let (sender, run) = (sender.clone(), Arc::clone(&run));
        thread::spawn(move || deliver(run(job), &sender));
    }
    let monitor = monitor.clone();
    std::iter::from_fn(move || {
        while running > 0 {
            match receive(&receiver, &monitor) {
                None => running -= 1,
                item => return item,
            }
        }
        None
    })
}

/// `None` is the end of a job.
fn receive<T>(receiver: &Receiver<Option<Result<T>>>, monitor: &Monitor) -> Option<Result<T>> {
    loop {
        if let Err(cancelled) = monitor.check_cancelled() {
            return Some(Err(cancelled));
        }
        match receiver.recv_timeout(CANCEL_POLL) {
            Ok(item) => return item,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Some(Err(Error::query("a worker thread panicked")));
            }
        }
    }
}

/// The items of one job. Dropping this stops the job.
pub(crate) struct Items<T> {
    receiver: Option<Receiver<Option<Result<T>>>>,
    monitor: Monitor,
}

impl<T> Iterator for Items<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let receiver = self.receiver.take()?;
        let item = receive(&receiver, &self.monitor);
        self.receiver = matches!(item, Some(Ok(_))).then_some(receiver);
        item
    }
}

/// Gives each of several threads a state, and folds a share of `jobs` into it. Stops at the first error.
pub(crate) fn fold<J: Sync, S: Send>(
    jobs: &[J],
    threads: usize,
    start: impl Fn() -> S + Sync,
    step: impl Fn(&mut S, &J) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let queue = Mutex::new(jobs.iter().enumerate());
    let work = || {
        let mut state = start();
        let next = || lock(&queue).next();
        while let Some((index, job)) = next() {
            step(&mut state, job).map_err(|error| {
                lock(&queue).by_ref().for_each(drop);
                (index, error)
            })?;
        }
        Ok(state)
    };
    let mut outcomes: Vec<Result<S, (usize, Error)>> = thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(jobs.len())).map(|_| scope.spawn(work)).collect();
        let own = work();
        let joined =
            others.into_iter().map(|other| other.join().unwrap_or_else(|p| std::panic::resume_unwind(p)));
        joined.chain([own]).collect()
    });
    // The earliest job's error is the one that a single thread would have met.
    outcomes.sort_by_key(|outcome| outcome.as_ref().err().map(|(index, _)| *index));
    outcomes.into_iter().map(|outcome| outcome.map_err(|(_, error)| error)).collect()
}

/// `job` for each of `jobs`, on several threads, with the results in order.
pub(crate) fn map<J: Sync, T: Send>(
    jobs: &[J],
    threads: usize,
    job: impl Fn(&J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let numbered: Vec<_> = jobs.iter().enumerate().collect();
    let shares = fold(&numbered, threads, Vec::new, |done, &(index, input)| {
        done.push((index, job(input)?));
        Ok(())
    })?;
    let mut done: Vec<_> = shares.into_iter().flatten().collect();
    done.sort_unstable_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// How many threads work uses unless it is told.
pub fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// How many of `threads` go to a file of `size` bytes among files of `total`. A pipe has no size, and gets all.
pub fn thread_share(threads: usize, size: u64, total: u64) -> usize {
    let share = if total == 0 { 1.0 } else { size as f64 / total as f64 };
    ((threads as f64 * share).round() as usize).max(1)
}
