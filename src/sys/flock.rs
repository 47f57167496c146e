//! Locks on files, without blocking.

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

/// Whether the lock was free, and is now held through `file`.
pub fn try_lock(file: &File, mode: LockMode) -> io::Result<bool> {
    loop {
        // Through the trait: std has methods of the same names.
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

/// Frees the lock for every process that shares the descriptor.
pub fn unlock(file: &File) -> io::Result<()> {
    FileExt::unlock(file)
}

/// A range of a file's bytes that stays marked for as long as any process has this open.
pub struct RangeLock {
    file: File,
    range: Range<i64>,
}

impl RangeLock {
    /// Marks first and looks second, so of two that collide, at least one sees the other and gives `None`.
    pub fn take(file: File, range: Range<i64>) -> Option<Self> {
        os::lock_range(&file, range.clone());
        (!is_range_locked(&file, range.clone())).then_some(Self { file, range })
    }

    /// Frees it for every process that shares the descriptor.
    pub fn release(self) {
        os::unlock_range(&self.file, self.range);
    }
}

pub fn is_range_locked(file: &File, range: Range<i64>) -> bool {
    os::is_range_locked(file, range)
}

/// Marks a range until `unmark_all` is called, or until every process has closed `file`.
pub fn mark_range(file: &File, range: Range<i64>) {
    os::lock_range(file, range);
}

/// Removes the marks that were made through `file`, for every process that shares the descriptor.
pub fn unmark_all(file: &File) {
    os::unlock_range(file, 0..i64::MAX);
}
