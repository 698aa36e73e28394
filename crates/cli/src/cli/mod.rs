//! The `tfarrow` command: arguments and presentation. The work is done by `tfarrow-sql`.

mod args;
mod cell;
mod cluster;
mod commands;
mod completion;
mod console;
mod grid;
mod hints;
mod reports;
mod results;
mod shell;
mod signals;
mod vertical;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, FromArgMatches};

pub use cluster::connect;

/// Runs the command and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    tfarrow_sql::quiet_contained_panics();
    let matches = args::Cli::command().get_matches_from(arguments);
    hints::enter_command(matches.subcommand_name().unwrap_or_default());
    let cli = args::Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = commands::run(cli.command);
    // Only a program whose `main` is in Rust does this when it ends.
    io::stdout().flush().ok();
    outcome.unwrap_or_else(|error| console::report(&error))
}
