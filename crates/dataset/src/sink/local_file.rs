//! A new local file, which has its blocks allocated ahead of its bytes where that saves time.
//!
//! ext4 otherwise keeps account of each block as it is written, which is a quarter of the cost of a write.
//! Other file systems are left alone: btrfs, for one, does not compress blocks that were allocated ahead.

use std::fs::File;
use std::io::{self, Write};

/// A smaller file would spend more on the calls than they save.
const LEAST_BYTES: u64 = 1 << 20;
/// The most disk that an open file holds beyond its bytes.
const MOST_AHEAD: u64 = 8 << 20;

pub(super) struct LocalFile {
    file: File,
    written: u64,
    /// The size past which more is allocated.
    next_allocation: u64,
    has_allocated: bool,
}

impl LocalFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, written: 0, next_allocation: LEAST_BYTES, has_allocated: false }
    }

    /// Gives back the blocks that were not needed.
    pub(super) fn finish(self) -> io::Result<()> {
        if self.has_allocated { self.file.set_len(self.written) } else { Ok(()) }
    }
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.written + bytes.len() as u64;
        if end > self.next_allocation {
            let until = end + end.min(MOST_AHEAD);
            let is_worthwhile = allocate(&self.file, self.written, until - self.written);
            self.has_allocated |= is_worthwhile;
            self.next_allocation = if is_worthwhile { until } else { u64::MAX };
        }
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Tries to allocate blocks if the file system gains by that, and says whether it does. The file keeps its size.
#[cfg(target_os = "linux")]
fn allocate(file: &File, offset: u64, length: u64) -> bool {
    use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

    const EXT4: FsWord = 0xEF53;
    let is_ext4 = fstatfs(file).is_ok_and(|system| system.f_type == EXT4);
    if is_ext4 {
        // If the disk is full, the write says so.
        fallocate(file, FallocateFlags::KEEP_SIZE, offset, length).ok();
    }
    is_ext4
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: u64, _: u64) -> bool {
    false
}
