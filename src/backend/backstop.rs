//! The repository as a backstop. A sandbox with a private `/tmp` has a lock folder of its own, but it can still
//! flock the clone's `objects` folder. Nothing is written there.

use std::fs::File;
use std::path::Path;

use super::site::{Occupant, Taken};
use crate::admission::contender::Contender;
use crate::keys::kinds::is_same_project;
use crate::record::Id;
use crate::record::listing::{Listing, Whereabouts};
use crate::store::census::Census;
use crate::sys::flock::LockMode;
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
    let is_in_unknown_run = named_run.is_some_and(|run| holders.get(run).is_none());
    is_nested || is_in_unknown_run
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
    let stat = Stat::of(&folder, objects).ok();
    let owner = stat.as_ref().and_then(process::flock_owner);
    // tox, for one, drops the variable by which a nested call would know its outer run.
    if owner.is_some_and(is_ancestor) {
        return Ok(None);
    }
    let mut listing = Listing::of_other_tool(owner);
    listing.command.clear();
    listing.details.whereabouts = Whereabouts::OtherFolder;
    Err(Box::new(Occupant {
        listing,
        is_transient: false,
    }))
}

fn is_ancestor(pid: Pid) -> bool {
    process::ancestors().is_ok_and(|ancestors| ancestors.iter().any(|ancestor| ancestor.pid == pid))
}
