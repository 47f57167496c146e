//! What one attempt has seen, and what it says of that if it must wait.

use std::sync::Arc;

use super::obstacle::{Blocked, HolderSnapshot, Obstacle, Outlook};
use crate::lock::admission::{self, Contender, Decision, Pool, decide};
use crate::lock::holder::census::{Holders, contender};
use crate::lock::store::Store;
use crate::lock::store::queue::{Queue, READ_AT_ONCE};
use crate::lock::{Listing, Result, Shortage, WaitStatus};
use crate::record::{Id, Judged, Room};

pub struct Situation<'a> {
    store: &'a Store,
    pub me: Contender<'a>,
    pub holders: &'a Holders,
    pub contenders: Vec<Contender<'a>>,
    pub queue: Queue,
    /// Whether every waiter that could matter has been read.
    pub is_all_read: bool,
    budget: Room,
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
        budget: Room,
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
        admission::rivals(self.me, &self.contenders)
            .map(|rival| rival.id)
            .collect()
    }

    pub fn owners_of(&self, pool: Pool) -> Vec<Id> {
        match (pool, &self.me.terms.ports) {
            (Pool::Ports, Some(ports)) => admission::ports::owners(ports.range, &self.contenders),
            _ => admission::in_use(&self.contenders).0,
        }
    }

    pub fn is_any_transient(&self, holders: &[Id]) -> bool {
        holders
            .iter()
            .filter_map(|&id| self.holders.get(id))
            .any(Judged::is_transient)
    }

    /// Whether the holders would let `call` go, once those that are on their way out have gone.
    fn could_go(&self, call: Contender) -> bool {
        let staying: Vec<Contender> = self
            .holders
            .holding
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

    pub fn lacking_share(
        &self,
        pool: Pool,
        obstacle: Obstacle,
        ahead: Option<&Judged>,
    ) -> WaitReason {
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
            ..WaitReason::new(
                Obstacle::Server(HolderSnapshot::of(self.holders, self.me.terms, &rivals)),
                false,
            )
        }
    }

    pub fn describe(&self, reason: WaitReason) -> Blocked {
        let in_the_way = reason
            .pool
            .map_or_else(|| self.rivals(), |pool| self.owners_of(pool));
        let in_the_way: Vec<&Judged> = in_the_way
            .iter()
            .filter_map(|&id| self.holders.get(id))
            .collect();
        let queue_length = self
            .queue
            .entries
            .partition_point(|entry| entry.place < self.me.place);
        let has_room_for_all = in_the_way.len() + queue_length < self.me.terms.capacity();
        let outlook = match reason.obstacle {
            _ if !reason.is_transient => Outlook::Lasting,
            Obstacle::Waiter(..) | Obstacle::Collision if has_room_for_all => Outlook::Free,
            _ => Outlook::Passing,
        };
        Blocked {
            outlook,
            queue_length,
            ending: in_the_way
                .iter()
                .filter(|holder| holder.is_ending())
                .map(|&holder| holder.clone())
                .collect(),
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
        let mut holders: Vec<(String, Listing)> = in_the_way.iter().map(named).collect();
        holders.extend(
            reason
                .others
                .iter()
                .map(|other| (lock.clone(), other.clone())),
        );

        let waiters = self.queue.contenders();
        let ahead: Vec<Id> = admission::ahead(self.me, &self.contenders, &waiters)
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
            capacity: mine.capacity(),
            holders,
            ahead: ahead.len() + reason.others_ahead,
            may_be_more_ahead: !self.is_all_read,
            waiters: are_few_and_known.then(|| ahead.iter().filter_map(listing).collect()),
            server_trouble: reason.server_trouble.clone(),
            ..WaitStatus::default()
        };
        match reason.pool {
            Some(Pool::Ports) => status.full_range = mine.ports.as_ref().map(|ports| ports.range),
            Some(Pool::Room) => {
                let (_, in_use) = admission::in_use(&self.contenders);
                status.shortage = self.me.need.map(|need| Shortage {
                    need,
                    in_use,
                    budget: self.budget,
                });
            }
            None => {}
        }
        status
    }
}
