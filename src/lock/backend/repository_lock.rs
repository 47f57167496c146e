//! The repository lock, which keeps apart callers that see different lock folders. A sandbox with a private `/tmp`
//! has its own lock folder, but it can still flock the clone's `objects` folder. Nothing is written there.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::scope_locks;
use super::scope_locks::ScopeLocks;
use super::site::{Occupant, RepositoryLock, Taken};
use crate::lock::admission::contender::Contender;
use crate::lock::keys::kinds::is_same_project;
use crate::lock::store::holders::Holders;
use crate::record::listing::{Listing, Whereabouts};
use crate::record::{Id, LockSpec, MAX_SLOTS, Resource, Slot};
use crate::sys;
use crate::sys::flock::{LockMode, RangeLock};
use crate::sys::{Context, Pid, Stat, files, flock, process};
use crate::text;

/// Whether a run around this call may already hold the repository lock, even a run that has no record in this lock
/// folder. `named_run` is the run that the caller's environment names.
pub fn is_had_already(me: Contender, named_run: Option<Id>, holders: &Holders) -> bool {
    let outer = me.terms.outer.iter().filter_map(|&id| holders.get(id));
    let mut outer_keys = outer.flat_map(|holder| holder.terms().keys.iter());
    let is_of_my_project = |theirs| {
        me.terms
            .keys
            .iter()
            .any(|mine| is_same_project(mine, theirs))
    };
    let is_nested = outer_keys.any(is_of_my_project);
    is_nested || is_in_unknown_run(named_run, holders)
}

pub fn is_in_unknown_run(named_run: Option<Id>, holders: &Holders) -> bool {
    named_run.is_some_and(|run| holders.get(run).is_none())
}

/// Returns the bytes to lock for a slot. Each resource has a range of bytes, with one byte for each slot. A call that
/// allows only one slot locks the whole range.
pub fn bytes_of(resource: &Resource, slot: Slot) -> Range<i64> {
    let first = (text::digest(&resource.key) as u64 >> 16) as i64 * i64::from(MAX_SLOTS);
    match resource.count {
        1 => first..first + i64::from(MAX_SLOTS),
        _ => first + i64::from(slot)..first + i64::from(slot) + 1,
    }
}

pub fn is_slot_taken(objects: &Path, bytes: Range<i64>) -> bool {
    files::open_to_lock(objects, false).is_ok_and(|folder| flock::is_range_locked(&folder, bytes))
}

pub fn take_slot(objects: &Path, bytes: Range<i64>) -> Taken<Option<RangeLock>> {
    let Ok(folder) = files::open_to_lock(objects, false) else {
        return Ok(None);
    };
    if let Some(range_lock) = RangeLock::take(folder, bytes) {
        return Ok(Some(range_lock));
    }
    // A range lock does not name its process, but its owner always holds the folder's flock too. So if only this
    // call's ancestors hold the flock, the range lock belongs to a run around this call.
    let owners = owners(objects);
    match owners.iter().copied().find(|&owner| !is_ancestor(owner)) {
        None if !owners.is_empty() => Ok(None),
        stranger => Err(in_other_folder(stranger)),
    }
}

/// Takes the flock, and the range locks for the call's scopes. If the folder cannot be opened or locked at all, there
/// is no repository lock, and the records alone decide.
pub fn take(repository_lock: &RepositoryLock, terms: &LockSpec) -> Taken<Option<File>> {
    let scopes = ScopeLocks::of(terms);
    match lock(&repository_lock.objects, repository_lock.mode, &scopes) {
        Ok(Some(folder)) if scopes.take(&folder) => return Ok(Some(folder)),
        Ok(_) => {}
        Err(_) => return Ok(None),
    }
    occupant(&repository_lock.objects).map_or(Ok(None), Err)
}

/// Returns the locked folder, or `None` if another call is in the way. It takes no range locks, so it can also serve
/// as a probe.
fn lock(objects: &Path, mode: LockMode, scopes: &ScopeLocks) -> sys::Result<Option<File>> {
    let folder = files::open_to_lock(objects, false)?;
    if scopes.are_in_conflict(&folder) {
        return Ok(None);
    }
    let try_lock = |mode| flock::try_lock(&folder, mode).at("lock", objects);
    // A run that has the clone to itself does not conflict with a resource's user, but their flocks do. The range
    // locks keep every other call out, so the later of the two goes ahead with a shared flock, or with none.
    let may_go = try_lock(mode)?
        || match mode {
            LockMode::Exclusive => {
                scope_locks::is_project_held_in_part(&folder) && try_lock(LockMode::Shared)?
            }
            LockMode::Shared => scope_locks::is_clone_held_alone(&folder),
        };
    Ok(may_go.then_some(folder))
}

pub fn is_occupied(objects: &Path, mode: LockMode, terms: &LockSpec) -> bool {
    matches!(lock(objects, mode, &ScopeLocks::of(terms)), Ok(None))
}

pub fn release(folder: &File) -> sys::Result<()> {
    flock::unlock_ranges(folder);
    flock::unlock(folder).doing("release the repository's lock")
}

/// Returns a call that has the flock, or `None` if a run around this call has it.
pub fn occupant(objects: &Path) -> Option<Box<Occupant>> {
    let owners = owners(objects);
    // Check the ancestors, because tools such as tox drop the variable that names the outer run.
    let is_nested = owners.iter().copied().any(is_ancestor);
    (!is_nested).then(|| in_other_folder(owners.first().copied()))
}

fn owners(objects: &Path) -> Vec<Pid> {
    Stat::at(objects).map_or(Vec::new(), |folder| process::flock_owners(&folder))
}

fn in_other_folder(owner: Option<Pid>) -> Box<Occupant> {
    let mut listing = Listing::of_other_tool(owner);
    listing.command.clear();
    listing.details.whereabouts = Whereabouts::OtherFolder;
    Box::new(Occupant {
        listing,
        is_transient: false,
    })
}

fn is_ancestor(pid: Pid) -> bool {
    process::ancestors().is_ok_and(|ancestors| ancestors.iter().any(|ancestor| ancestor.pid == pid))
}
