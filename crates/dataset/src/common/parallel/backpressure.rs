//! Holds back the jobs that run ahead of their consumer, while there is no room for what they would make.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use crate::budget::{Budget, Lease};
use crate::lock;

/// The job that the consumer has come to may always have this many items: one to take, and one in the making.
const ITEMS_OF_AWAITED_JOB: usize = 2;

/// Jobs are known by their numbers.
pub(super) struct Backpressure {
    budget: Budget,
    /// A job waits once its items take this much.
    job_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The sum of the loads.
    lease: Lease,
    /// A job that is not here has no consumer any more.
    loads: BTreeMap<usize, Load>,
}

/// A job's items that have not been taken, with the one in the making.
#[derive(Default)]
struct Load {
    items: usize,
    bytes: u64,
    is_awaited: bool,
    waiter: Option<Waiter>,
}

/// A job that waits for room. Dropping this tells it that it is no longer wanted.
struct Waiter {
    bytes: u64,
    admitted: Sender<()>,
}

impl State {
    fn change(&mut self, job: usize, change: impl FnOnce(&mut Load)) {
        let Some(load) = self.loads.get_mut(&job) else { return };
        let others = self.lease.bytes() - load.bytes;
        change(load);
        self.lease.resize(others + load.bytes);
    }
}

impl Backpressure {
    pub(super) fn new(budget: Budget, job_bytes: u64) -> Self {
        Self { budget, job_bytes, state: Mutex::default() }
    }

    pub(super) fn add(&self, job: usize) {
        lock(&self.state).loads.insert(job, Load::default());
    }

    /// The consumer has come to `job`.
    pub(super) fn expect(&self, job: usize) {
        let mut state = lock(&self.state);
        state.change(job, |load| load.is_awaited = true);
        self.admit_waiters(&mut state);
    }

    /// Waits until `job` may make an item of about `bytes`. Returns whether it is still wanted.
    pub(super) fn reserve(&self, job: usize, bytes: u64) -> bool {
        let mut state = lock(&self.state);
        let State { lease, loads } = &mut *state;
        let Some(load) = loads.get_mut(&job) else { return false };
        if self.try_admit(load, lease, bytes) {
            return true;
        }
        let (admitted, admission) = channel();
        load.waiter = Some(Waiter { bytes, admitted });
        drop(state);
        admission.recv().is_ok()
    }

    /// An item has been made, and takes `real` bytes in place of the `reserved` ones.
    pub(super) fn correct(&self, job: usize, reserved: u64, real: u64) {
        lock(&self.state).change(job, |load| load.bytes = load.bytes - reserved + real);
    }

    /// The consumer has taken an item.
    pub(super) fn release(&self, job: usize, bytes: u64) {
        let mut state = lock(&self.state);
        state.change(job, |load| (load.items, load.bytes) = (load.items - 1, load.bytes - bytes));
        self.admit_waiters(&mut state);
    }

    /// The consumer wants no more of `job`.
    pub(super) fn remove(&self, job: usize) {
        let mut state = lock(&self.state);
        state.change(job, |load| load.bytes = 0);
        state.loads.remove(&job);
        self.admit_waiters(&mut state);
    }

    /// Adds an item of `bytes` to `load`, if there is room.
    fn try_admit(&self, load: &mut Load, lease: &mut Lease, bytes: u64) -> bool {
        let is_owed = load.is_awaited && load.items < ITEMS_OF_AWAITED_JOB;
        let fits = is_owed || (load.bytes < self.job_bytes && self.budget.has_room(lease, bytes));
        if fits {
            load.items += 1;
            load.bytes += bytes;
            lease.resize(lease.bytes() + bytes);
        }
        fits
    }

    /// Gives the room to the earliest jobs, and wakes only those that get some: the consumer pays for each wake-up.
    ///
    /// Only this backpressure's consumer wakes its jobs. Until it moves, room that others have left is of no use.
    fn admit_waiters(&self, State { lease, loads }: &mut State) {
        for load in loads.values_mut() {
            let Some(waiter) = load.waiter.take() else { continue };
            if self.try_admit(load, lease, waiter.bytes) {
                waiter.admitted.send(()).ok();
            } else {
                load.waiter = Some(waiter);
            }
        }
    }
}
