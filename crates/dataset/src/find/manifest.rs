//! The `dataset_info.json` of TensorFlow Datasets, which lists the shards of its folder and their lengths.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Missing;
use crate::store::names::{Name, ShardNames, is_hidden, without_compression};
use crate::store::{InputFile, Listing, Place, Store};
use crate::{Error, ErrorKind, Monitor, Result, counted, parallel};

pub(crate) const INFO: &str = "dataset_info.json";
pub(crate) const TEMPLATE: &str = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}";
const TFRECORD: &str = "tfrecord";
/// What TFDS calls the formats that hold records, with the one that is read fastest first.
const RECORD_FORMATS: [&str; 3] = [TFRECORD, "array_record", "riegeli"];
/// A larger count is damage, and not worth making names for.
const MAX_SHARDS: u64 = 1_000_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    #[serde(default)]
    name: String,
    #[serde(default, alias = "file_format")]
    file_format: String,
    #[serde(default, alias = "alternative_file_formats")]
    alternative_file_formats: Vec<String>,
    #[serde(default)]
    splits: Vec<Split>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Split {
    name: String,
    #[serde(default, alias = "filepath_template")]
    filepath_template: String,
    #[serde(default, alias = "shard_lengths")]
    shard_lengths: Vec<Value>,
    #[serde(default, alias = "num_shards")]
    num_shards: Value,
}

/// Protobuf's JSON has 64-bit numbers as strings.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

impl Split {
    fn shard_count(&self) -> u64 {
        match self.shard_lengths.len() {
            0 => number(&self.num_shards).filter(|count| *count <= MAX_SHARDS).unwrap_or(0),
            count => count as u64,
        }
    }

    /// The path of its shards, with only their numbers left to fill in.
    fn pattern(&self, data_set: &str, format: &str) -> String {
        let template = if self.filepath_template.is_empty() { TEMPLATE } else { &self.filepath_template };
        (template
            .replace("{DATASET}", data_set)
            .replace("{SPLIT}", &self.name)
            .replace("{FILEFORMAT}", format))
        .replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
    }

    fn shards(&self, data_set: &str, format: &str) -> impl Iterator<Item = (PathBuf, Listing)> {
        let count = self.shard_count();
        let width = count.to_string().len().max(5);
        let pattern = self.pattern(data_set, format).replace("{NUM_SHARDS}", &format!("{count:0width$}"));
        (0..count).map(move |nth| {
            let records = self.shard_lengths.get(nth as usize).and_then(number);
            let path = pattern.replace("{SHARD_INDEX}", &format!("{nth:0width$}"));
            (path.into(), Listing { split: self.name.clone(), records })
        })
    }

    fn could_have(&self, data_set: &str, path: &str) -> bool {
        RECORD_FORMATS.iter().any(|format| {
            let pattern = self.pattern(data_set, format);
            let start = pattern.split('{').next();
            let end = pattern.rsplit('}').next();
            start.zip(end).is_some_and(|(start, end)| path.starts_with(start) && path.ends_with(end))
        })
    }
}

/// The split in a name of the form `DATASET-SPLIT.FORMAT-...`. The name of a data set has no dash.
pub(crate) fn usual_split(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let (stem, _) = RECORD_FORMATS.iter().find_map(|format| name.split_once(&format!(".{format}-")))?;
    Some(stem.split_once('-')?.1)
}

impl Manifest {
    pub(crate) fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// The split that a file is named for, whether or not it is listed. `below` is its path in the folder.
    pub(crate) fn split_of<'a>(&'a self, below: &'a Path) -> Option<&'a str> {
        let path = below.to_str()?.replace('\\', "/");
        let splits = self.splits.iter().filter(|split| split.could_have(&self.name, &path));
        let named = splits.map(|split| split.name.as_str()).max_by_key(|name| name.len());
        named.or(usual_split(below).filter(|_| below.iter().count() == 1))
    }

