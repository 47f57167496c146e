//! The mkdir protocol's steps on a real file system.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use super::place::{LockPlace, read_pid};
use super::protocol::{Disk, Item, Name, Renamed};
use super::survey::{PID, PidFile, Survey};
use crate::error::{Cause, Error, Result};
use crate::lock::backend::site::Claimant;
use crate::lock::store::spent;
use crate::record::Id;
use crate::sys;
use crate::sys::{Dir, Errno, Pid, SysError, unless_missing};

/// What this contender has written in the lock's folder.
pub struct OwnerFiles {
    pub id: Id,
    /// The pids that it has put in `pid`.
    pub pids: Vec<Pid>,
    /// Its `owner.` entry, if that had to be a copy of its record instead of a hard link.
    pub record_copy: Option<File>,
}

pub struct RealDisk<'a> {
    pub place: &'a LockPlace,
    pub claimant: &'a Claimant<'a>,
    pub written: &'a mut OwnerFiles,
}

pub fn owner_name(id: Id) -> String {
    format!("owner.{id}")
}

fn leaving_name(id: Id) -> String {
    format!("leaving.{id}")
}

/// Replaces `pid` in one step, so that a script never finds it missing.
pub fn replace_pid(folder: &Dir, writer: Id, pid: Pid) -> sys::Result<File> {
    folder.publish(&writer.draft_name(), PID, format!("{pid}\n").as_bytes())
}

impl RealDisk<'_> {
    fn in_lock(&self, name: &str) -> PathBuf {
        self.place.name_of(Name::Lock).join(name)
    }

    fn name_owner(&self, error: SysError) -> Error {
        match self.place.parent.stat_of(&self.place.name) {
            Ok(Some(lock)) if error.is_denied() && lock.owner != sys::user::effective() => {
                Cause::OthersFolder {
                    error,
                    owner: lock.owner,
                }
                .into()
            }
            _ => error.into(),
        }
    }
}

impl Disk for RealDisk<'_> {
    type Folder = Dir;

    fn make(&mut self) -> Result<bool> {
        match self.place.parent.make_folder(&self.place.name) {
            Ok(()) => Ok(true),
            Err(error) if error.is(Errno::EEXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn open(&mut self, name: Name) -> Result<Option<Dir>> {
        let error = match self.place.open(name) {
            Ok(folder) => return Ok(folder),
            Err(error) => error,
        };
        // Remove an inaccessible folder if it is empty. Its creator was killed before making it accessible to others.
        if error.is_denied() && !self.place.is_public {
            let removed = self.place.parent.remove_folder(self.place.name_of(name));
            if removed.is_ok() {
                return Ok(None);
            }
        }
        Err(self.name_owner(error))
    }

    fn survey(&mut self, folder: &Dir) -> sys::Result<Survey> {
        self.place
            .survey(folder, &self.claimant.store.judge, Some(self.written.id))
    }

    fn add_owner(&mut self, folder: &Dir) -> Result<bool> {
        let id = self.written.id;
        self.written.record_copy = None;
        // Try a hard link first. It is much cheaper than a copy, but cannot cross file systems.
        if self.claimant.link_record(folder, &owner_name(id)).is_ok() {
            return Ok(true);
        }
        let header = self.claimant.header.to_line();
        let copy = folder.publish(&id.draft_name(), owner_name(id), &header);
        self.written.record_copy = unless_missing(copy).map_err(|error| self.name_owner(error))?;
        Ok(self.written.record_copy.is_some())
    }

    fn has_owner(&mut self) -> sys::Result<bool> {
        let owner = self.in_lock(&owner_name(self.written.id));
        Ok(self.place.parent.stat_of(owner)?.is_some())
    }

    fn write_pid_and_read_it_back(&mut self, folder: &Dir) -> Result<()> {
        let pid = self.claimant.header.process.pid;
        match folder.create(PID, format!("{pid}\n").as_bytes()) {
            Err(error) if error.is(Errno::EEXIST) => replace_pid(folder, self.written.id, pid),
            created => created,
        }?;
        self.written.pids = vec![pid];
        let why = match read_pid(&self.place.parent, self.in_lock(PID))? {
            Some((found, _)) if found == PidFile::Names(pid) => return Ok(()),
            Some((PidFile::Empty, _)) => "it is empty",
            Some(_) => "it holds something else",
            None => "it has vanished",
        };
        Err(Cause::ReadBack {
            path: folder.path().join(PID),
            why: why.into(),
        }
        .into())
    }

    fn pid_is_anothers(&mut self) -> bool {
        let found = read_pid(&self.place.parent, self.in_lock(PID));
        matches!(found, Ok(Some((PidFile::Names(pid), _))) if !self.written.pids.contains(&pid))
    }

    fn rename_to_leaving(&mut self) -> sys::Result<bool> {
        let owner = self.in_lock(&owner_name(self.written.id));
        let leaving = self.in_lock(&leaving_name(self.written.id));
        let renamed = unless_missing(self.place.parent.rename(owner, leaving))?;
        Ok(renamed.is_some())
    }

    fn rename(&mut self, from: Name, to: Name) -> sys::Result<Renamed> {
        let parent = &self.place.parent;
        let old = self.place.name_of(from);
        let new = self.place.name_of(to);
        let renamed = if to == Name::Lock {
            parent.rename_no_replace(old, new)
        } else {
            parent.rename(old, new)
        };
        match renamed {
            Ok(()) => Ok(Renamed::Done),
            Err(error) if error.is_any(&[Errno::EEXIST, Errno::ENOTEMPTY, Errno::ENOTDIR]) => {
                Ok(Renamed::NameTaken)
            }
            Err(error) if error.is_denied() || error.is(Errno::ENAMETOOLONG) => Ok(Renamed::Denied),
            Err(error) => Err(error),
        }
    }

    fn remove(&mut self, folder: &Dir, item: Item) -> sys::Result<()> {
        let name: OsString = match item {
            Item::Pid => PID.into(),
            Item::MyOwner => owner_name(self.written.id).into(),
            Item::MyLeaving => leaving_name(self.written.id).into(),
            Item::Named(name) => name.into(),
        };
        folder.remove_any(name).map(drop)
    }

    fn remove_folder(&mut self, name: Name) {
        let parent = &self.place.parent;
        let is_private = !self.place.is_public && name != Name::Lock;
        let name = self.place.name_of(name);
        if is_private && spent::set_aside(&self.claimant.store.folder, parent, &name).is_ok() {
            return;
        }
        // This fails if another contender has entered the folder. That contender will then remove it.
        let _ = parent.remove_folder(name);
    }
}
