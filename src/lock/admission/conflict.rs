//! Which calls compete for a key, and how many may have it at once.

use std::collections::BTreeSet;

use super::contender::Contender;
use super::resources;
use crate::record::{Id, Key, Limit, Slot};

/// Either the slots that a call could take, with the best first, or the holders that are in its way.
pub type Vacancy = Result<Vec<Option<Slot>>, Vec<Id>>;

pub(super) fn competes(me: Contender, other: &Contender, holders: &[Contender]) -> bool {
    me.terms
        .keys
        .iter()
        .any(|key| max_holders_beside(me, key, other, holders).is_some())
}

/// Returns the *lender* of `key`: the innermost run or lease around `contender` that already holds the key. The
/// nested call *borrows* the key from the lender instead of waiting for it.
pub fn lender<'a>(
    contender: Contender,
    key: &Key,
    holders: &'a [Contender<'a>],
) -> Option<&'a Contender<'a>> {
    contender
        .enclosing(holders)
        .find(|outer| outer.terms.keys.cover(key))
}

/// Returns how many calls may hold `key` at once according to `me` and `other`, or `None` if the two do not compete
/// for it.
fn max_holders_beside(
    me: Contender,
    key: &Key,
    other: &Contender,
    holders: &[Contender],
) -> Option<usize> {
    let mut their_keys = other.terms.keys.overlapping(key).peekable();
    // Calls with no key in common never compete, even if the other record is damaged.
    their_keys.peek()?;
    if other.is_damaged {
        return Some(1);
    }
    // A call that borrows a key competes for it only with other calls inside the same lender. Calls outside compete
    // with the lender itself.
    let my_lender = lender(me, key, holders);
    if me.is_inside(other.id) || my_lender.is_some_and(|lender| !other.is_inside(lender.id)) {
        return None;
    }
    let max_holders = |their_key: &Key| {
        if lender(*other, their_key, holders).is_some_and(|lender| !me.is_inside(lender.id)) {
            return None;
        }
        let contested = if key.covers(their_key) {
            their_key
        } else {
            key
        };
        let same_resource = me
            .terms
            .resource(&key.path)
            .filter(|_| key.path == their_key.path);
        let has_choice_of_slots = same_resource.is_some_and(|resource| {
            !resources::is_bound(me, resource, holders)
                && !resources::is_bound(*other, resource, holders)
        });
        if take_turns(me, other, contested, holders) && !has_choice_of_slots {
            Some(1)
        } else if same_resource.is_some() {
            // Both calls use this resource, so the resource's own slots decide between them.
            None
        } else {
            Some(
                me.terms
                    .limit
                    .max_holders()
                    .min(other.terms.limit.max_holders()),
            )
        }
    };
    their_keys.filter_map(max_holders).min()
}

/// Whether the two calls must take turns with `key`. Two calls inside one run take turns with that run's lock, unless
/// both are shared.
fn take_turns(me: Contender, other: &Contender, key: &Key, holders: &[Contender]) -> bool {
    !me.shares_with(other)
        && me
            .enclosing(holders)
            .any(|run| other.is_inside(run.id) && run.terms.keys.touch(key))
}

/// Checks whether `me` can hold all of its keys alongside `holders`.
pub(super) fn vacancy(me: Contender, holders: &[Contender]) -> Vacancy {
    let mut blockers = BTreeSet::new();
    for key in me.terms.keys.iter() {
        let beside: Vec<(Id, usize)> = holders
            .iter()
            .filter_map(|other| Some((other.id, max_holders_beside(me, key, other, holders)?)))
            .collect();
        if beside
            .iter()
            .any(|&(_, max_holders)| max_holders <= beside.len())
        {
            blockers.extend(beside.iter().map(|&(id, _)| id));
        }
    }
    if !blockers.is_empty() {
        return Err(blockers.into_iter().collect());
    }
    free_slots(me, holders)
}

/// Returns the slots of the lock that `me` could take. A call that borrows its lock also borrows the lender's slot.
fn free_slots(me: Contender, holders: &[Contender]) -> Vacancy {
    let borrowed = me
        .terms
        .keys
        .iter()
        .find_map(|key| lender(me, key, holders)?.slot);
    let Limit::Slots(count) = me.terms.limit else {
        return Ok(vec![borrowed]);
    };
    // If the call also takes a lock that it does not borrow, the borrowed slot number may be too high for that lock.
    let is_all_lent = || {
        me.terms
            .keys
            .iter()
            .all(|key| lender(me, key, holders).is_some())
    };
    let wanted = match borrowed {
        Some(slot) if slot < count || is_all_lent() => slot..slot + 1,
        _ => 0..count,
    };
    let rivals = || holders.iter().filter(|other| competes(me, other, holders));
    let taken: BTreeSet<Slot> = rivals().filter_map(|rival| rival.slot).collect();
    let free: Vec<_> = wanted
        .filter(|slot| !taken.contains(slot))
        .map(Some)
        .collect();
    if free.is_empty() {
        return Err(rivals().map(|rival| rival.id).collect());
    }
    Ok(free)
}
