//! The one function that decides who may hold a lock. It is pure: slots, shared runs, scopes, paths, leases,
//! nesting and the queue are all the same question about the same records.

mod deadlock;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::owner::{Id, Key, Limit, Slot, Terms};

/// A position in the queue. Lower is earlier.
pub type Place = u64;

/// A holder, a waiter, or the one who asks.
#[derive(Clone, Copy, Debug)]
pub struct Party<'a> {
    pub id: Id,
    pub terms: &'a Terms,
    pub slot: Option<Slot>,
    pub place: Place,
    /// Its record cannot be read, so it may be inside any run.
    pub is_damaged: bool,
    /// Whether it is a lease that this user could renew.
    pub is_renewable: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// With any of these slots, the best first. Never empty.
    Go(Vec<Option<Slot>>),
    WaitForHolders(Vec<Id>),
    /// The nearest waiter ahead that wants the same thing.
    WaitBehind(Id),
    Refuse(Refusal),
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    ExclusiveInsideShared(Id),
    LeaseInsideRun(Id),
    AlreadyLeased(Id),
    /// These holders cannot end before a run that the asker is in.
    Deadlock(Vec<Id>),
}

/// `waiters` are in the order of the queue. Neither list contains `me`.
pub fn decide(me: Party, holders: &[Party], waiters: &[Party]) -> Decision {
    if let Some(refusal) = refusal(me, holders) {
        return Decision::Refuse(refusal);
    }
    let seats = seats(me, holders);
    if seats.is_err()
        && let Some(cycle) = deadlock::cycle(me, holders, waiters)
    {
        return Decision::Refuse(Refusal::Deadlock(cycle));
    }
    match (ahead(me, holders, waiters).next_back(), seats) {
        (Some(waiter), _) => Decision::WaitBehind(waiter.id),
        (None, Ok(slots)) => Decision::Go(slots),
        (None, Err(blockers)) => Decision::WaitForHolders(blockers),
    }
}

/// The waiters that `me` must let go first. A nested call lets only those in its own run go first: the
/// others may be waiting for that very run.
pub fn ahead<'a>(
    me: Party,
    holders: &[Party],
    waiters: &'a [Party<'a>],
) -> impl DoubleEndedIterator<Item = &'a Party<'a>> {
    waiters.iter().filter(move |waiter| {
        (waiter.place, waiter.id) < (me.place, me.id)
            && me.terms.outer.iter().all(|&run| waiter.is_inside(run))
            && !me.shares_with(waiter)
            && me.terms.keys.iter().any(|key| seats_beside(me, key, waiter, holders).is_some())
    })
}

/// The holders that `me` competes with, whether or not there is room beside them.
pub fn rivals<'a>(me: Party, holders: &'a [Party<'a>]) -> impl Iterator<Item = &'a Party<'a>> {
    holders
        .iter()
        .filter(move |other| me.terms.keys.iter().any(|key| seats_beside(me, key, other, holders).is_some()))
}

/// The innermost run or lease around `party` that holds `key` already. The party borrows that one's seat.
pub fn lender<'a>(party: Party, key: &Key, holders: &'a [Party<'a>]) -> Option<&'a Party<'a>> {
    let holding = |&id: &Id| holders.iter().find(|holder| holder.id == id && !holder.is_damaged);
    party.terms.outer.iter().rev().filter_map(holding).find(|outer| outer.terms.keys.cover(key))
}

impl<'a> Party<'a> {
    /// A party that has neither a slot nor a place yet.
    pub fn new(id: Id, terms: &'a Terms) -> Self {
        Self { id, terms, slot: None, place: Place::MAX, is_damaged: false, is_renewable: false }
    }

    fn is_inside(&self, run: Id) -> bool {
        self.terms.outer.contains(&run)
    }

    fn shares_with(&self, other: &Party) -> bool {
        self.terms.limit == Limit::Shared && other.terms.limit == Limit::Shared
    }
}

fn refusal(me: Party, holders: &[Party]) -> Option<Refusal> {
    let mut on_my_keys = holders.iter().filter(|holder| holder.terms.keys.overlap(&me.terms.keys));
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

/// How many may hold `key` at once as far as `me` and `other` go, or `None` if the two do not compete for it.
fn seats_beside(me: Party, key: &Key, other: &Party, holders: &[Party]) -> Option<usize> {
    let mut their_keys = other.terms.keys.overlapping(key).peekable();
    their_keys.peek()?;
    if other.is_damaged {
        return Some(1);
    }
    // Whoever borrows a seat competes for it only with those inside the lender; to the rest, the lender counts.
    let my_lender = lender(me, key, holders);
    if me.is_inside(other.id) || my_lender.is_some_and(|lender| !other.is_inside(lender.id)) {
        return None;
    }
    let seats = |their_key| {
        if lender(*other, their_key, holders).is_some_and(|lender| !me.is_inside(lender.id)) {
            return None;
        }
        let contested = if key.covers(their_key) { their_key } else { key };
        let mut around_both = holders.iter().filter(|run| me.is_inside(run.id) && other.is_inside(run.id));
        let take_turns = !me.shares_with(other) && around_both.any(|run| run.terms.keys.touch(contested));
        Some(if take_turns { 1 } else { me.terms.limit.seats().min(other.terms.limit.seats()) })
    };
    their_keys.filter_map(seats).min()
}

/// The slots that `me` could have beside `holders`, or the holders in its way.
fn seats(me: Party, holders: &[Party]) -> Result<Vec<Option<Slot>>, Vec<Id>> {
    let mut blockers = BTreeSet::new();
    for key in me.terms.keys.iter() {
        let beside: Vec<(Id, usize)> = holders
            .iter()
            .filter_map(|other| Some((other.id, seats_beside(me, key, other, holders)?)))
            .collect();
        if beside.iter().any(|&(_, seats)| seats <= beside.len()) {
            blockers.extend(beside.iter().map(|&(id, _)| id));
        }
    }
    if !blockers.is_empty() {
        return Err(blockers.into_iter().collect());
    }
    let borrowed = me.terms.keys.iter().find_map(|key| lender(me, key, holders)?.slot);
    let Limit::Slots(count) = me.terms.limit else { return Ok(vec![borrowed]) };
    let taken: BTreeSet<Slot> = rivals(me, holders).filter_map(|rival| rival.slot).collect();
    let wanted = borrowed.map_or(0..count, |slot| slot..slot + 1);
    let free: Vec<_> = wanted.filter(|slot| !taken.contains(slot)).map(Some).collect();
    if free.is_empty() { Err(rivals(me, holders).map(|rival| rival.id).collect()) } else { Ok(free) }
}
