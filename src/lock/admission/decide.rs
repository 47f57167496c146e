//! The one function that decides.

use super::conflict::{Contender, ahead, free_slots};
use super::{deadlock, room};
use crate::record::{Id, Limit, Room, Slot};

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Any of these slots will do, and the first is the best. There is at least one.
    Go(Vec<Option<Slot>>),
    WaitForHolders(Vec<Id>),
    /// This is the nearest waiter ahead that wants the same lock.
    WaitBehind(Id),
    /// The locks are free. The holders have the room that is lacking, or a waiter is due to get room first.
    WaitForRoom {
        holders: Vec<Id>,
        behind: Option<Id>,
    },
    Refuse(Refusal),
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    ExclusiveInsideShared(Id),
    LeaseInsideRun(Id),
    AlreadyLeased(Id),
    /// These holders cannot end before a run or a lease that the asker holds up.
    Deadlock(Vec<Id>),
}

/// `waiters` are in the order of the queue. Neither list contains `me`. `budget` is the machine's room.
pub fn decide(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
    budget: Room,
) -> Decision {
    if let Some(refusal) = refusal(me, holders) {
        return Decision::Refuse(refusal);
    }
    let slots = free_slots(me, holders);
    if slots.is_err()
        && let Some(cycle) = deadlock::cycle(me, holders, waiters)
    {
        return Decision::Refuse(Refusal::Deadlock(cycle));
    }
    match (ahead(me, holders, waiters).next_back(), slots) {
        (Some(waiter), _) => Decision::WaitBehind(waiter.id),
        (None, Err(blockers)) => Decision::WaitForHolders(blockers),
        (None, Ok(slots)) => {
            match (
                room::blockers(me, holders, budget),
                room::next_ahead(me, holders, waiters),
            ) {
                (holders, None) if holders.is_empty() => Decision::Go(slots),
                (holders, behind) => Decision::WaitForRoom { holders, behind },
            }
        }
    }
}

/// The holders that keep `me` out, whatever the queue.
pub fn blockers(me: Contender, holders: &[Contender], budget: Room) -> Vec<Id> {
    free_slots(me, holders)
        .err()
        .unwrap_or_else(|| room::blockers(me, holders, budget))
}

fn refusal(me: Contender, holders: &[Contender]) -> Option<Refusal> {
    let mut on_my_keys = holders
        .iter()
        .filter(|holder| holder.terms.keys.overlap(&me.terms.keys));
    on_my_keys.find_map(|holder| match &me.terms.holder {
        Some(name) if holder.is_renewable && holder.terms.is_lease_of(name) => {
            Some(Refusal::AlreadyLeased(holder.id))
        }
        _ if !me.is_inside(holder.id) => None,
        Some(_) => Some(Refusal::LeaseInsideRun(holder.id)),
        None => (holder.terms.limit == Limit::Shared && me.terms.limit != Limit::Shared)
            .then_some(Refusal::ExclusiveInsideShared(holder.id)),
    })
}
