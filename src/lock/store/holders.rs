//! A consistent look at who holds what.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::lock::admission::contender::{Contender, Place};
use crate::record::{Damage, Id, Judged, Record, Verdict};
use crate::sys;
use crate::sys::clock;

/// A lapsed lease that nobody has taken can be renewed for this long.
pub const LAPSED_LEASE_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// The holders' records. A trait, so that tests can put every interleaving through the real protocol.
pub trait RecordStore {
    fn list(&self) -> sys::Result<Vec<Id>>;
    fn examine(&self, id: Id) -> sys::Result<Option<Judged>>;
    /// My own record, which needs no verdict.
    fn read_back(&self, me: Id) -> sys::Result<Option<Result<Record, Damage>>>;
    /// Removes a record that is over, with all that belongs to it. Returns whether nobody else was quicker.
    fn clear(&self, over: &Judged) -> sys::Result<bool>;
}

#[derive(Default)]
pub struct Holders {
    /// Alive, unknown, or over but with a call still running inside.
    pub living: Vec<Judged>,
    pub over: Vec<Judged>,
    /// Whether the listing showed the record of the one who looked.
    pub lists_me: bool,
}

impl Holders {
    /// Everyone but `me`.
    ///
    /// Just before a holder ended, it may have put its command on record, or a call may have nested in it.
    /// So an end counts only once a later listing has shown nothing new.
    pub fn look(store: &impl RecordStore, me: Option<Id>) -> sys::Result<Self> {
        let mut known_over: BTreeMap<Id, Judged> = BTreeMap::new();
        loop {
            let (mine, others): (Vec<Id>, Vec<Id>) =
                store.list()?.into_iter().partition(|&id| Some(id) == me);
            let mut found = Vec::new();
            for &id in &others {
                found.extend(store.examine(id)?);
            }
            let over: Vec<Judged> = found
                .iter()
                .filter(|entry| entry.verdict.is_over())
                .cloned()
                .collect();
            let is_known = |entry: &Judged| {
                known_over
                    .get(&entry.id)
                    .is_some_and(|old| old.record == entry.record)
            };
            if over.is_empty() || (over.iter().all(is_known) && found.len() == others.len()) {
                let in_use = in_use(&found);
                let is_holding =
                    |entry: &Judged| !entry.verdict.is_over() || in_use.contains(&entry.id);
                let (living, over) = found.into_iter().partition(is_holding);
                return Ok(Self {
                    living,
                    over,
                    lists_me: !mine.is_empty(),
                });
            }
            known_over = over.into_iter().map(|entry| (entry.id, entry)).collect();
        }
    }

    /// Clears what is over for good, and returns it. A record that cannot be removed is in nobody's way.
    pub fn sweep(&self, store: &impl RecordStore) -> Vec<Judged> {
        let mut cleared = Vec::new();
        for entry in &self.over {
            let is_renewable = matches!(entry.verdict, Verdict::Lapsed(age) if age < LAPSED_LEASE_KEPT.as_secs_f64());
            if !is_renewable && store.clear(entry).unwrap_or(false) {
                cleared.push(entry.clone());
            }
        }
        cleared
    }

    pub fn get(&self, id: Id) -> Option<&Judged> {
        self.living.iter().find(|entry| entry.id == id)
    }

    /// The runs and leases that a call still runs inside.
    pub fn in_use(&self) -> BTreeSet<Id> {
        in_use(&self.living)
    }

    /// A record that no longer counts.
    pub fn get_over(&self, id: Id) -> Option<&Judged> {
        self.over.iter().find(|entry| entry.id == id)
    }

    /// The call for whose sake a holder that is over still counts.
    pub fn keeps_counting(&self, id: Id) -> Option<&Judged> {
        self.get(id).filter(|holder| holder.verdict.is_over())?;
        self.running_inside(id).next()
    }

    /// The calls that still run inside this run or lease.
    pub fn running_inside(&self, outer: Id) -> impl Iterator<Item = &Judged> {
        self.living
            .iter()
            .filter(move |entry| !entry.verdict.is_over() && entry.terms().outer.contains(&outer))
    }

    pub fn lapsed(&self) -> impl Iterator<Item = &Judged> {
        self.over
            .iter()
            .filter(|entry| matches!(entry.verdict, Verdict::Lapsed(_)))
    }

    pub fn contenders(&self) -> Vec<Contender<'_>> {
        self.living.iter().map(contender).collect()
    }
}

/// A holder counts if it is not over, or if it is among these.
fn in_use(records: &[Judged]) -> BTreeSet<Id> {
    let running = records.iter().filter(|entry| !entry.verdict.is_over());
    running
        .flat_map(|entry| entry.terms().outer.iter().copied())
        .collect()
}

pub fn contender(entry: &Judged) -> Contender<'_> {
    match &entry.record {
        Ok(record) => Contender {
            is_renewable: entry.is_my_lease(),
            since: (record.header.since * 1e6) as Place,
            age: Duration::try_from_secs_f64(clock::unix_time() - record.header.since)
                .unwrap_or_default(),
            ..Contender::of(&record.header)
        },
        Err(damage) => Contender {
            is_damaged: true,
            ..Contender::new(entry.id, &damage.terms)
        },
    }
}
