//! Keeps a message from suggesting an option that cannot be given where the user is.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::{Command, CommandFactory};
use tfarrow_sql::hints::{Flag, in_shell, reword_flags};

use crate::cli::args::Cli;

static RUNNING_COMMAND: OnceLock<String> = OnceLock::new();
static IS_IN_SHELL: AtomicBool = AtomicBool::new(false);

pub(crate) fn enter_command(name: &str) {
    RUNNING_COMMAND.get_or_init(|| name.to_owned());
}

pub(crate) fn enter_shell() {
    IS_IN_SHELL.store(true, Relaxed);
}

fn takes(command: &Command, flags: &[Flag]) -> bool {
    flags.iter().all(|flag| command.get_arguments().any(|option| option.get_long() == Some(&flag.name)))
}

/// Before options that the running command lacks, names a command that has them.
pub(crate) fn followable(message: &str) -> String {
    let is_in_shell = IS_IN_SHELL.load(Relaxed);
    let message = if is_in_shell { in_shell(message) } else { message.to_owned() };
    reword_flags(&message, |code, flags| {
        let mut program = Cli::command();
        program.build();
        let running = program.find_subcommand(RUNNING_COMMAND.get()?)?;
        if !is_in_shell && takes(running, flags) {
            return None;
        }
        let likeliest = [running, program.find_subcommand("convert")?];
        let other =
            likeliest.into_iter().chain(program.get_subcommands()).find(|command| takes(command, flags))?;
        Some(format!("tfarrow {} {code}", other.get_name()))
    })
}
