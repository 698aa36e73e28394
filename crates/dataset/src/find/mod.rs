//! Turns files, folders, globs, `name@N`, URLs and `-` into a list of files.

pub(crate) mod blobs;
pub(crate) mod card;
mod choose;
mod compressed_copies;
mod hub;
mod labels;
mod manifest;
mod media;
mod outside;
mod partitions;
mod pattern;
mod repeats;
mod shards;
mod splits;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tfarrow_bridge::{Format, RecordKind};

pub(crate) use manifest::{INFO, Manifest, TEMPLATE, is_description, usual_split};
pub(crate) use media::{MediaFolder, MediaKind, MetadataFile};
pub(crate) use outside::OwnOutput;
pub(crate) use partitions::{pairs as partition_pairs, partition_columns, spell_pair};
pub(crate) use shards::{Series, ShardSpec};
pub(crate) use splits::{
    SPLIT, SplitHints, no_such_split, path_says_split, split_names, without_split_names,
};

use self::choose::{Chosen, Wish, choose};
use self::manifest::{Held, Manifests, Search};
use self::pattern::Glob;
use self::repeats::{Sighting, real_path, without_repeats};
use crate::store::names::{Name, is_dotted, is_hidden, is_named_like_log, starts_with};
use crate::store::{
    BrokenLink, Commits, Entries, InputFile, Location, MARKER, Pipe, Place, read_ahead, requests, unfinished,
};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted, lock, parallel};

/// The empty file with which Spark and others mark a finished folder.
const SUCCESS: &str = "_SUCCESS";
/// A name such as `-of-999999` claims a series of any length. Only this many of its missing shards are named.
const MOST_NAMED_SHARDS: usize = 10_000;

/// The files of some inputs, in path order.
#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub(crate) files: Vec<Arc<InputFile>>,
    /// `None` for TFRecord.
    pub(crate) format: Option<Format>,
    /// If the files are pictures or sounds. They have no `format` then.
    pub(crate) media: Option<MediaFolder>,
    /// The folder that all the inputs are in. Only folders below it can be partitions.
    pub(crate) root: PathBuf,
    pub(crate) missing: Vec<Missing>,
}

/// The files of some inputs, and what is wrong with them as a whole. Each error names its file.
pub(crate) struct Survey {
    pub(crate) found: Found,
    /// What makes a read fail, unless it skips damage.
    pub(crate) faults: Vec<Error>,
    /// What a read only warns of.
    pub(crate) flaws: Vec<Error>,
}

/// The shards that one series lacks.
#[derive(Debug, Clone)]
pub(crate) struct Missing {
    pub(crate) names: Vec<PathBuf>,
    /// How many more there are, whose names have not been made.
    pub(crate) unnamed: u64,
    /// Whether the user asked for them, with `name@N`.
    pub(crate) is_required: bool,
}

impl Found {
    pub(crate) fn refuse_other_format(&self) -> Result<()> {
        if let Some((folder, file)) = self.media.as_ref().zip(self.files.first()) {
            let message = format!("this is a {}, not a TFRecord file", folder.kind.noun());
            return Err(Error::new(ErrorKind::Data, message).in_file(file.name()));
        }
        let Some((format, file)) = self.format.zip(self.files.first()) else { return Ok(()) };
        let message = format!("this is a {} file, not a TFRecord file", format.extension());
        Err(Error::new(ErrorKind::Data, message).in_file(file.name()))
    }

    /// Whether all the files have the names of event files.
    pub(crate) fn are_logs(&self, monitor: &Monitor) -> Result<bool> {
        self.files.iter().try_fold(true, |so_far, file| Ok(so_far && file.is_log(monitor)?))
    }

