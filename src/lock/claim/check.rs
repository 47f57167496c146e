//! Checks a claim after it has been published. Mutual exclusion depends on this step.
//!
//! Every claimant publishes first and lists the holders second. If two claims conflict, the later listing therefore
//! shows the other claim. Both may withdraw, but they cannot both stand.

use crate::error::Result;
use crate::lock::admission::contender::Contender;
use crate::lock::admission::decide::is_admitted;
use crate::lock::request::nesting::Ancestry;
use crate::lock::store::holders::{Holders, RecordStore, contender};
use crate::record::{Capacity, Header, Judged, Limit, Resource};

/// The result of checking a claim. `reclaimed` lists the lapsed leases that the claim displaced.
pub enum Finding {
    Stands {
        reclaimed: Vec<Judged>,
    },
    MustWithdraw,
    /// The claim could not be read back as it was written, for this reason.
    NotReadBack(String),
}

/// Checks whether the claim that was published as `written` may stand. `me` is the claimant, with its chosen slot.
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
        // Check the outer runs again too. A run that has begun to close no longer waits for new calls, so they cannot
        // borrow from it.
        if ancestry.outer(&holders)? != me.terms.outer
            || !is_admitted(me, &holders.contenders(), budget)
        {
            return Ok(Finding::MustWithdraw);
        }
        // A call does not displace its own holder's lapsed lease, so that `renew` still works afterwards.
        let displaced: Vec<&Judged> = holders
            .lapsed()
            .filter(|lease| displaces(me, contender(lease)) && !ancestry.is_step_of(lease))
            .collect();
        if displaced.is_empty() {
            return Ok(Finding::Stands { reclaimed });
        }
        // Remove the displaced leases, so that they cannot be renewed. Then list again, in case a run entered one of
        // them just before its removal.
        for lease in displaced {
            store.clear(lease)?;
            reclaimed.push(lease.clone());
        }
    }
}

/// Whether `me` takes something that the lapsed `lease` had, so that the lease must not be renewed.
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