    /// Whether a file is of a split whose shards are not listed.
    fn leaves_open(&self, below: &Path) -> bool {
        let name = self.split_of(below);
        self.splits.iter().any(|split| split.shard_count() == 0 && Some(split.name.as_str()) == name)
    }

    /// The shards in each format that the data set is stored in. Records, which have its features, are first.
    fn formats(&self) -> Vec<Shards> {
        let own = if self.file_format.is_empty() { TFRECORD } else { &self.file_format };
        let mut formats: Vec<_> = self.alternative_file_formats.iter().map(String::as_str).collect();
        formats.insert(0, own);
        formats.sort_by_key(|format| {
            RECORD_FORMATS.iter().position(|known| known == format).unwrap_or(usize::MAX)
        });
        let shards = |format| self.splits.iter().flat_map(|split| split.shards(&self.name, format)).collect();
        formats.into_iter().map(shards).collect()
    }
}

/// By their paths in the folder.
type Shards = BTreeMap<PathBuf, Listing>;

/// A folder that has a manifest.
struct DataSet {
    folder: Place,
    manifest: Manifest,
    formats: Vec<Shards>,
}

/// The files of one input, held to the manifests above them.
#[derive(Default)]
pub(super) struct Held {
    /// The shards that are listed, and the files that no manifest has a say about.
    pub(super) files: Vec<InputFile>,
    pub(super) passed_over: Vec<InputFile>,
    pub(super) missing: Vec<Missing>,
    /// What is wrong without being in the way of a read.
    pub(super) flaws: Vec<Error>,
}

/// Reads each folder's manifest once, however many inputs lie in it.
#[derive(Default)]
pub(super) struct Manifests {
    /// By the folder as it is shown. An error is that of a manifest which cannot be read.
    known: HashMap<PathBuf, Result<Option<Arc<DataSet>>>>,
}

/// Where the files of one input were found.
pub(super) struct Search<'a> {
    /// The folder that their relative paths start from.
    pub(super) root: &'a Place,
    /// Whether they are all that is there, so that a manifest would be among them.
    pub(super) is_whole_folder: bool,
    /// Whether the input would have a file of this relative path, were there one.
    pub(super) selects: &'a dyn Fn(&Path) -> bool,
}

impl Place {
    /// The content of one of TFDS's files in this folder, if it is there.
    pub(crate) fn read_metadata(&self, name: &str, monitor: &Monitor) -> Result<Option<Vec<u8>>> {
        self.with_path(self.path.join(name)).look_for(monitor, |refusal| {
            monitor.warn(format!("{refusal}; it may not exist, and the shards are read without it"));
        })
    }
}

/// `seen` is the manifest, if a listing has shown it.
fn load(folder: Place, seen: Option<&InputFile>, monitor: &Monitor) -> Result<Option<Arc<DataSet>>> {
    let content = match seen {
        Some(file) => file.place().read_small(monitor)?,
        // If the shards are named like those of TFDS, reading them warns of a doubt.
        None => folder.with_path(folder.path.join(INFO)).look_for(monitor, drop)?,
    };
    let Some(content) = content else { return Ok(None) };
    match Manifest::parse(&encoding_rs::UTF_8.decode(&content).0) {
        Ok(manifest) => Ok(Some(Arc::new(DataSet { folder, formats: manifest.formats(), manifest }))),
        // Hugging Face has a file of this name too.
        Err(error) if error.is_data() => Ok(None),
        Err(error) => {
            let error =
                Error::new(ErrorKind::Data, format!("this is not JSON, so it lists no shards: {error}"));
            Err(folder.with_path(folder.path.join(INFO)).fault(error))
        }
    }
}

