//! Where the scheduler keeps the reports of a job's tasks for its client.
//!
//! Ballista has no place for what a task has to say besides its rows. An executor posts before its
//! task counts as done, so a job that has succeeded has all its reports here, even of executors that are gone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::post;

use crate::{MAX_MESSAGE_BYTES, lock};

/// For the reports that no client comes for. No job runs this long.
const REPORTS_LAST: Duration = Duration::from_hours(30 * 24);

/// For each job, when its first report came, and all of them, one to a line.
type Reports = Arc<Mutex<HashMap<String, (Instant, String)>>>;

pub(crate) fn path_for(job: &str) -> String {
    format!("/reports/{job}")
}

/// POST adds lines, and DELETE takes them all out.
pub(crate) fn routes() -> Router {
    Router::new()
        .route(&path_for("{job}"), post(add).delete(take))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES as usize))
        .with_state(Reports::default())
}

async fn add(State(reports): State<Reports>, Path(job): Path<String>, lines: String) {
    let mut reports = lock(&reports);
    reports.retain(|_, (since, _)| since.elapsed() < REPORTS_LAST);
    reports.entry(job).or_insert_with(|| (Instant::now(), String::new())).1.push_str(&lines);
}

async fn take(State(reports): State<Reports>, Path(job): Path<String>) -> String {
    lock(&reports).remove(&job).map(|(_, lines)| lines).unwrap_or_default()
}
