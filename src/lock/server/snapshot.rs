//! Reads the holders and waiters on the server, from views that every role may read.

use std::collections::{BTreeMap, BTreeSet};

use super::numbers;
use super::numbers::Subject;
use super::peer::Peer;
use crate::lock::admission::contender::Place;
use crate::pg::connection::Connection;
use crate::record::listing::{Listing, LockStatus};
use crate::record::{Key, Keys, LockSpec};

/// Lists the advisory locks of runlock's sessions. The server hides another role's `state`, so such a session never
/// counts as idle.
const QUERY: &str = "
    SELECT activity.application_name, classid::int8 << 32 | objid::int8, mode = 'ExclusiveLock', granted,
        coalesce(state = 'idle' AND state_change < now() - interval '2 s', false),
        (extract(epoch FROM now()) * 10000)::int8
    FROM pg_locks AS locks JOIN pg_stat_activity AS activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND activity.datname = current_database()
        AND activity.application_name LIKE 'runlock %'
    ORDER BY pid";
/// A place in the server's queue is a time on the server's clock, in these units.
const PLACES_PER_SECOND: f64 = 10_000.0;

/// The sessions on the server at one moment, with the waiters in queue order.
pub struct ServerSnapshot {
    pub peers: Vec<Peer>,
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
            let Some(peer) = Peer::parse(name, is_idle == "t") else {
                continue;
            };
            let Some((subject, role)) = number.parse().ok().and_then(numbers::meaning) else {
                continue;
            };
            let peer = snapshot.find_or_add(peer);
            if is_granted == "t" {
                peer.note(subject, role, is_exclusive == "t");
            }
        }
        snapshot.peers.sort_by_key(|peer| peer.place);
        Ok(snapshot)
    }

    fn find_or_add(&mut self, peer: Peer) -> &mut Peer {
        let known = self.peers.iter().rposition(|known| known.id == peer.id);
        let index = known.unwrap_or(self.peers.len());
        if known.is_none() {
            self.peers.push(peer);
        }
        &mut self.peers[index]
    }

    pub fn new_place(&self, delay_s: f64) -> Place {
        self.clock
            .saturating_add_signed((delay_s * PLACES_PER_SECOND) as i64)
    }

    pub fn holders(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.is_holder())
    }

    /// Returns the keys that the call must take itself, because no run around it holds them on the server.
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

    /// Returns the status of the locks on the server. `known` lists the keys whose labels this machine knows.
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
                let unknown = Key::new(subject.to_string(), peer.label.clone());
                let key = known
                    .iter()
                    .copied()
                    .find(|key| numbers::of_key(key) == subject)
                    .unwrap_or(&unknown);
                let lock = locks
                    .entry(subject)
                    .or_insert_with(|| LockStatus::new(key, "postgres"));
                if peer.is_holder() {
                    lock.holders.push(peer.listing.clone());
                } else {
                    lock.waiters.push(peer.listing.clone());
                }
            }
        }
        locks.into_values().collect()
    }
}
