//! Finds the files that have another's content in another compression, as `gzip -k` leaves them.

use std::collections::HashMap;
use std::io::Read;
use std::time::SystemTime;

use super::repeats::Sighting;
use crate::store::names::without_compression;
use crate::store::{InputFile, Pass};
use crate::{Monitor, Result};

const CHUNK_BYTES: u64 = 256 << 10;

/// How the contents of two files compare, when they are decompressed.
enum Contents {
    /// The first starts with all of the second.
    FirstHasAll,
    /// The second starts with all of the first, and has more.
    SecondHasMore,
    Differ,
}

/// Of `a` and `a.gz`, marks the one whose content the other has too. `sightings` are in path order.
pub(super) fn mark_compressed_copies(sightings: &[Sighting], is_repeat: &mut [bool], monitor: &Monitor) {
    let mut by_plain_path = HashMap::new();
    for (nth, Sighting { file, .. }) in sightings.iter().enumerate() {
        // The metadata of a data set counts each file that it lists.
        if is_repeat[nth] || file.listing.is_some() || !(file.is_local() || file.is_remote()) {
            continue;
        }
        let kept = by_plain_path.entry(without_compression(&file.path)).or_insert(nth);
        if sightings[*kept].file.path == file.path {
            continue;
        }
        // A file that cannot be read stays, so that its reader says what is wrong with it.
        match compare(&sightings[*kept].file, file, monitor).unwrap_or(Contents::Differ) {
            Contents::FirstHasAll => is_repeat[nth] = true,
            Contents::SecondHasMore => is_repeat[std::mem::replace(kept, nth)] = true,
            Contents::Differ => {}
        }
    }
}

fn compare(first: &InputFile, second: &InputFile, monitor: &Monitor) -> Result<Contents> {
    // Programs that compress a file give its time to the new one. Archives give one whole second to many files.
    let since_epoch = first.modified_at().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let has_same_time = since_epoch.is_some_and(|time| time.subsec_nanos() != 0)
        && first.modified_at() == second.modified_at();
    let mut first = first.decompress(Pass::Preview, monitor)?;
    let mut second = second.decompress(Pass::Preview, monitor)?;
    loop {
        let ours = next_chunk(&mut first)?;
        let theirs = next_chunk(&mut second)?;
        if ours != theirs {
            return Ok(if ours.starts_with(&theirs) {
                Contents::FirstHasAll
            } else if theirs.starts_with(&ours) {
                Contents::SecondHasMore
            } else {
                Contents::Differ
            });
        }
        if ours.is_empty() || has_same_time {
            return Ok(Contents::FirstHasAll);
        }
    }
}

fn next_chunk(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut chunk = Vec::new();
    stream.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok(chunk)
}
