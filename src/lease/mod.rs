//! Leases: locks that rest on a record alone, and so last across commands.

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

/// Its JSON form is promised: fields may be added, never changed.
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
    /// The variables that its steps get.
    pub env: BTreeMap<String, String>,
}

/// Makes a lease of a claim. It is still withdrawn if the claim is dropped, until `keep` is called.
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

/// Ends the holder's leases, and returns them. One with a run inside lasts until that run ends.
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

/// Returns the holders as they were once the leases had been marked as released.
pub fn end(store: &Store, leases: &[Judged]) -> Result<Holders> {
    let mut marks = Vec::new();
    for lease in leases {
        let marked = store.set_lease_state(lease.id, &LeaseState::Released);
        marks.push(marked.map(drop));
    }
    let holders = Holders::look(store, None)?;
    let in_use = holders.in_use();
    for (lease, mark) in leases.iter().zip(marks) {
        // One that is not in use goes even without the mark, so that a full disk does not keep a lease alive.
        if in_use.contains(&lease.id) {
            mark?;
        } else {
            store.clear(&Judged {
                verdict: Verdict::Gone,
                ..lease.clone()
            })?;
        }
    }
    Ok(holders)
}
