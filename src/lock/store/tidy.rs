//! Clears the litter of crashes and old tickets. None of it is in anyone's way, and this only bounds the folder.
//!
//! The folder may have had other uses before it was given to runlock, so only runlock's own names are removed.

use std::ffi::OsString;
use std::time::Duration;

use super::folder::Part;
use super::held::{self, Store};
use super::{lapsed, notes, sticky, ticket, wake};
use crate::lock::holder::census::LAPSED_LEASE_KEPT;
use crate::record::{Id, MAX_RECORD_BYTES, Record, text};
use crate::sys::{self, Dir};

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

/// Whether a file is empty or a record.
pub fn holds_a_record(dir: &Dir, name: &str) -> bool {
    matches!(dir.read(name, MAX_RECORD_BYTES), Ok(Some(found)) if Record::could_be(&found.bytes))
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
    for dir in [&store.folder.root, &store.held, marks]
        .into_iter()
        .chain(&queue)
    {
        for draft in old_names(dir)
            .iter()
            .filter(|name| Id::is_draft_name(name.as_ref()))
        {
            let _ = dir.remove_any(draft);
        }
    }
    // The next look then meets every holder, and clears the dead and the leases that are too old to renew.
    store.folder.forget_index();
    let waiters = queue
        .as_ref()
        .map(Dir::names)
        .transpose()?
        .unwrap_or_default();
    let waiters: Vec<String> = waiters.iter().map(text::decode).collect();
    for name in old_names(marks) {
        let id_after = |prefix| {
            name.strip_prefix(prefix)
                .and_then(|id: &str| id.parse::<Id>().ok())
        };
        let has_digest_after = |prefix| name.strip_prefix(prefix).is_some_and(text::is_digest);
        let is_litter = if let Some(id) = id_after(wake::PREFIX) {
            // Anyone who still listens wakes, looks, and makes a new one.
            store.folder.notify(id);
            false
        } else if let Some(id) = notes::PREFIXES
            .into_iter()
            .chain([held::LEASE_STATE_PREFIX])
            .find_map(id_after)
        {
            store.held.stat_of(id.to_string())?.is_none()
                && !waiters.iter().any(|name| name.contains(&id.to_string()))
        } else if has_digest_after(lapsed::LOSS_PREFIX) {
            marks
                .stat_of(&name)?
                .is_some_and(|note| note.age() > LAPSED_LEASE_KEPT)
        } else if sticky::is_name(&name) {
            marks
                .stat_of(&name)?
                .is_some_and(|note| note.age() > sticky::KEPT)
        } else {
            has_digest_after(ticket::PREFIX)
        };
        if is_litter {
            marks.remove(&name)?;
        }
    }
    Ok(())
}
