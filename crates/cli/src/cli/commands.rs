//! What each command does with its arguments.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use serde::Serialize;
use tfarrow_sql::{CheckOptions, CompareOptions, Input, Inputs, Session, Statement};

use crate::cli::args::{self, Cli, Command, Destination, FormatName, Reading, UsageError};
use crate::cli::console::{self, watch};
use crate::cli::results::{run_statement, send_rows};
use crate::cli::{cluster, reports, shell, signals};

const HEAD_ROWS: u64 = 10;

/// Returns the exit status.
pub(crate) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Sql(args) => sql(args)?,
        Command::Convert(args) => {
            let destination = args.writing.destination(Some(args.output))?;
            if matches!(destination, Destination::Terminal) && args.writing.format != Some(FormatName::Table)
            {
                return Err(UsageError("standard output has no extension, so it needs --format").into());
            }
            let session = start_on(args.cluster.as_deref(), &args.reading)?;
            send_rows(
                &session,
                &args.inputs,
                &args.choosing.selection(&args.reading, args.writing.seed),
                &destination,
            )?;
        }
        Command::Head(args) => {
            let destination = match args.writing.destination(None)? {
                Destination::Terminal if args.vertical => Destination::Vertical,
                other => other,
            };
            let mut selection = args.choosing.selection(&args.reading, args.writing.seed);
            if !Input::from(&args.inputs.paths).select(&selection)?.properties().has_row_count {
                selection.limit = Some(HEAD_ROWS);
            }
            send_rows(&start(&args.reading)?, &args.inputs, &selection, &destination)?;
        }
        Command::Schema(args) => schema(&args)?,
        Command::Inspect(args) => {
            let session = start(&args.reading)?;
            let page = args.html.as_deref().map(|path| (path, args.overwrite));
            let input =
                Input::from(&args.inputs.paths).select(&args.choosing.selection(&args.reading, args.seed))?;
            let report = watch(&session, false, || session.inspect(input, page))?;
            print(&report, args.json, reports::inspection)?;
        }
        Command::Compare(args) => return compare(args),
        Command::Check(args) => return check(&args),
        Command::Index(args) => {
            let session = start(&args.reading)?;
            watch(&session, false, || {
                session.index(&args.inputs.paths, args.output.as_deref(), args.overwrite)
            })?;
        }
        Command::Cache(args) => cache(&args)?,
        Command::Scheduler(args) => cluster::scheduler(args)?,
        Command::Executor(args) => cluster::executor(args)?,
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tfarrow", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(0)
}

fn start(reading: &Reading) -> Result<Session> {
    start_on(None, reading)
}

fn start_on(scheduler: Option<&str>, reading: &Reading) -> Result<Session> {
    let mut options = reading.options()?;
    scheduler.into_iter().try_for_each(|address| cluster::connect(address, &mut options))?;
    let session = Session::new(options);
    signals::cancel_on_signals(session.monitor())?;
    Ok(session)
}

fn sql(args: args::Sql) -> Result<()> {
    let text = match (args.query, &args.file) {
        (Some(query), _) => Some(query),
        (None, Some(file)) => Some(read_text(file)?),
        (None, None) if !io::stdin().is_terminal() => Some(read_text(Path::new("-"))?),
        (None, None) if args.output.is_some() => return Err(UsageError("-o needs a query").into()),
        (None, None) => None,
    };
    let has_output = args.output.is_some();
    let last_destination = args.writing.destination(args.output)?;
    let session = start_on(args.cluster.as_deref(), &args.reading)?;
    if let Some(file) = args.file {
        session.protect(&Inputs::below(file, session.monitor())?);
    }
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for (name, path) in &args.tables {
        tables.entry(name).or_default().push(path);
    }
    watch(&session, false, || tables.iter().try_for_each(|(name, paths)| session.register(name, paths)))?;
    let Some(text) = text else { return shell::run(&session, &last_destination) };

    let statements = session.parse_with(&text, &args.params)?;
    ensure!(!statements.is_empty(), UsageError("there is no statement to run"));
    let last_result = statements.iter().rposition(Statement::returns_rows);
    ensure!(last_result.is_some() || !has_output, UsageError("-o needs a statement that has a result"));
    for (index, statement) in statements.iter().enumerate() {
        let is_for_output = !has_output || Some(index) == last_result;
        run_statement(
            &session,
            statement,
            if is_for_output { &last_destination } else { &Destination::Terminal },
        )?;
    }
    Ok(())
}

