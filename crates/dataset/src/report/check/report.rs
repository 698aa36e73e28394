//! What a check has found.

use serde::Serialize;

/// One thing that is wrong with a data set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The file that is damaged, unreadable or missing.
    pub file: String,
    /// The number of the damaged record, or of the row of a table, unless the fault is the whole file's.
    pub record: Option<u64>,
    /// Where that record starts in the uncompressed stream.
    pub offset: Option<u64>,
    /// The length of the stretch in the uncompressed stream, as far as it can be known.
    pub bytes: u64,
    /// What is wrong.
    pub cause: String,
    /// The feature, if the fault is that it breaks the schema or holds a broken image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// The rule that it breaks, as [`BrokenRule`] names it, or `decode` for a broken image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'static str>,
}

impl Finding {
    pub(super) fn of_file(file: String, cause: String) -> Self {
        Self { file, record: None, offset: None, bytes: 0, cause, feature: None, rule: None }
    }
}

/// One rule of the schema that a feature breaks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BrokenRule {
    /// The feature's name, or the dotted path of a member. It is empty for the rule `records`.
    pub feature: String,
    /// `type`, `presence`, `length`, `step_length`, `values`, `range`, `finite`, `unique`, `image`, `environment`
    /// or `records`.
    pub rule: &'static str,
    /// How many records break it. That is 0 for a share, which only all records together fall short of.
    pub records: u64,
}

/// A column or a member whose images were decoded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ImageColumn {
    /// Its name, or the dotted path of a member.
    pub name: String,
    /// How many values it has, without the NULLs. Each item of a list counts.
    pub values: u64,
    /// How many of them do not decode. These are findings.
    pub broken: u64,
    /// How many are images of a format that has no decoder, such as GIF. They are no findings.
    pub undecoded: u64,
    /// How many NULLs it has. They are no findings.
    pub nulls: u64,
}

/// What [`Session::check`] has found. It serializes as `tfarrow check --json` prints it.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// How many files were read.
    pub files: u64,
    /// How many of them are damaged.
    pub damaged_files: u64,
    /// How many shards are missing from their series.
    pub missing_shards: u64,
    /// How many records are intact.
    pub records: u64,
    /// How many of those break the schema or a declared type.
    pub mismatched_records: u64,
    /// Each rule that is broken, the one that most records break first.
    pub broken_rules: Vec<BrokenRule>,
    /// The features that the records have and the schema does not list. They are no findings.
    pub new_features: Vec<String>,
    /// The declared features that no record has. They are findings only if a rule asks for them.
    pub vanished_features: Vec<String>,
    /// The columns of images, if images were decoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_columns: Option<Vec<ImageColumn>>,
    /// The damage and the first ten records that break each rule, in file and record order. Then the rules that
    /// all records together break, all broken images, what is wrong with folders, and the missing shards.
    /// Empty if all is well.
    pub findings: Vec<Finding>,
    /// Whether the first row of some file seems to hold an image. Shared with the command; not a stable interface.
    #[doc(hidden)]
    #[serde(skip)]
    pub has_seen_image: bool,
    /// What becomes the session's notes.
    #[serde(skip)]
    pub(super) remarks: Vec<String>,
}

/// The rule that a broken image breaks.
pub(super) const DECODE: &str = "decode";

pub(super) const MISSING: &str = "this shard is missing";

impl CheckReport {
    /// Adds what `other` says about images.
    pub(super) fn add_images(&mut self, other: Self) {
        self.findings.extend(other.findings.into_iter().filter(|finding| finding.rule == Some(DECODE)));
        self.image_columns = other.image_columns;
        self.remarks.extend(other.remarks);
    }

    /// Whether images were to be decoded and none could be tried. Shared with the command; not a stable interface.
    #[doc(hidden)]
    pub fn lacks_images(&self) -> bool {
        let has_none = |column: &ImageColumn| column.values == column.undecoded;
        self.image_columns.as_ref().is_some_and(|columns| columns.iter().all(has_none))
    }

    /// How many findings are damage, and not missing shards or broken rules. Shared with the command; not a stable interface.
    #[doc(hidden)]
    pub fn faults(&self) -> u64 {
        self.findings
            .iter()
            .filter(|finding| finding.rule.is_none() && !finding.cause.starts_with(MISSING))
            .count() as u64
    }
}
