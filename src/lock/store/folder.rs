//! Finds the lock folder, checks that it can be trusted, and opens its subfolders.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::environment::expand_home;
use crate::error::{Cause, Error, Result};
use crate::record::Id;
use crate::sys;
use crate::sys::{Contents, Dir, Errno, Stat, SysError, files, unless_missing, user};
use crate::text;

/// A subfolder of the lock folder.
#[derive(Clone, Copy)]
pub enum Part {
    /// The records of claims and holders.
    Held,
    /// The records of waiters.
    Queue,
    /// The backends' lock files and folders.
    Locks,
    /// Small files about calls and leases, and the FIFOs that wake waiters.
    Marks,
    History,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Queue => "queue",
            Self::Locks => "locks",
            Self::Marks => "marks",
            Self::History => "history",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Default,
    Given(PathBuf),
}

impl Location {
    pub fn new(dir: Option<&Path>) -> Result<Self> {
        let Some(dir) = dir else {
            return Ok(Self::Default);
        };
        Ok(Self::Given(
            files::absolute(&expand_home(text::trim_path(dir))).map_err(Cause::Folder)?,
        ))
    }

    /// Adds a suggested remedy to an error that concerns a file in this folder.
    pub fn with_advice(&self, error: Error) -> Error {
        let folder = self.path();
        Error::from(match error.into_cause() {
            Cause::System(error) if error.is_below(&folder) && error.is_read_only() => {
                Cause::ReadOnlyFolder {
                    error,
                    is_missing: !files::is_folder(&folder),
                    folder,
                }
            }
            Cause::System(error) if error.is_below(&folder) => Cause::Folder(error),
            other => other,
        })
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Default => format!("/tmp/runlock-{}", user::real()).into(),
            Self::Given(path) => path.clone(),
        }
    }

    /// Opens the folder and checks that it can be trusted. Returns `None` if it does not exist yet.
    pub fn open(&self) -> Result<Option<Folder>> {
        let path = self.path();
        let untrusted = |problem, remedy| {
            Error::from(Cause::Untrusted {
                path: path.clone(),
                problem,
                remedy,
            })
        };
        let is_default = matches!(self, Self::Default);
        let opened = if is_default {
            Dir::open_unless_link(&path)
        } else {
            Dir::open(&path)
        };
        let root = match unless_missing(opened) {
            Ok(Some(root)) => root,
            Ok(None) => return Ok(None),
            Err(_) if is_default && Stat::at_link(&path).is_ok_and(|stat| stat.is_link()) => {
                return Err(untrusted("is a symbolic link", "remove the link"));
            }
            Err(error) => return Err(error.into()),
        };
        let stat = root.stat()?;
        if is_default && stat.owner != user::effective() {
            Err(untrusted(
                "belongs to another user",
                "ask root to remove it, or set RUNLOCK_DIR to the same new folder for every caller",
            ))
        } else if is_default && stat.is_open_to_others() {
            Err(untrusted("is open to other users", "give it mode 700"))
        } else {
            Ok(Some(Folder { root, stat }))
        }
    }

    pub fn open_or_create(&self) -> Result<Folder> {
        if let Some(folder) = self.open()? {
            return Ok(folder);
        }
        let path = self.path();
        files::create_private_folders(&path)?;
        Ok(self
            .open()?
            .ok_or_else(|| SysError::new("create the folder", path, Errno::ENOTDIR))?)
    }
}

pub struct Folder {
    pub(super) root: Dir,
    pub(super) stat: Stat,
}

impl Folder {
    /// Opens a subfolder. Returns `None` if it has not been created yet.
    pub fn part(&self, part: Part) -> sys::Result<Option<Dir>> {
        unless_missing(self.root.folder(part.name()))
    }

    pub fn part_or_create(&self, part: Part) -> sys::Result<Dir> {
        if let Some(dir) = self.part(part)? {
            return Ok(dir);
        }
        // Create the subfolder under a temporary name, and rename it only once everyone who shares the lock folder
        // can access it.
        let draft = Id::random().draft_name();
        self.root.make_folder(&draft)?;
        const UNSUPPORTED: [Errno; 4] =
            [Errno::EINVAL, Errno::ENOSYS, Errno::ENOTSUP, Errno::EPERM];
        let placed = match self.root.rename_no_replace(&draft, part.name()) {
            Err(error) if error.is_any(&UNSUPPORTED) => self.root.rename(&draft, part.name()),
            other => other,
        };
        if let Err(error) = placed {
            let _ = self.root.remove_folder(&draft);
            return self.part(part)?.ok_or(error);
        }
        self.root.folder(part.name())
    }

    pub fn marks(&self) -> sys::Result<Dir> {
        self.part_or_create(Part::Marks)
    }

    pub fn publish_mark(&self, name: &str, bytes: &[u8]) -> sys::Result<File> {
        self.marks()?
            .publish(&Id::random().draft_name(), name, bytes)
    }

    /// Reads a mark. One that cannot be read counts as missing, so marks that safety depends on must not be read in
    /// this way.
    pub fn read_mark(&self, name: &str, limit: u64) -> Option<Contents> {
        let marks = self.part(Part::Marks).ok()??;
        marks.read(name, limit).ok()?
    }

    pub fn read_json_mark<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        const MAX_BYTES: u64 = 16 << 20;
        serde_json::from_slice(&self.read_mark(name, MAX_BYTES)?.bytes).ok()
    }

    pub(super) fn remove_mark(&self, name: &str) {
        if let Ok(Some(marks)) = self.part(Part::Marks) {
            let _ = marks.remove(name);
        }
    }

    /// Returns the device and inode that identify this lock folder. The path is not enough, because two private
    /// `/tmp` folders have the same path.
    pub fn identity(&self) -> Vec<u8> {
        let (device, inode) = self.stat.identity;
        format!("{device:x}.{inode:x}\n").into_bytes()
    }

    /// Copies the folder's mode and group to its subfolders, if the subfolder `sample` shows that a `chmod` or
    /// `chgrp` has changed them.
    pub(super) fn pass_on_access(&self, sample: &Dir) {
        let differs =
            |part: Stat| (part.mode ^ self.stat.mode) & 0o077 != 0 || part.group != self.stat.group;
        if self.stat.is_open_to_others() && sample.stat().is_ok_and(differs) {
            for part in [
                Part::Queue,
                Part::Locks,
                Part::Marks,
                Part::History,
                Part::Held,
            ] {
                if let Ok(Some(dir)) = self.part(part) {
                    dir.copy_permissions(&self.stat);
                }
            }
        }
    }
}
