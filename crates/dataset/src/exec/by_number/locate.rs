//! Finds where the records of one file are, in the cheapest way that it allows.

use std::io::{self, BufReader};

use serde::{Deserialize, Serialize};
use tfarrow_bridge::Meaning;
use tfarrow_core::container::Format;
use tfarrow_core::places::{Places, Span};
use tfarrow_core::{Compression, Position};

use crate::source::Records;
use crate::source::Table;
use crate::store::names::index_name;
use crate::store::{InputFile, Pass, read_at};
use crate::{Error, ErrorKind, Result};

/// A file whose records can be read in any order.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Located {
    /// Its position in the table.
    pub(super) file: usize,
    pub(super) has_chunks: bool,
    #[serde(with = "SentPlaces")]
    pub(super) places: Places,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Places")]
struct SentPlaces {
    starts: Vec<u64>,
    firsts: Vec<u64>,
    end: u64,
    records: u64,
}

/// Why a file can only be read from its start, if that is so.
pub(super) fn obstacle(table: &Table, file: usize) -> Result<Option<Error>> {
    let file = &table.files[file];
    if file.is_bundle() {
        return Ok(None);
    }
    // The look also shows whether a server takes ranges.
    let compression =
        if file.can_seek() { file.storage(&table.monitor)?.compression } else { Compression::None };
    Ok(Some(match compression {
        _ if !file.can_seek() => "the file can only be read from its start".to_owned(),
        Compression::None => return Ok(None),
        codec => format!("the file is compressed with {codec}, so it has no random access"),
    })
    .map(|why| no_access(table, why).in_file(file.name())))
}

pub(super) fn no_access(table: &Table, why: impl Into<String>) -> Error {
    let has_meanings = table.schema.flattened_fields().into_iter().any(|field| Meaning::of(field).is_some());
    Error::usage(why).with_hint(if has_meanings {
        "`tfarrow convert INPUT -o FOLDER/ --format tfds --container array_record` makes a copy that has random access \
         and keeps class names, images and sounds; `--format array_record` keeps those only with `--write-schema`"
    } else {
        "`tfarrow convert INPUT -o FOLDER/ --format array_record` makes a compressed copy that has random access"
    })
}

/// Locates at least the first `most` records of a file that has no [`obstacle`].
pub(super) fn locate(table: &Table, position: usize, most: u64) -> Result<Located> {
    let file = &table.files[position];
    if file.is_bundle() {
        return Ok(Located { file: position, has_chunks: false, places: of_members(file) });
    }
    let format = file.storage(&table.monitor)?.format;
    let quickly = || match stored(table, file)?.or_else(|| from_cache(table, position, most)) {
        None if format == Format::TfRecord && file.is_local() && !table.options.skips_damage() => {
            Ok(from_headers(table, file, most)?.filter(|places| is_as_listed(places, file)))
        }
        stored => Ok(stored),
    };
    // Reading the records also says exactly what is wrong where the quick ways have failed.
    let places = quickly().and_then(|places| places.map_or_else(|| from_records(table, file, most), Ok));
    let mut places = places.map_err(|error: Error| error.in_file(file.name()))?;
    places.starts.shrink_to_fit();
    places.firsts.shrink_to_fit();
    Ok(Located { file: position, has_chunks: format != Format::TfRecord, places })
}

/// How many records a file has, if the cache, its footer or its `.idx` says.
pub(in crate::exec) fn count_from_index(table: &Table, file: usize) -> Result<Option<u64>> {
    if let Some(entry) = table.entry(file) {
        return Ok(Some(entry.records()));
    }
    if table.records().is_none() || obstacle(table, file)?.is_some() {
        return Ok(None);
    }
    Ok(stored(table, &table.files[file])?.map(|places| places.records))
}

/// What the file's footer or its `.idx` says. Neither knows which records would be skipped as damaged.
fn stored(table: &Table, file: &InputFile) -> Result<Option<Places>> {
    let places = match file.storage(&table.monitor)?.format {
        _ if table.options.skips_damage() => None,
        Format::TfRecord => from_index(table, file)?,
        _ => Places::from_footer(file.size, |range| file.read_range(range, &table.monitor))?,
    };
    Ok(places.filter(|places| is_as_listed(places, file)))
}

fn of_members(bundle: &InputFile) -> Places {
    let mut places = Places::default();
    for (row, member) in (0..).zip(bundle.stored()) {
        places.push(Span { bytes: places.end..places.end + member.size_in_bundle(), records: row..row + 1 });
    }
    places
}

fn is_as_listed(places: &Places, file: &InputFile) -> bool {
    let is_only_the_start = places.end < file.size && places.records < file.listed_records().unwrap_or(0);
    let is_plain = file.storage.get().is_some_and(|storage| storage.format == Format::TfRecord);
    file.listed_records().is_none_or(|listed| listed == places.records) || is_plain && is_only_the_start
}

fn from_index(table: &Table, file: &InputFile) -> Result<Option<Places>> {
    let own = file.absolute_place();
    let index = match own.with_path(index_name(&own.path)).file(&table.monitor) {
        Ok(Some(index)) => index,
        // Without the right to list, a store will not say that an object is absent.
        Err(error) if !error.is_forbidden() => return Err(error),
        _ => return Ok(None),
    };
    let misfit = |why: String| {
        Error::new(ErrorKind::Data, format!("the index does not fit its file: {why}"))
            .in_file(index_name(&file.path).display())
            .with_hint("`tfarrow index --overwrite` writes it anew; the file can also be read with none")
    };
    let text = BufReader::new(index.open(0, Pass::Final, &table.monitor)?);
    let places = Places::from_index(text, file.size).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => misfit(error.to_string()),
        _ => error.into(),
    })?;
    // The same records in another order have the same size, and some of the same offsets.
    if index.is_older_than(file) && from_headers(table, file, u64::MAX)?.is_some_and(|found| found != places)
    {
        return Err(misfit("the file has been written again since".to_owned()));
    }
    Ok(Some(places))
}

/// Just what following the headers would give, since the state of a loader depends on how many records are located.
fn from_cache(table: &Table, file: usize, most: u64) -> Option<Places> {
    let mut places = table.entry(file).filter(|entry| !entry.has_chunks())?.places(&table.monitor)?;
    if most < places.records {
        places.end = places.starts[most as usize];
        places.starts.truncate(most as usize);
        places.records = most;
    }
    Some(places)
}

fn from_headers(table: &Table, file: &InputFile, most: u64) -> Result<Option<Places>> {
    let mut opened = file.open_unchanged()?;
    Places::from_headers(file.size, most, |offset, buffer| {
        table.monitor.check_cancelled()?;
        Ok(read_at(&mut opened, offset, buffer)?)
    })
}

fn from_records(table: &Table, file: &InputFile, most: u64) -> Result<Places> {
    let mut records = Records::open(file, Pass::Final, &table.options, &table.monitor)?;
    let mut places = Places::default();
    let mut last = Position::default();
    // A span is added with all its records, so the first of the next one has to be seen.
    let mut enough = None;
    while records.next(|record| {
        last = record.position;
        Ok(())
    })? {
        let bytes = records.last_span();
        if enough.is_some_and(|start| start != bytes.start) {
            break;
        }
        let first = last.record - (last.offset - bytes.start);
        enough = (last.record + 1 >= most).then_some(bytes.start);
        places.push(Span { bytes, records: first..last.record + 1 });
    }
    Ok(places)
}
