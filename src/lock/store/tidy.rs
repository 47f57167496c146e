//! Removes files left by crashes, and expired tickets. These files block nobody, so this only limits the size of the
//! folder.
//!
//! The folder may have had other uses before it was given to runlock, so only names that runlock uses are removed.

use std::ffi::OsString;
use std::time::Duration;

use super::folder::Part;
use super::marks;
use super::marks::{Lifetime, Mark, TICKET_KEPT};
use super::queue::Queue;
use super::records::Store;
use crate::record::Id;
use crate::sys;
use crate::sys::Dir;

const LAST_TIDIED: &str = "tidied";
const INTERVAL: Duration = Duration::from_secs(600);

/// The names in `dir` that nothing has touched lately.
pub fn old_names(dir: &Dir) -> Vec<String> {
    let is_old =
        |name: &OsString| matches!(dir.stat_of(name), Ok(Some(stat)) if stat.age() > TICKET_KEPT);
    dir.names()
        .unwrap_or_default()
        .into_iter()
        .filter(is_old)
        .filter_map(|name| name.into_string().ok())
        .collect()
}

/// Returns whether tidying is due. If so, it records the time, so that other callers skip the work.
pub fn take_turn(marks: &Dir) -> sys::Result<bool> {
    // runlock's own file is empty, so a file with contents belongs to somebody else and must stay.
    if marks
        .stat_of(LAST_TIDIED)?
        .is_some_and(|file| file.age() < INTERVAL || file.size > 0)
    {
        return Ok(false);
    }
    marks.remove(LAST_TIDIED)?;
    marks.create(LAST_TIDIED, b"")?;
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
        let is_over = |id: Id| -> sys::Result<bool> {
            Ok(store.records.stat_of(id.to_string())?.is_none() && queue.entry(id).is_none())
        };
        let is_litter = match marks::lifetime(&name) {
            Some(Lifetime::OfCall(Mark::Bell, id)) => {
                // Notifying removes the FIFO. Any waiter that still listens wakes up, checks, and creates a new one.
                store.folder.notify(id);
                false
            }
            Some(Lifetime::OfCall(Mark::Workers, id)) => {
                if is_over(id)? {
                    store.folder.forget_worker_markers(id);
                }
                false
            }
            Some(Lifetime::OfCall(_, id)) => is_over(id)?,
            Some(Lifetime::Until { age }) => {
                marks.stat_of(&name)?.is_some_and(|mark| mark.age() > age)
            }
            None => false,
        };
        if is_litter {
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
