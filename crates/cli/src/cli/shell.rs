//! The interactive SQL shell.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tfarrow_sql::Session;

use crate::cli::args::Destination;
use crate::cli::completion::{SqlHelper, Word};
use crate::cli::results::run_statement;
use crate::cli::{console, hints};

const HELP: &str = "\
End a statement with ; and name files in single quotes: SELECT * FROM 'data/' LIMIT 5;
.tables lists the tables, .schema NAME or .schema 'data/' the columns, and .help says this.
Tab completes names and paths. Ctrl-C cancels. Ctrl-D or \\q leaves.";

fn history_path() -> Option<PathBuf> {
    match std::env::var_os("TFARROW_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".tfarrow_history")),
    }
}

pub(crate) fn run(session: &Session, destination: &Destination) -> Result<()> {
    hints::enter_shell();
    let config = Config::builder()
        .auto_add_history(true)
        .max_history_size(1000)?
        .completion_type(CompletionType::List);
    let mut editor = Editor::<_, FileHistory>::with_config(config.build())?;
    editor.set_helper(Some(SqlHelper::new(session)));
    let history = history_path();
    // The shell is as useful without a history, so a home folder that cannot be written is no error.
    history.as_ref().map(|path| editor.load_history(path));
    writeln!(io::stderr(), "tfarrow {}\n{HELP}", env!("CARGO_PKG_VERSION"))?;
    loop {
        let text = match editor.readline("tfarrow> ") {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        history.as_ref().map(|path| editor.append_history(path));
        let sql = match Word::parse(&text) {
            Some(Word::Quit) => return Ok(()),
            Some(word @ (Word::Help | Word::Unknown)) => {
                let complaint =
                    if matches!(word, Word::Unknown) { "The shell has no such command.\n" } else { "" };
                writeln!(io::stderr(), "{complaint}{HELP}")?;
                continue;
            }
            Some(Word::Sql(sql)) => sql,
            None => text,
        };
        let run = || {
            session
                .parse(&sql)?
                .iter()
                .try_for_each(|statement| run_statement(session, statement, destination))
        };
        if let Err(error) = run() {
            console::report(&error);
        }
        session.monitor().cancel_flag().store(false, Ordering::Relaxed);
    }
}
