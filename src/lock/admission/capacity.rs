//! Decides whether the machine has the capacity (memory and cores) for a call, counting the runs of every lock.

use std::time::Duration;

use super::contender::Contender;
use crate::record::{Capacity, Id};

/// How long a waiter lets later calls pass when it lacks only memory that other programs are using. Those programs
/// may never free their memory, so the waiter should not block the queue.
pub const STANDS_BACK_FOR: Duration = Duration::from_secs(600);

/// Returns the available memory if it is less than `me` needs and another run is using capacity.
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

/// Returns the holders that use capacity, and the sum of their needs. A run's need covers the calls inside it.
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

/// Whether the call has to wait for capacity. A nested call never does, because a run around it may be using the
/// capacity that it would wait for.
pub(super) fn is_asked_for(call: &Contender) -> bool {
    call.need.is_some() && call.terms.outer.is_empty()
}

/// Returns the holders that use the capacity which `me` lacks. If no capacity is in use, any call fits, however large
/// its need.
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
