//! Removes a folder tree of any depth, without following symbolic links or entering mount points.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::dir::restore_owners_rights;
use super::entries::list;
use super::{Context, Result, Stat, unless_missing};

/// The current position in a tree that is being emptied. Only the deepest folder is open, so a deep tree needs no extra
/// file descriptors.
struct Descent {
    folder: OwnedFd,
    names_left: Vec<CString>,
    above: Vec<Level>,
}

/// A folder that has been entered, with what is needed to return to its parent.
struct Level {
    name: CString,
    parent: (u64, u64),
    siblings_left: Vec<CString>,
}

/// Removes a folder and everything in it. A missing folder is not an error.
pub fn remove_tree(path: &Path) -> Result<()> {
    empty_tree(path)?;
    unless_missing(fs::rmdir(path).at("remove", path)).map(drop)
}

/// Removes everything below a folder. If an entry cannot be removed, this continues with the others and then returns
/// the first error.
pub fn empty_tree(path: &Path) -> Result<()> {
    match empty(path) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::BUSY) => {
            let why = std::io::Error::other(
                "a file system is mounted there, and runlock does not delete its files",
            );
            Err(why).at("remove all of", path)
        }
        other => other.at("remove all of", path),
    }
}

fn empty(path: &Path) -> rustix::io::Result<()> {
    let name = CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
    let folder = enter(CWD, &name)?;
    let names_left = list(&folder)?;
    if names_left.is_empty() || !must_be_emptied(CWD, &name)? {
        return Ok(());
    }
    let descent = Descent {
        folder,
        names_left,
        above: Vec::new(),
    };
    descent.remove_all()
}

impl Descent {
    fn remove_all(mut self) -> rustix::io::Result<()> {
        let mut first_failure = Ok(());
        loop {
            let step = if let Some(name) = self.names_left.pop() {
                self.remove_or_enter(name)
            } else if let Some(level) = self.above.pop() {
                let emptied = self.go_up(level)?;
                fs::unlinkat(&self.folder, &emptied, AtFlags::REMOVEDIR)
            } else {
                return first_failure;
            };
            if first_failure.is_ok() && step != Err(Errno::NOENT) {
                first_failure = step;
            }
        }
    }

    fn remove_or_enter(&mut self, name: CString) -> rustix::io::Result<()> {
        match fs::unlinkat(&self.folder, &name, AtFlags::empty()) {
            // macOS answers EPERM for a folder.
            Err(Errno::ISDIR | Errno::PERM) => {}
            other => return other,
        }
        if !must_be_emptied(&self.folder, &name)? {
            return Ok(());
        }
        let inner = enter(&self.folder, &name)?;
        let inner_names = list(&inner)?;
        self.above.push(Level {
            name,
            parent: identity(&self.folder)?,
            siblings_left: std::mem::replace(&mut self.names_left, inner_names),
        });
        self.folder = inner;
        Ok(())
    }

    /// Moves to the parent folder, and returns the name of the folder that it left.
    fn go_up(&mut self, level: Level) -> rustix::io::Result<CString> {
        self.folder = open(&self.folder, c"..")?;
        // Stop if the folder has been moved meanwhile, because its new parent is not part of the tree.
        if identity(&self.folder)? != level.parent {
            return Err(Errno::STALE);
        }
        self.names_left = level.siblings_left;
        Ok(level.name)
    }
}

/// Tries to remove a folder, and returns true if that fails because the folder is not empty.
///
/// This also detects mount points, which fail with `EBUSY` instead. Comparing device numbers would miss a bind mount
/// from the same file system.
fn must_be_emptied(folder: impl AsFd, name: &CStr) -> rustix::io::Result<bool> {
    match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(true),
        other => other.map(|()| false),
    }
}

fn enter(folder: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    let found = Stat::inside(&folder, path)?;
    restore_owners_rights(&folder, path, &found);
    open(folder, name)
}

fn open(folder: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    fs::openat(
        folder,
        name,
        OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

fn identity(folder: &OwnedFd) -> rustix::io::Result<(u64, u64)> {
    Ok(Stat::of_nameless(folder)?.identity)
}
