//! What Hugging Face's metadata says of the files beside it: which of them hold rows, and of which split.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use super::INFO;
use super::card::{CARD, header, one_or_many};
use crate::store::{InputFile, Place};
use crate::{Error, Monitor, Result};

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
        let listing_of = |file: &InputFile| card.listing_of(file.relative.strip_prefix(folder).ok()?);
        let listings = files.iter().filter(|file| is_open(file)).filter_map(listing_of);
        let configs: BTreeSet<_> = listings.map(|listed| listed.config.as_str()).collect();
        // A card that lists none of the files is of others, from which these were made.
        if configs.is_empty() {
            continue;
        }
        let config = card.choose(&configs, monitor).map_err(|error| root.join(folder).fault(error))?;
        unlisted.extend(files.extract_if(.., |file| {
            if !is_open(file) {
                return false;
            }
            let Some(listed) = listing_of(file).filter(|listed| listed.config == config) else { return true };
            file.split.clone_from(&listed.split);
            false
        }));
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
    is_default: bool,
    /// `None` if the names of the files tell.
    split: Option<String>,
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
        let is_default = |config: &Value| is_true(&config["default"]) || config["config_name"] == "default";
        configs.sort_by_key(|config| !is_default(config));

        let mut listed = Vec::new();
        for config in configs {
            let folder = given_text(&config["data_dir"]).map(Path::new);
            let listing = |path: &str, split: Option<&str>| {
                let path = folder.unwrap_or("".as_ref()).join(path);
                Some(Listed {
                    config: config["config_name"].as_str().unwrap_or_default().to_owned(),
                    is_default: is_default(config),
                    split: split.map(str::to_owned),
                    pattern: Pattern::new(path.to_str()?.trim_start_matches("./")).ok()?,
                })
            };
            let files = &config["data_files"];
            if !files.is_array() && !files.is_object() && given_text(files).is_none() {
                // Such a config has all the files of its folder. With no folder either, the card's list is not whole.
                listed.push(listing("**", None).filter(|_| folder.is_some())?);
                continue;
            }
            for entry in one_or_many(files) {
                let paths = if entry.is_object() { &entry["path"] } else { entry };
                let split = given_text(&entry["split"]).unwrap_or(DEFAULT_SPLIT);
                for path in one_or_many(paths).iter().filter_map(Value::as_str) {
                    listed.push(listing(path, Some(split))?);
                }
            }
        }
        Some(Self(listed))
    }

    /// The one to read, of the `configs` that have files. They are other data, or other versions of the same rows.
    fn choose<'a>(&self, configs: &BTreeSet<&'a str>, monitor: &Monitor) -> Result<&'a str> {
        let names = Vec::from_iter(configs.iter().copied());
        if let [only] = names[..] {
            return Ok(only);
        }
        let is_default = |name: &str| self.0.iter().any(|listed| listed.is_default && listed.config == name);
        let way_out = "name the folders or the files of those that you want";
        let all = names.join(", ");
        let Some(default) = names.into_iter().find(|name| is_default(name)) else {
            let message = format!("the data set has several configs, and none is the default: {all}");
            return Err(Error::usage(message).with_hint(way_out));
        };
        monitor.note(format!(
            "of the configs {all}, only the default one is read, {default}; for others, {way_out}"
        ));
        Ok(default)
    }

    /// `path` is below the card's folder.
    fn listing_of(&self, path: &Path) -> Option<&Listed> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.0.iter().find(|listed| listed.pattern.matches_path_with(path, options))
    }
}
