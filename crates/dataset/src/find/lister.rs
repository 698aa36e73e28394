//! Lists the files that one input names: a file, a series of shards, a folder or a glob.

use std::io;
use std::path::{Path, PathBuf};

use tfarrow_bridge::{Format, RecordKind};

use super::choose::{Chosen, Wish, choose};
use super::converted_copies;
use super::manifest::{Held, Manifests, Search};
use super::pattern::Glob;
use super::repeats::{Sighting, real_path};
use super::{Finder, MediaKind, Missing, OwnOutput, SUCCESS, ShardSpec, hub, is_ignite_cache, shards};
use crate::store::names::{Name, is_dotted, is_hidden, is_named_like_log};
use crate::store::{BrokenLink, Commits, Entries, InputFile, MARKER, Place, requests};
use crate::{Error, ErrorKind, Monitor, ReadOptions, Result, counted, parallel};

/// A name such as `-of-999999` claims a series of any length. Only this many of its missing shards are named.
const MOST_NAMED_SHARDS: usize = 10_000;

/// What one input names.
#[derive(Default)]
pub(super) struct NamedInput {
    pub(super) root: PathBuf,
    pub(super) files: Vec<Sighting>,
    pub(super) format: Option<Format>,
    pub(super) media: Option<MediaKind>,
    /// Whether it names files or is a glob, and so may leave out some of a folder.
    pub(super) is_partial: bool,
    pub(super) missing: Vec<Missing>,
    pub(super) passed_over: Vec<InputFile>,
    pub(super) faults: Vec<Error>,
    pub(super) flaws: Vec<Error>,
}

impl NamedInput {
    pub(super) fn add(&mut self, other: Self) -> Result<()> {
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

/// Lists one input after another.
pub(super) struct Lister<'a> {
    finder: &'a Finder,
    output: Option<&'a OwnOutput<'a>>,
    has_several_inputs: bool,
    options: &'a ReadOptions,
    monitor: &'a Monitor,
    manifests: Manifests,
    commits: Commits,
}

impl<'a> Lister<'a> {
    pub(super) fn new(
        finder: &'a Finder,
        output: Option<&'a OwnOutput<'a>>,
        inputs: &[PathBuf],
        options: &'a ReadOptions,
        monitor: &'a Monitor,
    ) -> Self {
        Self {
            finder,
            output,
            has_several_inputs: inputs.len() > 1,
            options,
            monitor,
            manifests: Manifests::default(),
            commits: Commits::default(),
        }
    }

    pub(super) fn list(&mut self, input: &Path) -> Result<NamedInput> {
        if is_ignite_cache(input) {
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
        let mut faults = lost_shards(broken_links, &chosen, monitor);
        faults.extend(converted_copies::take_out(&mut chosen, &folder, monitor)?);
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
