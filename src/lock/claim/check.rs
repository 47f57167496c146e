//! The step that safety rests on: having published a claim, look again.
//!
//! Every claimant publishes first and lists second, so of two whose claims conflict, the later listing shows
//! the other. Both may withdraw; both cannot stand.

use crate::error::Result;
use crate::lock::admission::contender::Contender;
use crate::lock::admission::decide::is_admitted;
use crate::lock::request::nesting::Ancestry;
use crate::lock::store::holders::{Holders, RecordStore, contender};
use crate::record::{Capacity, Header, Judged, Limit, Resource};

pub enum Finding {
    Stands {
        reclaimed: Vec<Judged>,
    },
    MustWithdraw,
    /// The claim is not on record as it was written, for this reason.
    NotReadBack(String),
}

/// Checks the claim that was published as `written`, for `me`, who has chosen a slot.
pub fn check(
    store: &impl RecordStore,
    written: &Header,
    me: Contender,
    ancestry: &Ancestry,
    budget: Capacity,
) -> Result<Finding> {
    match store.read_back(me.id)? {
        Some(Ok(record)) if record.header == *written => {}
        Some(Err(damage)) => return Ok(Finding::NotReadBack(damage.reason)),
        _ => return Ok(Finding::NotReadBack("it has changed".into())),
    }
    let mut reclaimed = Vec::new();
    loop {
        let holders = Holders::look(store, Some(me.id))?;
        if !holders.lists_me {
            return Ok(Finding::NotReadBack(
                "a listing of its folder does not show it".into(),
            ));
        }
        // A run that has begun to close no longer waits for new calls, so it lends them nothing.
        if ancestry.outer(&holders)? != me.terms.outer
            || !is_admitted(me, &holders.contenders(), budget)
        {
            return Ok(Finding::MustWithdraw);
        }
        // A holder's own step leaves its lapsed lease alone, so that `renew` still works after it.
        let displaced: Vec<&Judged> = holders
            .lapsed()
            .filter(|lease| displaces(me, contender(lease)) && !ancestry.is_step_of(lease))
            .collect();
        if displaced.is_empty() {
            return Ok(Finding::Stands { reclaimed });
        }
        // Removed, so that they cannot be renewed; then look again, for a run that got into one just before.
        for lease in displaced {
            store.clear(lease)?;
            reclaimed.push(lease.clone());
        }
    }
}

fn displaces(me: Contender, lease: Contender) -> bool {
    if me.allocation.shares_a_port_with(lease.allocation) || me.shares_a_slot_with(&lease) {
        return true;
    }
    let share_only_resources = me.terms.keys.iter().all(|key| {
        lease
            .terms
            .keys
            .overlapping(key)
            .all(|theirs| theirs.path == key.path && key.is_resource())
    });
    let has_same_slot =
        |resource: &Resource| me.slot_of(&resource.key) == lease.slot_of(&resource.key);
    let could_coexist = match (me.terms.limit, lease.terms.limit) {
        _ if share_only_resources => !me.terms.resources.iter().any(has_same_slot),
        (Limit::Exclusive, _) | (_, Limit::Exclusive) => false,
        (Limit::Shared, Limit::Shared) => true,
        _ => me.slot != lease.slot,
    };
    // A holder's new lease replaces its lapsed one, or a `renew` would give it two on one lock.
    let is_my_earlier_lease = me
        .terms
        .holder
        .as_deref()
        .is_some_and(|holder| lease.terms.is_lease_of(holder));
    me.terms.keys.overlap(&lease.terms.keys) && (!could_coexist || is_my_earlier_lease)
}
