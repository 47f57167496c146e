//! The pure function that decides whether a call may go, must wait or is refused.

use super::contender::Contender;
use super::{capacity, deadlock, order, ports, resources, vacancy};
use crate::record::{Capacity, Id, Limit, Resource, Slot};

/// What admission says that a call must do.
#[derive(Debug, PartialEq)]
pub enum Decision {
    /// The call may take any of these slots. There is at least one, and the first is the best.
    Go(Vec<Option<Slot>>),
    WaitForHolders(Vec<Id>),
    /// The call must wait behind this waiter, which is the nearest one ahead that wants the same lock.
    WaitBehind(Id),
    /// The locks are free, but the call lacks ports or capacity. Either `holders` are using them, or the waiter
    /// `behind` is due to get its share first.
    WaitForShare {
        of: Pool,
        holders: Vec<Id>,
        behind: Option<Id>,
    },
    Refuse(Refusal),
}

/// Something that the runs of all locks share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Ports,
    Capacity,
}

/// Why a call is refused: waiting could never get it the lock.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    ExclusiveInsideShared(Id),
    LeaseInsideRun(Id),
    AlreadyLeased(Id),
    /// These holders cannot end before a run or a lease that the asking call holds up.
    Deadlock(Vec<Id>),
    /// A deadlock in which the holders have the ports that the call lacks.
    NoPorts,
}

/// Decides what `me` must do. `waiters` are in queue order, and neither list contains `me`. `budget` is the machine's
/// total capacity.
pub fn decide(
    me: Contender,
    holders: &[Contender],
    waiters: &[Contender],
    budget: Capacity,
) -> Decision {
    if let Some(refusal) = refusal(me, holders) {
        return Decision::Refuse(refusal);
    }
    let locks = vacancy::of_locks(me, holders);
    let port_owners = ports::blockers(me, holders);
    let must_wait = locks.is_err() || !port_owners.is_empty();
    if must_wait && let Some(cycle) = deadlock::cycle(me, holders, waiters) {
        return match locks {
            Err(_) => Decision::Refuse(Refusal::Deadlock(cycle)),
            Ok(_) => Decision::Refuse(Refusal::NoPorts),
        };
    }
    if let Some(waiter) = order::ahead(me, holders, waiters).next_back() {
        return Decision::WaitBehind(waiter.id);
    }
    let slots = match locks {
        Ok(slots) => slots,
        Err(blockers) => return Decision::WaitForHolders(blockers),
    };
    let behind = order::next_for_ports(me, holders, waiters);
    if !port_owners.is_empty() || behind.is_some() {
        return Decision::WaitForShare {
            of: Pool::Ports,
            holders: port_owners,
            behind,
        };
    }

    let capacity_owners = capacity::blockers(me, holders, budget);
    let behind = order::next_for_capacity(me, holders, waiters);
    if !capacity_owners.is_empty() || behind.is_some() {
        return Decision::WaitForShare {
            of: Pool::Capacity,
            holders: capacity_owners,
            behind,
        };
    }

    Decision::Go(slots)
}

/// Whether `me` can have the exact slots and ports that it has chosen, alongside `holders`.
pub fn is_admitted(me: Contender, holders: &[Contender], budget: Capacity) -> bool {
    let has_free_slot = |resource: &Resource| {
        let free = resources::free_slots(me, resource, holders).unwrap_or_default();
        me.slot_of(&resource.key)
            .is_some_and(|slot| free.contains(&slot))
    };
    matches!(decide(me, holders, &[], budget), Decision::Go(slots) if slots.contains(&me.slot))
        && me.terms.resources.iter().all(has_free_slot)
        && ports::are_mine_alone(me, holders)
}

fn refusal(me: Contender, holders: &[Contender]) -> Option<Refusal> {
    let mut on_my_keys = holders
        .iter()
        .filter(|holder| holder.terms.keys.overlap(&me.terms.keys));
    on_my_keys.find_map(|holder| refusal_beside(me, holder))
}

fn refusal_beside(me: Contender, holder: &Contender) -> Option<Refusal> {
    let is_inside = me.is_inside(holder.id);
    let would_unshare = holder.terms.limit == Limit::Shared && me.terms.limit != Limit::Shared;
    match &me.terms.holder {
        Some(name) if holder.is_renewable && holder.terms.is_lease_of(name) => {
            Some(Refusal::AlreadyLeased(holder.id))
        }
        Some(_) if is_inside => Some(Refusal::LeaseInsideRun(holder.id)),
        None if is_inside && would_unshare => Some(Refusal::ExclusiveInsideShared(holder.id)),
        _ => None,
    }
}