impl Manifests {
    /// Sorts `files` by the nearest manifest above each.
    pub(super) fn hold(
        &mut self,
        files: Vec<InputFile>,
        search: &Search<'_>,
        monitor: &Monitor,
    ) -> Result<Held> {
        let mut held = Held::default();
        let data_sets = self.find(&files, search, &mut held.flaws, monitor)?;
        let mut members = BTreeMap::<&Path, Vec<_>>::new();
        for file in files {
            let nearest =
                file.relative.ancestors().skip(1).find_map(|folder| data_sets.get_key_value(folder));
            match nearest.filter(|_| !is_hidden(&file.relative)) {
                Some((folder, _)) => members.entry(folder).or_default().push(file),
                None => held.files.push(file),
            }
        }
        for (folder, files) in members {
            let selects = |below: &Path| (search.selects)(&folder.join(below));
            data_sets[folder].hold(
                files,
                &RequestedPart { folder, selects: &selects },
                &mut held,
                monitor,
            )?;
        }
        held.files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(held)
    }

    /// Gives those of `files`, which all lie in `folder`, what its manifest says of them.
    pub(super) fn annotate(
        &mut self,
        files: &mut [InputFile],
        folder: &Place,
        monitor: &Monitor,
    ) -> Result<()> {
        let search = Search { root: folder, is_whole_folder: false, selects: &|_| false };
        for data_set in self.find(files, &search, &mut Vec::new(), monitor)?.values() {
            for file in files.iter_mut() {
                let path = without_compression(&file.relative);
                file.listing = data_set.formats.iter().find_map(|shards| shards.get(&path)).cloned();
                file.split = data_set.split_of(file, &path);
            }
        }
        Ok(())
    }

    /// The data sets that `files` may be of, by their folders' paths below the root.
    fn find(
        &mut self,
        files: &[InputFile],
        search: &Search<'_>,
        flaws: &mut Vec<Error>,
        monitor: &Monitor,
    ) -> Result<BTreeMap<PathBuf, Arc<DataSet>>> {
        let mut folders = BTreeMap::new();
        let is_web = search.root.store.as_ref().is_some_and(Store::is_web);
        for file in files.iter().filter(|file| !is_hidden(&file.relative) && !file.is_pipe()) {
            let above = file.relative.ancestors().skip(1);
            if file.relative.ends_with(INFO) {
                folders.extend(above.take(1).map(|folder| (folder, Some(file))));
            // A web server may answer anything for a file that it lacks, so there the name has to give a reason.
            } else if !search.is_whole_folder && (!is_web || usual_split(&file.path).is_some()) {
                above.for_each(|folder| _ = folders.entry(folder).or_default());
            }
        }
        let place_of = |relative: &Path| search.root.with_path(search.root.path.join(relative));
        let new = folders.iter().map(|(relative, seen)| (place_of(relative), *seen));
        let new: Vec<_> = new.filter(|(folder, _)| !self.known.contains_key(&folder.shown())).collect();
        self.known.extend(parallel::map(&new, search.root.threads(), |(folder, seen)| {
            match load(folder.clone(), *seen, monitor) {
                // Without it, a store that fails for a moment would give other rows or types.
                Err(error) if folder.store.is_some() && error.kind() != ErrorKind::Data => Err(error),
                loaded => monitor.check_cancelled().map(|()| (folder.shown(), loaded)),
            }
        })?);
        let mut data_sets = BTreeMap::new();
        for relative in folders.into_keys() {
            match &self.known[&place_of(relative).shown()] {
                Ok(data_set) => data_sets.extend(data_set.clone().map(|found| (relative.to_owned(), found))),
                Err(error) => flaws.push(error.clone()),
            }
        }
        Ok(data_sets)
    }
}

/// The part of a data set that an input asks for.
struct RequestedPart<'a> {
    /// The data set's folder, below the input's root.
    folder: &'a Path,
    /// Whether the input asks for the file of this path in that folder.
    selects: &'a dyn Fn(&Path) -> bool,
}

