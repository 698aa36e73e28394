//! What the names of files say about them.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use tfarrow_bridge::{Codec, Format, WriteOptions};
use tfarrow_core::container;

use crate::find::ShardSpec;
use crate::store::InputFile;
use crate::store::names::{COMPRESSION_EXTENSIONS, INDEX_EXTENSION, Name, extension, without_compression};
use crate::{Error, Result};

/// The extensions of a name, in lower case. A `@N` in it is passed over.
fn extensions_of(path: &Path) -> Vec<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    name.split('.').skip(1).map(|part| part.split('@').next().unwrap_or_default().to_owned()).collect()
}

/// Whether the name has no extension, which might stand for any format. A number, as in `data.1` or `data.v2`, is none.
pub(super) fn says_nothing(path: &Path) -> bool {
    let mut extensions = extensions_of(path);
    extensions.pop_if(|last| COMPRESSION_EXTENSIONS.contains(&&**last));
    let is_number = |text: &str| !text.strip_prefix('v').unwrap_or(text).contains(char::is_alphabetic);
    extensions.last().is_none_or(|last| last.contains("-of-") || is_number(last))
        && !Name::of(path).has_record_extension()
}

/// Whether readers of a folder in `format` take a file of this name for one of its own.
pub(super) fn is_of_format(path: &Path, format: Format) -> bool {
    if format.holds_records() {
        return is_for_records(path) && extension(path) != INDEX_EXTENSION;
    }
    extension(&without_compression(path)) == format.extension()
}

/// `train-00000-of-00002` for `train-00000-of-00002.tfrecord`: the other name that a shard's output may have.
pub(super) fn as_bare_shard(path: &Path) -> Option<PathBuf> {
    let plain = without_compression(path);
    let bare = plain.with_extension("");
    if extension(&plain) != Format::TfRecord.extension() || !is_bare_shard(&bare) {
        return None;
    }
    Some(if plain == path { bare } else { bare.with_added_extension(extension(path)) })
}

/// Whether readers would take the file for compressed as a whole, as it will not be.
/// `x.parquet.gzip` is pandas' way to name the codec inside a file.
pub(super) fn promises_missing_compression(path: &Path, format: Format, options: &WriteOptions) -> bool {
    let is_named_so =
        extensions_of(path).last().is_some_and(|last| COMPRESSION_EXTENSIONS.contains(&&**last));
    let is_plain = matches!(format, Format::Csv | Format::JsonLines)
        || (format == Format::TfRecord && options.compression.is_none());
    is_named_so && is_plain
}

/// The format and the compression that a name asks for.
pub(super) fn format_of(path: &Path) -> (Option<Format>, Option<Codec>) {
    let mut extensions = extensions_of(path);
    let codec = match extensions.pop_if(|last| COMPRESSION_EXTENSIONS.contains(&&**last)).as_deref() {
        None => None,
        Some("gz" | "gzip") => Some(Codec::Gzip),
        Some("z" | "zz" | "zlib" | "deflate") => Some(Codec::Zlib),
        Some(_) => return (None, None),
    };
    let format = match extensions.last() {
        Some(extension) => Format::from_extension(extension),
        // A bare `train@64` is TensorFlow's own way to write it.
        None => ShardSpec::parse(path).map(|_| Format::TfRecord),
    };
    (
        format.filter(|format| {
            codec.is_none() || matches!(format, Format::TfRecord | Format::Csv | Format::JsonLines)
        }),
        codec,
    )
}

/// Whether the name is that of a file of records or a shard, or of the index of one.
pub(super) fn is_for_records(path: &Path) -> bool {
    let path = without_compression(&if extension(path) == INDEX_EXTENSION {
        path.with_extension("")
    } else {
        path.into()
    });
    is_bare_shard(&path) || Name::of(&path).has_record_extension()
}

/// Whether a TFRecord file can have this name: it stands for no other format, and no compression that cannot be written.
pub(super) fn suits_records(path: &Path) -> bool {
    let name = Name::of(path);
    let is_compressed = without_compression(path) != path;
    !name.has_other_extension()
        && name.container().is_none_or(|container| container == container::Format::TfRecord)
        && (!is_compressed || format_of(path).1.is_some())
}

fn is_bare_shard(path: &Path) -> bool {
    path.to_string_lossy().ends_with(|c: char| c.is_ascii_digit()) && ShardSpec::is_shard(path)
}

/// The name of the output for the input `source`.
pub(super) fn for_input(source: &Path, format: Format, codec: Option<Codec>) -> PathBuf {
    let mut name = without_compression(source);
    let old = extension(&name);
    let is_records = Name::of(&name).has_record_extension();
    // `x.tfrecord-00000-of-00004` keeps its numbers.
    let numbers = old.split_once('-').map(|(_, numbers)| numbers).filter(|_| is_records);
    match numbers {
        Some(_) if Format::from_extension(&old) == Some(format) => {}
        Some(numbers) if format.holds_records() => {
            _ = name.set_extension(format!("{}-{numbers}", format.extension()))
        }
        Some(_) => _ = name.add_extension(format.extension()),
        None => {
            if is_records || Name::of(&name).table_format().is_some() && !old.contains('-') {
                name.set_extension("");
            }
            // A bare shard's name is TensorFlow's own way to write TFRecord.
            let says_it = (is_bare_shard(&name) && !is_records)
                || Format::from_extension(&extension(&name)) == Some(format);
            if format != Format::TfRecord || !says_it {
                name.add_extension(format.extension());
            }
        }
    }
    match (format, codec) {
        (Format::TfRecord, Some(Codec::Gzip)) => name.with_added_extension("gz"),
        (Format::TfRecord, Some(Codec::Zlib)) => name.with_added_extension("zz"),
        _ => name,
    }
}

/// Refuses two sources whose outputs would have one name.
pub(crate) fn check_distinct(names: &[PathBuf], sources: &[&InputFile]) -> Result<()> {
    let mut seen = HashSet::new();
    let Some(second) = names.iter().position(|name| !seen.insert(name)) else { return Ok(()) };
    let first = names.iter().position(|name| *name == names[second]).unwrap_or(second);
    let a = sources[first].name();
    let b = sources[second].name();
    let name = names[second].display();
    let error =
        Error::io(io::ErrorKind::AlreadyExists, format!("{a} and {b} would both be written as {name}"));
    Err(error.with_hint("give the folder that holds both as the input, or handle them one at a time"))
}
