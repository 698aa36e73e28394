//! Sends the rows of files or of a statement to their destination: a table on the terminal, or an output.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use anyhow::Result;
use tfarrow_sql::{Input, Selection, Session, Statement};

use crate::cli::args::{Destination, Inputs};
use crate::cli::console::{hint_at_cache, watch};
use crate::cli::{grid, vertical};

pub(crate) fn send_rows(
    session: &Session,
    inputs: &Inputs,
    selection: &Selection,
    destination: &Destination,
) -> Result<()> {
    watch(session, destination.prints_while_working(), || match destination {
        Destination::Terminal => {
            let has_count = Input::from(&inputs.paths).select(selection)?.properties().has_row_count;
            session.read(&inputs.paths, selection, |batches| grid::collect(batches, has_count))
        }
        Destination::Vertical => session.read(&inputs.paths, selection, vertical::collect),
        Destination::Output(output) => {
            session.convert(&inputs.paths, selection, output).map(|_| String::new())
        }
    })
    .and_then(|rest| Ok(io::stdout().write_all(rest.as_bytes())?))
}

pub(crate) fn run_statement(
    session: &Session,
    statement: &Statement,
    destination: &Destination,
) -> Result<()> {
    let started = Instant::now();
    let rest = watch(session, destination.prints_while_working(), || match destination {
        _ if !statement.returns_rows() => session
            .execute(statement, |mut batches| batches.try_for_each(|batch| batch.map(drop)))
            .map(|()| String::new()),
        Destination::Vertical => session.execute(statement, vertical::collect),
        Destination::Terminal => session.execute(statement, |batches| grid::collect(batches, false)),
        Destination::Output(output) => session.export(statement, output).map(|_| String::new()),
    })?;
    let elapsed = started.elapsed();
    io::stdout().write_all(rest.as_bytes())?;
    hint_at_cache(session, elapsed);
    Ok(())
}

impl Destination {
    /// Whether rows reach the terminal as they come, where a progress bar would tear them.
    fn prints_while_working(&self) -> bool {
        matches!(self, Self::Output(output) if output.path.as_os_str() == "-") && io::stdout().is_terminal()
    }
}
