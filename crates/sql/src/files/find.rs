//! Turns files, folders, globs, `name@N`, URLs and `-` into a list of files.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tfarrow_bridge::{Format, RecordKind};

use super::pattern::Glob;
use super::pipe::Pipe;
use super::shards::{self, ShardSpec};
use super::{InputFile, Place, Source, read_ahead};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted, lock, parallel};

/// What lies beside shards without being one.
const SIDECAR_EXTENSIONS: &[&str] = &[
    "cfg",
    "crc",
    "csv",
    "idx",
    "index",
    "ini",
    "ipynb",
    "json",
    "jsonl",
    "lock",
    "log",
    "md",
    "md5",
    "ndjson",
    "pb",
    "pbtxt",
    "proto",
    "py",
    "sh",
    "sha256",
    "spec",
    "textproto",
    "tfindex",
    "toml",
    "tsv",
    "txt",
    "txtpb",
    "yaml",
    "yml",
];
const SIDECAR_NAMES: &[&str] =
    &["LICENSE", "LICENCE", "NOTICE", "README", "MD5SUMS", "SHA256SUMS", "Thumbs.db"];
/// How many passed-over files are opened to see whether they hold records. A `.git` folder can be huge.
const SIDECARS_OPENED: usize = 256;
/// How many files are asked about at once. The time goes into waiting, not computing.
const REQUESTS: usize = 16;

/// The files of some inputs, in path order.
#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub(crate) files: Vec<Arc<InputFile>>,
    /// `None` for TFRecord.
    pub(crate) format: Option<Format>,
    /// The folder that all the inputs are in. Only folders below it can be partitions.
    pub(crate) root: PathBuf,
    pub(crate) missing: Vec<Missing>,
}

/// The shards that one series lacks.
#[derive(Debug, Clone)]
pub(crate) struct Missing {
    pub(crate) names: Vec<PathBuf>,
    /// Whether the user asked for them, with `name@N`.
    pub(crate) is_required: bool,
}

impl Found {
    pub(crate) fn refuse_other_format(&self) -> Result<()> {
        let Some((format, file)) = self.format.zip(self.files.first()) else { return Ok(()) };
        let message = format!("this is a {} file, not a TFRecord file", format.extension());
        Err(Error::new(ErrorKind::Data, message).in_file(file.name()))
    }

    /// Whether all the files have the names of event files.
    pub(crate) fn are_logs(&self, monitor: &Monitor) -> bool {
        self.files.iter().all(|file| is_log(file, monitor))
    }

    /// A missing shard is an error if it was asked for, and otherwise a warning.
    pub(crate) fn report_missing(&self, monitor: &Monitor) -> Result<()> {
        for Missing { names, is_required } in &self.missing {
            let others = match names.len() as u64 - 1 {
                0 => String::new(),
                more => format!(", with {} of its series", counted(more, "other")),
            };
            let error = Error::io(io::ErrorKind::NotFound, format!("this shard is missing{others}"));
            let error = error.in_file(names[0].display());
            if *is_required {
                return Err(error);
            }
            monitor.warn(error.to_string());
        }
        Ok(())
    }
}

/// Remembers the pipes that it has opened, since none can be opened twice.
#[derive(Debug, Default)]
pub(crate) struct Finder {
    pipes: Mutex<HashMap<PathBuf, Arc<Pipe>>>,
}

/// What one input names.
struct Listing {
    root: PathBuf,
    files: Vec<InputFile>,
    format: Option<Format>,
    missing: Vec<Missing>,
}

impl Finder {
    pub(crate) fn find(&self, inputs: &[PathBuf], options: &ReadOptions, monitor: &Monitor) -> Result<Found> {
        let listings = inputs.iter().map(|input| self.list(input, options, monitor));
        let mut listings = listings.collect::<Result<Vec<_>>>()?.into_iter();
        let mut all = listings.next().ok_or_else(|| Error::usage("no input was given"))?;
        for other in listings {
            if let (true, Some(a), Some(b)) =
                (other.format != all.format, all.files.first(), other.files.first())
            {
                let message = format!("{} and {} are in different formats", a.name(), b.name());
                return Err(
                    Error::usage(message).with_hint("`tfarrow sql` can combine them, with UNION ALL BY NAME")
                );
            }
            all.root = all.root.iter().zip(&other.root).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
            all.files.extend(other.files);
            all.missing.extend(other.missing);
        }
        all.files.sort_by(|a, b| a.path.cmp(&b.path));
        if inputs.len() > 1 {
            drop_repeats(&mut all.files, monitor);
        }
        all.missing.retain(|missing| !missing.names.is_empty());
        let files = all.files.into_iter().map(Arc::new).collect();
        Ok(Found { files, format: all.format, root: all.root, missing: all.missing })
    }

