//! Lists the holders and waiters of each lock. Nothing here changes the lock folder.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::Result;
use crate::lock::admission::capacity;
use crate::lock::backend;
use crate::lock::request::options::Options;
use crate::lock::server;
use crate::lock::server::Address;
use crate::lock::store::holders::{Holders, contender};
use crate::lock::store::queue::Queue;
use crate::lock::store::records::Store;
use crate::record::listing::{Listing, LockStatus};
use crate::record::{Activity, BackendKind, Capacity, Id, Judge, Judged, Key, Keys};

pub struct Overview {
    pub locks: Vec<LockStatus>,
    /// The capacity that the runs of all locks use, if any run has asked for capacity.
    pub capacity_in_use: Option<Capacity>,
}

/// The holders, oldest first, and the waiters in their order.
fn records(store: &Store) -> Result<(Vec<Judged>, Vec<Judged>)> {
    // Read the queue before the holders. A call that gets its lock in between then appears twice, instead of not at
    // all.
    let queue = Queue::list(store)?;
    let mut waiters = Vec::new();
    for &entry in &queue.entries {
        waiters.extend(
            queue
                .examine(store, entry)?
                .filter(|waiter| waiter.record.is_ok() && !waiter.verdict.is_over()),
        );
    }
    let holders = Holders::look(store, None)?;
    waiters.retain(|waiter| holders.get(waiter.id).is_none());
    let mut holders = holders.living;
    let since = |entry: &Judged| entry.header().map_or(0.0, |header| header.since);
    holders.sort_by(|a, b| {
        since(a)
            .total_cmp(&since(b))
            .then(a.terms().outer.len().cmp(&b.terms().outer.len()))
    });
    Ok((holders, waiters))
}

/// The locks in use that overlap the one named, or all of them if none is.
pub fn status(options: &Options) -> Result<Overview> {
    let wanted = options.keys_if_named()?;
    let judge = options.judge()?;
    let store = Store::open(&options.location, &judge)?;
    let (holders, waiters) = store.as_ref().map(records).transpose()?.unwrap_or_default();
    let known_keys: Vec<&Keys> = holders
        .iter()
        .chain(&waiters)
        .map(|entry| &entry.terms().keys)
        .collect();

    let mut table = LockTable {
        locks: BTreeMap::new(),
        wanted: wanted.as_ref(),
    };
    if let Some(store) = &store {
        table.add_records(store, &holders, |lock| &mut lock.holders);
        table.add_records(store, &waiters, |lock| &mut lock.waiters);
    }
    if let Some(file) = options.target.absolute_lock_file()? {
        table.add_other_tool(&file, &judge)?;
    }
    if let Some(url) = &options.server {
        for lock in server::status(&Address::parse(url)?, wanted.as_ref(), &known_keys)? {
            table.add_from_server(lock);
        }
    }

    let mut locks: Vec<LockStatus> = table.locks.into_values().collect();
    locks.sort_by_cached_key(|lock| (Key::is_path_of_script(&lock.key), lock.name.clone()));
    Ok(Overview {
        locks,
        capacity_in_use: capacity_in_use(&holders),
    })
}

fn ids_of_holders(options: &Options, is_wanted: impl Fn(&&Judged) -> bool) -> Result<Vec<Id>> {
    let Some(store) = Store::open(&options.location, &options.judge()?)? else {
        return Ok(Vec::new());
    };
    Ok(Holders::look(&store, None)?
        .living
        .iter()
        .filter(is_wanted)
        .map(|holder| holder.id)
        .collect())
}

pub fn holder_ids(options: &Options) -> Result<Vec<Id>> {
    ids_of_holders(options, |_| true)
}

/// The holds whose parents have ended, and whose keepers have not yet given the lock back.
pub fn ending_holds(options: &Options) -> Result<Vec<Id>> {
    ids_of_holders(options, |holder| {
        holder.verdict.activity() == Some(Activity::Ending)
    })
}

fn capacity_in_use(holders: &[Judged]) -> Option<Capacity> {
    let contenders: Vec<_> = holders.iter().map(contender).collect();
    let (with_capacity, in_use) = capacity::in_use(&contenders);
    (!with_capacity.is_empty()).then_some(in_use)
}

/// The locks that are shown, by the paths of their keys.
struct LockTable<'a> {
    locks: BTreeMap<String, LockStatus>,
    wanted: Option<&'a Keys>,
}

impl LockTable<'_> {
    fn lock(&mut self, key: &Key, backend: BackendKind) -> &mut LockStatus {
        self.locks
            .entry(key.path.clone())
            .or_insert_with(|| LockStatus::new(key, backend.name()))
    }

    fn add_records(
        &mut self,
        store: &Store,
        records: &[Judged],
        list: fn(&mut LockStatus) -> &mut Vec<Listing>,
    ) {
        for entry in records {
            let backend = entry
                .header()
                .map_or(store.judge.backend, |header| header.backend);
            let listing = store.listing(entry);
            // Show a resource's script whenever the run that it belongs to is shown.
            let run = entry.header().and_then(|header| header.script_of);
            let run = records.iter().find(|other| Some(other.id) == run);
            for key in entry.terms().keys.iter() {
                let is_wanted = |wanted: &Keys| {
                    wanted.touch(key) || run.is_some_and(|run| wanted.overlap(&run.terms().keys))
                };
                if self.wanted.is_none_or(is_wanted) {
                    list(self.lock(key, backend)).push(listing.clone());
                }
            }
        }
    }

    /// Adds flock(1) or a shell script as the holder of a lock file, if no record here holds that file.
    fn add_other_tool(&mut self, file: &Path, judge: &Judge) -> Result<()> {
        let Some(key) = self.wanted.and_then(|keys| keys.iter().next()) else {
            return Ok(());
        };
        let has_holder = self
            .locks
            .get(&key.path)
            .is_some_and(|lock| !lock.holders.is_empty());
        if !has_holder && let Some(other_tool) = backend::occupant_of(file, judge)? {
            self.lock(key, judge.backend).holders.push(other_tool);
        }
        Ok(())
    }

    fn add_from_server(&mut self, there: LockStatus) {
        let here = self.locks.remove(&there.key);
        self.locks.insert(there.key.clone(), merged(there, here));
    }
}

/// Merges the server's view of a lock with this machine's. The server says who holds it and in what order calls wait,
/// and the local records add details about each call.
fn merged(mut there: LockStatus, here: Option<LockStatus>) -> LockStatus {
    let Some(LockStatus {
        mut holders,
        mut waiters,
        ..
    }) = here
    else {
        return there;
    };
    for remote in there.holders.iter_mut().chain(&mut there.waiters) {
        for list in [&mut holders, &mut waiters] {
            if let Some(index) = list.iter().position(|local| local.id == remote.id) {
                *remote = Listing {
                    host: remote.host.take(),
                    slot: remote.slot,
                    ..list.remove(index)
                };
            }
        }
    }
    there.holders.extend(holders);
    there.waiters.extend(waiters);
    there
}
