//! Finds a record by its id for `runlock stop`, and clears one for `runlock break`.

use std::path::PathBuf;
use std::rc::Rc;

use super::backend;
use super::escalation::{Escalation, Schedule};
use super::keys::kinds::lock_file_of;
use super::request::options::Options;
use super::store::holders::{Holders, RecordStore};
use super::store::queue::Queue;
use super::store::records::Store;
use crate::error::{Cause, Error, Result};
use crate::record::{Header, Id, Judged, Verdict};

fn no_such(id: Id) -> Error {
    Cause::NoSuchId(id).into()
}

/// A handle on a holder or a waiter, through which its current state can be read repeatedly.
pub struct RecordWatch {
    store: Rc<Store>,
    id: Id,
}

impl RecordWatch {
    pub fn find(options: &Options, id: Id) -> Result<(Self, Judged)> {
        let store = options.open_store()?.ok_or_else(|| no_such(id))?;
        let watch = Self {
            store: Rc::new(store),
            id,
        };
        let found = watch.now()?.ok_or_else(|| no_such(id))?;
        Ok((watch, found))
    }

    /// Returns a handle on another record in the same lock folder.
    pub fn of(&self, id: Id) -> Self {
        Self {
            store: Rc::clone(&self.store),
            id,
        }
    }

    pub fn escalate(&self, schedule: Schedule) -> Escalation {
        Escalation::begin(&self.store.folder, self.id, schedule)
    }

    /// Writes a stop request. The call's keeper, or the waiter itself, finds the request at its next check.
    pub fn request_stop(&self) -> Result<()> {
        Ok(self.store.folder.request_stop(self.id)?)
    }

    pub fn is_stop_unanswered(&self) -> bool {
        self.store.folder.has_stop_request(self.id)
    }

    pub fn withdraw_stop(&self) {
        self.store.folder.withdraw_stop(self.id);
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns the call's current record, or `None` if the call no longer holds or waits.
    pub fn now(&self) -> Result<Option<Judged>> {
        // Read the queue before the holders. A call moves from the queue to the holders, so this order cannot miss
        // it.
        let queue = Queue::list(&self.store)?;
        let entry = queue.entries.iter().find(|entry| entry.id == self.id);
        let waiter = match entry {
            Some(&entry) => queue.examine(&self.store, entry)?,
            None => None,
        };
        let holder = Holders::look(&*self.store, None)?.get(self.id).cloned();
        Ok(holder.or(waiter.filter(|waiter| !waiter.verdict.is_over())))
    }
}

/// Clears a holder or waiter whose state is unknown.
pub fn break_unknown(options: &Options, id: Id) -> Result<()> {
    let judge = options.judge()?;
    let store = Store::open(&options.location, &judge)?;
    let holder = match &store {
        Some(store) => breakable_holder(store, id)?,
        None => None,
    };
    let mut lock_files = Vec::from_iter(options.target.absolute_lock_file()?);
    if let Some(holder) = &holder
        && holder.is_mine()
    {
        let files = holder.terms().keys.iter().filter_map(lock_file_of);
        lock_files.extend(files.map(PathBuf::from));
    }

    // Remove the record last, so that a `break` that fails halfway can be repeated.
    let mut is_found = backend::break_entries(id, store.as_ref(), &lock_files, &judge)?;
    if let Some(store) = &store {
        is_found |= break_waiter(store, id)?;
        if let Some(holder) = &holder {
            store.clear(holder)?;
            is_found = true;
        }
    }
    if is_found { Ok(()) } else { Err(no_such(id)) }
}

fn breakable_holder(store: &Store, id: Id) -> Result<Option<Judged>> {
    let holders = Holders::look(store, None)?;
    if let Some(call) = holders.keeps_counting(id) {
        return Err(Cause::StillInUse { id, call: call.id }.into());
    }
    let Some(holder) = holders.get(id).or(holders.get_over(id)) else {
        return Ok(None);
    };
    refuse_if_alive(holder)?;
    Ok(Some(holder.clone()))
}

/// Removes the waiter `id` unless it is alive. Returns whether it was in the queue.
fn break_waiter(store: &Store, id: Id) -> Result<bool> {
    let queue = Queue::list(store)?;
    for &entry in queue.entries.iter().filter(|entry| entry.id == id) {
        if let Some(waiter) = queue.examine(store, entry)? {
            refuse_if_alive(&waiter)?;
        }
        entry.remove(store)?;
    }
    Ok(queue.entry(id).is_some())
}

fn refuse_if_alive(found: &Judged) -> Result<()> {
    if matches!(found.verdict, Verdict::Alive { .. } | Verdict::Abandoned(_)) {
        Err(Cause::NotBreakable(found.id).into())
    } else {
        Ok(())
    }
}

/// Checks that a run could use the lock folder, without taking a lock. Returns whether the folder is on a local file
/// system.
pub fn try_folder(options: &Options, header: &Header) -> Result<bool> {
    let try_it = || {
        let store = Store::open_or_create(&options.location, &options.judge()?)?;
        Holders::look(&store, None)?;
        store.try_publishing(header)?;
        Ok(store.records.is_local())
    };
    try_it().map_err(|error| options.location.with_advice(error))
}
