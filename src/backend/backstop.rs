//! The repository as a backstop. A sandbox with a private `/tmp` has a lock folder of its own, but it can still
//! flock the clone's `objects` folder. Nothing is written there.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::site::{Occupant, Taken};
use crate::admission::contender::Contender;
use crate::keys::kinds::is_same_project;
use crate::record::listing::{Listing, Whereabouts};
use crate::record::{Id, MAX_SLOTS, Resource, Slot, text};
use crate::store::census::Census;
use crate::sys::flock::{LockMode, RangeMark};
use crate::sys::{Pid, Stat, files, flock, process};

/// A run around this call may have the backstop already, whether or not this lock folder knows that run.
/// `named_run` is the one that the caller's environment names.
pub fn is_had_already(me: Contender, named_run: Option<Id>, holders: &Census) -> bool {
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

pub fn is_in_unknown_run(named_run: Option<Id>, holders: &Census) -> bool {
    named_run.is_some_and(|run| holders.get(run).is_none())
}

/// Each resource has a stretch of bytes, with one for each slot. A call that allows only one slot has them all.
pub fn bytes_of(resource: &Resource, slot: Slot) -> Range<i64> {
    let first = (text::digest(&resource.key) as u64 >> 16) as i64 * i64::from(MAX_SLOTS);
    match resource.count {
        1 => first..first + i64::from(MAX_SLOTS),
        _ => first + i64::from(slot)..first + i64::from(slot) + 1,
    }
}

pub fn is_slot_taken(objects: &Path, bytes: Range<i64>) -> bool {
    files::open_to_lock(objects, false).is_ok_and(|folder| flock::is_range_marked(&folder, bytes))
}

pub fn take_slot(objects: &Path, bytes: Range<i64>) -> Taken<Option<RangeMark>> {
    let Ok(folder) = files::open_to_lock(objects, false) else {
        return Ok(None);
    };
    match RangeMark::take(folder, bytes) {
        Some(mark) => Ok(Some(mark)),
        // Such a mark names no process, but whoever has one has the folder's flock too.
        None => occupant(objects).map_or(Ok(None), Err),
    }
}

/// Where the folder cannot be opened or locked at all, there is no backstop, and the records alone decide.
pub fn take(objects: &Path, mode: LockMode) -> Taken<Option<File>> {
    let Ok(folder) = files::open_to_lock(objects, false) else {
        return Ok(None);
    };
    match flock::try_lock(&folder, mode) {
        Ok(true) => return Ok(Some(folder)),
        Ok(false) => {}
        Err(_) => return Ok(None),
    }
    occupant(objects).map_or(Ok(None), Err)
}

/// Gives `None` if that is a run around this call.
fn occupant(objects: &Path) -> Option<Box<Occupant>> {
    let owner = Stat::at(objects)
        .ok()
        .as_ref()
        .and_then(process::flock_owner);
    // tox, for one, drops the variable by which a nested call would know its outer run.
    if owner.is_some_and(is_ancestor) {
        return None;
    }
    let mut listing = Listing::of_other_tool(owner);
    listing.command.clear();
    listing.details.whereabouts = Whereabouts::OtherFolder;
    Some(Box::new(Occupant {
        listing,
        is_transient: false,
    }))
}

fn is_ancestor(pid: Pid) -> bool {
    process::ancestors().is_ok_and(|ancestors| ancestors.iter().any(|ancestor| ancestor.pid == pid))
}
