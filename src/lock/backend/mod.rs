//! The flock or mkdir lock that a run takes once its claim stands. It keeps others out even if the record is
//! removed, and with `--lock-file` it is the lock that other tools take.

mod flock;
mod mkdir;
mod repository_lock;
mod scope_locks;
pub mod site;

use std::fs::File;
use std::path::{Path, PathBuf};

use self::flock::FlockLock;
use self::mkdir::MkdirLock;
use self::site::{Claimant, Site, Taken};
use self::site::{ForeignSites, RepositoryLock};
use super::admission::conflict::lender;
use super::admission::contender::Contender;
use super::admission::resources;
use super::keys::kinds::lock_file_of;
use super::store::folder::Part;
use super::store::holders::Holders;
use super::store::records::{Store, holds_a_record};
use super::store::tidy;
use crate::error::Result;
use crate::record::listing::Listing;
use crate::record::{BackendKind, Header, Id, Judge, Key, Limit};
use crate::record::{Resource, Slot};
use crate::sys;
use crate::sys::Pid;
use crate::sys::flock::LockMode;
use crate::sys::flock::RangeLock;
use crate::text;

/// The most keys that get a backend lock. Further keys are protected by records alone, because each flock costs a
/// file descriptor and a request may have a thousand keys.
const MAX_LOCKS: usize = 8;

pub enum BackendLock {
    Flock(FlockLock),
    Mkdir(MkdirLock),
    Repository(File),
    Slot(RangeLock),
}

/// Returns the backend locks that `me` must take. Leases and shared runs are protected by records alone, unless other
/// tools must see them.
pub fn sites(
    foreign: &ForeignSites,
    me: Contender,
    named_run: Option<Id>,
    holders: &Holders,
) -> Vec<Site> {
    let contenders = holders.contenders();
    let is_lease_or_shared = me.terms.holder.is_some() || me.terms.limit == Limit::Shared;
    let mut sites = Vec::new();
    for (index, key) in me.terms.keys.iter().enumerate() {
        let is_lock_file = lock_file_of(key).is_some();
        // Other tools see only the lock file, so it is taken however many keys come before it.
        if index >= MAX_LOCKS && !is_lock_file {
            continue;
        }
        let lender = lender(me, key, &contenders);
        if let Some(file) = &foreign.lock_file
            && is_lock_file
            && lender.is_none()
        {
            sites.push(Site::LockFile(file.clone()));
        } else if !is_lease_or_shared {
            sites.push(Site::Own(own_name(me, key, lender)));
        }
    }
    // Lock the slots before taking the repository's flock. Then, if a slot is taken, any owner of the flock is
    // another call.
    if let Some(repository_lock) = &foreign.repository_lock
        && !repository_lock::is_in_unknown_run(named_run, holders)
    {
        let own = me
            .terms
            .resources
            .iter()
            .filter(|resource| resources::lender(me, resource, &contenders).is_none());
        for resource in own {
            let bytes = repository_lock::bytes_of(resource, me.allocation.slots[&resource.name]);
            sites.push(Site::SlotInRepository(
                repository_lock.objects.clone(),
                bytes,
            ));
        }
    }
    if let Some(repository_lock) = &foreign.repository_lock
        && !repository_lock::is_had_already(me, named_run, holders)
    {
        sites.push(Site::RepositoryLock(repository_lock.clone()));
    }
    sites
}

/// Whether a caller that uses another lock folder has this slot.
pub fn is_slot_taken_elsewhere(foreign: &ForeignSites, resource: &Resource, slot: Slot) -> bool {
    let is_taken = |repository_lock: &RepositoryLock| {
        repository_lock::is_slot_taken(
            &repository_lock.objects,
            repository_lock::bytes_of(resource, slot),
        )
    };
    foreign.repository_lock.as_ref().is_some_and(is_taken)
}

/// Returns the file name of runlock's own lock for `key`. The name depends on the slot and the lender, so each slot,
/// and each run that lends the key, has a separate lock.
fn own_name(me: Contender, key: &Key, lender: Option<&Contender>) -> String {
    let slot = me.slot_of(&key.path).or(me.slot);
    let slot = slot.map(|slot| slot.to_string()).unwrap_or_default();
    let lender = lender
        .map(|lender| lender.id.to_string())
        .unwrap_or_default();
    let digest = text::digest(format!("{}\0{slot}\0{lender}", key.path));
    format!("{digest:032x}")
}

fn mode(header: &Header) -> LockMode {
    if header.terms.limit == Limit::Shared {
        LockMode::Shared
    } else {
        LockMode::Exclusive
    }
}

/// Takes the lock at `site` if it is free, without waiting. The inner value is `None` if there is no lock to take,
/// which happens only for a repository lock.
pub fn take(site: &Site, claimant: &Claimant) -> Result<Taken<Option<BackendLock>>> {
    let mode = mode(claimant.header);
    let taken = match (site, claimant.header.backend) {
        (Site::RepositoryLock(repository_lock), _) => {
            let taken = repository_lock::take(repository_lock, &claimant.header.terms);
            return Ok(taken.map(|folder| folder.map(BackendLock::Repository)));
        }
        (Site::SlotInRepository(objects, bytes), _) => {
            return Ok(repository_lock::take_slot(objects, bytes.clone())
                .map(|range_lock| range_lock.map(BackendLock::Slot)));
        }
        (Site::Own(name), BackendKind::Flock) => {
            flock::take_own(name, claimant, mode)?.map(BackendLock::Flock)
        }
        (Site::LockFile(file), BackendKind::Flock) => {
            flock::take_lock_file(file, mode)?.map(BackendLock::Flock)
        }
        (Site::Own(name), BackendKind::Mkdir) => {
            mkdir::take_own(name, claimant)?.map(BackendLock::Mkdir)
        }
        (Site::LockFile(file), BackendKind::Mkdir) => {
            mkdir::take_lock_file(file, claimant)?.map(BackendLock::Mkdir)
        }
    };
    // If one of runlock's own locks is taken although the records say that it is free, its owner is almost always
    // exiting.
    let is_own = matches!(site, Site::Own(_));
    Ok(taken.map(Some).map_err(|mut occupant| {
        occupant.is_transient |= is_own;
        occupant
    }))
}

