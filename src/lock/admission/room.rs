//! Whether the machine has room for a call, beside the runs of every lock.

use super::conflict::{Contender, ahead, free_slots};
use crate::record::{Id, Room};

/// The holders whose needs count, and the sum of those needs. A run's need covers the calls inside it.
pub fn in_use(holders: &[Contender]) -> (Vec<Id>, Room) {
    let with_need = || holders.iter().filter(|holder| holder.need.is_some());
    let counted = with_need().filter(|holder| !with_need().any(|outer| holder.is_inside(outer.id)));
    counted.fold((Vec::new(), Room::default()), |(mut ids, sum), holder| {
        ids.push(holder.id);
        (ids, sum.plus(holder.need.unwrap_or_default()))
    })
}

/// A nested call never waits for room, because a run around it may be the one that has it.
fn asks_for_room(call: &Contender) -> bool {
    call.need.is_some() && call.terms.outer.is_empty()
}

/// The holders that have the room which `me` lacks. Any call fits a machine on which no room is in use.
pub(super) fn blockers(me: Contender, holders: &[Contender], budget: Room) -> Vec<Id> {
    let Some(need) = me.need.filter(|_| asks_for_room(&me)) else {
        return Vec::new();
    };
    let (counted, used) = in_use(holders);
    if used.plus(need).fits_in(budget) {
        Vec::new()
    } else {
        counted
    }
}

/// The nearest earlier waiter that lacks nothing but room. One that waits for a lock holds up nobody's room.
pub(super) fn next_ahead(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
) -> Option<Id> {
    let lacks_only_room = |waiter: &&Contender| {
        asks_for_room(waiter)
            && waiter.is_before(&me)
            && free_slots(**waiter, holders).is_ok()
            && ahead(**waiter, holders, waiters).next_back().is_none()
    };
    waiters
        .iter()
        .rev()
        .take_while(|_| asks_for_room(&me))
        .find(lacks_only_room)
        .map(|waiter| waiter.id)
}
