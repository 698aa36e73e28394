//! Tells the data files of a folder, or among a glob's matches, from what lies beside them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tfarrow_bridge::{Declarations, Format, Inference, Likeness};
use tfarrow_core::{DEFAULT_MAX_RECORD_SIZE, Damage, TEXT_FILE, container};

use super::media::{self, MediaKind};
use crate::cache::Cache;
use crate::store::names::{Name, ShardNames, is_dotted, is_hidden, is_named_like_log, starts_with};
use crate::store::{InputFile, Pass, lookers, requests};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted, parallel};

/// How many hidden files, or files beside event logs, are opened to see whether they hold records.
/// A `.git` folder can be huge.
const OPENED_ON_SUSPICION: usize = 256;
/// In a bucket, how many files are opened of each extension that stands for something other than records.
const REQUESTS_PER_EXTENSION: usize = 16;
/// How many files are opened before any is known to hold records. Each further round opens twice as many.
const FIRST_ROUND: usize = 16;

/// What a file starts with.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Start {
    Record,
    /// No bytes, or none once it is decompressed.
    Nothing,
    Text,
    /// An error page, a damaged record, or anything else.
    Unknown,
    /// The file cannot be opened, or its compression is broken.
    Unreadable,
}

/// `otherwise` for a file that cannot be read. A request that has failed says nothing of what a file holds.
fn if_unreadable<T>(error: impl Into<Error>, file: &InputFile, otherwise: T) -> Result<T> {
    let error = error.into();
    if error.may_pass() || error.kind() == ErrorKind::Cancelled {
        Err(error.in_file(file.name()))
    } else {
        Ok(otherwise)
    }
}

impl InputFile {
    fn start(&self, monitor: &Monitor) -> Result<Start> {
        if self.size == 0 && !self.is_pipe() {
            return Ok(Start::Nothing);
        }
        let bytes = match self.decompress(Pass::Preview, monitor) {
            Ok(bytes) => bytes,
            Err(error) => return if_unreadable(error, self, Start::Unreadable),
        };
        // With a limit of nothing, a sound header is refused before any payload is fetched.
        let mut records = container::open(bytes, container::Format::TfRecord, 0);
        if records.format() != container::Format::TfRecord {
            return Ok(Start::Record);
        }
        Ok(match records.next_record() {
            Ok(Some(_)) => Start::Record,
            Ok(None) => Start::Nothing,
            Err(tfarrow_core::Error::Damaged { damage, .. }) => match damage {
                Damage::TooLarge { .. } => Start::Record,
                Damage::NotTfRecord(Some(TEXT_FILE)) => Start::Text,
                Damage::Truncated { .. } if self.is_short_text(monitor) => Start::Text,
                Damage::Compression(_) => Start::Unreadable,
                _ => Start::Unknown,
            },
            Err(error) => if_unreadable(error, self, Start::Unreadable)?,
        })
    }

    /// For a file that is shorter than a record's header, of which the reader says only that it is cut.
    fn is_short_text(&self, monitor: &Monitor) -> bool {
        let text =
            self.decompress(Pass::Preview, monitor).ok().and_then(|bytes| io::read_to_string(bytes).ok());
        text.is_some_and(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()))
    }

    /// Whether the file starts with a record's header. One that cannot be read does not.
    pub(super) fn holds_records(&self, monitor: &Monitor) -> Result<bool> {
        Ok(self.start(monitor)? == Start::Record)
    }

    /// Whether its first record has features, as the statistics and specs that are stored as records do not.
    fn holds_examples(&self, monitor: &Monitor) -> Result<bool> {
        let has_features =
            |payload| matches!(Inference::default().observe(payload), Likeness::Like | Likeness::Ranking);
        let mut records = match self.decompress(Pass::Preview, monitor) {
            Ok(bytes) => container::open(bytes, self.named_format(), DEFAULT_MAX_RECORD_SIZE),
            Err(error) => return if_unreadable(error, self, false),
        };
        match records.next_record() {
            Ok(first) => Ok(first.is_some_and(|first| has_features(first.payload))),
            Err(error) => if_unreadable(error, self, false),
        }
    }

    /// The format of a file that the user has named. `None` for records.
    pub(super) fn format(&self, monitor: &Monitor) -> Result<Option<Format>> {
        match Name::of(&self.path).table_format() {
            Some(format) if !self.is_pipe() && !self.holds_records(monitor)? => Ok(Some(format)),
            _ => Ok(None),
        }
    }

    /// What has been made from a log, such as its index, has the log's name too.
    pub(super) fn is_log(&self, monitor: &Monitor) -> Result<bool> {
        Ok(is_named_like_log(&self.path)
            && (!Name::of(&self.path).has_other_extension() || self.holds_records(monitor)?))
    }
}

