//! Waits for a lock: tries to claim it, takes a place in the queue, sleeps, and tries again.
//!
//! The caller drives the wait by calling `advance` until that returns a claim. Between calls, the caller can show the
//! status, or give up by dropping the wait.

mod attempt;
mod obstacle;
pub mod place;
mod situation;
pub mod sleep;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use self::attempt::{Attempts, Tried};
use self::obstacle::{Blocked, Obstacle};
use self::place::QueuePlace;
use self::sleep::Sleep;
use super::allocator::Allocator;
use super::claim::Claim;
use super::request::Request;
use super::server::Server;
use super::store::records::Store;
use super::takeover::Takeover;
use crate::error::{Cause, Result};
use crate::record::listing::{Lapse, WaitStatus};
use crate::record::{Header, Id, Judged};
use crate::sys::{Errno, ProcessInfo};

const HOLDERS_REMEMBERED: usize = 100;

/// The result of one step of a wait.
pub enum Progress {
    Claimed(Box<Claim>),
    /// The call is in the queue. `is_news` says whether the status has just been recomputed.
    Waiting {
        status: Arc<WaitStatus>,
        is_news: bool,
    },
    /// These processes outlived a killed run, and have just been told to end.
    EndingLeftovers(Vec<ProcessInfo>),
    /// There is nothing to report yet.
    Pending,
    Stopped,
}

/// The best values that a call has seen so far, which show whether the queue is making progress.
struct BestSeen {
    fewest_ahead: usize,
    most_holders: usize,
    last_improved: Instant,
}

pub struct Wait<'a> {
    attempts: Attempts<'a>,
    deadline: Option<Instant>,
    best_seen: BestSeen,
    /// How many times in a row the call has tried again without being woken.
    retries: u32,
    takeover: Takeover,
    sleep: Option<Sleep>,
    /// The holders that were seen in the way.
    pub waited_for: Vec<Id>,
}

fn open_store(request: &Request) -> Result<Arc<Store>> {
    let store = Store::open_or_create(&request.location, &request.judge);
    store
        .map(Arc::new)
        .map_err(|error| request.location.with_advice(error))
}

impl<'a> Wait<'a> {
    pub fn begin(request: &'a Request) -> Result<Self> {
        let began = Instant::now();
        // Connect before opening the store, so that the process that talks to the server inherits no lock file.
        let server = request
            .server
            .as_ref()
            .map(|address| Server::connect(address, &request.header))
            .transpose()?;
        let store = open_store(request)?;
        Ok(Self {
            attempts: Attempts {
                request,
                header: Header {
                    local: store.records.is_local(),
                    ..request.header.clone()
                },
                place: QueuePlace::new(request, &store),
                store,
                server,
                lapse: None,
                cleared: Vec::new(),
                has_waited: false,
            },
            deadline: request.wait.and_then(|limit| began.checked_add(limit)),
            best_seen: BestSeen {
                fewest_ahead: usize::MAX,
                most_holders: 0,
                last_improved: began,
            },
            retries: 0,
            takeover: Takeover::default(),
            sleep: None,
            waited_for: Vec::new(),
        })
    }

    /// Makes one attempt, or sleeps for a moment. A sleep ends early if one of `alarms` becomes readable. At
    /// `refresh_at` the status is recomputed, which costs a listing of the queue.
    pub fn advance(
        &mut self,
        allocator: &mut dyn Allocator,
        alarms: &[BorrowedFd],
        refresh_at: Option<Instant>,
    ) -> Result<Progress> {
        let mut vanishings = 0;
        loop {
            let result = match self.sleep.take() {
                Some(sleep) => self.nap(sleep, alarms, refresh_at),
                None => self.attempt(allocator),
            };
            match result {
                // Reopen the store and retry, because a cleaner of `/tmp` may remove an empty folder at any moment.
                Err(error)
                    if vanishings < 3
                        && matches!(error.cause(), Cause::System(cause) if cause.is(Errno::ENOENT)) =>
                {
                    vanishings += 1;
                    self.reopen_store()?;
                }
                other => {
                    return other
                        .map_err(|error| self.attempts.request.location.with_advice(error));
                }
            }
        }
    }

    /// When the call gives up, if it has a limit on its wait.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The innermost run around the call, as of the last attempt.
    pub fn inside(&self) -> Option<Id> {
        self.attempts.header.inside
    }

    /// Returns the lapsed lease in which this call should have run, if there is one.
    pub fn lapse(&self) -> Option<&Lapse> {
        self.attempts.lapse.as_ref()
    }

    /// Returns the records of dead holders that the call has removed since the last call to this method.
    pub fn take_cleared(&mut self) -> Vec<Judged> {
        std::mem::take(&mut self.attempts.cleared)
    }

    /// Leaves the queue and uses up the ticket. Call this only once the command is running, because it wakes the next
    /// waiter.
    pub fn finish(&mut self) {
        let Attempts { place, store, .. } = &mut self.attempts;
        place.spend_ticket(store);
        place.leave_queue(store);
    }

