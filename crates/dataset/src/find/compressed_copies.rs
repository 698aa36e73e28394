//! Finds the files that have another's content in another compression, as `gzip -k` leaves them.

use std::collections::HashMap;
use std::io::Read;
use std::time::SystemTime;

use super::repeats::Sighting;
use crate::store::names::without_compression;
use crate::store::{InputFile, Pass};
use crate::{Error, Monitor, Result};

const CHUNK_BYTES: u64 = 256 << 10;
/// Two files are versions of one if their starts and their ends have this much in common. Of small files, half is
/// enough, but not as little as a header may have.
const SHARED_BYTES: usize = 1024;
const FEWEST_SHARED_BYTES: usize = 64;

/// How the contents of two files compare, when they are decompressed.
enum Contents {
    /// The first starts with all of the second.
    FirstHasAll,
    /// The second starts with all of the first, and has more.
    SecondHasMore,
    /// They have much in common, and each has something of its own.
    Versions,
    Differ,
}

/// Of `a` and `a.gz`, marks the one whose content the other has too. `sightings` are in path order.
///
/// Refuses two versions of one file, since nothing says which is right.
pub(super) fn mark_compressed_copies(
    sightings: &[Sighting],
    is_repeat: &mut [bool],
    monitor: &Monitor,
) -> Result<()> {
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
            Contents::Versions => {
                let other = sightings[*kept].file.name();
                let message =
                    format!("this is another version of {other}, so their common rows would count twice");
                let hint =
                    "remove or leave out one of them; if both belong to the data, give one another name";
                return Err(Error::usage(message).in_file(file.name()).with_hint(hint));
            }
            Contents::Differ => {}
        }
    }
    Ok(())
}

fn compare(first: &InputFile, second: &InputFile, monitor: &Monitor) -> Result<Contents> {
    // Programs that compress a file give its time to the new one. Archives give one whole second to many files.
    let since_epoch = first.modified_at().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let has_same_time = since_epoch.is_some_and(|time| time.subsec_nanos() != 0)
        && first.modified_at() == second.modified_at();
    let mut first = first.decompress(Pass::Preview, monitor)?;
    let mut second = second.decompress(Pass::Preview, monitor)?;
    let mut has_equal_chunk = false;
    loop {
        let ours = next_chunk(&mut first)?;
        let theirs = next_chunk(&mut second)?;
        if ours != theirs {
            return Ok(if ours.starts_with(&theirs) {
                Contents::FirstHasAll
            } else if theirs.starts_with(&ours) {
                Contents::SecondHasMore
            } else if has_equal_chunk || share_ends(ours, &mut first, theirs, &mut second)? {
                Contents::Versions
            } else {
                Contents::Differ
            });
        }
        if ours.is_empty() || has_same_time {
            return Ok(Contents::FirstHasAll);
        }
        has_equal_chunk = true;
    }
}

/// Whether two streams, of which the first chunks have been read, have enough in common at their ends.
fn share_ends(
    ours: Vec<u8>,
    our_rest: &mut impl Read,
    theirs: Vec<u8>,
    their_rest: &mut impl Read,
) -> Result<bool> {
    let enough = (ours.len().max(theirs.len()) / 2).clamp(FEWEST_SHARED_BYTES, SHARED_BYTES);
    let at_start = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
    if at_start >= enough {
        return Ok(true);
    }
    let ours = last_bytes(ours, our_rest)?;
    let theirs = last_bytes(theirs, their_rest)?;
    let at_end = ours.iter().rev().zip(theirs.iter().rev()).take_while(|(a, b)| a == b).count();
    Ok(at_start + at_end >= enough)
}

/// The last [`SHARED_BYTES`] of a stream that starts with `bytes`.
fn last_bytes(mut bytes: Vec<u8>, rest: &mut impl Read) -> Result<Vec<u8>> {
    loop {
        bytes.drain(..bytes.len().saturating_sub(SHARED_BYTES));
        let chunk = next_chunk(rest)?;
        if chunk.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(chunk);
    }
}

fn next_chunk(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut chunk = Vec::new();
    stream.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok(chunk)
}
