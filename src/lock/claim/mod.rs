//! A claim: a record among the holders that has not been granted yet, and that is withdrawn if it is dropped.

mod check;
#[cfg(test)]
mod search;

use std::sync::Arc;

use self::check::Finding;
pub(super) use self::check::is_admitted;
use super::admission::{Contender, lender};
use super::backend::{self, Occupant, Site};
use super::holders::Holders;
use super::keys::name_of;
use super::server::Session;
use super::store::Store;
use super::{Cause, Holding, Listing, Request, Result};
use crate::record::{Header, Keys, Slot};

pub struct Claim {
    /// This is `None` only while the claim is being handed over or dropped.
    holding: Option<Holding>,
    /// The lapsed leases that this claim displaced.
    pub reclaimed: Vec<Listing>,
    /// Each named lock of which the call or its holder has a slot.
    pub slots: Vec<(String, Slot)>,
}

pub(super) enum Claimed {
    Stands(Box<Claim>),
    Collided,
    Occupied(Site, Box<Occupant>),
}

impl Claim {
    /// Publishes `header`, looks again, and takes the backend's locks. `me` has chosen its slot.
    pub(super) fn make(
        request: &Request,
        store: &Arc<Store>,
        header: &Header,
        me: Contender,
        holders: &Holders,
    ) -> Result<Claimed> {
        let mut header = Header {
            slot: me.slot,
            ..header.clone()
        };
        if header.terms.holder.is_some() {
            // A lease outlives the run that acquires it, and must not keep that run open.
            header.terms.outer.clear();
        }
        let record = store.publish_claim(&header)?;
        let holding = Holding {
            store: Arc::clone(store),
            header,
            record,
            locks: Vec::new(),
            budget: request.budget,
            is_closed: false,
            session: None,
        };
        let mut claim = Box::new(Self {
            holding: Some(holding),
            reclaimed: Vec::new(),
            slots: named_slots(me, holders),
        });

        match check::check(
            &**store,
            claim.holding().header(),
            me,
            &request.ancestry,
            request.budget,
        )? {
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
        for site in backend::sites(request, me, holders) {
            match backend::take(&site, &claim.holding().claimant())? {
                Ok(lock) => claim.holding_mut().locks.extend(lock),
                Err(occupant) => return Ok(Claimed::Occupied(site, occupant)),
            }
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

/// The slots of the leases around a call, and then its own. On a lock that is lent, the lender's slot counts.
fn named_slots(me: Contender, holders: &Holders) -> Vec<(String, Slot)> {
    let contenders = holders.contenders();
    let named = |keys: &Keys, slot_of: &dyn Fn(&_) -> Option<Slot>| -> Vec<(String, Slot)> {
        keys.iter()
            .filter_map(|key| Some((name_of(key)?.to_owned(), slot_of(key)?)))
            .collect()
    };
    let leases = contenders
        .iter()
        .filter(|it| it.terms.holder.is_some() && me.is_inside(it.id));
    let own = named(&me.terms.keys, &|key| match lender(me, key, &contenders) {
        Some(lender) if lender.slot.is_some() => lender.slot,
        _ => me
            .slot
            .filter(|_| matches!(me.terms.limit, crate::record::Limit::Slots(_))),
    });
    leases
        .flat_map(|lease| named(&lease.terms.keys, &|_| lease.slot))
        .chain(own)
        .collect()
}
