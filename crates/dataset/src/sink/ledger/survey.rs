//! Decides which inputs have to be converted, and under which names. Nothing is written until the run begins.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format::{Entry, Skip, State};
use super::listing::Listing;
use super::pairing::{Pairing, keys_of, pair};
use super::{Ledger, Terms};
use crate::find::Series;
use crate::sink::layouts::{self, Addition};
use crate::sink::overlap::Suspect;
use crate::sink::{Inputs, index, names};
use crate::source::logs_after_changed;
use crate::store::names::is_hidden;
use crate::store::{InputFile, MARKER, spell};
use crate::{Error, ReadOptions, Result, counted};

/// What a run has to do.
pub(crate) struct Survey {
    pub(crate) jobs: Vec<Job>,
    /// The latest file of rows that stays in the folder, if one does.
    pub(crate) example: Option<InputFile>,
    /// The files of rows that stay, the latest first, if they have records whose columns the ledger lacks.
    pub(crate) earlier_records: Vec<InputFile>,
    /// The inputs that were given output by its name alone. Its rows have yet to be compared with theirs.
    pub(crate) adopted: Vec<Adopted>,
    /// The files that may have the rows of an input that is converted, from when those had another name.
    pub(crate) suspects: Vec<Suspect>,
    /// The files in the folder that no input is known to have made.
    strangers: Vec<PathBuf>,
}

/// An input, and the files that no ledger has listed and that are taken for its output.
pub(crate) struct Adopted {
    /// Its position among the inputs.
    pub(crate) file: usize,
    /// At least one, and none of their indexes.
    pub(crate) outputs: Vec<InputFile>,
}

/// An input that has to be converted.
pub(crate) struct Job {
    /// Its position among the inputs.
    pub(crate) file: usize,
    /// The name of its file in the folder of each split and partition.
    pub(crate) name: PathBuf,
    /// What it has made before.
    pub(super) old_files: Vec<PathBuf>,
    /// Its position in the ledger.
    pub(super) entry: usize,
}

/// What becomes of one input.
enum Fate {
    /// These files are its output.
    Kept {
        name: String,
        files: Vec<String>,
    },
    Converted {
        name: PathBuf,
        old_files: Vec<PathBuf>,
    },
}

