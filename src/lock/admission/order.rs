//! Which earlier waiters a call must let go first.

use std::collections::BTreeSet;
use std::time::Duration;

use super::contender::Contender;
use super::{capacity, conflict, ports, resources, vacancy};
use crate::record::{Id, Key, Resource};

/// Returns the waiters that `me` must let go first for a lock. `waiters` are in queue order.
pub fn ahead<'a>(
    me: Contender,
    holders: &[Contender],
    waiters: &'a [Contender<'a>],
) -> impl DoubleEndedIterator<Item = &'a Contender<'a>> {
    let stuck = stuck_behind_own_leases(me, holders, waiters);
    let earlier = &waiters[..waiters.partition_point(|waiter| waiter.is_before(&me))];
    let is_passed = passed_by(me, holders);
    let is_scarce = |resource: &&Resource| {
        let ahead = earlier.iter().filter(|waiter| !is_passed(waiter));
        let users = resources::users(me, resource, holders, holders)
            .chain(resources::users(me, resource, ahead, holders));
        !resources::has_free_slot(resource, users)
    };
    let scarce: Vec<&Resource> = me.terms.resources.iter().filter(is_scarce).collect();
    earlier.iter().filter(move |waiter| {
        !stuck.contains(&waiter.id) && yields(me, waiter, &scarce, holders) && !is_passed(waiter)
    })
}

/// Returns a test for the waiters that `me` may pass. A call that needs only resources passes a waiter for the whole
/// project while a long-running holder blocks that waiter. Otherwise, a dev server and one queued run would block
/// every later call.
fn passed_by(me: Contender, holders: &[Contender]) -> impl Fn(&Contender) -> bool {
    move |waiter| {
        if !could_pass(me, waiter) {
            return false;
        }
        let blockers = vacancy::of_locks(*waiter, holders)
            .err()
            .unwrap_or_default();
        holders
            .iter()
            .any(|holder| blockers.contains(&holder.id) && is_lasting(holder, waiter))
    }
}

/// Whether `waiter` wants the whole project, and overlaps with `me` only in resources of that project.
pub fn could_pass(me: Contender, waiter: &Contender) -> bool {
    let mut in_common = me
        .terms
        .keys
        .iter()
        .filter(|key| waiter.terms.keys.touch(key))
        .peekable();
    let is_only_covered = |key: &Key| {
        me.terms
            .resource(&key.path)
            .is_some_and(|resource| !waiter.terms.has_only(resource))
    };
    in_common.peek().is_some() && in_common.all(is_only_covered)
}

/// Whether `holder` counts as long-running from the point of view of `waiter`. A holder that was there first always
/// does. A later holder must have run for over a minute, and for longer than the waiter had already waited. That
/// threshold keeps growing, so a stream of suites cannot starve the waiter.
fn is_lasting(holder: &Contender, waiter: &Contender) -> bool {
    const LONGER_THAN_A_SUITE: Duration = Duration::from_secs(60);
    let Some(waited_before) = holder.since.checked_sub(waiter.place) else {
        return true;
    };
    holder.age > LONGER_THAN_A_SUITE && holder.age > Duration::from_micros(waited_before)
}

/// Returns the holders that block `me`. If there are none, returns those that block the first waiter ahead of `me`,
/// and so on up the queue.
pub fn first_blockers(me: Contender, holders: &[Contender], waiters: &[Contender]) -> Vec<Id> {
    let mut call = me;
    loop {
        if let Err(blockers) = vacancy::of_locks(call, holders) {
            return blockers;
        }
        match ahead(call, holders, waiters).next() {
            Some(&waiter) => call = waiter,
            None => return Vec::new(),
        }
    }
}

/// Whether `me` must let the earlier `waiter` go first. `scarce` lists the resources that have too few slots for `me`
/// and everyone ahead of it.
fn yields(me: Contender, waiter: &Contender, scarce: &[&Resource], holders: &[Contender]) -> bool {
    // A nested call yields only to waiters in its own run, because the others may be waiting for that very run.
    let is_in_my_runs = me.terms.outer.iter().all(|&run| waiter.is_inside(run));
    if !is_in_my_runs || me.shares_with(waiter) {
        return false;
    }
    let uses_too = |resource: &Resource| resources::both_use(me, waiter, resource, holders);
    if conflict::competes(me, waiter, holders) || scarce.iter().copied().any(uses_too) {
        return true;
    }
    // There is a slot for everybody. Yield if the waiter can go, because it is about to claim and two claims at once
    // would collide. If something else blocks the waiter, pass it.
    let can_go = || waiter.need.is_none() && vacancy::of_locks_and_ports(*waiter, holders).is_ok();
    me.terms.resources.iter().any(uses_too) && can_go()
}

/// Returns the waiters that wait, directly or behind another waiter, for a lease with the same holder as `me`. That
/// holder's next lease passes them, because they cannot go until the holder has finished.
fn stuck_behind_own_leases(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
) -> BTreeSet<Id> {
    let own_leases: Vec<Id> = holders
        .iter()
        .filter(|holder| me.has_same_holder_as(holder))
        .map(|lease| lease.id)
        .collect();
    if own_leases.is_empty() {
        return BTreeSet::new();
    }
    let mut stuck: Vec<&Contender> = Vec::new();
    for waiter in waiters {
        let blockers = vacancy::of_locks_and_ports(*waiter, holders)
            .err()
            .unwrap_or_default();
        let resources: Vec<&Resource> = waiter.terms.resources.iter().collect();
        let waits_for_own_lease = blockers.iter().any(|blocker| own_leases.contains(blocker));
        let waits_behind = |earlier: &&Contender| yields(*waiter, earlier, &resources, holders);
        if waits_for_own_lease || stuck.iter().rev().any(waits_behind) {
            stuck.push(waiter);
        }
    }
    stuck.iter().map(|waiter| waiter.id).collect()
}

/// Returns the nearest earlier waiter that lacks only capacity. A waiter that still needs a lock does not delay
/// anyone's capacity.
pub(super) fn next_for_capacity(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
) -> Option<Id> {
    if !capacity::is_asked_for(&me) {
        return None;
    }
    nearest_with_free_locks(me, holders, waiters, |waiter| {
        capacity::is_asked_for(waiter) && ports::blockers(*waiter, holders).is_empty()
    })
}

/// Returns the nearest earlier waiter that lacks only ports, if there are too few for both that waiter and `me`.
pub(super) fn next_for_ports(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
) -> Option<Id> {
    // Never queue for ports if this call holds up a holder, because an earlier waiter may be waiting for that
    // holder's ports.
    if me.terms.ports.is_none() || holders.iter().any(|holder| me.holds_up(holder)) {
        return None;
    }
    nearest_with_free_locks(me, holders, waiters, |waiter| {
        let may_lack_only_capacity =
            waiter.need.is_some() && ports::blockers(*waiter, holders).is_empty();
        ports::are_too_few_for_both(me, *waiter, holders) && !may_lack_only_capacity
    })
}

fn nearest_with_free_locks(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
    is_rival: impl Fn(&Contender) -> bool,
) -> Option<Id> {
    let mut earlier = waiters.iter().rev().filter(|waiter| waiter.is_before(&me));
    let nearest = earlier.find(|waiter| {
        is_rival(waiter)
            && vacancy::of_locks(**waiter, holders).is_ok()
            && ahead(**waiter, holders, waiters).next_back().is_none()
    });
    nearest.map(|waiter| waiter.id)
}
