//! One look at the records, and the claim if they allow it.

use std::sync::Arc;

use super::obstacle::{Blocked, HolderSnapshot, Obstacle};
use super::place::QueuePlace;
use super::refusal;
use super::situation::{Situation, WaitReason};
use crate::lock::admission::{self, Contender, Decision, Pool, Refusal, decide};
use crate::lock::claim::{Claimed, Proposal};
use crate::lock::holder::census::Holders;
use crate::lock::provision::{self, PortSearch};
use crate::lock::server::{Answer, Question, Server};
use crate::lock::store::Store;
use crate::lock::store::queue::{Queue, READ_AT_ONCE};
use crate::lock::{Cause, Claim, Lapse, Request, Result, backend, lease};
use crate::record::{Header, Id, Judged, Limit, Slot};

pub enum Tried {
    Claimed(Box<Claim>),
    Blocked(Box<Blocked>),
    /// Another attempt, made at once, will know more.
    Undecided,
}

/// What lasts from one attempt to the next.
pub struct Attempts<'a> {
    pub request: &'a Request,
    pub store: Arc<Store>,
    /// The request's header, with the runs that it is inside as of the last attempt.
    pub header: Header,
    pub place: QueuePlace,
    pub server: Option<Server>,
    pub port_search: PortSearch,
    /// The lease that this step should have run in.
    pub lapse: Option<Lapse>,
    /// The records of the dead that this call has removed.
    pub cleared: Vec<Judged>,
}

/// Where one decision leads.
enum FollowUp {
    Done(Tried),
    Wait(WaitReason),
    /// More is known of the queue now.
    DecideAgain,
}

