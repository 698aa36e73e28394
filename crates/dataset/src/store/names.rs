//! What a file's name says about it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tfarrow_bridge::Format;
use tfarrow_core::container;

/// The extensions of what usually lies beside shards without being one.
const SIDECAR_EXTENSIONS: &str = "cfg crc csv dvc idx index ini ipynb json jsonl lock log md md5 ndjson pb pbtxt \
    proto py sh sha256 spec textproto tfindex toml tsv txt txtpb yaml yml";

/// A file's name without its compression and with no regard to its numbers, so that the shards of one
/// series have equal parts.
#[derive(Debug)]
pub(crate) struct Name {
    /// With `#` for each run of digits.
    stem: String,
    /// In lower case: `tfrecord` for `a.tfrecord.gz` and for `a.tfrecord-00000-of-00002`. Empty if there is none.
    extension: String,
    /// The extension of its compression. Empty if there is none.
    compression: String,
}

/// Extensions that say how an input was stored, and so would be wrong on its output.
pub(crate) const COMPRESSION_EXTENSIONS: &[&str] =
    &["gz", "gzip", "z", "zz", "zlib", "deflate", "zst", "zstd", "bz2", "snappy", "lz4"];

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// `path` without the extension that says how it was compressed.
pub(crate) fn without_compression(path: &Path) -> PathBuf {
    if COMPRESSION_EXTENSIONS.contains(&extension(path).as_str()) {
        path.with_extension("")
    } else {
        path.to_owned()
    }
}

fn without_digits(text: &str) -> String {
    let mut marked: Vec<_> = text.chars().map(|c| if c.is_ascii_digit() { '#' } else { c }).collect();
    marked.dedup_by(|a, b| *a == '#' && *b == '#');
    marked.into_iter().collect()
}

impl Name {
    pub(crate) fn of(path: &Path) -> Self {
        let plain = without_compression(path);
        let numbered = extension(&plain);
        let extension_alone = match numbered.split_once('-') {
            Some((start, shard)) if shard.starts_with(|c: char| c.is_ascii_digit()) => start,
            _ => &numbered,
        };
        Self {
            stem: without_digits(&plain.file_stem().unwrap_or_default().to_string_lossy()),
            extension: extension_alone.to_owned(),
            compression: if plain == path { String::new() } else { extension(path) },
        }
    }

    pub(crate) fn extension(&self) -> &str {
        &self.extension
    }

    pub(crate) fn has_record_extension(&self) -> bool {
        self.container().is_some()
    }

    /// The format of records that the extension stands for.
    pub(crate) fn container(&self) -> Option<container::Format> {
        match Format::from_extension(&self.extension) {
            Some(Format::TfRecord) => Some(container::Format::TfRecord),
            Some(Format::ArrayRecord) => Some(container::Format::ArrayRecord),
            _ => (self.extension == "riegeli").then_some(container::Format::Riegeli),
        }
    }

    /// The format of tables that the extension stands for.
    pub(crate) fn table_format(&self) -> Option<Format> {
        let format =
            if self.extension == "tsv" { Some(Format::Csv) } else { Format::from_extension(&self.extension) };
        format.filter(|format| !format.holds_records())
    }

    pub(crate) fn is_sidecar(&self) -> bool {
        SIDECAR_EXTENSIONS.split(' ').any(|known| known == self.extension)
    }

    /// Whether the extension is that of something other than records.
    pub(crate) fn has_other_extension(&self) -> bool {
        self.is_sidecar() || self.table_format().is_some()
    }

    /// As in `part-3`, which has no extension.
    pub(crate) fn is_numbered(&self) -> bool {
        self.extension.is_empty() && self.stem.ends_with('#')
    }

    /// As in `train-00003-of-00064`.
    pub(crate) fn is_bare_shard(&self) -> bool {
        self.extension.is_empty() && self.stem.ends_with("#-of-#")
    }
}

/// The extensions and stems of the files that are known to hold data.
#[derive(Default)]
pub(crate) struct ShardNames {
    extensions: HashSet<String>,
    stems: HashSet<String>,
    has_bare_shards: bool,
    /// Whether one of the files has no extension.
    pub(crate) has_plain_names: bool,
}

impl ShardNames {
    pub(crate) fn add(&mut self, name: &Name) {
        let extensions = [&name.extension, &name.compression];
        self.extensions.extend(extensions.into_iter().filter(|part| !part.is_empty()).cloned());
        self.stems.insert(name.stem.clone());
        self.has_bare_shards |= name.is_bare_shard();
        self.has_plain_names |= name.extension.is_empty();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stems.is_empty()
    }

    /// Whether a file of this name is named like a shard. An index or a checksum has its shard's stem, and is none.
    pub(crate) fn has(&self, name: &Name) -> bool {
        let extension = if name.extension.is_empty() { &name.compression } else { &name.extension };
        self.extensions.contains(extension)
            || (self.stems.contains(&name.stem) && !name.is_sidecar())
            || (self.has_bare_shards && name.is_bare_shard())
    }
}

/// Whether the file is of a kind that describes a data set, which nobody expects to be read as rows.
pub(crate) fn is_companion(path: &Path) -> bool {
    const EXTENSIONS: [&str; 9] =
        ["crc", "idx", "md", "md5", "pbtxt", "proto", "sha256", "textproto", "txtpb"];
    const NAMES: [&str; 4] = ["license", "license.txt", "readme", "readme.txt"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    EXTENSIONS.contains(&extension(path).as_str()) || NAMES.contains(&name.as_str())
}

pub(crate) fn starts_with(path: &Path, mark: u8) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().first() == Some(&mark))
}

/// Whether the file, or a folder above it, has a name that starts with `.`.
pub(crate) fn is_dotted(relative: &Path) -> bool {
    relative.ancestors().any(|path| starts_with(path, b'.'))
}

/// Spark and Hadoop keep unfinished work in folders that start with `_`. A file that starts so can be a shard.
pub(crate) fn is_hidden(relative: &Path) -> bool {
    is_dotted(relative) || relative.ancestors().skip(1).any(|folder| starts_with(folder, b'_'))
}

/// TensorBoard knows its event files by this alone.
pub(crate) fn is_named_like_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains("tfevents") && !name.ends_with(".profile-empty")
}

pub(crate) const INDEX_EXTENSION: &str = "idx";

/// The name of the index of a file of records.
pub(crate) fn index_name(records: &Path) -> PathBuf {
    records.with_added_extension(INDEX_EXTENSION)
}