impl Ledger {
    /// Brings the entries up to date with `files`, which are below `root`, and with the folder.
    pub(crate) fn survey(
        &mut self,
        files: &[Arc<InputFile>],
        root: &Path,
        listing: Listing,
        plan: Terms,
        read: &ReadOptions,
    ) -> Result<Survey> {
        let pairings = pair(files, &self.content.inputs, &self.monitor)?;
        self.settle_begun(&listing);
        self.refuse_guesses(files, &pairings, &listing)?;
        let were_gone: Vec<_> = self.content.inputs.iter().map(|entry| entry.is_gone).collect();
        self.mark_absences(&[root.to_owned()], &pairings, read)?;
        if self.content.plan != plan {
            self.take_plan(plan, &pairings, &listing)?;
        }
        let keys_in = |file: &InputFile| keys_of(file.path.strip_prefix(root).unwrap_or(&file.path));

        let skips = Skip::all_of(read);

        let mut namer = Namer { ledger: self, listing: &listing, taken: None };
        let mut fates = Vec::with_capacity(files.len());
        for (file, pairing) in files.iter().zip(&pairings) {
            fates.push(match pairing.entry.map(|at| &self.content.inputs[at]) {
                // Its files may lack records at which this run has to stop.
                Some(entry) if entry.skips.iter().any(|skip| !skips.contains(skip)) => {
                    Some(namer.again(file, pairing, entry))
                }
                Some(entry) if self.is_current(entry, pairing, &keys_in(file), &listing) => None,
                Some(entry) => Some(namer.again(file, pairing, entry)),
                None => Some(namer.first_time(file, pairing)?),
            });
        }
        let is_converted = |nth: usize| matches!(fates[nth], Some(Fate::Converted { .. }));
        for nth in logs_after_changed(files, root, read, is_converted) {
            if let (None, Some(at)) = (&fates[nth], pairings[nth].entry) {
                fates[nth] = Some(namer.again(&files[nth], &pairings[nth], &self.content.inputs[at]));
            }
        }
        self.refuse_other_counts(&pairings, &listing)?;
        self.refuse_orphaned_commit(&fates, &listing)?;
        self.tell(files, &pairings, &fates);

        let mut adopted = Vec::new();
        let mut converted = Vec::new();
        let mut claimed = HashSet::new();
        for (nth, fate) in fates.iter().enumerate() {
            match fate {
                Some(Fate::Kept { files: made, .. }) => {
                    let outputs = made.iter().map(|output| &listing.files[output]);
                    let has_rows = |output: &&InputFile| index::records_of(&output.relative).is_none();
                    let outputs: Vec<_> = outputs.filter(has_rows).cloned().collect();
                    claimed.extend(outputs.iter().map(|output| output.relative.clone()));
                    adopted.extend((!outputs.is_empty()).then_some(Adopted { file: nth, outputs }));
                }
                Some(Fate::Converted { old_files, .. }) => {
                    converted.push(&*files[nth]);
                    claimed.extend(old_files.iter().cloned());
                }
                None => {}
            }
        }
        let mut suspects = self.suspects(&converted, &pairings, &were_gone, &listing, read);
        suspects.retain(|suspect| !claimed.contains(&suspect.file.relative));

        // The entries of inputs that have gone come first, and stay for as long as any of their files does.
        let mut old: Vec<_> = std::mem::take(&mut self.content.inputs).into_iter().map(Some).collect();
        let paired: Vec<_> = pairings.iter().map(|pairing| old[pairing.entry?].take()).collect();
        let mut entries: Vec<_> = old.into_iter().flatten().collect();
        entries.retain(|entry| !output_of(entry, &listing).is_empty());
        let mut jobs = Vec::new();
        for (nth, ((pairing, fate), known)) in pairings.into_iter().zip(fates).zip(paired).enumerate() {
            let Pairing { identity, digest, .. } = pairing;
            let (name, made, state) = match (fate, known) {
                (None, Some(entry)) => {
                    self.has_unsaved_changes |= entry.input != identity || entry.is_gone;
                    entries.push(Entry { input: identity, is_gone: false, ..entry });
                    continue;
                }
                (Some(Fate::Kept { name, files }), _) => (name, files, State::Done),
                (Some(Fate::Converted { name, old_files }), _) => {
                    let state = if old_files.is_empty() { State::Begun } else { State::Outdated };
                    let recorded = (spell(&name), old_files.iter().map(|file| spell(file)).collect(), state);
                    jobs.push(Job { file: nth, name, old_files, entry: entries.len() });
                    recorded
                }
                (None, None) => continue,
            };
            self.has_unsaved_changes = true;
            entries.push(Entry {
                input: identity,
                digest,
                keys: keys_in(&files[nth]),
                name,
                files: made,
                state,
                is_gone: false,
                skips: skips.clone(),
            });
        }
        self.content.inputs = entries;
        if jobs.is_empty() && !self.has_unsaved_changes && !self.lacks_schema()? {
            return Ok(Survey {
                jobs,
                example: None,
                earlier_records: Vec::new(),
                adopted,
                suspects,
                strangers: Vec::new(),
            });
        }
        Ok(Survey { adopted, suspects, ..self.with_neighbours(jobs, &listing) })
    }

    /// A killed run has put files in place that it has not recorded.
    fn settle_begun(&mut self, listing: &Listing) {
        for entry in self.content.inputs.iter_mut().filter(|entry| entry.state == State::Begun) {
            if let Some(files) = listing.whole_output(&entry.name) {
                entry.files = files;
                entry.state = State::Done;
                self.has_unsaved_changes = true;
            }
        }
    }

