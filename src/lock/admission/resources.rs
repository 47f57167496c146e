//! Shares out the slots of a resource. The slots are counted across all of its users, whichever runs they are inside.
//!
//! A call inside a run that holds only the resource is *bound* to that run's slot, and takes turns on it with the
//! other calls inside. Inside a run that holds the whole project, one call borrows the run's slot, and the others
//! take free slots.
//!
//! Two projects, such as a fork and its upstream, can name the same database. When either project takes such a slot,
//! it counts as taken in both.

use std::collections::BTreeSet;

use super::contender::Contender;
use crate::record::{Id, Resource, Slot};

/// The innermost run or lease around `me` that has a slot of the resource.
fn innermost_with_slot<'a>(
    me: Contender,
    resource: &Resource,
    holders: &'a [Contender<'a>],
) -> Option<&'a Contender<'a>> {
    me.enclosing(holders)
        .find(|outer| outer.slot_of(&resource.key).is_some())
}

/// Whether the call must use the slot of a run around it.
pub fn is_bound(call: Contender, resource: &Resource, holders: &[Contender]) -> bool {
    innermost_with_slot(call, resource, holders)
        .is_some_and(|outer| outer.terms.has_only(resource) || !call.terms.has_only(resource))
}

/// Returns the run or lease around `me` whose slot `me` borrows. If `me` has not chosen a slot yet, returns the one
/// whose slot it would borrow.
pub fn lender<'a>(
    me: Contender,
    resource: &Resource,
    holders: &'a [Contender<'a>],
) -> Option<&'a Contender<'a>> {
    let outer = innermost_with_slot(me, resource, holders)?;
    let slot = me
        .slot_of(&resource.key)
        .or_else(|| free_slots(me, resource, holders).ok()?.first().copied());
    (slot == outer.slot_of(&resource.key)).then_some(outer)
}

/// Returns the calls among `others` that compete with `me` for slots of the resource, each with the number of slots
/// that it allows.
pub(super) fn users<'a>(
    me: Contender,
    resource: &Resource,
    others: impl IntoIterator<Item = &'a Contender<'a>>,
    holders: &[Contender],
) -> impl Iterator<Item = (&'a Contender<'a>, Slot)> {
    others.into_iter().filter_map(move |other| {
        let theirs = other.terms.resource(&resource.key)?;
        let counts = !me.is_inside(other.id) && !is_bound(*other, resource, holders);
        counts.then_some((other, theirs.count))
    })
}

/// Whether the resource has a slot for `me` alongside these users. If their slot counts differ, the smallest applies.
pub(super) fn has_free_slot<'a>(
    resource: &Resource,
    users: impl Iterator<Item = (&'a Contender<'a>, Slot)>,
) -> bool {
    let counts: Vec<Slot> = users
        .map(|(_, count)| count)
        .chain([resource.count])
        .collect();
    counts.iter().all(|&count| counts.len() <= count.into())
}

/// Returns the slots of the resource that `me` could take, or else the holders in its way. A slot that `me` can
/// borrow comes first.
pub fn free_slots(
    me: Contender,
    resource: &Resource,
    holders: &[Contender],
) -> Result<Vec<Slot>, Vec<Id>> {
    let lent =
        innermost_with_slot(me, resource, holders).and_then(|outer| outer.slot_of(&resource.key));
    if is_bound(me, resource, holders) {
        return Ok(Vec::from_iter(lent));
    }
    let users = || users(me, resource, holders, holders);
    let slot_of = |holder: &Contender| holder.slot_of(&resource.key);
    let mut taken: BTreeSet<Slot> = users().filter_map(|(user, _)| slot_of(user)).collect();
    let with_same_values = || {
        let has_one = |holder: &&Contender| holder.same_slots_of(resource).next().is_some();
        holders.iter().filter(has_one)
    };
    taken.extend(with_same_values().flat_map(|holder| holder.same_slots_of(resource)));
    let of_outer_runs: Vec<Slot> = me.enclosing(holders).filter_map(slot_of).collect();
    let others = (0..resource.count).filter(|slot| !of_outer_runs.contains(slot));
    let mut free: Vec<Slot> = lent
        .into_iter()
        .chain(others)
        .filter(|slot| !taken.contains(slot))
        .collect();
    // Restrict the call to the slot that it asks for, unless a run around the call has that slot and does not lend
    // it. Waiting could never free such a slot.
    if let Some(only) = resource
        .only_slot
        .filter(|only| Some(*only) == lent || !of_outer_runs.contains(only))
    {
        free.retain(|&slot| slot == only);
    }
    if free.is_empty() || !has_free_slot(resource, users()) {
        let blockers = users().map(|(user, _)| user).chain(with_same_values());
        return Err(blockers.map(|holder| holder.id).collect());
    }
    Ok(free)
}

/// Whether the two would each need a slot of `resource`.
pub(super) fn both_use(
    me: Contender,
    other: &Contender,
    resource: &Resource,
    holders: &[Contender],
) -> bool {
    let is_same = |theirs: &Resource| {
        theirs.key == resource.key
            || (0..theirs.count).any(|slot| resource.same_slot_as(theirs, slot).is_some())
    };
    other.terms.resources.iter().any(is_same)
        && !me.is_inside(other.id)
        && !is_bound(me, resource, holders)
        && !is_bound(*other, resource, holders)
}
