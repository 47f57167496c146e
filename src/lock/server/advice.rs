//! Decides what a waiter on the server should do next. The server's sessions are passed to the same `decide` as the
//! records of a lock folder.

use super::numbers;
use super::numbers::{Role, Subject};
use super::peer::Peer;
use super::question::Question;
use super::snapshot::ServerSnapshot;
use crate::lock::admission::contender::{Contender, Place};
use crate::lock::admission::decide::{Decision, Refusal, decide};
use crate::lock::admission::order;
use crate::lock::admission::vacancy;
use crate::record::listing::{Listing, State};
use crate::record::{Capacity, Id, Key, Limit, LockSpec, Slot};

pub enum Advice {
    Try(Option<Slot>),
    /// The call cannot go until another session releases this advisory lock.
    WaitFor(i64),
    LookAgainSoon,
    Deadlock(Vec<Listing>),
}

impl ServerSnapshot {
    /// Returns what the call should do next, and how many waiters are ahead of it.
    pub fn advise(
        &self,
        id: Id,
        place: Place,
        keys: &[Subject],
        question: &Question,
    ) -> (Advice, usize) {
        let inside: Vec<Subject> = question
            .holds_up
            .iter()
            .copied()
            .map(numbers::of_run)
            .collect();
        let Some(terms) = self.spec(keys, question.terms.limit, &inside) else {
            return (Advice::Try(question.slots[0]), 0);
        };
        let others = self.peers.iter().filter(|session| {
            session.id != id && (session.is_holder() || session.listing.state != State::Suspended)
        });
        let others: Vec<(&Peer, LockSpec)> = others
            .filter_map(|peer| Some((peer, self.spec(peer.keys(), peer.limit, &peer.inside)?)))
            .collect();
        let contenders = |are_holders: bool| -> Vec<Contender> {
            let chosen = others
                .iter()
                .filter(|(peer, _)| peer.is_holder() == are_holders);
            chosen
                .map(|(peer, terms)| Contender {
                    slot: peer.listing.slot,
                    place: peer.place.unwrap_or_default(),
                    ..Contender::new(peer.id, terms)
                })
                .collect()
        };
        let me = Contender {
            place,
            ..Contender::new(id, &terms)
        };
        let holders = contenders(true);
        let waiters = contenders(false);
        let has_slots = matches!(terms.limit, Limit::Slots(_));
        let advice = match decide(me, &holders, &waiters, Capacity::UNLIMITED) {
            Decision::Go(free) if has_slots => try_common_slot(me, &holders, &free, question),
            Decision::Go(_) => Advice::Try(question.slots[0]),
            Decision::WaitBehind(waiter) => self.wait_behind(waiter),
            Decision::WaitForHolders(ids) if ids.len() == 1 || !has_slots => {
                self.wait_for_one_of(&ids)
            }
            Decision::Refuse(Refusal::Deadlock(ids))
                if is_last_of_cycle(me, &holders, &waiters) =>
            {
                let blockers = ids.iter().filter_map(|&id| self.peer(id));
                Advice::Deadlock(blockers.map(|peer| peer.listing.clone()).collect())
            }
            _ => Advice::LookAgainSoon,
        };
        (advice, order::ahead(me, &holders, &waiters).count())
    }

    fn peer(&self, id: Id) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.id == id)
    }

    fn wait_behind(&self, waiter: Id) -> Advice {
        match self.peer(waiter).and_then(|peer| peer.place) {
            Some(place) => Advice::WaitFor(numbers::number(numbers::of_place(place), Role::Place)),
            None => Advice::LookAgainSoon,
        }
    }

    fn wait_for_one_of(&self, holders: &[Id]) -> Advice {
        let mut holders = holders.iter().filter_map(|&id| self.peer(id));
        match holders.find(|peer| peer.is_present) {
            Some(holder) => {
                Advice::WaitFor(numbers::number(numbers::of_run(holder.id), Role::Presence))
            }
            None => Advice::LookAgainSoon,
        }
    }

    fn spec(&self, keys: &[Subject], limit: Limit, inside: &[Subject]) -> Option<LockSpec> {
        let key = |subject| Key::new(format!("{subject}/"), String::new());
        let outer = self
            .holders()
            .map(|run| run.id)
            .filter(|&run| inside.contains(&numbers::of_run(run)))
            .collect();
        Some(LockSpec {
            limit,
            outer,
            ..LockSpec::exclusive(keys.iter().map(key).collect::<Vec<_>>().try_into().ok()?)
        })
    }
}

/// Picks a slot that is free both on this machine and on the server. A nested call may also use a slot that it has
/// borrowed on this machine.
fn try_common_slot(
    me: Contender,
    holders: &[Contender],
    free: &[Option<Slot>],
    question: &Question,
) -> Advice {
    let is_nested = !me.terms.outer.is_empty();
    for &slot in &question.slots {
        let is_unused = || vacancy::rivals(me, holders).all(|rival| rival.slot != slot);
        if free.contains(&slot) || (is_nested && is_unused()) {
            return Advice::Try(slot);
        }
    }
    Advice::LookAgainSoon
}

/// Whether `me` is the latest waiter in a deadlock. Every call in a cycle detects it, but only the latest is refused,
/// because one refusal frees the rest.
fn is_last_of_cycle(me: Contender, holders: &[Contender], waiters: &[Contender]) -> bool {
    !waiters
        .iter()
        .filter(|later| later.place > me.place && !later.terms.outer.is_empty())
        .any(|later| {
            let others: Vec<Contender> = waiters
                .iter()
                .filter(|session| session.id != later.id)
                .chain([&me])
                .copied()
                .collect();
            matches!(
                decide(*later, holders, &others, Capacity::UNLIMITED),
                Decision::Refuse(Refusal::Deadlock(_))
            )
        })
}
