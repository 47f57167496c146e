//! A claim: a record among the holders that has not been granted yet, and that is withdrawn if it is dropped.

mod check;
#[cfg(test)]
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::check::Finding;
use super::admission::{self, Contender, lender};
use super::backend::{self, Occupant, Site};
use super::holder::census::Holders;
use super::keys::name_of;
use super::provision::{self, Chosen};
use super::server::Session;
use super::store::Store;
use super::{Cause, Holding, Listing, Request, Result};
use crate::record::{Header, Limit, Slot};
use crate::sys::port::{self, PortState};

pub struct Claim {
    /// This is `None` only while the claim is being handed over or dropped.
    holding: Option<Holding>,
    /// The lapsed leases that this claim displaced.
    pub reclaimed: Vec<Listing>,
    /// Each named lock of which the call or its holder has a slot.
    pub named_slots: Vec<(String, Slot)>,
    /// What the call gets from the runs and leases around it.
    pub outer_variables: BTreeMap<String, String>,
}

pub(super) enum Claimed {
    Stands(Box<Claim>),
    Collided,
    /// No run has these ports, but another program does.
    PortsInUse(Vec<(u16, PortState)>),
    Occupied(Site, Box<Occupant>),
}

/// What an attempt has seen and chosen.
pub(super) struct Proposal<'a> {
    pub header: &'a Header,
    pub slot: Option<Slot>,
    pub chosen: Chosen,
    pub holders: &'a Holders,
}

impl Claim {
    /// Publishes the proposal, looks again, and takes the backend's locks.
    pub(super) fn make(
        request: &Request,
        store: &Arc<Store>,
        proposal: Proposal,
    ) -> Result<Claimed> {
        let Proposal {
            header,
            slot,
            chosen,
            holders,
        } = proposal;
        let me = Contender {
            slot,
            allotment: &chosen.allotment,
            ..Contender::of(header)
        };
        let mut header = Header {
            slot,
            allotment: chosen.allotment.clone(),
            env: provision::of_claim(me, &request.provisions, &chosen, &request.worktree, holders),
            ..header.clone()
        };
        if header.terms.holder.is_some() {
            // A lease outlives the run that acquires it, and must not keep that run open.
            header.terms.outer.clear();
        }
        let record = store.publish_claim(&header)?;
        let mut claim = Box::new(Self {
            holding: Some(Holding::new(store, header, record, request)),
            reclaimed: Vec::new(),
            named_slots: named_slots(me, holders),
            outer_variables: provision::of_outer_runs(me, holders),
        });

        let written = claim.holding().header();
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
        let in_use = ports_in_use(me, holders)?;
        if !in_use.is_empty() {
            return Ok(Claimed::PortsInUse(in_use));
        }
        for site in backend::sites(request, me, holders) {
            match backend::take(&site, &claim.holding().claimant())? {
                Ok(lock) => claim.holding_mut().locks.extend(lock),
                Err(occupant) => return Ok(Claimed::Occupied(site, occupant)),
            }
        }
        if !confirm_warm_slots(request, store, &chosen)? {
            return Ok(Claimed::Collided);
        }
        Ok(Claimed::Stands(claim))
    }

    pub fn holding(&self) -> &Holding {
        self.holding.as_ref().expect("a claim has its holding")
    }

    fn holding_mut(&mut self) -> &mut Holding {
        self.holding.as_mut().expect("a claim has its holding")
    }

    pub(super) fn add_session(&mut self, session: Option<Session>) {
        self.holding_mut().session = session;
    }

    /// From here on, nothing but `Holding::give_back` frees the lock.
    pub fn hand_over(mut self) -> Holding {
        self.holding.take().expect("a claim has its holding")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(holding) = self.holding.take() {
            holding.give_back();
        }
    }
}

/// Returns false if another worktree has had a warm slot since it was chosen. The other slots are marked as cold.
fn confirm_warm_slots(request: &Request, store: &Store, chosen: &Chosen) -> Result<bool> {
    let worktree = &request.worktree.identity;
    for resource in &request.header.terms.resources {
        let slot = chosen.allotment.slots[&resource.name];
        if !chosen.warm.contains(resource) {
            store.folder.forget_use(resource, slot)?;
        } else if !store.folder.was_last_used_by(resource, slot, worktree) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A port that is lent is not tried, because the run around this one may be listening on it.
fn ports_in_use(me: Contender, holders: &Holders) -> Result<Vec<(u16, PortState)>> {
    let mut in_use = Vec::new();
    for (name, &port) in &me.allotment.ports {
        if admission::ports::lent(me, name, &holders.contenders()).is_none() {
            let state = port::state(port)?;
            if state != PortState::Free {
                in_use.push((port, state));
            }
        }
    }
    Ok(in_use)
}

/// The slots of the leases around a call, and then its own. On a lock that is lent, the lender's slot counts.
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
