//! A claim: a record among the holders that has not been granted yet, and that is withdrawn if it is dropped.

mod check;
#[cfg(test)]
mod search;

use std::sync::Arc;

use self::check::Finding;
use super::request::Request;
use super::tenure::Tenure;
use crate::admission;
use crate::admission::conflict::lender;
use crate::admission::contender::Contender;
use crate::backend;
use crate::backend::site::{Occupant, Site};
use crate::error::{Cause, Result};
use crate::keys::kinds::name_of;
use crate::record::listing::Listing;
use crate::record::{Header, Limit, Slot};
use crate::resources::choice::Chosen;
use crate::resources::slot_choice::ChosenSlot;
use crate::resources::variables::{self, Giver, Variables};
use crate::server::Session;
use crate::store::census::Census;
use crate::store::records::Store;
use crate::sys::port;
use crate::sys::port::PortState;

pub struct Claim {
    /// This is `None` only while the claim is being handed over or dropped.
    tenure: Option<Tenure>,
    /// The lapsed leases that this claim displaced.
    pub reclaimed: Vec<Listing>,
    /// Each named lock of which the call or its holder has a slot.
    pub named_slots: Vec<(String, Slot)>,
    /// Those of its resources, ports and workers, and of the runs and leases around it.
    pub variables: Variables,
    pub slots: Vec<ChosenSlot>,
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
    pub workers: u64,
    pub holders: &'a Census,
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
            workers,
            holders,
        } = proposal;
        let me = Contender {
            slot,
            allotment: &chosen.allotment,
            ..Contender::of(header)
        };
        let giver = Giver {
            me,
            provisions: &request.provisions,
            holders,
            folder: &store.folder,
            workers,
        };
        let mut header = Header {
            slot,
            allotment: chosen.allotment.clone(),
            env: giver.on_record(&chosen),
            ..header.clone()
        };
        let private = giver.of_resources();
        let mut given = giver.of_outer_runs();
        given.retain(|name, _| !header.env.contains_key(name));
        given.extend(private.clone());
        let mut variables = variables::finish(&given)?;
        variables.extend(header.env.clone());
        if header.terms.holder.is_some() {
            // A lease outlives the run that acquires it, and must not keep that run open.
            header.terms.outer.clear();
        }
        let record = store.publish_claim(&header)?;
        let mut claim = Box::new(Self {
            tenure: Some(Tenure::new(store, header, Some(record), request.budget)),
            slots: chosen.slots.clone(),
            reclaimed: Vec::new(),
            named_slots: named_slots(me, holders),
            variables,
        });

        let written = claim.tenure().header();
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
        let in_use = ports_in_use(me, holders, store)?;
        if !in_use.is_empty() {
            return Ok(Claimed::PortsInUse(in_use));
        }
        let named_run = request.ancestry.named_run;
        for site in backend::sites(&request.foreign_sites, me, named_run, holders) {
            match backend::take(&site, &claim.tenure().claimant())? {
                Ok(lock) => claim.tenure_mut().locks.extend(lock),
                Err(occupant) => return Ok(Claimed::Occupied(site, occupant)),
            }
        }
        if chosen
            .slots
            .iter()
            .any(|slot| has_changed(slot, request, store))
        {
            return Ok(Claimed::Collided);
        }
        if !private.is_empty() {
            store.folder.keep_private_variables(me.id, &private)?;
        }
        if request.provisions.is_same_again {
            store.folder.note_watcher(claim.tenure().header())?;
        }
        Ok(Claimed::Stands(claim))
    }

    pub fn tenure(&self) -> &Tenure {
        self.tenure.as_ref().expect("a claim has its tenure")
    }

    pub fn tenure_mut(&mut self) -> &mut Tenure {
        self.tenure.as_mut().expect("a claim has its tenure")
    }

    pub(super) fn add_session(&mut self, session: Option<Session>) {
        self.tenure_mut().session = session;
    }

    /// From here on, nothing but `Tenure::give_back` frees the lock.
    pub fn hand_over(mut self) -> Tenure {
        self.tenure.take().expect("a claim has its tenure")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(tenure) = self.tenure.take() {
            tenure.give_back();
        }
    }
}

/// Whether another call has had the slot since it was chosen.
fn has_changed(chosen: &ChosenSlot, request: &Request, store: &Store) -> bool {
    let git_folder = request.worktree.git_folder.as_deref();
    store
        .folder
        .slot_state(&chosen.resource, chosen.slot(), git_folder)
        != chosen.state
}

/// A port that is lent or kept is not tried, because the run around this one or its watcher may be listening on it.
fn ports_in_use(me: Contender, holders: &Census, store: &Store) -> Result<Vec<(u16, PortState)>> {
    if me.allotment.ports.is_empty() {
        return Ok(Vec::new());
    }
    let contenders = holders.contenders();
    let watchers = store.folder.watchers(&store.judge.domain);
    let mut in_use = Vec::new();
    for (name, &port) in &me.allotment.ports {
        if admission::ports::given(me, name, &contenders).is_some() {
            continue;
        }
        let is_kept = watchers
            .iter()
            .any(|watcher| watcher.allotment.has_port(port));
        let state = if is_kept {
            PortState::Unavailable
        } else {
            port::state(port)?
        };
        if state != PortState::Free {
            in_use.push((port, state));
        }
    }
    Ok(in_use)
}

/// The slots of the leases around a call, and then its own. On a lock that is lent, the lender's slot counts.
fn named_slots(me: Contender, holders: &Census) -> Vec<(String, Slot)> {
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
