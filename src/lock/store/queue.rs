//! The waiters' records. They only decide the order, so a waiter whose record is unreadable or stale can safely be
//! skipped.
//!
//! A record's file name contains its place and a hash of what it asks for. A queue of a thousand waiters for one lock
//! therefore costs one listing and one read, instead of a thousand reads.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::folder::Part;
use super::notes::SIGN_OF_LIFE;
use super::records;
use super::records::Store;
use crate::lock::admission::contender::{Contender, Place};
use crate::record::{Capacity, Header, Id, Judged, LockSpec, Verdict};
use crate::sys;
use crate::sys::Dir;
use crate::text;

/// The queue is read in batches of this many records, nearest first, until a waiter is found that blocks the call.
pub const READ_AT_ONCE: usize = 8;
/// A waiter whose state is unknown is removed once it has not touched its record for this long. If it wakes up, it
/// takes its old place again.
const FORGOTTEN: Duration = Duration::from_secs(60);

/// Everything that admission needs to know about a waiter. Waiters with equal digests have equal terms.
struct WaiterTerms {
    terms: LockSpec,
    need: Option<Capacity>,
    user: u32,
    stands_back: bool,
}

impl WaiterTerms {
    fn of(header: &Header) -> Self {
        Self {
            terms: header.terms.clone(),
            need: header.need,
            user: header.user,
            stands_back: header.stands_back,
        }
    }
}