impl Attempts<'_> {
    pub fn try_once(&mut self, may_wait: bool) -> Result<Tried> {
        if let Some(server) = &mut self.server
            && server.is_connecting()?
        {
            return Ok(Tried::Blocked(Box::new(Blocked::connecting())));
        }
        // 1. Look at the holders.
        let store = Arc::clone(&self.store);
        let holders = Holders::look(&*store, Some(self.header.id))?;
        self.cleared.extend(holders.sweep(&*store));
        self.find_outer_runs(&holders)?;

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

        // 3. Decide, and act on that.
        let reason = loop {
            match self.follow_decision(&mut situation, may_wait)? {
                FollowUp::Done(tried) => return Ok(tried),
                FollowUp::Wait(reason) => break reason,
                FollowUp::DecideAgain => {}
            }
        };
        let waits_for_server = matches!(reason.obstacle, Obstacle::Server(_) | Obstacle::Asking);
        if !waits_for_server && let Some(server) = &mut self.server {
            // Other machines must not wait for a call that cannot start on its own.
            server.stand_down();
        }
        Ok(Tried::Blocked(Box::new(situation.describe(reason))))
    }

    fn find_outer_runs(&mut self, holders: &Holders) -> Result<()> {
        let outer_ids = self.request.ancestry.outer(holders)?;
        let outer: Vec<&Judged> = outer_ids.iter().filter_map(|&id| holders.get(id)).collect();
        let is_lease = |outer: &&Judged| outer.terms().holder.is_some();
        let terms = &mut self.header.terms;
        if let Some(holder) = &self.request.ancestry.holder {
            self.lapse = lease::lapse(&self.store, holders, &holder.name, Some(&terms.keys));
            if holder.is_required && !outer.iter().any(is_lease) {
                return Err(Cause::NoLease {
                    holder: holder.name.clone(),
                    lock: None,
                    lapse: self.lapse.take(),
                }
                .into());
            }
        }
        // A test runner cannot know how the run around it was started.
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

    /// The queue is read from the nearest waiter on, and only until one is in the way.
    fn follow_decision(&mut self, situation: &mut Situation, may_wait: bool) -> Result<FollowUp> {
        let decision = decide(
            situation.me,
            &situation.contenders,
            &situation.queue.contenders(),
            self.request.budget,
        );
        match decision {
            Decision::WaitBehind(waiter) => self.wait_behind(situation, waiter),
            Decision::WaitForShare {
                of,
                behind: Some(waiter),
                ..
            } if self.store.folder.is_lacking_share(waiter) => {
                let Some((entry, found)) = situation.queue.confirm(&self.store, waiter)? else {
                    return Ok(FollowUp::DecideAgain);
                };
                let obstacle = Obstacle::WaiterForShare(entry, found.verdict.witness());
                Ok(FollowUp::Wait(situation.lacking_share(
                    of,
                    obstacle,
                    Some(&found),
                )))
            }
            _ if !situation.is_all_read => {
                situation.is_all_read =
                    situation
                        .queue
                        .read_nearest(&self.store, situation.me.place, READ_AT_ONCE)?;
                Ok(FollowUp::DecideAgain)
            }
            Decision::Refuse(Refusal::Deadlock(_) | Refusal::NoPorts)
                if situation.queue.drop_absent_from_cycles(&self.store)? =>
            {
                Ok(FollowUp::DecideAgain)
            }
            Decision::Refuse(why) => {
                Err(refusal::error(why, situation.me.terms, situation.holders))
            }
            Decision::WaitForHolders(blockers) => {
                let obstacle = Obstacle::Holders(HolderSnapshot::of(
                    situation.holders,
                    situation.me.terms,
                    &blockers,
                ));
                Ok(FollowUp::Wait(WaitReason::new(
                    obstacle,
                    situation.is_any_transient(&blockers),
                )))
            }
            Decision::WaitForShare { of, behind, .. } => self.wait_for_share(situation, of, behind),
            Decision::Go(slots) => self.go(situation, slots, may_wait),
        }
    }

    fn wait_behind(&self, situation: &mut Situation, waiter: Id) -> Result<FollowUp> {
        let Some((entry, found)) = situation.queue.confirm(&self.store, waiter)? else {
            return Ok(FollowUp::DecideAgain);
        };
        let mut reason = WaitReason::new(Obstacle::Waiter(entry, found.verdict.witness()), false);
        // Whoever holds the lock file or the repository has no record here.
        if situation.rivals().is_empty() {
            reason
                .others
                .extend(backend::other_occupant(self.request, &self.header));
        }
        reason.is_transient = reason.others.is_empty() && situation.is_moving(&found);
        Ok(FollowUp::Wait(reason))
    }

    fn wait_for_share(
        &self,
        situation: &mut Situation,
        pool: Pool,
        behind: Option<Id>,
    ) -> Result<FollowUp> {
        let ahead = match behind {
            Some(waiter) => match situation.queue.confirm(&self.store, waiter)? {
                None => return Ok(FollowUp::DecideAgain),
                confirmed => confirmed,
            },
            None => None,
        };
        let (entry, found) = ahead.unzip();
        let snapshot = HolderSnapshot::of(
            situation.holders,
            situation.me.terms,
            &situation.owners_of(pool),
        );
        Ok(FollowUp::Wait(situation.lacking_share(
            pool,
            Obstacle::Share(snapshot, entry),
            found.as_ref(),
        )))
    }

    fn go(
        &mut self,
        situation: &mut Situation,
        slots: Vec<Option<Slot>>,
        may_wait: bool,
    ) -> Result<FollowUp> {
        let me = situation.me;
        let worktree = &self.request.worktree;
        let Some(chosen) = provision::choose(
            me,
            &situation.contenders,
            worktree,
            &self.store.folder,
            &self.port_search,
        ) else {
            return self.lack_ports(situation);
        };
        let slot = match self.ask_server(situation, slots, may_wait)? {
            Answer::Granted(slot) => slot,
            Answer::Pending => return Ok(FollowUp::Wait(WaitReason::new(Obstacle::Asking, false))),
            Answer::Wait {
                holders,
                ahead,
                trouble,
            } => {
                return Ok(FollowUp::Wait(
                    situation.held_elsewhere(holders, ahead, trouble),
                ));
            }
        };
        let proposal = Proposal {
            header: &self.header,
            slot,
            chosen,
            holders: situation.holders,
        };
        Ok(match Claim::make(self.request, &self.store, proposal)? {
            Claimed::Stands(mut claim) => {
                claim.add_session(self.server.take().and_then(Server::into_session));
                FollowUp::Done(Tried::Claimed(claim))
            }
            Claimed::PortsInUse(ports) => {
                self.port_search.note(ports);
                FollowUp::Done(Tried::Undecided)
            }
            Claimed::Collided => FollowUp::Wait(WaitReason::new(Obstacle::Collision, true)),
            Claimed::Occupied(site, occupant) => FollowUp::Wait(WaitReason {
                others: vec![occupant.listing],
                ..WaitReason::new(Obstacle::Backend(site), occupant.is_transient)
            }),
        })
    }

    /// The records leave enough ports, but other programs have some of them.
    fn lack_ports(&mut self, situation: &mut Situation) -> Result<FollowUp> {
        if let Some(wanted) = &situation.me.terms.ports
            && !self
                .port_search
                .can_wait_help(situation.me, wanted, &situation.contenders)
        {
            return Err(Cause::NoPorts(wanted.range).into());
        }
        self.wait_for_share(situation, Pool::Ports, None)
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
            holds_up: admission::held_up_by(
                situation.me,
                &situation.contenders,
                &situation.queue.contenders(),
            ),
            may_wait,
            delay_s: self.request.delay_s,
        })
    }
}
