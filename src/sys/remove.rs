//! Removing a tree, to any depth, without following a link or entering a mount.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::{Context, Result, Stat, unless_missing};

type Outcome<T> = rustix::io::Result<T>;

/// A folder that is being emptied. Only the deepest is open, so the depth costs no descriptors.
struct Level {
    name: CString,
    parent: (u64, u64),
    siblings_left: Vec<CString>,
}

pub fn remove_tree(path: &Path) -> Result<()> {
    empty_tree(path)?;
    unless_missing(fs::rmdir(path).at("remove", path)).map(drop)
}

/// Removes all that is below a folder. What cannot be removed is passed over, and the first reason is returned.
pub fn empty_tree(path: &Path) -> Result<()> {
    let empty = || {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
        let top = enter(CWD, &name)?;
        let names = list(&top)?;
        if !names.is_empty() && must_be_emptied(CWD, &name)? {
            empty_from(top, names)
        } else {
            Ok(())
        }
    };
    let explain = |errno| match errno {
        Errno::BUSY => std::io::Error::other("something is mounted there, which is left alone"),
        other => other.into(),
    };
    unless_missing(empty().map_err(explain).at("remove all of", path)).map(drop)
}

fn empty_from(mut folder: OwnedFd, mut names: Vec<CString>) -> Outcome<()> {
    let mut above = Vec::<Level>::new();
    let mut outcome = Ok(());
    loop {
        let step = if let Some(name) = names.pop() {
            remove_or_enter(&folder, &name).and_then(|entered| {
                let Some((inner, inner_names)) = entered else {
                    return Ok(());
                };
                let parent = identity(&folder)?;
                above.push(Level {
                    name,
                    parent,
                    siblings_left: std::mem::replace(&mut names, inner_names),
                });
                folder = inner;
                Ok(())
            })
        } else if let Some(level) = above.pop() {
            folder = open(&folder, c"..")?;
            // If the folder was moved meanwhile, what is above it now is not part of the tree.
            if identity(&folder)? != level.parent {
                return Err(Errno::STALE);
            }
            names = level.siblings_left;
            fs::unlinkat(&folder, &level.name, AtFlags::REMOVEDIR)
        } else {
            return outcome;
        };
        outcome = outcome.and(if step == Err(Errno::NOENT) {
            Ok(())
        } else {
            step
        });
    }
}

fn remove_or_enter(folder: &OwnedFd, name: &CStr) -> Outcome<Option<(OwnedFd, Vec<CString>)>> {
    match fs::unlinkat(folder, name, AtFlags::empty()) {
        // macOS answers EPERM for a folder.
        Err(Errno::ISDIR | Errno::PERM) if must_be_emptied(folder, name)? => {
            let inner = enter(folder, name)?;
            let names = list(&inner)?;
            Ok(Some((inner, names)))
        }
        Ok(()) | Err(Errno::ISDIR | Errno::PERM) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// Tries to remove a folder. Only an ordinary one fails as "not empty". A mount point fails as "busy", even a
/// bind mount from the same file system, which no device number would give away.
fn must_be_emptied(folder: impl std::os::fd::AsFd, name: &CStr) -> Outcome<bool> {
    match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(true),
        other => other.map(|()| false),
    }
}

/// Opens a folder, after giving its owner the rights that a suite may have taken away.
fn enter(folder: impl std::os::fd::AsFd, name: &CStr) -> Outcome<OwnedFd> {
    let found = Stat::from(fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?);
    if found.is_folder() && found.mode & 0o700 != 0o700 {
        let _ = fchmodat(
            &folder,
            name,
            nix::sys::stat::Mode::S_IRWXU,
            FchmodatFlags::NoFollowSymlink,
        );
    }
    open(folder, name)
}

fn open(folder: impl std::os::fd::AsFd, name: &CStr) -> Outcome<OwnedFd> {
    fs::openat(
        folder,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn identity(folder: &OwnedFd) -> Outcome<(u64, u64)> {
    Ok(Stat::from(fs::fstat(folder)?).identity)
}

/// The names in a folder. It does not use libc, whose listing takes more system calls and a buffer of 32 KiB.
pub(super) fn list(folder: impl std::os::fd::AsFd) -> Outcome<Vec<CString>> {
    let names = fs::Dir::new(open(folder, c".")?)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names
        .filter(|name| {
            !name
                .as_deref()
                .is_ok_and(|name| name == c"." || name == c"..")
        })
        .collect()
}
