//! What the processes of a cluster say to each other besides Ballista's calls.

use std::time::Duration;

/// A process that has been silent for this long is taken for dead. An executor's tasks then go to others.
pub(crate) const SILENCE: Duration = Duration::from_secs(15);

/// GET gives [`READY`] or [`IDLE`], and on a second line the scheduler's wire format.
pub(crate) const READINESS: &str = "/tfarrow";
pub(crate) const READY: &str = "ready";
pub(crate) const IDLE: &str = "no executors";

/// POST takes `ExecuteQueryParams`. The first line of the answer is the job's id.
pub(crate) const JOBS: &str = "/jobs";

/// GET succeeds while the job has a client. POST adds lines of reports, and DELETE takes them all out.
pub(crate) fn path_for(job: &str) -> String {
    format!("{JOBS}/{job}")
}

/// GET gives the job's [`Audit`](crate::audit::Audit).
pub(crate) fn audit_path_for(job: &str) -> String {
    format!("{JOBS}/{job}/audit")
}
