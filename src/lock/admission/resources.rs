//! The slots of a resource. They are counted across all its users, whichever runs those are inside.

use std::collections::BTreeSet;

use super::contender::Contender;
use crate::record::{Id, Resource, Slot};

/// The innermost run or lease around `me` that has a slot of the resource. `me` then has that slot too.
pub fn lender<'a>(
    me: Contender,
    resource: &Resource,
    holders: &'a [Contender<'a>],
) -> Option<&'a Contender<'a>> {
    me.enclosing(holders)
        .find(|outer| outer.slot_of(&resource.key).is_some())
}

/// Those among `others` that ask for a slot of the resource, or have one, in their own right. Each comes with the
/// count that it gives.
pub(super) fn users<'a>(
    resource: &Resource,
    others: &'a [Contender<'a>],
    holders: &[Contender],
) -> impl Iterator<Item = (&'a Contender<'a>, Slot)> {
    others.iter().filter_map(move |other| {
        let theirs = other.terms.resource(&resource.key)?;
        lender(*other, resource, holders)
            .is_none()
            .then_some((other, theirs.count))
    })
}

/// Whether the resource has a slot for `me` beside these users. The smallest count rules.
pub(super) fn has_room<'a>(
    resource: &Resource,
    users: impl Iterator<Item = (&'a Contender<'a>, Slot)>,
) -> bool {
    let counts: Vec<Slot> = users
        .map(|(_, count)| count)
        .chain([resource.count])
        .collect();
    counts.iter().all(|&count| counts.len() <= count.into())
}

/// The slots of the resource that `me` could have, or else the holders in its way.
pub fn free_slots(
    me: Contender,
    resource: &Resource,
    holders: &[Contender],
) -> Result<Vec<Slot>, Vec<Id>> {
    if let Some(lender) = lender(me, resource, holders) {
        return Ok(lender.slot_of(&resource.key).into_iter().collect());
    }
    let users = || users(resource, holders, holders);
    if !has_room(resource, users()) {
        return Err(users().map(|(user, _)| user.id).collect());
    }
    let taken: BTreeSet<Slot> = users()
        .filter_map(|(user, _)| user.slot_of(&resource.key))
        .collect();
    Ok((0..resource.count)
        .filter(|slot| !taken.contains(slot))
        .collect())
}

/// Whether the two would each need a slot of `resource`.
pub(super) fn both_use(
    me: Contender,
    other: &Contender,
    resource: &Resource,
    holders: &[Contender],
) -> bool {
    other.terms.resource(&resource.key).is_some()
        && lender(me, resource, holders).is_none()
        && lender(*other, resource, holders).is_none()
}
