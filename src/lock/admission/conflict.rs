//! Which calls compete for a key, and how many may have it at once.

use std::collections::BTreeSet;

use crate::record::{Header, Id, Key, Limit, LockSpec, Room, Slot};

/// A position in the queue. A lower one is earlier.
pub type Place = u64;

/// A holder, a waiter, or the one who asks.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    pub id: Id,
    pub terms: &'a LockSpec,
    pub slot: Option<Slot>,
    pub place: Place,
    pub need: Option<Room>,
    pub user: u32,
    /// Its record cannot be read, so it may be inside any run.
    pub is_damaged: bool,
    /// Whether it is a lease that this user could renew.
    pub is_renewable: bool,
}

impl<'a> Contender<'a> {
    /// A contender that has no slot, no place and no need.
    pub fn new(id: Id, terms: &'a LockSpec) -> Self {
        Self {
            id,
            terms,
            slot: None,
            place: Place::MAX,
            need: None,
            user: 0,
            is_damaged: false,
            is_renewable: false,
        }
    }

    pub fn of(header: &'a Header) -> Self {
        Self {
            slot: header.slot,
            need: header.need,
            user: header.user,
            ..Self::new(header.id, &header.terms)
        }
    }

    pub fn is_inside(&self, run: Id) -> bool {
        self.terms.outer.contains(&run)
    }

    pub(super) fn is_before(&self, other: &Contender) -> bool {
        (self.place, self.id) < (other.place, other.id)
    }

    /// Whether `holder` cannot be expected to end while this call waits.
    pub(super) fn holds_up(&self, holder: &Contender) -> bool {
        self.is_inside(holder.id) || self.has_same_holder_as(holder)
    }

    fn has_same_holder_as(&self, lease: &Contender) -> bool {
        self.user == lease.user
            && self
                .terms
                .holder
                .as_deref()
                .is_some_and(|name| lease.terms.is_lease_of(name))
    }

    fn shares_with(&self, other: &Contender) -> bool {
        self.terms.limit == Limit::Shared && other.terms.limit == Limit::Shared
    }

    /// A nested call yields only to waiters in its own run, because the others may be waiting for that very run.
    fn yields_to(&self, waiter: &Contender, holders: &[Contender]) -> bool {
        waiter.is_before(self)
            && self.terms.outer.iter().all(|&run| waiter.is_inside(run))
            && !self.shares_with(waiter)
            && self.competes_with(waiter, holders)
    }

    fn competes_with(&self, other: &Contender, holders: &[Contender]) -> bool {
        self.terms
            .keys
            .iter()
            .any(|key| capacity_beside(*self, key, other, holders).is_some())
    }
}

/// The waiters that `me` must let go first. For a further lease of a holder, those are not the ones that wait for
/// that holder's leases, or behind one that does.
pub fn ahead<'a>(
    me: Contender,
    holders: &[Contender],
    waiters: &'a [Contender<'a>],
) -> impl DoubleEndedIterator<Item = &'a Contender<'a>> {
    let own_leases: Vec<&Contender> = holders
        .iter()
        .filter(|holder| me.has_same_holder_as(holder))
        .collect();
    let mut stuck: Vec<&Contender> = Vec::new();
    for waiter in waiters.iter().filter(|_| !own_leases.is_empty()) {
        let waits_for_me =
            |blockers: Vec<Id>| own_leases.iter().any(|lease| blockers.contains(&lease.id));
        if free_slots(*waiter, holders).is_err_and(waits_for_me)
            || stuck.iter().rev().any(|it| waiter.yields_to(it, holders))
        {
            stuck.push(waiter);
        }
    }
    let stuck: BTreeSet<Id> = stuck.iter().map(|waiter| waiter.id).collect();
    waiters
        .iter()
        .filter(move |waiter| me.yields_to(waiter, holders) && !stuck.contains(&waiter.id))
}

