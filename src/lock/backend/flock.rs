//! The flock backend.

use std::fs::File;
use std::path::Path;

use super::site::{Claimant, Occupant, Taken};
use crate::error::{Cause, Result};
use crate::lock::store::folder::Part;
use crate::record::listing::Listing;
use crate::sys;
use crate::sys::flock::LockMode;
use crate::sys::{
    Access, Context, Dir, Errno, Pid, ProcessInfo, Stat, files, flock, process, unless_missing,
};

pub struct FlockLock {
    file: File,
    /// The file's folder and name, if runlock owns the file. A user's lock file is never written, touched or removed.
    own: Option<(Dir, String)>,
}

pub fn take_lock_file(path: &Path, mode: LockMode) -> Result<Taken<FlockLock>> {
    // Retry with a writable descriptor if needed, because NFS gives an exclusive lock only on one that is open for
    // writing.
    let locked = match lock(path, mode, || open_lock_file(path, false)) {
        Err(error) if error.is(Errno::EBADF) => lock(path, mode, || open_lock_file(path, true)),
        other => other,
    }?;
    if let Err(occupant) = &locked
        && let Some(pid) = occupant.listing.pid
        && is_flock_around_me(Pid::from_raw(pid))?
    {
        return Err(Cause::InsideFlock {
            file: path.to_owned(),
            pid,
        }
        .into());
    }
    Ok(locked.map(|file| FlockLock { file, own: None }))
}

/// Whether `owner` is a flock(1) process among this process's ancestors. That is a deadlock, because flock(1)
/// releases its lock only when its command ends. Any other ancestor may release at any time.
fn is_flock_around_me(owner: Pid) -> sys::Result<bool> {
    let Some(owner) = ProcessInfo::of(owner)?.filter(|info| info.name == "flock") else {
        return Ok(false);
    };
    Ok(process::ancestors()?.contains(&owner.process))
}

pub fn take_own(name: &str, claimant: &Claimant, mode: LockMode) -> sys::Result<Taken<FlockLock>> {
    let locks = claimant.store.folder.part_or_create(Part::Locks)?;
    let path = locks.path().join(name);
    let locked = lock(&path, mode, || open_own(&locks, name))?;
    Ok(locked.map(|file| FlockLock {
        file,
        own: Some((locks, name.to_owned())),
    }))
}

fn lock(
    path: &Path,
    mode: LockMode,
    open: impl Fn() -> sys::Result<File>,
) -> sys::Result<Taken<File>> {
    // Retry if the path no longer names the file that was locked, because such a lock excludes nobody. Only a rare
    // race makes that happen twice.
    for _ in 0..100 {
        let file = open()?;
        if !flock::try_lock(&file, mode).at("lock", path)? {
            return Ok(Err(Box::new(Occupant {
                listing: Listing::of_other_tool(owner(path)),
                is_transient: false,
            })));
        }
        let locked = Stat::of(&file, path)?;
        if unless_missing(Stat::at(path))?.is_some_and(|named| named.identity == locked.identity) {
            return Ok(Ok(file));
        }
    }
    Err(Errno::ESTALE).at("lock", path)
}

/// Opens a user's lock file, and asks to create it only if it is missing. Opening with `O_CREAT` fails on a folder,
/// and on another user's file in a sticky folder.
fn open_lock_file(path: &Path, is_writable: bool) -> sys::Result<File> {
    match unless_missing(files::open_to_lock(path, is_writable))? {
        Some(file) => Ok(file),
        None => files::create_to_lock(path, is_writable),
    }
}

fn open_own(locks: &Dir, name: &str) -> sys::Result<File> {
    match locks.create(name, b"") {
        Err(error) if error.is(Errno::EEXIST) => {}
        created => return created,
    }
    let writable = locks.open_file(name, Access::ReadWrite);
    match writable.or_else(|_| locks.open_file(name, Access::Read)) {
        // Replace the file. Its creator was killed before making it accessible to others, and so never locked it.
        Err(error) if error.is_denied() || error.is(Errno::ENOENT) => {
            locks.remove(name)?;
            locks.create(name, b"")
        }
        opened => opened,
    }
}

pub fn is_locked(path: &Path, mode: LockMode) -> bool {
    files::open_to_lock(path, false)
        .is_ok_and(|file| matches!(flock::try_lock(&file, mode), Ok(false)))
}

pub fn owner(path: &Path) -> Option<Pid> {
    process::flock_owners(&Stat::at(path).ok()?)
        .first()
        .copied()
}

impl FlockLock {
    pub fn refresh(&self) {
        if self.own.is_some() {
            sys::touch(&self.file);
        }
    }

    /// Releases the lock. If runlock owns the file, this removes it, so that the folder does not grow with every name
    /// ever used. That is safe because the claim still stands, and only a standing claim opens the file.
    pub fn release(self) -> sys::Result<()> {
        let Some((locks, name)) = &self.own else {
            // Unlock explicitly. Closing is not enough, because the wrapper and the keeper share the open file.
            return flock::unlock(&self.file).doing("unlock the lock file");
        };
        let mine = Stat::of(&self.file, locks.path())?.identity;
        if locks
            .stat_of(name)?
            .is_some_and(|named| named.identity == mine)
        {
            locks.remove(name)?;
        }
        Ok(())
    }
}
