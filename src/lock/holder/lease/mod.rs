//! Leases: locks that rest on a record alone, and so last across commands.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::lock::admission::{Contender, is_admitted};
use crate::lock::holder::census::{Holders, RecordStore, contender};
use crate::lock::store::Store;
use crate::lock::{Cause, Claim, Error, Lapse, Listing, Options, Result};
use crate::record::{
    Allotment, Expiry, Grant, Header, Id, Judged, Keys, LeaseState, MAX_RECORD_BYTES, Room, Slot,
    Verdict,
};
use crate::sys::{self, Process, clock, user};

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
    pub allotment: Allotment,
    /// The variables that its steps get.
    pub env: BTreeMap<String, String>,
}

pub fn refuse_unfit(options: &Options) -> Result<()> {
    if options.server.is_some() {
        Err(Error::invalid(
            "a lease has no meaning on a server, whose locks end with their session; drop --server",
        ))
    } else if options.target.lock_file.is_some() {
        Err(Error::invalid(
            "--lock-file has no leases, as other tools' locks end with a process; use --name",
        ))
    } else {
        Ok(())
    }
}

/// Makes a lease of a claim. It is still withdrawn if the claim is dropped, until `keep` is called.
pub fn grant(
    claim: &Claim,
    ttl: Duration,
    tied_to: Option<Process>,
    env: BTreeMap<String, String>,
) -> Result<Granted> {
    let holding = claim.holding();
    let header = holding.header();
    let expiry = Expiry::after(ttl, &header.domain)?;
    let granted = Granted {
        id: header.id,
        lock: header.terms.keys.label(),
        holder: header.terms.holder.clone().unwrap_or_default(),
        slot: header.slot,
        expires: expiry.unix_time(),
        reclaimed: claim.reclaimed.clone(),
        allotment: header.allotment.clone(),
        env,
    };
    holding.grant(Grant::Lease { expiry, tied_to })?;
    holding.keep_for(ttl);
    Ok(granted)
}

pub fn keep(claim: Claim) {
    let holding = claim.hand_over();
    let Header { user, terms, .. } = holding.header();
    holding.store.folder.forget_losses(
        *user,
        terms.holder.as_deref().unwrap_or_default(),
        Some(&terms.keys),
    );
    holding.note_slots();
    holding.tidy();
}

/// What became of a holder's lease on `keys`, or on any lock, if it is no longer in force.
pub(in crate::lock) fn lapse(
    store: &Store,
    holders: &Holders,
    holder: &str,
    keys: Option<&Keys>,
) -> Option<Lapse> {
    let is_on_lock = |theirs: &Keys| keys.is_none_or(|keys| keys.overlap(theirs));
    let is_wanted = |entry: &&Judged| {
        entry.is_my_lease() && entry.terms().is_lease_of(holder) && is_on_lock(&entry.terms().keys)
    };
    let lapse = |keys: &Keys, ago_s, was_taken| Lapse {
        holder: holder.into(),
        lock: keys.label(),
        ago_s,
        was_taken,
    };
    if let Some(lease) = holders.lapsed().find(is_wanted)
        && let Verdict::Lapsed(ago_s) = lease.verdict
    {
        return Some(lapse(&lease.terms().keys, ago_s, false));
    }
    let loss = store
        .folder
        .losses(user::real(), holder)
        .into_iter()
        .find(|loss| is_on_lock(&loss.keys))?;
    // An older release may have given the holder a new lease, without removing the note.
    let is_replaced = holders
        .holding
        .iter()
        .filter(is_wanted)
        .any(|lease| lease.terms().keys.overlap(&loss.keys));
    if is_replaced {
        return None;
    }
    Some(lapse(&loss.keys, clock::unix_time() - loss.lapsed_at, true))
}

/// One holder's leases on the lock that is named, or on any if none is. Lapsed ones count.
struct Leases {
    store: Store,
    holders: Holders,
    keys: Option<Keys>,
    found: Vec<Judged>,
}

impl Leases {
    fn of(options: &Options, holder: &str) -> Result<Option<Self>> {
        refuse_unfit(options)?;
        let keys = options.keys_if_named()?;
        let Some(store) = options.open_store()? else {
            return Ok(None);
        };
        let holders = Holders::look(&store, None)?;
        let is_on_lock = |entry: &&Judged| {
            keys.as_ref()
                .is_none_or(|keys| keys.overlap(&entry.terms().keys))
        };
        let on_lock = || {
            holders
                .holding
                .iter()
                .chain(&holders.over)
                .filter(is_on_lock)
        };
        let found: Vec<Judged> = on_lock()
            .filter(|lease| lease.is_my_lease() && lease.terms().is_lease_of(holder))
            .cloned()
            .collect();
        // "No lease" would be a guess while a record that may be the lease cannot be read.
        for entry in on_lock().filter(|entry| entry.record.is_err()) {
            if found.is_empty()
                && let Verdict::Unknown(why) = &entry.verdict
            {
                return Err(Cause::MaybeLease {
                    id: entry.id,
                    holder: holder.into(),
                    why: why.clone(),
                }
                .into());
            }
        }
        Ok(Some(Self {
            store,
            holders,
            keys,
            found,
        }))
    }
}

/// Moves the expiry of the holder's leases. Fails if it has none, or if one has been taken.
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
        return Err(no_lease(lapse(&store, &holders, holder, keys.as_ref())));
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
    // This comes last, because a taker that the listing missed had removed the record before it left.
    for lease in &found {
        match store.held.read(lease.id.to_string(), MAX_RECORD_BYTES)? {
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

/// A renewal that came after the old expiry is a claim, and is checked like one. If it fails, it is undone.
fn refuse_late_renewals(store: &Store, late: &[&Judged], holder: &str) -> Result<()> {
    if late.is_empty() {
        return Ok(());
    }
    store.folder.forget_index();
    let holders = Holders::look(store, None)?;
    let contenders = holders.contenders();
    let mut outcome = Ok(());
    for lease in late {
        let me = contender(lease);
        let is_rival = |other: &&Contender| {
            let has_my_port = me.allotment.shares_a_port_with(other.allotment);
            other.id != me.id
                && !other.is_inside(me.id)
                && (other.terms.keys.overlap(&me.terms.keys) || has_my_port)
        };
        let others: Vec<_> = contenders.iter().filter(is_rival).copied().collect();
        if let Some(old) = &lease.lease
            && !is_admitted(me, &others, Room::UNLIMITED)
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
pub(in crate::lock) fn end(store: &Store, leases: &[Judged]) -> Result<Holders> {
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