/// Whether the lock at `site` is still taken. A waiter can check this cheaply, without publishing a claim.
pub fn is_occupied(site: &Site, store: &Store, header: &Header) -> bool {
    match (site, header.backend) {
        (Site::LockFile(file), BackendKind::Flock) => flock::is_locked(file, mode(header)),
        (Site::LockFile(file), BackendKind::Mkdir) => {
            matches!(mkdir::occupant(file, &store.judge), Ok(Some(_)))
        }
        (Site::RepositoryLock(repository_lock), _) => repository_lock::is_occupied(
            &repository_lock.objects,
            repository_lock.mode,
            &header.terms,
        ),
        // Report these as free, so that the call makes a new attempt. Another slot may have become free.
        (Site::SlotInRepository(..) | Site::Own(_), _) => false,
    }
}

/// Returns the holder of a lock file, as far as that can be found out without locking it.
pub fn occupant_of(file: &Path, judge: &Judge) -> Result<Option<Listing>> {
    Ok(match judge.backend {
        BackendKind::Flock => flock::owner(file).map(|pid| Listing::of_other_tool(Some(pid))),
        BackendKind::Mkdir => mkdir::occupant(file, judge)?.map(|occupant| occupant.listing),
    })
}

/// Returns the holder that blocks the waiters ahead of a call, if that holder has no record in this lock folder.
pub fn other_occupant(foreign: &ForeignSites, header: &Header, judge: &Judge) -> Option<Listing> {
    let of_file = |file: &PathBuf| occupant_of(file, judge).ok()?;
    if let Some(occupant) = foreign.lock_file.as_ref().and_then(of_file) {
        return Some(occupant);
    }
    match &foreign.repository_lock {
        // Probe with a shared flock. That never blocks a shared run, and blocks an exclusive run only for an instant.
        Some(RepositoryLock { objects, .. })
            if header.terms.outer.is_empty()
                && repository_lock::is_occupied(objects, LockMode::Shared, &header.terms) =>
        {
            Some(repository_lock::occupant(objects)?.listing)
        }
        _ => None,
    }
}

/// Breaks the entries of `id` in runlock's own mkdir locks and in those of `lock_files`. Returns whether there were
/// any.
pub fn break_entries(
    id: Id,
    store: Option<&Store>,
    lock_files: &[PathBuf],
    judge: &Judge,
) -> Result<bool> {
    let mut is_found = false;
    for file in lock_files {
        is_found |= mkdir::break_in_lock_file(file, id, judge)?;
    }
    if let Some(store) = store
        && let Some(locks) = store.folder.part(Part::Locks)?
    {
        for name in locks
            .names()?
            .iter()
            .filter_map(|name| mkdir::own_name(name.to_str()?))
        {
            is_found |= mkdir::break_in_own(name, store, id)?;
        }
    }
    Ok(is_found)
}

/// Removes the locks of killed runs whose keys nobody has used since. It takes and releases each lock, which is the
/// only safe way to remove it.
pub fn clear_abandoned(claimant: &Claimant) {
    let Ok(Some(locks)) = claimant.store.folder.part(Part::Locks) else {
        return;
    };
    for name in tidy::old_names(&locks) {
        if let Some(name) = mkdir::own_name(&name) {
            if let Ok(Ok(lock)) = mkdir::take_own(name, claimant) {
                let _ = lock.release(claimant);
            }
        } else if claimant.header.backend == BackendKind::Flock
            && text::is_digest(&name)
            && holds_a_record(&locks, &name)
            && let Ok(Ok(lock)) = flock::take_own(&name, claimant, LockMode::Exclusive)
        {
            let _ = lock.release();
        }
    }
}

impl BackendLock {
    /// Returns the lock's copy of the record, if it has one. Events must be appended to the copy as well.
    pub fn record_copy(&self) -> Option<&File> {
        match self {
            Self::Flock(_) | Self::Repository(_) | Self::Slot(_) => None,
            Self::Mkdir(lock) => lock.record_copy(),
        }
    }

    pub fn refresh(&self) {
        if let Some(copy) = self.record_copy() {
            sys::touch(copy);
        }
        match self {
            Self::Flock(lock) => lock.refresh(),
            Self::Mkdir(lock) => lock.refresh(),
            Self::Repository(_) | Self::Slot(_) => {}
        }
    }

    pub fn adopt(&mut self, pid: Pid) {
        if let Self::Mkdir(lock) = self {
            lock.adopt(pid);
        }
    }

    pub fn release(self, claimant: &Claimant) -> Result<()> {
        match self {
            Self::Flock(lock) => Ok(lock.release()?),
            Self::Mkdir(lock) => lock.release(claimant),
            Self::Repository(folder) => Ok(repository_lock::release(&folder)?),
            Self::Slot(range_lock) => {
                range_lock.release();
                Ok(())
            }
        }
    }
}
