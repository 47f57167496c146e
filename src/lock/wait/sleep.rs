//! Sleeping until another attempt is worthwhile.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::obstacle::{Blocked, Obstacle, WatchedCall};
use crate::error::Result;
use crate::lock::server::Server;
use crate::lock::store::records::Store;
use crate::lock::store::wake::WakeFifo;
use crate::record::Id;
use crate::sys::{ExitWatch, Process, poll};
use crate::text;

/// How often a waiter touches its record, and checks for changes that no FIFO reports, such as an expired lease or a
/// killed container.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(750);
/// How often to poll a lock that another tool holds, because that tool does not wake runlock when it releases the
/// lock.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Sleep {
    pub blocked: Box<Blocked>,
    /// Whether to tell the user about this wait. A collision that is resolved at once is not reported.
    pub is_shown: bool,
    /// Whether to make another attempt after one interval even if nothing has changed.
    is_retry: bool,
    interval: Duration,
    deadline: Option<Instant>,
    fifos: Vec<WakeFifo>,
    exits: Vec<ExitWatch>,
    /// The processes whose end no descriptor reports. They are checked after each interval.
    polled: Vec<Process>,
}

/// Returns the pause before a retry. It doubles each time, and differs between callers so that two do not keep
/// colliding.
fn backoff(me: Id, retries: u32) -> Duration {
    let jitter = text::digest(format!("{me}{retries}")) as u64 % 1000;
    POLL_INTERVAL.min(Duration::from_micros((1000 + jitter) << retries.min(10)))
}

impl Sleep {
    /// Prepares to sleep until the obstacle changes. Returns `None` if a call that would be watched has already
    /// ended.
    pub fn new(
        store: &Store,
        blocked: Box<Blocked>,
        deadline: Option<Instant>,
        is_overdue: bool,
        retries: &mut u32,
        me: Id,
    ) -> Result<Option<Self>> {
        let has_ending_holder = !blocked.ending.is_empty();
        let is_retry = match blocked.obstacle {
            Obstacle::Collision | Obstacle::Backend(_) => {
                blocked.is_transient() || has_ending_holder
            }
            Obstacle::Holders(_) | Obstacle::Share(_, None) => {
                has_ending_holder || (blocked.is_transient() && is_overdue)
            }
            _ => false,
        };
        *retries = if is_retry { *retries + 1 } else { 0 };
        let interval = match blocked.obstacle {
            _ if is_retry => backoff(me, *retries),
            Obstacle::Backend(_) => POLL_INTERVAL,
            _ => CHECK_INTERVAL,
        };
        let is_shown = !is_overdue
            && (!is_retry || interval == POLL_INTERVAL)
            && !matches!(blocked.obstacle, Obstacle::Connecting | Obstacle::Asking);
        let mut sleep = Self {
            blocked,
            is_shown,
            is_retry,
            interval,
            deadline,
            fifos: Vec::new(),
            exits: Vec::new(),
            polled: Vec::new(),
        };
        Ok(sleep.set_alarms(store)?.then_some(sleep))
    }

    /// Starts watching the calls that are in the way. Returns false if one of them has already ended.
    fn set_alarms(&mut self, store: &Store) -> Result<bool> {
        for WatchedCall {
            id,
            process,
            queue_entry,
        } in self.blocked.obstacle.watched()
        {
            self.fifos.push(store.folder.listen(id));
            let exit = process.and_then(Process::watch);
            let has_ended = exit.is_none() && process.is_some_and(Process::has_ended);
            self.polled.extend(process.filter(|_| exit.is_none()));
            self.exits.extend(exit);
            // Check only after starting to listen, so that a notification cannot be missed in between.
            let is_there = match queue_entry {
                Some(entry) => entry.shows_life(store),
                None => store.records.stat_of(id.to_string())?.is_some(),
            };
            if !is_there {
                store.folder.notify(id);
            }
            if has_ended || !is_there {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sleeps for at most one interval, and returns whether it is time for another attempt.
    pub fn nap(
        &self,
        server: Option<&Server>,
        callers_alarms: &[BorrowedFd],
        refresh_at: Option<Instant>,
    ) -> bool {
        let refresh_at = if self.is_shown { refresh_at } else { None };
        let due_at = self.deadline.into_iter().chain(refresh_at).min();
        let mut limit = self.interval;
        if let Some(due_at) = due_at {
            limit = limit.min(due_at.saturating_duration_since(Instant::now()));
        }
        let fifos = self.fifos.iter().filter_map(WakeFifo::alarm);
        let mut alarms: Vec<BorrowedFd> = fifos
            .chain(self.exits.iter().map(AsFd::as_fd))
            .chain(server.and_then(Server::alarm))
            .collect();
        let own = alarms.len();
        alarms.extend(callers_alarms);
        let is_woken = poll::readable(&alarms, limit)[..own].contains(&true);
        is_woken
            || self.is_retry
            || self.polled.iter().any(|process| process.has_ended())
            || due_at.is_some_and(|at| Instant::now() >= at)
    }
}