impl DataSet {
    /// `path` is that of `file` in the folder. A shard that is not listed may still be named for a split.
    fn split_of(&self, file: &InputFile, path: &Path) -> Option<String> {
        let listed = file.listing.as_ref().map(|listing| listing.split.as_str());
        listed.or_else(|| self.manifest.split_of(path)).map(str::to_owned)
    }

    fn hold(
        &self,
        mut files: Vec<InputFile>,
        scope: &RequestedPart<'_>,
        held: &mut Held,
        monitor: &Monitor,
    ) -> Result<()> {
        let below =
            |file: &InputFile| file.relative.strip_prefix(scope.folder).unwrap_or(&file.relative).to_owned();
        for file in &mut files {
            file.split = self.split_of(file, &below(file));
        }
        let present: HashSet<_> = files.iter().map(|file| without_compression(&below(file))).collect();
        let has_any = |shards: &&Shards| present.iter().any(|path| shards.contains_key(path));
        let Some(shards) = self.formats.iter().find(has_any) else {
            // The files have been renamed or converted, or a glob has picked others.
            self.report_absent(&self.formats[0], &HashSet::new(), scope, held);
            held.files.extend(files);
            return Ok(());
        };

        let mut taken = HashSet::new();
        let mut names = ShardNames::default();
        let mut unlisted = Vec::new();
        // In path order, a shard comes before its compressed copy.
        for file in files {
            let path = without_compression(&below(&file));
            match shards.get(&path) {
                Some(listing) if taken.insert(path.clone()) => {
                    names.add(&Name::of(&path));
                    let split = Some(listing.split.clone());
                    held.files.push(InputFile { listing: Some(listing.clone()), split, ..file });
                }
                // The same records in another container, which the manifest accounts for.
                _ if !shards.contains_key(&path)
                    && self.formats.iter().any(|other| other.contains_key(&path)) => {}
                _ if shards.contains_key(&path) => held.passed_over.push(file),
                _ if self.manifest.leaves_open(&path) => held.files.push(file),
                _ if is_description(&path) => {}
                _ => unlisted.push(file),
            }
        }
        self.report_absent(shards, &taken, scope, held);

        let mut strays = Vec::new();
        for file in unlisted {
            let name = Name::of(&file.path);
            let holds_data = names.has(&name)
                || name.has_record_extension()
                || (!name.is_sidecar() && file.holds_records(monitor)?);
            if holds_data { &mut strays } else { &mut held.passed_over }.push(file);
        }
        if let Some(first) = strays.first() {
            let others = match strays.len() as u64 - 1 {
                0 => String::new(),
                more => format!(", nor {}", counted(more, "other")),
            };
            let message =
                format!("{INFO} does not list this file{others}; name a file to read it all the same");
            held.flaws.push(Error::new(ErrorKind::Data, message).in_file(first.name()));
        }
        Ok(())
    }

    /// Adds to `held`, split by split, the shards that are asked for and are not `present`.
    fn report_absent(
        &self,
        shards: &Shards,
        present: &HashSet<PathBuf>,
        scope: &RequestedPart<'_>,
        held: &mut Held,
    ) {
        let mut splits = BTreeMap::<_, Vec<_>>::new();
        for (path, listing) in
            shards.iter().filter(|(path, _)| !present.contains(*path) && (scope.selects)(path))
        {
            let shard = self.folder.with_path(self.folder.path.join(path));
            splits.entry(&listing.split).or_default().push(shard.shown());
        }
        held.missing.extend(splits.into_values().map(|names| Missing {
            names,
            unnamed: 0,
            is_required: false,
        }));
    }
}

/// Whether TFDS keeps a file of this path in its folder to describe the data set.
pub(crate) fn is_description(path: &Path) -> bool {
    let is_known = |name: &str| {
        [INFO, "features.json", "metadata.json", "LICENSE"].contains(&name)
            || [".labels.txt", ".tokens", ".subwords"].iter().any(|end| name.ends_with(end))
    };
    path.iter().count() == 1 && path.to_str().is_some_and(is_known)
}
