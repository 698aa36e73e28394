//! The files of the folder that may have been made of a new input, when that had another name.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::Path;

use super::Ledger;
use super::format::Entry;
use super::listing::Listing;
use super::pairing::{Pairing, keys_of};
use super::survey::output_of;
use crate::ReadOptions;
use crate::sink::overlap::{Suspect, newest};
use crate::store::names::is_hidden;
use crate::store::{InputFile, Place, spell};

/// Of the inputs that were out of sight before this run too, so many of the latest may have come back.
const RECENT_ENTRIES: usize = 8;

impl Ledger {
    /// For a run that converts the inputs `new`, and before which the entries `were_gone` or not.
    pub(super) fn suspects(
        &self,
        new: &[&InputFile],
        pairings: &[Pairing],
        were_gone: &[bool],
        listing: &Listing,
        read: &ReadOptions,
    ) -> Vec<Suspect> {
        if new.is_empty() {
            return Vec::new();
        }
        let entries = &self.content.inputs;
        let has_rows =
            |file: &&InputFile| self.target.may_have_rows(&file.relative) && !is_hidden(&file.relative);
        let suspect = |file: &InputFile, keys: &[String]| {
            let name = self.target.name_within_route(&file.relative).unwrap_or_else(|| file.relative.clone());
            let keys = [keys, &keys_of(&file.relative)].concat();
            Suspect { file: file.clone(), group: spell(&name), keys, needs_whole_group: false }
        };
        let made_of = |entry: &Entry| -> Vec<Suspect> {
            let files =
                output_of(entry, listing).into_iter().filter_map(|path| listing.files.get(&spell(&path)));
            files.filter(has_rows).map(|file| suspect(file, &entry.keys)).collect()
        };

        let paired: HashSet<_> = pairings.iter().filter_map(|pairing| pairing.entry).collect();
        let unpaired = (0..entries.len()).filter(|at| !paired.contains(at));
        let (just_gone, mut others): (Vec<_>, Vec<_>) =
            unpaired.partition(|&at| entries[at].is_gone && !were_gone[at]);
        let written_at = |at: usize| listing.files.get(entries[at].files.first()?)?.modified_at();
        others.sort_by_cached_key(|&at| Reverse(written_at(at)));
        let is_absent = |entry: &&Entry| {
            let look = || Place::parse(Path::new(&entry.input.path), read)?.file(&self.monitor);
            entry.is_gone || matches!(look(), Ok(None))
        };
        let recent = others.iter().take(RECENT_ENTRIES).map(|&at| &entries[at]).filter(is_absent);
        let mut suspects: Vec<_> = just_gone.iter().flat_map(|&at| made_of(&entries[at])).collect();
        let mut less_likely: Vec<_> = recent.flat_map(made_of).collect();

        let owned: HashSet<_> = entries.iter().flat_map(|entry| output_of(entry, listing)).collect();
        let oldest = new.iter().min_by_key(|file| file.modified_at());
        for file in listing.files.values().filter(has_rows).filter(|file| !owned.contains(&file.relative)) {
            if entries.is_empty() {
                suspects.push(suspect(file, &[]));
            } else if oldest.is_some_and(|input| !input.is_newer_than(file)) {
                less_likely.push(suspect(file, &[]));
            }
        }
        suspects.extend(newest(less_likely));
        suspects
    }
}