    fn list(&self, input: &Path, options: &ReadOptions, monitor: &Monitor) -> Result<Listing> {
        if crate::feed::is_feed(input) {
            let error = Error::usage("this command is for files, not for a cache");
            return Err(error.with_hint("`sql`, `convert`, `head` and `schema` read a cache"));
        }
        let place = Place::parse(input, options.anonymous)?;
        let named = |files: Vec<InputFile>, missing| {
            let format =
                files.first().and_then(|file| table_format(file).filter(|_| !file.holds_records(monitor)));
            Listing { root: place.parent().shown(), files, format, missing }
        };
        if let Some(file) =
            self.pipe(&place, monitor)?.map_or_else(|| place.file(monitor), |pipe| Ok(Some(pipe)))?
        {
            return Ok(named(vec![file], Vec::new()));
        }
        let is_local = place.store.is_none();
        if let Some(series) = ShardSpec::parse(&place.path).filter(|_| !(is_local && place.path.exists())) {
            let shards: Vec<_> = (0..series.count)
                .map(|number| place.with_path(place.path.with_file_name(series.name(number))))
                .collect();
            let files = parallel::map(&shards, REQUESTS, |shard| shard.file(monitor))?;
            let absent = shards.iter().zip(&files).filter(|(_, file)| file.is_none());
            let missing =
                Missing { names: absent.map(|(shard, _)| shard.shown()).collect(), is_required: true };
            return Ok(named(files.into_iter().flatten().collect(), vec![missing]));
        }
        let glob = Glob::parse(&place.path, is_local).map_err(|error| place.fault(error))?;
        let folder = glob.as_ref().map_or(place.clone(), |glob| place.with_path(&glob.root));
        let selects = |relative: &Path| glob.as_ref().is_none_or(|glob| glob.selects(relative));
        let mut files =
            folder.files_below(&|path| glob.as_ref().is_none_or(|glob| glob.admits(path)), monitor)?;
        files.retain(|file| selects(&file.relative));
        files.sort_by(|a, b| a.path.cmp(&b.path));

        let (logs, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| is_log(file, monitor));
        let wants_logs = options.record == RecordKind::Event;
        let (files, format) = match logs.first() {
            None if wants_logs && glob.is_none() => (logs, None),
            None => pass_over_sidecars(others, glob.is_some(), monitor)?,
            Some(_) if wants_logs || !has_shards(&others, monitor)? => (logs, None),
            Some(first) => {
                let count = counted(logs.len() as u64, "event file");
                monitor.note(format!(
                    "passed over {count}, such as {}; `--record event` reads those",
                    first.name()
                ));
                pass_over_sidecars(others, glob.is_some(), monitor)?
            }
        };
        if files.is_empty() {
            let message = match glob {
                None if wants_logs && is_local && place.path.is_dir() => {
                    "the folder has no file named *tfevents*"
                }
                Some(_) => "no file matches",
                None if is_local && place.path.is_dir() => "the folder has no data files",
                None => "no such file or folder",
            };
            return Err(place.fault(Error::io(io::ErrorKind::NotFound, message)));
        }
        let (root, gaps) = (folder.shown(), shards::gaps(files.iter().map(|file| file.relative.as_path())));
        // A glob may pick some shards on purpose. One that it would have matched is missing.
        let missing = gaps.into_iter().map(|names| Missing {
            names: names.iter().filter(|name| selects(name)).map(|name| root.join(name)).collect(),
            is_required: false,
        });
        Ok(Listing { missing: missing.collect(), root, files, format })
    }

    fn pipe(&self, place: &Place, monitor: &Monitor) -> Result<Option<InputFile>> {
        let is_stdin = place.path == Path::new("-");
        let is_special = || place.path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        if place.store.is_some() || !(is_stdin || is_special()) {
            return Ok(None);
        }
        let mut pipes = lock(&self.pipes);
        if !pipes.contains_key(&place.path) {
            // On a thread of its own, a read that waits for ever can still be cancelled.
            let source = match is_stdin {
                true => read_ahead(io::stdin(), monitor),
                false => read_ahead(File::open(&place.path).map_err(|error| place.fault(error))?, monitor),
            };
            pipes.insert(place.path.clone(), Pipe::new(source)?);
        }
        let path = if is_stdin { "stdin".into() } else { place.path.clone() };
        let relative = path.file_name().unwrap_or_default().into();
        Ok(Some(InputFile { path, relative, size: 0, source: Source::Pipe(Arc::clone(&pipes[&place.path])) }))
    }
}

