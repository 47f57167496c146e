//! Holds what one attempt has seen, and describes why the call must wait.

use std::sync::Arc;
use std::time::Duration;

use super::obstacle::{Blocked, HolderSnapshot, Obstacle};
use crate::error::{Cause, Error, Result};
use crate::lock::admission;
use crate::lock::admission::capacity;
use crate::lock::admission::contender::Contender;
use crate::lock::admission::decide::{Decision, Pool, Refusal, decide};
use crate::lock::admission::order;
use crate::lock::admission::vacancy;
use crate::lock::store::holders::{Holders, contender};
use crate::lock::store::queue::{Queue, QueueEntry, READ_AT_ONCE};
use crate::lock::store::records::Store;
use crate::record::listing::{Listing, Shortage, WaitStatus};
use crate::record::{Capacity, Id, Judged, PortRange};

/// How long past its deadline a call waits for an obstacle that will probably either go away or turn out to be a
/// holder in a moment. Without this, a call with `-n` could fail on a free lock.
const PASSING_PATIENCE: Duration = Duration::from_secs(2);
/// The longer patience that applies when the lock has a slot for this call and for every waiter ahead of it.
/// Those waiters are only entering one by one, which can be slow on a loaded machine.
const FREE_PATIENCE: Duration = Duration::from_secs(30);

/// The holders and the queue, as one attempt has seen them.
pub struct Situation<'a> {
    store: &'a Store,
    pub me: Contender<'a>,
    pub holders: &'a Holders,
    pub contenders: Vec<Contender<'a>>,
    pub queue: Queue,
    /// Whether every waiter that could matter has been read.
    pub is_all_read: bool,
    budget: Capacity,
}

impl<'a> Situation<'a> {
    pub fn new(
        store: &'a Store,
        me: Contender<'a>,
        holders: &'a Holders,
        mut queue: Queue,
        budget: Capacity,
    ) -> Result<Self> {
        let contenders = holders.contenders();
        // If this call holds up a holder, read the whole queue, because even a later waiter may be part of a
        // deadlock.
        let is_all_read = if contenders.iter().any(|holder| me.holds_up(holder)) {
            queue.read_all(store)?;
            true
        } else {
            queue.read_nearest(store, me.place, READ_AT_ONCE)?
        };
        Ok(Self {
            store,
            me,
            holders,
            contenders,
            queue,
            is_all_read,
            budget,
        })
    }

    pub fn rivals(&self) -> Vec<Id> {
        vacancy::rivals(self.me, &self.contenders)
            .map(|rival| rival.id)
            .collect()
    }

    fn owners_of(&self, pool: Pool) -> Vec<Id> {
        match (pool, &self.me.terms.ports) {
            (Pool::Ports, Some(ports)) => admission::ports::owners(ports.range, &self.contenders),
            _ => capacity::in_use(&self.contenders).0,
        }
    }

