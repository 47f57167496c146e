//! Shared locks on ranges of bytes. They are OFD locks, which belong to an open file and not to a process.
//!
//! Only read locks are taken, because they also work on a folder, which cannot be opened for writing.

use std::fs::File;
use std::ops::Range;

use nix::fcntl::{FcntlArg, fcntl};

fn describe(kind: i32, range: Range<i64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start,
        l_len: range.end - range.start,
        l_pid: 0,
    }
}

pub fn lock_range(file: &File, range: Range<i64>) {
    set(file, libc::F_RDLCK, range);
}

pub fn unlock_range(file: &File, range: Range<i64>) {
    set(file, libc::F_UNLCK, range);
}

/// Locks or unlocks a range: `kind` is `F_RDLCK` or `F_UNLCK`. Errors are ignored, so on a file system without OFD
/// locks there is simply no repository lock.
fn set(file: &File, kind: i32, range: Range<i64>) {
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&describe(kind, range)));
}

/// Asks whether a write lock would be blocked, because that reveals any read lock taken through another open of the
/// file.
pub fn is_range_locked(file: &File, range: Range<i64>) -> bool {
    let mut lock = describe(libc::F_WRLCK, range);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
}
