//! Who holds what, and who waits. Nothing here changes anything.

pub mod listing;

use std::collections::BTreeMap;

use crate::lock::holder::census::Holders;
use crate::lock::server::Address;
use crate::lock::status::listing::LockStatus;
use crate::lock::store::Store;
use crate::lock::store::queue::Queue;
use crate::lock::{Listing, Options, Result, admission, backend, server};
use crate::record::{Judged, Key, Keys, Room};

pub struct Overview {
    pub locks: Vec<LockStatus>,
    /// The room that the runs of every lock have, if any has asked for room.
    pub room_in_use: Option<Room>,
}

/// The holders, oldest first, and the waiters in their order.
fn records(store: &Store) -> Result<(Vec<Judged>, Vec<Judged>)> {
    // The queue first: one that moves on meanwhile then shows twice, rather than not at all.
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
    let mut holders = holders.holding;
    let since = |entry: &Judged| {
        entry
            .record
            .as_ref()
            .map_or(0.0, |record| record.header.since)
    };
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

    // An older release knows a lock only by its alias, and is shown under the same lock all the same.
    let mut by_alias: BTreeMap<&str, &Key> = BTreeMap::new();
    for keys in holders
        .iter()
        .chain(&waiters)
        .map(|entry| &entry.terms().keys)
    {
        for alias in keys.iter().filter(|key| key.alias) {
            by_alias.extend(
                keys.iter()
                    .find(|key| !key.alias && key.label == alias.label)
                    .map(|key| (&*alias.path, key)),
            );
        }
    }
    let mut locks: BTreeMap<String, LockStatus> = BTreeMap::new();
    let is_wanted =
        |key: &&Key| !key.alias && wanted.as_ref().is_none_or(|wanted| wanted.touch(key));
    for (entry, is_holder) in holders
        .iter()
        .map(|call| (call, true))
        .chain(waiters.iter().map(|call| (call, false)))
    {
        let backend = entry
            .record
            .as_ref()
            .map_or(judge.backend, |record| record.header.backend)
            .name();
        let listing = store
            .as_ref()
            .map(|store| store.listing(entry))
            .unwrap_or_default();
        for key in entry.terms().keys.iter().filter(is_wanted) {
            let key = by_alias.get(&*key.path).copied().unwrap_or(key);
            let lock = locks
                .entry(key.path.clone())
                .or_insert_with(|| LockStatus::new(key, backend));
            if is_holder {
                &mut lock.holders
            } else {
                &mut lock.waiters
            }
            .push(listing.clone());
        }
    }
    if let (Some(file), Some(key)) = (
        options.target.absolute_lock_file()?,
        wanted.iter().flat_map(Keys::iter).next(),
    ) && locks
        .get(&key.path)
        .is_none_or(|lock| lock.holders.is_empty())
        && let Some(other_tool) = backend::occupant_of(&file, &judge)?
    {
        let lock = locks
            .entry(key.path.clone())
            .or_insert_with(|| LockStatus::new(key, judge.backend.name()));
        lock.holders.push(other_tool);
    }
    if let Some(server) = &options.server {
        let known: Vec<&Keys> = holders
            .iter()
            .chain(&waiters)
            .map(|entry| &entry.terms().keys)
            .collect();
        for there in server::status(&Address::parse(server)?, wanted.as_ref(), &known)? {
            if by_alias.contains_key(&*there.key) {
                continue;
            }
            let here = locks.remove(&there.key);
            locks.insert(there.key.clone(), merged(there, here));
        }
    }
    let mut locks: Vec<LockStatus> = locks.into_values().collect();
    locks.sort_by(|a, b| a.name.cmp(&b.name));
    let (with_room, in_use) = admission::in_use(
        &holders
            .iter()
            .map(crate::lock::holder::census::contender)
            .collect::<Vec<_>>(),
    );
    Ok(Overview {
        locks,
        room_in_use: (!with_room.is_empty()).then_some(in_use),
    })
}

/// The server tells who holds and in what order they wait; a record here tells more about each.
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