    /// Opens the lock folder by path again, so that the call uses the same folder as everyone else even if it was
    /// replaced.
    fn reopen_store(&mut self) -> Result<Progress> {
        self.attempts.store = open_store(self.attempts.request)?;
        Ok(Progress::Pending)
    }

    fn attempt(&mut self, allocator: &mut dyn Allocator) -> Result<Progress> {
        let is_overdue = self
            .deadline
            .is_some_and(|deadline| Instant::now() >= deadline);
        let blocked = match self.attempts.try_once(allocator, !is_overdue)? {
            Tried::Claimed(claim) => return Ok(Progress::Claimed(claim)),
            Tried::ChooseAgain => return Ok(Progress::Pending),
            Tried::Blocked(blocked) => blocked,
        };
        self.attempts.has_waited = true;
        self.remember_holders(&blocked);
        let deadline = self.deadline_for(&blocked);
        let Attempts {
            place,
            store,
            header,
            ..
        } = &mut self.attempts;
        let leftovers = self
            .takeover
            .end_leftovers(&store.folder, &blocked.ending, is_overdue);
        if !leftovers.is_empty() {
            return Ok(Progress::EndingLeftovers(leftovers));
        }
        place.keep_ticket(store)?;
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(match &blocked.status.server_trouble {
                Some(trouble) => Cause::Server(trouble.clone()).into(),
                None => Cause::Busy(WaitStatus::clone(&blocked.status)).into(),
            });
        }
        match blocked.obstacle {
            Obstacle::Share(..) | Obstacle::WaiterForShare(..) => {
                place.say_if_lacking_share(store, true)
            }
            Obstacle::Collision => {}
            _ => place.say_if_lacking_share(store, false),
        }
        // After joining the queue, try again without sleeping. Others can see and wake this call only from now on, so
        // it may have missed a change.
        if !matches!(blocked.obstacle, Obstacle::Connecting) && place.join_queue(store, header)? {
            return self.reopen_store();
        }
        self.sleep = Sleep::new(
            store,
            blocked,
            deadline,
            is_overdue,
            &mut self.retries,
            header.id,
        )?;
        match &self.sleep {
            Some(sleep) => Ok(shown(sleep, true)),
            None => Ok(Progress::Pending),
        }
    }

    fn remember_holders(&mut self, blocked: &Blocked) {
        if blocked.is_transient() {
            return;
        }
        for id in blocked
            .status
            .holders
            .iter()
            .filter_map(|(_, holder)| holder.id)
        {
            if self.waited_for.len() < HOLDERS_REMEMBERED && !self.waited_for.contains(&id) {
                self.waited_for.push(id);
            }
        }
    }

    /// Returns when the call should give up on this obstacle. For a transient obstacle, the extra patience counts
    /// from the last sign of progress, so that a burst of calls does not exhaust it.
    fn deadline_for(&mut self, blocked: &Blocked) -> Option<Instant> {
        let best_seen = &mut self.best_seen;
        let holders = blocked.status.holders.len();
        if blocked.queue_length < best_seen.fewest_ahead || holders > best_seen.most_holders {
            best_seen.fewest_ahead = best_seen.fewest_ahead.min(blocked.queue_length);
            best_seen.most_holders = best_seen.most_holders.max(holders);
            best_seen.last_improved = Instant::now();
        }
        // The server's link has time limits of its own.
        if matches!(blocked.obstacle, Obstacle::Connecting | Obstacle::Asking) {
            return None;
        }
        let Some(patience) = blocked.patience else {
            return self.deadline;
        };
        Some(self.deadline?.max(best_seen.last_improved) + patience)
    }

    fn nap(
        &mut self,
        sleep: Sleep,
        alarms: &[BorrowedFd],
        refresh_at: Option<Instant>,
    ) -> Result<Progress> {
        let Attempts {
            request,
            place,
            store,
            header,
            server,
            ..
        } = &mut self.attempts;
        let is_due = sleep.nap(server.as_ref(), alarms, refresh_at);
        if request.obeys_stop && store.folder.take_stop_request(header.id) {
            return Ok(Progress::Stopped);
        }
        let has_kept_place = place.show_life(store, header);
        if is_due || !has_kept_place || sleep.blocked.obstacle.has_changed(store, header)? {
            return self.reopen_store();
        }
        Ok(shown(self.sleep.insert(sleep), false))
    }
}

fn shown(sleep: &Sleep, is_news: bool) -> Progress {
    if sleep.is_shown {
        Progress::Waiting {
            status: Arc::clone(&sleep.blocked.status),
            is_news,
        }
    } else {
        Progress::Pending
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Attempts { place, store, .. } = &mut self.attempts;
        place.leave_queue(store);
        place.refresh_ticket();
    }
}
