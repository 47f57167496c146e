//! Whether the machine has room for a call, beside the runs of every lock.

use std::time::Duration;

use super::contender::Contender;
use crate::record::{Capacity, Id};

/// Other programs may never give their memory back, so a waiter that lacks only that holds nobody up for this long.
pub const STANDS_BACK_FOR: Duration = Duration::from_secs(600);

/// The memory that is available, if that is less than `me` needs while another run has room.
pub fn real_shortage(
    me: Contender,
    holders: &[Contender],
    available: impl FnOnce() -> Option<u64>,
) -> Option<u64> {
    let need = me
        .need
        .filter(|_| is_asked_for(&me) && !in_use(holders).0.is_empty())?;
    available().filter(|&available| available < need.memory_bytes)
}

/// The holders whose needs count, and the sum of those needs. A run's need covers the calls inside it.
pub fn in_use(holders: &[Contender]) -> (Vec<Id>, Capacity) {
    let mut counted = Vec::new();
    let mut sum = Capacity::default();
    for holder in holders {
        if let Some(need) = holder.need
            && holder.enclosing(holders).all(|outer| outer.need.is_none())
        {
            counted.push(holder.id);
            sum = sum.plus(need);
        }
    }
    (counted, sum)
}

/// A nested call never waits for room, because a run around it may be the one that has it.
pub(super) fn is_asked_for(call: &Contender) -> bool {
    call.need.is_some() && call.terms.outer.is_empty()
}

/// The holders that have the room which `me` lacks. Any call fits a machine on which no room is in use.
pub(super) fn blockers(me: Contender, holders: &[Contender], budget: Capacity) -> Vec<Id> {
    if !is_asked_for(&me) {
        return Vec::new();
    }
    let (counted, used) = in_use(holders);
    if used.plus(me.need.unwrap_or_default()).fits_in(budget) {
        Vec::new()
    } else {
        counted
    }
}