/// Overlapping inputs would otherwise count rows twice.
fn drop_repeats(files: &mut Vec<InputFile>, monitor: &Monitor) {
    let mut seen = HashSet::new();
    let mut repeats = Vec::new();
    files.retain(|file| {
        let identity = match &file.source {
            Source::Remote(store, _) => store.identify(&file.path),
            _ => file.location().to_owned(),
        };
        seen.insert(identity) || {
            repeats.push(file.path.clone());
            false
        }
    });
    if let Some(first) = repeats.first() {
        let count = counted(repeats.len() as u64, "file");
        monitor
            .note(format!("the inputs name {count} again, such as {}; each is read once", first.display()));
    }
}

pub(crate) fn is_hidden(relative: &Path) -> bool {
    relative.iter().any(|part| matches!(part.as_encoded_bytes().first(), Some(b'.' | b'_')))
}

fn extension(file: &InputFile) -> String {
    file.path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn is_sidecar(file: &InputFile) -> bool {
    is_hidden(&file.relative)
        || SIDECAR_EXTENSIONS.contains(&extension(file).as_str())
        || SIDECAR_NAMES.iter().any(|name| file.relative.ends_with(name))
}

/// TensorBoard goes by the name. What has been made from a log, such as its index, has that name too.
fn is_log(file: &InputFile, monitor: &Monitor) -> bool {
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let has_other_extension =
        || SIDECAR_EXTENSIONS.contains(&extension(file).as_str()) || table_format(file).is_some();
    name.contains("tfevents")
        && !(name.starts_with('.') || name.ends_with(".profile-empty"))
        && (!has_other_extension() || file.holds_records(monitor))
}

/// Whether there are TFRecord files among these. Beside logs there are usually only checkpoints and the like.
fn has_shards(files: &[InputFile], monitor: &Monitor) -> Result<bool> {
    let is_candidate = |file: &&InputFile| !is_sidecar(file) && extension(file) != "profile-empty";
    let candidates: Vec<_> = files.iter().filter(is_candidate).collect();
    let spread: Vec<_> =
        candidates.iter().step_by(candidates.len().div_ceil(SIDECARS_OPENED).max(1)).collect();
    Ok(parallel::map(&spread, REQUESTS, |file| Ok(file.holds_records(monitor)))?.contains(&true))
}

fn table_format(file: &InputFile) -> Option<Format> {
    let format =
        if extension(file) == "tsv" { Some(Format::Csv) } else { Format::from_extension(&extension(file)) };
    format.filter(|format| !file.is_pipe() && *format != Format::TfRecord)
}

/// Picks the data files out of a folder or a glob's matches, and says which format they are in.
fn pass_over_sidecars(
    files: Vec<InputFile>,
    is_glob: bool,
    monitor: &Monitor,
) -> Result<(Vec<InputFile>, Option<Format>)> {
    let (mut sidecars, mut data): (Vec<_>, Vec<_>) = files.into_iter().partition(is_sidecar);
    if data.is_empty() {
        // CSV and JSON are sidecars only where there is something else, and `*.txt` means what it says.
        let is_table = |file: &InputFile| !is_hidden(&file.relative) && table_format(file).is_some();
        let takes_all = is_glob && !sidecars.iter().any(is_table);
        (data, sidecars) = sidecars.into_iter().partition(|file| takes_all || is_table(file));
    }
    let suspects: Vec<_> =
        sidecars.iter().filter(|file| file.size >= 16 && extension(file) != "crc").collect();
    let suspects = &suspects[..suspects.len().min(SIDECARS_OPENED)];
    let holding = parallel::map(suspects, REQUESTS, |file| Ok(file.holds_records(monitor).then_some(*file)))?;
    for file in holding.into_iter().flatten() {
        monitor.note(format!(
            "{} holds records, but is passed over for its name; name it to read it",
            file.name()
        ));
    }

    let Some(formats) = data.iter().map(table_format).collect::<Option<Vec<_>>>() else {
        return Ok((data, None));
    };
    match formats.iter().position(|format| *format != formats[0]) {
        _ if data.first().is_none_or(|file| file.holds_records(monitor)) => Ok((data, None)),
        None => Ok((data, Some(formats[0]))),
        Some(other) => Err(Error::query(format!(
            "{} and {} are in different formats",
            data[0].name(),
            data[other].name()
        ))
        .with_hint("pick one format with a glob")),
    }
}