fn digest(header: &Header) -> u64 {
    text::digest(text::json_line(&(
        &header.terms,
        header.need,
        header.user,
        header.stands_back,
    ))) as u64
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueEntry {
    pub place: Place,
    pub id: Id,
    digest: u64,
}

impl QueueEntry {
    fn parse(name: &str) -> Option<Self> {
        let (place, rest) = name.split_once('.')?;
        let (id, digest) = rest.split_once('.')?;
        Some(Self {
            place: place.parse().ok()?,
            id: id.parse().ok()?,
            digest: u64::from_str_radix(digest, 16).ok()?,
        })
    }

    fn name(&self) -> String {
        format!("{}.{}.{:x}", self.place, self.id, self.digest)
    }

    pub fn shows_life(&self, store: &Store) -> bool {
        let Ok(Some(queue)) = store.folder.part(Part::Queue) else {
            return false;
        };
        matches!(queue.stat_of(self.name()), Ok(Some(stat)) if stat.age() < SIGN_OF_LIFE)
    }

    pub fn remove(&self, store: &Store) -> sys::Result<()> {
        if let Some(queue) = store.folder.part(Part::Queue)? {
            queue.remove(self.name())?;
        }
        store.folder.notify(self.id);
        Ok(())
    }
}

/// The queue as one listing showed it, with the earliest place first.
pub struct Queue {
    folder: Option<Dir>,
    pub entries: Vec<QueueEntry>,
    terms: HashMap<u64, WaiterTerms>,
}

impl Queue {
    pub fn list(store: &Store) -> sys::Result<Self> {
        let folder = store.folder.part(Part::Queue)?;
        let names = folder
            .as_ref()
            .map(Dir::names)
            .transpose()?
            .unwrap_or_default();
        let mut entries: Vec<QueueEntry> = names
            .iter()
            .filter_map(|name| QueueEntry::parse(name.to_str()?))
            .collect();
        entries.sort_unstable();
        Ok(Self {
            folder,
            entries,
            terms: HashMap::new(),
        })
    }

    /// Records the terms of `me`, so that the records of waiters with the same digest need not be read.
    pub fn assume_like(&mut self, me: &Header) {
        if !self.entries.is_empty() {
            self.terms.insert(digest(me), WaiterTerms::of(me));
        }
    }

    pub fn read_all(&mut self, store: &Store) -> sys::Result<()> {
        self.read_nearest(store, Place::MAX, usize::MAX).map(drop)
    }

    /// Reads at most `count` records at or before `place`, nearest first, and removes any dead waiters that it finds.
    /// Returns whether the terms of all waiters up to that place are now known.
    pub fn read_nearest(
        &mut self,
        store: &Store,
        place: Place,
        mut count: usize,
    ) -> sys::Result<bool> {
        for index in (0..self.entries.partition_point(|entry| entry.place <= place)).rev() {
            let entry = self.entries[index];
            if self.terms.contains_key(&entry.digest) {
                continue;
            } else if count == 0 {
                return Ok(false);
            }
            count -= 1;
            let found = self.examine_or_clear(store, entry)?;
            if let Some(header) = found.as_ref().and_then(Judged::header) {
                self.terms.insert(entry.digest, WaiterTerms::of(header));
            } else {
                self.entries.remove(index);
            }
        }
        Ok(true)
    }

    /// The waiters whose terms are known.
    pub fn contenders(&self) -> Vec<Contender<'_>> {
        let contender = |entry: &QueueEntry| {
            let WaiterTerms {
                terms, need, user, ..
            } = self
                .terms
                .get(&entry.digest)
                .filter(|waiter| !waiter.stands_back)?;
            Some(Contender {
                place: entry.place,
                need: *need,
                user: *user,
                ..Contender::new(entry.id, terms)
            })
        };
        self.entries.iter().filter_map(contender).collect()
    }

    pub fn entry(&self, id: Id) -> Option<QueueEntry> {
        self.entries.iter().rfind(|entry| entry.id == id).copied()
    }

    pub fn examine(&self, store: &Store, entry: QueueEntry) -> sys::Result<Option<Judged>> {
        let Some(folder) = &self.folder else {
            return Ok(None);
        };
        store
            .judge
            .examine(folder, Path::new(&entry.name()), entry.id)
    }

    fn examine_or_clear(&self, store: &Store, entry: QueueEntry) -> sys::Result<Option<Judged>> {
        let (Some(folder), Some(found)) = (&self.folder, self.examine(store, entry)?) else {
            return Ok(None);
        };
        let is_dead = match found.verdict {
            Verdict::Unknown(_) => {
                folder
                    .stat_of(entry.name())?
                    .is_some_and(|stat| stat.age() > FORGOTTEN)
                    && records::holds_a_record(folder, &entry.name())
            }
            _ => found.verdict.is_over(),
        };
        if is_dead {
            let _ = entry.remove(store);
            return Ok(None);
        }
        Ok(Some(found))
    }

    /// Returns the waiter `id` if it is alive and not suspended. Otherwise, drops it from this listing.
    pub fn confirm(&mut self, store: &Store, id: Id) -> sys::Result<Option<(QueueEntry, Judged)>> {
        let Some(entry) = self.entry(id) else {
            return Ok(None);
        };
        let found = self
            .examine_or_clear(store, entry)?
            .filter(|found| !found.verdict.is_suspended() && entry.shows_life(store));
        if found.is_none() {
            self.entries.retain(|other| *other != entry);
        }
        Ok(found.map(|found| (entry, found)))
    }

    /// Drops absent or suspended waiters that could seem to be part of a deadlock, because only a call that is really
    /// waiting can be. Returns whether it dropped any.
    pub fn drop_absent_from_cycles(&mut self, store: &Store) -> sys::Result<bool> {
        let may_hold_up =
            |waiter: &&Contender| !waiter.terms.outer.is_empty() || waiter.terms.holder.is_some();
        let suspects: Vec<Id> = self
            .contenders()
            .iter()
            .filter(may_hold_up)
            .map(|waiter| waiter.id)
            .collect();
        let before = self.entries.len();
        for id in suspects {
            self.confirm(store, id)?;
        }
        Ok(self.entries.len() < before)
    }
}

/// This call's own record in the queue.
pub struct QueueRecord {
    pub entry: QueueEntry,
    file: File,
}

impl QueueRecord {
    pub fn publish(store: &Store, header: &Header, place: Place) -> sys::Result<Self> {
        let entry = QueueEntry {
            place,
            id: header.id,
            digest: digest(header),
        };
        Ok(Self {
            entry,
            file: records::publish(
                &store.folder.part_or_create(Part::Queue)?,
                &entry.name(),
                header,
            )?,
        })
    }

    /// Touches the record to show that the waiter is alive. Returns whether the record is still there.
    pub fn touch(&self, store: &Store) -> bool {
        sys::touch(&self.file);
        self.entry.shows_life(store)
    }

    pub fn describes(&self, header: &Header) -> bool {
        self.entry.digest == digest(header)
    }
}
