//! Opens a cache on a disk to the group that its owner has given it to, and to no other.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, fchown};
use std::path::Path;

use super::Key;

/// A folder is a group's if the group may write to it, and its files inherit the group.
const OF_A_GROUP: u32 = 0o2020;
const GROUP_BITS: u32 = 0o070;

/// If the folder above the entries' `folder` is a group's, gives `folder` to that group too, and returns the group.
pub(super) fn share_folder(folder: &Path) -> Option<u32> {
    let above = folder.join("..").metadata().ok()?;
    if above.mode() & OF_A_GROUP != OF_A_GROUP {
        return None;
    }
    let group = above.gid();
    let own = folder.metadata().ok()?;
    if own.gid() != group || own.mode() & GROUP_BITS != GROUP_BITS {
        // Only the folder's owner can do this, and only as a member of the group.
        hand_over(folder, group).ok();
    }
    Some(group)
}

fn hand_over(folder: &Path, group: u32) -> io::Result<()> {
    // While the folder is closed, nobody else can put a link in the place of an entry.
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    chown(folder, None, Some(group))?;
    for found in fs::read_dir(folder)?.flatten() {
        let is_entry = found.file_name().to_str().and_then(Key::from_name).is_some()
            && found.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() == 1);
        if is_entry && let Ok(entry) = File::open(found.path()) {
            share_file(&entry, group);
        }
    }
    fs::set_permissions(folder, Permissions::from_mode(0o2770))
}

/// A file that cannot be given to `group` stays as it is.
pub(super) fn share_file(file: &File, group: u32) {
    let is_of_group = file.metadata().is_ok_and(|metadata| metadata.gid() == group);
    if is_of_group || fchown(file, None, Some(group)).is_ok() {
        file.set_permissions(Permissions::from_mode(0o660)).ok();
    }
}