/// The holders that `me` competes with, whether or not it would fit beside them.
pub fn rivals<'a>(
    me: Contender,
    holders: &'a [Contender<'a>],
) -> impl Iterator<Item = &'a Contender<'a>> {
    holders
        .iter()
        .filter(move |other| me.competes_with(other, holders))
}

/// The innermost run or lease around `contender` that holds `key` already, and so lends it.
pub fn lender<'a>(
    contender: Contender,
    key: &Key,
    holders: &'a [Contender<'a>],
) -> Option<&'a Contender<'a>> {
    let holding = |&id: &Id| {
        holders
            .iter()
            .find(|holder| holder.id == id && !holder.is_damaged)
    };
    contender
        .terms
        .outer
        .iter()
        .rev()
        .filter_map(holding)
        .find(|outer| outer.terms.keys.cover(key))
}

/// How many may hold `key` at once as far as `me` and `other` go, or `None` if the two do not compete for it.
fn capacity_beside(
    me: Contender,
    key: &Key,
    other: &Contender,
    holders: &[Contender],
) -> Option<usize> {
    let mut their_keys = other.terms.keys.overlapping(key).peekable();
    their_keys.peek()?;
    if other.is_damaged {
        return Some(1);
    }
    // Whoever borrows a key competes for it only with those inside the lender. To the rest, the lender counts.
    let my_lender = lender(me, key, holders);
    if me.is_inside(other.id) || my_lender.is_some_and(|lender| !other.is_inside(lender.id)) {
        return None;
    }
    let capacity = |their_key| {
        if lender(*other, their_key, holders).is_some_and(|lender| !me.is_inside(lender.id)) {
            return None;
        }
        let contested = if key.covers(their_key) {
            their_key
        } else {
            key
        };
        let mut around_both = holders
            .iter()
            .filter(|run| me.is_inside(run.id) && other.is_inside(run.id));
        let take_turns = !me.terms.outer.is_empty()
            && !me.shares_with(other)
            && around_both.any(|run| run.terms.keys.touch(contested));
        Some(if take_turns {
            1
        } else {
            me.terms.limit.capacity().min(other.terms.limit.capacity())
        })
    };
    their_keys.filter_map(capacity).min()
}

/// The slots that `me` could have beside `holders`, or else the holders in its way.
pub(super) fn free_slots(
    me: Contender,
    holders: &[Contender],
) -> Result<Vec<Option<Slot>>, Vec<Id>> {
    let mut blockers = BTreeSet::new();
    for key in me.terms.keys.iter() {
        let beside: Vec<(Id, usize)> = holders
            .iter()
            .filter_map(|other| Some((other.id, capacity_beside(me, key, other, holders)?)))
            .collect();
        if beside.iter().any(|&(_, capacity)| capacity <= beside.len()) {
            blockers.extend(beside.iter().map(|&(id, _)| id));
        }
    }
    if !blockers.is_empty() {
        return Err(blockers.into_iter().collect());
    }
    let borrowed = me
        .terms
        .keys
        .iter()
        .find_map(|key| lender(me, key, holders)?.slot);
    let Limit::Slots(count) = me.terms.limit else {
        return Ok(vec![borrowed]);
    };
    // A lock that is not lent may have fewer slots than the outer run's number.
    let is_all_lent = || {
        me.terms
            .keys
            .iter()
            .all(|key| lender(me, key, holders).is_some())
    };
    let wanted = borrowed
        .filter(|&slot| slot < count || is_all_lent())
        .map_or(0..count, |slot| slot..slot + 1);
    let taken: BTreeSet<Slot> = rivals(me, holders).filter_map(|rival| rival.slot).collect();
    let free: Vec<_> = wanted
        .filter(|slot| !taken.contains(slot))
        .map(Some)
        .collect();
    if free.is_empty() {
        Err(rivals(me, holders).map(|rival| rival.id).collect())
    } else {
        Ok(free)
    }
}
