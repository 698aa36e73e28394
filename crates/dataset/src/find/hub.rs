//! What Hugging Face's metadata says of the files beside it: which of them hold rows, and of which split.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use super::INFO;
use super::card::{CARD, header, one_or_many};
use crate::store::{InputFile, Place};
use crate::{Monitor, Result};

/// `save_to_disk` lists the files of one split in this.
const STATE: &str = "state.json";
/// `save_to_disk` lists the folders of the splits in this.
const SPLIT_FOLDERS: &str = "dataset_dict.json";
/// The split of files for which a card names none.
const DEFAULT_SPLIT: &str = "train";

/// The folders among `files` that have a card, by their relative paths.
pub(super) fn folders_with_cards(files: &[InputFile]) -> Vec<PathBuf> {
    let cards = files.iter().filter(|file| file.relative.ends_with(CARD));
    cards.filter_map(|card| card.relative.parent()).map(Path::to_owned).collect()
}

/// Gives `files`, which were found below `root`, their splits. Takes out those that hold no rows, and returns them.
pub(super) fn hold(
    files: &mut Vec<InputFile>,
    cards: &[PathBuf],
    root: &Place,
    monitor: &Monitor,
) -> Result<Vec<InputFile>> {
    let mut unlisted = Vec::new();
    let saved = files.iter().filter(|file| may_be_saved(file));
    let saved: BTreeSet<_> = saved.filter_map(|file| file.relative.parent()).map(Path::to_owned).collect();
    for folder in saved {
        let Some(saved) = Saved::read(root, &folder, monitor)? else { continue };
        unlisted.extend(files.extract_if(.., |file| {
            if file.relative.parent() != Some(&folder) {
                return false;
            }
            let name = name_of(file).into_owned();
            file.split = saved.split_of(&name);
            !saved.has_rows_in(&name)
        }));
    }
    // The card that is nearest to a file has the first say.
    let mut cards: Vec<_> = cards.iter().collect();
    cards.sort_by_key(|folder| std::cmp::Reverse(folder.iter().count()));
    for folder in cards {
        let is_open = |file: &InputFile| file.split.is_none() && file.relative.starts_with(folder);
        if !files.iter().any(is_open) {
            continue;
        }
        let Some(card) = Card::read(&root.join(folder), monitor)? else { continue };
        let mut configs = BTreeSet::new();
        for file in files.iter_mut().filter(|file| is_open(file)) {
            if let Some(listed) =
                card.listing_of(file.relative.strip_prefix(folder).unwrap_or(&file.relative))
            {
                configs.insert(listed.config.as_str());
                file.split = Some(listed.split.clone());
            }
        }
        // A card that lists none of the files is of others, from which these were made.
        if !configs.is_empty() {
            unlisted.extend(files.extract_if(.., |file| is_open(file)));
        }
        if configs.len() > 1 {
            let configs = Vec::from_iter(configs).join(", ");
            monitor
                .note(format!("the configs {configs} are read as one table; a folder or a glob picks one"));
        }
    }
    Ok(unlisted)
}

/// What `map` and `filter` leave beside the files of a data set.
fn is_cache_file(name: &str) -> bool {
    name.starts_with("cache-") && name.ends_with(".arrow")
}

fn name_of(file: &InputFile) -> Cow<'_, str> {
    file.path.file_name().unwrap_or_default().to_string_lossy()
}

/// In a store each look for metadata costs a request, so there the name has to give a reason.
fn may_be_saved(file: &InputFile) -> bool {
    let name = name_of(file);
    let is_named_so = is_cache_file(&name) || (name.starts_with("data-") && name.contains("-of-"));
    name.ends_with(".arrow") && (file.is_local() || is_named_so)
}

/// Takes the cache files out of `files` that are there with their data set's own, as a shell's `saved/*.arrow`
/// names them, and returns them.
pub(super) fn take_cache_files(files: &mut Vec<InputFile>, monitor: &Monitor) -> Result<Vec<InputFile>> {
    let cached = files.iter().filter(|file| is_cache_file(&name_of(file)));
    let cached: BTreeMap<_, _> = cached.map(|file| (file.path.parent(), file)).collect();
    let mut folders = BTreeSet::new();
    for (folder, cache_file) in cached {
        let is_own = |file: &InputFile| file.path.parent() == folder && !is_cache_file(&name_of(file));
        if files.iter().any(is_own)
            && Saved::read(&cache_file.place().parent(), "".as_ref(), monitor)?.is_some()
        {
            folders.extend(folder.map(Path::to_owned));
        }
    }
    let is_in_folders = |file: &InputFile| file.path.parent().is_some_and(|folder| folders.contains(folder));
    Ok(files.extract_if(.., |file| is_cache_file(&name_of(file)) && is_in_folders(file)).collect())
}

