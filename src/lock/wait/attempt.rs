//! One look at the records, and the claim if they allow it.

use std::sync::Arc;

use super::obstacle::{Blocked, HolderSnapshot, Obstacle};
use super::place::QueuePlace;
use crate::lock::admission::{self, Contender, Decision, Refusal, decide};
use crate::lock::claim::Claimed;
use crate::lock::holders::Holders;
use crate::lock::server::{Answer, Question, Server};
use crate::lock::store::Store;
use crate::lock::store::queue::Queue;
use crate::lock::{
    Cause, Claim, Error, Lapse, Listing, Request, Result, Shortage, WaitStatus, backend, lease,
};
use crate::record::{Header, Id, Judged, Limit, Slot};

/// The queue is read in steps of this many records, the nearest first, until one is in the way.
const READ_AT_ONCE: usize = 8;

pub enum Attempt {
    Claimed(Box<Claim>),
    Blocked(Box<Blocked>),
}

/// The parts of a wait that an attempt works with.
pub struct Seeker<'a> {
    pub request: &'a Request,
    pub store: &'a Arc<Store>,
    pub header: &'a mut Header,
    pub place: &'a mut QueuePlace,
    pub server: &'a mut Option<Server>,
    pub lapse: &'a mut Option<Lapse>,
    pub cleared: &'a mut Vec<Judged>,
    pub may_wait: bool,
}

