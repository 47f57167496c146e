//! `runlock renew`.

use std::time::Duration;

use super::lookup::Leases;
use crate::error::{Cause, Error, Result};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::decide::is_admitted;
use crate::lock::lapse;
use crate::lock::request::options::Options;
use crate::lock::store::holders::{Holders, contender};
use crate::lock::store::records::Store;
use crate::record::{Capacity, Expiry, Judged, Keys, LeaseState, MAX_RECORD_BYTES};
use crate::sys;

/// Sets the holder's leases to expire after `ttl`. Fails if the holder has no lease, or if another call has taken over
/// one that lapsed.
pub fn renew(options: &Options, holder: &str, ttl: Duration) -> Result<()> {
    let lock = options.keys_if_named()?.as_ref().map(Keys::label);
    let no_lease = |lapse| {
        Error::from(Cause::NoLease {
            holder: holder.into(),
            lock: lock.clone(),
            lapse,
        })
    };
    let Leases {
        store,
        holders,
        keys,
        found,
    } = Leases::of(options, holder)?.ok_or_else(|| no_lease(None))?;
    if found.is_empty() {
        return Err(no_lease(lapse::find(
            &store,
            &holders,
            holder,
            keys.as_ref(),
        )));
    }
    let renewed = LeaseState::Until(Expiry::after(ttl, &store.judge.domain)?);
    let mut late = Vec::new();
    for lease in &found {
        let state = store.set_lease_state(lease.id, &renewed)?;
        sys::keep_until(&state, ttl);
        let was_in_time = match &lease.lease {
            Some(LeaseState::Until(old)) => old.seconds_left(&store.judge.domain)? > 0.0,
            _ => false,
        };
        if !was_in_time {
            late.push(lease);
        }
    }
    let mut outcome = refuse_late_renewals(&store, &late, holder);
    // Check last that each record still exists. If another call took over a lapsed lease and finished before the check
    // above could see it, that call has removed the record.
    for lease in &found {
        match store.records.read(lease.id.to_string(), MAX_RECORD_BYTES)? {
            Some(record) => sys::keep_until(&record.file, ttl),
            None => {
                outcome = match store.forget_lease_state(lease.id) {
                    Ok(()) => Err(no_lease(None)),
                    Err(error) => Err(error.into()),
                };
            }
        }
    }
    outcome
}

/// Checks each renewal that came after the old expiry as if it were a new claim, and undoes the renewal if the lock is
/// in use.
fn refuse_late_renewals(store: &Store, late: &[&Judged], holder: &str) -> Result<()> {
    if late.is_empty() {
        return Ok(());
    }
    let holders = Holders::look(store, None)?;
    let contenders = holders.contenders();
    let mut outcome = Ok(());
    for lease in late {
        let me = contender(lease);
        let is_rival = |other: &&Contender| {
            let has_my_port = me.allocation.shares_a_port_with(other.allocation);
            other.id != me.id
                && !other.is_inside(me.id)
                && (other.terms.keys.overlap(&me.terms.keys)
                    || has_my_port
                    || me.shares_a_slot_with(other))
        };
        let others: Vec<_> = contenders.iter().filter(is_rival).copied().collect();
        if let Some(old) = &lease.lease
            && !is_admitted(me, &others, Capacity::UNLIMITED)
        {
            store.set_lease_state(lease.id, old)?;
            outcome = Err(Cause::LapsedAndInUse {
                holder: holder.into(),
                lock: lease.terms().keys.label(),
            }
            .into());
        }
    }
    outcome
}
