//! Detects deadlocks. Only a call that is inside a run, or whose holder has leases, can be part of one.

use super::contender::Contender;
use super::vacancy;
use crate::record::Id;

/// Returns the holders that `me` waits for, if they in turn wait for a holder that `me` holds up.
pub(super) fn cycle(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
) -> Option<Vec<Id>> {
    let holds_up_any = |call: &&Contender| holders.iter().any(|holder| call.holds_up(holder));
    if !holds_up_any(&&me) {
        return None;
    }
    let stuck = stuck(waiters.iter().filter(holds_up_any).chain([&me]), holders);
    let (_, my_blockers) = stuck.iter().find(|(waiter, _)| waiter.id == me.id)?;
    // Refuse the call only if it is part of the cycle. A call that merely waits for the cycle can go on once a member
    // of the cycle has been refused.
    let mut reached = my_blockers.clone();
    let mut next = 0;
    while let Some(holder) = reached
        .get(next)
        .and_then(|&id| holders.iter().find(|holder| holder.id == id))
    {
        if me.holds_up(holder) {
            return Some(my_blockers.clone());
        }
        for (_, blockers) in stuck.iter().filter(|(waiter, _)| waiter.holds_up(holder)) {
            let new: Vec<Id> = blockers
                .iter()
                .copied()
                .filter(|id| !reached.contains(id))
                .collect();
            reached.extend(new);
        }
        next += 1;
    }
    None
}

/// Returns the waiters that can never run, each with its blockers. It finds them by repeatedly removing every holder
/// that can end and every waiter that could then run.
fn stuck<'a>(
    waiters: impl Iterator<Item = &'a Contender<'a>>,
    holders: &[Contender],
) -> Vec<(Contender<'a>, Vec<Id>)> {
    let mut pending: Vec<(Contender, Vec<Id>)> =
        waiters.map(|&waiter| (waiter, Vec::new())).collect();
    loop {
        let is_held_up =
            |holder: &Contender| pending.iter().any(|(waiter, _)| waiter.holds_up(holder));
        let held_up: Vec<Contender> = holders.iter().copied().filter(is_held_up).collect();
        let before = pending.len();
        pending = pending
            .iter()
            .filter_map(|&(waiter, _)| {
                Some((waiter, vacancy::of_locks_and_ports(waiter, &held_up).err()?))
            })
            .collect();
        if pending.len() == before {
            return pending;
        }
    }
}

/// Returns the holders on this machine that cannot end while `me` waits. These are the runs around `me`, the runs
/// with a nested call that waits for one of those, and so on. A server is told about all of them, so that it can
/// detect a cycle that passes through this machine.
pub fn held_up_by(me: Contender, holders: &[Contender], waiters: &[Contender]) -> Vec<Id> {
    let mut held_up: Vec<Contender> = holders
        .iter()
        .copied()
        .filter(|holder| me.holds_up(holder))
        .collect();
    loop {
        let blocked: Vec<&Contender> = waiters
            .iter()
            .filter(|waiter| vacancy::of_locks_and_ports(**waiter, &held_up).is_err())
            .collect();
        let is_new = |holder: &&Contender| {
            held_up.iter().all(|known| known.id != holder.id)
                && blocked.iter().any(|waiter| waiter.holds_up(holder))
        };
        match holders.iter().find(is_new) {
            Some(&holder) => held_up.push(holder),
            None => return held_up.iter().map(|holder| holder.id).collect(),
        }
    }
}
