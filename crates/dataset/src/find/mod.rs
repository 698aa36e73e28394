//! Turns files, folders, globs, `name@N`, URLs and `-` into a list of files.

pub(crate) mod blobs;
pub(crate) mod card;
mod choose;
mod compressed_copies;
mod converted_copies;
mod hub;
mod labels;
mod lister;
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

use tfarrow_bridge::Format;

pub(crate) use manifest::{INFO, Manifest, TEMPLATE, is_description, usual_split};
pub(crate) use media::{MediaFolder, MediaKind, MetadataFile};
pub(crate) use outside::OwnOutput;
pub(crate) use partitions::{pairs as partition_pairs, partition_columns, spell_pair};
pub(crate) use shards::{Series, ShardSpec};
pub(crate) use splits::{
    SPLIT, SplitHints, is_held_out, no_such_split, path_says_split, split_names, without_split_names,
};

use self::lister::{Lister, NamedInput};
use self::repeats::without_repeats;
use crate::store::names::starts_with;
use crate::store::{InputFile, Location, MARKER, Pipe, Place, read_ahead, unfinished};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted, lock};

/// The empty file with which Spark and others mark a finished folder.
const SUCCESS: &str = "_SUCCESS";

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
pub(crate) fn is_ignite_cache(input: &Path) -> bool {
    input.to_str().is_some_and(tfarrow_ignite::is_url)
}

/// Remembers the pipes that it has opened, since none can be opened twice.
#[derive(Debug, Default)]
pub(crate) struct Finder {
    pipes: Mutex<HashMap<PathBuf, Arc<Pipe>>>,
}

impl Finder {
    /// The files of `inputs`, for a read.
    pub(crate) fn find(&self, inputs: &[PathBuf], options: &ReadOptions, monitor: &Monitor) -> Result<Found> {
        let found = self.find_outside(None, inputs, options, monitor)?;
        splits::refuse_choice_of_none(&found.files, &found.root, options).map(|()| found)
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
        splits::refuse_choice_of_none(&survey.found.files, &survey.found.root, options).map(|()| survey)
    }

    fn survey_outside(
        &self,
        output: Option<&OwnOutput<'_>>,
        inputs: &[PathBuf],
        options: &ReadOptions,
        monitor: &Monitor,
    ) -> Result<Survey> {
        let mut lister = Lister::new(self, output, inputs, options, monitor);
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
        let mut files = without_repeats(files, monitor)?;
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

/// One note for all the files that hold no data. An empty `_SUCCESS` is not worth it, nor is a well-known companion.
fn mention_passed_over(passed_over: &[InputFile], taken: &[Arc<InputFile>], monitor: &Monitor) {
    let mut seen: HashSet<_> = taken.iter().map(|file| &file.path).collect();
    let is_worth_it = |file: &&InputFile| {
        (file.size > 0 || !starts_with(&file.path, b'_')) && !crate::store::names::is_companion(&file.path)
    };
    let paths = passed_over.iter().filter(is_worth_it).map(|file| &file.path);
    let paths: Vec<_> = paths.filter(|path| seen.insert(*path)).collect();
    if let Some(first) = paths.iter().min() {
        let count = counted(paths.len() as u64, "other file");
        monitor.note(format!("passed over {count} beside the data, such as {}", first.display()));
    }
}
