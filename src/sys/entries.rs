//! The two calls on an open folder for which nix does not serve.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, RenameFlags};
use rustix::io::Result;

/// The names in a folder. libc's listing takes more system calls, and a buffer of 32 KiB.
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

/// nix has this for Linux only.
pub fn rename_no_replace(folder: impl AsFd, from: &Path, to: &Path) -> Result<()> {
    fs::renameat_with(&folder, from, &folder, to, RenameFlags::NOREPLACE)
}
