//! Clears the litter of crashes and old tickets. None of it is in anyone's way, and this only bounds the folder.
//!
//! The folder may have had other uses before it was given to runlock, so only runlock's own names are removed.

use std::ffi::OsString;
use std::time::Duration;

use super::census::LAPSED_LEASE_KEPT;
use super::folder::Part;
use super::queue::Queue;
use super::records::Store;
use super::{lapsed, notes, records, slot_notes, ticket, wake};
use crate::record::{Id, text};
use crate::sys;
use crate::sys::Dir;

const STAMP: &str = "tidied";
const INTERVAL: Duration = Duration::from_secs(600);

/// The names in `dir` that nothing has touched lately.
pub fn old_names(dir: &Dir) -> Vec<String> {
    let is_old =
        |name: &OsString| matches!(dir.stat_of(name), Ok(Some(stat)) if stat.age() > ticket::KEPT);
    dir.names()
        .unwrap_or_default()
        .into_iter()
        .filter(is_old)
        .filter_map(|name| name.into_string().ok())
        .collect()
}

/// Whether it is time, and this caller's turn, to tidy.
pub fn take_turn(marks: &Dir) -> sys::Result<bool> {
    // A stamp is empty, so a file with contents is somebody else's.
    if marks
        .stat_of(STAMP)?
        .is_some_and(|stamp| stamp.age() < INTERVAL || stamp.size > 0)
    {
        return Ok(false);
    }
    marks.remove(STAMP)?;
    marks.create(STAMP, b"")?;
    Ok(true)
}

pub fn clear_litter(store: &Store, marks: &Dir) -> sys::Result<()> {
    let queue = store.folder.part(Part::Queue)?;
    for dir in [&store.folder.root, &store.records, marks]
        .into_iter()
        .chain(&queue)
    {
        remove_old_drafts(dir);
    }

    let queue = Queue::list(store)?;
    for name in old_names(marks) {
        if let Some(id) = id_after(wake::PREFIX, &name) {
            // Anyone who still listens wakes, looks, and makes a new one.
            store.folder.notify(id);
        } else if is_litter(&name, store, marks, &queue)? {
            marks.remove(&name)?;
        }
    }
    Ok(())
}

fn remove_old_drafts(dir: &Dir) {
    for name in old_names(dir) {
        if Id::is_draft_name(name.as_ref()) {
            let _ = dir.remove_any(name);
        }
    }
}

fn id_after(prefix: &str, name: &str) -> Option<Id> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// `name` is that of a mark which nothing has touched lately.
fn is_litter(name: &str, store: &Store, marks: &Dir, queue: &Queue) -> sys::Result<bool> {
    let mut prefixes = notes::PREFIXES
        .into_iter()
        .chain([records::LEASE_STATE_PREFIX]);
    if let Some(id) = prefixes.find_map(|prefix| id_after(prefix, name)) {
        let is_holding = store.records.stat_of(id.to_string())?.is_some();
        return Ok(!is_holding && queue.entry(id).is_none());
    }
    let has_digest_after = |prefix| name.strip_prefix(prefix).is_some_and(text::is_digest);
    let kept = if has_digest_after(lapsed::LOSS_PREFIX) {
        LAPSED_LEASE_KEPT
    } else if slot_notes::is_name(name) {
        slot_notes::KEPT
    } else {
        return Ok(has_digest_after(ticket::PREFIX));
    };
    Ok(marks.stat_of(name)?.is_some_and(|mark| mark.age() > kept))
}
