//! Standard error: progress, notices and errors.

use std::io::{self, IsTerminal, Write};
use std::sync::Once;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tfarrow_sql::{ErrorKind, Monitor, Session};

use crate::cli::args::UsageError;
use crate::cli::cell::escape;
use crate::cli::hints::followable;

/// Work that ends sooner than this shows no bar.
const QUIET_START: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
/// After a query of this length, the column cache is worth a word.
const LONG_QUERY: Duration = Duration::from_secs(3);

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Messages quote names from the data, which must not reach the terminal as control codes.
fn say(message: &str) {
    for line in followable(message).lines() {
        // With standard error closed there is nobody left to tell.
        writeln!(io::stderr(), "{}", escape(line)).ok();
    }
}

/// Runs `work` with a progress bar, unless `is_quiet`, and then gives its notices.
pub(crate) fn watch<T>(
    session: &Session,
    is_quiet: bool,
    work: impl FnOnce() -> Result<T, tfarrow_sql::Error>,
) -> anyhow::Result<T> {
    let monitor = session.monitor();
    let outcome = std::thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        if io::stderr().is_terminal() && !is_quiet {
            scope.spawn(move || {
                show_progress(monitor, |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout))
            });
        }
        work()
    });
    for notice in &monitor.take_notices() {
        say(&notice.to_string());
    }
    Ok(outcome?)
}

/// Tells a terminal, once, that the column cache would have served a query that has taken long.
pub(crate) fn hint_at_cache(session: &Session, elapsed: Duration) {
    static HINT: Once = Once::new();
    if session.monitor().take_cache_miss() && elapsed >= LONG_QUERY && io::stderr().is_terminal() {
        HINT.call_once(|| {
            say("hint: after `tfarrow cache INPUT`, queries such as this one need not read the files")
        });
    }
}

fn show_progress(monitor: &Monitor, lasts: impl Fn(Duration) -> bool) {
    if !lasts(QUIET_START) {
        return;
    }
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length();
    let mut step = None;
    loop {
        let (done, total) = monitor.progress();
        if step.replace(total) != Some(total) || done.min(total.max(1)) < bar.position().min(total) {
            bar.set_style(style(match total {
                0 => "{spinner} {decimal_bytes} read, {decimal_bytes_per_sec}",
                _ => {
                    "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left"
                }
            }));
            bar.set_length(total);
            bar.set_position(done);
            bar.reset_eta();
        }
        bar.set_position(if total == 0 { done } else { done.min(total) });
        bar.tick();
        if !lasts(REDRAW) {
            return bar.finish_and_clear();
        }
    }
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let ours = error.downcast_ref::<tfarrow_sql::Error>().filter(|error| error.position().is_none());
    ours.is_some_and(|error| error.kind() == ErrorKind::Io(io::ErrorKind::BrokenPipe))
        || error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints `error`, and returns the exit status for it.
pub(crate) fn report(error: &anyhow::Error) -> u8 {
    if is_closed_pipe(error) {
        return 0;
    }
    let ours = error.downcast_ref::<tfarrow_sql::Error>();
    // Our message already tells what its sources say.
    let depth =
        error.chain().position(|cause| cause.is::<tfarrow_sql::Error>()).map_or(usize::MAX, |ours| ours + 1);
    let causes: Vec<_> = error.chain().take(depth).map(ToString::to_string).collect();
    say(&format!("error: {}", causes.join(": ")));
    ours.and_then(|error| error.hint())
        .into_iter()
        .flat_map(str::lines)
        .for_each(|hint| say(&format!("  hint: {hint}")));
    match ours.map(|error| error.kind()) {
        Some(ErrorKind::Cancelled) => 130,
        Some(ErrorKind::Usage) => 2,
        _ if error.is::<UsageError>() => 2,
        _ => 1,
    }
}
