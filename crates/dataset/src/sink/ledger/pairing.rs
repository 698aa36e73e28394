//! Finds the entry that is about each input, though the input may have been renamed or changed since.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format::Entry;
use crate::store::names::{extension, without_compression};
use crate::store::{InputFile, StoredIdentity, lookers, spell};
use crate::{Monitor, Result, parallel};

/// An input, as the ledger knows it.
pub(super) struct Pairing {
    pub(super) identity: StoredIdentity,
    pub(super) digest: String,
    /// The position of its entry. `None` for a new input.
    pub(super) entry: Option<usize>,
    /// Whether it is known to have the content that its entry is about.
    pub(super) is_unchanged: bool,
    /// Whether it only resembles the input that its entry is about, and may have other rows.
    pub(super) is_guess: bool,
}

/// Pairs each of `files` with an entry of its own. Only those that are not as the ledger has them are opened.
///
/// The surer signs come first, so that a log which was rotated is not taken for the new file that has its old name.
pub(super) fn pair(files: &[Arc<InputFile>], entries: &[Entry], monitor: &Monitor) -> Result<Vec<Pairing>> {
    let by_path: HashMap<_, _> =
        entries.iter().enumerate().map(|(at, entry)| (&*entry.input.path, at)).collect();
    let mut is_paired = vec![false; entries.len()];
    let mut pairings = Vec::with_capacity(files.len());
    for identity in StoredIdentity::of_all(files) {
        let at_path = by_path.get(&*identity.path).copied();
        let entry = at_path.filter(|&at| !is_paired[at] && entries[at].input.is_same(&identity));
        let digest = entry.map(|at| entries[at].digest.clone()).unwrap_or_default();
        if let Some(at) = entry {
            is_paired[at] = true;
        }
        pairings.push(Pairing { identity, digest, entry, is_unchanged: entry.is_some(), is_guess: false });
    }
    let others: Vec<_> = (0..files.len()).filter(|&nth| pairings[nth].entry.is_none()).collect();
    if others.is_empty() {
        return Ok(pairings);
    }

    let threads = lookers(others.iter().map(|&nth| &*files[nth]));
    let digests = parallel::map(&others, threads, |&nth| files[nth].stored_digest(files[nth].size, monitor))?;
    for (&nth, digest) in others.iter().zip(digests) {
        pairings[nth].digest = digest;
    }
    let mut by_digest = HashMap::<_, Vec<_>>::new();
    let mut by_inode = HashMap::<_, Vec<_>>::new();
    let mut by_plain_path = HashMap::<_, Vec<_>>::new();
    let mut by_time = HashMap::<_, Vec<_>>::new();
    for (at, entry) in entries.iter().enumerate().filter(|(at, _)| !is_paired[*at]) {
        by_digest.entry(&*entry.digest).or_default().push(at);
        by_plain_path.entry(plain_path(&entry.input)).or_default().push(at);
        if let Some(inode) = entry.input.inode() {
            by_inode.entry(inode).or_default().push(at);
        }
        if let Some(time) = entry.input.exact_time() {
            by_time.entry(time).or_default().push(at);
        }
    }

    let signs = [Sign::PathAndContent, Sign::Inode, Sign::Content, Sign::Time, Sign::Path, Sign::PlainPath];
    let mut guesses = Vec::new();
    for sign in signs {
        for &nth in &others {
            let file = &files[nth];
            let pairing = &mut pairings[nth];
            let identity = &pairing.identity;
            let candidates = match sign {
                _ if pairing.entry.is_some() => continue,
                Sign::PathAndContent | Sign::Path => by_path.get(&*identity.path).map(std::slice::from_ref),
                Sign::Inode => identity.inode().and_then(|inode| by_inode.get(&inode)).map(Vec::as_slice),
                Sign::Content => by_digest.get(&*pairing.digest).map(Vec::as_slice),
                Sign::Time => identity.exact_time().and_then(|time| by_time.get(&time)).map(Vec::as_slice),
                Sign::PlainPath => by_plain_path.get(&plain_path(identity)).map(Vec::as_slice),
            };
            for &at in candidates.unwrap_or_default() {
                if is_paired[at] {
                    continue;
                }
                match sign.weigh(&entries[at], pairing, file, monitor)? {
                    Likeness::Other => {}
                    Likeness::Unsure => guesses.push((nth, at)),
                    Likeness::Same => {
                        is_paired[at] = true;
                        pairing.entry = Some(at);
                        pairing.is_unchanged = entries[at].digest == pairing.digest
                            && entries[at].input.is_vouched_for_by_digest(&pairing.identity);
                        break;
                    }
                }
            }
        }
    }
    for (nth, at) in guesses {
        if pairings[nth].entry.is_none() && !is_paired[at] {
            is_paired[at] = true;
            pairings[nth].entry = Some(at);
            pairings[nth].is_guess = true;
        }
    }
    Ok(pairings)
}

