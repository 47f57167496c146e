//! The view that admission has of a call, whether it is a holder, a waiter or the call that is asking.

use std::time::Duration;

use crate::record::{Allocation, Capacity, Header, Id, Limit, LockSpec, Resource, Slot};

/// A position in the queue: the time, in microseconds, at which a waiter counts as having arrived.
pub type Place = u64;

/// A holder, a waiter or the asking call, reduced to what admission needs.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    pub id: Id,
    pub terms: &'a LockSpec,
    pub slot: Option<Slot>,
    pub allocation: &'a Allocation,
    pub place: Place,
    /// When a holder got its lock, in the same units as `place`. `age` is how long ago that was.
    pub since: Place,
    pub age: Duration,
    pub need: Option<Capacity>,
    pub user: u32,
    /// Whether its record cannot be read. In that case it may be inside any run.
    pub is_damaged: bool,
    /// Whether it is a lease that this user could renew.
    pub is_renewable: bool,
}

impl<'a> Contender<'a> {
    /// Creates a contender that has no slot, no place in the queue and no need for capacity.
    pub fn new(id: Id, terms: &'a LockSpec) -> Self {
        Self {
            id,
            terms,
            slot: None,
            allocation: Allocation::NONE,
            place: Place::MAX,
            since: Place::MAX,
            age: Duration::ZERO,
            need: None,
            user: 0,
            is_damaged: false,
            is_renewable: false,
        }
    }

    pub fn of(header: &'a Header) -> Self {
        Self {
            slot: header.slot,
            allocation: &header.allocation,
            need: header.need,
            user: header.user,
            ..Self::new(header.id, &header.terms)
        }
    }

    pub fn is_inside(&self, run: Id) -> bool {
        self.terms.outer.contains(&run)
    }

    /// Returns the runs and leases around this call, innermost first.
    pub(super) fn enclosing<'h>(
        self,
        holders: &'h [Contender<'h>],
    ) -> impl Iterator<Item = &'h Contender<'h>> + use<'a, 'h> {
        let find = |&id: &Id| {
            holders
                .iter()
                .find(|holder| holder.id == id && !holder.is_damaged)
        };
        self.terms.outer.iter().rev().filter_map(find)
    }

    /// Returns this call's slot of the resource that has the given key.
    pub fn slot_of(&self, resource_key: &str) -> Option<Slot> {
        let resource = self.terms.resource(resource_key)?;
        self.allocation.slots.get(&resource.name).copied()
    }

    /// Returns the slots of another project's or branch's `resource` that name the same thing, such as a database, as one of this
    /// call's slots.
    pub fn same_slots_of(&self, resource: &Resource) -> impl Iterator<Item = Slot> {
        let same_slot = |own: &Resource| resource.same_slot_as(own, self.slot_of(&own.key)?);
        self.terms.resources.iter().filter_map(same_slot)
    }

    /// Whether the two calls belong to different projects or branches, and have slots that name the same thing.
    pub fn shares_a_slot_with(&self, other: &Contender) -> bool {
        self.terms.resources.iter().any(|resource| {
            let own = self.slot_of(&resource.key);
            other.same_slots_of(resource).any(|slot| Some(slot) == own)
        })
    }

    pub(super) fn is_before(&self, other: &Contender) -> bool {
        (self.place, self.id) < (other.place, other.id)
    }

    /// Whether this call *holds up* `holder`, which means that `holder` cannot be expected to end while this call
    /// waits. That is true of a run around the call, and of a lease with the same holder name.
    pub fn holds_up(&self, holder: &Contender) -> bool {
        self.is_inside(holder.id) || self.has_same_holder_as(holder)
    }

    pub(super) fn has_same_holder_as(&self, lease: &Contender) -> bool {
        let holder = self.terms.holder.as_deref();
        self.user == lease.user && holder.is_some_and(|name| lease.terms.is_lease_of(name))
    }

    pub(super) fn shares_with(&self, other: &Contender) -> bool {
        self.terms.limit == Limit::Shared && other.terms.limit == Limit::Shared
    }
}
