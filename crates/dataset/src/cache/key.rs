//! What an entry is for: one version of one file, decoded in one way.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Declarations, RecordKind, Step};
use tfarrow_core::DEFAULT_MAX_RECORD_SIZE;
use twox_hash::XxHash64;

use super::format::VERSION;
use crate::error::redact;
use crate::store::{InputFile, Location, Place, StoredIdentity, spell};
use crate::{Monitor, ReadOptions};

const EXTENSION: &str = ".tfcache";

/// Stands for all that decides how records become values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Decoding(u64);

impl Decoding {
    /// The options that name types, schemas and messages count through what they have `declared`.
    /// `on_corrupt` does not count, since a damaged file has no entry.
    pub(crate) fn new(options: &ReadOptions, declared: &Declarations) -> Self {
        Self(digest(&(
            VERSION,
            options.record.word(),
            options.lists,
            options.max_record_size,
            declared.steps(),
        )))
    }

    /// The options that choose a way of decoding, as they are typed in a shell, and with no secret in them.
    pub(crate) fn arguments(options: &ReadOptions) -> Vec<String> {
        let mut arguments = Vec::new();
        let mut add = |option: &str, value: &str| arguments.push(format!("--{option} {}", quoted(value)));
        if options.record != RecordKind::Auto {
            add("record", options.record.word());
        }
        for (feature, spelling) in &options.types {
            add("type", &format!("{feature}={spelling}"));
        }
        let schemas = options.schema.iter().map(|path| ("schema", path));
        let protos = options.proto.iter().map(|path| ("proto", path));
        let folders = options.proto_path.iter().map(|path| ("proto-path", path));
        for (option, path) in schemas.chain(protos).chain(folders) {
            add(option, &redact(&path.to_string_lossy()));
        }
        if let Some(name) = &options.environment {
            add("environment", name);
        }
        if let Some(name) = &options.message {
            add("message", name);
        }
        if options.max_record_size != DEFAULT_MAX_RECORD_SIZE {
            add("max-record-size", &options.max_record_size.to_string());
        }
        if options.lists {
            arguments.push("--lists".to_owned());
        }
        arguments
    }

    /// What tells a user one way of decoding from another. It is empty for the default.
    pub(crate) fn words(options: &ReadOptions, declared: &Declarations) -> String {
        let mut words = Self::arguments(options);
        if declared.steps().iter().any(|step| matches!(step, Step::Tfds(..))) {
            words.insert(0, "TFDS".to_owned());
        }
        words.join(" ")
    }
}

fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|letter| letter.is_alphanumeric() || "=/._-:".contains(letter));
    if is_plain { value.to_owned() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}

/// The three digests that make an entry's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    /// Of the file's path or URL.
    pub(super) place: u64,
    /// Of its size, inode and times, or of its store's version.
    pub(super) version: u64,
    decoding: Decoding,
}

impl Key {
    /// `None` for a file of which nothing tells whether it has changed, such as a pipe.
    pub(crate) fn of_all(files: &[Arc<InputFile>], decoding: Decoding) -> Vec<Option<Self>> {
        let key = |(file, identity): (&Arc<InputFile>, StoredIdentity)| {
            let place = place_digest(file, &identity)?;
            identity.has_version().then(|| Self { place, version: digest(&identity), decoding })
        };
        files.iter().zip(StoredIdentity::of_all(files)).map(key).collect()
    }

    /// Whether the file that is at `place` now has this key. Not even a change of its mode or links passes.
    pub(crate) fn is_for_file_at(&self, place: &Place, monitor: &Monitor) -> bool {
        let Ok(Some(file)) = place.file(monitor) else { return false };
        Self::of_all(&[Arc::new(file)], self.decoding) == [Some(*self)]
    }

    /// `None` unless `name` is exactly that of an entry.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        let mut digests =
            name.strip_suffix(EXTENSION)?.split('-').map(|hex| u64::from_str_radix(hex, 16).ok());
        let key =
            Self { place: digests.next()??, version: digests.next()??, decoding: Decoding(digests.next()??) };
        (key.name() == name).then_some(key)
    }

    /// The name of the entry's file.
    pub(super) fn name(&self) -> String {
        format!("{:016x}-{:016x}-{:016x}{EXTENSION}", self.place, self.version, self.decoding.0)
    }
}

/// What the keys of all versions of `files` start with.
pub(super) fn place_digests(files: &[Arc<InputFile>]) -> impl Iterator<Item = u64> {
    files
        .iter()
        .zip(StoredIdentity::of_all(files))
        .filter_map(|(file, identity)| place_digest(file, &identity))
}

fn place_digest(file: &InputFile, identity: &StoredIdentity) -> Option<u64> {
    match &file.location {
        Location::Local(_) => Some(digest(&identity.path)),
        // The query of a URL may be what chooses the file.
        Location::Remote(store, _) => Some(digest(&spell(&store.identify(identity.path.as_ref())))),
        _ => None,
    }
}

pub(super) fn digest(value: &impl Serialize) -> u64 {
    XxHash64::oneshot(0, &postcard::to_allocvec(value).expect("names and numbers can be serialized"))
}