/// The files that are read.
#[derive(Default)]
pub(super) struct Chosen {
    pub(super) files: Vec<InputFile>,
    /// `None` for records.
    pub(super) format: Option<Format>,
    /// If the files are pictures or sounds.
    pub(super) media: Option<MediaKind>,
    pub(super) names: ShardNames,
    pub(super) are_logs: bool,
    /// The files that hold no data, for a note.
    pub(super) passed_over: Vec<InputFile>,
}

/// What the user has asked for.
#[derive(Clone, Copy)]
pub(super) struct Wish<'a> {
    pub(super) is_glob: bool,
    pub(super) wants_logs: bool,
    pub(super) options: &'a ReadOptions,
}

pub(super) fn choose(files: Vec<InputFile>, wish: Wish<'_>, monitor: &Monitor) -> Result<Chosen> {
    // A run whose folder starts with `_` is a run, as in TensorBoard.
    let mut logs = Vec::new();
    let mut others = Vec::new();
    for file in files {
        let is_log = !is_dotted(&file.relative) && file.is_log(monitor)?;
        if is_log { &mut logs } else { &mut others }.push(file);
    }
    let (mut hidden, mut others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|file| is_hidden(&file.relative));
    let takes_logs = if logs.is_empty() {
        wish.wants_logs && !wish.is_glob
    } else {
        wish.wants_logs || !has_shards(&others, monitor)?
    };
    if takes_logs {
        return Ok(Chosen { files: logs, are_logs: true, ..Chosen::default() });
    }
    if let Some(first) = logs.first() {
        let count = counted(logs.len() as u64, "event file");
        monitor.note(format!("passed over {count}, such as {}; `--record event` reads those", first.name()));
    }
    // `_temporary*/*` means what it says.
    if wish.is_glob && others.is_empty() {
        std::mem::swap(&mut hidden, &mut others);
    }
    others.extend(hidden.extract_if(.., |file| media::is_media(file)));
    mention_hidden_records(&hidden, monitor)?;

    let (media, others): (Vec<_>, Vec<_>) = others.into_iter().partition(media::is_media);
    let candidate = |file: InputFile| Candidate { name: Name::of(&file.path), file, start: None };
    let mut candidates: Vec<_> = others.into_iter().map(candidate).collect();
    let names = find_shard_names(&mut candidates, wish.options, monitor)?;
    let beside: Vec<_> = candidates.iter().map(|candidate| &candidate.file).collect();
    if names.is_empty()
        && let Some(kind) = media::kind_of_folder(&media, &beside)?
    {
        return Ok(choose_media(kind, media, candidates));
    }
    let mut chosen = choose_data(candidates, names, wish, monitor)?;
    chosen.passed_over.extend(media);
    Ok(chosen)
}

fn choose_media(kind: MediaKind, media: Vec<InputFile>, others: Vec<Candidate>) -> Chosen {
    let (files, mut passed_over): (Vec<_>, Vec<_>) =
        media.into_iter().partition(|file| MediaKind::of(&file.path) == Some(kind));
    passed_over.extend(others.into_iter().map(|other| other.file));
    Chosen { files, media: Some(kind), passed_over, ..Chosen::default() }
}

/// Whether there are files of records among these. Beside logs there are usually only checkpoints and the like.
fn has_shards(files: &[InputFile], monitor: &Monitor) -> Result<bool> {
    let is_candidate = |file: &&InputFile| {
        let name = Name::of(&file.path);
        !name.is_sidecar() && name.extension() != "profile-empty"
    };
    let candidates: Vec<_> = files.iter().filter(is_candidate).collect();
    let spread = candidates.iter().step_by(candidates.len().div_ceil(OPENED_ON_SUSPICION).max(1));
    let by_extension = candidates.iter().find(|file| Name::of(&file.path).has_record_extension());
    let opened: Vec<_> = spread.chain(by_extension).collect();
    Ok(parallel::map(&opened, lookers(files), |file| file.holds_records(monitor))?.contains(&true))
}

