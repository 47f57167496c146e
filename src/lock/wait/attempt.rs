//! One attempt to get the lock: reads the records, and makes a claim if they allow it.

use std::sync::Arc;

use super::obstacle::{Blocked, Obstacle};
use super::place::QueuePlace;
use super::situation::Situation;
use crate::error::{Cause, Result};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::deadlock;
use crate::lock::admission::decide::{Decision, Pool, Refusal, decide};
use crate::lock::admission::{capacity, order};
use crate::lock::allocator::{Admitted, Allocator, Choice, Confirmation};
use crate::lock::backend;
use crate::lock::claim::{Claim, Claimed};
use crate::lock::lapse;
use crate::lock::request::Request;
use crate::lock::server::{Answer, Question, Server};
use crate::lock::store::holders::{Holders, contender};
use crate::lock::store::queue::Queue;
use crate::lock::store::records::Store;
use crate::record::listing::Lapse;
use crate::record::{Header, Id, Judged, Limit, Slot};
use crate::sys::{clock, machine};

/// The result of one attempt.
pub enum Tried {
    Claimed(Box<Claim>),
    Blocked(Box<Blocked>),
    /// Something that the allocator chose is not free after all.
    ChooseAgain,
}

/// The state that a wait keeps from one attempt to the next.
pub struct Attempts<'a> {
    pub request: &'a Request,
    pub store: Arc<Store>,
    /// The request's header, with the runs that it is inside as of the last attempt.
    pub header: Header,
    pub place: QueuePlace,
    pub server: Option<Server>,
    /// The lapsed lease in which this call should have run, if there is one.
    pub lapse: Option<Lapse>,
    /// The records of dead holders that this call has removed.
    pub cleared: Vec<Judged>,
    /// Whether the call has waited since the allocator was last asked.
    pub has_waited: bool,
}

impl From<Blocked> for Tried {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(Box::new(blocked))
    }
}

