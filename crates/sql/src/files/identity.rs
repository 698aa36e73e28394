//! Which paths lead to one file, and whether a path still leads to the file that was listed.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{InputFile, Source};
use crate::{Monitor, counted};

/// What the file system says of a local file or folder at one moment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// 0 where the system has none.
    inode: u64,
    /// An inode's number is soon given to another file.
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
    size: u64,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        // A time before 1970 cannot be sent to another process.
        let known =
            |time: std::io::Result<SystemTime>| time.ok().filter(|time| *time >= SystemTime::UNIX_EPOCH);
        Self {
            inode,
            created: known(metadata.created()),
            modified: known(metadata.modified()),
            size: metadata.len(),
        }
    }

    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.created) == (other.inode, other.created)
    }

    /// A file that has only grown is not replaced. Nor is one that has only another inode: a mounted
    /// bucket numbers its files anew whenever it has forgotten them.
    pub(super) fn is_replaced_by(&self, now: &Self) -> bool {
        !self.is_same_file(now) && (self.modified, self.size) != (now.modified, now.size)
    }
}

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
    match &file.source {
        Source::Remote(store, _) => {
            store.identify(&file.path).to_string_lossy().replacen("s3a://", "s3://", 1).into()
        }
        // A cache keeps equal shards as links to one file, and their metadata still counts each.
        Source::Local(path) if file.listing.is_some() => {
            real_path(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
        }
        Source::Local(path) => real_path(path),
        Source::Pipe(_) | Source::Feed => file.path.clone(),
    }
}

fn links_on_the_way(file: &InputFile) -> usize {
    if file.is_local() { file.location().ancestors().filter(|path| path.is_symlink()).count() } else { 0 }
}

/// Each file once, in path order, under the path with the fewest links. Rows would otherwise count twice.
pub(super) fn without_repeats(mut sightings: Vec<Sighting>, monitor: &Monitor) -> Vec<InputFile> {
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
        same[1..].iter().for_each(|&nth| is_repeat[nth] = true);
    }

    let files = sightings.into_iter().map(|sighting| sighting.file).zip(is_repeat);
    let (repeats, files): (Vec<_>, Vec<_>) = files.partition(|(_, is_repeat)| *is_repeat);
    if let Some((first, _)) = repeats.first() {
        let count = counted(repeats.len() as u64, "file");
        monitor
            .note(format!("the inputs lead to {count} again, such as {}; each is read once", first.name()));
    }
    files.into_iter().map(|(file, _)| file).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::io::Write;

    use tfarrow_core::RecordWriter;

    use crate::{Result, Selection, Session, TfRecordTable};

    fn records(count: usize) -> Vec<u8> {
        let mut writer = RecordWriter::new(Vec::new());
        (0..count).for_each(|_| writer.write(b"").unwrap());
        writer.finish().unwrap()
    }

    fn count(session: &Session, table: &TfRecordTable) -> Result<usize> {
        session.read_table(table, &Selection::default(), |batches| {
            batches.map(|batch| Ok(batch?.num_rows())).sum()
        })
    }

    #[test]
    fn a_file_may_grow_after_it_was_found_but_not_be_replaced() {
        let (folder, session) = (tempfile::tempdir().unwrap(), Session::new(Default::default()));
        let (shard, new) = (folder.path().join("shard"), folder.path().join("new"));
        fs::write(&shard, records(2)).unwrap();
        let table = session.table([&shard]).unwrap();
        fs::OpenOptions::new().append(true).open(&shard).unwrap().write_all(&records(1)).unwrap();
        assert_eq!(count(&session, &table).unwrap(), 3);

        fs::write(&new, records(4)).unwrap();
        fs::rename(&new, &shard).unwrap();
        let error = count(&session, &table).unwrap_err().to_string();
        assert!(error.ends_with("shard: the file was replaced while it was being read"), "{error}");
    }
}