fn plain_path(identity: &StoredIdentity) -> PathBuf {
    without_compression(identity.path.as_ref())
}

/// What an input and an entry have in common.
#[derive(Clone, Copy)]
enum Sign {
    PathAndContent,
    Inode,
    Content,
    /// The time of the last write, which programs that compress a file give to the new one.
    Time,
    Path,
    /// The path but for the extension of a compression.
    PlainPath,
}

/// Whether an input is the one that an entry is about, changed or not.
enum Likeness {
    Same,
    Unsure,
    Other,
}

impl Sign {
    /// For an entry that was looked up by this sign.
    fn weigh(
        self,
        entry: &Entry,
        pairing: &Pairing,
        file: &InputFile,
        monitor: &Monitor,
    ) -> Result<Likeness> {
        use Likeness::{Other, Same, Unsure};
        let old = &entry.input;
        let now = &pairing.identity;
        let is_in_place = old.path == now.path && !entry.is_gone;
        // Large files with equal digests may differ in their middles.
        let by_digest = if old.is_covered_by_digest() { Same } else { Unsure };
        let starts_with_old = || -> Result<bool> {
            Ok((1..=file.size).contains(&old.size) && file.stored_digest(old.size, monitor)? == entry.digest)
        };
        let has_old_compressed = || -> Result<bool> {
            let is_compressed = plain_path(now) != Path::new(&now.path);
            Ok(is_compressed
                && old.size > 0
                && extension(old.path.as_ref()) != extension(now.path.as_ref())
                && file.uncompressed_digest(old.size, monitor)?.as_ref() == Some(&entry.digest))
        };
        // Equal records in another partition are other rows.
        let has_same_keys = || keys_of(&file.relative).iter().all(|key| entry.keys.contains(key));
        Ok(match self {
            Self::PathAndContent if is_in_place && entry.digest == pairing.digest => Same,
            // A file that is written anew in its place may have been copied away first, and its entry is the copy's.
            Self::Inode if is_in_place => Other,
            Self::Inode if old.was_created_with(now) => Same,
            // A later snapshot in another partition may have both the inode and the start of one that has expired.
            Self::Inode if !has_same_keys() && (entry.is_gone || old.creation_time().is_some()) => Other,
            // An inode's number is soon given to another file. It is the same one if it starts with the old content.
            Self::Inode if starts_with_old()? => by_digest,
            Self::Content if has_same_keys() && old.is_vouched_for_by_digest(now) => Same,
            Self::Content if has_same_keys() => Unsure,
            Self::Time if old.path != now.path && plain_path(old) == plain_path(now) => Same,
            Self::Time if has_same_keys() && has_old_compressed()? => Same,
            Self::Path if is_in_place => Same,
            Self::Path if starts_with_old()? => by_digest,
            Self::PlainPath if old.path == now.path => Other,
            Self::PlainPath if has_old_compressed()? => {
                if entry.is_gone {
                    by_digest
                } else {
                    Same
                }
            }
            Self::PlainPath if !entry.is_gone => Unsure,
            _ => Other,
        })
    }
}

/// The `key=value` folders of a file's path.
pub(crate) fn keys_of(path: &Path) -> Vec<String> {
    let folders =
        path.parent().into_iter().flatten().filter(|folder| folder.as_encoded_bytes().contains(&b'='));
    folders.map(|folder| spell(folder.as_ref())).collect()
}
