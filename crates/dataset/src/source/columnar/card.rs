//! The features that a Hugging Face data set declares beside its files: in its card, or in `dataset_info.json`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::find::card::{CARD, header, one_or_many};
use crate::store::{InputFile, Place, Store};
use crate::{Monitor, Result};

const INFO: &str = "dataset_info.json";
/// How many folders may lie between a card and its files, as in `data/CONFIG/SPLIT/`.
const MOST_FOLDERS: usize = 3;

/// Reads each folder's description once, however many files lie below it.
#[derive(Default)]
pub(super) struct Descriptions {
    /// The header of the card in each folder that was looked at.
    cards: HashMap<PathBuf, Option<Arc<Value>>>,
    /// The features of the files in each folder.
    features: HashMap<PathBuf, Option<Arc<Value>>>,
}

impl Descriptions {
    /// The features that are declared for `file`, as the JSON of `datasets`.
    pub(super) fn features_of(&mut self, file: &InputFile, monitor: &Monitor) -> Result<Option<Arc<Value>>> {
        // In a bucket each look costs a request, so the file's path has to give a reason.
        let place = file.absolute_place();
        let is_usual = place.path.parent().is_some_and(|folder| folder.ends_with("data"))
            && place.path.to_string_lossy().contains("-of-");
        let is_on_hub = |store: &Store| !store.is_bucket() && !store.is_web();
        if file.is_pipe() || !(is_usual || place.store.as_ref().is_none_or(is_on_hub)) {
            return Ok(None);
        }
        let folder = place.parent();
        if let Some(known) = self.features.get(&folder.shown()) {
            return Ok(known.clone());
        }
        let features = self.search(&folder, monitor)?.map(Arc::new);
        self.features.insert(folder.shown(), features.clone());
        Ok(features)
    }

    fn search(&mut self, folder: &Place, monitor: &Monitor) -> Result<Option<Value>> {
        let info = read(folder, INFO, monitor)?.and_then(|text| serde_json::from_str::<Value>(&text).ok());
        if let Some(features) = info.and_then(|mut info| info.get_mut("features").map(Value::take)) {
            return Ok(Some(features).filter(Value::is_object));
        }
        for above in folder.path.ancestors().take(MOST_FOLDERS + 1) {
            let place = folder.with_path(above);
            if let Entry::Vacant(unread) = self.cards.entry(place.shown()) {
                let card = read(&place, CARD, monitor)?.and_then(|text| header(&text));
                unread.insert(card.map(Arc::new));
            }
            if let Some(card) = &self.cards[&place.shown()] {
                let below = folder.path.strip_prefix(above).unwrap_or(Path::new(""));
                return Ok(config_of(card, below).map(|config| feature(&config["features"])));
            }
        }
        Ok(None)
    }
}

/// The text of a file in `folder`. Nobody has asked for it, so one that cannot be read is done without.
fn read(folder: &Place, name: &str, monitor: &Monitor) -> Result<Option<String>> {
    let place = folder.with_path(folder.path.join(name));
    if place.store.is_none() && !place.path.is_file() {
        return Ok(None);
    }
    let content = place.look_for(monitor, drop).ok().flatten();
    monitor.check_cancelled()?;
    Ok(content.map(|content| encoding_rs::UTF_8.decode(&content).0.into_owned()))
}

/// The `dataset_info` of the configuration whose files lie in the folder `below` the card.
fn config_of<'a>(card: &'a Value, below: &Path) -> Option<&'a Value> {
    let name_of = |config: &'a Value| config["config_name"].as_str().unwrap_or("default");
    let infos = one_or_many(&card["dataset_info"]);
    let named = |name: &str| infos.iter().find(|info| name_of(info) == name);
    let configs = one_or_many(&card["configs"]);
    if configs.iter().any(|config| config.get("data_files").is_some()) {
        let holds_folder =
            |config: &&Value| patterns(&config["data_files"]).iter().any(|own| reaches(own, below));
        let mut own = configs.iter().filter(holds_folder).map(|config| named(name_of(config)));
        let first = own.next()??;
        // Configurations that share a folder are told apart by their files' own metadata.
        return own
            .all(|other| other.is_some_and(|other| other["features"] == first["features"]))
            .then_some(first);
    }
    let by_folder = below.iter().find_map(|folder| named(folder.to_str()?));
    by_folder.or(infos
        .first()
        .filter(|_| infos.len() == 1 && (below == Path::new("") || below.starts_with("data"))))
}

/// The globs in a configuration's `data_files`.
fn patterns(files: &Value) -> Vec<&str> {
    match files {
        Value::String(pattern) => vec![pattern],
        Value::Array(all) => all.iter().flat_map(patterns).collect(),
        Value::Object(split) => split.get("path").map(patterns).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Whether a glob could match a file in `folder`.
fn reaches(pattern: &str, folder: &Path) -> bool {
    let (folders, _) = pattern.rsplit_once('/').unwrap_or_default();
    match pattern.split_once("**") {
        Some((start, _)) => folder.starts_with(start),
        None => glob::Pattern::new(folders).is_ok_and(|own| own.matches_path(folder)),
    }
}

/// A feature as a card spells it, in the JSON of `datasets`. Lists are left out, since the files show them.
fn feature(spelled: &Value) -> Value {
    if let Some(members) = spelled.as_array() {
        let member = |own: &Value| Some((own["name"].as_str()?.to_owned(), feature(own)));
        return Value::Object(members.iter().filter_map(member).collect());
    }
    if let Some(word) = spelled.as_str() {
        return match word {
            "image" | "audio" | "video" | "pdf" | "json" | "nifti" => json!({"_type": class_name(word)}),
            _ => json!({"_type": "Value", "dtype": word}),
        };
    }
    let inner = ["dtype", "list", "large_list", "sequence", "struct"].iter().find_map(|key| spelled.get(key));
    if let Some(inner) = inner {
        return feature(inner);
    }
    let Some((word, options)) = spelled.as_object().into_iter().flatten().find(|(key, _)| *key != "name")
    else {
        return Value::Null;
    };
    let mut options = options.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(by_number)) = options.get("names") {
        let names = (0..by_number.len()).map(|number| by_number.get(&number.to_string()).cloned());
        let Some(names) = names.collect::<Option<Vec<_>>>() else { return Value::Null };
        options.insert("names".to_owned(), names.into());
    }
    for (_, value) in
        options.iter_mut().filter(|(key, _)| !["names", "languages", "mode"].contains(&key.as_str()))
    {
        *value = typed(value);
    }
    options.insert("_type".to_owned(), class_name(word).into());
    Value::Object(options)
}

/// `ClassLabel` for `class_label`, and `Array2D` for `array2_d`.
fn class_name(word: &str) -> String {
    let capitalized = |part: &str| {
        let mut letters = part.chars();
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect::<String>()
    };
    word.split('_').map(capitalized).collect()
}

/// `value` with numbers, booleans and nulls in place of their text.
fn typed(value: &Value) -> Value {
    match value {
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| value.clone()),
        Value::Array(items) => items.iter().map(typed).collect(),
        other => other.clone(),
    }
}