    /// Returns these holders, and the calls that run inside those of them that have ended. Such a holder counts for
    /// as long as its nested calls and scripts do, so they are in the way too, whichever locks they have.
    fn with_nested_calls(&self, holders: &[Id]) -> Vec<&'a Judged> {
        let direct = holders.iter().filter_map(|&id| self.holders.get(id));
        let mut all: Vec<&Judged> = direct.collect();
        let ended: Vec<Id> = all
            .iter()
            .filter(|holder| holder.has_ended())
            .map(|holder| holder.id)
            .collect();
        all.extend(self.holders.living.iter().filter(|call| {
            let is_nested = call.terms().outer.iter().any(|outer| ended.contains(outer));
            is_nested && !holders.contains(&call.id)
        }));
        all
    }

    fn snapshot(&self, holders: &[Id]) -> HolderSnapshot {
        let watched = self.with_nested_calls(holders);
        let watched: Vec<Id> = watched.iter().map(|holder| holder.id).collect();
        HolderSnapshot::of(self.holders, self.me.terms, &watched)
    }

    fn is_any_transient(&self, holders: &[Id]) -> bool {
        self.with_nested_calls(holders)
            .into_iter()
            .any(Judged::is_transient)
    }

    /// Whether the holders would let `call` go once those that are ending have gone.
    fn could_go(&self, call: Contender) -> bool {
        let staying: Vec<Contender> = self
            .holders
            .living
            .iter()
            .filter(|holder| !holder.is_ending())
            .map(contender)
            .collect();
        matches!(decide(call, &staying, &[], self.budget), Decision::Go(_))
    }

    /// Whether both this call and the waiter ahead could go, so that only the queue's order delays them.
    pub fn is_moving(&self, waiter: &Judged) -> bool {
        self.could_go(self.me) && waiter.record.is_ok() && self.could_go(contender(waiter))
    }

    pub fn read_on(&mut self) -> Result<()> {
        self.is_all_read = self
            .queue
            .read_nearest(self.store, self.me.place, READ_AT_ONCE)?;
        Ok(())
    }

    pub fn behind_holders(&self, blockers: &[Id]) -> Blocked {
        let snapshot = self.snapshot(blockers);
        self.blocked(Obstacle::Holders(snapshot), self.is_any_transient(blockers))
    }

    /// Describes a wait for a holder that is about to release its slot.
    pub fn awaiting_release(&self, holder: Id) -> Blocked {
        self.blocked(Obstacle::Holders(self.snapshot(&[holder])), true)
    }

    /// Describes a wait behind a waiter that lacks only capacity or ports. Returns `None` if that waiter has left.
    pub fn behind_waiter_for_share(&mut self, pool: Pool, waiter: Id) -> Result<Option<Blocked>> {
        let Some((entry, found)) = self.queue.confirm(self.store, waiter)? else {
            return Ok(None);
        };
        let obstacle = Obstacle::WaiterForShare(entry, found.verdict.witness());
        Ok(Some(self.lacking_share(pool, obstacle, Some(&found))))
    }

    /// Describes a wait for capacity or ports. `ahead` is a waiter that is due to get its share first.
    pub fn for_share(&self, pool: Pool, ahead: Option<(QueueEntry, Judged)>) -> Blocked {
        let (entry, found) = ahead.unzip();
        let snapshot = self.snapshot(&self.owners_of(pool));
        self.lacking_share(pool, Obstacle::Share(snapshot, entry), found.as_ref())
    }

    fn lacking_share(&self, pool: Pool, obstacle: Obstacle, ahead: Option<&Judged>) -> Blocked {
        let is_transient = match ahead {
            Some(waiter) => self.is_moving(waiter),
            None => self.is_any_transient(&self.owners_of(pool)),
        };
        self.describe(obstacle, is_transient, Some(pool))
            .with_other_waiters(usize::from(ahead.is_some()))
    }

    /// Describes a wait for holders or waiters that the server knows, but that have no record in this lock folder.
    pub fn held_elsewhere(
        &self,
        mut holders: Vec<Listing>,
        ahead: usize,
        trouble: Option<String>,
    ) -> Blocked {
        let rivals = self.rivals();
        holders.retain(|holder| holder.id.is_none_or(|id| !rivals.contains(&id)));
        let mut blocked = self.blocked(Obstacle::Server(self.snapshot(&rivals)), false);
        blocked.status_mut().server_trouble = trouble;
        blocked
            .with_other_holders(holders)
            .with_other_waiters(ahead)
    }

    /// The error for a wait that could never end.
    pub fn refuse(&self, refusal: Refusal) -> Error {
        let mine = self.me.terms;
        Error::from(match refusal {
            Refusal::ExclusiveInsideShared(run) if mine.resources.is_empty() => {
                Cause::ExclusiveInsideShared(run)
            }
            Refusal::ExclusiveInsideShared(run) => Cause::ResourceInsideShared(run),
            Refusal::LeaseInsideRun(run) => Cause::LeaseInsideRun(run),
            Refusal::AlreadyLeased(lease) => Cause::AlreadyLeased {
                holder: mine.holder.clone().unwrap_or_default(),
                lock: self
                    .holders
                    .get(lease)
                    .map(|lease| lease.terms().keys.label_beside(&mine.keys))
                    .unwrap_or_default(),
            },
            Refusal::Deadlock(blockers) => {
                let blockers = blockers.iter().filter_map(|&id| self.holders.get(id));
                Cause::deadlock(mine.keys.label(), blockers.map(Listing::of))
            }
            Refusal::NoPorts => Cause::NoPorts(
                mine.ports
                    .as_ref()
                    .map_or(PortRange::DEFAULT, |ports| ports.range),
            ),
        })
    }

    /// Describes a wait for a lock. An obstacle is transient if it will probably either go away or turn out to be
    /// a holder in a moment.
    pub fn blocked(&self, obstacle: Obstacle, is_transient: bool) -> Blocked {
        self.describe(obstacle, is_transient, None)
    }

    /// Describes a wait for a share of `pool`, or for a lock if `pool` is `None`.
    fn describe(&self, obstacle: Obstacle, is_transient: bool, pool: Option<Pool>) -> Blocked {
        let in_the_way = pool.map_or_else(|| self.rivals(), |pool| self.owners_of(pool));
        let mut ending = self.with_nested_calls(&in_the_way);
        ending.retain(|holder| holder.is_ending());
        let in_the_way: Vec<&Judged> = in_the_way
            .iter()
            .filter_map(|&id| self.holders.get(id))
            .collect();
        let queue_length = self
            .queue
            .entries
            .partition_point(|entry| entry.place < self.me.place);
        let has_slots_for_all = in_the_way.len() + queue_length < self.me.terms.max_holders();
        let patience = match obstacle {
            Obstacle::Waiter(..) | Obstacle::Collision if has_slots_for_all => FREE_PATIENCE,
            _ => PASSING_PATIENCE,
        };
        Blocked {
            patience: is_transient.then_some(patience),
            queue_length,
            ending: ending.into_iter().cloned().collect(),
            status: Arc::new(self.status(&obstacle, pool, &in_the_way)),
            obstacle,
        }
    }

    fn status(
        &self,
        obstacle: &Obstacle,
        pool: Option<Pool>,
        in_the_way: &[&Judged],
    ) -> WaitStatus {
        let mine = self.me.terms;
        let named = |holder: &&Judged| {
            (
                holder.terms().keys.label_beside(&mine.keys),
                self.store.listing(holder),
            )
        };
        let waiters = self.queue.contenders();
        // If the call is behind another waiter, list the holders that block that waiter first.
        let mut shown: Vec<&Judged> = Vec::new();
        if matches!(
            obstacle,
            Obstacle::Waiter(..) | Obstacle::WaiterForProject(..)
        ) {
            let blockers = order::first_blockers(self.me, &self.contenders, &waiters);
            shown.extend(blockers.iter().filter_map(|&id| self.holders.get(id)));
            shown.retain(|blocker| in_the_way.iter().all(|rival| rival.id != blocker.id));
        }
        shown.extend(in_the_way);
        let ahead: Vec<Id> = order::ahead(self.me, &self.contenders, &waiters)
            .map(|waiter| waiter.id)
            .collect();
        let are_few_and_known = self.is_all_read && ahead.len() <= READ_AT_ONCE;
        let listing = |&id| {
            let entry = self.queue.entry(id)?;
            let waiter = self.queue.examine(self.store, entry).ok()??;
            Some(Listing::of(&waiter))
        };
        let mut status = WaitStatus {
            lock: mine.keys.label(),
            max_holders: mine.max_holders(),
            holders: shown.iter().map(named).collect(),
            ahead: ahead.len(),
            may_be_more_ahead: !self.is_all_read,
            waiters: are_few_and_known.then(|| ahead.iter().filter_map(listing).collect()),
            ..WaitStatus::default()
        };
        match pool {
            Some(Pool::Ports) => status.full_range = mine.ports.as_ref().map(|ports| ports.range),
            Some(Pool::Capacity) => {
                let (_, in_use) = capacity::in_use(&self.contenders);
                status.shortage = self.me.need.map(|need| Shortage {
                    need,
                    in_use,
                    budget: self.budget,
                    available_bytes: None,
                });
            }
            None => {}
        }
        status
    }
}