    /// Keeping the old output of a look-alike may double its rows, and replacing it may lose them.
    fn refuse_guesses(
        &self,
        files: &[Arc<InputFile>],
        pairings: &[Pairing],
        listing: &Listing,
    ) -> Result<()> {
        for (file, pairing) in files.iter().zip(pairings).filter(|(_, pairing)| pairing.is_guess) {
            let Some(entry) = pairing.entry.map(|at| &self.content.inputs[at]) else { continue };
            if let Some(output) = output_of(entry, listing).first() {
                let why = format!(
                    "this was made of {}, and nothing shows whether {} has the same rows",
                    entry.input.path,
                    file.name()
                );
                return Err(self.target.place.join(output).fault(Error::occupied(why)).with_hint(
                    "if it has, remove the files of this name from the output, and it is converted again; if not, \
                     give them another name",
                ));
            }
        }
        Ok(())
    }

    /// Another plan is taken only if nothing of the old one stays.
    fn take_plan(&mut self, plan: Terms, pairings: &[Pairing], listing: &Listing) -> Result<()> {
        let paired: HashSet<_> = pairings.iter().filter_map(|pairing| pairing.entry).collect();
        for (at, entry) in self.content.inputs.iter_mut().enumerate() {
            let is_replaced = entry.state == State::Outdated && paired.contains(&at);
            // A killed run's files are known by their names, in folders that only its own plan tells.
            let may_have_files = entry.state == State::Begun && listing.has_file_name(&entry.name);
            if may_have_files || !(is_replaced || output_of(entry, listing).is_empty()) {
                return Err(self.target.place.fault(self.content.plan.refuse(&plan)));
            }
            entry.state = State::Outdated;
        }
        self.content.plan = plan;
        self.content.arrow_schema = None;
        self.has_unsaved_changes = true;
        Ok(())
    }

    /// Whether the files of `entry` have the rows that its input would give now.
    fn is_current(&self, entry: &Entry, pairing: &Pairing, keys: &[String], listing: &Listing) -> bool {
        let names_another_file =
            self.content.plan.has_provenance() && entry.input.path != pairing.identity.path;
        pairing.is_unchanged
            && entry.state == State::Done
            && !names_another_file
            && keys.iter().all(|key| entry.keys.contains(key))
            && entry.files.iter().all(|file| listing.is_finished(file))
    }

    /// An input that was cut into another number of shards is new in every file, and old in every row.
    fn refuse_other_counts(&self, pairings: &[Pairing], listing: &Listing) -> Result<()> {
        fn series_of(path: &str) -> Option<(&Path, Series)> {
            let path = Path::new(path);
            path.parent().zip(Series::of(path.file_name()?.as_ref()))
        }
        let new = pairings.iter().filter(|pairing| pairing.entry.is_none());
        let new: HashMap<_, _> = new
            .filter_map(|pairing| {
                let path = &pairing.identity.path;
                series_of(path).zip(layouts::shard_count(path.as_ref()))
            })
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let paired: HashSet<_> = pairings.iter().filter_map(|pairing| pairing.entry).collect();
        for (_, entry) in self.content.inputs.iter().enumerate().filter(|(at, _)| !paired.contains(at)) {
            let path = &entry.input.path;
            let count = series_of(path).and_then(|series| new.get(&series));
            if count.is_some_and(|count| Some(*count) != layouts::shard_count(path.as_ref()))
                && let Some(file) = output_of(entry, listing).first()
            {
                let why = format!("this was made of {path}, whose series has another number of shards now");
                return Err(self.target.place.join(file).fault(Error::occupied(why)).with_hint(
                    "if the new shards have the same rows, remove the output of the old ones; if not, give the new \
                     shards another name or folder",
                ));
            }
        }
        Ok(())
    }

    /// Files that a killed run was putting in place can be mended only from their input.
    fn refuse_orphaned_commit(&self, fates: &[Option<Fate>], listing: &Listing) -> Result<()> {
        let mut replaced = HashSet::new();
        for fate in fates {
            if let Some(Fate::Converted { old_files, .. }) = fate {
                replaced.extend(old_files);
            }
        }
        let Some(file) = listing.half_placed().filter(|file| !replaced.contains(file)).min() else {
            return Ok(());
        };
        let error =
            Error::occupied("a killed run was putting this in place, and its input is not among this run's");
        Err(self.target.place.join(file).fault(error).with_hint(format!(
            "add that input again; deleting each {MARKER} in the folder accepts the files as they are"
        )))
    }