fn mention_hidden_records(hidden: &[InputFile], monitor: &Monitor) -> Result<()> {
    let suspects = hidden.iter().filter(|file| Name::of(&file.path).extension() != "crc");
    let suspects: Vec<_> = suspects.filter(|file| file.size > 0).take(OPENED_ON_SUSPICION).collect();
    let holding =
        parallel::map(&suspects, lookers(hidden), |file| Ok(file.holds_records(monitor)?.then_some(*file)))?;
    holding.into_iter().flatten().for_each(|file| mention_records(file, monitor));
    Ok(())
}

fn mention_records(file: &InputFile, monitor: &Monitor) {
    monitor
        .note(format!("{} holds records, but is passed over for its name; name it to read it", file.name()));
}

/// A file that may hold data.
struct Candidate {
    file: InputFile,
    name: Name,
    /// `None` for a file that has not been opened.
    start: Option<Start>,
}

impl Candidate {
    /// Whether it is a shard of records, whatever it holds and whatever lies beside it.
    fn is_declared_shard(&self) -> bool {
        self.name.has_record_extension()
            || (self.file.listing.is_some() && self.name.table_format().is_none())
    }

    /// Spark and others mark their own files with `_`.
    fn is_bookkeeping(&self) -> bool {
        starts_with(&self.file.path, b'_')
    }

    /// Whether it may be a shard that is damaged at its very start, though its name does not settle that.
    fn may_be_damaged_shard(&self, names: &ShardNames) -> bool {
        let is_like_the_shards =
            self.name.is_bare_shard() || (names.has_plain_names && self.name.extension().is_empty());
        !self.is_bookkeeping()
            && match self.start {
                Some(Start::Unreadable) => !self.name.has_other_extension(),
                Some(Start::Unknown) => is_like_the_shards,
                Some(Start::Nothing) => self.name.is_bare_shard(),
                _ => false,
            }
    }
}

/// `names` are those of the `candidates` that hold records.
fn choose_data(
    candidates: Vec<Candidate>,
    mut names: ShardNames,
    wish: Wish<'_>,
    monitor: &Monitor,
) -> Result<Chosen> {
    let format = if names.is_empty() { table_format(&candidates)? } else { None };
    if format.is_some() {
        // `_MANIFEST.json` describes the files beside it, where `_c.jsonl` is one of them.
        let is_manifest = |table: &Candidate| table.is_bookkeeping() && table.name.extension() == "json";
        let (manifests, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_manifest);
        others
            .iter()
            .filter(|table| table.name.table_format() == format)
            .for_each(|table| names.add(&table.name));
        let is_taken = |table: &Candidate| names.has(&table.name);
        let (files, mut passed_over) = split(others, is_taken);
        passed_over.extend(manifests.into_iter().map(|manifest| manifest.file));
        return Ok(Chosen { files, format, media: None, names, are_logs: false, passed_over });
    }

    // With no record anywhere, reading the likeliest files gives an error that says what they are instead.
    let is_likely = |candidate: &Candidate| !candidate.name.is_sidecar() && !candidate.is_bookkeeping();
    let takes_all = wish.is_glob && !candidates.iter().any(is_likely);
    let is_taken = |candidate: &Candidate| {
        if names.is_empty() {
            takes_all || is_likely(candidate) || candidate.start == Some(Start::Record)
        } else {
            names.has(&candidate.name) || candidate.may_be_damaged_shard(&names)
        }
    };
    let is_description =
        |candidate: &Candidate| candidate.start == Some(Start::Record) && !is_taken(candidate);
    let (descriptions, candidates): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_description);
    for description in &descriptions {
        mention_records(&description.file, monitor);
    }
    let (files, passed_over) = split(candidates, is_taken);
    Ok(Chosen { files, format: None, media: None, names, are_logs: false, passed_over })
}