/// Text in UTF-8, or in whatever its byte order mark says.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = if path.as_os_str() == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.with_context(|| path.display().to_string())?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{}: this is not {} text; save it as UTF-8", path.display(), encoding.name());
    Ok(text.into_owned())
}

/// Prints `report` as JSON, or as `as_text` has it.
fn print<T: Serialize>(
    report: &T,
    as_json: bool,
    as_text: impl FnOnce(&mut Vec<u8>, &T) -> io::Result<()>,
) -> Result<()> {
    let mut text = Vec::new();
    if as_json {
        writeln!(text, "{}", serde_json::to_string_pretty(report)?)?
    } else {
        as_text(&mut text, report)?
    }
    Ok(io::stdout().write_all(&text)?)
}

/// A verdict stands even if nobody reads the report to its end.
fn verdict(printed: Result<()>, has_failed: bool) -> Result<u8> {
    printed.or_else(|error| if console::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(has_failed.into())
}

fn schema(args: &args::Schema) -> Result<()> {
    let session = start(&args.reading)?;
    let inputs = Input::from(&args.inputs.paths).select(&args.reading.selection())?;
    if args.tensorflow {
        let module = watch(&session, false, || session.describe_for_tensorflow(inputs))?;
        return Ok(io::stdout().write_all(module.as_bytes())?);
    }
    let description = watch(&session, false, || {
        let description =
            if args.rules { session.describe_with_rules(inputs) } else { session.describe(inputs) }?;
        if args.json {
            description.warn_of_null_columns(session.monitor());
        }
        Ok(description)
    })?;
    print(&description, args.json, |out, description| {
        reports::schema(out, description, io::stdout().is_terminal())
    })
}

fn cache(args: &args::Cache) -> Result<()> {
    let session = start(&args.reading)?;
    if args.list {
        let list =
            || if args.paths.is_empty() { session.list_cache() } else { session.list_cache_of(&args.paths) };
        let entries = watch(&session, false, list)?;
        return print(&entries, args.json, |out, entries| reports::cached_files(out, entries));
    }
    if args.clear {
        let clear = || {
            if args.paths.is_empty() { session.clear_cache() } else { session.clear_cache_of(&args.paths) }
        };
        let removed = watch(&session, false, clear)?;
        return print(&serde_json::json!({ "removed": removed }), args.json, |out, _| {
            writeln!(out, "removed {} from the cache", reports::counted_entries(removed))
        });
    }
    let report = watch(&session, false, || session.cache(&args.paths, args.columns.as_deref()))?;
    print(&report, args.json, reports::cache)
}

fn compare(args: args::Compare) -> Result<u8> {
    let session = start(&args.reading)?;
    let mut selection = args.choosing.selection(&args.reading, args.seed);
    let mut options = CompareOptions::default();
    // A column that only one side has is a finding, so the comparison resolves these names itself.
    options.columns = selection.columns.take();
    options.exclude = std::mem::take(&mut selection.exclude);
    options.key = args.key;
    options.max_drift = args.max_drift;
    options.html = args.html;
    options.overwrite = args.overwrite;
    let a = Input::from([args.a]).select(&selection)?;
    let Some(b) = args.b else {
        let report = watch(&session, false, || session.duplicates(a, &options))?;
        return verdict(
            print(&report, args.json, |out, report| reports::compared_table(out, "A", &report.a)),
            false,
        );
    };
    let b = Input::from([b]).select(&selection)?;
    let report = watch(&session, false, || session.compare(a, b, &options))?;
    verdict(print(&report, args.json, reports::comparison), !report.exceeded.is_empty())
}

fn check(args: &args::Check) -> Result<u8> {
    ensure!(
        args.reading.selection().unnest.is_empty(),
        UsageError(
            "check takes the rows as they are stored; `tfarrow convert --unnest` writes the items as a table to check"
        )
    );
    let session = start(&args.reading)?;
    let mut options = CheckOptions::default();
    options.images = args.images;
    options.salvage.clone_from(&args.salvage);
    let report = watch(&session, false, || session.check_with(&args.inputs.paths, &options))?;
    let printed =
        print(&report, args.json, |out, report| reports::check(out, report, args.salvage.is_some()));
    verdict(printed, !report.findings.is_empty())
}
