//! What one attempt has seen, and what it says of that if it must wait.

use std::sync::Arc;

use super::obstacle::{Blocked, HolderSnapshot, Obstacle, Outlook};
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

/// Why a call cannot go now.
pub struct WaitReason {
    pub obstacle: Obstacle,
    /// Whether it will probably be out of the way, or show itself to be a holder, in a moment.
    pub is_transient: bool,
    /// What is lacking, if it is no lock.
    pub pool: Option<Pool>,
    /// Holders that have no record here.
    pub others: Vec<Listing>,
    /// Waiters that are ahead for something else than a lock in this folder.
    pub others_ahead: usize,
    /// The memory that is really available, if only that is lacking.
    pub available_bytes: Option<u64>,
    pub server_trouble: Option<String>,
}

impl WaitReason {
    pub fn new(obstacle: Obstacle, is_transient: bool) -> Self {
        Self {
            obstacle,
            is_transient,
            pool: None,
            others: Vec::new(),
            others_ahead: 0,
            available_bytes: None,
            server_trouble: None,
        }
    }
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
        // If a holder cannot end before this call, any waiter may be part of a deadlock, even a later one.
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

    /// Whether the holders would let `call` go, once those that are on their way out have gone.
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

    /// Whether only the order keeps this call and the waiter ahead of it from going.
    pub fn is_moving(&self, waiter: &Judged) -> bool {
        self.could_go(self.me) && waiter.record.is_ok() && self.could_go(contender(waiter))
    }

    pub fn read_on(&mut self) -> Result<()> {
        self.is_all_read = self
            .queue
            .read_nearest(self.store, self.me.place, READ_AT_ONCE)?;
        Ok(())
    }

    pub fn behind_holders(&self, blockers: &[Id]) -> WaitReason {
        let snapshot = self.snapshot(blockers);
        WaitReason::new(Obstacle::Holders(snapshot), self.is_any_transient(blockers))
    }

    /// That waiter has said that it lacks only its share. Gives `None` if it has left.
    pub fn behind_waiter_for_share(
        &mut self,
        pool: Pool,
        waiter: Id,
    ) -> Result<Option<WaitReason>> {
        let Some((entry, found)) = self.queue.confirm(self.store, waiter)? else {
            return Ok(None);
        };
        let obstacle = Obstacle::WaiterForShare(entry, found.verdict.witness());
        Ok(Some(self.lacking_share(pool, obstacle, Some(&found))))
    }

    /// `ahead` is a waiter that is due to get its share first.
    pub fn for_share(&self, pool: Pool, ahead: Option<(QueueEntry, Judged)>) -> WaitReason {
        let (entry, found) = ahead.unzip();
        let snapshot = self.snapshot(&self.owners_of(pool));
        self.lacking_share(pool, Obstacle::Share(snapshot, entry), found.as_ref())
    }

    fn lacking_share(&self, pool: Pool, obstacle: Obstacle, ahead: Option<&Judged>) -> WaitReason {
        let is_transient = match ahead {
            Some(waiter) => self.is_moving(waiter),
            None => self.is_any_transient(&self.owners_of(pool)),
        };
        WaitReason {
            pool: Some(pool),
            others_ahead: usize::from(ahead.is_some()),
            ..WaitReason::new(obstacle, is_transient)
        }
    }

    /// The server has other holders or waiters than this folder shows.
    pub fn held_elsewhere(
        &self,
        mut holders: Vec<Listing>,
        ahead: usize,
        trouble: Option<String>,
    ) -> WaitReason {
        let rivals = self.rivals();
        holders.retain(|holder| holder.id.is_none_or(|id| !rivals.contains(&id)));
        WaitReason {
            others: holders,
            others_ahead: ahead,
            server_trouble: trouble,
            ..WaitReason::new(Obstacle::Server(self.snapshot(&rivals)), false)
        }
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

    pub fn describe(&self, reason: WaitReason) -> Blocked {
        let in_the_way = reason
            .pool
            .map_or_else(|| self.rivals(), |pool| self.owners_of(pool));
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
        let outlook = match reason.obstacle {
            _ if !reason.is_transient => Outlook::Lasting,
            Obstacle::Waiter(..) | Obstacle::Collision if has_slots_for_all => Outlook::Free,
            _ => Outlook::Passing,
        };
        Blocked {
            outlook,
            queue_length,
            ending: ending.into_iter().cloned().collect(),
            status: Arc::new(self.status(&reason, &in_the_way)),
            obstacle: reason.obstacle,
        }
    }

    fn status(&self, reason: &WaitReason, in_the_way: &[&Judged]) -> WaitStatus {
        let mine = self.me.terms;
        let lock = mine.keys.label();
        let named = |holder: &&Judged| {
            (
                holder.terms().keys.label_beside(&mine.keys),
                self.store.listing(holder),
            )
        };
        let waiters = self.queue.contenders();
        // Behind another waiter, those that keep both out come first.
        let mut shown: Vec<&Judged> = Vec::new();
        if matches!(
            reason.obstacle,
            Obstacle::Waiter(..) | Obstacle::WaiterForProject(..)
        ) {
            let blockers = order::first_blockers(self.me, &self.contenders, &waiters);
            shown.extend(blockers.iter().filter_map(|&id| self.holders.get(id)));
            shown.retain(|blocker| in_the_way.iter().all(|rival| rival.id != blocker.id));
        }
        shown.extend(in_the_way);
        let mut holders: Vec<(String, Listing)> = shown.iter().map(named).collect();
        holders.extend(
            reason
                .others
                .iter()
                .map(|other| (lock.clone(), other.clone())),
        );

        let ahead: Vec<Id> = order::ahead(self.me, &self.contenders, &waiters)
            .map(|waiter| waiter.id)
            .collect();
        let are_few_and_known =
            self.is_all_read && reason.others_ahead == 0 && ahead.len() <= READ_AT_ONCE;
        let listing = |&id| {
            let entry = self.queue.entry(id)?;
            let waiter = self.queue.examine(self.store, entry).ok()??;
            Some(Listing::of(&waiter))
        };
        let mut status = WaitStatus {
            lock,
            max_holders: mine.max_holders(),
            holders,
            ahead: ahead.len() + reason.others_ahead,
            may_be_more_ahead: !self.is_all_read,
            waiters: are_few_and_known.then(|| ahead.iter().filter_map(listing).collect()),
            server_trouble: reason.server_trouble.clone(),
            ..WaitStatus::default()
        };
        match reason.pool {
            Some(Pool::Ports) => status.full_range = mine.ports.as_ref().map(|ports| ports.range),
            Some(Pool::Capacity) => {
                let (_, in_use) = capacity::in_use(&self.contenders);
                status.shortage = self.me.need.map(|need| Shortage {
                    need,
                    in_use,
                    budget: self.budget,
                    available_bytes: reason.available_bytes,
                });
            }
            None => {}
        }
        status
    }
}