/// The content of a JSON file that may not be there. One that is no JSON is another program's.
fn read_json(place: &Place, monitor: &Monitor) -> Result<Option<Value>> {
    Ok(place.look_for(monitor, drop)?.and_then(|content| serde_json::from_slice(&content).ok()))
}

/// A folder of Arrow files that `datasets` has written.
enum Saved {
    /// By `save_to_disk`.
    Listed { files: Vec<String>, split: Option<String> },
    /// By `load_dataset`, as its cache. The files are named `DATASET-SPLIT`.
    Cached { splits: Vec<String> },
}

impl Saved {
    fn read(root: &Place, folder: &Path, monitor: &Monitor) -> Result<Option<Self>> {
        let state = read_json(&root.join(folder).join(STATE), monitor)?;
        let Some(listed) = state.as_ref().and_then(|state| state["_data_files"].as_array()) else {
            let info = read_json(&root.join(folder).join(INFO), monitor)?;
            let splits = info.as_ref().and_then(|info| info["splits"].as_object());
            return Ok(splits.map(|splits| Self::Cached { splits: splits.keys().cloned().collect() }));
        };
        let mut files: Vec<_> =
            listed.iter().filter_map(|file| file["filename"].as_str()).map(str::to_owned).collect();
        let mut split = None;
        if let (Some(above), Some(name)) = (folder.parent(), folder.file_name())
            && let Some(dict) = read_json(&root.join(above).join(SPLIT_FOLDERS), monitor)?
            && let Some(splits) = dict["splits"].as_array()
        {
            split = splits.iter().filter_map(Value::as_str).find(|split| name == *split).map(str::to_owned);
            // Saving again leaves the folder of a split that the data set no longer has.
            if split.is_none() {
                files.clear();
            }
        }
        Ok(Some(Self::Listed { files, split }))
    }

    fn has_rows_in(&self, name: &str) -> bool {
        match self {
            Self::Listed { files, .. } => files.iter().any(|file| file == name),
            Self::Cached { .. } => !is_cache_file(name),
        }
    }

    fn split_of(&self, name: &str) -> Option<String> {
        match self {
            Self::Listed { split, .. } => split.clone(),
            Self::Cached { splits } => {
                name.rsplit(['-', '.']).find_map(|part| splits.iter().find(|split| *split == part)).cloned()
            }
        }
    }
}

/// The `configs` in the YAML at the start of a README.md, with the default one first.
struct Card(Vec<Listed>);

/// Some files of one split.
struct Listed {
    config: String,
    split: String,
    pattern: Pattern,
}

/// A scalar of the header, unless it is one of YAML's ways to give none.
fn given_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !["", "~", "null"].contains(text))
}

impl Card {
    fn read(folder: &Place, monitor: &Monitor) -> Result<Option<Self>> {
        let content = folder.join(CARD).look_for(monitor, drop)?;
        Ok(content.and_then(|content| Self::parse(&encoding_rs::UTF_8.decode(&content).0)))
    }

    fn parse(text: &str) -> Option<Self> {
        let header = header(text)?;
        let mut configs: Vec<_> = one_or_many(header.get("configs")?).iter().collect();
        let is_true = |value: &Value| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"));
        configs.sort_by_key(|config| !is_true(&config["default"]) && config["config_name"] != "default");

        let mut listed = Vec::new();
        for config in configs {
            let folder = Path::new(given_text(&config["data_dir"]).unwrap_or_default());
            for entry in one_or_many(&config["data_files"]) {
                let paths = if entry.is_object() { &entry["path"] } else { entry };
                for path in one_or_many(paths).iter().filter_map(Value::as_str) {
                    listed.push(Listed {
                        config: config["config_name"].as_str().unwrap_or_default().to_owned(),
                        split: given_text(&entry["split"]).unwrap_or(DEFAULT_SPLIT).to_owned(),
                        pattern: Pattern::new(folder.join(path).to_str()?.trim_start_matches("./")).ok()?,
                    });
                }
            }
            // The files of such a config are found by their names, so the card's list is not whole.
            let files = &config["data_files"];
            if !files.is_array() && !files.is_object() && given_text(files).is_none() {
                return None;
            }
        }
        Some(Self(listed))
    }

    /// `path` is below the card's folder.
    fn listing_of(&self, path: &Path) -> Option<&Listed> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.iter().find(|listed| listed.pattern.matches_path_with(path, options))
    }
}
