//! Locks whole files and ranges of bytes, without blocking.

use std::fs::File;
use std::io::{self, ErrorKind};

use std::ops::Range;

use fs2::FileExt;

use super::os;

#[derive(Clone, Copy, PartialEq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Tries to take a flock through `file`, and returns whether it succeeded.
pub fn try_lock(file: &File, mode: LockMode) -> io::Result<bool> {
    loop {
        // Name the trait explicitly, because std has methods with the same names.
        let locked = match mode {
            LockMode::Shared => FileExt::try_lock_shared(file),
            LockMode::Exclusive => FileExt::try_lock_exclusive(file),
        };
        match locked {
            Ok(()) => return Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Releases the lock for every process that shares the descriptor.
pub fn unlock(file: &File) -> io::Result<()> {
    FileExt::unlock(file)
}

/// A lock on a range of a file's bytes. It lasts until it is released, or until every process has closed the file.
pub struct RangeLock {
    file: File,
    range: Range<i64>,
}

impl RangeLock {
    /// Locks the range, and returns `None` if somebody else has also locked any of it.
    ///
    /// The kernel's locks here are shared, so this locks first and checks second. If two processes collide, at least
    /// one of them sees the other.
    pub fn take(file: File, range: Range<i64>) -> Option<Self> {
        os::lock_range(&file, range.clone());
        (!is_range_locked(&file, range.clone())).then_some(Self { file, range })
    }

    /// Releases the lock for every process that shares the descriptor.
    pub fn release(self) {
        os::unlock_range(&self.file, self.range);
    }
}

/// Whether any of these bytes is locked through another open of the same file.
pub fn is_range_locked(file: &File, range: Range<i64>) -> bool {
    os::is_range_locked(file, range)
}

/// Takes a shared lock on a range. It lasts until `unlock_ranges` is called, or until every process has closed `file`.
pub fn lock_range(file: &File, range: Range<i64>) {
    os::lock_range(file, range);
}

/// Releases the range locks that were taken through `file`, for every process that shares the descriptor.
pub fn unlock_ranges(file: &File) {
    os::unlock_range(file, 0..i64::MAX);
}
