//! Leases. A lease is a lock that is held by a record alone, with no process, so it lasts across several commands.

pub mod lookup;
pub mod renewal;
pub mod rows;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use self::lookup::Leases;
use crate::error::Result;
use crate::lock::claim::Claim;
use crate::lock::request::options::Options;
use crate::lock::store::holders::{Holders, RecordStore};
use crate::lock::store::records::Store;
use crate::record::listing::Listing;
use crate::record::{Allocation, Expiry, Grant, Header, Id, Judged, LeaseState, Slot, Verdict};
use crate::sys::{Process, user};

pub const DEFAULT_TTL: Duration = Duration::from_secs(30 * 60);

/// A lease as `acquire` reports it. The JSON form is a public interface: fields may be added, but never changed.
#[derive(Serialize)]
pub struct Granted {
    pub id: Id,
    pub lock: String,
    pub holder: String,
    pub slot: Option<Slot>,
    pub expires: f64,
    /// The lapsed leases that this one displaced.
    pub reclaimed: Vec<Listing>,
    #[serde(flatten)]
    pub allocation: Allocation,
    /// The variables that the lease's steps get.
    pub env: BTreeMap<String, String>,
}

/// Turns a claim into a lease. Until `keep` is called, dropping the claim still withdraws the lease.
pub fn grant(
    claim: &Claim,
    ttl: Duration,
    tied_to: Option<Process>,
    env: BTreeMap<String, String>,
) -> Result<Granted> {
    let held_lock = claim.held_lock();
    let header = held_lock.header();
    let expiry = Expiry::after(ttl, &header.domain)?;
    let granted = Granted {
        id: header.id,
        lock: header.terms.keys.label(),
        holder: header.terms.holder.clone().unwrap_or_default(),
        slot: header.slot,
        expires: expiry.unix_time(),
        reclaimed: claim.reclaimed.clone(),
        allocation: header.allocation.clone(),
        env,
    };
    held_lock.grant(Grant::Lease { expiry, tied_to })?;
    held_lock.keep_for(ttl);
    Ok(granted)
}

/// Makes a granted lease outlast this process, and forgets that the holder lost earlier leases on this lock.
pub fn keep(claim: Claim) {
    let held_lock = claim.hand_over();
    let Header { user, terms, .. } = held_lock.header();
    held_lock.folder().forget_losses(
        *user,
        terms.holder.as_deref().unwrap_or_default(),
        Some(&terms.keys),
    );
    held_lock.tidy();
}

/// Ends the holder's leases, and returns them. If a run is still going inside a lease, the lock stays held until that
/// run ends.
pub fn release(options: &Options, holder: &str) -> Result<Vec<Judged>> {
    let Some(Leases {
        store, keys, found, ..
    }) = Leases::of(options, holder)?
    else {
        return Ok(Vec::new());
    };
    end(&store, &found)?;
    store
        .folder
        .forget_losses(user::real(), holder, keys.as_ref());
    Ok(found)
}

/// Marks the leases as released, and removes those that no run is using. Returns the holders as they were just after
/// the marking.
pub fn end(store: &Store, leases: &[Judged]) -> Result<Holders> {
    let mut markings = Vec::new();
    for lease in leases {
        let marked = store.set_lease_state(lease.id, &LeaseState::Released);
        markings.push(marked.map(drop));
    }
    let holders = Holders::look(store, None)?;
    let in_use = holders.in_use();
    for (lease, marking) in leases.iter().zip(markings) {
        // Remove an unused lease even if marking it failed, so that a full disk does not keep a lease alive.
        if in_use.contains(&lease.id) {
            marking?;
        } else {
            store.clear(&Judged {
                verdict: Verdict::Gone,
                ..lease.clone()
            })?;
        }
    }
    Ok(holders)
}
