//! Takes a consistent snapshot of the holders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::lock::admission::contender::{Contender, Place};
use crate::record::{Damage, Id, Judged, Record, Verdict};
use crate::sys;
use crate::sys::clock;

/// A lapsed lease that nobody has taken can be renewed for this long.
pub const LAPSED_LEASE_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Access to the holders' records. This is a trait so that tests can run the real protocol through every
/// interleaving.
pub trait RecordStore {
    fn list(&self) -> sys::Result<Vec<Id>>;
    fn examine(&self, id: Id) -> sys::Result<Option<Judged>>;
    /// Reads the caller's own record, without judging whether it is alive.
    fn read_back(&self, me: Id) -> sys::Result<Option<Result<Record, Damage>>>;
    /// Removes a record that is over, and the files that belong to it. Returns false if another process removed it
    /// first.
    fn clear(&self, over: &Judged) -> sys::Result<bool>;
}

/// The holders of all locks, each with its verdict.
#[derive(Default)]
pub struct Holders {
    /// The holders that count: those that are alive, unknown, or over but with a call still running inside.
    pub living: Vec<Judged>,
    pub over: Vec<Judged>,
    /// Whether the listing included the caller's own record.
    pub lists_me: bool,
}

impl Holders {
    /// Reads and judges every holder except `me`.
    ///
    /// A holder counts as over only once a later listing shows nothing new. Just before it ended, the holder may have
    /// recorded its command, or a call may have nested inside it.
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

    /// Removes the records that are over and cannot be renewed, and returns them. Failures are ignored, because such
    /// a record blocks nobody.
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

    /// If the holder `id` is over but still counts, returns a call that is still running inside it.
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

/// Returns the runs and leases that a running call is inside. These count as holders even if they are over.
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