impl Seeker<'_> {
    pub fn try_acquire(mut self) -> Result<Attempt> {
        let (store, budget) = (self.store, self.request.budget);
        if let Some(server) = self.server
            && server.is_connecting()?
        {
            let status = Arc::default();
            return Ok(Attempt::Blocked(Box::new(Blocked {
                obstacle: Obstacle::Connecting,
                is_transient: false,
                queue_length: usize::MAX,
                ending: Vec::new(),
                status,
            })));
        }
        let holders = Holders::look(&**store, Some(self.header.id))?;
        self.cleared.extend(holders.sweep(&**store));
        store.folder.index_lapsed(holders.lapsed());
        self.find_outer_runs(&holders)?;

        let mut queue = Queue::list(store)?;
        // A waiter that has the lock already is about to leave the queue.
        queue
            .entries
            .retain(|entry| entry.id != self.header.id && holders.get(entry.id).is_none());
        queue.assume_like(self.header);
        let header = self.header.clone();
        let me = Contender {
            place: self.place.number(&queue),
            ..Contender::of(&header)
        };
        let contenders = holders.contenders();
        let mut is_all_read = self.read_queue(&mut queue, me)?;

        let mut status = WaitStatus {
            lock: me.terms.keys.label(),
            capacity: me.terms.limit.capacity(),
            ..WaitStatus::default()
        };
        let mut in_the_way: Vec<Id> = admission::rivals(me, &contenders)
            .map(|rival| rival.id)
            .collect();
        let mut others = Vec::new();
        let could_go = |contender: Contender| {
            matches!(decide(contender, &contenders, &[], budget), Decision::Go(_))
        };
        let any_transient = |ids: &[Id]| {
            ids.iter()
                .filter_map(|&id| holders.get(id))
                .any(Judged::is_transient)
        };
        let (obstacle, is_transient) = loop {
            let decision = decide(me, &contenders, &queue.contenders(), budget);
            match decision {
                Decision::WaitBehind(id) => {
                    let Some((entry, waiter)) = queue.confirm(store, id)? else {
                        continue;
                    };
                    others.extend(self.other_tool(in_the_way.is_empty()));
                    let is_transient = others.is_empty()
                        && could_go(me)
                        && waiter
                            .record
                            .as_ref()
                            .is_ok_and(|record| could_go(Contender::of(&record.header)));
                    break (
                        Obstacle::Waiter(entry, waiter.verdict.witness()),
                        is_transient,
                    );
                }
                _ if !is_all_read => {
                    is_all_read = queue.read_nearest(store, me.place, READ_AT_ONCE)?
                }
                Decision::Refuse(Refusal::Deadlock(_))
                    if queue.drop_absent_from_cycles(store)? => {}
                Decision::Refuse(refusal) => return Err(self.refused(refusal, &holders)),
                Decision::WaitForHolders(ids) => {
                    break (
                        Obstacle::Holders(HolderSnapshot::of(&holders, me.terms, &ids)),
                        any_transient(&ids),
                    );
                }
                Decision::WaitForRoom {
                    holders: ids,
                    behind,
                } => {
                    let ahead = behind.map(|id| queue.confirm(store, id)).transpose()?;
                    if matches!(ahead, Some(None)) {
                        continue;
                    }
                    let (entry, waiter) = ahead.flatten().unzip();
                    let is_moving = |it: &Judged| {
                        it.record
                            .as_ref()
                            .is_ok_and(|it| could_go(Contender::of(&it.header)))
                    };
                    let is_transient = any_transient(&ids)
                        || (ids.is_empty() && waiter.as_ref().is_some_and(is_moving));
                    let (with_room, in_use) = admission::in_use(&contenders);
                    status.shortage = me.need.map(|need| Shortage {
                        need,
                        in_use,
                        budget,
                    });
                    status.ahead = usize::from(entry.is_some());
                    in_the_way = with_room;
                    break (
                        Obstacle::Room(HolderSnapshot::of(&holders, me.terms, &in_the_way), entry),
                        is_transient,
                    );
                }
                Decision::Go(slots) => match self.ask_server(me, slots, &contenders, &queue)? {
                    Answer::Granted(slot) => {
                        match Claim::make(
                            self.request,
                            store,
                            &header,
                            Contender { slot, ..me },
                            &holders,
                        )? {
                            Claimed::Stands(mut claim) => {
                                claim
                                    .add_session(self.server.take().and_then(Server::into_session));
                                return Ok(Attempt::Claimed(claim));
                            }
                            Claimed::Collided => break (Obstacle::Collision, true),
                            Claimed::Occupied(site, occupant) => {
                                others.push(occupant.listing);
                                break (Obstacle::Backend(site), occupant.is_transient);
                            }
                        }
                    }
                    Answer::Pending => break (Obstacle::Asking, false),
                    Answer::Wait {
                        holders: elsewhere,
                        ahead,
                        trouble,
                    } => {
                        others.extend(
                            elsewhere
                                .into_iter()
                                .filter(|it| it.id.is_none_or(|id| !in_the_way.contains(&id))),
                        );
                        (status.ahead, status.server_trouble) = (ahead, trouble);
                        break (
                            Obstacle::Server(HolderSnapshot::of(&holders, me.terms, &in_the_way)),
                            false,
                        );
                    }
                },
            }
        };
        if !matches!(obstacle, Obstacle::Server(_) | Obstacle::Asking) {
            // Other machines must not wait for a call that cannot start on its own.
            self.server.iter_mut().for_each(Server::stand_down);
        }

        let ahead: Vec<Id> = admission::ahead(me, &contenders, &queue.contenders())
            .map(|it| it.id)
            .collect();
        (status.ahead, status.may_be_more_ahead) = (status.ahead + ahead.len(), !is_all_read);
        if is_all_read && status.ahead == ahead.len() && ahead.len() <= READ_AT_ONCE {
            let listing = |&id| Some(Listing::of(&queue.examine(store, queue.entry(id)?).ok()??));
            status.waiters = Some(ahead.iter().filter_map(listing).collect());
        }
        status.holders = in_the_way
            .iter()
            .filter_map(|&id| holders.get(id))
            .map(|it| self.named(it))
            .collect();
        status
            .holders
            .extend(others.into_iter().map(|other| (status.lock.clone(), other)));
        let queue_length = queue
            .entries
            .partition_point(|entry| entry.place < me.place);
        Ok(Attempt::Blocked(Box::new(Blocked {
            obstacle,
            is_transient,
            queue_length,
            ending: in_the_way
                .iter()
                .filter_map(|&id| holders.get(id))
                .filter(|it| it.is_ending())
                .cloned()
                .collect(),
            status: Arc::new(status),
        })))
    }

    fn find_outer_runs(&mut self, holders: &Holders) -> Result<()> {
        let terms = &mut self.header.terms;
        terms.outer = self.request.ancestry.outer(holders)?;
        let around = || {
            terms
                .outer
                .iter()
                .filter_map(|&id| holders.get(id))
                .map(Judged::terms)
        };
        let is_run = |id: &&Id| {
            holders
                .get(**id)
                .is_some_and(|outer| outer.terms().holder.is_none())
        };
        self.header.inside = terms.outer.iter().rfind(is_run).copied();
        if let Some(holder) = &self.request.ancestry.holder {
            *self.lapse = lease::lapse(self.store, holders, &holder.name, Some(&terms.keys));
            if holder.is_required && around().all(|outer| outer.holder.is_none()) {
                return Err(Cause::NoLease {
                    holder: holder.name.clone(),
                    lock: None,
                    lapse: self.lapse.take(),
                }
                .into());
            }
        }
        // A test runner cannot know how the run around it was started.
        let is_in_shared =
            around().any(|outer| outer.limit == Limit::Shared && outer.keys.overlap(&terms.keys));
        terms.limit = if self.header.parent.is_some() && is_in_shared {
            Limit::Shared
        } else {
            self.request.header.terms.limit
        };
        Ok(())
    }

    /// Returns whether all that matters has been read. Any waiter may be part of a deadlock, even a later one.
    fn read_queue(&self, queue: &mut Queue, me: Contender) -> Result<bool> {
        if me.terms.outer.is_empty() && me.terms.holder.is_none() {
            return Ok(queue.read_nearest(self.store, me.place, READ_AT_ONCE)?);
        }
        queue.read_all(self.store)?;
        Ok(true)
    }

    fn ask_server(
        &mut self,
        me: Contender,
        slots: Vec<Option<Slot>>,
        holders: &[Contender],
        queue: &Queue,
    ) -> Result<Answer> {
        let Some(server) = self.server else {
            return Ok(Answer::Granted(slots[0]));
        };
        let holds_up = admission::held_up_by(me, holders, &queue.contenders());
        server.ask(Question {
            terms: me.terms.clone(),
            slots,
            holds_up,
            may_wait: self.may_wait,
            delay_s: self.request.delay_s,
        })
    }

    /// Whoever holds the lock file or the repository without a record here.
    fn other_tool(&self, has_no_rival: bool) -> Option<Listing> {
        has_no_rival.then(|| backend::other_occupant(self.request, self.header))?
    }

    fn named(&self, rival: &Judged) -> (String, Listing) {
        let theirs = &rival.terms().keys;
        let shared_key = theirs.iter().find(|key| self.header.terms.keys.touch(key));
        (
            shared_key.map_or_else(|| theirs.label(), |key| key.label.clone()),
            self.store.listing(rival),
        )
    }

    fn refused(&self, refusal: Refusal, holders: &Holders) -> Error {
        let terms = &self.header.terms;
        Error::from(match refusal {
            Refusal::ExclusiveInsideShared(run) => Cause::ExclusiveInsideShared(run),
            Refusal::LeaseInsideRun(run) => Cause::LeaseInsideRun(run),
            Refusal::AlreadyLeased(lease) => Cause::AlreadyLeased {
                holder: terms.holder.clone().unwrap_or_default(),
                lock: holders
                    .get(lease)
                    .map(|lease| self.named(lease).0)
                    .unwrap_or_default(),
            },
            Refusal::Deadlock(ids) => Cause::deadlock(
                terms.keys.label(),
                ids.iter()
                    .filter_map(|&id| holders.get(id))
                    .map(Listing::of),
            ),
        })
    }
}
