//! Which paths lead to one file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::compressed_copies::mark_compressed_copies;
use super::media::MediaKind;
use crate::store::{InputFile, Location};
use crate::{Monitor, Result, counted};

/// A file as one input has found it.
pub(super) struct Sighting {
    pub(super) file: InputFile,
    /// For an event log, its run: each is one of its own, even if its folder is a link to another's.
    pub(super) run: Option<PathBuf>,
}

/// The path with no link, `.` or `..` in it, as far as it exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Equal for the symbolic links to one file. Hard links are files of their own, as copies are.
fn identity(file: &InputFile) -> PathBuf {
    match &file.location {
        Location::Remote(store, _) => {
            store.identify(&file.path).to_string_lossy().replacen("s3a://", "s3://", 1).into()
        }
        // A cache keeps equal shards as links to one file, and their metadata still counts each. So with equal pictures.
        Location::Local(path) if file.listing.is_some() || MediaKind::of(path).is_some() => {
            real_path(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
        }
        Location::Local(path) => real_path(path),
        Location::Bundle(_) | Location::Pipe(_) | Location::Nowhere => file.path.clone(),
    }
}

fn links_on_the_way(file: &InputFile) -> usize {
    if file.is_local() {
        file.absolute_path().ancestors().filter(|path| path.is_symlink()).count()
    } else {
        0
    }
}

/// Each file once, in path order, under the path with the fewest links. Rows would otherwise count twice.
pub(super) fn without_repeats(mut sightings: Vec<Sighting>, monitor: &Monitor) -> Result<Vec<InputFile>> {
    sightings.sort_by(|a, b| a.file.path.cmp(&b.file.path));
    // Resolving a path takes a system call for each folder, and only files of one inode can be the same.
    let mut by_inode = HashMap::<_, Vec<_>>::new();
    for (nth, Sighting { file, .. }) in sightings.iter().enumerate() {
        by_inode.entry(file.stamp.map(|stamp| stamp.inode)).or_default().push(nth);
    }
    let mut by_identity = HashMap::<_, Vec<_>>::new();
    for nth in by_inode.into_values().filter(|group| group.len() > 1).flatten() {
        let Sighting { file, run } = &sightings[nth];
        by_identity.entry((identity(file), run.clone())).or_default().push(nth);
    }
    let mut is_repeat = vec![false; sightings.len()];
    for mut same in by_identity.into_values().filter(|group| group.len() > 1) {
        same.sort_by_cached_key(|&nth| (links_on_the_way(&sightings[nth].file), nth));
        for &nth in &same[1..] {
            is_repeat[nth] = true;
        }
    }

    mark_compressed_copies(&sightings, &mut is_repeat, monitor)?;

    let files = sightings.into_iter().map(|sighting| sighting.file).zip(is_repeat);
    let (repeats, files): (Vec<_>, Vec<_>) = files.partition(|(_, is_repeat)| *is_repeat);
    if let Some((first, _)) = repeats.first() {
        let count = counted(repeats.len() as u64, "file");
        monitor
            .note(format!("the inputs lead to {count} again, such as {}; each is read once", first.name()));
    }
    Ok(files.into_iter().map(|(file, _)| file).collect())
}
