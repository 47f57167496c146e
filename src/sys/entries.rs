//! Two operations on an open folder that use rustix, because nix has no suitable version of them.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, RenameFlags};
use rustix::io::Result;

/// Lists the names in a folder, without `.` and `..`. This avoids libc's `readdir`, which needs more system calls and a
/// buffer of 32 KiB.
pub fn list(folder: impl AsFd) -> Result<Vec<CString>> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let own_position = fs::openat(folder, c".", flags, Mode::empty())?;
    let mut names = Vec::new();
    for entry in fs::Dir::new(own_position)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            names.push(name);
        }
    }
    Ok(names)
}

/// Renames an entry, and fails if the new name exists. nix offers this only on Linux.
pub fn rename_no_replace(folder: impl AsFd, from: &Path, to: &Path) -> Result<()> {
    fs::renameat_with(&folder, from, &folder, to, RenameFlags::NOREPLACE)
}
