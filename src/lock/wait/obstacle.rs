//! What is in a call's way, and a check on it that costs the same however long the queue is.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use crate::lock::backend::{self, Site};
use crate::lock::holders::Holders;
use crate::lock::store::Store;
use crate::lock::store::queue::QueueEntry;
use crate::lock::{Result, WaitStatus};
use crate::record::{Activity, Header, Id, Judged, LockSpec, Verdict};
use crate::sys::Process;

/// Each costs two descriptors. The ends of any more holders are noticed at the next check.
const MAX_WATCHED: usize = 64;

pub struct Blocked {
    pub obstacle: Obstacle,
    /// Whether it will probably be out of the way, or show itself to be a holder, in a moment.
    pub is_transient: bool,
    /// How many waiters of any lock are ahead.
    pub queue_length: usize,
    /// The holders in the way whose commands have ended.
    pub ending: Vec<Judged>,
    pub status: Arc<WaitStatus>,
}

pub enum Obstacle {
    /// Only the nearest waiter is watched, so a release wakes no herd.
    Waiter(QueueEntry, Option<Process>),
    Holders(HolderSnapshot),
    /// Room depends on the holders and waiters of every lock, so each check is a whole attempt.
    Room(HolderSnapshot, Option<QueueEntry>),
    Backend(Site),
    /// Another claim was made at the same moment.
    Collision,
    /// The server has not been reached yet.
    Connecting,
    /// The server has been asked, and has not answered yet.
    Asking,
    Server(HolderSnapshot),
}

/// Enough of the holders to tell when something has changed.
pub struct HolderSnapshot {
    pub watched: Vec<(Id, Option<Process>)>,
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
            .filter_map(|&id| Some((id, holders.get(id)?.verdict.witness())));
        Self {
            watched: watched.take(MAX_WATCHED).collect(),
            states: states(holders, mine),
        }
    }
}

fn states(holders: &Holders, mine: &LockSpec) -> Vec<HolderState> {
    let matters =
        |entry: &&Judged| mine.outer.contains(&entry.id) || entry.terms().keys.overlap(&mine.keys);
    let state = |entry: &Judged| HolderState {
        id: entry.id,
        verdict: discriminant(&entry.verdict),
        activity: entry.verdict.activity(),
        is_granted: entry.grant().is_some(),
        is_closing: entry.record.as_ref().is_ok_and(|record| record.is_closing),
    };
    holders.holding.iter().filter(matters).map(state).collect()
}

impl Obstacle {
    pub fn has_changed(&self, store: &Store, me: &Header) -> Result<bool> {
        Ok(match self {
            Self::Waiter(entry, _) => !entry.shows_life(store),
            Self::Holders(snapshot) => {
                states(&Holders::look(store, Some(me.id))?, &me.terms) != snapshot.states
            }
            Self::Backend(site) => !backend::is_occupied(site, store, me),
            Self::Room(..)
            | Self::Collision
            | Self::Connecting
            | Self::Asking
            | Self::Server(_) => true,
        })
    }
}
