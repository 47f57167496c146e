//! Who holds and who waits on the server, from views that every role may read, and what a waiter should do.

use std::collections::{BTreeMap, BTreeSet};

use super::connection::Connection;
use super::numbers::{self, Role, Subject};
use super::question::Question;
use crate::lock::admission::{self, Contender, Decision, Place, Refusal, decide};
use crate::lock::{Listing, LockStatus, State};
use crate::record::{Header, Id, Key, Keys, Limit, LockSpec, MAX_SLOTS, Room, Slot};
use crate::sys::machine;

/// `waitstart` is read through JSON because servers before version 14 lack it. Another role's `state` is hidden.
const QUERY: &str = "
    SELECT activity.application_name, classid::int8 << 32 | objid::int8, mode = 'ExclusiveLock', granted,
        coalesce(state = 'idle' AND state_change < now() - interval '2 s', false),
        (extract(epoch FROM now()) * 10000)::int8
    FROM pg_locks AS locks JOIN pg_stat_activity AS activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND activity.datname = current_database()
        AND activity.application_name LIKE 'runlock %'
    ORDER BY max(CASE WHEN NOT granted THEN to_jsonb(locks) ->> 'waitstart' END::timestamptz) OVER (PARTITION BY pid)
        NULLS FIRST, pid";
/// A place on the server is its clock, in these units.
const PLACES_PER_SECOND: f64 = 10_000.0;

/// All that other machines learn of a call. The server cuts it to 63 bytes, so the lock's name comes last.
pub fn application_name(header: &Header) -> String {
    let host = machine::host_name().replace(' ', "_");
    let pid = header.parent.unwrap_or(header.process).pid;
    let name = format!(
        "runlock {} {pid} {host} {}",
        header.id,
        header.terms.keys.label()
    );
    name.chars()
        .map(|c| {
            if c.is_ascii_graphic() || c == ' ' {
                c
            } else {
                '?'
            }
        })
        .take(63)
        .collect()
}

pub enum Advice {
    Try(Option<Slot>),
    /// Nothing can change for the better before another session lets go of this lock.
    WaitFor(i64),
    LookAgainSoon,
    Deadlock(Vec<Listing>),
}

/// One call's session on the server.
struct Peer {
    id: Id,
    listing: Listing,
    label: String,
    held: Vec<Subject>,
    wished: Vec<Subject>,
    inside: Vec<Subject>,
    limit: Limit,
    /// Version 0.1 takes neither of these two locks, and waits in the server's own queue.
    place: Option<Place>,
    is_present: bool,
    /// Whether it has sent nothing for a while, though it is not blocked.
    is_idle: bool,
}

impl Peer {
    fn parse(application_name: &str, is_idle: bool) -> Option<Self> {
        let mut words = application_name.splitn(5, ' ').skip(1);
        let id = words.next()?.parse().ok()?;
        let pid = words.next()?.parse().ok();
        let host = words.next().map(String::from);
        Some(Self {
            id,
            listing: Listing {
                id: Some(id),
                pid,
                host,
                ..Listing::default()
            },
            label: words.next().unwrap_or_default().into(),
            held: Vec::new(),
            wished: Vec::new(),
            inside: Vec::new(),
            limit: Limit::Shared,
            place: None,
            is_present: false,
            is_idle,
        })
    }

    fn note(&mut self, subject: Subject, role: Role, is_exclusive: bool) {
        match role {
            Role::Gate => self.held.push(subject),
            Role::Slot(slot) => self.listing.slot = Some(slot),
            Role::Inside => self.inside.push(subject),
            Role::Wish(_) => self.wished.push(subject),
            // Whoever waits for one of these two has it shared, for an instant.
            Role::Place if is_exclusive => self.place = Some(numbers::place_of(subject)),
            Role::Presence if is_exclusive => self.is_present = true,
            Role::Place | Role::Presence | Role::Turnstile => {}
        }
        // A waiter that runs is always blocked or asking.
        if self.is_idle && !self.wished.is_empty() {
            self.listing.state = State::Suspended;
        }
        match role {
            Role::Wish(limit) => self.limit = limit,
            Role::Gate if is_exclusive => self.limit = Limit::Exclusive,
            // A holder does not say how many slots it allows. Callers must agree on that.
            Role::Slot(_) if self.wished.is_empty() => self.limit = Limit::Slots(MAX_SLOTS),
            _ => {}
        }
    }

    /// A call of version 0.1 that was suspended in the queue keeps what the server has granted it.
    fn is_holder(&self) -> bool {
        let has_keys = self.wished.iter().all(|key| self.held.contains(key));
        let has_slot = self.listing.slot.is_some() || !matches!(self.limit, Limit::Slots(_));
        !self.held.is_empty() && (has_keys && has_slot || self.listing.state == State::Suspended)
    }

    fn keys(&self) -> &[Subject] {
        if self.is_holder() {
            &self.held
        } else {
            &self.wished
        }
    }
}

/// The waiters are in the order of the queue, with those of version 0.1 first.
pub struct ServerSnapshot {
    peers: Vec<Peer>,
    clock: Place,
}