    fn tell(&self, files: &[Arc<InputFile>], pairings: &[Pairing], fates: &[Option<Fate>]) {
        let count_and_first = |is_meant: &dyn Fn(usize) -> bool| {
            let meant: Vec<_> = (0..files.len()).filter(|&nth| is_meant(nth)).collect();
            meant.first().map(|&first| (counted(meant.len() as u64, "input"), files[first].name()))
        };
        let is_renamed = |nth: usize| {
            let Pairing { entry, identity, .. } = &pairings[nth];
            entry.is_some_and(|at| self.content.inputs[at].input.path != identity.path)
        };
        if let Some((count, _)) = count_and_first(&|nth| matches!(fates[nth], None | Some(Fate::Kept { .. })))
        {
            self.monitor.note(format!("skipped {count} whose output is there already"));
        }
        if let Some((count, first)) = count_and_first(&is_renamed) {
            self.monitor.note(format!("knew {count} under another name, such as {first}"));
        }
        let is_changed = |nth: usize| pairings[nth].entry.is_some() && !pairings[nth].is_unchanged;
        if let Some((count, first)) = count_and_first(&is_changed) {
            self.monitor.note(format!("found {count} changed, such as {first}; the old output is replaced"));
        }
    }

    fn with_neighbours(&self, jobs: Vec<Job>, listing: &Listing) -> Survey {
        let old_files: HashSet<_> = jobs.iter().flat_map(|job| &job.old_files).collect();
        let owned: HashSet<_> =
            self.content.inputs.iter().flat_map(|entry| output_of(entry, listing)).collect();
        let staying = listing.files.values().filter(|file| !old_files.contains(&file.relative));
        let mut strangers: Vec<_> = staying
            .clone()
            .map(|file| file.relative.clone())
            .filter(|path| !owned.contains(path) && !is_hidden(path))
            .collect();
        strangers.sort();
        let has_rows = |file: &&InputFile| {
            let is_own = owned.contains(&file.relative) && self.target.may_have_rows(&file.relative);
            (is_own || names::is_of_format(&file.relative, self.target.files.format))
                && listing.is_finished(&spell(&file.relative))
        };
        let mut earlier_records = Vec::new();
        if self.target.holds_records() && self.content.arrow_schema.is_none() {
            earlier_records.extend(staying.clone().filter(has_rows).cloned());
            earlier_records.sort_by_key(|file| std::cmp::Reverse(file.modified_at()));
        }
        let example = staying.filter(has_rows).max_by_key(|file| {
            (owned.contains(&file.relative), file.modified_at(), std::cmp::Reverse(&file.relative))
        });
        Survey {
            example: example.cloned(),
            earlier_records,
            adopted: Vec::new(),
            suspects: Vec::new(),
            jobs,
            strangers,
        }
    }

    /// Refuses output that is read as input, and jobs whose rows may be in files that the ledger does not list.
    pub(crate) fn check(&self, survey: &Survey, files: &[Arc<InputFile>], read: &ReadOptions) -> Result<()> {
        if !self.has_unsaved_changes {
            return Ok(());
        }
        let inputs = &Inputs::of(files, read);
        let folder = &self.target.place;
        let own = self.content.inputs.iter().flat_map(|entry| &entry.files);
        if let Some(file) = own.map(|file| folder.join(file)).find(|file| inputs.contains(file)) {
            return Err(file
                .fault(Error::occupied("this input is output too"))
                .with_hint("write somewhere else"));
        }
        let names: Vec<_> =
            survey.jobs.iter().flat_map(|job| self.target.example_routes(&job.name)).collect();
        let staying: Vec<_> = survey.strangers.iter().map(PathBuf::as_path).collect();
        Addition { target: &self.target, folder, names: &names, inputs, is_by_input: true }.check(&staying)
    }
}