impl Attempts<'_> {
    pub fn try_once(&mut self, allocator: &mut dyn Allocator, may_wait: bool) -> Result<Tried> {
        if let Some(server) = &mut self.server
            && server.is_connecting()?
        {
            return Ok(Blocked::connecting().into());
        }
        // 1. Look at the holders.
        let store = Arc::clone(&self.store);
        let holders = Holders::look(&*store, Some(self.header.id))?;
        self.cleared.extend(holders.sweep(&*store));
        self.find_outer_runs(&holders)?;

        self.header.stands_back = false;

        // 2. List the queue. A waiter that has the lock already is about to leave it.
        let header = self.header.clone();
        let mut queue = Queue::list(&store)?;
        queue
            .entries
            .retain(|entry| entry.id != header.id && holders.get(entry.id).is_none());
        queue.assume_like(&header);
        let me = Contender {
            place: self.place.number(&queue),
            ..Contender::of(&header)
        };
        let mut situation = Situation::new(&store, me, &holders, queue, self.request.budget)?;

        // 3. Decide, and act on the decision.
        let tried = self.decide_and_act(&mut situation, allocator, may_wait)?;
        if let (Tried::Blocked(blocked), Some(server)) = (&tried, &mut self.server)
            && !matches!(blocked.obstacle, Obstacle::Server(_) | Obstacle::Asking)
        {
            // Leave the server, so that other machines do not wait for a call that is blocked on this machine.
            server.stand_down();
        }
        Ok(tried)
    }

    fn find_outer_runs(&mut self, holders: &Holders) -> Result<()> {
        let outer_ids = self.request.ancestry.outer(holders)?;
        let outer: Vec<&Judged> = outer_ids.iter().filter_map(|&id| holders.get(id)).collect();
        let is_lease = |outer: &&Judged| outer.terms().holder.is_some();
        let terms = &mut self.header.terms;
        if let Some(holder) = &self.request.ancestry.holder {
            self.lapse = lapse::find(&self.store, holders, &holder.name, Some(&terms.keys));
            if holder.is_required && !outer.iter().any(is_lease) {
                return Err(Cause::NoLease {
                    holder: holder.name.clone(),
                    lock: None,
                    lapse: self.lapse.take(),
                }
                .into());
            }
        }
        // Make a hold shared if it is inside a shared run, because a test runner cannot know how the run around it
        // was started.
        let is_shared = |outer: &&Judged| {
            outer.terms().limit == Limit::Shared && outer.terms().keys.overlap(&terms.keys)
        };
        terms.limit = if self.header.parent.is_some() && outer.iter().any(is_shared) {
            Limit::Shared
        } else {
            self.request.header.terms.limit
        };
        terms.outer = outer_ids;
        self.header.inside = outer
            .iter()
            .rfind(|outer| !is_lease(outer))
            .map(|run| run.id);
        Ok(())
    }

    /// Asks admission, and either makes a claim or describes the wait. The queue is read from the nearest waiter
    /// onwards, and only until a waiter blocks the call. The decision is made again whenever more of the queue is
    /// known.
    fn decide_and_act(
        &mut self,
        situation: &mut Situation,
        allocator: &mut dyn Allocator,
        may_wait: bool,
    ) -> Result<Tried> {
        loop {
            let waiters = situation.queue.contenders();
            let decision = decide(
                situation.me,
                &situation.contenders,
                &waiters,
                self.request.budget,
            );
            let blocked = match decision {
                Decision::WaitBehind(waiter) => self.behind_waiter(situation, waiter)?,
                Decision::WaitForShare {
                    of,
                    behind: Some(waiter),
                    ..
                } if self.store.folder.is_lacking_share(waiter) => {
                    situation.behind_waiter_for_share(of, waiter)?
                }
                _ if !situation.is_all_read => {
                    situation.read_on()?;
                    None
                }
                Decision::Refuse(Refusal::Deadlock(_) | Refusal::NoPorts)
                    if situation.queue.drop_absent_from_cycles(&self.store)? =>
                {
                    None
                }
                Decision::Refuse(why) => return Err(situation.refuse(why)),
                Decision::WaitForHolders(blockers) => Some(situation.behind_holders(&blockers)),
                Decision::WaitForShare {
                    of,
                    behind: Some(waiter),
                    ..
                } => {
                    let ahead = situation.queue.confirm(&self.store, waiter)?;
                    ahead.map(|ahead| situation.for_share(of, Some(ahead)))
                }
                Decision::WaitForShare { of, .. } => Some(situation.for_share(of, None)),
                Decision::Go(slots) => match self.lack_real_memory(situation) {
                    None => return self.go(situation, allocator, slots, may_wait),
                    blocked => blocked,
                },
            };
            if let Some(blocked) = blocked {
                return Ok(blocked.into());
            }
        }
    }

    /// Describes the wait if too little memory is really available. The declared needs of other runs may leave enough
    /// capacity while other programs use the memory.
    fn lack_real_memory(&mut self, situation: &Situation) -> Option<Blocked> {
        if !self.request.heeds_real_memory {
            return None;
        }
        let available = capacity::real_shortage(
            situation.me,
            &situation.contenders,
            machine::available_memory,
        )?;
        self.header.stands_back =
            clock::unix_time() - self.header.since < capacity::STANDS_BACK_FOR.as_secs_f64();
        let mut blocked = situation.for_share(Pool::Capacity, None);
        if let Some(shortage) = &mut blocked.status_mut().shortage {
            shortage.available_bytes = Some(available);
        }
        Some(blocked)
    }

    /// Describes a wait behind `waiter`. Returns `None` if that waiter has left.
    fn behind_waiter(&self, situation: &mut Situation, waiter: Id) -> Result<Option<Blocked>> {
        let Some((entry, found)) = situation.queue.confirm(&self.store, waiter)? else {
            return Ok(None);
        };
        let obstacle = if order::could_pass(situation.me, &contender(&found)) {
            Obstacle::WaiterForProject(entry, found.verdict.witness())
        } else {
            Obstacle::Waiter(entry, found.verdict.witness())
        };
        // If no holder here is in the way, look for one that has the lock file or the repository lock. Such a
        // holder has no record in this lock folder.
        let other = if situation.rivals().is_empty() {
            backend::other_occupant(&self.request.foreign_sites, &self.header, &self.store.judge)
        } else {
            None
        };
        let is_transient = other.is_none() && situation.is_moving(&found);
        Ok(Some(
            situation
                .blocked(obstacle, is_transient)
                .with_other_holders(other),
        ))
    }

    fn go(
        &mut self,
        situation: &mut Situation,
        allocator: &mut dyn Allocator,
        slots: Vec<Option<Slot>>,
        may_wait: bool,
    ) -> Result<Tried> {
        let store = Arc::clone(&self.store);
        let header = self.header.clone();
        let admitted = Admitted {
            request: self.request,
            header: &header,
            me: situation.me,
            holders: situation.holders,
            store: &store,
            has_waited: std::mem::take(&mut self.has_waited),
            may_wait,
        };
        let proposal = match allocator.choose(&admitted)? {
            Choice::Made(proposal) => proposal,
            Choice::AwaitRelease(holder) => {
                // Other slots are free, so later calls need not queue behind this one.
                self.header.stands_back = true;
                return Ok(situation.awaiting_release(holder).into());
            }
            Choice::TooFewPorts => {
                return Ok(situation.for_share(Pool::Ports, None).into());
            }
        };
        let slot = match self.ask_server(situation, slots, may_wait)? {
            Answer::Granted(slot) => slot,
            Answer::Pending => {
                return Ok(situation.blocked(Obstacle::Asking, false).into());
            }
            Answer::Wait {
                holders,
                ahead,
                trouble,
            } => {
                return Ok(situation.held_elsewhere(holders, ahead, trouble).into());
            }
        };
        let blocked = match Claim::make(&admitted, &store, slot, proposal)? {
            Claimed::Stands(mut claim) => {
                match allocator.confirm(&admitted, claim.held_lock().header())? {
                    Confirmation::Stands => {
                        claim.add_session(self.server.take().and_then(Server::into_session));
                        return Ok(Tried::Claimed(claim));
                    }
                    Confirmation::ChooseAgain => return Ok(Tried::ChooseAgain),
                    Confirmation::Collided => {
                        drop(claim);
                        situation.blocked(Obstacle::Collision, true)
                    }
                }
            }
            Claimed::Collided => situation.blocked(Obstacle::Collision, true),
            Claimed::Occupied(site, occupant) => situation
                .blocked(Obstacle::Backend(site), occupant.is_transient)
                .with_other_holders([occupant.listing]),
        };
        Ok(blocked.into())
    }

    fn ask_server(
        &mut self,
        situation: &Situation,
        slots: Vec<Option<Slot>>,
        may_wait: bool,
    ) -> Result<Answer> {
        let Some(server) = &mut self.server else {
            return Ok(Answer::Granted(slots[0]));
        };
        server.ask(Question {
            terms: situation.me.terms.clone(),
            slots,
            holds_up: deadlock::held_up_by(
                situation.me,
                &situation.contenders,
                &situation.queue.contenders(),
            ),
            may_wait,
            delay_s: self.request.delay_s,
        })
    }
}
