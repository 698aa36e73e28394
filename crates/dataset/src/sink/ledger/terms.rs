//! A plan and an output in the words of the options that ask for them, which stay the same from release to release.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Codec, RecordKind};
use twox_hash::XxHash64;

use crate::plan::{Step, in_words};
use crate::sink::Target;
use crate::store::Place;
use crate::{Error, Monitor, ReadOptions, Result};

const STEPS: &str = "steps";
const SUBQUERY_VALUES: &str = "the digest of the subqueries' values";

/// The value of each option that decides what the files hold. One that has its default is left out, so that a new
/// option changes no stored plan.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Terms(BTreeMap<String, String>);

impl Terms {
    pub(crate) fn of(read: &ReadOptions, steps: &[Step], target: &Target, monitor: &Monitor) -> Result<Self> {
        let written = &target.files.options;
        let flag = |is_set: bool| if is_set { "true".to_owned() } else { String::new() };
        let kind = |kind: RecordKind| if kind == RecordKind::Auto { "" } else { kind.word() }.to_owned();
        let types = |types: &BTreeMap<String, String>| {
            types.iter().map(|(name, word)| format!("{name}={word}")).collect::<Vec<_>>().join(", ")
        };
        let mut terms = vec![
            ("record", kind(read.record)),
            ("lists", flag(read.lists)),
            ("type", types(&read.types)),
            // The file may gain columns. What it makes of the others is held to the folder's schema.
            ("schema", flag(read.schema.is_some())),
            ("message", read.message.clone().unwrap_or_default()),
            ("provenance", flag(read.provenance)),
            (STEPS, in_words(steps)),
            ("format", target.files.format.extension().to_owned()),
            ("compression", written.compression.map(codec_in_words).unwrap_or_default()),
            ("verbatim_csv", flag(written.verbatim_csv)),
            ("written record", kind(written.record)),
            ("written type", types(&written.types)),
            ("feature_lists", written.feature_lists.join(", ")),
            ("group_size", written.group_size.map(|size| size.to_string()).unwrap_or_default()),
            ("index", flag(target.files.has_index)),
            ("partition_by", target.router.partition_by.join(", ")),
        ];
        if read.skips_mismatches() && read.schema.is_some() {
            terms.extend([
                ("on_mismatch", "skip".to_owned()),
                ("the digest of the schema file", schema_digest(read, monitor)?),
                ("environment", read.environment.clone().unwrap_or_default()),
            ]);
        }
        if let Some((splits, key)) = &target.router.splits {
            terms.extend([
                ("splits", splits.in_words()),
                ("by", key.by.join(", ")),
                ("seed", key.seed.to_string()),
            ]);
        }
        let given = terms.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(Self(given.map(|(name, value)| (name.to_owned(), value)).collect()))
    }

    /// `steps` have their subqueries' values in them, which can change while the options stay the same.
    pub(crate) fn add_subquery_values(&mut self, steps: &[Step]) {
        let digest = XxHash64::oneshot(0, in_words(steps).as_bytes());
        self.0.insert(SUBQUERY_VALUES.to_owned(), format!("{digest:016x}"));
    }

    /// Whether the rows say which file they are from.
    pub(super) fn has_provenance(&self) -> bool {
        self.0.contains_key("provenance")
    }

    /// The error for a run with the terms `now` in a folder that was written with these.
    pub(super) fn refuse(&self, now: &Self) -> Error {
        let names: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        let differs = |name: &str| self.0.get(name) != now.0.get(name);
        let differences: Vec<_> = names
            .into_iter()
            // Other steps have another digest, whatever their subqueries give.
            .filter(|name| differs(name) && !(*name == SUBQUERY_VALUES && differs(STEPS)))
            .map(|name| difference(name, self.0.get(name), now.0.get(name)))
            .collect();
        Error::occupied(format!("the folder was written with other options: {}", differences.join("; "))).with_hint(
            "give the same options, or write to another folder. Removing this one starts it anew, and loses the rows \
             of inputs that have gone",
        )
    }
}

/// Says how the term `name` has changed.
fn difference(name: &str, before: Option<&String>, now: Option<&String>) -> String {
    let shown =
        |value: Option<&String>, absent: &str| value.map_or(absent.to_owned(), |value| format!("`{value}`"));
    match name {
        STEPS => format!(
            "the options that choose or change rows and columns were {}, and are {} now",
            shown(before, "none"),
            shown(now, "none")
        ),
        SUBQUERY_VALUES => "a subquery gives other values now than it did for the earlier files".to_owned(),
        _ => format!("{name} was {}, and is {} now", shown(before, "not given"), shown(now, "not given")),
    }
}

/// Stands for a schema file that decides which records are kept. Empty if there is none, which its reader reports.
fn schema_digest(read: &ReadOptions, monitor: &Monitor) -> Result<String> {
    let Some(path) = &read.schema else { return Ok(String::new()) };
    let place = Place::parse(path, read)?;
    if place.store.is_none() && place.local_path().metadata().is_ok_and(|found| !found.is_file()) {
        let error = Error::usage("a schema that decides which records are kept has to be read twice");
        return Err(place.fault(error).with_hint("save it as a file"));
    }
    let content = place.read_small(monitor)?;
    Ok(content.map(|content| format!("{:016x}", XxHash64::oneshot(0, &content))).unwrap_or_default())
}

fn codec_in_words(codec: Codec) -> String {
    match codec {
        Codec::None => "none".to_owned(),
        Codec::Zstd(level) => format!("zstd:{level}"),
        Codec::Lz4 => "lz4".to_owned(),
        Codec::Snappy => "snappy".to_owned(),
        Codec::Gzip => "gzip".to_owned(),
        Codec::Zlib => "zlib".to_owned(),
        Codec::Brotli => "brotli".to_owned(),
        other => format!("{other:?}").to_lowercase(),
    }
}