/// The files that are taken, and the others.
fn split(
    candidates: Vec<Candidate>,
    is_taken: impl Fn(&Candidate) -> bool,
) -> (Vec<InputFile>, Vec<InputFile>) {
    let (taken, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_taken);
    let files = |candidates: Vec<Candidate>| candidates.into_iter().map(|candidate| candidate.file).collect();
    (files(taken), files(others))
}

/// The names of the files that hold records. A file that is named like one of those is read whatever
/// it holds, so it is not opened here: a series of any length costs one look.
fn find_shard_names(
    candidates: &mut [Candidate],
    options: &ReadOptions,
    monitor: &Monitor,
) -> Result<ShardNames> {
    let mut names = ShardNames::default();
    candidates.iter().filter(|shard| shard.is_declared_shard()).for_each(|shard| names.add(&shard.name));
    add_cached_names(&mut names, candidates, options, monitor);
    let mut looks = HashMap::<String, usize>::new();
    let mut waiting = candidates.iter_mut();
    for round in 0.. {
        let is_worth_a_look = |candidate: &&mut Candidate| {
            let Candidate { file, name, .. } = candidate;
            if names.has(name) {
                return false;
            }
            let spent = looks.entry(name.extension().to_owned()).or_default();
            *spent += usize::from(!file.is_local() && name.has_other_extension());
            *spent <= REQUESTS_PER_EXTENSION
        };
        let opened: Vec<_> =
            waiting.by_ref().filter(is_worth_a_look).take(FIRST_ROUND << round.min(6)).collect();
        if opened.is_empty() {
            break;
        }
        let threads = if opened.iter().all(|candidate| candidate.file.is_local()) { 1 } else { requests() };
        let starts = parallel::map(&opened, threads, |candidate| candidate.file.start(monitor))?;
        for (candidate, start) in opened.into_iter().zip(starts) {
            candidate.start = Some(start);
            if start == Start::Record
                && (!candidate.name.is_sidecar() || candidate.file.holds_examples(monitor)?)
            {
                names.add(&candidate.name);
            }
        }
    }
    Ok(names)
}

/// Spares the first round its looks where the column cache knows that a file holds records.
fn add_cached_names(
    names: &mut ShardNames,
    candidates: &[Candidate],
    options: &ReadOptions,
    monitor: &Monitor,
) {
    let Some(cache) = Cache::for_reading(options) else { return };
    let is_likely =
        |candidate: &&Candidate| !candidate.name.is_sidecar() && !candidate.name.has_other_extension();
    for Candidate { file, name, .. } in candidates.iter().filter(is_likely).take(FIRST_ROUND) {
        if names.has(name) {
            continue;
        }
        let entries = cache.entries(&[Arc::new(file.clone())], options, &Declarations::default(), monitor);
        if !entries.into_iter().flatten().any(|entry| entry.records() > 0) {
            return;
        }
        names.add(name);
    }
}

/// The one format of the tables among `candidates`, if there are any.
fn table_format(candidates: &[Candidate]) -> Result<Option<Format>> {
    // CSV and JSON are sidecars where there is Parquet or Arrow, and `_` files where there are others.
    let rank = |table: &&Candidate| (table.name.is_sidecar(), table.is_bookkeeping());
    let is_table = |table: &&Candidate| {
        table.name.table_format().is_some() && !(table.is_bookkeeping() && table.name.extension() == "json")
    };
    let mut tables = candidates.iter().filter(is_table);
    let Some(first) = tables.clone().min_by_key(rank) else { return Ok(None) };
    // What stands in the place of shards is an error, and no reason to read the notes beside them instead.
    let is_failed_shard = |other: &Candidate| !other.is_bookkeeping() && other.name.is_numbered();
    if first.name.is_sidecar() && candidates.iter().any(is_failed_shard) {
        return Ok(None);
    }
    let format = first.name.table_format();
    match tables.find(|table| rank(table) == rank(&first) && table.name.table_format() != format) {
        None => Ok(format),
        Some(other) => {
            let message = format!("{} and {} are in different formats", first.file.name(), other.file.name());
            Err(Error::query(message).with_hint("pick one format with a glob"))
        }
    }
}