impl ServerSnapshot {
    pub fn take(connection: &Connection) -> Result<Self, String> {
        let mut snapshot = Self {
            peers: Vec::new(),
            clock: 0,
        };
        for row in connection.rows(QUERY)? {
            let [name, number, is_exclusive, is_granted, is_idle, clock] = &row[..] else {
                continue;
            };
            snapshot.clock = clock.parse().unwrap_or_default();
            let Some((peer, (subject, role))) = Peer::parse(name, is_idle == "t")
                .zip(number.parse().ok().and_then(numbers::meaning))
            else {
                continue;
            };
            let index = snapshot
                .peers
                .iter()
                .rposition(|known| known.id == peer.id)
                .unwrap_or_else(|| {
                    snapshot.peers.push(peer);
                    snapshot.peers.len() - 1
                });
            if is_granted == "t" {
                snapshot.peers[index].note(subject, role, is_exclusive == "t");
            }
        }
        snapshot.peers.sort_by_key(|peer| peer.place);
        Ok(snapshot)
    }

    pub fn new_place(&self, delay_s: f64) -> Place {
        self.clock
            .saturating_add_signed((delay_s * PLACES_PER_SECOND) as i64)
    }

    fn holders(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.is_holder())
    }

    /// The keys that no run around the call holds here.
    pub fn unlent_keys(&self, terms: &LockSpec) -> Vec<Subject> {
        let is_lent = |key: &Subject| {
            self.holders()
                .any(|session| terms.outer.contains(&session.id) && session.held.contains(key))
        };
        terms
            .keys
            .iter()
            .map(numbers::of_key)
            .filter(|key| !is_lent(key))
            .collect()
    }

    pub fn holders_of(&self, keys: &[Subject]) -> Vec<Listing> {
        self.holders()
            .filter(|session| session.held.iter().any(|key| keys.contains(key)))
            .map(|session| session.listing.clone())
            .collect()
    }

    fn spec(&self, keys: &[Subject], limit: Limit, inside: &[Subject]) -> Option<LockSpec> {
        let key = |subject| Key {
            path: format!("{subject}/"),
            label: String::new(),
            alias: false,
        };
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

    /// Puts the server's sessions to the same function as a folder's records. Also returns how many are ahead.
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
        let peer = |id: &Id| self.peers.iter().find(|peer| peer.id == *id);
        let advice = match decide(me, &holders, &waiters, Room::UNLIMITED) {
            Decision::Go(free) if matches!(terms.limit, Limit::Slots(_)) => {
                let is_free = |slot: &&Option<Slot>| {
                    free.contains(slot)
                        || !terms.outer.is_empty()
                            && admission::rivals(me, &holders).all(|rival| rival.slot != **slot)
                };
                question
                    .slots
                    .iter()
                    .find(is_free)
                    .map_or(Advice::LookAgainSoon, |&slot| Advice::Try(slot))
            }
            Decision::Go(_) => Advice::Try(question.slots[0]),
            Decision::WaitBehind(waiter) => match peer(&waiter).and_then(|peer| peer.place) {
                Some(place) => {
                    Advice::WaitFor(numbers::number(numbers::of_place(place), Role::Place))
                }
                None => Advice::LookAgainSoon,
            },
            Decision::WaitForHolders(ids)
                if ids.len() == 1 || !matches!(terms.limit, Limit::Slots(_)) =>
            {
                match ids.iter().filter_map(peer).find(|peer| peer.is_present) {
                    Some(holder) => {
                        Advice::WaitFor(numbers::number(numbers::of_run(holder.id), Role::Presence))
                    }
                    None => Advice::LookAgainSoon,
                }
            }
            Decision::Refuse(Refusal::Deadlock(ids))
                if is_last_of_cycle(me, &holders, &waiters) =>
            {
                Advice::Deadlock(
                    ids.iter()
                        .filter_map(peer)
                        .map(|peer| peer.listing.clone())
                        .collect(),
                )
            }
            _ => Advice::LookAgainSoon,
        };
        (advice, admission::ahead(me, &holders, &waiters).count())
    }

    /// `known` are keys that this machine can put a name to.
    pub fn status(&self, wanted: Option<&Keys>, known: &[&Keys]) -> Vec<LockStatus> {
        let known: Vec<&Key> = wanted
            .into_iter()
            .chain(known.iter().copied())
            .flat_map(Keys::iter)
            .collect();
        let is_wanted = |subject: &&Subject| {
            wanted.is_none_or(|keys| keys.iter().any(|key| numbers::of_key(key) == **subject))
        };
        let mut locks: BTreeMap<Subject, LockStatus> = BTreeMap::new();
        for peer in &self.peers {
            for &subject in peer
                .keys()
                .iter()
                .filter(is_wanted)
                .collect::<BTreeSet<_>>()
            {
                let unknown = Key {
                    path: subject.to_string(),
                    label: peer.label.clone(),
                    alias: false,
                };
                let key = known
                    .iter()
                    .copied()
                    .find(|key| numbers::of_key(key) == subject)
                    .unwrap_or(&unknown);
                let lock = locks
                    .entry(subject)
                    .or_insert_with(|| LockStatus::new(key, "postgres"));
                if peer.is_holder() {
                    &mut lock.holders
                } else {
                    &mut lock.waiters
                }
                .push(peer.listing.clone());
            }
        }
        locks.into_values().collect()
    }
}

/// Every call in a cycle sees it, and one refusal frees the rest.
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
                decide(*later, holders, &others, Room::UNLIMITED),
                Decision::Refuse(Refusal::Deadlock(_))
            )
        })
}