    /// A missing shard is an error if it was asked for, and otherwise a warning.
    pub(crate) fn report_missing(&self, monitor: &Monitor) -> Result<()> {
        for Missing { names, unnamed, is_required } in &self.missing {
            let others = match names.len() as u64 - 1 + unnamed {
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

/// Whether `input` is the URL of an Ignite cache, which has no files.
pub(crate) fn is_cache(input: &Path) -> bool {
    input.to_str().is_some_and(tfarrow_ignite::is_url)
}

/// Remembers the pipes that it has opened, since none can be opened twice.
#[derive(Debug, Default)]
pub(crate) struct Finder {
    pipes: Mutex<HashMap<PathBuf, Arc<Pipe>>>,
}

/// What one input names.
#[derive(Default)]
struct NamedInput {
    root: PathBuf,
    files: Vec<Sighting>,
    format: Option<Format>,
    media: Option<MediaKind>,
    /// Whether it names files or is a glob, and so may leave out some of a folder.
    is_partial: bool,
    missing: Vec<Missing>,
    passed_over: Vec<InputFile>,
    faults: Vec<Error>,
    flaws: Vec<Error>,
}

impl NamedInput {
    fn add(&mut self, other: Self) -> Result<()> {
        if self.files.is_empty() {
            self.format = other.format;
        }
        if let (true, Some(a), Some(b)) = (
            (other.format, other.media) != (self.format, self.media),
            self.files.first(),
            other.files.first(),
        ) {
            let message = format!("{} and {} are in different formats", a.file.name(), b.file.name());
            return Err(
                Error::usage(message).with_hint("`tfarrow sql` can combine them, with UNION ALL BY NAME")
            );
        }
        self.root = self.root.iter().zip(&other.root).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
        self.is_partial |= other.is_partial;
        self.files.extend(other.files);
        self.missing.extend(other.missing);
        self.passed_over.extend(other.passed_over);
        self.faults.extend(other.faults);
        self.flaws.extend(other.flaws);
        Ok(())
    }
}

impl Finder {
    /// The files of `inputs`, for a read.
    pub(crate) fn find(&self, inputs: &[PathBuf], options: &ReadOptions, monitor: &Monitor) -> Result<Found> {
        let found = self.find_outside(None, inputs, options, monitor)?;
        splits::refuse_choice_of_none(&found.files, options).map(|()| found)
    }

    /// Like [`find`](Self::find), for a run whose `output` may lie in one of its input folders. If the files have
    /// no splits, choosing one is left to their table, which may have a column for that.
    pub(crate) fn find_outside(
        &self,
        output: Option<&OwnOutput<'_>>,
        inputs: &[PathBuf],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Found> {
        let Survey { found, faults, flaws } = self.survey_outside(output, inputs, options, monitor)?;
        if let Some(fault) = faults.first().filter(|_| !options.skips_damage()) {
            return Err(fault.clone());
        }
        faults.iter().chain(&flaws).for_each(|error| monitor.warn(error.to_string()));
        Ok(found)
    }

    pub(crate) fn survey(
        &self,
        inputs: &[PathBuf],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Survey> {
        let survey = self.survey_outside(None, inputs, options, monitor)?;
        splits::refuse_choice_of_none(&survey.found.files, options).map(|()| survey)
    }

    fn survey_outside(
        &self,
        output: Option<&OwnOutput<'_>>,
        inputs: &[PathBuf],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Survey> {
        let mut lister = Lister {
            output,
            has_several_inputs: inputs.len() > 1,
            finder: self,
            options,
            monitor,
            manifests: Manifests::default(),
            commits: Commits::default(),
        };
        // A shell's `data/*` has the marks that writers leave beside their files.
        let is_mark =
            |input: &&PathBuf| input.ends_with(MARKER) || (input.ends_with(SUCCESS) && inputs.len() > 1);
        let inputs: Vec<_> = inputs.iter().filter(|input| !is_mark(input)).collect();
        let (first, others) = inputs.split_first().ok_or_else(|| Error::usage("no input was given"))?;
        let mut all = lister.list(first)?;
        let mut input_roots = BTreeSet::from([all.root.clone()]);
        for input in others {
            let named = lister.list(input)?;
            input_roots.insert(named.root.clone());
            all.add(named)?;
        }

        if all.files.is_empty() && all.missing.is_empty() {
            return Err(Error::usage("the inputs have no files but the output's"));
        }
        let NamedInput {
            root,
            files,
            format,
            media,
            is_partial,
            mut missing,
            mut passed_over,
            mut faults,
            mut flaws,
        } = all;
        let mut files = without_repeats(files, monitor);
        passed_over.extend(hub::take_cache_files(&mut files, monitor)?);
        let mut files: Vec<_> = files.into_iter().map(Arc::new).collect();
        let has_several_inputs = !others.is_empty();
        let listed = media::Listed {
            files: &files,
            passed_over: &passed_over,
            root: &root,
            has_several_inputs,
            is_partial,
        };
        let media = media.map(|kind| MediaFolder::of(kind, &listed, monitor)).transpose()?;
        passed_over.retain(|file| media.is_none() || !media::is_metadata(&file.path));
        mention_passed_over(&passed_over, &files, monitor);
        splits::assign(&mut files, &root, &input_roots, options);
        splits::keep_chosen(&mut files, &mut missing, options, monitor)?;
        faults.extend(unfinished(&files, monitor)?);
        // Inputs may overlap, and a series lacks a shard once however many of them show that.
        let mut seen = HashSet::new();
        missing.sort_by_key(|series| !series.is_required);
        for series in &mut missing {
            series.names.retain(|name| seen.insert(name.clone()));
        }
        missing.retain(|series| !series.names.is_empty());
        let mut seen = HashSet::new();
        faults.retain(|fault| seen.insert(fault.to_string()));
        flaws.retain(|flaw| seen.insert(flaw.to_string()));
        Ok(Survey { found: Found { files, format, media, root, missing }, faults, flaws })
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
            let source = if is_stdin {
                read_ahead(io::stdin(), monitor)
            } else {
                read_ahead(File::open(&place.path).map_err(|error| place.fault(error))?, monitor)
            };
            pipes.insert(place.path.clone(), Pipe::new(source)?);
        }
        let path = if is_stdin { "stdin".into() } else { place.path.clone() };
        let relative = path.file_name().unwrap_or_default().into();
        Ok(Some(InputFile::new(path, relative, 0, Location::Pipe(Arc::clone(&pipes[&place.path])))))
    }
}

/// Lists one input after another.
struct Lister<'a> {
    finder: &'a Finder,
    output: Option<&'a OwnOutput<'a>>,
    has_several_inputs: bool,
    options: &'a ReadOptions,
    monitor: &'a Monitor,
    manifests: Manifests,
    commits: Commits,
}

impl Lister<'_> {
    fn list(&mut self, input: &Path) -> Result<NamedInput> {
        if is_cache(input) {
            let error = Error::usage("this command is for files, not for a cache");
            return Err(error.with_hint("`sql`, `convert`, `head` and `schema` read a cache"));
        }
        let mut place = Place::parse(input, self.options)?;
        if let Some(store) = &place.store {
            place.store = Some(self.commits.pin(store, self.monitor).map_err(|error| place.fault(error))?);
        }
        let named = self.list_place(&place)?;
        place.store.inspect(|store| store.mention_lack_of_credentials(self.monitor));
        Ok(named)
    }

    fn list_place(&mut self, place: &Place) -> Result<NamedInput> {
        let pipe = self.finder.pipe(place, self.monitor)?;
        let refusal = match pipe.map_or_else(|| place.file(self.monitor), |pipe| Ok(Some(pipe))) {
            Ok(Some(file)) if place.is_folder_mark(&file, self.monitor)? => return self.list_below(place),
            Ok(Some(file)) => return self.list_named(&place.parent(), vec![file]),
            Ok(None) => None,
            // A store may refuse to say that there is no such object, and still have a series or a folder.
            Err(error) if error.is_forbidden() => Some(error),
            Err(error) => return Err(error),
        };
        let exists = place.store.is_none() && place.path.exists();
        if let Some(series) = ShardSpec::parse(&place.path).filter(|_| !exists) {
            return self.list_series(place, &series);
        }
        self.list_below(place).map_err(|error| match (error.kind(), refusal) {
            (ErrorKind::Io(io::ErrorKind::NotFound), Some(refusal)) => refusal,
            _ => error,
        })
    }

    fn list_series(&mut self, place: &Place, series: &ShardSpec) -> Result<NamedInput> {
        let shards: Vec<_> = (0..series.count)
            .map(|number| place.with_path(place.path.with_file_name(series.name(number))))
            .collect();
        let files = parallel::map(&shards, requests(), |shard| shard.file(self.monitor))?;
        let absent = shards.iter().zip(&files).filter(|(_, file)| file.is_none());
        let missing = Missing {
            names: absent.map(|(shard, _)| shard.shown()).collect(),
            unnamed: 0,
            is_required: true,
        };
        let named = self.list_named(&place.parent(), files.into_iter().flatten().collect())?;
        Ok(NamedInput { missing: vec![missing], ..named })
    }

    /// Files that the user has named are read whatever they are. A manifest only adds their lengths.
    fn list_named(&mut self, folder: &Place, mut files: Vec<InputFile>) -> Result<NamedInput> {
        self.manifests.annotate(&mut files, folder, self.monitor)?;
        let format = files.first().map_or(Ok(None), |file| file.format(self.monitor))?;
        let media = files.first().filter(|file| !file.is_pipe()).and_then(|file| MediaKind::of(&file.path));
        let sighting = |file: InputFile| {
            let is_log = file.is_local() && is_named_like_log(&file.path);
            Sighting { run: is_log.then(|| real_path(folder.local_path())), file }
        };
        Ok(NamedInput {
            root: folder.shown(),
            files: files.into_iter().map(sighting).collect(),
            format,
            media,
            is_partial: true,
            ..NamedInput::default()
        })
    }

    /// The data files of a folder, or among the matches of a glob.
    fn list_below(&mut self, place: &Place) -> Result<NamedInput> {
        let monitor = self.monitor;
        let is_local = place.store.is_none();
        let glob = Glob::parse(&place.path, is_local).map_err(|error| place.fault(error))?;
        let folder = glob.as_ref().map_or(place.clone(), |glob| place.with_path(&glob.root));
        let selects = |relative: &Path| glob.as_ref().is_none_or(|glob| glob.selects(relative));
        let starts = glob.as_ref().map(Glob::fixed_starts).unwrap_or_default();
        let Entries { mut files, mut broken_links, vanished } = folder.entries_below(
            &starts,
            &|path| glob.as_ref().is_none_or(|glob| glob.admits(path)),
            monitor,
        )?;
        if let Some(error) = vanished {
            return Err(error);
        }
        files.retain(|file| selects(&file.relative) && !file.relative.ends_with(MARKER));
        if let Some(output) = self.output
            && let Some(below) = output.below(&folder)
        {
            // A shell's `data/*` names the output's folder too. Alone, it is what the user wants to be read.
            let is_output = below.as_os_str().is_empty();
            let count = files.len();
            files.retain(|file| (is_output && !self.has_several_inputs) || !output.has(file, &below));
            if files.len() < count {
                let count = counted((count - files.len()) as u64, "file");
                monitor.note(format!(
                    "passed over {count} of the output, in {}",
                    output.folder.shown().display()
                ));
            }
            let has_no_data =
                files.iter().all(|file| is_hidden(&file.relative) || file.relative.ends_with(SUCCESS));
            if is_output && self.has_several_inputs && has_no_data {
                return Ok(NamedInput { root: folder.shown(), ..NamedInput::default() });
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        broken_links.retain(|link| selects(&link.relative));

        let wants_logs = self.options.record == RecordKind::Event;
        let wish = Wish { is_glob: glob.is_some(), wants_logs, options: self.options };
        let search = Search { root: &folder, is_whole_folder: glob.is_none(), selects: &selects };
        let cards = hub::folders_with_cards(&files);
        let mut held = if wish.wants_logs {
            Held { files, ..Held::default() }
        } else {
            self.manifests.hold(files, &search, monitor)?
        };
        let mut chosen = choose(std::mem::take(&mut held.files), wish, monitor)?;
        if !chosen.are_logs {
            chosen.passed_over.extend(hub::hold(&mut chosen.files, &cards, &folder, monitor)?);
        }
        let faults = lost_shards(broken_links, &chosen, monitor);
        if chosen.files.is_empty() {
            return Err(faults.into_iter().next().unwrap_or_else(|| nothing_found(place, wish)));
        }
        let Held { mut missing, mut passed_over, flaws, .. } =
            if chosen.are_logs { Held::default() } else { held };
        passed_over.extend(chosen.passed_over);

        // A glob may pick some shards on purpose. One that it would have matched is missing.
        let root = folder.shown();
        let unlisted = chosen.files.iter().filter(|file| file.listing.is_none());
        let picking = glob.as_ref().filter(|glob| glob.can_tell_numbers_apart());
        missing.extend(shards::gaps(unlisted.map(|file| file.relative.as_path())).map(|gaps| {
            let mut selected = gaps.names().filter(|name| picking.is_none_or(|glob| glob.selects(name)));
            let names: Vec<_> =
                selected.by_ref().take(MOST_NAMED_SHARDS).map(|name| folder.join(name).shown()).collect();
            let unnamed =
                if picking.is_some() { selected.count() as u64 } else { gaps.count() - names.len() as u64 };
            Missing { names, unnamed, is_required: false }
        }));
        let runs = (chosen.are_logs && is_local).then(|| real_path(folder.local_path()));
        let sighting = |file: InputFile| Sighting {
            run: runs.as_ref().zip(file.relative.parent()).map(|(runs, run)| runs.join(run)),
            file,
        };
        let files = chosen.files.into_iter().map(sighting).collect();
        Ok(NamedInput {
            root,
            files,
            format: chosen.format,
            media: chosen.media,
            is_partial: glob.is_some(),
            missing,
            passed_over,
            faults,
            flaws,
        })
    }
}

fn nothing_found(place: &Place, wish: Wish<'_>) -> Error {
    let message = match place.store.is_none() && place.path.is_dir() {
        _ if wish.is_glob => "no file matches",
        true if wish.wants_logs => "the folder has no file named *tfevents*",
        true => "the folder has no data files",
        false => "no such file or folder",
    };
    place.fault(Error::io(io::ErrorKind::NotFound, message))
}

/// An error for each of `links` that is named like a shard. Any other may have led to a folder of them,
/// so it gets a warning.
fn lost_shards(mut links: Vec<BrokenLink>, chosen: &Chosen, monitor: &Monitor) -> Vec<Error> {
    links.sort_by(|a, b| a.relative.cmp(&b.relative));
    links.retain(|link| {
        if chosen.are_logs {
            !is_dotted(&link.relative) && is_named_like_log(&link.relative)
        } else {
            !is_hidden(&link.relative)
        }
    });
    let is_shard = |link: &BrokenLink| {
        let name = Name::of(&link.relative);
        let by_itself = name.has_record_extension() || name.is_bare_shard() || chosen.are_logs;
        let is_media = chosen.media.is_some() && MediaKind::of(&link.relative) == chosen.media;
        by_itself || is_media || chosen.names.has(&name) || (chosen.files.is_empty() && !name.is_sidecar())
    };
    let (shards, others): (Vec<_>, Vec<_>) = links.into_iter().partition(is_shard);
    if let Some(first) = others.first() {
        let count = counted(others.len() as u64, "broken link");
        monitor.warn(format!("passed over {count}, such as {}", first.error.file().unwrap_or_default()));
    }
    shards.into_iter().map(|link| link.error).collect()
}

/// One note for all the files that hold no data. An empty `_SUCCESS` is not worth it.
fn mention_passed_over(passed_over: &[InputFile], taken: &[Arc<InputFile>], monitor: &Monitor) {
    let mut seen: HashSet<_> = taken.iter().map(|file| &file.path).collect();
    let is_worth_it = |file: &&InputFile| file.size > 0 || !starts_with(&file.path, b'_');
    let paths = passed_over.iter().filter(is_worth_it).map(|file| &file.path);
    let paths: Vec<_> = paths.filter(|path| seen.insert(*path)).collect();
    if let Some(first) = paths.iter().min() {
        let count = counted(paths.len() as u64, "other file");
        monitor.note(format!("passed over {count} beside the data, such as {}", first.display()));
    }
}