/// The files that were made of an entry's input, as far as they are there.
pub(super) fn output_of(entry: &Entry, listing: &Listing) -> BTreeSet<PathBuf> {
    let mut files: BTreeSet<_> =
        entry.files.iter().filter_map(|file| listing.path_of(file)).map(Path::to_owned).collect();
    if entry.state != State::Done {
        files.extend(listing.named(&entry.name).cloned());
    }
    files
}

/// Gives each input that is converted a name of its own.
struct Namer<'a> {
    ledger: &'a Ledger,
    listing: &'a Listing,
    /// The names that belong to some input. A run with nothing to do never asks.
    taken: Option<HashSet<String>>,
}

impl Namer<'_> {
    fn taken(&mut self) -> &mut HashSet<String> {
        self.taken.get_or_insert_with(|| {
            let mut taken = HashSet::new();
            for entry in &self.ledger.content.inputs {
                let files = output_of(entry, self.listing);
                let names = files.iter().filter_map(|file| self.ledger.target.name_within_route(file));
                taken.extend(names.map(|name| spell(&name)));
            }
            taken
        })
    }

    /// The first name for `file` that `is_own`, or that neither an input nor a file has.
    fn choose(&mut self, file: &InputFile, pairing: &Pairing, is_own: impl Fn(&str) -> bool) -> PathBuf {
        let mut attempt = 0;
        loop {
            let name = self.ledger.target.name_to_add(file, &pairing.identity.path, attempt);
            let spelled = spell(&name);
            let is_free =
                self.listing.named(&spelled).next().is_none() && self.taken().insert(spelled.clone());
            if is_free || is_own(&spelled) {
                return name;
            }
            attempt += 1;
        }
    }

    fn again(&mut self, file: &InputFile, pairing: &Pairing, entry: &Entry) -> Fate {
        let old_files = Vec::from_iter(output_of(entry, self.listing));
        let target = &self.ledger.target;
        let old_names: HashSet<_> = old_files
            .iter()
            .filter_map(|old| target.name_within_route(old))
            .map(|name| spell(&name))
            .collect();
        Fate::Converted { name: self.choose(file, pairing, |name| old_names.contains(name)), old_files }
    }

    /// A file that has the input's name and that no entry lists is from before the ledger, or the ledger was lost.
    fn first_time(&mut self, file: &InputFile, pairing: &Pairing) -> Result<Fate> {
        let listing = self.listing;
        let target = &self.ledger.target;
        let usual = target.name_to_add(file, &pairing.identity.path, 0);
        let second = target.name_to_add(file, &pairing.identity.path, 1);
        let bare = names::as_bare_shard(&usual);
        // A run without a ledger keeps any name of copied records, and one that is told a compression keeps none.
        let kept = target.name_for_input(&file.relative, true);
        let derived = names::for_input(&file.relative, target.files.format, target.files.options.compression);
        let others = [kept, derived].map(|name| Some(name).filter(|_| !target.is_grouped()));
        for name in [Some(second), Some(usual), bare].into_iter().chain(others).flatten() {
            let spelled = spell(&name);
            let old_files: Vec<_> = listing.named(&spelled).cloned().collect();
            if old_files.is_empty() || !self.taken().insert(spelled.clone()) {
                continue;
            }
            let is_older = |output: &String| file.is_newer_than(&listing.files[output]);
            return match listing.whole_output(&spelled) {
                Some(files) if !(target.overwrite && files.iter().any(is_older)) => {
                    Ok(Fate::Kept { name: spelled, files })
                }
                _ if target.overwrite || listing.has_unfinished(&spelled) => {
                    Ok(Fate::Converted { name, old_files })
                }
                _ => {
                    let error =
                        Error::occupied(format!("this is only a part of the output of {}", file.name()));
                    Err(target.place.join(&old_files[0]).fault(error).with_hint(
                        "give the options that it was written with; `--overwrite` replaces it, and the rows that it has",
                    ))
                }
            };
        }
        Ok(Fate::Converted { name: self.choose(file, pairing, |_| false), old_files: Vec::new() })
    }
}
