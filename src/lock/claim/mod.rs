//! A claim is a record among the holders that has not been granted yet. Dropping a claim withdraws it.

mod check;
#[cfg(test)]
mod search;

use std::sync::Arc;

use self::check::Finding;
use super::admission::conflict::lender;
use super::admission::contender::Contender;
use super::allocator::{Admitted, Proposal};
use super::backend;
use super::backend::site::{Occupant, Site};
use super::held_lock::HeldLock;
use super::keys::kinds::name_of;
use super::server::Session;
use super::store::holders::Holders;
use super::store::records::Store;
use crate::error::{Cause, Result};
use crate::record::listing::Listing;
use crate::record::{Header, Limit, Slot};

pub struct Claim {
    /// This is `None` only while the claim is being handed over or dropped.
    held_lock: Option<HeldLock>,
    /// The lapsed leases that this claim displaced.
    pub reclaimed: Vec<Listing>,
    /// Each named lock of which the call or its holder has a slot.
    pub named_slots: Vec<(String, Slot)>,
}

/// The result of making a claim. Unless the claim stands, it has already been withdrawn.
pub(super) enum Claimed {
    Stands(Box<Claim>),
    Collided,
    Occupied(Site, Box<Occupant>),
}

impl Claim {
    /// Publishes the proposal as a record, checks it against the other holders, and takes the backend's locks.
    pub(super) fn make(
        admitted: &Admitted,
        store: &Arc<Store>,
        slot: Option<Slot>,
        proposal: Proposal,
    ) -> Result<Claimed> {
        let Admitted {
            request, holders, ..
        } = *admitted;
        let me = Contender {
            slot,
            allocation: &proposal.allocation,
            ..Contender::of(admitted.header)
        };
        let mut header = Header {
            slot,
            allocation: proposal.allocation.clone(),
            env: proposal.env,
            fingerprints: proposal.fingerprints,
            ..admitted.header.clone()
        };
        if header.terms.holder.is_some() {
            // A lease outlives the run that acquires it, and must not keep that run open.
            header.terms.outer.clear();
        }
        let record = store.publish_claim(&header)?;
        let mut claim = Box::new(Self {
            held_lock: Some(HeldLock::new(store, header, Some(record), request.budget)),
            reclaimed: Vec::new(),
            named_slots: named_slots(me, holders),
        });

        let written = claim.held_lock().header();
        match check::check(&**store, written, me, &request.ancestry, request.budget)? {
            Finding::Stands { reclaimed } => {
                claim.reclaimed = reclaimed.iter().map(Listing::of).collect()
            }
            Finding::MustWithdraw => return Ok(Claimed::Collided),
            Finding::NotReadBack(why) => {
                return Err(Cause::ReadBack {
                    path: store.record_path(me.id),
                    why,
                }
                .into());
            }
        }
        let named_run = request.ancestry.named_run;
        for site in backend::sites(&request.foreign_sites, me, named_run, holders) {
            match backend::take(&site, &claim.held_lock().claimant())? {
                Ok(lock) => claim.held_lock_mut().locks.extend(lock),
                Err(occupant) => return Ok(Claimed::Occupied(site, occupant)),
            }
        }
        Ok(Claimed::Stands(claim))
    }

    pub fn held_lock(&self) -> &HeldLock {
        self.held_lock.as_ref().expect("a claim has its lock")
    }

    pub fn held_lock_mut(&mut self) -> &mut HeldLock {
        self.held_lock.as_mut().expect("a claim has its lock")
    }

    pub(super) fn add_session(&mut self, session: Option<Session>) {
        self.held_lock_mut().session = session;
    }

    /// Returns the held lock. From then on, only `HeldLock::give_back` frees it.
    pub fn hand_over(mut self) -> HeldLock {
        self.held_lock.take().expect("a claim has its lock")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(held_lock) = self.held_lock.take() {
            held_lock.give_back();
        }
    }
}

/// Returns the slots of the leases around a call, followed by the call's own. For a borrowed lock, the slot is the
/// lender's.
fn named_slots(me: Contender, holders: &Holders) -> Vec<(String, Slot)> {
    let contenders = holders.contenders();
    let mut slots = Vec::new();
    let mut add = |key, slot: Option<Slot>| {
        if let (Some(name), Some(slot)) = (name_of(key), slot) {
            slots.push((name.to_owned(), slot));
        }
    };
    for lease in contenders
        .iter()
        .filter(|outer| outer.terms.holder.is_some() && me.is_inside(outer.id))
    {
        for key in lease.terms.keys.iter() {
            add(key, lease.slot);
        }
    }
    let own_slot = match me.terms.limit {
        Limit::Slots(_) => me.slot,
        Limit::Exclusive | Limit::Shared => None,
    };
    for key in me.terms.keys.iter() {
        let lent_slot = lender(me, key, &contenders).and_then(|lender| lender.slot);
        add(key, lent_slot.or(own_slot));
    }
    slots
}
