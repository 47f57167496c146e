//! Describes what blocks a call, and checks whether that has changed. The cost of a check does not depend on the
//! length of the queue.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::lock::backend;
use crate::lock::backend::site::Site;
use crate::lock::store::holders::{Holders, contender};
use crate::lock::store::queue::QueueEntry;
use crate::lock::store::records::Store;
use crate::record::listing::{Listing, WaitStatus};
use crate::record::{Activity, Header, Id, Judged, LockSpec, Verdict};
use crate::sys::Process;

/// The most holders to watch, because each costs two file descriptors. The end of any other holder is noticed at the
/// next periodic check.
const MAX_WATCHED: usize = 64;

/// Why a call must wait: what it watches while it sleeps, and what it tells the user.
pub struct Blocked {
    pub obstacle: Obstacle,
    /// How long past its deadline the call waits for an obstacle that will probably go away in a moment.
    /// This is `None` for a lasting obstacle.
    pub patience: Option<Duration>,
    /// How many waiters of any lock are ahead.
    pub queue_length: usize,
    /// The holders in the way whose commands have ended.
    pub ending: Vec<Judged>,
    pub status: Arc<WaitStatus>,
}

impl Blocked {
    pub fn connecting() -> Self {
        Self {
            obstacle: Obstacle::Connecting,
            patience: None,
            queue_length: usize::MAX,
            ending: Vec::new(),
            status: Arc::default(),
        }
    }

    pub fn is_transient(&self) -> bool {
        self.patience.is_some()
    }

    pub fn status_mut(&mut self) -> &mut WaitStatus {
        Arc::make_mut(&mut self.status)
    }

    /// Adds holders that have no record in this lock folder to the status.
    pub fn with_other_holders(mut self, others: impl IntoIterator<Item = Listing>) -> Self {
        let WaitStatus { lock, holders, .. } = self.status_mut();
        holders.extend(others.into_iter().map(|other| (lock.clone(), other)));
        self
    }

    /// Adds waiters that are ahead for capacity, for ports or on a server to the status. They are only counted,
    /// so the status can no longer list everyone who is ahead.
    pub fn with_other_waiters(mut self, count: usize) -> Self {
        if count > 0 {
            let status = self.status_mut();
            status.ahead += count;
            status.waiters = None;
        }
        self
    }
}

/// A holder or a waiter whose end may let this call go.
#[derive(Clone, Copy)]
pub struct WatchedCall {
    pub id: Id,
    pub process: Option<Process>,
    /// This is `None` for a holder.
    pub queue_entry: Option<QueueEntry>,
}

/// What a blocked call watches in order to know when to try again.
pub enum Obstacle {
    /// The nearest waiter ahead. Only that waiter is watched, so a release does not wake the whole queue.
    Waiter(QueueEntry, Option<Process>),
    /// The nearest waiter wants the whole project. The call may pass it once a holder has run for long enough.
    WaiterForProject(QueueEntry, Option<Process>),
    /// The nearest waiter has noted that it lacks only capacity or ports.
    WaiterForShare(QueueEntry, Option<Process>),
    Holders(HolderSnapshot),
    /// The call lacks capacity or ports. These depend on the holders of every lock, so each check is a full attempt.
    Share(HolderSnapshot, Option<QueueEntry>),
    Backend(Site),
    /// Another claim was made at the same moment.
    Collision,
    /// The server has not been reached yet.
    Connecting,
    /// The server has been asked, and has not answered yet.
    Asking,
    Server(HolderSnapshot),
}

/// The part of the holders' state that is needed to detect a change.
pub struct HolderSnapshot {
    watched: Vec<WatchedCall>,
    states: Vec<HolderState>,
}

#[derive(PartialEq)]
struct HolderState {
    id: Id,
    verdict: Discriminant<Verdict>,
    activity: Option<Activity>,
    is_granted: bool,
    is_closing: bool,
}

impl HolderSnapshot {
    pub fn of(holders: &Holders, mine: &LockSpec, watched: &[Id]) -> Self {
        let watched = watched
            .iter()
            .filter_map(|&id| holders.get(id))
            .map(|holder| WatchedCall {
                id: holder.id,
                process: holder.verdict.witness(),
                queue_entry: None,
            });
        Self {
            watched: watched.take(MAX_WATCHED).collect(),
            states: states(holders, mine),
        }
    }
}

fn states(holders: &Holders, mine: &LockSpec) -> Vec<HolderState> {
    let matters = |entry: &&Judged| {
        let theirs = entry.terms();
        let has_my_slot = |resource| contender(entry).same_slots_of(resource).next().is_some();
        mine.outer.contains(&entry.id)
            || theirs.keys.overlap(&mine.keys)
            || mine.resources.iter().any(has_my_slot)
    };
    let state = |entry: &Judged| HolderState {
        id: entry.id,
        verdict: discriminant(&entry.verdict),
        activity: entry.verdict.activity(),
        is_granted: entry.grant().is_some(),
        is_closing: entry.record.as_ref().is_ok_and(|record| record.is_closing),
    };
    holders.living.iter().filter(matters).map(state).collect()
}

impl Obstacle {
    pub fn watched(&self) -> Vec<WatchedCall> {
        let waiter = |entry: QueueEntry, process| WatchedCall {
            id: entry.id,
            process,
            queue_entry: Some(entry),
        };
        match self {
            Self::Waiter(entry, process)
            | Self::WaiterForProject(entry, process)
            | Self::WaiterForShare(entry, process) => {
                vec![waiter(*entry, *process)]
            }
            Self::Share(snapshot, Some(entry)) => {
                [&snapshot.watched[..], &[waiter(*entry, None)]].concat()
            }
            Self::Share(snapshot, None) | Self::Holders(snapshot) | Self::Server(snapshot) => {
                snapshot.watched.clone()
            }
            Self::Backend(_) | Self::Collision | Self::Connecting | Self::Asking => Vec::new(),
        }
    }

    pub fn has_changed(&self, store: &Store, me: &Header) -> Result<bool> {
        Ok(match self {
            Self::Waiter(entry, _) => !entry.shows_life(store),
            Self::WaiterForShare(entry, _) => {
                !entry.shows_life(store) || !store.folder.is_lacking_share(entry.id)
            }
            Self::Holders(snapshot) => {
                states(&Holders::look(store, Some(me.id))?, &me.terms) != snapshot.states
            }
            Self::Backend(site) => !backend::is_occupied(site, store, me),
            Self::WaiterForProject(..)
            | Self::Share(..)
            | Self::Collision
            | Self::Connecting
            | Self::Asking
            | Self::Server(_) => true,
        })
    }
}
