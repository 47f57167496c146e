//! Finds out what happened to a lease that is no longer in force.

use super::store::holders::Holders;
use super::store::records::Store;
use crate::record::listing::Lapse;
use crate::record::{Judged, Keys, Verdict};
use crate::sys::{clock, user};

/// Returns what happened to a holder's lease, if it has lapsed. With no `keys`, a lease on any lock counts.
pub fn find(store: &Store, holders: &Holders, holder: &str, keys: Option<&Keys>) -> Option<Lapse> {
    let is_on_lock = |theirs: &Keys| keys.is_none_or(|keys| keys.overlap(theirs));
    let is_wanted = |entry: &&Judged| {
        entry.is_my_lease() && entry.terms().is_lease_of(holder) && is_on_lock(&entry.terms().keys)
    };
    let lapse = |keys: &Keys, ago_s, was_taken| Lapse {
        holder: holder.into(),
        lock: keys.label(),
        ago_s,
        was_taken,
    };
    if let Some(lease) = holders.lapsed().find(is_wanted)
        && let Verdict::Lapsed(ago_s) = lease.verdict
    {
        return Some(lapse(&lease.terms().keys, ago_s, false));
    }
    let loss = store
        .folder
        .losses(user::real(), holder)
        .into_iter()
        .find(|loss| is_on_lock(&loss.keys))?;
    Some(lapse(&loss.keys, clock::unix_time() - loss.lapsed_at, true))
}
