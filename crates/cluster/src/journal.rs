//! What a scheduler or an executor says on standard error: our notes, and Ballista's warnings.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};
use tfarrow_dataset::tasks;

use crate::wording;

struct Journal;

pub(crate) fn open() {
    log::set_logger(&Journal).map(|()| log::set_max_level(LevelFilter::Info)).ok();
    // Ballista survives the panic of a thread, so that is one more of its warnings.
    std::panic::set_hook(Box::new(|panic| log::warn!("a thread has {panic}")));
}

impl Log for Journal {
    fn enabled(&self, entry: &Metadata<'_>) -> bool {
        entry.level() <= Level::Warn || entry.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, entry: &Record<'_>) {
        if self.enabled(entry.metadata()) {
            let text = entry.args().to_string();
            let text = match tasks::find_error(&text) {
                Some(error) => format!("a task has failed: {error}"),
                None => wording::plain(&text),
            };
            let label = if entry.level() <= Level::Warn { "warning" } else { "note" };
            // Errors quote names from the data, which must not reach a terminal as control codes.
            writeln!(io::stderr(), "{label}: {}", text.trim().replace(char::is_control, " ")).ok();
        }
    }

    fn flush(&self) {}
}
